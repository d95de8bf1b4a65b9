"""Which installed copy of a package Python imports, and which modules a package imports."""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tfpkg.core.record import plain_record
from tfpkg.ecosystems.installed import read_installed, records
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.model.members import is_outside
from tfpkg.model.package import Distribution, Package, plain_name, same_name
from tfpkg.reading.selection import is_left_over

_PYTHON_RECORD = re.compile(r"(.*-packages)/([^/-]+)-([^/-]+)(-py[\d.]+)?\.(dist|egg)-info(/|$)")
_IMPORT = re.compile(r"^(?:import ([\w.]+)|from ([\w.]+) import (\w+)?)", re.MULTILINE)


@plain_record
class Project:
    """An installed package, under the name and version that PyPI knows it by."""

    name: str
    version: str
    site: str
    """The folder that it is imported from, relative to the environment's root."""
    distribution: Distribution


class Projects:
    """The packages of an environment that are in use.

    pip can install over a conda package, and PYTHONPATH and the user's site folder go before the
    environment's. The records of the copies that lost remain.
    """

    def __init__(self, environment: Package, python_path: str = "") -> None:
        self._environment = environment
        self._by_conda_name: dict[str, Project] = {}
        self._copies: dict[str, list[Project]] = defaultdict(list)
        root = Path(environment.source)
        folders = map(os.path.realpath, filter(None, python_path.split(os.pathsep)))
        first = dict.fromkeys(os.path.relpath(folder, root) for folder in folders)
        self._sites = [*first, *environment.site_folders]
        self.added_sites = [site for site in first if site not in environment.site_folders]
        """The folders that only PYTHONPATH brings in, relative to the environment's root."""
        names = (n for n in records(root, self.added_sites) if not n.startswith("conda-meta/"))
        added = read_installed(root, (name for name in names if not is_left_over(name)))
        for distribution in (*environment.distributions, *(each.distribution for each in added)):
            project = _as_project(distribution)
            if distribution.metadata.is_conda:
                self._by_conda_name[distribution.metadata.name] = project
            if project.site:
                self._copies[project.name].append(project)

    def __iter__(self) -> Iterator[Project]:
        yield from (self._first(copies) for copies in self._copies.values())
        yield from (project for project in self._by_conda_name.values() if not project.site)

    def find(self, name: str, *, conda: bool = False) -> Project | None:
        """The copy in use. With `conda`, the name is that of a conda package."""
        if conda and (project := self._by_conda_name.get(name)):
            return self._first(self._copies[project.name]) if project.site else project
        copies = self._copies.get(plain_name(name))
        return self._first(copies) if copies else self._by_conda_name.get(name)

    def hidden_by(self, project: Project) -> Project | None:
        """The environment's own copy, if the one in use lies outside it."""
        inside = [each for each in self._copies.get(project.name, []) if not is_outside(each.site)]
        return self._first(inside) if inside and is_outside(project.site) else None

    def _first(self, copies: list[Project]) -> Project:
        return min(copies, key=self._precedence) if len(copies) > 1 else copies[0]

    def _precedence(self, project: Project) -> tuple[bool, int, float]:
        """Earlier site folders win, and within one the package that was installed last.

        A removal may leave a record's folder behind, without the files that describe the package.
        """
        sites, record = self._sites, Path(self._environment.source, project.distribution.record)
        is_emptied = record.suffix == ".dist-info" and not os.path.exists(record / "METADATA")
        place = sites.index(project.site) if project.site in sites else len(sites)
        try:
            written = record.stat().st_mtime
        except OSError:
            written = 0
        return is_emptied, place, -written


def _as_project(distribution: Distribution) -> Project:
    metadata = distribution.metadata
    if not metadata.is_conda:
        site = posixpath.dirname(distribution.record)
        return Project(metadata.name, metadata.version, site, distribution)
    matches = (_PYTHON_RECORD.match(path) for path in distribution.files if "-info" in path)
    # One conda package may hold several wheels, as jaxlib holds its plug-ins.
    records = sorted(filter(None, matches), key=lambda m: not same_name(m[2], metadata.name))
    if record := next(iter(records), None):
        return Project(plain_name(record[2]), metadata.version, record[1], distribution)
    return Project(metadata.name, metadata.version, "", distribution)


def modules_imported_by(prefix: Prefix, package: str) -> set[str]:
    """The outside modules that importing the package at this location is sure to import.

    Only statements in the first column count, since an indented one may be conditional.
    """
    site, name = posixpath.split(package)
    order, seen = [name], {name}
    for module in order:
        path = f"{site}/{module.replace('.', '/')}"
        text = prefix.text(f"{path}/__init__.py") or prefix.text(f"{path}.py") or ""
        for statement in _IMPORT.finditer(text):
            whole, source, member = statement.groups()
            for found in filter(None, (whole or source, member and f"{source}.{member}")):
                if found not in seen and found.startswith(f"{name}."):
                    order.append(found)
                seen.add(found)
    return seen.difference(order)
