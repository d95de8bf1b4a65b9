"""What is to be loaded, and what was seen."""

from __future__ import annotations

import signal
from dataclasses import field
from enum import StrEnum

from tfpkg.core.record import plain_record


class Step(StrEnum):
    """What a worker was doing. The values are those that the child writes."""

    FRAMEWORK = "framework"
    LOAD = "load"
    LISTING = "listing"
    PLUGIN = "plug-in"
    SHAPE_INFERENCE = "shape-inference"
    IMPORT = "import"


@plain_record(kw_only=True)
class Candidate:
    """One of the target's files that gets a process of its own."""

    path: str
    is_library: bool = False
    """Whether the framework is to load it."""
    is_extension: bool = False
    """Whether Python is to import it. A file can be both."""
    entry_points: tuple[str, ...] = ()
    """For a plug-in, the functions that the framework calls to initialise it."""
    is_frameworks: bool = False
    """Whether the framework itself ships it. Such libraries repeat built-in ops, or go unused."""
    owner: str = ""
    """The name of the package that it belongs to."""
    is_misfit: bool = False
    """Whether it wants a symbol that the framework lacks, which no preparation can make up for."""
    needs: tuple[str, ...] = ()
    """The target's libraries that it is predicted to get, each before those that need it."""
    other_frameworks: tuple[str, ...] = ()
    """The modules of the other frameworks that it links."""


@plain_record(kw_only=True)
class Crash:
    """A process that didn't finish. With neither signal nor status, it ran out of time."""

    step: Step
    op: str | None = None
    signal: int | None = None
    status: int | None = None
    output: str = ""
    """The end of what it printed."""

    @property
    def hung(self) -> bool:
        return self.signal is None and self.status is None

    @property
    def cause(self) -> str:
        """One word: "hang", "exit" or the signal's name."""
        if self.signal is None:
            return "hang" if self.hung else "exit"
        return next((s.name for s in signal.Signals if s == self.signal), f"SIG{self.signal}")

    def __str__(self) -> str:
        if self.signal is not None:
            return f"died of {self.cause} ({signal.strsignal(self.signal)})"
        return "hung" if self.hung else f"ended the process with status {self.status}"


@plain_record(kw_only=True)
class Observation:
    loaded: bool = False
    ops: tuple[str, ...] | None = None
    kernels: tuple[str, ...] | None = None
    error: str | None = None
    """The exception that the load raised."""
    missing_module: str | None = None
    """The Python module whose absence was that exception."""
    wanted_by_users: str | None = None
    """The absent Python module that kept the binary's package from preparing for it."""
    crashes: tuple[Crash, ...] = ()
    printed: int = 0
    """How many bytes it wrote to stdout and stderr."""
    mapped: frozenset[str] = frozenset()
    """The real paths of the libraries that came in with it."""

    @property
    def complaint(self) -> str:
        """The exception, or else what was printed before a crash."""
        return self.error or "".join(crash.output for crash in self.crashes)

    @property
    def registered_nothing(self) -> bool:
        """False too if the framework had loaded the library already, which hides what it added."""
        return self.loaded and bool(self.mapped) and not (self.ops or self.kernels or self.crashes)


@plain_record
class Duplicate:
    path: str
    ops: tuple[str, ...]
    rival: str | None = None
    """The target's other library with these op names. None if the framework already has them."""


@plain_record
class Duplicates:
    found: tuple[Duplicate, ...] = ()
    uncounted: tuple[str, ...] = ()
    """The libraries that couldn't be searched for any."""
    alternatives: tuple[tuple[str, str], ...] = ()
    """Pairs of builds of the same ops, of which their package loads only one."""


@plain_record(kw_only=True)
class LoadResults:
    """The results of one --load. Paths are relative to the target's root."""

    framework: str = ""
    """The framework's title and version."""
    broken: Observation | None = None
    """How importing the framework failed, if it did. There are no other results then."""
    observations: dict[str, Observation] = field(default_factory=dict)
    brought_in: frozenset[str] = frozenset()
    """The target's binaries that were loaded by the framework or by a candidate."""
    leftovers: tuple[str, ...] = ()
    """The framework's own libraries that don't load, and that none of its code would load."""
    duplicates: Duplicates = Duplicates()
    taken_names: frozenset[str] = frozenset()
    """The framework's own ops and namespaces, if it refuses a library that repeats one."""


def import_failure(broken: Observation) -> str:
    """Says in one line how the import failed. The cause may be buried in pages of advice."""
    if broken.error is None:
        return str(broken.crashes[0])
    lines = [line.strip() for line in broken.error.splitlines()]
    causes = [line for line in lines if line.partition(": ")[0].endswith("Error")]
    return f"raised {(causes or lines[:1])[-1]}"
