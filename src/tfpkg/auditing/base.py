"""The interface of a check, and everything that a check may look at."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from tfpkg.core.findings import Result, Rule, Skip
from tfpkg.core.record import plain_record
from tfpkg.core.text import some
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.frameworks.base import Framework, Installation
from tfpkg.model.binary import Binary, Role
from tfpkg.model.gpu import Gpu
from tfpkg.model.link import Link
from tfpkg.model.package import Dependency, Metadata, Package
from tfpkg.platforms.base import Linker, Platform
from tfpkg.reading.base import ScanRequest

if TYPE_CHECKING:
    from tfpkg.repair.base import Edit, RepairContext, Unrepaired


@plain_record
class Building:
    """The state of a running conda build, in which the builder has yet to relocate the files."""

    host_prefix: str
    build_folders: tuple[str, ...]
    """$BUILD_PREFIX first, then others such as $SRC_DIR."""


@plain_record(kw_only=True)
class Conditions:
    gpus: tuple[Gpu, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    """The caller's environment variables. Empty unless an installed environment is the target."""
    uses_library_path: bool = False
    """Whether needed libraries are looked for on LD_LIBRARY_PATH too, which could hide a fault."""
    maps: Mapping[str, str] = field(default_factory=dict)
    """Build folders, and what each stands for, from --map and the settings."""
    building: Building | None = None
    in_recipe: bool = False
    """Whether the recipe hook is running, in the build script or in the tests."""
    resolved: bool = False
    """Whether --resolve was passed, so that no advice may ask for it."""
    hosts: tuple[str, ...] = ()
    """For linking an optional part: the binaries that are loaded before it, in the global scope."""
    lacking: frozenset[str] = frozenset()
    """For linking an optional part: the libraries whose absence is no fault."""
    also_imported: tuple[Installation, ...] = ()
    """For linking a binary that uses several frameworks: those after the first."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Runtime:
    """What a binary is loaded into: a platform's loader, after the import of a framework."""

    prefix: Prefix
    """A jar has one for each platform. For any other target, all its runtimes share one."""
    platform: Platform
    framework: Framework
    installation: Installation | None
    conditions: Conditions
    linker: Linker


@plain_record(kw_only=True)
class OptionalPart:
    """Why a package is meant to work without one of its binaries, whose needs weren't given."""

    kind: str
    """One of "back-end", "alternative", "plug-in", "launched" or "test"."""
    reason: str
    """Why the binary wasn't checked, and what would settle it."""
    suppliers: tuple[Dependency, ...] = ()
    """The declared dependencies that may bring what it needs."""


@plain_record
class LinkedBinary:
    """One of the target's binaries, as the loader would see it."""

    path: str
    binary: Binary
    role: Role
    link: Link
    runtime: Runtime
    frameworks: tuple[Framework, ...] = ()
    """Those that it is a part of or needs, also through its package's other binaries."""
    optional: OptionalPart | None = None
    opened_first: tuple[str, ...] = ()
    """The locations of the libraries that its package's Python code is taken to open before it."""

    @property
    def unchecked(self) -> OptionalPart | None:
        """The optional part that it is, unless it is known to load or to fail."""
        return self.optional if self.link.loads is None else None


@plain_record(kw_only=True)
class Audit:
    """One target, laid out in a prefix with its companion packages, and linked there.

    A target may serve several platforms or frameworks. The fields then name the leading ones, and
    `parts` tells them apart.
    """

    package: Package
    against: tuple[Package, ...]
    """The companion packages: those that are installed beside the target."""
    prefix: Prefix
    registry: Registry
    platform: Platform
    framework: Framework
    """The framework that the target is judged against, whether or not it was given."""
    installation: Installation | None
    """The copy of that framework in the prefix. It may be the target itself."""
    binaries: tuple[LinkedBinary, ...]
    conditions: Conditions
    linker: Linker
    absent: tuple[Dependency, ...]
    """The requirements of the target and its companions that no given package meets."""

    @cached_property
    def parts(self) -> tuple[Audit, ...]:
        """One audit for each platform and framework, with only their binaries. This one's leads."""
        own = self.prefix, self.platform, self.framework
        groups: dict[tuple[Prefix, Platform, Framework], list[LinkedBinary]] = {own: []}
        for linked in self.binaries:
            key = linked.runtime.prefix, linked.runtime.platform, linked.runtime.framework
            groups.setdefault(key, []).append(linked)
        if len(groups) == 1:
            return (self,)
        return tuple(self._with_only(binaries) for binaries in groups.values() if binaries)

    def _with_only(self, binaries: list[LinkedBinary]) -> Audit:
        runtimes = (linked.runtime for linked in binaries)
        runtime = min(runtimes, key=lambda each: len(each.conditions.also_imported))
        return replace(
            self,
            binaries=tuple(binaries),
            prefix=runtime.prefix,
            platform=runtime.platform,
            framework=runtime.framework,
            installation=runtime.installation,
            linker=runtime.linker,
            absent=runtime.linker.unprovided,
        )

    @cached_property
    def needed(self) -> frozenset[str]:
        """The locations of the libraries that the target's binaries bring in."""
        return frozenset(each.location for b in self.binaries for each in b.link.libraries[1:])

    @cached_property
    def framework_binaries(self) -> tuple[Binary, ...]:
        """The framework's own libraries, in its order. Empty if it wasn't given."""
        locations = self.installation.libraries if self.installation else ()
        return tuple(filter(None, map(self.prefix.binary, locations)))

    def owner_of(self, linked: LinkedBinary) -> Metadata:
        """The target's metadata or, in an environment, that of the package with the binary."""
        owner = self.package.owner(linked.path)
        return owner.metadata if owner else self.package.metadata


