"""What a target loads on this very disk, with its old search paths and with new ones.

An audit judges a folder or a bare library as if it were installed alone on a clean machine. But it
may be in use where it lies, and load libraries from around it or from the system.
"""

from __future__ import annotations

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

from tfpkg.auditing.base import Audit
from tfpkg.core.errors import InputError
from tfpkg.core.record import plain_record
from tfpkg.core.text import encode
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.model.binary import Binary, stem
from tfpkg.model.link import Loaded, SearchPath
from tfpkg.model.members import read_chunks
from tfpkg.model.package import FOLDER
from tfpkg.platforms.linux.elf.dynamic import read_dynamic
from tfpkg.platforms.linux.elf.file import ET_DYN, MAGIC, ElfFile
from tfpkg.platforms.linux.loader.hosts import Host, spellings, this_host
from tfpkg.platforms.linux.loader.process import Process
from tfpkg.platforms.linux.loader.search import expand, folders_to_try, system_candidates
from tfpkg.platforms.rpaths.folders import opens_libraries

NewEntries = Mapping[str, tuple[str, ...]]
"""By a binary's path in the target, its new search path."""
_CPU_FOLDERS = ("glibc-hwcaps/x86-64-v4", "glibc-hwcaps/x86-64-v3", "glibc-hwcaps/x86-64-v2", "tls")


@plain_record(kw_only=True)
class Difference:
    """A library that new search paths would lose, or swap for another file."""

    name: str
    before: str
    after: str | None
    involved: tuple[str, ...]
    """The target's binaries in that process, as paths in the target."""
    by_dlopen: bool
    loaded_before: bool
    """If not, a library or a version was missing, so there was no working program to change."""

    def describe(self) -> str:
        who = f"a dlopen by {self.involved[0]}" if self.by_dlopen else self.involved[0]
        if self.after is None:
            return f"{who} would no longer find {self.name}, which is {self.before} on this disk"
        return f"{who} would load another {self.name}: {self.after} in place of {self.before}"


