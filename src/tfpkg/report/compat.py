"""The table of `tfpkg compat`, as text, Markdown or JSON."""

from __future__ import annotations

import io
import posixpath
import re
from collections.abc import Iterable, Iterator

from tfpkg.auditing.compat import CAVEAT, Cell, Column, CompatReport, Verdict
from tfpkg.report.escape import inert_json, printable
from tfpkg.report.html import GridCell, GridRow, write_grid

SCHEMA = 1


def render_text(report: CompatReport) -> str:
    folder = _common_folder(report)
    headings = [["", *parts] for parts in zip(*_headings(report), strict=True) if any(parts)]
    headings[-1][0] = folder or "library"
    rows = [*headings, *_rows(report, folder)]
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(len(headings), ["-" * width for width in widths])
    table = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    lines = [printable(_title(report)), "", *table, "", *map(printable, _conclusions(report))]
    return "\n".join([*lines, CAVEAT]) + "\n"


def render_markdown(report: CompatReport) -> str:
    headings = ["library", *(" ".join(filter(None, heading)) for heading in _headings(report))]
    rows = [list(map(_markdown, row)) for row in (headings, *_rows(report, ""))]
    rows.insert(1, ["---"] * len(headings))
    table = (f"| {' | '.join(row)} |" for row in rows)
    conclusions = (f"- {_markdown(line)}" for line in _conclusions(report))
    lines = [f"### {_markdown(_title(report))}", "", *table, "", *conclusions, "", CAVEAT]
    return "\n".join(lines) + "\n"


def render_html(report: CompatReport) -> str:
    columns = {_label(column) + _number(report, column): column for column in report.columns}
    rows = (
        GridRow(path, {n: _grid_cell(c, path) for n, c in columns.items() if _applies(c, path)})
        for path in report.libraries
    )
    notes, page = (*_conclusions(report), CAVEAT), io.StringIO()
    write_grid(page, _title(report), [*columns], rows, row_heading="Library", notes=notes)
    return page.getvalue()


def _applies(column: Column, path: str) -> bool:
    """False for a library of another framework than the column's."""
    return bool(column.error) or path in column.cells


def _grid_cell(column: Column, path: str) -> GridCell:
    if (cell := column.cells.get(path)) is None:
        return GridCell("error", message=column.error or "")
    causes = ("optional",) if cell.optional else cell.causes
    return GridCell(cell.verdict, causes, cell.message, cell.remedy)


def render_json(report: CompatReport) -> str:
    document = {
        "schema": SCHEMA,
        "path": report.path,
        "name": report.name,
        "version": report.version,
        "libraries": report.libraries,
        "columns": [_json_column(column) for column in report.columns],
        "supported_pins": report.supported_pins,
        "declared_pins": report.declared_pins,
        "remarks": report.remarks,
        "caveat": CAVEAT,
    }
    return inert_json(document) + "\n"


def _json_column(column: Column) -> dict[str, object]:
    return {
        "against": column.given,
        "framework": column.framework,
        "name": column.name,
        "version": column.version,
        "verdict": column.verdict,
        "declared": column.declared,
        "binaries": [
            {"path": path, "loads": cell.loads, "causes": cell.causes, "subjects": cell.subjects}
            for path, cell in column.cells.items()
        ],
        "optional": [path for path, cell in column.cells.items() if cell.optional],
        "remarks": column.remarks,
        "error": column.error,
    }


def _title(report: CompatReport) -> str:
    return f"{report.name} {report.version}".strip() or report.path


def _label(column: Column) -> str:
    return f"{column.name} {column.version} {column.build}".strip() or column.given


def _number(report: CompatReport, column: Column) -> str:
    """Such as " (2)", for a column whose name, version and build another one has too."""
    if sum(_label(other) == _label(column) for other in report.columns) == 1:
        return ""
    return next(f" ({n})" for n, each in enumerate(report.columns, start=1) if each is column)


def _headings(report: CompatReport) -> list[tuple[str, str, str]]:
    return [
        (c.name or posixpath.basename(c.given), c.version + _number(report, c), c.build)
        for c in report.columns
    ]


def _listed(report: CompatReport, columns: Iterable[Column]) -> str:
    return ", ".join(_label(column) + _number(report, column) for column in columns)


def _common_folder(report: CompatReport) -> str:
    folder = posixpath.commonpath([posixpath.dirname(path) for path in report.libraries])
    return folder and f"{folder}/"


def _rows(report: CompatReport, folder: str) -> Iterator[list[str]]:
    for path in report.libraries:
        words = (_word(c.cells.get(path)) if _applies(c, path) else "n/a" for c in report.columns)
        yield [path.removeprefix(folder), *words]


def _word(cell: Cell | None) -> str:
    if cell is None:
        return "-"
    if cell.optional:
        return "optional"
    chief, *others = cell.causes or [cell.verdict]
    return f"{chief} +{len(others)}" if others else chief


def _conclusions(report: CompatReport) -> Iterator[str]:
    numbered = ((_number(report, column).strip(), column.given) for column in report.columns)
    yield from (f"{number} is {given}" for number, given in numbered if number)
    yield from (f"Not judged: {column.error}" for column in report.columns if column.error)
    remarks = dict.fromkeys(remark for column in report.columns for remark in column.remarks)
    yield from (f"Note: {remark}" for remark in (*report.remarks, *remarks))
    cells = [cell for column in report.columns for cell in column.cells.values()]
    if any(cell.verdict is Verdict.UNKNOWN and not cell.optional for cell in cells):
        advice = "`tfpkg audit` says which" if report.resolved else "pass --resolve"
        yield f"Unknown: a library needs a dependency that wasn't given; {advice}."
    if any(cell.optional for cell in cells):
        yield "Optional parts weren't checked, and don't limit the pin; `tfpkg audit` says why."
    if any(len(cell.causes) > 1 for cell in cells):
        yield "+N counts further causes; `tfpkg audit` explains each."
    if report.mixed:
        yield f"Builds of {', '.join(report.mixed)} disagree, so a pin must name the build."
    yield f"Supported pin: {' | '.join(report.supported_pins) or 'none among the versions tried'}"
    yield f"Declared pin:  {' | '.join(report.declared_pins) or 'none'}"
    if broken := report.broken_promises:
        yield f"The declared pin admits what fails: {_listed(report, broken)}"
    excluded = [c for c in report.columns if c.declared is False and c.verdict is Verdict.OK]
    if excluded:
        yield f"The declared pin excludes what links: {_listed(report, excluded)}"


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&~])", r"\\\1", printable(text))
