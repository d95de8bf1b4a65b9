"""tfpkg audit"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tfpkg.cli.completion import PATH_OR_SPEC
from tfpkg.cli.resolve_options import resolve_options
from tfpkg.cli.terminal import FORMATS, print_report, progress_bar, verbose_option

_RESOLVE = {None: False, "highest": True, "lowest": "lowest"}
_FILE = click.Path(path_type=Path, dir_okay=False)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """--resolve takes a value only if it is one of its own, and never a target."""
        following = [*args[1:], ""]
        spelled = [
            "--resolve=highest" if word == "--resolve" and after not in _RESOLVE else word
            for word, after in zip(args, following, strict=False)
        ]
        return super().parse_args(ctx, spelled)


@click.command("audit", cls=_Command)
@click.argument("targets", metavar="TARGET...", nargs=-1, required=True, type=PATH_OR_SPEC)
@click.option(
    "--against",
    metavar="PACKAGE",
    type=PATH_OR_SPEC,
    multiple=True,
    help="The framework, or another package, that each TARGET is installed with.",
)
@click.option(
    "--resolve",
    type=click.Choice(["highest", "lowest"]),
    metavar="[lowest]",
    help="Download the target's dependencies; `lowest` takes the oldest framework allowed.",
)
@click.option(
    "--gpu",
    metavar="GPU",
    multiple=True,
    help="A GPU that must work: 5.0, sm_90, a card's name, or auto.",
)
@click.option("--load", is_flag=True, help="Load each op library in the real framework.")
@click.option("--python", metavar="EXE", type=PATH_OR_SPEC, help="The Python for --load.")
@click.option(
    "--load-timeout",
    metavar="SECONDS",
    type=click.FloatRange(min=0, min_open=True),
    default=60,
    show_default=True,
    help="The time limit for loading one library.",
)
@click.option("--format", "style", type=click.Choice(FORMATS), default="text", show_default=True)
@verbose_option
@click.option("--strict", is_flag=True, help="Fail on warnings and skipped checks too.")
@click.option("--baseline", type=_FILE, help="Fail only on findings that this file lacks.")
@click.option("--write-baseline", type=_FILE, help="Record the findings in this file.")
@click.option("--config", type=_FILE, help="Settings.  [default: tfpkg.yaml or [tool.tfpkg]]")
@resolve_options
def command(
    style: str,
    verbose: bool,
    strict: bool,
    baseline: Path | None,
    write_baseline: Path | None,
    config: Path | None,
    resolve: str | None,
    **options: Any,
) -> None:
    """Say what will fail in each TARGET, why, and the cure.

    A TARGET or PACKAGE is a .conda, .tar.bz2, .whl, jar or tarball, a zip of packages, an unpacked
    package, a library, an installed environment, or a spec such as tensorflow-cpu==2.15.0 or
    conda-forge::tensorflow=2.19. A TARGET may also be a build's output folder. Nothing in a
    package is run without --load.

    \b
    tfpkg audit my-ops-1.0-0.conda --resolve
    tfpkg audit my_ops-1.0-*.whl --against tensorflow==2.19.1
    tfpkg audit .venv
    """
    from tfpkg.api.audit import audit
    from tfpkg.settings import baseline as baselines
    from tfpkg.settings.load import load_settings

    options["config"] = config or load_settings(None, [Path()]).source
    options["resolve"] = _RESOLVE[resolve]
    with progress_bar() as progress:
        report = audit(baseline=None if write_baseline else baseline, progress=progress, **options)
    if write_baseline:
        baselines.write_baseline(report, write_baseline)
        report = baselines.apply_baseline(report, baseline or write_baseline)
    print_report(report, style, strict=strict, verbose=verbose)
    raise SystemExit(report.exit_status(strict=strict))
