"""Takes batches of packages through a cluster: read them, solve, then judge each distinct ABI."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from tfpkg.auditing.compat import Column, Verdict
from tfpkg.core.errors import InputError, TfpkgError
from tfpkg.core.log import get_logger
from tfpkg.core.record import plain_record
from tfpkg.core.text import count
from tfpkg.sources.catalog import Catalog
from tfpkg.sources.errors import UnsolvableError
from tfpkg.sweeping import tasks
from tfpkg.sweeping.cluster import Cluster, WorkerDiedError
from tfpkg.sweeping.companions import CompanionFinder, Companions
from tfpkg.sweeping.plan import Assignment, Pair, unsolvable, without_build
from tfpkg.sweeping.results import OK, SKIPPED, PairResult

log = get_logger(__name__)

_BATCH_PACKAGES, _BATCH_BYTES = 32, 16 << 20
"""Small packages share a task, since Dask takes about as long to place one as we to judge it."""
_BATCHES_PER_THREAD, _MAX_BATCHES = 2, 512
"""How many batches are under way at once. Only this many are ever in memory."""


@plain_record
class _Question:
    """One package on the builds that have one ABI. It is judged on the first of them."""

    index: int
    pairs: list[Pair]


class Judge:
    def __init__(self, catalog: Catalog, cluster: Cluster) -> None:
        self._cluster, self._finder = cluster, CompanionFinder(catalog, cluster)

    def run(self, work: Sequence[Assignment]) -> Iterator[tuple[int, list[PairResult]]]:
        """Yields the number of packages and the results of each batch, as it ends.

        If a batch fails as a whole, its packages are tried one by one. Those that fail again get a
        last try while nothing else runs, so that none is blamed for another's crash.
        """
        largest = min(_BATCH_PACKAGES, len(work) // (4 * max(self._cluster.threads(), 1)))
        suspects: list[Assignment] = []
        yield from self._in_parallel(_batches(work, max(largest, 1)), suspects)
        singles, suspects = [[each] for each in suspects], []
        yield from self._in_parallel(iter(singles), suspects)
        for each in suspects:
            outcome = self._attempt([each])
            yield 1, outcome if isinstance(outcome, list) else [_crash(each.alone, outcome)]

    def _in_parallel(
        self, batches: Iterator[list[Assignment]], failed: list[Assignment]
    ) -> Iterator[tuple[int, list[PairResult]]]:
        pool = ThreadPoolExecutor(_MAX_BATCHES, "tfpkg-sweep")
        running: dict[Future[list[PairResult] | Exception], list[Assignment]] = {}
        try:
            while True:
                room = min(_BATCHES_PER_THREAD * self._cluster.threads() + 1, _MAX_BATCHES)
                while len(running) < room and (batch := next(batches, None)):
                    running[pool.submit(self._attempt, batch)] = batch
                if not running:
                    return
                for done in wait(running, return_when=FIRST_COMPLETED).done:
                    batch, outcome = running.pop(done), done.result()
                    if isinstance(outcome, list):
                        yield len(batch), outcome
                    else:
                        failed += batch
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _attempt(self, batch: Sequence[Assignment]) -> list[PairResult] | Exception:
        try:
            return self._judge(batch)
        except Exception as error:
            if isinstance(error, TfpkgError) and not isinstance(error, InputError):
                raise
            log.debug("a batch that starts with %s failed: %r", batch[0].ref.file_name, error)
            return error

    def _judge(self, batch: Sequence[Assignment]) -> list[PairResult]:
        packages = self._cluster.read([self._cluster.parcel(each.ref) for each in batch])
        worker, uses = self._cluster.wait(self._cluster.submit(tasks.find_uses, packages))
        results: list[PairResult] = []
        questions: dict[Companions, list[_Question]] = defaultdict(list)
        for index, (assignment, use) in enumerate(zip(batch, uses, strict=True)):
            results += _without_linking(assignment, use)
            by_abi, settled = self._group_by_abi(assignment, use)
            results += settled
            for companions, pairs in by_abi:
                questions[companions].append(_Question(index, pairs))
        answers = {c: self._ask(packages, worker, c, asked) for c, asked in questions.items()}
        for companions, asked in questions.items():
            columns = self._cluster.wait(answers[companions])
            for question, column in zip(asked, columns, strict=True):
                results += _results_of(question.pairs, column, companions.remark)
        return results

    def _group_by_abi(
        self, assignment: Assignment, use: tasks.FrameworkUse
    ) -> tuple[Iterable[tuple[Companions, list[Pair]]], list[PairResult]]:
        """Also returns the results of the pairs that can't be judged."""
        pairs = [pair for pair in assignment.pairs if pair.routes[0].framework in use.needed]
        for pair in pairs:  # The workers read the builds while this thread solves.
            self._cluster.tables(pair.routes[0].holder)
        settled = []
        by_abi: dict[str, tuple[Companions, list[Pair]]] = {}
        for pair in pairs:
            needed = use.needed[pair.routes[0].framework]
            found = self._finder.find(pair.ref.metadata, needed, pair.routes)
            if isinstance(found, UnsolvableError):
                settled.append(pair.result(SKIPPED, str(found)))
            elif isinstance(found, InputError):
                settled.append(pair.unreadable(str(found)))
            else:
                by_abi.setdefault(found.abi, (found, []))[1].append(pair)
        if assignment.is_whole and not by_abi and {r.verdict for r in settled} == {SKIPPED}:
            settled = [unsolvable(assignment.alone, settled[-1].message)]
        return by_abi.values(), settled

    def _ask(
        self, packages: object, worker: str, companions: Companions, asked: Sequence[_Question]
    ) -> Any:
        """The task goes to the worker that has the packages, and Dask brings the tables there."""
        chosen = [question.index for question in asked]
        log.debug("judging %s on %s", count(len(chosen), "package"), companions.read[0].file_name)
        tables = [self._cluster.tables(ref).packed for ref in companions.read]
        arguments = (
            packages,
            chosen,
            companions.framework,
            companions.read,
            tables,
            companions.unread,
        )
        return self._cluster.submit(tasks.judge_packages, *arguments, near=worker)


