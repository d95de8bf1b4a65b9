"""Tar headers, their compression, and the checks on members' names."""

import tarfile
from contextlib import suppress
from itertools import islice

from support.reading import entry, header
from tfpkg.containers import compression
from tfpkg.containers.safety import Budget, validated
from tfpkg.containers.tar import BLOCK, walk_tar
from tfpkg.core.errors import TfpkgError

_DECOMPRESSORS = {b"\x1f\x8b": compression.gunzip, b"\xfd7zXZ": compression.unxz}
_DECOMPRESSORS[b"\x28\xb5\x2f\xfd"] = compression.unzstd
_MAX_CHUNKS = 8


def with_checksums(data: bytes) -> bytes:
    """Otherwise nearly every mutation would stop at the first check."""
    blocks = [data[at : at + BLOCK] for at in range(0, len(data), BLOCK)]
    return b"".join(
        b"%s%06o\0 %s" % (block[:148], sum(block[:148] + b" " * 8 + block[156:]), block[156:])
        if block[257:262] == b"ustar"
        else block
        for block in blocks
    )


def unpacked(data: bytes) -> bytes:
    for magic, decompress in _DECOMPRESSORS.items():
        if data.startswith(magic):
            return b"".join(islice(decompress([data[:20], data[20:]]), _MAX_CHUNKS))
    return data


def run(data: bytes) -> None:
    with suppress(TfpkgError):
        data = unpacked(data)
        for member in validated(walk_tar(iter([with_checksums(data)])), Budget(len(data)), "input"):
            assert not {"", ".", ".."} & set(member.name.split("/"))
            assert len(member.read()) == member.size


def seeds() -> list[bytes]:
    links = header("a/l", tarfile.SYMTYPE, "../b") + header("c", tarfile.LNKTYPE, "a/b")
    tarball = header("./", tarfile.DIRTYPE) + entry("./ops-1.0/lib/a.so.1")
    tarball += header("./ops-1.0/lib/a.so", tarfile.SYMTYPE, "a.so.1")
    tarball += header("./ops-1.0/b.so", tarfile.LNKTYPE, "./ops-1.0/lib/a.so.1") + bytes(1024)
    compressors = (compression.gzip, compression.xz, compression.zstandard)
    packed = [b"".join(compress([tarball])) for compress in compressors]
    return [
        tarball,
        *packed,
        packed[0] + packed[0] + bytes(8),
        tarfile.TarInfo.create_pax_global_header({"comment": "a commit"}) + entry("a"),
        header("a", tarfile.DIRTYPE) + entry("a/b") + links + bytes(1024),
        entry("é" * 70, b"contents"),
        tarfile.TarInfo("g" * 120).tobuf(tarfile.GNU_FORMAT),
    ]
