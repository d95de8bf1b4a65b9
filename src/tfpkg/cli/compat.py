"""tfpkg compat"""

from __future__ import annotations

import sys
from typing import Any

import click

from tfpkg.api.compat import compat
from tfpkg.auditing.compat import CompatReport
from tfpkg.cli.completion import PATH_OR_SPEC
from tfpkg.cli.resolve_options import resolve_options
from tfpkg.cli.terminal import complain, emit, progress_bar
from tfpkg.report.compat import render_html, render_json, render_markdown, render_text
from tfpkg.report.repodata_patch import render_yaml
from tfpkg.sources.conda.patches import RepodataPatch

_PATCH = "repodata-patch"
_FORMATS = {
    "text": render_text,
    "markdown": render_markdown,
    "json": render_json,
    "html": render_html,
}


@click.command("compat")
@click.argument("target", type=PATH_OR_SPEC)
@click.argument("more", nargs=-1, metavar="[X]...", type=PATH_OR_SPEC)
@click.option(
    "--against",
    multiple=True,
    required=True,
    type=PATH_OR_SPEC,
    metavar="X",
    help="A build of the framework for a column: a package, an environment, a spec or a range.",
)
@click.option("--resolve", is_flag=True, help="Bring the other dependencies of TARGET and each X.")
@click.option("--format", "style", type=click.Choice([*_FORMATS, _PATCH]), default="text")
@resolve_options
def command(
    target: str, more: tuple[str, ...], against: tuple[str, ...], style: str, **options: Any
) -> None:
    """Tell which builds of TensorFlow or PyTorch a package's libraries load on.

    A conda range becomes a column for each distinct ABI in it. A pip range, such as
    'tensorflow-cpu>=2.13,<2.17', becomes the newest release of each minor version. One --against
    may be followed by several X, as a shell's wildcard gives them.

    --format repodata-patch prints the narrowest patch that shuts out the builds that fail.

    The exit status is 1 if no build will do, or if the declared pin admits one that fails,
    and 2 if one of them can't be had.
    """
    with progress_bar() as progress:
        wanted = (*against, *more)
        report = compat(target, wanted, patch=style == _PATCH, progress=progress, **options)
    if style == _PATCH:
        _print_patch(report)
    else:
        emit(_FORMATS[style](report))
    sys.exit(report.exit_status())


def _print_patch(report: CompatReport) -> None:
    """Only YAML goes to stdout, so that it can be saved as it is."""
    for column in report.columns:
        if column.error:
            complain(f"not judged: {column.error}")
    if isinstance(report.patch, RepodataPatch):
        emit(render_yaml(report.patch))
        if report.patch.unmended:
            complain(f"the patch is partial: {report.patch.unmended}")
    else:
        why = report.patch.reason if report.patch else "no build that it admits is known to fail"
        complain(f"no patch for {report.name} {report.version}: {why}")
