"""How slow work is shared between threads, and how it reports its progress."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable
from threading import Lock
from typing import Generic, TypeVar

Progress = Callable[[str, int, int], None]
"""Takes a task's label, the amount done and the total. Any thread may call it."""

Item = TypeVar("Item")
Value = TypeVar("Value")

_WORKERS = 4


def silent(label: str, done: int, total: int) -> None:
    """The Progress of a caller that doesn't want any."""


def usable_cores() -> int:
    """The number of cores this process may use. A container can have fewer than the machine."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class KeyedMemo(Generic[Value]):
    """Makes each value once, whichever thread asks for it first."""

    def __init__(self, limit: int | None = None) -> None:
        """With a `limit`, only that many values are kept: those that were used last."""
        self._limit, self._guard = limit, Lock()
        self._entries: dict[Hashable, tuple[Lock, list[Value]]] = {}

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._guard:
            lock, made = self._entries[key] = self._entries.pop(key, (Lock(), []))
            if self._limit and len(self._entries) > self._limit:
                del self._entries[next(iter(self._entries))]
        with lock:
            if not made:
                made.append(make())
            return made[0]

    def discard(self, is_unwanted: Callable[[Value], bool]) -> None:
        """Forgets some values, so that they are made again when they are next asked for."""
        with self._guard:
            for key, (_, made) in list(self._entries.items()):
                if made and is_unwanted(made[0]):
                    del self._entries[key]

    def values(self) -> list[Value]:
        with self._guard:
            return [value for _, made in self._entries.values() for value in made]


def in_parallel(work: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Maps `work` over `items` in threads, and returns the results in order.

    After a failure or an interrupt, the items that haven't started are dropped.
    """
    items = list(items)
    if len(items) < 2:
        return [work(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(_WORKERS)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
