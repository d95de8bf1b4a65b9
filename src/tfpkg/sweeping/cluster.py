"""The Dask cluster: starting or joining one, and sending it work."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from tfpkg.auditing.abi import AbiOutline
from tfpkg.core.cache import code_fingerprint
from tfpkg.core.concurrency import KeyedMemo, usable_cores
from tfpkg.core.errors import InputError, TfpkgError, UsageError
from tfpkg.core.record import plain_record
from tfpkg.core.text import redact
from tfpkg.registry import REGISTRY
from tfpkg.sources.listing import PackageRef
from tfpkg.sweeping import tasks

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")
_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10
_ATTEMPTS = 4
"""Dask blames every task of a dead worker, so tables that it gave up on are asked for again."""
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
"""The command stops its workers itself. They would each print a traceback."""
_SETTINGS = {
    # A local package is sent to its worker as an argument.
    "distributed.admin.large-graph-warning-threshold": "100GB",
    # These histories are only for the dashboard, and would grow with the channel.
    "distributed.admin.low-level-log-length": 0,
    "distributed.worker.profile.enabled": False,
}


class ClusterLostError(TfpkgError):
    """The scheduler can't be reached. Unlike a worker's death, this ends the run."""


class WorkerDiedError(InputError):
    """Dask gave up on a task, because several workers died while they had it."""


@plain_record
class SharedTables:
    """What was read from a framework or a dependency. It stays on the workers."""

    packed: Future[bytes]
    outline: Future[AbiOutline]

    @property
    def is_given_up(self) -> bool:
        from distributed import KilledWorker

        failed: list[Any] = [each for each in (self.packed, self.outline) if each.status == "error"]
        return any(isinstance(future.exception(), KilledWorker) for future in failed)


class Cluster:
    """Any thread may use it."""

    def __init__(self, client: Client, *, is_local: bool, cache: bool) -> None:
        self._client, self._is_local, self._cache = client, is_local, cache
        self._frameworks: KeyedMemo[SharedTables] = KeyedMemo()
        self._dependencies: KeyedMemo[SharedTables] = KeyedMemo(limit=1024)

    def submit(self, task: Callable[..., Any], *arguments: object, near: str = "") -> Future[Any]:
        """`near` is the worker that should run it, for as long as that worker lives."""
        where = {"workers": [near], "allow_other_workers": True} if near else {}
        with self._watching():
            future: Future[Any] = self._client.submit(task, *arguments, pure=False, **where)
        return future

    def wait(self, future: Future[T]) -> T:
        from distributed.comm.core import CommClosedError

        with self._watching(CommClosedError):
            return future.result()

    def threads(self) -> int:
        with self._watching():
            return sum(self._client.nthreads().values())

    def wait_for_worker(self) -> None:
        with self._watching():
            self._client.wait_for_workers(1)

    def check_installation(self) -> None:
        """Refuses a cluster that can't run tfpkg, where every package would seem to be at fault."""
        try:
            # A worker without tfpkg would die of a task, but it survives a direct call.
            with self._watching():
                self._client.run(code_fingerprint)
            self.wait(self.read([]))
        except (TfpkgError, MemoryError):
            raise
        except Exception as error:
            cure = "install the same tfpkg and Python for its scheduler and its workers"
            raise UsageError(
                f"the cluster can't run tfpkg ({error.__cause__ or error}); {cure}"
            ) from None

    def parcel(self, ref: PackageRef) -> tasks.Parcel:
        if self._is_local or ref.path is None:
            return tasks.Parcel(ref)
        try:
            return tasks.Parcel(ref, ref.path.read_bytes())
        except OSError as error:
            return tasks.Parcel(replace(ref, error=f"{ref.file_name}: {error.strerror}"))

    def read(self, parcels: Sequence[tasks.Parcel]) -> Future[Any]:
        return self.submit(tasks.read_packages, parcels, code_fingerprint())

    def tables(self, ref: PackageRef) -> SharedTables:
        """Starts to read a framework or a dependency, unless that was done before."""
        is_framework = REGISTRY.is_framework_part(ref.metadata.name)
        memo = self._frameworks if is_framework else self._dependencies
        for attempt in range(_ATTEMPTS):
            key = ref.file_name, ref.identity, attempt
            tables = memo.get(key, lambda: self._read_tables(ref))
            if not tables.is_given_up:
                break
        return tables

    def outline(self, ref: PackageRef) -> AbiOutline:
        for _ in range(_ATTEMPTS - 1):
            with suppress(WorkerDiedError):
                return self.wait(self.tables(ref).outline)
        return self.wait(self.tables(ref).outline)

    def _read_tables(self, ref: PackageRef) -> SharedTables:
        if self._is_local or ref.path is None:
            packed = self.submit(tasks.read_tables, ref, self._cache)
        else:
            try:
                # The tables are a hundredth of the archive. As a task's argument, unlike scattered
                # data, they outlive the worker that holds them.
                packed = self.submit(bytes, tasks.read_tables(ref, self._cache))
            except InputError as error:
                packed = self.submit(tasks.read_tables, replace(ref, error=str(error)), False)
        return SharedTables(packed, self.submit(tasks.outline_tables, packed))

    @contextmanager
    def _watching(self, lost: type[OSError] = OSError) -> Iterator[None]:
        """`lost` is the kind of error that can only come from the connection to the scheduler."""
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        try:
            yield
        except KilledWorker:
            raise WorkerDiedError("each worker that worked on it died") from None
        except Exception as error:
            if isinstance(error, lost | CancelledError) or self._client.status != "running":
                hint = "run the same command again to resume"
                raise ClusterLostError(f"the Dask scheduler is gone; {hint}") from error
            raise


def require_dask() -> None:
    try:
        import distributed  # noqa: F401
    except ImportError:
        cure = "pip install 'tfpkg[sweep]', or conda install distributed"
        raise UsageError(f"a sweep needs Dask: {cure}") from None


@contextmanager
def open_cluster(scheduler: str | None, workers: int | None, *, cache: bool) -> Iterator[Cluster]:
    """Joins the scheduler at an address, or else starts a cluster that lasts for the context."""
    import dask
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_SETTINGS))
        # It would log a traceback for each fault that is reported here in one line.
        client_log = logging.getLogger("distributed.client")
        stack.callback(client_log.setLevel, client_log.level)
        client_log.setLevel(logging.CRITICAL)
        address: Any = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers or usable_cores(),
                threads_per_worker=1,
                host=_LOOPBACK,
                # Even without a dashboard, each process has an HTTP server on this address.
                dashboard_address=f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                local_directory=stack.enter_context(tempfile.TemporaryDirectory(prefix="tfpkg-")),
                silence_logs=logging.CRITICAL,
                preload=_IGNORE_CTRL_C,
            )
        )
        try:
            client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            where = redact(str(address))
            raise UsageError(f"no Dask scheduler answers at {where}: {error}") from None
        stack.enter_context(client)
        yield Cluster(client, is_local=not scheduler, cache=cache)
