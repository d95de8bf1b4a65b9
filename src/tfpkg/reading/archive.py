"""Reads an archive in one pass, or takes from the cache what was read from it before."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from tfpkg.containers.archives import open_archive
from tfpkg.containers.base import Container
from tfpkg.containers.safety import Budget
from tfpkg.containers.tar import Tar
from tfpkg.core.cache import Cache, content_hash, stamp
from tfpkg.core.concurrency import Progress
from tfpkg.core.log import get_logger
from tfpkg.core.record import plain_record
from tfpkg.core.text import encode
from tfpkg.ecosystems.base import Ecosystem
from tfpkg.ecosystems.bundles import BundleError, is_package_or_jar, marks_bundle, may_be_native
from tfpkg.ecosystems.known import ECOSYSTEMS, ecosystem_of
from tfpkg.model.members import Manifest
from tfpkg.model.package import EcosystemName, Package
from tfpkg.reading.assemble import Meter, Reading, assemble_package, scanning
from tfpkg.reading.base import ScanRequest
from tfpkg.reading.pool import SMALL_JOB_BYTES

log = get_logger(__name__)

_large_streams = threading.BoundedSemaphore(2)
"""Limits how many large archives are streamed at once.

Each can need a zstd window of 128 MB, and keeps several cores busy by itself.
"""


@plain_record
class SizeSeen:
    """A mark in the cache, which says that an archive of this size was read before."""


def read_archive(
    path: Path,
    container: Container,
    request: ScanRequest,
    cache: Cache | None,
    progress: Progress,
    budget: Budget | None = None,
) -> Package:
    """Raises BundleError for an archive that only holds other packages."""
    scan = functools.partial(
        _scan_in_any_order if container.random_access else _scan_stream, budget=budget
    )
    if cache is None:
        return scan(path, container, request, progress).package
    before, size = stamp([path], trusting=True), path.stat().st_size
    # The hash is worth waiting for only if an archive of this size was read before.
    known = content_hash(path, cache) if cache.load(SizeSeen, size) else None
    if known and (package := cache.load(Package, known, request)):
        log.debug("%s has the hash of an archive that is in the cache", path)
        return package
    failed = threading.Event()
    with ThreadPoolExecutor(1, "tfpkg-hash") as thread:
        sha256 = thread.submit(lambda: known or content_hash(path, cache, failed.is_set))
        try:
            reading = scan(path, container, request, progress)
        except BaseException:
            failed.set()
            raise
    if reading.repeatable and stamp([path], trusting=True) == before:
        cache.store(reading.package, sha256.result(), request)
        cache.store(SizeSeen(), size)
    return reading.package


def _scan_stream(
    path: Path,
    container: Container,
    request: ScanRequest,
    progress: Progress,
    budget: Budget | None,
    ecosystem: Ecosystem | None = None,
) -> Reading:
    plain = ECOSYSTEMS[EcosystemName.NONE]
    ecosystem = ecosystem or ecosystem_of(container.name)
    meter = Meter(progress, path, path.stat().st_size)
    with (
        _large_streams if meter.total > SMALL_JOB_BYTES else nullcontext(),
        scanning(ecosystem, request, meter, streamed=True, compressed=True) as scanner,
        open_archive(path, container, meter.move_to, budget) as entries,
    ):
        for member in entries:
            if ecosystem is plain:
                _refuse_bundle(path, [member.name])
            scanner.add(member)
        # Only at its end is a .tar.bz2 known to be a plain tarball, and no conda package.
        is_plain = isinstance(container, Tar) and not scanner.info
        manifest = (plain if is_plain else ecosystem).manifest(scanner.info)
    if is_plain and ecosystem is not plain:
        _refuse_bundle(path, scanner.scanned)
        if any(map(ecosystem.is_metadata, scanner.scanned)):
            return _scan_stream(path, container, request, progress, budget, plain)
    return assemble_package(scanner, path, container.name, manifest)


def _scan_in_any_order(
    path: Path,
    container: Container,
    request: ScanRequest,
    progress: Progress,
    budget: Budget | None,
) -> Reading:
    """Scans a zip file, metadata first, so that a malformed one is refused before the slow part."""
    with open_archive(path, container, budget=budget) as entries:
        names = [member.name for member in entries]
        ecosystem = ecosystem_of(container.name, names)
        if ecosystem.name is EcosystemName.NONE:
            _refuse_bundle(path, names)
        elif ecosystem.name is EcosystemName.JAVA and not any(map(may_be_native, names)):
            _refuse_bundle(path, filter(is_package_or_jar, names))
        meter = Meter(progress, path, sum(member.size for member in entries))
        with scanning(ecosystem, request, meter, compressed=True) as scanner:
            scanner.add_all([m for m in entries if ecosystem.is_manifest_file(m.name)])
            manifest = ecosystem.manifest(scanner.info)
            scanner.add_all([m for m in entries if m.name not in scanner.info])
        manifest = _respelled(manifest, scanner.scanned)
        return assemble_package(scanner, path, container.name, manifest)


def _refuse_bundle(path: Path, names: Iterable[str]) -> None:
    if name := next(filter(marks_bundle, names), None):
        raise BundleError(f"{path}: it is no package itself, but holds {name!r}; unpack it")


def _respelled(manifest: Manifest, names: Iterable[str]) -> Manifest:
    """Matches RECORD's rows to members whose names aren't UTF-8.

    RECORD must be UTF-8, so it may list such a name as zip tools show it: in code page 437.
    """
    ours = {encode(name).decode("cp437"): name for name in names if not name.isascii()}
    return replace(manifest, rows={ours.get(path, path): r for path, r in manifest.rows.items()})
