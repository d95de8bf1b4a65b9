"""Brings together what pip and conda can supply for one target."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfpkg.auditing.base import Registry
from tfpkg.core.concurrency import KeyedMemo, in_parallel
from tfpkg.core.errors import UsageError
from tfpkg.frameworks.base import Framework
from tfpkg.model.package import EcosystemName, Package
from tfpkg.sources import environments, needs
from tfpkg.sources.builds import frameworks_of
from tfpkg.sources.conda import Conda
from tfpkg.sources.conda.builds import CondaBuilds
from tfpkg.sources.conda.depends import CondaDependencies
from tfpkg.sources.errors import ResolveError
from tfpkg.sources.pypi import Wheels
from tfpkg.sources.pypi.depends import WheelDependencies, requirements
from tfpkg.sources.request import Resolution, ResolveRequest
from tfpkg.sources.specs import CondaSpec, PipSpec, Spec, conda_spec, pip_name
from tfpkg.sources.store import Store
from tfpkg.sources.system import System, this_machine, why_unsuited


class Resolver:
    def __init__(self, channels: Sequence[str], store: Store) -> None:
        self._channels = channels
        self.store, self._registry = store, store.registry
        self._wheels = Wheels(store)
        self._conda_memo: KeyedMemo[Conda] = KeyedMemo()
        self._pythons: KeyedMemo[Path] = KeyedMemo()

    def close(self) -> None:
        self.store.close()

    def target(self, spec: Spec, system: System) -> Package:
        if isinstance(spec, PipSpec):
            return self._with_binaries(self._wheels.fetch(spec, system), system)
        return self._conda.target(spec, system)

    def as_published(
        self, package: Package, system: System, channels: Sequence[str] = ()
    ) -> Package:
        """A conda archive gets the dependencies that its channel gives it, if it is published."""
        if package.is_archive and package.is_conda and package.metadata.build:
            return self._conda.as_published(package, system, channels)
        return package

    def releases(self, spec: Spec, system: System, *, every_build: bool) -> Sequence[Spec]:
        """What to try of a range: conda's builds by their ABI, or each minor's newest wheel."""
        if isinstance(spec, PipSpec):
            return [spec] if spec.pinned else self._wheels.newest_of_each_minor(spec, system)
        if spec.pinned and not every_build:
            return [spec]
        builds = CondaBuilds(self._registry, self._conda, system, spec.channel)
        return builds.one_of_each_abi(spec, every_build=every_build)

    def resolve(self, request: ResolveRequest) -> Resolution:
        if reason := why_unsuited(self._registry, request.target, request.system):
            raise ResolveError(reason)
        _check_extras(request)
        request = self._patched(request)
        pip_specs = [spec for spec in request.specs if isinstance(spec, PipSpec)]
        wheels = in_parallel(lambda spec: self._wheels.fetch(spec, request.system), pip_specs)
        present = [request.target, *request.given, *wheels]
        present += self._conda_packages(request, wheels)
        depends = WheelDependencies(
            self._registry, self._wheels, request.system, present, request.oldest
        )
        for spec, wheel in zip(pip_specs, wheels, strict=True):
            depends.bring(wheel, spec.requirement.extras)
        for package in request.declaring(EcosystemName.PIP):
            depends.bring(package, request.extras if package is request.target else ())
        remarks = (*depends.remarks, *_hints(self._registry, request, depends.present))
        return Resolution((*depends.present[1:], *depends.left_out()), remarks)

    def python_for(self, request: ResolveRequest, beside: Sequence[Package]) -> Path:
        """Creates an environment with the target's frameworks, and returns its python.

        The probe lays the target over that environment.
        """
        request = self._patched(request)
        target, system = request.target, request.system
        frameworks = environments.frameworks_among(self._registry, [target, *beside])
        if not frameworks or not all(each.is_archive for each in frameworks):
            hint = "name a package of it with --against, or pass --python"
            titles = " or ".join(each.title for each in self._registry.frameworks)
            raise UsageError(f"{target.label} brings no {titles} to load it with; {hint}")
        if (system.platform, system.machine) != this_machine(self._registry):
            raise UsageError(f"{target.label} is for {system}, and can't be loaded here")
        if frameworks[0].is_wheel:
            return self._pythons.get(
                tuple(each.source for each in frameworks),
                lambda: environments.wheel_environment(frameworks, system, self._conda, self.store),
            )
        records = self._conda_depends(request, ()).solve(request.declaring(EcosystemName.CONDA))
        in_hand = [*request.given, *[target] * (target is frameworks[0])]
        archives = [package for package in in_hand if package.is_archive and package.is_conda]
        return self._pythons.get(
            (*records, *(package.source for package in archives)),
            lambda: environments.conda_environment(records, archives, self._conda, self.store),
        )

    @property
    def _conda(self) -> Conda:
        """The conda source, made on first use so that a broken .condarc can't block wheels."""
        return self._conda_memo.get(None, lambda: Conda(self._channels, self.store))

    def _with_binaries(self, wheel: Package, system: System) -> Package:
        """On some systems, a framework's wheel is empty and requires another that has the files."""
        if wheel.binaries or not self._registry.is_framework(wheel.metadata.name):
            return wheel
        specs = (s for s in requirements(wheel, (), system) if self._registry.is_framework(s.name))
        return next((self._wheels.fetch(spec, system) for spec in specs), wheel)

    def _patched(self, request: ResolveRequest) -> ResolveRequest:
        if not request.declared:
            return request
        given = (self.as_published(p, request.system, request.channels) for p in request.given)
        return replace(request, given=tuple(given))

    def _conda_packages(self, request: ResolveRequest, wheels: Sequence[Package]) -> list[Package]:
        declaring = request.declaring(EcosystemName.CONDA)
        if not declaring and not any(isinstance(spec, CondaSpec) for spec in request.specs):
            return []
        depends = self._conda_depends(request, wheels)
        return depends.read(depends.solve(declaring), declaring)

    def _conda_depends(
        self, request: ResolveRequest, wheels: Sequence[Package]
    ) -> CondaDependencies:
        specs = [spec for spec in request.specs if isinstance(spec, CondaSpec)]
        return CondaDependencies(
            registry=self._registry,
            conda=self._conda,
            system=request.system,
            target=request.target,
            given=(*request.given, *wheels),
            specs=[*specs, *self._python_halves(request, specs)],
            channels=request.channels,
            oldest=request.oldest,
            extras=request.extras,
        )

    def _python_halves(
        self, request: ResolveRequest, specs: Sequence[CondaSpec]
    ) -> Iterator[CondaSpec]:
        """The Python package that goes with C++ libraries that were given alone.

        It is wanted only if the target links a library of that package, and a channel has it.
        """
        needed = {name for b in request.target.binaries.values() for name in b.dynamic.needed}
        named = [*needs.provided_names([request.target, *request.given]), *(s.name for s in specs)]
        for part in (package.metadata for package in request.given if request.declared):
            framework = needs.framework_of(self._registry, part.name) if part.is_conda else None
            if framework is None or any(map(framework.owns_package, named)):
                continue
            homes = map(framework.package_of, filter(framework.owns_library, needed))
            for name in set(filter(framework.owns_package, homes)):
                stated = (conda_spec(each.text) for each in part.depends if each.name == name)
                spec = next(stated, CondaSpec(name, f" =={part.version}"))
                if self._conda.search(spec, request.system, channels=request.channels):
                    yield spec


