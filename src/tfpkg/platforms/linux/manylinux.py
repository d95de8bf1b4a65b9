"""What a package's Linux tags mean: the processor, and how new its system libraries are."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from tfpkg.core.record import plain_record
from tfpkg.model.binary import Binary
from tfpkg.model.package import Metadata

Number = tuple[int, ...]

LEGACY_TAGS = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}

# From auditwheel 6.8's manylinux-policy.json. Each row has the glibc of a policy, and then the
# newest version of each other family that the policy allows. "" stands for none.
_FAMILIES = ("GLIBCXX", "CXXABI", "GCC", "ZLIB", "LIBATOMIC")
POLICIES = {
    "x86_64": {
        (2, 5): ("3.4.8", "1.3.1", "4.2.0", "", ""),
        (2, 12): ("3.4.13", "1.3.3", "4.3.0", "1.2.2.4", ""),
        (2, 17): ("3.4.19", "1.3.7", "4.8.0", "1.2.5.2", ""),
        (2, 24): ("3.4.22", "1.3.10", "4.8.0", "1.2.5.2", "1.2"),
        (2, 26): ("3.4.22", "1.3.10", "4.8.0", "1.2.5.2", "1.2"),
        (2, 27): ("3.4.24", "1.3.11", "7.0.0", "1.2.9", "1.2"),
        (2, 28): ("3.4.24", "1.3.11", "7.0.0", "1.2.9", "1.2"),
        (2, 31): ("3.4.28", "1.3.12", "7.0.0", "1.2.9", "1.2"),
        (2, 34): ("3.4.29", "1.3.13", "7.0.0", "1.2.9", "1.2"),
        (2, 35): ("3.4.30", "1.3.13", "12.0.0", "1.2.9", "1.2"),
        (2, 36): ("3.4.30", "1.3.13", "12.0.0", "1.2.9", "1.2"),
        (2, 37): ("3.4.30", "1.3.13", "12.0.0", "1.2.12", "1.2"),
        (2, 38): ("3.4.30", "1.3.13", "12.0.0", "1.2.12", "1.2"),
        (2, 39): ("3.4.33", "1.3.15", "14.0.0", "1.2.12", "1.2"),
        (2, 40): ("3.4.33", "1.3.15", "14.0.0", "1.2.12", "1.2"),
        (2, 41): ("3.4.33", "1.3.15", "14.0.0", "1.2.12", "1.2"),
    },
    "aarch64": {
        (2, 17): ("3.4.19", "1.3.7", "4.7.0", "1.2.5.2", "1.0"),
        (2, 24): ("3.4.22", "1.3.10", "4.7.0", "1.2.5.2", "1.2"),
        (2, 26): ("3.4.24", "1.3.11", "7.0.0", "1.2.5.2", "1.2"),
        (2, 27): ("3.4.24", "1.3.11", "7.0.0", "1.2.9", "1.2"),
        (2, 28): ("3.4.24", "1.3.11", "7.0.0", "1.2.9", "1.2"),
        (2, 31): ("3.4.28", "1.3.12", "7.0.0", "1.2.9", "1.2"),
        (2, 34): ("3.4.29", "1.3.13", "11.0", "1.2.9", "1.2"),
        (2, 35): ("3.4.30", "1.3.13", "11.0", "1.2.9", "1.2"),
        (2, 36): ("3.4.30", "1.3.13", "11.0", "1.2.9", "1.2"),
        (2, 37): ("3.4.30", "1.3.13", "11.0", "1.2.12", "1.2"),
        (2, 38): ("3.4.30", "1.3.13", "11.0", "1.2.12", "1.2"),
        (2, 39): ("3.4.33", "1.3.15", "14.0.0", "1.2.12", "1.2"),
        (2, 40): ("3.4.33", "1.3.15", "14.0.0", "1.2.12", "1.2"),
        (2, 41): ("3.4.33", "1.3.15", "14.0.0", "1.2.12", "1.2"),
    },
}
_BACKPORTED_GLIBC: dict[tuple[str, Number], Number] = {("aarch64", (2, 17)): (2, 18)}
"""CentOS 7's glibc 2.17 for aarch64 defines GLIBC_2.18, and the policy allows it."""
_NAMED_VERSIONS = {
    "GLIBC_ABI_DT_RELR": "GLIBC_2.36",
    "GLIBC_ABI_DT_X86_64_PLT": "GLIBC_2.42",
    "GLIBC_ABI_GNU2_TLS": "GLIBC_2.42",
    "CXXABI_TM_1": "CXXABI_1.3.6",
    "CXXABI_FLOAT128": "CXXABI_1.3.9",
}
"""Each version that has no number, and the numbered one that it counts as."""
_FAMILY = re.compile(rf"(GLIBC|{'|'.join(_FAMILIES)})_")
_VERSION = re.compile(rf"{_FAMILY.pattern}(\d{{1,4}}(?:\.\d{{1,4}})*)")
_UNBOUNDED = (10_000,)
_LOWER_BOUND = re.compile(r"(?:^|[,|\s])(?:>=?|==?|~=)?(\d{1,4})\.(\d{1,4})")
_OLDEST_IN_USE = (2, 17)
_ANY_GLIBC, _ANY_KERNEL = (2, 99), "99"
_NEWEST_TAG = (2, 50)
"""Stands for any glibc, because pip wants each tag spelled out."""

SUBDIRS = {
    "x86_64": "linux-64",
    "aarch64": "linux-aarch64",
    "ppc64le": "linux-ppc64le",
    "s390x": "linux-s390x",
    "riscv64": "linux-riscv64",
    "i686": "linux-32",
}
MACHINE_ALIASES = {"amd64": "x86_64", "x86-64": "x86_64", "arm64": "aarch64"}


