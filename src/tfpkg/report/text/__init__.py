"""The report for people: the diagnosis first, and one example of it however many files have it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tfpkg.core.findings import BinaryReport, Report, Severity, TargetReport
from tfpkg.core.text import count, some
from tfpkg.report.text.findings import BOLD, FAINT, Style, sections

_LIBRARIES_SHOWN = 4


def render(report: Report, *, colour: bool = False, verbose: bool = False) -> str:
    """The text report. It omits unreadable targets, which the command reports on stderr."""
    style = Style(colour, verbose)
    readable = (target for target in report.targets if not target.error)
    return "\n".join("".join(f"{line}\n" for line in _target(each, style)) for each in readable)


def _target(target: TargetReport, style: Style) -> Iterator[str]:
    label = f"{target.name} {target.version}".strip()
    yield style.paint(f"{label} ({target.path})" if label else target.path, BOLD)
    if companions := _companions(target, style):
        yield style.paint(companions)
    listed = [f for f in target.findings if style.verbose or f.severity is not Severity.NOTE]
    for section in sections(listed, style):
        yield from ("", *section)
    yield ""
    yield from map(style.paint, _observations(target, style))
    yield from map(style.paint, _by_framework(target, style))
    for remark in target.remarks:
        yield style.paint(remark, FAINT)
    reasons: dict[str, list[str]] = defaultdict(list)
    for skip in target.skipped:
        reasons[skip.reason].append(skip.rule)
    for reason, rules in reasons.items():
        yield f"{style.paint('skipped', BOLD)} {style.paint(', '.join(rules) + ': ' + reason)}"
    has_hidden = len(listed) < len(target.findings)
    yield style.paint(_closing_line(target) + "; --verbose lists the notes" * has_hidden, BOLD)


def _companions(target: TargetReport, style: Style) -> str:
    """The framework's build, and then the other packages, of which many are only counted."""
    if not target.against:
        return target.framework and f"with {target.framework}"
    others = [each for each in target.against if f" and {each} " not in f" and {target.framework} "]
    if not style.verbose and len(others) > 2:
        if not target.framework:
            return f"against {some(others, 2)}"
        others = [count(len(others), "other package")]
    return f"against {' and '.join(filter(None, [target.framework, ', '.join(others)]))}"


def _observations(target: TargetReport, style: Style) -> Iterator[str]:
    registering = [binary for binary in target.binaries if binary.ops or binary.kernels]
    if not style.verbose and len(registering) > _LIBRARIES_SHOWN:
        yield f"{len(registering)} libraries register ops or kernels; --verbose lists them"
        return
    for binary in registering:
        ops, kernels = binary.ops or (), binary.kernels or ()
        names = ", ".join(ops) if style.verbose else some(ops)
        registered = f"{count(len(ops), 'op')} and {count(len(kernels), 'kernel')}"
        yield f"{binary.path} registers {registered}{': ' if ops else ''}{names}"


def _by_framework(target: TargetReport, style: Style) -> Iterator[str]:
    """How the binaries of each framework fare, if there are several."""
    groups: dict[str, list[BinaryReport]] = defaultdict(list)
    for binary in target.binaries:
        for title in binary.frameworks:
            groups[title].append(binary)
    for title, binaries in sorted(groups.items()) if len(groups) > 1 else ():
        names = [binary.path.rpartition("/")[2] for binary in binaries]
        listed = ", ".join(names) if style.verbose else some(names)
        yield f"for {title} ({listed}): {_loading(binaries)}"


def _closing_line(target: TargetReport) -> str:
    numbers = [(sum(f.severity is s for f in target.findings), str(s)) for s in Severity]
    found = ", ".join(count(number, noun) for number, noun in numbers if number or noun == "error")
    if target.suppressed:
        found += f", {len(target.suppressed):,} suppressed"
    skipped = list(dict.fromkeys(skip.rule for skip in target.skipped))
    unchecked = f"not checked in full: {', '.join(skipped)}" if skipped else "none skipped"
    if not (target.checked or target.findings or target.suppressed):
        return f"{found}; {_loading(target.binaries)}; nothing was judged"
    checked = f"{count(len(target.checked), 'rule')} checked"
    return f"{found}; {_loading(target.binaries)}; {checked}, {unchecked}"


def _loading(binaries: Sequence[BinaryReport]) -> str:
    if not binaries:
        return "no binaries"
    verdicts = [binary.loads for binary in binaries]
    words = {True: ("loads", "load"), False: ("fails", "fail"), None: ("is unknown", "are unknown")}
    tally = [
        f"{number} {verbs[number > 1]}"
        for verdict, verbs in words.items()
        if (number := verdicts.count(verdict))
    ]
    observed = sum(binary.observed for binary in binaries)
    basis = f"{observed} tried" if observed else "predicted"
    return f"of {count(len(verdicts), 'binary')}, {', '.join(tally)} ({basis})"
