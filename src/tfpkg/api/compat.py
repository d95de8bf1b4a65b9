"""Which builds of a framework a package's libraries load on."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from posixpath import basename
from typing import Unpack

from tfpkg.api.run import Given, Run, RunOptions, Source, as_list
from tfpkg.auditing.abi import abi_offered, outline_abi
from tfpkg.auditing.base import Audit
from tfpkg.auditing.compat import (
    Column,
    CompatReport,
    Verdict,
    column_of,
    framework_users,
    with_obstacles_only,
)
from tfpkg.core.concurrency import in_parallel
from tfpkg.core.errors import InputError, UsageError
from tfpkg.core.text import redact, some
from tfpkg.frameworks.base import Framework
from tfpkg.model.package import Dependency, Metadata, Package
from tfpkg.registry import REGISTRY
from tfpkg.sources.builds import abi_specs, admits_build, meets
from tfpkg.sources.conda.patches import NoPatch, RepodataPatch, Trial, narrowest_patch
from tfpkg.sources.needs import framework_of

Users = Mapping[Framework, Sequence[str]]
"""The libraries that use each framework."""


def compat(
    target: Given,
    against: Given | Iterable[Given],
    *,
    resolve: bool = False,
    patch: bool = False,
    **options: Unpack[RunOptions],
) -> CompatReport:
    """Judges `target` on each of `against` by itself. A range stands for each distinct ABI in it.

    With `patch`, it stands for every build in it, and the report has a repodata patch.
    """
    wanted = as_list(against)
    if not wanted:
        raise UsageError("name the builds to try, as in --against 'tensorflow-cpu>=2.15'")
    # A target that is a spec is chosen to suit the first build that is given as a file.
    like = [given for given in wanted if os.path.isfile(given)][:1]
    with Run(against=like, resolve=resolve, archives=False, **options) as run:
        package = run.target(target)
        libraries = _libraries(package)
        if patch and not package.is_conda:
            raise UsageError(
                f"a repodata patch is for a conda package, and {package.label} is none"
            )
        ranges = {
            source: given
            for given in wanted
            for source in run.releases(given, package, every_build=patch)
        }
        found = in_parallel(lambda source: _columns(package, libraries, source, run), ranges)
    judged = [
        (given, *each) for given, its in zip(ranges.values(), found, strict=True) for each in its
    ]
    columns = [column for _, column, _ in judged]
    tried = [f for f in libraries if any(c.framework == f.title for c in columns)] or [*libraries]
    rows = sorted({path for framework in tried for path in libraries[framework]})
    return CompatReport(
        path=redact(os.fspath(target)),
        name=package.metadata.name,
        version=package.metadata.version,
        libraries=tuple(rows),
        columns=tuple(columns if patch else _distinct(judged)),
        resolved=resolve,
        declared_pins=tuple(dict.fromkeys(_spelled(p) for f in tried for p in _pins(f, package))),
        patch=_patch(package, columns) if patch else None,
        remarks=tuple(
            f"no column is a {framework.title}, so {some(map(basename, left))} went unjudged"
            for framework, paths in libraries.items()
            if (left := [path for path in paths if path not in rows])
        ),
    )


def _libraries(package: Package) -> Users:
    if package.installed or REGISTRY.is_framework(package.metadata.name):
        raise UsageError(f"compat takes a package of ops first, and {package.label} is none")
    programs = {path for path, binary in package.binaries.items() if binary.is_executable}
    found = framework_users(REGISTRY, package).items()
    users = {framework: set(paths) - programs for framework, paths in found}
    if not any(paths & package.binaries.keys() for paths in users.values()):
        every = set().union(*users.values(), package.binaries.keys() - programs)
        users = dict.fromkeys(REGISTRY.frameworks, every)
    if not any(users.values()):
        raise InputError(f"{package.label} holds no library that tfpkg can judge")
    return {framework: sorted(paths) for framework, paths in users.items() if paths}


def _columns(
    package: Package, libraries: Users, source: Source, run: Run
) -> list[tuple[Column, Sequence[Package]]]:
    """A column for each framework that `source` holds, with the packages that it was judged beside.

    Only an environment holds more than one.
    """
    given = os.fspath(source) if isinstance(source, Path) else str(source)
    try:
        resolution = run.beside_one(package, source)
        audit = run.link(package, resolution.packages)
        audit = replace(audit, registry=with_obstacles_only(REGISTRY))
        name = resolution.packages[0].metadata.name if isinstance(source, Path) else source.name
        frameworks = _held(audit, libraries, name, given)
    except InputError as error:
        return [(Column(given=given, cells={}, error=str(error)), ())]
    columns: list[tuple[Column, Sequence[Package]]] = []
    for framework in frameworks:
        column = column_of(audit, framework, given, libraries[framework])
        if not column.error:
            declared = _admitted(framework, package, column)
            column = replace(column, declared=declared, remarks=resolution.remarks)
        columns.append((column, resolution.packages))
    return columns


def _held(audit: Audit, libraries: Users, name: str, given: str) -> list[Framework]:
    """The frameworks that a column stands for, and not those that --resolve brought besides."""
    named = framework_of(REGISTRY, name)
    if named and named not in libraries:
        raise InputError(
            f"{given} is a {named.title}, and no library of {audit.package.label} uses that"
        )
    found = (framework for framework in libraries if framework.find(audit.prefix))
    return [named] if named else list(found) or [*libraries][:1]


def _distinct(judged: Sequence[tuple[Given, Column, Sequence[Package]]]) -> list[Column]:
    """Of a range's builds of one minor version that have the same exports, only the newest."""
    series = [(given, c.framework, c.minor, c.declared, c.verdict) for given, c, _ in judged]
    newest: dict[object, Column] = {}
    for (_, column, beside), kind in zip(judged, series, strict=True):
        has_rival = series.count(kind) > 1 and not column.error
        key = kind, _abi(column, beside) if has_rival else column.given
        newest.pop(key, None)
        newest[key] = column
    return list(newest.values())


def _abi(column: Column, beside: Sequence[Package]) -> object:
    parts = [outline_abi(REGISTRY, p) for p in beside if p.metadata in column.members]
    return abi_offered(REGISTRY, parts, ()).digest, abi_specs(column.members)


def _patch(package: Package, columns: Sequence[Column]) -> RepodataPatch | NoPatch | None:
    works = {Verdict.OK: True, Verdict.FAILS: False}
    trials = []
    for column in columns:
        # A bound goes on the name that packages ask for: tensorflow, and not tensorflow-base.
        build = sorted(column.members, key=lambda m: (not REGISTRY.is_framework(m.name), m.name))
        if build and build[0].is_conda and admits_build(REGISTRY, package.metadata, build):
            trials.append(Trial(build, works.get(column.verdict), column.causes))
    if not trials:
        return NoPatch("its metadata admits none of the conda builds that were tried")
    return narrowest_patch(REGISTRY, package.metadata, trials)


def _pins(framework: Framework, package: Package) -> list[Dependency]:
    """Those in extras count only where there is no other."""
    pins = [d for d in package.metadata.depends if framework.owns_package(d.name)]
    return [pin for pin in pins if not pin.extra] or pins


def _spelled(pin: Dependency) -> str:
    return f"{pin.name}{pin.constraint} (in an extra)" if pin.extra else pin.text


def _admitted(framework: Framework, package: Package, column: Column) -> bool | None:
    pins = _pins(framework, package)
    if not pins or not column.version:
        return None
    build = [Metadata(version=column.version), *column.members]
    fits = (meets(pin, package.metadata, build) for pin in pins)
    return any(fits) if pins[0].extra else all(fits)
