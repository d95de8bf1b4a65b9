"""Folders of the build machine that a package still uses, and placeholders that conda can't fix."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import StrEnum

from tfpkg.auditing import cures
from tfpkg.auditing.base import Audit, Check
from tfpkg.build_paths.scan.spelling import is_within
from tfpkg.core.findings import Finding, Remark, Result, Rule, Severity
from tfpkg.core.record import plain_record
from tfpkg.core.text import some
from tfpkg.model.build_path import BuildPath, PathScan, Purpose, Root, Use
from tfpkg.model.package import Placeholder
from tfpkg.repair.base import Edit, RepairContext, Unrepaired
from tfpkg.xla.builds import leads_to_cuda
from tfpkg.xla.search import data_dir_is_covered

BUILD_PATH = Rule(
    "build-path",
    Severity.ERROR,
    "a folder of the build machine is used at run time",
    remedy="Run `tfpkg fix`, or find the folder relative to the library with dladdr.",
    explanation="The package looks for files in a folder that existed only where it was built. "
    "conda rewrites $PREFIX at install time, but no other build folder. tfpkg follows the code to "
    "tell a folder in use from a source or debug path, which is harmless. It is only a warning if "
    "a repair works around it, or if the code can't be followed.",
)

PREFIX_FOLDED = Rule(
    "prefix-folded",
    Severity.WARNING,
    "the length of conda's placeholder is compiled in",
    remedy="Read the literal through a volatile pointer, or find the folder with dladdr.",
    explanation="At install time, conda replaces the build's $PREFIX with a shorter path and pads "
    "it with NUL bytes. That works for a C string only: a std::string or string_view that is made "
    "from the literal keeps the old length, and with it the padding.",
)

FULL_PLACEHOLDER = 255
"""The length of both builders' host prefix. conda can't put a longer prefix into a binary."""
_PADDING = re.compile(r"(?:_placehold){2,}[a-z_]*")


_DATA_SUFFIXES = (".ini", ".cfg", ".json", ".toml", ".yaml", ".yml", ".txt")
_MAX_DETAILS = 5

_COMPILER_OR_MANUALS = re.compile(
    r"/bin/(?:[\w.-]+-)?(?:cc|c\+\+|gcc|g\+\+|gfortran|clang(?:\+\+)?)(?:-\d+)?$|/(?:man|doc)/*$"
)
_HEADERS_OF_A_WHEEL = re.compile(r"(.*?/site-packages/).*/include(?:/|$)")


class LeakCause(StrEnum):
    RUN_TIME = "run-time"
    UNREGISTERED = "unregistered-placeholder"
    SHORT_PLACEHOLDER = "short-placeholder"
    COVERED = "covered"
    UNANALYSED = "unanalysed"
    DEVELOPMENT = "development-file"
    PRINTED = "printed"
    RECORD = "build-record"
    ASSUMED = "assumed"


@plain_record
class _Wording:
    severity: Severity
    message: str
    remedy: str


_WORDING = {
    LeakCause.RUN_TIME: _Wording(
        Severity.ERROR, "uses the build folder {} at run time", BUILD_PATH.remedy
    ),
    LeakCause.UNREGISTERED: _Wording(
        Severity.ERROR,
        "uses {}, the build's $PREFIX, which nothing will replace at install time",
        "Run {repair}, or let the builder detect the prefix in this file.",
    ),
    LeakCause.SHORT_PLACEHOLDER: _Wording(
        Severity.WARNING,
        "uses {}, whose placeholder is too short: installing into a longer prefix fails or "
        "corrupts the file",
        "Compile in $PREFIX instead, and register no other folder as a placeholder.",
    ),
    LeakCause.COVERED: _Wording(
        Severity.WARNING,
        "still holds the CUDA root {}, but XLA is told to look elsewhere",
        "To be rid of it, rebuild with a root that is found relative to the library.",
    ),
    LeakCause.UNANALYSED: _Wording(
        Severity.WARNING,
        "holds the build folder {}, and may use it at run time",
        "Look for it in the source. If it is used, find it relative to the library with dladdr.",
    ),
    LeakCause.DEVELOPMENT: _Wording(
        Severity.WARNING,
        "hands the build folder {} to whatever builds against this package",
        "Run {repair}, or write the path relative to the prefix.",
    ),
    LeakCause.PRINTED: _Wording(
        Severity.WARNING,
        "prints the build folder {}, and isn't seen to do anything else with it",
        "This is harmless unless a program acts on what it prints. If one does, run {repair}.",
    ),
    LeakCause.RECORD: _Wording(
        Severity.WARNING,
        "holds {}, which looks like a record of how it was built",
        "This is harmless if it is only shown. If code uses it, find it relative to the package.",
    ),
    LeakCause.ASSUMED: _Wording(
        Severity.WARNING,
        "had {} rewritten, although one of its uses couldn't be followed to the end",
        "Cover this path in a test of the package, or pass --proved-only to leave it as it was.",
    ),
}


def check(audit: Audit) -> Iterator[Result]:
    for file, scan in scans(audit):
        yield from _check_leaks(audit, file)
        relocated = [path for path in scan.paths if _is_relocated(audit, file, path)]
        if folded := [path for path in relocated if path.use in (Use.SIZED, Use.PIECES)]:
            yield _folded(audit, file, folded)
        if unknown := [path for path in relocated if path.use is Use.UNKNOWN]:
            yield PREFIX_FOLDED.skip(f"{file} holds conda's placeholder, but {unknown[0].evidence}")
    if inert := sum(scan.inert for _, scan in scans(audit)):
        counted = "1 build path is" if inert == 1 else f"{inert:,} build paths are"
        yield Remark(f"{counted} only in source names, debug data or records of the build")


def scans(audit: Audit) -> list[tuple[str, PathScan]]:
    binaries = {file: binary.paths for file, binary in audit.package.binaries.items()}
    return sorted(item for item in (binaries | audit.package.text_paths).items() if item[1])


def leaked(audit: Audit, file: str) -> list[BuildPath]:
    """The paths of a file that will still lead to the build machine once it is installed."""
    package = audit.package
    scan = package.binaries[file].paths if file in package.binaries else package.text_paths[file]
    return [
        path
        for path in scan.paths
        if not _is_installed_here(audit, path)
        and (not _is_relocated(audit, file, path) or _has_short_placeholder(audit, file, path))
    ]


def registered_placeholder(audit: Audit, file: str) -> Placeholder | None:
    """In an installed environment, whatever could be replaced already has been."""
    record = audit.package.files.get(file)
    return record.placeholder if record and not audit.package.installed else None


def map_hint(audit: Audit, path: BuildPath) -> str:
    """Only conda, and an environment itself, can say what $PREFIX is."""
    package = audit.package
    has_prefix = package.installed or package.is_conda
    old, new = shorten(path.root), "$PREFIX/..." if has_prefix else "/installed/folder"
    if audit.conditions.in_recipe:  # The hook takes its maps from the settings alone.
        return f"the map `{old}: {new}` in tfpkg.yaml"
    return f"--map '{old}={new}'"


def assumed(file: str, paths: list[str], use: str) -> Finding:
    """The warning for a repair that isn't proved. `use` says where the proof ended."""
    wording = _WORDING[LeakCause.ASSUMED]
    return BUILD_PATH.at(
        file,
        wording.message.format(some(map(shorten, paths), limit=1)),
        causes=[LeakCause.ASSUMED.value],
        subjects=paths,
        details=[use, "nothing in the binary seems to be derived from its old text"],
        severity=wording.severity,
        remedy=wording.remedy,
    )


