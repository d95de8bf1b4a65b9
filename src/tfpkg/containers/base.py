"""The interface of an archive format."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, Protocol

from tfpkg.core.record import plain_record
from tfpkg.model.members import Advance, Member, Revisions

Consumed = Callable[[int], None]
"""A callback that is told how many bytes of the archive have been read so far."""


@plain_record(kw_only=True)
class Rewrite:
    """An archive that is to be written again, with some of its files revised."""

    source: Path
    revisions: Revisions
    members: Iterable[Member]
    """The source's members with the revisions applied. They are unpacked only if iterated."""
    advance: Advance
    """A writer that doesn't iterate `members` reports its progress here."""
    stem: str
    """The name that the new archive will have, without its suffix."""
    size: int
    """Roughly how large all the contents are."""


class Container(Protocol):
    """One way to store files. It doesn't interpret them, and leaves safety to `archives`."""

    @property
    def name(self) -> str: ...

    @property
    def suffix(self) -> str: ...

    @property
    def random_access(self) -> bool:
        """Whether members can be read in any order, more than once, and from several threads."""

    def matches(self, path: Path, head: bytes) -> bool:
        """Whether the file is in this format. `head` is its first bytes."""

    def open(self, path: Path, consumed: Consumed) -> AbstractContextManager[Iterable[Member]]:
        """The members in their stored order. They can be read until the context ends."""

    def write(self, rewrite: Rewrite, stream: BinaryIO) -> None: ...

    def can_be_renamed(self, path: Path, stem: str) -> bool:
        """Whether a plain copy of the archive would still install under this name."""
