"""RPATH and RUNPATH entries that are unsafe, or lead nowhere."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from tfpkg.auditing.base import Audit, Check, LinkedBinary, repair_command
from tfpkg.core.findings import Rank, Remark, Result, Rule, Severity
from tfpkg.core.text import count, some
from tfpkg.model.package import Package, plain_name
from tfpkg.platforms.linux.loader.search import default_folders, entry_location, is_anchored
from tfpkg.repair.base import Edit, RepairContext, Unrepaired

_UNSAFE_REMEDY = "Write the entry relative to $ORIGIN, or run {}."
_DEAD_REMEDY = "Harmless. {} drops such entries."

RPATH_UNSAFE = Rule(
    "rpath-unsafe",
    Severity.ERROR,
    "an RPATH entry is empty, relative to the working folder, or absolute and not relocated",
    remedy=_UNSAFE_REMEDY.format(repair_command()),
    explanation="Such an entry makes the library that gets loaded depend on where the user "
    "stands, or on a folder of the build machine that anyone may create on the user's.",
    rank=Rank.DECLARATION,
)

RPATH_DEAD = Rule(
    "rpath-dead",
    Severity.NOTE,
    "an RPATH entry leads nowhere",
    remedy=_DEAD_REMEDY.format(repair_command()),
    explanation="Bazel leaves entries for its _solib folders in everything that it links. Each "
    "costs one failed lookup. Entries that an optional package may fill, such as nvidia/*/lib, "
    "are not reported.",
)
_BAZEL_FOLDERS = ("_solib_", ".runfiles")
_CUDA_WHEELS = ("nvidia", "tensorrt")


class EntryVerdict(Enum):
    GOOD = auto()
    OPTIONAL = auto()
    """Nothing is there yet, but a package that wasn't given, or a builder, may put it right."""
    DEAD = auto()
    UNSAFE = auto()


def check(audit: Audit) -> Iterator[Result]:
    repair = repair_command(audit.conditions)
    for linked in audit.binaries:
        entries = dict.fromkeys(linked.binary.dynamic.search_path)
        verdicts = {entry: judge_entry(audit, linked, entry) for entry in entries}
        tag = "RPATH" if linked.binary.dynamic.runpath is None else "RUNPATH"
        if unsafe := [
            entry for entry, verdict in verdicts.items() if verdict is EntryVerdict.UNSAFE
        ]:
            described = some(map(_describe, unsafe))
            is_mild = _only_repeat_defaults(audit, linked, unsafe)
            yield RPATH_UNSAFE.at(
                linked.path,
                f"its {tag} has {described}",
                subjects=unsafe,
                details=["the loader searches the system's folders anyway"] if is_mild else [],
                severity=Severity.WARNING if is_mild else None,
                remedy=_UNSAFE_REMEDY.format(repair),
            )
        if dead := [entry for entry, verdict in verdicts.items() if verdict is EntryVerdict.DEAD]:
            yield RPATH_DEAD.at(
                linked.path,
                f"its {tag} has {count(len(dead), 'entry')} leading nowhere",
                subjects=dead,
                details=[f"such as {min(dead, key=len)}"],
                remedy=_DEAD_REMEDY.format(repair),
                topic="dead",
            )


def verify_with_lief(package: Package) -> Iterator[Result]:
    """Skips the RPATH rules for each binary whose search path LIEF doesn't confirm."""
    from tfpkg.platforms.linux.edit.lief_process import search_path_doubts

    files = {
        Path(package.source, path): (binary.dynamic.rpath, binary.dynamic.runpath)
        for path, binary in package.binaries.items()
    }
    doubts = search_path_doubts(files)
    for file, doubt in doubts.items():
        path = file.relative_to(package.source)
        for rule in CHECK.rules:
            yield rule.skip(
                f"the search path of {path} couldn't be verified, because {doubt}; "
                "check it with `readelf -d`"
            )
    if verified := len(files) - len(doubts):
        yield Remark(f"LIEF verified the RPATH and RUNPATH of {count(verified, 'binary')}")