def shorten(path: str) -> str:
    return _PADDING.sub("_placehold...", path)


def _check_leaks(audit: Audit, file: str) -> Iterator[Finding]:
    by_cause: dict[LeakCause, list[BuildPath]] = defaultdict(list)
    leaks = leaked(audit, file)
    harmless = _only_shown(audit, file, leaks)
    for path in leaks:
        by_cause[_cause(audit, file, path, harmless)].append(path)
    for cause, paths in by_cause.items():
        wording = _WORDING[cause]
        yield BUILD_PATH.at(
            file,
            wording.message.format(_named(paths)),
            causes=[cause.value],
            subjects=dict.fromkeys(path.path for path in paths),
            details=_evidence(paths),
            severity=wording.severity,
            remedy=_remedy(audit, file, cause, paths),
        )


def _remedy(audit: Audit, file: str, cause: LeakCause, paths: list[BuildPath]) -> str:
    repair = cures.repair(audit)
    owner = cures.installed_owner(audit, file)
    if owner and cause in (LeakCause.UNANALYSED, LeakCause.SHORT_PLACEHOLDER):
        return cures.rebuild(audit, file, _WORDING[cause].remedy)
    if owner and cause is LeakCause.COVERED:
        return "There is nothing to do while XLA_FLAGS names that other folder."
    if owner and cause in (LeakCause.UNREGISTERED, LeakCause.DEVELOPMENT):
        return f"Run {repair}, or try another build of {owner.name}."
    if cause is not LeakCause.RUN_TIME:
        return _WORDING[cause].remedy.format(repair=repair)
    is_binary = file in audit.package.binaries
    in_source = "the library with dladdr" if is_binary else "this file"
    unmapped = (
        path
        for path in paths
        if path.kind is Root.WORK
        and not leads_to_cuda(path.path)
        and not any(is_within(path.path, old) for old in audit.conditions.maps)
    )
    # Only the packager knows where what lay in a work folder is installed.
    hints = (f" with {map_hint(audit, path)}" for path in unmapped)
    other = (
        f"try another build of {owner.name}"
        if owner
        else f"find the folder relative to {in_source}"
    )
    return f"Run {repair}{next(hints, '')}, or {other}."


