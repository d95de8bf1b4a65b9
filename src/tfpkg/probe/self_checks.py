"""Runs a framework's own checks of CUDA and of XLA_FLAGS, neither of which needs a GPU."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfpkg.core.concurrency import Progress
from tfpkg.core.record import plain_record
from tfpkg.model.package import Package
from tfpkg.probe.interpreter import Interpreter
from tfpkg.probe.model import Observation
from tfpkg.probe.profile import profile_of
from tfpkg.probe.session import Action, BrokenFrameworkError, Job, Session, open_session
from tfpkg.probe.stage import Stage, staged

_WITHOUT_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}
_KEPT_LOG = 1 << 16


@plain_record(kw_only=True)
class SelfChecks:
    """What one framework said. A check that wasn't asked for is None."""

    broken: Observation | None = None
    """How the import failed, if it did. There are no other results then."""
    cuda: Observation | None = None
    flags: Observation | None = None
    flags_log: str = ""
    """The start of what XLA printed. After its complaint, it lists every flag that it has."""


def run_self_checks(
    target: Package,
    beside: Sequence[Package],
    interpreter: Interpreter,
    *,
    cuda: bool,
    flags: str,
    variables: Mapping[str, str],
    timeout: float,
    progress: Progress,
) -> SelfChecks:
    """Unlike the loading of libraries, this keeps the user's LD_LIBRARY_PATH: CUDA may be there."""
    imposed = {**profile_of(interpreter.framework).check_variables, **_WITHOUT_GPU, "XLA_FLAGS": ""}
    if library_path := variables.get("LD_LIBRARY_PATH"):
        # The child has another working folder.
        imposed["LD_LIBRARY_PATH"] = ":".join(map(os.path.abspath, library_path.split(":")))
    try:
        # The target's plug-ins are held back again, since one of them may break the import.
        with (
            staged(interpreter, target, beside) as stage,
            open_session(
                stage, [*map(str, stage.binaries.values())], timeout, progress, imposed
            ) as session,
        ):
            results = _try_flags(session, stage, flags) if flags else SelfChecks()
            if not cuda:
                return results
            job = Job(Action.CHECK_CUDA, str(stage.scratch / "cuda.log"))
            return replace(results, cuda=session.run("checking CUDA's libraries", [job])[0])
    except BrokenFrameworkError as broken:
        return SelfChecks(broken=broken.observation)


def _try_flags(session: Session, stage: Stage, flags: str) -> SelfChecks:
    label, log = "trying XLA_FLAGS", stage.scratch / "flags.log"
    job = Job(Action.READ_XLA_FLAGS, str(log), xla_flags=flags)
    [seen] = session.run(label, [job])
    with log.open(errors="replace") as stream:
        printed = stage.show(stream.read(_KEPT_LOG))
    if not seen.loaded:
        [control] = session.run(label, [replace(job, xla_flags="")])
        if not control.loaded:  # It fails without the flags too, which says nothing of them.
            return SelfChecks(flags=Observation())
    return SelfChecks(flags=seen, flags_log=printed)
