"""The numbers of varying length in dyld's tables."""

from __future__ import annotations

from tfpkg.core.errors import DamagedBinaryError

_MAX_BITS = 70


def read_uleb(data: bytes, at: int) -> tuple[int, int]:
    """The unsigned LEB128 number at an offset, and the offset after it.

    Raises IndexError if the data ends first.
    """
    value = 0
    for shift in range(0, _MAX_BITS, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise DamagedBinaryError("one of its tables holds a number of more than 64 bits")
