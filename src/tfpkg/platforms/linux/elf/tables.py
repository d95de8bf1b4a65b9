"""Finds an ELF file's dynamic tables, and makes sure that they are whole."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, KeysView
from itertools import compress, islice

from tfpkg.core.errors import DamagedBinaryError
from tfpkg.core.record import plain_record
from tfpkg.platforms.linux.elf.file import ET_EXEC, PAGE, PT_INTERP, ElfFile

DT_NEEDED, DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ = 1, 2, 4, 5, 6, 7, 8
DT_STRSZ, DT_SONAME, DT_RPATH, DT_JMPREL, DT_RUNPATH = 10, 14, 15, 23, 29
DT_GNU_HASH, DT_VERSYM, DT_RELACOUNT, DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9, 0x6FFFFFFB
DT_VERDEF, DT_VERDEFNUM, DT_VERNEED, DT_VERNEEDNUM = 0x6FFFFFFC, 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
DT_AUXILIARY, DT_FILTER = 0x7FFFFFFD, 0x7FFFFFFF
LIBRARY_TAGS = frozenset({DT_NEEDED, DT_AUXILIARY, DT_FILTER})
STRING_TAGS = LIBRARY_TAGS | {DT_SONAME, DT_RPATH, DT_RUNPATH}

SYMBOL = struct.Struct("<IBBHQQ")
MAX_SYMBOLS = 2_000_000
MAX_VERSIONS = 4096
MAX_NEEDED = 4096
MAX_ENTRY_BYTES = 1 << 20
"""The limit on all names in the dynamic and version tables. Bazel's RPATHs reach 100 KB."""

_RELOCATION_SIZE = 24
_RELOCATIONS_AT_ONCE = 1 << 17
_COPY_RELOCATIONS = {"x86_64": 5, "aarch64": 1024}
_INITIAL_EXEC_RELOCATIONS = {"x86_64": 18, "aarch64": 1030}
_MAX_HASH_CHAIN = 1 << 18
_VERNEED, _VERNAUX = struct.Struct("<HHIII"), struct.Struct("<IHHII")
_VERDEF, _VERDAUX = struct.Struct("<HHHHIII"), struct.Struct("<II")


@plain_record
class SymbolVersion:
    """A version that a file needs or defines. Its names are offsets in the string table."""

    index: int
    flags: int
    name: int
    library: int = 0
    """For a needed version, the library that should define it."""
    parents: tuple[int, ...] = ()
    """For a defined version, the versions that it succeeds."""

    @property
    def strings(self) -> tuple[int, ...]:
        return self.name, self.library, *self.parents


@plain_record(kw_only=True)
class Tables:
    entries: tuple[tuple[int, int], ...]
    strings: bytes
    names: dict[int, bytes]
    """By offset, the strings that the dynamic entries and the version tables refer to."""
    symbols: bytes
    symbol_versions: bytes
    version_needs: tuple[SymbolVersion, ...]
    version_definitions: tuple[SymbolVersion, ...]
    relocated: KeysView[int]
    """The indices of the relocated symbols, in the order of look-up. No others are looked up."""
    copied: frozenset[int]
    """The symbols of copy relocations: a program defines them, but fills them from a library."""
    initial_exec: frozenset[int]
    """The thread-local symbols that must lie in static TLS. 0 stands for the private ones."""


