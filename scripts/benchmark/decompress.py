"""Decompresses an archive and throws the bytes away, to compare an audit with. Uses no tfpkg."""

import os
import sys
import zipfile

PIECE = 256 << 10


def drain(stream):
    while stream.read(PIECE):
        pass


def conda(path):
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".zst"):
                with archive.open(name) as packed, zstd.open(packed) as stream:
                    drain(stream)


def tar_bz2(path):
    import rapidgzip

    with rapidgzip.IndexedBzip2File(path, len(os.sched_getaffinity(0))) as stream:
        drain(stream)


def wheel(path):
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as stream:
                drain(stream)


if __name__ == "__main__":
    {"conda": conda, "bz2": tar_bz2, "whl": wheel}[sys.argv[1].rpartition(".")[2]](sys.argv[1])
