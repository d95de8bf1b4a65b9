"""Which folder an absolute RPATH entry meant, and which folder holds a needed library."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from functools import cached_property
from itertools import takewhile

from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.build_paths.scan.spelling import find_paths, is_within
from tfpkg.build_paths.targets import move_for
from tfpkg.core.text import decode, encode
from tfpkg.model.binary import Binary
from tfpkg.model.build_path import BuildPath, Root, Use

_IN_SITE_PACKAGES = re.compile(r".*/(?:site|dist)-packages(/.*|)", re.DOTALL)
_CUDA_LIBRARIES = re.compile(r"/(?:usr/local|opt)/cuda[^/]*/(?:lib|lib64|targets/[^/]+/lib)")
_SYSTEM_FOLDER = re.compile(r"/(?:usr|opt|lib|lib64|Library)/")
_BUILDERS_FOLDER = re.compile(
    r"^/opt/(?:hostedtoolcache|python|_internal|rh|conda)/|/(?:build|builds|src|work|workspace)/"
)
"""Folders that only a build machine has: a CI runner's, a build image's, or a source tree."""
_DEFAULT_FOLDER = re.compile(r"(?:/usr)?/lib(?:64|/\w+-linux-gnu)?")
_OPENERS = ("dlopen", "dlmopen")


def opens_libraries(binary: Binary) -> bool:
    return not binary.dynamic.imported.isdisjoint(_OPENERS)


def is_default_folder(entry: str) -> bool:
    """Whether the loader searches this folder even without an entry for it."""
    return _DEFAULT_FOLDER.fullmatch(posixpath.normpath(entry)) is not None


def is_system_folder(entry: str) -> bool:
    """Whether a user's machine, and not only the builder's, may have this folder."""
    folder = f"{posixpath.normpath(entry)}/"
    is_builders = _BUILDERS_FOLDER.search(folder) or find_paths(encode(entry))
    return _SYSTEM_FOLDER.match(folder) is not None and not is_builders


def entry_for(folder: str, linked: LinkedBinary) -> str | None:
    """The entry that leads from a binary to a folder; None if no entry can spell its name."""
    relative = posixpath.relpath(folder, posixpath.dirname(linked.link.location))
    if any(character in relative for character in ":$\0"):
        return None
    origin = linked.runtime.platform.origin
    return origin if relative == "." else f"{origin}/{relative}"


class Folders:
    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        self._prefix = audit.prefix
        self._package = audit.package

    def meant_by(self, entry: str, linked: LinkedBinary) -> str | None:
        """The location that an absolute entry stands for once the package is installed."""
        entry = self._mapped(posixpath.normpath(entry))
        if self._package.is_bare_library and not self._prefix.contains(linked.link.location):
            # Where it will be installed is unknown, but the folders near it may move with it.
            around = posixpath.dirname(posixpath.dirname(linked.link.location))
            is_near = around != "/" and is_within(entry, around) and self._prefix.is_dir(entry)
            return entry if is_near else None
        if self._prefix.contains(entry):
            return entry
        return self._in_prefix(entry, linked) or self._with_same_tail(entry, linked)

    def holding(self, name: str, linked: LinkedBinary) -> list[str]:
        """The best folder to find a needed library in, or several if different files tie.

        The name may have folders of its own, as in @rpath/Foo.framework/Foo after its first slash.
        """
        origin = posixpath.dirname(linked.link.location)
        ranked: dict[tuple[bool, int], dict[str, str]] = defaultdict(dict)
        inner, file_name = posixpath.split(name)
        known = (f.removesuffix(f"/{inner}") for f in self._folders_by_name[file_name])
        for folder in sorted({origin, f"{self._prefix.root}/lib", *known}):
            location = f"{folder}/{name}"
            binary = self._prefix.binary(location)
            if binary is None or binary.is_executable or not _can_serve(binary, linked.binary):
                continue
            is_own = self._prefix.owner(location) is self._package
            # CUDA's stubs are for linking only, and fail on every call.
            if (is_own or self._may_reach(folder, origin)) and not folder.endswith("/stubs"):
                rank = (not is_own, _distance(folder, origin))
                ranked[rank].setdefault(self._prefix.resolve(location) or location, folder)
        return list(ranked[min(ranked)].values()) if ranked else []

    def other_names(self, linked: LinkedBinary) -> list[str]:
        """The links to a library. Found through one, it has that link's folder as its origin."""
        return self._links_by_target[self._prefix.resolve(linked.link.location)]

    def _mapped(self, entry: str) -> str:
        conditions = self._audit.conditions
        path = BuildPath(path=entry, root=entry, kind=Root.GIVEN, use=Use.C_STRING)
        move = move_for(path, conditions)
        if move is None or not any(is_within(entry, old) for old in conditions.maps):
            return entry
        new = self._prefix.root * move.in_prefix + move.new
        return posixpath.normpath(new + entry.removeprefix(move.old))

    def _in_prefix(self, entry: str, linked: LinkedBinary) -> str | None:
        package, root = self._package, self._prefix.root
        placeholder = package.files[linked.path].placeholder
        if placeholder and is_within(entry, placeholder.prefix):
            return root + entry.removeprefix(placeholder.prefix)
        if package.is_loose_folder and is_within(entry, package.source):
            inside = posixpath.relpath(f"{entry}/file", package.source)
            return posixpath.dirname(self._prefix.place(package, inside))
        if match := _IN_SITE_PACKAGES.fullmatch(entry):
            return self._prefix.site_packages + match[1]
        if not self._is_conda:
            return None
        if _CUDA_LIBRARIES.fullmatch(entry) and not self._prefix.installed:
            return f"{root}/lib"
        for spelled in find_paths(encode(entry)):
            if spelled.kind in (Root.HOST_PREFIX, Root.BUILD_PREFIX):
                return root + decode(encode(entry)[spelled.root_end :])
        return None

    def _with_same_tail(self, entry: str, linked: LinkedBinary) -> str | None:
        """For a binary that calls dlopen: the package's library folder that ends like the entry."""
        if not opens_libraries(linked.binary) or _SYSTEM_FOLDER.match(entry):
            return None
        origin = posixpath.dirname(linked.link.location)
        locations = (self._prefix.place(self._package, path) for path in self._package.binaries)
        ranked = sorted(
            (-_shared_tail(folder, entry), _distance(folder, origin), folder)
            for folder in set(map(posixpath.dirname, locations))
        )
        return ranked[0][2] if ranked[0][0] else None

    def _may_reach(self, folder: str, origin: str) -> bool:
        """Whether the way between two folders is the same wherever the package is installed.

        A wheel can't know where site-packages lies in the prefix, so it must stay inside it.
        """
        if folder == origin:
            return True
        if self._is_conda or self._package.installed:
            return self._prefix.contains(folder) and self._prefix.contains(origin)
        site = self._prefix.site_packages
        return is_within(folder, site) and is_within(origin, site)

    @cached_property
    def _is_conda(self) -> bool:
        if self._package.installed:
            return self._prefix.is_conda
        return self._package.is_conda

    @cached_property
    def _folders_by_name(self) -> dict[str, set[str]]:
        folders: dict[str, set[str]] = defaultdict(set)
        for package in self._prefix.packages:
            installed = (path for member in package.distributions for path in member.files)
            for path in (*package.files, *installed):
                if ".so" in path or path.endswith(".dylib") or path in package.binaries:
                    folder, name = posixpath.split(self._prefix.place(package, path))
                    folders[name].add(folder)
        return folders

    @cached_property
    def _links_by_target(self) -> dict[str | None, list[str]]:
        links: dict[str | None, list[str]] = defaultdict(list)
        for package in self._prefix.packages:
            for path, file in package.files.items():
                if file.link is not None:
                    location = self._prefix.place(package, path)
                    links[self._prefix.resolve(location)].append(location)
        return links


def _can_serve(library: Binary, user: Binary) -> bool:
    return library.platform == user.platform and user.machine in library.machines


def _distance(folder: str, origin: str) -> int:
    return 0 if folder == origin else posixpath.relpath(folder, origin).count("/") + 1


def _shared_tail(one: str, other: str) -> int:
    pairs = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
