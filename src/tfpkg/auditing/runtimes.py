"""Works out which platform and which framework each binary of a target is judged with."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from dataclasses import replace

from tfpkg.auditing.base import Conditions, LinkedBinary, Registry, Runtime
from tfpkg.auditing.rules.jars import loaded_in_turn
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.frameworks.base import Framework
from tfpkg.model.binary import Binary
from tfpkg.model.link import Link


class Runtimes:
    """The processes that a target's binaries are loaded into. Nearly always there is only one."""

    def __init__(self, registry: Registry, prefix: Prefix, conditions: Conditions) -> None:
        self._registry, self._prefix, self._conditions = registry, prefix, conditions
        self._installations = {each: each.find(prefix) for each in registry.frameworks}
        self._known: dict[tuple[str, tuple[Framework, ...]], Runtime] = {}
        self._users = {each: self._users_of(each) for each in registry.frameworks}
        self._by_owner = {each: set(map(self._owner, paths)) for each, paths in self._users.items()}
        self._leader = min(registry.frameworks, key=self._rank)

    @property
    def leading(self) -> Runtime:
        """The one that stands for the whole target."""
        in_use = {binary.platform for binary in self._prefix.own_binaries.values()}
        names = [each.name for each in self._registry.platforms]
        return self._runtime(next(filter(in_use.__contains__, names), names[0]), (self._leader,))

    def link(self, path: str, binary: Binary) -> LinkedBinary:
        location = self._prefix.place(self._prefix.target, path)
        used = tuple(each for each, paths in self._users.items() if path in paths)
        frameworks = list(used or [self._framework_beside(path)])
        # Only a framework that was given can decide anything, so such a one leads.
        frameworks.sort(key=lambda each: not self._installations[each])
        runtime = self._runtime(binary.platform, tuple(frameworks))
        link = runtime.linker.link(location, binary)
        # A binary that links several frameworks is judged with the one that it doesn't fit.
        frameworks.sort(key=lambda f: not (self._installations[f] and _is_at_fault(f, link)))
        if frameworks[0] is not runtime.framework:
            runtime = self._runtime(binary.platform, tuple(frameworks))
            link = runtime.linker.link(location, binary)
        binary = link.libraries[0].binary or binary  # Of a fat file, the slice that was judged.
        if not used and runtime.installation and runtime.installation.holds(location):
            used = (runtime.framework,)
        role = frameworks[0].role_of(location, binary)
        linked = LinkedBinary(path, binary, role, link, runtime, frameworks=used)
        return linked if self._prefix.has_python else loaded_in_turn(linked)

    def _framework_beside(self, path: str) -> Framework:
        """A binary that uses no framework goes with the others of its package."""
        owner = self._owner(path)
        related = [each for each, owners in self._by_owner.items() if owner in owners]
        return min(related, key=self._rank, default=self._leader)

    def _runtime(self, platform_name: str, frameworks: tuple[Framework, ...]) -> Runtime:
        if (platform_name, frameworks) not in self._known:
            platform = next(p for p in self._registry.platforms if p.name == platform_name)
            installation, *others = (self._installations[each] for each in frameworks)
            conditions = replace(self._conditions, also_imported=tuple(filter(None, others)))
            self._known[platform_name, frameworks] = Runtime(
                prefix=self._prefix,
                platform=platform,
                framework=frameworks[0],
                installation=installation,
                conditions=conditions,
                linker=platform.linker(self._prefix, frameworks[0], installation, conditions),
            )
        return self._known[platform_name, frameworks]

    def _rank(self, framework: Framework) -> tuple[bool, bool, bool]:
        """A framework leads if the target uses it, then if it is given, then if it is required."""
        depends = self._prefix.target.metadata.depends
        is_required = any(framework.owns_part(d.name) for d in depends if not d.optional)
        return not self._users[framework], not self._installations[framework], not is_required

    def _owner(self, path: str) -> str | None:
        owner = self._prefix.target.owner(path)
        return owner.record if owner else None

    def _users_of(self, framework: Framework) -> set[str]:
        """The target's binaries that are part of the framework or need it, also through others."""
        binaries = self._prefix.own_binaries
        needers: dict[tuple[str | None, str], list[str]] = defaultdict(list)
        for path, binary in binaries.items():
            for name in binary.dynamic.needed:
                needers[self._owner(path), posixpath.basename(name)].append(path)
        users = [path for path, binary in binaries.items() if self._uses(framework, path, binary)]
        for path in users:  # It grows as it is walked.
            for name in (posixpath.basename(path), binaries[path].dynamic.soname or ""):
                users += needers.pop((self._owner(path), name), ())
        return set(users)

    def _uses(self, framework: Framework, path: str, binary: Binary) -> bool:
        names = [posixpath.basename(name) for name in (path, *binary.dynamic.needed)]
        if framework.loads_file(f"/{path}") or any(map(framework.owns_library, names)):
            return True
        if any(map(self._registry.is_framework_library, names)):
            return False
        return any(map(framework.owns_symbol, binary.dynamic.imported))


def _is_at_fault(framework: Framework, link: Link) -> bool:
    libraries = (need.file_name for need in link.missing or link.unknown_libraries)
    if link.undefined:
        return any(framework.owns_symbol(symbol.name) for symbol in link.undefined)
    return any(map(framework.owns_library, libraries))
