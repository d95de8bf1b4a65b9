"""Keeps what was read from packages, so that each TensorFlow is read once.

No lock is needed: an entry appears by renaming, and is checked when it is read. A cache that
can't be read or written only makes tfpkg slower.
"""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import random
from typing import TypeVar

from tfpkg._version import __version__
from tfpkg.core.cache_entry import read_entry, write_entry
from tfpkg.core.errors import UsageError
from tfpkg.core.record import plain_record

T = TypeVar("T")
DEFAULT_LIMIT = 10 << 30


_SOURCE = Path(__file__).parents[1]
_ENTRIES, _DOWNLOADS = "tfpkg-entries", "tfpkg-downloads"
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *([KMGT]?)(?:i?B)?", re.IGNORECASE)
_PARTIAL = ".partial"
_IN_USE_SECONDS = 3600
_TRIMS_PER_FILL = 100
_HASHED_AT_ONCE = 1 << 20

_NANOSECONDS = 1_000_000_000
_CLOCK_TICK = _NANOSECONDS // 50


@plain_record
class Usage:
    files: int = 0
    size: int = 0


@plain_record
class ContentHash:
    sha256: str


@plain_record
class Cache:
    folder: Path
    """The cache's root. tfpkg touches only its own two subfolders, so it may hold other things."""
    limit: int = DEFAULT_LIMIT

    @classmethod
    def default(cls) -> Cache:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folder = os.environ.get("TFPKG_CACHE_DIR") or os.path.join(home, "tfpkg")
        size = os.environ.get("TFPKG_CACHE_SIZE")
        return cls(Path(folder).absolute(), _parse_size(size) if size else DEFAULT_LIMIT)

    @property
    def entries(self) -> Path:
        return self.folder / _ENTRIES

    @property
    def downloads(self) -> Path:
        """The folder for downloads, which the caller must create.

        Its files count toward the limit, and those with the oldest mtime are evicted first.
        """
        return self.folder / _DOWNLOADS

    def load(self, kind: type[T], *key: object) -> T | None:
        """The value stored under `key`, or None. Keys are compared by their repr."""
        path = self._path(kind, key)
        try:
            with path.open("rb") as stream:
                value = read_entry(stream, kind)
        except (OSError, MemoryError):
            return None
        with suppress(OSError):
            os.utime(path)
        return value

    def store(self, value: T, *key: object) -> None:
        """Stores a value under `key`, and trims the cache now and then."""
        path = self._path(type(value), key)
        partial = path.with_name(f"{path.name}.{os.urandom(8).hex()}{_PARTIAL}")
        size = 0
        try:
            with suppress(OSError):
                self.entries.mkdir(parents=True, exist_ok=True)
                with partial.open("xb") as stream:
                    write_entry(stream, value, type(value))
                    size = stream.tell()
                partial.replace(path)
        finally:
            _remove(partial)
        # Walking a full cache costs more than a quick audit. Chance needs no count that all runs
        # share, and still trims about once for each hundredth of the limit that is written.
        if size > random() * self.limit / _TRIMS_PER_FILL:
            self.trim()

    def usage(self, folder: Path) -> Usage:
        sizes = [status.st_size for _, status in _files_under(folder)]
        return Usage(len(sizes), sum(sizes))

    def trim(self) -> None:
        """Removes the least recently used files until the rest fit.

        Downloads go first, being large and seldom needed twice, but not one that may be in use.
        """
        downloads, entries = (
            sorted(_files_under(folder), key=lambda file: file[1].st_mtime_ns)
            for folder in (self.downloads, self.entries)
        )
        idle = time.time() - _IN_USE_SECONDS
        in_use = sum(status.st_size for _, status in downloads if status.st_mtime >= idle)
        excess = sum(status.st_size for _, status in (*downloads, *entries)) - self.limit
        for path, status in downloads:
            if excess > 0 and status.st_mtime < idle and _remove(path):
                excess -= status.st_size
        # Don't evict entries to make room for downloads in use, which will soon be evicted anyway.
        excess -= in_use
        for path, status in entries:
            expendable = status.st_mtime < idle if path.endswith(_PARTIAL) else excess > 0
            if expendable and _remove(path):
                excess -= status.st_size

    def clear(self) -> Usage:
        """Removes every file that it can, and returns their number and size."""
        removed = [
            status.st_size
            for folder in (self.entries, self.downloads)
            for path, status in _files_under(folder)
            if _remove(path)
        ]
        for folder in (self.entries, self.downloads):
            for empty, _, _ in () if folder.is_symlink() else os.walk(folder, topdown=False):
                with suppress(OSError):
                    os.rmdir(empty)
        return Usage(len(removed), sum(removed))

    def _path(self, kind: type, key: tuple[object, ...]) -> Path:
        whole_key = ascii((code_fingerprint(), kind.__name__, key))
        return self.entries / hashlib.sha256(whole_key.encode()).hexdigest()[:40]


def stamp(paths: Iterable[Path | str], *, trusting: bool = False) -> str | None:
    """A fingerprint that changes whenever one of the files changes, appears or disappears.

    Unless `trusting`, it is None if a file changed so recently that a further change might get the
    same timestamp.
    """
    now = time.time_ns()
    digest = hashlib.sha256()
    for path in paths:
        try:
            s = os.stat(path)
        except (OSError, ValueError):
            digest.update(b"absent;")
            continue
        tick = _CLOCK_TICK if s.st_ctime_ns % _NANOSECONDS else 2 * _NANOSECONDS
        if abs(now - s.st_ctime_ns) < tick and not trusting:
            return None
        digest.update(
            b"%d %d %d %d %d;" % (s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)
        )
    return digest.hexdigest()


def known_hash(path: Path, cache: Cache) -> str | None:
    current = stamp([path])
    known = cache.load(ContentHash, current) if current else None
    return known.sha256 if known else None


def content_hash(
    path: Path, cache: Cache | None = None, is_cancelled: Callable[[], bool] = lambda: False
) -> str:
    """The file's SHA-256, computed once for as long as the file stays as it is."""
    if cache and (known := known_hash(path, cache)):
        return known
    before, digest = stamp([path]), hashlib.sha256()
    with path.open("rb", buffering=0) as stream:
        while chunk := stream.read(_HASHED_AT_ONCE):
            if is_cancelled():
                raise InterruptedError
            digest.update(chunk)
    sha256 = digest.hexdigest()
    if cache and before and stamp([path]) == before:
        cache.store(ContentHash(sha256), before)
    return sha256


def _files_under(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """The path and status of each file under `folder`, without following links.

    Files that another run removes meanwhile are skipped.
    """
    if os.path.islink(folder):
        return
    for parent, folders, names in os.walk(folder):
        for name in (*names, *(f for f in folders if os.path.islink(os.path.join(parent, f)))):
            with suppress(OSError):
                yield (path := os.path.join(parent, name)), os.lstat(path)


def _remove(path: Path | str) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True


def _parse_size(text: str) -> int:
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise UsageError(f"TFPKG_CACHE_SIZE is {text!r}; give a size such as 500M or 20G")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2].upper() or " "))


@cache
def code_fingerprint() -> str:
    """A hash of tfpkg's version and source files, since development builds share a version."""
    digest = hashlib.sha256(__version__.encode())
    for folder, _, names in sorted(os.walk(_SOURCE)):
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(f"{folder}/{name}", "rb", buffering=0) as module:
                digest.update(module.read())
    return digest.hexdigest()
