"""The rules on RPATH and RUNPATH entries, as glibc's loader understands those."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfpkg.auditing.base import Audit, Check, LinkedBinary
from tfpkg.core.findings import Result
from tfpkg.model.binary import Binary
from tfpkg.model.package import Package
from tfpkg.platforms.linux.loader.search import default_folders, entry_location
from tfpkg.platforms.rpaths.check import RPATH_DEAD, RPATH_UNSAFE, Loader, second_opinion
from tfpkg.repair.base import Edit, RepairContext, Unrepaired


class Glibc(Loader):
    def tag(self, binary: Binary) -> str:
        return "RPATH" if binary.dynamic.runpath is None else "RUNPATH"

    def entries(self, binary: Binary) -> tuple[str, ...]:
        return binary.dynamic.search_path

    def location(self, audit: Audit, linked: LinkedBinary, entry: str) -> str | None:
        return entry_location(audit.prefix, entry, linked.link.location)

    def are_harmless(self, audit: Audit, linked: LinkedBinary, unsafe: list[str]) -> bool:
        """Whether these are the loader's own folders, and hide no library that a package ships."""
        if audit.prefix.is_conda:
            return False  # They come before $PREFIX/lib, which Python's RPATH supplies.
        entries = linked.binary.dynamic.search_path
        rest = map(posixpath.normpath, entries[entries.index(unsafe[0]) :])
        # A needed library may rely on the RPATH of its user, which is searched after its own.
        is_root = linked.link.libraries[0].location not in audit.needed
        return is_root and set(rest) <= set(default_folders(linked.binary.machine))


GLIBC = Glibc()


def verify_with_lief(package: Package) -> Iterator[Result]:
    from tfpkg.platforms.linux.edit.lief_process import search_path_doubts

    def doubts(files: Mapping[Path, Binary]) -> dict[Path, str]:
        return search_path_doubts(
            {f: (b.dynamic.rpath, b.dynamic.runpath) for f, b in files.items()}
        )

    return second_opinion(package, "linux", doubts, tags="RPATH and RUNPATH", tool="readelf -d")


def _plan(context: RepairContext) -> Iterator[Edit | Unrepaired]:
    from tfpkg.platforms.linux.rpaths.repair import ElfPlanner  # An audit alone needs none of it.

    return ElfPlanner(context, GLIBC).plan()


CHECK = Check(
    rules=(RPATH_UNSAFE, RPATH_DEAD),
    run=GLIBC.check,
    material={RPATH_UNSAFE: GLIBC.has_entries, RPATH_DEAD: GLIBC.has_entries},
    plan=_plan,
    platforms=("linux",),
)
