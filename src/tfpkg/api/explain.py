"""`tfpkg.explain()`: recognise the errors in a log, and check them against the files at hand."""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Unpack

from tfpkg.api.run import Given, Run, RunOptions, as_list
from tfpkg.core.errors import InputError, UsageError, blaming
from tfpkg.core.text import redact
from tfpkg.cuda.gpus import parse_gpus
from tfpkg.ecosystems.installed import is_environment
from tfpkg.explaining.commands import environment_named, next_command
from tfpkg.explaining.explanation import Explanation, Match
from tfpkg.explaining.matching import Recognised, recognise, remarks
from tfpkg.explaining.scanning import scan
from tfpkg.explaining.symbols import is_bare_symbol
from tfpkg.explaining.table import known_messages
from tfpkg.explaining.verdicts import OF_A_WHOLE_PROCESS, Audited, judged
from tfpkg.reading.read import storage_of
from tfpkg.registry import REGISTRY
from tfpkg.settings.model import Settings

_BLOCK_SIZE = 1 << 20
_NO_LOGS = (b"\x7fELF", b"PK\x03\x04", b"\x1f\x8b", b"BZh9", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")


def explain(
    log: str | os.PathLike[str] | IO[bytes],
    against: Given | Iterable[Given] = (),
    *,
    audit: bool = True,
    **options: Unpack[RunOptions],
) -> Explanation:
    """Say which faults a log shows. A `str` is the log's text; give a file as a path or a stream.

    With `audit`, each fault is checked against the file or environment that the log names, if that
    is on this machine, and against the packages in `against`. Nothing that a log names is ever run
    or downloaded. The other arguments follow the command's flags.
    """
    companions = [os.fspath(each) for each in as_list(against)]
    if companions and not audit:
        raise UsageError("--against needs an audit, so it can't go with --no-audit")
    scanned = scan(_blocks(log), known_messages(REGISTRY.frameworks))
    found = recognise(scanned.sightings, REGISTRY.frameworks)
    with Run(_settings(found), against=against, archives=False, **options) as run:
        auditor = _Auditor(run, companions)
        matches = [auditor.check(each) if audit else _unaudited(each) for each in found]
    return Explanation(tuple(matches), (*dict.fromkeys(auditor.remarks), *remarks(scanned)))


def _blocks(log: str | os.PathLike[str] | IO[bytes]) -> Iterator[bytes]:
    with ExitStack() as stack:
        stream: IO[bytes]
        if isinstance(log, str):
            stream = io.BytesIO(log.encode(errors="replace"))
        elif isinstance(log, os.PathLike):
            stack.enter_context(blaming(Path(log)))
            stream = stack.enter_context(open(log, "rb"))
        else:
            stream = log
        block = stream.read(_BLOCK_SIZE)
        if isinstance(block, str):
            raise UsageError("open the log in binary mode, or pass its text")
        if block.startswith(_NO_LOGS):
            raise InputError(
                "this is an archive or a binary, not a log; unpack a log first, and give a package "
                "to `tfpkg audit`"
            )
        # Windows PowerShell redirects into UTF-16.
        codec = "utf-16" if block[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8-sig"
        if is_bare_symbol(block[:5000].decode(codec, "replace"), REGISTRY.frameworks):
            yield b"undefined symbol: "
        blocks = chain([block], iter(partial(stream.read, _BLOCK_SIZE), b""))
        yield from map(str.encode, codecs.iterdecode(blocks, codec, "replace"))


def _settings(found: Sequence[Recognised]) -> Settings:
    """The audit judges GPU code for the GPU that the log names."""
    gpus = tuple({each.fields["gpu"] for each in found} - {"auto"})
    try:
        parse_gpus(gpus)
    except UsageError:
        return Settings()
    return Settings(gpus=gpus)


def _unaudited(found: Recognised) -> Match:
    return replace(found.match, command=next_command(found))


class _Auditor:
    """Audits what each match names, and each target only once."""

    def __init__(self, run: Run, against: Sequence[str]) -> None:
        self._run, self._against = run, against
        self._audits: dict[tuple[Given, ...], Audited] = {}
        self.remarks: list[str] = []

    def check(self, found: Recognised) -> Match:
        audits = self._audits_for(found) if found.message.auditable else []
        audits = [each for each in audits if self._has_platform(each, found.message.platform)]
        if not audits:
            return _unaudited(found)
        match, chosen = judged(found, audits)
        inputs = chosen.inputs if chosen else ()
        if not inputs and self._against:
            inputs = (found.fields.get("file", "PACKAGE"), *map(redact, self._against))
        return replace(match, command=next_command(found, inputs))

    def _has_platform(self, audited: Audited, platform: str) -> bool:
        """Binaries for another system say nothing of a fault, since their symbols differ."""
        if not platform or any(part.platform.name == platform for part in audited.audit.parts):
            return True
        title = next(each.title for each in REGISTRY.platforms if each.name == platform)
        self.remarks.append(f"{audited.inputs[0]} wasn't used, since it has no {title} binary.")
        return False

    def _audits_for(self, found: Recognised) -> list[Audited]:
        file = self._library_here(found.fields.get("file"))
        needs_the_rest = file is None or found.match.rule in OF_A_WHOLE_PROCESS
        if self._against:
            named = [self._audit(file)] if file else []
            return [self._audit(each) for each in self._against if needs_the_rest] + named
        environment = _environment_here(found, file)
        try:
            whole = self._audit(environment) if environment else None
            if file and not (whole and whole.holds(str(file))):
                alone = self._audit(file, *filter(None, [environment]))
                return [whole, alone] if whole and needs_the_rest else [alone]
        except InputError as error:
            self.remarks.append(f"What the log names is here, but couldn't be audited: {error}")
            return []
        return [whole] if whole and whole.report.binaries else []

    def _library_here(self, named: str | None) -> Path | None:
        """A log may name a device, a pipe or anything else, and only a library is opened."""
        if not named or not os.path.isfile(named) or not os.path.getsize(named):
            return None
        try:
            is_library = storage_of(Path(named), self._run.reader.request).is_bare_library
        except InputError:
            return None
        return Path(named) if is_library else None

    def _audit(self, target: Given, *environments: Path) -> Audited:
        """Names from a log arrive as a `Path`, so that none is ever taken for a spec."""
        if (key := (target, *environments)) not in self._audits:
            run = self._run
            package = run.target(target)
            beside = run.beside(package, [run.target(each) for each in environments])
            linked = run.link(package, [each for each in beside if each.source != package.source])
            others = [each for each in self._against if each != target]
            inputs = tuple(redact(os.fspath(each)) for each in (*key, *others))
            self._audits[key] = Audited(linked, run.judge(linked, inputs[0]), inputs)
        return self._audits[key]


def _environment_here(found: Recognised, file: Path | None) -> Path | None:
    """The environment that holds the file, or else the one that the traceback ran in."""
    if file is None and "/" in found.fields.get("file", ""):
        return None  # The file isn't here, so an environment of that name is another one.
    holders = Path(os.path.abspath(file)).parents[:-1] if file else ()
    named = environment_named(found.fields)
    for folder in (*holders, *([Path(named)] if named else [])):
        # Every machine has these, so they count only if the blamed package is in them.
        is_system = folder in (Path("/usr"), Path("/usr/local")) and "-packages/" not in str(file)
        with suppress(OSError):
            if not is_system and is_environment(folder):
                return folder
    return None
