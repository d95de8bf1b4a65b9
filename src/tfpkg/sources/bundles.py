"""Opens bundles: the zip files and tarballs that hold packages or an environment.

A bundle is unpacked into a temporary folder, and stands for what that folder stands for. Reports
name a file in it as Java does, such as artifact.zip!/linux-64/ops-1.0-0.conda.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from tfpkg.core import limits
from tfpkg.core.concurrency import KeyedMemo, in_parallel
from tfpkg.core.errors import InputError, UnreadableError, blaming
from tfpkg.core.record import plain_record
from tfpkg.core.text import count, redact, some
from tfpkg.ecosystems.bundles import (
    INSTALLED_SUFFIXES,
    ZIP_SUFFIXES,
    BundleError,
    NoPackageError,
    marks_bundle,
    may_be_native,
)
from tfpkg.model.binary import Binary, Dynamic
from tfpkg.model.package import Package, is_sidecar, wrapper_of
from tfpkg.reading.read import PackageReader
from tfpkg.sources.local import FolderContents, survey

if TYPE_CHECKING:
    from tfpkg.containers.safety import Budget

T = TypeVar("T")

_SDIST_METADATA = "PKG-INFO"
_LARGE_FILE = 20 << 20
"""From this size on, an archive keeps every core busy, and what is read of it takes much memory."""


@plain_record
class Found:
    """One target that a folder or a bundle stands for."""

    path: Path
    outline: Package | None = None
    """For an archive, enough of it to choose its siblings by."""
    error: str | None = None
    remarks: tuple[str, ...] = ()


@plain_record
class _Nesting:
    """The bundles around a file."""

    depth: int = 0
    budget: Budget | None = None


class Bundles:
    """Finds the targets in folders and bundles. What was unpacked stays until `close`."""

    def __init__(self, reader: PackageReader) -> None:
        self._reader = reader
        self._opened: KeyedMemo[list[Found]] = KeyedMemo()
        self._labels: dict[str, str] = {}
        self._scratch = ExitStack()

    def close(self) -> None:
        self._scratch.close()

    def targets(self, path: Path) -> list[Found] | None:
        """What a folder or a bundle stands for. None for anything that is one package itself."""
        if path.is_dir():
            return self._in_folder(path, _Nesting())
        if not self.is_bundle(path):
            return None
        return self._opened.get(os.path.abspath(path), lambda: self._open(path, _Nesting()))

    def is_bundle(self, path: Path, budget: Budget | None = None) -> bool:
        """Only reading a file can tell, so this raises InputError for one that can't be read."""
        try:
            self._reader.read(path, budget)
        except BundleError:
            if path.suffix in INSTALLED_SUFFIXES:
                raise
            return True
        return False

    def packages(self, path: Path) -> list[Package]:
        """The package at a path, or those in a bundle or in a folder of jars."""
        try:
            found = self.targets(path) if not path.is_dir() or _is_class_path(path) else None
            if error := next((each.error for each in found or () if each.error), None):
                raise UnreadableError(error)
            return [self._reader.read(each.path) for each in found or [Found(path)]]
        except InputError as error:
            error.args = self.named(error.args)
            raise

    def package(self, path: Path) -> Package:
        """As `packages`, for a command that takes one package."""
        packages = self.packages(path)
        if len(packages) > 1:
            names = some(posixpath.basename(each.source) for each in packages)
            raise InputError(
                f"{path} holds {count(len(packages), 'package')} ({names}), and one is needed "
                "here; unpack it, and give the one that you mean"
            )
        return packages[0]

    def named(self, value: T) -> T:
        """A text or a whole report, with each temporary folder replaced by its bundle's name."""
        return cast(T, _map_texts(value, self._named)) if self._labels else value

    def _named(self, text: str) -> str:
        for folder, label in list(self._labels.items()):
            text = text.replace(f"{folder}/", f"{label}!/").replace(folder, label)
        return text

    def _in_folder(self, folder: Path, nesting: _Nesting) -> list[Found] | None:
        """The environments and archives in it, and the folder itself if it is a package."""
        contents = survey(folder)
        if contents is None:
            return None
        found = [Found(path) for path in contents.environments]
        found += self._each(contents.archives, nesting, self._in_file)
        is_package = contents.is_package and bool(contents.libraries)
        # A tarball can't be searched without unpacking all of it, and may be a large data set.
        opens_tarballs = nesting.depth or not (found or is_package)
        packed = [*contents.zips, *(contents.tarballs if opens_tarballs else ())]
        inside = self._each(packed, nesting, self._if_of_interest)
        unopened = [] if opens_tarballs else contents.tarballs_but_sdists
        remarks = [*_left_out(contents, is_package, unopened)]
        if is_package:  # What can't be read is then the package's own data.
            found = [Found(folder), *found, *(each for each in inside if not each.error)]
            remarks += [f"Not opened: {each.error}" for each in inside if each.error]
        else:
            found += inside
        if not found:
            return None
        return [replace(found[0], remarks=(*found[0].remarks, *remarks)), *found[1:]]

    def _each(
        self,
        paths: Sequence[Path],
        nesting: _Nesting,
        search: Callable[[Path, _Nesting], list[Found]],
    ) -> list[Found]:
        small = list(filter(is_small, paths))
        done = dict(zip(small, in_parallel(lambda p: search(p, nesting), small), strict=True))
        return [each for p in paths for each in (done[p] if p in done else search(p, nesting))]

    def _in_file(self, path: Path, nesting: _Nesting, *, is_wanted: bool = True) -> list[Found]:
        try:
            if self.is_bundle(path, nesting.budget):
                return self._open(path, nesting, is_wanted=is_wanted)
            package = self._reader.read(path)
        except InputError as error:
            is_empty = isinstance(error.__cause__, NoPackageError)
            return [] if is_empty and not is_wanted else [Found(path, error=str(error))]
        if nesting.budget:  # The cache may have answered, and the limits must hold all the same.
            sizes = (file.size for file in package.files.values())
            usage = len(package.files), sum(map(len, package.files)), sum(sizes)
            nesting.budget.record(path, *usage)
        if self._reader.cache and not is_small(path):  # The cache brings it back in its turn.
            self._reader.forget(package)
        return [Found(path, _outline(package))] if is_wanted or _is_built(package) else []

    def _if_of_interest(self, path: Path, nesting: _Nesting) -> list[Found]:
        """Leaves out logs, source archives, and jars without a native library."""
        return [] if _is_other_zip(path) else self._in_file(path, nesting, is_wanted=False)

    def _open(self, path: Path, nesting: _Nesting, *, is_wanted: bool = True) -> list[Found]:
        from tfpkg.containers.safety import Budget

        with blaming(path):
            if nesting.depth >= limits.MAX_NESTING:
                raise InputError(f"it is over the limit of {limits.MAX_NESTING} nested bundles")
            budget = nesting.budget or Budget(path.stat().st_size)
            root, damaged = self._unpack(path, budget)
            folder = _inside_wrapper(root)
            if not is_wanted and (folder / _SDIST_METADATA).is_file():
                return []  # Its archives are its tests' data.
            found = self._in_folder(folder, _Nesting(nesting.depth + 1, budget))
            budget.check()
            # A search goes by names, so only reading shows a program.
            if found is None and (survey(folder) is None or self._reader.read(folder).binaries):
                found = [Found(folder)]
            if not (found or damaged):
                raise NoPackageError("it holds no package, environment or native library")
        return [*(found or ()), *damaged]

    def _unpack(self, path: Path, budget: Budget) -> tuple[Path, list[Found]]:
        """Returns the temporary folder, and the members that couldn't be unpacked into it."""
        from tfpkg.containers.archives import unpack
        from tfpkg.core.scratch import scratch_folder

        # The folder has the bundle's name, which a package without metadata is called by.
        folder = self._scratch.enter_context(scratch_folder()).resolve() / "bundle" / path.name
        self._labels[str(folder)] = self.named(redact(os.fspath(path)))
        label, size = f"Unpacking {path.name}", path.stat().st_size
        lost: dict[str, str] = {}
        unpack(path, folder, lambda done: self._reader.progress(label, done, size), budget, lost)
        self._reader.progress(label, size, size)
        for link in list(_links_leading_out(folder)):
            link.unlink()
        return folder, [Found(folder / n, error=f"{folder / n}: {why}") for n, why in lost.items()]


