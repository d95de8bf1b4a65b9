"""Compression and decompression in bounded chunks, so that no input decides the use of memory.

Compression uses every core, and its output doesn't depend on how many there are.
"""

from __future__ import annotations

import bz2
import lzma
import os
import queue
import struct
import sys
import threading
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar, cast

from isal import igzip_lib

from tfpkg.core.concurrency import usable_cores
from tfpkg.core.errors import InputError
from tfpkg.model.members import CHUNK

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_IsalError = cast(type[Exception], igzip_lib.IsalError)
_PIECE = 256 << 10
"""Decompressing into pieces that fit the processor's cache is a quarter faster than into 1 MB.

A zip file's members gain more from fewer hand-overs between threads, so they get a whole CHUNK.
"""
_CHUNKS_AHEAD = 64
_FREE_STREAMS, _MIN_AVERAGE_STREAM = 16, 64 << 10
_PARALLEL_BZIP2_FROM = 1 << 20
_MAX_BZ2_THREADS = 8
_BZIP2_TAIL = 16 << 10
_BZIP2_END_MARK = f"{0x177245385090:048b}"

ZSTD_LEVEL = 3
DEFLATE_LEVEL = 3
XZ_PRESET = 3

_MAX_XZ_MEMORY = 130 << 20  # A dictionary of 128 MB, and the decoder's own state.
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\x03"  # No name and no time.

_DEFLATE_PIECE = 1 << 20
_DEFLATE_END = b"\x03\x00"  # An empty last block.
# bzip2's first stage may grow a piece by a quarter, and the result must fit one 900 KB block.
_BZIP2_PIECE = 700_000
_BZIP2_HEADER = b"BZh9"
_BZIP2_END, _BZIP2_END_BITS = 0x177245385090, 48
_CRC_BITS = 32
_CRC_MASK = (1 << _CRC_BITS) - 1

_T = TypeVar("_T")

_DELTA_WINDOW_LOG = 25
_MIN_DELTA_BASE = 8
"""zstd takes no shorter prefix."""


class Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


def read_range(descriptor: int, offset: int, size: int) -> Iterator[bytes]:
    """Yields `size` bytes from `offset`. Several threads may share the descriptor."""
    end = offset + size
    while offset < end:
        chunk = os.pread(descriptor, min(CHUNK, end - offset), offset)
        if not chunk:
            raise InputError("it is truncated")
        offset += len(chunk)
        yield chunk


def inflate(source: Iterable[bytes]) -> Iterator[bytes]:
    return _decompress(source, igzip_lib.IgzipDecompressor, "deflate", piece=CHUNK)


def unzstd(source: Iterable[bytes], padding: bytes = b"") -> Iterator[bytes]:
    return _decompress(source, zstd.ZstdDecompressor, "zstd", padding)


def unbzip2(source: Iterable[bytes]) -> Iterator[bytes]:
    return _decompress(source, bz2.BZ2Decompressor, "bzip2", padding=b"\0")


def gunzip(source: Iterable[bytes]) -> Iterator[bytes]:
    start = partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_GZIP)
    return _decompress(source, start, "gzip", padding=b"\0")


def unxz(source: Iterable[bytes]) -> Iterator[bytes]:
    start = partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, _MAX_XZ_MEMORY)
    return _decompress(source, start, "xz", padding=b"\0")


def read_file(
    decompress: Callable[[Iterable[bytes]], Iterator[bytes]],
    path: Path,
    consumed: Callable[[int], None],
) -> Generator[bytes]:
    """Like `read_bzip2_file`, for a format that one thread decompresses."""
    with path.open("rb", buffering=0) as stream:
        packed = iter(partial(stream.read, CHUNK), b"")
        with closing(read_ahead(decompress(packed))) as chunks:
            for chunk in chunks:
                consumed(stream.tell())
                yield chunk


