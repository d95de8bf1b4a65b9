"""Import the framework once, then fork a worker for each job.

Requests and replies are lines of JSON. The first request holds the settings and each later one a
list of jobs; each job gets one reply.
"""

import gc
import json
import os
import select
import time
import traceback
from typing import Any, Dict, Iterator, List

from . import processes, worker

POLL_SECONDS = 0.005
KEPT_OUTPUT = 1 << 15
"""Enough for an exception's message, and the stack trace that follows it."""
IMPORT_LOG = "import.log"
Message = Dict[str, Any]


def main(scratch: str) -> None:
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")

    def reply(message: Message) -> None:
        # A .pth file may have printed half a line.
        print("\n" + json.dumps(message), file=replies, flush=True)

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _print_to(os.open(os.path.join(scratch, IMPORT_LOG), os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
    settings = json.loads(requests.readline())
    try:
        steps = worker.import_framework(settings)
    except Exception as error:
        traceback.print_exc()
        reply({"error": worker.describe(error)})
        return
    gc.disable()  # A collection in a fork would copy every page of the framework's objects.
    greeting = {
        "version": steps.version,
        "taken_names": getattr(steps, "taken_names", []),
        "threads": len(os.listdir("/proc/self/task")),
        "mapped": sorted(worker.mapped_files()),
    }
    reply(greeting)
    for line in requests:
        for outcome in _run(json.loads(line), steps, settings, scratch):
            reply(outcome)


def _print_to(descriptor: int) -> None:
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)


class Running:
    """A worker, as the server sees it."""

    def __init__(self, job: Message, steps: Any, settings: Message, scratch: str):
        self.number = job["number"]
        self.journal = os.path.join(scratch, f"job-{self.number}.jsonl")
        self.deadline = time.monotonic() + job["timeout"]
        self.output, self.printed, self.listening = b"", 0, True
        self.pipe, write_end = os.pipe()
        os.set_blocking(self.pipe, False)

        def work() -> None:
            _print_to(write_end)
            if job["fresh"]:
                processes.become("worker", self.journal, json.dumps(job), json.dumps(settings))
            worker.work(job, steps, worker.Journal(self.journal))

        self.pid = processes.fork(work)
        os.close(write_end)

    def listen(self) -> None:
        """Reads what the worker has printed. Only the end is kept, however much there is."""
        try:
            data = os.read(self.pipe, 1 << 16)
        except BlockingIOError:
            return
        self.listening = bool(data)
        self.printed += len(data)
        self.output = (self.output + data)[-KEPT_OUTPUT:]

    def is_over(self) -> bool:
        return processes.has_ended(self.pid) or time.monotonic() > self.deadline

    def finish(self) -> Message:
        hung = not processes.has_ended(self.pid)
        ending = processes.end(self.pid)
        self.listen()
        os.close(self.pipe)
        outcome = dict(worker.Journal(self.journal).read(), number=self.number, hung=hung)
        outcome.update(ending, output=self.output.decode(errors="replace"), printed=self.printed)
        return outcome


def _run(jobs: List[Message], steps: Any, settings: Message, scratch: str) -> Iterator[Message]:
    running: List[Running] = []
    while jobs or running:
        while jobs and len(running) < settings["workers"]:
            running.append(Running(jobs.pop(0), steps, settings, scratch))
        select.select([each.pipe for each in running if each.listening], [], [], POLL_SECONDS)
        for each in list(running):
            each.listen()
            if each.is_over():
                running.remove(each)
                yield each.finish()