def is_small(path: Path) -> bool:
    """Whether it is a file that can be read along with others, and kept in memory."""
    return os.path.isfile(path) and os.path.getsize(path) < _LARGE_FILE


def _is_other_zip(path: Path) -> bool:
    """Whether a zip file's directory shows that it needn't be read. It may be huge or encrypted."""
    import zipfile

    if not path.name.endswith(ZIP_SUFFIXES) or not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return not any(marks_bundle(n) or may_be_native(n) for n in archive.namelist())
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False  # Reading it will say what is wrong.


def _is_class_path(folder: Path) -> bool:
    contents = survey(folder) if any(folder.glob("*.jar")) else None
    return contents is not None and contents.is_package and not contents.libraries


def _outline(package: Package) -> Package:
    binaries = {
        path: Binary(
            platform=binary.platform,
            machine=binary.machine,
            is_executable=binary.is_executable,
            executable_stack=binary.executable_stack,
            dynamic=Dynamic(needed=binary.dynamic.needed),
        )
        for path, binary in package.binaries.items()
    }
    return Package(
        container=package.container,
        source=package.source,
        metadata=package.metadata,
        files={},
        binaries=binaries,
    )


def _is_built(package: Package) -> bool:
    if package.metadata.is_for_installer:
        return True
    is_sdist = f"{package.wrapper}{_SDIST_METADATA}" in package.files
    return bool(package.binaries or package.foreign or package.damaged) and not is_sdist


