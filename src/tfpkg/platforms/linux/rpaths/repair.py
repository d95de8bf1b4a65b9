"""Plans each binary's new search path.

After each step the package is linked again, as an audit would link it. A target that is no archive
is also linked on the real disk. A change that loses or swaps a library in either is taken back.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.build_paths.scan.spelling import is_within
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.model.binary import Binary
from tfpkg.platforms.libraries import LIBRARY_MISSING
from tfpkg.platforms.linux.edit.changes import set_search_path
from tfpkg.platforms.linux.edit.outline import Outline
from tfpkg.platforms.linux.loader.search import expand, is_anchored
from tfpkg.platforms.linux.rpaths.check import RPATH_DEAD, RPATH_UNSAFE, EntryVerdict, judge_entry
from tfpkg.platforms.linux.rpaths.disk import Difference, Disk
from tfpkg.platforms.linux.rpaths.folders import (
    Folders,
    entry_for,
    is_default_folder,
    is_system_folder,
    opens_libraries,
)
from tfpkg.repair.base import Edit, RepairContext, Unrepaired
from tfpkg.xla.cuda_findings import CUDA_LIBRARY
from tfpkg.xla.cuda_libraries import folders_to_add


@dataclass
class _Revision:
    """One binary's search path, while it is being revised."""

    linked: LinkedBinary
    becomes: dict[str, str | None] = field(default_factory=dict)
    """Each old entry, in order, and what it becomes: None if it is dropped."""
    added: dict[str, str] = field(default_factory=dict)
    """Each new entry, and the library that it is for."""
    rule_for_added: str = LIBRARY_MISSING.name
    left: list[Unrepaired] = field(default_factory=list)

    @classmethod
    def of(cls, linked: LinkedBinary) -> _Revision:
        return cls(linked, {entry: entry for entry in linked.binary.dynamic.search_path})

    @property
    def entries(self) -> tuple[str, ...]:
        kept = (new for new in self.becomes.values() if new is not None)
        return tuple(dict.fromkeys([*kept, *self.added]))

    @property
    def is_changed(self) -> bool:
        return bool(self.added) or any(old != new for old, new in self.becomes.items())

    def leave(self, rule: str, reason: str) -> None:
        self.left.append(Unrepaired(path=self.linked.path, rule=rule, reason=reason))

    def keep(self, entry: str, because: str) -> None:
        self.becomes[entry] = entry
        if is_anchored(entry):
            self.leave(RPATH_DEAD.name, f"{entry} stays, because {because}")
        else:
            advice = f"ship what it holds, or name its place with --map '{entry}=$PREFIX/lib'"
            self.leave(RPATH_UNSAFE.name, f"{entry} stays, because {because}; {advice}")

    def undo(self, reason: str) -> None:
        self.leave(_rule(self), reason)
        self.becomes, self.added = {entry: entry for entry in self.becomes}, {}


class _Model:
    """The package, linked again whenever the search paths have changed."""

    def __init__(self, context: RepairContext, paths: Mapping[str, _Revision]) -> None:
        self._original = self.audit = context.audit
        self._relink = context.relink
        self._paths = paths
        self._entries: dict[str, tuple[str, ...]] = {}

    def linked(self) -> list[tuple[_Revision, LinkedBinary]]:
        entries = _new_entries(self._paths)
        if entries != self._entries:
            audit, self._entries = self._original, entries
            revised = {n: _revised(audit.package.binaries[n], new) for n, new in entries.items()}
            package = replace(audit.package, binaries=audit.package.binaries | revised)
            self.audit = self._relink(package)
        return [(self._paths[linked.path], linked) for linked in self.audit.binaries]


def plan(context: RepairContext) -> Iterator[Edit | Unrepaired]:
    audit = context.audit
    folders = Folders(audit)
    paths = {linked.path: _Revision.of(linked) for linked in audit.binaries}
    model = _Model(context, paths)
    # A builder is about to make entries relative, and to drop those that lead outside.
    may_drop = audit.conditions.building is None
    disks = _disks(context) if may_drop else []
    if may_drop:
        for path in paths.values():
            _make_relative(path, folders)
    for path, linked in model.linked():
        if may_drop:
            _drop_dead(path, linked, model.audit, folders, disks)
        _add_missing(path, linked, folders)
    _add_for_cuda(paths, audit)
    for path, linked in model.linked():
        _restore_useful(path, linked, audit)
    settled = None
    while settled != (entries := _new_entries(paths)):  # Taking one change back affects others.
        settled = entries
        for disk in disks:
            _undo_harm_on_disk(disk, paths, audit)
        _undo_harm(model, paths)
    for path in paths.values():
        if path.is_changed:
            yield _edit(path)
        yield from path.left


