"""Why a needed library is missing, and the cure for that reason."""

from __future__ import annotations

import posixpath

from tfpkg.auditing import cures
from tfpkg.auditing.base import (
    Audit,
    LinkedBinary,
)
from tfpkg.core.findings import Mismatch
from tfpkg.core.record import plain_record
from tfpkg.core.text import count, some
from tfpkg.cxx.framework_mismatch import Pairing
from tfpkg.ecosystems.known import admits
from tfpkg.frameworks.base import accelerators
from tfpkg.model.binary import Binary, Cause, is_named_as_library, stem
from tfpkg.model.link import Missing
from tfpkg.model.package import Metadata, same_name
from tfpkg.platforms.unprovided import versions_among


@plain_record
class WhyMissing:
    problem: str
    """The end of the sentence "needs libfoo.so, ..."."""
    remedy: str | None = None
    mismatch: Mismatch | None = None
    causes: tuple[str, ...] = ()


def locate(audit: Audit, stems: set[str]) -> dict[str, list[str]]:
    """Where packages list libraries of these stems, but for stubs and copies among headers."""
    found: dict[str, list[str]] = {}
    for package in audit.prefix.packages:
        installed = (path for each in package.distributions for path in each.files)
        for path in dict.fromkeys((*package.files, *installed)):
            is_stray = "/include/" in path or "/stubs/" in path
            if not is_stray and stem(path) in stems:
                found.setdefault(stem(path), []).append(audit.prefix.place(package, path))
    return found


def diagnose(
    audit: Audit, linked: LinkedBinary, missing: Missing, namesakes: list[str]
) -> WhyMissing:
    """`namesakes` are the locations that packages list for any version of the library."""
    exact = [at for at in namesakes if posixpath.basename(at) == missing.file_name]
    elsewhere = next(filter(audit.prefix.binary, exact), None)
    if other_machine := _for_another_machine(audit, linked, missing, elsewhere):
        return other_machine
    if missing.search.rejected:
        remedy = _reinstall(audit, [*missing.search.rejected])
        return WhyMissing("but the file of that name can't be loaded", remedy)
    if "/" in missing.name and not audit.platform.is_anchored(missing.name):
        steps = f"{audit.platform.advice.name_library}, link it again, and ship it."
        remedy = cures.rebuild(audit, linked.path, steps)
        return WhyMissing("a path on the machine that built it", remedy)
    if elsewhere:
        return _of_other_release(audit, linked, missing, elsewhere) or _out_of_reach(
            audit, linked, missing, elsewhere
        )
    for other in audit.against:
        if stem(missing.name) in map(stem, filter(is_named_as_library, other.damaged)):
            remedy = f"Download or install {other.label} again."
            return WhyMissing(f"which is damaged in {other.label}", remedy)
    if remedy := _reinstall(audit, [at for at in exact if cures.is_gone(audit, at)]):
        return WhyMissing("which was installed and is gone", remedy)
    if other_build := _of_another_build(audit, linked, missing):
        return other_build
    if audit.framework.owns_library(missing.file_name):
        return _of_framework(audit, linked, missing)
    if audit.platform.is_python_library(missing.file_name):
        steps = "Don't link libpython: the interpreter has its symbols."
        return WhyMissing("which many Pythons lack", cures.rebuild(audit, linked.path, steps))
    if other_version := _under_another_name(audit, linked, missing, namesakes):
        return other_version
    return WhyMissing("which is found nowhere", _install(audit, linked, missing.name))


def _for_another_machine(
    audit: Audit, linked: LinkedBinary, missing: Missing, elsewhere: str | None
) -> WhyMissing | None:
    location, machine = next(iter(missing.search.rejected), elsewhere), linked.binary.machine
    binary = audit.prefix.binary(location) if location else None
    if location is None or binary is None or machine in binary.machines:
        return None
    verb = "Install" if cures.is_for_user(audit) else "Audit against"
    remedy = f"{verb} packages for {machine}."
    if audit.prefix.owner(location) is audit.package and not audit.package.installed:
        remedy = f"Ship a build of {missing.file_name} for {machine}."
    problem = f"but the one given is for {' and '.join(binary.machines)}, not {machine}"
    return WhyMissing(problem, remedy, causes=("wrong-machine",))


