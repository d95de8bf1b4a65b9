"""LC_RPATH entries that are unsafe, dead or repeated, and install names of the build machine."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfpkg.auditing import cures
from tfpkg.auditing.base import Audit, Check, LinkedBinary, repair_command
from tfpkg.core.findings import Finding, Rank, Result, Rule, Severity
from tfpkg.core.text import some
from tfpkg.model.binary import Binary
from tfpkg.model.macho import Slice
from tfpkg.model.package import Package
from tfpkg.platforms.macos.dyld.search import entry_location
from tfpkg.platforms.macos.dyld.system import is_system_path
from tfpkg.platforms.macos.rules.slices import all_slices, slices_in_use
from tfpkg.platforms.rpaths.check import (
    RPATH_DEAD,
    RPATH_UNSAFE,
    Loader,
    is_relocated,
    second_opinion,
)
from tfpkg.repair.base import Edit, RepairContext, Unrepaired

_DUPLICATE_REMEDY = "Run {}, or pass each -rpath to the linker only once."
_FIRST_SDK_WITHOUT_REPEATS = (15,)
LINUX_ORIGINS = ("$ORIGIN", "${ORIGIN}")

RPATH_DUPLICATE = Rule(
    "rpath-duplicate",
    Severity.ERROR,
    "a macOS binary has the same LC_RPATH twice",
    remedy=_DUPLICATE_REMEDY.format(repair_command()),
    explanation="macOS 15.4 and later refuse such a binary with `duplicate LC_RPATH`, although "
    "older ones load it. Only the very same text counts, so `@loader_path` beside "
    "`@loader_path/` is no fault. A library that is linked twice is refused in the same way.",
    stops_loading=True,
)


class Dyld(Loader):
    def tag(self, binary: Binary) -> str:
        return "LC_RPATH"

    def entries(self, binary: Binary) -> tuple[str, ...]:
        return tuple(dict.fromkeys(entry for each in all_slices(binary) for entry in each.rpaths))

    def location(self, audit: Audit, linked: LinkedBinary, entry: str) -> str | None:
        if entry.startswith("@executable_path") and not linked.binary.is_executable:
            return None  # Programs other than Python may load the library.
        return entry_location(audit.prefix, entry, linked.link.location)

    def is_trusted(self, entry: str) -> bool:
        return is_system_path(f"{posixpath.normpath(entry)}/x")

    def describe(self, entry: str) -> str:
        if entry.startswith(LINUX_ORIGINS):
            return f"{entry} (which on macOS starts from the working folder)"
        return super().describe(entry)


DYLD = Dyld()


def check(audit: Audit) -> Iterator[Result]:
    yield from DYLD.check(audit)
    if audit.conditions.building:
        return  # Both builders are about to drop duplicates, and to rewrite install names.
    for linked in audit.binaries:
        yield from _duplicates(audit, linked)
        yield from _repeated_libraries(audit, linked)
        yield from _needs_outside(audit, linked)
        yield from _own_name(audit, linked)


def repeated(slices: Iterable[Slice]) -> list[str]:
    return list(dict.fromkeys(entry for each in slices for entry in each.repeated_rpaths))


def _duplicates(audit: Audit, linked: LinkedBinary) -> Iterator[Finding]:
    """A library of another package is named too, since nothing else would report it."""
    slices = slices_in_use(audit, linked)
    if entries := repeated(slices):
        message = f"has the LC_RPATH {some(entries)} more than once"
        yield _duplicate(linked.path, message, slices, _duplicate_remedy(audit, linked.path))
    for library in linked.link.libraries[1:]:
        loaded = all_slices(library.binary)[:1] if library.binary else ()
        if not (entries := loaded[0].repeated_rpaths if loaded else []):
            continue
        package, path = audit.prefix.source(library.location) or (None, "")
        if package is not audit.package:
            owner = package and package.owner(path)
            source = owner.metadata.label if owner else package and package.label
            message = f"needs {library.name}, with the LC_RPATH {some(entries)} more than once"
            remedy = f"Replace {source or library.name} with a newer build, or repair it."
            finding = _duplicate(linked.path, message, loaded, remedy)
            # If it loads all the same, this package has nothing to mend.
            yield replace(finding, severity=Severity.NOTE) if _is_spared(loaded) else finding


def _duplicate(path: str, message: str, slices: Sequence[Slice], remedy: str) -> Finding:
    is_spared = _is_spared(slices)
    spared = "it was built with an SDK before 15, so by dyld's source it still loads"
    return RPATH_DUPLICATE.at(
        path,
        f"{message}, which macOS 15.4 and later {'may refuse' if is_spared else 'refuse'}",
        subjects=repeated(slices),
        details=[spared] if is_spared else [],
        rank=Rank.DECLARATION if is_spared else None,
        remedy=remedy,
    )


def _is_spared(slices: Sequence[Slice]) -> bool:
    """dyld spares a binary of an old SDK. The libgfortran that it was seen to refuse names none."""
    sdks = (each.sdk for each in slices if repeated([each]))
    return all(any(sdk) and sdk < _FIRST_SDK_WITHOUT_REPEATS for sdk in sdks)


def _repeated_libraries(audit: Audit, linked: LinkedBinary) -> Iterator[Finding]:
    """dyld refuses these too, but only in a binary that was built with a new enough SDK."""
    sdks = {
        name: each.sdk
        for each in slices_in_use(audit, linked)
        for name, times in Counter(dylib.install_name for dylib in each.dylibs).items()
        if times > 1
    }
    if sdks:
        is_fatal = max(sdks.values()) >= _FIRST_SDK_WITHOUT_REPEATS
        when = "" if is_fatal else " once it is built with a newer SDK"
        yield RPATH_DUPLICATE.at(
            linked.path,
            f"links {some(sdks)} more than once, which new releases of macOS refuse{when}",
            causes=["library"],
            subjects=sdks,
            severity=None if is_fatal else Severity.WARNING,
            remedy=cures.rebuild(audit, linked.path, "Pass each library to the linker only once."),
        )


def _duplicate_remedy(audit: Audit, path: str) -> str:
    if owner := cures.installed_owner(audit, path):
        return f"Run {cures.repair(audit)}, or try a newer build of {owner.name}."
    return _DUPLICATE_REMEDY.format(cures.repair(audit))


def _needs_outside(audit: Audit, linked: LinkedBinary) -> Iterator[Finding]:
    """Libraries named by a path that only some machines have, which `library-missing` lets pass.

    Such a library is either weak, or happens to be on this machine.
    """
    needs = linked.link.libraries[0].needs
    names = [
        name
        for each in slices_in_use(audit, linked)
        for dylib in each.dylibs
        if _is_fixed_path(audit, linked, name := dylib.install_name)
        and (needs[name].location == audit.prefix.resolve(name) if name in needs else dylib.is_weak)
    ]
    if names:
        yield RPATH_UNSAFE.at(
            linked.path,
            f"loads {some(names)} from outside the package, on a machine that has it",
            causes=["install-name"],
            subjects=dict.fromkeys(names),
            severity=Severity.WARNING,
            remedy=cures.rebuild(
                audit, linked.path, "Ship the library, and name it relative to @loader_path."
            ),
        )


def _own_name(audit: Audit, linked: LinkedBinary) -> Iterator[Finding]:
    """Loading ignores a library's own name, but the linker copies it into whatever links to it."""
    is_public = audit.package.is_conda and posixpath.dirname(linked.path) == "lib"
    names = (each.install_name for each in slices_in_use(audit, linked) if is_public)
    if name := next((n for n in names if n and _is_fixed_path(audit, linked, n)), None):
        yield RPATH_UNSAFE.at(
            linked.path,
            f"has the install name {name}, so whatever links to it won't find it",
            causes=["install-name"],
            subjects=[name],
            severity=Severity.WARNING,
            remedy=f"Link it with -install_name @rpath/{posixpath.basename(name)}.",
        )


