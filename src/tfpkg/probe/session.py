"""Starts the child process that imports the framework, sends it jobs and reads the results."""

from __future__ import annotations

import json
import os
import select
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from enum import StrEnum
from itertools import count
from pathlib import Path
from typing import IO, Any

from tfpkg.core.concurrency import Progress, usable_cores
from tfpkg.core.errors import InputError
from tfpkg.core.log import get_logger
from tfpkg.core.record import plain_record
from tfpkg.probe.interpreter import child_command, child_variables
from tfpkg.probe.model import Crash, Observation, Step
from tfpkg.probe.profile import profile_of
from tfpkg.probe.stage import Stage

log = get_logger(__name__)


IMPORT_SECONDS = 300.0
"""The least time that importing the framework is given: it can take minutes on a network disk."""
_IMPORT_LOG = "import.log"
_KEPT_OUTPUT = 2000
_LONGEST_POLL = 2**31 // 1000

Message = dict[str, Any]


class Action(StrEnum):
    LOAD = "load"
    DECLARE = "declare"
    IMPORT_ALONE = "import-alone"
    IMPORT_WITH_PACKAGE = "import-with-package"
    IMPORT_USERS = "import-users"
    CHECK_CUDA = "check-cuda"
    READ_XLA_FLAGS = "read-xla-flags"


@plain_record
class Job:
    action: Action
    path: str
    """The binary's path on disk or, for a framework's own check, that of a file for its log."""
    entry_points: tuple[str, ...] = ()
    after_op: str = ""
    """Ops up to this one, in sorted order, have had their shape inference."""
    module: str = ""
    preloaded: tuple[str, ...] = ()
    """The libraries to open before it."""
    users: tuple[str, ...] = ()
    """The modules of the binary's package that may prepare for it, and are imported first."""
    other_frameworks: tuple[str, ...] = ()
    xla_flags: str = ""
    fresh: bool = False
    """Whether to run the job in a new interpreter instead of a fork."""


class BrokenFrameworkError(Exception):
    def __init__(self, observation: Observation) -> None:
        self.observation = observation


class Session:
    """A process that has imported the framework, and that runs jobs in forks of itself."""

    def __init__(self, channel: _Channel, stage: Stage, timeout: float, progress: Progress):
        self._channel, self._stage = channel, stage
        self._timeout, self._progress = timeout, progress
        self._import_limit = max(timeout, IMPORT_SECONDS)
        self._numbers = count()
        self._title = stage.framework.title
        started = time.monotonic()
        greeting = self._await_import()
        self._import_seconds = time.monotonic() - started
        self._has_threads = greeting["threads"] > 1
        self.version: str = greeting["version"]
        self.mapped: frozenset[str] = frozenset(greeting["mapped"])
        self.taken_names: frozenset[str] = frozenset(greeting["taken_names"])

    def run(self, label: str, jobs: Sequence[Job]) -> list[Observation]:
        """Runs the jobs in parallel, and returns their observations in the order of the jobs."""
        seen = self._run(label, jobs)
        if self._has_threads:
            # A fork inherits the locks of other threads but not the threads, so a crash or a hang
            # may be the fork's doing.
            doubted = [index for index, each in enumerate(seen) if each.crashes]
            again = self._run(label, [replace(jobs[index], fresh=True) for index in doubted])
            for index, observation in zip(doubted, again, strict=True):
                seen[index] = observation
        return seen

    def _run(self, label: str, jobs: Sequence[Job]) -> list[Observation]:
        requests: list[Message] = [
            asdict(job) | {"number": next(self._numbers), "timeout": self._limit(job)}
            for job in jobs
        ]
        self._channel.send(requests)
        outcomes: dict[int, Message] = {}
        for request in requests:
            self._progress(label, len(outcomes), len(jobs))
            outcome = self._channel.receive(request["timeout"] + self._import_limit)
            if "number" not in outcome:
                ending = _crash(outcome, Step.FRAMEWORK, "")
                raise InputError(f"the process that had imported {self._title} {ending}")
            outcomes[outcome["number"]] = outcome
        if jobs:
            self._progress(label, len(jobs), len(jobs))
        seen = [self._observation(outcomes[request["number"]]) for request in requests]
        for job, each in zip(jobs, seen, strict=True):
            log.debug(
                "ran %s on %s: %s", job.action, job.path, each.error or each.crashes or "no fault"
            )
        return seen

    def _limit(self, job: Job) -> float:
        return self._timeout + (3 * self._import_seconds if job.fresh else 0)

    def _await_import(self) -> Message:
        self._progress(f"importing {self._title}", 0, 1)
        greeting = self._channel.receive(self._import_limit)
        self._progress(f"importing {self._title}", 1, 1)
        if "version" in greeting:
            return greeting
        if "error" in greeting:
            raise BrokenFrameworkError(Observation(error=self._stage.show(greeting["error"])))
        output = self._stage.show(_end_of(self._stage.scratch / _IMPORT_LOG))
        raise BrokenFrameworkError(Observation(crashes=(_crash(greeting, Step.FRAMEWORK, output),)))

    def _observation(self, outcome: Message) -> Observation:
        step, output = Step(outcome.get("step", Step.LOAD)), self._stage.show(outcome["output"])
        return Observation(
            loaded=outcome.get("loaded", False),
            ops=tuple(outcome["ops"]) if "ops" in outcome else None,
            kernels=tuple(outcome["kernels"]) if "kernels" in outcome else None,
            error=self._stage.show(outcome["error"]) if "error" in outcome else None,
            missing_module=outcome.get("missing_module"),
            wanted_by_users=outcome.get("wanted_by_users"),
            crashes=() if outcome.get("finished") else (_crash(outcome, step, output),),
            printed=outcome["printed"],
            mapped=frozenset(outcome.get("mapped", ())),
        )