def read_bzip2_file(path: Path, consumed: Callable[[int], None]) -> Generator[bytes]:
    """Yields the file's decompressed contents.

    `consumed` is told how many bytes of the file have been used so far.
    """
    with path.open("rb", buffering=0) as stream:
        size = os.fstat(stream.fileno()).st_size
        _check_bzip2_end(os.pread(stream.fileno(), _BZIP2_TAIL, max(size - _BZIP2_TAIL, 0)))
        if size >= _PARALLEL_BZIP2_FROM:
            yield from _read_bzip2_in_parallel(path, consumed)
        else:
            yield from unbzip2(read_range(stream.fileno(), 0, size))


def read_ahead(source: Iterator[bytes], chunks: int = _CHUNKS_AHEAD) -> Generator[bytes]:
    """Runs `source` in a thread, ahead of the consumer. Closing the generator stops the thread."""
    ready: queue.Queue[bytes | BaseException | None] = queue.Queue(chunks)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for chunk in source:
                ready.put(chunk)
                if abandoned.is_set():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    producer = threading.Thread(target=produce, name="tfpkg-read-ahead", daemon=True)
    producer.start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        abandoned.set()
        with suppress(queue.Empty):
            for _ in range(chunks):
                ready.get_nowait()
        if not sys.is_finalizing():
            producer.join()


