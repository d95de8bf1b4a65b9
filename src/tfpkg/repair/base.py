"""What a repair is made of. Planners only describe edits; they are applied once, to copies."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfpkg.auditing.base import Audit
from tfpkg.core.findings import Finding, Report, TargetReport
from tfpkg.model.package import Package, Placeholder

_PLAIN_REPAIR = re.compile(r"`tfpkg (fix|hook)(?![^`]* --)[^`]*`(?! with --)")
"""Advice to run a repair with no further flag."""


@dataclass(frozen=True, kw_only=True)
class RepairContext:
    """What a planner knows."""

    audit: Audit
    """The part of the target that the check holds for."""
    parts: tuple[Audit, ...]
    """All such parts. The planner is called once for each."""
    original: Callable[[str], Path]
    """Where one of the package's files can be read, unedited."""
    relink: Callable[[Package], Audit]
    """Links a revised model of the package in place of the real one."""
    final_prefix: str | None
    """Where the package is installed, if that is known for good."""
    placeholder: str | None
    """A full-length prefix that conda will replace, if the package is still to be relocated."""
    destination: Path | None = None
    """Where the repaired copy goes; None for a repair in place."""
    xla_data_dir: bool = False
    clear_exec_stack: bool = False
    proved_only: bool = False
    """If set, a path is left unless every use of it was followed to its end."""
    unrepaired: tuple[Unrepaired, ...] = ()
    """What the planners before this one had to leave."""


@dataclass(frozen=True, kw_only=True)
class Edit:
    path: str
    rule: str
    summary: str
    apply: Callable[[Path], None]
    """Changes a private copy of the file. For a new path or a link, creates the file or link there.

    A TfpkgError refuses this one edit, with the message as its reason.
    """
    placeholder: Placeholder | None = None
    """Set if the edit writes a prefix that conda must replace."""
    owner: str | None = None
    """For a new path in an environment: a file of the package whose record should list it."""
    warnings: tuple[Finding, ...] = ()
    """What the edit had to assume. If it is made, these join the closing audit's findings."""
    intends: Callable[[Any], Any] | None = None
    """How the binary's outline is meant to change. Any other difference refuses the edit."""


@dataclass(frozen=True, kw_only=True)
class Unrepaired:
    """Something that was not repaired, or that the packager still has to do."""

    path: str
    rule: str
    reason: str
    subject: str | None = None
    """The build path, if it is one that was left."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """An edit that was made and checked."""

    path: str
    rule: str
    summary: str


@dataclass(frozen=True, kw_only=True)
class Repair:
    changes: tuple[Change, ...] = ()
    left: tuple[Unrepaired, ...] = ()
    created: tuple[str, ...] = ()
    """The paths that the package didn't have before."""
    records: tuple[str, ...] = ()
    """The files of metadata that were brought up to date."""
    warnings: tuple[Finding, ...] = ()
    """What the edits had to assume."""
    rolled_back: bool = False
    """If set, the edits brought a new error and were all taken back. `left` names that error."""
    dry_run: bool = False
    """If set, the edits were tried on private copies and then thrown away."""

    def explaining(self, closing: TargetReport) -> TargetReport:
        """The closing audit, in which no remedy is to run the repair that has just left a fault."""
        reasons = {(left.rule, left.path): left.reason for left in reversed(self.left)}
        findings = (
            replace(f, remedy=f"The repair left this: {reasons[f.rule, f.path].rstrip('.')}.")
            if (f.rule, f.path) in reasons and _PLAIN_REPAIR.search(f.remedy)
            else f
            for f in closing.findings
        )
        return replace(closing, findings=tuple(findings))

    @classmethod
    def of_archives(cls, repairs: Mapping[str, Repair], *, dry_run: bool) -> Repair:
        """The repairs of several archives as one, in which each path starts with its archive's."""
        parts = repairs.items()
        return cls(
            changes=tuple(replace(c, path=f"{n}/{c.path}") for n, r in parts for c in r.changes),
            left=tuple(replace(u, path=f"{n}/{u.path}") for n, r in parts for u in r.left),
            created=tuple(f"{name}/{path}" for name, repair in parts for path in repair.created),
            records=tuple(f"{name}/{path}" for name, repair in parts for path in repair.records),
            warnings=tuple(warning for _, repair in parts for warning in repair.warnings),
            rolled_back=any(repair.rolled_back for _, repair in parts),
            dry_run=dry_run,
        )


@dataclass(frozen=True, kw_only=True)
class FixReport:
    target: str
    """As it was given."""
    output: str | None
    """Where the repaired package is; None after a dry run."""
    repair: Repair
    audit: Report | None
    """Of the repaired package; None after a dry run."""

    is_undo: bool = False
    """If set, `repair` lists what was put back, and there is no audit."""

    def exit_status(self, *, strict: bool = False) -> int:
        """That of the closing audit, but at least 1 after a rollback or an incomplete undo."""
        fell_short = self.repair.rolled_back or (self.is_undo and bool(self.repair.left))
        return max(self.audit.exit_status(strict=strict) if self.audit else 0, int(fell_short))
