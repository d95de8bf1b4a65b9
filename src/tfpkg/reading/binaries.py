"""Reads one binary with the platform that recognises it, and names the formats that none does."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from tfpkg.core.errors import DamagedBinaryError, OmittedBytesError
from tfpkg.core.record import plain_record
from tfpkg.model.binary import Binary, Foreign
from tfpkg.model.members import HEAD_SIZE
from tfpkg.platforms.base import Platform
from tfpkg.reading.base import ScanRequest


@plain_record
class Analysis:
    """The result of reading one binary. With no field set, the file is of no interest."""

    binary: Binary | None = None
    foreign: str | None = None
    damage: str | None = None
    crashed: bool = False
    """Whether the reader died. That may be the machine's fault, so the result is never cached."""
    needs_omitted: bool = False
    """Whether the reader needed bytes that the sparse copy lacks, and must retry on a full one."""

    @property
    def symbols_size(self) -> int:
        """The total length of the imported and exported names, which are kept in memory."""
        if self.binary is None:
            return 0
        slices = (self.binary.dynamic, *self.binary.other_slices.values())
        imports = (name for each in slices for group in each.imports for name in group.names)
        exports = (version.names for each in slices for version in each.exports.values())
        return sum(map(len, exports)) + sum(map(len, imports))


def analyse(descriptor: int, request: ScanRequest, omitted: range) -> Analysis:
    head = os.pread(descriptor, HEAD_SIZE, 0)
    platform = next((each for each in request.platforms if each.recognises(head)), None)
    if platform is None:
        return Analysis(foreign=_other_format(head))
    try:
        result = platform.read(Path(f"/dev/fd/{descriptor}"), request, omitted)
    except OmittedBytesError:
        return Analysis(needs_omitted=True)
    except DamagedBinaryError as error:
        return Analysis(damage=str(error))
    return Analysis(foreign=result.kind) if isinstance(result, Foreign) else Analysis(result)


def looks_binary(head: bytes, platforms: Iterable[Platform]) -> bool:
    return any(each.recognises(head) for each in platforms) or _other_format(head) is not None


def _other_format(head: bytes) -> str | None:
    if head.startswith(b"MZ") and head.startswith(b"PE\0\0", int.from_bytes(head[60:64], "little")):
        return "PE"
    return None
