"""The build script that calls the hook: which outputs it builds for, and what it has made."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_version

from tfpkg.api.hook.state import BuildState
from tfpkg.core.record import plain_record
from tfpkg.core.text import some
from tfpkg.ecosystems.conda.recipe import Output, Recipe
from tfpkg.model.binary import is_named_as_library
from tfpkg.model.package import Metadata, plain_name


@plain_record
class BuildScript:
    state: BuildState
    recipe: Recipe

    @cached_property
    def is_shared(self) -> bool:
        """Whether it is a top-level or staging script, whose files the outputs take later."""
        name = self.state.metadata.name
        is_output = any(each.name == name for each in self.recipe.outputs)
        # In conda-build, which alone sets SYS_PREFIX, the top level may share an output's name.
        has_top_name = any(each.name == name for each in self.recipe.top_levels)
        if "SYS_PREFIX" in self.state.variables and has_top_name:
            is_output &= self._is_conda_builds_output
        # Until 0.63.1, rattler-build gave a staging script the name of the first output, so only
        # that output's own lack of a call tells the two apart.
        named = self.recipe.named(name)
        if any(each.staging for each in named):
            return not any(each.runs_hook for each in named)
        return not name or (bool(self.recipe.outputs) and not is_output)

    @property
    def outputs(self) -> list[Output]:
        """Those that may get the script's files."""
        if self.is_shared:
            return [*self.recipe.top_levels, *self.recipe.outputs]
        return self.recipe.named(self.state.metadata.name)

    @property
    def related_outputs(self) -> list[Output]:
        """Those, and the outputs that inherit from the same staging output."""
        stagings = {each.staging for each in self.outputs} - {None}
        return [*self.outputs, *(each for each in self.recipe.outputs if each.staging in stagings)]

    @property
    def later_scripts(self) -> list[Output]:
        """The outputs that run a script of their own after this one."""
        return [each for each in self.recipe.outputs if each.script and self.is_shared]

    @property
    def has_later_outputs(self) -> bool:
        """Whether an output may yet install what this script leaves in $SRC_DIR."""
        return self.is_shared or not self.recipe.names or any(o.staging for o in self.outputs)

    def is_dropped(self, path: str) -> bool:
        """Whether no output would pack a file that this script adds to $PREFIX."""
        name = self.state.metadata.name
        outputs = [each for each in self.recipe.outputs if self.is_shared or each.name == name]
        # In conda-build, the output with the recipe's name gets all files unless it picks some.
        return bool(outputs) and not any(
            each.picks(path) or (each.files is None and each.name == name) for each in outputs
        )

    def takes(self, path: str) -> bool:
        """Whether a file of $PREFIX that no package owns can end up in this script's package.

        An output's script also sees the files of the shared script, which it may not pack.
        """
        file = self.state.prefix / path
        if self.is_shared or not self.recipe.outputs or self.has_written(file):
            return True
        if any(each.picks(path) for each in self.outputs):
            return True
        if not self._is_conda_builds_output:
            return not any(each.files for each in self.outputs)
        # conda-build makes the prefix anew, then copies the shared files into it. An older file
        # came with a folder that this script moved there.
        made = _changed(self.state.prefix / "conda-meta/history")
        return not made or _changed(file) < made

    def is_ours(self, python_package: Metadata) -> bool:
        """Whether a wheel or an installed Python package is what the recipe is there to build."""
        ours = self.state.metadata
        if plain_name(python_package.name) in map(plain_name, {ours.name, *self.recipe.names}):
            return True
        versions = (each.version.partition("+")[0] for each in (python_package, ours))
        return bool(ours.version) and len(set(map(canonicalize_version, versions))) == 1

    @cached_property
    def wheels(self) -> list[Path]:
        """The wheels that the script has written under $SRC_DIR, each name once."""
        found = (
            file for file in self._work_files if file.suffix == ".whl" and self.has_written(file)
        )
        return list({file.name: file for file in found}.values())

    @cached_property
    def libraries(self) -> set[str]:
        """The names of the libraries under $SRC_DIR."""
        return {file.name for file in self._work_files if file.suffix != ".whl"}

    def where_the_line_belongs(self) -> str:
        """The advice for a script that has made nothing to check."""
        if self.later_scripts:
            names = some(each.name for each in self.later_scripts if not each.runs_hook)
            if not names:
                return "the outputs' scripts call `tfpkg hook` already, so this line can go"
            return f"`tfpkg hook` belongs on the last line of the scripts of these outputs: {names}"
        advice = "`tfpkg hook` belongs on the last line, after the step that installs into $PREFIX"
        if self.recipe.outputs and not self.is_shared:
            return f"{advice}; in a metapackage, it belongs among the test commands"
        return advice

    @cached_property
    def _work_files(self) -> list[Path]:
        return list(_wheels_and_libraries(self.state.work)) if self.state.work else []

    def has_written(self, file: Path) -> bool:
        return _changed(file) >= self._started

    @property
    def _is_conda_builds_output(self) -> bool:
        return "TOP_PKG_NAME" in self.state.variables

    @cached_property
    def _started(self) -> int:
        """When the builder wrote this script into $SRC_DIR, just before running it; or else 0."""
        names = ["conda_build.sh"]
        if self._is_conda_builds_output:
            names = [*(each.script for each in self.outputs if each.script), "output_script.sh"]
        for name in names if self.state.work else ():
            with suppress(OSError):
                return Path(self.state.work or "", name).stat().st_mtime_ns
        return 0


def _changed(file: Path) -> int:
    """When its inode last changed, or 0. Unpacking or copying may keep the time of modification."""
    with suppress(OSError):
        return file.lstat().st_ctime_ns
    return 0


def _wheels_and_libraries(work: Path) -> Iterator[Path]:
    """Hidden folders are left out: rattler-build makes $SRC_DIR the home, so caches land there."""
    for folder, subfolders, names in os.walk(work):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        wanted = (name for name in names if name.endswith(".whl") or is_named_as_library(name))
        yield from (Path(folder, name) for name in sorted(wanted))
        # Bazel leaves its products outside the tree, behind this link.
        if "bazel-bin" in subfolders and os.path.islink(products := f"{folder}/bazel-bin"):
            yield from _wheels_and_libraries(Path(products))
