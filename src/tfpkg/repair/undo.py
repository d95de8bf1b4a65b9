"""Keeps what is needed to undo the last repair in place, and undoes it.

The record lies in the user's state folder and not in the target, so neither an audit nor a builder
ever sees it. It holds each old file as its difference from the repaired one.
"""

from __future__ import annotations

import hashlib
import json
import os
import stat
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tfpkg.containers.compression import delta_from, undo_delta
from tfpkg.core.errors import InputError, UsageError, blaming
from tfpkg.core.record import plain_record
from tfpkg.core.scratch import scratch_folder
from tfpkg.model.members import Revision, Revisions
from tfpkg.model.package import Package
from tfpkg.repair.base import Change, Repair, Unrepaired
from tfpkg.repair.commit import (
    ABSENT,
    Commit,
    committing,
    fingerprint,
    remove_empty_folders,
    stays_inside,
)
from tfpkg.repair.output import drafting

_FORMAT_VERSION = 1
_INDEX = "index.json"
_RULE = "undo"
_PIECE = 8 << 20
_MAX_SHIFT = 2 << 20
"""A piece of the old file is looked for this far around its own offset in the repaired one."""
_KEPT_SECONDS = 30 * 24 * 3600
"""How long a record outlives its target, which may only be on a disk that isn't mounted."""


@plain_record(kw_only=True)
class _ChangedFile:
    path: str
    owner: str
    """In an environment, the package that lists it. A package is restored whole or not at all."""
    before: str
    after: str
    """These two are fingerprints."""
    link: str | None = None
    size: int = 0
    mode: int = 0
    mtime_ns: int = 0
    """These four describe the old file."""


def save_undo_record(package: Package, commit: Commit, revisions: Revisions) -> None:
    """Replaces the record of the repair before. Raises OSError if it can't be written."""
    record = _record_of(Path(package.source))
    _remove_orphans(record.parent)
    # If the new record can't be written, the earlier one must not pass for it.
    record.unlink(missing_ok=True)
    files = [_describe(package, commit, path, revisions[path]) for path in commit.written]
    with drafting(record) as draft, zipfile.ZipFile(draft, "x") as archive:
        draft.chmod(0o600)
        for number, file in enumerate(files):
            if file.size:
                _store_deltas(archive, number, commit.old_files[file.path], commit.root / file.path)
        index = {
            "version": _FORMAT_VERSION,
            "target": os.path.realpath(package.source),
            "files": list(map(asdict, files)),
            "folders": commit.folders,
        }
        archive.writestr(_INDEX, json.dumps(index), zipfile.ZIP_DEFLATED)


def undo_repair(target: Path, root: Path, *, dry_run: bool) -> Repair:
    """`root` is the target, or the folder of a bare library. The caller holds its lock."""
    record = _record_of(target)
    if not record.is_file():
        raise UsageError(f"there is no repair of {target} to undo in {record.parent}")
    with blaming(record), scratch_folder() as scratch:
        try:
            with zipfile.ZipFile(record) as archive:
                files, folders = _read_index(archive, root)
                due, left = _sort_out(files, root)
                revisions = {
                    file.path: _old_file(archive, number, file, root, scratch / f"old-{number}")
                    for number, file in enumerate(files)
                    if file in due and file.before != ABSENT
                }
        except (zipfile.BadZipFile, LookupError, TypeError, ValueError) as error:
            raise InputError(f"it is damaged, so nothing was undone ({error})") from error
        if not dry_run:
            removals = [file.path for file in due if file.before == ABSENT]
            with (
                blaming(root),
                committing(root, revisions, {f.path: f.after for f in due}, removals),
            ):
                pass
            remove_empty_folders(root, folders)
            if not left:
                record.unlink()
    changes = (
        Change(path=f.path, rule=_RULE, summary="restore" if f.path in revisions else "remove")
        for f in due
    )
    return Repair(changes=tuple(changes), left=left, dry_run=dry_run)


def _record_of(target: Path) -> Path:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    name = hashlib.sha256(os.fsencode(os.path.realpath(target))).hexdigest()[:32]
    return Path(home, "tfpkg/undo", f"{name}.zip")


