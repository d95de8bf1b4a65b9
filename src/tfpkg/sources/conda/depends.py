"""The conda packages that go beside a target: what to solve for, and which of them to read."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from tfpkg.auditing.base import Registry
from tfpkg.core.concurrency import in_parallel
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.conda.specs import condition_of, parse_spec
from tfpkg.model.package import Dependency, EcosystemName, Metadata, Package
from tfpkg.sources import needs
from tfpkg.sources.conda import Conda, SolveRequest
from tfpkg.sources.conda.record import Record
from tfpkg.sources.errors import UnsolvableError
from tfpkg.sources.specs import CondaSpec, conda_spec
from tfpkg.sources.system import CUDA_MARKS, System

_BULKY_BYTES = 10_000_000


@plain_record(kw_only=True)
class CondaDependencies:
    registry: Registry
    conda: Conda
    system: System
    target: Package
    given: Sequence[Package]
    """The companion packages (from --against) that have been read already."""
    specs: Sequence[CondaSpec]
    """The companion packages that were given as specs, and are yet to be solved."""
    channels: tuple[str, ...] = ()
    oldest: bool = False
    extras: tuple[str, ...] = ()
    """The extras of the target that are asked for."""

    def solve(self, declaring: Collection[Package]) -> list[Record]:
        """Solves the specs and the dependencies of `declaring`, omitting packages already read."""
        companions = [package for package in declaring if package is not self.target]
        theirs = self._request(companions, self._is_in_hand, specs=tuple(self.specs))
        if len(companions) == len(declaring):
            records = self.conda.solve(
                theirs, replace(self.system, release=self.system.fixed_release)
            )
        else:
            records = self._solve_with_target(theirs)
        return [record for record in records if not self._is_in_hand(record.name)]

    def read(self, records: Sequence[Record], declaring: Collection[Package]) -> list[Package]:
        """Downloads and reads the records, with an empty stand-in for each that isn't needed.

        Python modules, what only they need, and large parts of CUDA beside a framework are read
        only if a library is missing.
        """
        by_name = {record.name: record for record in records}
        named = {spec.name for spec in self.specs} | set(
            filter(self.registry.is_framework, by_name)
        )
        parts = (part for name in named & set(by_name) for part in by_name[name].parts(records))
        named |= {part.name for part in parts}
        roots = {d.name for package in declaring for d in self._wanted(package)} | named
        chosen = _reachable(roots, by_name, lambda r: r.name in named or not r.is_python_module)
        rest = [r for r in records if r.subdir != "noarch" or not r.is_python_module]
        if self._is_beside_a_framework(by_name):
            chosen = [r for r in chosen if r.name in named or not is_bulky(self.registry, r)]
        packages: list[Package] = []
        while True:
            packages += in_parallel(self.conda.fetch, chosen)
            rest = [record for record in rest if record not in chosen]
            lacking = self._lacking(packages, declaring, named)
            chosen = [r for r in rest if needs.is_named_after(r.metadata, lacking)]
            chosen = chosen or [r for r in rest if not is_bulky(self.registry, r)] or rest
            if not (lacking and chosen):
                break
        fetched = needs.provided_names(packages)
        packages.sort(key=lambda package: package.metadata.name not in named)
        unread = [record.metadata for record in records if record.name not in fetched]
        unread += self._declined([*declaring, *packages], by_name)
        return packages + list(map(needs.left_out, unread))

    def _is_beside_a_framework(self, solved: Collection[str]) -> bool:
        """Whether the target only uses a framework. One that is a framework opens CUDA by name."""
        names = {*solved, *needs.provided_names(self.given)}
        is_part = self.registry.is_framework_part
        return any(map(is_part, names)) and not is_part(self.target.metadata.name)

    def _lacking(
        self, read: Sequence[Package], declaring: Collection[Package], named: Collection[str]
    ) -> set[str]:
        """The libraries that the target and the packages that the user named still need."""
        present = [self.target, *self.given, *read]
        others = (*declaring, *(package for package in read if package.metadata.name in named))
        is_part = self.registry.is_framework_part
        wanting = [self.target, *(each for each in others if not is_part(each.metadata.name))]
        return set().union(*(needs.lacking_libraries(self.registry, p, present) for p in wanting))

    def _declined(self, packages: Sequence[Package], solved: Collection[str]) -> list[Metadata]:
        """The dependencies whose condition the solver found false, and which so supply nothing."""
        conditional = [d for p in packages for d in self._wanted(p) if condition_of(d.text)]
        # The solver doesn't see the packages in hand, so it can't decide what involves them.
        undecided = {
            d.name
            for d in conditional
            if any(map(self._is_overruled, re.findall(r"[\w.-]+", d.text)))
        }
        names = {d.name for d in conditional if not d.name.startswith("__")} - undecided
        return [
            Metadata(ecosystem=EcosystemName.CONDA, name=n)
            for n in sorted(names.difference(solved))
        ]

    def _wanted(self, package: Package) -> list[Dependency]:
        extras = self.extras if package is self.target else ()
        return [d for d in package.metadata.depends if not d.optional or d.extra in extras]

    def _solve_with_target(self, theirs: SolveRequest) -> list[Record]:
        ours = self._request([self.target], self._is_overruled)
        if not theirs.specs and not theirs.depends:
            return self._solve_for_target(ours, self.system)
        system = replace(self.system, release=self.system.fixed_release)
        both = replace(
            theirs,
            depends=theirs.depends + ours.depends,
            constrains=theirs.constrains + ours.constrains,
        )
        try:
            return self._solve_for_target(both, system)
        except UnsolvableError:
            # The companion packages conflict with the target's pins. The audit is meant to show
            # that, so solve them alone.
            companion_records = self.conda.solve(theirs, system)
        taken = {record.name for record in companion_records}
        rest = replace(
            ours, depends=tuple(s for s in ours.depends if parse_spec(s).name not in taken)
        )
        return companion_records + [
            r for r in self._solve_for_target(rest, system) if r.name not in taken
        ]

    def _solve_for_target(self, request: SolveRequest, system: System) -> list[Record]:
        """With `oldest`, each framework in turn is held to the oldest version that solves."""
        pins = [pin for pin in request.depends if self.registry.is_framework(parse_spec(pin).name)]
        specs = [conda_spec(pin.rpartition("::")[2]) for pin in reversed(pins) if self.oldest]
        for spec in {needs.framework_of(self.registry, s.name): s for s in specs}.values():
            offered = self.conda.search(spec, system, channels=self.channels)
            for version in dict.fromkeys(record.version for record in offered):
                exact = replace(request, depends=(*request.depends, f"{spec.name} =={version}"))
                with suppress(UnsolvableError):
                    self.conda.solve(exact, system)
                    request = exact
                    break
        return self.conda.solve(request, system)

    def _request(
        self,
        packages: Sequence[Package],
        is_settled: Callable[[str], bool],
        specs: tuple[CondaSpec, ...] = (),
    ) -> SolveRequest:
        def unsettled(dependencies: Iterable[Dependency]) -> tuple[str, ...]:
            # What a package asks of the system is in `system` already.
            real = (d for d in dependencies if not d.name.startswith("__"))
            return tuple(d.text for d in real if not is_settled(d.name))

        declared = (d for package in packages for d in package.metadata.depends)
        labels = ", ".join(package.label for package in packages)
        return SolveRequest(
            specs=specs,
            depends=unsettled(d for package in packages for d in self._wanted(package)),
            constrains=unsettled(d for d in declared if d.optional and not d.extra),
            channels=self.channels,
            subject=labels and f"the dependencies of {labels}",
        )

    def _is_in_hand(self, name: str) -> bool:
        in_hand = [self.target, *self.given]
        if needs.is_stood_in_for(self.registry, name, in_hand) and not self._is_named(name):
            return True
        return name in needs.provided_names(in_hand)

    def _is_overruled(self, name: str) -> bool:
        """Whether a dependency of the target is replaced by a package that the user gave.

        A companion package that is a framework stands in for all of that framework's parts.
        """
        given = needs.frameworks_in(self.registry, self.given)
        if self._is_named(name) or any(framework.owns_part(name) for framework in given):
            return True
        return self._is_in_hand(name) or any(spec.name == name for spec in self.specs)

    def _is_named(self, name: str) -> bool:
        """Whether a spec asks for the framework that this package is a part of."""
        framework = needs.framework_of(self.registry, name)
        return framework is not None and any(framework.owns_package(s.name) for s in self.specs)


def is_bulky(registry: Registry, record: Record) -> bool:
    """Whether it is a large package of GPU code that is no framework, such as cuDNN or MAGMA."""
    is_for_cuda = not CUDA_MARKS.isdisjoint([record.name, *record.needs])
    return (
        is_for_cuda and record.size > _BULKY_BYTES and not registry.is_framework_part(record.name)
    )


def _reachable(
    roots: Iterable[str], by_name: dict[str, Record], is_wanted: Callable[[Record], bool]
) -> list[Record]:
    found: dict[str, Record] = {}
    pending = list(roots)
    while pending:
        record = by_name.get(pending.pop())
        if record and record.name not in found and is_wanted(record):
            found[record.name] = record
            pending += record.needs
    return [found[name] for name in sorted(found)]
