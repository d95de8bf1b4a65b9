"""The files of a package: as they are stored, as they are listed, and as a repair revises them."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from tfpkg.core.errors import InputError
from tfpkg.core.limits import check_metadata_size
from tfpkg.core.record import plain_record
from tfpkg.model.package import File, Metadata, Placeholder

CHUNK = 1 << 20

HEAD_SIZE = 4096
"""This many bytes from the start of a file are enough to tell its format."""


class DamagedMemberError(InputError):
    """One member can't be read. In a wheel or a folder, the others still can."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"its member {name!r} can't be read: {reason}")
        self.reason = reason


class Kind(StrEnum):
    FILE = "file"
    DIRECTORY = "directory"
    SYMLINK = "symlink"
    HARDLINK = "hardlink"


def no_chunks() -> Iterator[bytes]:
    return iter(())


@plain_record(kw_only=True, slots=True)
class Member:
    name: str
    """Relative and normalised, with no "/" at its end."""
    kind: Kind
    mode: int
    """The permission bits only."""
    mtime: int
    size: int = 0
    link: str | None = None
    """A symlink's text, or the name of the earlier file that a hard link repeats."""
    chunks: Callable[[], Iterator[bytes]] = no_chunks
    """Yields the contents.

    In a conda archive they can be read only once, and only before the next member.
    """
    on_disk: Path | None = None
    """Where the file lies, if it isn't in an archive."""

    def read(self) -> bytes:
        """All the contents of a file that should be small, such as metadata."""
        check_metadata_size(self.name, self.size)
        return b"".join(self.chunks())


def clean_name(raw: str) -> str:
    """The name without "." and empty components. An absolute name stays so, to be refused later."""
    if raw.startswith((".", "/")) or raw.endswith(("/", ".")) or "//" in raw or "/./" in raw:
        parts = [part for part in raw.split("/") if part not in ("", ".")]
        return "/" * raw.startswith("/") + "/".join(parts)
    return raw


def is_outside(name: str) -> bool:
    return name.startswith("/") or (".." in name and ".." in name.split("/"))


@plain_record(slots=True)
class Contents:
    """A file that was read. Nearly all records use SHA-256, so only that is worked out at once."""

    sha256: str
    chunks: Callable[[], Iterator[bytes]]
    """Reads the file again."""

    def digest(self, algorithm: str) -> str:
        if algorithm == "sha256":
            return self.sha256
        digest = hashlib.new(algorithm, usedforsecurity=False)
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()


@plain_record(slots=True)
class Listed:
    """One row of paths.json or RECORD."""

    size: int | None = None
    digest: str | None = None
    """In hexadecimal."""
    placeholder: Placeholder | None = None
    is_link: bool = False
    algorithm: str = "sha256"
    """The name that hashlib has for the hash."""

    def disagreement(self, size: int, contents: Contents | None, manifest: str) -> str | None:
        if self.size is not None and size != self.size:
            return f"it has {size:,} bytes, where {manifest} records {self.size:,}"
        if self.digest and contents and contents.digest(self.algorithm) != self.digest:
            name = re.sub(r"^SHA(?=\d+$)", "SHA-", self.algorithm.upper())
            return f"its {name} hash is not the one that {manifest} records"
        return None


@plain_record
class Manifest:
    metadata: Metadata
    name: str = ""
    """The file that holds the rows."""
    rows: dict[str, Listed] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)
    """Faults of the metadata that leave the package readable."""
    is_local: bool = False
    """Whether an installed package came from this machine rather than from a server."""
    flaws: dict[str, str] = field(default_factory=dict)
    """Faults of the file that holds the rows, which leave some files unverified."""
    is_enforced: bool = True
    """Whether the installer holds the files to the rows. pip doesn't."""

    def verify(
        self, files: Mapping[str, File], contents: Mapping[str, Contents]
    ) -> Iterator[tuple[str, str]]:
        """Yields (path, problem) for each file that is missing or differs from its row.

        Links are not compared, because each builder records them differently.
        """
        for path, listed in self.rows.items():
            file = files.get(path)
            if file is None and not is_outside(path):
                yield path, f"it is missing, although {self.name} lists it"
            elif file and file.link is None and not listed.is_link:
                problem = listed.disagreement(file.size, contents.get(path), self.name)
                yield from [(path, problem)] if problem else []


@plain_record(kw_only=True)
class Revision:
    file: Path
    """A temporary file with the new contents, or a symlink with the new link's text."""
    mode: int
    is_new: bool
    placeholder: Placeholder | None = None
    """A prefix placeholder that must be added to the package's records."""
    owner: str | None = None
    """For a new file in an environment: an existing file of the package that will own it."""

    @cached_property
    def link(self) -> str | None:
        return os.readlink(self.file) if self.file.is_symlink() else None

    @cached_property
    def size(self) -> int:
        return self.file.lstat().st_size

    @cached_property
    def sha256(self) -> bytes:
        """The hash of the new contents.

        A link hashes as empty, as it does for conda's builders when its target is outside the
        package.
        """
        digest = hashlib.sha256()
        if self.link is None:
            for chunk in read_chunks(self.file):
                digest.update(chunk)
        return digest.digest()


Revisions = Mapping[str, Revision]
"""The files that a repair changes or adds, by path relative to the package's root."""
Advance = Callable[[int], None]
"""A callback that is given the unpacked size of each member once it is written."""


def read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as stream:
        while chunk := stream.read(CHUNK):
            yield chunk
