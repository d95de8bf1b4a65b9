"""The verdicts on one package against many builds of the framework, and the pin they support."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from enum import StrEnum
from itertools import groupby
from typing import TYPE_CHECKING

from tfpkg.auditing.base import Audit, Registry
from tfpkg.auditing.rules.files import damage_beside
from tfpkg.auditing.run import judge
from tfpkg.core.findings import BinaryReport, Finding, Severity, TargetReport
from tfpkg.core.record import plain_record
from tfpkg.cxx.abi import readable
from tfpkg.cxx.framework_mismatch import framework_package
from tfpkg.frameworks.base import Framework
from tfpkg.model.binary import Dynamic, is_named_as_library
from tfpkg.model.package import Metadata, Package
from tfpkg.sources.builds import frameworks_of

if TYPE_CHECKING:
    from tfpkg.sources.conda.patches import NoPatch, RepodataPatch

CAVEAT = "Linking doesn't prove that an op runs: load it with `tfpkg audit --load`, and test it."

_OBSTACLES = {
    "library-missing",
    "symbol-undefined",
    "symbol-version",
    "compiler-abi",
    "layout-mismatch",
    "proto-duplicate",
    "static-tls",
    "file-corrupt",
    "framework-duplicate",
    "signature-invalid",
    "rpath-duplicate",
}
"""The rules whose errors keep a library from loading or from working."""
Minor = tuple[int, int]


class Verdict(StrEnum):
    OK = "ok"
    FAILS = "fails"
    UNKNOWN = "unknown"


@plain_record(kw_only=True)
class Cell:
    loads: bool | None
    causes: tuple[str, ...] = ()
    """Why it fails, the main cause first. A library that loads but then crashes has one too."""
    subjects: tuple[str, ...] = ()
    optional: bool = False
    """Whether it is an optional part that wasn't checked, and so has no say in the pin."""
    message: str = ""
    remedy: str = ""
    """`message` and `remedy` are those of the finding with the main cause."""

    @property
    def verdict(self) -> Verdict:
        if self.causes:
            return Verdict.FAILS
        return Verdict.OK if self.loads else Verdict.UNKNOWN


@plain_record(kw_only=True)
class Column:
    given: str
    name: str = ""
    version: str = ""
    build: str = ""
    """A conda package's build string."""
    framework: str = ""
    """The framework's title. Only the libraries that use this framework have a cell."""
    cells: dict[str, Cell]
    declared: bool | None = None
    """Whether the package's pin admits this version. None if it doesn't require the framework."""
    remarks: tuple[str, ...] = ()
    error: str | None = None
    """Why this build of the framework couldn't be fetched or read. There are no cells then."""
    members: tuple[Metadata, ...] = ()
    """The framework's packages that were laid out, such as tensorflow and tensorflow-base."""
    is_stable: bool = False
    """Whether the libraries use only a C interface to which later releases merely add."""

    @property
    def verdict(self) -> Verdict:
        verdicts = {cell.verdict for cell in self.cells.values() if not cell.optional}
        if Verdict.FAILS in verdicts:
            return Verdict.FAILS
        return Verdict.OK if verdicts == {Verdict.OK} else Verdict.UNKNOWN

    @property
    def causes(self) -> tuple[str, ...]:
        """Those of all its cells, the one that is most often the main cause first."""
        main = Counter(cell.causes[0] for cell in self.cells.values() if cell.causes)
        every = dict.fromkeys(cause for cell in self.cells.values() for cause in cell.causes)
        return tuple(sorted(every, key=lambda cause: (cause == "absent", -main[cause])))

    @property
    def minor(self) -> Minor | None:
        match = re.match(r"(\d{1,4})\.(\d{1,4})", self.version)
        return (int(match[1]), int(match[2])) if match else None


@plain_record(kw_only=True)
class CompatReport:
    path: str
    name: str
    version: str
    libraries: tuple[str, ...]
    columns: tuple[Column, ...]
    declared_pins: tuple[str, ...]
    """The package's requirements on the framework."""
    patch: RepodataPatch | NoPatch | None = None
    """If one was asked for, the patch that shuts out the failing builds. None if none fails."""
    resolved: bool = False
    """Whether the package's other dependencies were fetched."""
    remarks: tuple[str, ...] = ()

    @property
    def supported_pins(self) -> tuple[str, ...]:
        """The pins that the verdicts support, one for each project.

        An op may link against tensorflow and not against tensorflow-cpu.
        """
        good = sorted(self._series(Verdict.OK) - self._series(Verdict.FAILS))
        by_project = groupby(good, key=lambda series: series[0])
        return tuple(self._pin(name, [minor for _, minor in group]) for name, group in by_project)

    @property
    def mixed(self) -> tuple[str, ...]:
        """The minor versions in which one build is ok and another fails."""
        both = self._series(Verdict.OK) & self._series(Verdict.FAILS)
        return tuple(f"{name} {major}.{minor}" for name, (major, minor) in sorted(both))

    @property
    def broken_promises(self) -> tuple[Column, ...]:
        return tuple(c for c in self.columns if c.declared and c.verdict is Verdict.FAILS)

    def exit_status(self) -> int:
        """2 if a column is missing; 1 if a framework has none that is ok, or a pin is broken."""
        if any(column.error for column in self.columns):
            return 2
        working = {column.framework for column in self.columns if column.verdict is Verdict.OK}
        works = working and all(column.framework in working for column in self.columns)
        return int(not works or bool(self.broken_promises))

    def _pin(self, name: str, good: list[Minor]) -> str:
        """A lower bound will do for a stable interface, unless a later release was seen to fail."""
        columns = [c for c in self.columns if c.name.removesuffix("-base") == name]
        later = (c for c in columns if c.minor and c.minor >= good[0])
        if all(column.is_stable and column.verdict is not Verdict.FAILS for column in later):
            return f"{name}>={good[0][0]}.{good[0][1]}"
        return name + _closed_range(good)

    def _series(self, verdict: Verdict) -> set[tuple[str, Minor]]:
        """The projects and minor versions that have a build with this verdict.

        The suffix "-base" is dropped: conda's tensorflow-base has the files, but a recipe pins
        tensorflow.
        """
        columns = (column for column in self.columns if column.verdict is verdict)
        return {(c.name.removesuffix("-base"), c.minor) for c in columns if c.minor}


