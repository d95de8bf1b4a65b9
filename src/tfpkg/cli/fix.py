"""tfpkg fix"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from tfpkg.cli.completion import PATH_OR_SPEC
from tfpkg.cli.resolve_options import resolve_options
from tfpkg.cli.terminal import emit, print_report, progress_bar, verbose_option


def _parse_maps(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} should be OLD=NEW, as in '/build/x=$PREFIX/share'")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command("fix")
@click.argument("target", type=PATH_OR_SPEC)
@click.option(
    "-o", "--output", metavar="OUT", type=PATH_OR_SPEC, help="Where to write the repaired copy."
)
@click.option("--dry-run", is_flag=True, help="List the edits, and write nothing.")
@click.option("--undo", is_flag=True, help="Put back what the last repair in place changed.")
@click.option(
    "--map",
    "maps",
    multiple=True,
    metavar="OLD=NEW",
    callback=_parse_maps,
    help="A build folder, and where its files are installed, such as '/build/x=$PREFIX/share'.",
)
@click.option(
    "--xla-data-dir", is_flag=True, help="Add activation scripts that show XLA where CUDA is."
)
@click.option("--clear-exec-stack", is_flag=True, help="Clear requests for an executable stack.")
@click.option("--proved-only", is_flag=True, help="Leave a path unless its repair is proved safe.")
@click.option(
    "--against",
    multiple=True,
    metavar="PACKAGE",
    type=PATH_OR_SPEC,
    help="The framework, or another package, that TARGET is installed with.",
)
@click.option(
    "--resolve", is_flag=True, help="Download TARGET's dependencies, to audit it with them."
)
@click.option("--strict", is_flag=True, help="Fail on warnings and skipped checks too.")
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text")
@verbose_option
@click.option(
    "--config",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The settings.  [default: tfpkg.yaml or pyproject.toml, here or in recipe/]",
)
@resolve_options
def command(
    target: str, strict: bool, style: str, verbose: bool, config: Path | None, **options: Any
) -> None:
    """Repair build paths, RPATHs, macOS signatures and XLA's search for CUDA, then audit.

    An archive, or a folder of archives, is written to OUT. Any other folder, a library or an
    environment is repaired in place. The exit status is that of the audit afterwards.
    """
    from tfpkg.api.fix import fix
    from tfpkg.report.fix import render_json, render_text
    from tfpkg.settings.load import load_settings

    options["config"] = config or load_settings(None, [Path()]).source
    with progress_bar() as progress:
        report = fix(target, progress=progress, **options)
    if style == "json":
        emit(render_json(report))
    elif report.audit:
        emit(f"{render_text(report, verbose=verbose)}\n\n")
        print_report(report.audit, style, strict=strict, verbose=verbose)
    else:
        emit(render_text(report, verbose=verbose))
    sys.exit(report.exit_status(strict=strict))
