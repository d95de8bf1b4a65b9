"""Reads what a binary needs from the loader, and what it exports.

The tables are unpacked directly. LIEF would read the whole file, and takes four times as long.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import repeat

from tfpkg.core.errors import DamagedBinaryError
from tfpkg.core.text import decode
from tfpkg.model.binary import Dynamic, Imports, VersionNeed
from tfpkg.model.exports import HEAD, Exports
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
    imports, exports = _symbols(tables, needs, definitions)
    return Dynamic(
        soname=next(reversed(names[dt.DT_SONAME]), None),
        needed=(*names[dt.DT_NEEDED], *names[dt.DT_FILTER]),
        filtees=(*names[dt.DT_FILTER], *names[dt.DT_AUXILIARY]),
        rpath=split_search_path(names[dt.DT_RPATH]),
        runpath=split_search_path(names[dt.DT_RUNPATH]),
        imports=imports,
        exports=exports,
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


def _symbols(
    tables: Tables, needs: dict[int, VersionNeed], definitions: dict[int, str]
) -> tuple[tuple[Imports, ...], dict[str, Exports]]:
    strings, budget = tables.strings, MAX_TABLE_BYTES
    copied = tables.copied
    undefined: dict[tuple[int, bool], list[tuple[int, bytes]]] = defaultdict(list)
    defined: dict[int, dict[bytes, bytearray]] = defaultdict(lambda: defaultdict(bytearray))
    versions: Iterable[int] = memoryview(tables.symbol_versions).cast("H") or repeat(1)
    records = zip(dt.SYMBOL.iter_unpack(tables.symbols), versions, strict=False)
    for index, ((at, info, other, section, _, _), version) in enumerate(records):
        end = strings.find(0, at)
        budget -= end - at
        if budget < 0:
            raise DamagedBinaryError(f"its symbols' names pass {MAX_TABLE_BYTES >> 20} MB")
        if info >> 4 == _STB_LOCAL:
            continue
        if (
            (not section or index in copied)
            and info >> 4 != _STB_WEAK
            and index in tables.relocated
        ):
            place = tables.relocated[index]
            undefined[version & ~_NON_DEFAULT, bool(section)].append((place, strings[at:end]))
        if section and other & 3 not in _HIDDEN_VISIBILITIES:
            name = strings[at : end + 1]
            defined[version][name[:HEAD]] += name

    imports = []
    for (version, is_copied), names in sorted(undefined.items()):
        need = needs.get(version, VersionNeed("", "", False))
        in_order = tuple(decode(name) for _, name in sorted(names))
        imports.append(Imports(need.version, need.library, in_order, is_copied))
    by_key: dict[str, dict[bytes, bytearray]] = {}
    for version, groups in defined.items():
        label = definitions.get(version & ~_NON_DEFAULT, "")
        key = f"@{label}" if label and version & _NON_DEFAULT else label
        if (merged := by_key.setdefault(key, groups)) is not groups:
            for head, group in groups.items():
                merged[head] += group
    return tuple(imports), {key: Exports.of_groups(groups) for key, groups in by_key.items()}
