"""`--load`: chooses the Python to load a target with, judges the target there, and loads it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfpkg.api.run import Run
from tfpkg.auditing.run import with_results
from tfpkg.core.errors import InputError, UsageError
from tfpkg.core.findings import TargetReport
from tfpkg.core.record import plain_record
from tfpkg.model.package import Package
from tfpkg.registry import REGISTRY


@plain_record
class Loading:
    python: Path | None
    timeout: float


def judge_and_load(
    run: Run, package: Package, beside: Sequence[Package], label: str, loading: Loading
) -> TargetReport:
    """Raises ResolveError if an environment has to be made, and can't be."""
    from tfpkg.probe.reconcile.obstacles import not_loaded, package_obstacle
    from tfpkg.probe.reconcile.run import reconcile, without_advice_to_load

    if obstacle := package_obstacle(package, REGISTRY):
        audit = run.link(package, beside)
        report = with_results(run.judge(audit, label), audit, not_loaded(obstacle))
        return replace(report, skipped=tuple(map(without_advice_to_load, report.skipped)))
    python, beside = _environment(run, package, beside, loading.python)
    audit = run.link(package, beside)
    report = run.judge(audit, label)
    return reconcile(audit, report, python, timeout=loading.timeout, progress=run.reader.progress)


def _environment(
    run: Run, package: Package, beside: Sequence[Package], python: Path | None
) -> tuple[Path, Sequence[Package]]:
    """Chooses the Python that --load runs, and adds its environment to the companions."""
    from tfpkg.probe.interpreter import describe_python
    from tfpkg.sources.environments import left_outside

    given = next((p for p in (package, *beside) if p.installed), None)
    if python is None and given:
        return Path(given.source, "bin/python"), beside
    if python is None and run.may_download(package):
        python, beside = run.python_for(package, beside), left_outside(REGISTRY, package, beside)
    if python is None:
        python = _own_python(run, package, beside)
    interpreter = describe_python(python, REGISTRY.frameworks[0])
    if given:
        if Path(given.source).resolve() != interpreter.prefix:
            raise UsageError(f"--python {python} is not the Python of {given.source}")
        return interpreter.executable, beside
    try:
        environment = run.target(interpreter.prefix)
    except InputError:
        return interpreter.executable, beside  # What is observed will settle the verdicts.
    is_environment = environment.installed
    return interpreter.executable, (*beside, environment) if is_environment else beside


def _own_python(run: Run, package: Package, beside: Sequence[Package]) -> Path:
    """The Python that runs tfpkg, if it has one of the frameworks that the target is for."""
    from tfpkg.probe.interpreter import describe_python

    python, parts = Path(sys.executable), run.link(package, beside).parts
    if any(describe_python(python, part.framework).has_framework for part in parts):
        return python
    lacking = (part.framework.title + "'s dependencies" * bool(part.installation) for part in parts)
    lacks = " or ".join(dict.fromkeys(lacking))
    raise UsageError(f"--load needs a Python with {lacks}: pass --python EXE, or --resolve")
