"""The system that packages are chosen for. It is the target's, and not this machine."""

from __future__ import annotations

import os
import platform as this_host
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tfpkg.auditing.base import Registry
from tfpkg.core.errors import InputError, UsageError
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.conda.specs import condition_of
from tfpkg.model.gpu import Gpu
from tfpkg.model.package import Dependency, Metadata, Package
from tfpkg.platforms.base import Platform

Machine = tuple[Platform, str]
"""A platform, and its name for a processor."""

_CUDA_ARCH_MARKS = {"__cuda_arch", "cuda-arch"}
CUDA_MARKS = {"__cuda", "cuda-version", "cudatoolkit", *_CUDA_ARCH_MARKS}

_ANY_CUDA = "99"
_LEVELS = {1: "x86_64", 2: "x86_64_v2", 3: "x86_64_v3", 4: "x86_64_v4"}
_USUAL_LEVEL = 3
_WINDOWS = re.compile(r"win(32|64|dows|[-_]\w+)?")
_OUT_OF_SCOPE = "Windows, which is out of tfpkg's scope"


@plain_record(kw_only=True)
class System:
    platform: Platform
    machine: str
    python: str | None = None
    python_is_fixed: bool = False
    """Whether --python-version set `python`. If not, another Python may be used when needed."""
    python_patch: int | None = None
    """The third number of --python-version, if it has one."""
    release: tuple[int, ...] | None = None
    """The oldest glibc or macOS that the target supports."""
    release_is_fixed: bool = False
    """Whether a wheel tag in --platform set `release`."""
    cuda: bool = False
    cuda_arch: str | None = None
    """The lowest compute capability of the GPUs, such as "8.6"."""
    cuda_arch_is_fixed: bool = False
    """Whether --gpu set `cuda_arch`."""
    level: int | None = None
    """The x86-64 microarchitecture level that the target asks for."""

    @property
    def subdir(self) -> str:
        return self.platform.packaging.subdir(self.machine)

    @property
    def fixed_release(self) -> tuple[int, ...] | None:
        """The release that bounds other packages than the target. Only --platform sets one.

        An old op may well be installed beside a framework that needs a newer system.
        """
        return self.release if self.release_is_fixed else None

    @property
    def wheel_platforms(self) -> tuple[str, ...]:
        """The wheel tags to accept, best first."""
        return self.platform.packaging.wheel_tags(self.machine, self.fixed_release)

    def __str__(self) -> str:
        python = f"Python {self.python} on " if self.python and self.python_is_fixed else ""
        return python + self.platform.packaging.describe(self.machine, self.fixed_release)


def choose_system(
    packages: Sequence[Package],
    python_version: str | None = None,
    platform: str | None = None,
    gpus: Sequence[Gpu] = (),
    *,
    registry: Registry,
) -> System:
    """Builds a System from the flags, and takes the rest from `packages`, the first preferred."""
    offered = [machines for each in packages if (machines := _machines(registry, each))]
    choices = _named(registry, platform) if platform is not None else next(iter(offered), [])
    chosen, machine = _best(choices or [this_machine(registry)], offered, this_machine(registry))
    bounded = (each.metadata for each in packages if each.is_conda)
    releases = (chosen.packaging.oldest_release(each, machine) for each in bounded)
    fixed = chosen.packaging.oldest_release(Metadata(platforms=(platform or "",)), machine)
    required = [dependency for package in packages for dependency in _required(package)]
    system = System(
        platform=chosen,
        machine=machine,
        python=next((p.metadata.python for p in packages if p.metadata.python), None),
        release=fixed or max(filter(None, releases), default=None),
        release_is_fixed=bool(fixed),
        cuda=any(d.name in CUDA_MARKS or "__cuda" in condition_of(d.text) for d in required),
        cuda_arch=_cuda_arch(required),
        level=_microarchitecture_level(required),
    )
    if python_version is not None:
        system = _with_python(system, python_version)
    if gpus:
        lowest = min(gpus, key=lambda gpu: gpu.architecture)
        system = replace(system, cuda_arch=lowest.capability, cuda_arch_is_fixed=True)
    return system


