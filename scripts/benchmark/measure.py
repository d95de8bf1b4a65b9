"""Runs a command, and takes its wall time, processor time, peak memory and peak disk."""

import os
import shutil
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    """Of all its threads and child processes."""
    memory: int
    """The peak resident bytes of its largest process."""
    disk: int
    """How far the used space of the temporary file system rose, which counts unlinked files."""


def measure(command, *, variables=None, statuses=(0,)):
    """It runs in an empty folder that is also its TMPDIR and, unless one is given, its cache."""
    with tempfile.TemporaryDirectory(prefix="tfpkg-bench-") as folder:
        own = {"TMPDIR": folder, "TFPKG_CACHE_DIR": str(Path(folder, "cache"))}
        used = [shutil.disk_usage(folder).used]
        finished = threading.Event()
        sampler = threading.Thread(target=_sample, args=(folder, used, finished), daemon=True)
        sampler.start()
        with Path(folder, "log").open("w+") as log:
            started = time.perf_counter()
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | own | (variables or {}),
                stdout=log,
                stderr=log,
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            process.returncode = os.waitstatus_to_exitcode(status)
            finished.set()
            sampler.join()
            if process.returncode not in statuses:
                log.seek(0)
                raise SystemExit(f"{command} ended with {process.returncode}:\n{log.read()}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(seconds, cpu_seconds, usage.ru_maxrss * 1024, max(used) - used[0])


def _sample(folder, used, finished):
    while not finished.wait(SAMPLE_SECONDS):
        used.append(shutil.disk_usage(folder).used)


def summary(costs):
    """The median times, and the worst memory and disk."""
    return Cost(
        median(cost.seconds for cost in costs),
        median(cost.cpu_seconds for cost in costs),
        max(cost.memory for cost in costs),
        max(cost.disk for cost in costs),
    )
