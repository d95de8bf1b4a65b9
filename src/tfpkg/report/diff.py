"""The report of `tfpkg diff`, as text, Markdown or JSON."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, field

from tfpkg.auditing.diff import DiffReport
from tfpkg.auditing.diff.changes import AbiChange
from tfpkg.auditing.diff.downstream import Downstream, Effect
from tfpkg.auditing.diff.exports import MOVED, OTHER_VERSION, TEMPLATE
from tfpkg.core.record import plain_record
from tfpkg.core.text import count, cut_short, some
from tfpkg.cxx.abi import readable
from tfpkg.model.binary import Cause, stem
from tfpkg.report.escape import code_span, inert_json, printable

SCHEMA = 1
_FATES: dict[str, str] = {
    Cause.STRING_ABI: "use the other std::string ABI",
    Cause.INT64_TYPE: "spell int64 differently",
    Cause.ABSEIL_VERSION: "name another Abseil release",
    Cause.STRING_VIEW: "take another string_view",
    Cause.OPTIONAL_TYPE: "take another optional",
    Cause.STATUS_TYPE: "use another Status class",
    Cause.NAMESPACE_MOVED: "are in another namespace",
    Cause.SIGNATURE_CHANGED: "have other parameters",
    Cause.ABSENT: "are gone",
    MOVED: "are in another library",
    OTHER_VERSION: "have another symbol version",
    TEMPLATE: "are instances of templates, which most users compile for themselves",
}
_EFFECTS = {
    Effect.UNKNOWN: "can't be decided without more packages",
    Effect.ERROR: "couldn't be judged",
    Effect.FAILED_BEFORE: "failed on the old build already",
    Effect.NOT_ADMITTED: "can't be installed with the new build",
    Effect.UNRELATED: "had no binary that links to it",
    Effect.UNAFFECTED: "will still load",
}
_ENTRIES_SHOWN, _NAMES_SHOWN, _NAME_LENGTH = 20, 5, 200
"""With these, the Markdown stays well within the 65,536 characters of a comment on GitHub."""


@plain_record
class _Name:
    """Text from a package, which Markdown must show as code."""

    text: str


_Line = Sequence[str | _Name]


@plain_record
class _Item:
    line: _Line
    details: Sequence[_Line] = ()


@plain_record
class _Section:
    heading: str
    entries: list[_Item] = field(default_factory=list)


def render_text(report: DiffReport, *, verbose: bool = False) -> str:
    def spelled(line: _Line) -> str:
        parts = (p if isinstance(p, str) else p.text if verbose else _cut(p.text) for p in line)
        return printable("".join(parts))

    lines = [spelled(_title(report))]
    for section in _sections(report, verbose):
        lines += ["", printable(section.heading)]
        for entry in section.entries:
            lines += [f"  {spelled(entry.line)}", *(f"    {spelled(d)}" for d in entry.details)]
    return "\n".join(lines) + "\n"


def render_markdown(report: DiffReport, *, verbose: bool = False) -> str:
    def spelled(line: _Line) -> str:
        return "".join(p if isinstance(p, str) else code_span(_cut(p.text)) for p in line)

    lines = [f"### {spelled(_title(report))}"]
    for section in _sections(report, verbose):
        lines += ["", f"**{section.heading}**", *[""] * bool(section.entries)]
        for entry in section.entries:
            lines += [f"- {spelled(entry.line)}", *(f"  - {spelled(d)}" for d in entry.details)]
    return "\n".join(lines) + "\n"


def render_json(report: DiffReport, *, verbose: bool = False) -> str:
    downstream = report.downstream or ()
    document = {
        "schema": SCHEMA,
        "old": report.old,
        "new": report.new,
        "changes": [asdict(change) for change in report.changes],
        "removed": report.removed,
        "added": report.added,
        "removed_by_cause": [
            {"causes": g.causes, "count": len(g.symbols), "old": g.symbols[0], "new": g.successor}
            for g in report.removals
        ],
        "breaks": [{"package": d.package, **asdict(each)} for d in downstream for each in d.breaks],
        "downstream": [
            {"package": d.package, "effect": d.effect, "error": d.error} for d in downstream
        ],
        "remarks": report.remarks,
    }
    return inert_json(document) + "\n"


def _title(report: DiffReport) -> _Line:
    return "From ", _Name(report.old), " to ", _Name(report.new)


def _sections(report: DiffReport, verbose: bool) -> Iterator[_Section]:
    sections = [*_downstream(report, verbose), _changes(report), _exports(report, verbose)]
    if report.remarks:
        sections.append(_Section("Notes:", [_Item([_Name(text)]) for text in report.remarks]))
    for section in sections:
        if not verbose and (rest := len(section.entries) - _ENTRIES_SHOWN) > 1:
            section.entries[_ENTRIES_SHOWN:] = [_Item([f"and {rest:,} more; add --verbose"])]
        yield section


def _downstream(report: DiffReport, verbose: bool) -> Iterator[_Section]:
    if report.downstream is None:
        return
    total = count(len(report.downstream), "downstream package")
    broken = [_package(each, verbose) for each in report.downstream if each.breaks]
    verdict = f"{len(broken):,} will break:" if broken else "none is known to break."
    yield _Section(f"Of {total}, {verdict}", broken)
    others = _Section("The others:" if broken else "Of those:")
    for effect, outcome in _EFFECTS.items():
        names = [each.error or each.package for each in report.downstream if each.effect is effect]
        limit = None if verbose else _NAMES_SHOWN * (effect in (Effect.UNKNOWN, Effect.ERROR))
        if effect is Effect.UNKNOWN and not report.resolved:
            outcome += "; add --resolve"
        if names:
            listed = [[_Name(name)] for name in names[:limit]]
            others.entries.append(_Item([f"{len(names):,} {outcome}"], listed))
    if others.entries:
        yield others


def _package(package: Downstream, verbose: bool) -> _Item:
    details: list[_Line] = []
    for broken in package.breaks if verbose else package.breaks[:1]:
        details.append([_Name(broken.library), f" fails ({', '.join(broken.causes)})"])
        details += [["it lacks ", _Name(readable(subject))] for subject in broken.subjects[:1]]
    if not verbose and (rest := len(package.breaks) - 1) > 0:
        details.append([f"and {count(rest, 'more library')}"])
    return _Item([_Name(package.package)], details)


def _changes(report: DiffReport) -> _Section:
    # A new Abseil renames dozens of libraries in the same way.
    alike: dict[tuple[str, ...], list[AbiChange]] = defaultdict(list)
    for change in report.changes:
        suffixes = (
            name.removeprefix(stem(name)) if name else "" for name in (change.old, change.new)
        )
        key = tuple(suffixes) if change.old and change.new else (str(change.old is None),)
        alike[change.what, *key].append(change)
    entries = [_Item(_change(*group)) for group in alike.values()]
    return _Section("The ABI changed:" if entries else "The ABI's settings are the same.", entries)


def _change(first: AbiChange, *alike: AbiChange) -> _Line:
    if first.old and first.new:
        more = f", and {len(alike):,} more likewise" if alike else ""
        return f"{first.what}: ", _Name(first.old), " became ", _Name(first.new), more
    names = some(change.old or change.new or "" for change in (first, *alike))
    return f"{first.what}: ", "no longer " if first.old else "now ", _Name(names)


def _exports(report: DiffReport, verbose: bool) -> _Section:
    removed, added = len(report.removed), len(report.added)
    section = _Section(f"Exports: {removed:,} removed or changed, and {added:,} added.")
    for group in report.removals:
        fate = " and ".join(_FATES[cause] for cause in group.causes)
        details = _symbols("was ", group.symbols if verbose else group.symbols[:1])
        details[1:1] = _symbols("now ", filter(None, [group.successor]))
        line = f"{len(group.symbols):,} that {fate} ({', '.join(group.causes)})"
        section.entries.append(_Item([line], details))
    return section


def _symbols(lead: str, symbols: Iterable[str]) -> list[_Line]:
    return [[lead, _Name(readable(symbol))] for symbol in symbols]


def _cut(text: str) -> str:
    return cut_short(text, _NAME_LENGTH)
