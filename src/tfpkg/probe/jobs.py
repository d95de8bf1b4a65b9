"""Which jobs are run for a target, and which are run again to be sure."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tfpkg.core.concurrency import Progress, silent
from tfpkg.core.errors import InputError
from tfpkg.model.package import Package
from tfpkg.probe.clashes import find_clashes
from tfpkg.probe.duplicates import find_duplicates
from tfpkg.probe.interpreter import Interpreter
from tfpkg.probe.model import Candidate, LoadResults, Observation, Step, import_failure
from tfpkg.probe.modules import is_unused, loaders_of, module_name, users_of
from tfpkg.probe.profile import profile_of
from tfpkg.probe.session import Action, BrokenFrameworkError, Job, Session, open_session
from tfpkg.probe.stage import Stage, installs_framework, is_installed, staged

_RETURNED_NULL = "failed without raising an exception"
"""What Python says of the empty PyInit function that some op libraries have for Windows' sake."""


def load_candidates(
    target: Package,
    beside: Sequence[Package],
    candidates: Sequence[Candidate],
    interpreter: Interpreter,
    *,
    timeout: float,
    progress: Progress = silent,
) -> LoadResults:
    """Load each candidate in a process of its own, with at most `timeout` seconds for each."""
    is_framework = installs_framework(target, interpreter)
    try:
        with staged(interpreter, target, beside) as stage:
            return _run_jobs(stage, candidates, timeout, progress)
    except BrokenFrameworkError as broken:
        if not is_framework and not is_installed(target, interpreter):
            _require_import(interpreter, beside, timeout, progress)
        return LoadResults(broken=broken.observation)


def can_import(interpreter: Interpreter, packages: Sequence[Package]) -> bool:
    """Whether the interpreter has its framework, or will have it once the packages are laid out."""
    return interpreter.has_framework or any(installs_framework(p, interpreter) for p in packages)


def _require_import(
    interpreter: Interpreter, beside: Sequence[Package], timeout: float, progress: Progress
) -> None:
    """Raises InputError if the framework fails to import without the target too.

    The failure is then no fault of the target's.
    """
    try:
        with staged(interpreter, None, beside) as stage, open_session(stage, (), timeout, progress):
            return
    except BrokenFrameworkError as broken:
        raise InputError(
            f"nothing can be loaded with {interpreter.executable}, where "
            f"`import {interpreter.framework.module}` {import_failure(broken.observation)}"
        ) from None


def _run_jobs(
    stage: Stage, candidates: Sequence[Candidate], timeout: float, progress: Progress
) -> LoadResults:
    present = [each for each in candidates if each.path in stage.binaries]
    libraries = [each for each in present if each.is_library]
    held_back = [str(stage.binaries[each.path]) for each in libraries]
    real_paths = {path: os.path.realpath(place) for path, place in stage.binaries.items()}
    with open_session(stage, held_back, timeout, progress) as session:
        seen = _load(session, stage, libraries)
        extensions = [
            each
            for each in present
            if each.is_extension and real_paths[each.path] not in session.mapped
        ]
        for path, imported in _import(session, stage, extensions).items():
            seen[path] = _combined(seen[path], imported) if path in seen else imported
        add_ons = {each: seen[each.path] for each in libraries if not each.is_frameworks}
        search = find_clashes if profile_of(stage.framework).duplicates_abort else find_duplicates
        duplicates = search(session, stage, add_ons)
    leftovers = tuple(
        each.path
        for each in present
        if each.is_frameworks
        and each.path in seen
        and not seen[each.path].loaded
        and is_unused(stage.binaries[each.path], is_extension=each.is_extension)
    )
    mapped = session.mapped.union(*(observation.mapped for observation in seen.values()))
    return LoadResults(
        framework=f"{stage.framework.title} {session.version}",
        observations={path: each for path, each in seen.items() if path not in leftovers},
        leftovers=leftovers,
        brought_in=frozenset(path for path, real in real_paths.items() if real in mapped),
        duplicates=duplicates,
        taken_names=session.taken_names,
    )


