"""The GPU code in an ELF file: which architectures each fatbin was compiled for."""

from __future__ import annotations

import re
import struct
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from tfpkg.core.errors import DamagedBinaryError
from tfpkg.model.gpu import Fatbin, Image, ImageKind, Origin
from tfpkg.platforms.linux.elf.file import SHT_NOBITS, ElfFile, Section

MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"
"""The magic number, version 1, and a header of 16 bytes."""
CONTAINER = struct.Struct("<8sQ")
CUBIN_MAGIC = b"\x7fELF\x02\x01\x01"
CUBIN = struct.Struct("<8xB9xH28xI")
ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")

_LZ4, _ZSTD, _SPECIFIC, _FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
_EM_CUDA = 190
_PTX_TARGET = b"\n.target sm_"
_MAX_BARE_IMAGES = 4096
_MAX_HEADERS = 1_000_000
"""TensorFlow's largest library has about 10,000."""
_MAX_EMPTY_IMAGE = 4 << 10
"""An image without code is smaller than this, so larger ones are not unpacked."""
MAX_OPENED_IMAGE = 32 << 10
"""The same limit for a container without PTX. Those are few, and include the device linker's."""

_PTX, _CUBIN, _LTO = 1, 2, 8
_KINDS = {_PTX: ImageKind.PTX, _CUBIN: ImageKind.CUBIN, _LTO: ImageKind.LTO}


def read_fatbins(elf: ElfFile, *, in_full: bool = True) -> tuple[Fatbin, ...]:
    """Without `in_full`, the reading ends with the first fatbin that has a kernel."""
    reader = _Reader(elf)
    found: Counter[Fatbin] = Counter()
    for fatbin in reader.containers():
        found[fatbin] += 1
        if not in_full and fatbin.launchable and fatbin.images:
            break
    if Fatbin(Origin.COMPILED, ()) in found:
        # The device linker writes only cubins, so from PTX alone it makes an empty fatbin.
        inputs = [f for f in found.elements() if f.origin is Origin.LINK_INPUT and _is_ptx_only(f)]
        found.update(replace(fatbin, origin=Origin.COMPILED) for fatbin in inputs)
    if not found:
        found[Fatbin(Origin.DATA, reader.bare_images())] = 1
    return tuple(replace(fatbin, count=count) for fatbin, count in found.items() if fatbin.images)


def describe_targets(fatbins: Iterable[Fatbin]) -> str:
    """The architectures of the kernels, as in "sm_70, sm_80 and PTX 80". Empty without kernels."""
    return describe_images(i for fatbin in fatbins if fatbin.launchable for i in fatbin.images)


def describe_images(images: Iterable[Image]) -> str:
    ordered = sorted(images, key=lambda image: (list(ImageKind).index(image.kind), image))
    names = list(dict.fromkeys(map(str, ordered)))
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _is_ptx_only(fatbin: Fatbin) -> bool:
    return all(image.kind is ImageKind.PTX for image in fatbin.images)


_Target = tuple[int, int, int, int, int]
"""What an entry's header says of its image: kind, architecture, suffix flags and PTX version."""


@lru_cache(1024)
def _fatbin(origin: Origin, targets: frozenset[_Target], has_code: bool) -> Fatbin:
    """cuFFT's 24,000 fatbins are of a few dozen kinds, so each kind is made once."""
    images = set()
    for kind, architecture, flags, major, minor in targets:
        suffix = "a" if flags & _SPECIFIC else "f" if flags & _FAMILY else ""
        isa = f"{major}.{minor}" if kind == _PTX else ""
        images.add(Image(_KINDS[kind], architecture, suffix, isa))
    return Fatbin(origin, tuple(sorted(images)), has_code)


class _Entry(NamedTuple):
    kind: int
    target: _Target
    offset: int
    stored_size: int
    size: int
    flags: int


