"""What a build path should become."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfpkg.auditing.base import Conditions
from tfpkg.build_paths.scan.spelling import is_within
from tfpkg.core.errors import UsageError
from tfpkg.core.record import plain_record
from tfpkg.core.text import encode
from tfpkg.model.build_path import BuildPath, Root
from tfpkg.xla.builds import is_cuda_root

_PREFIX = re.compile(r"^\$(?:PREFIX|\{PREFIX\}|CONDA_PREFIX|\{CONDA_PREFIX\})(?=/|$)")
_CUDA_TOOLS = re.compile(r"(?:/(?:nvvm|bin)(?:/.*)?)?/*$")
"""What a CUDA package installs straight under the prefix, whatever root it was built with."""


@plain_record
class Move:
    """The start of a path, `old`, becomes `new`."""

    old: str
    new: str
    in_prefix: bool
    """`new` is what follows the install prefix."""

    def replacement(self, prefix: str | None) -> bytes | None:
        if not self.in_prefix:
            return encode(self.new)
        return None if prefix is None else encode(prefix.rstrip("/") + self.new)

    def result(self, path: str) -> str:
        """For people."""
        return "$PREFIX" * self.in_prefix + self.new + path.removeprefix(self.old)


def checked_maps(maps: Mapping[str, str], *, stored: bool = False) -> dict[str, str]:
    """The maps without trailing slashes, or a UsageError that says how to write one.

    Settings that users have `stored` must keep opening, so there a bad NEW is only never used.
    """
    for old, new in maps.items():
        if not old.startswith("/") or not old.strip("/") or not (stored or _is_destination(new)):
            raise UsageError(
                f"can't map {old!r} to {new!r}: give the absolute path of a build folder and what "
                "it stands for, such as '/build/data' and '$PREFIX/share'"
            )
    return {old.rstrip("/"): new for old, new in maps.items()}


def move_for(path: BuildPath, conditions: Conditions) -> Move | None:
    """None if nothing tells what the folder stands for, as with a work folder."""
    for old in sorted(conditions.maps, key=len, reverse=True):
        if is_within(path.path, old):
            return _mapped(old.rstrip("/"), conditions.maps[old])
    cuda_root = _CUDA_TOOLS.sub("", path.path, count=1)
    if is_cuda_root(cuda_root) and is_within(cuda_root, path.root):
        return Move(cuda_root, "", in_prefix=True)
    build_prefix = conditions.building.build_folders[:1] if conditions.building else ()
    if path.kind in (Root.BUILD_PREFIX, Root.HOST_PREFIX) or path.root in build_prefix:
        return Move(path.root, "", in_prefix=True)
    return None


def _is_destination(new: str) -> bool:
    """Whether it can be the NEW of a map, in which no variable but the prefix is expanded."""
    return bool(new) and not _PREFIX.sub("", new).startswith(("$", "~"))


def _mapped(old: str, new: str) -> Move | None:
    if not _is_destination(new):
        return None
    if new.startswith("/"):
        return Move(old, new.rstrip("/") or "/", in_prefix=False)
    rest = _PREFIX.sub("", new).strip("/")
    return Move(old, f"/{rest}" if rest else "", in_prefix=True)
