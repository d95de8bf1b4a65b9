"""The layout of an ELF file, validated before anything else trusts it.

Reads go through pread and not mmap, so that a 1 GB library never counts as resident memory.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import stringzilla

from tfpkg.core.errors import DamagedBinaryError, OmittedBytesError
from tfpkg.core.record import plain_record
from tfpkg.core.text import decode

MAGIC = b"\x7fELF"
MACHINES = {62: "x86_64", 183: "aarch64"}
ET_EXEC, ET_DYN = 2, 3
PT_NULL, PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR, PT_TLS = 0, 1, 2, 3, 4, 6, 7
PT_GNU_EH_FRAME, PT_GNU_STACK, PT_GNU_RELRO = 0x6474E550, 0x6474E551, 0x6474E552
PF_X, PF_W, PF_R = 1, 2, 4
SHT_PROGBITS, SHT_NOTE, SHT_NOBITS = 1, 7, 8
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4

HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
DYNAMIC_ENTRY = struct.Struct("<qQ")

MAX_TABLE_BYTES = 128 << 20
"""The largest table that is read whole. TensorFlow's largest is a sixth of this."""
MAX_DYNAMIC_ENTRIES = 65_536
_MAX_SECTION_NAME = 256
_CHUNK = 4 << 20
PAGE = 4096


@plain_record
class Segment:
    type: int
    flags: int
    offset: int
    address: int
    size: int
    memory_size: int
    align: int
    physical_address: int = 0

    def packed(self) -> bytes:
        place = (self.offset, self.address, self.physical_address)
        sizes = (self.size, self.memory_size)
        return PROGRAM_HEADER.pack(self.type, self.flags, *place, *sizes, self.align)

    @property
    def mapped(self) -> range:
        """The addresses that show the file. Whole pages are mapped, unless zeros must follow."""
        end = self.address + self.size
        slack = 0 if self.memory_size > self.size else -end % PAGE
        return range(self.address - self.address % PAGE, end + slack)


@plain_record
class Section:
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int = 0
    info: int = 0
    align: int = 1
    entry_size: int = 0

    def packed(self, name_offset: int) -> bytes:
        place = (self.address, self.offset, self.size)
        details = (self.link, self.info, self.align, self.entry_size)
        return SECTION_HEADER.pack(name_offset, self.type, self.flags, *place, *details)


