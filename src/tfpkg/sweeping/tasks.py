"""What runs on a worker. Everything comes as an argument or from a channel, never a shared disk."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field, replace
from pathlib import Path

from isal import isal_zlib

from tfpkg.auditing.abi import AbiOutline, outline_abi
from tfpkg.auditing.compat import Column, column_of, framework_users, with_obstacles_only
from tfpkg.auditing.run import link_package
from tfpkg.core.cache import Cache, code_fingerprint
from tfpkg.core.cache_entry import read_entry, write_entry
from tfpkg.core.concurrency import KeyedMemo, silent
from tfpkg.core.errors import InputError, UsageError, blaming
from tfpkg.core.record import plain_record
from tfpkg.frameworks.base import Framework
from tfpkg.model.package import Metadata, Package
from tfpkg.reading.read import PackageReader, cached_package, read_package
from tfpkg.registry import REGISTRY
from tfpkg.sources.conda import Conda
from tfpkg.sources.listing import PackageRef
from tfpkg.sources.needs import left_out, sought_libraries
from tfpkg.sources.store import Store

_CHECKS = with_obstacles_only(REGISTRY)
_frameworks: KeyedMemo[Package] = KeyedMemo(limit=8)
_dependencies: KeyedMemo[Package] = KeyedMemo(limit=256)
"""The tables that this worker unpacked last. Dask keeps the packed ones, and may spill them."""


@plain_record
class Parcel:
    """A package for a worker to read."""

    ref: PackageRef
    contents: bytes | None = None
    """The archive itself, if it lies on a disk that the worker may not see."""


@plain_record
class FrameworkUse:
    """What a package asks of the frameworks, by its binaries."""

    needed: Mapping[Framework, frozenset[str]] = field(default_factory=dict)
    """For each framework that it uses, the libraries that its users need from other packages."""
    error: str | None = None


def read_packages(parcels: Sequence[Parcel], code: str) -> list[Package | InputError]:
    """Reads packages to be judged. Nothing of them stays on the disk, or in the cache."""
    if code != code_fingerprint():
        raise UsageError("a worker has another tfpkg than this one; install the same on all")
    packages: list[Package | InputError] = []
    with _Fetcher() as fetcher:
        for parcel in parcels:
            try:
                packages.append(fetcher.read(parcel, None))
            except InputError as error:
                packages.append(error)
    return packages


def find_uses(packages: Sequence[Package | InputError]) -> tuple[str, list[FrameworkUse]]:
    """The address of this worker, which has the packages now, and what each of them uses."""
    from distributed import get_worker

    return get_worker().address, list(map(_use_of, packages))


def read_tables(ref: PackageRef, cache: bool) -> bytes:
    """Reads a framework or a dependency, and packs its tables for the way to other workers."""
    with _Fetcher() as fetcher:
        package = fetcher.read(Parcel(ref), Cache.default() if cache else None)
    stream = io.BytesIO()
    write_entry(stream, package, Package)
    return isal_zlib.compress(stream.getvalue())


def outline_tables(tables: bytes) -> AbiOutline:
    return outline_abi(REGISTRY, _unpack(tables))


def judge_packages(
    packages: Sequence[Package],
    chosen: Sequence[int],
    framework: Framework,
    companions: Sequence[PackageRef],
    tables: Sequence[bytes],
    unread: Sequence[Metadata],
) -> list[Column]:
    """Judges the chosen packages, each by itself, beside one build and its dependencies."""
    beside = [*map(_recall, companions, tables), *map(left_out, unread)]
    given = companions[0].file_name
    return [
        column_of(link_package(_CHECKS, package, beside), framework, given, users[framework])
        for package in map(packages.__getitem__, chosen)
        if (users := framework_users(REGISTRY, package))
    ]


def _use_of(package: Package | InputError) -> FrameworkUse:
    if isinstance(package, InputError):
        return FrameworkUse(error=str(package))
    users = framework_users(REGISTRY, package)
    return FrameworkUse({each: _needed_by(package, paths) for each, paths in users.items()})


def _needed_by(package: Package, users: Sequence[str]) -> frozenset[str]:
    by_name = {path.rpartition("/")[2]: binary for path, binary in package.binaries.items()}
    by_name |= {b.dynamic.soname: b for b in package.binaries.values() if b.dynamic.soname}
    pending = [package.binaries[path] for path in users if path in package.binaries]
    needed: set[str] = set()
    while pending:
        names = set(sought_libraries(REGISTRY, pending.pop())) - needed
        needed |= names
        pending += [by_name[name] for name in names if name in by_name]
    return frozenset(needed - by_name.keys())


def _recall(ref: PackageRef, tables: bytes) -> Package:
    memo = _frameworks if REGISTRY.is_framework_part(ref.metadata.name) else _dependencies
    return memo.get(ref, lambda: _unpack(tables))


def _unpack(tables: bytes) -> Package:
    package = read_entry(io.BytesIO(isal_zlib.decompress(tables)), Package)
    if package is None:
        raise InputError("its tables were damaged on their way between workers")
    return package


class _Fetcher:
    """Reads packages from wherever they are. A download is removed as soon as it has been read."""

    def __init__(self) -> None:
        self._request = REGISTRY.scan_request()
        self._store = Store(REGISTRY, PackageReader(self._request, None, silent))
        self._conda: KeyedMemo[Conda] = KeyedMemo()

    def __enter__(self) -> _Fetcher:
        return self

    def __exit__(self, *exception: object) -> None:
        self._store.close()

    def read(self, parcel: Parcel, cache: Cache | None) -> Package:
        ref, name = parcel.ref, Path(parcel.ref.file_name)
        if ref.error:
            raise InputError(ref.error)
        sha256 = ref.record.sha256 if ref.record else ""
        package = cached_package(sha256, name, self._request, cache) if cache and sha256 else None
        if package is None:
            with _delivered(parcel) as ref, self._archive(ref) as path:
                package = read_package(path, self._request, cache=cache)
        return ref.record.patch(package) if ref.record else package

    @contextmanager
    def _archive(self, ref: PackageRef) -> Iterator[Path]:
        """A message names the file alone, so that it is the same on every worker."""
        path = ref.path
        try:
            if ref.record:
                path = self._conda.get(None, lambda: Conda((), self._store)).archive(ref.record)
            assert path, "only a channel's package can be elsewhere"
            yield path
        except InputError as error:
            raise InputError(
                str(error).replace(str(path or ref.file_name), ref.file_name)
            ) from None
        finally:
            if path and not ref.path:
                path.unlink()


@contextmanager
def _delivered(parcel: Parcel) -> Iterator[PackageRef]:
    """The parcel's package, at a path of this worker if its contents came along."""
    ref = parcel.ref
    if parcel.contents is None or ref.path is None:
        yield ref
        return
    with tempfile.TemporaryDirectory(prefix="tfpkg-") as folder:
        path = Path(folder, ref.path.name)
        with blaming(Path(ref.file_name)):
            path.write_bytes(parcel.contents)
        yield replace(ref, path=path, record=ref.record and replace(ref.record, url=path.as_uri()))
