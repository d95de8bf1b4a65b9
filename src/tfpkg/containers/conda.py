"""The .conda container: a zip file that holds two tar streams, each compressed with zstd."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tfpkg.containers import compression
from tfpkg.containers.base import Consumed, Rewrite
from tfpkg.containers.tar import TAR_END, tar_entry, tar_stream, walk_tar
from tfpkg.containers.zip import STORED, ZIP_STARTS, ZipWriter, new_entry
from tfpkg.containers.zip_reader import ZipEntry, ZipReader
from tfpkg.core import limits
from tfpkg.core.errors import InputError
from tfpkg.model.members import (
    CHUNK,
    DamagedMemberError,
    Member,
)

_METADATA = b'{"conda_pkg_format_version": 2}'


def is_info(path: str) -> bool:
    return path.partition("/")[0] == "info"


class CondaArchive:
    name = "conda"
    suffix = ".conda"
    random_access = False

    def matches(self, path: Path, head: bytes) -> bool:
        names = _names_in(path) if head.startswith(ZIP_STARTS) else set()
        # A wheel may hold a .tar.zst as data, and so may a zip of a build's results.
        is_wheel = any(name.partition("/")[0].endswith(".dist-info") for name in names)
        parts = [name for name in names if name.endswith(".tar.zst") and "/" not in name]
        is_named = any(name.startswith(("info-", "pkg-")) for name in parts)
        return not is_wheel and bool(parts) and (is_named or "metadata.json" in names)

    def open(self, path: Path, consumed: Consumed) -> AbstractContextManager[Iterable[Member]]:
        """The members of the info part come first."""
        return closing(_members(path, consumed))

    def write(self, rewrite: Rewrite, stream: BinaryIO) -> None:
        writer = ZipWriter(stream)
        entry = partial(new_entry, method=STORED, mode=0o644, mtime=0)
        with tempfile.TemporaryFile() as info:

            def payload() -> Iterator[Member]:
                for member in rewrite.members:
                    if is_info(member.name):
                        info.writelines(tar_entry(member))
                    else:
                        yield member

            writer.add(entry("metadata.json", size=len(_METADATA)), [_METADATA])
            payload_entry = entry(f"pkg-{rewrite.stem}.tar.zst", size=rewrite.size)
            writer.add(payload_entry, compression.zstandard(tar_stream(payload())))
            info.write(TAR_END)
            info_entry = entry(f"info-{rewrite.stem}.tar.zst", size=info.tell())
            info.seek(0)
            writer.add(info_entry, compression.zstandard(iter(partial(info.read, CHUNK), b"")))
        writer.finish()

    def can_be_renamed(self, path: Path, stem: str) -> bool:
        """Whether the archive's two parts are named after `stem`.

        Installers look the two parts up by the archive's own name.
        """
        return {f"pkg-{stem}.tar.zst", f"info-{stem}.tar.zst"} <= _names_in(path)


def _names_in(path: Path) -> set[str]:
    """Empty for a zip file that can't be a .conda, which spares listing a large wheel twice."""
    with path.open("rb", buffering=0) as stream:
        archive = ZipReader(stream.fileno())
        entries = archive.entries if archive.may_name(b".tar.zst") else ()
        return {entry.name.removeprefix("./") for entry in entries}


def _members(path: Path, consumed: Consumed) -> Generator[Member]:
    used = 0

    def counted(chunks: Iterator[bytes]) -> Iterator[bytes]:
        nonlocal used
        try:
            for chunk in chunks:
                used += len(chunk)
                yield chunk
        # The parts are streams, so damage also loses every later file.
        except DamagedMemberError as error:
            raise InputError(str(error)) from error

    with path.open("rb", buffering=0) as stream:
        archive = ZipReader(stream.fileno())
        for part in [_part(archive, "info"), _part(archive, "pkg")]:
            unpacked = compression.unzstd(counted(archive.chunks(part)))
            with closing(compression.read_ahead(unpacked)) as chunks:
                yield from walk_tar(_reporting(chunks, lambda: consumed(used)))


def _reporting(chunks: Iterator[bytes], report: Callable[[], None]) -> Iterator[bytes]:
    for chunk in chunks:
        report()
        yield chunk


def _part(archive: ZipReader, part: str) -> ZipEntry:
    found = [
        entry
        for entry in archive.entries
        if entry.name.startswith(f"{part}-") and entry.name.endswith(".tar.zst")
    ]
    if len(found) != 1:
        raise InputError(f"a .conda holds one {part}-*.tar.zst, and this holds {len(found)}")
    if found[0].size > limits.max_unpacked_bytes(archive.size):
        raise InputError(f"its {part} part is over the limit on unpacked size")
    return found[0]
