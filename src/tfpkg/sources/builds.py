"""Whether a package's metadata lets an installer put it beside one build of a framework."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import permutations

from tfpkg.auditing.base import Registry
from tfpkg.core.record import plain_record
from tfpkg.cxx import abi_libraries
from tfpkg.ecosystems.conda import specs
from tfpkg.ecosystems.known import admits
from tfpkg.frameworks.base import Framework
from tfpkg.model.package import Dependency, Metadata
from tfpkg.sources.listing import PackageRef
from tfpkg.sources.system import share_a_machine

ABI_LIBRARIES = tuple(library.packages[0] for library in abi_libraries.ABI_LIBRARIES)
"""The conda packages whose C++ types are a part of a framework's own interface."""

_VERSION = re.compile(r"\d\w*(?:\.\w+)*")


@plain_record
class FrameworkBuild:
    """One build of a framework, and one way to ask an installer for it."""

    framework: Framework
    route: tuple[PackageRef, ...]
    """From the package that is asked for, through any metapackages, to the one with the files."""
    parts: tuple[PackageRef, ...] = ()
    """The packages of C++ libraries that it pins, such as libtensorflow_framework."""

    @property
    def holder(self) -> PackageRef:
        return self.route[-1]

    @cached_property
    def members(self) -> tuple[Metadata, ...]:
        return tuple(ref.metadata for ref in (*self.route, *self.parts))


def frameworks_of(registry: Registry, packages: Iterable[Metadata | Dependency]) -> list[Framework]:
    """The frameworks that these packages are parts of, or that these dependencies name."""
    names = [package.name for package in packages]
    return [each for each in registry.frameworks if any(map(each.owns_part, names))]


def framework_pins(framework: Framework, metadata: Metadata) -> list[Dependency]:
    """What a package asks of a framework or its parts. Extras count only if nothing else does."""
    pins = [each for each in metadata.depends if framework.owns_part(each.name)]
    return [pin for pin in pins if not pin.extra] or pins


def asked_names(framework: Framework, package: Metadata) -> list[str]:
    """The names that bring the framework: required before optional, and Python before C++."""
    pins = framework_pins(framework, package)
    required = [pin for pin in pins if not pin.optional]
    names = list(dict.fromkeys(pin.name for pin in required or pins))
    names = list(filter(framework.owns_package, names)) or names
    return names[:1] if required else names


def can_share_python(registry: Registry, packages: Sequence[Metadata]) -> bool:
    """Whether they are built for one machine and one Python, where they name any."""
    pythons = {each.python for each in packages} - {None}
    return len(pythons) < 2 and share_a_machine(registry, packages)


def admits_build(registry: Registry, package: Metadata, build: Sequence[Metadata]) -> bool:
    """Whether the package can be installed beside a build, as far as their own metadata tells.

    `build` has the framework's packages that are installed together, such as tensorflow,
    tensorflow-base and libtensorflow_framework. A pin on a name that isn't among them is compared
    by version, since any package of a framework stands in for a declared one. No bound admits every
    build, and a bound on another framework has no say.
    """
    for framework in frameworks_of(registry, build):
        members = [member for member in build if framework.owns_part(member.name)]
        # An installer applies a bound inside an extra only to those who ask for that extra.
        pins = (pin for pin in framework_pins(framework, package) if not pin.extra)
        if not all(meets(pin, package, members) for pin in pins):
            return False
    if not can_share_python(registry, (package, *build)):
        return False
    return not package.is_conda or all(map(_overlap, _shared_dependencies(package, build)))


def abi_pins(build: Sequence[Metadata], name: str) -> list[Dependency]:
    """The bounds that a build puts on the version of one of ABI_LIBRARIES."""
    depends = (each for member in build for each in member.depends)
    return list(dict.fromkeys(d for d in depends if d.name == name and d.constraint))


def abi_specs(build: Sequence[Metadata]) -> frozenset[str]:
    """All of a build's `abi_pins`, as they are written, for telling builds apart."""
    return frozenset(pin.text for name in ABI_LIBRARIES for pin in abi_pins(build, name))


def meets(pin: Dependency, package: Metadata, build: Sequence[Metadata]) -> bool:
    """Whether a build meets one of the package's pins on its framework."""
    named = [member for member in build if member.name == pin.name and member.is_conda]
    if named and package.is_conda:
        return all(specs.satisfies(member, pin) for member in named)
    versions = [member.version for member in build if member.version]
    return not versions or admits(package.ecosystem, pin.constraint, versions[0])


@plain_record
class _Bound:
    version: str
    build: str


def _shared_dependencies(
    package: Metadata, build: Sequence[Metadata]
) -> Iterator[frozenset[_Bound]]:
    """For each package that both sides name and one requires, such as Python, all its bounds."""
    theirs: dict[str, list[Dependency]] = defaultdict(list)
    for member in build:
        for each in member.depends if member.is_conda else ():
            theirs[each.name].append(each)
    for name in {each.name for each in package.depends} & theirs.keys():
        both = [d for d in (*package.depends, *theirs[name]) if d.name == name and not d.extra]
        if not all(each.optional for each in both):
            certain = (each for each in both if not specs.condition_of(each.text))
            yield frozenset(
                _Bound(d.constraint, specs.build_pattern(d.text) or "*") for d in certain
            )


@lru_cache(maxsize=4096)
def _overlap(bounds: frozenset[_Bound]) -> bool:
    """Whether some version and build string meet all the bounds.

    Ranges that overlap do so at, or just above, a version that one of them names.
    """
    named = {version for bound in bounds for version in _VERSION.findall(bound.version)}
    versions = {"0", *named, *(f"{v}.0.0.1" for v in named), *map(_next_version, named)}
    if not any(all(specs.admits(b.version, version) for b in bounds) for version in versions):
        return False
    patterns = {bound.build for bound in bounds if not bound.build.startswith("^")}
    return all(_globs_overlap(one, other) for one, other in permutations(patterns, 2))


def _next_version(version: str) -> str:
    return re.sub(r"\d{1,18}$", lambda number: str(int(number[0]) + 1), version)


def _globs_overlap(one: str, other: str) -> bool:
    if "*" not in one:
        return fnmatchcase(one, other)
    if "*" not in other:
        return fnmatchcase(other, one)
    (start, *_, end), (other_start, *_, other_end) = one.split("*"), other.split("*")
    starts_agree = start.startswith(other_start) or other_start.startswith(start)
    return starts_agree and (end.endswith(other_end) or other_end.endswith(end))
