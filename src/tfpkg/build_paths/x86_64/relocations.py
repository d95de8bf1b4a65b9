"""The references of an x86-64 binary that aren't in its code: relocations, symbols and tables."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import compress

from tfpkg.build_paths.scan.runs import string_at
from tfpkg.build_paths.x86_64.functions import Functions
from tfpkg.build_paths.x86_64.references import Spans, candidates, offsets_into
from tfpkg.build_paths.x86_64.values import Reference
from tfpkg.platforms.linux.elf import tables as dt
from tfpkg.platforms.linux.elf.file import ET_EXEC, PT_INTERP, ElfFile
from tfpkg.platforms.linux.elf.pointers import DT_RELR, packed_slots

_R_64, _R_COPY, _R_GLOB_DAT, _R_JUMP_SLOT, _R_RELATIVE = 1, 5, 6, 7, 8
_NOT_DATA = (2, 6, 10)  # STT_FUNC, STT_TLS and STT_GNU_IFUNC.
_NO_PLAIN_ADDRESS = _NOT_DATA[1:]
_RELA = struct.Struct("<QIIq")
_ADDEND_AT = 16
_ROWS_AT_ONCE = 1 << 16
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)
"""A PLT entry: perhaps endbr64, then a jump through a slot."""
_LONGEST_TABLE = 1024
_LONGEST_FUNCTION = 64 << 10
_TEXT = re.compile(rb"[\t\n -~\x80-\xf4]*")
_LOADS_AN_OFFSET = re.compile(rb"[\x48-\x4f]\x63[%s]" % re.escape(bytes(range(4, 192, 8))))
"""movslq displacement(base, index), register"""


class Relocations:
    def __init__(self, elf: ElfFile) -> None:
        self._elf = elf
        self._tags = dict(elf.dynamic_entries)

    def slots(self, targets: Spans) -> dict[int, Reference]:
        """The words that will point into `targets`. A symbol's Reference has size 0."""
        found = {}
        low, high = targets.ranges[0].start, targets.ranges[-1].stop
        exported = {index: span.start for index, span in self.exports(targets).items()}
        for row, (slot, kind, symbol, addend) in self._rows():
            if kind == _R_RELATIVE:
                if low <= addend < high and addend in targets:
                    found[slot] = Reference(addend, row + _ADDEND_AT, 8)
            elif symbol in exported and kind in (_R_64, _R_GLOB_DAT):
                found[slot] = Reference(exported[symbol] + addend, row, 0)
        for slot, word in self._words_without_addend(low, high):
            if word in targets:
                found[slot] = Reference(word, slot, 8)
        return found

    def exports(self, targets: Spans) -> dict[int, range]:
        """By symbol index, the objects in `targets` that other binaries can name."""
        symbols = dt.SYMBOL.iter_unpack(self._tables.symbols if self._tables else b"")
        return {
            index: range(value, value + size)
            for index, (_, info, _, section, value, size) in enumerate(symbols)
            if section
            and info & 15 not in _NOT_DATA
            and size
            and targets.meets(value, value + size)
        }

    def public(self, targets: Spans) -> list[range]:
        """What is read from outside: exported objects, and the interpreter's name."""
        spans = list(self.exports(targets).values())
        if segment := self._elf.segment(PT_INTERP):
            spans.append(range(segment.address, segment.address + segment.size))
        return spans

    @cached_property
    def pointers(self) -> dict[int, int]:
        """Every word that will hold an address in this binary, with that address."""
        found = dict(self._words_without_addend(self._elf.loads[0].address, self._image_end))
        for _, (slot, kind, symbol, addend) in self._rows():
            if kind == _R_RELATIVE:
                found[slot] = addend
            elif kind in (_R_64, _R_GLOB_DAT, _R_JUMP_SLOT) and symbol in self._defined:
                found[slot] = self._defined[symbol].start + addend
            else:
                found.pop(slot, None)
        return found

    @cached_property
    def named_pointers(self) -> dict[int, bytes]:
        """Every word of data that will hold a symbol's address, with that symbol's name."""
        return {slot: self._name(symbol) for slot, symbol in self._symbols_of(_R_64).items()}

    def exported(self, address: int) -> range | None:
        """The exported function or object at an address."""
        return next((span for span in self._defined.values() if address in span), None)

    def imported_names(self) -> set[bytes]:
        return {self._name(symbol) for symbol in self._imports.values()}

    def is_import(self, slot: int) -> bool:
        return slot in self._imports

    def slot_behind(self, callee: int) -> int:
        """The slot that a PLT entry jumps through. Any other address is returned as it is."""
        offset = self._elf.offset_of(callee)
        if offset is None or offset >= self._elf.size:
            return callee
        stub = _STUB.match(self._elf.read(offset, min(16, self._elf.size - offset)))
        return callee + stub.end() + _signed(stub[1]) if stub else callee

    def function_name(self, callee: int) -> bytes:
        """The name of the import that a call reaches through this PLT entry or slot, if any."""
        symbol = self._copied.get(callee) or self._imports.get(self.slot_behind(callee), 0)
        return self._name(symbol)

    def _name(self, symbol: int) -> bytes:
        if self._tables is None:
            return b""
        at = symbol * dt.SYMBOL.size
        start = int.from_bytes(self._tables.symbols[at : at + 4], "little")
        return self._tables.strings[start : start + 256].partition(b"\0")[0]

    @cached_property
    def _tables(self) -> dt.Tables | None:
        return dt.read_tables(self._elf) if self._tags else None

    @cached_property
    def _defined(self) -> dict[int, range]:
        symbols = dt.SYMBOL.iter_unpack(self._tables.symbols if self._tables else b"")
        return {
            index: range(value, value + size)
            for index, (_, info, _, section, value, size) in enumerate(symbols)
            if section and info & 15 not in _NO_PLAIN_ADDRESS
        }

    @property
    def _image_end(self) -> int:
        return max(segment.address + segment.memory_size for segment in self._elf.loads)

    @cached_property
    def _copied(self) -> dict[int, int]:
        """A program holds its own copies of imported objects, such as stderr."""
        return self._symbols_of(_R_COPY)

    @cached_property
    def _imports(self) -> dict[int, int]:
        return self._symbols_of(_R_GLOB_DAT, _R_JUMP_SLOT)

    def _symbols_of(self, *kinds: int) -> dict[int, int]:
        """The slots of these kinds, with their symbols. Other rows are passed over in bulk."""
        found: dict[int, int] = {}
        for _, table in self._row_chunks():
            slots, words = memoryview(table).cast("Q")[::3], memoryview(table).cast("I")
            is_wanted = bytes(map(kinds.__contains__, words[2::6]))
            found.update(
                zip(compress(slots, is_wanted), compress(words[3::6], is_wanted), strict=True)
            )
        return found

    def _rows(self) -> Iterator[tuple[int, tuple[int, int, int, int]]]:
        for address, table in self._row_chunks():
            addresses = range(address, address + len(table), _RELA.size)
            yield from zip(addresses, _RELA.iter_unpack(table), strict=True)

    def _row_chunks(self) -> Iterator[tuple[int, bytes]]:
        for table, size in ((dt.DT_RELA, dt.DT_RELASZ), (dt.DT_JMPREL, dt.DT_PLTRELSZ)):
            total = self._tags.get(size, 0) // _RELA.size if table in self._tags else 0
            for first in range(0, total, _ROWS_AT_ONCE):
                address = self._tags[table] + first * _RELA.size
                length = min(_ROWS_AT_ONCE, total - first) * _RELA.size
                yield address, self._elf.read_address(address, length)

    def _words_without_addend(self, low: int, high: int) -> Iterator[tuple[int, int]]:
        """(slot, address) of pointers that are stored as they are: packed ones, or an ET_EXEC's."""
        is_fixed = self._elf.type == ET_EXEC
        if not is_fixed and DT_RELR not in self._tags:
            return
        found = dict(self._words_between(low, high))
        for slot in found if is_fixed else packed_slots(self._elf):
            if slot in found:
                yield slot, found[slot]

    def _words_between(self, low: int, high: int) -> Iterator[tuple[int, int]]:
        for offset, size in self._elf.data_ranges:
            skip = min(-offset % 8, size)
            for start, chunk in self._elf.chunks(offset + skip, (size - skip) // 8 * 8):
                if (address := self._elf.address_of(start)) is not None:
                    words = enumerate(memoryview(chunk).cast("Q"))
                    yield from ((address + 8 * i, word) for i, word in words if low <= word < high)


def offset_table_entries(elf: ElfFile, functions: Functions, targets: Spans) -> set[Reference]:
    """clang stores an array of strings as 32-bit offsets from itself, with no relocation."""
    entries: dict[int, list[Reference]] = {}
    # A run of small numbers looks like thousands of tables, each with hundreds of entries.
    is_text = cache(
        lambda at: elf.offset_of(at) is not None and _TEXT.fullmatch(string_at(elf, at))
    )
    end_of = cache(lambda table: _end_of_table(elf, table, is_text))
    for site in offsets_into(elf, targets, _LONGEST_TABLE):
        offset = _offset_at(elf, site)
        for table in range(site, site - _LONGEST_TABLE, -4):
            if table + offset in targets and max(site + 4, table + 8) <= end_of(table):
                entries.setdefault(table, []).append(Reference(table + offset, site, 4, table))
    return {
        reference
        for found in candidates(elf, Spans.of(entries))
        if found.only_points and _loads_an_offset(elf, functions.around(found.site), found.site)
        for reference in entries[found.target]
    }


def _end_of_table(elf: ElfFile, table: int, is_text: Callable[[int], object]) -> int:
    """How far each entry is the offset of a string that lies outside the table."""
    end, limit = table, table + _LONGEST_TABLE
    while is_text(target := table + _offset_at(elf, end)):
        limit = min(limit, target) if target >= table else limit
        if end + 4 > limit:
            break
        end += 4
    return end


def _loads_an_offset(elf: ElfFile, function: range, site: int) -> bool:
    start = max(function.start, site - _LONGEST_FUNCTION)
    size = min(function.stop, site + _LONGEST_FUNCTION) - start
    return size > 0 and bool(_LOADS_AN_OFFSET.search(elf.read_address(start, size, "a function")))


def _offset_at(elf: ElfFile, address: int) -> int:
    """0 outside the file."""
    offset = elf.offset_of(address)
    return 0 if offset is None or offset + 4 > elf.size else _signed(elf.read(offset, 4))


def _signed(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)
