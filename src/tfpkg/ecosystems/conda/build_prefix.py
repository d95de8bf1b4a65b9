"""The package that a conda builder is making or testing, found in the builder's prefix."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tfpkg.containers.folder import walk_folder
from tfpkg.core.errors import InputError, blaming
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.conda.metadata import parse_json
from tfpkg.ecosystems.conda.specs import build_pattern
from tfpkg.ecosystems.installed import read_installed, records
from tfpkg.model.package import Distribution, Metadata, Placeholder

if TYPE_CHECKING:
    from tfpkg.ecosystems.conda.recipe import Recipe

_PYTHON_RECORD = re.compile(r"lib/python[^/]+/site-packages/[^/]+\.(dist|egg)-info(?=/|$)")


@plain_record(kw_only=True)
class PackageUnderTest:
    distribution: Distribution
    placeholders: dict[str, Placeholder]
    """The files that had a placeholder. Each now holds the test prefix in its place."""
    extracted: Path | None
    """The installer's unpacked copy of the archive, which has the recipe too."""

    @property
    def recipe(self) -> Path | None:
        return self.extracted / "info/recipe" if self.extracted else None


def conda_distributions(prefix: Path) -> list[Distribution]:
    """The conda packages installed in `prefix`.

    A broken record is an error, because its files would be mistaken for the new package's.
    """
    found = []
    for installed in read_installed(prefix, records(prefix, ())):
        if installed.damage:
            raise InputError(f"{prefix}: {installed.damage}")
        found.append(installed.distribution)
    return found


def new_files(prefix: Path) -> list[str]:
    """What the build script has put into the host prefix so far."""
    installed = {path for found in conda_distributions(prefix) for path in found.files}
    installed |= _through_links(prefix, installed)
    with blaming(prefix):
        return sorted(
            path
            for path in walk_folder(prefix)
            if path not in installed
            and not _is_installer_file(path)
            and _source_of(path) not in installed
        )


def python_records(paths: Iterable[str]) -> list[str]:
    """The .dist-info and .egg-info folders of site-packages that these files are in."""
    return sorted({match[0] for match in map(_PYTHON_RECORD.match, paths) if match})


def package_under_test(prefix: Path, name: str) -> PackageUnderTest:
    found = next((d for d in conda_distributions(prefix) if d.metadata.name == name), None)
    if found is None:
        raise InputError(f"{name} is not installed in the test environment {prefix}")
    with blaming(prefix / found.record):
        record = parse_json((prefix / found.record).read_bytes(), found.record)
    rows = (record.get("paths_data") or {}).get("paths", [])
    extracted = Path(str(record.get("extracted_package_dir") or ""))
    is_whole = extracted.is_absolute() and (extracted / "info/index.json").is_file()
    return PackageUnderTest(
        distribution=found,
        placeholders={
            row["_path"]: Placeholder(str(prefix), row.get("file_mode") == "binary")
            for row in rows
            if row.get("prefix_placeholder")
        },
        extracted=extracted if is_whole else None,
    )


def required_siblings(
    package: Metadata, installed: Sequence[Distribution], recipe: Recipe
) -> Iterator[str]:
    """The other outputs of its recipe that a package requires, directly or through each other.

    Besides the recipe, a shared version tells them: with a pin on the build, as `pin_subpackage`
    writes it, or by itself if the package was packed without its recipe.
    """
    present = {each.metadata.name: each.metadata for each in installed}
    reached = [package]
    for user in reached:  # It grows as it is walked.
        for dependency in user.depends:
            other = present.get(dependency.name)
            if other is None or dependency.optional or any(other.name == r.name for r in reached):
                continue
            is_tied = not recipe.names or build_pattern(dependency.text) == other.build
            if other.name in recipe.names or (is_tied and other.version == package.version):
                reached.append(other)
                yield other.name


def closure(names: Iterable[str], installed: Sequence[Distribution]) -> set[str]:
    """The names of these packages and of all that they require, at any depth."""
    depends = {d.metadata.name: d.metadata.depends for d in installed}
    reached, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += (d.name for d in depends.get(name, ()) if not d.optional)
    return reached


def _through_links(prefix: Path, paths: Iterable[str]) -> set[str]:
    """The real paths of the files that were installed through a symlink to a folder."""
    split = [posixpath.split(path) for path in paths]
    root = prefix.resolve()
    real = {folder: (root / folder).resolve() for folder in {folder for folder, _ in split}}
    moved = {
        folder: place.relative_to(root)
        for folder, place in real.items()
        if place != root / folder and place.is_relative_to(root)
    }
    return {str(moved[folder] / name) for folder, name in split if folder in moved}


def _is_installer_file(path: str) -> bool:
    return path == "CACHEDIR.TAG" or path.startswith("conda-meta/")


def _source_of(path: str) -> str:
    """The source of a file in __pycache__, or else the path itself.

    Importing a dependency during the build leaves byte code in the prefix.
    """
    folder, cache, name = path.rpartition("/__pycache__/")
    return f"{folder}/{name.partition('.')[0]}.py" if cache else path
