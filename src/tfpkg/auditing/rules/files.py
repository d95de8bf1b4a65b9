"""Damaged files, links to nothing, and binaries that can't be judged."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from tfpkg.auditing import cures
from tfpkg.auditing.base import Audit, Check, how_to_supply
from tfpkg.core.findings import Finding, Rank, Remark, Result, Rule, Severity
from tfpkg.core.text import count, some
from tfpkg.ecosystems.conda.runtimes import runtime_contents
from tfpkg.model.binary import is_named_as_library, stem
from tfpkg.model.macho import DEBUG_DATA, OBJECT_FILE
from tfpkg.model.package import Package
from tfpkg.xla.builds import is_cuda_link

FILE_CORRUPT = Rule(
    "file-corrupt",
    Severity.ERROR,
    "a binary is damaged, or a file differs from its record",
    remedy="Download or build the package again; after editing a file, update its hash too.",
    explanation="A truncated library crashes the loader or silently loses its tables. A file "
    "whose size or hash isn't the recorded one is refused by installers that verify it.",
    rank=Rank.ROOT_CAUSE,
)

SYMLINK_BROKEN = Rule(
    "symlink-broken",
    Severity.WARNING,
    "a link leads to nothing",
    remedy="Ship the link's target or depend on the package that has it, or drop the link.",
    explanation="Whatever opens the link finds no file. tfpkg follows links through the package "
    "and through every package that it is audited against.",
    needs_run_requirements=True,
)


def check(audit: Audit) -> Iterator[Result]:
    package = audit.package
    for path, problem in package.damaged.items():
        severity = None if path in package.broken else Severity.WARNING
        owner = cures.installed_owner(audit, path)
        yield FILE_CORRUPT.at(
            path,
            f"is damaged: {problem}",
            subjects=[path],
            severity=severity,
            remedy=cures.reinstall(audit, owner) if owner else None,
        )
    yield from damage_beside(audit)
    yield from _harmless_damage(package)
    yield from _wrong_machines(audit)
    for other in filter(_offers_nothing, audit.against):
        yield Remark(
            f"{other.label} holds no shared library; --against takes one package, one library, "
            "or the top folder of an environment"
        )
    yield from _unjudged(audit)
    yield from _links(audit)


def _unjudged(audit: Audit) -> Iterator[Result]:
    foreign = audit.package.foreign
    loadable = {p: kind for p, kind in foreign.items() if kind not in (OBJECT_FILE, DEBUG_DATA)}
    if loadable:
        yield audit.registry.rules["library-missing"].skip(
            f"{count(len(loadable), 'binary')} for other platforms "
            f"({some(loadable.values())}) can't be judged: {some(loadable)}"
        )
    if inert := [path for path in foreign if path not in loadable]:
        kinds = some(foreign[path] for path in inert)
        yield Remark(f"Nothing loads {kinds}, so that isn't judged: {some(inert)}")


def damage_beside(audit: Audit) -> Iterator[Finding]:
    """Reports damaged libraries in the companion packages.

    The damage is an error if the verdicts depend on that library, and otherwise a warning.
    """
    damaged = [
        (other, path, problem)
        for other in audit.against
        for path, problem in other.damaged.items()
        if other.is_bare_library or path in other.binaries or is_named_as_library(path)
    ]
    needed = _stems_needed(audit) if damaged else set()
    for other, path, problem in damaged:
        name = posixpath.basename(path)
        matters = (
            other.is_bare_library or audit.framework.owns_library(name) or stem(name) in needed
        )
        yield FILE_CORRUPT.at(
            "",
            f"{other.label}, given beside it, has a damaged {path}: {problem}",
            subjects=[path],
            severity=None if matters and path in other.broken else Severity.WARNING,
            remedy=cures.reinstall(audit, owner.metadata)
            if (owner := other.owner(path))
            else f"Download or install {other.label} again.",
        )


def _stems_needed(audit: Audit) -> set[str]:
    libraries = {library for linked in audit.binaries for library in linked.link.libraries}
    return {stem(name) for each in libraries if each.binary for name in each.binary.dynamic.needed}


def _offers_nothing(package: Package) -> bool:
    """Whether a companion has no metadata and no library, like a folder of archives or a python."""
    if package.metadata.is_for_installer or package.damaged or package.foreign:
        return False
    return all(binary.is_executable for binary in package.binaries.values())


def _harmless_damage(package: Package) -> Iterator[Finding]:
    for path, binary in package.binaries.items():
        if binary.flaw:
            message = f"is damaged in a part that the loader never reads: {binary.flaw}"
            yield FILE_CORRUPT.at(
                path,
                message,
                causes=["section-headers"],
                subjects=[path],
                severity=Severity.WARNING,
            )


def _wrong_machines(audit: Audit) -> Iterator[Finding]:
    """Reports binaries for another processor or operating system than the package declares.

    It is only a warning, since cross compilers and debuggers ship such files on purpose.
    """
    package = audit.package
    tagged = {p.name: p.declared_machines(package.metadata) for p in audit.registry.platforms}
    titles = {platform.name: platform.title for platform in audit.registry.platforms}
    for path, binary in package.binaries.items():
        declared = tagged[binary.platform]
        if not declared and (other := next((titles[p] for p in tagged if tagged[p]), None)):
            yield _misbuilt(path, titles[binary.platform], other)
        # A universal wheel promises every processor, unless it has a file of the name for each.
        served = _machines_of_namesakes(package, path) if binary.macho else set(declared)
        if declared and not (set(binary.machines) & set(declared) and served.issuperset(declared)):
            yield _misbuilt(path, " and ".join(binary.machines), " and ".join(declared))


def _misbuilt(path: str, built: str, promised: str) -> Finding:
    return FILE_CORRUPT.at(
        path,
        f"is built for {built}, but the package is for {promised}",
        causes=["wrong-machine"],
        subjects=[path],
        severity=Severity.WARNING,
        remedy="Build it with the compiler of the package's platform, or correct the tag.",
        rank=Rank.FAILURE,
    )


def _machines_of_namesakes(package: Package, path: str) -> set[str]:
    name = "/" + posixpath.basename(path)
    namesakes = (binary for at, binary in package.binaries.items() if f"/{at}".endswith(name))
    return {machine for binary in namesakes for machine in binary.machines}


def _links(audit: Audit) -> Iterator[Result]:
    prefix, unknown = audit.prefix, []
    may_be_supplied = audit.package.is_conda and bool(audit.absent)
    for path, file in audit.package.files.items():
        if file.link is None:
            continue
        location = prefix.place(audit.package, path)
        if not prefix.contains(location) or prefix.resolve(location):
            continue
        if is_cuda_link(path):
            continue  # XLA skips such a link while it dangles; libdevice-missing judges that.
        target = posixpath.normpath(posixpath.join(posixpath.dirname(location), file.link))
        if may_be_supplied and _another_package_may_have(audit, target):
            unknown.append(path)
        else:
            yield SYMLINK_BROKEN.at(
                path,
                f"links to {file.link}, which leads nowhere",
                subjects=[file.link],
                remedy=_remedy_for_link(audit, path, target),
            )
    if unknown:
        yield SYMLINK_BROKEN.skip(
            f"{some(unknown)} may lead into packages that weren't given; {how_to_supply(audit)}"
        )


def _remedy_for_link(audit: Audit, path: str, target: str) -> str | None:
    if cures.installed_owner(audit, path) is None:
        return None
    listed = cures.listing(audit, target)
    if listed and cures.is_gone(audit, target):
        return cures.reinstall(audit, listed.metadata)
    return "If something fails to open this file, install the package that has the link's target."


def _another_package_may_have(audit: Audit, location: str) -> bool:
    """Whether a dependency that wasn't given could supply a link's target.

    It couldn't if the target is another dangling link, or lies in the package's own tree.
    """
    prefix = audit.prefix
    folder, name = posixpath.split(location)
    if not prefix.contains(location) or name in prefix.listdir(folder):
        return False
    inside_site = location.removeprefix(f"{prefix.site_packages}/")
    if inside_site != location:
        return not prefix.is_dir(f"{prefix.site_packages}/{inside_site.partition('/')[0]}")
    others = (each.name for each in audit.absent if not each.name.startswith("python"))
    return any(re.match(runtime_contents(other) or "", name) for other in others)


def _has_verifiable_files(audit: Audit) -> bool:
    """A binary is held against its own tables, and any other file only against a record."""
    package = audit.package
    if package.installed:
        return bool(package.binaries) or any(map(package.owner, package.files))
    return bool(package.binaries) or package.metadata.is_for_installer


CHECK = Check(
    rules=(FILE_CORRUPT, SYMLINK_BROKEN),
    run=check,
    material={
        FILE_CORRUPT: _has_verifiable_files,
        SYMLINK_BROKEN: lambda audit: any(file.link for file in audit.package.files.values()),
    },
    runs_first=True,
    whole=True,
)
