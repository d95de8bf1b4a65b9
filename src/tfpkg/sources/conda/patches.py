"""The narrowest change to a package's dependencies that keeps a solver from what fails."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, takewhile

from tfpkg.auditing.base import Registry
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.conda.specs import admits, build_pattern, parse_spec
from tfpkg.frameworks.base import Framework
from tfpkg.model.package import Dependency, Metadata
from tfpkg.sources.builds import ABI_LIBRARIES, abi_pins, admits_build, asked_names, frameworks_of


@plain_record
class Trial:
    """How a package fared on one build that its metadata admits."""

    build: Sequence[Metadata]
    """The framework's packages, as `admits_build` takes them."""
    works: bool | None
    causes: Sequence[str] = ()


@plain_record
class SpecChange:
    section: str
    """Either "depends" or "constrains"."""
    old: str | None
    """None if `new` is added."""
    new: str


@plain_record(kw_only=True)
class RepodataPatch:
    package: Metadata
    changes: tuple[SpecChange, ...]
    failing: tuple[Trial, ...]
    timestamp_lt: int
    """A build with this timestamp or a later one is not touched."""
    unmended: str = ""
    """Why it leaves the failures on one of the package's frameworks, if it does."""


@plain_record
class NoPatch:
    reason: str


def narrowest_patch(
    registry: Registry, package: Metadata, trials: Sequence[Trial], built: int = 0
) -> RepodataPatch | NoPatch | None:
    """A patch that shuts out every failing build and no working one. None if nothing fails.

    Of those that do, it is the one that shuts out the fewest builds without a verdict, and then
    has the fewest changes. A bound on the build string is the last resort, since it says nothing
    of the cause. `built` is the package's timestamp, if that is known.
    """
    patched, mended, reasons = package, list[Trial](), []
    frameworks = frameworks_of(registry, (member for trial in trials for member in trial.build))
    for framework in frameworks:
        own = [trial for trial in trials if framework.owns_part(trial.build[0].name)]
        if failing := [trial for trial in own if trial.works is False]:
            match _narrowed(registry, framework, patched, own):
                case NoPatch(reason):
                    reasons.append(f"on {framework.title}, {reason}" if frameworks[1:] else reason)
                case Metadata() as narrowed:
                    patched, mended = narrowed, [*mended, *failing]
    if not mended:
        return NoPatch("; ".join(reasons)) if reasons else None
    return RepodataPatch(
        package=package,
        changes=_changes(package, patched),
        failing=tuple(mended),
        timestamp_lt=(built or int(time.time() * 1000)) + 1,
        unmended="; ".join(reasons),
    )


def _narrowed(
    registry: Registry, framework: Framework, package: Metadata, trials: Sequence[Trial]
) -> Metadata | NoPatch:
    """The package with bounds that shut out the failing builds of one framework."""
    if not any(trial.works for trial in trials):
        if any(trial.works is None for trial in trials):
            return NoPatch("no pair is known to work; some fail, and the rest couldn't be judged")
        return NoPatch("no pair works, so it needs a rebuild")
    failing, fitting = [trial for trial in trials if trial.works is False], []
    for patched, names_build in _Search(registry, framework, package, trials).candidates():
        shut_out = [t for t in trials if not admits_build(registry, patched, t.build)]
        if all(trial in shut_out for trial in failing) and not any(t.works for t in shut_out):
            fitting.append(((names_build, len(shut_out), len(_changes(package, patched))), patched))
    if not fitting:
        return NoPatch("no bound tells the builds that work from those that fail")
    return min(fitting, key=lambda candidate: candidate[0])[1]


def apply_changes(specs: Sequence[str], section: str, changes: Sequence[SpecChange]) -> list[str]:
    ours = [change for change in changes if change.section == section]
    replaced = {change.old: change.new for change in ours}
    added = (change.new for change in ours if change.old is None)
    return list(dict.fromkeys([*(replaced.get(spec, spec) for spec in specs), *added]))


@plain_record
class _NewBound:
    name: str
    version: str = ""
    build: str = ""


