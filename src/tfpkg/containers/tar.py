"""Tar streams, and the containers that are one such stream.

Headers are parsed here, because the tarfile module is slower than decompression and has no limits.
"""

from __future__ import annotations

import struct
import tarfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tfpkg.containers import compression
from tfpkg.containers.base import Consumed, Rewrite
from tfpkg.core.errors import InputError
from tfpkg.core.record import plain_record
from tfpkg.core.text import decode
from tfpkg.model.members import CHUNK, Kind, Member, clean_name

BLOCK = 512
_HEADER = struct.Struct("100s8s16x12s12s8sc100s8s80x155s12x")
_END = bytes(BLOCK)
_POSIX_MAGIC = b"ustar\x0000"
_CHECKSUM, _AS_BLANKS = slice(148, 156), 8 * ord(" ")
_KINDS = {
    b"0": Kind.FILE,
    b"\0": Kind.FILE,
    b"7": Kind.FILE,
    b"S": Kind.FILE,
    b"1": Kind.HARDLINK,
    b"2": Kind.SYMLINK,
    b"5": Kind.DIRECTORY,
    b"D": Kind.DIRECTORY,  # In an incremental archive. Its data lists what the folder held.
}
_REFUSED = {b"3": "a device", b"4": "a device", b"6": "a named pipe"}
_GNU_OVERRIDES = {b"L": b"path", b"K": b"linkpath"}
_PAX, _PAX_GLOBAL, _VOLUME_LABEL = b"x", b"g", b"V"
_GNU_SPARSE = struct.Struct("386x96s?12s17x")
_GNU_SPARSE_MORE = struct.Struct("504s?7x")
_MAX_SPARSE_REGIONS = 100_000
_MAX_EXTENSION_BYTES = 32 << 10
_MAX_EXTENSIONS = 4
_MAX_PAX_RECORDS = 64
_MAX_TRAILING_BYTES = 16 << 20
_MAX_DIGITS = 20
TAR_END = bytes(2 * tarfile.BLOCKSIZE)
_TAR_TYPES = {
    Kind.FILE: tarfile.REGTYPE,
    Kind.DIRECTORY: tarfile.DIRTYPE,
    Kind.SYMLINK: tarfile.SYMTYPE,
    Kind.HARDLINK: tarfile.LNKTYPE,
}


@plain_record(kw_only=True)
class Tar:
    """A tar stream under one kind of compression."""

    name: str
    suffix: str
    magic: tuple[bytes, ...]
    """Empty for a tar without compression. Not all of those have a magic number."""
    read: Callable[[Path, Consumed], Generator[bytes]]
    compress: Callable[[Iterable[bytes]], Iterator[bytes]]
    random_access = False

    def matches(self, path: Path, head: bytes) -> bool:
        return head.startswith(self.magic) if self.magic else _is_header(head[:BLOCK])

    @contextmanager
    def open(self, path: Path, consumed: Consumed) -> Iterator[Iterable[Member]]:
        with closing(self.read(path, consumed)) as chunks:
            # Without compression, only the end mark shows that no member was cut off.
            yield walk_tar(chunks, needs_end_mark=not self.magic)

    def write(self, rewrite: Rewrite, stream: BinaryIO) -> None:
        stream.writelines(self.compress(tar_stream(rewrite.members)))

    def can_be_renamed(self, path: Path, stem: str) -> bool:
        return True


