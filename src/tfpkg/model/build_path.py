"""What is known of the build paths in one file. Plain data, so that it can be cached."""

from __future__ import annotations

from enum import IntEnum, StrEnum

from tfpkg.core.record import plain_record
from tfpkg.core.text import decode


class Use(StrEnum):
    """How a file uses a path."""

    C_STRING = "c-string"
    """Code or data points at its start, and no length goes with the pointer."""
    POINTER = "pointer"
    """Code reads it in words or points into it, or it is an array or in a table of offsets."""
    SIZED = "sized"
    """Its length or its end travels with the pointer, as in a string_view."""
    PIECES = "pieces"
    """Instructions copy it piece by piece, as they do for a std::string."""
    UNKNOWN = "unknown"
    """It is there, and whether anything uses it couldn't be worked out."""
    TEXT = "text"
    """It is in a script or a settings file."""
    DEVELOPMENT = "development"
    """It is in a file that builds against the package read, such as a pkg-config file."""


class Purpose(IntEnum):
    """What code was seen to do with a path. Of several uses, the highest counts."""

    PRINTED = 0
    UNSEEN = 1
    OPENED = 2


@plain_record(kw_only=True)
class BuildPath:
    path: str
    root: str
    """The build folder that the path starts with."""
    kind: Root
    use: Use
    purpose: Purpose = Purpose.UNSEEN
    evidence: str = ""
    """Where it is used, or why that is unknown."""

    @classmethod
    def at(cls, text: bytes, spelled: Spelled, use: Use, evidence: str) -> BuildPath:
        return cls(
            path=decode(text[spelled.start : spelled.end]),
            root=decode(text[spelled.start : spelled.root_end]),
            kind=spelled.kind,
            use=use,
            evidence=evidence,
        )


@plain_record
class PathScan:
    paths: tuple[BuildPath, ...] = ()
    inert: int = 0
    """How many more are source paths, debug data, comments or records of the build."""

    def __bool__(self) -> bool:
        return bool(self.paths or self.inert)


class Root(StrEnum):
    """What a build folder was."""

    HOST_PREFIX = "host prefix"
    BUILD_PREFIX = "build prefix"
    WORK = "work folder"
    GIVEN = "given folder"


@plain_record
class Spelled:
    """An absolute path in some text; the build folder is `text[start:root_end]`."""

    start: int
    root_end: int
    end: int
    kind: Root
