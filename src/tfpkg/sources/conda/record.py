"""A conda package as its channel describes it, and its archive if that is on this machine."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tfpkg.core.record import plain_record
from tfpkg.ecosystems.conda.metadata import read_dependencies
from tfpkg.ecosystems.conda.specs import admits, build_pattern, satisfies
from tfpkg.model.package import Dependency, EcosystemName, Metadata, Package
from tfpkg.sources.errors import ResolveError
from tfpkg.sources.store import Store
from tfpkg.sources.system import System


@plain_record(kw_only=True)
class Record:
    name: str
    version: str
    build: str
    subdir: str
    url: str
    file_name: str
    size: int
    sha256: str
    md5: str
    """Old channels record no other hash. Either is empty if unknown."""
    depends: tuple[str, ...]
    constrains: tuple[str, ...]
    extras: tuple[tuple[str, ...], ...]
    """The name of each extra, followed by its specs."""
    timestamp: int = 0
    """When it was built, in milliseconds. Old records don't say."""
    twin: str = ""
    """The file name of the same build as a .tar.bz2, if a listing of the channel found one."""

    @property
    def needs(self) -> list[str]:
        return [dependency.name for dependency in self._required]

    @property
    def is_python_module(self) -> bool:
        """Whether it installs into site-packages, where other packages' RPATHs rarely reach."""
        return "python" in self.needs and self.name != "python_abi"

    @cached_property
    def metadata(self) -> Metadata:
        return Metadata(
            ecosystem=EcosystemName.CONDA,
            name=self.name,
            version=self.version,
            build=self.build,
            depends=self._dependencies(),
            platforms=(self.subdir,),
        )

    def suits(self, system: System) -> bool:
        """Whether it is for the Python that --python-version names, if that was given."""
        pins = (d.constraint for d in self._required if d.name in ("python", "python_abi"))
        return not system.python_is_fixed or all(admits(p, f"{system.python}.99") for p in pins)

    def parts(self, records: Iterable[Record]) -> list[Record]:
        """The outputs of the same build that it pins exactly, as a metapackage does."""
        pins = [d for d in self._required if self._is_exact(d)]
        outputs = (record for record in records if record.version == self.version)
        return [
            r for r in outputs if any(d.name == r.name and satisfies(r.metadata, d) for d in pins)
        ]

    def patch(self, package: Package) -> Package:
        """The package with the channel's dependencies in place of its own.

        Channels patch the dependencies of what they have published, and installers read no others.
        """
        depends = self._dependencies(package.metadata.python)
        return replace(package, metadata=replace(package.metadata, depends=depends))

    @property
    def _required(self) -> list[Dependency]:
        return [dependency for dependency in self.metadata.depends if not dependency.optional]

    def _dependencies(self, python: str | None = None) -> tuple[Dependency, ...]:
        index = {
            "subdir": self.subdir,
            "depends": list(self.depends),
            "constrains": list(self.constrains),
            "extra_depends": {name: specs for name, *specs in self.extras},
        }
        return read_dependencies(index, f"the channel's record of {self.file_name}", python)

    def _is_exact(self, dependency: Dependency) -> bool:
        """A version such as "=1.0" is a range, but with a whole build string it is exact."""
        if dependency.constraint == f"{self.version}.*":
            return "*" not in (build_pattern(dependency.text) or "*")
        return dependency.constraint == f"=={self.version}"


@plain_record
class DamagedRecords:
    """The records of one name in a channel's index, of which at least one can't be parsed."""

    name: str
    reason: str


def find_archive(record: Record, store: Store) -> Path | None:
    """The record's archive in a local channel or among earlier downloads, or None."""
    if record.url.startswith("file:"):
        return _local_archive(record, store)
    if record.file_name in ("", ".", "..") or "/" in record.file_name:
        raise ResolveError(f"{record.url} has the file name {record.file_name!r}")
    if not (record.sha256 or record.md5):
        raise ResolveError(f"the channel gives no hash to check {record.url} by")
    return store.find(record.sha256 or str(store.recall(("md5", record.md5))), record.file_name)


def is_archive_of(record: Record, path: Path, store: Store) -> bool:
    if record.sha256 or not record.md5 or not path.exists():
        return record.sha256 == store.digest(path)
    return record.md5 == file_digest(path, "md5")


def file_digest(path: Path, algorithm: str) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def _local_archive(record: Record, store: Store) -> Path:
    path = Path(unquote(urlsplit(record.url).path))
    if not path.is_file():
        raise ResolveError(f"{path} is in its channel's index, but doesn't exist")
    if record.sha256 and store.digest(path) != record.sha256:
        raise ResolveError(f"{path} doesn't have the hash in its channel's index")
    return path
