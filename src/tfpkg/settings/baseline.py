"""Lets a project with old faults fail on new ones only."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfpkg.core.errors import InputError, UsageError
from tfpkg.core.findings import Finding, Report, Severity, TargetReport
from tfpkg.settings.apply import IGNORE_UNUSED
from tfpkg.settings.baseline_file import Known, format_baseline, parse_baseline
from tfpkg.settings.identity import (
    Place,
    faults_of,
    packages_in,
    place_of,
    stable_faults,
    stable_subject,
)
from tfpkg.settings.stored import blaming, replace_text

_MILDER, _NEW = "The baseline has this only as a ", "New since the baseline: "
_NEW_SUBJECTS_SHOWN = 5


def read_baseline(path: Path) -> list[Known]:
    with blaming(path):
        if not path.exists():
            raise UsageError("there is no such baseline; --write-baseline makes one")
        return parse_baseline(path.read_bytes())


def apply_baseline(report: Report, path: Path) -> Report:
    """Moves the findings that the baseline at `path` knows to `suppressed`."""
    known: dict[Place, list[Known]] = defaultdict(list)
    for entry in read_baseline(path):
        known[entry.place].append(entry)
    targets = (_apply(target, known, f"known to the baseline {path}") for target in report.targets)
    return replace(report, targets=tuple(targets))


def write_baseline(report: Report, path: Path) -> None:
    """Records the report's findings. Old entries that this run couldn't check are kept."""
    for target in report.targets:
        if target.error:
            raise InputError(f"{path} was not written: {target.error}")
    with blaming(f"{path} was not written"):
        if path.exists() and not path.is_file():
            raise UsageError("it isn't a regular file")
        old = parse_baseline(path.read_bytes()) if path.exists() else []
        seen = {pair for target in report.targets for pair in _checked(target)}
        entries = [entry for entry in old if (entry.place.package, entry.place.rule) not in seen]
        entries += [
            Known(place_of(target, finding), finding.severity, stable_faults(target, finding))
            for target in report.targets
            for finding in target.findings
            if finding.rule != IGNORE_UNUSED.name
        ]
        replace_text(path, format_baseline(entries))


def is_change(detail: str) -> bool:
    """Whether a line of a finding's details says how it differs from the baseline."""
    return detail.startswith((_MILDER, _NEW))


def _checked(target: TargetReport) -> set[tuple[str, str]]:
    """The pairs of a package and a rule that the run checked in full."""
    return {(package, rule) for package in packages_in(target) for rule in target.settled}


def _apply(target: TargetReport, known: Mapping[Place, list[Known]], waiver: str) -> TargetReport:
    kept, suppressed = [], list(target.suppressed)
    for finding in target.findings:
        place = place_of(target, finding)
        entries = known.get(place)
        if not entries and faults_of(finding):
            # An earlier release may have recorded these very subjects without naming a cause.
            entries = [e for e in known.get(replace(place, causes=()), ()) if e.subjects]
        if not entries:
            kept.append(finding)
        elif change := _change(finding, entries, target.version):
            kept.append(replace(finding, details=(change, *finding.details)))
        else:
            suppressed.append(replace(finding, waiver=waiver))
    return replace(target, findings=tuple(kept), suppressed=tuple(suppressed))


def _change(finding: Finding, entries: Sequence[Known], version: str) -> str | None:
    """Says how a finding is worse than its entries in the baseline. None if it is no worse."""
    order = list(Severity)
    as_bad = [e for e in entries if order.index(e.severity) <= order.index(finding.severity)]
    if not as_bad:
        return f"{_MILDER}{entries[0].severity}."
    old = {subject for entry in as_bad for subject in entry.subjects}
    new = [
        subject
        for subject in faults_of(finding)
        if old.isdisjoint({stable_subject(subject), stable_subject(subject, version)})
    ]
    if not new:
        return None
    more = len(new) - _NEW_SUBJECTS_SHOWN
    shown = ", ".join(new[:_NEW_SUBJECTS_SHOWN]) + (f" and {more} more" if more > 0 else "")
    return f"{_NEW}{shown}"
