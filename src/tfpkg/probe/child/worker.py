"""Runs one job. The process may die at any step, so it records each step before taking it."""

import contextlib
import ctypes
import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
import types
from typing import Any, Callable, Dict, Set

Job = Dict[str, Any]


def mapped_files() -> Set[str]:
    """The real paths of the files whose code is in this process."""
    with open("/proc/self/maps", "rb") as maps:
        rows = [line.rstrip(b"\n").split(None, 5) for line in maps]
    return {os.fsdecode(row[5]) for row in rows if len(row) == 6 and b"x" in row[1]}


def import_framework(settings: Dict[str, Any]) -> Any:
    """Imports the framework, and returns the `Steps` object from tfpkg's `steps.py` for it."""
    site = settings["site_packages"]
    if site and os.path.realpath(site) not in map(os.path.realpath, sys.path):
        sys.path.insert(0, site)
    package = types.ModuleType("_tfpkg_framework")
    package.__path__ = [settings["steps"]]
    sys.modules[package.__name__] = package
    steps = importlib.import_module(".steps", package.__name__)
    return steps.Steps(settings["held_back"], mapped_files)


class Journal:
    """A worker's progress. It is a file, since a library may print to or close any descriptor."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._writer = os.getpid()

    def note(self, **facts: object) -> None:
        if os.getpid() != self._writer:  # The library forked, and this is the forked copy.
            os._exit(0)
        with open(self._path, "a") as journal:
            journal.write(json.dumps(facts) + "\n")

    def read(self) -> Dict[str, Any]:
        """The latest value of each fact. A last line that was cut short is left out."""
        facts: Dict[str, Any] = {}
        with contextlib.suppress(OSError, ValueError), open(self._path) as journal:
            for line in journal:
                facts.update(json.loads(line))
        return facts


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def main(journal_path: str, job: str, settings: str) -> None:
    """The entry point of a worker that is not a fork, and so imports the framework itself."""
    journal, chosen = Journal(journal_path), json.loads(settings)
    journal.note(step="framework")
    work(json.loads(job), import_framework(chosen), journal)
    os._exit(0)


def work(job: Job, steps: Any, journal: Journal) -> None:
    try:
        for module in job["other_frameworks"]:
            importlib.import_module(module)
        ACTIONS[job["action"]](job, steps, journal)
    except ModuleNotFoundError as error:
        journal.note(error=describe(error), missing_module=error.name)
    except Exception as error:
        journal.note(error=describe(error))
    ctypes.CDLL(None).fflush(None)
    journal.note(finished=True)


def _import_alone(job: Job, steps: Any, journal: Journal) -> None:
    """Imports a module without its package's __init__, which may load other, faulty libraries."""
    journal.note(step="import")
    loader = importlib.machinery.ExtensionFileLoader(job["module"], job["path"])
    spec = importlib.machinery.ModuleSpec(job["module"], loader, origin=job["path"])
    spec.has_location = True
    sys.modules[job["module"]] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    journal.note(loaded=True, mapped=sorted(mapped_files() - steps.mapped))


def _import_with_package(job: Job, steps: Any, journal: Journal) -> None:
    journal.note(step="import")
    _run_users(job, journal, lambda: job["module"] in sys.modules)
    if job["module"] not in sys.modules:
        _import_alone(job, steps, journal)
        return
    is_this_file = os.path.samefile(sys.modules[job["module"]].__file__ or "", job["path"])
    journal.note(loaded=is_this_file, mapped=sorted(mapped_files() - steps.mapped))


class _Opening(BaseException):
    """Stops a package at the moment when it would open the library under test."""


def _load(job: Job, steps: Any, journal: Journal) -> None:
    """Loads a library, after whatever its `users` do before they open it."""
    real_path, open_library = os.path.realpath(job["path"]), ctypes.CDLL.__init__

    def intercept(library: ctypes.CDLL, name: Any, *arguments: Any, **options: Any) -> None:
        if name and os.path.realpath(os.fsdecode(name)) == real_path:
            raise _Opening
        open_library(library, name, *arguments, **options)

    ctypes.CDLL.__init__ = intercept  # type: ignore[method-assign, assignment]
    with contextlib.suppress(_Opening):
        _run_users(job, journal, lambda: real_path in mapped_files())
    ctypes.CDLL.__init__ = open_library  # type: ignore[method-assign]
    steps.load(job, journal.note)


def _run_users(job: Job, journal: Journal, is_done: Callable[[], bool]) -> None:
    """Imports the modules that use a binary, and opens the libraries that they open on demand.

    A module that fails may still have prepared for the binary.
    """
    for user in job["users"]:
        if is_done():
            return
        try:
            importlib.import_module(user)
        except ModuleNotFoundError as error:
            journal.note(wanted_by_users=error.name)
        except Exception:
            continue
    for library in () if is_done() else job["preloaded"]:
        ctypes.CDLL(library)


def _check_cuda(job: Job, steps: Any, journal: Journal) -> None:
    _log_to(job["path"])
    steps.check_cuda(job, journal.note)


def _read_xla_flags(job: Job, steps: Any, journal: Journal) -> None:
    _log_to(job["path"])
    os.environ["XLA_FLAGS"] = job["xla_flags"]  # XLA reads it at first use, and not on import.
    steps.read_xla_flags(job, journal.note)


def _log_to(path: str) -> None:
    """Sends stderr to a file, since the server keeps only the end of what a worker prints."""
    os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)


ACTIONS: Dict[str, Callable[[Job, Any, Journal], None]] = {
    "load": _load,
    "declare": lambda job, steps, journal: steps.declare(job, journal.note),
    "import-alone": _import_alone,
    "import-with-package": _import_with_package,
    "import-users": lambda job, steps, journal: _run_users(job, journal, lambda: False),
    "check-cuda": _check_cuda,
    "read-xla-flags": _read_xla_flags,
}
