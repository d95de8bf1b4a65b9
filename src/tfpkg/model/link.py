"""The predicted result of loading one binary: its libraries, and what is missing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tfpkg.core.record import plain_record
from tfpkg.model.binary import Binary


@plain_record
class SearchPath:
    """The folders of one binary's RPATH or RUNPATH, as absolute locations.

    A RUNPATH isn't inherited, and hides inherited RPATHs.
    """

    folders: tuple[str, ...] = ()
    is_runpath: bool = False


@plain_record
class Search:
    found: str | None
    tried: tuple[str, ...]
    """The folders that were searched before the system's own, as absolute locations."""
    rejected: dict[str, str] = field(default_factory=dict)
    """Files of the right name that can't be loaded, each with the reason."""


@plain_record
class Missing:
    """A needed library that was not found."""

    name: str
    needed_by: str
    search: Search

    @property
    def file_name(self) -> str:
        """The name without the folders that an install name has, and a soname may have."""
        return self.name.rpartition("/")[2]

    @property
    def tried(self) -> tuple[str, ...]:
        return self.search.tried


@plain_record
class Undefined:
    name: str
    version: str
    needed_by: str
    expected_in: str = ""
    """The only library that the loader looks in, if the binary names one for the symbol."""


@plain_record
class MissingVersion:
    """A library is there, but lacks a version that was linked against."""

    version: str
    library: str
    """The library's location."""
    needed_by: str
    symbols: tuple[str, ...]


@dataclass(eq=False, slots=True)
class Loaded:
    """A library in a process: a file, or else a system library that is taken on trust."""

    name: str
    location: str = ""
    binary: Binary | None = None
    path: SearchPath = field(default_factory=SearchPath)
    parent: Loaded | None = None
    """The binary that first needed this library. The library inherits that binary's RPATH."""
    inherited: tuple[str, ...] = ()
    """The folders that it inherits from `parent` and from all before that, nearest first."""
    needs: dict[str, Loaded] = field(default_factory=dict)
    absent: list[Missing] = field(default_factory=list)
    """The needed libraries that weren't found, including those that another package may supply."""
    faults: Faults | None = None
    """None if the library was assumed to load, so that its symbols weren't bound."""

    def closure(self) -> list[Loaded]:
        """The library and all that it needs, breadth first."""
        order, seen = [self], {self}
        for library in order:
            for need in library.needs.values():
                if need not in seen:
                    seen.add(need)
                    order.append(need)
        return order


@plain_record(kw_only=True)
class Faults:
    missing: tuple[Missing, ...] = ()
    undefined: tuple[Undefined, ...] = ()
    versions: tuple[MissingVersion, ...] = ()
    unknown_libraries: tuple[Missing, ...] = ()
    """Libraries that weren't found, but that a package which wasn't given may supply."""
    unknown_symbols: tuple[Undefined, ...] = ()

    @property
    def loads(self) -> bool | None:
        if self.missing or self.undefined or self.versions:
            return False
        return None if self.unknown_libraries or self.unknown_symbols else True


@plain_record(kw_only=True)
class Link(Faults):
    """The faults of a binary and of all that it brings in."""

    location: str
    libraries: tuple[Loaded, ...]
    """The binary itself and the libraries that it needs, breadth first."""
    fails_on: tuple[tuple[str, Faults], ...] = ()
    """For a binary that loads on some machines only: each other kind, and the faults there."""

    @classmethod
    def of(cls, location: str, libraries: Sequence[Loaded]) -> Link:
        """Gathers the faults of a binary's closure."""
        faults = [library.faults for library in libraries if library.faults]
        missing = tuple(fault for each in faults for fault in each.missing)
        if missing:  # The loader stops there, and the symbols of that library would be noise.
            return cls(location=location, libraries=tuple(libraries), missing=missing)
        return cls(
            location=location,
            libraries=tuple(libraries),
            undefined=tuple(fault for each in faults for fault in each.undefined),
            versions=tuple(fault for each in faults for fault in each.versions),
            unknown_libraries=tuple(fault for each in faults for fault in each.unknown_libraries),
            unknown_symbols=tuple(fault for each in faults for fault in each.unknown_symbols),
        )


@plain_record
class Takeover:
    """What becomes of the symbols that a library defines, and still has the loader look up."""

    taken: dict[str, set[str]] = field(default_factory=dict)
    """Those that bind to another library, by that library's location."""
    kept: set[str] = field(default_factory=set)


class Unknowns(Protocol):
    """Says which libraries and symbols might come from packages that weren't given."""

    def may_supply(self, missing: Missing) -> bool: ...

    def may_define(self, absent: Sequence[Missing], symbols: Sequence[str]) -> set[str]: ...

    def may_be_global(self, symbol: str) -> bool: ...
