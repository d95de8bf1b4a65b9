"""Reads the symbols that dyld must find for a slice, from its chained fixups or its bind opcodes.

Weak imports are left out, since they may stay undefined. So is the table of weak binds: it only
lets another image's definition replace one that has been found already.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import chain

from tfpkg.core.errors import DamagedBinaryError
from tfpkg.model.macho import WEAK_LOOKUP
from tfpkg.platforms.macos.macho.file import (
    LC_DYLD_CHAINED_FIXUPS,
    LC_DYLD_INFO,
    LC_DYLD_INFO_ONLY,
    MAX_TABLE_BYTES,
    MachImage,
)
from tfpkg.platforms.macos.macho.numbers import read_uleb
from tfpkg.platforms.macos.macho.symbol_table import undefined_symbols

Import = tuple[int, bytes]
"""An ordinal and a name."""

_MAX_IMPORTS = 1_000_000
_FIXUPS_HEADER = struct.Struct("<7I")
# For each format of a chained import: its layout, and the bits of its ordinal and before its name.
_IMPORT_FORMATS = {
    1: (struct.Struct("<I"), 8, 9),
    2: (struct.Struct("<I4x"), 8, 9),
    3: (struct.Struct("<Q8x"), 16, 32),
}

# A bind opcode is the upper half of a byte. The lower half is a small operand.
_DONE, _SET_ORDINAL, _SET_LARGE_ORDINAL, _SET_SPECIAL_ORDINAL, _SET_SYMBOL = range(5)
_BINDING_OPCODES = range(0x9, 0xD)
_THREADED = 0xD
_NUMBERS_AFTER = (0, 0, 1, 0, 0, 0, 1, 1, 1, 0, 1, 0, 2, 0)
"""How many numbers follow each opcode."""
_IS_WEAK_IMPORT = 0x1


def read_imports(image: MachImage) -> list[Import]:
    """Each import once, in the order that dyld binds them."""
    found: dict[Import, None] = {}
    last_ordinal = len(image.dylibs)
    for ordinal, name in _imports(image):
        if not WEAK_LOOKUP <= ordinal <= last_ordinal:
            raise DamagedBinaryError(f"an import names library {ordinal} of {last_ordinal}")
        found[ordinal, name] = None
        if len(found) > _MAX_IMPORTS:
            raise DamagedBinaryError(f"it is over the limit of {_MAX_IMPORTS:,} imports")
    return list(found)


def _imports(image: MachImage) -> Iterator[Import]:
    if command := image.command(LC_DYLD_CHAINED_FIXUPS):
        offset, size = command.numbers(2)
        return chained_imports(image.read(offset, size, "the table of chained fixups"))
    if command := image.command(LC_DYLD_INFO, LC_DYLD_INFO_ONLY):
        _, _, offset, size, _, _, lazy_offset, lazy_size = command.numbers(8)
        return chain(
            opcode_imports(image.read(offset, size, "the table of binds"), is_lazy=False),
            opcode_imports(image.read(lazy_offset, lazy_size, "the lazy binds"), is_lazy=True),
        )
    return undefined_symbols(image)


def chained_imports(table: bytes) -> Iterator[Import]:
    if len(table) < _FIXUPS_HEADER.size:
        raise DamagedBinaryError("its chained fixups are cut short")
    version, _, start, names, count, form, is_compressed = _FIXUPS_HEADER.unpack_from(table)
    if version or is_compressed or form not in _IMPORT_FORMATS:
        raise DamagedBinaryError("its chained fixups have a format that dyld doesn't know")
    layout, ordinal_bits, name_shift = _IMPORT_FORMATS[form]
    entries = table[start : start + count * layout.size]
    if len(entries) != count * layout.size:
        raise DamagedBinaryError("its chained imports lie outside their table")
    limit, budget = 1 << ordinal_bits, MAX_TABLE_BYTES
    for (entry,) in layout.iter_unpack(entries):
        ordinal, at = entry % limit, names + (entry >> name_shift)
        end = table.find(0, at)
        if end < 0:
            raise DamagedBinaryError("an import's name lies outside their table")
        budget -= end - at
        if budget < 0:
            raise DamagedBinaryError(f"its imports' names pass {MAX_TABLE_BYTES >> 20} MB")
        if not entry >> ordinal_bits & _IS_WEAK_IMPORT:
            # The last few values stand for the negative ordinals.
            yield ordinal - limit if ordinal > limit - 16 else ordinal, table[at:end]


def opcode_imports(table: bytes, *, is_lazy: bool) -> Iterator[Import]:
    """Runs the opcodes, and ignores the addresses that they would write to."""
    at = ordinal = 0
    name, is_weak, is_new = None, False, False
    try:
        while at < len(table):
            opcode, operand = divmod(table[at], 16)
            at += 1
            if opcode == _DONE and not is_lazy:  # Each lazy bind ends with one.
                return
            if opcode > _THREADED:
                raise DamagedBinaryError(f"its binds have the unknown opcode {opcode << 4:#x}")
            number = 0
            for _ in range(_NUMBERS_AFTER[opcode] + (opcode == _THREADED and not operand)):
                number, at = read_uleb(table, at)
            if opcode == _SET_SYMBOL:
                end = table.index(0, at)
                name, is_weak, at = table[at:end], bool(operand & _IS_WEAK_IMPORT), end + 1
                is_new = True
            elif opcode in (_SET_ORDINAL, _SET_LARGE_ORDINAL):
                ordinal, is_new = operand if opcode == _SET_ORDINAL else number, True
            elif opcode == _SET_SPECIAL_ORDINAL:
                ordinal, is_new = operand and operand - 16, True
            elif opcode in _BINDING_OPCODES:
                if name is None:
                    raise DamagedBinaryError("one of its binds has no symbol")
                if is_new and not is_weak:
                    yield ordinal, name
                is_new = False
    except (IndexError, ValueError):
        raise DamagedBinaryError("its binds are cut short") from None
