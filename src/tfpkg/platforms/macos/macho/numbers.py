"""The numbers of varying length in dyld's tables."""

from __future__ import annotations

from tfpkg.core.errors import DamagedBinaryError

_MAX_BITS = 70


def read_uleb(data: bytes, at: int) -> tuple[int, int]:
    """The unsigned LEB128 number at an offset, and the offset after it.

    Raises IndexError if the data ends first.
    """
    value, shift = data[at], 7
    if value < 0x80:
        return value, at + 1
    value &= 0x7F
    while shift < _MAX_BITS:
        at += 1
        byte = data[at]
        if byte < 0x80:
            return value | byte << shift, at + 1
        value |= (byte & 0x7F) << shift
        shift += 7
    raise DamagedBinaryError("one of its tables holds a number of more than 64 bits")
