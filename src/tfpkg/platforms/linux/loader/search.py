"""glibc's search for a library by name."""

from __future__ import annotations

import posixpath
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from tfpkg.core.text import decode
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.model.binary import Binary
from tfpkg.model.link import Loaded, Search, SearchPath
from tfpkg.platforms.linux.loader.hosts import HWCAPS, Host, spellings

_ORIGIN = re.compile(r"\$(?:ORIGIN\b|\{ORIGIN\})")

_CACHE = Path("/etc/ld.so.cache")
_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER_SIZE = 48
_ENTRY = struct.Struct("<iIIIQ")


def expand(entry: str, location: str) -> str:
    """Expands $ORIGIN in an RPATH entry of the binary that was found at `location`."""
    origin = posixpath.dirname(location)
    return _ORIGIN.sub(lambda _: origin, entry)


def is_anchored(entry: str) -> bool:
    return _ORIGIN.match(entry) is not None


def entry_location(prefix: Prefix, entry: str, location: str) -> str | None:
    """Where an RPATH entry leads. None if that depends on the user's machine or working folder.

    An entry that still holds $LIB or $PLATFORM leads to whichever of its folders exists.
    """
    found = [at for each in spellings(entry) if (at := _location(prefix, each, location))]
    existing = filter(prefix.is_dir, found) if len(found) > 1 else ()
    return next(iter((*existing, *found)), None)


def _location(prefix: Prefix, entry: str, location: str) -> str | None:
    if is_anchored(entry):
        return expand(entry, location)
    if relocated := prefix.relocated(entry, location):
        return relocated
    return entry if prefix.installed and entry.startswith("/") else None


def search_path(prefix: Prefix, binary: Binary, location: str, host: Host) -> SearchPath:
    entries = map(host.substitute, binary.dynamic.search_path)
    folders = (_location(prefix, entry, location) for entry in entries)
    return SearchPath(tuple(filter(None, folders)), binary.dynamic.runpath is not None)


def folders_to_try(
    caller: Loaded, main_path: SearchPath, library_path: Iterable[str] = ()
) -> Iterator[str]:
    """`main_path` is the executable's."""
    own = caller.path
    if not own.is_runpath:
        yield from (*own.folders, *caller.inherited)
        yield from () if main_path.is_runpath else main_path.folders
    yield from library_path
    if own.is_runpath:
        yield from own.folders


def with_hwcaps(prefix: Prefix, folders: Iterable[str], host: Host) -> Iterator[str]:
    """Puts before each folder its subfolders for newer processors."""
    for folder in folders:
        if host.levels and prefix.is_dir(folder) and prefix.is_dir(f"{folder}/{HWCAPS}"):
            yield from filter(prefix.is_dir, (f"{folder}/{HWCAPS}/{n}" for n in host.levels))
        yield folder


def find(prefix: Prefix, name: str, machine: str, folders: Iterable[str]) -> Search:
    tried: dict[str, None] = {}
    rejected: dict[str, str] = {}
    for candidate in _candidates(prefix, name, machine, folders, tried):
        if not prefix.is_file(candidate):
            continue
        binary = prefix.binary(candidate)
        package, path = prefix.source(candidate) or (None, "")
        if binary and binary.machine == machine and not binary.is_executable:
            return Search(candidate, tuple(tried), rejected)
        if binary and binary.machine != machine:
            rejected[candidate] = f"it is for {binary.machine}"
        elif package and path in package.foreign:
            rejected[candidate] = f"it is {package.foreign[path]}"
        elif package:  # The loader passes over another machine's file, but stops at a bad one.
            rejected[candidate] = package.damaged.get(path, "it is not a shared library")
            break
        elif (text := prefix.text(candidate)) is not None and not text.startswith("\x7fELF"):
            rejected[candidate] = "it is not a shared library"
            break
        else:  # This file is on the real disk. It may be a 32-bit library, so the search goes on.
            rejected[candidate] = f"it is damaged, or no shared library for {machine}"
    return Search(None, tuple(tried), rejected)


def default_folders(machine: str) -> tuple[str, ...]:
    """The folders that the loader searches last, on one distribution or another."""
    multiarch = f"{machine}-linux-gnu"
    return f"/lib/{multiarch}", f"/usr/lib/{multiarch}", "/lib64", "/usr/lib64", "/lib", "/usr/lib"


def system_candidates(soname: str, machine: str) -> list[str]:
    defaults = [f"{folder}/{soname}" for folder in default_folders(machine)]
    return _ld_so_cache().get(soname, []) + defaults


def _candidates(
    prefix: Prefix, name: str, machine: str, folders: Iterable[str], tried: dict[str, None]
) -> Iterator[str]:
    if "/" in name:
        yield name
        return
    for folder in folders:
        if folder not in tried:
            tried[folder] = None
            if prefix.is_dir(folder):
                yield f"{folder}/{name}"
    yield from prefix.bare_libraries(name)
    if prefix.installed:
        yield from system_candidates(name, machine)


@cache
def _ld_so_cache() -> dict[str, list[str]]:
    try:
        data = _CACHE.read_bytes()
        data = data[data.index(_MAGIC) :]  # Before glibc 2.32, an older table comes first.
        (count,) = struct.unpack_from("<I", data, len(_MAGIC))
        paths = defaultdict(list)
        table = data[_HEADER_SIZE : _HEADER_SIZE + count * _ENTRY.size]
        for _, name, path, _, _ in _ENTRY.iter_unpack(table):
            paths[_cached_string(data, name)].append(_cached_string(data, path))
    except (OSError, ValueError, struct.error):
        return {}  # The loader, too, carries on without it.
    return dict(paths)


def _cached_string(data: bytes, at: int) -> str:
    return decode(data[at : data.index(0, at)])
