"""Time whole audits beside their peers and beside bare decompression, and print Markdown tables.

The exit status is 1 if a limit is missed.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from measure import measure, summary

from support.corpus import real_package
from support.environments import shared_environment, tensorflow_cpu_2_15

HERE = Path(__file__).parent
MAX_MEMORY = 400e6
AUDIT = [sys.executable, "-m", "tfpkg", "audit", "--gpu", "8.0"]
AUDITED = (0, 1)


@dataclass(frozen=True)
class Archive:
    title: str
    prefix: str
    floor: str
    """What reads the archive and does nothing else; see decompress.py."""
    limit: float
    peer: tuple[str, ...] = ()
    peer_limit: float = 0


CPH = ("cph", "extract", "--dest", "out")
TENSORFLOW = "tensorflow-2.15.0-cp311-cp311-manylinux"
TENSORFLOW_CPU = "tensorflow_cpu-2.15.0"
OLDER_OP = "tensorflow_addons-0.17.1-cp38-cp38-manylinux"
NEWER_TENSORFLOW = "tensorflow_cpu-2.19.1"
SIX_TENSORFLOWS = (
    *(TENSORFLOW, TENSORFLOW_CPU, NEWER_TENSORFLOW, "tensorflow_cpu-2.9.3"),
    *("tensorflow-2.5.0-cp38-cp38-manylinux", "tensorflow-2.1.0-cp37-cp37m-manylinux"),
)
ARCHIVES = {
    "wheel": Archive(
        "tensorflow 2.15.0 wheel", TENSORFLOW, "zipfile", 0.7, ("auditwheel", "show"), 0.1
    ),
    "macos": Archive(
        "tensorflow 2.18.0 wheel for macOS", "tensorflow-2.18.0-cp311-cp311-macosx", "zipfile", 1.2
    ),
    "cufft": Archive("nvidia-cufft 12.0.0.61", "nvidia_cufft-12.0.0.61", "zipfile", 1.5),
    "bz2": Archive(
        "tensorflow-base 2.10.0 `.tar.bz2`",
        *("tensorflow-base-2.10.0-cpu_py310hc537a0e", "parallel bzip2", 1.15, CPH, 0.6),
    ),
    "conda": Archive(
        "tensorflow-base 2.14.0 `.conda`", "tensorflow-base-2.14.0-cuda", "zstd", 1.2, CPH, 1.0
    ),
}
SCALES = {"files": 10_000, "symbols": 50_000}
CHAINS = {"chain": "libraries", "macos-chain": "Mach-O libraries"}
LIMIT_ROWS = [*ARCHIVES, "cached", "missing", "memory", *CHAINS]
ROWS = [*LIMIT_ROWS, *SCALES, "sweep"]
LIMIT_COLUMNS = [
    *("input", "tfpkg", "compared with", "ratio", "limit", "peak memory", "temporary disk"),
    "within limits",
]
SCALE_COLUMNS = ["input", "time", "at ten times", "peak memory", "at ten times", "within limits"]
SWEEP_COLUMNS = [
    *("packages", "workers", "time", "peak memory", "temporary disk", "compared (limit)"),
    "within limits",
]


def limit_rows(row, options, cache):
    if row in ARCHIVES:
        return archive_rows(ARCHIVES[row], options)
    if row in CHAINS:
        return [chain_row(row, options.runs)]
    others = {"cached": new_op_row, "missing": missing_symbols_row, "memory": memory_row}
    return [others[row](options, cache)]


def archive_rows(archive, options):
    path = real_package(archive.prefix)
    others = [(archive.floor, archive.limit, [sys.executable, HERE / "decompress.py", path])]
    if archive.peer and not options.quick:
        peers = shared_environment("bench-peers", pip=("auditwheel", "conda-package-handling"))
        program, verb, *flags = archive.peer
        command = [peers / "bin" / program, verb, *flags, path]
        others.append((f"`{program} {verb}`", archive.peer_limit, command))

    def warmed(command, **settings):
        measure(["cksum", path])  # A virtual machine may have dropped it from the page cache.
        return measure(command, **settings)

    ours, *theirs = alternate(
        options.runs,
        partial(warmed, [*AUDIT, path], statuses=AUDITED),
        *(partial(warmed, command) for _, _, command in others),
    )
    for (name, limit, _), other in zip(others, theirs, strict=True):
        yield time_cells(f"{archive.title}, cold", ours, name, other, limit, cpu=options.cpu)


def cached_audit(cache, *arguments):
    return measure([*AUDIT, *arguments], variables={"TFPKG_CACHE_DIR": cache}, statuses=AUDITED)


def new_op_row(options, cache):
    """Only TensorFlow is in the cache: the op wheel is read anew each time."""
    op = real_package("tensorflow_addons-0.23.0-cp311-cp311-manylinux")
    framework = real_package(TENSORFLOW_CPU)
    cached_audit(cache, real_package(OLDER_OP), "--against", framework)
    kept = set(Path(cache).rglob("*"))

    def audit():
        for added in set(Path(cache).rglob("*")) - kept:
            if added.is_file():
                added.unlink()
        return cached_audit(cache, op, "--against", framework)

    title = "addons 0.23.0, new, against a cached tensorflow-cpu 2.15.0"
    return beside_import(title, audit, 0.2, options)


def missing_symbols_row(options, cache):
    op = real_package("tensorflow_text-2.4.3-cp38-cp38-manylinux")
    audit = partial(cached_audit, cache, op, "--against", real_package(NEWER_TENSORFLOW))
    audit()
    title = "text 2.4.3 against tensorflow-cpu 2.19.1, both cached"
    return beside_import(title, audit, 0.35, options)


def beside_import(title, audit, limit, options):
    load = partial(measure, [tensorflow_cpu_2_15() / "bin/python", "-c", "import tensorflow"])
    load()
    ours, peer = alternate(max(options.runs, 5), audit, load)
    return time_cells(title, ours, "`import tensorflow`", peer, limit, cpu=options.cpu)


def memory_row(options, cache):
    paths = [real_package(prefix) for prefix in SIX_TENSORFLOWS]
    for path in paths:
        cached_audit(cache, path)
    six, one = alternate(
        options.runs, partial(cached_audit, cache, *paths), partial(cached_audit, cache, paths[0])
    )
    figures = megabytes(six.memory), f"one, {megabytes(one.memory)}"
    title = "peak memory for six cached TensorFlows"
    return limit_cells(title, six, figures, six.memory / one.memory, 1.5)


def chain_row(row, runs):
    short, long = synthetic_costs(row, (100, 800), runs)
    return time_cells(f"a chain of 800 {CHAINS[row]}", long, "one of 100", short, 12, cpu=True)


def time_cells(title, ours, name, other, limit, *, cpu):
    mine, theirs = (cost.cpu_seconds if cpu else cost.seconds for cost in (ours, other))
    unit = "CPU s" if cpu else "s"
    figures = f"{mine:.2f} {unit}", f"{name}, {theirs:.2f} {unit}"
    return limit_cells(title, ours, figures, mine / theirs, limit)


def limit_cells(title, ours, figures, ratio, limit):
    sizes = megabytes(ours.memory), megabytes(ours.disk)
    holds = ratio <= limit and ours.memory <= MAX_MEMORY
    return [title, *figures, f"{ratio:.2f}", str(limit), *sizes, verdict(holds)]


def scale_row(what, runs):
    small, large = synthetic_costs(what, (SCALES[what], 10 * SCALES[what]), runs)
    slower, larger = large.seconds / small.seconds, large.memory / small.memory
    return [
        f"{SCALES[what]:,} {what}",
        f"{small.seconds:.2f} s",
        f"{large.seconds:.2f} s ({slower:.1f} x)",
        megabytes(small.memory),
        f"{megabytes(large.memory)} ({larger:.1f} x)",
        verdict(max(slower, larger) <= 10 and large.memory <= MAX_MEMORY),
    ]


def synthetic_costs(what, counts, runs):
    with tempfile.TemporaryDirectory(prefix="tfpkg-bench-") as folder:
        audits = []
        for count in counts:
            make = [sys.executable, HERE / "synthesise.py", what, str(count)]
            target = subprocess.check_output([*make, tempfile.mkdtemp(dir=folder)], text=True)
            audits.append(partial(measure, [*AUDIT, target.strip()]))
        return alternate(runs, *audits)


def sweep_rows(count, runs):
    """A sweep of `count` packages, of ten times as many, and of those with a single worker."""
    with generated_channel(count) as few, generated_channel(10 * count) as many:
        small, large, alone = alternate(
            runs,
            lambda: sweep_cost(few, 2),
            lambda: sweep_cost(many, 2),
            lambda: sweep_cost(many, 1),
        )
    slower, larger = large.seconds / small.seconds, large.memory / small.memory
    gain = alone.seconds / large.seconds
    growth = f"{slower:.1f} x the time (12), {larger:.2f} x the memory (1.5)"
    for packages, workers, cost, compared, holds in (
        (count, 2, small, "", True),
        (10 * count, 2, large, growth, slower <= 12 and larger <= 1.5),
        (10 * count, 1, alone, f"two workers are {gain:.2f} x as fast (1.6)", gain >= 1.6),
    ):
        sizes = megabytes(cost.memory), megabytes(cost.disk)
        yield [
            f"{packages:,}",
            str(workers),
            f"{cost.seconds:.1f} s",
            *sizes,
            compared,
            verdict(holds),
        ]


@contextmanager
def generated_channel(count):
    with tempfile.TemporaryDirectory(prefix="tfpkg-bench-") as folder:
        make = [sys.executable, HERE / "synthesise_channel.py", str(count), folder]
        yield subprocess.check_output(make, text=True).strip()


def sweep_cost(channel, workers):
    """Some pairs fail, so any other exit status means that they weren't judged."""
    command = [sys.executable, "-m", "tfpkg", "sweep", channel, "-o", "out", f"--workers={workers}"]
    return measure(command, statuses=(1,))


