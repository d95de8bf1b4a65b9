"""Looks for the program that opens a plug-in, and that supplies the symbols which it lacks."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from tfpkg.auditing import evidence
from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.auditing.package_view import PackageView
from tfpkg.cxx.abi import is_cuda_runtime
from tfpkg.ecosystems.conda.runtimes import is_runtime_package
from tfpkg.model.binary import Dynamic, Role, is_named_as_library
from tfpkg.model.link import Undefined
from tfpkg.model.package import Dependency, same_name

_NO_HOSTS = ("_", "python", "numpy", "cuda")
"""How the names start of other dependencies that are too common to hint at a host."""


class PluginHosts:
    def __init__(self, audit: Audit) -> None:
        self._audit, self._prefix, self._framework = audit, audit.prefix, audit.framework
        self._package = PackageView(audit)

    def _may_want_host(self, linked: LinkedBinary) -> bool:
        """Whether it lacks symbols, and neither another binary nor the framework loads it."""
        return (
            bool(linked.link.undefined)
            and linked.role is Role.LIBRARY
            and self._package.is_root(linked)
            and not any(map(self._framework.owns_symbol, linked.binary.dynamic.imported))
        )

    def _is_module(self, linked: LinkedBinary) -> bool:
        """Whether it is made for a program to open, and not for a linker or for Python."""
        is_linkable = linked.binary.dynamic.soname or posixpath.basename(linked.path)[:3] == "lib"
        return not is_linkable and not self._is_in_site_packages(linked)

    def is_add_on(self, linked: LinkedBinary) -> bool:
        """Whether it is a module, and a dependency hints at a host, as libpq does at PostgreSQL."""
        names = (each.name for each in self._audit.owner_of(linked).depends)
        others = (n for n in names if not is_runtime_package(n) and not n.startswith(_NO_HOSTS))
        return self._is_module(linked) and not all(map(self._framework.owns_part, others))

    def _is_in_site_packages(self, linked: LinkedBinary) -> bool:
        return linked.link.location.startswith(f"{self._prefix.site_packages}/")

    def program_with_opener(self, linked: LinkedBinary) -> str | None:
        """A host that keeps its `dlopen` and the wanted symbols in a library, as perl does.

        Only a module may itself rely on that library. Any other binary should have linked it.
        """
        if not self._may_want_host(linked) or self._is_in_site_packages(linked):
            return None
        own, is_module = linked.link.libraries[0].location, self._is_module(linked)
        wanted = [s.name for s in linked.link.undefined if is_module or s.needed_by != own]
        for program, opener in self._openers if wanted else ():
            # A few may be those of a common library, which the true host loads too.
            if sum(map(opener.defines, wanted)) >= len(wanted) / 2:
                return program
        return None

    @cached_property
    def _openers(self) -> list[tuple[str, Dynamic]]:
        """Each library that calls `dlopen` and that a program needs, after one such program."""
        binaries = [
            (self._prefix.place(package, path), binary)
            for package in self._prefix.packages
            for path, binary in package.binaries.items()
        ]
        programs = {
            soname: location
            for location, binary in reversed(binaries)
            if binary.is_executable
            for soname in binary.dynamic.needed
        }
        return [
            (programs[name], binary.dynamic)
            for location, binary in binaries
            if (name := binary.dynamic.soname or posixpath.basename(location)) in programs
            and "dlopen" in binary.dynamic.imported
        ]

    def host_symbols(self, linked: LinkedBinary) -> list[Undefined]:
        """The undefined symbols that a program which opens this library could supply."""
        if not self._may_want_host(linked):
            return []
        # The host may well have its own copy of a library that the wheel bundles, such as MPI.
        is_plugin = evidence.has_plugin_entry(linked.binary.dynamic)
        libraries = [
            each.binary.dynamic
            for each in self._package.kin(linked)
            if not each.binary.is_executable and not (is_plugin and evidence.is_bundled(each.path))
        ]
        return [
            symbol
            for symbol in linked.link.undefined
            if symbol.needed_by == linked.link.libraries[0].location
            and not is_cuda_runtime(symbol.name)
            and not any(library.defines(symbol.name) for library in libraries)
        ]

    def named_hosts(self, linked: LinkedBinary, symbols: Sequence[Undefined]) -> list[Dependency]:
        """The dependencies that most symbols are named after, as LAMMPS_NS is after lammps."""
        dynamic = linked.binary.dynamic
        if evidence.has_plugin_entry(dynamic):
            candidates = list(self._audit.owner_of(linked).depends)
        else:  # A library with a soname is made to be linked, and just lacks a -l flag.
            candidates = [] if dynamic.soname else self._package.optional_dependencies(linked)
        # The rest may come from the host's own libraries, such as MPI.
        [(word, _)] = Counter(evidence.symbol_word(each.name) for each in symbols).most_common(1)
        clues = {word} - self._package.own_words(linked)
        named = [each for each in candidates if evidence.is_named_after(each, clues)]
        return [each for each in named if same_name(each.name, word)] or named

    def programs_defining(
        self, symbols: Sequence[Undefined], named: Sequence[Dependency]
    ) -> list[str]:
        """The given hosts: any program that exports a symbol, or a library of a named package."""
        locations = [
            self._prefix.place(package, path)
            for package in self._prefix.packages
            for path, binary in package.binaries.items()
            if binary.is_executable
        ]
        files = (location for each in named for location in self._package.files_of(each))
        locations += [at for at in files if is_named_as_library(at) or "/bin/" in at]
        return [
            location
            for location in dict.fromkeys(locations)
            if (binary := self._prefix.binary(location))
            and any(binary.dynamic.defines(symbol.name) for symbol in symbols)
        ]
