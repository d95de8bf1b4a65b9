"""From conda specs to records, and from a record to its archive."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpkg.core.concurrency import KeyedMemo
from tfpkg.core.errors import UsageError
from tfpkg.core.log import get_logger
from tfpkg.core.record import plain_record
from tfpkg.core.text import redact
from tfpkg.model.package import Package
from tfpkg.sources.conda.condarc import load_conda_settings
from tfpkg.sources.conda.record import DamagedRecords, Record, find_archive, is_archive_of
from tfpkg.sources.errors import UnsolvableError
from tfpkg.sources.specs import CondaSpec
from tfpkg.sources.store import Store
from tfpkg.sources.system import System, relaxations, virtual_packages

if TYPE_CHECKING:
    from tfpkg.sources.conda.channels import Channels

log = get_logger(__name__)


_SOLVE_LASTS_SECONDS = 24 * 3600
_LONGEST_MESSAGE = 700
_NAME_IN_SPEC = re.compile(r"(?:\S*::)?([\w.-]+)")
"""Parsing each of a channel's millions of specs in full would take minutes."""


@plain_record(kw_only=True)
class SolveRequest:
    specs: tuple[CondaSpec, ...] = ()
    """The specs from the command line."""
    depends: tuple[str, ...] = ()
    constrains: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    """The channels that the packages already read came from."""
    subject: str = ""
    """Says in messages which packages `depends` came from."""


