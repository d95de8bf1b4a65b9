"""A job that runs in a fork gives what it would give in its own process, and leaves nothing."""

import os
import socket
import subprocess
import sys
import textwrap

import pytest

from tfpkg.core.forking import meanwhile

PRELUDE = """
import os, signal, time
from tfpkg.core import forking
forking.usable_cores = lambda: 2
forking.allow_forks()
me = os.getpid()
"""
NOTHING_IS_LEFT = """
try:
    os.wait()
except ChildProcessError:
    print("no child")
"""
CASES = {
    "a long job runs elsewhere": """
        with forking.meanwhile(os.getpid, is_long=True) as result:
            assert result() != me
    """,
    "a short one doesn't": """
        with forking.meanwhile(os.getpid, is_long=False) as result:
            assert result() == me
    """,
    "a job whose fork dies is done again": """
        def job():
            return "done" if os.getpid() == me else os.kill(os.getpid(), signal.SIGKILL)
        with forking.meanwhile(job, is_long=True) as result:
            assert result() == "done"
    """,
    "its error is the caller's": """
        try:
            with forking.meanwhile(lambda: 1 / 0, is_long=True) as result:
                result()
        except ZeroDivisionError:
            assert os.getpid() == me
        else:
            raise AssertionError
    """,
    "it has the caller's limit on processor time": """
        signal.setitimer(signal.ITIMER_PROF, 60)
        with forking.meanwhile(lambda: signal.getitimer(signal.ITIMER_PROF), is_long=True) as left:
            signal.setitimer(signal.ITIMER_PROF, 0)
            assert 50 < left()[0] < 61
    """,
    "a job that isn't asked for is ended": """
        with forking.meanwhile(lambda: time.sleep(600), is_long=True):
            pass
    """,
}


@pytest.mark.parametrize("case", CASES)
def test_in_a_process_that_allows_forks(case):
    script = PRELUDE + textwrap.dedent(CASES[case]) + NOTHING_IS_LEFT
    output = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120)
    assert output == "no child\n"


def test_a_fork_neither_outlives_its_parent_nor_hides_that_it_died():
    job = """
        with forking.meanwhile(lambda: time.sleep(2) or bytes(1 << 20), is_long=True):
            os.kill(me, signal.SIGKILL)
    """
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(job)]
    with ours, subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE) as process:
        theirs.close()
        ours.settimeout(60)
        assert ours.recv(1) == b""
        assert process.communicate(timeout=60)[0] == b""  # The fork holds this pipe while it lives.


def test_a_caller_s_process_is_never_forked():
    with meanwhile(os.getpid, is_long=True) as result:
        assert result() == os.getpid()
