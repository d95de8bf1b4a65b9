"""The exports that a new build lacks, folded by what became of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfpkg.cxx.abi import without_abseil_release
from tfpkg.cxx.names import inner_name, is_template_instance
from tfpkg.frameworks.base import Framework
from tfpkg.model.binary import Binary, Cause, Dynamic, stem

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


def removed_exports(
    old: Mapping[str, Binary], new: Mapping[str, Binary], added: Sequence[str], framework: Framework
) -> tuple[RemovedExports, ...]:
    """What those who link to one of the `old` libraries no longer find through its successor."""
    lost = set[str]()
    for name, library in old.items():
        successors = [name] if name in new else [each for each in new if stem(each) == stem(name)]
        scope = [each.dynamic for each in with_needs(successors or new, new).values()]
        lost.update(_unmet(library.dynamic, scope))
    kept: dict[str, set[str]] = defaultdict(set)
    for version, names in (pair for each in new.values() for pair in each.dynamic.exports.items()):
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
        [names for library in side.values() for names in library.dynamic.exports.values()]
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


def with_needs(names: Iterable[str], libraries: Mapping[str, Binary]) -> dict[str, Binary]:
    """The named libraries, and those of the others that they need at any depth."""
    reached = list(names)
    for name in reached:
        reached += [
            n for n in libraries[name].dynamic.needed if n in libraries and n not in reached
        ]
    return {name: libraries[name] for name in reached}


def _unmet(old: Dynamic, scope: list[Dynamic]) -> Iterator[str]:
    for key, names in old.exports.items():
        version = key.removeprefix("@")
        # The loader refuses a library that has versions, but not the one that was linked against.
        usable = (
            d for d in scope if not version or version in (d.version_definitions or [version])
        )
        offered = (each for dynamic in usable for each in dynamic.exports_matching(version))
        yield from set(names).difference(*offered, old.version_definitions)


def _versions_of(symbol: str, libraries: Iterable[Binary]) -> set[str]:
    exported = (library.dynamic.exports for library in libraries)
    return {key for by_version in exported for key, names in by_version.items() if symbol in names}
