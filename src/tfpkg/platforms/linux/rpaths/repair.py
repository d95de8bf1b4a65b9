"""What is particular to ELF files and glibc in planning a binary's new search path."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial

from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.model.binary import Binary
from tfpkg.model.link import Missing
from tfpkg.platforms.linux.edit.changes import set_search_path
from tfpkg.platforms.linux.edit.outline import Outline
from tfpkg.platforms.linux.rpaths.disk import Difference, Disk, NewEntries
from tfpkg.platforms.rpaths.folders import entry_for
from tfpkg.platforms.rpaths.repair import PathPlanner, PathRevision, found_at, is_mapped
from tfpkg.repair.base import Edit
from tfpkg.xla.cuda_findings import CUDA_LIBRARY
from tfpkg.xla.cuda_libraries import folders_to_add


class ElfPlanner(PathPlanner):
    def revised(self, path: PathRevision) -> Binary:
        binary, entries = path.linked.binary, path.entries or None
        if binary.dynamic.runpath is None:
            return replace(binary, dynamic=replace(binary.dynamic, rpath=entries))
        return replace(binary, dynamic=replace(binary.dynamic, rpath=None, runpath=entries))

    def edits(self, path: PathRevision) -> Iterator[Edit]:
        if path.is_changed:
            yield Edit(
                path=path.linked.path,
                rule=path.rule,
                summary="; ".join(path.summary()),
                apply=partial(set_search_path, entries=path.entries),
                intends=partial(Outline.with_search_path, entries=path.entries),
            )

    def add_for(self, path: PathRevision, linked: LinkedBinary, missing: Missing) -> None:
        entry = None if "/" in missing.name else self.entry_to(missing.name, path, linked)
        if entry and entry not in path.entries:
            path.added[entry] = missing.name

    def revise(self) -> None:
        """Also adds the folders of the CUDA libraries that XLA opens by name, and wouldn't find."""
        super().revise()
        wanted = (each for part in self.context.parts for each in folders_to_add(part))
        for caller, soname, folder in wanted:
            package, name = self.audit.prefix.source(caller) or (None, "")
            if package is self.audit.package and name in self.paths:
                path = self.paths[name]
                entry = entry_for(folder, found_at(caller, path.linked))
                if entry and entry not in path.entries:
                    path.added[entry] = soname
                    path.rule_for_added = CUDA_LIBRARY.name

    def leads_to_disk(self, path: PathRevision, entry: str) -> bool:
        return any(disk.folders(path.linked.path, entry) for disk in self._disks)

    def undo_harm_on_disk(self) -> None:
        for disk in self._disks:
            for name in self.paths:
                while any(
                    _take_back(difference, disk, self.paths, self.audit)
                    for difference in disk.differences(name, self._new_entries())
                ):
                    pass

    def _new_entries(self) -> NewEntries:
        return {name: path.entries for name, path in self.paths.items() if path.is_changed}

    @cached_property
    def _disks(self) -> list[Disk]:
        """A repaired copy must work where it is written, and also if it replaces the original."""
        if self.audit.package.is_archive or not self.may_drop:
            return []
        destination = self.context.destination
        return [
            Disk(self.audit, place) for place in ((None, destination) if destination else (None,))
        ]


def _take_back(
    found: Difference, disk: Disk, paths: Mapping[str, PathRevision], audit: Audit
) -> bool:
    """Takes back the smallest change that explains a difference. False if the change may stand."""
    changed = [paths[name] for name in found.involved if name in paths and paths[name].is_changed]
    harm = found.describe()
    for path in changed:
        for old, new in path.becomes.items():
            if old != new and disk.supplies(path.linked.path, old, found.name, found.before):
                if is_mapped(old, audit):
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
