"""The findings of the text report, in sections: one for each fault and its cure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tfpkg.auditing.rules.framework_pin import FRAMEWORK_PIN
from tfpkg.core.findings import Finding, Mismatch, Rank, Severity
from tfpkg.core.record import plain_record
from tfpkg.core.text import count, cut_short, some
from tfpkg.report.ci import diagnosis, folded, headline, kind
from tfpkg.report.escape import printable
from tfpkg.report.text.symbols import by_cause, first_symbols, preamble, with_every_subject

BOLD, FAINT, _GREEN = "1", "2", "32"
_COLOURS = {Severity.ERROR: "1;31", Severity.WARNING: "1;33", Severity.NOTE: "1;36"}
_DETAILS_SHOWN = 10
_FOLDERS_SHOWN = 3
_FAULTS_SHOWN = 6
_REMEDIES_SHOWN = 2
_LINE_LENGTH = 600


@plain_record
class Style:
    colour: bool
    verbose: bool

    def paint(self, text: str, code: str | None = None) -> str:
        text = text if self.verbose else cut_short(text, _LINE_LENGTH)
        return f"\x1b[{code}m{printable(text)}\x1b[0m" if self.colour and code else printable(text)


@dataclass
class _TextSection:
    groups: list[list[Finding]] = field(default_factory=list)
    """Faults that have one cure, each with its findings."""
    effects: dict[object, list[Finding]] = field(default_factory=dict)
    """The findings of other rules that add nothing to them, and get a line for each rule."""

    @property
    def findings(self) -> list[Finding]:
        return [finding for group in self.groups for finding in group]


def sections(findings: Sequence[Finding], style: Style) -> Iterator[Iterator[str]]:
    """The lines of each section, the worst first."""
    by_fault: dict[object, _TextSection] = {}
    for group in folded(findings):
        first = group[0]
        causes = (each for each in by_fault.values() if _follow_from(group, each.findings))
        if not style.verbose and (cause := next(causes, None)):
            cause.effects.setdefault((first.severity, first.rule), []).extend(group)
        else:
            fault = first.mismatch or (first.rule, first.causes, first.remedy)
            by_fault.setdefault((first.severity, fault), _TextSection()).groups.append(group)
    return (_lines(section, style) for section in by_fault.values())


def _lines(section: _TextSection, style: Style) -> Iterator[str]:
    findings = section.findings
    if mismatch := findings[0].mismatch:
        yield from _mismatch(mismatch, findings, style)
    else:
        yield from _in_full(findings, style) if style.verbose else _in_brief(section, style)
    for effects in section.effects.values():
        yield f"{_heading(effects, style)}: {style.paint(effects[0].message)}"


def _follow_from(findings: Sequence[Finding], signs: Sequence[Finding]) -> bool:
    """Whether findings only repeat a fault that has been told, so that one line will do."""
    first = findings[0]
    if first.rule == FRAMEWORK_PIN.name and (mismatch := signs[0].mismatch):
        return all((f.owner, f.framework) == (signs[0].owner, mismatch.framework) for f in findings)
    if first.rank is not Rank.EFFECT:
        return False
    known = {(sign.path, sign.remedy, name) for sign in signs for name in sign.subjects}
    return all(any((f.path, f.remedy, name) in known for name in f.subjects) for f in findings)


def _mismatch(mismatch: Mismatch, signs: list[Finding], style: Style) -> Iterator[str]:
    yield _heading(signs, style)
    yield from (f"  {style.paint(line)}" for line in diagnosis(mismatch))
    yield _remedy(mismatch.remedy, style)
    if not style.verbose:
        yield from (f"  {style.paint(line)}" for line in _examples(signs))
        return
    for finding in signs:
        yield from _finding_in_full(finding, style)
        if steps := finding.remedy.removesuffix(mismatch.remedy).strip():
            yield f"    {style.paint(steps)}"


def _examples(signs: list[Finding]) -> Iterator[str]:
    yield from list(dict.fromkeys(line for sign in signs for line in preamble(sign)))[:2]
    names = {name for sign in signs for name in sign.subjects}
    files = _names(sign.path for sign in signs)
    if table := by_cause(signs):
        more = " Here is one for each cause; --verbose lists all." if len(names) > 1 else ""
        yield f"{files} can't load."
        yield f"{count(len(names), 'symbol')} {'are' if more else 'is'} missing.{more}"
        yield from table
    else:
        yield f"{files} can't load without {some(sorted(names))}."


def _in_brief(section: _TextSection, style: Style) -> Iterator[str]:
    """Faults with one cure. Each gets a line, and only the first has its evidence shown."""
    groups, findings = section.groups, section.findings
    yield _heading(findings, style)
    shown = groups if len(groups) <= _FAULTS_SHOWN + 1 else groups[:_FAULTS_SHOWN]
    for group in shown:
        yield f"  {style.paint(headline(group[0]))}"
        details = _evidence(group) if group is groups[0] else preamble(group[0])
        yield from (f"    {style.paint(line)}" for line in details)
    if len(shown) < len(groups):
        yield f"  and {len(groups) - len(shown):,} more like these; --verbose lists them"
    named = {group[0].path for group in shown}
    if others := [finding.path for finding in findings if finding.path not in named]:
        yield f"  {style.paint(f'also {_names(others)}', FAINT)}"
    remedies = list(dict.fromkeys(finding.remedy for finding in findings))
    yield from (_remedy(remedy, style) for remedy in remedies[:_REMEDIES_SHOWN])
    if len(remedies) > _REMEDIES_SHOWN:
        yield "  Other files need other remedies; --verbose gives them."


def _in_full(findings: list[Finding], style: Style) -> Iterator[str]:
    yield _heading(findings, style)
    for finding in findings:
        yield from _finding_in_full(finding, style)
    yield from (_remedy(remedy, style) for remedy in dict.fromkeys(f.remedy for f in findings))


def _finding_in_full(finding: Finding, style: Style) -> Iterator[str]:
    yield f"  {style.paint(headline(finding))}"
    yield from (f"    {style.paint(line)}" for line in with_every_subject(finding))


def _heading(findings: Sequence[Finding], style: Style) -> str:
    files = {finding.path for finding in findings}
    extent = f" in {count(len(files), 'file')}" if len(files) > 1 else ""
    severity = findings[0].severity
    title = style.paint(kind(*findings) + extent, BOLD)
    return f"{style.paint(severity, _COLOURS[severity])} {title}"


def _remedy(remedy: str, style: Style) -> str:
    # A command that was cut short could do harm when it is pasted.
    return f"  {style.paint('remedy:', _GREEN)} {printable(remedy)}"


def _evidence(group: list[Finding]) -> list[str]:
    """A group's first undefined symbols, or else the details of its first finding."""
    if symbols := first_symbols(group):
        return [*preamble(group[0]), *symbols]
    lines = list(group[0].details)
    limit = _FOLDERS_SHOWN if group[0].rule == "library-missing" else _DETAILS_SHOWN
    if len(lines) <= limit + 1:
        return lines
    return [*lines[:limit], f"and {count(len(lines) - limit, 'more line')}; --verbose shows all"]


def _names(paths: Iterable[str]) -> str:
    """A few files, each with as few of its folders as tell it from the others."""
    distinct = [path.split("/") for path in dict.fromkeys(paths)]
    depth = 1
    while len({tuple(parts[-depth:]) for parts in distinct}) < len(distinct):
        depth += 1
    return some("/".join(parts[-depth:]) for parts in distinct)