def _remove_orphans(folder: Path) -> None:
    for record in folder.glob("*.zip"):
        with suppress(OSError, zipfile.BadZipFile, LookupError, TypeError, ValueError):
            if time.time() - record.stat().st_mtime > _KEPT_SECONDS:
                with zipfile.ZipFile(record) as archive:
                    target = json.loads(archive.read(_INDEX))["target"]
                if not os.path.lexists(target):
                    record.unlink()


def _describe(package: Package, commit: Commit, path: str, revision: Revision) -> _ChangedFile:
    listing = (d for d in package.distributions if d.record == path)
    installed = package.owner(path) or package.owner(revision.owner or "") or next(listing, None)
    owner, after = installed.metadata.label if installed else "", commit.written[path]
    if (old := commit.old_files.get(path)) is None:
        return _ChangedFile(path=path, owner=owner, before=ABSENT, after=after)
    status, link = old.lstat(), os.readlink(old) if old.is_symlink() else None
    return _ChangedFile(
        path=path,
        owner=owner,
        before=fingerprint(old),
        after=after,
        link=link,
        size=0 if link else status.st_size,
        mode=stat.S_IMODE(status.st_mode),
        mtime_ns=status.st_mtime_ns,
    )


def _store_deltas(archive: zipfile.ZipFile, number: int, old: Path, repaired: Path) -> None:
    with old.open("rb") as stream:
        for offset, base in _bases(repaired, old.stat().st_size):
            archive.writestr(f"{number}/{offset}", delta_from(base, stream.read(_PIECE)))


def _bases(repaired: Path, old_size: int) -> Iterator[tuple[int, bytes]]:
    """The offset of each piece of the old file, and the bytes that its difference is taken from."""
    with open(os.devnull if repaired.is_symlink() else repaired, "rb") as stream:
        for offset in range(0, old_size, _PIECE):
            stream.seek(max(offset - _MAX_SHIFT, 0))
            yield offset, stream.read(_PIECE + 2 * _MAX_SHIFT)


def _read_index(archive: zipfile.ZipFile, root: Path) -> tuple[list[_ChangedFile], list[str]]:
    index = json.loads(archive.read(_INDEX))
    if index["version"] != _FORMAT_VERSION:
        raise InputError("a newer tfpkg wrote it; upgrade tfpkg to undo this repair")
    folders = [folder for folder in index["folders"] if stays_inside(root, folder)]
    return [_ChangedFile(**fields) for fields in index["files"]], folders


def _sort_out(
    files: list[_ChangedFile], root: Path
) -> tuple[list[_ChangedFile], tuple[Unrepaired, ...]]:
    """The files to put back, and those that must stay because their package has changed."""
    now = {f.path: stays_inside(root, f.path) and fingerprint(root / f.path) for f in files}
    pending = [file for file in files if now[file.path] != file.before]
    changed = {file.owner: file.path for file in pending if now[file.path] != file.after}
    left = (
        Unrepaired(
            path=file.path,
            rule=_RULE,
            reason=f"{changed[file.owner]} has changed since the repair, so these files stay as "
            f"they are; to be rid of the repair, install {file.owner or 'them'} again",
        )
        for file in pending
        if file.owner in changed
    )
    return [file for file in pending if file.owner not in changed], tuple(left)


def _old_file(
    archive: zipfile.ZipFile, number: int, file: _ChangedFile, root: Path, copy: Path
) -> Revision:
    if file.link is None:
        with copy.open("wb") as stream:
            for offset, base in _bases(root / file.path, file.size):
                stream.write(undo_delta(base, archive.read(f"{number}/{offset}")))
    else:
        copy.symlink_to(file.link)
    if fingerprint(copy) != file.before:
        raise ValueError(f"it doesn't give back the old {file.path}")
    os.utime(copy, ns=(file.mtime_ns, file.mtime_ns), follow_symlinks=False)
    return Revision(file=copy, mode=file.mode, is_new=False)
