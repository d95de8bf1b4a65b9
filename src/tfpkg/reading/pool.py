"""Analyses a package's binaries while the rest of it is still being decompressed."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import IO, Self

from tfpkg.core import limits
from tfpkg.core.concurrency import usable_cores
from tfpkg.core.errors import InputError
from tfpkg.core.record import plain_record
from tfpkg.reading.base import ScanRequest
from tfpkg.reading.binaries import Analysis, analyse
from tfpkg.reading.sparse_copy import NOTHING
from tfpkg.reading.worker import Worker

SMALL_JOB_BYTES = 24 << 20
"""Up to this much, reading binaries in this process is quicker than starting a worker."""
MAX_WAITING_BYTES = 512 << 20
"""The temporary disk space that queued binaries may take, not counting the largest."""
_MAX_WAITING_FILES = 48
_MAX_WORKERS = 8

_running = threading.BoundedSemaphore(usable_cores())
"""Limits the analyses that run at once, across all the packages that are being read."""


@plain_record
class BinaryCopy:
    """A binary to analyse, which may be a sparse copy that lacks the `omitted` offsets.

    If the analysis needs those bytes, `whole` makes a full copy.
    """

    file: IO[bytes]
    omitted: range
    whole: Callable[[], IO[bytes]]


class BinaryReaderPool:
    """Analyses binaries in this process or in workers. Any thread may use it.

    Leaving the context ends every worker, whatever it is doing.
    """

    def __init__(self, request: ScanRequest, *, large_job: bool, busy_cores: int = 0) -> None:
        """`busy_cores` is the number of cores that the caller keeps busy.

        They get no worker, since one with no core to run on would only add the cost of its start.
        """
        workers = max(min(usable_cores() - busy_cores, _MAX_WORKERS), 1)
        self._request = request
        self._in_process_budget = 0 if large_job else SMALL_JOB_BYTES
        self._threads = ThreadPoolExecutor(workers, "tfpkg-binary-reader")
        self._state = threading.Condition()
        self._workers: list[Worker] = []
        self._idle: list[Worker] = []
        self._in_flight: list[int] = []
        self._by_identity: dict[str, Future[Analysis]] = {}
        self._symbols_size = 0
        self._stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.stop()
        self._threads.shutdown()
        for worker in self._workers:
            if failure:
                worker.close()
            else:  # The audit goes on while the system frees the worker's memory and its file.
                threading.Thread(target=worker.close, name="tfpkg-reaper").start()

    def stop(self) -> None:
        with self._state:
            self._stopped = True
            for worker in self._workers:
                worker.kill()
            self._state.notify_all()

    def reserve(self, size: int) -> None:
        """Waits until there is room for a file. Either `submit` or `release` must follow."""

        def has_room() -> bool:
            sizes = [*self._in_flight, size]
            few = len(sizes) <= _MAX_WAITING_FILES
            return self._stopped or (few and sum(sizes) - max(sizes) <= MAX_WAITING_BYTES)

        with self._state:
            self._state.wait_for(has_room)
            self._in_flight.append(size)
            if size > self._in_process_budget and not (self._workers or self._stopped):
                self._start_worker()  # It gets ready while the file is unpacked.

    def release(self, size: int) -> None:
        with self._state:
            self._in_flight.remove(size)
            self._state.notify_all()

    def submit(self, copy: BinaryCopy, size: int, identity: str) -> Future[Analysis]:
        """Queues the analysis, and takes care of closing the file.

        Binaries with one `identity`, such as their hash, share one analysis.
        """
        with self._state:
            if identity in self._by_identity:
                copy.file.close()
                self.release(size)
            else:
                self._in_process_budget -= size
                in_process = self._in_process_budget >= 0
                self._by_identity[identity] = self._threads.submit(
                    self._run, copy, size, in_process
                )
            return self._by_identity[identity]

    def _run(self, copy: BinaryCopy, size: int, in_process: bool) -> Analysis:
        try:
            analysis = self._analyse(copy.file, copy.omitted, in_process)
            if analysis.needs_omitted:
                analysis = self._analyse(copy.whole(), NOTHING, in_process)
        finally:
            self.release(size)
        with self._state:
            self._symbols_size += analysis.symbols_size
        self.check()
        return analysis

    def _analyse(self, file: IO[bytes], omitted: range, in_process: bool) -> Analysis:
        with file, _running:
            self.check()
            if in_process:
                return analyse(file.fileno(), self._request, omitted)
            return self._analyse_in_worker(file, omitted)

    def check(self) -> None:
        """Raises if the pool was stopped, or if the symbols read so far are over the limit."""
        if self._stopped:
            raise CancelledError
        if self._symbols_size > limits.MAX_ALL_SYMBOLS_BYTES:
            limit = limits.MAX_ALL_SYMBOLS_BYTES >> 20
            raise InputError(f"its symbols' names are over the limit of {limit} MB in all")

    def _start_worker(self) -> None:
        self._workers.append(Worker(self._request))
        self._idle.append(self._workers[-1])

    def _analyse_in_worker(self, file: IO[bytes], omitted: range) -> Analysis:
        with self._state:
            self.check()
            if not self._idle:
                self._start_worker()
            worker = self._idle.pop()
        analysis = worker.analyse(file, omitted)
        if analysis.crashed:
            worker.kill()
        else:
            with self._state:
                self._idle.append(worker)
        return analysis