def _only_shown(audit: Audit, file: str, leaks: list[BuildPath]) -> dict[str, LeakCause]:
    """The paths that are there for people to read, so that nothing fails for want of them."""
    purposes = {leak.path: leak.purpose for leak in sorted(leaks, key=lambda each: each.purpose)}
    # A file that names the headers of the build's dependencies is listing what it was built with.
    sites = tuple(match[1] for match in map(_HEADERS_OF_A_WHEEL.match, purposes) if match)
    is_binary = file in audit.package.binaries
    is_script = not is_binary and not file.endswith(_DATA_SUFFIXES)
    shown = {}
    for path, purpose in purposes.items():
        if purpose is Purpose.OPENED or is_script or leads_to_cuda(path):
            continue
        if purpose is Purpose.PRINTED:
            shown[path] = LeakCause.PRINTED
        elif path.startswith(sites) or (is_binary and _COMPILER_OR_MANUALS.search(path)):
            shown[path] = LeakCause.RECORD
    return shown


def _cause(
    audit: Audit, file: str, path: BuildPath, harmless: Mapping[str, LeakCause]
) -> LeakCause:
    if _has_short_placeholder(audit, file, path):
        return LeakCause.SHORT_PLACEHOLDER
    if leads_to_cuda(path.path) and data_dir_is_covered(audit):
        return LeakCause.COVERED
    if path.use is Use.UNKNOWN:
        return LeakCause.UNANALYSED
    if path.use is Use.DEVELOPMENT:
        return LeakCause.DEVELOPMENT
    if path.path in harmless:
        return harmless[path.path]
    return LeakCause.UNREGISTERED if path.kind is Root.HOST_PREFIX else LeakCause.RUN_TIME


def _folded(audit: Audit, file: str, paths: list[BuildPath]) -> Finding:
    return PREFIX_FOLDED.at(
        file,
        f"has the length of {_named(paths)} compiled in, so conda's replacement breaks it",
        subjects=dict.fromkeys(path.path for path in paths),
        details=_evidence(paths),
        remedy=cures.rebuild(audit, file, PREFIX_FOLDED.remedy),
    )


def _is_relocated(audit: Audit, file: str, path: BuildPath) -> bool:
    if (building := audit.conditions.building) and is_within(path.path, building.host_prefix):
        return True
    placeholder = registered_placeholder(audit, file)
    return placeholder is not None and path.path.startswith(placeholder.prefix)


def _has_short_placeholder(audit: Audit, file: str, path: BuildPath) -> bool:
    placeholder = registered_placeholder(audit, file)
    return (
        placeholder is not None
        and placeholder.binary
        and path.kind is not Root.HOST_PREFIX
        and len(placeholder.prefix) < FULL_PLACEHOLDER
        and path.path.startswith(placeholder.prefix)
    )


def _is_installed_here(audit: Audit, path: BuildPath) -> bool:
    """An environment may itself lie in a build folder, as the one that a builder tests in does."""
    if audit.conditions.building or not audit.prefix.installed:
        return False
    return audit.prefix.root != "/" and is_within(path.path, audit.prefix.root)


def _named(paths: list[BuildPath]) -> str:
    return some((shorten(path.path) for path in paths), limit=1)


def _evidence(paths: list[BuildPath]) -> list[str]:
    if len({path.path for path in paths}) == 1:
        return [path.evidence for path in paths]
    return [f"{shorten(path.path)}: {path.evidence}" for path in paths[:_MAX_DETAILS]]


def _plan(context: RepairContext) -> Iterator[Edit | Unrepaired]:
    from tfpkg.build_paths.rewrite.plan import plan  # An audit alone needs none of it.

    return plan(context)


def _may_be_relocated(audit: Audit) -> bool:
    files = (audit.package.files[path] for path in audit.package.binaries)
    return any(file.placeholder or audit.conditions.building for file in files)


CHECK = Check(
    rules=(BUILD_PATH, PREFIX_FOLDED),
    run=check,
    material={
        BUILD_PATH: lambda audit: audit.binaries or audit.package.text_paths,
        PREFIX_FOLDED: _may_be_relocated,
    },
    plan=_plan,
    repairs_first=True,
    whole=True,
)