def virtual_packages(system: System) -> dict[str, tuple[str, str]]:
    """The version and build of each of conda's virtual packages. CONDA_OVERRIDE_* variables win."""
    versions = system.platform.packaging.virtual_packages(system.release)
    versions["__cuda"] = _ANY_CUDA * system.cuda
    level = _LEVELS[system.level or _USUAL_LEVEL]
    archspec = level if system.machine == "x86_64" else system.machine
    found = {"__unix": ("0", "0"), "__archspec": ("1", _overridden("__archspec", archspec))}
    found |= {name: (_overridden(name, version), "0") for name, version in versions.items()}
    if all(found["__cuda"]):  # CEP 46 allows no __cuda_arch without __cuda.
        found["__cuda_arch"] = (_overridden_cuda_arch(system.cuda_arch or _ANY_CUDA), "0")
    return {name: value for name, value in found.items() if all(value)}


def relaxations(system: System, reason: str) -> Iterator[System]:
    """Yields systems with one assumption relaxed, given why the solver refused this one."""
    if system.platform.packaging.release_package in reason and not system.release_is_fixed:
        yield replace(system, release=None)
    if "__archspec" in reason and system.machine == "x86_64" and system.level != max(_LEVELS):
        yield replace(system, level=(system.level or _USUAL_LEVEL) + 1)
    if "__cuda" in reason and not system.cuda:
        yield replace(system, cuda=True)
    if "__cuda_arch" in reason and system.cuda and not system.cuda_arch_is_fixed:
        for named in (None, *re.findall(r"__cuda_arch\W{1,16}(\d+(?:\.\d+)?)", reason)):
            yield replace(system, cuda_arch=named)
    if system.python and not system.python_is_fixed:
        yield replace(system, python=None)


def tagged_machines(registry: Registry, tags: Iterable[str]) -> list[Machine]:
    """What wheel tags or a conda subdir name. Empty if they are for any system, or none known."""
    pairs = ((platform, tag) for tag in tags for platform in registry.platforms)
    return list(dict.fromkeys((p, m) for p, tag in pairs for m in p.packaging.machines_of(tag)))


def built_machines(registry: Registry, package: Package) -> list[Machine]:
    """What the package's binaries have code for."""
    named = {platform.name: platform for platform in registry.platforms}
    binaries = package.binaries.values()
    return list(dict.fromkeys((named[b.platform], each) for b in binaries for each in b.machines))


def share_a_machine(registry: Registry, packages: Iterable[Metadata]) -> bool:
    """Whether some machine can run them all, by their wheel tags and subdirs."""
    tagged = (set(tagged_machines(registry, each.platforms)) for each in packages)
    machines = list(filter(None, tagged))
    return not machines or bool(set.intersection(*machines))


def for_same_platform(
    registry: Registry, target: Package, others: Sequence[Package]
) -> tuple[Package, ...]:
    """Leaves out the packages for another operating system. It is an error if all are."""
    own = _titles(registry, target)
    bound = [each for each in others if own and _titles(registry, each)]
    alien = [each for each in bound if set(own).isdisjoint(_titles(registry, each))]
    if alien and len(alien) == len(bound):
        ours, theirs = (" and ".join(_titles(registry, each)) for each in (target, alien[0]))
        raise InputError(
            f"{target.label} is for {ours} and {alien[0].label} is for {theirs}, "
            "so they can't be installed together"
        )
    return tuple(each for each in others if not any(each is other for other in alien))


def why_unsuited(registry: Registry, target: Package, system: System) -> str | None:
    """Why packages that are chosen for `system` are of no use to the target."""
    titles = _titles(registry, target)
    if titles == ["Windows"]:
        return f"{target.label} is for {_OUT_OF_SCOPE}"
    if titles and system.platform.title not in titles:
        return f"{target.label} is for {' and '.join(titles)}, but --platform names {system}"
    return None