def alternate(runs, *contenders):
    """In turn, so that a machine whose speed drifts treats all alike."""
    rounds = [[contender() for contender in contenders] for _ in range(runs)]
    return [summary(costs) for costs in zip(*rounds, strict=True)]


def megabytes(size):
    return f"{size / 1e6:,.0f} MB"


def verdict(holds):
    return "yes" if holds else "**no**"


def print_table(columns, rows):
    """Prints each row as it comes, and returns whether all were within their limits."""
    holds = True
    for number, row in enumerate(rows):
        for cells in (row,) if number else (columns, ["---"] * len(columns), row):
            print("\n" * (cells is columns) + "| " + " | ".join(cells) + " |", flush=True)
        holds &= row[-1] == verdict(True)
    return holds


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    cores = len(os.sched_getaffinity(0))
    return (
        f"{cores} cores of {next(models, platform.machine())}, Python {platform.python_version()}"
    )


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; all by default")
    parser.add_argument("--runs", type=int, default=1, help="report the median of this many")
    parser.add_argument("--packages", type=int, default=200, help="the size of the smaller sweep")
    parser.add_argument("--quick", action="store_true", help="leave out auditwheel and cph")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a busy machine")
    options = parser.parse_args()
    options.runs = max(options.runs, 1)
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    rows, runs = options.rows or ROWS, options.runs
    print(f"{machine()}; load average {os.getloadavg()[0]:.1f} at the start; runs: {runs}.")
    with tempfile.TemporaryDirectory(prefix="tfpkg-bench-") as cache:
        chosen = (row for row in rows if row in LIMIT_ROWS)
        limits = (cells for row in chosen for cells in limit_rows(row, options, cache))
        holds = [print_table(LIMIT_COLUMNS, limits)]
    holds.append(print_table(SCALE_COLUMNS, (scale_row(r, runs) for r in rows if r in SCALES)))
    if "sweep" in rows:
        holds.append(print_table(SWEEP_COLUMNS, sweep_rows(options.packages, runs)))
    return 0 if all(holds) else 1


if __name__ == "__main__":
    sys.exit(main())
