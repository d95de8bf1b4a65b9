"""What a package's macOS tags mean: the processors, and the oldest macOS that it promises."""

from __future__ import annotations

import re

from tfpkg.core.record import plain_record
from tfpkg.model.package import Metadata

Release = tuple[int, int]

SUBDIRS = {"arm64": "osx-arm64", "x86_64": "osx-64"}
FIRST_RELEASE = {"arm64": (11, 0)}
"""No older macOS runs on this processor, whatever a tag says."""

_ALIASES = {"aarch64": "arm64", "amd64": "x86_64", "x86-64": "x86_64"}
_ANY_RELEASE = (50, 0)
"""Stands for any macOS, because pip wants each tag spelled out."""

_TAG = re.compile(r"macosx_(\d{1,4})_(\d{1,4})_(\w+)")
# The names for several processors also cover 32-bit and PowerPC ones, which no Python now runs on.
_MACHINES_OF_FORMAT = {
    "arm64": ("arm64",),
    "universal2": ("arm64", "x86_64"),
    **dict.fromkeys(("x86_64", "intel", "fat64", "fat3", "universal"), ("x86_64",)),
}
_LOWER_BOUND = re.compile(r"(?:>=?|==?|~=)?(\d{1,4})(?:\.(\d{1,4}))?")


@plain_record
class OldestMacos:
    release: Release
    source: str
    """What makes the promise, such as "its tag macosx_11_0_arm64"."""


@plain_record
class MacosPackaging:
    """macOS's `Packaging`."""

    kernel = "Darwin"
    release_package = "__osx"

    def machine_named(self, name: str) -> str | None:
        name = _ALIASES.get(name, name)
        return name if name in SUBDIRS else None

    def machines_of(self, tag: str) -> tuple[str, ...]:
        return machines_of(tag)

    def oldest_release(self, metadata: Metadata, machine: str) -> Release | None:
        promise = oldest_macos(metadata, machine)
        return promise.release if promise else None

    def subdir(self, machine: str) -> str:
        return SUBDIRS[machine]

    def wheel_tags(self, machine: str, release: tuple[int, ...] | None) -> tuple[str, ...]:
        from packaging.tags import mac_platforms

        major, minor = release or _ANY_RELEASE
        return tuple(filter(machines_of, mac_platforms((major, minor), machine)))

    def virtual_packages(self, release: tuple[int, ...] | None) -> dict[str, str]:
        return {"__osx": spell(release or _ANY_RELEASE)}

    def describe(self, machine: str, release: tuple[int, ...] | None) -> str:
        return f"{machine} macOS {spell(release or ())}".strip()


def machines_of(tag: str) -> tuple[str, ...]:
    """The processors that one wheel tag or conda subdir names. Empty if it isn't for macOS."""
    if match := _TAG.fullmatch(tag):
        return _MACHINES_OF_FORMAT.get(match[3], ())
    return tuple(machine for machine, subdir in SUBDIRS.items() if tag == subdir)


def declared_machines(metadata: Metadata) -> list[str]:
    """The processors that a wheel's tags or a conda package's subdir name."""
    return list(dict.fromkeys(m for tag in metadata.platforms for m in machines_of(tag)))


def oldest_macos(metadata: Metadata, machine: str) -> OldestMacos | None:
    """The oldest macOS on which an installer accepts the package for this processor.

    None if the package names none, as a conda package without a bound on `__osx` does.
    """
    promises = _bounds(metadata) if metadata.is_conda else _tagged(metadata, machine)
    if not promises:
        return None
    # Any one tag admits a wheel, but a conda package must meet all of its bounds.
    release, source = (max if metadata.is_conda else min)(promises)
    return OldestMacos(max(release, FIRST_RELEASE.get(machine, release)), source)


def spell(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))


def _tagged(metadata: Metadata, machine: str) -> list[tuple[Release, str]]:
    tags = (_TAG.fullmatch(tag) for tag in metadata.platforms if machine in machines_of(tag))
    return [(_release(tag), f"its tag {tag[0]}") for tag in tags if tag]


def _bounds(metadata: Metadata) -> list[tuple[Release, str]]:
    """conda-forge's older packages have the bound in `constrains`, which binds just as well."""
    bounds = (d for d in metadata.depends if d.name == "__osx" and not d.extra)
    lowest = ((_lowest_admitted(d.constraint), f"its bound `{d.text}`") for d in bounds)
    return [(release, source) for release, source in lowest if any(release)]


def _lowest_admitted(constraint: str) -> Release:
    def lowest(alternative: str) -> Release:
        terms = (_LOWER_BOUND.match(term.strip("() ")) for term in alternative.split(","))
        return max((_release(term) for term in terms if term), default=(0, 0))

    return min(map(lowest, constraint.split("|")))


def _release(match: re.Match[str]) -> Release:
    release = int(match[1]), int(match[2] or 0)
    # Programs built with an old SDK are told that macOS 11 is 10.16.
    return (11, 0) if release == (10, 16) else release