class _Search:
    def __init__(
        self, registry: Registry, framework: Framework, package: Metadata, trials: Sequence[Trial]
    ) -> None:
        self._framework = framework
        self._registry, self._package, self._trials = registry, package, trials
        self._working = [trial.build for trial in trials if trial.works]
        self._names = asked_names(framework, package) or [self._working[0][0].name]

    def candidates(self) -> Iterator[tuple[Metadata, bool]]:
        """The package with each choice of other bounds, and the version bound that is then left.

        Each comes with whether it has a new bound on the build string.
        """
        choices = [*self._library_bounds(), *self._build_bounds()]
        for size in range(len(ABI_LIBRARIES) + 2):
            for chosen in combinations(choices, size):
                patched = self._package
                for bounds in chosen:
                    patched = self._with(patched, bounds)
                names_build = any(bound.build for bounds in chosen for bound in bounds)
                yield self._with(patched, self._version_bounds(patched)), names_build

    def _library_bounds(self) -> Iterator[list[_NewBound]]:
        """For Abseil and for protobuf, the versions that the working builds pin."""
        for name in ABI_LIBRARIES if self._framework.exports_abi_libraries else ():
            pins = (abi_pins(build, name) for build in self._working)
            ranges = {_both(*(pin.constraint for pin in each)) for each in pins if each}
            if ranges:
                yield [_NewBound(name, "|".join(sorted(ranges)))]

    def _build_bounds(self) -> Iterator[list[_NewBound]]:
        """Patterns that the working builds' strings share: a flavour, a number, or all of it."""
        members = [member for build in self._working for member in build]
        strings = [member.build for member in members if member.name in self._names]
        start, end = _shared_start(strings), _shared_start([s[::-1] for s in strings])[::-1]
        flavour, number = re.match("[a-z]+", start), re.search(r"_\d+$", end)
        patterns = [flavour and f"{flavour[0]}*", number and f"*{number[0]}"]
        patterns.append(start if len(set(strings)) == 1 else f"{start}*")
        for pattern in dict.fromkeys(patterns):
            if pattern and pattern != "*":
                yield [_NewBound(name, build=pattern) for name in self._names]

    def _version_bounds(self, package: Metadata) -> list[_NewBound]:
        left = [t for t in self._trials if admits_build(self._registry, package, t.build)]
        failing = {trial.build[0].version for trial in left if trial.works is False}
        kept = {trial.build[0].version for trial in left} - failing
        if not failing or not kept:
            return []
        below = {bad for bad in failing if all(admits(f">{bad}", good) for good in kept)}
        above = {bad for bad in failing if all(admits(f"<{bad}", good) for good in kept)}
        terms = [_lower_bound(_newest(below), kept)] if below else []
        terms += [_upper_bound(_oldest(above), kept)] if above else []
        terms += [f"!={bad}" for bad in sorted(failing - below - above)]
        return [_NewBound(name, ",".join(terms)) for name in self._names]

    def _with(self, package: Metadata, bounds: Sequence[_NewBound]) -> Metadata:
        depends = list(package.depends)
        for bound in bounds:
            named = [each for each in depends if each.name == bound.name and _is_plain(each)]
            if old := max(named, key=lambda each: bool(each.constraint), default=None):
                version = _both(old.constraint, bound.version)
                text = _spec(bound.name, version, bound.build or build_pattern(old.text) or "")
                depends[depends.index(old)] = parse_spec(text, optional=old.optional)
            else:
                text = _spec(bound.name, bound.version, bound.build)
                depends.append(parse_spec(text, optional=not self._is_always_installed(bound.name)))
        return replace(package, depends=tuple(depends))

    def _is_always_installed(self, name: str) -> bool:
        """If it isn't, the new bound must be a constraint, which installs nothing."""
        required = (each.name for each in self._package.depends if not each.optional)
        has_framework = any(map(self._framework.owns_part, required))
        return has_framework and all(abi_pins(build, name) for build in self._working)


def _is_plain(dependency: Dependency) -> bool:
    """A spec with a channel, a condition or extras is left as it is, and gets a second one."""
    return not dependency.extra and not re.search(r"\[|::", dependency.text)


def _changes(package: Metadata, patched: Metadata) -> tuple[SpecChange, ...]:
    olds = [*package.depends, *[None] * (len(patched.depends) - len(package.depends))]
    return tuple(
        SpecChange("constrains" if new.optional else "depends", old.text if old else None, new.text)
        for old, new in zip(olds, patched.depends, strict=True)
        if old != new
    )


def _shared_start(strings: Sequence[str]) -> str:
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*strings, strict=False))
    return "".join(letters[0] for letters in alike)


def _spec(name: str, version: str, build: str) -> str:
    return f"{name} {version or '*'} {build}".strip()


def _both(*constraints: str) -> str:
    """A constraint that admits what all of these do. It has no parentheses, for older clients."""
    choices: list[list[str]] = [[]]
    for constraint in filter(None, constraints):
        if "(" in constraint:
            choices = [[*terms, f"({constraint})"] for terms in choices]
        else:
            others = [each.split(",") for each in constraint.split("|")]
            choices = [[*terms, *more] for terms in choices for more in others]
    return "|".join(",".join(_tightest(terms)) for terms in choices)


def _tightest(terms: Sequence[str]) -> list[str]:
    """Leaves out a bound that another in the same direction makes idle."""
    ordered = {t: re.fullmatch(r"([<>])=?([\w.]+)", t) for t in terms}
    limits = [match for match in ordered.values() if match]

    def is_idle(term: str) -> bool:
        own = ordered[term]
        return own is not None and any(
            other[1] == own[1] and admits(own[1] + own[2], other[2]) for other in limits
        )

    return sorted((t for t in ordered if not is_idle(t)), key=lambda t: (t[0] == "!", t[0] == "<"))


def _lower_bound(failing: str, kept: set[str]) -> str:
    minor = _minor(failing)
    if minor and minor not in map(_minor, kept):
        oldest = _minor(_oldest(kept)) or minor
        start = f"{minor[0]}.{minor[1] + 1}" if oldest[0] == minor[0] else f"{oldest[0]}"
        if admits(f">={start}", _oldest(kept)):
            return f">={start}"
    return f">{failing}"


def _upper_bound(failing: str, kept: set[str]) -> str:
    minor = _minor(failing)
    if minor and minor not in map(_minor, kept):
        return f"<{minor[0]}.{minor[1]}.0a0"
    return f"<{failing}"


def _minor(version: str) -> tuple[int, int] | None:
    match = re.match(r"(\d{1,9})\.(\d{1,9})\b", version)
    return (int(match[1]), int(match[2])) if match else None


def _oldest(versions: set[str]) -> str:
    return min(versions, key=lambda one: (sum(admits(f"<{one}", v) for v in versions), one))


def _newest(versions: set[str]) -> str:
    return min(versions, key=lambda one: (sum(admits(f">{one}", v) for v in versions), one))
