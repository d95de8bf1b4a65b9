"""Applies edits to private copies, and keeps those that pass their check."""

from __future__ import annotations

import filecmp
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from tfpkg.core.concurrency import Progress, usable_cores
from tfpkg.core.errors import RefusedEditError, TfpkgError
from tfpkg.ecosystems.installed import revise_installed_records
from tfpkg.ecosystems.known import ECOSYSTEMS
from tfpkg.model.members import Revision, Revisions
from tfpkg.model.package import Package
from tfpkg.platforms.base import Platform
from tfpkg.repair.base import Edit, Unrepaired
from tfpkg.repair.originals import Originals

_LARGE_FILE = 32 << 20
"""Larger files take turns on the calling thread: checking one takes its size in memory,
and long enough that an interrupt must be able to stop it."""


@dataclass
class Staged:
    revisions: dict[str, Revision] = field(default_factory=dict)
    made: list[Edit] = field(default_factory=list)
    refused: list[Unrepaired] = field(default_factory=list)

    def add(self, other: Staged) -> None:
        self.revisions |= other.revisions
        self.made += other.made
        self.refused += other.refused


class _EditRefusedError(Exception):
    def __init__(self, edit: Edit, reason: str) -> None:
        self.edit = edit
        self.left = Unrepaired(path=edit.path, rule=edit.rule, reason=reason)


def stage(
    edits: Sequence[Edit],
    originals: Originals,
    platforms: Sequence[Platform],
    folder: Path,
    progress: Progress,
) -> Staged:
    """The copies lie in `folder` under numbers, so that no name from a package is a path here."""
    by_path: dict[str, list[Edit]] = defaultdict(list)
    for edit in edits:
        by_path[edit.path].append(edit)
    files = originals.package.files
    staged = Staged()
    pool = ThreadPoolExecutor(usable_cores())
    try:
        results: list[Callable[[], Staged]] = []
        for number, path in enumerate(sorted(by_path)):
            binary = originals.package.binaries.get(path)
            platform = next((p for p in platforms if binary and p.name == binary.platform), None)
            work = partial(
                _stage_file, path, by_path[path], originals, platform, folder / str(number)
            )
            if binary:
                originals(path)  # Unpacking is slow too.
            is_large = path in files and files[path].size > _LARGE_FILE
            results.append(work if is_large else pool.submit(work).result)
        for done, result in enumerate(results, 1):
            staged.add(result())
            progress("editing", done, len(results))
    finally:
        pool.shutdown(cancel_futures=True)
    return staged


def _stage_file(
    path: str, edits: list[Edit], originals: Originals, platform: Platform | None, copy: Path
) -> Staged:
    staged = Staged()
    if reason := _obstacle(path, originals):
        staged.refused = [Unrepaired(path=path, rule=edit.rule, reason=reason) for edit in edits]
        return staged
    while edits:
        try:
            _apply(edits, originals, platform, copy)
        except _EditRefusedError as refusal:
            # The copy may be half changed, so the other edits start again without this one.
            staged.refused.append(refusal.left)
            edits = [edit for edit in edits if edit is not refusal.edit]
            copy.unlink(missing_ok=True)
            continue
        if not _is_unchanged(path, originals, copy):
            staged.revisions[path] = _revision(edits, originals, copy)
            staged.made = edits
        break
    return staged


def _obstacle(path: str, originals: Originals) -> str | None:
    if damage := originals.package.damaged.get(path):
        return f"a new record would hide that the file is damaged: {damage}"
    if (binary := originals.package.binaries.get(path)) and binary.flaw:
        return f"an edit can't be verified without sound section headers: {binary.flaw}"
    parts = PurePosixPath(path)
    if parts.is_absolute() or ".." in parts.parts:
        return "it lies outside the target"
    return originals.obstacle(path)


def _apply(edits: list[Edit], originals: Originals, platform: Platform | None, copy: Path) -> None:
    path, package = edits[0].path, originals.package
    if originals.is_file(path):
        shutil.copyfile(originals(path), copy)
    outline = None
    for index, edit in enumerate(edits):
        try:
            _check_placeholder(edit, edits[:index], package)
            if copy.is_symlink():
                raise RefusedEditError("another edit has made it a link")
            if platform and outline is None and copy.exists():
                outline = platform.outline(copy)
            edit.apply(copy)
            if platform and outline:
                outline = platform.check_edited(
                    copy, edit.intends(outline) if edit.intends else outline
                )
        except TfpkgError as error:
            raise _EditRefusedError(edit, str(error)) from None


def _check_placeholder(edit: Edit, earlier: list[Edit], package: Package) -> None:
    file = package.files.get(edit.path)
    present = {file.placeholder if file else None, *(other.placeholder for other in earlier)}
    if edit.placeholder and present - {None, edit.placeholder}:
        raise RefusedEditError("conda allows a file one placeholder, and it has another already")


def _is_unchanged(path: str, originals: Originals, copy: Path) -> bool:
    if copy.is_symlink():
        return originals.link(path) == os.readlink(copy)
    return originals.is_file(path) and filecmp.cmp(originals(path), copy, shallow=False)


def _revision(edits: list[Edit], originals: Originals, copy: Path) -> Revision:
    path = edits[0].path
    if copy.is_symlink():
        mode = 0o777
    elif originals.is_file(path):
        mode = originals.mode(path)
    else:
        mode = 0o755 if copy.stat().st_mode & 0o100 else 0o644
    return Revision(
        file=copy,
        mode=mode,
        is_new=not originals.is_file(path) and originals.link(path) is None,
        placeholder=next((edit.placeholder for edit in edits if edit.placeholder), None),
        owner=next((edit.owner for edit in edits if edit.owner), None),
    )


def stage_records(revisions: Revisions, originals: Originals, folder: Path) -> dict[str, Revision]:
    """The package's own records that must change when `revisions` are made."""
    package = originals.package
    records = _StagedRecords(originals, folder)
    if revisions and package.installed:
        revise_installed_records(package, revisions, records)
    elif revisions:
        ECOSYSTEMS[package.metadata.ecosystem].revise_records(package, revisions, records)
    return records.staged


class _StagedRecords:
    def __init__(self, originals: Originals, folder: Path) -> None:
        self._originals = originals
        self._folder = folder
        self.staged: dict[str, Revision] = {}

    def read(self, path: str) -> bytes | None:
        if self._originals.obstacle(path) or not self._originals.is_file(path):
            return None
        return self._originals(path).read_bytes()

    def write(self, path: str, data: bytes) -> None:
        old = self.read(path)
        if data == old or self._originals.obstacle(path):
            return
        file = self._folder / str(len(self.staged))
        file.write_bytes(data)
        mode = 0o644 if old is None else self._originals.mode(path)
        self.staged[path] = Revision(file=file, mode=mode, is_new=old is None)
