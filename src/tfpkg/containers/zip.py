"""The zip container. Its writer copies members still compressed, which zipfile can't do."""

from __future__ import annotations

import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from stat import S_IFDIR, S_IFLNK, S_IFREG
from typing import BinaryIO

from isal.isal_zlib import crc32

from tfpkg.containers.base import Consumed, Rewrite
from tfpkg.containers.compression import deflate
from tfpkg.containers.zip_reader import ZipEntry, ZipReader
from tfpkg.core import limits
from tfpkg.core.text import decode, encode
from tfpkg.model.members import (
    Kind,
    Member,
    Revision,
    clean_name,
    read_chunks,
)

ZIP_STARTS = (b"PK\3\4", b"PK\5\6")
STORED, DEFLATED = 0, 8
ZIP64_FROM = (1 << 31) - 1
"""Sizes and offsets from here on take 64 bits: some readers hold them in signed integers."""

_LOCAL = struct.Struct("<4sHHHHHIIIHH")
_CENTRAL = struct.Struct("<4sBBHHHHHIIIHHHHHII")
_END_RECORD = struct.Struct("<4sHHHHIIH")
_END_64 = struct.Struct("<4sQHHIIQQQQ")
_END_64_LOCATOR = struct.Struct("<4sIQI")
_IN_EXTRA, _MAX_COUNT = 0xFFFFFFFF, 0xFFFF
_PLAIN_VERSION, _ZIP64_VERSION = 20, 45
_UNIX, _UTF_8_NAME, _DOS_FOLDER = 3, 0x800, 0x10
_FIRST_DOS_TIME, _LAST_DOS_TIME = 315532800, 4354819198


class Zip:
    name = "zip"
    suffix = ".whl"
    random_access = True

    def matches(self, path: Path, head: bytes) -> bool:
        return head.startswith(ZIP_STARTS)

    @contextmanager
    def open(self, path: Path, consumed: Consumed) -> Iterator[Iterable[Member]]:
        with path.open("rb", buffering=0) as stream:
            archive = ZipReader(stream.fileno())
            has_links = any(entry.is_link for entry in archive.entries)
            keeps_links = has_links and not any(_is_installed(e.name) for e in archive.entries)
            yield (_member(archive, entry, keeps_links) for entry in archive.entries)

    def write(self, rewrite: Rewrite, stream: BinaryIO) -> None:
        writer, revisions = ZipWriter(stream), rewrite.revisions
        with rewrite.source.open("rb", buffering=0) as original:
            archive = ZipReader(original.fileno())
            # Where a name comes twice, installers keep the last.
            entries = {clean_name(entry.name): entry for entry in archive.entries}
            newest = max(entry.mtime for entry in entries.values())
            for path in revisions:
                if path not in entries:
                    _write_revision(writer, path, revisions[path], newest)
            for path, entry in entries.items():
                if path in revisions:
                    _write_revision(writer, entry.name, revisions[path], entry.mtime)
                else:
                    writer.copy(entry, archive.packed(entry))
                rewrite.advance(entry.size)
        writer.finish()

    def can_be_renamed(self, path: Path, stem: str) -> bool:
        return True


class ZipWriter:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._entries: list[ZipEntry] = []

    def copy(self, entry: ZipEntry, packed: Iterable[bytes]) -> None:
        entry = replace(entry, offset=self._stream.tell())
        self._stream.write(_local_header(entry, max(entry.size, entry.packed_size) >= ZIP64_FROM))
        self._stream.writelines(packed)
        self._entries.append(entry)

    def add(self, entry: ZipEntry, chunks: Iterable[bytes]) -> None:
        """Writes a member from its unpacked contents.

        `entry` gives the name, method, mode and time, and roughly the size.
        """
        crc = size = 0

        def measured() -> Iterator[bytes]:
            nonlocal crc, size
            for chunk in chunks:
                crc, size = crc32(chunk, crc), size + len(chunk)
                yield chunk

        # The size is an estimate, but 32 unsigned bits leave room for a smaller member to grow.
        wide = entry.size >= ZIP64_FROM
        offset = self._stream.tell()
        start = offset + self._stream.write(_local_header(entry, wide))
        self._stream.writelines(deflate(measured()) if entry.method == DEFLATED else measured())
        end = self._stream.tell()
        entry = replace(entry, crc=crc, size=size, packed_size=end - start, offset=offset)
        self._stream.seek(offset)
        self._stream.write(_local_header(entry, wide))
        self._stream.seek(end)
        self._entries.append(entry)

    def finish(self) -> None:
        start = self._stream.tell()
        self._stream.writelines(map(_central_header, self._entries))
        end, count = self._stream.tell(), len(self._entries)
        totals = (count, count, end - start, start)
        if count >= _MAX_COUNT or end >= ZIP64_FROM:
            head = (_END_64.size - 12, _ZIP64_VERSION, _ZIP64_VERSION, 0, 0)
            self._stream.write(_END_64.pack(b"PK\6\6", *head, *totals))
            self._stream.write(_END_64_LOCATOR.pack(b"PK\6\7", 0, end, 1))
            totals = (_MAX_COUNT, _MAX_COUNT, _IN_EXTRA, _IN_EXTRA)
        self._stream.write(_END_RECORD.pack(b"PK\5\6", 0, 0, *totals, 0))


