"""`tfpkg.sweep()`: judge a whole channel or wheelhouse, and write the patches that mend it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfpkg.api.run import Given, Run, as_list
from tfpkg.core.concurrency import Progress, silent
from tfpkg.core.errors import InputError, UsageError
from tfpkg.core.text import redact
from tfpkg.frameworks.base import Framework
from tfpkg.registry import REGISTRY
from tfpkg.sources.catalog import Catalog
from tfpkg.sources.listing import PackageRef
from tfpkg.sources.needs import framework_of
from tfpkg.sweeping.cluster import Cluster, open_cluster, require_dask
from tfpkg.sweeping.judging import Judge
from tfpkg.sweeping.outputs import write_page, write_patches
from tfpkg.sweeping.plan import Assignment, SweepPlan, make_plan
from tfpkg.sweeping.results import FAILS, OK, UNKNOWN, VERDICTS, Ledger, open_ledger

JUDGING, WAITING = "judging packages", "waiting for a worker to join the scheduler"


@dataclass(frozen=True, kw_only=True)
class SweepReport:
    """The totals of a sweep. The results of each pair are in `output`."""

    output: Path
    plan: SweepPlan
    verdicts: Mapping[str, int] = field(default_factory=dict)
    """How many lines of results.jsonl have each verdict. Empty after a dry run."""
    patched: tuple[str, ...] = ()
    unpatched: Mapping[str, str] = field(default_factory=dict)
    """For each conda package that fails somewhere and got no patch, the reason."""

    def exit_status(self) -> int:
        """1 if a pair fails, and 2 if there were errors and nothing else."""
        found = {verdict for verdict, number in self.verdicts.items() if number}
        if FAILS in found:
            return 1
        return 2 if found and not found & {OK, UNKNOWN} else 0


def sweep(
    sources: Given | Iterable[Given],
    output: Given,
    *,
    match: str | Iterable[str] = (),
    frameworks: str | Iterable[str] = (),
    scheduler: str | None = None,
    workers: int | None = None,
    channels: Given | Iterable[Given] = (),
    platform: str | None = None,
    cache: bool = True,
    dry_run: bool = False,
    announce: Callable[[SweepPlan], None] = lambda plan: None,
    progress: Progress = silent,
) -> SweepReport:
    """Judges each package of `sources` on each build of a framework that its metadata admits.

    Arguments follow the command's flags. `announce` gets the plan before anything is downloaded.
    Dask's local workers import the main script, so call this under `if __name__ == "__main__":`.
    """
    folder, listed, patterns = Path(output), as_list(sources), as_list(match)
    _check_arguments(listed, folder, scheduler, workers)
    swept = list(map(_framework, as_list(frameworks))) or REGISTRY.frameworks
    require_dask()
    with Run(channels=channels, platform=platform, cache=cache, progress=progress) as run:
        catalog = run.catalog(listed)
        packages = _packages(catalog, patterns, swept, listed, platform)
        with open_ledger(folder, writing=not dry_run) as ledger:
            plan, work, settled = make_plan(catalog, packages, swept, ledger)
            announce(plan)
            if dry_run:
                return SweepReport(output=folder, plan=plan)
            ledger.rewrite()
            ledger.add(settled)
            if work:
                with open_cluster(scheduler, workers, cache=cache) as cluster:
                    _judge(catalog, cluster, work, ledger, progress)
            ledger.rewrite()
            patched, unpatched = write_patches(folder, catalog, packages, ledger)
            write_page(folder, f"tfpkg sweep of {_names(listed)}", packages, ledger, unpatched)
            counts = ledger.counts()
    verdicts = {verdict: counts[verdict] for verdict in VERDICTS}
    return SweepReport(
        output=folder, plan=plan, verdicts=verdicts, patched=patched, unpatched=unpatched
    )


def _check_arguments(
    sources: Sequence[Given], folder: Path, scheduler: str | None, workers: int | None
) -> None:
    if not sources:
        raise UsageError("name a conda channel or a folder of wheels to sweep")
    if scheduler is not None and not scheduler.strip():
        raise UsageError("the scheduler's address is empty, as from an unset variable")
    if workers is not None and (scheduler or workers < 1):
        raise UsageError("--workers takes 1 or more, and is only for a run without --scheduler")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file, and the results need a folder")
    if any(folder.glob("*/repodata.json")):
        raise UsageError(f"{folder} is a channel, whose page and patches the results would replace")


def _framework(name: str) -> Framework:
    if framework := framework_of(REGISTRY, name.lower()):
        return framework
    known = " or ".join(each.module for each in REGISTRY.frameworks)
    raise UsageError(f"--framework takes {known}, not {name!r}")


def _packages(
    catalog: Catalog,
    patterns: Sequence[str],
    frameworks: Sequence[Framework],
    sources: Sequence[Given],
    platform: str | None,
) -> list[PackageRef]:
    """A sweep of nothing would pass, so it is refused."""
    listed = catalog.packages(patterns, frameworks)
    packages = [ref for ref in listed if not platform or catalog.suits(ref)]
    if not packages:
        matching = f" that matches {' or '.join(patterns)} and" if patterns else " that"
        where = f"{_names(sources)} for {catalog.system}"
        used = " or ".join(each.title for each in frameworks)
        raise InputError(f"found no package{matching} uses {used} in {where}")
    return packages


def _judge(
    catalog: Catalog,
    cluster: Cluster,
    work: Sequence[Assignment],
    ledger: Ledger,
    progress: Progress,
) -> None:
    if not cluster.threads():
        progress(WAITING, 0, 1)
        cluster.wait_for_worker()
        progress(WAITING, 1, 1)
    cluster.check_installation()
    done = 0
    progress(JUDGING, done, len(work))
    for number, results in Judge(catalog, cluster).run(work):
        ledger.add(results)
        done += number
        progress(JUDGING, done, len(work))


def _names(sources: Sequence[Given]) -> str:
    return ", ".join(redact(os.fspath(source)) for source in sources)
