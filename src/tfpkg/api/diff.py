"""`tfpkg.diff()`: what a new build changes for those who link to it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Unpack

from tfpkg.api.run import Given, Run, RunOptions, as_list
from tfpkg.auditing.base import Audit
from tfpkg.auditing.compat import cells_of, with_obstacles_only
from tfpkg.auditing.diff import DiffReport
from tfpkg.auditing.diff.changes import Surface, changes_between
from tfpkg.auditing.diff.downstream import Downstream, Effect, compare_verdicts
from tfpkg.auditing.diff.exports import added_exports, removed_exports
from tfpkg.auditing.run import judge
from tfpkg.core.errors import InputError, UsageError
from tfpkg.core.record import plain_record
from tfpkg.core.text import count, redact, some
from tfpkg.frameworks.base import Framework
from tfpkg.model.binary import is_named_as_library
from tfpkg.model.package import Metadata, Package
from tfpkg.platforms.base import Platform
from tfpkg.registry import REGISTRY
from tfpkg.sources.builds import admits_build
from tfpkg.sources.local import survey
from tfpkg.sources.specs import names_channel
from tfpkg.sources.system import Machine, built_machines, choose_system, for_same_platform


@plain_record
class _Side:
    """OLD or NEW."""

    given: Given
    audit: Audit

    @property
    def label(self) -> str:
        metadata = self.audit.package.metadata
        return f"{metadata.label} {metadata.build}".strip() or redact(os.fspath(self.given))

    @cached_property
    def frameworks(self) -> list[Framework]:
        """Those that the build holds, in whole or in part."""
        return [each for each in REGISTRY.frameworks if each.find(self.audit.prefix)]

    @property
    def members(self) -> list[Metadata]:
        """The packages whose metadata an installer would match a downstream package's against."""
        package = self.audit.package
        installed = (each.metadata for each in package.distributions)
        return [m for m in installed if REGISTRY.is_framework_part(m.name)] or [package.metadata]


@plain_record
class _Candidate:
    """A downstream package that hasn't been read yet."""

    name: str
    read: Callable[[], Package]
    listed: Metadata | None = None
    """What its channel says of it, which spares the download of one that isn't admitted."""


def diff(
    old: Given,
    new: Given,
    downstream: Given | Iterable[Given] = (),
    *,
    resolve: bool = False,
    **options: Unpack[RunOptions],
) -> DiffReport:
    """Compares two builds, and judges each of `downstream` on both."""
    if resolve and not as_list(downstream):
        raise UsageError("--resolve fetches what the --downstream packages need, and none is given")
    # A spec is chosen to suit the other side, if that is a file.
    like = [given for given in (old, new) if os.path.isfile(given)]
    with Run(against=like, resolve=resolve, archives=False, **options) as run:
        before, after = _read_side(run, old), _read_side(run, new)
        platform, machine, unseen = _shared_machine(before, after, options.get("platform"))
        was, now = (Surface(side.audit, platform, machine) for side in (before, after))
        remarks = [*run.remarks(before.audit.package), *run.remarks(after.audit.package), *unseen]
        candidates = [c for x in as_list(downstream) for c in _candidates(run, x, after, remarks)]
        judged: list[Downstream] = []
        for candidate in candidates:
            run.reader.progress("downstream packages", len(judged), len(candidates))
            judged.append(_judge(run, candidate, before, after, resolve))
    added = added_exports(was.libraries, now.libraries)
    removals = removed_exports(was.libraries, now.libraries, added, before.audit.framework)
    return DiffReport(
        old=before.label,
        new=after.label,
        changes=tuple(changes_between(was, now)),
        removals=tuple(each.spelled_with(platform.symbol_prefix) for each in removals),
        added=tuple(platform.symbol_prefix + name for name in added),
        downstream=tuple(judged) if as_list(downstream) else None,
        remarks=tuple(dict.fromkeys(remarks)),
        resolved=resolve,
    )


def _read_side(run: Run, given: Given) -> _Side:
    package, name = run.target(given), redact(os.fspath(given))
    # What a library that can't be read exports is unknown, and must not pass for removed or kept.
    if damaged := sorted(filter(is_named_as_library, package.broken)):
        raise InputError(f"{name}: {damaged[0]} is damaged: {package.damaged[damaged[0]]}")
    if all(binary.is_executable for binary in package.binaries.values()):
        raise InputError(f"{name} holds no library to compare")
    return _Side(given, run.link(package, ()))


