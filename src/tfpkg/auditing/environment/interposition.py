"""Other packages' libraries whose calls to their own functions end up in the framework."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tfpkg.auditing.base import Audit, Check
from tfpkg.core.findings import Finding, Rank, Result, Rule, Severity
from tfpkg.core.record import plain_record
from tfpkg.core.text import count, some
from tfpkg.cxx.abi import readable
from tfpkg.cxx.names import qualified_name
from tfpkg.model.binary import is_named_as_library
from tfpkg.model.package import Distribution

SYMBOL_INTERPOSED = Rule(
    "symbol-interposed",
    Severity.WARNING,
    "a library's calls to its own functions bind to the framework's copies",
    remedy="Import the other package before the framework.",
    explanation="TensorFlow exports the libraries that it bundles, such as LLVM and zstd. The "
    "loader takes the first definition that it finds, so another copy of such a library that is "
    "loaded later calls into TensorFlow's. If the two are of different releases, that crashes with "
    "no error from the loader. Only an installed environment is checked.",
    subjects_are_evidence=True,
    rank=Rank.ROOT_CAUSE,
)
_SMALLEST_LIBRARY = 20
_WHOLE = 0.95
_SYMBOLS_SHOWN = 3
_LIBRARIES_SHOWN = 3


@plain_record
class _Victim:
    """A library that loses some of its symbols to the framework."""

    location: str
    symbols: tuple[str, ...]
    taken_by: tuple[str, ...]
    """The locations of the framework's libraries whose copies are used."""
    kept: int
    """How many symbols of the same namespaces and prefixes still bind to the library itself."""
    is_replaced_whole: bool
    """Whether all of a bundled library is swapped for the framework's, which tends to work.

    The crashes come from a mixture of two releases, or from a few names that merely coincide.
    """


def check(audit: Audit) -> Iterator[Result]:
    if not _has_importable_framework(audit):
        return
    survey = _Survey(audit)
    if not survey.can_have_victims:
        return
    for distribution in audit.package.distributions:
        if users := survey.victims_of(distribution):
            yield _finding(audit, distribution, users, survey)
    if survey.unreadable:
        names = some(map(posixpath.basename, survey.unreadable))
        yield SYMBOL_INTERPOSED.skip(f"the symbol tables of {names} can't be read")


def _has_importable_framework(audit: Audit) -> bool:
    installation = audit.installation
    return audit.package.installed and bool(installation and installation.entry)


class _Survey:
    """Walks the libraries of an environment's other packages, and reads only their tables."""

    def __init__(self, audit: Audit) -> None:
        assert audit.installation and audit.installation.entry
        self._audit, self._prefix = audit, audit.prefix
        self._is_global = audit.installation.loads_globally
        entry = audit.prefix.binary(audit.installation.entry)
        self._machine = entry.machine if entry else ""
        loaded = audit.linker.preloaded(self._machine) if entry else []
        self.preloaded = {each.name: each.location for each in loaded if each.location}
        """The locations of the libraries that come in with the framework, by soname."""
        folder = f"{audit.prefix.resolve(audit.installation.folder)}/"
        self._framework_files = {
            location
            for name, location in self.preloaded.items()
            if audit.framework.owns_library(name) or location.startswith(folder)
        }
        self._victims: dict[str, _Victim | None] = {}
        self._needs: dict[str, list[str]] = {}
        self.unreadable: list[str] = []

    @property
    def can_have_victims(self) -> bool:
        return bool(self.preloaded) and (
            self._is_global or any(map(self._victim, self.preloaded.values()))
        )

    def victims_of(self, distribution: Distribution) -> dict[_Victim, str]:
        """The victims that the package loads, each with the path of a library that brings it in.

        A package that is built on the framework is left out: it was tested beside it, and can't be
        imported first.
        """
        metadata, framework = distribution.metadata, self._audit.framework
        names = (metadata.name, *(each.name for each in metadata.depends if not each.optional))
        if any(map(framework.owns_part, names)):
            return {}
        paths = [p for p in distribution.files if is_named_as_library(p) and self._site_of(p)]
        own = {posixpath.basename(path): path for path in paths}
        victims: dict[_Victim, str] = {}
        for path in sorted(paths, key=lambda path: not _is_named_as_module(path)):
            libraries = self._brought_in(path, own)
            if self._framework_files.isdisjoint(libraries):
                for victim in filter(None, map(self._victim, libraries)):
                    victims.setdefault(victim, path)
        return victims

    def module_of(self, path: str) -> tuple[str, str]:
        """The Python package that holds a library, and the library's own dotted name."""
        site = self._site_of(path)
        parts = path.removeprefix(site).partition(".so")[0].split("/")
        parts[-1] = parts[-1].partition(".")[0]
        # A namespace, such as "google", has no __init__.py, and importing it loads nothing.
        for depth in range(1, len(parts)):
            if self.locate(f"{site}{'/'.join(parts[:depth])}/__init__.py"):
                return ".".join(parts[:depth]), ".".join(parts)
        return ".".join(parts), ".".join(parts)

    def _brought_in(self, path: str, own: dict[str, str]) -> list[str]:
        """A library and its needs, which are found by name among the installed files.

        What the framework's needs need in turn is the framework's affair, and isn't followed.
        """
        order = [location] if (location := self.locate(path)) else []
        for location in order:
            if location in self.preloaded.values():
                continue
            for name in self._needed_by(location):
                found = self.preloaded.get(name) or self.locate(own.get(name, f"lib/{name}"))
                if found and found not in order:
                    order.append(found)
        return order

    def _needed_by(self, location: str) -> list[str]:
        if location not in self._needs:
            self._needs[location] = [*self._audit.platform.needed_libraries(Path(location))]
        return self._needs[location]

    def _victim(self, location: str) -> _Victim | None:
        if location not in self._victims:
            self._victims[location] = self._examine(location)
        return self._victims[location]

    def _examine(self, location: str) -> _Victim | None:
        if location in self._framework_files:
            return None
        takeover = self._audit.linker.interposed(location, self._machine)
        if takeover is None:
            self.unreadable.append(location)
            return None
        taken = {at: names for at, names in takeover.taken.items() if at in self._framework_files}
        symbols = sorted(name for names in taken.values() for name in names)
        if not symbols:
            return None
        families = set(map(_family, symbols))
        kept = sum(_family(name) in families for name in takeover.kept)
        # Outside the global scope, callers still enter the library's own copy: always a mixture.
        enough = max(_SMALLEST_LIBRARY, _WHOLE * (len(symbols) + kept))
        is_whole = self._is_global and len(symbols) >= enough
        return _Victim(location, tuple(symbols), tuple(taken), kept, is_whole)

    def locate(self, path: str) -> str | None:
        location = self._prefix.place(self._audit.package, path)
        return self._prefix.resolve(location) if self._prefix.is_file(location) else None

    def _site_of(self, path: str) -> str:
        return next((site for site in self._sites if path.startswith(site)), "")

    @cached_property
    def _sites(self) -> list[str]:
        return [f"{site}/" for site in self._audit.package.site_folders]


