"""Sets what a log says against what an audit of the real files finds."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tfpkg.auditing.base import Audit
from tfpkg.core.findings import Finding, Severity, TargetReport
from tfpkg.core.record import plain_record
from tfpkg.core.text import count, some
from tfpkg.explaining.explanation import AuditVerdict, Match
from tfpkg.explaining.fields import filled
from tfpkg.explaining.matching import Recognised
from tfpkg.explaining.symbols import compare

_ABOUT_A_NAME = ("symbol-undefined", "library-missing", "symbol-version")
"""A finding of these rules is another fault unless it has the name that the log has."""
_ABOUT_A_PART = ("cuda-library", "requirement-unmet", "proto-duplicate")
"""The same if the log has a name, which it may spell in its own way, as in "cuDNN"."""
OF_A_WHOLE_PROCESS = ("cuda-library", "static-tls")
"""An audit reports these on the binary that loads the one that a log blames."""
_BLIND_SPOTS = {
    "static-tls": "it doesn't count what the other packages in the process use",
    "requirement-unmet": "it checks only the frameworks, JAX and their add-ons",
    "proto-duplicate": "it doesn't compare every two packages",
    "symbol-interposed": "it checks only for clashes with the framework's own symbols",
}
"""For these rules, an audit that finds nothing doesn't clear the files."""
_FOUND_A_SUSPECT = "An audit found this fault, which can cause the error in the log ({rule})."
_EVIDENCE_SHOWN = 6


@plain_record
class Audited:
    audit: Audit
    report: TargetReport
    inputs: tuple[str, ...]
    """The target and then its companions, as a command would name them."""

    @property
    def is_of_framework(self) -> bool:
        installation = self.audit.installation
        return installation is not None and installation.package is self.audit.package

    def holds(self, file: str) -> bool:
        return any(self.is_same_file(binary.path, file) for binary in self.report.binaries)

    def is_same_file(self, path: str, named: str) -> bool:
        """A package and a log root their paths differently, so the last two parts must do.

        A jar's libraries are unpacked into a folder of any name.
        """
        parts = 1 if self.audit.package.is_jar else 2
        one, other = (posixpath.normpath(each).split("/")[::-1] for each in (path, named))
        return all(a == b for a, b in zip(one[:parts], other[:parts], strict=False))


def judged(found: Recognised, audits: Sequence[Audited]) -> tuple[Match, Audited | None]:
    """The match with its verdict, and the audit that bears on it, if one does."""
    match, blamed = found.match, next(filled([found.message.blames], found.fields), "")
    for each in audits:
        if findings := _confirming(match, found.message.confirmed_by, blamed, each):
            first = findings[0]
            is_tied = first.rule == match.rule or set(first.subjects) & set(match.subjects)
            if is_tied or first.severity is Severity.ERROR:
                return _confirmed(match, findings), each
            return _suspected(match, first), each
    holder = next((each for each in audits if any(map(each.holds, match.files))), None)
    is_settled = holder is not None and _was_checked(match.rule, holder.report)
    parts = [part for each in audits for part in each.audit.parts]
    for part in parts if match.subjects and not is_settled else ():
        if compared := _symbol_compared(match, part) or _library_compared(match, part):
            return compared, holder
    if holder:
        return _unconfirmed(match, holder), holder
    if match.files or match.rule in _ABOUT_A_NAME:
        # An audit of other binaries says nothing of the one that failed.
        line = "audit    no audited file has this fault; the log doesn't say which file does"
        if match.files:
            line = f"audit    {posixpath.basename(match.files[0])} isn't among the files given"
        return replace(match, verdict=AuditVerdict.UNKNOWN, details=(*match.details, line)), None
    chosen = min(audits, key=lambda each: each.is_of_framework)
    return _unconfirmed(match, chosen), chosen


def _confirming(
    match: Match, confirmed_by: Mapping[str, str], blamed: str, audited: Audited
) -> list[Finding]:
    rules, findings = (match.rule, *match.suspects), audited.report.findings
    alike = [f for f in findings if f.rule in rules and f.severity is not Severity.NOTE]
    alike = [f for f in alike if f.rule not in confirmed_by or confirmed_by[f.rule] in f.causes]
    alike.sort(
        key=lambda f: (f.rule != match.rule, f.severity is Severity.WARNING, rules.index(f.rule))
    )
    if blamed:
        return [
            f for f in alike if f"/{blamed}" in f"/{f.path}" or audited.is_same_file(f.path, blamed)
        ]
    in_file = [f for f in alike if any(audited.is_same_file(f.path, file) for file in match.files)]
    spellings = set(_spellings(match, audited.audit))
    named = [f for f in (*in_file, *alike) if spellings.intersection(f.subjects)]
    if named or match.rule in _ABOUT_A_NAME:
        return list(dict.fromkeys(named))
    if match.files:
        names = set(map(posixpath.basename, match.files))
        return in_file or [f for f in alike if f.rule == match.rule and names & set(f.subjects)]
    unnamed = [f for f in alike if f.rule not in _ABOUT_A_NAME]
    if match.rule in _ABOUT_A_PART and match.subjects and match.rule not in confirmed_by:
        name = match.subjects[0].lower()
        return [f for f in unnamed if f.rule != match.rule or name in " ".join(f.subjects).lower()]
    return unnamed


