"""Find, without decoding it, the places in x86-64 code that may refer to some data.

Some of them are coincidences inside other instructions; only decoding the function tells.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator

import stringzilla

from tfpkg.core.record import plain_record
from tfpkg.platforms.linux.elf.file import ET_EXEC, ElfFile

_LEA = 0x8D
_DT_PLTGOT = 3
_MOVABS = re.compile(rb"[\x48\x49][\xb8-\xbf]")
_BRANCH = re.compile(rb"(?s).[\xe8\xe9]|\x0f[\x80-\x8f]")
_PAGE = 1 << 16
"""Displacements are searched for by their upper half, which is constant over this many bytes."""
_LONGEST_IMMEDIATE = 4
_PATH_HEAD = re.compile(rb"/(?<=[\x48\x49][\xb8-\xbf]/)[ -~]{7}")
_TEXT_IMMEDIATE = re.compile(rb"[\x48\x49][\xb8-\xbf]([ -~]{7,8})")
_REACH = 1024


class Spans:
    """A set of addresses."""

    def __init__(self, spans: Iterable[range], *, gap: int = 0) -> None:
        self.ranges: list[range] = []
        for span in sorted(spans, key=lambda each: each.start):
            if self.ranges and span.start <= self.ranges[-1].stop + gap:
                last = self.ranges.pop()
                span = range(last.start, max(last.stop, span.stop))
            self.ranges.append(span)
        self._starts = [span.start for span in self.ranges]

    @classmethod
    def of(cls, addresses: Iterable[int | None]) -> Spans:
        return cls(range(at, at + 1) for at in addresses if at is not None)

    def __contains__(self, address: int) -> bool:
        return self.meets(address, address + 1)

    def overlaps(self, other: range) -> Iterator[range]:
        first = max(bisect_right(self._starts, other.start) - 1, 0)
        for span in self.ranges[first : bisect_right(self._starts, other.stop)]:
            if common := range(max(span.start, other.start), min(span.stop, other.stop)):
                yield common

    def meets(self, start: int, stop: int) -> bool:
        index = bisect_right(self._starts, stop - 1)
        return index > 0 and self.ranges[index - 1].stop > start


@plain_record
class PossibleReference:
    site: int
    target: int
    only_points: bool
    """It takes the address, and doesn't read what is there."""


def candidates(elf: ElfFile, targets: Spans) -> Iterator[PossibleReference]:
    """The displacements that reach `targets`, and in a fixed executable the addresses too."""
    for chunk, address, cluster in _code_by_cluster(elf, targets):
        yield from _relative(chunk, address, cluster, targets)
        if elf.type == ET_EXEC:
            yield from _absolute(chunk, address, cluster, targets)


def got_address(elf: ElfFile) -> int | None:
    """Code that is built with -mcmodel=large counts its addresses from here."""
    section = elf.section(".got.plt") or elf.section(".got")
    return dict(elf.dynamic_entries).get(_DT_PLTGOT, section.address if section else None)


def large_model_candidates(elf: ElfFile, targets: Spans) -> Iterator[PossibleReference]:
    """The 64-bit immediates that reach `targets` once the GOT's address is added."""
    if (got := got_address(elf)) is None:
        return
    for chunk, address, cluster in _code_by_cluster(elf, targets):
        haystack = stringzilla.Str(chunk)
        for page in range(cluster.start - got >> 16, (cluster.stop - got >> 16) + 1):
            upper_bytes, at = page.to_bytes(6, "little", signed=True), 3
            while (at := haystack.find(upper_bytes, at + 1)) >= 0:
                target = got + int.from_bytes(chunk[at - 2 : at + 6], "little", signed=True)
                if target in targets and _MOVABS.match(chunk, at - 4):
                    yield PossibleReference(address + at - 2, target, only_points=True)


def branches_to(elf: ElfFile, targets: Spans) -> Iterator[int]:
    """The sites of the calls and long jumps that may lead into `targets`."""
    for chunk, address, cluster in _code_by_cluster(elf, targets):
        after = address + 4
        for at in _displacements(chunk, cluster.start - after, cluster.stop - after):
            opcode = chunk[max(at - 2, 0) : at].rjust(2)
            if after + at + _signed(chunk, at) in targets and _BRANCH.match(opcode):
                yield address + at