def new_entry(name: str, method: int, *, size: int, mode: int, mtime: int) -> ZipEntry:
    return ZipEntry(
        name=name, method=method, crc=0, size=size, packed_size=0, offset=0, mode=mode, mtime=mtime
    )


def _is_installed(name: str) -> bool:
    """Whether the member shows a wheel or a jar. pip and Java write a link as a small text file."""
    return name.startswith("META-INF/") or name.partition("/")[0].endswith(".dist-info")


def _member(archive: ZipReader, entry: ZipEntry, keeps_links: bool) -> Member:
    name = clean_name(entry.name)
    if entry.name.endswith("/"):
        return Member(name=name, kind=Kind.DIRECTORY, mode=entry.mode or 0o755, mtime=entry.mtime)
    if entry.is_link and keeps_links and entry.size <= limits.MAX_NAME_BYTES:
        link = decode(b"".join(archive.chunks(entry)))
        return Member(name=name, kind=Kind.SYMLINK, mode=entry.mode, mtime=entry.mtime, link=link)
    return Member(
        name=name,
        kind=Kind.FILE,
        mode=entry.mode or 0o644,
        mtime=entry.mtime,
        size=entry.size,
        chunks=partial(archive.chunks, entry),
    )


def _write_revision(writer: ZipWriter, name: str, revision: Revision, mtime: int) -> None:
    entry = new_entry(name, DEFLATED, size=revision.size, mode=revision.mode, mtime=mtime)
    writer.add(entry, read_chunks(revision.file))


def _local_header(entry: ZipEntry, wide: bool) -> bytes:
    name = encode(entry.name)
    extra = _zip64_extra(entry.size, entry.packed_size) if wide else b""
    fields = _shared_fields(entry, wide)
    return _LOCAL.pack(b"PK\3\4", *fields, len(name), len(extra)) + name + extra


def _central_header(entry: ZipEntry) -> bytes:
    name = encode(entry.name)
    wide = max(entry.size, entry.packed_size, entry.offset) >= ZIP64_FROM
    extra = _zip64_extra(entry.size, entry.packed_size, entry.offset) if wide else b""
    is_folder = entry.name.endswith("/")
    attributes = _DOS_FOLDER * is_folder
    if entry.mode:
        kind = S_IFDIR if is_folder else S_IFLNK if entry.is_link else S_IFREG
        attributes |= (entry.mode | kind) << 16
    fields = _shared_fields(entry, wide)
    place = (0, 0, 0, attributes, _IN_EXTRA if wide else entry.offset)
    header = _CENTRAL.pack(b"PK\1\2", fields[0], _UNIX, *fields, len(name), len(extra), *place)
    return header + name + extra


def _shared_fields(entry: ZipEntry, wide: bool) -> tuple[int, ...]:
    """The fields that local and central headers share, from "version needed" to unpacked size."""
    year, month, day, hour, minute, second, *_ = time.gmtime(
        min(max(entry.mtime, _FIRST_DOS_TIME), _LAST_DOS_TIME)
    )
    return (
        _ZIP64_VERSION if wide else _PLAIN_VERSION,
        _UTF_8_NAME if _needs_utf_8(entry.name) else 0,
        entry.method,
        hour << 11 | minute << 5 | second // 2,
        year - 1980 << 9 | month << 5 | day,
        entry.crc,
        *((_IN_EXTRA, _IN_EXTRA) if wide else (entry.packed_size, entry.size)),
    )


def _needs_utf_8(name: str) -> bool:
    """Whether to flag the name as UTF-8. Readers would refuse a flagged name that isn't valid."""
    return not name.isascii() and not any("\udc80" <= character <= "\udcff" for character in name)


def _zip64_extra(*values: int) -> bytes:
    return struct.pack(f"<HH{len(values)}Q", 1, 8 * len(values), *values)
