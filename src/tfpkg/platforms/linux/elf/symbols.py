"""Looks up a few dynamic symbols, without unpacking a table that may have 200,000."""

from __future__ import annotations

from itertools import compress, count

import stringzilla

from tfpkg.core.record import plain_record
from tfpkg.core.text import decode, encode
from tfpkg.platforms.linux.elf.tables import SYMBOL, Tables

_LONGEST_NAME = 1024
_MAX_MATCHES = 20_000


@plain_record
class Symbol:
    name: str
    address: int | None
    """None for an import."""
    is_looked_up: bool
    """Whether the loader searches for it, so that another library's definition can win."""


def symbol_at(tables: Tables, index: int) -> Symbol:
    start, _, _, section, value, _ = SYMBOL.unpack_from(tables.symbols, index * SYMBOL.size)
    name = tables.strings[start : start + _LONGEST_NAME].partition(b"\0")[0]
    return Symbol(decode(name), value if section else None, index in tables.relocated)


def symbols_starting(tables: Tables, *prefixes: str) -> list[Symbol]:
    strings, starts = stringzilla.Str(tables.strings), set[int]()
    for prefix in map(encode, prefixes):
        at = -1
        while len(starts) < _MAX_MATCHES and (at := strings.find(prefix, at + 1)) >= 0:
            starts.add(at)
    if not starts:
        return []
    names = memoryview(tables.symbols).cast("I")[:: SYMBOL.size // 4]
    return [symbol_at(tables, i) for i in compress(count(), map(starts.__contains__, names))]