def _left_out(contents: FolderContents, is_package: bool, unopened: list[Path]) -> Iterator[str]:
    if contents.libraries and not is_package:
        names = some(map(os.fspath, contents.libraries))
        yield f"Not audited, since no package holds them: {names}. Name them as targets."
    if unopened:
        yield f"Not opened: {some(map(os.fspath, unopened))}. To audit a tarball, name it."


def _inside_wrapper(folder: Path) -> Path:
    """Goes into a single top folder, unless Python would import that."""
    from tfpkg.containers.folder import walk_folder

    entries = [each for each in folder.iterdir() if not is_sidecar(each.name)]
    if len(entries) != 1 or entries[0].is_symlink() or not entries[0].is_dir():
        return folder
    if survey(folder) is None:
        return folder
    is_wrapper = survey(entries[0]) is None or wrapper_of(list(walk_folder(folder)))
    return entries[0] if is_wrapper else folder


def _links_leading_out(root: Path) -> Iterator[Path]:
    """The links by which a search would leave the bundle. An environment keeps its own."""
    from tfpkg.ecosystems.installed import is_environment

    pending = [root]
    while pending:
        folder = pending.pop()
        for entry in [] if is_environment(folder) else os.scandir(folder):
            if entry.is_dir(follow_symlinks=False):
                pending.append(Path(entry))
            elif entry.is_symlink() and os.path.exists(entry):
                yield from [] if Path(entry).resolve().is_relative_to(root) else [Path(entry)]


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if type(value) is str:
        return change(value)
    if type(value) in (tuple, list):
        return type(value)(_map_texts(each, change) for each in value)
    if is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in fields(value) if field.init)
        return replace(value, **{name: _map_texts(getattr(value, name), change) for name in names})
    return value
