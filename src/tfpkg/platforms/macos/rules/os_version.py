"""Binaries that are built for a newer macOS than their package promises."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tfpkg.auditing import cures
from tfpkg.auditing.base import Audit, Check
from tfpkg.core.findings import Finding, Rank, Remark, Result, Rule, Severity
from tfpkg.core.text import count, some
from tfpkg.model.package import Metadata
from tfpkg.platforms.macos.rules.slices import slices_in_use
from tfpkg.platforms.macos.tags import FIRST_RELEASE, OldestMacos, oldest_macos, spell

OS_VERSION = Rule(
    "os-version",
    Severity.WARNING,
    "a binary is built for a newer macOS than its package promises",
    remedy="Build with MACOSX_DEPLOYMENT_TARGET set to the promised version, or promise less.",
    explanation="A wheel's tag, or a conda package's bound on __osx, tells installers the oldest "
    "macOS that will do. macOS doesn't refuse a library that is built for a newer one, but the "
    "library may need a symbol that the older system lacks, and fail with `Symbol not found`.",
    needs_run_requirements=True,
    subjects_are_evidence=True,
    rank=Rank.DECLARATION,
)


class _TooNew(NamedTuple):
    release: tuple[int, ...]
    path: str
    machine: str
    promise: OldestMacos


def check(audit: Audit) -> Iterator[Result]:
    """One setting of the build is usually behind them all, so a package gets one finding."""
    too_new: dict[Metadata, list[_TooNew]] = defaultdict(list)
    unbounded: tuple[int, ...] = ()
    for linked in audit.binaries:
        owner = audit.owner_of(linked)
        for each in slices_in_use(audit, linked):
            release, promise = each.minos[:2], _promise(owner, each.machine)
            if promise and release > promise.release:
                too_new[owner].append(_TooNew(release, linked.path, each.machine, promise))
            elif promise is None and release > FIRST_RELEASE.get(each.machine, ()):
                unbounded = max(unbounded, release)
    yield from (_finding(audit, owner, found) for owner, found in too_new.items())
    if unbounded and audit.package.is_jar:  # A jar has no way to promise a version.
        yield Remark(f"It is built for macOS {spell(unbounded)} and later")
    elif unbounded:
        yield OS_VERSION.skip(
            f"it is built for macOS {spell(unbounded)}, but has no wheel tag or __osx bound to "
            "compare that with; declare one, or audit the package that has it"
        )


def _promise(owner: Metadata, machine: str) -> OldestMacos | None:
    promise = oldest_macos(owner, machine)
    if promise is None and owner.is_conda and machine in FIRST_RELEASE:
        return OldestMacos(FIRST_RELEASE[machine], "the lack of a bound on __osx")
    return promise


def _finding(audit: Audit, owner: Metadata, found: list[_TooNew]) -> Finding:
    newest = max(found, key=lambda each: each.release)
    release, promised = spell(newest.release), spell(newest.promise.release)
    others = [each.path.rpartition("/")[2] for each in found if each.path != newest.path]
    number = len({each.path for each in found}) - 1
    also = f"also too new: {some(others)} ({count(number, 'binary')})"
    return OS_VERSION.at(
        newest.path,
        f"is built for macOS {release}, but {newest.promise.source} lets it be installed on "
        f"{promised}",
        subjects=[release, promised],
        details=[also] if others else [],
        remedy=_remedy(audit, owner, newest),
    )


def _remedy(audit: Audit, owner: Metadata, newest: _TooNew) -> str:
    major, minor = newest.release
    if cures.installed_owner(audit, newest.path):
        return f"Harmless on macOS {major}.{minor} or later. On an older one, try another release."
    if owner.is_conda:
        honest = f"depend on `__osx >={major}.{minor}`"
    elif major < 11:
        honest = f"tag the wheel macosx_{major}_{minor}"
    else:  # From macOS 11 on, pip knows only tags whose second number is 0.
        honest = f"tag the wheel macosx_{major + (minor > 0)}_0"
    return f"Build with MACOSX_DEPLOYMENT_TARGET={spell(newest.promise.release)}, or {honest}."


def _states_versions(audit: Audit) -> bool:
    return any(each.minos for linked in audit.binaries for each in slices_in_use(audit, linked))


CHECK = Check(rules=(OS_VERSION,), run=check, material={OS_VERSION: _states_versions}, whole=True)
