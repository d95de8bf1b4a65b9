"""What conda's activation makes of XLA_FLAGS, worked out without running a script."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable, Mapping

from tfpkg.core.record import plain_record
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.shell import Truth, evaluate
from tfpkg.shell.words import Undecidable
from tfpkg.xla import scripts
from tfpkg.xla.flags import VARIABLE

ACTIVATE = "etc/conda/activate.d"
DEACTIVATE = "etc/conda/deactivate.d"
VARIABLE_FILES = "etc/conda/env_vars.d"
USERS_VARIABLES = "conda-meta/state"
"""What `conda env config vars set` writes."""
_VENV_SCRIPT = "bin/activate"

# Scripts for other shells are understood only if they are plain assignments, which become sh.
_ASSIGNMENTS = {
    "csh": re.compile(r"setenv\s+(\w+)\s+(\S.*)"),
    "fish": re.compile(r"set\s+(?:-gx|-xg|-x|-g\s+-x|-x\s+-g)\s+(\w+)\s+(\S.*)"),
    "ps1": re.compile(r"""\$env:(\w+)\s*=\s*("[^"`\\]*"|'[^']*')""", re.IGNORECASE),
}
_MAX_LINE = 2048
_MAX_SCRIPT = 1 << 16
_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*+"|'[^']*'|[^\s"'#;|&<>()\\])++""")


@plain_record
class ActivationFile:
    """One file that activation reads, and that mentions XLA_FLAGS."""

    path: str
    """The path is relative to the prefix."""
    text: str

    @property
    def shell(self) -> str:
        if self.path.startswith((VARIABLE_FILES, USERS_VARIABLES)):
            return "json"
        return "sh" if self.path == _VENV_SCRIPT else self.path.rpartition(".")[2]

    def run(self, variables: Mapping[str, str], exists: Callable[[str], Truth]) -> dict[str, str]:
        """The variables after the file is applied. Raises Undecidable if they can't be known."""
        if len(self.text) > _MAX_SCRIPT:
            raise Undecidable
        if self.shell == "json":
            return {**variables, **_variable_file(self.text, variables)}
        if self.text == scripts.activate_script(self.shell):
            return scripts.activated(variables)
        if self.text == scripts.deactivate_script(self.shell):
            return scripts.deactivated(variables)
        script = self.text if self.shell == "sh" else _as_sh(self.text, self.shell)
        return evaluate(script, variables, VARIABLE, exists)


def steps(prefix: Prefix) -> list[ActivationFile]:
    """The activation files that mention XLA_FLAGS, in the order in which they are applied."""

    def listed(folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in prefix.listdir(f"{prefix.root}/{folder}")]

    paths = [*listed(VARIABLE_FILES), USERS_VARIABLES, *listed(ACTIVATE), _VENV_SCRIPT]
    return [step for path in paths if (step := _step(prefix, path))]


def undoing(prefix: Prefix, step: ActivationFile) -> ActivationFile | None:
    """The deactivate script of the same name."""
    if not step.path.startswith(ACTIVATE):
        return None
    return _step(prefix, step.path.replace(ACTIVATE, DEACTIVATE, 1))


def is_active(prefix: Prefix, variables: Mapping[str, str]) -> bool:
    roots = (variables.get(name, "") for name in ("CONDA_PREFIX", "VIRTUAL_ENV"))
    return prefix.root in map(prefix.resolve, roots)


def installed_text(prefix: Prefix, location: str) -> str:
    """A text file as the installer leaves it, with conda's placeholder replaced."""
    text = prefix.text(location) or ""
    package, path = prefix.source(location) or (None, "")
    file = package.files[path] if package else None
    if file and file.placeholder and file.placeholder.prefix:
        return text.replace(file.placeholder.prefix, prefix.root)
    return text


def file_test(prefix: Prefix) -> Callable[[str], Truth]:
    """The function that answers a script's file tests, such as `-d`.

    If the package isn't installed yet, every path is taken to exist.
    """
    return lambda path: not prefix.installed or prefix.is_dir(path) or prefix.is_file(path)


def after_activation(prefix: Prefix, variables: Mapping[str, str]) -> str:
    """XLA_FLAGS once the prefix is activated in a POSIX shell. Raises Undecidable."""
    after = {**variables, "CONDA_PREFIX": prefix.root}
    for step in steps(prefix):
        if step.shell in ("sh", "json"):
            after = step.run(after, file_test(prefix))
    return after.get(VARIABLE, "")


def _step(prefix: Prefix, path: str) -> ActivationFile | None:
    step = ActivationFile(path, installed_text(prefix, f"{prefix.root}/{path}"))
    mentioned = re.search(rf"\b{VARIABLE}\b", step.text)
    return step if mentioned and step.shell in (*scripts.SHELLS, "json") else None


def _variable_file(text: str, variables: Mapping[str, str]) -> dict[str, str]:
    try:
        values = json.loads(text)
    except (ValueError, RecursionError):
        raise Undecidable from None
    match values:
        case {"XLA_FLAGS": str(value)} | {"env_vars": {"XLA_FLAGS": str(value)}}:
            root = variables.get("CONDA_PREFIX", "")
            return {VARIABLE: re.sub(r"\$(CONDA_PREFIX|\{CONDA_PREFIX\})", lambda _: root, value)}
    return {}


def _as_sh(script: str, shell: str) -> str:
    lines = []
    for line in map(str.strip, script.splitlines()):
        if not line or line.startswith("#"):
            continue
        match = _ASSIGNMENTS[shell].fullmatch(line)
        if match is None or len(line) > _MAX_LINE:
            raise Undecidable
        value = match[2]
        if shell == "ps1":
            value = re.sub(r"(?i)(?<=\$)(\{?)env:", r"\1", value)
        words = _WORD.findall(value)
        # A fish variable is a list, which is exported with spaces between its items.
        if _WORD.sub("", value).strip() or (len(words) > 1 and shell != "fish"):
            raise Undecidable
        lines.append(f"export {match[1]}={shlex.quote(' ').join(words)}")
    return "\n".join(lines)
