"""Runs one job on another core, where a thread would only wait for the GIL."""

from __future__ import annotations

import os
import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, NoReturn, TypeVar, cast

from tfpkg.core.concurrency import usable_cores

Value = TypeVar("Value")

_STANDARD_INPUT = 0
"""In a worker, this is the channel to the main process."""
_may_fork = False


def allow_forks() -> None:
    """Only for a process of tfpkg's own that has one thread. A fork of any other is unsound."""
    global _may_fork
    _may_fork = usable_cores() > 1


@contextmanager
def meanwhile(job: Callable[[], Value], *, is_long: bool) -> Iterator[Callable[[], Value]]:
    """Yields a function that gives the job's result. A long job starts at once, in a fork.

    If there is no fork or it fails, the function does the job itself, and so raises its error.
    """
    started = _start(job) if is_long and _may_fork else None
    if started is None:
        yield job
        return
    child, results = started

    def result() -> Value:
        try:
            return cast(Value, pickle.load(results))
        except (EOFError, pickle.UnpicklingError):
            return job()

    try:
        yield result
    finally:
        results.close()
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _start(job: Callable[[], object]) -> tuple[int, IO[bytes]] | None:
    reading, writing = os.pipe()
    seconds_left, _ = signal.getitimer(signal.ITIMER_PROF)
    try:
        if child := os.fork():
            return child, os.fdopen(reading, "rb")
        _answer(job, reading, writing, seconds_left)
    except OSError:  # The limit on processes is reached.
        os.close(reading)
        return None
    finally:
        os.close(writing)


def _answer(job: Callable[[], object], reading: int, writing: int, seconds: float) -> NoReturn:
    try:
        # If the parent dies, the fork's write must fail, and the parent's caller must see the end.
        os.close(reading)
        os.close(_STANDARD_INPUT)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # A fork doesn't inherit this limit.
        with os.fdopen(writing, "wb") as stream:
            pickle.dump(job(), stream)
    finally:
        os._exit(0)