def zstandard(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Compresses to one zstd frame, which is the same for any number of workers above zero."""
    parameter = zstd.CompressionParameter
    options: dict[int, int] = {
        parameter.compression_level: ZSTD_LEVEL,
        parameter.checksum_flag: 1,
        parameter.nb_workers: min(usable_cores(), parameter.nb_workers.bounds()[1]),
    }
    compressor = zstd.ZstdCompressor(options=options)
    for chunk in chunks:
        yield compressor.compress(chunk)
    yield compressor.flush()


def deflate(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Compresses to a raw deflate stream, as in a zip file.

    It uses zlib, because isal's output depends on the processor.
    """
    yield from _in_parallel(_deflate_piece, _pieces(chunks, _DEFLATE_PIECE))
    yield _DEFLATE_END


def gzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    crc = size = 0

    def measured() -> Iterator[bytes]:
        nonlocal crc, size
        for chunk in chunks:
            crc, size = zlib.crc32(chunk, crc), size + len(chunk)
            yield chunk

    yield _GZIP_HEADER
    yield from deflate(measured())
    yield struct.pack("<II", crc, size % (1 << 32))


def xz(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = lzma.LZMACompressor(preset=XZ_PRESET)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def bzip2(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """One stream, spliced from blocks that were compressed apart.

    Writing a stream for each block would be simpler, but some readers stop after the first.
    Blocks don't end on a byte, so each is shifted to meet the one before.
    """
    yield _BZIP2_HEADER
    spare = spare_bits = checksum = 0
    for block, bits, crc in _in_parallel(_bzip2_block, _pieces(chunks, _BZIP2_PIECE)):
        checksum = ((checksum << 1 | checksum >> 31) & _CRC_MASK) ^ crc
        joined = spare << bits | block
        size, spare_bits = divmod(spare_bits + bits, 8)
        spare = joined & (1 << spare_bits) - 1
        yield (joined >> spare_bits).to_bytes(size)
    end = (spare << _BZIP2_END_BITS | _BZIP2_END) << _CRC_BITS | checksum
    padding = -spare_bits % 8
    yield (end << padding).to_bytes((spare_bits + _BZIP2_END_BITS + _CRC_BITS + padding) // 8)


def _decompress(
    source: Iterable[bytes],
    start: Callable[[], Decompressor],
    method: str,
    padding: bytes = b"",
    piece: int = _PIECE,
) -> Iterator[bytes]:
    """Decompresses one stream, or several in a row, as parallel compressors write them.

    Any number of the byte `padding` may follow a stream.
    """
    stream, streams, size = start(), 1, 0
    try:
        for data in source:
            while data or not (stream.needs_input or stream.eof):
                if stream.eof:
                    if not (data := data.lstrip(padding)):
                        break
                    stream, streams = start(), streams + 1
                    if streams > _FREE_STREAMS + size // _MIN_AVERAGE_STREAM:
                        raise InputError(f"its {method} data is cut into too many tiny streams")
                if chunk := stream.decompress(data, piece):
                    size += len(chunk)
                    yield chunk
                data = stream.unused_data if stream.eof else b""
    except (OSError, OverflowError, _IsalError, lzma.LZMAError, zstd.ZstdError) as error:
        # An error with an errno comes from the disk. libbz2's OSError has none.
        if getattr(error, "errno", None):
            raise
        raise InputError(f"its {method} data is damaged ({error})") from error
    if not stream.eof:
        raise InputError(f"it is truncated: its {method} data ends early")


def _check_bzip2_end(tail: bytes) -> None:
    """Refuses a truncated download at once, without decompressing it.

    The end mark is not byte-aligned, and a CRC follows it. Into a pipe, bsdtar then writes zeros
    up to a multiple of 10 KB.
    """
    last = tail.rstrip(b"\0")[-11:] + b"\0"
    if _BZIP2_END_MARK not in f"{int.from_bytes(last):096b}":
        raise InputError("it is truncated: its bzip2 data has no end mark")


def _read_bzip2_in_parallel(path: Path, consumed: Callable[[int], None]) -> Iterator[bytes]:
    import rapidgzip

    threads = min(usable_cores(), _MAX_BZ2_THREADS)
    # A descriptor, because rapidgzip can't open a name that isn't UTF-8.
    with path.open("rb", buffering=0) as stream:
        try:
            with closing(rapidgzip.IndexedBzip2File(stream.fileno(), threads)) as reader:
                while chunk := reader.read(CHUNK):
                    consumed(reader.tell_compressed() // 8)
                    yield chunk
        except (RuntimeError, ValueError, IndexError, ArithmeticError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"its bzip2 data is damaged ({reason})") from error


def _deflate_piece(piece: bytes) -> bytes:
    compressor = zlib.compressobj(DEFLATE_LEVEL, wbits=-zlib.MAX_WBITS)
    return compressor.compress(piece) + compressor.flush(zlib.Z_SYNC_FLUSH)


def _bzip2_block(piece: bytes) -> tuple[int, int, int]:
    """The one block that a piece compresses to: its bits, how many they are, and its CRC."""
    body = bz2.compress(piece, 9).removeprefix(_BZIP2_HEADER)
    crc = int.from_bytes(body[6:10])
    trailer, trailer_bits = _BZIP2_END << _CRC_BITS | crc, _BZIP2_END_BITS + _CRC_BITS
    tail = int.from_bytes(body[-11:])
    padding = next(n for n in range(8) if tail >> n & (1 << trailer_bits) - 1 == trailer)
    cut = trailer_bits + padding
    return int.from_bytes(body) >> cut, 8 * len(body) - cut, crc


def _pieces(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """The same bytes, cut at fixed places."""
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) >= size:
            yield bytes(pending[:size])
            del pending[:size]
    if pending:
        yield bytes(pending)


def _in_parallel(work: Callable[[bytes], _T], pieces: Iterable[bytes]) -> Iterator[_T]:
    """Like Executor.map, but with only a few pieces in memory at a time."""
    workers = usable_cores()
    running: deque[Future[_T]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for piece in pieces:
            running.append(pool.submit(work, piece))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def delta_from(base: bytes, data: bytes) -> bytes:
    """Compresses `data` into what it has that `base` lacks. Together they may be up to 32 MB."""
    parameter = zstd.CompressionParameter
    options: dict[int, int] = {
        parameter.enable_long_distance_matching: 1,
        parameter.window_log: _DELTA_WINDOW_LOG,
    }
    return zstd.compress(data, options=options, zstd_dict=_as_prefix(base))


def undo_delta(base: bytes, delta: bytes) -> bytes:
    """The data that `delta_from` was given. Raises ValueError if the delta is damaged."""
    try:
        return zstd.decompress(delta, zstd_dict=_as_prefix(base))
    except zstd.ZstdError as error:
        raise ValueError(error) from error


def _as_prefix(base: bytes) -> tuple[zstd.ZstdDict, int]:
    return zstd.ZstdDict(base.ljust(_MIN_DELTA_BASE), is_raw=True).as_prefix