def _new_entries(paths: Mapping[str, _Revision]) -> dict[str, tuple[str, ...]]:
    return {name: path.entries for name, path in paths.items() if path.is_changed}


def _disks(context: RepairContext) -> list[Disk]:
    """A repaired copy must work where it is written, and also if it replaces the original."""
    if context.audit.package.is_archive:
        return []
    places = (None, context.destination) if context.destination else (None,)
    return [Disk(context.audit, place) for place in places]


def _make_relative(path: _Revision, folders: Folders) -> None:
    """Rewrites each entry to start with $ORIGIN, or drops it if its meaning is unknown."""
    for entry in path.becomes:
        if not is_anchored(entry):
            folder = folders.meant_by(entry, path.linked) if entry.startswith("/") else None
            path.becomes[entry] = entry_for(folder, path.linked) if folder else None


def _drop_dead(
    path: _Revision, linked: LinkedBinary, audit: Audit, folders: Folders, disks: list[Disk]
) -> None:
    for old, new in path.becomes.items():
        if new is None or judge_entry(audit, linked, new) is not EntryVerdict.DEAD:
            continue
        if any(audit.prefix.is_dir(expand(new, link)) for link in folders.other_names(linked)):
            continue
        if old == new and any(disk.folders(linked.path, old) for disk in disks):
            path.keep(old, "it leads to a folder on this disk")
        else:
            path.becomes[old] = None


def _add_missing(path: _Revision, linked: LinkedBinary, folders: Folders) -> None:
    for name in _absent(linked):
        found = folders.holding(name, linked) if "/" not in name else []
        entries = [entry for folder in found if (entry := entry_for(folder, linked))]
        if len(entries) > 1:
            places = " and in ".join(entries)
            reason = f"different files named {name} are in {places}; link with the one you mean"
            path.leave(LIBRARY_MISSING.name, reason)
        elif entries and entries[0] not in path.entries:
            path.added[entries[0]] = name


def _add_for_cuda(paths: Mapping[str, _Revision], audit: Audit) -> None:
    """Adds the folders of the CUDA libraries that XLA opens by name, and wouldn't find."""
    for caller, soname, folder in folders_to_add(audit):
        package, name = audit.prefix.source(caller) or (None, "")
        if package is audit.package and name in paths:
            path = paths[name]
            # A library that is loaded through a link has that link's folder as its $ORIGIN.
            loaded = replace(path.linked, link=replace(path.linked.link, location=caller))
            if (entry := entry_for(folder, loaded)) and entry not in path.entries:
                path.added[entry] = soname
                path.rule_for_added = CUDA_LIBRARY.name


def _restore_useful(path: _Revision, linked: LinkedBinary, audit: Audit) -> None:
    """An absolute entry is unsafe, but dropping one that is in use would break the package."""
    # TensorFlow's own libraries are loaded before any op, which needs no entry for them.
    in_python = not linked.binary.is_executable
    wanted = [
        n for n in _absent_anywhere(linked) if not (in_python and audit.framework.owns_library(n))
    ]
    for old, new in path.becomes.items():
        if new is None and old.startswith("/") and (use := _use_of(old, linked, wanted, audit)):
            path.keep(old, use)


def _is_mapped(entry: str, audit: Audit) -> bool:
    """Whether the user has said what the entry stands for, which settles the matter."""
    return any(is_within(entry, old) for old in audit.conditions.maps)


def _use_of(entry: str, linked: LinkedBinary, wanted: list[str], audit: Audit) -> str | None:
    """Why an absolute entry may be needed, given the libraries that are missing without it."""
    if _is_mapped(entry, audit):
        return None
    if is_default_folder(entry):
        return None
    # An archive is repaired in the same way on every machine, so the disk doesn't count for it.
    on_disk = [] if audit.package.is_archive else wanted
    if found := [name for name in on_disk if os.path.isfile(f"{entry}/{name}")]:
        return f"{found[0]} is found nowhere else"
    if audit.package.installed:
        return (
            "a dlopen may use it"
            if os.path.isdir(entry) and opens_libraries(linked.binary)
            else None
        )
    if not is_system_folder(entry):
        return None
    if wanted:
        return f"it may be where {wanted[0]} is found"
    return "a dlopen may use it" if opens_libraries(linked.binary) else None


