"""Reports a framework pin that is too wide for the C++ ABI, or excludes the given version."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfpkg.auditing import cures
from tfpkg.auditing.base import Audit, Check, LinkedBinary
from tfpkg.core.findings import Finding, Rank, Result, Rule, Severity
from tfpkg.core.text import some
from tfpkg.cxx.abi import readable
from tfpkg.cxx.abi_libraries import ABI_LIBRARIES, AbiLibrary
from tfpkg.cxx.framework_mismatch import Pairing
from tfpkg.ecosystems.conda.specs import build_pattern
from tfpkg.ecosystems.known import admits
from tfpkg.model.package import Dependency, Metadata

FRAMEWORK_PIN = Rule(
    "framework-pin",
    Severity.WARNING,
    "the declared range of the framework doesn't match the symbols in use",
    remedy="Pin the framework to the minor version that the package was built against.",
    explanation="A framework's C++ ABI changes with every minor release. A package that uses those "
    "symbols should admit exactly one minor version, and that should be the one it is installed "
    "with. One that uses only a stable C interface needs no more than a lower bound.",
    needs_run_requirements=True,
    subjects_are_evidence=True,
    rank=Rank.DECLARATION,
)
_MINORS = [(major, minor) for major in (1, 2, 3) for minor in range(40)]


def check(audit: Audit) -> Iterator[Result]:
    for metadata, linked in _pinning(audit).items():
        # In an environment, the path lets the report name the package that owns it.
        path = linked.path if audit.package.owner(linked.path) else ""
        found = (*_judge(audit, metadata, linked, path), *_judge_accelerator(audit, metadata, path))
        yield from (replace(finding, framework=audit.framework.title) for finding in found)
        if audit.framework.exports_abi_libraries:
            yield from _judge_abi_libraries(audit, metadata, path)


def _pinning(audit: Audit) -> dict[Metadata, LinkedBinary]:
    """Those of `_users` that have to pin the framework."""
    if audit.conditions.building:
        return {}  # The builder writes the run requirements later; the test hook sees them.
    return {
        metadata: linked
        for metadata, linked in _users(audit).items()
        if metadata.is_for_installer and not audit.framework.owns_part(metadata.name)
    }


def _users(audit: Audit) -> dict[Metadata, LinkedBinary]:
    """The packages that use symbols which not every release has, each with one such binary.

    That binary is the first to use the C++ symbols, if any does.
    """
    users: dict[Metadata, LinkedBinary] = {}
    installation = audit.installation
    add_ons = [
        b for b in audit.binaries if not (installation and installation.holds(b.link.location))
    ]
    for is_in_use in (audit.framework.owns_cxx_symbol, audit.framework.c_function_since):
        for linked in add_ons:
            if any(map(is_in_use, linked.binary.dynamic.imported)):
                users.setdefault(audit.owner_of(linked), linked)
    return users


def _judge(audit: Audit, metadata: Metadata, linked: LinkedBinary, path: str) -> Iterator[Finding]:
    declared = [d for d in metadata.depends if audit.framework.owns_part(d.name)]
    required = [d for d in declared if d.extra is None]
    subjects = [d.text for d in declared]
    given = audit.installation.version if audit.installation else ""
    if given and (refusing := _refusing(metadata, required, declared, given)):
        pairing = Pairing.of(audit, linked) if cures.installed_owner(audit, path) else None
        remedy = (
            f"Install a {audit.framework.title} that it admits, or rebuild it and move the pin."
        )
        yield FRAMEWORK_PIN.at(
            path,
            f"{metadata.label} asks for `{refusing[0].text}`, which excludes the {given} "
            + ("that is installed" if pairing else "given"),
            causes=["excludes"],
            subjects=subjects,
            remedy=pairing.cure_for_user() if pairing else remedy,
        )
    elif not any(map(audit.framework.owns_cxx_symbol, linked.binary.dynamic.imported)):
        yield from _judge_lower_bound(audit, metadata, declared, path)
    elif len(_minors(metadata, required)) > 1:
        admitted = f"`{some((d.text for d in required), 2)}` admits more than one minor version"
        if not required:
            admitted = "bounds it only inside extras" if declared else "doesn't depend on it"
        yield FRAMEWORK_PIN.at(
            path,
            f"{metadata.label} uses {audit.framework.title}'s C++ symbols, but {admitted}",
            causes=["too-wide"],
            subjects=subjects,
            remedy=_how_to_narrow(audit, metadata, given),
        )


def _judge_lower_bound(
    audit: Audit, metadata: Metadata, declared: Sequence[Dependency], path: str
) -> Iterator[Finding]:
    """Reports a user of the C interface alone that admits releases from before its functions."""
    framework = audit.framework
    since, function = max(
        (since, name)
        for linked in audit.binaries
        if audit.owner_of(linked) == metadata
        for name in linked.binary.dynamic.imported
        if (since := framework.c_function_since(name))
    )
    required = [d for d in declared if d.extra is None]
    if not (oldest := _minors(metadata, required)) or oldest[0] >= since:
        return
    version = ".".join(map(str, since))
    pin = f"{framework.package_name(metadata.ecosystem)} >={version}"
    admitted = f"`{some((d.text for d in required), 2)}` admits older ones"
    if not required:
        admitted = "it has a bound only inside extras" if declared else "it doesn't depend on one"
    remedy = f"Require at least `{pin}`; `tfpkg compat` finds the oldest release that will do."
    if cures.is_for_user(audit):
        remedy = f"Keep `{pin}`, and ask the maintainers of {metadata.name} to require it."
    yield FRAMEWORK_PIN.at(
        path,
        f"{metadata.label} calls C functions that no {framework.title} before {version} has, but "
        f"{admitted}",
        causes=["too-wide"],
        subjects=[d.text for d in declared],
        details=[f"such as {function}"],
        remedy=remedy,
    )


def _judge_accelerator(audit: Audit, metadata: Metadata, path: str) -> Iterator[Finding]:
    """Reports a conda package that links a library which only the framework's CUDA builds have.

    A solver takes a CPU build unless it is told otherwise. A wheel has no way to tell it.
    """
    framework = audit.framework
    name = framework.package_name(metadata.ecosystem)
    required = (each for each in metadata.depends if not each.optional)
    pins = [
        d.text for d in required if framework.owns_part(d.name) or d.name.startswith(f"{name}-")
    ]
    if not metadata.is_conda or not pins or any(re.search("cuda|gpu", pin) for pin in pins):
        return
    libraries = [
        library
        for linked in audit.binaries
        if audit.owner_of(linked) == metadata and not linked.optional
        for library in filter(framework.owns_library, linked.binary.dynamic.needed)
        if framework.accelerator_of(library) == "CUDA"
    ]
    if libraries:
        yield FRAMEWORK_PIN.at(
            path,
            f"{metadata.label} needs a CUDA build of {framework.title} for {libraries[0]}, but "
            f"`{pins[0]}` admits builds for the CPU",
            causes=["accelerator-build"],
            subjects=pins,
            remedy=cures.rebuild(
                audit, path, f"Build it without CUDA, or require `{name} * cuda*`."
            ),
        )


def _judge_abi_libraries(audit: Audit, metadata: Metadata, path: str) -> Iterator[Finding]:
    """Reports Abseil and protobuf where a conda package takes them as they come with the framework.

    A channel may rebuild one version of the framework with another release of either.
    """
    if not metadata.is_conda or any(_pins_a_build(audit, each) for each in metadata.depends):
        return
    users = [
        linked.binary.dynamic
        for linked in audit.binaries
        if audit.owner_of(linked) == metadata
        and any(map(audit.framework.owns_cxx_symbol, linked.binary.dynamic.imported))
    ]
    unpinned = {
        library: symbols
        for library in ABI_LIBRARIES
        if (symbols := [name for user in users for name in library.symbols_used_by(user)])
        and not _is_pinned(metadata, library)
        and not _is_built_in(audit, library)
    }
    if not unpinned:
        return
    titles = " and ".join(library.title for library in unpinned)
    packages = [library.packages[0] for library in unpinned]
    lines = " and ".join(f"`- {package}`" for package in packages)
    remedy = f"Add {lines} to `host` in the recipe; a run export then writes the pin."
    if cures.is_for_user(audit):
        remedy = (
            f"Keep {' and '.join(packages)} as installed when you update, and ask the package's "
            f"maintainers to add {lines} to `host` in its recipe."
        )
    yield FRAMEWORK_PIN.at(
        path,
        f"{metadata.label} uses C++ symbols of {titles}, but doesn't pin {' or '.join(packages)}, "
        f"which another build of the same {audit.framework.title} version may change",
        causes=["abi-library"],
        subjects=packages,
        details=[f"such as {readable(min(symbols, key=len))}" for symbols in unpinned.values()],
        remedy=remedy,
    )


def _pins_a_build(audit: Audit, dependency: Dependency) -> bool:
    """Whether it names one build of the framework, which has its own pins."""
    if dependency.extra or not audit.framework.owns_part(dependency.name):
        return False
    return "*" not in (build_pattern(dependency.text) or "*")


def _is_pinned(metadata: Metadata, library: AbiLibrary) -> bool:
    """Whether its versions are bounded on both sides, as a run export bounds them."""
    bounds = [d.constraint for d in metadata.depends if d.name in library.packages and not d.extra]
    extremes = ("0", "99999999")
    return not any(all(admits(metadata.ecosystem, b, end) for b in bounds) for end in extremes)


def _is_built_in(audit: Audit, library: AbiLibrary) -> bool:
    """Whether the given framework has a copy of its own, which no pin on the package would fix."""
    parts = [binary.dynamic for binary in audit.framework_binaries]
    return any(map(library.is_defined_by, parts)) and not any(map(library.is_linked_by, parts))


def _refusing(
    metadata: Metadata, required: Sequence[Dependency], declared: Sequence[Dependency], version: str
) -> list[Dependency]:
    """The requirements that exclude `version`.

    Every unconditional requirement must admit it. If there are only extras, one is enough, because
    the user picks among them.
    """
    refusing = [
        d for d in required or declared if not admits(metadata.ecosystem, d.constraint, version)
    ]
    return refusing if required or len(refusing) == len(declared) else []


def _minors(metadata: Metadata, required: Sequence[Dependency]) -> list[tuple[int, int]]:
    named = [n for d in required for n in re.findall(r"\d\.\d+\.(\d{1,4})", d.constraint)][:4]
    patches = {0, 99, *map(int, named)}
    found: list[tuple[int, int]] = []
    for major, minor in _MINORS:
        versions = (f"{major}.{minor}.{patch}" for patch in patches)
        if any(
            all(admits(metadata.ecosystem, d.constraint, v) for d in required) for v in versions
        ):
            found.append((major, minor))
            if len(found) > 1:
                break
    return found


def _how_to_narrow(audit: Audit, metadata: Metadata, given: str) -> str | None:
    title, version = audit.framework.title, re.match(r"(\d{1,4})\.(\d{1,4})", given)
    own = (linked for linked in audit.binaries if audit.owner_of(linked) == metadata)
    if version is None or any(linked.link.loads is False for linked in own):
        if cures.is_for_user(audit):
            return f"Install the {title} that it was built for (`tfpkg compat` finds it)."
        return None
    major, minor = version[1], int(version[2])
    pin = (
        f"{audit.framework.package_name(metadata.ecosystem)} >={major}.{minor},<{major}.{minor + 1}"
    )
    if cures.is_for_user(audit):
        return (
            f"If it works, keep `{pin}` when you update, and ask the maintainers of "
            f"{metadata.name} to pin {title}."
        )
    return f"If it was built against this {title}, require `{pin}`."


CHECK = Check(rules=(FRAMEWORK_PIN,), run=check, material={FRAMEWORK_PIN: _pinning})
