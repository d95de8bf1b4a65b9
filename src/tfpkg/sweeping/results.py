"""The results of a sweep. Their files are also what the next run resumes from."""

from __future__ import annotations

import fcntl
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from tfpkg.core.errors import UsageError
from tfpkg.core.record import plain_record

RESULTS, SET_ASIDE = "results.jsonl", "set-aside.jsonl"
OK, FAILS, UNKNOWN, ERROR = VERDICTS = ("ok", "fails", "unknown", "error")
SKIPPED = "skipped"
"""For a pair that no solver would install, and a wheel that has nothing to do with a framework."""


@plain_record(kw_only=True)
class PairResult:
    """One line of results.jsonl."""

    package: str
    framework: str | None
    verdict: str
    causes: tuple[str, ...] = ()
    message: str = ""
    remedy: str = ""
    same_as: str | None = None
    """The build with the same exports that the package was judged on."""
    subdir: str = ""
    key: str = ""
    """A hash of the two packages and of tfpkg. It is empty if the next run should try again."""


class Ledger:
    """Keeps the results in a temporary database, so that memory doesn't grow with their number.

    A result is current once this run has made or recalled it. Only those go into results.jsonl.
    """

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self._folder, self._database = folder, database
        database.execute(
            "CREATE TABLE results (package, subdir, framework, key, verdict, current, line,"
            " PRIMARY KEY (package, subdir, framework))"
        )
        for name in (SET_ASIDE, RESULTS):
            for result in _read(folder / name):
                self._insert(result, current=False)

    def recall(self, package: str, subdir: str, framework: str | None, key: str) -> str | None:
        """The verdict of an earlier result that still holds, which so becomes current."""
        where = "WHERE (package, subdir, framework, key) = (?,?,?,?)"
        values = (*_stored(package, subdir, framework), key)
        self._database.execute(f"UPDATE results SET current = 1 {where}", values)
        rows = self._database.execute(f"SELECT verdict FROM results {where}", values)
        return next((str(verdict) for (verdict,) in rows), None)

    def add(self, results: Iterable[PairResult]) -> None:
        """Appends the results to their files at once, so that a kill loses none of them."""
        lines: dict[str, list[str]] = {}
        for result in results:
            line = self._insert(result, current=True)
            lines.setdefault(SET_ASIDE if result.verdict == SKIPPED else RESULTS, []).append(line)
        for name, added in lines.items():
            with (self._folder / name).open("a", encoding="ascii") as stream:
                stream.writelines(added)

    def rewrite(self) -> None:
        """Writes both files anew, sorted, and with one line for each pair."""
        is_shown = f"current AND verdict != '{SKIPPED}'"
        for name, condition in (
            (SET_ASIDE, f"NOT ({is_shown}) AND key != ''"),
            (RESULTS, is_shown),
        ):
            query = (
                f"SELECT line FROM results WHERE {condition} ORDER BY package, subdir, framework"
            )
            with replacing(self._folder / name) as stream:
                stream.writelines(line for (line,) in self._database.execute(query))

    def of_package(self, package: str, subdir: str) -> dict[str | None, PairResult]:
        """The current results of one package, by framework."""
        query = "SELECT line FROM results WHERE (package, subdir) = (?,?) AND current"
        rows = self._database.execute(query, _stored(package, subdir))
        results = (_parse(line) for (line,) in rows)
        return {result.framework: result for result in results if result.verdict != SKIPPED}

    def frameworks(self) -> list[str]:
        query = "SELECT DISTINCT framework FROM results WHERE current AND verdict != ?"
        names = (json.loads(name) for (name,) in self._database.execute(query, (SKIPPED,)))
        return list(filter(None, names))

    def counts(self) -> Counter[str]:
        query = "SELECT verdict, count(*) FROM results WHERE current GROUP BY verdict"
        return Counter(dict(self._database.execute(query)))

    def _insert(self, result: PairResult, *, current: bool) -> str:
        line = json.dumps(vars(result)) + "\n"
        names = _stored(result.package, result.subdir, result.framework)
        row = (*names, result.key, result.verdict, current, line)
        self._database.execute("INSERT OR REPLACE INTO results VALUES (?,?,?,?,?,?,?)", row)
        return line


@contextmanager
def open_ledger(folder: Path, *, writing: bool = True) -> Iterator[Ledger]:
    with ExitStack() as stack:
        if writing:
            folder.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((folder / ".lock").open("w"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"another sweep is writing to {folder}") from None
        yield Ledger(folder, stack.enter_context(closing(sqlite3.connect(""))))


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """A file that takes the place of `path` only once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(exist_ok=True)
    try:
        with partial.open("w", encoding="utf-8") as stream:
            yield stream
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _read(path: Path) -> Iterator[PairResult]:
    """A line that a kill cut short is left out, and so its pair is judged again."""
    with suppress(FileNotFoundError), path.open(encoding="utf-8-sig", errors="replace") as lines:
        for line in lines:
            with suppress(ValueError, TypeError):
                result = _parse(line)
                if result.verdict in (*VERDICTS, SKIPPED) and isinstance(result.key, str):
                    yield result


def _parse(line: str) -> PairResult:
    result = PairResult(**json.loads(line))
    return replace(result, causes=tuple(result.causes))


def _stored(*names: str | None) -> tuple[str, ...]:
    """SQLite takes no text that isn't UTF-8, and holds no two nulls equal."""
    return tuple(map(json.dumps, names))
