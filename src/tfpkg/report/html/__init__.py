"""Reports as one HTML file each, which needs no network and reads the same without colour."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TextIO

from tfpkg._version import __version__
from tfpkg.core.findings import Report
from tfpkg.core.record import plain_record
from tfpkg.report.ci import folded, kind
from tfpkg.report.escape import printable

if TYPE_CHECKING:
    import jinja2


@plain_record
class GridCell:
    verdict: str
    """One of "ok", "fails", "unknown" and "error"."""
    causes: Sequence[str] = ()
    message: str = ""
    remedy: str = ""


@plain_record
class GridRow:
    package: str
    cells: Mapping[str | None, GridCell]
    """By column. The key None stands for the whole row, as when the package couldn't be read."""


def write_grid(
    out: TextIO,
    title: str,
    columns: Sequence[str],
    rows: Iterable[GridRow],
    *,
    row_heading: str = "Package",
    notes: Iterable[str] = (),
) -> None:
    """Writes the rows as they come, so that a grid of any size takes little memory."""
    values = {"columns": columns, "rows": rows, "row_heading": row_heading, "notes": notes}
    out.writelines(_page("grid.html", title=title, name_parts=_name_parts, **values))


def render(report: Report, *, strict: bool = False) -> str:
    passed = report.exit_status(strict=strict) == 0
    values = {"report": report, "folded": folded, "kind": kind}
    title = f"tfpkg audit: {'passed' if passed else 'failed'}"
    return "".join(_page("audit.html", title=title, **values))


def _name_parts(name: str) -> tuple[str, str]:
    """Splits a package's file name after its version, so that the build can be set smaller."""
    match = re.fullmatch(r"(.+?-\d[^-]*)(-.+\.(?:whl|conda|tar\.bz2))", name)
    return (match[1], match[2]) if match else (name, "")


def _page(template: str, **values: object) -> Iterator[str]:
    environment = _environment()
    script = environment.get_template("filter.js").render()
    # The page's policy lets only this script run, whatever a package is named.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    parts = environment.get_template(template).generate(
        script_hash=digest, version=__version__, **values
    )
    # Character references make the page the same bytes in every locale.
    return (part.encode("ascii", "xmlcharrefreplace").decode("ascii") for part in parts)


def _environment() -> jinja2.Environment:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
