"""The names that a binary exports, in a form that is searched without being parsed.

TensorFlow exports 400,000 names in 90 MB, and an op asks for a few hundred of them. So they are
sorted, and a look-up reads only the group of those that start alike, straight from the cache.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, count
from operator import add, itemgetter
from typing import Any

import stringzilla

from tfpkg.core.cache_entry import Blob
from tfpkg.core.text import decode, encode

HEAD = 32
"""How many bytes a group's names share."""
EARLY = 26
"""A fragment that starts by this byte shows enough of itself in a head to be found there."""
_FEW = 2000
_JOINED_AT_ONCE = 1000
_COST_OF_A_LOOKUP, _COST_OF_PARSING = 4000, 20
"""Roughly, in bytes that could be searched in that time: for each name, and for each byte."""


class _Lookups:
    def __init__(self) -> None:
        self.asked: set[str] = set()
        self.found: set[str] = set()
        self.searched = 0


@dataclass(frozen=True, eq=False, repr=False)
class Exports:
    count: int
    heads: Blob
    """The sorted starts of the groups, each padded with NULs to HEAD bytes and one more."""
    offsets: Blob
    """Where the NUL before each group lies in `names`, and then the last NUL, as 32-bit numbers."""
    names: Blob
    """Every name in order, between NULs."""

    @classmethod
    def of(cls, names: Iterable[bytes]) -> Exports:
        ordered = sorted(names)
        nuls = map(add, accumulate(map(len, ordered)), count(1))
        # Of the offsets for one head the last stays, which is where its group ends.
        ends = dict(zip(map(itemgetter(slice(HEAD)), ordered), nuls, strict=True))
        heads = b"".join([head.ljust(HEAD + 1, b"\0") for head in ends])
        offsets = array("I", [0, *ends.values()]).tobytes()
        joined = bytearray(1)
        for at in range(0, len(ordered), _JOINED_AT_ONCE):  # A join takes 80 bytes for each item.
            joined += b"\0".join([*ordered[at : at + _JOINED_AT_ONCE], b""])
        return cls(len(ordered), heads, offsets, joined)

    def __reduce__(self) -> tuple[Any, ...]:
        blobs = self.heads, self.offsets, self.names
        return Exports, (self.count, *(bytes(b) if isinstance(b, memoryview) else b for b in blobs))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Exports) and self.names == other.names

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[str]:
        return iter(self.text().split("\0") if self.count else ())

    def __contains__(self, name: str) -> bool:
        if self._prefers_set:
            return name in self._all
        spelled = encode(name)
        first = self._first_from(spelled[:HEAD])
        group = self._groups(first, first + 1)
        self._lookups.searched += len(group) + _COST_OF_A_LOOKUP
        return bool(stringzilla.contains(group, b"\0%b\0" % spelled))

    def text(self) -> str:
        """All the names, joined by NUL."""
        return str(memoryview(self.names)[1:-1], "utf-8", "surrogateescape")

    def among(self, names: Set[str]) -> Set[str]:
        """Those of the names that are exported."""
        if self._prefers_set:
            return self._all & names
        lookups = self._lookups
        new = names - lookups.asked
        lookups.found.update(filter(self.__contains__, new))
        lookups.asked.update(new)
        return lookups.found & names

    def starting(self, start: str) -> Iterator[str]:
        spelled = encode(start)
        head = spelled[:HEAD]
        first, end = self._first_from(head), self._first_from(head.ljust(HEAD + 1, b"\xff"))
        return _names_with(b"\0" + spelled, self._groups(first, end))

    def containing(self, fragment: str) -> Iterator[str]:
        """This reads every name, which `starting` and `containing_early` don't."""
        return _names_with(encode(fragment), memoryview(self.names))

    def containing_early(self, fragment: str) -> Iterator[str]:
        """At least the names in which the fragment starts by byte EARLY. It reads few others."""
        spelled = encode(fragment)
        clue = spelled[: HEAD - EARLY]
        at = stringzilla.find(self.heads, clue)
        while at >= 0:
            after = at // (HEAD + 1) + 1
            yield from _names_with(spelled, self._groups(after - 1, after))
            at = stringzilla.find(self.heads, clue, after * (HEAD + 1))

    def _first_from(self, start: bytes) -> int:
        return bisect_left(self._heads, start)

    def _groups(self, first: int, end: int) -> memoryview:
        offsets = self._offsets
        return memoryview(self.names)[offsets[first] : offsets[min(end, len(offsets) - 1)] + 1]

    @cached_property
    def _heads(self) -> list[bytes]:
        heads = bytes(self.heads)
        return [heads[at : at + HEAD] for at in range(0, len(heads), HEAD + 1)]

    @cached_property
    def _offsets(self) -> memoryview:
        return memoryview(self.offsets).cast("I")

    @cached_property
    def _all(self) -> frozenset[str]:
        return frozenset(self)

    @cached_property
    def _lookups(self) -> _Lookups:
        return _Lookups()

    @property
    def _prefers_set(self) -> bool:
        """Once searching has cost as much as a set of all the names does, that is made.

        Otherwise many look-ups among names that all start alike would take quadratic time.
        """
        cost_of_set = len(self.names) * _COST_OF_PARSING + self.count * _COST_OF_A_LOOKUP
        return self.count <= _FEW or self._lookups.searched > cost_of_set


def _names_with(fragment: bytes, names: memoryview) -> Iterator[str]:
    at = stringzilla.find(names, fragment)
    while 0 <= at < len(names) - 1:
        start = stringzilla.rfind(names, b"\0", 0, at + 1) + 1
        end = stringzilla.find(names, b"\0", at + 1)
        yield decode(bytes(names[start:end]))
        at = stringzilla.find(names, fragment, end)
