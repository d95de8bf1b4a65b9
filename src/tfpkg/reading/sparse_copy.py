"""Copies a binary to a temporary file as it streams past, leaving holes for what isn't needed.

Two thirds of a CUDA build of TensorFlow are machine code and kernels, and writing those to a
temporary file would cost more than decompressing them.
"""

from __future__ import annotations

import os
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, pairwise
from typing import IO

import stringzilla

from tfpkg.core.errors import InputError
from tfpkg.cuda import fatbin
from tfpkg.platforms.linux.elf.file import HEADER, MAGIC, PAGE, PF_X, PROGRAM_HEADER, PT_LOAD

NOTHING = range(0)
_LARGE_CODE = 64 << 20
_MAX_OFFSET = 1 << 40
_MAX_HEADERS = 100_000
_SIGNS_OF_USE = (b"/", b" ", b"\0.")
"""Outside the segments, only paths, the compilers' names and the sections' names are read."""


def large_code(head: bytes) -> range:
    """The offsets of a large segment that holds only code, or NOTHING if there is none.

    An audit reads code only to trace the use of a build path.
    """
    for flags, segment in _segments(head):
        # Older linkers put the tables and the literals with the code, from offset 0.
        if flags & PF_X and segment.start > 0 and len(segment) >= _LARGE_CODE:
            return segment
    return NOTHING


def sparse_parts(chunks: Iterable[bytes], omitted: range) -> Iterator[memoryview | int]:
    """Yields the bytes to keep, and the length of each gap between them.

    The gaps are `omitted` and the payloads of large GPU kernels.
    """
    kernels = _KernelFinder()
    start, gap = 0, NOTHING
    for chunk in chunks:
        view, at, end = memoryview(chunk), start, start + len(chunk)
        while at < end:
            if gap.stop <= at:
                gap = omitted if at in omitted else kernels.next_payload(chunk, start, at)
                if at < omitted.start < (gap.start if gap else end):
                    gap = omitted
            if at in gap:
                stop = min(gap.stop, end)
                yield stop - at
            else:
                stop = min(gap.start, end) if gap else end
                yield view[at - start : stop - start]
            at = stop
        start = end


def spool(chunks: Iterator[bytes], omitted: range = NOTHING) -> IO[bytes]:
    """Writes a copy to a temporary file, which the caller closes. That of an ELF file is sparse.

    The file has no name, so that not even a kill can leave it behind.
    """
    head = next(chunks, b"")
    whole = chain((head,), chunks)
    if head.startswith(MAGIC):
        parts = _without_symbol_names(sparse_parts(whole, omitted), _unloaded(head))
    else:  # A Mach-O file's signature covers every byte, its GPU kernels included.
        parts = (memoryview(chunk) for chunk in whole)
    with ExitStack() as on_failure:
        with _writing():
            file = on_failure.enter_context(tempfile.TemporaryFile(prefix="tfpkg-", buffering=0))
        for part in parts:
            with _writing():
                _append(file, part)
        with _writing():
            file.truncate()
        file.seek(0)
        on_failure.pop_all()
    return file


def _segments(head: bytes) -> list[tuple[int, range]]:
    """The flags and offsets of each loaded segment, or nothing unless `head` shows them all."""
    if not head.startswith(MAGIC + b"\2\1"):
        return []
    try:
        fields = HEADER.unpack_from(head)
        places = range(fields[5], fields[5] + fields[10] * PROGRAM_HEADER.size, PROGRAM_HEADER.size)
        rows = [PROGRAM_HEADER.unpack_from(head, at) for at in places]
    except (struct.error, OverflowError):
        return []
    loads = [
        (flags, range(offset, offset + size))
        for kind, flags, offset, _, _, size, _, _ in rows
        if kind == PT_LOAD
    ]
    return loads if all(segment.stop < _MAX_OFFSET for _, segment in loads) else []


def _unloaded(head: bytes) -> range:
    """The longest stretch that lies in no segment, before the section headers."""
    segments = sorted((segment for _, segment in _segments(head)), key=lambda each: each.start)
    if not segments or any(one.stop > other.start for one, other in pairwise(segments)):
        return NOTHING
    headers = min(HEADER.unpack_from(head)[6], _MAX_OFFSET)
    ends = [*(min(segment.start, headers) for segment in segments[1:]), headers]
    return max((range(each.stop, end) for each, end in zip(segments, ends, strict=True)), key=len)


def _without_symbol_names(
    parts: Iterator[memoryview | int], unloaded: range
) -> Iterator[memoryview | int]:
    """Turns the names of the static symbol table into gaps. TensorFlow's take 140 MB.

    The section headers come last, so those names can only be told by how they look.
    """
    end = 0
    for part in parts:
        start, end = end, end + (part if isinstance(part, int) else len(part))
        is_unloaded = unloaded.start <= start and end <= unloaded.stop
        if is_unloaded and not isinstance(part, int) and _has_only_symbol_names(part):
            # Its edges may belong to a path or a table that lies in the next part.
            yield from (part[:PAGE], len(part) - 2 * PAGE, part[-PAGE:])
        else:
            yield part


def _has_only_symbol_names(part: memoryview) -> bool:
    text = stringzilla.Str(part)
    return len(part) > 2 * PAGE and b"\0_Z" in text and not any(s in text for s in _SIGNS_OF_USE)


class _KernelFinder:
    """Finds the payloads of large kernels by following fatbin headers.

    If a header straddles two chunks, the rest of its fatbin is not followed.
    """

    def __init__(self) -> None:
        self._entry = self._container_end = 0
        self._headers_left = _MAX_HEADERS

    def next_payload(self, chunk: bytes, start: int, at: int) -> range:
        """The offsets of the next large payload whose header is in `chunk`, or NOTHING.

        `start` is the chunk's offset in the file, and the search begins at offset `at`.
        """
        while self._headers_left:
            if not at <= self._entry < self._container_end:
                found = stringzilla.Str(chunk).find(fatbin.MAGIC, at - start)
                if not 0 <= found <= len(chunk) - fatbin.CONTAINER.size:
                    break
                self._headers_left -= 1
                at = self._entry = start + found + fatbin.CONTAINER.size
                self._container_end = at + fatbin.CONTAINER.unpack_from(chunk, found)[1]
                continue
            if self._entry - start > len(chunk) - fatbin.ENTRY.size:
                break
            self._headers_left -= 1
            kind, header, size, packed, *_ = fatbin.ENTRY.unpack_from(chunk, self._entry - start)
            payload = range(self._entry + header, self._entry + header + size)
            sound = fatbin.ENTRY.size <= header <= 4096 and packed <= size < 1 << 32
            if not (sound and kind in (1, 2) and payload.stop <= self._container_end):
                self._container_end = 0
                continue
            at, self._entry = self._entry, payload.stop
            if (packed or size) > fatbin.MAX_OPENED_IMAGE:
                return payload
        return NOTHING


def _append(file: IO[bytes], part: memoryview | int) -> None:
    if isinstance(part, int):
        file.seek(part, os.SEEK_CUR)
        return
    while part:
        part = part[file.write(part) :]


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = tempfile.tempdir or "the temporary folder"
        raise InputError(
            f"a library can't be unpacked into {where}: {error.strerror}; free space or set TMPDIR"
        ) from error
