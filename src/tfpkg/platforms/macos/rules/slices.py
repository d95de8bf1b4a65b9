"""Which slices of a target's binaries the rules judge."""

from __future__ import annotations

from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.model.binary import Binary
from tfpkg.model.macho import Slice
from tfpkg.platforms.macos.tags import declared_machines


def all_slices(binary: Binary) -> tuple[Slice, ...]:
    return binary.macho.slices if binary.macho else ()


def slices_in_use(audit: Audit, linked: LinkedBinary) -> list[Slice]:
    """Those for the processors that the binary's package names, or all if it names none."""
    machines = declared_machines(audit.owner_of(linked))
    return [s for s in all_slices(linked.binary) if not machines or s.machine in machines]