class Disk:
    """The real disk, with the target where it lies or where its copy is going."""

    def __init__(self, audit: Audit, destination: Path | None = None) -> None:
        package = audit.package
        self._audit = audit
        self._source = Path(os.path.realpath(package.source))
        root = Path(os.path.realpath(destination or self._source))
        names = {path: path for path in package.files}
        if package.is_bare_library:
            root, names = root.parent, dict.fromkeys(package.files, root.name)
        view = replace(
            package,
            container=FOLDER,
            installed=True,
            source=str(root),
            site_folders=(".",),  # Or else a site-packages would be imagined.
            files={names[path]: file for path, file in package.files.items()},
            binaries={names[path]: binary for path, binary in package.binaries.items()},
        )
        self._prefix = Prefix([view], _read_needs)
        places = {path: self._prefix.place(view, name) for path, name in names.items()}
        self._files = {path: self._resolve(places[path]) for path in package.binaries}
        self._paths = {file: path for path, file in self._files.items()}
        self._locations: dict[str, set[str]] = defaultdict(set)
        """A library that is found through a link has that link's folder as its $ORIGIN."""
        given = [package.source] if package.is_bare_library and not destination else []
        for location in (*places.values(), *given):
            if path := self._paths.get(self._resolve(location)):
                is_program = package.binaries[path].is_executable
                self._locations[path].add(self._files[path] if is_program else location)
        self._hosts = self._find_hosts(root)
        self._before: dict[tuple[str, str | None], _Process] = {}

    def folders(self, path: str, entry: str) -> list[str]:
        """The existing folders that an entry of one of the target's binaries leads to."""
        machine = self._audit.package.binaries[path].machine
        locations = sorted(self._locations[path])
        return [folder for at in locations for folder in self._folders(entry, at, machine)]

    def supplies(self, path: str, entry: str, name: str, file: str | None) -> bool:
        """Whether looking for `name` by this entry finds that file."""
        return any(self._resolve(f"{f}/{name}") == file for f in self.folders(path, entry))

    def differences(self, path: str, new: NewEntries) -> Iterator[Difference]:
        """For one binary, under each of its names and in each program that may load it."""
        binary = self._audit.package.binaries[path]
        for location in sorted(self._locations[path]):
            for host in (None,) if binary.is_executable else (None, *self._hosts):
                if (location, host) not in self._before:
                    self._before[location, host] = self._load(location, binary, host, {})
                before = self._before[location, host]
                if not new.keys().isdisjoint(before.involved):
                    yield from self._compare(before, self._load(location, binary, host, new))

    def _find_hosts(self, root: Path) -> list[str]:
        """What may dlopen a library and lend it an RPATH: a Python above, or the target's own."""
        pythons = (self._resolve(f"{folder}/bin/python") for folder in (root, *root.parents))
        hosts: dict[tuple[str, ...], str] = {}
        for file in (*pythons, *self._files.values()):
            binary = self._prefix.binary(file)
            if binary and binary.dynamic.runpath is None and opens_libraries(binary):
                hosts.setdefault(self._search_path({}, binary, file).folders, file)
        return [file for folders, file in hosts.items() if folders]

    def _load(self, location: str, binary: Binary, host: str | None, new: NewEntries) -> _Process:
        def search_path(binary: Binary, location: str, _: Host) -> SearchPath:
            return self._search_path(new, binary, location)

        process = Process(self._prefix, this_host(), search_path, lambda _: False)
        if host and (program := self._prefix.binary(host)):
            process.main_path = self._search_path(new, program, host)
        _, libraries = process.load(location, binary)
        files = (*(library.location for library in libraries), host)
        absent = (missing.name for library in libraries for missing in library.absent)
        return _Process(
            libraries=libraries,
            main_path=process.main_path,
            involved=tuple(self._paths[file] for file in files if file in self._paths),
            loads=all(map(self._is_preloaded, absent)) and not any(map(_lacks_version, libraries)),
        )

    def _is_preloaded(self, name: str) -> bool:
        audit = self._audit
        return audit.registry.is_framework_library(name) or audit.platform.is_python_library(name)

    def _search_path(self, new: NewEntries, binary: Binary, location: str) -> SearchPath:
        entries, is_runpath = binary.dynamic.search_path, binary.dynamic.runpath is not None
        if path := self._paths.get(self._resolve(location)):
            self._locations[path].add(location)
            if path in new:
                entries, is_runpath = new[path], is_runpath and bool(new[path])
        folders = (f for entry in entries for f in self._folders(entry, location, binary.machine))
        return SearchPath(tuple(folders), is_runpath)

    def _folders(self, entry: str, location: str, machine: str) -> Iterator[str]:
        """$LIB and $PLATFORM differ between machines, so each of their usual values counts."""
        for spelling in spellings(entry):
            folder = expand(spelling, location)
            if self._prefix.is_dir(folder):
                special = (f"{folder}/{name}" for name in (*_CPU_FOLDERS, machine))
                yield from filter(self._prefix.is_dir, special)
                yield folder

    def _compare(self, before: _Process, after: _Process) -> Iterator[Difference]:
        involved = tuple(dict.fromkeys((*before.involved, *after.involved)))
        difference = partial(Difference, involved=involved, loaded_before=before.loads)
        found, missing = after.found(), {m.name for each in after.libraries for m in each.absent}
        for name, file in before.found().items():
            if name in missing or (name in found and not self._is_same(file, found[name])):
                now = None if name in missing else found[name]
                yield difference(name=name, before=file, after=now, by_dlopen=False)
        twins = {library.name: library for library in after.libraries}
        for caller in before.libraries:
            if caller.binary and opens_libraries(caller.binary) and caller.name in twins:
                old, new = before.folders_of(caller), after.folders_of(twins[caller.name])
                for name, file, now in self._dlopen_differences(caller, old, new):
                    yield difference(name=name, before=file, after=now, by_dlopen=True)

    def _dlopen_differences(
        self, caller: Loaded, old: list[str], new: list[str]
    ) -> Iterator[tuple[str, str, str | None]]:
        """A name may be made up at run time, so any library in a folder that goes may be wanted.

        One that a new folder would hide counts only if the caller's text names it.
        """
        assert caller.binary is not None
        machine = caller.binary.machine
        old, new = (list(dict.fromkeys(map(self._resolve, folders))) for folders in (old, new))
        changed = set(old) ^ set(new)
        if [f for f in old if f in new] != [f for f in new if f in old]:
            changed = {*old, *new}
        for name in sorted({name for folder in changed for name in self._prefix.listdir(folder)}):
            file, now = self._first(name, old, machine), self._first(name, new, machine)
            if file is None or file == caller.location or (now and self._is_same(file, now)):
                continue
            library = self._prefix.binary(file)
            if library is None or library.is_executable or library.machine != machine:
                continue
            is_still_there = self._first(name, [f for f in old if f in new], machine) == file
            if not is_still_there or _mentions(self._readable(caller.location), stem(name)):
                yield name, file, now

    def _first(self, name: str, folders: list[str], machine: str) -> str | None:
        places = (*(f"{folder}/{name}" for folder in folders), *system_candidates(name, machine))
        return next(map(self._resolve, filter(self._prefix.is_file, places)), None)

    def _is_same(self, one: str, other: str) -> bool:
        """A copy with the same bytes is the same library."""
        first, second = self._readable(one), self._readable(other)
        try:
            return first.samefile(second) or (
                first.stat().st_size == second.stat().st_size
                and all(a == b for a, b in zip_longest(read_chunks(first), read_chunks(second)))
            )
        except OSError:
            return False

    def _readable(self, file: str) -> Path:
        """A copy of the target isn't there yet, so its files are read from the original."""
        _, path = self._prefix.source(file) or (None, None)
        if path is None:
            return Path(file)
        return self._source if self._audit.package.is_bare_library else self._source / path

    def _resolve(self, location: str) -> str:
        return self._prefix.resolve(location) or posixpath.normpath(location)


