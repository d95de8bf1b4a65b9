"""The commands that change an installed environment, in the words of the tool that made it."""

from __future__ import annotations

import shlex
from pathlib import Path

from tfpkg.containers.folder import read_small_file
from tfpkg.core.record import plain_record
from tfpkg.model.package import Distribution, Package, same_name


@plain_record(kw_only=True)
class Installer:
    """pip, uv, conda or pixi, aimed at one environment. Its commands are quoted for a shell."""

    is_conda: bool
    """Whether it takes conda's names and specs, and not those of PyPI."""
    installing: tuple[str, ...]
    reinstalling: tuple[str, ...]
    removing: tuple[str, ...]

    def install(self, *requirements: str) -> str:
        return _command(self.installing, requirements)

    def reinstall(self, *requirements: str) -> str:
        """The command that puts back the files of packages that are installed already."""
        return _command(self.reinstalling, requirements)

    def remove(self, *names: str) -> str:
        return _command(self.removing, names)


def installer_of(environment: Package, *names: str) -> Installer:
    """The tool that installed the first of the named packages that the environment has.

    To add a package that is missing, name those that need it. If none is installed, this is the
    tool that made the environment.
    """
    root = Path(environment.source)
    named = (d for n in names for d in environment.distributions if same_name(d.metadata.name, n))
    installed = next(named, None)
    from_conda = installed.metadata.is_conda if installed else (root / "conda-meta").is_dir()
    tool = _recorded_tool(root, installed)
    if root.parts[-3:-1] == (".pixi", "envs") and (from_conda or tool != b"pip"):
        return _pixi(root, from_conda)
    if from_conda:
        return _conda(root)
    return _uv(root) if tool.startswith(b"uv") else _pip(root)


def _recorded_tool(root: Path, installed: Distribution | None) -> bytes:
    if installed and not installed.metadata.is_conda:
        return (read_small_file(root / installed.record / "INSTALLER") or b"pip").strip()
    return b"uv" if b"\nuv =" in (read_small_file(root / "pyvenv.cfg") or b"") else b"pip"


def _pip(root: Path) -> Installer:
    pip = (str(root / "bin/python"), "-m", "pip")
    return Installer(
        is_conda=False,
        installing=(*pip, "install"),
        reinstalling=(*pip, "install", "--force-reinstall", "--no-deps"),
        removing=(*pip, "uninstall"),
    )


def _uv(root: Path) -> Installer:
    python, project = ("--python", str(root / "bin/python")), ("--project", str(root.parent))
    # In a project, the next `uv run` would undo a change that the lock file doesn't have.
    locked = root.name == ".venv" and (root.parent / "uv.lock").is_file()
    return Installer(
        is_conda=False,
        installing=("uv", "add", *project) if locked else ("uv", "pip", "install", *python),
        reinstalling=("uv", "pip", "install", *python, "--reinstall", "--no-deps"),
        removing=("uv", "remove", *project) if locked else ("uv", "pip", "uninstall", *python),
    )


def _conda(root: Path) -> Installer:
    prefix = ("--prefix", str(root))
    return Installer(
        is_conda=True,
        installing=("conda", "install", *prefix),
        reinstalling=("conda", "install", *prefix, "--force-reinstall"),
        removing=("conda", "remove", *prefix),
    )


def _pixi(root: Path, from_conda: bool) -> Installer:
    workspace = ("--manifest-path", str(root.parents[2]))
    source = () if from_conda else ("--pypi",)
    return Installer(
        is_conda=from_conda,
        installing=("pixi", "add", *workspace, *source),
        reinstalling=("pixi", "reinstall", *workspace, "--environment", root.name),
        removing=("pixi", "remove", *workspace, *source),
    )


def _command(start: tuple[str, ...], arguments: tuple[str, ...]) -> str:
    # A name comes from a package, and must not be taken for a flag.
    guard = ("--",) if any(argument.startswith("-") for argument in arguments) else ()
    return shlex.join((*start, *guard, *arguments))
