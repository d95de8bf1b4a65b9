"""Reads what a binary needs from the loader, and what it exports.

The tables are unpacked directly. LIEF would read the whole file, and takes four times as long.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress, count, repeat

from tfpkg.core.errors import DamagedBinaryError
from tfpkg.core.text import decode
from tfpkg.model.binary import Dynamic, Imports, VersionNeed
from tfpkg.model.exports import Exports
from tfpkg.platforms.linux.elf import tables as dt
from tfpkg.platforms.linux.elf.file import (
    MAX_TABLE_BYTES,
    ElfFile,
)
from tfpkg.platforms.linux.elf.tables import Tables, read_tables

_STB_LOCAL, _STB_WEAK = 0, 2
_HIDDEN_VISIBILITIES = (1, 2)
_VER_FLG_BASE, _VER_FLG_WEAK = 1, 2
_NON_DEFAULT = 0x8000

_INFO_AT, _OTHER_AT, _SECTION_AT = 4, 5, 6
_IS_ZERO = bytes(byte == 0 for byte in range(256))
_IS_SET = bytes(byte != 0 for byte in range(256))
_IS_NOT_LOCAL = bytes(info >> 4 != _STB_LOCAL for info in range(256))
_IS_VISIBLE = bytes(other & 3 not in _HIDDEN_VISIBILITIES for other in range(256))


def read_dynamic(elf: ElfFile, tables: Tables | None = None) -> Dynamic:
    """`tables` are the file's own, if the caller has read them already."""
    if not elf.dynamic_entries:
        return Dynamic()
    tables = tables or read_tables(elf)
    names: dict[int, list[str]] = defaultdict(list)
    for tag, offset in tables.entries:
        if tag in dt.STRING_TAGS:
            names[tag].append(decode(tables.names[offset]))
    needs = {
        version.index & ~_NON_DEFAULT: VersionNeed(
            decode(tables.names[version.library]),
            decode(tables.names[version.name]),
            weak=bool(version.flags & _VER_FLG_WEAK),
        )
        for version in tables.version_needs
    }
    definitions = {
        version.index: decode(tables.names[version.name])
        for version in tables.version_definitions
        if not version.flags & _VER_FLG_BASE
    }
    versions = memoryview(tables.symbol_versions).cast("H")
    return Dynamic(
        soname=next(reversed(names[dt.DT_SONAME]), None),
        needed=(*names[dt.DT_NEEDED], *names[dt.DT_FILTER]),
        filtees=(*names[dt.DT_FILTER], *names[dt.DT_AUXILIARY]),
        rpath=split_search_path(names[dt.DT_RPATH]),
        runpath=split_search_path(names[dt.DT_RUNPATH]),
        imports=_imports(tables, versions, needs),
        exports=_exports(tables, versions, definitions),
        version_needs=tuple(needs.values()),
        version_definitions=tuple(definitions.values()),
    )


def split_search_path(values: list[str]) -> tuple[str, ...] | None:
    """The entries of an RPATH or RUNPATH, or None if the file has no such tag.

    glibc takes the last tag of a kind, and an empty one has no entries.
    """
    if not values:
        return None
    return tuple(values[-1].split(":")) if values[-1] else ()


def _imports(
    tables: Tables, versions: Sequence[int], needs: dict[int, VersionNeed]
) -> tuple[Imports, ...]:
    """The strong symbols that the loader looks up and the file lacks, in the order of look-up."""
    symbols, strings, budget = tables.symbols, tables.strings, MAX_TABLE_BYTES
    # Of the symbols that TensorFlow looks up, it defines all but a few thousand itself.
    lacking = {*compress(count(), _flags(symbols, _SECTION_AT, _IS_ZERO)), *tables.copied}
    undefined: dict[tuple[int, bool], list[str]] = defaultdict(list)
    for index in filter(lacking.__contains__, tables.relocated):
        at, info, _, section, _, _ = dt.SYMBOL.unpack_from(symbols, index * dt.SYMBOL.size)
        if info >> 4 not in (_STB_LOCAL, _STB_WEAK) and (not section or index in tables.copied):
            name = strings[at : strings.find(0, at)]
            if (budget := budget - len(name)) < 0:
                raise _too_many_names()
            version = versions[index] & ~_NON_DEFAULT if versions else 1
            undefined[version, bool(section)].append(decode(name))
    imports = []
    for (version, is_copied), names in sorted(undefined.items()):
        need = needs.get(version, VersionNeed("", "", False))
        imports.append(Imports(need.version, need.library, tuple(names), is_copied))
    return tuple(imports)


def _exports(
    tables: Tables, versions: Sequence[int], definitions: dict[int, str]
) -> dict[str, Exports]:
    starts = memoryview(tables.symbols).cast("I")[:: dt.SYMBOL.size // 4]
    rows = zip(starts, versions or repeat(1), strict=False)
    by_version: dict[int, list[int]] = defaultdict(list)
    for at, version in compress(rows, _exported(tables.symbols)):
        by_version[version].append(at)
    by_key: dict[str, list[bytes]] = defaultdict(list)
    strings, find, budget = tables.strings, tables.strings.find, MAX_TABLE_BYTES
    for version, places in by_version.items():
        label = definitions.get(version & ~_NON_DEFAULT, "")
        names = by_key[f"@{label}" if label and version & _NON_DEFAULT else label]
        # Symbols are in the order of their hashes, and jumping about in 44 MB of names is slow.
        for at in sorted(places):
            end = find(0, at)
            if (budget := budget - (end - at + 1)) < 0:
                raise _too_many_names()
            names.append(strings[at:end])
    return {key: Exports.of(names) for key, names in by_key.items()}


def _exported(symbols: bytes) -> bytes:
    """For each symbol, 1 if it is defined, global or weak, and visible; else 0.

    Each column is held as one large number, so that all the rows are judged in one step.
    """
    low, high = (int.from_bytes(_flags(symbols, _SECTION_AT + i, _IS_SET)) for i in (0, 1))
    is_shared = int.from_bytes(_flags(symbols, _INFO_AT, _IS_NOT_LOCAL))
    is_visible = int.from_bytes(_flags(symbols, _OTHER_AT, _IS_VISIBLE))
    return ((low | high) & is_shared & is_visible).to_bytes(len(symbols) // dt.SYMBOL.size)


def _flags(symbols: bytes, column: int, test: bytes) -> bytes:
    """The result of a test, which is a table of 256 answers, for one byte of each symbol."""
    return symbols[column :: dt.SYMBOL.size].translate(test)


def _too_many_names() -> DamagedBinaryError:
    return DamagedBinaryError(f"its symbols' names pass {MAX_TABLE_BYTES >> 20} MB")