def _is_fixed_path(audit: Audit, linked: LinkedBinary, name: str) -> bool:
    moves = audit.platform.is_anchored(name) or is_relocated(audit, linked, name)
    return not moves and not is_system_path(name)


def verify_with_lief(package: Package) -> Iterator[Result]:
    from tfpkg.platforms.macos.edit.outline import rpath_doubts

    def doubts(files: Mapping[Path, Binary]) -> dict[Path, str]:
        return rpath_doubts({f: [s.rpaths for s in all_slices(b)] for f, b in files.items()})

    return second_opinion(package, "macos", doubts, tags="LC_RPATHs", tool="otool -l")


def _plan(context: RepairContext) -> Iterator[Edit | Unrepaired]:
    from tfpkg.platforms.macos.rules.rpath_repair import MachPlanner  # An audit needs none of it.

    return MachPlanner(context, DYLD).plan()


def _names_paths(audit: Audit) -> bool:
    slices = (each for linked in audit.binaries for each in all_slices(linked.binary))
    return any(each.rpaths or each.dylibs for each in slices)


CHECK = Check(
    rules=(RPATH_UNSAFE, RPATH_DEAD, RPATH_DUPLICATE),
    run=check,
    material={
        RPATH_UNSAFE: _names_paths,
        RPATH_DEAD: DYLD.has_entries,
        RPATH_DUPLICATE: DYLD.has_entries,
    },
    plan=_plan,
    platforms=("macos",),
)