def framework_users(registry: Registry, package: Package) -> dict[Framework, tuple[str, ...]]:
    """For each framework that the package uses, the binaries that do, and the damaged libraries.

    Any other binary would have the same cell in every column. If only damaged libraries might use
    one, they count for those that the package declares.
    """
    users = {each: _users_of(registry, each, package) for each in registry.frameworks}
    damaged = set(filter(is_named_as_library, package.broken))
    used = [each for each in users if users[each]]
    if damaged and not used:
        used = frameworks_of(registry, package.metadata.depends) or [registry.frameworks[0]]
    return {each: tuple(sorted(users[each] | damaged)) for each in used}


def _users_of(registry: Registry, framework: Framework, package: Package) -> set[str]:
    """The binaries that use the framework, directly or through one another."""

    def is_user(dynamic: Dynamic) -> bool:
        if linked := list(filter(registry.is_framework_library, dynamic.needed)):
            return any(map(framework.owns_library, linked))
        return any(map(framework.owns_symbol, dynamic.imported))

    binaries = {path: binary.dynamic for path, binary in package.binaries.items()}
    users = {path for path, dynamic in binaries.items() if is_user(dynamic)}
    while True:
        names = {binaries[path].soname or posixpath.basename(path) for path in users}
        more = {path for path, binary in binaries.items() if names & set(binary.needed)}
        if more <= users:
            return users
        users |= more


def with_obstacles_only(registry: Registry) -> Registry:
    """Leaves out the checks that have no say in a cell."""
    kept = (c for c in registry.checks if any(rule.name in _OBSTACLES for rule in c.rules))
    return replace(registry, checks=tuple(kept))


def column_of(audit: Audit, framework: Framework, given: str, libraries: Iterable[str]) -> Column:
    """The verdicts on `libraries`, beside the build of `framework` that is known as `given`."""
    for damage in damage_beside(audit):
        if damage.severity is Severity.ERROR:
            return Column(given=given, cells={}, error=damage.message)
    installation = framework.find(audit.prefix)
    if installation is None:
        return Column(given=given, cells={}, error=f"{given} holds no {framework.title}")
    beside = (package.metadata for package in audit.against)
    imported = {name for each in audit.binaries for name in each.binary.dynamic.imported}
    uses_cxx = any(map(framework.owns_cxx_symbol, imported))
    return Column(
        given=given,
        name=installation.name,
        version=installation.version,
        build=framework_package(replace(audit, installation=installation)).build,
        framework=framework.title,
        cells=cells_of(judge(audit, given), libraries),
        members=tuple(member for member in beside if framework.owns_part(member.name)),
        is_stable=not uses_cxx and any(map(framework.c_function_since, imported)),
    )


def cells_of(report: TargetReport, libraries: Iterable[str]) -> dict[str, Cell]:
    binaries = {binary.path: binary for binary in report.binaries}
    obstacles = [
        f for f in report.findings if f.rule in _OBSTACLES and f.severity is Severity.ERROR
    ]
    return {
        path: _cell(binaries[path], [finding for finding in obstacles if finding.path == path])
        for path in libraries
    }


def _cell(binary: BinaryReport, findings: list[Finding]) -> Cell:
    # The loader stops at a missing library, so the findings about its symbols add nothing.
    findings = [f for f in findings if f.rule == "library-missing"] or findings
    weights: Counter[str] = Counter()
    for finding in findings:
        named = finding.causes if finding.rule == "symbol-undefined" else ()
        weights.update(dict.fromkeys(named or [finding.rule], len(finding.subjects)))
    # "absent" explains the least, however many symbols it covers.
    causes = sorted(weights, key=lambda cause: (cause == "absent", -weights[cause], cause))
    if binary.loads is False and not causes:
        causes = ["dependency-fails"]
    subjects = (subject for finding in findings for subject in finding.subjects)
    chief = next((f for f in findings if causes[0] in (f.rule, *f.causes)), None)
    fallback = "a library that it needs can't load" if causes else ""
    return Cell(
        message=_with_example(chief) if chief else fallback,
        remedy=chief.remedy if chief else "",
        loads=binary.loads,
        causes=tuple(causes),
        subjects=tuple(dict.fromkeys(subjects)),
        optional=binary.optional is not None and not causes,
    )


def _with_example(finding: Finding) -> str:
    if finding.rule != "symbol-undefined" or not finding.subjects:
        return finding.message
    return f"{finding.message.rstrip('.')}. One missing symbol is {readable(finding.subjects[0])}."


def _closed_range(good: list[Minor]) -> str:
    """A constraint that admits the `good` minor versions, and none that failed or wasn't tried."""
    # No pin can join two major versions without admitting what lies between them.
    major, last = max(good)
    first = min(minor for other, minor in good if other == major)
    gaps = (f"!={major}.{minor}.*" for minor in range(first, last) if (major, minor) not in good)
    return ",".join([f">={major}.{first}", f"<{major}.{last + 1}", *gaps])