def _load(session: Session, stage: Stage, libraries: Sequence[Candidate]) -> dict[str, Observation]:
    """Loads each library. If an op's shape inference crashes, a new process tries the rest."""
    jobs = {each.path: _job(Action.LOAD, stage, each) for each in libraries}
    seen = _run(session, "loading libraries", jobs)
    doubted = (each for each in libraries if _may_need_package(stage, each, seen[each.path]))
    jobs |= _retry_with_package(session, stage, Action.LOAD, doubted, seen)
    results = seen.copy()
    while jobs := {
        path: replace(jobs[path], after_op=op)
        for path, result in results.items()
        if (op := _op_to_resume_after(result))
    }:
        results = _run(session, "loading libraries", jobs)
        for path, result in results.items():
            seen[path] = replace(seen[path], crashes=seen[path].crashes + result.crashes)
    return seen


def _may_need_package(stage: Stage, library: Candidate, alone: Observation) -> bool:
    """Whether it failed in a way that loading another library first could prevent.

    A library aborts if it registers an op whose types another one has yet to register.
    """
    if alone.loaded or library.is_misfit or library.is_frameworks:
        return False
    is_repeated = profile_of(stage.framework).repeated_name(alone.complaint)
    return not is_repeated and all(crash.signal == signal.SIGABRT for crash in alone.crashes)


def _retry_with_package(
    session: Session,
    stage: Stage,
    action: Action,
    failed: Iterable[Candidate],
    seen: dict[str, Observation],
) -> dict[str, Job]:
    """Tries binaries again after their package's own code, and updates `seen`.

    Returns the jobs that succeeded that way. The others keep their first, plainer failure, unless
    that was for want of a library which the package opens.
    """
    again = {}
    for each in failed:
        if users := users_of(stage.binaries[each.path]):
            # The package may open a library only once a feature is used, which no import reaches.
            needed = (stage.binaries[path] for path in each.needs if path in stage.binaries)
            opened = tuple(map(str, filter(loaders_of, needed)))
            again[each.path] = replace(_job(action, stage, each), users=users, preloaded=opened)
    for path, result in _run(session, "importing packages", again).items():
        alone, names = seen[path], map(os.path.basename, again[path].preloaded)
        is_further = result.error and any(name in alone.complaint for name in names)
        failure = replace(alone, wanted_by_users=result.wanted_by_users)
        seen[path] = result if result.loaded or is_further else failure
    return {path: job for path, job in again.items() if seen[path].loaded}


def _op_to_resume_after(result: Observation) -> str | None:
    """The op whose shape inference crashed, if later ops remain to be tried.

    None after a hang, which has used up the library's time.
    """
    for crash in result.crashes:
        is_last = result.ops and crash.op == result.ops[-1]
        if crash.step is Step.SHAPE_INFERENCE and not crash.hung and not is_last:
            return crash.op
    return None


def _import(session: Session, stage: Stage, modules: Sequence[Candidate]) -> dict[str, Observation]:
    """Imports each extension module by itself.

    One that fails may rely on its package, so it is tried again with that.
    """
    jobs = {each.path: _job(Action.IMPORT_ALONE, stage, each) for each in modules}
    seen = _run(session, "importing extension modules", jobs)
    failed = (each for each in modules if not (seen[each.path].loaded or _hung(seen[each.path])))
    _retry_with_package(session, stage, Action.IMPORT_WITH_PACKAGE, failed, seen)
    return seen


def _combined(loaded: Observation, imported: Observation) -> Observation:
    if not loaded.loaded or loaded.crashes or _RETURNED_NULL in (imported.error or ""):
        return loaded
    return replace(imported, ops=loaded.ops, kernels=loaded.kernels)


def _hung(result: Observation) -> bool:
    return any(crash.hung for crash in result.crashes)


def _job(action: Action, stage: Stage, candidate: Candidate) -> Job:
    file = stage.binaries[candidate.path]
    return Job(
        action,
        str(file),
        candidate.entry_points,
        module=module_name(file),
        other_frameworks=candidate.other_frameworks,
    )


def _run(session: Session, label: str, jobs: Mapping[str, Job]) -> dict[str, Observation]:
    return dict(zip(jobs, session.run(label, list(jobs.values())), strict=True))
