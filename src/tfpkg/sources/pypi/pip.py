"""pip in a process of its own, so that all of the user's settings for it apply."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from tfpkg.core.log import get_logger
from tfpkg.core.record import plain_record
from tfpkg.sources.errors import ResolveError, UnsolvableError, cause_of
from tfpkg.sources.specs import pip_name
from tfpkg.sources.store import Store
from tfpkg.sources.system import System

log = get_logger(__name__)


_POLL_SECONDS = 0.1
_UNITS = {"bytes": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9}
_DOWNLOADING = re.compile(r"Downloading (\S+)(?<!\.metadata) \(([\d.]+) (bytes|kB|MB|GB)\)")
_SETTING = re.compile(r"^([\w:]+)\.([\w-]+)='(.+)'$", re.MULTILINE)
_ON = ("y", "yes", "t", "true", "on", "1")
_UNREACHED = re.compile(r"Could not fetch URL (\S+?): (?!404)(.*)")


@plain_record
class Finished:
    succeeded: bool
    output: str

    @property
    def cause(self) -> str | None:
        """The cause of a failure, if it is a known one.

        Only warnings and errors are searched, since a project may well be named async-timeout.
        """
        return cause_of("\n".join(re.findall(r"^(?:WARNING|ERROR|\S+Error).*", self.output, re.M)))

    @property
    def complaint(self) -> str:
        lines = self.output.strip().splitlines()
        errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")]
        return (errors or lines or ["pip said nothing"])[-1]


def list_links(name: str, store: Store) -> str:
    """pip's log of the files that its indexes offer, pre-releases and other Pythons' included."""
    finished = run_pip(["index", "versions", "-vv", "--", name], store)
    if not finished.succeeded and "No matching distribution" not in finished.output:
        raise ResolveError(f"pip can't look up {name}: {finished.complaint}")
    return finished.output


def download_settings(store: Store) -> dict[str, str]:
    """The settings that `pip download` gets from its files and variables, the weakest first."""
    listed = _SETTING.findall(run_pip(["config", "list"], store).output)
    settings: dict[str, str] = {}
    for wanted in ("global", "download", ":env:"):
        for section, key, value in listed:
            if section == wanted:
                settings.pop(key, None)
                settings[key] = value
    return settings


def allows_prereleases(name: str, settings: Mapping[str, str]) -> bool | None:
    """What pip's settings say of a project's pre-releases, or None if they say nothing."""
    chosen = {":all:": True} if settings.get("pre", "").lower() in _ON else {}
    for key, value in settings.items():
        if (allows := {"all-releases": True, "only-final": False}.get(key)) is None:
            continue
        for word in re.split(r",|\s|\\n", value):
            if word == ":none:":
                chosen = {project: other for project, other in chosen.items() if other != allows}
            elif word == ":all:":
                chosen = {word: allows}
            else:
                chosen[pip_name(word)] = allows
    return chosen.get(name, chosen.get(":all:"))


def raise_if_unreached(name: str, log: str) -> None:
    """Raises if pip's log shows an unreachable index, which pip treats as lacking the project."""
    if unreached := _UNREACHED.search(log):
        cause = cause_of(unreached[2]) or unreached[2]
        raise ResolveError(f"can't look up {name} at {unreached[1]}: {cause}")


def download(
    requirement: str, python: str, system: System, folder: Path, store: Store
) -> tuple[Path, bool]:
    """Downloads a wheel, and returns its path and whether it came from a server.

    pip checks the wheel against the index's hash.
    """
    partial = folder / "partial"
    partial.mkdir()
    arguments = ["download", "--no-deps", "--only-binary=:all:", "--no-cache-dir"]
    arguments += ["--progress-bar=off", f"--dest={folder}", f"--python-version={python}"]
    arguments += ["--implementation=cp", *(f"--platform={tag}" for tag in system.wheel_platforms)]

    def watch(output: str) -> None:
        if begun := _DOWNLOADING.search(output):
            with suppress(OSError):
                done = sum(path.stat().st_size for path in partial.glob("*/*.whl"))
                total = int(float(begun[2]) * _UNITS[begun[3]])
                store.reader.progress(_label(requirement), min(done, total - 1), total)

    try:
        finished = run_pip([*arguments, "--", requirement], store, watch, temporary=partial)
    finally:
        store.reader.progress(_label(requirement), 1, 1)
    wheel = next(folder.glob("*.whl"), None)
    if not finished.succeeded or wheel is None:
        raise _download_failure(requirement, finished)
    return wheel, "Downloading " in finished.output


def run_pip(
    arguments: Sequence[str],
    store: Store,
    watch: Callable[[str], None] | None = None,
    *,
    python: Path | None = None,
    temporary: Path | None = None,
) -> Finished:
    if python is None and find_spec("pip") is None:
        raise ResolveError(f"a pip requirement needs pip: run `{sys.executable} -m ensurepip`")
    # The working folder may be an unpacked package with a pip.py, so it is kept off sys.path.
    start = "import sys; del sys.path[0]; import runpy; runpy.run_module('pip', None, '__main__')"
    command = [str(python or sys.executable), "-c", start, "--no-input", "--no-color"]
    variables = os.environ | {"PIP_QUIET": "0", "PIP_VERBOSE": "0", "PYTHONUNBUFFERED": "1"}
    variables |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PYTHONSAFEPATH": "", "PIP_USER": "0"}
    # Nothing is installed beside the running Python, so there is nothing for this guard to protect.
    variables |= {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_REQUIRE_VENV": "0"}
    if temporary:
        variables["TMPDIR"] = str(temporary)
    with tempfile.TemporaryFile() as printed:

        def output() -> str:
            size = os.fstat(printed.fileno()).st_size
            return os.pread(printed.fileno(), size, 0).decode(errors="replace")

        log.debug("running pip %s", " ".join(arguments))
        process = subprocess.Popen(
            [*command, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=printed,
            env=variables,
        )
        try:
            while process.poll() is None and not store.reader.closing.wait(_POLL_SECONDS):
                if watch:
                    watch(output())
        finally:
            process.kill()
        log.debug("pip ended with status %d", process.wait())
        return Finished(process.returncode == 0, output())


def settings_fingerprint() -> tuple[object, ...]:
    """A value that changes whenever pip's settings might make it choose another wheel.

    Asking pip itself would take a second.
    """
    home = Path.home()
    folders = [
        *os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep),
        os.environ.get("XDG_CONFIG_HOME") or home / ".config",
        home / "Library/Application Support",
    ]
    files = [Path(folder, "pip/pip.conf") for folder in folders]
    files += [Path("/etc/pip.conf"), home / ".pip/pip.conf", Path(sys.prefix, "pip.conf")]
    files.append(Path(os.environ.get("PIP_CONFIG_FILE", os.devnull)))
    contents = []
    for path in files:
        with suppress(OSError):
            contents.append(path.read_bytes())
    return (*contents, *sorted(item for item in os.environ.items() if item[0].startswith("PIP_")))


def _label(requirement: str) -> str:
    return f"downloading {requirement.partition('@')[0].strip()}"


def _download_failure(requirement: str, finished: Finished) -> ResolveError:
    if "DO NOT MATCH THE HASHES" in finished.output:
        return ResolveError(f"the download of {requirement} doesn't have the index's hash")
    if cause := finished.cause:
        return ResolveError(f"can't download {requirement}: {cause}")
    if "(constraint)" in finished.output:
        return UnsolvableError(f"{requirement} conflicts with a constraint in pip's settings")
    return ResolveError(f"can't download {requirement}: {finished.complaint}")
