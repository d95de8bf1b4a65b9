"""Finds the ops that the framework drops, or would drop, because their names are taken."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tfpkg.probe.model import Candidate, Duplicate, Duplicates, Observation
from tfpkg.probe.session import Action, Job, Session
from tfpkg.probe.stage import Stage

LABEL = "looking for duplicate ops"


def find_duplicates(
    session: Session, stage: Stage, seen: Mapping[Candidate, Observation]
) -> Duplicates:
    registered = {
        each.path: set(result.ops or ()) for each, result in seen.items() if result.loaded
    }
    jobs = [Job(Action.DECLARE, str(stage.binaries[path])) for path in registered]
    found, uncounted = [], []
    for (path, kept), declared in zip(registered.items(), session.run(LABEL, jobs), strict=True):
        if declared.ops is None:
            uncounted.append(path)
        elif dropped := set(declared.ops) - kept:
            found.append(Duplicate(path, tuple(sorted(dropped))))
    return Duplicates((*found, *_between(session, stage, registered)), tuple(uncounted))


def _between(
    session: Session, stage: Stage, registered: Mapping[str, set[str]]
) -> Iterator[Duplicate]:
    """Finds the op names that two of the target's libraries both register.

    Two libraries also share a name if it comes from a third that both need, which is harmless. So
    the second is loaded after the first, to see which ops it still registers.
    """
    pairs = sorted(_pairs_sharing_a_name(registered))
    jobs = [
        Job(Action.DECLARE, str(stage.binaries[second]), preloaded=(str(stage.binaries[first]),))
        for first, second in pairs
    ]
    for (first, second), after in zip(pairs, session.run(LABEL, jobs), strict=True):
        asked = registered[second] if after.ops is None else set(after.ops)
        if shared := tuple(sorted(asked & registered[first])):
            yield Duplicate(first, shared, rival=second)
            yield Duplicate(second, shared, rival=first)


def _pairs_sharing_a_name(registered: Mapping[str, set[str]]) -> set[tuple[str, str]]:
    holders: dict[str, str] = {}
    pairs = {
        (holders.setdefault(op, path), path)
        for path in sorted(registered)
        for op in registered[path]
    }
    return {(first, second) for first, second in pairs if not are_copies(first, second)}


def are_copies(path: str, other: str) -> bool:
    """Whether two paths differ only in their version suffix.

    A wheel can't hold links, so it has copies of one library as libfoo.so, libfoo.so.1 and so on.
    """
    return path.rstrip("0123456789.") == other.rstrip("0123456789.")
