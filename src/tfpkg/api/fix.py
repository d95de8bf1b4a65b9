"""Repair a package, a folder or an environment, and audit the result."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from tfpkg.api.run import Given, Run
from tfpkg.auditing.base import Audit
from tfpkg.auditing.run import with_results
from tfpkg.build_paths.targets import checked_maps
from tfpkg.containers.folder import WORK_FOLDER
from tfpkg.core.concurrency import Progress, silent
from tfpkg.core.errors import InputError, UsageError
from tfpkg.core.findings import Finding, Severity, TargetReport
from tfpkg.core.text import redact
from tfpkg.model.package import Package
from tfpkg.reading.read import storage_of
from tfpkg.repair.base import FixReport, Repair, Unrepaired
from tfpkg.repair.commit import locked, recover
from tfpkg.repair.output import (
    copy_other_files,
    destination_for,
    folder_for_archives,
    place_in,
    without_earlier_results,
)
from tfpkg.repair.run import Draft, drafted
from tfpkg.repair.undo import undo_repair
from tfpkg.settings.apply import IGNORE_UNUSED
from tfpkg.settings.identity import faults_of
from tfpkg.settings.load import load_settings
from tfpkg.sources.local import FolderContents, files_beside, siblings, survey

Drafter = Callable[..., AbstractContextManager[Draft]]
"""`drafted`, with the options of the command filled in."""


def fix(
    target: Given,
    output: Given | None = None,
    *,
    dry_run: bool = False,
    undo: bool = False,
    maps: Mapping[str, str] | None = None,
    xla_data_dir: bool = False,
    clear_exec_stack: bool = False,
    proved_only: bool = False,
    against: Given | Iterable[Given] = (),
    config: Given | None = None,
    resolve: bool = False,
    channels: Given | Iterable[Given] = (),
    extras: str | Iterable[str] = (),
    python_version: str | None = None,
    platform: str | None = None,
    cache: bool = True,
    progress: Progress = silent,
) -> FixReport:
    """Writes archives to `output`, a file or a folder, and repairs all else in place.

    `maps` gives build folders and what each stands for, such as "$PREFIX/share". Settings are
    read only from `config`. A repair that fails raises TfpkgError, and leaves the input as it was.
    With `undo`, it puts back what the last repair in place changed.
    """
    if undo and (output is not None or maps or xla_data_dir or clear_exec_stack):
        raise UsageError("--undo restores the target where it is, and makes no repair of its own")
    settings = load_settings(Path(config) if config else None)
    settings = replace(settings, maps={**settings.maps, **checked_maps(maps or {})})
    with Run(
        settings,
        against=against,
        resolve=resolve,
        channels=channels,
        extras=extras,
        python_version=python_version,
        platform=platform,
        cache=cache,
        progress=progress,
    ) as run:
        run.parse(target)  # An empty name must not become the current folder.
        path, given = Path(target), redact(os.fspath(target))
        if undo:
            return _undo(run, path, given, dry_run)
        contents = survey(target) or FolderContents(path)
        draft = partial(
            drafted,
            environments=[each.relative_to(path) for each in contents.environments],
            xla_data_dir=xla_data_dir,
            clear_exec_stack=clear_exec_stack,
            proved_only=proved_only or settings.proved_only,
            dry_run=dry_run,
            cache=run.reader.cache,
            progress=progress,
        )
        if contents.archives and not contents.is_package:
            folder = None if dry_run else folder_for_archives(path, output)
            archives = contents.archives
            if output:
                archives = without_earlier_results(path, archives, Path(output))
            repair, targets = _fix_archives(run, draft, path, archives, folder)
            packed = [*contents.zips, *contents.tarballs_but_sdists]
            repair = _leaving(repair, path, [*contents.environments, *contents.libraries, *packed])
            audit = run.report(targets) if targets else None
            written = str(folder) if folder else None
            return FixReport(target=given, output=written, repair=repair, audit=audit)
        with _guarded(run, path, output, dry_run):
            if path.is_file() and run.bundles.is_bundle(path):
                raise UsageError(
                    f"{given} holds packages or an environment, which can't be repaired inside "
                    "it; unpack it, and name the folder"
                )
            package = run.target(target)
            source, only_lists = Path(package.source), dry_run and output is None
            destination = None if only_lists else destination_for(source, package, output)
            name = os.fspath(destination) if destination else given
            repair, closing = _fix_package(run, draft, package, (), destination, name)
            jars = [each for each in contents.zips if each.suffix == ".jar"]
            repair = _leaving(repair, path, [*contents.archives, *jars])
    if closing is None:
        return FixReport(target=given, output=None, repair=repair, audit=None)
    return FixReport(target=given, output=name, repair=repair, audit=run.report([closing]))


class BeforeAndAfter:
    """The audits that open and close a repair."""

    def __init__(self, run: Run, audit: Audit, name: str, relink: Callable[[Path], Audit]) -> None:
        """`relink` reads and links the repaired package at a path."""
        self._run, self._name, self._relink = run, name, relink
        self._opening = self._closing = audit, run.judge(audit, name)

    def judge_again(self, path: Path) -> list[Finding]:
        """Makes the closing audit, and returns its errors that the opening one didn't have."""
        audit, original = self._relink(path), self._opening[0].package
        self._closing = audit, self._run.judge(audit, self._name, original=original)
        known, now = self._errors(self._opening[1]), self._errors(self._closing[1])
        # A file that couldn't load before may now reach a library whose fault was known.
        unloadable = {binary.path for binary in self._opening[1].binaries if binary.loads is False}
        inherited = {(rule, fault) for rule, _, fault in known if fault}
        new = (
            error
            for (rule, place, fault), error in now.items()
            if (rule, place, fault) not in known
            and not (place in unloadable and (rule, fault) in inherited)
        )
        return list(dict.fromkeys(new))

    def outcome(self, repair: Repair) -> tuple[Audit, TargetReport]:
        """The audit of the package as the repair left it."""
        audit, report = self._opening if repair.rolled_back else self._closing
        return audit, repair.explaining(with_results(report, audit, repair.warnings))

    def _errors(self, report: TargetReport) -> dict[tuple[str, str, str], Finding]:
        """As in any report, the settings decide what is an error."""
        return {
            (finding.rule, finding.path, fault): finding
            for finding in self._run.report([report]).findings
            # An ignore falls out of use when its fault is repaired.
            if finding.severity is Severity.ERROR and finding.rule != IGNORE_UNUSED.name
            for fault in faults_of(finding) or ("",)
        }


