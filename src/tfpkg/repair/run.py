"""A repair from start to end: plan the edits, make them on copies, then put those in place."""

from __future__ import annotations

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tfpkg.auditing.base import Audit
from tfpkg.auditing.run import link_package
from tfpkg.containers.archives import revised_members
from tfpkg.containers.base import Container, Rewrite
from tfpkg.core.cache import Cache
from tfpkg.core.concurrency import Progress, silent
from tfpkg.core.errors import InputError
from tfpkg.core.findings import Finding
from tfpkg.core.log import get_logger
from tfpkg.core.record import plain_record
from tfpkg.core.scratch import scratch_folder
from tfpkg.model.members import Revisions, read_chunks
from tfpkg.model.package import Metadata, Package
from tfpkg.reading.read import PackageReader
from tfpkg.repair.base import Change, Edit, Repair, RepairContext, Unrepaired
from tfpkg.repair.commit import ABSENT, committing
from tfpkg.repair.originals import InArchive, OnDisk, Originals
from tfpkg.repair.output import (
    copied_folder,
    drafting,
    write_whole,
    written_container,
)
from tfpkg.repair.staging import stage, stage_records
from tfpkg.repair.undo import save_undo_record

_PLACEHOLDER_LENGTH = 255
_PLACEHOLDER = ("/opt/tfpkg/_h_env" + "_placehold" * 26)[:_PLACEHOLDER_LENGTH]

log = get_logger(__name__)


NewErrors = Callable[[Path], Sequence[Finding]]
"""Audits the repaired package at a path, and returns the errors that it didn't have before."""


class _WorseThanBeforeError(Exception):
    """Stops a written archive from taking its name. Its argument is the new errors."""


@plain_record(kw_only=True)
class Draft:
    """A repair that is made and checked, and has yet to be put anywhere."""

    repair: Repair
    revisions: Revisions
    originals: Originals

    def apply_in_place(self, new_errors: NewErrors, *, undoable: bool) -> Repair:
        """Returns what became of the repair. The caller holds the target's lock."""
        assert isinstance(self.originals, OnDisk)
        if not self.revisions:
            return self.repair
        package, name = self.originals.package, self.originals.name_on_disk
        revisions = {name(path): new for path, new in self.revisions.items()}
        expected = {name(path): sha256 for path, sha256 in package.hashes.items()}
        expected |= {path: ABSENT for path, new in revisions.items() if new.is_new}
        with committing(self.originals.root, revisions, expected) as commit:
            if errors := new_errors(Path(package.source)):
                commit.is_withdrawn = True
                return self._rolled_back(errors)
            try:
                if undoable:
                    save_undo_record(package, commit, revisions)
            except OSError as error:
                where = f" ({error.filename})" if error.filename else ""
                reason = f"this repair can't be undone, as its record couldn't be saved{where}"
                unsaved = Unrepaired(path="", rule="undo", reason=f"{reason}: {error.strerror}")
                return replace(self.repair, left=(*self.repair.left, unsaved))
        return self.repair

    def write_copy(self, destination: Path, reader: PackageReader, new_errors: NewErrors) -> Repair:
        """Returns what became of the repair. Only a copy that replaces its input is rolled back."""
        package = self.originals.package
        source = Path(package.source)
        replaces_input = destination.exists() and destination.samefile(source)

        def check(written: Path) -> None:
            damaged = reader.read_again(written).damaged
            if path := min(damaged.keys() - package.damaged.keys(), default=None):
                raise InputError(f"the repair is refused, since it damaged {path}: {damaged[path]}")
            if replaces_input and self.revisions and (errors := new_errors(written)):
                raise _WorseThanBeforeError(errors)

        try:
            with drafting(destination) as path:
                if package.is_loose_folder:
                    with (
                        copied_folder(source, path),
                        committing(path, self.revisions, package.hashes),
                    ):
                        pass
                elif package.is_bare_library:
                    file = next((revision.file for revision in self.revisions.values()), source)
                    write_whole(path, lambda stream: stream.writelines(read_chunks(file)))
                    shutil.copymode(source, path)
                else:
                    write = partial(self._write_archive, destination, reader.progress)
                    write_whole(path, write, check)
        except _WorseThanBeforeError as worse:
            return self._rolled_back(worse.args[0])
        return self.repair

    def _rolled_back(self, errors: Sequence[Finding]) -> Repair:
        reasons = (
            Unrepaired(
                path=error.path,
                rule=error.rule,
                reason=f"the edits brought this new error: {error.message}. {error.remedy}",
            )
            for error in errors
        )
        return Repair(left=(*reasons, *self.repair.left), rolled_back=True)

    def _write_archive(self, destination: Path, progress: Progress, stream: BinaryIO) -> None:
        package = self.originals.package
        source, container = Path(package.source), written_container(destination, package)
        assert container is not None
        stem = _stem(destination, container, package.metadata)
        done, total = 0, sum(file.size for file in package.files.values())

        def advance(size: int) -> None:
            nonlocal done
            done += size
            progress("writing", min(done, total), total)

        is_same = container.name == package.container and not self.revisions
        if is_same and container.can_be_renamed(source, stem):
            stream.writelines(read_chunks(source))
        else:
            members = revised_members(source, self.revisions, self.originals, advance)
            rewrite = Rewrite(
                source=source,
                revisions=self.revisions,
                members=members,
                advance=advance,
                stem=stem,
                size=total,
            )
            container.write(rewrite, stream)
        advance(total)