def _of_other_release(
    audit: Audit, linked: LinkedBinary, missing: Missing, location: str
) -> WhyMissing | None:
    """The reason if the framework's file of that name lacks the symbols that are sought in it.

    An RPATH to it would cure nothing then.
    """
    user, name = audit.prefix.binary(missing.needed_by), missing.file_name
    user, pairing = user and user.for_machine(linked.binary.machine), Pairing.of(audit, linked)
    if not (pairing and user and audit.framework.owns_library(name)):
        return None
    if not (lacking := symbols_lacking(user, audit.prefix.binary(location), name)):
        return None
    mismatch = pairing.by_symbols({Cause.WRONG_LIBRARY}, lacking, ())
    problem = (
        f"which {pairing.installation.label} doesn't load under that name; its file also lacks "
        f"{count(len(lacking), 'symbol')} that it once had"
    )
    return WhyMissing(problem, mismatch.remedy if mismatch else None, mismatch)


def symbols_lacking(user: Binary, library: Binary | None, name: str) -> list[str]:
    """What a binary takes from the library of a name, and this one lacks. Only Mach-O tells."""
    found = library and library.for_machine(user.machine)
    if not (found and found.macho):
        return []
    facts = found.macho.slices[0]
    if any(dylib.is_reexported for dylib in facts.dylibs):
        return []
    wanted = (each for g in user.dynamic.imports if g.library == name for each in g.names)
    return [each for each in wanted if not (found.dynamic.defines(each) or each in facts.reexports)]


def _out_of_reach(
    audit: Audit, linked: LinkedBinary, missing: Missing, location: str
) -> WhyMissing:
    way = posixpath.relpath(*map(posixpath.dirname, (location, missing.needed_by)))
    origin, variable = audit.platform.origin, audit.platform.library_path_variable
    entry = origin if way == "." else f"{origin}/{way}"
    remedy = f"Add the RPATH entry {entry}, or run {cures.repair(audit)}."
    where = "where no RPATH leads"
    if not audit.platform.uses_search_path(missing.name):
        remedy = f"Name it {entry}/{missing.file_name} instead, or run {cures.repair(audit)}."
        where = "where that name doesn't lead"
        if audit.framework.owns_library(missing.file_name) and Pairing.of(audit, linked):
            remedy = f"Name it @rpath/{missing.file_name}, which the import has loaded already."
    if cures.is_for_user(audit):
        folder = posixpath.dirname(location)
        remedy = f"Run {cures.repair(audit)}, or put {folder} on {variable}."
        listed = audit.conditions.variables.get(variable, "").split(":")
        if posixpath.normpath(folder) in map(posixpath.normpath, listed):
            remedy = f"It loads only while {variable} has that folder. Run {cures.repair(audit)}."
    return WhyMissing(f"which is at {audit.prefix.show(location)}, {where}", remedy)


def _of_another_build(audit: Audit, linked: LinkedBinary, missing: Missing) -> WhyMissing | None:
    """The reason if the library comes with a build for another device, or for another CUDA."""
    name, pairing = missing.file_name, Pairing.of(audit, linked)
    kind = audit.framework.accelerator_of(name)
    if kind is None or pairing is None:
        return None
    label = pairing.installation.label
    if kind not in accelerators(audit.framework, pairing.installation):
        mismatch = pairing.by_accelerator(kind)
        problem = f"so it needs a {kind} build of {audit.framework.title}, which {label} isn't"
        return WhyMissing(problem, mismatch.remedy, mismatch, ("accelerator-build",))
    loaded = {need for binary in audit.framework_binaries for need in binary.dynamic.needed}
    others = versions_among(name, loaded)
    if name in loaded or not others:
        return None
    mismatch = pairing.by_toolkit(kind, name, others[0])
    problem = f"but {label} loads {others[0]}"
    return WhyMissing(problem, mismatch.remedy, mismatch, ("accelerator-version",))