def read_tables(elf: ElfFile) -> Tables:
    tags = dict(elf.dynamic_entries)
    if not {DT_STRTAB, DT_SYMTAB} <= tags.keys():
        raise DamagedBinaryError("its dynamic table lacks the string or symbol table")
    names = [value for tag, value in elf.dynamic_entries if tag in STRING_TAGS]
    if len(names) > MAX_NEEDED:
        raise DamagedBinaryError(f"it needs more libraries than the limit of {MAX_NEEDED:,}")
    needs = _version_table(elf, tags, DT_VERNEED)
    definitions = _version_table(elf, tags, DT_VERDEF)
    names += (name for version in (*needs, *definitions) for name in version.strings)

    relocated, copied, initial_exec = _relocated_symbols(elf, tags)
    if (last := max(relocated, default=0)) > MAX_SYMBOLS:
        raise _no_such_symbol()
    count = max(_hashed_symbol_count(elf, tags), last + 1)
    if count > MAX_SYMBOLS:
        raise DamagedBinaryError(f"it has more symbols than the limit of {MAX_SYMBOLS:,}")
    versions = b""
    if DT_VERSYM in tags:
        versions = elf.read_address(tags[DT_VERSYM], 2 * count, "the symbol version table")
    symbols = elf.read_address(tags[DT_SYMTAB], SYMBOL.size * count, "the symbol table")
    last_name = max(max(names, default=0), max(memoryview(symbols).cast("I")[::6]))
    strings = _string_table(elf, tags, last_name)
    return Tables(
        entries=elf.dynamic_entries,
        strings=strings,
        names=dict(zip(names, _names_at(strings, names), strict=True)),
        symbols=symbols,
        symbol_versions=versions,
        version_needs=needs,
        version_definitions=definitions,
        relocated=relocated,
        copied=copied,
        initial_exec=initial_exec,
    )


def string_at(elf: ElfFile, address: int) -> bytes:
    text = b""
    while len(text) <= MAX_ENTRY_BYTES:
        at = address + len(text)
        left = elf.bytes_after(at) if elf.offset_of(at) is not None else PAGE - at % PAGE
        part, end, _ = elf.read_address(at, min(left, 256), "a name").partition(b"\0")
        text += part
        if end:
            return text
    raise DamagedBinaryError("its string table has no end")


def _string_table(elf: ElfFile, tags: dict[int, int], last_name: int) -> bytes:
    """The loader ignores the table's stated size, so the names in use may reach further."""
    address = tags[DT_STRTAB]
    used = last_name + len(string_at(elf, address + last_name)) + 1
    stated = tags.get(DT_STRSZ, 0)
    is_plausible = used < stated and elf.offset_of(address + stated - 1) is not None
    return elf.read_address(address, stated if is_plausible else used, "the string table")


def _names_at(strings: bytes, offsets: list[int]) -> Iterator[bytes]:
    total = 0
    for offset in offsets:
        name = strings[offset : strings.index(0, offset)]
        total += len(name)
        if total > MAX_ENTRY_BYTES:
            raise DamagedBinaryError(f"its library names pass {MAX_ENTRY_BYTES >> 20} MB")
        yield name


def _version_table(elf: ElfFile, tags: dict[int, int], tag: int) -> tuple[SymbolVersion, ...]:
    if tag not in tags:
        return ()
    walk = _needed_versions if tag == DT_VERNEED else _defined_versions
    versions, records = [], 0
    for version in walk(elf, tags[tag]):
        records += 1 + len(version.parents)
        if records > MAX_VERSIONS:
            raise DamagedBinaryError(f"it has more versions than the limit of {MAX_VERSIONS:,}")
        versions.append(version)
    return tuple(versions)


def _needed_versions(elf: ElfFile, address: int) -> Iterator[SymbolVersion]:
    for at, (revision, _, library, first, _) in _chain(elf, _VERNEED, address):
        if revision != 1:
            raise DamagedBinaryError("its table of needed versions is malformed")
        for _, (_, flags, index, name, _) in _chain(elf, _VERNAUX, at + first):
            yield SymbolVersion(index, flags, name, library)


def _defined_versions(elf: ElfFile, address: int) -> Iterator[SymbolVersion]:
    for at, (revision, flags, index, count, _, first, _) in _chain(elf, _VERDEF, address):
        if revision != 1:
            raise DamagedBinaryError("its table of defined versions is malformed")
        records = islice(_chain(elf, _VERDAUX, at + first), max(count, 1))
        name, *parents = (fields[0] for _, fields in records)
        yield SymbolVersion(index, flags, name, parents=tuple(parents))


