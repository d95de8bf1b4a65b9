"""Links a binary where it will run: an executable by itself, and all else in Python or a JVM."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import takewhile

from tfpkg.auditing.base import Conditions
from tfpkg.ecosystems.jar import JVM_LIBRARIES
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.frameworks.base import Framework, Installation
from tfpkg.model.binary import Binary
from tfpkg.model.gpu import DRIVER_LIBRARIES
from tfpkg.model.link import Link, Loaded, Search, SearchPath, Takeover
from tfpkg.platforms.linux.loader.binding import bind_all
from tfpkg.platforms.linux.loader.hosts import Host, common_hosts, this_host
from tfpkg.platforms.linux.loader.interposition import taken_over
from tfpkg.platforms.linux.loader.messages import with_fault
from tfpkg.platforms.linux.loader.process import Process, in_lookup_order
from tfpkg.platforms.linux.loader.search import is_anchored, search_path
from tfpkg.platforms.linux.loader.system import SYSTEM_LIBRARIES, is_python_library
from tfpkg.platforms.preloads import Preload, preloads
from tfpkg.platforms.unprovided import UnprovidedDependencies


class GlibcLinker:
    def __init__(
        self,
        prefix: Prefix,
        framework: Framework,
        installation: Installation | None,
        conditions: Conditions,
    ) -> None:
        self._prefix = prefix
        self._unknowns = UnprovidedDependencies(
            prefix, framework, installation, conditions.lacking, is_anchored
        )
        self.unprovided = self._unknowns.dependencies
        self._preloads = preloads(prefix, installation, conditions)
        self._entry = installation and installation.entry and prefix.resolve(installation.entry)
        self.library_path = _library_path(conditions.variables.get("LD_LIBRARY_PATH", ""))
        self._needs_path = self.library_path if conditions.uses_library_path else ()
        self._unrelocated = prefix.target if conditions.building else None
        """A package whose RPATHs a conda builder has yet to rewrite."""
        self._pythons: dict[tuple[str, Host], Process] = {}
        self._is_conda = prefix.is_conda
        depends = {d.name for member in prefix.members for d in member.depends if not d.optional}
        self._has_driver = "__cuda" in depends
        machines = {b.machine for package in prefix.packages for b in package.binaries.values()}
        is_native = platform.system() == "Linux" and machines <= {platform.machine()}
        self.sees_system = prefix.installed and is_native
        """Whether this machine's libraries count. They say nothing of a cross-compiled prefix."""

    def link(self, location: str, binary: Binary) -> Link:
        """Links on each kind of machine whose search would differ, which is nearly always one.

        The link is that of a new processor, on a distribution where it loads if there is one.
        """
        links: dict[Host, Link] = {}
        traits: set[str] = set()
        while hosts := [h for h in self._hosts(binary.machine, traits) if h not in links]:
            for host in hosts:
                process = self._process_for(binary, host)
                links[host] = self._link_in(process, location, binary)
                traits |= process.traits
        usual = next(iter(links))
        working = (n for h, n in links.items() if h.levels == usual.levels and n.loads is not False)
        link = next(working, None)
        if link is None:
            return links[usual]
        failing = ((h.describe(traits), n) for h, n in links.items() if n.loads is False)
        return replace(link, fails_on=tuple(failing))

    def open_by_name(self, soname: str, caller: str) -> Search:
        """Replay a dlopen of a bare name by the library at `caller`."""
        binary = self._prefix.binary(caller)
        if binary is None:
            return Search(None, ())
        process = self._python(binary.machine).fork()
        library, _ = process.load(caller, binary)
        loaded = process.loaded_as(soname)
        if loaded and loaded.location:
            return Search(loaded.location, ())
        return process.search(soname, library, binary.machine, self.library_path)

    def open_in_turn(self, requests: Iterable[tuple[str, str]]) -> list[tuple[Search, Link | None]]:
        """Replays dlopens in one process. One that fails leaves nothing loaded, as in glibc."""
        outcomes: list[tuple[Search, Link | None]] = []
        process = None
        for name, caller in requests:
            search, link = Search(None, ()), None
            if user := self._prefix.binary(caller):
                process = process or self._python(user.machine).fork(self.library_path)
                library, _ = process.load(caller, user)
                loaded = process.loaded_as(name)
                if known := name if "/" in name else loaded and loaded.location:
                    search = Search(known, ())
                else:
                    search = process.search(name, library, user.machine, self.library_path)
                if search.found and (binary := self._prefix.binary(search.found)):
                    link = self._link_in(trial := process.fork(), search.found, binary)
                    process = process if link.loads is False else trial
            outcomes.append((search, link))
        return outcomes

    def preloaded(self, machine: str) -> list[Loaded]:
        """What Python holds once it has imported the framework."""
        process = self._python(machine).fork()
        roots = [process.load(p.location, binary)[0] for p, binary in self._usable(machine)]
        return list(dict.fromkeys(library for root in roots for library in root.closure()))

    def interposed(self, location: str, machine: str) -> Takeover | None:
        """The own symbols that a library on the disk loses, once the framework is imported."""
        ahead = list(self.global_scope(machine))
        preloaded = in_lookup_order(self.preloaded(machine))
        if any(library.location == location for library in preloaded):
            ahead += preloaded
        ahead = list(takewhile(lambda library: library.location != location, ahead))
        if not any(library.location == self._entry for library in ahead):
            return Takeover()
        return taken_over(location, machine, ahead)

    def global_scope(self, machine: str) -> list[Loaded]:
        return self._python(machine).global_scope

    def with_observed_fault(self, link: Link, error: str) -> Link | None:
        return with_fault(link, error, self.open_by_name, self._prefix.root)

    def _hosts(self, machine: str, traits: Collection[str] = ()) -> list[Host]:
        return [this_host()] if self.sees_system else common_hosts(machine, traits)

    def _new_process(self, host: Host) -> Process:
        return Process(self._prefix, host, self._search_path, self._is_trusted, self._needs_path)

    def _process_for(self, binary: Binary, host: Host) -> Process:
        if binary.is_executable:
            return self._new_process(host)
        return self._python(binary.machine, host).fork()

    def _link_in(self, process: Process, location: str, binary: Binary) -> Link:
        if binary.is_executable:
            location = self._prefix.resolve(location) or location
        return Link.of(location, self._load(process, location, binary))

    def _load(
        self, process: Process, location: str, binary: Binary, *, is_judged: bool = True
    ) -> list[Loaded]:
        root, fresh = process.load(location, binary)
        libraries = root.closure()
        scope = list(dict.fromkeys([*process.global_scope, *in_lookup_order(libraries)]))
        target, owner = self._prefix.target, self._prefix.owner
        judged = fresh if is_judged else [each for each in fresh if owner(each.location) is target]
        in_python = self._prefix.has_python and not binary.is_executable
        bind_all(judged, scope, self._unknowns, in_python=in_python)
        return libraries

    def _python(self, machine: str, host: Host | None = None) -> Process:
        host = host or self._hosts(machine)[0]
        if (machine, host) not in self._pythons:
            process = self._pythons[machine, host] = self._start_python(machine, host)
            for preload, binary in self._usable(machine):
                libraries = self._load(
                    process, preload.location, binary, is_judged=preload.is_judged
                )
                process.global_scope += in_lookup_order(libraries) if preload.is_global else ()
        return self._pythons[machine, host]

    def _usable(self, machine: str) -> Iterable[tuple[Preload, Binary]]:
        for preload in self._preloads:
            binary = self._prefix.binary(preload.location)
            if binary and binary.machine == machine:
                yield preload, binary

    def _start_python(self, machine: str, host: Host) -> Process:
        process = self._new_process(host)
        if not self._prefix.has_python:
            process.global_scope = [process.trust("libc.so.6"), process.trust("libjvm.so")]
            return process
        location = self._prefix.resolve(f"{self._prefix.root}/bin/python")
        python = self._prefix.binary(location) if location else None
        if location and python and python.machine == machine:
            main, _ = process.load(location, python)
            process.main_path, process.global_scope = main.path, main.closure()
            return process
        if self._is_conda:
            process.main_path = SearchPath((f"{self._prefix.root}/lib",))
        # This machine's libpthread may be a stub, whose symbols only its own libc shows.
        found = process.search("libc.so.6", Loaded("python"), machine).found
        if self.sees_system and found and (libc := self._prefix.binary(found)):
            process.global_scope = process.load(found, libc)[0].closure()
        else:
            process.global_scope = [process.trust("libc.so.6")]
        return process

    def _search_path(self, binary: Binary, location: str, host: Host) -> SearchPath:
        path = search_path(self._prefix, binary, location, host)
        if self._unrelocated is None or self._prefix.owner(location) is not self._unrelocated:
            return path
        # Both builders drop what lies outside the prefix, add its lib, and write an RPATH.
        return SearchPath(
            (*filter(self._prefix.contains, path.folders), f"{self._prefix.root}/lib")
        )

    def _is_trusted(self, soname: str) -> bool:
        if soname in DRIVER_LIBRARIES:
            return self._has_driver
        if not self._prefix.has_python:
            return soname in SYSTEM_LIBRARIES or soname.removesuffix(".so") in JVM_LIBRARIES
        if self.sees_system:
            return False
        return soname in SYSTEM_LIBRARIES or (self._is_conda and is_python_library(soname))


def _library_path(value: str) -> tuple[str, ...]:
    """The folders of LD_LIBRARY_PATH. glibc takes an empty entry for the working folder."""
    return tuple(dict.fromkeys(map(os.path.abspath, re.split("[:;]", value)))) if value else ()
