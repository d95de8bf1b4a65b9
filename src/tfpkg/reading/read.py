"""Reads a path into a Package. The readers are imported late: a cached package needs none."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from tfpkg.core.cache import Cache, known_hash
from tfpkg.core.concurrency import KeyedMemo, Progress, silent
from tfpkg.core.errors import InputError, blaming
from tfpkg.core.log import get_logger
from tfpkg.ecosystems.bundles import INSTALLED_SUFFIXES, NoPackageError, is_named_as_conda
from tfpkg.ecosystems.jar import without_other_systems
from tfpkg.ecosystems.known import ECOSYSTEMS
from tfpkg.ecosystems.wheel.metadata import as_named
from tfpkg.model.binary import Binary
from tfpkg.model.package import (
    BARE_LIBRARY,
    FOLDER,
    EcosystemName,
    Metadata,
    Package,
    Placeholder,
    Storage,
)
from tfpkg.reading.base import ScanRequest

if TYPE_CHECKING:
    from tfpkg.containers.safety import Budget

log = get_logger(__name__)


class PackageReader:
    """Reads each package once, whichever thread asks for it."""

    def __init__(self, request: ScanRequest, cache: Cache | None, progress: Progress) -> None:
        self.request, self.cache = request, cache
        self.closing = Event()
        """Set to stop the readings and downloads of other threads."""
        self._progress = progress
        self._packages: KeyedMemo[Package] = KeyedMemo()
        self._has_garbage = False

    def progress(self, label: str, done: int, total: int) -> None:
        """Reports progress. Once the reader is closing it raises, which ends the caller's work."""
        if self.closing.is_set():
            raise InputError("the run was stopped")
        self._progress(label, done, total)

    def read(self, path: Path, budget: Budget | None = None) -> Package:
        """`budget` is that of the archive which this one was taken from."""
        return self._packages.get(os.path.abspath(path), lambda: self.read_again(path, budget))

    def read_again(self, path: Path, budget: Budget | None = None) -> Package:
        """Reads a package afresh, since it may have changed after `read`."""
        if self._has_garbage:
            self._has_garbage = False
            gc.collect()  # A linked package is part of cycles, which only this frees.
        return read_package(
            path, self.request, cache=self.cache, progress=self.progress, budget=budget
        )

    def forget(self, package: Package) -> None:
        """Lets go of a package, so that its memory is freed before the next is read."""
        if os.path.exists(package.source):  # One that was only recalled couldn't be read again.
            self._packages.discard(lambda kept: kept.source == package.source)
            self._has_garbage = True

    def recall(self, sha256: str, path: Path) -> bool:
        """Lets `read` answer for an archive that is gone, if the cache knows its contents."""
        package = cached_package(sha256, path, self.request, self.cache) if self.cache else None
        if package:
            self._packages.get(os.path.abspath(path), lambda: package)
        return package is not None


def read_package(
    path: Path,
    request: ScanRequest,
    *,
    cache: Cache | None = None,
    progress: Progress = silent,
    budget: Budget | None = None,
) -> Package:
    """Reads an archive, a folder, a library or an environment. `progress` may raise to stop it."""
    with blaming(path):
        sha256 = known_hash(path, cache) if cache else None
        if cache and sha256 and (package := cached_package(sha256, path, request, cache)):
            log.debug("took %s from the cache", path)
            return package
        storage = storage_of(path, request)
        if storage.installed:
            from tfpkg.reading.environment import read_environment

            package = read_environment(path.resolve(), request, cache, progress)
        elif storage.is_archive:
            from tfpkg.containers.archives import CONTAINERS
            from tfpkg.reading.archive import read_archive

            container = CONTAINERS[storage.container]
            package = _named(read_archive(path, container, request, cache, progress, budget), path)
        else:
            package = _read_loose(_absolute(path), storage, request, cache, progress)
    log.debug(
        "read %s (%s, %s): %d files, %d binaries, %d damaged",
        *(path, package.container, package.metadata.ecosystem),
        *(len(package.files), len(package.binaries), len(package.damaged)),
    )
    return _for_declared_systems(package, request)


def storage_of(path: Path, request: ScanRequest) -> Storage:
    """Tells what lies at a path from its contents, without reading all of it."""
    from tfpkg.containers.archives import container_of
    from tfpkg.containers.folder import read_head
    from tfpkg.ecosystems.installed import is_environment
    from tfpkg.reading.binaries import looks_binary

    with blaming(path):
        if path.is_dir():
            return Storage(container=FOLDER, installed=is_environment(path))
        head = read_head(path)
        if looks_binary(head, request.platforms):
            return Storage(container=BARE_LIBRARY)
        return Storage(container=container_of(path, head).name)


