"""The path that every verb takes: read the packages, link them, and apply the checks."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict

from tfpkg.auditing.base import Audit, Conditions
from tfpkg.auditing.run import judge, link_package
from tfpkg.core.cache import Cache
from tfpkg.core.concurrency import KeyedMemo, Progress, in_parallel, silent
from tfpkg.core.errors import TfpkgError, UsageError
from tfpkg.core.findings import Report, TargetReport
from tfpkg.cuda.gpus import parse_gpus
from tfpkg.model.package import Package
from tfpkg.reading.read import PackageReader
from tfpkg.registry import REGISTRY
from tfpkg.settings.apply import apply_settings
from tfpkg.settings.baseline import apply_baseline, read_baseline
from tfpkg.settings.model import Settings
from tfpkg.sources.bundles import Bundles, is_small
from tfpkg.sources.errors import ResolveError
from tfpkg.sources.local import one_of_each
from tfpkg.sources.request import Resolution, ResolveRequest
from tfpkg.sources.specs import CondaSpec, Spec, parse_input
from tfpkg.sources.system import System, choose_system, for_same_platform

if TYPE_CHECKING:
    from tfpkg.sources.catalog import Catalog
    from tfpkg.sources.resolver import Resolver

Given = str | os.PathLike[str]
Source = Path | Spec


class RunOptions(TypedDict, total=False):
    """The options of `Run` that a verb passes on without looking at them."""

    channels: Given | Iterable[Given]
    extras: str | Iterable[str]
    python_version: str | None
    platform: str | None
    cache: bool
    progress: Progress


def as_list(value: object) -> list[Any]:
    """An argument whose flag may be repeated takes one value or several."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