def _family(symbol: str) -> str:
    """The outer namespace of a C++ symbol, or the prefix of a C symbol."""
    return next(iter(qualified_name(symbol)), "") or symbol.lstrip("_").partition("_")[0]


def _is_named_as_module(path: str) -> bool:
    name = posixpath.basename(path)
    return ".cpython-" in name or ".abi3." in name


def _finding(
    audit: Audit, distribution: Distribution, users: dict[_Victim, str], survey: _Survey
) -> Finding:
    assert audit.installation
    victims = sorted(users, key=lambda victim: (victim.is_replaced_whole, -len(victim.symbols)))
    worst, title, framework = victims[0], audit.framework.title, audit.framework.module
    name, path = posixpath.basename(worst.location), users[worst]
    if worst.location in survey.preloaded.values():
        cause, reason = "framework-needs", f"{title} needs {name} too, and loads it behind its own"
    else:
        cause, reason = "global-scope", f"{title} puts its symbols in the global scope"
    # Behind the global scope, -Bsymbolic doesn't protect the calls that another library makes.
    is_called_from_outside = cause == "global-scope" and worst.location != survey.locate(path)
    how = "statically, with hidden symbols" if is_called_from_outside else "with -Wl,-Bsymbolic"
    package, module = survey.module_of(path)
    remedy = f"Put `import {package}` before `import {framework}`"
    if module != package and _is_named_as_module(path):
        remedy += f", and `import {module}` too if the package doesn't load that at once"
    order = f"{distribution.metadata.label} is imported after {audit.installation.label}"
    outcome = f"{name} uses {title}'s copies of {len(worst.symbols):,} of its own symbols"
    is_harmless = worst.is_replaced_whole
    return SYMBOL_INTERPOSED.at(
        path,
        f"if {order}, {outcome}, which {'tends to work' if is_harmless else 'can crash'}",
        causes=[cause],
        subjects=[posixpath.basename(victim.location) for victim in victims],
        details=[reason, *map(_describe, victims[:_LIBRARIES_SHOWN])],
        severity=Severity.NOTE if is_harmless else None,
        remedy=f"{remedy}. Its packager can link {name} {how}.",
    )


def _describe(victim: _Victim) -> str:
    shortest = sorted(victim.symbols, key=len)[:_SYMBOLS_SHOWN]
    return (
        f"{posixpath.basename(victim.location)} takes {count(len(victim.symbols), 'symbol')} from "
        f"{some(map(posixpath.basename, victim.taken_by))}, such as {some(map(readable, shortest))}"
        + (f", and keeps {victim.kept:,} of their kind" if victim.kept else "")
    )


CHECK = Check(
    rules=(SYMBOL_INTERPOSED,),
    run=check,
    material={SYMBOL_INTERPOSED: _has_importable_framework},
    platforms=("linux",),
)
