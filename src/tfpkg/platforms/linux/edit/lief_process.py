"""Compares the search paths of ELF files with those that LIEF reads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from tfpkg.platforms.linux.elf.dynamic import split_search_path
from tfpkg.platforms.rpaths.lief_process import read_with_lief

SearchPaths = tuple[tuple[str, ...] | None, tuple[str, ...] | None]
"""The entries of a file's RPATH and of its RUNPATH."""


def search_path_doubts(expected: Mapping[Path, SearchPaths]) -> dict[Path, str]:
    """Why LIEF doesn't confirm a file's search paths. Files that it confirms are left out."""
    answers, doubts = read_with_lief(expected)
    for path, tags in answers.items():
        found = tuple(split_search_path(list(values)) for values in tags)
        if found != expected[path]:
            doubts[path] = f"LIEF reads {_spelled(found)}, not {_spelled(expected[path])}"
    return doubts


def _spelled(paths: Iterable[tuple[str, ...] | None]) -> str:
    tags = zip(("RPATH", "RUNPATH"), paths, strict=True)
    present = [f"the {tag} {':'.join(entries)!r}" for tag, entries in tags if entries is not None]
    return " and ".join(present) or "no search path"