def _check_extras(request: ResolveRequest) -> None:
    offered = {d.extra for d in request.target.metadata.depends if d.extra}
    for extra in request.extras:
        # pip normalises the names of extras, and conda doesn't.
        if (extra if request.target.is_conda else pip_name(extra)) not in offered:
            others = f"it has {', '.join(sorted(offered))}" if offered else "it has none"
            raise UsageError(f"{request.target.label} has no extra {extra!r}; {others}")


def _hints(registry: Registry, request: ResolveRequest, present: Sequence[Package]) -> list[str]:
    if request.declared and request.target.metadata.ecosystem is EcosystemName.NONE:
        return ["it has no metadata, and so no dependencies to resolve"]
    parts = frameworks_of(registry, (each.metadata for each in present if each.binaries))
    given = [*needs.frameworks_in(registry, present), *parts]
    absent = (each for each in registry.frameworks if request.declared and each not in given)
    return list(filter(None, (_why_not_fetched(each, request.target) for each in absent)))


def _why_not_fetched(framework: Framework, target: Package) -> str | None:
    pins = [each for each in target.metadata.depends if framework.owns_part(each.name)]
    if extra := next((pin.extra for pin in pins if pin.extra), None):
        return f"it asks for {framework.title} only in an extra; pass --extra {extra}"
    needed = {name for binary in target.binaries.values() for name in binary.dynamic.needed}
    lacking = needed - {binary.dynamic.soname for binary in target.binaries.values()}
    if pins or not any(map(framework.owns_library, lacking)):
        return None
    name = framework.package_name(target.metadata.ecosystem)
    spec = f"conda-forge::{name}" if target.is_conda else name
    return f"it doesn't require {framework.title}, so none was fetched; pass --against {spec}"
