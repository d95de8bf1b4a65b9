"""What the hook's two calls share: options, the result, and the recipe's settings."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfpkg.api.hook.state import BuildState, Phase
from tfpkg.api.run import Run
from tfpkg.auditing.allowed_missing import Allowance
from tfpkg.core.concurrency import Progress
from tfpkg.core.errors import UsageError
from tfpkg.core.findings import Remark, Report
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.conda.recipe import RECIPE_FILES, Output, Recipe
from tfpkg.model.package import Package
from tfpkg.probe.reconcile.run import TIMEOUT
from tfpkg.reading.environment import read_environment
from tfpkg.repair.base import Repair
from tfpkg.settings.load import load_settings


@plain_record(kw_only=True)
class HookOptions:
    xla_data_dir: bool = False
    clear_exec_stack: bool = False
    proved_only: bool = False
    baseline: str | None = None
    """Relative to the recipe."""
    load_timeout: float = TIMEOUT


@plain_record(kw_only=True)
class HookResult:
    phase: Phase
    repair: Repair | None = None
    """None in a test, which changes nothing."""
    report: Report

    def exit_status(self, *, strict: bool = False) -> int:
        rolled_back = self.repair is not None and self.repair.rolled_back
        return max(self.report.exit_status(strict=strict), int(rolled_back))


def start_run(
    state: BuildState, options: HookOptions, folders: Sequence[Path], progress: Progress
) -> Run:
    """`folders` are the recipe's. Nothing is cached, since the builder will delete its prefixes."""
    folders = [*folders, Path.cwd()]
    return Run(
        load_settings(None, folders),
        baseline=_find_baseline(options, folders),
        build_folders=state.build_folders,
        cache=False,
        progress=progress,
    )


def read_prefix(run: Run, state: BuildState) -> Package:
    """The prefix counts as an environment even if nothing is installed in it."""
    request = replace(run.reader.request, folders=())
    return read_environment(state.prefix.resolve(), request, None, run.reader.progress)


def recipe_folders(*recipes: Path | None) -> list[Path]:
    """conda-build packs the recipe of an output, and keeps the real one in parent/."""
    return [folder for recipe in recipes if recipe for folder in (recipe, recipe / "parent")]


def recipe_files(folders: Sequence[Path]) -> list[Path]:
    return [folder / name for folder in folders for name in RECIPE_FILES]


def allowed_by(outputs: Sequence[Output]) -> Allowance:
    return Allowance(
        lambda spellings: any(each.may_be_missing.match(*spellings) for each in outputs),
        "the recipe allows {} to be missing",
    )


def recipe_remarks(recipe: Recipe) -> Iterator[Remark]:
    if recipe.problem:
        yield Remark(
            f"{recipe.problem}, so the recipe's outputs, and the libraries that it allows to be "
            "missing, are unknown."
        )


def _find_baseline(options: HookOptions, folders: Sequence[Path]) -> Path | None:
    if options.baseline is None:
        return None
    for folder in folders:
        if os.path.lexists(folder / options.baseline):
            return folder / options.baseline
    raise UsageError(f"the baseline {options.baseline} is not beside the recipe")
