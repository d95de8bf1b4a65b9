"""What a package's Python code does so that its binaries find libraries without an RPATH.

It may open a library first, which the loader then knows by its soname. Or it may set the library
path for a program that it starts.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from functools import cached_property

from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.auditing.package_view import PackageView
from tfpkg.core.text import encode
from tfpkg.model.binary import stem
from tfpkg.reading.python_sources import libraries_loaded_by, sets_library_path


class PreparedLibraries:
    def __init__(self, audit: Audit) -> None:
        self._audit, self._package = audit, PackageView(audit)

    def opened_before(self, linked: LinkedBinary) -> tuple[str, ...]:
        """The locations of those that the binary wouldn't find, each after what it needs itself."""
        if linked.binary.is_executable or not linked.link.missing:
            return ()
        by_soname = {each.binary.dynamic.soname: each for each in self._package.kin(linked)}
        order = [linked]
        for user in order:  # It grows as it is walked.
            for need in user.link.missing:
                library = by_soname.get(need.file_name)
                if library and all(library is not each for each in order):
                    order += [library] if self._opens_first(library, user) else []
        return tuple(each.link.location for each in reversed(order[1:]))

    def may_be_launched(self, linked: LinkedBinary) -> bool:
        """Whether it is a program that Python starts, perhaps with a path to the framework."""
        audit, missing = self._audit, linked.link.missing
        is_inside = linked.link.location.startswith(f"{audit.prefix.site_packages}/")
        if not (linked.binary.is_executable and is_inside and missing):
            return False
        installations = filter(None, (audit.installation, *linked.runtime.conditions.also_imported))
        there = {posixpath.basename(at) for each in installations for at in each.libraries}
        if audit.framework.owns_part(audit.owner_of(linked).name) or any(
            need.file_name not in there for need in missing
        ):
            return False
        owner = audit.package.owner(linked.path)
        return any(
            audit.package.owner(path) is owner and sets_library_path(source)
            for path, source in self._sources.items()
        )

    def _opens_first(self, library: LinkedBinary, user: LinkedBinary) -> bool:
        """Whether a file opens the library, and does so for this user.

        It does if it names the user or always runs before it, or if the two are named alike, as
        _foo.so is the binding of libfoo.so.
        """
        name = _without_number(posixpath.basename(user.path).partition(".")[0])
        is_binding = f"lib{name.removeprefix('_')}" == _without_number(stem(library.path))
        for path in self._sources_opening(library):
            folder, file_name = posixpath.split(path)
            runs_first = file_name == "__init__.py" and user.path.startswith(f"{folder}/")
            if is_binding or runs_first or name in self._audit.package.texts[path]:
                return True
        return False

    def _sources_opening(self, library: LinkedBinary) -> Iterator[str]:
        package, name = self._audit.package, stem(library.path)
        prefix = self._audit.prefix
        # Python code looks for its libraries beside itself, or else in the prefix's own folder.
        if not library.link.location.startswith((f"{prefix.site_packages}/", f"{prefix.root}/lib")):
            return
        for path, names in self._loaders.items():
            is_named = name in names or _without_number(name) in names
            if is_named and package.owner(path) is package.owner(library.path):
                yield path

    @cached_property
    def _loaders(self) -> dict[str, set[str]]:
        return {path: libraries_loaded_by(source) for path, source in self._sources.items()}

    @cached_property
    def _sources(self) -> dict[str, bytes]:
        texts = self._audit.package.texts
        return {path: encode(text) for path, text in texts.items() if path.endswith(".py")}


def _without_number(name: str) -> str:
    """Python code appends the number of an alternative, as in f"libio_ffmpeg{version}"."""
    return name.rstrip("0123456789") or name
