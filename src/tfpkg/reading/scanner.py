"""The single pass over a package's members: hash each, and keep what is of interest."""

from __future__ import annotations

import hashlib
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import chain

from tfpkg.build_paths.scan.text import scan_text
from tfpkg.containers.compression import read_ahead
from tfpkg.core import limits
from tfpkg.core.concurrency import usable_cores
from tfpkg.core.errors import InputError
from tfpkg.core.record import plain_record
from tfpkg.core.text import decode
from tfpkg.ecosystems.base import Ecosystem
from tfpkg.model.binary import is_named_as_library
from tfpkg.model.build_path import PathScan
from tfpkg.model.members import (
    CHUNK,
    HEAD_SIZE,
    Contents,
    DamagedMemberError,
    Kind,
    Member,
    no_chunks,
)
from tfpkg.model.package import File
from tfpkg.reading.base import ScanRequest
from tfpkg.reading.binaries import Analysis, looks_binary
from tfpkg.reading.pool import BinaryCopy, BinaryReaderPool
from tfpkg.reading.python_sources import MAX_SOURCE_BYTES, affects_loading
from tfpkg.reading.sparse_copy import NOTHING, large_code, spool

_OWN_THREAD_FROM = CHUNK
_READ_AHEAD_FROM = 64 * CHUNK
_CHUNKS_AHEAD = 24
_MAX_THREADS = 4
_CORES_FOR_LARGEST = 2
"""One decompresses it, and one hashes and writes it."""
_LINKER_SCRIPT = re.compile(rb"\b(INPUT|GROUP|OUTPUT_FORMAT)\s*\(|GNU ld script|--- !tapi-tbd")
_LINK_AS_TEXT = re.compile(rb"[\w./+-]{1,255}(\.so(\.\d+)+|\.dylib)")
_SCRIPT_HEAD = 4096
_WINDOW = 16 << 20
_MAX_PATHS = 1000
_NO_PATHS = PathScan()


@plain_record(slots=True)
class Scanned:
    file: File
    sha256: str | None = None
    analysis: Future[Analysis] | None = None
    text: str | None = None
    paths: PathScan | None = None
    damage: str | None = None
    flaw: str | None = None
    """A fault that is harmless if the installer accepts it."""


