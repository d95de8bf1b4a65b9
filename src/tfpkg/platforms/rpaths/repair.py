"""Plans each binary's new search path.

After each step the package is linked again, as an audit would link it. A target that is no archive
is also judged on the real disk. A change that loses or swaps a library in either is taken back.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.build_paths.scan.spelling import is_within
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.model.binary import Binary
from tfpkg.model.link import Missing
from tfpkg.platforms.libraries import LIBRARY_MISSING
from tfpkg.platforms.rpaths.check import RPATH_DEAD, RPATH_UNSAFE, EntryVerdict, Loader
from tfpkg.platforms.rpaths.folders import (
    Folders,
    entry_for,
    is_default_folder,
    is_system_folder,
    opens_libraries,
)
from tfpkg.repair.base import Edit, RepairContext, Unrepaired


@dataclass
class PathRevision:
    """One binary's search path, while it is being revised."""

    linked: LinkedBinary
    becomes: dict[str, str | None]
    """Each old entry, in order, and what it becomes: None if it is dropped."""
    added: dict[str, str] = field(default_factory=dict)
    """Each new entry, and the library that it is for."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The new names of libraries that it needs by a path, so that no entry could lead to them."""
    rule_for_added: str = LIBRARY_MISSING.name
    left: list[Unrepaired] = field(default_factory=list)

    @property
    def entries(self) -> tuple[str, ...]:
        return self.revised(tuple(self.becomes))

    @property
    def is_changed(self) -> bool:
        return bool(self.added or self.renamed) or any(o != n for o, n in self.becomes.items())

    @property
    def rule(self) -> str:
        """The rule of the most severe fault that the change repairs."""
        if any(old != new and not self._is_anchored(old) for old, new in self.becomes.items()):
            return RPATH_UNSAFE.name
        return self.rule_for_added if self.added or self.renamed else RPATH_DEAD.name

    def revised(self, entries: tuple[str, ...]) -> tuple[str, ...]:
        """What becomes of a list of old entries. The slices of a fat file may each have another."""
        kept = (new for new in map(self.becomes.__getitem__, entries) if new is not None)
        return tuple(dict.fromkeys([*kept, *self.added]))

    def leave(self, rule: str, reason: str) -> None:
        self.left.append(Unrepaired(path=self.linked.path, rule=rule, reason=reason))

    def keep(self, entry: str, because: str) -> None:
        self.becomes[entry] = entry
        if self._is_anchored(entry):
            self.leave(RPATH_DEAD.name, f"{entry} stays, because {because}")
        else:
            advice = f"ship what it holds, or name its place with --map '{entry}=$PREFIX/lib'"
            self.leave(RPATH_UNSAFE.name, f"{entry} stays, because {because}; {advice}")

    def undo(self, reason: str) -> None:
        self.leave(self.rule, reason)
        self.becomes, self.added, self.renamed = {entry: entry for entry in self.becomes}, {}, {}

    def summary(self) -> Iterator[str]:
        dead = 0
        for old, new in self.becomes.items():
            if new is None and self._is_anchored(old):
                dead += 1
            elif new is None:
                yield f"drop {old or 'an empty entry'}"
            elif new != old:
                yield f"replace {old} with {new}"
        if dead:
            yield f"drop {dead} dead {'entry' if dead == 1 else 'entries'}"
        yield from (f"add {entry} for {name}" for entry, name in self.added.items())
        yield from (f"load {new} in place of {old}" for old, new in self.renamed.items())

    def _is_anchored(self, entry: str) -> bool:
        return self.linked.runtime.platform.is_anchored(entry)


