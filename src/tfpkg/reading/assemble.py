"""Sets up the scan of a package's files, and combines its results with the package's metadata."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tfpkg.core.concurrency import Progress
from tfpkg.core.log import get_logger
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.base import Ecosystem
from tfpkg.model.members import Manifest
from tfpkg.model.package import File, Package
from tfpkg.reading.base import ScanRequest
from tfpkg.reading.binaries import Analysis
from tfpkg.reading.pool import SMALL_JOB_BYTES, BinaryReaderPool
from tfpkg.reading.scanner import Scanner

log = get_logger(__name__)


_REPORTS = 500
_POLL_SECONDS = 0.2


@plain_record
class Reading:
    package: Package
    repeatable: bool
    """False if a worker died. Another try may go better, so the reading isn't cached."""


class Meter:
    """Reports progress, a few hundred times in all. The callback may raise to stop the reading."""

    def __init__(self, progress: Progress, path: Path, total: int) -> None:
        self._progress, self._label = progress, f"Reading {path.name}"
        self.total = max(total, 1)
        self._done = self._reported = 0

    def advance(self, amount: int) -> None:
        self.move_to(self._done + amount)

    def move_to(self, done: int) -> None:
        self._done = done
        if done - self._reported > self.total // _REPORTS:
            self.report()

    def report(self) -> None:
        """Reports progress short of the total, because analysis goes on after the last byte."""
        self._reported = self._done
        self._progress(self._label, min(self._done, self.total - 1), self.total)

    def finish(self) -> None:
        self._progress(self._label, self.total, self.total)


@contextmanager
def scanning(
    ecosystem: Ecosystem,
    request: ScanRequest,
    meter: Meter,
    *,
    streamed: bool = False,
    compressed: bool = False,
) -> Iterator[Scanner]:
    """Yields a Scanner, and on exit waits for all its analyses.

    If `streamed`, the caller moves the meter.
    """
    large_job = meter.total > SMALL_JOB_BYTES
    with BinaryReaderPool(request, large_job=large_job, busy_cores=int(compressed)) as pool:
        advance = _ignore if streamed else meter.advance
        scanner = Scanner(ecosystem, request, pool, advance, can_reread=compressed and not streamed)
        yield scanner
        pending = {s.analysis for s in scanner.scanned.values() if s.analysis}
        while pending := wait(pending, _POLL_SECONDS).not_done:
            meter.report()
    meter.finish()


def assemble_package(scanner: Scanner, source: Path, container: str, manifest: Manifest) -> Reading:
    scanned = dict(sorted(scanner.scanned.items()))
    analyses = {path: s.analysis.result() for path, s in scanned.items() if s.analysis}
    for path, each in analyses.items():
        log.debug("read the binary %s: %s", path, each.damage or each.foreign or "it is sound")
    files = {path: _with_placeholder(s.file, path, manifest) for path, s in scanned.items()}
    flaws = dict(manifest.verify(files, scanner.contents())) | manifest.flaws
    flaws |= {path: s.flaw for path, s in scanned.items() if s.flaw}
    damaged = manifest.damaged | {path: s.damage for path, s in scanned.items() if s.damage}
    unsound = {path for path, analysis in analyses.items() if analysis.damage}
    package = Package(
        source=str(source),
        container=container,
        metadata=manifest.metadata,
        files=files,
        texts={path: s.text for path, s in scanned.items() if s.text is not None},
        text_paths={path: s.paths for path, s in scanned.items() if s.paths},
        hashes={
            path: s.sha256 for path, s in scanned.items() if s.sha256 and (s.analysis or s.paths)
        },
        damaged=flaws | damaged,
        tolerated=() if manifest.is_enforced else (*sorted(flaws.keys() - damaged - unsound),),
    )
    return Reading(_with_analyses(package, analyses), not any(a.crashed for a in analyses.values()))


def _with_analyses(package: Package, analyses: Mapping[str, Analysis]) -> Package:
    """Adds the analyses. Damage found inside a binary replaces the vaguer report of a bad hash."""
    damaged = package.damaged | {path: a.damage for path, a in analyses.items() if a.damage}
    return replace(
        package,
        binaries={path: a.binary for path, a in analyses.items() if a.binary},
        foreign={path: a.foreign for path, a in analyses.items() if a.foreign},
        damaged=dict(sorted(damaged.items())),
    )


def _with_placeholder(file: File, path: str, manifest: Manifest) -> File:
    listed = manifest.rows.get(path)
    return replace(file, placeholder=listed.placeholder) if listed and listed.placeholder else file


def _ignore(_: int) -> None:
    pass