def _batches(work: Iterable[Assignment], largest: int) -> Iterator[list[Assignment]]:
    batch: list[Assignment] = []
    for assignment in work:
        size = sum(each.ref.size for each in (*batch, assignment))
        if batch and (len(batch) == largest or size > _BATCH_BYTES):
            yield batch
            batch = []
        batch.append(assignment)
    if batch:
        yield batch


def _without_linking(assignment: Assignment, use: tasks.FrameworkUse) -> list[PairResult]:
    """The results for the frameworks that the package doesn't use, or that have no build."""
    alone, declared = assignment.alone, assignment.declared
    if use.error:
        return [alone.unreadable(use.error)]
    if not use.needed and not declared:
        return [alone.result(SKIPPED, "None of its binaries uses a framework.")]
    unpaired = [each for each in assignment.unpaired if each in use.needed and each not in declared]
    results = [without_build(alone, unpaired)] if unpaired else []
    for pair in assignment.pairs:
        if (framework := pair.routes[0].framework) not in use.needed:
            verdict = OK if framework in declared else SKIPPED
            result = pair.result(verdict, f"None of its binaries uses {framework.title}.")
            # Without a key, the next run reads the package again, and so repeats what it lacks.
            results.append(replace(result, key="") if unpaired else result)
    return results


def _results_of(pairs: Sequence[Pair], column: Column, remark: str) -> list[PairResult]:
    """The column is that of the first pair. A `remark` says why it should be judged again."""
    if column.error:
        return [pair.unreadable(column.error) for pair in pairs]
    message, remedy = _explanation(column)
    return [
        replace(
            pair.result(column.verdict.value, f"{message} {remark}".strip()),
            causes=column.causes,
            remedy=remedy,
            same_as=None if pair is pairs[0] else pairs[0].framework,
            key="" if remark else pair.key,
        )
        for pair in pairs
    ]


def _explanation(column: Column) -> tuple[str, str]:
    cells = column.cells
    failing = [path for path, cell in cells.items() if cell.causes]
    if failing:
        chief = next(p for p in failing if column.causes[0] in cells[p].causes)
        share = f"{len(failing)} of {len(cells)} binaries fail. " if len(cells) > 1 else ""
        return f"{share}{chief}: {cells[chief].message}", cells[chief].remedy
    unchecked = [path for path, cell in cells.items() if cell.verdict is Verdict.UNKNOWN]
    if column.verdict is Verdict.UNKNOWN:
        message = f"{unchecked[0]} needs a library that none of the packages beside it has."
        return message, "Add its dependencies to the sources, or run `tfpkg audit --resolve` on it."
    return (f"{count(len(unchecked), 'optional part')} went unchecked." if unchecked else ""), ""


def _crash(alone: Pair, error: Exception) -> PairResult:
    if isinstance(error, WorkerDiedError):
        remedy = "Give the workers more memory, or run `tfpkg audit` on it to see why."
        return alone.failure("worker-died", f"{alone.ref.file_name}: {error}", remedy)
    if isinstance(error, InputError):
        return alone.unreadable(str(error))
    remedy = "This is a bug in tfpkg. Run `tfpkg audit` on the package, and report what it prints."
    return alone.failure("internal-error", f"{type(error).__name__}: {error}", remedy)
