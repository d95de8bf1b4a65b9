"""What a package's Python code does so that its binaries find libraries without an RPATH.

It may open a library first, which the loader then knows by its soname. Or it may set the library
path for a program that it starts.
"""

from __future__ import annotations

import posixpath
import re
from functools import cached_property
from itertools import takewhile

from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.auditing.evidence import is_named_as_test
from tfpkg.auditing.package_view import PackageView
from tfpkg.core.text import encode
from tfpkg.model.binary import stem
from tfpkg.reading.python_sources import libraries_loaded_by, sets_library_path

# Docstrings, comments, and a library's bare name, which dlopen doesn't seek in the package.
_WITHOUT_EFFECT = (
    r"(?s)\"{3}.*?\"{3}|'{3}.*?'{3}|(?<!\S)#[^\n]*"
    r"""|(?:(?<=CDLL\()|(?<=LoadLibrary\())["'][\w.+-]+["'](?=[,)])"""
)
_LOADS_AT_ONCE = (
    r"(?s)(?:import|from)\s|(?!(?:def|async|class|if|elif|else|try|except|with)\b)"
    r".*\b(?:CDLL|LoadLibrary|load_library|load_op_library)\("
)
_CHANGES_ENVIRONMENT = (
    r"environ(?:\[[^\n]*\]\s*\+?=(?!=)|\.(?:update|setdefault))|\benv=|exec\w+e\("
)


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
        return any(
            sets_library_path(encode(code)) and re.search(_CHANGES_ENVIRONMENT, code)
            for code in self._sources_beside(linked).values()
        )

    def is_loaded_on_demand(self, linked: LinkedBinary) -> bool:
        """Whether Python code names it, and loads it only in a function or under a condition."""
        name, sources = _module_name(linked.path), self._sources_beside(linked).values()
        mentions = [each for code in sources for each in _statements(code) if _names(each, name)]
        return bool(mentions) and not any(map(_loads_at_once, mentions))

    def _opens_first(self, library: LinkedBinary, user: LinkedBinary) -> bool:
        """Whether a file opens the library, and does so for this user.

        It does if it names the user or always runs before it, or if the two are named alike, as
        _foo.so is the binding of libfoo.so.
        """
        prefix, name, opened = self._audit.prefix, _module_name(user.path), stem(library.path)
        # Python code looks for its libraries beside itself, or else in the prefix's own folder.
        if not library.link.location.startswith((f"{prefix.site_packages}/", f"{prefix.root}/lib")):
            return False
        spellings = {opened, _without_number(opened)}
        is_binding = f"lib{name.removeprefix('_')}" == _without_number(opened)
        for path, code in self._sources_beside(library).items():
            if spellings.isdisjoint(libraries_loaded_by(encode(code))):
                continue
            earlier = takewhile(lambda s: not _names(s, min(spellings)), _statements(code))
            if any(_loads_at_once(each) and _names(each, name) for each in earlier):
                return False
            folder, file_name = posixpath.split(path)
            runs_first = file_name == "__init__.py" and user.path.startswith(f"{folder}/")
            if is_binding or runs_first or _names(code, name):
                return True
        return False

    def _sources_beside(self, linked: LinkedBinary) -> dict[str, str]:
        """The code of the Python files in the binary's own package."""
        package = self._audit.package
        owner = package.owner(linked.path)
        return {path: code for path, code in self._sources.items() if package.owner(path) is owner}

    @cached_property
    def _sources(self) -> dict[str, str]:
        """The Python files that affect loading, without tests and without what has no effect."""
        return {
            path: re.sub(_WITHOUT_EFFECT, "", text)
            for path, text in self._audit.package.texts.items()
            if path.endswith(".py") and not is_named_as_test(_inside_package(path))
        }


def _statements(code: str) -> list[str]:
    """A file's top-level statements. Python's own parser would refuse a later Python's syntax."""
    return re.split(r"\n(?=[^\s)\]}])", code)


def _loads_at_once(statement: str) -> bool:
    return re.match(_LOADS_AT_ONCE, statement) is not None


def _names(code: str, name: str) -> bool:
    return re.search(rf"\b{re.escape(name)}\d*\b", code) is not None


def _inside_package(path: str) -> str:
    """The top folder is named after the package, and says nothing of this file."""
    return path.rpartition("site-packages/")[2].partition("/")[2]


def _module_name(path: str) -> str:
    return _without_number(posixpath.basename(path).partition(".")[0])


def _without_number(name: str) -> str:
    """Python code appends the number of an alternative, as in f"libio_ffmpeg{version}"."""
    return name.rstrip("0123456789") or name