class ElfFile:
    """A 64-bit little-endian ELF file. Any read outside it raises DamagedBinaryError."""

    def __init__(self, descriptor: int, omitted: range = range(0)) -> None:
        self._descriptor = descriptor
        self._omitted = omitted
        self.size = os.fstat(descriptor).st_size
        fields = HEADER.unpack(self.read(0, HEADER.size, "the ELF header"))
        self.type: int = fields[1]
        self.machine = MACHINES.get(fields[2], f"machine {fields[2]}")
        self.entry: int = fields[4]
        self.program_header_offset: int = fields[5]
        self.section_header_offset: int = fields[6]
        self.section_names_index: int = fields[13]
        self.segments = self._read_segments(entry_size=fields[9], count=fields[10])
        self.flaw: str | None = None
        """What is wrong with the section headers. The loader never reads those."""
        try:
            self.sections = self._read_sections(fields[6], *fields[11:14])
            """Without the null section, so section number N is at position N - 1."""
        except DamagedBinaryError as error:
            self.sections, self.flaw = (), str(error)
        self.loads = tuple(s for s in self.segments if s.type == PT_LOAD)

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[ElfFile]:
        with path.open("rb", buffering=0) as stream:
            yield cls(stream.fileno())

    @property
    def holds_only_debug_data(self) -> bool:
        """Such a file keeps the headers of the binary that it was split from, not its contents."""
        return any(s.type == SHT_NOBITS and s.name in (".text", ".dynamic") for s in self.sections)

    @property
    def program_headers_end(self) -> int:
        return self.program_header_offset + len(self.segments) * PROGRAM_HEADER.size

    @property
    def described_size(self) -> int:
        """Where the last thing that the headers describe ends. Other data may be attached there."""
        ends = [s.offset + s.size for s in self.segments if s.size]
        ends += (s.offset + s.size for s in self.sections if s.size and s.type != SHT_NOBITS)
        if self.sections:
            ends.append(self.section_header_offset + (len(self.sections) + 1) * SECTION_HEADER.size)
        return max([self.program_headers_end, *ends])

    def check_segments(self) -> None:
        """Raise unless the loader could map this file."""
        if not self.loads:
            raise DamagedBinaryError("it has no loadable segment")
        for segment in self.loads:
            if segment.size:
                self._check_range(segment.offset, segment.size, "a segment")
            if segment.size > segment.memory_size:
                raise DamagedBinaryError("a segment is larger on disk than in memory")
            if (segment.address - segment.offset) % 4096:
                raise DamagedBinaryError("a segment's address and offset are not page-aligned")

    def read(self, offset: int, size: int, what: str = "a table") -> bytes:
        self._check_range(offset, size, what)
        if size > MAX_TABLE_BYTES:
            raise DamagedBinaryError(f"{what} is over the limit of {MAX_TABLE_BYTES >> 20} MB")
        if offset < self._omitted.stop and offset + size > self._omitted.start:
            raise OmittedBytesError
        return os.pread(self._descriptor, size, offset)

    def read_address(self, address: int, size: int, what: str = "a table") -> bytes:
        """Reads memory as the loader maps it. patchelf leaves tables between two segments."""
        data = b""
        while len(data) < size:
            at = address + len(data)
            holders = [s for s in self.loads if 0 <= at - s.address < s.size]
            holders = holders or [s for s in self.loads if at in s.mapped]
            if not holders:
                where = "runs past the end of its" if data else "lies outside every"
                raise DamagedBinaryError(f"{what} {where} segment")
            segment = holders[-1]
            part = min(size - len(data), segment.mapped.stop - at)
            data += self.read(at - segment.address + segment.offset, part, what)
        return data

    def read_up_to(self, address: int, most: int) -> bytes:
        """Reads memory as far as the address's segment goes. Outside every one, that is nothing."""
        if self.offset_of(address) is None:
            return b""
        return self.read_address(address, min(most, self.bytes_after(address)))

    def bytes_after(self, address: int, what: str = "a table") -> int:
        """How much of the address's segment lies at or after it."""
        for segment in self.loads:
            if segment.address <= address < segment.address + segment.size:
                return segment.address + segment.size - address
        raise DamagedBinaryError(f"{what} lies outside every segment")

    def offset_of(self, address: int) -> int | None:
        for segment in self.loads:
            if segment.address <= address < segment.address + segment.size:
                return address - segment.address + segment.offset
        return None

    def address_of(self, offset: int) -> int | None:
        for segment in self.loads:
            if segment.offset <= offset < segment.offset + segment.size:
                return offset - segment.offset + segment.address
        return None

    def segment(self, kind: int) -> Segment | None:
        return next((s for s in self.segments if s.type == kind), None)

    def section(self, name: str) -> Section | None:
        return next((s for s in self.sections if s.name == name), None)

    @cached_property
    def dynamic_entries(self) -> tuple[tuple[int, int], ...]:
        """The (tag, value) pairs before DT_NULL; none in a static executable."""
        segment = self.segment(PT_DYNAMIC)
        if segment is None:
            return ()
        entries: list[tuple[int, int]] = []
        while len(entries) < MAX_DYNAMIC_ENTRIES:  # The loader reads on past the stated size.
            done = len(entries) * DYNAMIC_ENTRY.size
            count = max(1, min(64, (segment.size - done) // DYNAMIC_ENTRY.size))
            size = count * DYNAMIC_ENTRY.size
            table = self.read_address(segment.address + done, size, "the dynamic table")
            for entry in DYNAMIC_ENTRY.iter_unpack(table):
                if entry[0] == 0:
                    return tuple(entries)
                entries.append(entry)
        raise DamagedBinaryError("the dynamic table has no end")

    @cached_property
    def data_ranges(self) -> tuple[tuple[int, int], ...]:
        """(offset, size) of the sections that can hold literals, or else of every segment."""
        if not self.sections:
            return tuple((s.offset, s.size) for s in self.loads)
        return tuple(
            (s.offset, s.size)
            for s in self.sections
            if s.type == SHT_PROGBITS
            and s.flags & (SHF_ALLOC | SHF_EXECINSTR) == SHF_ALLOC
            and not s.name.startswith((".eh_frame", ".gcc_except", ".nv_fatbin", "__nv_relfatbin"))
        )

    @cached_property
    def code_ranges(self) -> tuple[tuple[int, int], ...]:
        """(offset, size) of the machine code."""
        if not self.sections:
            return tuple((s.offset, s.size) for s in self.loads if s.flags & PF_X)
        return tuple(
            (s.offset, s.size)
            for s in self.sections
            if s.type == SHT_PROGBITS and s.flags & SHF_EXECINSTR
        )

    def chunks(self, offset: int, size: int, overlap: int = 0) -> Iterator[tuple[int, bytes]]:
        """(offset, bytes) over a range; each chunk runs `overlap` bytes into the next."""
        end = offset + size
        for start in range(offset, end, _CHUNK):
            yield start, self.read(start, min(_CHUNK + overlap, end - start))

    def find(
        self, needles: tuple[bytes, ...], offset: int, size: int
    ) -> Iterator[tuple[int, bytes]]:
        """(offset, needle) of every occurrence in a range, in no particular order."""
        if not needles:
            return
        for start, chunk in self.chunks(offset, size, max(map(len, needles)) - 1):
            haystack = stringzilla.Str(chunk)
            for needle in needles:
                at = haystack.find(needle)
                while 0 <= at < _CHUNK:
                    yield start + at, needle
                    at = haystack.find(needle, at + 1)

    def _check_range(self, offset: int, size: int, what: str) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise DamagedBinaryError(
                f"it is truncated: {what} ends at byte {offset + size:,} of {self.size:,}"
            )

    def _read_segments(self, entry_size: int, count: int) -> tuple[Segment, ...]:
        if count and entry_size != PROGRAM_HEADER.size:
            raise DamagedBinaryError(f"its program headers claim {entry_size} bytes each")
        table = self.read(self.program_header_offset, count * entry_size, "the program headers")
        return tuple(
            Segment(kind, flags, offset, address, size, memory_size, align, physical)
            for kind, flags, offset, address, physical, size, memory_size, align in (
                PROGRAM_HEADER.iter_unpack(table)
            )
        )

    def _read_sections(
        self, offset: int, entry_size: int, count: int, names_index: int
    ) -> tuple[Section, ...]:
        if not offset or not count:
            return ()
        if entry_size != SECTION_HEADER.size or names_index >= count:
            raise DamagedBinaryError("its section headers are malformed")
        table = self.read(offset, count * entry_size, "the section header table")
        rows = list(SECTION_HEADER.iter_unpack(table))
        names = self.read(rows[names_index][4], rows[names_index][5], "the table of section names")
        sections = []
        for name_at, kind, flags, address, start, size, *details in rows[1:]:
            name = names[name_at : name_at + _MAX_SECTION_NAME].partition(b"\0")[0]
            if kind != SHT_NOBITS and size:
                self._check_range(start, size, "a section")
            sections.append(Section(decode(name), kind, flags, address, start, size, *details))
        if sum(s.size for s in sections if s.type != SHT_NOBITS) > 2 * self.size:
            raise DamagedBinaryError("its sections overlap")
        return tuple(sections)