@plain_record(kw_only=True)
class _Process:
    libraries: list[Loaded]
    main_path: SearchPath
    involved: tuple[str, ...]
    loads: bool

    def found(self) -> dict[str, str]:
        needs = (need for library in self.libraries for need in library.needs.items())
        return {name: library.location for name, library in needs}

    def folders_of(self, caller: Loaded) -> list[str]:
        """Where a dlopen by this library looks, before the system's folders."""
        return list(folders_to_try(caller, self.main_path))


def _lacks_version(library: Loaded) -> bool:
    """Whether a library that it found is too old for it."""
    for need in library.binary.dynamic.version_needs if library.binary else ():
        found = library.needs.get(need.library)
        versions = found.binary.dynamic.version_definitions if found and found.binary else ()
        if versions and not need.weak and need.version not in versions:
            return True
    return False


def _read_needs(path: Path) -> Binary | None:
    """Only what the search for libraries goes by. A whole analysis would take seconds for each."""
    try:
        with ElfFile.open(path) as elf:
            if elf.read(0, 6) != MAGIC + b"\2\1":
                return None
            return Binary(
                platform="linux",
                machine=elf.machine,
                is_executable=elf.type != ET_DYN,
                executable_stack=False,
                dynamic=replace(read_dynamic(elf), exports={}),
            )
    except (InputError, OSError):
        return None


def _mentions(path: Path, text: str) -> bool:
    try:
        with ElfFile.open(path) as elf:
            return any(any(elf.find((encode(text),), *place)) for place in elf.data_ranges)
    except (InputError, OSError):
        return True
