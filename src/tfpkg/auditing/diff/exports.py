"""The exports that a new build lacks, folded by what became of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from posixpath import basename

from tfpkg.cxx.abi import without_abseil_release
from tfpkg.cxx.names import inner_name, is_template_instance
from tfpkg.frameworks.base import Framework
from tfpkg.model.binary import Binary, Cause, stem

MOVED, OTHER_VERSION, TEMPLATE = "moved", "symbol-version", "template"
"""The causes that only a diff gives. The others are those of an undefined symbol."""

_MAX_NAMESAKES = 40


@dataclass(frozen=True)
class RemovedExports:
    causes: tuple[str, ...]
    symbols: tuple[str, ...]
    """The framework's own come first, and the shortest of them makes the best example."""
    successor: str | None
    """The export that took the first symbol's place."""

    def spelled_with(self, prefix: str) -> RemovedExports:
        """With the names as a platform's own tools print them."""
        symbols = tuple(prefix + symbol for symbol in self.symbols)
        return RemovedExports(self.causes, symbols, self.successor and prefix + self.successor)


def removed_exports(
    old: Mapping[str, Binary], new: Mapping[str, Binary], added: Sequence[str], framework: Framework
) -> tuple[RemovedExports, ...]:
    """What those who link to one of the `old` libraries no longer find through its successor."""
    lost = set[str]()
    for name, library in old.items():
        successors = [name] if name in new else [each for each in new if stem(each) == stem(name)]
        lost.update(_unmet(library, _scope(successors or new, new)))
    kept: dict[str, set[str]] = defaultdict(set)
    for version, names in (pair for each in new.values() for pair in _offered(each)):
        for symbol in lost.intersection(names):
            kept[symbol].add(version)
    successions = _Successions(added, framework)
    groups: dict[tuple[str, ...], dict[str, str | None]] = defaultdict(dict)
    for symbol in sorted(lost, key=lambda s: (not framework.owns_symbol(s), len(s), s)):
        if after := kept.get(symbol):
            before = _versions_of(symbol, old.values())
            groups[(MOVED if before & after else OTHER_VERSION,)][symbol] = None
        else:
            causes, successor = successions.of(symbol)
            groups[causes][symbol] = successor
    folded = (
        RemovedExports(c, (*found,), next(iter(found.values()))) for c, found in groups.items()
    )
    return tuple(sorted(folded, key=lambda g: (TEMPLATE in g.causes, -len(g.symbols))))


def added_exports(old: Mapping[str, Binary], new: Mapping[str, Binary]) -> tuple[str, ...]:
    before, after = (
        [names for library in side.values() for _, names in _offered(library)]
        for side in (old, new)
    )
    return tuple(sorted(set[str]().union(*after).difference(*before)))


class _Successions:
    """Finds the new export that stands for a removed one."""

    def __init__(self, added: Sequence[str], framework: Framework) -> None:
        self._framework = framework
        self._but_for_abseil = {without_abseil_release(name): name for name in added}
        self._namesakes: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in added:
            if key := inner_name(name):
                self._namesakes[key].append(name)

    def of(self, symbol: str) -> tuple[tuple[str, ...], str | None]:
        if successor := self._but_for_abseil.get(without_abseil_release(symbol)):
            return (Cause.ABSEIL_VERSION,), successor
        if is_template_instance(symbol):
            return (TEMPLATE,), None
        namesakes = self._namesakes.get(inner_name(symbol), [])[:_MAX_NAMESAKES]
        miss = self._framework.nearest_export(symbol, namesakes) if namesakes else None
        return (miss.causes, miss.offered) if miss else ((Cause.ABSENT,), None)


def with_needs(
    names: Iterable[str],
    libraries: Mapping[str, Binary],
    needs_of: Callable[[Binary], Iterable[str]] = lambda binary: binary.dynamic.needed,
) -> dict[str, Binary]:
    """The named libraries, and those of the others that they need at any depth."""
    reached = list(names)
    for name in reached:
        reached += [n for n in needs_of(libraries[name]) if n in libraries and n not in reached]
    return {name: libraries[name] for name in reached}


def _scope(names: Iterable[str], libraries: Mapping[str, Binary]) -> list[Binary]:
    """Where a symbol of these libraries is looked for. dyld follows only their re-exports."""

    def searched(binary: Binary) -> Iterable[str]:
        if binary.macho is None:
            return binary.dynamic.needed
        dylibs = binary.macho.slices[0].dylibs
        return (basename(dylib.install_name) for dylib in dylibs if dylib.is_reexported)

    return list(with_needs(names, libraries, searched).values())


def _offered(library: Binary) -> Iterator[tuple[str, Iterable[str]]]:
    """The exports of each version, and the single names that a Mach-O file re-exports."""
    yield from library.dynamic.exports.items()
    if library.macho:
        yield "", library.macho.slices[0].reexports


def _unmet(old: Binary, scope: list[Binary]) -> Iterator[str]:
    dynamics = [each.dynamic for each in scope]
    reexports = [each.macho.slices[0].reexports for each in scope if each.macho]
    for key, names in _offered(old):
        version = key.removeprefix("@")
        # The loader refuses a library that has versions, but not the one that was linked against.
        usable = (
            d for d in dynamics if not version or version in (d.version_definitions or [version])
        )
        offered = (each for dynamic in usable for each in dynamic.exports_matching(version))
        yield from set(names).difference(*offered, *reexports, old.dynamic.version_definitions)


def _versions_of(symbol: str, libraries: Iterable[Binary]) -> set[str]:
    return {key for library in libraries for key, names in _offered(library) if symbol in names}