def _code_by_cluster(elf: ElfFile, targets: Spans) -> Iterator[tuple[bytes, int, range]]:
    """Each chunk of code and its address, with each group of targets that lie close together."""
    clusters = Spans(targets.ranges, gap=_PAGE).ranges
    for offset, size in elf.code_ranges if clusters else ():
        for start, chunk in elf.chunks(offset, size, overlap=10):
            if (address := elf.address_of(start)) is not None:
                yield from ((chunk, address, cluster) for cluster in clusters)


def offsets_into(elf: ElfFile, targets: Spans, reach: int) -> Iterator[int]:
    """The aligned words of data that lead to `targets`, counted from up to `reach` before them."""
    widened = Spans(range(span.start, span.stop + reach) for span in targets.ranges)
    for offset, size in elf.data_ranges:
        first = elf.address_of(offset)
        # Such a table lies in the section of its strings.
        if first is None or not targets.meets(first, first + size):
            continue
        for start, chunk in elf.chunks(offset, size, overlap=4):
            address = first + start - offset
            for cluster in Spans(widened.ranges, gap=_PAGE).ranges:
                for at in _displacements(chunk, cluster.start - address, cluster.stop - address):
                    site = address + at
                    if site % 4 == 0 and (word := _signed(chunk, at)) and site + word in widened:
                        yield site


def paths_in_immediates(elf: ElfFile) -> Iterator[tuple[int, bytes]]:
    """(address, text) wherever a movabs holds the start of a path, with the text of those near."""
    for offset, size in elf.code_ranges:
        for start, chunk in elf.chunks(offset, size, overlap=16):
            for head in _PATH_HEAD.finditer(chunk):
                at = head.start()
                after = _TEXT_IMMEDIATE.findall(chunk, at - 2, at + _REACH)
                # clang stores a string from its end backwards.
                before = _TEXT_IMMEDIATE.findall(chunk, max(at - _REACH, 0), at + 8)
                if (address := elf.address_of(start + at)) is not None:
                    yield address, b"".join([*after, b"\0", *reversed(before)])


def _relative(
    code: bytes, address: int, cluster: range, targets: Spans
) -> Iterator[PossibleReference]:
    # A displacement at index `at` reaches `after + at + displacement`, plus any immediate's size.
    after = address + 4
    lowest, highest = cluster.start - _LONGEST_IMMEDIATE - after, cluster.stop - after
    for at in _displacements(code, lowest, highest):
        if at < 2 or code[at - 1] & 0xC7 != 0x05:  # The ModRM byte of a rip-relative operand.
            continue
        target = after + at + _signed(code, at)
        points = code[at - 2] == _LEA
        if targets.meets(target, target + 1 + (0 if points else _LONGEST_IMMEDIATE)):
            yield PossibleReference(address + at, target, points)


def _displacements(data: bytes, lowest: int, highest: int) -> Iterator[int]:
    """Each index whose 32-bit number, added to it, may lie from `lowest` to `highest`."""
    haystack = stringzilla.Str(data)
    for page in range(max((lowest - len(data)) >> 16, -0x8000), min(highest >> 16, 0x7FFF) + 1):
        first, last = max(lowest - (page + 1) * _PAGE, 0), highest - page * _PAGE
        yield from _with_upper_half(haystack, page, first, last)


def _signed(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 4], "little", signed=True)


def _absolute(
    code: bytes, address: int, cluster: range, targets: Spans
) -> Iterator[PossibleReference]:
    haystack = stringzilla.Str(code)
    for page in range(cluster.start >> 16, min(cluster.stop >> 16, 0x7FFF) + 1):
        for at in _with_upper_half(haystack, page, 1, len(code)):
            target = int.from_bytes(code[at : at + 4], "little")
            if target in targets:
                yield PossibleReference(address + at, target, code[at - 1] & 0xF8 == 0xB8)


def _with_upper_half(code: stringzilla.Str, half: int, first: int, last: int) -> Iterator[int]:
    """The indices from `first` to `last` of the 32-bit numbers with this upper half."""
    needle = half.to_bytes(2, "little", signed=True)
    at, stop = first + 2, min(last + 4, len(code))
    while at < stop and (at := code.find(needle, at, stop)) >= 0:
        yield at - 2
        at += 1
