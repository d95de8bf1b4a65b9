"""Refuses an archive that is over a limit, or that would write outside its own folder."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from threading import Lock

from tfpkg.core import limits
from tfpkg.core.errors import InputError
from tfpkg.core.text import encode
from tfpkg.model.members import Kind, Member, is_outside


class Budget:
    """The limits on size and on names, which an archive shares with all that are nested in it."""

    def __init__(self, archive_size: int) -> None:
        self._allowed = limits.max_unpacked_bytes(archive_size)
        self._used: dict[Hashable, tuple[int, int, int]] = {}
        self._members = self._name_bytes = self._unpacked = 0
        self._lock = Lock()

    def record(self, archive: Hashable, members: int, name_bytes: int, unpacked: int) -> None:
        """Records what one archive holds so far. One that is read twice counts once."""
        with self._lock:
            before = self._used.get(archive, (0, 0, 0))
            if members >= before[0]:
                self._used[archive] = members, name_bytes, unpacked
                self._members += members - before[0]
                self._name_bytes += name_bytes - before[1]
                self._unpacked += unpacked - before[2]

    def check(self) -> None:
        limits.check_member_count(self._members)
        if self._unpacked > self._allowed:
            raise InputError(f"it unpacks to over {self._allowed >> 30} GB, the limit for its size")
        if self._name_bytes > limits.MAX_ALL_NAMES_BYTES:
            limit = limits.MAX_ALL_NAMES_BYTES >> 20
            raise InputError(f"its members' names are over the limit of {limit} MB in all")


def validated(unchecked: Iterable[Member], budget: Budget, archive: Hashable) -> Iterator[Member]:
    tree = _Tree()
    unpacked = 0
    sizes: dict[str, int] = {}
    for count, member in enumerate(unchecked, 1):
        is_hardlink = member.kind is Kind.HARDLINK
        sizes[member.name] = sizes.get(member.link or "", 0) if is_hardlink else member.size
        unpacked += sizes[member.name]
        is_root = not member.name and member.kind is Kind.DIRECTORY
        # GNU tar stores a file that it is given twice as a link to itself.
        is_repeated = is_hardlink and member.link == member.name
        if not is_root:
            _check_names(member)
            tree.add(member)
        budget.record(archive, max(count, tree.count), tree.name_bytes, unpacked)
        budget.check()
        if not is_root and not is_repeated:
            yield member


def _check_names(member: Member) -> None:
    for text in (member.name,) if member.link is None else (member.name, member.link):
        if len(encode(text)) > limits.MAX_NAME_BYTES:
            raise InputError(f"a member's name is over the limit of {limits.MAX_NAME_BYTES} bytes")
        if not text or "\0" in text:
            raise InputError(
                f"its member {member.name!r} has an empty name or link, or a NUL in it"
            )
    if is_outside(member.name):
        raise InputError(f"its member {member.name!r} would be written outside the package")


class _Tree:
    """The kind of each path seen so far, including folders that members' names only imply."""

    def __init__(self) -> None:
        self._kinds: dict[str, Kind] = {"": Kind.DIRECTORY}
        self.name_bytes = 0

    @property
    def count(self) -> int:
        return len(self._kinds) - 1

    def add(self, member: Member) -> None:
        name, kind = member.name, member.kind
        if kind is Kind.HARDLINK:
            if self._kinds.get(member.link or "") is not Kind.FILE:
                raise InputError(f"its hard link {name!r} leads to no earlier file of the package")
            kind = Kind.FILE
        if self._kinds.get(name, kind) is not kind:
            raise InputError(f"it holds {name!r} both as a {self._kinds[name]} and as a {kind}")
        self._record(name, kind, len(member.link or ""))
        parent = name.rpartition("/")[0]
        while parent not in self._kinds:
            self._record(parent, Kind.DIRECTORY)
            parent = parent.rpartition("/")[0]
        if (obstacle := self._kinds[parent]) is not Kind.DIRECTORY:
            raise InputError(
                f"its member {name!r} would be written through the {obstacle} {parent!r}"
            )

    def _record(self, name: str, kind: Kind, link_size: int = 0) -> None:
        self._kinds[name] = kind
        self.name_bytes += len(name) + link_size