@plain_record
class Limit:
    """The newest version of one family, such as GLIBC, that is sure to be there."""

    number: Number
    """Empty if no version of the family is sure to be there."""
    source: str
    possible: Number = ()
    """For a tag that has no policy here, the newest version that its policy might allow."""


@plain_record
class LinuxPackaging:
    """Linux's `Packaging`. Its releases are those of glibc."""

    kernel = "Linux"
    release_package = "__glibc"

    def machine_named(self, name: str) -> str | None:
        name = MACHINE_ALIASES.get(name, name)
        return name if name in SUBDIRS else None

    def machines_of(self, tag: str) -> list[str]:
        return list(filter(None, [machine_of(tag)])) if "linux" in tag else []

    def oldest_release(self, metadata: Metadata, machine: str) -> Number | None:
        limit = runtime_limits([metadata]).get("GLIBC")
        return limit.number if limit else None

    def subdir(self, machine: str) -> str:
        return SUBDIRS.get(machine, f"linux-{machine}")

    def wheel_tags(self, machine: str, release: Number | None) -> tuple[str, ...]:
        tags = []
        for minor in range((release or _NEWEST_TAG)[1], 4, -1):
            tags.append(f"manylinux_2_{minor}")
            tags += [name for name, glibc in LEGACY_TAGS.items() if glibc == (2, minor)]
        return tuple(f"{tag}_{machine}" for tag in (*tags, "linux"))

    def virtual_packages(self, release: Number | None) -> dict[str, str]:
        return {"__linux": _ANY_KERNEL, "__glibc": spell(release or _ANY_GLIBC)}

    def describe(self, machine: str, release: Number | None) -> str:
        return f"{machine} Linux" + (f" with glibc {spell(release)}" if release else "")


@lru_cache(maxsize=1024)
def split_version(version: str) -> tuple[str, Number] | None:
    match = _VERSION.fullmatch(_NAMED_VERSIONS.get(version, version))
    return (match[1], _number(match[2])) if match else None


def spell(number: Number) -> str:
    return ".".join(map(str, number))


def is_of_known_family(version: str) -> bool:
    return _FAMILY.match(version) is not None


def is_everywhere(family: str, number: Number, machine: str) -> bool:
    """Whether even the oldest Linux that runs Python packages today has this version."""
    return number <= _limits_of_glibc(_OLDEST_IN_USE, machine, "")[family].number


def runtime_limits(members: Iterable[Metadata], machine: str = "") -> dict[str, Limit]:
    """The newest version of each family that a machine with all these packages is sure to have.

    Such a machine meets the strictest of their tags and bounds. Policies differ by processor, so
    without `machine` the result has only the glibc that they name.
    """
    limits: dict[str, Limit] = {}
    for member in members:
        for family, limit in _limits_of(member, machine).items():
            limits[family] = higher_limit(limits.get(family, limit), limit)
    return limits


def higher_limit(one: Limit, other: Limit) -> Limit:
    higher = other if other.number > one.number else one
    return Limit(higher.number, higher.source, max(one.possible, other.possible))


def newest_versions(binary: Binary) -> tuple[str, ...]:
    newest: dict[str, Number] = {}
    for need in binary.dynamic.version_needs:
        if parts := split_version(need.version):
            newest[parts[0]] = max(parts[1], newest.get(parts[0], ()))
    return tuple(f"{family}_{spell(number)}" for family, number in sorted(newest.items()))


def machine_of(text: str) -> str | None:
    name = re.sub(rf"^(manylinux_2_\d+|{'|'.join(LEGACY_TAGS)}|linux)_", "", text.lower())
    name = MACHINE_ALIASES.get(name, name)
    return next((machine for machine, subdir in SUBDIRS.items() if name in (machine, subdir)), None)


def declared_machines(metadata: Metadata) -> list[str]:
    """The processors that a wheel's tags or a conda package's subdir name."""
    return list(filter(None, map(machine_of, metadata.platforms)))


def _limits_of(member: Metadata, machine: str) -> dict[str, Limit]:
    if member.is_conda:
        for dependency in member.depends:
            bounds = _LOWER_BOUND.findall(dependency.constraint)
            if dependency.name == "__glibc" and bounds:
                oldest = min((int(major), int(minor)) for major, minor in bounds)
                source = f"{member.name}'s bound `{dependency.text}`"
                return {"GLIBC": _limits_of_glibc(oldest, machine, source)["GLIBC"]}
        return {}
    tags = [(glibc, tag) for tag in member.platforms if (glibc := _glibc_of_tag(tag))]
    if not tags:
        return {}
    glibc, tag = min(tags)
    return _limits_of_glibc(glibc, machine, f"{member.name}'s tag {tag}")


def _glibc_of_tag(tag: str) -> Number | None:
    match = re.match(r"manylinux_(\d{1,4})_(\d{1,4})_", tag)
    return (int(match[1]), int(match[2])) if match else LEGACY_TAGS.get(tag.partition("_")[0])


def _limits_of_glibc(glibc: Number, machine: str, source: str) -> dict[str, Limit]:
    """Policies only grow, so one that isn't listed lies between its neighbours."""
    limits = {"GLIBC": Limit(_BACKPORTED_GLIBC.get((machine, glibc), glibc), source)}
    if policies := POLICIES.get(machine):
        below = max((known for known in policies if known <= glibc), default=min(policies))
        above = min((known for known in policies if known >= glibc), default=None)
        for column, family in enumerate(_FAMILIES):
            possible = _number(policies[above][column]) if above else _UNBOUNDED
            limits[family] = Limit(_number(policies[below][column]), source, possible)
    return limits


def _number(text: str) -> Number:
    return tuple(map(int, text.split("."))) if text else ()