def _of_framework(audit: Audit, linked: LinkedBinary, missing: Missing) -> WhyMissing:
    installation, title = audit.installation, audit.framework.title
    if installation is None:
        remedy = _install_requirements(audit, linked)
        remedy = remedy or f"Install the {title} that it was built for."
        return WhyMissing(f"but no {title} is installed", remedy)
    names = [posixpath.basename(at) for at in installation.libraries if at != installation.entry]
    problem = f"but {installation.label} has {some(names) or 'no such library'}"
    pairing = Pairing.of(audit, linked)
    if mismatch := pairing and pairing.by_soname(missing.file_name, names):
        return WhyMissing(problem, mismatch.remedy, mismatch)
    remedy = f"Install a {title} that has this library, or rebuild against {installation.label}."
    return WhyMissing(problem, remedy)


def _under_another_name(
    audit: Audit, linked: LinkedBinary, missing: Missing, namesakes: list[str]
) -> WhyMissing | None:
    """The reason if another version of the library is there, or this one under another name."""
    binaries = {at: binary for at in namesakes if (binary := audit.prefix.binary(at))}
    sonames = {at: each.dynamic.soname or posixpath.basename(at) for at, each in binaries.items()}
    for location, soname in sonames.items():
        if soname == missing.file_name:
            problem = f"which is there only under the name {audit.prefix.show(location)}"
            return WhyMissing(
                problem, f"Add a link or a copy named {missing.file_name} beside that file."
            )
    if not sonames:
        return None
    location, soname = next(iter(sonames.items()))
    listed = cures.listing(audit, location)
    package = audit.prefix.owner(location)
    supplier = listed.metadata if listed else package.metadata if package else None
    name = supplier.name if supplier and supplier.name else "its package"
    origin = f", from {supplier.label}" if supplier and supplier.name else ""
    version = f"a version of {name} that has {missing.name}"
    remedy = f"Rebuild it against {soname}, or depend on {version}."
    if owner := cures.installed_owner(audit, linked.path):
        remedy = _install_pinned(audit, linked, supplier) or (
            f"Install {version}, or a release of {owner.name} that was built for {soname}."
        )
    if supplier is audit.owner_of(linked):
        steps = f"Link it with the {soname} that it ships, or ship {missing.name}."
        remedy = cures.rebuild(audit, linked.path, steps)
    return WhyMissing(f"but only {some(sonames.values())} is there{origin}", remedy)


def _reinstall(audit: Audit, locations: list[str]) -> str | None:
    """For a user, the cure if an installed package should have a sound file at one of these."""
    packages = (cures.listing(audit, at) for at in locations) if cures.is_for_user(audit) else ()
    return next((cures.reinstall(audit, each.metadata) for each in packages if each), None)


def _install(audit: Audit, linked: LinkedBinary, name: str) -> str | None:
    if (owner := cures.installed_owner(audit, linked.path)) is None:
        return None
    other = f"the package that has {name}"
    if declared := _install_requirements(audit, linked):
        return f"{declared} If that doesn't bring it, install {other}."
    return f"Install {other}, or try another release of {owner.name}."


def _install_requirements(audit: Audit, linked: LinkedBinary) -> str | None:
    """For a user, the cure if requirements of the binary's package aren't installed."""
    owner = cures.installed_owner(audit, linked.path)
    if owner is None or not (unmet := cures.unmet(audit, owner)):
        return None
    command = cures.installer(audit, owner).install(*(cures.requirement(owner, d) for d in unmet))
    return f"Install what {owner.name} requires: `{command}`."


def _install_pinned(audit: Audit, linked: LinkedBinary, supplier: Metadata | None) -> str | None:
    """The cure if the binary's package requires another version of `supplier`."""
    owner = audit.owner_of(linked)
    if supplier is None or supplier.ecosystem is not owner.ecosystem:
        return None
    for pin in owner.depends:
        is_met = admits(owner.ecosystem, pin.constraint, supplier.version)
        if same_name(pin.name, supplier.name) and not is_met:
            command = cures.installer(audit, owner).install(cures.requirement(owner, pin))
            return f"Install the {pin.name} that {owner.name} requires: `{command}`."
    return None