def _undo_harm_on_disk(disk: Disk, paths: Mapping[str, _Revision], audit: Audit) -> None:
    for name in paths:
        while any(
            _take_back(difference, disk, paths, audit)
            for difference in disk.differences(name, _new_entries(paths))
        ):
            pass


def _take_back(found: Difference, disk: Disk, paths: Mapping[str, _Revision], audit: Audit) -> bool:
    """Takes back the smallest change that explains a difference. False if the change may stand."""
    changed = [paths[name] for name in found.involved if paths[name].is_changed]
    harm = found.describe()
    for path in changed:
        for old, new in path.becomes.items():
            if old != new and disk.supplies(path.linked.path, old, found.name, found.before):
                if _is_mapped(old, audit):
                    return False
                path.keep(old, f"without it, {harm}")
                return True
    if found.after and not found.loaded_before:
        return False
    for path in changed:
        for entry, library in path.added.items():
            if disk.supplies(path.linked.path, entry, found.name, found.after):
                del path.added[entry]
                reason = f"{entry} isn't added for {library}, because {harm}"
                path.leave(path.rule_for_added, f"{reason}; link with -rpath if that is meant")
                return True
    if changed:
        changed[0].undo(f"with a new search path, {harm}")
    return bool(changed)


def _undo_harm(model: _Model, paths: Mapping[str, _Revision]) -> None:
    """Takes back each change that would lose or swap a library once the package is installed.

    For instance, dropping a whole RUNPATH lets inherited RPATHs in, and they may win.
    """
    prefix = model.audit.prefix
    by_file = {path.linked.link.libraries[0].location: path for path in paths.values()}
    undone = True
    while undone:
        undone = False
        for path, linked in model.linked():
            if harm := _harm(path.linked, linked, prefix):
                # A change to the binary itself is the likeliest cause, so that goes first.
                involved = (by_file.get(loaded.location) for loaded in path.linked.link.libraries)
                if culprit := next((p for p in involved if p and p.is_changed), None):
                    culprit.undo(f"with a new search path, {path.linked.path} {harm}")
                    undone = True


def _harm(before: LinkedBinary, after: LinkedBinary, prefix: Prefix) -> str | None:
    now = _found(after)
    for name, location in _found(before).items():
        if name not in now and name in _absent_anywhere(after):
            return f"would no longer find {name}"
        if prefix.contains(location) and now.get(name, location) != location:
            return f"would load another {name}"
    return None


def _found(linked: LinkedBinary) -> dict[str, str]:
    libraries = linked.link.libraries
    return {name: need.location for library in libraries for name, need in library.needs.items()}


def _absent_anywhere(linked: LinkedBinary) -> list[str]:
    return [missing.name for library in linked.link.libraries for missing in library.absent]


def _absent(linked: LinkedBinary) -> list[str]:
    return [missing.name for missing in linked.link.libraries[0].absent]


def _revised(binary: Binary, entries: tuple[str, ...]) -> Binary:
    dynamic = binary.dynamic
    if dynamic.runpath is None:
        return replace(binary, dynamic=replace(dynamic, rpath=entries or None))
    return replace(binary, dynamic=replace(dynamic, rpath=None, runpath=entries or None))


def _edit(path: _Revision) -> Edit:
    return Edit(
        path=path.linked.path,
        rule=_rule(path),
        summary="; ".join(_summary(path)),
        apply=partial(set_search_path, entries=path.entries),
        intends=partial(Outline.with_search_path, entries=path.entries),
    )


def _rule(path: _Revision) -> str:
    """The rule of the most severe fault that the edit repairs."""
    if any(old != new and not is_anchored(old) for old, new in path.becomes.items()):
        return RPATH_UNSAFE.name
    return path.rule_for_added if path.added else RPATH_DEAD.name


def _summary(path: _Revision) -> Iterable[str]:
    dead = 0
    for old, new in path.becomes.items():
        if new is None and is_anchored(old):
            dead += 1
        elif new is None:
            yield f"drop {old or 'an empty entry'}"
        elif new != old:
            yield f"replace {old} with {new}"
    if dead:
        yield f"drop {dead} dead {'entry' if dead == 1 else 'entries'}"
    for entry, name in path.added.items():
        yield f"add {entry} for {name}"
