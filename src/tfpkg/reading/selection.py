"""Which files of an environment are audited: a framework's, JAX's, and their dependents'."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from tfpkg.containers.folder import walk_folder
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.installed import list_folder
from tfpkg.model.binary import is_named_as_library
from tfpkg.model.package import Distribution
from tfpkg.reading.base import ScanRequest
from tfpkg.xla.builds import JAX_PACKAGE, is_jax_library

_ACTIVATION_FOLDERS = ("etc/conda/activate.d", "etc/conda/deactivate.d", "etc/conda/env_vars.d")
_ACTIVATION_FILES = ("conda-meta/state", *(f"bin/activate{s}" for s in ("", ".csh", ".fish")))


@plain_record
class Selection:
    root: Path
    request: ScanRequest

    def is_judged(self, distribution: Distribution) -> bool:
        """Whether the package is, requires or links a framework or JAX.

        One that has a framework only as an extra is audited if its binaries link it.
        """
        metadata = distribution.metadata
        names = (metadata.name, *(d.name for d in metadata.depends if not d.optional))
        return (
            JAX_PACKAGE in names
            or any(each.owns_part(name) for each in self.request.frameworks for name in names)
            or self._involves_framework(distribution.files)
        )

    def loose_files(self, sites: Sequence[str], owned: Collection[str]) -> Iterator[str]:
        """Activation scripts, plug-ins, and what was copied into site-packages by hand.

        `owned` has the names directly in a site folder under which any distribution has files.
        """
        root = self.root
        yield from (path for path in _ACTIVATION_FILES if os.path.lexists(root / path))
        for folder in _ACTIVATION_FOLDERS:
            yield from _files_at(root, folder)
        for site in sites:
            for framework in self.request.frameworks:
                for folder in framework.plugin_folders:
                    yield from _files_at(root, f"{site}/{folder}")
            # A folder that a .pth file adds is a source tree, which may be of any size.
            for name in list_folder(root / site) if site.endswith("-packages") else ():
                if (
                    f"{site}/{name}" not in owned
                    and name != "__pycache__"
                    and not is_left_over(name)
                ):
                    files = _files_at(root, f"{site}/{name}")
                    yield from files if self._involves_framework(files) else ()

    def _involves_framework(self, files: Iterable[str]) -> bool:
        frameworks = self.request.frameworks
        libraries = list(filter(is_named_as_library, files))
        if any(map(is_jax_library, libraries)):
            return True
        if any(framework.loads_file(path) for framework in frameworks for path in libraries):
            return True
        needed = (
            name
            for path in libraries
            for platform in self.request.platforms
            for name in platform.needed_libraries(self.root / path)
        )
        return any(each.is_related_library(name) for name in needed for each in frameworks)


def is_left_over(path: str) -> bool:
    """pip puts a "~" before the name of what it is about to remove, and may leave that behind."""
    return posixpath.basename(path).startswith("~")


def top_level_names(files: Iterable[str], sites: Sequence[str]) -> set[str]:
    """The entries directly in a site folder that hold any of `files`.

    An example is "lib/python3.11/site-packages/numpy".
    """
    prefixes = [f"{site}/" for site in sites]
    return {
        prefix + path[len(prefix) :].partition("/")[0]
        for path in files
        for prefix in prefixes
        if path.startswith(prefix)
    }


def _files_at(root: Path, path: str) -> list[str]:
    path = posixpath.normpath(path)
    if not os.path.isdir(root / path) or os.path.islink(root / path):
        return [path] if os.path.lexists(root / path) else []
    try:
        return list(walk_folder(root, path))
    except PermissionError:
        return []
