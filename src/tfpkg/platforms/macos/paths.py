"""Finds the build paths in the data of a Mach-O file.

Its code isn't analysed, so a path that isn't spelled like a source name may or may not be in use.
"""

from __future__ import annotations

from collections.abc import Iterable

from tfpkg.build_paths.scan.runs import marked_strings
from tfpkg.build_paths.scan.spelling import find_paths, looks_inert
from tfpkg.model.build_path import BuildPath, PathScan, Use
from tfpkg.platforms.macos.macho.file import MachImage, MachSection

_REASON = "the code of a Mach-O file can't be analysed"
_UNWIND_TABLES = ("__eh_frame", "__gcc_except_tab", "__unwind_info")
_RECORDS_OF_THE_BUILD = ("__DWARF", "__LLVM")


def scan_paths(images: Iterable[MachImage], folders: tuple[str, ...]) -> PathScan:
    """The load commands lie in no section. Their paths have rules of their own."""
    paths: dict[str, BuildPath] = {}
    inert = 0
    for image in images:
        inert_here = 0
        for section in filter(_may_hold_text, image.sections):
            is_record = section.segment in _RECORDS_OF_THE_BUILD
            for _, text in marked_strings(image, section.offset, section.size, folders):
                found = find_paths(text, folders)
                doubts = [each for each in found if not (is_record or looks_inert(text, each))]
                inert_here += bool(found) and not doubts
                for spelled in doubts:
                    path = BuildPath.at(text, spelled, Use.UNKNOWN, _REASON)
                    paths[path.path] = path
        inert = max(inert, inert_here)  # The slices of a fat file hold the same paths.
    return PathScan(tuple(paths.values()), inert)


def _may_hold_text(section: MachSection) -> bool:
    return section.is_in_file and not section.holds_code and section.name not in _UNWIND_TABLES