def judge_entry(audit: Audit, linked: LinkedBinary, entry: str) -> EntryVerdict:
    prefix = audit.prefix
    if audit.conditions.building:
        return EntryVerdict.OPTIONAL  # Both builders are about to rewrite every entry.
    if not is_anchored(entry) and not _is_relocated(audit, linked, entry):
        return EntryVerdict.UNSAFE
    location = entry_location(prefix, entry, linked.link.location)
    if location is None or prefix.is_dir(location):
        return EntryVerdict.GOOD
    if any(mark in entry for mark in _BAZEL_FOLDERS):
        return EntryVerdict.DEAD
    filled = _may_be_filled(audit, linked, posixpath.normpath(location))
    return EntryVerdict.OPTIONAL if filled else EntryVerdict.DEAD


def _only_repeat_defaults(audit: Audit, linked: LinkedBinary, unsafe: list[str]) -> bool:
    """Whether these are the loader's own folders, and hide no library that a package ships."""
    if audit.prefix.is_conda:
        return False  # They come before $PREFIX/lib, which Python's RPATH supplies.
    entries = linked.binary.dynamic.search_path
    rest = map(posixpath.normpath, entries[entries.index(unsafe[0]) :])
    # A needed library may rely on the RPATH of its user, which is searched after its own.
    is_root = linked.link.libraries[0].location not in audit.needed
    return is_root and set(rest) <= set(default_folders(linked.binary.machine))


def _is_relocated(audit: Audit, linked: LinkedBinary, entry: str) -> bool:
    """Whether conda rewrites this absolute entry at install time, or has done so."""
    package = audit.package
    placeholder = package.files[linked.path].placeholder
    if placeholder and f"{entry}/".startswith(f"{placeholder.prefix}/"):
        return True
    in_place = audit.prefix.installed and package.source == audit.prefix.root
    return in_place and entry.startswith("/") and audit.prefix.contains(entry)


def _may_be_filled(audit: Audit, linked: LinkedBinary, location: str) -> bool:
    """Whether a package that wasn't given may create this missing folder."""
    prefix, package = audit.prefix, audit.package
    if package.is_bare_library:
        return True  # Where it will be installed is unknown.
    parts = location.removeprefix(f"{prefix.site_packages}/").split("/")
    if any(part.startswith(_CUDA_WHEELS) for part in parts):
        return True
    if not prefix.contains(location):
        return False
    if not location.startswith(f"{prefix.site_packages}/"):
        is_conda = package.is_conda
        return is_conda and bool(audit.absent) and not prefix.installed
    if prefix.is_dir(f"{prefix.site_packages}/{parts[0]}"):
        return False
    # A dependency's folder need not look like its name: scikit-learn's is sklearn.
    unfound = (need.name for need in linked.link.libraries[0].absent)
    seeks_libraries = "dlopen" in linked.binary.dynamic.imported or not all(
        map(audit.framework.owns_library, unfound)
    )
    if audit.absent and seeks_libraries:
        return True
    top = plain_name(parts[0])
    names = [plain_name(d.name) for d in (*audit.absent, *package.metadata.depends)]
    return top.startswith(audit.framework.module) or any(
        top.split("-")[0] in name for name in names
    )


def _describe(entry: str) -> str:
    if not entry:
        return "an empty entry, which means the working folder"
    return f"the {'absolute' if entry.startswith('/') else 'working-folder-relative'} entry {entry}"


def _plan(context: RepairContext) -> Iterator[Edit | Unrepaired]:
    from tfpkg.platforms.linux.rpaths.repair import plan  # An audit alone needs none of it.

    return plan(context)


def _has_entries(audit: Audit) -> bool:
    return any(linked.binary.dynamic.search_path for linked in audit.binaries)


CHECK = Check(
    rules=(RPATH_UNSAFE, RPATH_DEAD),
    run=check,
    material={RPATH_UNSAFE: _has_entries, RPATH_DEAD: _has_entries},
    plan=_plan,
    platforms=("linux",),
)