class Scanner:
    def __init__(
        self,
        ecosystem: Ecosystem,
        request: ScanRequest,
        pool: BinaryReaderPool,
        advance: Callable[[int], None],
        *,
        can_reread: bool,
    ) -> None:
        """`advance` is told of each further amount read, and may raise to end the pass.

        With `can_reread`, a member can be unpacked a second time, so its first copy may be sparse.
        """
        self.scanned: dict[str, Scanned] = {}
        self.info: dict[str, bytes] = {}
        """The files of metadata that describe the package."""
        self._rereaders: dict[str, Callable[[], Iterator[bytes]]] = {}
        self._ecosystem = ecosystem
        self._can_reread = can_reread
        self._platforms = request.platforms
        self._folders = request.folders
        self._is_wanted = _matcher(request.texts)
        self._in_full = request.in_full
        self._pool = pool
        self._advance = advance
        self._lock = threading.Lock()
        self._kept = self._binaries = 0
        self._abandoned = False

    def add(self, member: Member, *, overlap: bool = False) -> None:
        """With `overlap`, the member is decompressed by another thread."""
        if member.kind is Kind.DIRECTORY:
            return
        if member.kind is Kind.SYMLINK:
            scanned = Scanned(File(0, member.mode, member.link))
        elif member.link is not None:
            scanned = self.scanned[member.link]
        elif overlap:
            with closing(read_ahead(member.chunks(), _CHUNKS_AHEAD)) as chunks:
                scanned = self._scan(member, chunks)
        else:
            scanned = self._scan(member, member.chunks())
        with self._lock:
            earlier = self.scanned.get(member.name)
            if earlier and not self._ecosystem.is_metadata(member.name):
                scanned = _repeated(earlier, scanned)
            self.scanned[member.name] = scanned
            if self._can_reread or member.on_disk:
                self._rereaders[member.name] = member.chunks
            self._binaries += scanned.analysis is not None
        if self._binaries > limits.MAX_BINARIES:
            raise InputError(f"it is over the limit of {limits.MAX_BINARIES:,} binaries")

    def add_all(self, members: Sequence[Member]) -> None:
        """Scans members that can be read in any order, starting with the largest."""
        copies = Counter(member.name for member in members)

        def goes_first(member: Member) -> bool:
            # A small library that came last would wait for the analysis of the largest.
            is_urgent = member.size >= _OWN_THREAD_FROM or is_named_as_library(member.name)
            # The copies of one name are scanned in order, since pip installs the last.
            return is_urgent and copies[member.name] == 1

        first = sorted(filter(goes_first, members), key=lambda m: -m.size)
        with ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS), "tfpkg-scanner") as threads:
            try:
                tasks = [
                    threads.submit(self.add, m, overlap=m.size >= _READ_AHEAD_FROM) for m in first
                ]
                # With no core to spare, the small files would delay the largest. Read after it,
                # they fill the time that its analysis takes.
                for task in tasks if usable_cores() <= _CORES_FOR_LARGEST else ():
                    task.result()
                for member in members:
                    if not goes_first(member):
                        self.add(member)
                for task in tasks:
                    task.result()
            except BaseException:
                self._abandoned = True
                self._pool.stop()
                threads.shutdown(cancel_futures=True)
                raise

    def contents(self) -> dict[str, Contents]:
        """The files that could be read. Their archive must stay open while these are used."""
        return {
            path: Contents(scanned.sha256, self._rereaders.get(path, no_chunks))
            for path, scanned in self.scanned.items()
            if scanned.sha256
        }

    def _scan(self, member: Member, source: Iterator[bytes]) -> Scanned:
        digest = hashlib.sha256()
        file = File(member.size, member.mode)
        chunks = self._hashing(source, digest.update)
        try:
            head = _head(chunks)
            chunks = chain((head,), chunks)
            is_binary = looks_binary(head[:HEAD_SIZE], self._platforms)
            if is_binary and not self._ecosystem.is_metadata(member.name):
                if member.on_disk and not self._in_full:
                    # It is only linked to, so no record is held against it, and most is never read.
                    return Scanned(file, None, self._analyse(member, iter(()), lambda: member.name))
                omitted = large_code(head) if self._can_reread else NOTHING
                analysis = self._analyse(member, chunks, digest.hexdigest, omitted)
                return Scanned(file, digest.hexdigest(), analysis)
            text, paths = self._read_other(member, chunks)
        except DamagedMemberError as error:
            if self._ecosystem.is_manifest_file(member.name):
                raise
            return Scanned(file, damage=error.reason)
        damage = flaw = None
        if is_named_as_library(member.name) and not self._ecosystem.is_metadata(member.name):
            flaw = _flattened_link(member.name, head)
            damage = None if flaw else false_library(member.name, head)
        return Scanned(file, digest.hexdigest(), None, text, paths or None, damage, flaw)

    def _hashing(self, chunks: Iterator[bytes], update: Callable[[bytes], None]) -> Iterator[bytes]:
        for chunk in chunks:
            if self._abandoned:
                raise CancelledError
            update(chunk)
            self._advance(len(chunk))
            yield chunk

    def _analyse(
        self,
        member: Member,
        chunks: Iterator[bytes],
        identity: Callable[[], str],
        omitted: range = NOTHING,
    ) -> Future[Analysis]:
        """`identity` is asked once the chunks are used up, and is the same for equal files."""
        self._pool.reserve(member.size)
        try:
            if member.on_disk:
                _exhaust(chunks)
            file = (
                member.on_disk.open("rb", buffering=0) if member.on_disk else spool(chunks, omitted)
            )
        except BaseException:
            self._pool.release(member.size)
            raise
        copy = BinaryCopy(file, omitted, lambda: spool(self._unless_abandoned(member.chunks())))
        return self._pool.submit(copy, member.size, identity())

    def _unless_abandoned(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._pool.check()
            yield chunk

    def _read_other(
        self, member: Member, chunks: Iterator[bytes]
    ) -> tuple[str | None, PathScan | None]:
        name, text = member.name, None
        is_wanted, is_manifest = self._is_wanted(name), self._ecosystem.is_manifest_file(name)
        if is_wanted and member.size > limits.MAX_TEXT_BYTES:
            raise DamagedMemberError(
                name, f"it is over the limit of {limits.MAX_TEXT_BYTES >> 20} MB"
            )
        if is_wanted or is_manifest:
            data = self._keep(member, chunks)
            chunks = iter((data,))
            text = decode(data) if is_wanted else None
            if is_manifest:
                self.info[name] = data
        elif name.endswith(".py") and member.size <= MAX_SOURCE_BYTES:
            data = b"".join(chunks)
            chunks = iter((data,))
            text = decode(self._keep(member, iter((data,)))) if affects_loading(data) else None
        if self._ecosystem.is_metadata(name):
            _exhaust(chunks)
            return text, None
        return text, scan_chunks(chunks, name, self._folders)

    def _keep(self, member: Member, chunks: Iterator[bytes]) -> bytes:
        limits.check_metadata_size(member.name, member.size)
        with self._lock:
            self._kept += member.size
        if self._kept > limits.MAX_KEPT_BYTES:
            limit = limits.MAX_KEPT_BYTES >> 20
            raise InputError(f"its metadata and scripts are over the limit of {limit} MB in all")
        return b"".join(chunks)


def false_library(path: str, head: bytes) -> str | None:
    """What is wrong with a non-binary file that is named like a shared library, or None."""
    if not is_named_as_library(path) or _LINKER_SCRIPT.search(head, 0, _SCRIPT_HEAD):
        return None
    if not head:
        return "it is named like a shared library, but is empty"
    header = "Mach-O" if path.endswith(".dylib") else "ELF"
    return f"it is named like a shared library, but has no {header} header"


def scan_chunks(chunks: Iterator[bytes], path: str, folders: tuple[str, ...]) -> PathScan:
    """Searches a non-binary file for build paths. A large file is searched a window at a time."""
    found = _NO_PATHS
    for window in _windows(chunks):
        more = scan_text(window, path, folders)
        if found and more:
            paths = {each.path: each for each in (*more.paths, *found.paths)}
            more = PathScan(tuple(paths.values())[:_MAX_PATHS], found.inert + more.inert)
        found = more or found
    return found


def _matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Tells whether a path matches any of the regular expressions.

    Most start with "(^|/)". With a slash before the path instead, the search is ten times as fast.
    """
    rooted, others = [], []
    for pattern in patterns:
        rest = pattern.removeprefix("(^|/)")
        if rest != pattern and "^" not in rest.replace("[^", ""):
            rooted.append(f"/{rest}")
        else:
            others.append(pattern)
    in_rooted, in_path = (re.compile("|".join(each) or "^(?!)").search for each in (rooted, others))
    return lambda path: bool(in_rooted(f"/{path}") or in_path(path))


def _flattened_link(path: str, head: bytes) -> str | None:
    """Describes a link such as libx.so that became text. What needs it gets `library-missing`."""
    if path.rpartition("/")[2].startswith("lib") and _LINK_AS_TEXT.fullmatch(head):
        return f"it is named like a shared library, but holds the text of a link to {decode(head)}"
    return None


def _head(chunks: Iterator[bytes]) -> bytes:
    """Reads enough bytes to tell the file's format, wherever the chunks happen to be cut."""
    head = b""
    while len(head) < HEAD_SIZE and (chunk := next(chunks, b"")):
        head += chunk
    return head


def _exhaust(chunks: Iterator[bytes]) -> None:
    for _ in chunks:
        pass


def _repeated(earlier: Scanned, later: Scanned) -> Scanned:
    """The result for a name that the archive holds twice.

    pip keeps the last copy, but other installers differ, so only equal copies are flawless.
    """
    if (earlier.sha256, earlier.file.link) == (later.sha256, later.file.link):
        return replace(later, damage=earlier.damage, flaw=earlier.flaw)
    return replace(later, flaw="the archive holds it twice, with different contents")


def _windows(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Joins chunks into windows of about 16 MB.

    Each ends with a line or a C string where possible, so that no path is cut in two.
    """
    pending: list[bytes] = []
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > _WINDOW and pending:
            cut = max(chunk.rfind(b"\n"), chunk.rfind(b"\0")) + 1
            yield b"".join((*pending, chunk[:cut]))
            pending, size = [chunk[cut:]], 0
        else:
            pending.append(chunk)
    yield b"".join(pending)
