"""Needed libraries that the loader would not find."""

from __future__ import annotations

from collections.abc import Iterator

from tfpkg.auditing import cures
from tfpkg.auditing.base import (
    Audit,
    Check,
    LinkedBinary,
    how_to_supply,
    optional_skips,
    through,
)
from tfpkg.core.findings import Finding, Rank, Remark, Result, Rule, Severity
from tfpkg.core.text import count, some
from tfpkg.model.binary import stem
from tfpkg.model.gpu import DRIVER_LIBRARIES
from tfpkg.model.link import Missing
from tfpkg.platforms.missing_library import diagnose, locate

LIBRARY_MISSING = Rule(
    "library-missing",
    Severity.ERROR,
    "a needed library is found nowhere",
    remedy="Ship the library or depend on the package that has it, and reach it by an RPATH.",
    explanation="The loader takes a library that is already loaded under the needed name, or else "
    "searches the RPATH, the RUNPATH and the system's folders. Of the system's libraries, a "
    "package can count only on those that every Linux or macOS has. The finding lists the folders "
    "tried.",
)
_FOLDERS_SHOWN = 6


def check(audit: Audit) -> Iterator[Result]:
    wanted = {stem(missing.name) for linked in audit.binaries for missing in linked.link.missing}
    namesakes = locate(audit, wanted) if wanted else {}
    for linked in audit.binaries:
        for missing in {fault.name: fault for fault in reversed(linked.link.missing)}.values():
            yield _finding(audit, linked, missing, namesakes.get(stem(missing.name), []))
        yield from _failures_on_some_machines(audit, linked)
    yield from _skips(audit)
    if prepared := [b for b in audit.binaries if b.opened_first and b.link.loads is not False]:
        libraries = some(at.rpartition("/")[2] for b in prepared for at in b.opened_first)
        users = some(linked.path.rpartition("/")[2] for linked in prepared)
        yield Remark(
            f"No RPATH leads from {users} to {libraries}; the package's Python code seems to open "
            "that first, which only --load can confirm"
        )


def _finding(audit: Audit, linked: LinkedBinary, missing: Missing, namesakes: list[str]) -> Finding:
    reason = diagnose(audit, linked, missing, namesakes)
    return LIBRARY_MISSING.at(
        linked.path,
        f"needs {missing.name}{through(audit, linked, missing.needed_by)}, {reason.problem}",
        causes=reason.causes,
        subjects=[missing.name],
        details=_trace(audit, missing),
        remedy=reason.remedy,
        topic=missing.name,
        mismatch=reason.mismatch,
    )


def _failures_on_some_machines(audit: Audit, linked: LinkedBinary) -> Iterator[Finding]:
    """Warns of a binary that loads or not by the value of $LIB, or by the processor."""
    machines: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for machine, faults in linked.link.fails_on:
        lacking = {
            "library-missing": [fault.name for fault in faults.missing],
            "symbol-version": [fault.version for fault in faults.versions],
            "symbol-undefined": [fault.name for fault in faults.undefined],
        }
        rule = next(name for name, names in lacking.items() if names)
        machines.setdefault((rule, tuple(dict.fromkeys(lacking[rule]))), []).append(machine)
    steps = (
        "Ship a complete build for every processor in a folder that the RPATH names without $LIB "
        "or $PLATFORM."
    )
    for (rule, names), kinds in machines.items():
        yield audit.registry.rules[rule].at(
            linked.path,
            f"loads on some machines only: it lacks {some(names)} where {kinds[-1]}",
            causes=["some-machines"],
            subjects=names,
            details=[f"it also fails where {kind}" for kind in kinds[:-1]],
            severity=Severity.WARNING,
            remedy=cures.rebuild(audit, linked.path, steps),
            rank=Rank.DECLARATION,
        )


def _trace(audit: Audit, missing: Missing) -> Iterator[str]:
    prefix = audit.prefix
    for location, reason in missing.search.rejected.items():
        yield f"passed over {prefix.show(location)}: {reason}"
    distinct = {prefix.show(folder): folder for folder in missing.tried}
    folders = sorted(distinct.values(), key=lambda folder: not prefix.is_dir(folder))
    for folder in folders[:_FOLDERS_SHOWN]:
        aside = "" if prefix.is_dir(folder) else " (no such folder)"
        yield f"looked in {prefix.show(folder)}{aside}"
    if len(folders) > _FOLDERS_SHOWN:
        yield f"looked in {count(len(folders) - _FOLDERS_SHOWN, 'more folder')}"
    system = audit.platform.title
    known = "this machine's" if audit.linker.sees_system else f"those that every {system} has"
    yield f"looked among the libraries already loaded, and {known}"


def _skips(audit: Audit) -> Iterator[Result]:
    yield from optional_skips(audit, LIBRARY_MISSING)
    links = (linked.link for linked in audit.binaries if not linked.unchecked)
    names = sorted({need.name for link in links for need in link.unknown_libraries})
    if driver := [name for name in names if name in DRIVER_LIBRARIES]:
        yield LIBRARY_MISSING.skip(
            f"{some(driver)} comes with NVIDIA's driver, so what needs it loads only on a machine "
            "that has one; a conda package says so by depending on __cuda"
        )
    others = sorted(
        set(names) - DRIVER_LIBRARIES,
        key=lambda n: (not audit.framework.owns_library(n.rpartition("/")[2]), n),
    )
    if others:
        yield LIBRARY_MISSING.skip(
            f"{some(others)} may come with packages that weren't given; {how_to_supply(audit)}"
        )


CHECK = Check(rules=(LIBRARY_MISSING,), run=check, judges_links=True)