@plain_record(kw_only=True)
class Check:
    """Some related rules, the code that finds their faults, and the code that repairs them."""

    rules: tuple[Rule, ...]
    run: Callable[[Audit], Iterable[Result]] | None
    """None for rules that only `--load` can judge."""
    material: Mapping[Rule, Callable[[Audit], object]] = field(default_factory=dict)
    """For a rule, what it judges in an audit. It counts as checked only if that isn't empty.

    A rule that isn't listed judges the target's binaries.
    """
    plan: Callable[[RepairContext], Iterable[Edit | Unrepaired]] | None = None
    texts: tuple[str, ...] = ()
    strings: tuple[str, ...] = ()
    """`texts` and `strings` say what the reader must keep for this check; see `ScanRequest`."""
    judges_links: bool = False
    """If set, the check is run again once `--load` has shown what the real loader does."""
    runs_first: bool = False
    """If set, its skips and remarks lead the report, because they explain those of the others."""
    repairs_first: bool = False
    """If set, its edits are made first: they use file offsets, which other edits may shift."""
    platforms: tuple[str, ...] = ()
    """The names of the platforms that it holds for. Empty means all."""
    frameworks: tuple[str, ...] = ()
    """The modules of the frameworks that it holds for. Empty means all."""
    whole: bool = False
    """If set, it is run once on the whole target, and not on each of `Audit.parts`."""

    def scopes(self, audit: Audit) -> list[Audit]:
        """The audits that the check is run on, and its repair is planned for."""
        parts = (audit,) if self.whole else audit.parts
        return [
            part
            for part in parts
            if not self.platforms or part.platform.name in self.platforms
            if not self.frameworks or part.framework.module in self.frameworks
        ]


@plain_record(kw_only=True)
class Registry:
    """The supported platforms, frameworks and checks.

    It is passed down, so that lower layers need no lists of their own.
    """

    platforms: tuple[Platform, ...]
    frameworks: tuple[Framework, ...]
    checks: tuple[Check, ...]

    @cached_property
    def rules(self) -> dict[str, Rule]:
        return {rule.name: rule for check in self.checks for rule in check.rules}

    def has_material(self, name: str, audit: Audit) -> bool:
        """Whether the audit holds anything for the rule to judge."""
        rule = self.rules[name]
        return any(
            check.material[rule](scope) if rule in check.material else scope.binaries
            for check in self.checks
            if rule in check.rules
            for scope in check.scopes(audit)
        )

    def scan_request(self, folders: Iterable[str] = ()) -> ScanRequest:
        """A request for all the data that the checks need.

        `folders` are the build folders that are known beforehand.
        """
        return ScanRequest(
            platforms=self.platforms,
            frameworks=self.frameworks,
            texts=tuple(text for check in self.checks for text in check.texts),
            strings=tuple(string for check in self.checks for string in check.strings),
            kernels=tuple(filter(None, (each.kernel_interface for each in self.frameworks))),
            folders=tuple(folders),
        )

    def is_framework(self, package_name: str) -> bool:
        return any(framework.owns_package(package_name) for framework in self.frameworks)

    def is_framework_part(self, package_name: str) -> bool:
        return any(framework.owns_part(package_name) for framework in self.frameworks)

    def comes_with_system(self, name: str) -> bool:
        """Whether the machine or Python has the library, so that no package need ship it."""
        return any(p.is_system_library(name) or p.is_python_library(name) for p in self.platforms)

    def is_framework_library(self, name: str) -> bool:
        return any(framework.owns_library(name) for framework in self.frameworks)


def through(audit: Audit, linked: LinkedBinary, needed_by: str) -> str:
    """Says where a fault lies, if that is in a needed library or in one slice of a fat file."""
    places = [f"on {linked.binary.machine}"] if linked.binary.other_slices else []
    if needed_by != audit.prefix.resolve(linked.link.location):
        places.append(f"through {needed_by.rpartition('/')[2]}")
    return f" ({', '.join(places)})" if places else ""


def optional_skips(audit: Audit, rule: Rule) -> Iterator[Skip]:
    """Says which optional parts a rule on linking couldn't check, and why."""
    names: dict[str, list[str]] = {}
    for linked in audit.binaries:
        if part := linked.unchecked:
            names.setdefault(part.reason, []).append(linked.path.rpartition("/")[2])
    for reason, files in names.items():
        yield rule.skip(f"{some(files)}: {reason}")


def how_to_supply(audit: Audit) -> str:
    """The advice for a check that was skipped because a package wasn't given."""
    if audit.conditions.in_recipe:
        section = "host" if audit.conditions.building else "run"
        return f"add what is missing to the recipe's {section} requirements"
    if audit.installation is None and not audit.absent:
        return f"pass a {audit.framework.title} with --against"
    if audit.conditions.resolved:
        return "pass the packages that have them with --against"
    return "pass --resolve, or the packages with --against"


def repair_command(conditions: Conditions | None = None, flag: str = "") -> str:
    """The repair command for a remedy to name: `tfpkg hook` in a recipe, or else `tfpkg fix`."""
    flag = f" {flag}" if flag else ""
    if conditions and conditions.in_recipe:
        return f"`tfpkg hook{flag}` at the end of the build script"
    return f"`tfpkg fix{flag}`"
