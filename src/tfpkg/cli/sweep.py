"""tfpkg sweep"""

from __future__ import annotations

import sys
import time
from typing import Any

import click

from tfpkg.api.sweep import JUDGING, WAITING, SweepReport, sweep
from tfpkg.cli.completion import PATH_OR_SPEC
from tfpkg.cli.terminal import complain, emit, progress_bar
from tfpkg.core.concurrency import silent
from tfpkg.core.text import count
from tfpkg.report.escape import printable
from tfpkg.sweeping.outputs import PAGE, PATCH_YAML
from tfpkg.sweeping.plan import SweepPlan
from tfpkg.sweeping.results import ERROR, RESULTS, UNKNOWN

_SECONDS_BETWEEN_LINES = 10
_UNPATCHED_SHOWN = 20


@click.command("sweep")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...", type=PATH_OR_SPEC)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="DIR",
    type=PATH_OR_SPEC,
    help="The folder for the results.",
)
@click.option(
    "--match",
    multiple=True,
    metavar="SPEC",
    help="Judge only such packages, as in horovod or 'deepmd-*>=3'.",
)
@click.option(
    "--framework",
    "frameworks",
    multiple=True,
    metavar="NAME",
    help="Judge only on this framework, such as tensorflow or torch.  [default: all]",
)
@click.option("--scheduler", metavar="ADDRESS", help="Use this Dask scheduler and its workers.")
@click.option(
    "--workers", type=int, metavar="N", help="How many local workers.  [default: one for each core]"
)
@click.option(
    "-c",
    "--channel",
    "channels",
    multiple=True,
    metavar="CHANNEL",
    help="A channel that supplies frameworks and dependencies, and isn't swept.",
)
@click.option(
    "--platform", metavar="PLATFORM", help="The subdir to sweep.  [default: this machine's]"
)
@click.option("--dry-run", is_flag=True, help="Say what would be judged and fetched, and stop.")
@click.option(
    "--no-cache", "cache", flag_value=False, default=True, help="Don't use tfpkg's cache."
)
def command(sources: tuple[str, ...], output: str, **options: Any) -> None:
    """Judge a whole conda channel or folder of wheels, and write the patches that mend it.

    Each package is paired with each build of TensorFlow or PyTorch that its metadata admits. Run
    the same command again to resume, or to judge only what is new.

    The exit status is 1 if a pair fails.
    """
    with progress_bar() as bar:
        progress = _Lines() if bar is silent else bar
        report = sweep(sources, output, announce=_announce, progress=progress, **options)
    if report.verdicts:
        emit("\n".join(map(printable, _summary(report))))
    sys.exit(report.exit_status())


def _announce(plan: SweepPlan) -> None:
    earlier = f", and {plan.recalled:,} known from an earlier run" if plan.recalled else ""
    lines = [
        f"Found {count(plan.packages, 'package')}: {count(plan.pairs, 'pair')} to judge{earlier}."
    ]
    if plan.package_bytes or plan.framework_bytes:
        lines.append(
            f"Will fetch {_size(plan.package_bytes)} of packages and at most "
            f"{_size(plan.framework_bytes)} of frameworks, plus the libraries that they link."
        )
    elif plan.pairs:
        lines.append("Will fetch 0 MB of packages and frameworks, since all are on this machine.")
    if plan.foreign_wheels:
        lines.append(f"Left out {count(plan.foreign_wheels, 'wheel')} for neither Linux nor macOS.")
    emit("\n".join(lines))


def _summary(report: SweepReport) -> list[str]:
    verdicts, folder = report.verdicts, report.output
    lines = ["Verdicts: " + ", ".join(f"{n:,} {verdict}" for verdict, n in verdicts.items()) + "."]
    if unjudged := verdicts[UNKNOWN] + verdicts[ERROR]:
        lines.append(f"{unjudged:,} couldn't be judged; {folder / RESULTS} says why.")
    unpatched = [f"No patch for {name}: {why}." for name, why in report.unpatched.items()]
    lines += unpatched[:_UNPATCHED_SHOWN]
    if more := unpatched[_UNPATCHED_SHOWN:]:
        lines.append(f"No patch for {len(more):,} more, which the page lists.")
    if report.patched:
        lines.append(
            f"Wrote patches for {count(len(report.patched), 'package')}: {folder / PATCH_YAML}"
        )
    return [*lines, f"Causes and cures: {folder / PAGE}"]


def _size(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:.1f} MB" if size >= 1e5 else f"{size / 1e3:.0f} kB"


class _Lines:
    """Progress for a log, where a bar can't be drawn."""

    def __init__(self) -> None:
        self._next_line = 0.0

    def __call__(self, label: str, done: int, total: int) -> None:
        if label == WAITING and not done:
            complain(label)
        elif label == JUDGING and (done == total or time.monotonic() >= self._next_line):
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            complain(f"judged {done:,} of {count(total, 'package')}")