@contextmanager
def open_session(
    stage: Stage,
    held_back: Sequence[str],
    timeout: float,
    progress: Progress,
    variables: Mapping[str, str] | None = None,
) -> Iterator[Session]:
    """Starts a session, or raises BrokenFrameworkError. No process outlives the `with` block."""
    with _keeper(stage, variables or {}) as channel:
        workers = usable_cores()
        site = str(stage.site_packages or "")
        steps = str(stage.framework.probe_folder)
        log.debug("importing %s with %s", stage.framework.title, stage.python)
        channel.send(
            {"site_packages": site, "steps": steps, "held_back": held_back, "workers": workers}
        )
        yield Session(channel, stage, timeout, progress)


def _crash(outcome: Message, step: Step, output: str) -> Crash:
    ending = {} if outcome.get("hung") else outcome
    return Crash(
        step=step,
        op=outcome.get("op"),
        signal=ending.get("signal"),
        status=ending.get("status"),
        output=output,
    )


def _end_of(file: Path) -> str:
    with suppress(FileNotFoundError), file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - _KEPT_OUTPUT))
        return stream.read(_KEPT_OUTPUT).decode(errors="replace")
    return ""


class _Channel:
    """Lines of JSON to and from the child."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._requests, self._replies = requests.fileno(), replies.fileno()
        self._unread = b""

    def send(self, message: object) -> None:
        data = json.dumps(message).encode() + b"\n"
        with suppress(BrokenPipeError):  # `receive` is about to say that the child has gone.
            while data:
                data = data[os.write(self._requests, data) :]

    def receive(self, seconds: float) -> Message:
        deadline = time.monotonic() + min(seconds, _LONGEST_POLL)
        waiting = select.poll()
        waiting.register(self._replies, select.POLLIN)
        while True:
            while b"\n" in self._unread:
                line, _, self._unread = self._unread.partition(b"\n")
                # A .pth file may print while Python starts.
                with suppress(ValueError):
                    if isinstance(message := json.loads(line), dict):
                        return message
            if not waiting.poll(max(0, deadline - time.monotonic()) * 1000):
                return {"hung": True}
            if not (data := os.read(self._replies, 1 << 16)):
                raise InputError("the Python that was to load the libraries ended unexpectedly")
            self._unread += data


@contextmanager
def _keeper(stage: Stage, variables: Mapping[str, str]) -> Iterator[_Channel]:
    home, profile = stage.scratch / "work", profile_of(stage.framework)
    home.mkdir()
    kept = {name: value for name, value in child_variables().items() if name not in profile.unset}
    imposed = {name: value.format(home=home) for name, value in profile.variables.items()}
    read_end, write_end = os.pipe()
    with (
        open(read_end, "rb", buffering=0) as theirs,
        open(write_end, "wb", buffering=0) as lifeline,
        subprocess.Popen(
            child_command(stage.python, "keeper", str(stage.scratch), str(read_end), site=False),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[read_end],
            cwd=home,
            env={**kept, **imposed, **variables, "TMPDIR": str(home)},
            # Ctrl-C must not reach the keeper before it has ended the others.
            start_new_session=True,
        ) as keeper,
    ):
        try:
            theirs.close()
            assert keeper.stdin and keeper.stdout
            yield _Channel(keeper.stdin, keeper.stdout)
        finally:
            with suppress(BrokenPipeError):
                lifeline.write(b".")
            keeper.wait()  # After Ctrl-C, Popen itself would wait only for a moment.
