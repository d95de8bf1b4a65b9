"""A framework's builds in conda channels, found through its metapackages by metadata alone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tfpkg.auditing.base import Registry
from tfpkg.core.concurrency import KeyedMemo
from tfpkg.ecosystems.conda.specs import admits, satisfies
from tfpkg.frameworks.base import Framework
from tfpkg.model.package import Dependency
from tfpkg.sources.builds import FrameworkBuild, abi_specs, frameworks_of
from tfpkg.sources.conda import Conda
from tfpkg.sources.errors import UnsolvableError
from tfpkg.sources.listing import PackageRef, from_record
from tfpkg.sources.specs import CondaSpec
from tfpkg.sources.system import CUDA_MARKS, System

Route = tuple[PackageRef, ...]


class CondaBuilds:
    def __init__(
        self, registry: Registry, conda: Conda, system: System, channel: str | None = None
    ) -> None:
        self._registry, self._conda, self._system, self._channel = registry, conda, system, channel
        self._records: KeyedMemo[list[PackageRef]] = KeyedMemo()
        self._builds: KeyedMemo[list[FrameworkBuild]] = KeyedMemo()

    def named(self, name: str) -> list[FrameworkBuild]:
        """The builds that installing this name may bring, oldest first."""
        return self._builds.get(name, lambda: self._builds_of(self._named_records(name)))

    def one_of_each_abi(self, spec: CondaSpec, *, every_build: bool = False) -> list[CondaSpec]:
        """A spec for each build in a range that may have an ABI of its own, oldest first.

        Builds of one version share an ABI if they pin the same Abseil and protobuf, and agree on
        CUDA. If they pin neither, or with `every_build`, only variants for other Pythons do. For a
        framework that exports neither library, the version and CUDA alone decide.
        """
        found = [r for r in self._conda.search(spec, self._system) if r.suits(self._system)]
        if not found:
            raise UnsolvableError(f"no channel has {spec} for {self._system}")
        found = [r for r in found if not re.search("[a-z]", r.version)] or found
        if not self._registry.is_framework_part(spec.name):
            return [spec.at_version(version) for version in dict.fromkeys(r.version for r in found)]
        groups: dict[str, dict[object, list[FrameworkBuild]]] = defaultdict(dict)
        for build in self._builds_of(list(map(from_record, found))):
            groups[build.members[0].version].setdefault(_abi_marks(build), []).append(build)
        specs = []
        for version, by_abi in groups.items():
            chosen = [b for group in by_abi.values() for b in self._to_try(group, every_build)]
            if len(chosen) == 1 and not every_build:
                specs.append(spec.at_version(version))
            else:
                chosen = chosen if every_build else self._without_needless_cuda(chosen)
                specs += [spec.at_version(version, build.members[0].build) for build in chosen]
        if not specs:
            raise UnsolvableError(f"no channel has the packages that {spec} stands for")
        return specs

    def _to_try(self, group: list[FrameworkBuild], every_build: bool) -> list[FrameworkBuild]:
        python = f"{self._system.python}.99"
        usable = [b for b in group if all(admits(pin, python) for pin in _python_pins(b))]
        if not (usable and self._system.python):
            usable = [b for b in group if _python_pins(b) == _python_pins(group[-1])]
        newest = group[-1]
        is_pinned = abi_specs(newest.members) or not newest.framework.exports_abi_libraries
        return usable[-1:] if is_pinned and not every_build else usable

    def _without_needless_cuda(self, builds: list[FrameworkBuild]) -> list[FrameworkBuild]:
        """Where CUDA only adds libraries to a build, it matters only to a package that uses it."""
        if self._system.cuda or any(build.framework.exports_abi_libraries for build in builds):
            return builds
        return [build for build in builds if not _uses_cuda(build)] or builds

    def _builds_of(self, heads: Sequence[PackageRef]) -> list[FrameworkBuild]:
        return [
            FrameworkBuild(framework, route, self._parts(framework, route))
            for head in heads
            for framework in frameworks_of(self._registry, [head.metadata])
            for route in self._routes(framework, (head,))
        ]

    def _routes(self, framework: Framework, route: Route) -> Iterator[Route]:
        """Follows metapackages, such as tensorflow-cpu and tensorflow, down to tensorflow-base."""
        taken = {ref.metadata.name for ref in route}
        below = (d for d in _required(route[-1]) if framework.owns_package(d.name))
        step = next((each for each in below if each.name not in taken), None)
        if step is None:
            yield route
            return
        for ref in self._satisfying(step):
            yield from self._routes(framework, (*route, ref))

    def _parts(self, framework: Framework, route: Route) -> tuple[PackageRef, ...]:
        """Only a part that has a single candidate belongs to the build. The solver picks others."""
        members = list(route)
        for member in members:
            for each in _required(member):
                is_new = all(each.name != other.metadata.name for other in members)
                if is_new and framework.owns_part(each.name):
                    candidates = self._satisfying(each)
                    members += candidates if len(candidates) == 1 else []
        return tuple(members[len(route) :])

    def _satisfying(self, wanted: Dependency) -> list[PackageRef]:
        return [ref for ref in self._named_records(wanted.name) if satisfies(ref.metadata, wanted)]

    def _named_records(self, name: str) -> list[PackageRef]:
        def search() -> list[PackageRef]:
            spec = CondaSpec(name, channel=self._channel)
            refs = map(from_record, self._conda.search_given_first(spec, self._system))
            return [ref for ref in refs if not ref.error]

        return self._records.get(name, search)


def _required(ref: PackageRef) -> list[Dependency]:
    return [each for each in ref.metadata.depends if not each.optional]


def _abi_marks(build: FrameworkBuild) -> object:
    return build.framework.exports_abi_libraries and abi_specs(build.members), _uses_cuda(build)


def _uses_cuda(build: FrameworkBuild) -> bool:
    return any(d.name in CUDA_MARKS for member in build.members for d in member.depends)


def _python_pins(build: FrameworkBuild) -> set[str]:
    depends = (each for member in build.members for each in member.depends)
    return {each.constraint for each in depends if each.name in ("python", "python_abi")}
