"""What a word of the command line names: a path, a pip requirement or a conda spec."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from tfpkg.auditing.base import Registry
from tfpkg.core.errors import InputError, UsageError
from tfpkg.core.record import plain_record
from tfpkg.core.text import redact
from tfpkg.ecosystems.conda.specs import build_pattern, extras_of, parse_spec, satisfies
from tfpkg.model.package import Dependency, Metadata, plain_name

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_FILE_SUFFIX = re.compile(
    r"\.(whl|conda|tar|bz2|gz|tgz|xz|zst|zip|egg|jar|dylib|so(\.\d+)*)$", re.IGNORECASE
)
_WHEEL_URL = re.compile(r"https?://\S*/([A-Za-z0-9_.]+)-[^/\s]+\.whl([?#]\S*)?")
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_CONDA_SPEC = re.compile(rf"({_NAME.pattern})(\s*[=<>!~\[].*|\s+[\d*].*)?")
_FULL_VERSION = re.compile(r"\s*(==\s*\d[\w.+]*|=?\s*\d+\.\d+\.[\w.+]*\w)([= ]\S+)?")


@plain_record
class PipSpec:
    requirement: Requirement

    @property
    def name(self) -> str:
        return pip_name(self.requirement.name)

    @property
    def pinned(self) -> bool:
        exact = (s for s in self.requirement.specifier if s.operator in ("==", "==="))
        return bool(self.requirement.url) or any("*" not in s.version for s in exact)

    def __str__(self) -> str:
        return redact(str(self.requirement))


@plain_record
class CondaSpec:
    name: str
    constraint: str = ""
    """All that follows the name, as it was written."""
    channel: str | None = None

    @property
    def text(self) -> str:
        return self.name + self.constraint

    @property
    def extras(self) -> tuple[str, ...]:
        return extras_of(self.text)

    @property
    def pinned(self) -> bool:
        return bool(_FULL_VERSION.fullmatch(self.constraint))

    def at_version(self, version: str, build: str = "") -> CondaSpec:
        """A spec for exactly `version`, with the same channel and extras. The build may narrow."""
        constraint = f"=={version} {build or build_pattern(self.text) or ''}".rstrip()
        if self.extras:
            constraint += f"[extras=[{','.join(self.extras)}]]"
        return CondaSpec(self.name, constraint, self.channel)

    def __str__(self) -> str:
        return redact(f"{self.channel}::{self.text}" if self.channel else self.text)


Spec = PipSpec | CondaSpec


@plain_record
class Pattern:
    """Selects packages of either ecosystem by a name, which may have wildcards, and a version."""

    name: str
    bound: Dependency

    def matches(self, package: Metadata) -> bool:
        is_named = fnmatchcase(plain_name(package.name), self.name)
        return is_named and satisfies(replace(package, name=self.bound.name), self.bound)


def parse_pattern(text: str) -> Pattern:
    match = re.fullmatch(r"([\w.*-]+)(\s*[=<>!~\[].*|\s+[\d*].*)?", text.strip())
    bound = parse_spec(f"package{match[2] or ''}") if match else None
    if not match or not bound or (match[2] and not bound.constraint and "*" not in match[2]):
        examples = "horovod, 'deepmd-kit>=3' or 'tensorflow-*'"
        raise UsageError(f"--match takes a spec such as {examples}, not {text!r}")
    return Pattern(plain_name(match[1]), bound)


def pip_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def parse_input(given: str, registry: Registry, *, prefer_conda: bool = False) -> Path | Spec:
    """Parses an argument as a path or a spec.

    Anything that exists is a path, and what looks like a path is never looked up on the network.
    """
    if os.path.lexists(given):
        return Path(given)
    text = given.strip()
    if not text:
        raise InputError("no such file: a package name is empty, as from an unset variable")
    if text.startswith("pip::"):
        return _pip_spec(text.removeprefix("pip::"))
    channel, separator, rest = text.rpartition("::")
    if separator and "/" not in rest:
        return conda_spec(rest, channel)
    if "://" in text:
        return _pip_spec(text)
    if "/" in text or _FILE_SUFFIX.search(text) or not _NAME.match(text):
        raise InputError(f"{given}: no such file or folder")
    if _NAME.fullmatch(text) and not (prefer_conda or _is_well_known(text, registry)):
        hint = f"to look the name up, write pip::{text} or conda-forge::{text}"
        raise InputError(f"{given}: no such file or folder; {hint}")
    if not prefer_conda and _requirement(text):
        return _pip_spec(text)
    # An "=" or a blank after the name is conda's alone, while extras and markers are pip's.
    if _CONDA_SPEC.fullmatch(text) and not re.search(r";|^[^[]*\[[^=]*(\]|$)", text):
        return conda_spec(text)
    if _requirement(text):
        return _pip_spec(text)
    raise InputError(f"{given}: no such file or folder, and no pip requirement or conda spec")


def conda_spec(text: str, channel: str | None = None) -> CondaSpec:
    match = _CONDA_SPEC.fullmatch(text.strip())
    if not match or channel == "":
        raise UsageError(f"{redact(text)!r} is no conda spec; one is conda-forge::tensorflow=2.19")
    return CondaSpec(match[1].lower(), match[2] or "", channel)


def names_channel(given: str, registry: Registry) -> bool:
    """Whether a word that may also name a package is a conda channel's folder, name or URL."""
    if os.path.lexists(given):
        return any(Path(given).glob("*/repodata.json"))
    is_spec = "::" in given or _FILE_SUFFIX.search(given) or _is_well_known(given, registry)
    return not is_spec and bool(re.fullmatch(r"[\w-]+(/label/[\w.-]+)?|\w+://\S+", given))


def is_wheel_url(url: str) -> bool:
    return bool(_WHEEL_URL.fullmatch(url))


def _is_well_known(word: str, registry: Registry) -> bool:
    """Whether it names a framework or one of its add-ons, such as tensorflow-text."""
    add_ons = (rf"{framework.module}(-[a-z]+)+" for framework in registry.frameworks)
    return registry.is_framework(word) or any(re.fullmatch(each, word) for each in add_ons)


def _requirement(text: str) -> Requirement | None:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def _pip_spec(text: str) -> PipSpec:
    url = _WHEEL_URL.fullmatch(text)
    requirement = _requirement(f"{url[1]} @ {text}" if url else text)
    if "://" in text and not (requirement and is_wheel_url(requirement.url or "")):
        raise UsageError(f"{redact(text)}: a URL must lead to a wheel, or be a channel before '::'")
    if requirement is None:
        raise UsageError(f"{text!r} is no pip requirement; one is tensorflow-cpu==2.15.0")
    return PipSpec(requirement)
