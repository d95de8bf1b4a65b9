"""The report for programs. Fields may be added to this schema, but none is renamed or removed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tfpkg.core.findings import BinaryReport, Finding, Report, Severity, TargetReport
from tfpkg.report.escape import inert_json

SCHEMA = 1


def render(report: Report) -> str:
    return inert_json({"schema": SCHEMA, "targets": list(map(target_data, report.targets))}) + "\n"


def target_data(target: TargetReport) -> dict[str, object]:
    return {
        "path": target.path,
        "name": target.name,
        "version": target.version,
        "against": target.against,
        "error": target.error,
        "binaries": list(map(_binary, target.binaries)),
        "findings": list(map(_finding, _merged(target.findings))),
        "skipped": [{"rule": skip.rule, "reason": skip.reason} for skip in target.skipped],
        "checked": target.checked,
        "not_applicable": target.not_applicable,
        "remarks": target.remarks,
        "suppressed": [_finding(f) | {"waiver": f.waiver} for f in _merged(target.suppressed)],
    }


def _binary(binary: BinaryReport) -> dict[str, object]:
    return {
        "path": binary.path,
        "loads": binary.loads,
        "ops": binary.ops,
        "kernels": binary.kernels,
        "role": binary.role,
        "observed": binary.observed,
        "owner": binary.owner,
        "optional": binary.optional,
        "frameworks": binary.frameworks,
    }


def _finding(finding: Finding) -> dict[str, object]:
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "path": finding.path,
        "causes": finding.causes,
        "subjects": finding.subjects,
        "message": "\n".join([finding.message, *finding.details]),
        "remedy": finding.remedy,
        "owner": finding.owner,
    }


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each rule, file and cause, as severe as the worst that it stands for."""
    groups: dict[object, list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.rule, finding.path, finding.causes].append(finding)
    return [_merge(group) for group in groups.values()]


def _merge(group: list[Finding]) -> Finding:
    first, *rest = sorted(group, key=lambda finding: list(Severity).index(finding.severity))
    return replace(
        first,
        subjects=tuple(dict.fromkeys(s for finding in (first, *rest) for s in finding.subjects)),
        details=(*first.details, *(line for f in rest for line in (f.message, *f.details))),
        remedy=" ".join(dict.fromkeys(finding.remedy for finding in (first, *rest))),
    )