class PathPlanner(ABC):
    """The steps that are the same for every loader. A platform supplies the others."""

    def __init__(self, context: RepairContext, loader: Loader) -> None:
        self.context = context
        self._part_of = {each.path: part for part in context.parts for each in part.binaries}
        binaries = tuple(each for part in context.parts for each in part.binaries)
        self.audit = self._relinked = replace(context.audit, binaries=binaries)
        self.folders = Folders(self.audit)
        self.paths = {
            linked.path: PathRevision(linked, {e: e for e in loader.entries(linked.binary)})
            for linked in self.audit.binaries
        }
        # A builder is about to make entries relative, and to drop those that lead outside.
        self.may_drop = self.audit.conditions.building is None
        self._loader = loader
        self._linked_with: object = {}

    @abstractmethod
    def revised(self, path: PathRevision) -> Binary:
        """The binary as it would be read after the edit."""

    @abstractmethod
    def edits(self, path: PathRevision) -> Iterator[Edit]: ...

    @abstractmethod
    def add_for(self, path: PathRevision, linked: LinkedBinary, missing: Missing) -> None:
        """Leads the binary to a library that it needs, if that is in the prefix."""

    @abstractmethod
    def leads_to_disk(self, path: PathRevision, entry: str) -> bool:
        """Whether an entry leads to a folder from where the target lies, or its copy will."""

    @abstractmethod
    def undo_harm_on_disk(self) -> None:
        """Takes back the changes that would lose or swap a library where the target lies."""

    def revise(self) -> None:
        """Makes every change that seems good. `plan` then takes back those that do harm."""
        for path in self.paths.values() if self.may_drop else ():
            self._make_relative(path)
        for path, linked in self._linked():
            if self.may_drop:
                self._drop_dead(path, linked)
            for missing in linked.link.libraries[0].absent:
                self.add_for(path, linked, missing)

    def plan(self) -> Iterator[Edit | Unrepaired]:
        """Plans all parts at once, since the libraries for two frameworks may need each other."""
        if self.context.audit is not self.context.parts[0]:
            return
        self.revise()
        for path, linked in self._linked():
            _restore_useful(path, linked, self.audit)
        settled = None
        while settled != (changes := self._changes()):  # Taking one change back affects others.
            settled = changes
            self.undo_harm_on_disk()
            self._undo_harm()
        for path in self.paths.values():
            yield from self.edits(path)
            yield from path.left

    def entry_to(self, name: str, path: PathRevision, linked: LinkedBinary) -> str | None:
        """The entry for the folder that holds a library, if there is exactly one."""
        found = self.folders.holding(name, linked)
        entries = [entry for folder in found if (entry := entry_for(folder, linked))]
        if len(entries) > 1:
            places = " and in ".join(entries)
            reason = f"different files named {name} are in {places}; link with the one you mean"
            path.leave(LIBRARY_MISSING.name, reason)
        return entries[0] if len(entries) == 1 else None

    def _changes(self) -> dict[str, object]:
        changed = (path for path in self.paths.values() if path.is_changed)
        return {p.linked.path: ({**p.becomes}, {**p.added}, {**p.renamed}) for p in changed}

    def _linked(self) -> list[tuple[PathRevision, LinkedBinary]]:
        """The binaries, which are linked again whenever the search paths have changed."""
        if (changes := self._changes()) != self._linked_with:
            package, self._linked_with = self.audit.package, changes
            revised = {name: self.revised(self.paths[name]) for name in changes}
            whole = self.context.relink(replace(package, binaries=package.binaries | revised))
            own = tuple(linked for linked in whole.binaries if linked.path in self.paths)
            self._relinked = replace(
                self.audit, package=whole.package, prefix=whole.prefix, binaries=own
            )
        return [(self.paths[linked.path], linked) for linked in self._relinked.binaries]

    def _make_relative(self, path: PathRevision) -> None:
        """Has each entry start from the binary's folder, or drops it if its meaning is unknown."""
        for entry in path.becomes:
            if not (self.audit.platform.is_anchored(entry) or self._loader.is_trusted(entry)):
                folder = self.meant_by(entry, path.linked)
                path.becomes[entry] = entry_for(folder, path.linked) if folder else None

    def meant_by(self, entry: str, linked: LinkedBinary) -> str | None:
        """The location that an unsafe entry stands for once the package is installed."""
        return self.folders.meant_by(entry, linked) if entry.startswith("/") else None

    def _drop_dead(self, path: PathRevision, linked: LinkedBinary) -> None:
        package, prefix, loader = self._relinked.package, self._relinked.prefix, self._loader
        audit = replace(self._part_of[linked.path], package=package, prefix=prefix)
        aliases = [found_at(link, linked) for link in self.folders.other_names(linked)]
        for old, new in path.becomes.items():
            if new is None or loader.judge(audit, linked, new) is not EntryVerdict.DEAD:
                continue
            if any(audit.prefix.is_dir(loader.location(audit, a, new) or "") for a in aliases):
                continue
            if old == new and self.leads_to_disk(path, old):
                path.keep(old, "it leads to a folder on this disk")
            else:
                path.becomes[old] = None

    def _undo_harm(self) -> None:
        """Takes back each change that would lose or swap a library once the package is installed.

        For instance, dropping a whole RUNPATH lets inherited RPATHs in, and they may win.
        """
        by_file = {path.linked.link.libraries[0].location: path for path in self.paths.values()}
        undone = True
        while undone:
            undone = False
            for path, linked in self._linked():
                if harm := _harm(path.linked, linked, self.audit.prefix):
                    # A change to the binary itself is the likeliest cause, so that goes first.
                    involved = (by_file.get(each.location) for each in path.linked.link.libraries)
                    if culprit := next((p for p in involved if p and p.is_changed), None):
                        culprit.undo(f"with a new search path, {path.linked.path} {harm}")
                        undone = True


def found_at(location: str, linked: LinkedBinary) -> LinkedBinary:
    """A library that is loaded through a link has that link's folder as its origin."""
    return replace(linked, link=replace(linked.link, location=location))


def _restore_useful(path: PathRevision, linked: LinkedBinary, audit: Audit) -> None:
    """An absolute entry is unsafe, but dropping one that is in use would break the package."""
    # A framework's own libraries are loaded before any op, which needs no entry for them.
    in_python = not linked.binary.is_executable
    wanted = [
        missing.name.removeprefix("@rpath/")
        for missing in _absent_anywhere(linked)
        if not (in_python and audit.registry.is_framework_library(missing.file_name))
    ]
    for old, new in path.becomes.items():
        if new is None and old.startswith("/") and (use := _use_of(old, linked, wanted, audit)):
            path.keep(old, use)


def is_mapped(entry: str, audit: Audit) -> bool:
    """Whether the user has said what the entry stands for, which settles the matter."""
    return any(is_within(entry, old) for old in audit.conditions.maps)


def _use_of(entry: str, linked: LinkedBinary, wanted: list[str], audit: Audit) -> str | None:
    """Why an absolute entry may be needed, given the libraries that are missing without it."""
    if is_mapped(entry, audit):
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


def _harm(before: LinkedBinary, after: LinkedBinary, prefix: Prefix) -> str | None:
    now, absent = _found(after), {missing.name for missing in _absent_anywhere(after)}
    for name, location in _found(before).items():
        if name not in now and name in absent:
            return f"would no longer find {name}"
        if prefix.contains(location) and now.get(name, location) != location:
            return f"would load another {name}"
    return None


def _found(linked: LinkedBinary) -> dict[str, str]:
    libraries = linked.link.libraries
    return {name: need.location for library in libraries for name, need in library.needs.items()}


def _absent_anywhere(linked: LinkedBinary) -> list[Missing]:
    return [missing for library in linked.link.libraries for missing in library.absent]
