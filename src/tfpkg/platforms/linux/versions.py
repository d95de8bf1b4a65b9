"""Symbol versions that are newer than a package's tag or pin allows, or that a library lacks."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tfpkg.auditing import cures
from tfpkg.auditing.base import Audit, Check, LinkedBinary, through
from tfpkg.core.findings import Finding, Rank, Result, Rule, Severity
from tfpkg.core.text import some
from tfpkg.cxx.abi import readable
from tfpkg.model.binary import VersionNeed
from tfpkg.model.link import Loaded, MissingVersion
from tfpkg.model.package import Metadata
from tfpkg.platforms.linux.loader.binding import symbols_of_version
from tfpkg.platforms.linux.manylinux import (
    Limit,
    Number,
    higher_limit,
    is_everywhere,
    is_of_known_family,
    runtime_limits,
    spell,
    split_version,
)

SYMBOL_VERSION = Rule(
    "symbol-version",
    Severity.ERROR,
    "a newer GLIBC, GLIBCXX or other symbol version is needed than is declared or installed",
    remedy="Build with an older sysroot and compiler, or raise the wheel's tag or the pin.",
    explanation="A binary records the version of each system symbol that it was linked against, "
    "and doesn't load on a machine whose library is older. tfpkg compares that with the wheel's "
    "manylinux tag, with a conda package's __glibc bound, or with the library that is installed.",
)

_Need = tuple[Number, VersionNeed, Loaded]


def check(audit: Audit) -> Iterator[Result]:
    machines = {linked.binary.machine for linked in audit.binaries}
    limits_on = {machine: _limits(audit, machine) for machine in machines}
    # Companion packages can raise the limits, but only a limit that the target declares is
    # enforced.
    declared = {machine: runtime_limits(_own_metadata(audit), machine) for machine in machines}
    unbounded: dict[str, Number] = {}
    unlisted: set[str] = set()
    for linked in audit.binaries:
        if linked.link.versions:
            yield _not_provided(audit, linked, linked.link.versions)
        machine = linked.binary.machine
        own = [each for each in linked.link.libraries if _is_targets(audit, each)]
        unlisted.update(_unnumbered(own))
        for family, needs in _system_needs(own).items():
            newest, need, _ = max(needs, key=lambda each: each[0])
            limit = limits_on[machine].get(family)
            if limit and newest <= limit.number:
                continue
            if limit and newest <= limit.possible:
                unlisted.add(need.version)
            elif limit and family in declared[machine]:
                yield _beyond_limit(linked, family, needs, limit)
            elif _needs_declared_limit(audit, family, newest, machine):
                unbounded[family] = max(newest, unbounded.get(family, ()))
    if unbounded:
        needed = some(f"{family}_{spell(number)}" for family, number in unbounded.items())
        declare = "" if audit.package.is_jar else "declare one, or "
        yield SYMBOL_VERSION.skip(
            f"it needs {needed}, but has no manylinux tag or __glibc bound to compare that with; "
            f"{declare}pass an installed environment with --against"
        )
    if unlisted:
        yield SYMBOL_VERSION.skip(
            f"it needs {some(sorted(unlisted))}, and tfpkg doesn't know whether every machine "
            "that its tag admits has that; pass an installed environment with --against"
        )


def _own_metadata(audit: Audit) -> list[Metadata]:
    return [audit.package.metadata, *(each.metadata for each in audit.package.distributions)]


def _limits(audit: Audit, machine: str) -> dict[str, Limit]:
    """The newest version of each family that the machine is sure to have.

    A machine that runs the given framework has whatever that needs, even if the tags say less.
    """
    limits = runtime_limits(audit.prefix.members, machine)
    installation = audit.installation
    if installation is None or installation.package is audit.package:
        return limits
    for family, needs in _system_needs(audit.linker.preloaded(machine)).items():
        if family in limits:
            needed = Limit(
                max(number for number, _, _ in needs), f"being able to run {installation.label}"
            )
            limits[family] = higher_limit(limits[family], needed)
    return limits


def _is_targets(audit: Audit, library: Loaded) -> bool:
    return bool(library.location) and audit.prefix.owner(library.location) is audit.package


def _needs_declared_limit(audit: Audit, family: str, number: Number, machine: str) -> bool:
    # conda brings its own C++ runtime and zlib, and the solver takes the newest.
    comes_with_conda = family != "GLIBC" and audit.prefix.is_conda
    return not comes_with_conda and not is_everywhere(family, number, machine)


def _asked_of_system(libraries: Iterable[Loaded]) -> Iterator[tuple[VersionNeed, Loaded]]:
    """The versions that are needed from system libraries, which weren't read."""
    for library in libraries:
        for need in library.binary.dynamic.version_needs if library.binary else ():
            provider = library.needs.get(need.library)
            if provider and provider.binary is None and not need.weak:
                yield need, library


