"""Reads and revises the installers' records of what is in a conda environment or a venv."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfpkg.containers.folder import read_small_file
from tfpkg.core.errors import InputError
from tfpkg.core.record import plain_record
from tfpkg.core.text import decode
from tfpkg.ecosystems.base import Records
from tfpkg.ecosystems.conda.metadata import read_conda_record
from tfpkg.ecosystems.conda.records import revise_conda_meta
from tfpkg.ecosystems.site_folders import python_version
from tfpkg.ecosystems.wheel import revise_pip_record
from tfpkg.ecosystems.wheel.metadata import read_dist_info
from tfpkg.model.members import Listed, Manifest, Revisions
from tfpkg.model.package import Distribution, EcosystemName, Metadata, Package

_PIP_RECORDS = (".dist-info", ".egg-info")


@plain_record
class Installed:
    distribution: Distribution
    rows: dict[str, Listed]
    """The recorded size and hash of each of the distribution's files, by path."""
    damage: str | None = None
    """Why its record can't be read."""
    is_local: bool = False


def is_environment(folder: Path) -> bool:
    if (folder / "pyvenv.cfg").is_file():
        return True
    if (folder / "info/index.json").is_file():
        return False
    if (folder / "conda-meta").is_dir():
        return True
    # A plain installation of Python, such as /usr/local in a container.
    has_python = any(os.path.lexists(folder / "bin" / name) for name in ("python", "python3"))
    return has_python and any(folder.glob("lib*/python*/*-packages"))


def read_site(folder: Path) -> tuple[Distribution, ...]:
    """The packages that pip installed directly into a folder, such as site-packages."""
    names = (name for name in list_folder(folder) if name.endswith(".dist-info"))
    return tuple(each.distribution for each in read_installed(folder, names))


def records(root: Path, sites: Sequence[str]) -> list[str]:
    """Each conda-meta/*.json, .dist-info and .egg-info, relative to `root`."""
    found = [f"conda-meta/{n}" for n in list_folder(root / "conda-meta") if n.endswith(".json")]
    for site in sites:
        names = (name for name in list_folder(root / site) if name.endswith(_PIP_RECORDS))
        found += (posixpath.normpath(f"{site}/{name}") for name in names)
    return found


def list_folder(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def read_installed(root: Path, names: Iterable[str]) -> Iterator[Installed]:
    """Yields the package of each record, skipping pip's records of what conda installed.

    They come one at a time, because the hashes of a whole environment would take much memory.
    """
    python = python_version(root)
    conda_owned: dict[str, Listed] = {}
    for record in names:
        if record.endswith(".json"):
            installed = _read_record(root, record, python)
            conda_owned |= {
                posixpath.dirname(path) if path.endswith(("/METADATA", "/PKG-INFO")) else path: row
                for path, row in installed.rows.items()
                if "-info" in path and path.endswith(("/METADATA", "/PKG-INFO", ".egg-info"))
            }
            yield installed
        elif record not in conda_owned:
            yield _read_record(root, record, python)


def revise_installed_records(package: Package, revisions: Revisions, records: Records) -> None:
    """Updates the records of the installed packages that own the revised files.

    pip's records are revised first, because conda's records list them with their hashes.
    """
    for distribution in package.distributions:
        if not _is_conda(distribution) and (own := _owned(distribution, revisions)):
            path = f"{distribution.record}/RECORD"
            site = posixpath.dirname(distribution.record)
            rows = {posixpath.relpath(f"/{name}", f"/{site}"): new for name, new in own.items()}
            if (data := records.read(path)) is not None:
                records.write(path, revise_pip_record(data, rows, path))
    everything = {**revisions, **records.staged}
    for distribution in filter(_is_conda, package.distributions):
        path = distribution.record
        if (own := _owned(distribution, everything)) and (data := records.read(path)) is not None:
            records.write(path, revise_conda_meta(data, own, path))


def _read_record(root: Path, record: str, python: str | None) -> Installed:
    try:
        if record.endswith(".json"):
            manifest = read_conda_record(read_small_file(root / record) or b"", record)
        else:
            manifest = _read_pip_record(root, record, python)
    except (InputError, OSError) as error:
        unknown = Distribution(metadata=_guess_metadata(record), record=record, files=())
        return Installed(unknown, {}, str(error))
    distribution = Distribution(metadata=manifest.metadata, record=record, files=(*manifest.rows,))
    return Installed(distribution, manifest.rows, is_local=manifest.is_local)


def _read_pip_record(root: Path, record: str, python: str | None) -> Manifest:
    site, folder = posixpath.split(record)
    if folder.endswith(".egg-info"):
        about = read_small_file(root / record) or read_small_file(root / record / "PKG-INFO")
        manifest = read_dist_info(folder, {f"{folder}/METADATA": about or b""}, python)
        listing = decode(read_small_file(root / record / "installed-files.txt") or b"")
        rows = {f"{folder}/{line}": Listed() for line in listing.splitlines() if line}
    else:
        info = {f"{folder}/METADATA": b""}
        for name in ("METADATA", "WHEEL", "RECORD"):
            if data := read_small_file(root / record / name):
                info[f"{folder}/{name}"] = data
        manifest = read_dist_info(folder, info, python)
        rows = manifest.rows
    rows = {_from_root(root, site, path): listed for path, listed in rows.items()}
    origin = read_small_file(root / record / "direct_url.json") or b""
    return replace(manifest, rows=rows, is_local=b'"file:' in origin)


def _from_root(root: Path, site: str, path: str) -> str:
    if site and not path.startswith("/") and ".." not in path:
        return f"{site}/{path}"
    return os.path.relpath(root / site / path, root)


def _guess_metadata(record: str) -> Metadata:
    """Metadata from the record's file name, so that a package with a broken record still counts."""
    stem = posixpath.basename(record).rpartition(".")[0]
    if record.endswith(".json"):
        name, version, *_ = (*stem.rsplit("-", 2), "")
        return Metadata(ecosystem=EcosystemName.CONDA, name=name, version=version)
    name, version, *_ = (*stem.split("-"), "")
    return Metadata(
        ecosystem=EcosystemName.PIP, name=name.replace("_", "-").lower(), version=version
    )


def _is_conda(distribution: Distribution) -> bool:
    return distribution.record.startswith("conda-meta/")


def _owned(distribution: Distribution, revisions: Revisions) -> Revisions:
    files = set(distribution.files)
    return {
        path: revision
        for path, revision in revisions.items()
        if path in files or (revision.is_new and revision.owner in files)
    }
