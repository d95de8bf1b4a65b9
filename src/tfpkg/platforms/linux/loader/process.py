"""The libraries that one process has mapped, and how it maps another."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable
from copy import copy
from typing import NamedTuple

from tfpkg.core.log import get_logger
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.model.binary import Binary
from tfpkg.model.link import Loaded, Missing, Search, SearchPath
from tfpkg.platforms.linux.loader.hosts import HWCAPS, Host, tokens_in
from tfpkg.platforms.linux.loader.search import entry_location, find, folders_to_try, with_hwcaps
from tfpkg.platforms.linux.loader.system import system_needs

log = get_logger(__name__)


PathOf = Callable[[Binary, str, Host], SearchPath]


class _Found(NamedTuple):
    search: Search
    binary: Binary | None
    traits: set[str]


class _Mapping(NamedTuple):
    """What is the same wherever a file is mapped."""

    binary: Binary
    file: str
    name: str
    path: SearchPath
    traits: set[str]


class Process:
    def __init__(
        self,
        prefix: Prefix,
        host: Host,
        path_of: PathOf,
        trusted: Callable[[str], bool],
        library_path: tuple[str, ...] = (),
    ) -> None:
        """`trusted` says whether the machine will have a soname that no package supplies.

        `library_path` has the folders of LD_LIBRARY_PATH, if needed libraries are looked for there.
        """
        self.main_path = SearchPath()
        """The executable's RPATH serves every library that has no RUNPATH."""
        self.global_scope: list[Loaded] = []
        self.traits: frozenset[str] = frozenset()
        """The traits of the host that have played a part in a search so far."""
        self._prefix = prefix
        self._host = host
        self._path_of = path_of
        self._trusted = trusted
        self._library_path = library_path
        self._by_name: dict[str, Loaded] = {}
        self._by_file: dict[str, Loaded] = {}
        # Forks share these two. Each binary is linked in a fork, and most repeat the same steps.
        self._searches: dict[tuple[object, ...], _Found] = {}
        self._mappings: dict[str, _Mapping] = {}

    def fork(self, library_path: tuple[str, ...] = ()) -> Process:
        child = copy(self)
        child._library_path = library_path or self._library_path
        child.global_scope = list(self.global_scope)
        child._by_name, child._by_file = dict(self._by_name), dict(self._by_file)
        return child

    def loaded_as(self, name: str) -> Loaded | None:
        return self._by_name.get(name)

    def load(self, location: str, binary: Binary) -> tuple[Loaded, list[Loaded]]:
        """Maps a library and its needs. Returns it, and the libraries that are newly mapped."""
        fresh: list[Loaded] = []
        root = self._map(location, binary, None, fresh)
        for library in fresh:  # It grows as it is walked: breadth first, as in glibc.
            assert library.binary is not None
            dynamic = library.binary.dynamic
            for name in dynamic.wanted:
                missing = self._satisfy(name, library, library.binary.machine, fresh)
                if missing and name in dynamic.needed:
                    library.absent.append(missing)
        return root, fresh

    def trust(self, name: str) -> Loaded:
        if name not in self._by_name:
            self._by_name[name] = Loaded(name, needs={n: self.trust(n) for n in system_needs(name)})
        return self._by_name[name]

    def search(
        self, name: str, caller: Loaded, machine: str, library_path: tuple[str, ...] = ()
    ) -> Search:
        return self._find(name, caller, machine, library_path).search

    def _find(
        self, name: str, caller: Loaded, machine: str, library_path: tuple[str, ...]
    ) -> _Found:
        own, origin = caller.path, caller.location if "/" in name else ""
        paths = own.folders, own.is_runpath, caller.inherited, self.main_path, library_path
        if (found := self._searches.get(key := (name, origin, machine, paths))) is None:
            folders = folders_to_try(caller, self.main_path, library_path)
            search = self._search(self._host.substitute(name), origin, machine, folders)
            outcome = caller.name, name, search.found, search.tried
            log.debug("%s needs %s: found %s, after looking in %s", *outcome)
            hwcaps = {HWCAPS} if f"/{HWCAPS}/" in "".join(search.tried) else set()
            binary = self._prefix.binary(search.found) if search.found else None
            found = self._searches[key] = _Found(search, binary, tokens_in(name) | hwcaps)
        if found.traits:
            self.traits |= found.traits
        return found

    def _search(self, name: str, origin: str, machine: str, folders: Iterable[str]) -> Search:
        if "/" in name:
            location = entry_location(self._prefix, name, origin)
            return find(self._prefix, location, machine, ()) if location else Search(None, ())
        return find(self._prefix, name, machine, with_hwcaps(self._prefix, folders, self._host))

    def _satisfy(
        self, name: str, library: Loaded, machine: str, fresh: list[Loaded]
    ) -> Missing | None:
        if name not in self._by_name:
            search, binary, _ = self._find(name, library, machine, self._library_path)
            if search.found and binary:
                self._by_name[name] = self._map(search.found, binary, library, fresh)
            elif self._trusted(name):
                self.trust(name)
            else:
                return Missing(name, library.location, search)
        library.needs[name] = self._by_name[name]
        return None

    def _map(
        self, location: str, binary: Binary, parent: Loaded | None, fresh: list[Loaded]
    ) -> Loaded:
        mapping = self._mappings.get(location)
        if mapping is None or mapping.binary is not binary:
            mapping = self._mappings[location] = _Mapping(
                binary,
                file=self._prefix.resolve(location) or location,
                name=binary.dynamic.soname or posixpath.basename(location),
                path=self._path_of(binary, location, self._host),
                traits=tokens_in(":".join(binary.dynamic.search_path)),
            )
        _, file, name, path, traits = mapping
        known = self._by_file.get(file)
        if known is None or known.binary is not binary:
            if traits:
                self.traits |= traits
            known = Loaded(name, file, binary, path, parent, _handed_down(parent) if parent else ())
            self._by_file[file] = known
            if binary.dynamic.soname:
                self._by_name.setdefault(name, known)
            fresh.append(known)
        return known


def in_lookup_order(libraries: Iterable[Loaded]) -> list[Loaded]:
    """The order of a closure, except that a filter stands behind the libraries that it names."""
    order: list[Loaded] = []
    for library in libraries:
        if filtees := library.binary and library.binary.dynamic.filtees:
            order += (library.needs[name] for name in filtees if name in library.needs)
        order.append(library)
    return list(dict.fromkeys(order))


def _handed_down(library: Loaded) -> tuple[str, ...]:
    own, inherited = library.path, library.inherited
    if own.is_runpath or own.folders == inherited:
        return inherited
    return tuple(dict.fromkeys((*own.folders, *inherited)))
