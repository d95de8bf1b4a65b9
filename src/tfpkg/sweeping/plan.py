"""Which pairs a sweep has yet to judge, and how much it may fetch for them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tfpkg.auditing.abi import fingerprint
from tfpkg.core.cache import code_fingerprint
from tfpkg.core.text import some
from tfpkg.frameworks.base import Framework
from tfpkg.registry import REGISTRY
from tfpkg.sources.builds import FrameworkBuild, framework_pins, frameworks_of
from tfpkg.sources.catalog import Catalog
from tfpkg.sources.errors import ResolveError
from tfpkg.sources.listing import PackageRef
from tfpkg.sweeping.results import ERROR, SKIPPED, UNKNOWN, Ledger, PairResult


@dataclass(frozen=True, slots=True)
class Pair:
    ref: PackageRef
    routes: Sequence[FrameworkBuild] = ()
    """All the ways to one build that the package admits. With none, it stands alone."""
    key: str = ""

    @property
    def framework(self) -> str | None:
        return self.routes[0].holder.file_name if self.routes else None

    def result(self, verdict: str, message: str = "") -> PairResult:
        return PairResult(
            package=self.ref.file_name,
            subdir=self.ref.subdir,
            framework=self.framework,
            verdict=verdict,
            message=message,
            key=self.key,
        )

    def failure(self, cause: str, message: str, remedy: str, verdict: str = ERROR) -> PairResult:
        """A result without a key, so that the next run tries again."""
        return replace(self.result(verdict, message), causes=(cause,), remedy=remedy, key="")

    def unreadable(self, message: str) -> PairResult:
        remedy = "Replace the file if it is damaged. The next sweep into this folder tries again."
        return self.failure("unreadable", message, remedy)


@dataclass(frozen=True, slots=True)
class Assignment:
    """A package, and its pairs that have no verdict yet."""

    alone: Pair
    pairs: Sequence[Pair]
    is_whole: bool
    """Whether these are all of its pairs."""
    unpaired: Sequence[Framework]
    """The swept frameworks of which it admits no build."""

    @property
    def ref(self) -> PackageRef:
        return self.alone.ref

    @property
    def declared(self) -> list[Framework]:
        return frameworks_of(REGISTRY, self.ref.metadata.depends)


@dataclass(frozen=True, kw_only=True)
class SweepPlan:
    """What a sweep is about to do."""

    packages: int
    """All that the sources have, whether or not they were judged before."""
    pairs: int
    """Those that are yet to be judged."""
    recalled: int
    """The pairs whose results are taken from an earlier run."""
    package_bytes: int
    framework_bytes: int
    """The most that is downloaded of each kind. Libraries that they depend on come on top."""
    foreign_wheels: int


def make_plan(
    catalog: Catalog,
    packages: Sequence[PackageRef],
    frameworks: Sequence[Framework],
    ledger: Ledger,
) -> tuple[SweepPlan, list[Assignment], list[PairResult]]:
    """Returns the plan, the work, and the results that metadata alone settles."""
    work, settled, recalled = [], [], 0
    for ref in packages:
        alone = Pair(ref, key=_key([ref]))
        if ref.error:
            settled.append(alone.unreadable(ref.error))
        elif not _is_known(catalog, ledger, alone):
            try:
                admitted = catalog.admitted_by_holder(ref)
                pairs = [
                    _pair(catalog, ref, its) for its in admitted if its[0].framework in frameworks
                ]
            except ResolveError as error:
                settled.append(unsolvable(alone, str(error)))
                continue
            new = [pair for pair in pairs if not _is_known(catalog, ledger, pair)]
            recalled += len(pairs) - len(new)
            paired = {pair.routes[0].framework for pair in pairs}
            unpaired = [each for each in frameworks if each not in paired]
            assignment = Assignment(alone, new, len(new) == len(pairs), unpaired)
            if new or not (pairs or assignment.declared):
                work.append(assignment)
            if lacking := [each for each in unpaired if each in assignment.declared]:
                settled.append(without_build(alone, lacking))
    builds = (pair.routes[0] for each in work for pair in each.pairs)
    parts = {r.file_name: r for build in builds for r in (build.holder, *build.parts)}
    plan = SweepPlan(
        packages=len(packages),
        pairs=sum(len(each.pairs) for each in work),
        recalled=recalled,
        package_bytes=_remote_size(each.ref for each in work),
        framework_bytes=_remote_size(parts.values()),
        foreign_wheels=len(catalog.foreign_wheels),
    )
    return plan, work, settled


def unsolvable(alone: Pair, message: str) -> PairResult:
    remedy = "Add the channels that have its dependencies with -c, or mend its bounds."
    return alone.failure("unsolvable", message, remedy)


def without_build(alone: Pair, frameworks: Sequence[Framework]) -> PairResult:
    """It is an error only if a channel's package can't be installed without the framework."""
    ref = alone.ref
    pins = [pin for each in frameworks for pin in framework_pins(each, ref.metadata)]
    titles = " or ".join(each.title for each in frameworks)
    bounds = some(pin.constraint for pin in pins if pin.constraint)
    asked = f" ({bounds})" if bounds else ""
    message = (
        f"The sources have no build of {titles} that suits its bounds{asked}, its Python and its "
        "platform."
    )
    is_required = ref.record is not None and not all(pin.optional for pin in pins)
    remedy = "Add a source that has such a build."
    return alone.failure("no-build", message, remedy, ERROR if is_required else UNKNOWN)


def _pair(catalog: Catalog, ref: PackageRef, routes: Sequence[FrameworkBuild]) -> Pair:
    """A wheel is judged again when a dependency of it is added to the wheelhouse."""
    build = routes[0]
    wheels = () if ref.record else catalog.installed_with(ref.metadata, build)
    libraries = (wheel for wheel in wheels if wheel.lists_libraries)
    return Pair(ref, routes, _key([ref, build.holder, *build.parts, *libraries]))


def _key(refs: Iterable[PackageRef]) -> str:
    """Changes with the packages, with the channel's patches of them, and with tfpkg."""
    facts = [(each.identity, [d.text for d in each.metadata.depends]) for each in refs]
    return fingerprint(code_fingerprint(), facts)


def _is_known(catalog: Catalog, ledger: Ledger, pair: Pair) -> bool:
    """A pair that couldn't be installed is solved again, since the channel may have grown."""
    verdict = ledger.recall(pair.ref.file_name, pair.ref.subdir, pair.framework, pair.key)
    for build in pair.routes if verdict == SKIPPED and pair.ref.record else ():
        with suppress(ResolveError):
            catalog.installed_with(pair.ref.metadata, build)
            return False
    return verdict is not None


def _remote_size(refs: Iterable[PackageRef]) -> int:
    return sum(ref.size for ref in refs if ref.path is None)
