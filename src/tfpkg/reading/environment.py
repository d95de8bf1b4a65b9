"""Reads an installed environment as one package."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfpkg.containers.folder import member_on_disk
from tfpkg.core.cache import Cache, stamp
from tfpkg.core.concurrency import Progress
from tfpkg.core.log import get_logger
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.installed import read_installed, records
from tfpkg.ecosystems.known import NoEcosystem
from tfpkg.ecosystems.site_folders import python_version, site_folders
from tfpkg.model.binary import is_named_as_library
from tfpkg.model.members import Contents, Listed, Manifest, Member, is_outside, read_chunks
from tfpkg.model.package import FOLDER, Distribution, EcosystemName, Metadata, Package
from tfpkg.reading.assemble import Reading, assemble_package
from tfpkg.reading.base import ScanRequest
from tfpkg.reading.disk import scan_disk
from tfpkg.reading.scanner import Scanned
from tfpkg.reading.selection import Selection, is_left_over, top_level_names

log = get_logger(__name__)


@plain_record
class KnownEnvironment:
    """A cached environment. It is valid while its records and its audited files are unchanged."""

    package: Package
    owned: tuple[str, ...]
    loose: tuple[str, ...]
    records_stamp: str
    files_stamp: str


@dataclass
class _Inventory:
    distributions: list[Distribution] = field(default_factory=list)
    judged: dict[str, list[Listed]] = field(default_factory=dict)
    """The records' rows for each file to audit. Several packages may list one file."""
    owned: set[str] = field(default_factory=set)
    damaged: dict[str, str] = field(default_factory=dict)


def read_environment(
    root: Path, request: ScanRequest, cache: Cache | None, progress: Progress
) -> Package:
    sites, selection = site_folders(root), Selection(root, request)
    names = [name for name in records(root, sites) if not is_left_over(name)]
    records_stamp = stamp(
        f"{root}/{n}{part}" for n in names for part in ("", "/RECORD", "/METADATA")
    )
    key = (str(root), sites, python_version(root), request)
    known = cache.load(KnownEnvironment, *key) if cache else None
    if (
        known
        and known.records_stamp == records_stamp
        and _is_current(known, root, sites, selection)
    ):
        log.debug("took %s from the cache, as nothing in it has changed", root)
        return known.package
    inventory = _take_inventory(root, sites, names, selection)
    loose = tuple(selection.loose_files(sites, inventory.owned))
    entries = list(_members(root, {path: [] for path in loose} | inventory.judged))
    files_stamp = _files_stamp(root, [member.name for member in entries])
    reading = _read(root, entries, inventory, request, cache, progress)
    package = replace(reading.package, installed=True, site_folders=sites)
    if cache and reading.repeatable and records_stamp and files_stamp:
        owned = tuple(sorted(inventory.owned))
        cache.store(KnownEnvironment(package, owned, loose, records_stamp, files_stamp), *key)
    return package


def _is_current(
    known: KnownEnvironment, root: Path, sites: Sequence[str], selection: Selection
) -> bool:
    missing = known.package.damaged.keys() - known.package.files.keys()
    missing -= {distribution.record for distribution in known.package.distributions}
    return (
        known.files_stamp == _files_stamp(root, [*known.package.files])
        and known.loose == tuple(selection.loose_files(sites, set(known.owned)))
        and not any(os.path.lexists(root / path) for path in missing)
    )


def _files_stamp(root: Path, paths: Sequence[str]) -> str | None:
    return stamp(f"{root}/{path}" for path in sorted(paths))


def _take_inventory(
    root: Path, sites: Sequence[str], names: Sequence[str], selection: Selection
) -> _Inventory:
    """Lists the installed packages, and chooses the files to audit.

    If no package involves a framework, those that were built on this machine are judged.
    """
    inventory = _Inventory()
    involved, local = [], []
    for installed in read_installed(root, names):
        inventory.distributions.append(installed.distribution)
        inventory.owned |= top_level_names(installed.distribution.files, sites)
        if selection.is_judged(installed.distribution):
            involved.append(installed)
        elif installed.is_local:
            local.append(installed)
    outer_sites = [f"{site}/" for site in sites if is_outside(site)]
    for installed in involved or local:
        log.debug("judging the files of %s", installed.distribution.metadata.label)
        if installed.damage:
            inventory.damaged[installed.distribution.record] = installed.damage
        for path, listed in installed.rows.items():
            # A record can name any file of the machine. Byte code is rewritten at will.
            inside = not is_outside(path) or _is_under(path, outer_sites)
            if inside and "\0" not in path and not path.endswith(".pyc"):
                inventory.judged.setdefault(path, []).append(listed)
    return inventory


def _is_under(path: str, folders: Sequence[str]) -> bool:
    return any(path.startswith(f) and not is_outside(path.removeprefix(f)) for f in folders)


def _members(root: Path, judged: dict[str, list[Listed]]) -> Iterator[Member]:
    for path, rows in judged.items():
        member = member_on_disk(root, path)
        # Some installers link each file to their own store, and don't copy it.
        if member and member.link and rows and all(r.digest and not r.is_link for r in rows):
            member = member_on_disk(root, path, follow=True) or member
        if member:
            yield member


def _read(
    root: Path,
    entries: Sequence[Member],
    inventory: _Inventory,
    request: ScanRequest,
    cache: Cache | None,
    progress: Progress,
) -> Reading:
    ecosystem = EcosystemName.CONDA if (root / "conda-meta").is_dir() else EcosystemName.PIP
    scanner = scan_disk(root, entries, NoEcosystem(), request, progress, cache)
    damaged = dict(inventory.damaged)
    for path, rows in inventory.judged.items():
        if problem := _problem(root, path, scanner.scanned.get(path), rows):
            damaged[path] = problem
    metadata = Metadata(ecosystem=ecosystem, python=python_version(root))
    reading = assemble_package(scanner, root, FOLDER, Manifest(metadata, damaged=damaged))
    return replace(
        reading, package=replace(reading.package, distributions=(*inventory.distributions,))
    )


def _problem(root: Path, path: str, found: Scanned | None, rows: Sequence[Listed]) -> str | None:
    """How an installed file differs from its records, or None.

    People edit scripts and prune headers on purpose, so only what breaks a program counts.
    """
    if found is None:
        is_code = path.endswith(".py") or is_named_as_library(path)
        is_missing = is_code and not os.path.lexists(root / path)
        return "it is missing, although it was installed" if is_missing else None
    if found.analysis is None or any(row.is_link for row in rows):
        return None
    contents = Contents(found.sha256, lambda: read_chunks(root / path)) if found.sha256 else None
    problems = [row.disagreement(found.file.size, contents, "the installer") for row in rows]
    return problems[0] if all(problems) else None
