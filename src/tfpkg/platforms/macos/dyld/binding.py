"""dyld's look-up of the symbols that a mapped image imports."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from tfpkg.core.record import plain_record
from tfpkg.model.link import Faults, Loaded, Missing, Undefined, Unknowns
from tfpkg.model.macho import MAIN_EXECUTABLE, OWN_IMAGE, WEAK_LOOKUP
from tfpkg.platforms.macos.dyld.process import DyldProcess, slice_in
from tfpkg.platforms.macos.dyld.system import is_system_symbol

_MAX_REEXPORT_DEPTH = 32
_SOUND = Faults()


@plain_record(kw_only=True)
class Surroundings:
    """What may define a symbol besides the images that are there to be read."""

    unknowns: Unknowns
    is_programs: Callable[[str], bool]
    """Whether the program that opens the image, such as Python, is known to export a symbol."""
    may_be_elsewhere: Callable[[str], bool]
    """Whether a library that can't be read may have a symbol, if there is such a library."""
    has_unseen_company: Callable[[Loaded], bool]
    """Whether there is a sign that an image's process has such a library."""
    has_framework: bool
    """Whether the process imports the framework, if only that were given."""


@dataclass
class _Lookup:
    """A search for some names. Each ends up found, in `unknown`, or still in what is returned."""

    may_be_elsewhere: Callable[[str], bool]
    unknown: set[str] = field(default_factory=set)
    _answers: dict[tuple[Loaded, frozenset[str]], set[str]] = field(default_factory=dict)

    def lacking(self, names: set[str], image: Loaded, *, is_deep: bool, depth: int = 0) -> set[str]:
        """The names that an image doesn't export. `is_deep` adds the libraries it re-exports."""
        if image.binary is None:
            return {n for n in names if not (is_system_symbol(n) or self.may_be_elsewhere(n))}
        visit = image, frozenset(names)
        if visit not in self._answers:
            self._answers[visit] = names  # A loop of re-exports finds nothing.
            if depth < _MAX_REEXPORT_DEPTH:
                self._answers[visit] = self._search(names, image, is_deep, depth)
        return self._answers[visit]

    def _search(self, names: set[str], image: Loaded, is_deep: bool, depth: int) -> set[str]:
        assert image.binary is not None
        facts, rest = slice_in(image), names
        for exports in image.binary.dynamic.exports_matching(""):
            rest = rest - exports.among(rest)
        forwarded = rest & facts.reexports.keys()
        rest = rest - forwarded
        for dylib in facts.dylibs if is_deep else ():
            if rest and dylib.is_reexported:
                rest = self._lacking_in_need(rest, image, dylib.install_name, is_deep, depth)
        for name in forwarded:
            ordinal, other = facts.reexports[name]
            source = facts.dylibs[ordinal - 1].install_name
            if self._lacking_in_need({other}, image, source, is_deep, depth):
                rest = rest | {name}
            elif other in self.unknown:
                self.unknown.add(name)
        return rest

    def _lacking_in_need(
        self, names: set[str], image: Loaded, install_name: str, is_deep: bool, depth: int
    ) -> set[str]:
        if need := image.needs.get(install_name):
            return self.lacking(names, need, is_deep=is_deep, depth=depth + 1)
        if any(missing.name == install_name for missing in image.absent):
            self.unknown |= names
            return set()
        return names


def bind(image: Loaded, process: DyldProcess, surroundings: Surroundings) -> Faults:
    """Checks an image's needs and symbols, and returns its faults.

    Lazy binds count like the others. Python and TensorFlow open libraries with RTLD_NOW, and
    without it the first call aborts the process.
    """
    assert image.binary is not None
    if not (image.absent or image.binary.dynamic.imports):
        return _SOUND
    if missing := tuple(n for n in image.absent if not surroundings.unknowns.may_supply(n)):
        return Faults(missing=missing)
    groups = list(zip(slice_in(image).ordinals, image.binary.dynamic.imports, strict=True))
    wanted: dict[int, set[str]] = defaultdict(set)
    for ordinal, group in groups:
        wanted[ordinal].update(group.names)
    outcomes = {
        ordinal: _in_library(names, ordinal, image, surroundings)
        if ordinal >= OWN_IMAGE
        else _in_process(names, ordinal, image, process, surroundings)
        for ordinal, names in wanted.items()
    }
    undefined: list[Undefined] = []
    unknown: list[Undefined] = []
    for ordinal, group in groups:
        for faults, names in zip((undefined, unknown), outcomes[ordinal], strict=True):
            failing = filter(names.__contains__, group.names)
            faults += (Undefined(name, "", image.location, group.library) for name in failing)
    return Faults(
        undefined=tuple(undefined),
        unknown_libraries=tuple(image.absent),
        unknown_symbols=tuple(unknown),
    )


def _in_library(
    names: set[str], ordinal: int, image: Loaded, surroundings: Surroundings
) -> tuple[set[str], set[str]]:
    """The undefined and the unknown names of a two-level look-up, which tries only one library."""
    install_name = slice_in(image).dylibs[ordinal - 1].install_name if ordinal else None
    provider = image.needs.get(install_name) if install_name is not None else image
    if provider is None:  # If it is a weak library, only its weak imports could be done without.
        is_open = any(need.name == install_name for need in image.absent)
        return (set(), names) if is_open else (names, set())
    if provider.binary is None:
        return set(), set()
    lookup = _Lookup(surroundings.may_be_elsewhere)
    return lookup.lacking(names, provider, is_deep=True), lookup.unknown


def _in_process(
    names: set[str], ordinal: int, image: Loaded, process: DyldProcess, surroundings: Surroundings
) -> tuple[set[str], set[str]]:
    """The undefined and the unknown names of a look-up in the program, or in all its images."""
    rest = {name for name in names if not surroundings.is_programs(name)}
    lookup = _Lookup(surroundings.may_be_elsewhere)
    for other in _scope(ordinal, process.visible):
        if rest:
            rest = lookup.lacking(rest, other, is_deep=False)
    if ordinal == MAIN_EXECUTABLE:
        return rest, lookup.unknown
    rest = {name for name in rest if not is_system_symbol(name)}
    absent: list[Missing] = [need for other in process.images for need in other.absent]
    unknown = surroundings.unknowns.may_define(absent, list(rest)) if absent and rest else set()
    if rest and surroundings.has_unseen_company(image):
        unknown |= set(filter(surroundings.may_be_elsewhere, rest))
    if surroundings.has_framework:
        unknown |= set(filter(surroundings.unknowns.may_be_global, rest))
    return rest - unknown, lookup.unknown | unknown


def _scope(ordinal: int, visible: Sequence[Loaded]) -> Iterable[Loaded]:
    if ordinal == MAIN_EXECUTABLE:
        return (image for image in visible if image.binary and image.binary.is_executable)
    if ordinal == WEAK_LOOKUP:
        return (image for image in visible if slice_in(image).has_weak_definitions)
    return visible
