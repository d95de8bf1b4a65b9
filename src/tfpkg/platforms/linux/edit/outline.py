"""Proof that an edit changed an ELF file only as it meant to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import pairwise
from pathlib import Path
from zlib import crc32

from tfpkg.core.errors import DamagedBinaryError, RefusedEditError
from tfpkg.core.record import plain_record
from tfpkg.platforms.linux.edit.layout import TABLE_TAGS
from tfpkg.platforms.linux.edit.lief_process import search_path_doubts
from tfpkg.platforms.linux.edit.sections import is_loader_table, is_vacant
from tfpkg.platforms.linux.elf import tables as dt
from tfpkg.platforms.linux.elf.dynamic import read_dynamic
from tfpkg.platforms.linux.elf.file import (
    HEADER,
    PF_X,
    PT_DYNAMIC,
    PT_GNU_STACK,
    PT_INTERP,
    PT_LOAD,
    PT_NOTE,
    PT_NULL,
    PT_PHDR,
    SHF_ALLOC,
    SHT_NOBITS,
    ElfFile,
    Section,
    Segment,
)

_PT_GNU_PROPERTY = 0x6474E553
_SHF_TLS = 0x400
_MOVABLE_SEGMENTS = (PT_INTERP, PT_NOTE, _PT_GNU_PROPERTY)
_SEGMENTS_CHECKED_APART = (PT_NULL, PT_LOAD, PT_DYNAMIC, PT_PHDR, PT_GNU_STACK)
_RELOCATION_WORDS = 3
_RELOCATION_BYTES_AT_ONCE = 24 << 17


@plain_record(kw_only=True)
class Outline:
    """All that an edit must keep: what the loader goes by, and the place of all code and data."""

    kind: tuple[int, str]
    soname: str | None
    needed_libraries: tuple[str, ...]
    rpath: tuple[str, ...] | None
    runpath: tuple[str, ...] | None
    executable_stack: bool
    imported_symbols: frozenset[tuple[str, str, frozenset[str]]]
    exported_symbols: dict[str, int]
    """For each version, a hash of its names, of which TensorFlow has 140,000."""
    symbol_versions: frozenset[object]
    entry_point: int
    loadable_segments: tuple[Segment, ...]
    """While these stay as they are, so do every alignment and the ELF header's address."""
    special_segments: Counter[Segment]
    dynamic_entries: Counter[tuple[int, int | None]]
    """Without the addresses of the tables that may move."""
    sections: dict[tuple[str, int], tuple[int, ...]]
    """By name, and by how many sections of that name come before."""
    symbol_table: int
    """A checksum."""
    relocations: int
    """The sum of the addresses that are relocated."""
    layout_faults: frozenset[str]
    """Those that the file already has are not held against an edit."""

    def with_search_path(self, entries: tuple[str, ...]) -> Outline:
        """The outline that `set_search_path` should leave."""
        has_rpath = self.rpath is not None or self.runpath is None
        return replace(
            self,
            rpath=entries if entries and has_rpath else None,
            runpath=entries if entries and self.runpath is not None else None,
        )

    def with_plain_stack(self) -> Outline:
        return replace(self, executable_stack=False)


def read_outline(path: Path) -> Outline:
    with ElfFile.open(path) as elf:
        elf.check_segments()
        if elf.flaw:
            raise DamagedBinaryError(elf.flaw)
        dynamic = read_dynamic(elf)
        stack = elf.segment(PT_GNU_STACK)
        return Outline(
            kind=(elf.type, elf.machine),
            soname=dynamic.soname,
            needed_libraries=dynamic.needed,
            rpath=dynamic.rpath,
            runpath=dynamic.runpath,
            executable_stack=bool(stack.flags & PF_X) if stack else True,
            imported_symbols=frozenset(
                (g.library, g.version, frozenset(g.names)) for g in dynamic.imports
            ),
            exported_symbols={
                version: sum(map(hash, names)) for version, names in dynamic.exports.items()
            },
            symbol_versions=frozenset((*dynamic.version_needs, *dynamic.version_definitions)),
            entry_point=elf.entry,
            loadable_segments=elf.loads,
            special_segments=Counter(_special_segments(elf)),
            dynamic_entries=Counter(
                (tag, None if tag in (*TABLE_TAGS, dt.DT_STRSZ) else value)
                for tag, value in elf.dynamic_entries
                if tag not in (dt.DT_RPATH, dt.DT_RUNPATH, dt.DT_RELACOUNT)
            ),
            sections=dict(_sections(elf)),
            symbol_table=crc32(dt.read_tables(elf).symbols) if elf.dynamic_entries else 0,
            relocations=_relocations(elf),
            layout_faults=frozenset((*_loader_faults(elf), *_strip_faults(elf))),
        )


def check_edited(path: Path, expected: Outline) -> Outline:
    """Returns the file's outline, or raises RefusedEditError if it is not the expected one."""
    try:
        found = read_outline(path)
    except DamagedBinaryError as error:
        raise RefusedEditError(f"the edit would damage the file: {error}") from None
    if faults := found.layout_faults - expected.layout_faults:
        raise RefusedEditError(f"the edit would damage the file: {min(faults)}")
    comparable = replace(
        found,
        layout_faults=expected.layout_faults,
        # An edit may add segments and sections.
        loadable_segments=_without_growth(found.loadable_segments, expected.loadable_segments),
        sections={key: value for key, value in found.sections.items() if key in expected.sections},
    )
    for field in fields(Outline):
        if getattr(comparable, field.name) != getattr(expected, field.name):
            what = field.name.replace("_", " ")
            raise RefusedEditError(f"the edit would leave the file with the wrong {what}")
    if doubt := search_path_doubts({path: (expected.rpath, expected.runpath)}).get(path):
        raise RefusedEditError(f"the edit can't be verified, because {doubt}")
    return found


