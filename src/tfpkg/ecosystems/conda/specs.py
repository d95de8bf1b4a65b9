"""conda's specs and versions. py-rattler parses and matches them, and is imported on first use."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from tfpkg.core import limits
from tfpkg.core.errors import InputError
from tfpkg.model.package import Dependency, Metadata

if TYPE_CHECKING:
    from rattler import MatchSpec

_MAX_PARENTHESES = 32
"""rattler parses nested parentheses by recursion, and thousands of them overflow its stack."""
_CONDITION_TOKEN = re.compile(r"""[()]|(?:[^\s()[]|\[(?:"[^"]*"|'[^']*'|[^]"'])*])+""")
_ON_EVERY_SYSTEM, _ON_NO_SYSTEM = ("__unix", "__archspec"), ("__win",)
_ONLY_ON = {"__linux": "linux", "__glibc": "linux", "__osx": "osx"}
"""The virtual packages that only one family of subdirs has."""


class _Truth(IntEnum):
    """In this order, `and` is the minimum and `or` is the maximum."""

    NO = 0
    MAYBE = 1
    YES = 2


def parse_spec(text: str, *, optional: bool = False) -> Dependency:
    """Parses a spec. One with a version that rattler can't read admits any version."""
    spec = _match_spec(text) or _match_spec(re.split(r"[\s<>=!~\[]", text.strip())[0])
    name = spec.name.as_package_name() if spec else None
    if spec is None or name is None:
        raise InputError(f"its dependency {text[:80]!r} is no conda spec")
    version = str(spec.version or "*")
    return Dependency(name.normalized, "" if version == "*" else version, text, optional=optional)


def applicable(
    dependencies: Iterable[Dependency], python: str | None, subdir: str
) -> Iterator[Dependency]:
    """Drops the dependencies whose `when` condition (CEP 43) rules out this Python or subdir.

    One whose condition only a solver can decide is kept, but its version is no certain pin. It
    admits what any such dependency of that name admits, and anything beside a certain one.
    """
    judged = [(each, _applies(condition_of(each.text), python, subdir)) for each in dependencies]
    alternatives: dict[tuple[object, ...], list[str]] = {}
    for each, truth in judged:
        if truth is not _Truth.NO:
            constraint = each.constraint if truth is _Truth.MAYBE else ""
            alternatives.setdefault((each.name, each.extra, each.optional), []).append(constraint)
    for each, truth in judged:
        if truth is _Truth.YES:
            yield each
        elif truth is _Truth.MAYBE:
            either = dict.fromkeys(alternatives[each.name, each.extra, each.optional])
            yield replace(each, constraint="" if "" in either else "|".join(either))


def condition_of(text: str) -> str:
    """The `when` condition of a spec, or an empty string."""
    spec = _match_spec(text)
    return (spec and spec.condition) or ""


def extras_of(text: str) -> tuple[str, ...]:
    """The extras that a spec asks for (CEP 44)."""
    spec = _match_spec(text)
    return tuple((spec and spec.extras) or ())


def build_pattern(text: str) -> str | None:
    """The part of a spec that build strings must match, if it has one."""
    spec = _match_spec(text)
    return spec.build if spec else None


def admits(constraint: str, version: str) -> bool:
    return _matches(f"package[version='{constraint or '*'}']", "package", version, "0")


def satisfies(candidate: Metadata, dependency: Dependency) -> bool:
    if not candidate.build:
        return admits(dependency.constraint, candidate.version)
    return _matches(dependency.text, candidate.name, candidate.version, candidate.build)


def channel_url(name: str) -> str | None:
    """Where rattler looks for a channel of this name, or None if it is no valid name."""
    from rattler import Channel

    with suppress(Exception):
        return Channel(name).base_url.rstrip("/")
    return None


def build_string(build: str) -> Any:
    """Wraps `build` in the BuildString that newer py-rattler wants. Older releases take a str."""
    import rattler

    return getattr(rattler, "BuildString", str)(build)


def _applies(condition: str, python: str | None, subdir: str) -> _Truth:
    """rattler parses conditions, but evaluates them only inside a solve, which needs a channel."""
    tokens = _CONDITION_TOKEN.findall(condition)
    is_present = partial(_is_present, python=python, subdir=subdir)
    return _evaluate(iter(tokens), is_present) if tokens else _Truth.YES


def _evaluate(tokens: Iterator[str], is_present: Callable[[str], _Truth]) -> _Truth:
    """Consumes the tokens up to a closing parenthesis or the end."""
    earlier, current = _Truth.NO, _Truth.YES
    for token in tokens:
        if token == ")":
            break
        if token == "or":
            earlier, current = max(earlier, current), _Truth.YES
        elif token != "and":
            term = _evaluate(tokens, is_present) if token == "(" else is_present(token)
            current = min(current, term)
    return max(earlier, current)


def _is_present(text: str, python: str | None, subdir: str) -> _Truth:
    """Whether a package that matches the spec is installed beside one built for `python`."""
    spec = _match_spec(text)
    package = spec and spec.name.as_package_name()
    name = package.normalized if package else ""
    family = subdir.partition("-")[0]
    if name in _ON_NO_SYSTEM or (family != "noarch" and _ONLY_ON.get(name, family) != family):
        return _Truth.NO
    if text in _ON_EVERY_SYSTEM or _ONLY_ON.get(text) == family:
        return _Truth.YES
    if spec and name == "python" and python:
        constraint = str(spec.version or "")
        fits = {admits(constraint, version) for version in _patch_releases(python, constraint)}
        if fits == {False}:
            return _Truth.NO
        if fits == {True} and not spec.build:
            return _Truth.YES
    return _Truth.MAYBE


def _patch_releases(python: str, constraint: str) -> Sequence[str]:
    """Enough releases of this Python to show whether the constraint treats them all alike."""
    named = re.findall(rf"{re.escape(python)}\.(\d{{1,4}})", constraint)
    patches = {0, *map(int, named)}
    return [f"{python}.{patch + step}" for patch in patches for step in (0, 1)]


def _matches(text: str, name: str, version: str, build: str) -> bool:
    """Whether the package matches the spec. True also if either can't be parsed."""
    from rattler import PackageRecord

    with suppress(Exception):  # rattler's exceptions share no other base class.
        if spec := _match_spec(text):
            return spec.matches(PackageRecord(name, version, build_string(build), 0, "noarch"))
    return True


@lru_cache(maxsize=4096)
def _match_spec(text: str) -> MatchSpec | None:
    from rattler import MatchSpec

    if len(text) <= limits.MAX_NAME_BYTES and text.count("(") <= _MAX_PARENTHESES:
        with suppress(Exception):
            return MatchSpec(text)
    return None