def cached_package(sha256: str, path: Path, request: ScanRequest, cache: Cache) -> Package | None:
    """What was read from the archive with this hash. `path` names it, and need not exist."""
    package = cache.load(Package, sha256, request)
    return package and _for_declared_systems(_named(package, path), request)


def read_files(
    root: Path,
    paths: Iterable[str],
    metadata: Metadata,
    request: ScanRequest,
    *,
    placeholders: Mapping[str, Placeholder] | None = None,
    progress: Progress = silent,
) -> Package:
    """Some files of a folder, as a package of their own. Those that don't exist are left out."""
    from tfpkg.containers.folder import member_on_disk
    from tfpkg.model.members import Listed, Manifest
    from tfpkg.reading.assemble import assemble_package
    from tfpkg.reading.disk import scan_disk

    ecosystem = ECOSYSTEMS[metadata.ecosystem]
    with blaming(root):
        entries = {path: member for path in paths if (member := member_on_disk(root, path))}
        scanner = scan_disk(root, [*entries.values()], ecosystem, request, progress)
    rows = {p: Listed(placeholder=h) for p, h in (placeholders or {}).items() if p in entries}
    reading = assemble_package(scanner, _absolute(root), FOLDER, Manifest(metadata, rows=rows))
    return _for_declared_systems(reading.package, request)


def read_library(path: Path, request: ScanRequest, cache: Cache | None = None) -> Binary | None:
    """One file of the real disk; None if it is absent, damaged, foreign or no binary.

    It isn't judged itself, so only a framework's library is read in full.
    """
    from tfpkg.reading.disk import read_bare_library

    try:
        if not storage_of(path, request).is_bare_library:
            return None
    except InputError:
        return None
    log.debug("reading the library %s", path)
    is_frameworks = any(each.is_related_library(path.name) for each in request.frameworks)
    request = replace(request, in_full=is_frameworks)
    with blaming(path):
        return read_bare_library(path, request, cache, silent).package.binaries.get(path.name)


def _read_loose(
    path: Path, storage: Storage, request: ScanRequest, cache: Cache | None, progress: Progress
) -> Package:
    from tfpkg.reading.disk import read_bare_library, read_folder

    if storage.is_loose_folder:
        return read_folder(path, request, progress).package
    package = read_bare_library(path, request, cache, progress).package
    if not (package.binaries or package.foreign or package.damaged):
        raise InputError("it is a binary that is never loaded: object code, GPU code or debug data")
    return package


def _named(package: Package, path: Path) -> Package:
    """Adds what only the file's name tells, which the cache ignores, such as a wheel's tags."""
    metadata = package.metadata
    if metadata.ecosystem is EcosystemName.PIP:
        metadata = as_named(metadata, path.name)
    if metadata.ecosystem is EcosystemName.NONE:
        # A jar needs no manifest.
        if package.container == "zip" and path.suffix == ".jar":
            metadata = replace(metadata, ecosystem=EcosystemName.JAVA)
        else:
            _check_plain_archive(package, path)
    if package.container == "zip" and metadata.ecosystem is not EcosystemName.PIP:
        package = without_other_systems(package)
    return replace(package, source=str(_absolute(path)), metadata=metadata)


def _for_declared_systems(package: Package, request: ScanRequest) -> Package:
    """Sets aside the binaries for a system on which the package is never installed.

    A Linux wheel often carries the libraries for macOS too. An environment goes by its packages.
    A package that has nothing for its own system keeps its binaries, and is told so.
    """
    members = [package.metadata, *(each.metadata for each in package.distributions)]
    declared = {p.name for p in request.platforms if any(map(p.declared_machines, members))}
    is_served = any(binary.platform in declared for binary in package.binaries.values())
    return package.only_for(declared) if is_served else package


def _check_plain_archive(package: Package, path: Path) -> None:
    """An archive without metadata is read as a folder, unless it passes itself off as a package."""
    is_zip = package.container == "zip"
    neither = "a zip file with neither a wheel's .dist-info nor conda's .tar.zst parts"
    if path.suffix in INSTALLED_SUFFIXES or (is_named_as_conda(path.name) and not package.wrapper):
        raise InputError(f"it is {neither if is_zip else 'a tarball with no info/index.json'}")
    if is_zip and not (package.binaries or package.foreign or package.damaged):
        raise NoPackageError(f"it is {neither}, and with no package or library in it")
    if not package.files:
        raise NoPackageError("it is an empty tarball")


def _absolute(path: Path) -> Path:
    """Resolves the path except for its last component, which is the name that the user knows."""
    if path.name in ("", ".."):
        return path.resolve()
    return Path(os.path.realpath(path.parent), path.name)