TARS = (
    # It is tried first, since it starts with a member's name, which may look like any magic number.
    Tar(
        name="plain-tar",
        suffix=".tar",
        magic=(),
        read=partial(compression.read_file, iter),
        compress=iter,
    ),
    Tar(
        name="tar",
        suffix=".tar.bz2",
        magic=(b"BZh",),
        read=compression.read_bzip2_file,
        compress=compression.bzip2,
    ),
    Tar(
        name="tar.gz",
        suffix=".tar.gz",
        magic=(b"\x1f\x8b",),
        read=partial(compression.read_file, compression.gunzip),
        compress=compression.gzip,
    ),
    Tar(
        name="tar.xz",
        suffix=".tar.xz",
        magic=(b"\xfd7zXZ",),
        read=partial(compression.read_file, compression.unxz),
        compress=compression.xz,
    ),
    Tar(
        name="tar.zst",
        suffix=".tar.zst",
        magic=(b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"),  # pzstd starts with a skippable frame.
        read=partial(compression.read_file, partial(compression.unzstd, padding=b"\0")),
        compress=compression.zstandard,
    ),
)


def walk_tar(chunks: Iterator[bytes], *, needs_end_mark: bool = False) -> Iterator[Member]:
    cursor = _Cursor(chunks)
    while header := _next_header(cursor, needs_end_mark):
        member, end = _member(*header, cursor)
        yield member
        cursor.skip_to(end + -end % BLOCK)
    cursor.drain()


def tar_stream(contents: Iterable[Member]) -> Iterator[bytes]:
    for member in contents:
        yield from tar_entry(member)
    yield TAR_END


def tar_entry(member: Member) -> Iterator[bytes]:
    """Yields one member in GNU's format, which keeps a name's bytes in any reader's locale."""
    header = tarfile.TarInfo(member.name)
    header.type, header.linkname = _TAR_TYPES[member.kind], member.link or ""
    header.mode, header.mtime, header.size = member.mode, member.mtime, member.size
    yield header.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
    yield from member.chunks()
    yield bytes(-member.size % tarfile.BLOCKSIZE)


class _Cursor:
    """Cuts a stream of chunks at the sizes that the headers give."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = b""
        self._at = 0
        self.position = 0

    def at_end(self) -> bool:
        if self._at == len(self._chunk):
            self._chunk, self._at = next(self._chunks, b""), 0
        return not self._chunk

    def until(self, end: int) -> Iterator[bytes]:
        while self.position < end:
            if self.at_end():
                raise InputError("it is truncated: its tar stream ends inside a member")
            piece = self._chunk[self._at : self._at + end - self.position]
            self._at += len(piece)
            self.position += len(piece)
            yield piece

    def read(self, size: int) -> bytes:
        at = self._at
        if at + size > len(self._chunk):
            return b"".join(self.until(self.position + size))
        self._at, self.position = at + size, self.position + size
        return self._chunk[at : at + size]

    def skip_to(self, end: int) -> None:
        if 0 <= end - self.position <= len(self._chunk) - self._at:
            self._at, self.position = self._at + end - self.position, end
            return
        for _ in self.until(end):
            pass

    def drain(self) -> None:
        """Reads to the end of the data, so that the compressed stream's checksum is verified."""
        trailing = 0
        for chunk in self._chunks:
            trailing += len(chunk)
            if trailing > _MAX_TRAILING_BYTES:
                raise InputError("its data goes on after the end of its tar stream")


def _next_header(cursor: _Cursor, needs_end_mark: bool) -> tuple[bytes, dict[bytes, bytes]] | None:
    """A member's own header, and the values that the extensions before it override."""
    overrides: dict[bytes, bytes] = {}
    for _ in range(_MAX_EXTENSIONS + 1):
        if needs_end_mark and cursor.at_end():
            raise InputError("it is truncated: its tar stream has no end mark")
        if cursor.at_end() or (block := cursor.read(BLOCK)) == _END:
            if overrides:
                raise InputError("it is truncated: its tar stream ends inside a header")
            return None
        if not _is_header(block):
            raise _malformed()
        _, _, size, _, _, flag, *_ = _HEADER.unpack(block)
        if flag in _GNU_OVERRIDES:
            overrides[_GNU_OVERRIDES[flag]] = _text(_extension(cursor, _number(size)))
        elif flag == _PAX:
            overrides |= _pax_records(_extension(cursor, _number(size)))
        elif flag in (_PAX_GLOBAL, _VOLUME_LABEL):
            _extension(cursor, _number(size))
        else:
            return block, overrides
    raise _malformed()


def _is_header(block: bytes) -> bool:
    checksum = block[_CHECKSUM]
    # Adler-32's lower half is the sum of the bytes, if they are no more than 256.
    total = (zlib.adler32(block[:256], 0) & 0xFFFF) + (zlib.adler32(block[256:], 0) & 0xFFFF)
    try:
        return len(block) == BLOCK and _number(checksum) == total - sum(checksum) + _AS_BLANKS
    except InputError:
        return False


def _member(block: bytes, overrides: dict[bytes, bytes], cursor: _Cursor) -> tuple[Member, int]:
    """The member, and the position at which its data ends."""
    short_name, mode, size, mtime, _, flag, link, magic, folder = _HEADER.unpack(block)
    name = _text(short_name)
    if magic == _POSIX_MAGIC and folder[0]:
        name = _text(folder) + b"/" + name
    name = overrides.get(b"GNU.sparse.name", overrides.get(b"path", name))
    kind = _kind(decode(name), flag)
    length = _decimal(overrides[b"size"]) if b"size" in overrides else _number(size)
    if length < 0:
        raise _malformed()
    # GNU's own list of regions comes before the data, and pax's is a part of the data.
    sparse = _gnu_regions(block, cursor) if flag == b"S" else None
    if flag == b"D":
        _extension(cursor, length)
    length = length if kind is Kind.FILE else 0
    end = cursor.position + length
    if overrides and kind is Kind.FILE:
        sparse = sparse or _pax_regions(overrides, cursor)
    target = decode(overrides.get(b"linkpath", _text(link)))
    member = Member(
        name=clean_name(decode(name)),
        kind=kind,
        mode=_number(mode) & 0o7777,
        mtime=_number(mtime) or _pax_seconds(overrides.get(b"mtime", b"")),
        size=length,
        link=target if kind is Kind.SYMLINK else clean_name(target) if flag == b"1" else None,
        chunks=partial(cursor.until, end),
    )
    return (_with_holes(member, *sparse, cursor, end) if sparse else member), end


def _gnu_regions(block: bytes, cursor: _Cursor) -> tuple[int, list[int]]:
    """A sparse file's size, and in turn the offset and the length of each region with data."""
    fields, has_more, size = _GNU_SPARSE.unpack(block)
    numbers: list[int] = []
    while True:
        numbers += [_number(field) for (field,) in struct.iter_unpack("12s", fields) if field[0]]
        if not has_more:
            return _number(size), numbers
        if not fields[0] or len(numbers) > 2 * _MAX_SPARSE_REGIONS:
            raise _bad_regions()
        fields, has_more = _GNU_SPARSE_MORE.unpack(cursor.read(BLOCK))


def _pax_regions(overrides: dict[bytes, bytes], cursor: _Cursor) -> tuple[int, list[int]] | None:
    """As `_gnu_regions`. bsdtar stores any file with a hole in this way, without being asked."""
    if b"GNU.sparse.size" in overrides:
        raise InputError("it holds a sparse file in an obsolete form; pack it without --sparse")
    if b"GNU.sparse.realsize" not in overrides:
        return None
    numbers: list[int] = []
    rest = b""
    while not numbers or len(numbers) <= 2 * numbers[0]:
        *lines, rest = (rest + cursor.read(BLOCK)).split(b"\n")
        numbers += map(_decimal, lines)
        if not lines or numbers[0] > _MAX_SPARSE_REGIONS:
            raise _bad_regions()
    return _decimal(overrides[b"GNU.sparse.realsize"]), numbers[1:]


def _with_holes(member: Member, size: int, numbers: list[int], cursor: _Cursor, end: int) -> Member:
    regions = [*zip(numbers[::2], numbers[1::2], strict=False), (size, 0)]
    edges = [0, *(edge for offset, length in regions for edge in (offset, offset + length))]
    # No hole is smaller than a block, so the limit on size also limits the regions of all members.
    is_too_fine = len(regions) > size // BLOCK + 3
    if is_too_fine or edges != sorted(edges) or cursor.position + sum(numbers[1::2]) != end:
        raise _bad_regions()

    def chunks() -> Iterator[bytes]:
        done = 0
        for offset, length in regions:
            yield from (bytes(min(CHUNK, offset - at)) for at in range(done, offset, CHUNK))
            yield from cursor.until(cursor.position + length)
            done = offset + length

    return replace(member, size=size, chunks=chunks)


def _kind(name: str, flag: bytes) -> Kind:
    if flag not in _KINDS:
        what = _REFUSED.get(flag, "of an unknown kind")
        raise InputError(f"its member {name!r} is {what}, which no package should hold")
    return Kind.DIRECTORY if flag == b"\0" and name.endswith("/") else _KINDS[flag]


def _extension(cursor: _Cursor, size: int) -> bytes:
    if not 0 <= size <= _MAX_EXTENSION_BYTES:
        raise InputError(f"a tar header is over the limit of {_MAX_EXTENSION_BYTES >> 10} KB")
    return cursor.read(size + -size % BLOCK)[:size]


def _pax_records(data: bytes) -> dict[bytes, bytes]:
    """Parses pax records. Each is "LENGTH key=value\\n", and its length counts all of that."""
    records: dict[bytes, bytes] = {}
    for _ in range(_MAX_PAX_RECORDS):
        if not data or not data[0]:
            return records
        digits = data[:_MAX_DIGITS].partition(b" ")[0]
        length = _decimal(digits)
        if not len(digits) < length <= len(data):
            break
        key, _, value = data[len(digits) + 1 : length - 1].partition(b"=")
        records[key] = value
        data = data[length:]
    raise _malformed()


def _pax_seconds(value: bytes) -> int:
    whole = value.partition(b".")[0][:_MAX_DIGITS]
    return int(whole) if whole.isdigit() else 0


def _decimal(digits: bytes) -> int:
    if not digits.isdigit() or len(digits) > _MAX_DIGITS:
        raise _malformed()
    return int(digits)


def _number(field: bytes) -> int:
    """Parses a header's number: octal text, or GNU's binary form for values that don't fit."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    if field[0] == 0xFF:
        return int.from_bytes(field, signed=True)
    try:
        return int(_text(field).strip() or b"0", 8)
    except ValueError:
        raise _malformed() from None


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _bad_regions() -> InputError:
    return InputError("it holds a sparse file whose list of holes is damaged or too long")


def _malformed() -> InputError:
    return InputError("a tar header is damaged, or what is compressed is no tar archive")
