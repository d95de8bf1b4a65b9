"""What channels and wheelhouses hold for a framework. Listing downloads no package."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path

from tfpkg.core.errors import InputError, UsageError
from tfpkg.core.text import redact
from tfpkg.ecosystems.known import ECOSYSTEMS
from tfpkg.ecosystems.wheel.metadata import depends_on
from tfpkg.frameworks.base import Framework
from tfpkg.model.package import Metadata, Package, plain_name
from tfpkg.sources.builds import (
    FrameworkBuild,
    admits_build,
    asked_names,
    can_share_python,
    frameworks_of,
)
from tfpkg.sources.conda import Conda, SolveRequest
from tfpkg.sources.conda.builds import CondaBuilds
from tfpkg.sources.conda.record import Record
from tfpkg.sources.listing import PackageRef, from_damaged, from_record, from_wheel, natural_order
from tfpkg.sources.local import survey
from tfpkg.sources.needs import left_out
from tfpkg.sources.specs import Pattern, parse_pattern
from tfpkg.sources.store import Store
from tfpkg.sources.system import System, choose_system, share_a_machine


class Catalog:
    def __init__(
        self, sources: Sequence[str], store: Store, system: System, channels: Sequence[str] = ()
    ) -> None:
        """A source is a conda channel's name, URL or folder, or a folder of wheels.

        `channels` supply only frameworks and dependencies.
        """
        self._store, self._registry, self.system = store, store.registry, system
        self._channels: list[str] = []
        self._wheel_paths: list[Path] = []
        for source in dict.fromkeys(sources):
            self._add(source)
        self._all_channels = [*self._channels, *channels]
        self._admitted = lru_cache(maxsize=1024)(self._find_admitted)

    def packages(
        self, match: Sequence[str] = (), frameworks: Sequence[Framework] = ()
    ) -> Iterator[PackageRef]:
        """The packages that depend on or constrain a framework, and are no part of one.

        Every wheel with a library is among them, since only reading it shows what it links. So is
        any package whose metadata is damaged. `match` keeps those that fit one of its specs, and
        `frameworks` those that use one of these.
        """
        frameworks = frameworks or self._registry.frameworks
        patterns = [parse_pattern(text) for text in match]
        for ref in (*self._channel_packages(patterns, frameworks), *self.wheels):
            metadata = ref.metadata
            if patterns and not any(pattern.matches(metadata) for pattern in patterns):
                continue
            named = frameworks_of(self._registry, metadata.depends)
            is_user = ref.lists_libraries or any(each in frameworks for each in named)
            if ref.error or (is_user and not self._registry.is_framework_part(metadata.name)):
                yield ref

    def admitted_builds(self, ref: PackageRef) -> list[FrameworkBuild]:
        """The builds that the package's metadata admits, oldest first.

        Several routes may lead to one holder.
        """
        return [build for routes in self.admitted_by_holder(ref) for build in routes]

    def admitted_by_holder(self, ref: PackageRef) -> list[list[FrameworkBuild]]:
        return self._admitted(replace(ref.metadata, name="", version="", build=""))

    def suits(self, ref: PackageRef) -> bool:
        """Whether the package is for the machine that the channels are listed for."""
        listed = Metadata(platforms=(self.system.subdir,))
        return share_a_machine(self._registry, [ref.metadata, listed])

    def installed_with(self, package: Metadata, build: FrameworkBuild) -> list[PackageRef]:
        """The dependencies of a package and a build. For a wheel, those that the sources have.

        Raises UnsolvableError if conda's solver wouldn't install the two together.
        """
        return self._solve(package, build) if package.is_conda else self._required(package, build)

    def fetch(self, ref: PackageRef) -> Package:
        """Downloads the package if need be, and reads it. It gets the channel's dependencies."""
        if ref.error:
            raise InputError(ref.error)
        return self.conda.fetch(ref.record) if ref.record else self._store.reader.read(_path(ref))

    @cached_property
    def conda(self) -> Conda:
        return Conda(self._all_channels, self._store)

    @cached_property
    def wheels(self) -> list[PackageRef]:
        """The wheels for the known platforms. Of several with one file name, the first counts."""
        paths = {path.name: path for path in reversed(self._wheel_paths)}
        return [from_wheel(paths[name]) for name in sorted(paths) if not _is_foreign(name)]

    @property
    def foreign_wheels(self) -> list[str]:
        return [path.name for path in self._wheel_paths if _is_foreign(path.name)]

    def _add(self, source: str) -> None:
        if not os.path.lexists(source):
            if not source.strip() or source.startswith(("/", ".", "~")):
                raise InputError(f"{source}: no such folder")
            self._channels.append(source)
            return
        folder = Path(source).absolute()
        is_channel = any(folder.glob("*/repodata.json"))
        contents = survey(folder) if not is_channel and any(folder.glob("*")) else None
        archives = contents.archives if contents else []
        wheels = [path for path in archives if path.suffix == ".whl"]
        if is_channel:
            self._channels.append(os.path.abspath(folder))
            wheels = sorted(folder.glob("*.whl"))
        elif (folder / "repodata.json").exists():
            hint = "give the channel itself, and choose a subdir with --platform"
            raise UsageError(f"{source} is a channel's subdir; {hint}")
        elif len(wheels) < len(archives):
            hint = "put them in a subdir such as linux-64, and run `python -m conda_index` on it"
            raise InputError(f"{source} has conda packages but no index; {hint}")
        elif not wheels:
            raise InputError(f"{redact(source)} is neither a conda channel nor a folder of wheels")
        self._wheel_paths += wheels

    def _channel_packages(
        self, patterns: Sequence[Pattern], frameworks: Sequence[Framework]
    ) -> Iterator[PackageRef]:
        def is_wanted(name: str) -> bool:
            return not patterns or any(fnmatchcase(plain_name(name), p.name) for p in patterns)

        def is_framework(name: str) -> bool:
            return any(framework.owns_part(name) for framework in frameworks)

        seen = set()
        for channel in self._channels:
            for found in self.conda.dependents(channel, self.system, is_framework, is_wanted):
                ref = from_record(found) if isinstance(found, Record) else from_damaged(found)
                if (ref.subdir, ref.file_name) not in seen:
                    seen.add((ref.subdir, ref.file_name))
                    yield ref

    def _solve(self, package: Metadata, build: FrameworkBuild) -> list[PackageRef]:
        declared = [d for d in package.depends if not d.extra and not d.name.startswith("__")]
        pins = (f"{member.name} =={member.version} {member.build}" for member in build.members)
        request = SolveRequest(
            depends=(*(d.text for d in declared if not d.optional), *pins),
            constrains=tuple(d.text for d in declared if d.optional),
            subject=f"its dependencies beside {build.members[0].label} {build.members[0].build}",
        )
        members = [left_out(each) for each in (package, *build.members)]
        system = choose_system(members, platform=self.system.subdir, registry=self._registry)
        system = replace(system, release=None)
        return list(map(from_record, self.conda.solve_afresh(request, system)))

    def _required(self, package: Metadata, build: FrameworkBuild) -> list[PackageRef]:
        """The newest wheel that meets each requirement, at any depth."""
        satisfies = ECOSYSTEMS[package.ecosystem].satisfies
        chosen: dict[str, PackageRef] = {}
        python, tags = build.holder.metadata.python, build.holder.metadata.platforms
        pending = [*package.depends, *build.holder.metadata.depends]
        for wanted in pending:
            if (
                wanted.optional
                or wanted.name in chosen
                or build.framework.owns_package(wanted.name)
            ):
                continue
            for ref in reversed(self._wheels_by_name.get(wanted.name, ())):
                fits = can_share_python(self._registry, [package, ref.metadata, *build.members])
                if fits and satisfies(ref.metadata, wanted):
                    chosen[wanted.name] = ref
                    pending += depends_on(ref.metadata, python, tags)
                    break
        return list(chosen.values())

    def _find_admitted(self, package: Metadata) -> list[list[FrameworkBuild]]:
        builds = self._wheel_builds
        if package.is_conda:
            names = (n for each in self._registry.frameworks for n in asked_names(each, package))
            builds = [build for name in names for build in self._conda_builds.named(name)]
        by_holder: dict[str, list[FrameworkBuild]] = {}
        for build in builds:
            if admits_build(self._registry, package, build.members):
                by_holder.setdefault(build.holder.file_name, []).append(build)
        return list(by_holder.values())

    @cached_property
    def _conda_builds(self) -> CondaBuilds:
        return CondaBuilds(self._registry, self.conda, self.system)

    @cached_property
    def _wheel_builds(self) -> list[FrameworkBuild]:
        return [
            FrameworkBuild(framework, (ref,))
            for framework in self._registry.frameworks
            for name in filter(framework.owns_package, self._wheels_by_name)
            for ref in self._wheels_by_name[name]
            if ref.lists_libraries
        ]

    @cached_property
    def _wheels_by_name(self) -> dict[str, list[PackageRef]]:
        named: dict[str, list[PackageRef]] = {}
        for ref in sorted(self.wheels, key=lambda ref: natural_order(ref.metadata.version)):
            if not ref.error:
                named.setdefault(ref.metadata.name, []).append(ref)
        return named


def _path(ref: PackageRef) -> Path:
    assert ref.path, "only a channel's package can be elsewhere"
    return ref.path


def _is_foreign(wheel: str) -> bool:
    return wheel.rpartition("-")[2].startswith(("win", "ios", "android", "pyodide"))
