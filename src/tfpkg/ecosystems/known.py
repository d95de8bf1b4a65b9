"""The known ecosystems, and functions that dispatch to the one that a package belongs to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfpkg.ecosystems.base import Ecosystem, Records
from tfpkg.ecosystems.conda import CondaEcosystem
from tfpkg.ecosystems.installed import read_site, revise_installed_records
from tfpkg.ecosystems.jar import JarEcosystem
from tfpkg.ecosystems.wheel import WheelEcosystem
from tfpkg.model.members import Manifest, Revisions
from tfpkg.model.package import EcosystemName, Metadata, Package


class NoEcosystem(WheelEcosystem):
    """Plain folders, tarballs and bare libraries have no metadata. Versions compare as pip's."""

    name = EcosystemName.NONE
    containers: tuple[str, ...] = ()

    def claims(self, container: str, paths: Sequence[str]) -> bool:
        return True

    def is_manifest_file(self, path: str) -> bool:
        return False

    def manifest(self, files: Mapping[str, bytes]) -> Manifest:
        return Manifest(Metadata())

    def installed_path(self, package: Package, path: str, site: str) -> str | None:
        if package.is_bare_library:
            return f"lib/{path}"
        path = path.removeprefix(package.wrapper)
        return path if package.is_prefix else f"{site}/{path}"

    def revise_records(self, package: Package, revisions: Revisions, records: Records) -> None:
        """A folder with the records of several wheels is a site-packages."""
        if package.is_loose_folder:
            site = replace(package, distributions=read_site(Path(package.source)))
            revise_installed_records(site, revisions, records)


ECOSYSTEMS: dict[EcosystemName, Ecosystem] = {
    each.name: each for each in (CondaEcosystem(), WheelEcosystem(), JarEcosystem(), NoEcosystem())
}
"""In the order in which they may claim a package."""


def ecosystem_of(container: str, paths: Sequence[str] = ()) -> Ecosystem:
    return next(each for each in ECOSYSTEMS.values() if each.claims(container, paths))


def installed_path(package: Package, path: str, site: str) -> str | None:
    """As `Ecosystem.installed_path`. The files of an environment are in their places already."""
    if package.installed:
        return path
    return ECOSYSTEMS[package.metadata.ecosystem].installed_path(package, path, site)


def admits(ecosystem: EcosystemName, constraint: str, version: str) -> bool:
    return ECOSYSTEMS[ecosystem].admits(constraint, version)
