"""Has LIEF read search paths, as a second opinion on tfpkg's own reader.

LIEF runs in a process of its own, because it can crash on an odd file, and holds off Ctrl-C and
every other thread while it reads a large one.
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from tfpkg.core.log import get_logger
from tfpkg.core.text import decode

log = get_logger(__name__)

Values = list[tuple[str, ...]]
"""Of an ELF file, its DT_RPATH and its DT_RUNPATH tags. Of a Mach-O one, each slice's LC_RPATHs."""


def read_with_lief(files: Iterable[Path]) -> tuple[dict[Path, Values], dict[Path, str]]:
    """Returns what LIEF finds in the files that it can read, and why it can't read the others."""
    found, doubts, pending = {}, {}, list(files)
    while pending:
        child = _run(list(map(str, pending)))
        answers = [json.loads(line) for line in child.stdout.splitlines()]
        for path, answer in zip(pending, answers, strict=False):
            found[path] = [tuple(map(_text, values)) for values in answer]
        # The script stops at a file that it can't read, and the others get a new process.
        for path in pending[len(answers) :][:1]:
            doubts[path] = f"LIEF could not read the file: {_why_it_failed(child)}"
        pending = pending[len(answers) + 1 :]
    return found, doubts


def _run(files: list[str]) -> subprocess.CompletedProcess[bytes]:
    script = Path(__file__).with_name("lief_script.py")
    log.debug("running LIEF on %.300s", files)
    return subprocess.run(
        [sys.executable, "-P", script],
        input=json.dumps(files).encode(),
        capture_output=True,
        check=False,
    )


def _why_it_failed(child: subprocess.CompletedProcess[bytes]) -> str:
    lines = child.stderr.decode(errors="replace").splitlines()
    return lines[-1] if child.returncode > 0 and lines else "it crashed"


def _text(hexadecimal: str) -> str:
    return decode(bytes.fromhex(hexadecimal))
