"""`tfpkg.audit()`: read, link, check, and if asked, load."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tfpkg.api.loading import Loading, judge_and_load
from tfpkg.api.run import Given, Run, as_list
from tfpkg.core.concurrency import Progress, in_parallel, silent
from tfpkg.core.errors import InputError, UsageError
from tfpkg.core.findings import Report, TargetReport
from tfpkg.core.record import plain_record
from tfpkg.core.text import redact
from tfpkg.model.package import Package
from tfpkg.settings.load import load_settings
from tfpkg.sources.bundles import Found, is_small
from tfpkg.sources.errors import ResolveError
from tfpkg.sources.local import siblings
from tfpkg.sources.specs import Spec, conda_spec


def audit(
    targets: Given | Iterable[Given],
    against: Given | Iterable[Given] = (),
    *,
    gpu: str | float | Iterable[str | float] = (),
    load: bool = False,
    python: Given | None = None,
    load_timeout: float = 60,
    resolve: bool | Literal["lowest"] = False,
    channels: Given | Iterable[Given] = (),
    extras: str | Iterable[str] = (),
    python_version: str | None = None,
    platform: str | None = None,
    config: Given | None = None,
    baseline: Given | None = None,
    cache: bool = True,
    progress: Progress = silent,
) -> Report:
    """Judge each target as installed beside all of `against`. Arguments follow the command's flags.

    A target that can't be read, solved or downloaded gets `TargetReport.error`, and the others are
    still judged. Any other bad argument raises TfpkgError. Settings are read only from `config`.
    """
    if not (listed := as_list(targets)):
        raise UsageError("there is no target to audit")
    if python is not None and not load:
        raise UsageError("--python is for --load; to judge against an environment, use --against")
    settings = load_settings(Path(config) if config else None)
    if gpus := tuple(map(str, as_list(gpu))):
        settings = replace(settings, gpus=gpus)
    with Run(
        settings,
        baseline=Path(baseline) if baseline else None,
        against=against,
        resolve=resolve,
        channels=channels,
        extras=extras,
        python_version=python_version,
        platform=platform,
        cache=cache,
        archives=load,
        has_python=python is not None,
        progress=progress,
    ) as run:
        loading = Loading(Path(python) if python else None, load_timeout) if load else None
        in_turn = _InTurn(run, as_list(against), loading, bool(resolve))
        in_turn.read_ahead(listed)
        return run.report([report for given in listed for report in in_turn.reports(given)])


@plain_record
class _InTurn:
    """Judges one target after another, and lets go of each before it reads the next."""

    run: Run
    against: Sequence[Given]
    loading: Loading | None
    resolve: bool

    def read_ahead(self, targets: Sequence[Given]) -> None:
        """Reads the small targets, which would leave cores idle if they were read in turn."""

        def read(path: Path) -> None:
            with suppress(InputError):  # It is reported in the target's turn.
                self.run.reader.read(path)

        if len(targets) > 1:
            in_parallel(read, filter(is_small, map(Path, targets)))

    def reports(self, given: Given) -> Iterator[TargetReport]:
        try:
            found = self.run.bundles.targets(Path(given)) if os.path.exists(given) else None
        except InputError as error:
            yield TargetReport(path=_label(given), error=str(error))
            return
        if found is None:
            yield self._report(given, [])
        outputs = [each.outline for each in found or () if each.outline]
        for each in found or ():
            yield self._report_on_found(each, given, outputs)

    def _report_on_found(
        self, found: Found, given: Given, outputs: Sequence[Package]
    ) -> TargetReport:
        if found.error:
            report = TargetReport(path=_label(found.path), error=found.error)
        else:
            others = siblings(found.outline, outputs) if found.outline else ()
            report = self._report(given if found.path == Path(given) else found.path, others)
        return replace(report, remarks=(*found.remarks, *report.remarks))

    def _report(self, given: Given, outlines: Sequence[Package]) -> TargetReport:
        run = self.run
        try:
            package = run.target(given)
            others = [run.target(Path(outline.source)) for outline in outlines]
        except InputError as error:
            return TargetReport(path=_label(given), error=str(error))
        # A companion package that can't be read is a bad argument, and no target's fault.
        in_parallel(run.bundles.packages, map(Path, filter(os.path.exists, self.against)))
        try:
            report = self._judge(package, others, _label(given))
        except ResolveError as error:
            report = _unresolved(_label(given), package, error)
        run.forget(package)
        return report

    def _judge(self, package: Package, others: Sequence[Package], label: str) -> TargetReport:
        run, remarks = self.run, []
        try:
            beside: Sequence[Package] = run.beside(package, others)
        except InputError as error:
            return _unresolved(label, package, error)
        fetched: list[Spec] = []
        for spec in _constrained(run, package, beside) if self.resolve else ():
            try:
                beside = run.beside(package, others, [*fetched, spec])
                fetched.append(spec)
            except InputError as error:
                remarks.append(f"the optional {spec.name} was left out: {error}")
        if self.loading:
            report = judge_and_load(run, package, beside, label, self.loading)
        else:
            report = run.judge(run.link(package, beside), label)
        return replace(report, remarks=(*remarks, *report.remarks))


def _label(given: Given) -> str:
    return redact(os.fspath(given))


def _constrained(run: Run, package: Package, beside: Sequence[Package]) -> list[Spec]:
    """The packages in a conda package's `constrains` that its binaries need."""
    constraints = [each for each in package.metadata.depends if each.optional and not each.extra]
    if not constraints:
        return []
    audit = run.link(package, beside)
    wanted = {each for b in audit.binaries if b.unchecked for each in b.unchecked.suppliers}
    needs = (need.name for linked in audit.binaries for need in linked.link.unknown_libraries)
    if any(map(audit.framework.owns_library, needs)):
        wanted |= {each for each in constraints if audit.framework.owns_package(each.name)}
    return [conda_spec(each.text.rpartition("::")[2]) for each in constraints if each in wanted]


def _unresolved(label: str, package: Package, error: InputError) -> TargetReport:
    name, version = package.metadata.name, package.metadata.version
    return TargetReport(path=label, name=name, version=version, error=f"{label}: {error}")
