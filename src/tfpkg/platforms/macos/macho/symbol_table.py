"""Reads the symbol table, which dyld uses only for a file that is built for macOS before 10.6."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from tfpkg.core.errors import DamagedBinaryError
from tfpkg.model.macho import FLAT_LOOKUP, MAIN_EXECUTABLE
from tfpkg.platforms.macos.macho.file import LC_SYMTAB, MAX_TABLE_BYTES, MH_TWOLEVEL, MachImage

_SYMBOL = struct.Struct("<IBBHQ")
# The types of external symbols that are neither private nor for a debugger.
_UNDEFINED, _ABSOLUTE, _IN_SECTION = 0x01, 0x03, 0x0F
_IS_WEAK_IMPORT = 0x40
_SPECIAL_ORDINALS = {0xFE: FLAT_LOOKUP, 0xFF: MAIN_EXECUTABLE}


def defined_symbols(image: MachImage) -> Iterator[bytes]:
    return (name for name, _ in _symbols(image, _ABSOLUTE, _IN_SECTION))


def undefined_symbols(image: MachImage) -> Iterator[tuple[int, bytes]]:
    """The ordinal and name of each import that isn't weak."""
    for name, description in _symbols(image, _UNDEFINED):
        ordinal = description >> 8 if image.flags & MH_TWOLEVEL else FLAT_LOOKUP
        if not description & _IS_WEAK_IMPORT:
            yield _SPECIAL_ORDINALS.get(ordinal, ordinal), name


def _symbols(image: MachImage, *types: int) -> Iterator[tuple[bytes, int]]:
    command = image.command(LC_SYMTAB)
    offset, count, names_offset, names_size = command.numbers(4) if command else (0, 0, 0, 0)
    table = image.read(offset, count * _SYMBOL.size, "the symbol table")
    names = image.read(names_offset, names_size, "the table of symbol names")
    budget = MAX_TABLE_BYTES
    for at, kind, _, description, _ in _SYMBOL.iter_unpack(table):
        if kind in types:
            end = names.find(0, at)
            if end < 0:
                raise DamagedBinaryError("a symbol's name lies outside their table")
            budget -= end - at
            if budget < 0:
                raise DamagedBinaryError(f"its symbols' names pass {MAX_TABLE_BYTES >> 20} MB")
            yield names[at:end], description
