"""Finds the optional parts of a package: the binaries that it is meant to work without.

A part is judged like any other binary once what it needs is given. Until then, only that need is
excused. So an op library that doesn't fit the framework is an error, optional or not.
"""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from tfpkg.auditing import evidence
from tfpkg.auditing.base import Audit, LinkedBinary, OptionalPart
from tfpkg.auditing.package_view import PackageView
from tfpkg.auditing.plugin_hosts import PluginHosts
from tfpkg.auditing.prepared import PreparedLibraries
from tfpkg.core.text import some
from tfpkg.model.binary import Role
from tfpkg.model.gpu import DRIVER_LIBRARIES
from tfpkg.model.link import Link, Missing, Undefined
from tfpkg.model.package import Dependency

_Excuse = tuple[OptionalPart, list[Missing]]


class OptionalParts:
    def __init__(self, audit: Audit) -> None:
        self._audit, self._prefix, self._framework = audit, audit.prefix, audit.framework
        self._package, self._hosts = PackageView(audit), PluginHosts(audit)
        self._prepared = PreparedLibraries(audit)

    def judge(self, linked: LinkedBinary) -> LinkedBinary:
        """The binary as it is meant to be loaded, with its `optional` set if it is such a part."""
        if linked.link.loads or self._audit.package.is_bare_library:
            return linked
        if self._is_leftover_test(linked):
            is_program = linked.binary.is_executable
            what = "runs a leftover test" if is_program else "loads a leftover test library"
            part = OptionalPart(kind="test", reason=f"nothing {what}")
            return replace(linked, link=_all_unknown(linked.link), optional=part)
        linked = replace(linked, opened_first=self._prepared.opened_before(linked))
        hosts = (*self._back_end_libraries(linked), *linked.opened_first)
        lacking = frozenset[str]()
        if hosts:
            linked = self._link_again(linked, hosts, lacking)
        if excuse := self._excuse(linked):
            lacking = frozenset(need.name for need in excuse[1])
            linked = replace(self._link_again(linked, hosts, lacking), optional=excuse[0])
        if self._prepared.may_be_launched(linked):
            reason = "its package sets a library path before it starts programs; run it to check it"
            part = OptionalPart(kind="launched", reason=reason)
            return replace(linked, link=_all_unknown(linked.link), optional=part)
        if opener := self._hosts.program_with_opener(linked):
            hosts = (*hosts, opener)
            linked = self._link_again(linked, hosts, lacking)
        if not (symbols := self._hosts.host_symbols(linked)):
            return linked
        named = self._hosts.named_hosts(linked, symbols)
        programs = self._hosts.programs_defining(symbols, named)
        if opener or programs or any(map(self._package.files_of, named)):
            return self._link_again(linked, (*hosts, *programs), lacking)
        is_add_on = self._hosts.is_add_on(linked)
        if named or is_add_on or evidence.has_plugin_entry(linked.binary.dynamic):
            part = self._part("plug-in", "a plug-in is checked only with its host program", named)
            return replace(linked, link=_with_unknown(linked.link, symbols), optional=part)
        return linked

    def _excuse(self, linked: LinkedBinary) -> _Excuse | None:
        if not (needs := self._lacks(linked)):
            return None
        kinds = self._as_back_end, self._as_alternative, self._as_add_on
        return next(filter(None, (kind(linked, needs) for kind in kinds)), None)

    def _as_back_end(self, linked: LinkedBinary, needs: list[Missing]) -> _Excuse | None:
        """A back end lacks a library that an extra or a `constrains` entry would bring."""
        absent = [
            each for each in self._package.optional_dependencies(linked) if not self._is_given(each)
        ]
        named = [each for each in absent if any(self._supplies(linked, each, n) for n in needs)]
        traced = [n for n in needs if any(self._supplies(linked, each, n) for each in named)]
        is_op = self._serves_framework(linked)
        # conda installs into the folder that the search goes through, so there a name is enough.
        is_conda_library = self._audit.owner_of(linked).is_conda and not is_op
        is_settled = is_conda_library and bool(traced)
        if is_conda_library and not traced:
            # A conda package may hold any library, as ffmpeg holds libavcodec.
            traced = [n for n in needs if n in linked.link.missing and self._is_within_reach(n)]
            named = [each for each in absent if not self._is_accounted_for(each)]
        if not traced or not named or not (is_settled or self._does_without(linked, traced)):
            return None
        part = self._part(
            "back-end", "an optional back end is checked only with its dependency", named
        )
        # A back end's other libraries come with it, as libavutil does with libavcodec.
        return part, traced if is_op else needs

    def _as_alternative(self, linked: LinkedBinary, lacking: list[Missing]) -> _Excuse | None:
        """Alternatives do the same work, each with another library or another version of one."""
        needs = [n for n in lacking if not self._framework.owns_library(n.file_name)]
        ours = set(linked.binary.dynamic.needed)
        # An extension is often named after the library that it wraps.
        libraries = (k.path for k in self._package.kin(linked) if k.role is not Role.EXTENSION)
        shipped = {evidence.library_word(posixpath.basename(path)) for path in libraries}
        families = {evidence.library_word(need.file_name) for need in needs} - shipped
        others = [
            other
            for other in (self._package.kin(linked) if families else ())
            if families & set(map(evidence.library_word, set(other.binary.dynamic.needed) - ours))
            and evidence.are_builds_of_one_source(linked, other)
        ]
        # What they all need is no matter of choice.
        own = [n for n in needs if not all(_lacks_too(other.link, n) for other in others)]
        statement = "an alternative for one version of a library is checked only with that version"
        if not own and not self._serves_framework(linked):
            own = [need for need in needs if self._has_fallback(linked, need)]
            statement = "an alternative to a binary that loads is checked only with its library"
        if not own:
            return None
        return OptionalPart(
            kind="alternative", reason=f"{statement}; pass that with --against"
        ), own

    def _as_add_on(self, linked: LinkedBinary, lacking: list[Missing]) -> _Excuse | None:
        """A wheel's libfoo_sox.so, which is loaded on demand, needs the machine's own libsox.

        A conda package could depend on that library, so it has no such excuse.
        """
        name = posixpath.basename(linked.path).partition(".")[0]
        base, _, addition = name.rpartition("_")
        needs = [n for n in lacking if evidence.is_library_of(addition, n.file_name)]
        if not needs or self._audit.owner_of(linked).is_conda:
            return None
        if not self._prepared.is_loaded_on_demand(linked):
            return None
        is_frameworks = self._audit.registry.is_framework_library
        if any(
            is_frameworks(n.file_name) or self._framework.accelerator_of(n.file_name) for n in needs
        ):
            return None
        if not any(
            other.path.startswith(posixpath.join(posixpath.dirname(linked.path), f"{base}."))
            and not any(_lacks_too(other.link, need) for need in needs)
            for other in self._package.kin(linked)
        ):
            return None
        statement = f"an optional back end is checked only with its library ({addition})"
        return self._part("back-end", statement, ()), needs

    def _has_fallback(self, linked: LinkedBinary, need: Missing) -> bool:
        """Whether it is named for this library, and another binary does its work without one."""
        return evidence.is_named_for(linked, need.file_name) and any(
            other.link.loads and evidence.offer_one_interface(linked, other)
            for other in self._package.kin(linked)
        )

    def _is_leftover_test(self, linked: LinkedBinary) -> bool:
        installation = self._audit.installation
        if linked.role is Role.EXECUTABLE and installation and linked.link.loads is False:
            is_own = installation.holds(linked.link.location)
            return is_own and evidence.is_named_as_test(posixpath.basename(linked.path))
        if linked.role is not Role.LIBRARY or not self._package.is_root(linked):
            return False
        dynamic = linked.binary.dynamic
        if evidence.calls_test_runner(dynamic):
            return True
        uses_framework = any(map(self._framework.owns_symbol, dynamic.imported))
        inside = linked.link.location.removeprefix(f"{self._prefix.site_packages}/")
        # The top folder is named after the package, and says nothing of this file.
        is_named = inside != linked.link.location and evidence.is_named_as_test(
            inside.partition("/")[2]
        )
        return is_named and not uses_framework and linked.link.loads is False

    def _back_end_libraries(self, linked: LinkedBinary) -> tuple[str, ...]:
        """The missing libraries that a given extra has. Importing that wheel loads them."""
        if self._audit.owner_of(linked).is_conda or self._serves_framework(linked):
            return ()
        wanted = {need.file_name for need in _unfound(linked.link)}
        extras = self._package.optional_dependencies(linked) if wanted else ()
        files = (location for each in extras for location in self._package.files_of(each))
        return tuple(at for at in files if posixpath.basename(at) in wanted)

    def _link_again(
        self, linked: LinkedBinary, hosts: tuple[str, ...], lacking: frozenset[str]
    ) -> LinkedBinary:
        audit, usual = self._audit, linked.runtime.conditions
        conditions = replace(usual, hosts=hosts, lacking=lacking | usual.lacking)
        linker = audit.platform.linker(
            self._prefix, self._framework, audit.installation, conditions
        )
        return replace(linked, link=linker.link(linked.link.location, linked.binary))

    def _part(self, kind: str, statement: str, suppliers: Sequence[Dependency]) -> OptionalPart:
        names = f" ({some(each.name for each in suppliers)})" if suppliers else ""
        advice = "pass that with --against"
        # Several extras may require it. The one that is named after it brings the least else.
        extras = sorted((each.extra != each.name, each.extra) for each in suppliers if each.extra)
        if self._audit.package.installed:
            advice = "install that"
        elif extras:
            advice = f"pass --extra {extras[0][1]}, or --against"
        elif suppliers and not self._audit.conditions.resolved:
            advice = "pass --resolve, or --against"
        reason = f"{statement}{names}; {advice}"
        return OptionalPart(kind=kind, reason=reason, suppliers=tuple(suppliers))

    def _lacks(self, linked: LinkedBinary) -> list[Missing]:
        """The needed libraries that are nowhere. One that is merely out of reach is a fault."""
        return [
            need
            for need in _unfound(linked.link)
            if ("/" not in need.name or self._audit.platform.is_anchored(need.name))
            and need.name not in DRIVER_LIBRARIES
            and not need.search.rejected
            and need.file_name not in self._present
            and not self._is_needed_by_framework(need)
            and not self._audit.platform.is_python_library(need.file_name)
            and not (self._audit.installation and self._framework.owns_library(need.file_name))
        ]

    def _is_needed_by_framework(self, need: Missing) -> bool:
        return self._framework.owns_library(posixpath.basename(need.needed_by))

    def _supplies(self, linked: LinkedBinary, dependency: Dependency, need: Missing) -> bool:
        """Whether the library, a searched folder or the binary's own has the dependency's name."""
        for framework in self._audit.registry.frameworks:
            signs = framework.owns_library(need.file_name), framework.owns_part(dependency.name)
            if any(signs):
                return all(signs)
        site = f"{self._prefix.site_packages}/"
        if self._is_in_folder_for(linked, dependency):
            return True
        folders = [f for f in map(posixpath.normpath, need.tried) if f.startswith(site)]
        tops = {folder.removeprefix(site).partition("/")[0] for folder in folders}
        clues = {evidence.library_word(top) for top in tops if not self._prefix.is_dir(site + top)}
        clues.add(evidence.library_word(need.file_name))
        return evidence.is_named_after(dependency, clues - self._package.own_words(linked))

    def _is_in_folder_for(self, linked: LinkedBinary, dependency: Dependency) -> bool:
        """Whether it lies in a folder such as vendors/acme/, and the dependency is demo-sdk-acme.

        Only what a companion's name adds to the package's own counts, since folders have common
        names such as "python".
        """
        own, theirs = (
            evidence.words(self._audit.owner_of(linked).name),
            evidence.words(dependency.name),
        )
        if not own or theirs[: len(own)] != own or self._serves_framework(linked):
            return False
        folders = posixpath.dirname(linked.path).rpartition("site-packages/")[2].partition("/")[2]
        return not set(evidence.words(folders)).isdisjoint(theirs[len(own) :])

    def _is_accounted_for(self, dependency: Dependency) -> bool:
        """Whether the dependency is known to be declared for the sake of some other library."""
        return self._audit.registry.is_framework_part(dependency.name) or any(
            self._supplies(linked, dependency, need)
            for linked in self._audit.binaries
            for need in _unfound(linked.link)
        )

    def _is_within_reach(self, need: Missing) -> bool:
        return f"{self._prefix.root}/lib" in map(posixpath.normpath, need.tried)

    def _does_without(self, linked: LinkedBinary, needs: Sequence[Missing]) -> bool:
        """Whether the package has a use without these libraries: a binary that needs none."""
        return any(
            self._package.is_root(other)
            and not self._is_leftover_test(other)
            and not any(_lacks_too(other.link, need) for need in needs)
            for other in self._package.kin(linked)
        )

    def _is_given(self, dependency: Dependency) -> bool:
        if self._framework.owns_part(dependency.name) and self._audit.installation:
            return True
        return self._prefix.provides(dependency.name)

    def _serves_framework(self, linked: LinkedBinary) -> bool:
        return linked.link.libraries[0].location in self._loaded_by_framework

    @cached_property
    def _loaded_by_framework(self) -> set[str]:
        return {
            library.location
            for linked in self._audit.binaries
            if linked.role is Role.PLUGIN or self._framework.registrations(linked.binary)
            for library in linked.link.libraries
        }

    @cached_property
    def _present(self) -> set[str]:
        paths = (path for package in self._prefix.packages for path in package.files)
        libraries = (path for path in paths if ".so" in path or path.endswith(".dylib"))
        return {posixpath.basename(path) for path in libraries if "/include/" not in path}


def _unfound(link: Link) -> list[Missing]:
    """The libraries that weren't found, also those that a package which wasn't given may have."""
    if not link.missing:
        return list(link.unknown_libraries)
    return [need for library in link.libraries if library.faults for need in library.absent]


def _lacks_too(link: Link, need: Missing) -> bool:
    return any(need.name == other.name for other in _unfound(link))


def _all_unknown(link: Link) -> Link:
    unknown = replace(link, missing=(), unknown_libraries=(*link.unknown_libraries, *link.missing))
    return _with_unknown(unknown, link.undefined)


def _with_unknown(link: Link, symbols: Sequence[Undefined]) -> Link:
    excused = set(symbols)
    return replace(
        link,
        undefined=tuple(symbol for symbol in link.undefined if symbol not in excused),
        unknown_symbols=(*link.unknown_symbols, *symbols),
    )
