"""The Python that libraries are loaded in, and how it is started."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from tfpkg.core.errors import UsageError
from tfpkg.core.log import get_logger
from tfpkg.core.record import plain_record
from tfpkg.probe.profile import Importable
from tfpkg.xla import child as jax_steps

log = get_logger(__name__)


OLDEST = (3, 6)
_START = Path(__file__).with_name("child") / "start.py"
_ANSWER_SECONDS = 60
_HIDING_FAULTS = ("LD_", "PYTHON", "__PYVENV_LAUNCHER__")
_CHOOSING_SITES = ("PYTHONNOUSERSITE", "PYTHONUSERBASE")
_IMPOSED = {
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    # NumPy would start a thread pool, and a process with threads can't be trusted to fork.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}


class _Jax:
    """JAX loads no op library, but it has extension modules and an XLA of its own."""

    title = "JAX"
    module = "jax"
    probe_folder = Path(jax_steps.__file__).parent


JAX: Importable = _Jax()


@plain_record(kw_only=True)
class Interpreter:
    executable: Path
    prefix: Path
    is_venv: bool
    site: str
    """Its site-packages, relative to the prefix."""
    version: tuple[int, int]
    machine: str
    extension_suffixes: tuple[str, ...]
    framework: Importable
    """The framework that libraries are to be loaded into."""
    has_framework: bool

    @property
    def framework_init(self) -> str:
        """The path in site-packages of the file that makes a package the framework."""
        return f"{self.framework.module}/__init__.py"


def child_command(python: Path, module: str, *arguments: str, site: bool = True) -> list[str]:
    """The command that runs a module of the child/ folder.

    If `site` is false, none of the environment's code is run, not even its .pth files.
    """
    return [str(python), *([] if site else ["-S"]), str(_START), module, *arguments]


def child_variables() -> dict[str, str]:
    """The child's environment variables.

    They are the caller's, except those that could let a library be found where a user's isn't.
    """
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in _CHOOSING_SITES or not name.startswith(_HIDING_FAULTS)
    }
    return kept | _IMPOSED


def describe_python(python: Path, framework: Importable) -> Interpreter:
    """Asks a Python about itself.

    `python` may also be a command on PATH, a wrapper script or an environment's folder.
    """
    facts = _ask(_locate(python), framework.module)
    log.debug("%s is %s", python, facts)
    prefix = Path(facts["prefix"]).resolve()
    site = Path(facts["site_packages"]).resolve()
    major, minor = facts["version"]
    usual_site = f"lib/python{major}.{minor}/site-packages"
    return Interpreter(
        executable=Path(facts["executable"]),
        prefix=prefix,
        is_venv=facts["is_venv"],
        site=str(site.relative_to(prefix)) if site.is_relative_to(prefix) else usual_site,
        version=(major, minor),
        machine=facts["machine"],
        extension_suffixes=tuple(facts["extension_suffixes"]),
        framework=framework,
        has_framework=facts["has_framework"],
    )


def _locate(python: Path) -> Path:
    found = shutil.which(python / "bin/python" if python.is_dir() else python)
    if found is None:
        raise UsageError(f"{python} is no Python that can be run; pass one with --python")
    return Path(found).absolute()


def _ask(python: Path, module: str) -> dict[str, Any]:
    try:
        answer = subprocess.run(
            child_command(python, "describe", module),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=child_variables(),
            timeout=_ANSWER_SECONDS,
            check=False,
        )
    except OSError as error:
        raise UsageError(f"{python} can't be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise UsageError(f"{python} didn't start within {_ANSWER_SECONDS} s") from None
    for line in reversed(answer.stdout.splitlines()):
        if line.startswith(b'{"executable"'):
            return dict(json.loads(line))
    complaint = answer.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise UsageError(
        f"{python} doesn't run as Python {OLDEST[0]}.{OLDEST[1]} or later "
        f"(LD_LIBRARY_PATH and PYTHONPATH are unset for it): {complaint or 'it gave no answer'}"
    )