def _chain(elf: ElfFile, record: struct.Struct, at: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Walks a linked list in which each record's last field is the distance to the next.

    Like the loader, it stops at a distance of 0 and pays no heed to the stated count.
    """
    while True:
        fields = record.unpack(elf.read_address(at, record.size, "a version table"))
        yield at, fields
        if not fields[-1]:
            return
        at += fields[-1]


def _relocated_symbols(
    elf: ElfFile, tags: dict[int, int]
) -> tuple[KeysView[int], frozenset[int], frozenset[int]]:
    indices: dict[int, None] = {}
    copied: set[int] = set()
    initial_exec: set[int] = set()
    is_program = elf.type == ET_EXEC or elf.segment(PT_INTERP) is not None
    copy = _COPY_RELOCATIONS.get(elf.machine) if is_program else None
    for address_tag, size_tag in ((DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)):
        total = tags.get(size_tag, 0) // _RELOCATION_SIZE
        if not total:
            continue
        if address_tag not in tags:
            raise DamagedBinaryError("its dynamic table lacks a relocation table")
        # Relative relocations come first and name no symbol.
        first = tags.get(DT_RELACOUNT, 0) if address_tag == DT_RELA else 0
        for start in range(first, total, _RELOCATIONS_AT_ONCE):
            size = min(_RELOCATIONS_AT_ONCE, total - start) * _RELOCATION_SIZE
            address = tags[address_tag] + start * _RELOCATION_SIZE
            chunk = elf.read_address(address, size, "a relocation table")
            indices.update(dict.fromkeys(memoryview(chunk).cast("I")[3::6]))
            copied.update(_symbols_of_kind(chunk, copy))
            initial_exec.update(_symbols_of_kind(chunk, _INITIAL_EXEC_RELOCATIONS.get(elf.machine)))
            if len(indices) > MAX_SYMBOLS:
                raise _no_such_symbol()
    return indices.keys(), frozenset(copied), frozenset(initial_exec)


def _no_such_symbol() -> DamagedBinaryError:
    return DamagedBinaryError("a relocation names a symbol that doesn't exist")


def _symbols_of_kind(relocations: bytes, kind: int | None) -> Iterable[int]:
    # These kinds are rare, and one byte of each row is enough to rule them out.
    if kind is None or kind & 0xFF not in relocations[8::_RELOCATION_SIZE]:
        return ()
    words = memoryview(relocations).cast("I")
    return compress(words[3::6], map(kind.__eq__, words[2::6]))


def _hashed_symbol_count(elf: ElfFile, tags: dict[int, int]) -> int:
    """Counts the symbols by the hash table, since the symbol table has no stated length."""
    if DT_GNU_HASH in tags:
        return _gnu_hashed_symbol_count(elf, tags[DT_GNU_HASH])
    if DT_HASH in tags:
        return int.from_bytes(elf.read_address(tags[DT_HASH], 8, "the hash table")[4:], "little")
    return 0


def _gnu_hashed_symbol_count(elf: ElfFile, address: int) -> int:
    header = elf.read_address(address, 16, "the hash table")
    bucket_count, first_hashed, bloom_words, _ = struct.unpack("<4I", header)
    if not bucket_count:
        return 0
    buckets = address + 16 + 8 * bloom_words
    last: int = max(
        memoryview(elf.read_address(buckets, 4 * bucket_count, "the hash table")).cast("I")
    )
    if not last:
        return 0
    if last < first_hashed:
        raise DamagedBinaryError("its hash table is malformed")
    chain = buckets + 4 * (bucket_count + last - first_hashed)
    for step in range(_MAX_HASH_CHAIN):
        if elf.read_address(chain + 4 * step, 4, "the hash table")[0] & 1:
            return last + step + 1
    raise DamagedBinaryError("its hash table has no end")
