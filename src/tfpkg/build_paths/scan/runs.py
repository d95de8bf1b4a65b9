"""The stretches of a binary's data that hold a build path, or a piece of one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from tfpkg.build_paths.scan.spelling import (
    MARK_END,
    MAX_PATH,
    find_paths,
    is_cut_mark,
    is_marked,
    needle_offsets,
)
from tfpkg.core.record import plain_record
from tfpkg.platforms.linux.elf.file import PF_W, ElfFile
from tfpkg.platforms.linux.elf.tables import DT_STRSZ, DT_STRTAB

_REACH = 128
"""How far after a needle the rest of a spelling may lie."""
_DEBUG_STRINGS = (".debug_str", ".debug_line_str", ".debug_line", ".stabstr", ".gnu_debugaltlink")
_ARRAY_PADDING = 64
"""More zeros than aligning the next literal could need."""


class Readable(Protocol):
    """An ELF file, or a slice of a Mach-O file."""

    def read(self, offset: int, size: int) -> bytes: ...

    def chunks(self, offset: int, size: int, overlap: int) -> Iterator[tuple[int, bytes]]: ...


@plain_record
class TextRun:
    """The bytes from one NUL to the next, which may be several pieces and a literal in a row."""

    address: int
    text: bytes

    @property
    def span(self) -> range:
        """With the addresses around it from which code may work out its start or its end."""
        return range(self.address - 1, self.address + len(self.text) + 2)


def find_runs(elf: ElfFile, folders: tuple[str, ...]) -> list[TextRun]:
    tags = dict(elf.dynamic_entries)
    # RPATH entries have rules of their own.
    names = range(tags.get(DT_STRTAB, 0), tags.get(DT_STRTAB, 0) + tags.get(DT_STRSZ, 0))
    return [
        TextRun(address, text)
        for start, size in elf.data_ranges
        for offset, text in marked_strings(elf, start, size, folders)
        if (address := elf.address_of(offset)) is not None and address not in names
    ]


def count_debug_paths(elf: ElfFile, folders: tuple[str, ...]) -> int:
    return sum(
        bool(find_paths(text, folders))
        for section in elf.sections
        if section.name in _DEBUG_STRINGS and section.offset + section.size <= elf.size
        for _, text in marked_strings(elf, section.offset, section.size, folders)
    )


def string_at(elf: ElfFile, address: int) -> bytes:
    if elf.offset_of(address) is None:
        return b""
    size = min(elf.bytes_after(address), MAX_PATH)
    return elf.read_address(address, size).partition(b"\0")[0]


def is_rust(elf: ElfFile) -> bool:
    """Whether it holds Rust code: rustc signs the .comment section, and its library has sources."""
    comment = elf.section(".comment")
    ranges = [(comment.offset, comment.size)] if comment else elf.data_ranges
    return any(any(elf.find((b"rustc version", b"/rustc/"), *each)) for each in ranges)


def is_array(elf: ElfFile, run: TextRun) -> bool:
    """Whether it is a buffer or a field of fixed size, as opposed to a literal."""
    if any(s.flags & PF_W and 0 <= run.address - s.address < s.size for s in elf.loads):
        return True
    end = (elf.offset_of(run.address) or 0) + len(run.text)
    has_room = any(start <= end <= start + size - _ARRAY_PADDING for start, size in elf.data_ranges)
    return has_room and not any(elf.read(end, _ARRAY_PADDING))


def marked_strings(
    file: Readable, offset: int, size: int, folders: tuple[str, ...]
) -> Iterator[tuple[int, bytes]]:
    """(offset, text) of each C string in a range that holds a build path, or a piece of one."""
    done = offset
    for start, chunk in file.chunks(offset, size, overlap=2 * _REACH):
        for index in sorted(needle_offsets(chunk, folders, MARK_END)):
            at = start + index
            if at < done:
                continue
            is_cut = is_cut_mark(chunk, index, start)
            if not is_cut and not is_marked(chunk[max(index - 16, 0) : index + _REACH], folders):
                continue
            floor = max(done, at - MAX_PATH)
            window = file.read(floor, min(at + MAX_PATH, offset + size) - floor)
            first = window.rfind(0, 0, at - floor) + 1
            text = window[first:].partition(b"\0")[0]
            done = floor + first + len(text)
            if is_marked(text, folders) or is_cut:
                yield floor + first, text
