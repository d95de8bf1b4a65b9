"""A process that analyses binaries, and its handle.

An analysis holds the GIL and needs limits on its time and memory, so a thread won't do. Files are
passed as descriptors, so they need no name and vanish with the last process that holds them.
A worker ends when its standard input closes.
"""

from __future__ import annotations

import json
import os
import pickle
import resource
import signal
import socket
import struct
import subprocess
import sys
import traceback
from contextlib import suppress
from dataclasses import replace
from typing import IO

from tfpkg.core.forking import allow_forks
from tfpkg.reading.base import ScanRequest
from tfpkg.reading.binaries import Analysis, analyse

MAX_MEMORY_BYTES = 1 << 30
CPU_SECONDS, BYTES_PER_FURTHER_SECOND = 60, 10 << 20

_REQUEST = struct.Struct("<QQ")
_START = (
    "import gc, json, sys; gc.set_threshold(100_000); sys.path[:] = json.loads(sys.argv[1]);"
    "from tfpkg.reading.worker import serve; serve(sys.argv[2])"
)


class Worker:
    def __init__(self, request: ScanRequest) -> None:
        # Keep the working folder off the worker's sys.path: it may be an untrusted package. -P does
        # that at start-up, and dropping the empty entry does it afterwards.
        search_path = json.dumps([os.fspath(entry) for entry in sys.path if entry])
        pickled_request = pickle.dumps(replace(request, frameworks=())).hex()
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, search_path, pickled_request],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is the parent's to handle, and is no crash.
            )

    def analyse(self, file: IO[bytes], omitted: range) -> Analysis:
        """Hands a file over to the worker. After a `crashed` result, the worker is unusable."""
        request = _REQUEST.pack(omitted.start, omitted.stop)
        try:
            # Freeing a large temporary file is slow, so the worker does it after its reply.
            with file:
                socket.send_fds(self._channel, [request], [file.fileno()])
            with self._channel.makefile("rb") as replies:
                reply = pickle.load(replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            return self._post_mortem()
        if not isinstance(reply, Analysis):
            raise RuntimeError(f"a worker failed to analyse a binary:\n{reply}")
        return reply

    def kill(self) -> None:
        """Ends the worker, and any fork of it."""
        if self._process.returncode is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._channel.close()

    def _post_mortem(self) -> Analysis:
        self._channel.close()
        status = self._process.wait()
        if status >= 0:
            raise RuntimeError(f"a worker ({sys.executable}) ended early, with status {status}")
        if status == -signal.SIGPROF:
            return Analysis(damage="reading it ran over the limit on processor time", crashed=True)
        cause = signal.strsignal(-status) or f"signal {-status}"
        return Analysis(damage=f"the process that read it died ({cause})", crashed=True)


def serve(pickled_request: str) -> None:
    request = pickle.loads(bytes.fromhex(pickled_request))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # The caller's own limit may be lower.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, no fork can be waited for.
    allow_forks()
    channel = socket.socket(fileno=sys.stdin.fileno())
    while True:
        message, descriptors, _, _ = socket.recv_fds(channel, _REQUEST.size, 1)
        if not descriptors:
            return
        omitted = range(*_REQUEST.unpack(message))
        with open(descriptors[0], "rb") as file, channel.makefile("wb") as replies:
            pickle.dump(_reply(file.fileno(), request, omitted), replies, pickle.HIGHEST_PROTOCOL)


def _reply(descriptor: int, request: ScanRequest, omitted: range) -> Analysis | str:
    allowed = CPU_SECONDS + os.fstat(descriptor).st_size // BYTES_PER_FURTHER_SECOND
    signal.setitimer(signal.ITIMER_PROF, allowed)
    try:
        return analyse(descriptor, request, omitted)
    except MemoryError:
        return Analysis(damage="reading it ran over the limit on memory", crashed=True)
    except Exception:
        return traceback.format_exc()