def _without_growth(found: tuple[Segment, ...], old: tuple[Segment, ...]) -> tuple[Segment, ...]:
    """Leaves out the segments that were added, and what was added to the end of the last one."""
    *others, last = found[: len(old)]
    if last.size == last.memory_size > old[-1].memory_size:
        last = replace(last, size=old[-1].size, memory_size=old[-1].memory_size)
    return (*others, last)


def _special_segments(elf: ElfFile) -> Iterator[Segment]:
    for segment in elf.segments:
        if segment.type in _MOVABLE_SEGMENTS:
            yield replace(segment, offset=0, address=0, physical_address=0)
        elif segment.type not in _SEGMENTS_CHECKED_APART:
            yield segment


def _sections(elf: ElfFile) -> Iterator[tuple[tuple[str, int], tuple[int, ...]]]:
    seen: Counter[str] = Counter()
    for number, section in enumerate(elf.sections, 1):
        if not is_vacant(section) and number != elf.section_names_index:
            facts = (section.type, section.flags, section.align, *_fixed_facts(elf, section))
            yield (section.name, seen[section.name]), facts
            seen[section.name] += 1


def _fixed_facts(elf: ElfFile, section: Section) -> tuple[int, ...]:
    """The bytes of code and data aren't among them, since a build path may be rewritten there."""
    if section.name in (".dynstr", ".dynamic"):
        return ()  # The other fields of the outline cover what these hold.
    if section.name == ".interp" or (section.type == SHT_NOBITS and not section.flags & SHF_ALLOC):
        return (section.size,)
    if section.flags & SHF_ALLOC and not is_loader_table(section):
        return section.size, section.address
    checksum = 0
    for _, chunk in elf.chunks(section.offset, section.size):
        checksum = crc32(chunk, checksum)
    return section.size, checksum


def _relocations(elf: ElfFile) -> int:
    tags, total = dict(elf.dynamic_entries), 0
    for table, size in ((dt.DT_RELA, dt.DT_RELASZ), (dt.DT_JMPREL, dt.DT_PLTRELSZ)):
        for at in range(0, tags.get(size, 0), _RELOCATION_BYTES_AT_ONCE):
            length = min(_RELOCATION_BYTES_AT_ONCE, tags[size] - at) // 8 * 8
            words = memoryview(elf.read_address(tags.get(table, 0) + at, length)).cast("Q")
            total += sum(words[::_RELOCATION_WORDS])
    return total


def _loader_faults(elf: ElfFile) -> Iterator[str]:
    """What would stop the file from loading, on some glibc or kernel."""
    # glibc before 2.35 insists on the segment's own alignment, and not just the page's.
    if any(s.align > 1 and (s.address - s.offset) % s.align for s in elf.loads):
        yield "a segment's address and offset disagree with its alignment"
    if any(a.address + a.memory_size > b.address for a, b in pairwise(elf.loads)):
        yield "its segments overlap or are out of order"
    if elf.machine == "aarch64" and any(s.align < 1 << 16 for s in elf.loads):
        yield "a segment is not aligned for kernels with 64 KB pages"
    if any(
        s.size and s.type != PT_LOAD and elf.offset_of(s.address) != s.offset for s in elf.segments
    ):
        yield "a program header points outside the loaded segments"
    for s in elf.sections:
        is_bss = s.type == SHT_NOBITS and s.flags & (SHF_ALLOC | _SHF_TLS) == SHF_ALLOC
        if is_bss and (offset := elf.offset_of(s.address)) is not None:
            stored = elf.chunks(offset, min(s.size, elf.bytes_after(s.address)))
            if any(chunk.strip(b"\0") for _, chunk in stored):
                yield f"the section {s.name} doesn't start out as zeros"
    start, end, first = elf.program_header_offset, elf.program_headers_end, elf.loads[0]
    if (own := elf.segment(PT_PHDR)) and (own.offset, own.size) != (start, end - start):
        yield "its PT_PHDR doesn't describe its program headers"
    if elf.address_of(end - 1) != first.address - first.offset + end - 1:
        yield "its program headers are not where Linux before 5.18 looks for them"


def _strip_faults(elf: ElfFile) -> Iterator[str]:
    """strip rebuilds the segments from the sections, so the two must agree."""
    loaded = [s for s in elf.sections if s.flags & SHF_ALLOC and s.size]
    if not loaded:
        return
    if elf.program_header_offset != HEADER.size:
        yield "its program headers don't follow its ELF header, so strip would break it"
    stored = [s for s in loaded if s.type != SHT_NOBITS]
    for section in stored:
        if elf.offset_of(section.address) != section.offset:
            yield f"the section {section.name} is not where its segment loads it"
        if section.address % max(section.align, 1):
            yield f"the section {section.name} has lost its alignment"
    headers = (elf.program_header_offset, elf.program_headers_end)
    spans = sorted([headers, *((s.offset, s.offset + s.size) for s in stored)])
    if any(end > start for (_, end), (start, _) in pairwise(spans)):
        yield "its sections overlap each other or its program headers"
    starts = {section.address for section in loaded}
    if any(s.offset and s.memory_size and s.address not in starts for s in elf.loads):
        yield "a segment doesn't start with a section, so strip would change it"
    tables = [value for tag, value in elf.dynamic_entries if tag in TABLE_TAGS]
    tables += (s.address for s in elf.segments if s.type in (PT_DYNAMIC, *_MOVABLE_SEGMENTS))
    if not {s.address for s in loaded if not is_vacant(s)}.issuperset(tables):
        yield "one of the loader's tables has no section, so strip would drop it"
