"""The images that one process has mapped, and how dyld maps another."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import replace
from itertools import chain

from tfpkg.core.log import get_logger
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.model.binary import Binary
from tfpkg.model.link import Loaded, Missing, Search, SearchPath
from tfpkg.model.macho import Slice
from tfpkg.platforms.macos.dyld import system
from tfpkg.platforms.macos.dyld.search import RPATH, entry_location, find, is_anchored, slice_of

log = get_logger(__name__)

_FIRST_SDK_WITHOUT_FALLBACK = (13,)
_Found = tuple[Search, Binary | None]
"""A search, and the slice that it found."""


def slice_in(image: Loaded) -> Slice:
    assert image.binary is not None
    assert image.binary.macho is not None
    return image.binary.macho.slices[0]


class DyldProcess:
    def __init__(
        self,
        prefix: Prefix,
        machine: str,
        executable: str | None,
        *,
        is_trusted: Callable[[str], bool],
        path_of: Callable[[Slice, str, str | None], SearchPath],
    ) -> None:
        """`is_trusted` says whether the program brings an install name that no package supplies."""
        self.machine = machine
        self.main_path = SearchPath()
        """The executable's RPATHs, which are tried last for every image."""
        self.images: list[Loaded] = []
        """In the order that they were loaded, without the system's."""
        self.hidden: set[Loaded] = set()
        """Those that were opened with RTLD_LOCAL. The libraries that they need stay visible."""
        self._prefix, self._executable = prefix, executable
        self._is_trusted, self._path_of = is_trusted, path_of
        self._by_install_name: dict[str, Loaded] = {}
        self._by_file: dict[str, Loaded] = {}
        # Forks share these two. Each binary is linked in a fork, and most repeat the same steps.
        self._searches: dict[tuple[str, str, tuple[str, ...]], _Found | None] = {}
        self._mappings: dict[str, tuple[Binary, str, SearchPath]] = {}

    def fork(self) -> DyldProcess:
        child = copy(self)
        child.images, child.hidden = list(self.images), set(self.hidden)
        child._by_install_name, child._by_file = dict(self._by_install_name), dict(self._by_file)
        return child

    @property
    def visible(self) -> list[Loaded]:
        """The images that a flat look-up searches."""
        return [image for image in self.images if image not in self.hidden]

    def load(
        self, location: str, binary: Binary, *, is_local: bool = False
    ) -> tuple[Loaded, list[Loaded]]:
        """Maps an image and its needs. Returns it, and the images that are newly mapped.

        dyld maps all that one image names before it goes into the first of those. The image that it
        came through lends its RPATHs.
        """
        known = len(self.images)
        root = self._map(location, binary)
        if not is_local:
            self.hidden.discard(root)
        elif len(self.images) > known:
            self.hidden.add(root)
        done = set(self.images[:known])
        pending: list[tuple[Loaded, Loaded | None]] = [(root, None)]
        while pending:
            image, parent = pending.pop()
            if image.binary and image not in done:
                done.add(image)
                image.parent = parent
                for dylib in slice_in(image).dylibs:
                    missing = self._satisfy(dylib.install_name, image)
                    if missing and not dylib.is_weak:
                        image.absent.append(missing)
                pending += ((need, image) for need in reversed(image.needs.values()))
        return root, self.images[known:]

    def search(self, name: str, caller: Loaded) -> Search:
        """Where an install name leads, whether to a loaded image or to a file."""
        return self._find(name, caller)[0]

    def _find(self, name: str, caller: Loaded) -> _Found:
        is_relative = not name.startswith(RPATH) and is_anchored(name)
        if not is_relative and (loaded := self._by_install_name.get(name)):
            return Search(loaded.location, ()), loaded.binary
        # What an image finds by its own RPATHs doesn't depend on how it was loaded.
        if (key := (name, caller.location, caller.path.folders)) not in self._searches:
            own = self._search(name, caller, caller.path.folders)
            self._searches[key] = self._found(name, caller, own) if own.found else None
        if found := self._searches[key]:
            return found
        search = self._search(name, caller, chain(_rpath_stack(caller), self.main_path.folders))
        if not search.found:
            given = self._prefix.bare_libraries(posixpath.basename(name))
            bare = find(self._prefix, given, self.machine)
            search = replace(search, found=bare.found, rejected=search.rejected | bare.rejected)
        return self._found(name, caller, search)

    def _search(self, name: str, caller: Loaded, rpaths: Iterable[str]) -> Search:
        return find(self._prefix, self._candidates(name, caller, rpaths), self.machine)

    def _found(self, name: str, caller: Loaded, search: Search) -> _Found:
        log.debug("%s needs %s: found %s, after %s", caller.name, name, search.found, search.tried)
        binary = self._prefix.binary(search.found) if search.found else None
        return search, slice_of(binary, self.machine)

    def _satisfy(self, name: str, image: Loaded) -> Missing | None:
        if system.is_system_path(name):
            image.needs[name] = self._trust(name)
            return None
        search, binary = self._find(name, image)
        if search.found and binary and binary.dynamic.soname is None:
            refusal = {search.found: "it is a bundle, which can be opened but not linked to"}
            return Missing(name, image.location, replace(search, found=None, rejected=refusal))
        if search.found and search.found in self._by_file:
            image.needs[name] = self._by_file[search.found]
        elif search.found and binary:
            image.needs[name] = self._map(search.found, binary)
        elif self._is_trusted(name) or self._ends_in_system(name, search, slice_in(image)):
            image.needs[name] = self._trust(name)
        else:
            return Missing(name, image.location, search)
        return None

    def _ends_in_system(self, name: str, search: Search, user: Slice) -> bool:
        """Whether an RPATH leads to a system library, or dyld falls back on /usr/lib for it."""
        if not system.is_system_library(posixpath.basename(name)):
            return False
        # A conda package brings its own libc++ and zlib, since the system's may be too old.
        falls_back = user.sdk < _FIRST_SDK_WITHOUT_FALLBACK and not self._prefix.is_conda
        return falls_back or any(system.is_system_path(f"{at}/x") for at in search.tried)

    def _candidates(self, name: str, caller: Loaded, rpaths: Iterable[str]) -> Iterator[str]:
        if name.startswith(RPATH):
            for folder in rpaths:
                yield f"{folder.rstrip('/')}/{name.removeprefix(RPATH)}"
        elif location := entry_location(self._prefix, name, caller.location, self._executable):
            yield location

    def _trust(self, name: str) -> Loaded:
        if (key := f"system:{name}") not in self._by_file:
            self._by_file[key] = Loaded(posixpath.basename(name))
        return self._by_file[key]

    def _map(self, location: str, binary: Binary) -> Loaded:
        mapping = self._mappings.get(location)
        if mapping is None or mapping[0] is not binary:
            assert binary.macho is not None
            file = self._prefix.resolve(location) or location
            path = self._path_of(binary.macho.slices[0], file, self._executable)
            mapping = self._mappings[location] = binary, file, path
        _, file, path = mapping
        known = self._by_file.get(file)
        # A repair tries out a binary with other RPATHs, in the place of the one that is there.
        if known is None or known.binary is None or known.binary.macho != binary.macho:
            name = binary.dynamic.soname or posixpath.basename(location)
            known = Loaded(name, file, binary, path)
            self._by_file[file] = known
            self.images.append(known)
            if install_name := slice_in(known).install_name:
                self._by_install_name.setdefault(install_name, known)
        return known


def _rpath_stack(image: Loaded | None) -> Iterator[str]:
    while image is not None:
        yield from image.path.folders
        image = image.parent