class _Reader:
    def __init__(self, elf: ElfFile) -> None:
        self._elf = elf
        self._headers_read = 0
        self._embedded_headers: list[int] = []

    def containers(self) -> Iterator[Fatbin]:
        for section in self._elf.sections:
            if section.name in (Origin.COMPILED, Origin.LINK_INPUT) and section.type != SHT_NOBITS:
                yield from self._in_section(section)
        for offset, size in self._elf.data_ranges:
            yield from self._in_data(offset, size)

    def _in_section(self, section: Section) -> Iterator[Fatbin]:
        end = section.offset + section.size
        at = self._skip_padding(section.offset, end)
        while at < end:
            fatbin, after = self._container(at, end, Origin(section.name))
            yield fatbin
            at = self._skip_padding(after, end)

    def _in_data(self, offset: int, size: int) -> Iterator[Fatbin]:
        after = offset
        for at, needle in self._elf.find((MAGIC, CUBIN_MAGIC), offset, size):
            if needle == CUBIN_MAGIC and len(self._embedded_headers) < _MAX_BARE_IMAGES:
                self._embedded_headers.append(at)
            if needle != MAGIC or at < after:
                continue
            try:
                fatbin, after = self._container(at, offset + size, Origin.DATA)
            except DamagedBinaryError:
                # Code that writes or checks fatbins holds the magic number too.
                if self._headers_read > _MAX_HEADERS:
                    raise
            else:
                yield fatbin

    def bare_images(self) -> tuple[Image, ...]:
        """The images outside any container.

        The program picks among them, so together they count as one fatbin.
        """
        images = set()
        for at in self._embedded_headers:
            if at + CUBIN.size <= self._elf.size:
                abi, machine, flags = CUBIN.unpack(self._elf.read(at, CUBIN.size))
                if machine == _EM_CUDA:
                    images.add(Image(ImageKind.CUBIN, (flags >> 8 if abi >= 8 else flags) & 0xFF))
        for offset, size in self._elf.data_ranges if images else ():
            for at, _ in islice(self._elf.find((_PTX_TARGET,), offset, size), _MAX_BARE_IMAGES):
                line = self._elf.read(at, min(32, self._elf.size - at))
                if target := re.search(r"sm_(\d{2,3})([af]?)", line.decode("latin-1")):
                    images.add(Image(ImageKind.PTX, int(target[1]), target[2]))
        return tuple(sorted(images))

    def _skip_padding(self, at: int, end: int) -> int:
        while at < end:
            block = self._elf.read(at, min(4096, end - at))
            if rest := block.lstrip(b"\0"):
                return at + len(block) - len(rest)
            at += len(block)
        return end

    def _header(self, layout: struct.Struct, at: int, end: int) -> bytes:
        self._headers_read += 1
        if self._headers_read > _MAX_HEADERS:
            raise DamagedBinaryError(f"it has more than {_MAX_HEADERS:,} fatbin headers")
        if at + layout.size > end:
            raise DamagedBinaryError(f"the fatbin header at byte {at:,} is cut short")
        return self._elf.read(at, layout.size)

    def _container(self, at: int, limit: int, origin: Origin) -> tuple[Fatbin, int]:
        magic, size = CONTAINER.unpack(self._header(CONTAINER, at, limit))
        end = at + CONTAINER.size + size
        if magic != MAGIC:
            raise DamagedBinaryError(f"{origin} holds no fatbin at byte {at:,}")
        if end > limit:
            raise DamagedBinaryError(f"the fatbin at byte {at:,} runs past its section")
        entries = list(self._entries(at + CONTAINER.size, end))
        targets = frozenset([entry.target for entry in entries])
        return _fatbin(origin, targets, self._has_code(entries)), end

    def _entries(self, at: int, end: int) -> Iterator[_Entry]:
        while at < end:
            kind, header, payload, packed, minor, major, architecture, flags, unpacked = (
                ENTRY.unpack(self._header(ENTRY, at, end))
            )
            if header < ENTRY.size or at + header + payload > end or packed > payload:
                raise DamagedBinaryError(f"the fatbin entry at byte {at:,} has impossible sizes")
            if kind in _KINDS:
                target = (kind, architecture, flags & (_SPECIFIC | _FAMILY), major, minor)
                stored_size, size = packed or payload, unpacked or payload
                yield _Entry(kind, target, at + header, stored_size, size, flags)
            at += header + payload

    def _has_code(self, entries: list[_Entry]) -> bool:
        """True unless the largest image is shown to define no function."""
        has_ptx = any(entry.kind == _PTX for entry in entries)
        limit = _MAX_EMPTY_IMAGE if has_ptx else MAX_OPENED_IMAGE
        entry = max(entries, key=lambda each: each.size, default=None)
        if entry is None or max(entry.size, entry.stored_size) > limit:
            return True
        data = self._elf.read(entry.offset, entry.stored_size)
        if entry.flags & _LZ4 and (b".text." if entry.kind == _CUBIN else b".entry") in data:
            return True  # LZ4 stores a word's first use verbatim, so most need no unpacking.
        if entry.flags & (_LZ4 | _ZSTD):
            data = (lz4_block if entry.flags & _LZ4 else zstd_frame)(data, entry.size)
        if entry.kind == _CUBIN:
            return b".shstrtab" not in data or b".text." in data
        return b".target" not in data or b".entry" in data or b".func" in data


def zstd_frame(data: bytes, size: int) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        unpacked: bytes = zstd.ZstdDecompressor().decompress(data, size)
    except zstd.ZstdError:
        return b""
    return unpacked if len(unpacked) == size else b""


def lz4_block(data: bytes, size: int) -> bytes:
    """Unpacks an LZ4 block, or returns b"" if it is damaged.

    It is plain Python, since blocks of a few kilobytes don't justify a compiled dependency.
    """
    out = bytearray()
    at = 0
    while at < len(data) and len(out) < size:
        token = data[at]
        literals, at = _lz4_length(data, at + 1, token >> 4)
        out += data[at : at + literals]
        at += literals
        if len(out) >= size:
            break
        distance = int.from_bytes(data[at : at + 2], "little")
        length, at = _lz4_length(data, at + 2, token & 15)
        length += 4
        if not 0 < distance <= len(out) or len(out) + length > size:
            return b""
        out += (out[-distance:] * (length // distance + 1))[:length]
    return bytes(out) if len(out) == size else b""


def _lz4_length(data: bytes, at: int, length: int) -> tuple[int, int]:
    more = length == 15
    while more and at < len(data):
        length += data[at]
        more = data[at] == 255
        at += 1
    return length, at
