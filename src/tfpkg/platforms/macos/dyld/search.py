"""dyld's search for a library by its install name."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator

from tfpkg.ecosystems.prefix import Prefix
from tfpkg.model.binary import Binary
from tfpkg.model.link import Search
from tfpkg.platforms.macos.dyld.system import is_system_path

RPATH = "@rpath/"
_ANCHOR = re.compile(r"@(loader_path|executable_path|rpath)(?=/|$)")


def is_anchored(entry: str) -> bool:
    return _ANCHOR.match(entry) is not None


def entry_location(
    prefix: Prefix, entry: str, location: str, executable: str | None = None
) -> str | None:
    """Where an LC_RPATH or an install name leads, for the binary at `location`.

    None if that depends on the user's machine or working folder. `executable` is the program's
    location, which by default is the binary itself if it is one, or else the prefix's Python.
    """
    anchor = _ANCHOR.match(entry)
    if anchor is None:
        return _absolute(prefix, entry, location)
    if anchor[1] == "executable_path":
        binary = prefix.binary(location)
        own = location if binary and binary.is_executable else python_location(prefix)
        holder = executable or own
    else:
        holder = location if anchor[1] == "loader_path" else None
    if holder is None:
        return None
    # dyld knows a file by its real path, whatever link led to it.
    return posixpath.dirname(prefix.resolve(holder) or holder) + entry[anchor.end() :]


def python_location(prefix: Prefix) -> str | None:
    """Where Python is. A wheel can't know that, but conda puts it in the prefix."""
    usual = f"{prefix.root}/bin/python"
    return prefix.resolve(usual) or (usual if prefix.is_conda else None)


def _absolute(prefix: Prefix, entry: str, location: str) -> str | None:
    if relocated := prefix.relocated(entry, location):
        return relocated
    is_known = prefix.installed or is_system_path(f"{entry}/x")
    return entry if is_known and entry.startswith("/") else None


def find(prefix: Prefix, candidates: Iterable[str], machine: str) -> Search:
    """The first of some locations that holds a library for the machine.

    Unlike glibc's loader, dyld passes over every file that it can't load.
    """
    tried: dict[str, None] = {}
    rejected: dict[str, str] = {}
    for wanted in candidates:
        tried[posixpath.dirname(wanted)] = None
        for candidate in _files(prefix, wanted):
            reason = _why_unusable(prefix, candidate, machine)
            if reason is None:
                return Search(candidate, tuple(tried), rejected)
            rejected[candidate] = reason
    return Search(None, tuple(tried), rejected)


def slice_of(binary: Binary | None, machine: str) -> Binary | None:
    return binary.for_machine(machine) if binary and binary.macho else None


def _files(prefix: Prefix, wanted: str) -> Iterator[str]:
    """The file at a location. A Mac's disk ignores the case of its name, unless set up not to."""
    folder, name = posixpath.split(wanted)
    if is_system_path(wanted) or not prefix.is_dir(folder):
        return
    names = [name] if prefix.is_file(wanted) else prefix.listdir(folder)
    same = (f"{folder}/{other}" for other in names if other.lower() == name.lower())
    yield from filter(prefix.is_file, same)


def _why_unusable(prefix: Prefix, location: str, machine: str) -> str | None:
    binary = prefix.binary(location)
    if binary and binary.macho and machine not in binary.machines:
        return f"it is for {' and '.join(binary.machines)}, not {machine}"
    if binary and binary.macho:
        return "it is a program" if binary.is_executable else None
    package, path = prefix.source(location) or (None, "")
    if package and path in package.foreign:
        return f"it is {package.foreign[path]}"
    return (package and package.damaged.get(path)) or "it is not a library for macOS"
