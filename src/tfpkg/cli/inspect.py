"""tfpkg inspect"""

from __future__ import annotations

from typing import Any

import click

from tfpkg.cli.completion import PATH_OR_SPEC
from tfpkg.cli.resolve_options import resolve_options
from tfpkg.cli.terminal import emit, progress_bar


@click.command("inspect")
@click.argument("target", type=PATH_OR_SPEC)
@click.option(
    "--against",
    metavar="PACKAGE",
    type=PATH_OR_SPEC,
    multiple=True,
    help="The framework, or another package, that TARGET is installed with.",
)
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text")
@resolve_options
def command(style: str, **options: Any) -> None:
    """Show each binary of TARGET: its library tree, compiler, C++ ABI and GPU targets.

    A Mach-O file also shows the install name, the oldest macOS and the signature of each slice.
    """
    from tfpkg.api.inspect import inspect
    from tfpkg.report.facts import render_json, render_text

    with progress_bar() as progress:
        facts = inspect(progress=progress, **options)
    emit(render_json(facts) if style == "json" else render_text(facts))