def _system_needs(libraries: Iterable[Loaded]) -> dict[str, list[_Need]]:
    needs: dict[str, list[_Need]] = defaultdict(list)
    for need, library in _asked_of_system(libraries):
        if parts := split_version(need.version):
            needs[parts[0]].append((parts[1], need, library))
    return needs


def _unnumbered(libraries: Iterable[Loaded]) -> set[str]:
    """The versions that have no place in their family's order, such as GLIBC_PRIVATE."""
    versions = {need.version for need, _ in _asked_of_system(libraries)}
    return {each for each in versions if is_of_known_family(each) and not split_version(each)}


def _beyond_limit(linked: LinkedBinary, family: str, needs: list[_Need], limit: Limit) -> Finding:
    beyond = sorted((n for n in needs if n[0] > limit.number), key=lambda n: n[0], reverse=True)
    symbols: dict[str, list[str]] = defaultdict(list)
    for _, need, library in beyond:
        assert library.binary is not None
        symbols[need.version] += symbols_of_version(
            library.binary.dynamic, need.library, need.version
        )
    allowed = f"only {family}_{spell(limit.number)}" if limit.number else f"no {family} version"
    bound = f"{limit.source} guarantees {allowed}"
    finding = _finding(linked, f"needs {next(iter(symbols))}, but {bound}", symbols, bound)
    return replace(finding, rank=Rank.DECLARATION)


def _not_provided(
    audit: Audit, linked: LinkedBinary, faults: tuple[MissingVersion, ...]
) -> Finding:
    symbols: dict[str, list[str]] = defaultdict(list)
    for fault in faults:
        symbols[fault.version] += fault.symbols
    libraries = some(audit.prefix.show(fault.library) for fault in faults)
    need = f"needs {some(symbols)}{through(audit, linked, faults[0].needed_by)}"
    remedy = _newer_library(audit, linked, faults[0])
    return _finding(linked, f"{need}, which {libraries} lacks", symbols, libraries, remedy)


def _newer_library(audit: Audit, linked: LinkedBinary, fault: MissingVersion) -> str:
    owner = cures.installed_owner(audit, linked.path)
    if owner is None:
        return "Depend on a version of that library as new as the one that it was linked against."
    if listed := cures.listing(audit, fault.library):
        old = listed.metadata
        if old is owner:
            return cures.rebuild(audit, linked.path, "Ship the library that it was linked against.")
        command = cures.installer(audit, old).install(f"{old.name}>{old.version}")
        return f"Install a newer {old.name}: `{command}`."
    return (
        f"This machine's {posixpath.basename(fault.library)} is too old. Use a newer system or "
        f"container, or a release of {owner.name} that was built for an older one."
    )


def _finding(
    linked: LinkedBinary,
    message: str,
    symbols: dict[str, list[str]],
    topic: str,
    remedy: str | None = None,
) -> Finding:
    return SYMBOL_VERSION.at(
        linked.path,
        message,
        subjects=dict.fromkeys([*symbols, *(name for names in symbols.values() for name in names)]),
        details=[f"{v}: {some(map(readable, names))}" for v, names in symbols.items() if names][:4],
        remedy=remedy,
        topic=topic,
    )


CHECK = Check(rules=(SYMBOL_VERSION,), run=check, judges_links=True, platforms=("linux",))
