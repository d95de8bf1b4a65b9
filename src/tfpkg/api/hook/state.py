"""What conda-build and rattler-build tell a script about the build that runs it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

from tfpkg.auditing.base import Building
from tfpkg.core.errors import UsageError
from tfpkg.core.record import plain_record
from tfpkg.model.package import EcosystemName, Metadata

_HOW_TO_USE = (
    "this is no conda-build or rattler-build run; make `tfpkg hook` the last line of a recipe's "
    "build script and one of its test commands, or use `tfpkg audit` on a finished package"
)


class Phase(StrEnum):
    BUILD = "BUILD"
    TEST = "TEST"


@plain_record(kw_only=True)
class BuildState:
    phase: Phase
    prefix: Path
    """The host prefix, or in a test the environment that the package is installed in."""
    metadata: Metadata
    """Without dependencies: neither builder tells them. A staging output has no name either."""
    build_prefix: Path | None
    """None where the builder has merged it with the host prefix."""
    work: Path | None
    """$SRC_DIR."""
    build_folders: tuple[str, ...]
    recipe: Path | None
    cross_platform: str | None
    """The platform that is built for, if this machine is of another."""
    variables: Mapping[str, str]

    @property
    def building(self) -> Building:
        return Building(str(self.prefix), self.build_folders)


def read_build_state(variables: Mapping[str, str]) -> BuildState:
    phase = variables.get("CONDA_BUILD_STATE", "")
    if phase not in Phase.__members__:
        raise UsageError(_HOW_TO_USE)
    for name in ("PREFIX", "PKG_NAME") if phase == Phase.TEST else ("PREFIX",):
        if not variables.get(name):
            raise UsageError(f"{name} is not set, though builders set it; pass it on to the hook")
    prefix = Path(os.path.abspath(variables["PREFIX"]))
    if not prefix.is_dir():
        raise UsageError(f"PREFIX is {prefix}, which is no folder")
    # With no host requirements, conda-build makes the build prefix the host prefix.
    build_prefix, work = (
        variables.get(name, "").rstrip("/") for name in ("BUILD_PREFIX", "SRC_DIR")
    )
    folders = tuple(f for f in (build_prefix, work) if f and not prefix.is_relative_to(f))
    recipe = variables.get("RECIPE_DIR")
    return BuildState(
        phase=Phase(phase),
        prefix=prefix,
        metadata=_metadata(variables),
        build_prefix=Path(build_prefix) if build_prefix in folders else None,
        work=Path(work) if work else None,
        build_folders=folders,
        recipe=Path(recipe) if recipe else None,
        cross_platform=_cross_platform(variables),
        variables=variables,
    )


def _metadata(variables: Mapping[str, str]) -> Metadata:
    platform = variables.get("target_platform") or variables.get("SUBDIR")
    return Metadata(
        ecosystem=EcosystemName.CONDA,
        name=variables.get("PKG_NAME", ""),
        version=variables.get("PKG_VERSION", ""),
        build=variables.get("PKG_BUILD_STRING", ""),
        platforms=(platform,) if platform else (),
    )


def _cross_platform(variables: Mapping[str, str]) -> str | None:
    here = variables.get("build_platform")
    # conda-build's tests have only SUBDIR, unless the package depends on its platform by name.
    there = next(
        filter(None, map(variables.get, ("host_platform", "target_platform", "SUBDIR"))), ""
    )
    if here and there and there not in (here, "noarch"):
        return there
    return "another platform" if variables.get("CONDA_BUILD_CROSS_COMPILATION") == "1" else None
