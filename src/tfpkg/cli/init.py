"""tfpkg init"""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from tfpkg.cli.terminal import emit
from tfpkg.frameworks.tensorflow.feedstock import (
    DEFAULT_MAINTAINER,
    DEFAULT_TENSORFLOW,
    Builder,
    BuildSystem,
    init,
)
from tfpkg.report.escape import printable

_BUILD_COMMANDS = {
    Builder.RATTLER_BUILD: "rattler-build build -r",
    Builder.CONDA_BUILD: "conda build",
}


@click.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--builder",
    "--format",
    type=click.Choice([builder.value for builder in Builder]),
    default=Builder.RATTLER_BUILD.value,
    show_default=True,
    help="Write recipe.yaml for rattler-build, or meta.yaml for conda-build.",
)
@click.option(
    "--build-system",
    type=click.Choice([system.value for system in BuildSystem]),
    default=BuildSystem.SCRIPT.value,
    show_default=True,
    help="Call the compiler from build.sh, use CMake, or use pip with scikit-build-core.",
)
@click.option("--cuda", is_flag=True, help="Give the op a CUDA kernel too.")
@click.option("--name", help="The package's name.  [default: DIR's, less -feedstock]")
@click.option(
    "--tensorflow",
    metavar="MINOR",
    default=DEFAULT_TENSORFLOW,
    show_default=True,
    help="The TensorFlow to build against and to pin.",
)
@click.option("--maintainer", default=DEFAULT_MAINTAINER, help="Your name on GitHub.")
def command(
    folder: Path,
    builder: str,
    build_system: str,
    cuda: bool,
    name: str | None,
    tensorflow: str,
    maintainer: str,
) -> None:
    """Write a feedstock for a TensorFlow op package, for Linux. It overwrites nothing."""
    chosen = Builder(builder)
    written = init(
        folder,
        builder=chosen,
        build_system=BuildSystem(build_system),
        cuda=cuda,
        name=name,
        tensorflow=tensorflow,
        maintainer=maintainer,
    )
    recipe = shlex.quote(str(folder / "recipe"))
    lines = [
        *(f"wrote {path}" for path in written),
        "",
        "The recipe needs tfpkg-hook, which is on no public channel. Build it in a clone of tfpkg:",
        "  rattler-build build -r recipe/recipe.yaml --up-to tfpkg-hook"
        " --output-dir ~/tfpkg-channel",
        "Then build the op:",
        f"  {_BUILD_COMMANDS[chosen]} {recipe} -c ~/tfpkg-channel -c conda-forge",
    ]
    emit("\n".join(map(printable, lines)))
