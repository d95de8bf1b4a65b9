"""Links a binary where it will run: an executable by itself, and all else in Python or a JVM."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from tfpkg.auditing.base import Conditions
from tfpkg.ecosystems.conda.runtimes import is_runtime_package
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.frameworks.base import Framework, Installation
from tfpkg.model.binary import Binary
from tfpkg.model.link import Link, Loaded, Missing, Search, SearchPath, Takeover
from tfpkg.model.macho import Slice
from tfpkg.platforms.macos import tags
from tfpkg.platforms.macos.dyld import system
from tfpkg.platforms.macos.dyld.binding import Surroundings, bind
from tfpkg.platforms.macos.dyld.process import DyldProcess
from tfpkg.platforms.macos.dyld.search import (
    RPATH,
    entry_location,
    is_anchored,
    python_location,
    slice_of,
)
from tfpkg.platforms.preloads import preloads
from tfpkg.platforms.unprovided import UnprovidedDependencies


class DyldLinker:
    sees_system = False
    """The system's libraries have no files, even on a Mac."""
    library_path: tuple[str, ...] = ()
    """DYLD_LIBRARY_PATH is ignored: a package must load without it."""

    def __init__(
        self,
        prefix: Prefix,
        framework: Framework,
        installation: Installation | None,
        conditions: Conditions,
    ) -> None:
        self._prefix, self._framework, self._installation = prefix, framework, installation
        self._unknowns = _UnprovidedOnMacos(
            prefix, framework, installation, conditions.lacking, is_anchored
        )
        self.unprovided = self._unknowns.dependencies
        self._preloads = preloads(prefix, installation, conditions)
        self._unrelocated = prefix.target if conditions.building else None
        """A package whose RPATHs a conda builder has yet to rewrite."""
        self._programs: dict[str, DyldProcess] = {}

    def link(self, location: str, binary: Binary) -> Link:
        """Of a fat file's slices that will be used, this links the one that fares worst."""
        slices = filter(None, map(binary.for_machine, self._machines_for(binary)))
        links = (self._link_in(self._process_for(s, location), location, s) for s in slices)
        return min(links, key=lambda link: (link.loads is not False, link.loads is not None))

    def open_by_name(self, soname: str, caller: str) -> Search:
        return self.open_in_turn([(soname, caller)])[0][0]

    def open_in_turn(self, requests: Sequence[tuple[str, str]]) -> list[tuple[Search, Link | None]]:
        """Replays dlopens in one process. dyld tries a bare name as if it began with @rpath."""
        outcomes: list[tuple[Search, Link | None]] = []
        process = None
        for name, caller in requests:
            search, link = Search(None, ()), None
            if (user := self._prefix.binary(caller)) and user.macho:
                process = process or self._program(self._machines_for(user)[0]).fork()
                image, _ = process.load(caller, slice_of(user, process.machine) or user)
                search = process.search(name if "/" in name else RPATH + name, image)
                found = self._prefix.binary(search.found) if search.found else None
                if search.found and (binary := slice_of(found, process.machine)):
                    link = self._link_in(trial := process.fork(), search.found, binary)
                    process = process if link.loads is False else trial
            outcomes.append((search, link))
        return outcomes

    def preloaded(self, machine: str) -> list[Loaded]:
        return list(self._program(machine).images)

    def global_scope(self, machine: str) -> list[Loaded]:
        return self._program(machine).visible

    def interposed(self, location: str, machine: str) -> Takeover | None:
        """A library's calls to its own functions are bound when it is linked, so it loses none."""
        return Takeover()

    def with_observed_fault(self, link: Link, error: str) -> Link | None:
        """No Mach-O file is ever loaded for real, so no error can be about its link."""
        return None

    def _machines_for(self, binary: Binary) -> list[str]:
        """The slices that the tags promise, and that the framework and the other packages have."""
        promised = [tags.declared_machines(package.metadata) for package in self._prefix.packages]
        framework = self._framework_core[1].machines if self._framework_core else ()
        machines = list(binary.machines)
        for allowed in (promised[0], framework, *promised[1:]):
            machines = [each for each in machines if each in allowed] or machines
        return machines

    @cached_property
    def _framework_core(self) -> tuple[str, Binary] | None:
        """The framework's library that decides what processor the process runs on."""
        installation = self._installation
        for location in (installation.entry, *installation.libraries) if installation else ():
            if location and (binary := self._prefix.binary(location)):
                return location, binary
        return None

    def _process_for(self, binary: Binary, location: str) -> DyldProcess:
        if binary.is_executable:
            return self._new_process(binary.machine, location)
        return self._program(binary.machine).fork()

    def _link_in(self, process: DyldProcess, location: str, binary: Binary) -> Link:
        is_local = self._prefix.has_python and not binary.is_executable
        link = Link.of(location, self._load(process, location, binary, is_local=is_local))
        if not link.missing and (missing := self._framework_out_of_reach(link, binary)):
            return Link(location=location, libraries=link.libraries, missing=(missing,))
        return link

    def _framework_out_of_reach(self, link: Link, binary: Binary) -> Missing | None:
        """The framework, if a binary for another processor seeks its symbols by flat look-up."""
        if self._framework_core is None or binary.machine in self._framework_core[1].machines:
            return None
        wanting = (each for each in link.undefined if self._framework.owns_symbol(each.name))
        if symbol := next(wanting, None):
            name = RPATH + posixpath.basename(self._framework_core[0])
            return Missing(name, symbol.needed_by, Search(None, ()))
        return None

    def _load(
        self,
        process: DyldProcess,
        location: str,
        binary: Binary,
        *,
        is_local: bool,
        is_judged: bool = True,
    ) -> list[Loaded]:
        root, fresh = process.load(location, binary, is_local=is_local)
        surroundings = Surroundings(
            unknowns=self._unknowns,
            is_programs=lambda name: not binary.is_executable and self._is_programs(name),
            may_be_elsewhere=self._may_be_elsewhere,
            has_unseen_company=self._has_unseen_company,
            has_framework=not binary.is_executable,
        )
        for image in fresh:
            if is_judged or self._prefix.owner(image.location) is self._prefix.target:
                image.faults = bind(image, process, surroundings)
        return root.closure()

    def _program(self, machine: str) -> DyldProcess:
        """Python once it has imported the framework, or a JVM once it has loaded it."""
        if machine not in self._programs:
            process = self._programs[machine] = self._start(machine)
            entry = self._installation.entry if self._installation else None
            for preload in self._preloads:
                if binary := slice_of(self._prefix.binary(preload.location), machine):
                    # Libraries that come without the Python package are linked to, not imported.
                    is_local = bool(entry) and self._prefix.has_python and not preload.is_global
                    location, is_judged = preload.location, preload.is_judged
                    self._load(process, location, binary, is_local=is_local, is_judged=is_judged)
        return self._programs[machine]

    def _start(self, machine: str) -> DyldProcess:
        location = python_location(self._prefix) if self._prefix.has_python else None
        process = self._new_process(machine, location)
        if location and (python := slice_of(self._prefix.binary(location), machine)):
            process.main_path = process.load(location, python)[0].path
        elif location and self._prefix.is_conda:
            process.main_path = SearchPath((f"{self._prefix.root}/lib",))
        return process

    def _new_process(self, machine: str, executable: str | None) -> DyldProcess:
        return DyldProcess(
            self._prefix,
            machine,
            executable,
            is_trusted=self._is_trusted,
            path_of=self._search_path,
        )

    def _search_path(self, facts: Slice, location: str, executable: str | None) -> SearchPath:
        prefix = self._prefix
        entries = (entry_location(prefix, entry, location, executable) for entry in facts.rpaths)
        path = SearchPath(tuple(filter(None, entries)))
        if self._unrelocated is None or prefix.owner(location) is not self._unrelocated:
            return path
        # Both builders drop what lies outside the prefix, and add its lib.
        return replace(path, folders=(*filter(prefix.contains, path.folders), f"{prefix.root}/lib"))

    def _is_trusted(self, name: str) -> bool:
        if not name.startswith(RPATH):
            return False
        if self._prefix.has_python:
            return self._prefix.is_conda and system.is_python_library(name)
        return system.is_jvm_library(name)

    def _is_programs(self, symbol: str) -> bool:
        is_own = system.is_python_symbol if self._prefix.has_python else system.is_jvm_symbol
        return is_own(symbol)

    def _may_be_elsewhere(self, symbol: str) -> bool:
        """True of a C name that is neither the framework's nor Python's, and in no given binary."""
        if symbol.startswith(("_Z", "Absl")) or system.is_python_symbol(symbol):
            return False
        given = (b for package in self._prefix.packages for b in package.binaries.values())
        is_known = any(binary.dynamic.defines(symbol) for binary in given)
        return not is_known and not self._framework.owns_symbol(symbol)

    def _has_unseen_company(self, image: Loaded) -> bool:
        """Whether a flat look-up for this image may search libraries that no audit reads.

        Those are the system's beyond the runtime, what Python code opens globally, and whatever a
        dependency's modules load, since dyld hides only the module itself.
        """
        linked = (each for each in image.closure() if not self._framework.owns_library(each.name))
        trusted = (need.name for each in linked for need in each.needs.values() if not need.binary)
        package, path = self._prefix.source(image.location) or (None, "")
        if package is None or not all(map(system.is_runtime_library, trusted)):
            return True
        owner = package.owner(path)
        sources = (text for at, text in package.texts.items() if package.owner(at) is owner)
        depends = {each.name for each in (owner or package).metadata.depends}
        if not package.installed:  # Of an environment, only some packages are read.
            depends &= {each.name for each in self.unprovided}
        return not all(map(_brings_only_runtime, depends)) or any(
            "RTLD_GLOBAL" in text for text in sources
        )


def _brings_only_runtime(package: str) -> bool:
    return package in ("python", "python_abi", "__osx") or is_runtime_package(package)


class _UnprovidedOnMacos(UnprovidedDependencies):
    def may_supply(self, missing: Missing) -> bool:
        """A name such as @loader_path/x is one place, which no loaded library can stand in for."""
        is_one_place = is_anchored(missing.name) and not missing.name.startswith(RPATH)
        if is_one_place and missing.name not in self._excused:
            top = self._prefix.root if self._prefix.is_conda else self._prefix.site_packages
            if not any(at.startswith(f"{top}/") for at in self._fillable_folders(missing)):
                return False
        return super().may_supply(missing)
