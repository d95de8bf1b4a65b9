"""The signs, in a binary and in its package's metadata, that the package can do without it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from functools import lru_cache

from tfpkg.auditing.base import LinkedBinary
from tfpkg.core.text import decode
from tfpkg.cxx.names import qualified_name
from tfpkg.model.binary import Dynamic
from tfpkg.model.package import Dependency

_SHORTEST_WORD = 3
_SMALLEST_INTERFACE = 3
_MOST_EXPORT_GROWTH = 10
_TEST_RUNNER = re.compile(r"_Z(T[ISV])?NK?(7testing|5Catch|7doctest|9benchmark|5boost9unit_test)")
_TEST_PATH = re.compile(r"(^|/|/lib|^lib|[_-])(unit)?tests?([/._-]|$)")
_CONFLICT = re.compile(r"<0(\.0)*(a0?)?|=*9{4,}.*")
"""The versions by which a conda package forbids another, since no release has them."""
_LIBRARIES_OF = {
    "ffmpeg": ("avcodec", "avdevice", "avfilter", "avformat", "avutil", "swresample", "swscale")
}
"""The projects whose libraries aren't named after them."""


def words(name: str) -> list[str]:
    """The words of a name, in lower case and without digits."""
    return re.findall(rf"[a-z]{{{_SHORTEST_WORD},}}", name.lower())


@lru_cache(maxsize=1024)
def library_word(soname: str) -> str:
    """The word that says whose library it is: libmpi_cxx.so gives "mpi"."""
    return re.split(r"[-_.]", soname.removeprefix("lib").lower())[0].rstrip("0123456789")


def symbol_word(symbol: str) -> str:
    """The first word of a C++ symbol's outer namespace, or of a C symbol."""
    outer = next(iter(qualified_name(symbol)), symbol)
    return next(iter(words(outer)), "")


def is_named_after(dependency: Dependency, clues: Iterable[str]) -> bool:
    """Whether a word of the name is one of the clues, as openmpi and mpich have "mpi"."""
    patterns = [re.escape(clue) for clue in clues if len(clue) >= _SHORTEST_WORD]
    pattern = re.compile(rf"(lib|py|open)?({'|'.join(patterns)})[a-z]{{0,2}}")
    return bool(patterns) and any(map(pattern.fullmatch, words(dependency.name)))


def can_be_installed(dependency: Dependency) -> bool:
    return not dependency.name.startswith("__") and not _CONFLICT.fullmatch(dependency.constraint)


def has_plugin_entry(dynamic: Dynamic) -> bool:
    """Whether it exports a C function such as `lammpsplugin_init`, for a host to look up."""
    exports = (name for part in ("lugin", "LUGIN") for name in dynamic.exports_containing(part))
    return any(not name.startswith("_Z") for name in exports)


def calls_test_runner(dynamic: Dynamic) -> bool:
    return any(map(_TEST_RUNNER.match, dynamic.imported))


def is_bundled(path: str) -> bool:
    """Whether it lies where auditwheel and delocate copy other projects' libraries."""
    return posixpath.dirname(path).endswith((".libs", ".dylibs"))


def is_named_as_test(path: str) -> bool:
    return _TEST_PATH.search(path) is not None


def are_builds_of_one_source(one: LinkedBinary, other: LinkedBinary) -> bool:
    """Whether two binaries lie side by side, and have nearly the same name or exports."""
    if not _are_side_by_side(one, other):
        return False
    # Comparing TensorFlow's 140,000 names with each small module's beside it would take seconds.
    fewer, more = sorted(map(_export_count, (one, other)))
    if more > _MOST_EXPORT_GROWTH * max(fewer, _SMALLEST_INTERFACE):
        return False
    ours, theirs = _exports(one), _exports(other)
    shared, every = len(ours & theirs), len(ours | theirs)
    if _without_numbers(one.path) == _without_numbers(other.path):
        return shared >= 0.5 * every
    return shared >= 0.95 * every > 0


def offer_one_interface(one: LinkedBinary, other: LinkedBinary) -> bool:
    """Whether two binaries lie side by side, and export nearly the same C functions."""
    if not _are_side_by_side(one, other):
        return False
    ours, theirs = (
        {name for name in _exports(each) if not name.startswith(("_", "PyInit_"))}
        for each in (one, other)
    )
    return len(ours & theirs) >= max(_SMALLEST_INTERFACE, 0.8 * len(ours | theirs))


def is_named_for(linked: LinkedBinary, soname: str) -> bool:
    """Whether its name has the library's word, or one of its symbols', as omppool has "omp"."""
    groups = (group for group in linked.binary.dynamic.imports if group.library == soname)
    clues = {library_word(soname), *(symbol_word(name) for g in groups for name in g.names)}
    name = posixpath.basename(linked.path).partition(".")[0].lower()
    return any(clue in name for clue in clues if len(clue) >= _SHORTEST_WORD)


def is_library_of(project: str, soname: str) -> bool:
    return library_word(soname) in _LIBRARIES_OF.get(project, (project,))


def _are_side_by_side(one: LinkedBinary, other: LinkedBinary) -> bool:
    return one.role is other.role and posixpath.dirname(one.path) == posixpath.dirname(other.path)


def _export_count(linked: LinkedBinary) -> int:
    return sum(map(len, linked.binary.dynamic.exports.values()))


def _exports(linked: LinkedBinary) -> set[str]:
    """The names without their numbers. All are stripped at once, as they may take many MB."""
    stripped = (
        decode(bytes(each.names).translate(None, b"0123456789."))
        for each in linked.binary.dynamic.exports.values()
    )
    return {name for names in stripped for name in names.split("\0") if name}


def _without_numbers(name: str) -> str:
    return re.sub(r"\d[\d.]*", "", name)
