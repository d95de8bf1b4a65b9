"""What a register or a stack slot is known to hold, and what a function was seen to do."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from tfpkg.core.record import plain_record

_TEXT = re.compile(rb"[ -~\x80-\xf4]{2,}\0*|[ -~]")


@plain_record(slots=True)
class Data:
    """Known bytes: an immediate, or something loaded from the file."""

    value: bytes
    places: tuple[int | None, ...]
    """The address that each byte is stored at; None for one that was computed."""

    @classmethod
    def stored_at(cls, value: bytes, address: int) -> Data:
        return cls(value, tuple(range(address, address + len(value))))

    @classmethod
    def computed(cls, number: int, size: int = 8) -> Data:
        return cls((number % (1 << 8 * size)).to_bytes(size, "little"), (None,) * size)

    @property
    def number(self) -> int:
        return int.from_bytes(self.value, "little", signed=len(self.value) == 8)

    @property
    def is_text(self) -> bool:
        return self.places[0] is not None and _TEXT.fullmatch(self.value) is not None

    def part(self, start: int, size: int) -> Data:
        """Padded with zeros."""
        value, places = self.value[start : start + size], self.places[start : start + size]
        missing = size - len(value)
        return Data(value + bytes(missing), places + (None,) * missing)

    def joined(self, other: Data) -> Data:
        return Data(self.value + other.value, self.places + other.places)


@plain_record(slots=True)
class Reference:
    """The bytes of an instruction or a relocation that give an address."""

    target: int
    site: int
    """The address of those bytes."""
    size: int
    base: int = 0
    """The address that they count from: their own end, the GOT, a table, or zero."""


@plain_record(slots=True)
class Pointer:
    """An address in the file's own image, and the reference that it was worked out from."""

    address: int
    origin: Reference


@plain_record(slots=True)
class Opaque:
    """An unknown number plus an offset. Equal names stand for the same number."""

    name: Hashable
    offset: int = 0


Value = Data | Pointer | Opaque


def cell_at(address: Value) -> Opaque:
    """Any address as a name and an offset, so that two can be compared."""
    if isinstance(address, Opaque):
        return address
    return Opaque("image", address.address if isinstance(address, Pointer) else address.number)


@plain_record
class PointerUse:
    pointer: Pointer
    beside: tuple[Value, ...] = ()
    """The other arguments or results, or the neighbouring fields."""
    callee: int | None = None
    """The function that it is passed to, or the slot that holds that function's address."""
    computed_with: bool = False
    """It is read through in words, or takes part in arithmetic."""


@plain_record
class Copy:
    """A string that a run of stores writes."""

    text: bytes
    places: tuple[frozenset[int | None], ...]
    """For each byte, where it comes from: several places, if stores overlap."""
    terminator: frozenset[int | None]
    """The same for the NUL after it; empty if none was seen."""


@dataclass
class Trace:
    """What one function does with the addresses that are watched, and with any text."""

    decoded: range
    uses: set[PointerUse] = field(default_factory=set)
    copies: set[Copy] = field(default_factory=set)
    texts: set[Data] = field(default_factory=set)
    """Every immediate and loaded constant that looks like text."""
    inspected: set[int | None] = field(default_factory=set)
    """The places of bytes that go into something other than a copy."""
    numbers: set[int] = field(default_factory=set)
    """The constants that might be a length."""
    reached: set[int] = field(default_factory=set)
    """The addresses in the binary that it calls or refers to."""


def copies_made(stores: Iterable[tuple[Opaque, Value]]) -> Iterator[Copy]:
    """Lay stores out in their buffers, and read off the strings."""
    buffers: dict[Hashable, _Buffer] = {}
    for where, data in stores:
        if not isinstance(data, Data):
            continue
        buffer = buffers.setdefault(where.name, {})
        cells = list(enumerate(zip(data.value, data.places, strict=True), where.offset))
        if any(at in buffer and buffer[at][0] not in (0, byte) for at, (byte, _) in cells):
            yield from _strings(buffer)
            buffer.clear()
        for at, (byte, place) in cells:
            old, places = buffer.get(at, (byte, frozenset()))
            buffer[at] = byte, (places if old == byte else frozenset()) | {place}
    for buffer in buffers.values():
        yield from _strings(buffer)


_Buffer = dict[int, tuple[int, frozenset[int | None]]]


def _strings(buffer: _Buffer) -> Iterator[Copy]:
    filled = {at for at, (byte, _) in buffer.items() if byte}
    for start in filled:
        if start - 1 not in filled:
            end = start
            while end in filled:
                end += 1
            text, places = zip(*(buffer[at] for at in range(start, end)), strict=True)
            yield Copy(bytes(text), places, buffer[end][1] if end in buffer else frozenset())