def _fix_package(
    run: Run,
    drafter: Drafter,
    package: Package,
    its_siblings: Sequence[Package],
    destination: Path | None,
    name: str,
) -> tuple[Repair, TargetReport | None]:
    """Returns the repair and the closing audit, of which a dry run has none."""
    beside = run.beside(package, its_siblings)
    audit = run.link(package, beside)

    def relink(path: Path) -> Audit:
        repaired = run.reader.read_again(path)
        if package.is_archive and path != destination:
            # A wheel's tags come from its name, and a draft has none yet.
            repaired = replace(repaired, metadata=package.metadata)
        return run.link(repaired, beside)

    with drafter(audit, destination=destination) as draft:
        if draft.repair.dry_run:
            return draft.repair, None
        audits = BeforeAndAfter(run, audit, name, relink)
        if destination:
            repair = draft.write_copy(destination, run.reader, audits.judge_again)
        else:
            repair = draft.apply_in_place(audits.judge_again, undoable=True)
    if destination and not repair.rolled_back:
        audits.judge_again(destination)
    return repair, audits.outcome(repair)[1]


def _fix_archives(
    run: Run, drafter: Drafter, source: Path, archives: Sequence[Path], folder: Path | None
) -> tuple[Repair, list[TargetReport]]:
    """Repairs each archive by itself, into `folder`. One that fails doesn't stop the others."""
    packages: dict[Path, Package] = {}
    reports: dict[Path, TargetReport] = {}
    repairs: dict[str, Repair] = {}
    for archive in archives:
        try:
            packages[archive] = run.target(archive)
        except InputError as error:
            reports[archive] = TargetReport(path=str(archive), error=str(error))
    for archive, package in packages.items():
        inside = archive.relative_to(source)
        others = siblings(package, list(packages.values()))
        try:
            destination = folder and destination_for(archive, package, place_in(folder, inside))
            repairs[str(inside)], closing = _fix_package(
                run, drafter, package, others, destination, str(destination or archive)
            )
            reports |= {archive: closing} if closing else {}
        except InputError as error:
            reports[archive] = TargetReport(path=str(archive), error=str(error))
    repair = Repair.of_archives(repairs, dry_run=folder is None)
    if folder:
        stale = copy_other_files(
            source, files_beside(archives, source), folder, changed=bool(repair.changes)
        )
        reason = "the channel's index has the old hashes; index the result again"
        left = (Unrepaired(path=index, rule="file-corrupt", reason=reason) for index in stale)
        repair = replace(repair, left=(*repair.left, *left))
    return repair, [reports[archive] for archive in archives if archive in reports]


def _leaving(repair: Repair, folder: Path, others: Sequence[Path]) -> Repair:
    """A folder is repaired as one package or as archives, and what else it holds is named."""
    reason = "it was neither repaired nor audited with the rest; name it as the target"
    paths = (str(other.relative_to(folder)) for other in others)
    left = (Unrepaired(path=path, rule="target", reason=reason) for path in paths)
    return replace(repair, left=(*repair.left, *left))


def _undo(run: Run, path: Path, given: str, dry_run: bool) -> FixReport:
    storage = storage_of(path, run.reader.request)
    if storage.is_archive:
        raise UsageError(f"{path.name} is an archive, and only a repair in place can be undone")
    with _guarded(run, path, None, dry_run):
        repair = undo_repair(path, _root_of(path), dry_run=dry_run)
    output = None if dry_run else given
    return FixReport(target=given, output=output, repair=repair, audit=None, is_undo=True)


@contextmanager
def _guarded(run: Run, path: Path, output: Given | None, dry_run: bool) -> Iterator[None]:
    """Refuses a bad OUT at once, and keeps other repairs away from the target during the block."""
    # A path that doesn't exist is a spec, or else reading it will say what is wrong.
    storage = storage_of(path, run.reader.request) if os.path.exists(path) else None
    in_place = not dry_run
    if storage and (output is not None or not dry_run):
        in_place &= destination_for(path, storage, output) is None
    if storage is None or storage.is_archive:
        yield
        return
    root = _root_of(path)
    with locked(root, run.reader.progress, shared=not in_place):
        # What a killed repair left half done would look like damage.
        if in_place:
            recover(root)
        elif not storage.is_bare_library and os.path.lexists(root / WORK_FOLDER):
            raise InputError(f"a repair of {path} was cut short; run `tfpkg fix` on it in place")
        yield


def _root_of(path: Path) -> Path:
    """The folder that a repair in place writes to."""
    return path if path.is_dir() else path.resolve().parent
