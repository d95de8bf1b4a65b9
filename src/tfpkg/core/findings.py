"""The records that an audit returns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum, StrEnum


class Severity(StrEnum):
    """In the order of a report: the worst first."""

    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Rank(IntEnum):
    """The order in which a report for people tells findings of one severity."""

    ROOT_CAUSE = 0
    """It may explain other findings, as a damaged file explains an undefined symbol."""
    FAILURE = 1
    """Something fails to load, crashes or gives up."""
    EFFECT = 2
    """A failure was observed, and another finding on that file may give its cause."""
    DECLARATION = 3
    """It may well work here, but not on every machine or version that the package declares."""


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """What a package was built for, and what it meets. It is one fault behind many findings."""

    summary: str
    built_for: str
    found: str
    remedy: str
    framework: str = ""
    """The title of the framework that it meets."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    rule: str
    severity: Severity
    path: str
    """Relative to the package's root; empty for the package as a whole."""
    message: str
    remedy: str
    causes: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()
    """Every raw name or path that the finding is about."""
    details: tuple[str, ...] = ()
    """Lines of evidence, such as the folders that were searched."""
    owner: str | None = None
    """In an installed environment, the package that the file belongs to."""
    framework: str = ""
    """For a finding on a requirement, the title of the framework that is required."""
    topic: str | None = None
    """The text report merges findings that share a rule, cause and topic.

    If this is None, the message serves as the topic.
    """
    waiver: str | None = None
    """Why the finding is suppressed: the reason of an ignore, or the baseline that lists it."""
    rank: Rank = Rank.FAILURE
    mismatch: Mismatch | None = None
    """The fault that this finding is one sign of. Reports for people tell it once."""


@dataclass(frozen=True)
class Skip:
    """A check that lacked its input. The reason names the flag that supplies it."""

    rule: str
    reason: str


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    summary: str
    remedy: str
    explanation: str
    needs_run_requirements: bool = False
    """Whether the rule needs the package's run requirements.

    A build script can't see them, so the hook leaves such a rule to the test phase.
    """
    subjects_are_evidence: bool = False
    """A finding's subjects describe one fault, and may change while that fault stays.

    The images in a fatbin are an example. Otherwise a baseline counts each subject as a fault.
    """
    rank: Rank = Rank.FAILURE
    stops_loading: bool = False
    """Whether its errors keep a binary from loading, although all its symbols are found."""

    def at(
        self,
        path: str,
        message: str,
        *,
        causes: Iterable[str] = (),
        subjects: Iterable[str] = (),
        details: Iterable[str] = (),
        remedy: str | None = None,
        severity: Severity | None = None,
        topic: str | None = None,
        rank: Rank | None = None,
        mismatch: Mismatch | None = None,
    ) -> Finding:
        return Finding(
            rule=self.name,
            severity=severity or self.severity,
            path=path,
            message=message,
            remedy=remedy or self.remedy,
            causes=tuple(causes),
            subjects=tuple(subjects),
            details=tuple(details),
            topic=topic,
            rank=self.rank if rank is None else rank,
            mismatch=mismatch,
        )

    def skip(self, reason: str) -> Skip:
        return Skip(self.name, reason)


@dataclass(frozen=True, kw_only=True)
class BinaryReport:
    path: str
    role: str
    loads: bool | None
    """Predicted, or observed if `observed` is set. None means unknown."""
    observed: bool = False
    ops: tuple[str, ...] | None = None
    kernels: tuple[str, ...] | None = None
    owner: str | None = None
    optional: str | None = None
    """The kind of optional part that it is, if it went unchecked for that reason."""
    frameworks: tuple[str, ...] = ()
    """The titles of those that it is a part of or needs, such as "TensorFlow"."""


@dataclass(frozen=True, kw_only=True)
class TargetReport:
    path: str
    """The target as it was given."""
    name: str = ""
    version: str = ""
    against: tuple[str, ...] = ()
    binaries: tuple[BinaryReport, ...] = ()
    findings: tuple[Finding, ...] = ()
    skipped: tuple[Skip, ...] = ()
    checked: tuple[str, ...] = ()
    """The rules that had something to judge, and were applied in full."""
    not_applicable: tuple[str, ...] = ()
    """The rules that had nothing to judge, such as those on GPU code in a package without any."""
    remarks: tuple[str, ...] = ()
    """Facts that aren't findings, such as the number of debug paths."""
    suppressed: tuple[Finding, ...] = ()
    """Findings that an ignore or the baseline keeps out of the verdict."""
    error: str | None = None
    """Why the target couldn't be read or resolved, in which case its lists are empty."""
    framework: str = ""
    """The build of the framework that it was judged with, in words. Empty if there was none."""

    @property
    def settled(self) -> frozenset[str]:
        """The rules that can have no finding but those reported.

        Removing a package's last link cures `symlink-broken`, so a rule with nothing to judge is
        among them. But a target in which nothing was judged settles no rule.
        """
        rules = (*self.checked, *self.not_applicable) if self.checked else ()
        return frozenset(rules) - {skip.rule for skip in self.skipped}


@dataclass(frozen=True)
class Report:
    targets: tuple[TargetReport, ...]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for target in self.targets for finding in target.findings)

    def exit_status(self, *, strict: bool = False) -> int:
        """2 if a target is unreadable, 1 if there is an error, and otherwise 0.

        With `strict`, a warning or a skipped check also gives 1.
        """
        if any(target.error for target in self.targets):
            return 2
        failing = {Severity.ERROR, Severity.WARNING} if strict else {Severity.ERROR}
        skipped = any(target.skipped for target in self.targets)
        return int(any(f.severity in failing for f in self.findings) or (strict and skipped))


@dataclass(frozen=True)
class Remark:
    """A fact for the report that isn't a finding."""

    text: str


Result = Finding | Skip | Remark
