"""Reads a zip file's directory and members.

The zipfile module builds every entry before a limit can be applied, rejects or rewrites names
that aren't UTF-8, and inflates with zlib under a lock.
"""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cached_property, lru_cache

from isal.isal_zlib import crc32

from tfpkg.containers import compression
from tfpkg.core import limits
from tfpkg.core.errors import InputError
from tfpkg.core.record import plain_record
from tfpkg.core.text import decode, encode
from tfpkg.model.members import DamagedMemberError

_END = struct.Struct("<4s6xHIIH")
_END_64 = struct.Struct("<4s28xQQQ")
_END_64_LOCATOR = struct.Struct("<4s4xQ4x")
_ENTRY = struct.Struct("<4s4xHHHHIIIHHH4xII")
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_EXTRA_HEADER = struct.Struct("<HH")
_ZIP64_EXTRA, _IN_ZIP64_EXTRA = 1, 0xFFFFFFFF
_ENCRYPTED = 1
_MAX_COMMENT = 0xFFFF
_MAX_DIRECTORY_BYTES = 64 << 20
_DOS_EPOCH = 315532800
_METHODS: dict[int, Callable[[Iterable[bytes]], Iterator[bytes]]] = {
    0: iter,
    8: compression.inflate,
    12: compression.unbzip2,
    93: compression.unzstd,
}


@plain_record(slots=True)
class ZipEntry:
    name: str
    method: int
    crc: int
    size: int
    packed_size: int
    offset: int
    mode: int
    mtime: int
    is_link: bool = False


class ZipReader:
    """Several threads may read members at once."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.size = os.fstat(descriptor).st_size
        self._count, size, offset = self._locate_directory()
        limits.check_member_count(self._count)
        if size > _MAX_DIRECTORY_BYTES:
            raise InputError(
                f"its zip directory is over the limit of {_MAX_DIRECTORY_BYTES >> 20} MB"
            )
        self._directory = self._read(offset, size)

    @cached_property
    def entries(self) -> tuple[ZipEntry, ...]:
        entries = tuple(self._parse_directory())
        if sum(entry.packed_size for entry in entries) > self.size:
            raise InputError("its zip directory is damaged: members overlap or lie outside it")
        return entries

    def may_name(self, text: bytes) -> bool:
        """False if no member has this in its name. It is far quicker than listing them."""
        return text in self._directory

    def chunks(self, entry: ZipEntry) -> Iterator[bytes]:
        """Yields the member's unpacked contents.

        A wrong size or CRC raises DamagedMemberError, at the latest after the last chunk.
        """
        crc = size = 0
        try:
            packed = self.packed(entry)
            for chunk in _METHODS[entry.method](packed) if entry.packed_size else ():
                size += len(chunk)
                if size > entry.size:
                    raise InputError("it is larger than the zip directory says")
                crc = crc32(chunk, crc)
                yield chunk
            if (size, crc) != (entry.size, entry.crc):
                raise InputError("it fails the zip file's CRC check")
        except InputError as error:
            raise DamagedMemberError(entry.name, str(error)) from error

    def packed(self, entry: ZipEntry) -> Iterator[bytes]:
        """Yields the member's bytes still compressed, without checking the CRC."""
        return compression.read_range(self._descriptor, self._start_of(entry), entry.packed_size)

    def _start_of(self, entry: ZipEntry) -> int:
        name = encode(entry.name)
        header = self._read(entry.offset, _LOCAL_HEADER.size + len(name))
        magic, name_size, extra_size = _LOCAL_HEADER.unpack_from(header)
        if magic != b"PK\3\4" or name_size != len(name) or not header.endswith(name):
            raise InputError("its header disagrees with the zip directory")
        return int(entry.offset + len(header) + extra_size)

    def _read(self, offset: int, size: int) -> bytes:
        if offset < 0 or offset + size > self.size:
            raise InputError("it is truncated, or its zip directory is damaged")
        return os.pread(self._descriptor, size, offset)

    def _locate_directory(self) -> tuple[int, int, int]:
        """The number of entries, their size and their offset."""
        tail_at = max(self.size - _END.size - _MAX_COMMENT, 0)
        tail = self._read(tail_at, self.size - tail_at)
        end_at = tail.rfind(b"PK\5\6", 0, max(len(tail) - _END.size + 4, 0))
        if end_at < 0:
            raise InputError("it is truncated: a zip file ends with a directory, and this has none")
        _, count, size, offset, _ = _END.unpack_from(tail, end_at)
        locator_at = end_at - _END_64_LOCATOR.size
        if locator_at >= 0 and tail.startswith(b"PK\6\7", locator_at):
            _, end_64_at = _END_64_LOCATOR.unpack_from(tail, locator_at)
            magic, count, size, offset = _END_64.unpack(self._read(end_64_at, _END_64.size))
            if magic != b"PK\6\6":
                raise _malformed()
        return count, size, offset

    def _parse_directory(self) -> Iterator[ZipEntry]:
        at = 0
        try:
            for _ in range(self._count):
                entry, at = _parse_entry(self._directory, at)
                yield entry
        except struct.error:
            raise _malformed() from None
        # Installers go by the directory's size, so they would see more members than were read.
        if at != len(self._directory):
            raise _malformed()


def _parse_entry(directory: bytes, at: int) -> tuple[ZipEntry, int]:
    """The entry, and where the next starts."""
    fields = _ENTRY.unpack_from(directory, at)
    magic, flags, method, time, date, crc, packed_size, size = fields[:8]
    name_size, extra_size, comment_size, attributes, offset = fields[8:]
    if magic != b"PK\1\2":
        raise _malformed()
    extra_at = at + _ENTRY.size + name_size
    name = decode(directory[at + _ENTRY.size : extra_at])
    if flags & _ENCRYPTED:
        raise InputError(f"its member {name!r} is encrypted")
    if method not in _METHODS:
        raise InputError(f"its member {name!r} uses the unsupported compression method {method}")
    if _IN_ZIP64_EXTRA in (size, packed_size, offset):
        extra = directory[extra_at : extra_at + extra_size]
        size, packed_size, offset = _widen(extra, (size, packed_size, offset))
    mode = attributes >> 16 & 0o7777
    is_link, mtime = stat.S_ISLNK(attributes >> 16), _seconds(date, time)
    entry = ZipEntry(name, method, crc, size, packed_size, offset, mode, mtime, is_link)
    return entry, extra_at + extra_size + comment_size


def _widen(extra: bytes, values: tuple[int, ...]) -> list[int]:
    """Replaces the values that overflowed 32 bits with those in the zip64 extra field.

    That field holds, in order, just the values that didn't fit.
    """
    at = 0
    while (header := _EXTRA_HEADER.unpack_from(extra, at))[0] != _ZIP64_EXTRA:
        at += _EXTRA_HEADER.size + header[1]
    layout = f"<{values.count(_IN_ZIP64_EXTRA)}Q"
    wide = iter(struct.unpack_from(layout, extra, at + _EXTRA_HEADER.size))
    return [next(wide) if value == _IN_ZIP64_EXTRA else value for value in values]


@lru_cache(256)
def _seconds(date: int, time: int) -> int:
    """Converts a zip date and time to Unix time.

    Zip times have no zone. Taking them as UTC gives the same number on every machine.
    """
    day = (1980 + (date >> 9), date >> 5 & 15, date & 31)
    try:
        return int(datetime(*day, time >> 11, time >> 5 & 63, (time & 31) * 2, 0, UTC).timestamp())
    except ValueError:
        return _DOS_EPOCH


def _malformed() -> InputError:
    return InputError("its zip directory is damaged")
