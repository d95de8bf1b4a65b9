"""Build paths in files that aren't ELF: which of them does anything act on?"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator

from tfpkg.build_paths.scan.spelling import (
    MAX_PATH,
    find_paths,
    has_needle,
    is_build_command,
    is_marked,
    is_source,
    needle_offsets,
)
from tfpkg.core.record import plain_record
from tfpkg.core.text import encode
from tfpkg.model.build_path import BuildPath, PathScan, Spelled, Use

_RECORD = re.compile(
    r"^info/|(?:^|/)(?:conda-meta|[^/]+\.(?:dist|egg)-info|share/(?:doc|man|info))/"
    r"|\.(?:py[ciox]|px[di]|md|rst|html?|log|map|d|c|cc|cpp|cxx|h|hh|hpp|inc|cu|cuh|f90|rs|ll|ptx"
    r"|orig|bak|settings|ipynb|patch|diff|bazel|bzl|params)$"
    r"|(?:^|/)(?:__config__|_sysconfig\w*[\w-]*|_?build_?(?:info|config)\w*)\.\w+$"
    r"|(?:^|/)(?:BUILD|PKG-INFO|Makefile|Makeconf|CMakeCache\.txt|compile_commands\.json"
    r"|config\.status|(?:README|LICEN[CS]E|NOTICE|CHANGE)[^/]*)$"
)
"""Metadata, documents, sources and notes of how the package was built."""
_DEVELOPMENT = re.compile(r"\.(?:pc|cmake|la|prl|pri|mk)$|(?:-config|Config\.sh)$")
_BEFORE_COMMENT = re.compile(
    rb"""\s*(?:;|/\*|\*\s|<!--)|(?:"[^"]*"|'[^']*'|[^"'])*?(?:(?<![^\s"')])\#(?!!)|(?<!\S)//\s)"""
)
_QUOTED = re.compile(rb"""'[^']*'|"[^"]*(?:"|$)""")
_FIELD = re.compile(rb"%(?:\(\w+\))?[-+#.\d]*[sdrifxg]")
_SHELL_SUFFIXES = (".sh", ".bash", ".zsh", ".csh", ".fish")
_SHELL_SHEBANG = re.compile(rb"#![^\n]{,200}?[/ ]\w{,2}sh\b")
_SEARCH_FLAG = re.compile(rb"(?:-[ILB]|-isystem)[\s\"',]*$")
_MAX_PYTHON_BYTES = 1 << 20
"""A syntax tree takes some hundred times the room of its source."""
_NO_PATHS = PathScan()


@plain_record
class Occurrence:
    spelled: Spelled
    """With offsets from the start of the file."""
    line: int
    use: Use | None
    """None if nothing acts on it."""


def occurrences(data: bytes, path: str, folders: tuple[str, ...]) -> list[Occurrence]:
    lines = list(_lines_with_paths(data, folders))
    if not lines:
        return []
    use = _use_by_kind_of_file(data, path)
    prose = _docstring_lines(data) if use and path.endswith(".py") else set()
    is_shell = path.endswith(_SHELL_SUFFIXES) or _SHELL_SHEBANG.match(data) is not None
    found = []
    number, counted = 1, 0
    for start, line, paths in lines:
        number, counted = number + data.count(b"\n", counted, start), start
        for local in paths:
            inert = use is None or number in prose or _is_inert(line, local, use, is_shell)
            spelled = Spelled(
                start + local.start, start + local.root_end, start + local.end, local.kind
            )
            found.append(Occurrence(spelled, number, None if inert else use))
    return found


def is_in_format(data: bytes, path: str) -> bool:
    """Whether a path is in a quoted string that has a field such as %s, or that printf is given."""
    needle = encode(path)
    return any(
        _FIELD.search(quoted[0]) or line[: quoted.start()].rstrip(b" (").endswith(b"printf")
        for line in data.splitlines()
        if needle in line
        for quoted in _QUOTED.finditer(line)
        if needle in quoted[0]
    )


def _lines_with_paths(
    data: bytes, folders: tuple[str, ...]
) -> Iterator[tuple[int, bytes, list[Spelled]]]:
    """Of a very long line, only the stretches around the paths."""
    done = 0
    for at in sorted(needle_offsets(data, folders)):
        if at < done or not is_marked(data[max(at - 16, 0) : at + 128], folders):
            continue
        floor = max(done, at - MAX_PATH)
        start = max(data.rfind(b"\n", floor, at) + 1, floor)
        end = data.find(b"\n", at, at + 2 * MAX_PATH)
        cut = end < 0 and at + 2 * MAX_PATH < len(data)
        line = data[start : at + 2 * MAX_PATH if end < 0 else end]
        paths = find_paths(line, folders)
        done = start + len(line)
        if cut:
            paths = [p for p in paths if start + p.start < at + MAX_PATH]
            done = start + paths[-1].end if paths else at + 1
        if paths:
            yield start, line, paths


def _use_by_kind_of_file(data: bytes, path: str) -> Use | None:
    if _RECORD.search(path) or b"\0" in data:
        return None
    return Use.DEVELOPMENT if _DEVELOPMENT.search(path) else Use.TEXT


def _is_inert(line: bytes, spelled: Spelled, use: Use, is_shell: bool) -> bool:
    if _BEFORE_COMMENT.match(line, 0, spelled.start):
        return True
    if use is Use.DEVELOPMENT or line.startswith(b"#!"):
        return False
    if is_source(line[spelled.start : spelled.end]):
        return True
    if not is_build_command(line):
        return False
    # One line may hold many values, as in JSON, and only those with flags record the build.
    quotes = (each for each in _QUOTED.finditer(line) if each.end() > spelled.start)
    if (value := next(quotes, None)) and value.start() < spelled.start:
        return is_build_command(value[0]) or bool(_SEARCH_FLAG.search(line, 0, spelled.start))
    return not is_shell  # A script runs its command lines.


def _docstring_lines(data: bytes) -> set[int]:
    if len(data) > _MAX_PYTHON_BYTES:
        return set()
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(data)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()
    return {
        line
        for node in ast.walk(tree)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    }


def scan_text(data: bytes, path: str, folders: tuple[str, ...]) -> PathScan:
    if not has_needle(data, folders):
        return _NO_PATHS
    found = occurrences(data, path, folders)
    first: dict[bytes, BuildPath] = {}
    for each in found:
        text = data[each.spelled.start : each.spelled.end]
        if each.use and text not in first:
            first[text] = BuildPath.at(data, each.spelled, each.use, f"on line {each.line}")
    return PathScan(tuple(first.values()), sum(each.use is None for each in found))
