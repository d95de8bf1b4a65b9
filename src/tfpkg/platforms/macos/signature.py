"""Reads the code signature of a Mach-O slice, and compares its hashes with the slice's pages.

A signature is a list of blobs, in big-endian byte order. Each code directory among them has a hash
of every page that lies before the signature. Certificates aren't verified.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Callable, Iterator

from tfpkg.core.errors import DamagedBinaryError
from tfpkg.core.record import plain_record
from tfpkg.model.signature import PageHashes, Signature

Read = Callable[[int, int], bytes]
"""Reads so many bytes at an offset in the slice."""

SIGNATURE_MAGIC, DIRECTORY_MAGIC = 0xFADE0CC0, 0xFADE0C02
SIGNATURE_HEADER = struct.Struct(">III")
"""The magic number, the length and the number of blobs."""
INDEX_ENTRY = BLOB_HEADER = struct.Struct(">II")
"""An entry has a blob's slot and offset. A blob starts with its magic number and its length."""
DIRECTORY_HEADER = struct.Struct(">9I4B")
DIRECTORY_SLOTS = (0, *range(0x1000, 0x1005))
"""The slot of the main code directory, and those of its alternates."""
_CERTIFICATE_SLOT = 0x10000
_MAX_BLOBS = 64
_CHUNK = 1 << 18
"""Small enough that the bytes are still in the processor's cache when they are hashed."""


@plain_record
class Algorithm:
    name: str
    new: Callable[[memoryview], hashlib._Hash]
    size: int
    strength: int


_ALGORITHMS = {
    1: Algorithm("SHA-1", hashlib.sha1, 20, strength=1),
    3: Algorithm("truncated SHA-256", hashlib.sha256, 20, strength=2),
    2: Algorithm("SHA-256", hashlib.sha256, 32, strength=3),
    4: Algorithm("SHA-384", hashlib.sha384, 48, strength=4),
}


@plain_record
class Blob:
    slot: int
    offset: int
    data: bytes


@plain_record(kw_only=True)
class CodeDirectory:
    data: bytes
    algorithm: Algorithm
    page_size: int
    signed_size: int
    hashes: slice
    """Where the hashes of the pages lie in `data`."""

    @classmethod
    def parse(cls, data: bytes) -> CodeDirectory:
        if len(data) < DIRECTORY_HEADER.size:
            raise DamagedBinaryError("a code directory is cut short")
        magic, _, _, _, start, _, _, pages, signed_size, size, kind, _, shift = (
            DIRECTORY_HEADER.unpack_from(data)
        )
        algorithm = _ALGORITHMS.get(kind)
        if magic != DIRECTORY_MAGIC:
            raise DamagedBinaryError("a code directory has the wrong magic number")
        if algorithm is None or algorithm.size != size:
            raise DamagedBinaryError(f"a code directory has the unknown hash type {kind}")
        if not 12 <= shift <= 16:
            raise DamagedBinaryError("a code directory has a page size that macOS doesn't use")
        if not DIRECTORY_HEADER.size <= start <= len(data) - pages * size:
            raise DamagedBinaryError("a code directory's hashes lie outside it")
        if pages << shift < signed_size:
            raise DamagedBinaryError("a code directory has fewer hashes than pages")
        return cls(
            data=data,
            algorithm=algorithm,
            page_size=1 << shift,
            signed_size=signed_size,
            hashes=slice(start, start + pages * size),
        )

    def hash_pages(self, read: Read, end: int) -> Iterator[bytes]:
        """The hashes that the pages before `end` have now, many in a row."""
        new, size, page = self.algorithm.new, self.algorithm.size, self.page_size
        for start in range(0, end, _CHUNK):
            chunk = memoryview(read(start, min(_CHUNK, end - start)))
            pages = range(0, len(chunk), page)
            yield b"".join([new(chunk[at : at + page]).digest()[:size] for at in pages])


def read_signature(read: Read, offset: int, size: int) -> Signature:
    """Judges the signature that LC_CODE_SIGNATURE points at. This reads the whole slice."""
    is_ad_hoc = True
    try:
        blobs = read_blobs(read(offset, size))
        is_ad_hoc = not has_certificate(blobs)
        directories = [CodeDirectory.parse(b.data) for b in blobs if b.slot in DIRECTORY_SLOTS]
    except DamagedBinaryError as error:
        return Signature(is_ad_hoc=is_ad_hoc, damage=str(error))
    directories.sort(key=lambda each: -each.algorithm.strength)
    compared = tuple(_compare(each, read, offset) for each in directories)
    return Signature(is_ad_hoc=is_ad_hoc, directories=compared)


def read_blobs(data: bytes) -> list[Blob]:
    """The blobs of a signature, in the order of its index."""
    magic, length, count = SIGNATURE_HEADER.unpack_from(data.ljust(SIGNATURE_HEADER.size, b"\0"))
    if magic != SIGNATURE_MAGIC:
        raise DamagedBinaryError("there is no signature where its load command points")
    index_end = SIGNATURE_HEADER.size + count * INDEX_ENTRY.size
    if count > _MAX_BLOBS or not index_end <= length <= len(data):
        raise DamagedBinaryError("the signature is cut short")
    blobs: dict[int, Blob] = {}
    for slot, offset in INDEX_ENTRY.iter_unpack(data[SIGNATURE_HEADER.size : index_end]):
        size = int.from_bytes(data[offset + 4 : offset + 8])
        if not BLOB_HEADER.size <= size <= length - offset:
            raise DamagedBinaryError("a part of the signature lies outside it")
        blobs.setdefault(slot, Blob(slot, offset, data[offset : offset + size]))
    if blobs.keys().isdisjoint(DIRECTORY_SLOTS):
        raise DamagedBinaryError("the signature has no code directory")
    return list(blobs.values())


def has_certificate(blobs: list[Blob]) -> bool:
    """`codesign` gives even an ad hoc signature the blob for certificates, but leaves it empty."""
    return any(b.slot == _CERTIFICATE_SLOT and len(b.data) > BLOB_HEADER.size for b in blobs)


def _compare(directory: CodeDirectory, read: Read, signature_offset: int) -> PageHashes:
    stored, size = directory.data[directory.hashes], directory.algorithm.size
    # `strip` moves the signature forward, and the pages that it cut off count as stale.
    found = b"".join(directory.hash_pages(read, min(directory.signed_size, signature_offset)))
    pages = -(-directory.signed_size // directory.page_size)
    starts = range(0, pages * size, size) if found != stored else ()
    stale = [at // size for at in starts if found[at : at + size] != stored[at : at + size]]
    return PageHashes(
        algorithm=directory.algorithm.name,
        pages=pages,
        stale=len(stale),
        first_stale=stale[0] * directory.page_size if stale else 0,
    )
