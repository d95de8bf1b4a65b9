"""Throw-away environments, for loading a package where the user has prepared none."""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tfpkg.auditing.base import Registry
from tfpkg.core.concurrency import in_parallel
from tfpkg.core.errors import UsageError
from tfpkg.core.log import get_logger
from tfpkg.model.package import Package
from tfpkg.sources.conda import Conda, SolveRequest
from tfpkg.sources.conda.record import Record
from tfpkg.sources.errors import ResolveError
from tfpkg.sources.needs import framework_of
from tfpkg.sources.pypi.candidates import THIS_PYTHON
from tfpkg.sources.pypi.pip import run_pip
from tfpkg.sources.specs import CondaSpec
from tfpkg.sources.store import Store
from tfpkg.sources.system import System

log = get_logger(__name__)


def conda_environment(
    records: Sequence[Record], packages: Sequence[Package], conda: Conda, store: Store
) -> Path:
    """Installs the records and packages into a new environment, and returns its python."""
    archives = [*in_parallel(conda.archive, records), *(Path(p.source) for p in packages)]
    prefix = store.scratch() / "env"
    conda.install(archives, prefix)
    if not (prefix / "bin/python").exists():
        raise UsageError("the dependencies include no Python to load with; pass --python")
    return prefix / "bin/python"


def wheel_environment(
    frameworks: Sequence[Package], system: System, conda: Conda, store: Store
) -> Path:
    """A venv with the frameworks and all that they need to be imported. Returns its python."""
    version = next((p.metadata.python for p in frameworks if p.metadata.python), THIS_PYTHON)
    prefix = store.scratch() / "env"
    python = prefix / "bin/python"
    arguments = ["install", "--only-binary=:all:", "--no-compile", "--progress-bar=off"]
    # Neither pip's settings nor PYTHONPATH may take the installation anywhere else.
    arguments += ["--target=", f"--prefix={prefix}", "--root=/", "--ignore-installed"]
    arguments += [framework.source for framework in frameworks]
    if version == THIS_PYTHON:
        # Seeding pip takes seconds, and the running one can install into the venv as well.
        _make_venv(sys.executable, prefix, "--without-pip")
        finished = run_pip([f"--python={python}", *arguments], store)
    else:
        _make_venv(_interpreter(version, system, conda, store), prefix)
        finished = run_pip(arguments, store, python=python)
    if not finished.succeeded:
        reason = finished.cause or finished.complaint
        labels = " and ".join(framework.label for framework in frameworks)
        raise ResolveError(f"can't install {labels} from wheels: {reason}; pass --python")
    return python


def frameworks_among(registry: Registry, packages: Sequence[Package]) -> list[Package]:
    """The first package of each framework. One environment holds either wheels or conda's."""
    first: dict[object, Package] = {}
    for package in packages:
        if package.binaries and registry.is_framework(package.metadata.name):
            first.setdefault(framework_of(registry, package.metadata.name), package)
    found = list(first.values())
    return [package for package in found if package.is_wheel == found[0].is_wheel]


def left_outside(
    registry: Registry, target: Package, beside: Sequence[Package]
) -> tuple[Package, ...]:
    """Those of `beside` that the environment made for `target` doesn't hold."""
    frameworks = frameworks_among(registry, [target, *beside])
    is_venv = any(framework.is_wheel for framework in frameworks)
    others = (p for p in beside if p.binaries and not any(p is each for each in frameworks))
    return tuple(p for p in others if is_venv or not (p.is_archive and p.is_conda))


def _interpreter(version: str, system: System, conda: Conda, store: Store) -> str:
    found = shutil.which(f"python{version}")
    # pyenv puts a shim on PATH for each version, whether it would start or not.
    if found and subprocess.run([found, "-I", "-c", ""], capture_output=True).returncode == 0:
        return found
    request = SolveRequest(specs=(CondaSpec("python", f"={version}"),))
    try:
        records = conda.solve(request, System(platform=system.platform, machine=system.machine))
    except ResolveError as error:
        raise ResolveError(f"python{version} is not on PATH, and {error}") from None
    return str(conda_environment(records, (), conda, store))


def _make_venv(python: str, prefix: Path, *options: str) -> None:
    command = [python, "-I", "-m", "venv", *options, str(prefix)]
    log.debug("running %s", " ".join(command))
    made = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if made.returncode:
        raise ResolveError(f"{python} can't make a venv: {(made.stderr or made.stdout)[-300:]}")
