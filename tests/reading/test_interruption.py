"""Ctrl-C, a kill, a full disk, a closed pipe and a dying worker leave no file and no process."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from support.build import make_conda, make_wheel
from support.reading import BARE_REQUEST, library, processes_using, read, start_reader
from tfpkg.core.cache import Cache
from tfpkg.reading import pool, worker

USE_WORKERS = "import tfpkg.reading.pool as a; a.SMALL_JOB_BYTES = 0\n"
STALL_AT_FIRST_REPLY = """
import tfpkg.reading.worker as w
analyse = w.Worker.analyse
def stall(self, *request):
    analyse(self, *request)
    print("stalled", flush=True)
    self._process.wait()
    return analyse(self, *request)
w.Worker.analyse = stall
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@pytest.fixture
def temporary(tmp_path):
    """A TMPDIR that must end up empty and unused."""
    (folder := tmp_path / "tmp").mkdir()
    yield folder
    deadline = time.monotonic() + 30
    while processes_using(folder) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (processes_using(folder), list(folder.iterdir())) == ([], [])


@pytest.mark.parametrize("make", [make_conda, make_wheel])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_while_a_worker_is_alive(tmp_path, temporary, make, number):
    path = make(tmp_path, {"a.so": library()})
    reader = start_reader(path, temporary, before=USE_WORKERS + STALL_AT_FIRST_REPLY)
    assert reader.stdout.readline() == "stalled\n"
    assert len(processes_using(temporary)) == 2
    reader.send_signal(number)
    assert reader.communicate()[0] == ("KeyboardInterrupt()\n" if number == signal.SIGINT else "")


@pytest.mark.parametrize("make", [make_conda, make_wheel])
def test_a_disk_that_takes_no_more(tmp_path, temporary, make):
    path = make(tmp_path, {"small.so": library(), "large.so": library() + bytes(3 << 20)})
    cap = "resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))"
    output, _ = start_reader(path, temporary, before=USE_WORKERS + cap).communicate()
    assert f"can't be unpacked into {temporary}: File too large" in output
    assert output.count("\n") == 1


def test_a_closed_pipe(tmp_path, temporary):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    wheel = make_wheel(tmp_path, {"a.so": library() + bytes(pool.SMALL_JOB_BYTES)})
    result = subprocess.run(
        [sys.executable, "-m", "tfpkg", "audit", wheel],
        env=os.environ | {"TMPDIR": str(temporary)},
        stdout=writing_end,
        stderr=subprocess.PIPE,
    )
    os.close(writing_end)
    assert result.stderr == b""


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2", ".whl"])
def test_progress_that_raises_ends_every_thread(tmp_path, suffix):
    def interrupt(*_):
        raise KeyboardInterrupt

    files = {"a": os.urandom(1_100_000) + bytes(2 << 20)}
    path = (
        make_wheel(tmp_path, files)
        if suffix == ".whl"
        else make_conda(tmp_path, files, suffix=suffix)
    )
    before = (threading.active_count(), len(os.listdir("/dev/fd")))
    with pytest.raises(KeyboardInterrupt):
        read(path, progress=interrupt)
    assert threading.active_count() <= before[0]
    assert len(os.listdir("/dev/fd")) <= before[1]


def test_a_worker_that_dies_spoils_one_file_and_is_not_remembered(tmp_path, monkeypatch):
    fatal = library() + b"fatal"
    analyse = worker.Worker.analyse

    def die_on_one(self, *request):
        if os.fstat(request[0].fileno()).st_size == len(fatal):
            self._process.send_signal(signal.SIGSEGV)
        return analyse(self, *request)

    path = make_conda(tmp_path, {"fatal.so": fatal, "fine.so": library()})
    cache = Cache(tmp_path / "cache")
    with monkeypatch.context() as patch:
        patch.setattr(pool, "SMALL_JOB_BYTES", 0)
        patch.setattr(worker.Worker, "analyse", die_on_one)
        package = read(path, cache=cache)
    assert package.damaged == {"fatal.so": "the process that read it died (Segmentation fault)"}
    assert list(package.binaries) == ["fine.so"]
    assert read(path, cache=cache).damaged == {}


def test_a_worker_imports_nothing_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "json.py").write_text("raise SystemExit(1)")
    (tmp_path / "socket.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    monkeypatch.setattr(pool, "SMALL_JOB_BYTES", 0)
    assert list(read(make_wheel(tmp_path, {"a.so": library()})).binaries) == ["a.so"]


def test_decompression_waits_while_too_much_is_on_disk():
    with pool.BinaryReaderPool(BARE_REQUEST, large_job=True) as readers:
        readers.reserve(10 * pool.MAX_WAITING_BYTES)
        readers.reserve(pool.MAX_WAITING_BYTES)
        waiting = threading.Thread(target=readers.reserve, args=(1,))
        waiting.start()
        waiting.join(0.1)
        assert waiting.is_alive()
        readers.release(pool.MAX_WAITING_BYTES)
        waiting.join()
