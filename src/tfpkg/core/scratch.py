"""Temporary folders. One that a killed run left behind is removed by the next."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fcntl import LOCK_EX, LOCK_NB, flock
from pathlib import Path

_PREFIX = "tfpkg-scratch-"
_LOCK = "in-use.lock"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            _remove_if_abandoned(folder)
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as name, Path(name, "draft").open("w") as lock:
        # The lock gets its name only once it is held, so nothing in use is ever taken for left.
        with suppress(OSError):
            flock(lock, LOCK_EX)
            os.rename(lock.name, Path(name, _LOCK))
        yield Path(name)


def _remove_if_abandoned(folder: Path) -> None:
    if folder.lstat().st_uid == os.getuid() and not folder.is_symlink():
        with (folder / _LOCK).open("r+") as lock:
            flock(lock, LOCK_EX | LOCK_NB)
            shutil.rmtree(folder)