def _shared_machine(old: _Side, new: _Side, flag: str | None) -> tuple[Platform, str, list[str]]:
    """The system that the builds are compared on, and a remark if they share another."""
    was, now = (built_machines(REGISTRY, side.audit.package) for side in (old, new))
    shared = [each for each in was if each in now]
    if not shared:
        raise UsageError(f"OLD is built for {_named(was)} and NEW for {_named(now)}")
    system = choose_system([old.audit.package, new.audit.package], None, flag, registry=REGISTRY)
    chosen = max(shared, key=lambda each: each == (system.platform, system.machine))
    others = _named(each for each in shared if each != chosen)
    remark = f"Only {_named([chosen])} was compared; --platform chooses {others}."
    return *chosen, [remark] if others else []


def _named(machines: Iterable[Machine]) -> str:
    return some(platform.packaging.describe(machine, None) for platform, machine in machines)


def _candidates(run: Run, given: Given, new: _Side, remarks: list[str]) -> Iterator[_Candidate]:
    text = os.fspath(given)
    if names_channel(text, REGISTRY):
        catalog = run.catalog(given, [new.audit.package])
        listed = list(catalog.packages(frameworks=new.frameworks))
        if not listed:  # As when the name is mistyped. A diff with nothing to judge would pass.
            used = " or ".join(each.title for each in new.frameworks) or "a framework"
            raise InputError(f"no package in {redact(text)} for {catalog.system} uses {used}")
        if not new.frameworks:
            remarks.append(f"Of {redact(text)}, only the users of a framework were judged.")
        fetched = [ref for ref in listed if ref.path or ref.subdir != "noarch"]
        if left := len(listed) - len(fetched):
            remarks.append(f"{count(left, 'noarch package')} in {redact(text)} went unread.")
        for ref in fetched:
            metadata = None if ref.error else ref.metadata
            yield _Candidate(ref.file_name, partial(catalog.fetch, ref), metadata)
        return
    source = run.parse(given)
    contents = survey(given)
    held: Sequence[Given] = contents.archives if contents and not contents.is_package else [given]
    with suppress(InputError):  # It is reported when the package is judged.
        if os.path.isfile(given) and (found := run.bundles.targets(Path(given))):
            held = [each.path for each in found]
    for each in held:
        name = Path(each).name if isinstance(source, Path) else str(source)
        yield _Candidate(name, partial(run.target, each))


def _judge(run: Run, candidate: _Candidate, old: _Side, new: _Side, resolve: bool) -> Downstream:
    name = candidate.name
    try:
        metadata = candidate.listed or candidate.read().metadata
        if not admits_build(REGISTRY, metadata, new.members):
            return Downstream(package=name, effect=Effect.NOT_ADMITTED)
        package = candidate.read()
        if package.foreign and not package.binaries:
            raise InputError(f"{name} has only {some(package.foreign.values())} binaries")
        audits = [run.link(package, _beside(run, package, side, resolve)) for side in (old, new)]
    except InputError as error:
        return Downstream(package=name, effect=Effect.ERROR, error=str(error))
    users = _users_of(old, audits[0])
    reports = (
        judge(replace(each, registry=with_obstacles_only(REGISTRY)), name) for each in audits
    )
    return compare_verdicts(name, *(cells_of(report, users) for report in reports))


def _beside(run: Run, package: Package, side: _Side, resolve: bool) -> Sequence[Package]:
    build = side.audit.package
    if not resolve:
        return for_same_platform(REGISTRY, package, [build])
    solved = run.beside_one(package, run.parse(side.given)).packages
    # For the C++ libraries alone, a solver may add a published framework, whose copies hide them.
    own = {build.metadata.name, *(each.name for each in build.metadata.depends)}
    shipped = _framework_libraries(build)
    return [p for p in solved if p.metadata.name in own or not shipped & _framework_libraries(p)]


def _framework_libraries(package: Package) -> set[str]:
    sonames = (binary.dynamic.soname or "" for binary in package.binaries.values())
    return set(filter(REGISTRY.is_framework_library, sonames))


def _users_of(side: _Side, audit: Audit) -> list[str]:
    """The binaries that link to the build or want the framework's symbols, and damaged ones."""
    return [
        *(
            linked.path
            for linked in audit.binaries
            for library in linked.link.libraries
            if (owner := audit.prefix.owner(library.location)) and library.binary
            if owner.source == side.audit.package.source
            or any(
                any(map(f.owns_symbol, library.binary.dynamic.imported)) for f in side.frameworks
            )
        ),
        *filter(is_named_as_library, audit.package.broken),
    ]
