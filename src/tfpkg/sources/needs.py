"""Whether a package still lacks a library, which decides if more is worth downloading."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from posixpath import basename

from tfpkg.auditing.base import Registry
from tfpkg.frameworks.base import Framework
from tfpkg.model.binary import Binary, stem
from tfpkg.model.gpu import DRIVER_LIBRARIES
from tfpkg.model.package import FOLDER, Metadata, Package
from tfpkg.xla.cuda_packages import SONAME_VERSIONS, library_packages


def lacking_libraries(
    registry: Registry, package: Package, present: Collection[Package]
) -> set[str]:
    """The libraries that the package needs, at any depth, and that no present package has.

    Only file names are compared. The loader model decides later whether each can be found. What a
    framework's own libraries need doesn't count: Python is assumed to have loaded them, and their
    CUDA libraries are gigabytes. It does for a conda package's program, which loads them itself.
    """
    names = {basename(path) for p in (package, *present) for path in p.files}
    # A bundled copy that was renamed may keep its soname, by which the loader won't find it.
    others = (b for p in present if p is not package for b in p.binaries.values())
    names.update(filter(None, (binary.dynamic.soname for binary in others)))
    libraries = {
        name: binary
        for p in (*present, package)
        for path, binary in p.binaries.items()
        for name in (basename(path), binary.dynamic.soname)
    }
    # No other requirement will bring the libraries of a framework that is here, or in an extra.
    optional = [framework_of(registry, d.name) for d in package.metadata.depends if d.optional]
    settled = [*frameworks_in(registry, present), *filter(None, optional)]
    wanted = [
        (name, b.is_executable and package.is_conda)
        for b in package.binaries.values()
        for name in sought_libraries(registry, b)
    ]
    seen, lacking = set(wanted), set()
    while wanted:
        needed, by_program = wanted.pop()
        name = basename(needed)
        is_frameworks = any(framework.owns_library(name) for framework in settled)
        if name in names and name in libraries and (by_program or not is_frameworks):
            wanted += {
                (each, by_program) for each in sought_libraries(registry, libraries[name])
            } - seen
            seen.update(wanted)
        elif not (is_frameworks or name in names):
            lacking.add(name)
    return {
        name for name in lacking - set(DRIVER_LIBRARIES) if not registry.comes_with_system(name)
    }


def sought_libraries(registry: Registry, binary: Binary) -> tuple[str, ...]:
    """The needed libraries that the loader looks for in packages, by their file names.

    A Mach-O file names those of the system by their paths, and no package can replace them.
    """
    if binary.macho is None:
        return binary.dynamic.needed
    paths = (each.install_name for each in binary.macho.slices[0].dylibs if not each.is_weak)
    return tuple(basename(path) for path in paths if not registry.comes_with_system(path))


def is_named_after(package: Metadata, libraries: Iterable[str]) -> bool:
    """Whether the package's name says that it holds one of the libraries."""
    shortened = (stem(library).removeprefix("lib") for library in libraries)
    return any(
        package.name in (short, f"lib{short}", *library_packages(short, package, major))
        for short in shortened
        for major in SONAME_VERSIONS
    )


def searched_folders(package: Package) -> set[str]:
    """The names in its RPATHs of folders that it doesn't ship, such as "nvidia"."""
    entries = (entry for b in package.binaries.values() for entry in b.dynamic.search_path)
    shipped = {path.partition("/")[0] for path in package.files}
    return {part for entry in entries for part in entry.split("/")} - shipped


def provided_names(packages: Iterable[Package]) -> set[str]:
    return {metadata.name for package in packages for metadata in _installed(package)}


def framework_of(registry: Registry, name: str) -> Framework | None:
    """The framework that a package of this name is, or is a part of."""
    return next((each for each in registry.frameworks if each.owns_part(name)), None)


def frameworks_in(registry: Registry, packages: Collection[Package]) -> list[Framework]:
    """The frameworks that the packages contain. A metapackage, which only requires one, doesn't."""
    return [f for f in registry.frameworks if any(_holds(f, package) for package in packages)]


def is_stood_in_for(registry: Registry, name: str, packages: Collection[Package]) -> bool:
    """Whether `name` asks for a framework that is among the packages, under whatever name.

    conda's C++ libraries count too, since a framework that was fetched beside them could hide them
    behind its own copies.
    """
    framework = framework_of(registry, name)
    if framework is None or not framework.owns_package(name):
        return False
    if framework in frameworks_in(registry, packages):
        return True
    parts = (p for p in packages if p.is_conda and framework.owns_part(p.metadata.name))
    return any(framework.owns_library(basename(path)) for p in parts for path in p.binaries)


def left_out(metadata: Metadata) -> Package:
    """An empty package, which tells the loader that an undownloaded dependency is accounted for."""
    return Package(source="", container=FOLDER, metadata=metadata, files={})


def _holds(framework: Framework, package: Package) -> bool:
    """A bare library or a folder has no name, so its sonames decide."""
    if package.distributions or (package.metadata.name and package.binaries):
        return any(map(framework.owns_package, provided_names([package])))
    return any(framework.owns_library(b.dynamic.soname or "") for b in package.binaries.values())


def _installed(package: Package) -> list[Metadata]:
    return [package.metadata, *(distribution.metadata for distribution in package.distributions)]
