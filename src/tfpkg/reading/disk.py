"""Reads files that are already on disk: a folder, some files of a folder, or a bare library."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from tfpkg.containers.folder import WORK_FOLDER, member_on_disk, walk_folder
from tfpkg.core.cache import Cache, stamp
from tfpkg.core.concurrency import Progress
from tfpkg.core.errors import InputError
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.base import Ecosystem
from tfpkg.ecosystems.known import ecosystem_of
from tfpkg.model.binary import is_named_as_library
from tfpkg.model.members import Kind, Manifest, Member
from tfpkg.model.package import BARE_LIBRARY, FOLDER, File, Metadata
from tfpkg.reading.assemble import Meter, Reading, assemble_package, scanning
from tfpkg.reading.base import ScanRequest
from tfpkg.reading.binaries import Analysis
from tfpkg.reading.scanner import Scanned, Scanner


@plain_record
class KnownBinary:
    """What the cache keeps of one file on disk, for as long as the file is unchanged."""

    sha256: str | None
    """None for a library that is only linked to."""
    analysis: Analysis


def read_folder(root: Path, request: ScanRequest, progress: Progress) -> Reading:
    paths = [path for path in walk_folder(root) if not path.startswith(f"{WORK_FOLDER}/")]
    if not paths:
        raise InputError("it is an empty folder")
    ecosystem = ecosystem_of(FOLDER, paths)
    entries = [member for path in paths if (member := member_on_disk(root, path))]
    scanner = scan_disk(root, entries, ecosystem, request, progress)
    return assemble_package(scanner, root, FOLDER, ecosystem.manifest(scanner.info))


def read_bare_library(
    path: Path, request: ScanRequest, cache: Cache | None, progress: Progress
) -> Reading:
    member = member_on_disk(path.parent, path.name, follow=True)
    if member is None:
        raise InputError("it is no regular file")
    scanner = scan_disk(path, [member], ecosystem_of(BARE_LIBRARY), request, progress, cache)
    return assemble_package(scanner, path, BARE_LIBRARY, Manifest(Metadata()))


def scan_disk(
    source: Path,
    entries: Sequence[Member],
    ecosystem: Ecosystem,
    request: ScanRequest,
    progress: Progress,
    cache: Cache | None = None,
) -> Scanner:
    with _remembering(entries, request, cache) as scanned:
        fresh = [member for member in entries if member.name not in scanned]
        meter = Meter(progress, source, sum(member.size for member in fresh))
        with scanning(ecosystem, request, meter) as scanner:
            scanner.add_all(fresh)
        scanned |= scanner.scanned
    scanner.scanned = scanned
    return scanner


@contextmanager
def _remembering(
    entries: Sequence[Member], request: ScanRequest, cache: Cache | None
) -> Iterator[dict[str, Scanned]]:
    """Yields a dict of the cached libraries. On exit, caches those that the caller added."""
    if cache is None:
        yield {}
        return
    scanned, unknown = {}, []
    for member in entries:
        if member.kind is Kind.FILE and (len(entries) == 1 or is_named_as_library(member.name)):
            before = _stamp(member)
            if before and (known := cache.load(KnownBinary, before, request)):
                scanned[member.name] = _recall(member, known)
            elif before:
                unknown.append((member, before))
    yield scanned
    for member, before in unknown:
        found = scanned[member.name]
        analysis = found.analysis.result() if found.analysis else None
        if analysis and not analysis.crashed and _stamp(member) == before:
            cache.store(KnownBinary(found.sha256, analysis), before, request)


def _stamp(member: Member) -> str | None:
    return stamp([member.on_disk]) if member.on_disk else None


def _recall(member: Member, known: KnownBinary) -> Scanned:
    analysis: Future[Analysis] = Future()
    analysis.set_result(known.analysis)
    return Scanned(File(member.size, member.mode), known.sha256, analysis)