class Conda:
    def __init__(self, channels: Sequence[str], store: Store) -> None:
        self._given = tuple(channels)
        self._store = store
        self._settings = load_conda_settings()
        self._client: KeyedMemo[Channels] = KeyedMemo()
        self._solutions: KeyedMemo[list[Record]] = KeyedMemo()
        self._archives: KeyedMemo[Path] = KeyedMemo()

    def solve(self, request: SolveRequest, system: System) -> list[Record]:
        if not request.specs and not request.depends:
            return []
        return self._solutions.get(
            (request, system), lambda: self._recall_or_solve(request, system)
        )

    def solve_afresh(self, request: SolveRequest, system: System) -> list[Record]:
        """Like `solve`, but keeps nothing, for a caller with more requests than memory."""
        return self._solve_in_stages(request, system, self._stages(request.channels))

    def search(
        self,
        spec: CondaSpec,
        system: System,
        *,
        channels: Sequence[str] = (),
        thorough: bool = True,
    ) -> list[Record]:
        """The records that match `spec`, oldest first.

        If all the given channels are local and `thorough` is off, no other channel is searched.
        """
        stages = [self._urls([spec.channel])] if spec.channel else self._stages(channels)
        for urls in stages if thorough else stages[:1]:
            if found := self._channels.search(urls, system.subdir, spec.text):
                break
        return found

    def search_given_first(self, spec: CondaSpec, system: System) -> list[Record]:
        """Like `search`, but the configured channels count only if the given ones have no match."""
        urls = self._urls([spec.channel] if spec.channel else self._given)
        found = self._channels.search(urls, system.subdir, spec.text) if urls else []
        return found or self.search(replace(spec, channel=None), system)

    def dependents(
        self,
        channel: str,
        system: System,
        is_needed: Callable[[str], bool],
        is_named: Callable[[str], bool],
    ) -> Iterator[Record | DamagedRecords]:
        """The channel's records that pass `is_named`, and name a package that `is_needed`."""
        needed = cache(is_needed)

        def is_wanted(specs: Sequence[str]) -> bool:
            names = (_NAME_IN_SPEC.match(spec) for spec in specs)
            return any(name and needed(name[1].lower()) for name in names)

        for url in self._urls([channel]):
            yield from self._channels.scan(url, system.subdir, is_named, is_wanted)

    def target(self, spec: CondaSpec, system: System) -> Package:
        """What a solver would install for `spec`. For a metapackage, its part with binaries."""
        try:
            records = self.solve(SolveRequest(specs=(spec,)), system)
        except UnsolvableError:
            # A package that can no longer be installed can still be audited.
            records = [r for r in self.search(spec, system) if r.suits(system)][-1:]
            if not records:
                raise
        record = next(record for record in records if record.name == spec.name)
        return self._with_binaries(record, records) or self.fetch(record)

    def fetch(self, record: Record) -> Package:
        return record.patch(self._store.reader.read(self.archive(record)))

    def as_published(self, package: Package, system: System, channels: Sequence[str]) -> Package:
        """The package with its channel's dependencies, if a channel has this very file."""
        metadata = package.metadata
        spec = CondaSpec(metadata.name, f" =={metadata.version} {metadata.build}")
        for record in self.search(spec, system, channels=channels, thorough=False):
            if is_archive_of(record, Path(package.source), self._store):
                log.debug("took the dependencies of %s from %s", package.label, record.url)
                return record.patch(package)
        return package

    def archive(self, record: Record) -> Path:
        def obtain() -> Path:
            from tfpkg.sources.conda.channels import download

            return find_archive(record, self._store) or download(
                record, self._channels, self._store
            )

        return self._archives.get(record.url, obtain)

    def install(self, archives: Sequence[Path], prefix: Path) -> None:
        self._channels.install(archives, prefix)

    @property
    def _channels(self) -> Channels:
        from tfpkg.sources.conda.channels import Channels

        return self._client.get(None, lambda: Channels(self._settings, self._store))

    def _with_binaries(self, record: Record, records: Sequence[Record]) -> Package | None:
        package = self.fetch(record)
        if package.binaries:
            return package
        others = [other for other in records if other is not record]
        parts = sorted(
            record.parts(others), key=lambda part: not self._store.registry.is_framework(part.name)
        )
        return next(filter(None, (self._with_binaries(part, others) for part in parts)), None)

    def _urls(self, channels: Sequence[str]) -> list[str]:
        for channel in channels:
            if re.search(r"/((linux|osx|win)-\w+|noarch)/?$", channel):
                hint = "give the channel itself, and choose a subdir with --platform"
                raise UsageError(f"{redact(channel)} is a channel's subdir; {hint}")
        return list(dict.fromkeys(url for c in channels for url in self._settings.access(c)))

    def _stages(self, named: Sequence[str]) -> list[list[str]]:
        """The lists of channel URLs to try, in turn.

        Local channels are first tried alone, so that they work with no network.
        """
        given = self._urls([*self._given, *named])
        every = list(dict.fromkeys(given + self._urls(self._settings.fallback_channels)))
        if not every:
            raise UsageError("no conda channel is set up; give one with -c")
        return (
            [given, every] if given and given != every and all(map(_is_local, given)) else [every]
        )

    def _recall_or_solve(self, request: SolveRequest, system: System) -> list[Record]:
        stages = self._stages([*(s.channel for s in request.specs if s.channel), *request.channels])
        # Don't cache a solution from a local channel, which changes with each build, or from a URL
        # with a secret, which must not be written down.
        cacheable = not request.depends and all(spec.pinned for spec in request.specs)
        cacheable &= not any(_is_local(url) or redact(url) != url for url in stages[-1])
        key = ("solve", request, system, stages, virtual_packages(system))
        if cacheable and (known := _records(self._store.recall(key, seconds=_SOLVE_LASTS_SECONDS))):
            log.debug("took the solution of %s from the cache", list(map(str, request.specs)))
            return known
        records = self._solve_in_stages(request, system, stages)
        if cacheable:
            self._store.remember(key, [asdict(record) for record in records])
        return records

    def _solve_in_stages(
        self, request: SolveRequest, system: System, stages: list[list[str]]
    ) -> list[Record]:
        attempts = [(urls, True) for urls in stages]
        if len(stages[-1]) > 1 and not self._settings.strict:
            attempts.append((stages[-1], False))
        for urls, strict in attempts:
            try:
                return self._solve_relaxing(request, system, urls, strict)
            except UnsolvableError as error:
                reason = str(error)
        subject = " with ".join(filter(None, [*map(str, request.specs), request.subject]))
        if len(reason) > _LONGEST_MESSAGE:
            reason = reason[:_LONGEST_MESSAGE] + " ..."
        raise UnsolvableError(f"can't solve {subject} for {system} in {', '.join(urls)}: {reason}")

    def _solve_relaxing(
        self, request: SolveRequest, system: System, urls: list[str], strict: bool
    ) -> list[Record]:
        """Solves, and on failure relaxes what is assumed of the system.

        The search is breadth first, so that as few assumptions as possible are given up.
        """
        specs = [*(self._with_channel(spec, urls) for spec in request.specs), *request.depends]
        systems = [system]
        for attempt in systems:
            python = [f"python {attempt.python}.*"] if attempt.python else []
            try:
                return self._channels.solve(
                    urls,
                    attempt.subdir,
                    specs,
                    constraints=[*request.constrains, *python],
                    virtual=virtual_packages(attempt),
                    strict=strict,
                )
            except UnsolvableError as error:
                reason = str(error)
            systems += [easier for easier in relaxations(attempt, reason) if easier not in systems]
        raise UnsolvableError(reason)

    def _with_channel(self, spec: CondaSpec, urls: list[str]) -> str:
        own = self._urls([spec.channel]) if spec.channel else []
        return f"{own[0]}::{spec.text}" if len(own) == 1 and len(urls) > 1 else spec.text


def _is_local(url: str) -> bool:
    return url.startswith("file:")


def _records(noted: Any) -> list[Record]:
    """The records of a cached solution, or an empty list if it is absent or damaged."""
    try:
        return [Record(**{key: _frozen(value) for key, value in row.items()}) for row in noted]
    except (TypeError, AttributeError):
        return []


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
