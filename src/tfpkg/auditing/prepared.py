"""The libraries that a package's Python code opens before it loads one of its other binaries.

The loader then knows such a library by its soname, so the other binary needs no RPATH to it.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from functools import cached_property

from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.auditing.package_view import PackageView
from tfpkg.core.text import encode
from tfpkg.model.binary import stem
from tfpkg.reading.python_sources import libraries_loaded_by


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
        for path, names in self._loaders.items():
            is_named = name in names or _without_number(name) in names
            if is_named and package.owner(path) is package.owner(library.path):
                yield path

    @cached_property
    def _loaders(self) -> dict[str, set[str]]:
        sources = (item for item in self._audit.package.texts.items() if item[0].endswith(".py"))
        return {path: libraries_loaded_by(encode(text)) for path, text in sources}


def _without_number(name: str) -> str:
    """Python code appends the number of an alternative, as in f"libio_ffmpeg{version}"."""
    return name.rstrip("0123456789") or name
