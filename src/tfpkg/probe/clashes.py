"""Finds the libraries that can't share a process, in a framework that aborts on a repeated name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from tfpkg.probe.duplicates import LABEL, are_copies
from tfpkg.probe.model import Candidate, Duplicate, Duplicates, Observation
from tfpkg.probe.modules import users_of
from tfpkg.probe.profile import profile_of
from tfpkg.probe.session import Action, Job, Session
from tfpkg.probe.stage import Stage


def find_clashes(
    session: Session, stage: Stage, seen: Mapping[Candidate, Observation]
) -> Duplicates:
    """Loads the libraries that share a namespace: all at once, then in pairs if that fails."""
    ops = {each: set(result.ops or ()) for each, result in seen.items() if result.loaded}

    def load_together(groups: Sequence[Sequence[Candidate]]) -> list[Observation]:
        paths = ([str(stage.binaries[each.path]) for each in group] for group in groups)
        jobs = [Job(Action.DECLARE, last, preloaded=tuple(others)) for *others, last in paths]
        return session.run(LABEL, jobs)

    groups = list(dict.fromkeys(_sharing_a_namespace(ops)))
    troubled = (g for g, all in zip(groups, load_together(groups), strict=True) if not all.loaded)
    every_pair = (pair for group in troubled for pair in combinations(group, 2))
    pairs = [(a, b) for a, b in dict.fromkeys(every_pair) if not are_copies(a.path, b.path)]
    found, uncounted, alternatives = [], [], []
    for (first, second), both in zip(pairs, load_together(pairs), strict=True):
        if both.loaded:
            continue
        name = profile_of(stage.framework).repeated_name(both.complaint)
        shared = ops[first] & ops[second]
        is_rebuild = 2 * len(shared) > min(len(ops[first]), len(ops[second]))
        if name is None:
            uncounted.append(second.path)
        elif is_rebuild and first.owner == second.owner and _loads_one(session, stage, second):
            alternatives.append((first.path, second.path))
        else:
            names = tuple(sorted(shared)) or (name,)
            found += [
                Duplicate(a.path, names, b.path) for a, b in ((first, second), (second, first))
            ]
    return Duplicates(tuple(found), tuple(dict.fromkeys(uncounted)), tuple(alternatives))


def _sharing_a_namespace(ops: Mapping[Candidate, set[str]]) -> Iterator[tuple[Candidate, ...]]:
    holders: dict[str, list[Candidate]] = defaultdict(list)
    for library, names in ops.items():
        for namespace in sorted({name.partition("::")[0] for name in names}):
            holders[namespace].append(library)
    return (tuple(group) for group in holders.values() if len(group) > 1)


def _loads_one(session: Session, stage: Stage, library: Candidate) -> bool:
    """Whether the package chooses between two builds of its ops, as it must to be imported."""
    file = stage.binaries[library.path]
    [result] = session.run(LABEL, [Job(Action.IMPORT_USERS, str(file), users=users_of(file))])
    return profile_of(stage.framework).repeated_name(result.complaint) is None
