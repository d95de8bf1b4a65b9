"""The file that holds one cached record.

A line with the checksum of the rest; a line of JSON with the record and the sizes of its blobs;
then those blobs. A record is written as a list of its fields, by their type hints. Large blobs are
mapped, so that only the pages that are searched take memory.
"""

from __future__ import annotations

import dataclasses
import io
import json
import mmap
from collections.abc import Callable
from enum import Enum
from functools import cache
from itertools import accumulate, pairwise
from types import NoneType, UnionType
from typing import Any, BinaryIO, TypeVar, cast, get_args, get_origin, get_type_hints

from isal.isal_zlib import crc32

T = TypeVar("T")
Blob = bytes | bytearray | memoryview
"""A field of this type comes back as a view of the file."""

_CHECKSUM_LINE = b"tfpkg %08x\n"
_CHUNK = 1 << 18
_MAPPED_FROM = 4 << 20
"""Each map keeps a file descriptor open, so smaller entries are read."""

_Convert = Callable[[Any, Any], Any]
"""Converts a value to or from JSON. Its second argument is the table of blobs."""


def write_entry(stream: BinaryIO, value: T, kind: type[T]) -> None:
    table: dict[int, tuple[int, Blob]] = {}
    record = _converter(cast(Any, kind), True)(value, table)
    blobs = [blob for _, blob in table.values()]
    line = json.dumps([record, [len(blob) for blob in blobs]], separators=(",", ":"))
    pieces = [line.encode(), b"\n", *blobs]
    checksum = 0
    for piece in pieces:
        checksum = crc32(piece, checksum)
    stream.writelines([_CHECKSUM_LINE % checksum, *pieces])


def read_entry(stream: BinaryIO, kind: type[T]) -> T | None:
    """The record that `write_entry` wrote, or None if the file is damaged."""
    expected = stream.readline(len(_CHECKSUM_LINE % 0))
    line = stream.readline()
    checksum, start = crc32(line), stream.tell()
    while chunk := stream.read(_CHUNK):
        checksum = crc32(chunk, checksum)
    if expected != _CHECKSUM_LINE % checksum:
        return None
    try:
        record, sizes = json.loads(line)
        data = _from_offset(stream, start)
        blobs = [data[at:end] for at, end in pairwise(accumulate(sizes, initial=0))]
        return cast(T, _converter(cast(Any, kind), False)(record, blobs))
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        return None


def _from_offset(stream: BinaryIO, start: int) -> memoryview:
    """An entry is replaced by renaming and never rewritten, so its map stays valid."""
    if stream.tell() - start >= _MAPPED_FROM and not isinstance(stream, io.BytesIO):
        return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))[start:]
    stream.seek(start)
    return memoryview(stream.read())


@cache
def _converter(kind: Any, encoding: bool) -> _Convert:
    if kind == Blob:
        return _store_blob if encoding else lambda index, table: table[index]
    if kind in (str, int, bool, float):
        return _unchanged
    if isinstance(kind, type) and issubclass(kind, Enum):
        return (lambda value, _: value.value) if encoding else (lambda data, _: kind(data))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _record_converter(kind, encoding)
    return _container_converter(kind, encoding)


def _container_converter(kind: Any, encoding: bool) -> _Convert:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType and len(arguments) == 2 and arguments[1] is NoneType:
        if (present := _converter(arguments[0], encoding)) is _unchanged:
            return _unchanged
        return lambda value, table: None if value is None else present(value, table)
    if origin is dict and arguments[0] is str:
        if (each := _converter(arguments[1], encoding)) is _unchanged:
            return _unchanged
        return lambda items, table: {key: each(value, table) for key, value in items.items()}
    if origin is tuple and arguments in ((str, ...), (int, ...)):
        return lambda values, _: tuple(values)
    if origin is tuple and arguments[-1] is ...:
        each = _converter(arguments[0], encoding)
        return lambda values, table: tuple([each(value, table) for value in values])
    if origin is tuple:
        parts = [_converter(argument, encoding) for argument in arguments]
        return lambda values, table: tuple(p(v, table) for p, v in zip(parts, values, strict=True))
    raise NotImplementedError(f"a cached record can't hold {kind}")


def _record_converter(kind: Any, encoding: bool) -> _Convert:
    """A package has thousands of records, so only the fields that need it are converted."""
    hints, names = get_type_hints(kind), [field.name for field in dataclasses.fields(kind)]
    converters = enumerate(_converter(hints[name], encoding) for name in names)
    nested = [(index, each) for index, each in converters if each is not _unchanged]

    def convert(values: list[Any], table: Any) -> list[Any]:
        for index, each in nested:
            if values[index] is not None:
                values[index] = each(values[index], table)
        return values

    if encoding:
        return lambda value, table: convert([getattr(value, name) for name in names], table)
    if kind.__match_args__ == tuple(names):
        return lambda data, table: kind(*convert(data, table))
    return lambda data, table: kind(**dict(zip(names, convert(data, table), strict=True)))


def _unchanged(value: Any, _: Any) -> Any:
    return value


def _store_blob(blob: Blob, table: dict[int, tuple[int, Blob]]) -> int:
    """Identical binaries share their blobs, which are stored once."""
    return table.setdefault(id(blob), (len(table), blob))[0]
