"""Opens, unpacks and revises archives of any format. Every member passes the safety checks."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tfpkg.containers.base import Consumed, Container
from tfpkg.containers.conda import CondaArchive, is_info
from tfpkg.containers.folder import read_head
from tfpkg.containers.safety import Budget, validated
from tfpkg.containers.tar import TARS
from tfpkg.containers.zip import Zip
from tfpkg.core import limits
from tfpkg.core.errors import InputError, blaming
from tfpkg.model.members import (
    Advance,
    DamagedMemberError,
    Kind,
    Member,
    Revision,
    Revisions,
    read_chunks,
)

_OWNER_CAN_USE = 0o600
_NO_SPECIAL_BITS = 0o777
_OTHER_FORMATS = {
    b"!<arch>": "a static library or a Debian package",
    b"version https://git-lfs": "a Git LFS pointer",
}

CONTAINERS: dict[str, Container] = {each.name: each for each in (CondaArchive(), Zip(), *TARS)}
"""In the order in which they are tried. A .conda is also a zip file, so it comes first."""


def container_of(path: Path, head: bytes) -> Container:
    """The archive's format, told from its first bytes. Names mislead: files get renamed."""
    for container in CONTAINERS.values():
        if container.matches(path, head):
            return container
    if not head:
        raise InputError("it is empty")
    raise InputError(
        f"it is {_describe(head)}, not a conda package, a wheel, a jar, a tarball or a library"
    )


@contextmanager
def open_archive(
    path: Path,
    container: Container,
    consumed: Consumed = lambda _: None,
    budget: Budget | None = None,
) -> Iterator[Iterable[Member]]:
    """The members in their stored order.

    No name leaves the root or passes through a symlink, but a symlink's text may lead anywhere.
    A file may come twice, as in some released packages, and then the last one counts.
    `budget` is for an archive that lies in another.
    """
    with container.open(path, consumed) as unchecked:
        checked = validated(unchecked, budget or Budget(path.stat().st_size), path)
        yield list(checked) if container.random_access else checked


def members(
    path: Path, consumed: Consumed = lambda _: None, budget: Budget | None = None
) -> Generator[Member]:
    """Like `open_archive`, for one pass over an archive whose format isn't known yet."""
    with blaming(path):
        container = container_of(path, read_head(path))
        with open_archive(path, container, consumed, budget) as entries:
            yield from entries


def unpack(
    path: Path,
    folder: Path,
    consumed: Consumed = lambda _: None,
    budget: Budget | None = None,
    damaged: dict[str, str] | None = None,
) -> None:
    """Unpacks every member, metadata included, into `folder`.

    If `damaged` is given, a member that can't be read is left out, and noted there with the reason.

    Existing files are replaced, and nothing is written through an existing link. Symlinks keep
    their text, so they may lead outside `folder`: take care in following them.
    """
    with blaming(path), closing(members(path, consumed, budget)) as entries:
        folder.mkdir(parents=True, exist_ok=True)
        made = {""}
        for member in entries:
            if budget and member.name.count("/") > limits.MAX_FOLDER_DEPTH:
                raise InputError(
                    f"it is over the limit of {limits.MAX_FOLDER_DEPTH} nested folders"
                )
            if member.kind is Kind.DIRECTORY:
                _make_folders(folder, member.name, made)
            else:
                _make_folders(folder, member.name.rpartition("/")[0], made)
                try:
                    _write(member, folder)
                except DamagedMemberError as error:
                    if damaged is None:
                        raise
                    (folder / member.name).unlink()
                    damaged[member.name] = error.reason


def revised_members(
    source: Path, revisions: Revisions, original: Callable[[str], Path], advance: Advance
) -> Iterator[Member]:
    """Yields the members of `source` in order, with the revisions applied.

    New paths come last, and take the mtime of the first member.
    """
    pending = dict(revisions)
    mtime = None
    with closing(members(source)) as walk:
        for member in walk:
            mtime = member.mtime if mtime is None else mtime
            if member.name in pending:
                yield _revised_member(member.name, pending.pop(member.name), member.mtime)
            elif member.name in revisions:
                pass  # The name came twice, and its one revision is written.
            elif member.kind is Kind.HARDLINK and _is_severed(member, revisions):
                yield _as_file(member, original(member.link or ""))
            else:
                yield member
            advance(member.size)
    for path, revision in pending.items():
        yield _revised_member(path, revision, mtime or 0)


def _make_folders(root: Path, name: str, made: set[str]) -> None:
    missing = []
    while name not in made:
        missing.append(name)
        name = name.rpartition("/")[0]
    for name in reversed(missing):
        if (root / name).is_symlink():
            raise InputError(f"it would be unpacked through the symlink {name!r}")
        (root / name).mkdir(exist_ok=True)
        made.add(name)


def _write(member: Member, root: Path) -> None:
    path = root / member.name
    path.unlink(missing_ok=True)
    if member.link is None:
        with path.open("xb") as stream:
            stream.writelines(member.chunks())
        path.chmod(member.mode & _NO_SPECIAL_BITS | _OWNER_CAN_USE)
        with suppress(OverflowError):
            os.utime(path, (member.mtime, member.mtime))
    elif member.kind is Kind.SYMLINK:
        path.symlink_to(member.link)
    else:
        path.hardlink_to(root / member.link)


def _is_severed(link: Member, revisions: Revisions) -> bool:
    """Whether a hard link must become a file of its own.

    It must if its target changes, or lands in the other part of a .conda.
    """
    return link.link in revisions or is_info(link.name) != is_info(link.link or "")


def _as_file(member: Member, file: Path) -> Member:
    chunks = partial(read_chunks, file)
    return replace(member, kind=Kind.FILE, link=None, size=file.stat().st_size, chunks=chunks)


def _revised_member(path: str, revision: Revision, mtime: int) -> Member:
    member = Member(
        name=path, kind=Kind.SYMLINK, mode=revision.mode, mtime=mtime, link=revision.link
    )
    return member if revision.link else _as_file(member, revision.file)


def _describe(head: bytes) -> str:
    for magic, description in _OTHER_FORMATS.items():
        if head.startswith(magic):
            return description
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"<"):
        return "an HTML or XML page (a server's error, saved by a failed download?)"
    if start.startswith(b"{"):
        return "JSON text (a server's error, saved by a failed download?)"
    return "in an unknown format" if b"\0" in head else "text"