class Run:
    """The state of one command. Its temporary files last until the `with` block ends."""

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        baseline: Path | None = None,
        build_folders: Sequence[str] = (),
        against: Given | Iterable[Given] = (),
        resolve: bool | Literal["lowest"] = False,
        channels: Given | Iterable[Given] = (),
        extras: str | Iterable[str] = (),
        python_version: str | None = None,
        platform: str | None = None,
        cache: bool = True,
        archives: bool = True,
        has_python: bool = False,
        progress: Progress = silent,
    ) -> None:
        """Refuses every bad argument before any slow work starts.

        A verb that never opens a `Package.source` can save downloads with `archives=False`.
        With `has_python`, the user named an environment, so a spec brings no dependencies unasked.
        """
        self.settings, self._baseline = settings or Settings(), baseline
        if baseline:
            read_baseline(baseline)
        self.conditions = Conditions(
            gpus=parse_gpus(self.settings.gpus),
            maps=self.settings.maps,
            resolved=bool(resolve or as_list(extras)),
        )
        if resolve not in (True, False, "lowest"):
            raise UsageError(f"resolve is True, False or 'lowest', not {resolve!r}")
        self._resolve, self._archives, self._has_python = resolve, archives, has_python
        self._channels = tuple(map(_channel, as_list(channels)))
        self._extras = tuple(",".join(as_list(extras)).replace(",", " ").split())
        self._flags = python_version, platform
        choose_system((), *self._flags, registry=REGISTRY)
        self._against = tuple(dict.fromkeys(map(self.parse, as_list(against))))
        request = REGISTRY.scan_request((*build_folders, *self.settings.maps))
        self.reader = PackageReader(request, Cache.default() if cache else None, progress)
        self.bundles = Bundles(self.reader)
        self._resolvers: KeyedMemo[Resolver] = KeyedMemo()
        self._specs: dict[str, Spec] = {}
        self._unpatched: dict[str, str] = {}
        self._resolved: dict[str, tuple[ResolveRequest, Resolution]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.reader.closing.set()
        if isinstance(error, TfpkgError):
            error.args = self.bundles.named(error.args)
        self.bundles.close()
        for resolver in self._resolvers.values():
            resolver.close()

    def target(self, given: Given) -> Package:
        """Reads a file or a folder, or downloads and reads what a spec names."""
        source = self.parse(given)
        if isinstance(source, Path):
            return self._as_published(self.bundles.package(source))
        package = self._resolver.target(source, self._system(self._on_disk(self._against)))
        self._specs[package.source] = source
        return package

    def forget(self, package: Package) -> None:
        """Lets go of a target that has been judged."""
        self._resolved.pop(package.source, None)
        given = {os.path.realpath(each) for each in self._against if isinstance(each, Path)}
        is_large = package.is_archive and not is_small(Path(package.source))
        if is_large and os.path.realpath(package.source) not in given:
            self.reader.forget(package)

    def beside(
        self, package: Package, siblings: Sequence[Package] = (), also: Sequence[Spec] = ()
    ) -> tuple[Package, ...]:
        """The packages that are installed beside the target, in order of priority.

        A dependency that wasn't worth downloading is among them, but has no files.
        """
        request = self._request(package, siblings, (*self._against, *also))
        resolution = self._resolution(request)
        self._resolved[package.source] = request, resolution
        return resolution.packages

    def link(self, package: Package, beside: Sequence[Package], **conditions: Any) -> Audit:
        """`conditions` replace fields of the run's own `Conditions`."""
        variables = os.environ if package.installed else {}
        usual = replace(self.conditions, variables=variables, resolved=self._is_resolved(package))
        chosen = replace(usual, **conditions)
        return link_package(REGISTRY, package, beside, chosen, cache=self.reader.cache)

    def judge(self, audit: Audit, label: str, *, original: Package | None = None) -> TargetReport:
        """For a repaired package, `original` is the one whose companions were resolved."""
        report = judge(audit, label)
        remarks = self.remarks(original or audit.package)
        return replace(report, remarks=(*remarks, *report.remarks))

    def remarks(self, package: Package) -> tuple[str, ...]:
        """What the user should know about how the package and its companions were chosen."""
        spec, resolved = self._specs.get(package.source), self._resolved.get(package.source)
        remarks = resolved[1].remarks if resolved else ()
        if remark := self._unpatched.get(package.source):
            remarks = remark, *remarks
        if spec and spec.name != package.metadata.name:
            return f"{spec.name} holds no binary, so {package.label} was audited", *remarks
        return remarks

    def report(self, targets: Iterable[TargetReport]) -> Report:
        """Applies the settings and the baseline."""
        report = apply_settings(Report(self.bundles.named(tuple(targets))), self.settings)
        return apply_baseline(report, self._baseline) if self._baseline else report

    def releases(self, given: Given, package: Package, *, every_build: bool) -> Sequence[Source]:
        """A range becomes the builds in it that may differ in their ABI."""
        source = self.parse(given)
        if isinstance(source, Path):
            return [source]
        return self._resolver.releases(source, self._system([package]), every_build=every_build)

    def beside_one(self, package: Package, source: Source) -> Resolution:
        """Like `beside`, as if `source` were the only package given with --against."""
        return self._resolution(self._request(package, (), [source]))

    def may_download(self, package: Package) -> bool:
        """Whether the user has allowed the network, by a spec or by a flag."""
        named = package.source in self._specs or not all(isinstance(x, Path) for x in self._against)
        return named or bool(self._resolve or self._extras)

    def python_for(self, package: Package, beside: Sequence[Package]) -> Path:
        """Makes a temporary environment that can import the framework, and returns its Python."""
        request = replace(self._resolved[package.source][0], declared=True)
        label = "creating an environment"
        self.reader.progress(label, 0, 1)
        try:
            return self._resolver.python_for(request, beside)
        finally:
            self.reader.progress(label, 1, 1)

    def catalog(self, sources: Given | Iterable[Given], like: Sequence[Package] = ()) -> Catalog:
        """What channels (names, URLs or folders) and folders of wheels hold, by their metadata.

        Without --platform, it is for the machine that the packages in `like` are built for.
        """
        from tfpkg.sources.catalog import Catalog

        named = list(map(_channel, as_list(sources)))
        return Catalog(named, self._resolver.store, self._system(like), self._channels)

    @property
    def _resolver(self) -> Resolver:
        """Made on first use, so that a run on local files loads no network code."""
        from tfpkg.sources.resolver import Resolver
        from tfpkg.sources.store import Store

        def make() -> Resolver:
            return Resolver(self._channels, Store(REGISTRY, self.reader, archives=self._archives))

        return self._resolvers.get(None, make)

    def parse(self, given: Given) -> Source:
        if isinstance(given, str):
            return parse_input(given, REGISTRY, prefer_conda=bool(self._channels))
        return Path(given)

    def _is_resolved(self, package: Package) -> bool:
        """Whether the package's own dependencies are fetched."""
        is_spec = package.source in self._specs
        return self.conditions.resolved or (is_spec and not self._has_python)

    def _system(self, packages: Sequence[Package]) -> System:
        return choose_system(packages, *self._flags, self.conditions.gpus, registry=REGISTRY)

    def _as_published(self, package: Package) -> Package:
        """A file is looked up in the channels only if a flag calls for them."""
        if not package.is_conda or not (self._resolve or self._extras or self._channels):
            return package
        try:
            return self._resolver.as_published(package, self._system([package]))
        except ResolveError as error:
            self._unpatched[package.source] = f"a channel's patches weren't looked up: {error}"
            return package

    def _on_disk(self, sources: Sequence[Source], target: Package | None = None) -> list[Package]:
        """Of a bundle's variants of one package, only the one that suits `target` is taken."""
        held = in_parallel(self.bundles.packages, [x for x in sources if isinstance(x, Path)])
        return [p for each in held for p in (one_of_each(target, each) if target else each)]

    def _request(
        self, package: Package, siblings: Sequence[Package], against: Sequence[Source]
    ) -> ResolveRequest:
        given = for_same_platform(REGISTRY, package, (*self._on_disk(against, package), *siblings))
        spec = self._specs.get(package.source)
        return ResolveRequest(
            target=package,
            system=self._system([package, *given]),
            given=given,
            specs=tuple(x for x in against if not isinstance(x, Path)),
            declared=self._is_resolved(package),
            oldest=self._resolve == "lowest",
            extras=(*self._extras, *_extras_of(spec, package)),
            channels=(spec.channel,) if isinstance(spec, CondaSpec) and spec.channel else (),
        )

    def _resolution(self, request: ResolveRequest) -> Resolution:
        if not request.declared and not request.specs:
            return Resolution(request.given)
        try:
            return self._resolver.resolve(request)
        except ResolveError as error:
            if self._resolve or request.extras or not request.declared:
                raise
            # The user didn't ask for the dependencies: they came only because the target is a spec.
            resolution = self._resolution(replace(request, declared=False))
            return replace(resolution, remarks=(f"its dependencies were left out: {error}",))


def _extras_of(spec: Spec | None, package: Package) -> list[str]:
    if isinstance(spec, CondaSpec):
        # To conda, asking for an extra that a package lacks is no error.
        return sorted({d.extra for d in package.metadata.depends if d.extra} & set(spec.extras))
    return sorted(spec.requirement.extras) if spec else []


def _channel(given: Given) -> str:
    return given if isinstance(given, str) else os.path.abspath(given)
