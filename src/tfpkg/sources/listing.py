"""A package that a channel or a wheelhouse offers, known by its metadata alone."""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tfpkg.containers.archives import container_of, open_archive
from tfpkg.containers.folder import read_head
from tfpkg.core.errors import InputError, blaming
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.wheel.metadata import DIST_INFO_FILE, as_named, read_wheel_info
from tfpkg.model.binary import is_named_as_library
from tfpkg.model.package import EcosystemName, Metadata
from tfpkg.sources.conda.record import DamagedRecords, Record


@plain_record(kw_only=True)
class PackageRef:
    file_name: str
    metadata: Metadata
    """For a conda package, with the channel's patches."""
    size: int
    identity: str
    """Changes when the file does."""
    path: Path | None = None
    """Where it is, if that is on this machine."""
    record: Record | None = None
    lists_libraries: bool = False
    """Whether a wheel's directory names a shared library. A channel's record doesn't tell."""
    error: str | None = None
    """Why its metadata can't be read."""

    @property
    def subdir(self) -> str:
        return self.record.subdir if self.record else ""


def from_record(record: Record) -> PackageRef:
    error = None
    try:
        metadata = record.metadata
    except InputError as fault:
        metadata = Metadata(ecosystem=EcosystemName.CONDA, name=record.name, version=record.version)
        error = str(fault)
    is_local = record.url.startswith("file:")
    return PackageRef(
        file_name=record.file_name,
        metadata=metadata,
        size=record.size,
        identity=record.sha256 or record.md5 or f"{record.size} {record.timestamp}",
        path=Path(unquote(urlsplit(record.url).path)) if is_local else None,
        record=record,
        error=error,
    )


def from_damaged(records: DamagedRecords) -> PackageRef:
    return PackageRef(
        file_name=records.name,
        metadata=Metadata(ecosystem=EcosystemName.CONDA, name=records.name),
        size=0,
        identity="",
        error=records.reason,
    )


def from_wheel(path: Path) -> PackageRef:
    """Reads the wheel's directory and its .dist-info, and nothing else."""
    size, identity, lists_libraries, error = 0, "", False, None
    try:
        with blaming(path):
            status = path.stat()
            size, identity = status.st_size, f"{status.st_size} {status.st_mtime_ns}"
            container = container_of(path, read_head(path))
            with open_archive(path, container) as members:
                if not container.random_access:
                    raise InputError(f"it is named as a wheel, but is a {container.name} file")
                lists_libraries = any(is_named_as_library(member.name) for member in members)
                wanted = (m for m in members if DIST_INFO_FILE.fullmatch(m.name))
                info = {member.name: member.read() for member in wanted}
            metadata = as_named(read_wheel_info(info).metadata, path.name)
    except InputError as fault:
        name, version = [*path.name.split("-"), ""][:2]
        name = name.lower().replace("_", "-")
        metadata = Metadata(ecosystem=EcosystemName.PIP, name=name, version=version)
        error = str(fault)
    return PackageRef(
        file_name=path.name,
        metadata=metadata,
        size=size,
        identity=identity,
        path=path.absolute(),
        lists_libraries=lists_libraries,
        error=error,
    )


def natural_order(text: str) -> list[tuple[int, str]]:
    """A sort key that puts 2.9 before 2.10."""
    return [(int(number or -1), rest) for number, rest in re.findall(r"(\d{0,18})(\D*)", text)]
