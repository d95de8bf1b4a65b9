"""The libraries in a process once it has loaded one binary, and where each finds its symbols."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.core.record import plain_record
from tfpkg.model.binary import Binary
from tfpkg.model.link import Loaded


@dataclass(frozen=True, eq=False)
class MappedLibrary:
    """A library in a process."""

    location: str
    binary: Binary
    scope: Sequence[Loaded]
    """The libraries that its symbols are looked up in, in order."""

    @property
    def name(self) -> str:
        return self.binary.dynamic.soname or posixpath.basename(self.location)

    def definer(self, symbol: str) -> Loaded | None:
        """The library that this one's reference to a symbol binds to."""
        dynamic = self.binary.dynamic
        defined = (version for version, names in dynamic.exports.items() if symbol in names)
        imported = (group.version for group in dynamic.imports if symbol in group.names)
        version = next(chain(defined, imported), "")
        for library in self.scope:
            exported = library.binary.dynamic.exports if library.binary else {}
            for offered, names in exported.items():
                if symbol in names and (not version or offered.lstrip("@") in (version, "")):
                    return library
        return None


@plain_record
class Load:
    """The loading of one of the target's binaries."""

    linked: LinkedBinary
    earlier: tuple[MappedLibrary, ...]
    """What importing the framework has loaded before it."""
    fresh: tuple[MappedLibrary, ...]
    """The binary, and those of its needs that are new to the process."""
    needs_framework: bool
    """If it doesn't, the binary can also be used in a process without the `earlier` libraries."""


def loads(audit: Audit, has_state: Callable[[Binary], object]) -> Iterator[Load]:
    """One for each binary that may load, if it or one of its needs has the state in question.

    The framework's entry stands for all that it needs.
    """
    installation, owns_library = audit.installation, audit.framework.owns_library
    preloaded: dict[str, tuple[MappedLibrary, ...]] = {}
    for linked in audit.binaries:
        machine, libraries = linked.binary.machine, linked.link.libraries
        binaries = [library.binary for library in libraries if library.binary]
        if linked.link.loads is False or not any(map(has_state, binaries)):
            continue
        if machine not in preloaded:
            held = audit.linker.preloaded(machine)
            preloaded[machine] = _members(held, held)
        earlier = preloaded[machine]
        if any(member.location == libraries[0].location for member in earlier[1:]):
            continue
        # A library of the framework that Python doesn't load, such as its C API, is for programs.
        if linked.binary.is_executable or owns_library(libraries[0].name):
            earlier = ()
        known = {member.location for member in earlier}
        fresh = [library for library in libraries if library.location not in known]
        is_global = installation is not None and installation.loads_globally
        scope = (*(earlier[0].scope if earlier and is_global else ()), *libraries)
        needs_framework = any(owns_library(library.name) for library in libraries)
        if fresh:
            yield Load(linked, earlier, _members(fresh, scope), needs_framework)


def _members(libraries: Sequence[Loaded], scope: Sequence[Loaded]) -> tuple[MappedLibrary, ...]:
    return tuple(
        MappedLibrary(each.location, each.binary, scope) for each in libraries if each.binary
    )
