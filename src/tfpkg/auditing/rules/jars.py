"""What can't be said of a jar, or depends on the order in which its Java code loads libraries."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from tfpkg.auditing import cures
from tfpkg.auditing.base import Audit, Check, LinkedBinary, through
from tfpkg.core.findings import Finding, Rank, Remark, Result, Severity
from tfpkg.core.text import count, some
from tfpkg.ecosystems.bundles import ARCHIVE_SUFFIXES
from tfpkg.model.binary import Role
from tfpkg.model.link import Link, Missing
from tfpkg.model.package import Package


def check(audit: Audit) -> Iterator[Result]:
    package, rule = audit.package, audit.registry.rules["library-missing"]
    if not package.is_jar:
        return
    if inner := [path for path in package.files if path.endswith(ARCHIVE_SUFFIXES)]:
        yield rule.skip(
            f"{count(len(inner), 'archive')} inside it went unopened ({some(inner)}); unzip it, "
            "and give them to tfpkg"
        )
    elif not (package.binaries or package.foreign or package.damaged):
        yield rule.skip(
            "nothing was judged, since the jar holds no native library; those are often in "
            "another jar, whose name ends with the platform"
        )
    if for_windows := [path for path, kind in package.foreign.items() if kind == "PE"]:
        yield rule.skip(f"Windows is out of scope, so nothing is said of {some(for_windows)}")
    for other in audit.against if package.binaries else ():
        yield from _unused(audit, other)
    for linked in audit.binaries:
        if not linked.optional:
            yield from (_finding(audit, linked, need) for need in _loaded_first(linked))


def _unused(audit: Audit, other: Package) -> Iterator[Result]:
    """Says why a package that was given beside the jar plays no part in the verdicts."""
    ours, theirs = _libraries(audit.package), _libraries(other)
    machines = {machine for machine, _ in ours}
    if (theirs or other.foreign) and machines.isdisjoint(machine for machine, _ in theirs):
        yield Remark(f"{other.label} has no library for {some(sorted(machines))}, so it is unused")
    shadowed = {name for _, name in ours & theirs if audit.registry.is_framework_library(name)}
    if shadowed and other.is_jar and other.source != audit.package.source:
        yield audit.registry.rules["symbol-undefined"].skip(
            f"it was judged with its own {some(sorted(shadowed))}, and not with that of "
            f"{other.label}; a JVM takes the one that comes first on the class path"
        )


def _libraries(package: Package) -> set[tuple[str, str]]:
    """The system and processor of each, with its file's name."""
    return {
        (f"{binary.platform}-{machine}", posixpath.basename(path))
        for path, binary in package.binaries.items()
        for machine in binary.machines
    }


def loaded_in_turn(linked: LinkedBinary) -> LinkedBinary:
    """Links a jar's library again, after those beside it that it needs and can't find.

    Java code may load those first, and then the loader takes them by name. The result keeps the
    first link's libraries, which show the check and the repair what no search finds.
    """
    runtime, link = linked.runtime, linked.link
    hosts: tuple[str, ...] = ()
    while linked.link.missing and (more := _at_hand(linked, link, hosts)):
        hosts = (*more, *hosts)
        conditions = replace(runtime.conditions, hosts=hosts)
        linker = runtime.platform.linker(
            runtime.prefix, runtime.framework, runtime.installation, conditions
        )
        link = linker.link(link.location, linked.binary)
    return replace(linked, link=replace(link, libraries=linked.link.libraries))


def _at_hand(linked: LinkedBinary, link: Link, loaded: tuple[str, ...]) -> list[str]:
    """The libraries from jars that would satisfy the link's missing needs if they were loaded."""
    prefix, wanted = linked.runtime.prefix, {need.file_name for need in link.missing}
    return [
        location
        for jar in prefix.packages
        for path, binary in (jar.binaries.items() if jar.is_jar else ())
        if (soname := binary.dynamic.soname or "") in wanted
        and (posixpath.basename(path) == soname or _is_running(linked, soname))
        and prefix.binary(location := prefix.place(jar, path)) is binary
        and location not in loaded
    ]


def _is_running(linked: LinkedBinary, library: str) -> bool:
    """Whether the library is that of the framework which loads this op library or plug-in."""
    is_hosted = linked.role in (Role.OP_LIBRARY, Role.PLUGIN)
    return is_hosted and linked.runtime.framework.owns_library(library)


def _loaded_first(linked: LinkedBinary) -> list[Missing]:
    """The libraries that no search finds, and that the link took to be loaded already."""
    link = linked.link
    unknown = {need.name for need in link.unknown_libraries}
    absent = {need.name: need for each in link.libraries for need in each.absent}
    needs = [] if link.missing else absent.values()
    return [n for n in needs if n.name not in unknown and not _is_running(linked, n.file_name)]


def _finding(audit: Audit, linked: LinkedBinary, need: Missing) -> Finding:
    origin = linked.runtime.platform.origin
    return audit.registry.rules["library-missing"].at(
        linked.path,
        f"needs {need.name}{through(audit, linked, need.needed_by)}, which no RPATH leads to, so "
        "it loads only if Java code has loaded that library first",
        causes=["load-order"],
        subjects=[need.name],
        severity=Severity.WARNING,
        remedy=f"Add the RPATH entry {origin}, or run {cures.repair(audit)}.",
        rank=Rank.DECLARATION,
    )


CHECK = Check(rules=(), run=check, runs_first=True)
