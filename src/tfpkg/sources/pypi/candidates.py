"""The wheels that an index offers, and the release and Python to ask pip for."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from urllib.parse import unquote

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from tfpkg.core.record import plain_record
from tfpkg.ecosystems.wheel.markers import LATEST_PATCH
from tfpkg.sources.system import System

THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_WHEEL = re.compile(r"/([^/\s]+\.whl)(?=[\s#?,]|$)")
_REQUIRES_PYTHON = re.compile(r"\(requires-python:([^)]*)\)")
_CPYTHON = re.compile(r"cp(\d)(\d+)")


@plain_record
class WheelCandidate:
    version: Version
    tags: frozenset[Tag]
    requires_python: SpecifierSet
    withheld: bool
    """Whether pip passes it over, since it was yanked or is newer than `uploaded-prior-to`."""

    def python_release(
        self, python: str, platforms: Sequence[str], patch: int | None
    ) -> str | None:
        """The newest release of `python` that the wheel installs on, such as "3.11.99"."""
        tags = (tag for tag in self.tags if tag.platform == "any" or tag.platform in platforms)
        if not any(_runs_on(tag, python) for tag in tags):
            return None
        patches = range(LATEST_PATCH, -1, -1) if patch is None else [patch]
        return _newest_admitted(self.requires_python, python, tuple(patches))


def parse_candidates(name: str, log: str) -> list[WheelCandidate]:
    """The wheels of project `name` in pip's log.

    The links are parsed, and not the sentences around them, which differ between versions of pip.
    """
    candidates, too_new = [], set()
    for line in log.splitlines():
        if link := _WHEEL.search(line):
            try:
                project, version, _, tags = parse_wheel_filename(unquote(link[1]))
            except ValueError:
                continue
            if project == name:
                candidates.append(
                    WheelCandidate(version, tags, _requires_python(line), "yanked" in line)
                )
                if "not prior to" in line:
                    too_new.add(version)
    # pip looks at the upload time only of wheels for this machine, so one speaks for its release.
    return [replace(c, withheld=True) if c.version in too_new else c for c in candidates]


def releases(
    candidates: Sequence[WheelCandidate],
    specifier: SpecifierSet,
    system: System,
    *,
    pinned: bool = False,
    prereleases: Callable[[], bool | None] = lambda: None,
) -> dict[Version, str]:
    """Each release that fits, oldest first, with the best Python release that it has a wheel for.

    `prereleases` tells what pip's settings say of them. It is slow, and asked only if one fits.
    """
    candidates = [
        candidate
        for candidate in candidates
        if (pinned or not candidate.withheld)
        and specifier.contains(candidate.version, prereleases=True)
    ]
    platforms = system.wheel_platforms
    found: dict[Version, str] = {}
    for python in _pythons(candidates, system):
        for candidate in candidates:
            if release := candidate.python_release(python, platforms, system.python_patch):
                found.setdefault(candidate.version, release)
    allowed = prereleases() if any(version.is_prerelease for version in found) else None
    admitted = _admitted(found, specifier, allowed)
    admitted |= _admitted(built_for(system, found), specifier, allowed)
    return {version: found[version] for version in sorted(admitted)}


def built_for(system: System, found: dict[Version, str]) -> list[Version]:
    """Those of the `releases` that have a wheel for the system's own Python."""
    return [version for version in found if found[version].startswith(f"{system.python}.")]


def _admitted(
    versions: Collection[Version], specifier: SpecifierSet, prereleases: bool | None
) -> set[Version]:
    """Unless a setting decides, pre-releases count if they are asked for or nothing else fits."""
    finals = {version for version in versions if not version.is_prerelease}
    if prereleases is None:
        prereleases = bool(specifier.prereleases) or not finals
    return set(versions) if prereleases else finals


@lru_cache(maxsize=1024)
def _newest_admitted(requires: SpecifierSet, python: str, patches: tuple[int, ...]) -> str | None:
    return next((f"{python}.{n}" for n in patches if f"{python}.{n}" in requires), None)


def _pythons(candidates: Iterable[WheelCandidate], system: System) -> list[str]:
    if system.python and system.python_is_fixed:
        return [system.python]
    built = (
        _CPYTHON.fullmatch(tag.interpreter) for candidate in candidates for tag in candidate.tags
    )
    others = sorted({(int(match[1]), int(match[2])) for match in built if match}, reverse=True)
    return [system.python or THIS_PYTHON, THIS_PYTHON, *(f"{x}.{y}" for x, y in others)]


def _runs_on(tag: Tag, python: str) -> bool:
    major, minor = python.split(".")
    match = re.fullmatch(rf"(cp|py){major}(\d*)", tag.interpreter)
    if not match:
        return False
    if tag.abi == "abi3" or match[1] == "py":
        return int(match[2] or 0) <= int(minor)
    return match[2] == minor and not tag.abi.endswith("t")


def _requires_python(line: str) -> SpecifierSet:
    match = _REQUIRES_PYTHON.search(line)
    try:
        return SpecifierSet(match[1] if match else "")
    except InvalidSpecifier:
        return SpecifierSet()
