"""The steps that every framework takes to find itself in a prefix."""

from __future__ import annotations

import posixpath
import re

from tfpkg.ecosystems.prefix import Prefix
from tfpkg.frameworks.base import Installation


def python_folders(prefix: Prefix, *names: str) -> list[str]:
    """Where Python would look for a package of one of these names, in its order."""
    sites = [prefix.site_packages]
    if prefix.environment:
        listed = (f"{prefix.root}/{folder}" for folder in prefix.environment.site_folders)
        sites = [*map(posixpath.normpath, listed), *sites]
    return [f"{site}/{name}" for site in sites for name in names]


def libraries_named(prefix: Prefix, sonames: re.Pattern[str], folder: str = "") -> dict[str, str]:
    """For each soname that matches, its first library in `folder`, or else in any package."""
    beside = (f"{folder}/{name}" for name in prefix.listdir(folder) if sonames.match(name))
    anywhere = (
        prefix.place(package, path)
        for package in prefix.packages
        for path, binary in package.binaries.items()
        if sonames.fullmatch(binary.dynamic.soname or "")
    )
    found: dict[str, str] = {}
    for location in (*beside, *anywhere):
        binary = prefix.binary(location)
        if binary and sonames.fullmatch(soname := binary.dynamic.soname or ""):
            found.setdefault(soname, location)
    return found


def installation_at(
    prefix: Prefix,
    location: str,
    folder: str,
    libraries: tuple[str, ...],
    *,
    entry: str | None = None,
    loads_globally: bool = False,
    global_libraries: tuple[str, ...] = (),
) -> Installation | None:
    """An installation that is named after the package with the file at `location`, if any."""
    package, path = prefix.source(location) or (None, "")
    if package is None:
        return None
    owner = package.owner(path)
    metadata = owner.metadata if owner else package.metadata
    return Installation(
        package=package,
        name=metadata.name or package.label,
        version=metadata.version,
        folder=folder,
        libraries=libraries,
        entry=entry,
        loads_globally=loads_globally,
        global_libraries=global_libraries,
    )
