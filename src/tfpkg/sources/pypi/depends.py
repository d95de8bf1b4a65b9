"""The wheels that a wheel's libraries depend on.

Wheels bundle nearly all that they link, and old TensorFlows require projects that have no wheel,
so a full solve would be both wasteful and often impossible. Requirements are followed on demand.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import partial

from packaging.requirements import Requirement

from tfpkg.auditing.base import Registry
from tfpkg.core.concurrency import in_parallel
from tfpkg.ecosystems.wheel.metadata import depends_on
from tfpkg.model.package import EcosystemName, Metadata, Package
from tfpkg.sources import needs
from tfpkg.sources.errors import UnsolvableError
from tfpkg.sources.pypi import Wheels
from tfpkg.sources.specs import PipSpec, pip_name
from tfpkg.sources.system import System

_EXTRAS_AND_URL = re.compile(r"[\w.-]+\s*(\[[^]]*\])?\s*(@\s*\S+)?")


def requirements(package: Package, extras: Collection[str], system: System) -> list[PipSpec]:
    """The package's requirements with these extras, merged into one spec for each project.

    Markers are evaluated for `system`, where pip would use the running Python.
    """
    asked = {None, *map(pip_name, extras)}
    merged: dict[str, Requirement] = {}
    for dependency in depends_on(package.metadata, system.python, system.wheel_platforms):
        match = _EXTRAS_AND_URL.match(dependency.text.strip())
        if match and dependency.extra in asked:
            found = Requirement(match[0].rstrip("; ") + dependency.constraint)
            first = merged.setdefault(dependency.name, found)
            first.specifier &= found.specifier
            first.extras |= found.extras
    return [PipSpec(requirement) for requirement in merged.values()]


@dataclass
class WheelDependencies:
    registry: Registry
    wheels: Wheels
    system: System
    present: list[Package]
    """The target and the others that are present, which win over any requirement. It grows."""
    oldest: bool = False
    remarks: list[str] = field(default_factory=list)
    _followed: list[tuple[Package, frozenset[str]]] = field(default_factory=list)
    _unavailable: set[str] = field(default_factory=set)
    _held_back: list[PipSpec] = field(default_factory=list)
    """What the frameworks beside the target require. Most is of no use to it, and some is huge."""

    def bring(self, package: Package, extras: Collection[str] = ()) -> None:
        """Adds what `package` can't do without, and then more only while a library is lacking."""
        candidates = self._bring_essentials(package, frozenset(extras))
        while not self._is_framework_beside(package) and (batch := self._next(package, candidates)):
            fetched = zip(batch, in_parallel(self._if_available, batch), strict=True)
            found = [(wheel, spec.requirement.extras) for spec, wheel in fetched if wheel]
            self.present += [wheel for wheel, _ in found]
            for wheel, its_extras in found:
                if any(spec.name == wheel.metadata.name for spec in self._held_back):
                    self._held_back += requirements(wheel, its_extras, self.system)
                else:
                    candidates += self._bring_essentials(wheel, frozenset(its_extras))

    def left_out(self) -> list[Package]:
        """An empty stand-in for each requirement that didn't have to be downloaded.

        A framework that lacks libraries gets none for its requirements, which must hold them.
        """
        frameworks = filter(self._is_framework_beside, self.present)
        incomplete = [
            p for p in frameworks if needs.lacking_libraries(self.registry, p, self.present)
        ]
        complete = (p for p, _ in self._followed if not any(p is each for each in incomplete))
        required = (d.name for p in complete for d in p.metadata.depends if not d.optional)
        names = (spec.name for spec in self._absent(PipSpec(Requirement(n)) for n in required))
        return [needs.left_out(_stand_in(name)) for name in names]

    def _next(self, package: Package, candidates: list[PipSpec]) -> list[PipSpec]:
        """The requirements that are likeliest to hold a library that the package still lacks."""
        lacking = needs.lacking_libraries(self.registry, package, self.present)
        if not lacking:
            return []
        own, held_back = self._absent(candidates), self._absent(self._held_back)
        named = [s for s in (*own, *held_back) if needs.is_named_after(_stand_in(s.name), lacking)]
        if named or own:
            return self._absent(named or own)
        frameworks = filter(self._is_framework_beside, self.present)
        shared = (n for p in frameworks for b in p.binaries.values() for n in b.dynamic.needed)
        # One with extras, such as cuda-toolkit[cudart], is small and leads to more telling names.
        bundles = [spec for spec in held_back if spec.requirement.extras]
        return [] if lacking.isdisjoint(shared) else bundles or held_back

    def _bring_essentials(self, package: Package, extras: frozenset[str]) -> list[PipSpec]:
        """Fetches the frameworks, the extras asked for, and the wheels that an RPATH names.

        Returns the package's other requirements.
        """
        if any(package is seen and extras == asked for seen, asked in self._followed):
            return []
        self._followed.append((package, extras))
        plain = {spec.name for spec in requirements(package, (), self.system)}
        folders = needs.searched_folders(package)
        is_framework = self._is_framework_beside(package)
        others = []
        for spec in requirements(package, extras, self.system):
            if spec.name == package.metadata.name:
                others += self._bring_essentials(package, frozenset(spec.requirement.extras))
            elif spec.name not in plain or self.registry.is_framework(spec.name):
                self._add(spec)
            elif is_framework:
                self._held_back.append(spec)
            elif _named_in(self.registry, spec, folders):
                self._add(spec)
            else:
                others.append(spec)
        return others

    def _is_framework_beside(self, package: Package) -> bool:
        return package is not self.present[0] and self.registry.is_framework(package.metadata.name)

    def _add(self, spec: PipSpec) -> None:
        if not self._absent([spec]):
            return
        if self.registry.is_framework(spec.name):
            wheel: Package | None = self.wheels.fetch(spec, self.system, oldest=self.oldest)
        else:
            wheel = self._if_available(spec)
        if wheel:
            self.present.append(wheel)
            self.bring(wheel, spec.requirement.extras)

    def _if_available(self, spec: PipSpec) -> Package | None:
        try:
            return self.wheels.fetch(spec, self.system)
        except UnsolvableError as error:
            self._unavailable.add(spec.name)
            self.remarks.append(f"a dependency was left out: {error}")
            return None

    def _absent(self, specs: Iterable[PipSpec]) -> list[PipSpec]:
        settled = set(map(pip_name, needs.provided_names(self.present))) | self._unavailable
        absent = {spec.name: spec for spec in specs if spec.name not in settled}
        is_stood_in_for = partial(needs.is_stood_in_for, self.registry, packages=self.present)
        return [spec for name, spec in absent.items() if not is_stood_in_for(name)]


def _stand_in(name: str) -> Metadata:
    return Metadata(ecosystem=EcosystemName.PIP, name=name)


def _named_in(registry: Registry, spec: PipSpec, folders: Collection[str]) -> bool:
    """Whether the wheel seems to install one of `folders`, which come from RPATHs.

    For example, nvidia-cudnn-cu12 fills nvidia/, from which its library is opened without being
    NEEDED.
    """
    vendor = spec.name.partition("-")[0]
    return spec.name.replace("-", "_") in folders or (
        vendor in folders and not registry.is_framework(vendor)
    )
