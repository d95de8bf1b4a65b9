"""Tar headers, and the checks on members' names."""

import tarfile
from contextlib import suppress

from support.reading import entry, header
from tfpkg.containers.safety import Budget, validated
from tfpkg.containers.tar import BLOCK, walk_tar
from tfpkg.core.errors import TfpkgError


def with_checksums(data: bytes) -> bytes:
    """Otherwise nearly every mutation would stop at the first check."""
    blocks = [data[at : at + BLOCK] for at in range(0, len(data), BLOCK)]
    return b"".join(
        b"%s%06o\0 %s" % (block[:148], sum(block[:148] + b" " * 8 + block[156:]), block[156:])
        if block[257:262] == b"ustar"
        else block
        for block in blocks
    )


def run(data: bytes) -> None:
    with suppress(TfpkgError):
        for member in validated(walk_tar(iter([with_checksums(data)])), Budget(len(data)), "input"):
            assert not {"", ".", ".."} & set(member.name.split("/"))
            assert len(member.read()) == member.size


def seeds() -> list[bytes]:
    links = header("a/l", tarfile.SYMTYPE, "../b") + header("c", tarfile.LNKTYPE, "a/b")
    return [
        header("a", tarfile.DIRTYPE) + entry("a/b") + links + bytes(1024),
        entry("é" * 70, b"contents"),
        tarfile.TarInfo("g" * 120).tobuf(tarfile.GNU_FORMAT),
    ]