def _spellings(match: Match, audit: Audit) -> Iterator[str]:
    """The match's subjects, also as findings spell a symbol on each of the audit's platforms."""
    prefixes = {"", *(part.platform.symbol_prefix for part in audit.parts)}
    return (prefix + subject for subject in match.subjects for prefix in prefixes)


def _confirmed(match: Match, findings: Sequence[Finding]) -> Match:
    first = findings[0]
    place = f"{first.path}: " if first.path else ""
    evidence = _evidence(match, first)
    others = len({finding.path for finding in findings}) - 1
    more = [f"and in {count(others, 'more file')}"] if others else []
    # The list of a crash's possible causes is of no use once the real one is known.
    is_same = first.rule == match.rule
    known = match.details if is_same else ()
    return replace(
        match,
        rule=first.rule,
        message=match.message if is_same else _FOUND_A_SUSPECT.format(rule=match.rule),
        causes=first.causes,
        remedy=first.remedy,
        details=(*known, f"audit    {place}{first.message}", *evidence, *more),
        verdict=AuditVerdict.CONFIRMED,
        findings=tuple(findings),
    )


def _suspected(match: Match, warning: Finding) -> Match:
    """Healthy environments have warnings too, so one that the log doesn't name proves nothing."""
    return replace(
        match,
        details=(*match.details, f"audit    it may be {warning.rule}: {warning.message}"),
        remedy=f"If it is {warning.rule}: {warning.remedy} Otherwise: {match.remedy}",
        verdict=AuditVerdict.UNKNOWN,
    )


def _evidence(match: Match, finding: Finding) -> Sequence[str]:
    """The finding's details, less those on other symbols than the log's."""
    wanted = next((line for line in match.details if line.startswith("wanted")), None)
    if wanted is None:
        return finding.details[:_EVIDENCE_SHOWN]
    pairs = zip(finding.details, finding.details[1:], strict=False)
    return [b for a, b in pairs if a.startswith(wanted) and not b.startswith(("wanted", "and "))]


def _library_compared(match: Match, audit: Audit) -> Match | None:
    """Judges a missing library of the framework by the names that the given copy has."""
    wanted, installation = match.subjects[0].removeprefix("@rpath/"), audit.installation
    is_own = match.rule == "library-missing" and audit.framework.owns_library(wanted)
    if installation is None or not is_own:
        return None
    names = [binary.dynamic.soname for binary in audit.framework_binaries if binary.dynamic.soname]
    line = f"audit    {installation.label} has {some(names)}"
    verdict = AuditVerdict.NOT_FOUND if wanted in names else AuditVerdict.CONFIRMED
    return replace(match, verdict=verdict, details=(*match.details, line)) if names else None


def _symbol_compared(match: Match, audit: Audit) -> Match | None:
    comparison = compare(match.subjects[0], audit) if match.rule == "symbol-undefined" else None
    if comparison is None:
        return None
    # These lines are about the first symbol, so they go before those of the second.
    starts = [n for n, line in enumerate(match.details) if line.startswith("wanted")]
    at = starts[1] if len(starts) > 1 else len(match.details)
    causes, advice = comparison.causes, comparison.advice
    return replace(
        match,
        causes=tuple(map(str, causes)),
        details=(*match.details[:at], *comparison.lines, *match.details[at:]),
        remedy=f"{advice} {match.remedy}".strip() if causes else advice,
        verdict=AuditVerdict.CONFIRMED if causes else AuditVerdict.NOT_FOUND,
    )


def _unconfirmed(match: Match, audited: Audited) -> Match:
    report, label = audited.report, " with ".join(audited.inputs)
    was_checked, blind_spot = _was_checked(match.rule, report), _BLIND_SPOTS.get(match.rule)
    if was_checked:
        lines = [f"audit    {label} doesn't show this fault"]
        lines += [f"         but {blind_spot}"] if blind_spot else []
    else:
        reasons = (f": {skip.reason}" for skip in report.skipped if skip.rule == match.rule)
        lines = [f"audit    reading {label} doesn't settle it{next(reasons, '')}"]
        if cleared := [rule for rule in match.suspects if _was_checked(rule, report)]:
            lines.append(f"         it shows no {', '.join(cleared)}")
    lines += [
        f"but      {finding.rule}: {finding.path}: {finding.message}"
        for finding in report.findings
        if finding.severity is Severity.ERROR
        and any(audited.is_same_file(finding.path, file) for file in match.files)
    ][:_EVIDENCE_SHOWN]
    verdict = AuditVerdict.NOT_FOUND if was_checked and not blind_spot else AuditVerdict.UNKNOWN
    return replace(match, verdict=verdict, details=(*match.details, *lines))


def _was_checked(rule: str, report: TargetReport) -> bool:
    return rule in report.checked and rule in report.settled
