"""JUnit XML: a suite for each target, and a case for each finding, skip and clean rule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tfpkg.core.findings import Finding, Report, Severity, TargetReport
from tfpkg.core.record import plain_record
from tfpkg.report.ci import headline, kind, level, story
from tfpkg.report.escape import printable


class _Outcome(StrEnum):
    """A test case's outcome. Each value but "passed" is also the name of an XML element."""

    PASSED = "passed"
    FAILURE = "failure"
    ERROR = "error"
    SKIPPED = "skipped"


@plain_record
class _Case:
    name: str
    outcome: _Outcome = _Outcome.PASSED
    message: str = ""
    lines: Sequence[str] = ()


def render(report: Report, *, strict: bool = False) -> str:
    suites = [(target, list(_cases(target, strict))) for target in report.targets]
    everything = [case for _, cases in suites for case in cases]
    root = Element("testsuites", _totals(everything), name="tfpkg")
    names: Counter[tuple[str, str]] = Counter()
    for target, cases in suites:
        suite = SubElement(root, "testsuite", _totals(cases), name=_text(target.path))
        # The version is left out, so that a viewer can follow a case from build to build.
        group = f"tfpkg.{target.name or target.path}"
        for case in cases:
            names[group, case.name] += 1
            suite.append(_element(case, group, names[group, case.name]))
        if target.remarks:
            SubElement(suite, "system-out").text = _lines(target.remarks)
    indent(root)
    # Character references make the report the same bytes in every locale.
    body = tostring(root, encoding="us-ascii").decode("ascii")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _cases(target: TargetReport, strict: bool) -> Iterator[_Case]:
    if target.error:
        yield _Case("readable", _Outcome.ERROR, target.error)
        return
    yield _Case("readable")
    for finding in target.findings:
        fails = level(finding, strict=strict) is Severity.ERROR
        outcome = _Outcome.FAILURE if fails else _Outcome.PASSED
        first, *rest = story(finding)
        lines = [f"{finding.severity}: {first}", *rest]
        yield _Case(_name(finding), outcome, headline(finding), lines)
    for finding in target.suppressed:
        message = f"suppressed: {finding.waiver}"
        yield _Case(_name(finding), _Outcome.SKIPPED, message, story(finding))
    for skip in target.skipped:
        outcome = _Outcome.FAILURE if strict else _Outcome.SKIPPED
        yield _Case(skip.rule, outcome, f"not checked: {skip.reason}")
    told = {finding.rule for finding in (*target.findings, *target.suppressed)}
    told |= {skip.rule for skip in target.skipped}
    yield from (_Case(rule) for rule in target.checked if rule not in told)


def _name(finding: Finding) -> str:
    return f"{kind(finding)} in {finding.path}" if finding.path else kind(finding)


def _element(case: _Case, group: str, occurrence: int) -> Element:
    # Viewers keep only one of the cases that share a class and a name.
    name = case.name if occurrence == 1 else f"{case.name} #{occurrence}"
    element = Element("testcase", classname=_text(group), name=_text(name), time="0")
    if case.outcome is not _Outcome.PASSED:
        result = SubElement(element, case.outcome.value, message=_text(case.message))
        result.text = _lines(case.lines or [case.message])
    elif case.lines:
        SubElement(element, "system-out").text = _lines(case.lines)
    return element


def _totals(cases: Sequence[_Case]) -> dict[str, str]:
    counts = Counter(case.outcome for case in cases)
    return {
        "tests": str(len(cases)),
        "failures": str(counts[_Outcome.FAILURE]),
        "errors": str(counts[_Outcome.ERROR]),
        "skipped": str(counts[_Outcome.SKIPPED]),
        "time": "0",
    }


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(map(_text, lines))


def _text(text: str) -> str:
    """Escapes text, and also "[[": Jenkins and GitLab publish the file in [[ATTACHMENT|path]]."""
    return printable(text).replace("[[", r"[\x5b")