def this_machine(registry: Registry) -> Machine:
    """On a system that tfpkg doesn't know, it is the first platform."""
    own = (each for each in registry.platforms if each.packaging.kernel == this_host.system())
    platform, name = next(own, registry.platforms[0]), this_host.machine().lower()
    return platform, platform.packaging.machine_named(name) or name


def _named(registry: Registry, text: str) -> list[Machine]:
    """What --platform may mean. A processor alone, such as arm64, leaves the platform open."""
    name = text.lower()
    if _WINDOWS.fullmatch(name):
        raise UsageError(f"--platform {text} names {_OUT_OF_SCOPE}")
    bare = ((each, each.packaging.machine_named(name)) for each in registry.platforms)
    machines = tagged_machines(registry, [name]) or [(p, m) for p, m in bare if m]
    if not machines:
        examples = "linux-64, osx-arm64, aarch64, manylinux_2_28_x86_64 or macosx_12_0_arm64"
        raise UsageError(f"--platform takes a platform such as {examples}, not {text!r}")
    return machines


def _best(
    choices: Sequence[Machine], offered: Sequence[Sequence[Machine]], own: Machine
) -> Machine:
    """The choice that suits the packages, in their order, and then this machine."""

    def fit(choice: Machine) -> list[bool]:
        groups = (*offered, [own])
        platforms = (any(choice[0] == platform for platform, _ in each) for each in groups)
        return [*platforms, *(choice in each for each in groups)]

    return max(choices, key=fit)


def _machines(registry: Registry, package: Package) -> list[Machine]:
    """By its tags, or else its binaries. Of a tag for two processors, it may really have one."""
    built = built_machines(registry, package)
    tagged = tagged_machines(registry, package.metadata.platforms)
    return [each for each in tagged if each in built] or tagged or built


def _titles(registry: Registry, package: Package) -> list[str]:
    """The operating systems that a package is for. Empty if it is for any."""
    if any(map(_WINDOWS.fullmatch, package.metadata.platforms)):
        return ["Windows"]
    return list(dict.fromkeys(platform.title for platform, _ in _machines(registry, package)))


def _overridden(name: str, usual: str) -> str:
    return os.environ.get(f"CONDA_OVERRIDE_{name.strip('_').upper()}", usual)


def _overridden_cuda_arch(usual: str) -> str:
    """An empty variable removes the package, and one that is no compute capability is ignored."""
    match = re.fullmatch(r"(\d+\.\d+)[af]?|()", _overridden("__cuda_arch", usual).strip())
    return (match[1] or "") if match else usual


def _with_python(system: System, text: str) -> System:
    match = re.fullmatch(r"(?:py|cp)?([23])\.?(\d{1,2})(?:\.(\d{1,4}))?", text)
    if not match:
        raise UsageError(f"--python-version takes a version such as 3.11, not {text!r}")
    python, patch = f"{match[1]}.{match[2]}", int(match[3]) if match[3] else None
    return replace(system, python=python, python_is_fixed=True, python_patch=patch)


def _required(package: Package) -> list[Dependency]:
    conda = package.is_conda
    return [d for d in package.metadata.depends if conda and not d.optional]


def _cuda_arch(required: Sequence[Dependency]) -> str | None:
    asked = (d for d in required if d.name in _CUDA_ARCH_MARKS)
    bounds = (re.match(r"(?:>=|==?)?(\d+(?:\.\d)?)", dependency.constraint) for dependency in asked)
    return max((bound[1] for bound in bounds if bound), key=float, default=None)


def _microarchitecture_level(required: Sequence[Dependency]) -> int | None:
    asked = (d for d in required if d.name == "_x86_64-microarch-level")
    bounds = (re.match(r"(?:>=|==?)?([1-4])", dependency.constraint) for dependency in asked)
    return max((int(bound[1]) for bound in bounds if bound), default=None)
