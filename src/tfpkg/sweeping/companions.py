"""The packages that an installer would put beside a package and one build of a framework."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from tfpkg.auditing.abi import abi_offered
from tfpkg.core.concurrency import KeyedMemo
from tfpkg.core.errors import InputError
from tfpkg.frameworks.base import Framework
from tfpkg.model.package import Metadata
from tfpkg.registry import REGISTRY
from tfpkg.sources.builds import FrameworkBuild
from tfpkg.sources.catalog import Catalog
from tfpkg.sources.conda.depends import is_bulky
from tfpkg.sources.errors import ResolveError, UnsolvableError
from tfpkg.sources.listing import PackageRef
from tfpkg.sweeping.cluster import Cluster


class _Turn(Enum):
    """The order in which the packages beside a build are read."""

    FRAMEWORK = auto()
    LIBRARY = auto()
    MODULE = auto()
    BULKY = auto()
    """Large parts of CUDA. They are read only for the package's sake, not for the framework's."""


@dataclass(frozen=True, eq=False)
class Companions:
    framework: Framework
    read: tuple[PackageRef, ...]
    """The build's own package comes first."""
    unread: tuple[Metadata, ...]
    """What is installed too, but holds no library that is needed."""
    abi: str
    """Companions with the same value give a package the same verdict."""
    remark: str = ""


class CompanionFinder:
    """Any thread may use it. Solves run here, where the channels' indexes are."""

    def __init__(self, catalog: Catalog, cluster: Cluster) -> None:
        self._catalog, self._cluster = catalog, cluster
        self._found: KeyedMemo[Companions | InputError] = KeyedMemo(limit=256)

    def find(
        self, package: Metadata, needed: frozenset[str], routes: Sequence[FrameworkBuild]
    ) -> Companions | InputError:
        """`needed` has the libraries that the package lacks, and `routes` all lead to one build.

        The result is an UnsolvableError if no solver would install the two together.
        """
        depends = replace(package, name="", version="", build="")
        key = (depends, needed, *(build.route[0].identity for build in routes))
        key += (routes[0].holder.file_name,)
        found = self._found.get(key, lambda: self._try_routes(depends, needed, routes))
        if isinstance(found, InputError):
            return found
        # A framework may depend on the package itself, which is then the one to judge.
        if any(ref.metadata.name == package.name for ref in found.read):
            return replace(
                found, read=tuple(r for r in found.read if r.metadata.name != package.name)
            )
        return found

    def _try_routes(
        self, package: Metadata, needed: frozenset[str], routes: Sequence[FrameworkBuild]
    ) -> Companions | InputError:
        for build in reversed(routes):
            try:
                return self._companions(package, needed, build)
            except UnsolvableError as error:
                failure: InputError = UnsolvableError(str(error))
            except InputError as error:
                return InputError(str(error))
        return failure

    def _companions(
        self, package: Metadata, needed: frozenset[str], build: FrameworkBuild
    ) -> Companions:
        """Reads the framework, then libraries, then Python modules, while a library is lacking."""
        own, remark = [build.holder, *build.parts], ""
        try:
            others = self._catalog.installed_with(package, build)
        except UnsolvableError:
            raise
        except ResolveError as error:
            others, remark = list(build.route), f"Its dependencies were left out: {error}"
        taken = {ref.metadata.name for ref in own}
        others = [ref for ref in others if ref.metadata.name not in taken]
        wrappers = {member.name for member in build.members}
        used = [f for f in REGISTRY.frameworks if any(map(f.owns_library, needed))]
        turns = {
            ref: _turn(ref, [build.framework, *used])
            for ref in others
            if ref.metadata.name not in wrappers
        }
        read = [*own]
        for turn in _Turn:
            read += [ref for ref, its in turns.items() if its is turn]
            for ref in read:  # Start them all before waiting for any.
                self._cluster.tables(ref)
            abi = abi_offered(REGISTRY, list(map(self._cluster.outline, read)), needed)
            if abi.is_complete or (turn is _Turn.MODULE and abi.serves_package):
                break
        unread = tuple(ref.metadata for ref in others if ref not in read)
        return Companions(build.framework, tuple(read), unread, abi.digest + remark, remark)


def _turn(ref: PackageRef, frameworks: Sequence[Framework]) -> _Turn | None:
    """None for a package that can hold no library that is needed."""
    name, record = ref.metadata.name, ref.record
    if REGISTRY.is_framework_part(name):
        return _Turn.FRAMEWORK if any(each.owns_part(name) for each in frameworks) else None
    if record is None:
        return _Turn.MODULE if ref.lists_libraries else None
    if is_bulky(REGISTRY, record):
        return _Turn.BULKY
    if not record.is_python_module:
        return _Turn.LIBRARY
    return None if record.subdir == "noarch" else _Turn.MODULE