@contextmanager
def drafted(
    audit: Audit,
    *,
    xla_data_dir: bool = False,
    clear_exec_stack: bool = False,
    proved_only: bool = False,
    dry_run: bool = False,
    destination: Path | None = None,
    environments: Sequence[Path] = (),
    cache: Cache | None = None,
    progress: Progress = silent,
) -> Iterator[Draft]:
    """Changes nothing outside a temporary folder. Inside the block, an OSError becomes one line."""
    package = audit.package
    with _naming_failures(package), scratch_folder() as scratch:
        unpacked, edited, records = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(3))
        originals = (
            InArchive(package, unpacked, progress)
            if package.is_archive
            else OnDisk(package, environments)
        )
        context = RepairContext(
            audit=audit,
            parts=audit.parts,
            original=originals,
            final_prefix=package.source if package.installed else None,
            placeholder=_placeholder(audit),
            destination=destination,
            xla_data_dir=xla_data_dir,
            clear_exec_stack=clear_exec_stack,
            proved_only=proved_only,
            relink=partial(
                link_package,
                audit.registry,
                against=audit.against,
                conditions=audit.conditions,
                cache=cache,
            ),
        )
        steps = _plan(context)
        edits = [step for step in steps if isinstance(step, Edit)]
        staged = stage(edits, originals, audit.registry.platforms, edited, progress)
        revised = {}
        if not audit.conditions.building:  # A builder writes the records afterwards.
            revised = stage_records(staged.revisions, originals, records)
        repair = Repair(
            changes=tuple(Change(path=e.path, rule=e.rule, summary=e.summary) for e in staged.made),
            left=(*(step for step in steps if isinstance(step, Unrepaired)), *staged.refused),
            created=tuple(path for path, new in staged.revisions.items() if new.is_new),
            records=tuple(revised),
            warnings=tuple(warning for edit in staged.made for warning in edit.warnings),
            dry_run=dry_run,
        )
        for change in repair.changes:
            log.debug("edited a copy of %s: %s", change.path, change.summary)
        for left in repair.left:
            log.debug("left %s: %s", left.path, left.reason)
        yield Draft(repair=repair, revisions=staged.revisions | revised, originals=originals)


def _plan(context: RepairContext) -> list[Edit | Unrepaired]:
    steps: list[Edit | Unrepaired] = []
    for check in sorted(context.audit.registry.checks, key=lambda check: not check.repairs_first):
        parts = tuple(check.scopes(context.audit))
        for part in parts:
            unrepaired = tuple(step for step in steps if isinstance(step, Unrepaired))
            if check.plan:
                steps += check.plan(
                    replace(context, audit=part, parts=parts, unrepaired=unrepaired)
                )
    return steps


def _placeholder(audit: Audit) -> str | None:
    """The package's own if it has one of full length, since a file may have only one."""
    package = audit.package
    if audit.conditions.building:
        return audit.conditions.building.host_prefix
    if package.installed or not package.is_conda:
        return None
    in_use = Counter(file.placeholder.prefix for file in package.files.values() if file.placeholder)
    full = (prefix for prefix, _ in in_use.most_common() if len(prefix) >= _PLACEHOLDER_LENGTH)
    return next(full, _PLACEHOLDER)


def _stem(destination: Path, container: Container, metadata: Metadata) -> str:
    """With another suffix the file has yet to be renamed, most likely to its proper name."""
    if destination.name.endswith(container.suffix):
        return destination.name.removesuffix(container.suffix)
    return f"{metadata.name}-{metadata.version}-{metadata.build}".replace("/", "_")


@contextmanager
def _naming_failures(package: Package) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        where = f" ({error.filename2 or error.filename})" if error.filename else ""
        raise InputError(
            f"{package.source} could not be repaired, and is unchanged: {cause}{where}"
        ) from error
