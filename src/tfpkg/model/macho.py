"""What is known of one Mach-O file beyond what all binaries share, as plain data for the cache.

Symbols are spelled as in `Dynamic`, without the underscore that Mach-O puts before every name.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import field
from functools import cached_property

from tfpkg.core.record import plain_record
from tfpkg.model.signature import Signature

# An import's ordinal says where dyld looks for it. One above zero counts through `Slice.dylibs`.
OWN_IMAGE, MAIN_EXECUTABLE, FLAT_LOOKUP, WEAK_LOOKUP = 0, -1, -2, -3

OBJECT_FILE, DEBUG_DATA = "Mach-O object code", "Mach-O debug data"
"""The kinds of `Foreign` file that no process ever loads."""


@plain_record
class Dylib:
    """A library that a load command names."""

    install_name: str
    is_weak: bool = False
    """Whether the library may be absent."""
    is_reexported: bool = False


@plain_record(kw_only=True)
class Slice:
    """The part of a file that is for one processor. A thin file is a single slice."""

    machine: str
    install_name: str | None = None
    dylibs: tuple[Dylib, ...] = ()
    rpaths: tuple[str, ...] = ()
    """Every LC_RPATH in its order, duplicates included."""
    minos: tuple[int, ...] = ()
    """The oldest macOS that it was built for, as three numbers. Empty if it doesn't say."""
    sdk: tuple[int, ...] = ()
    signature: Signature | None = None
    """None if it isn't signed, or was read only to be linked to."""
    has_weak_definitions: bool = False
    ordinals: tuple[int, ...] = ()
    """Where dyld looks for each group of the slice's `Dynamic.imports`."""
    reexports: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each export that another library defines, that library's ordinal and its name there.

    `Dynamic.exports` leaves these out: an op often re-exports all that it takes from TensorFlow.
    """

    @cached_property
    def repeated_rpaths(self) -> list[str]:
        return [entry for entry, times in Counter(self.rpaths).items() if times > 1]


@plain_record
class MachO:
    slices: tuple[Slice, ...]
    """Those for macOS on arm64 or x86-64. The first is the one that its `Binary` describes."""
    is_fat: bool = False
