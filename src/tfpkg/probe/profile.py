"""How one framework behaves under --load. Each keeps that in a `profile.toml` beside its steps."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import cache
from pathlib import Path
from typing import Protocol

from tfpkg.core.record import plain_record


class Importable(Protocol):
    """As much of a `Framework` as --load needs in order to import it."""

    @property
    def title(self) -> str: ...

    @property
    def module(self) -> str: ...

    @property
    def probe_folder(self) -> Path: ...


@plain_record(kw_only=True)
class Profile:
    variables: Mapping[str, str] = field(default_factory=dict)
    """Set for the child. "{home}" stands for its temporary folder."""
    unset: Sequence[str] = ()
    """The caller's variables that would change how the framework loads libraries."""
    has_xla: bool = False
    """Whether its steps can run XLA's checks of CUDA and of XLA_FLAGS."""
    check_variables: Mapping[str, str] = field(default_factory=dict)
    """Set for those checks."""
    repeated_names: Sequence[str] = ()
    """Regular expressions for its complaints that a name is taken. Their group is that name."""
    repeated_cure: str = ""
    """The cure for a library that registers one name twice."""
    duplicate_cure: str | None = None
    """The cure for a name that the framework or another library has too."""
    duplicates_abort: bool = False
    """Whether the second op of a name ends the process. Otherwise it is silently dropped."""
    may_register_nothing: bool = False
    """Whether a sound op library can load without leaving a trace that the steps would see."""
    crash_reason: str = ""
    """Why a library whose symbols are all found usually crashes while it is loaded."""
    cures: Mapping[str, str] = field(default_factory=dict)
    """For a piece of an error or of a crash's output, the cure."""
    processor_needs: str = ""
    """What its official builds need of the processor."""

    def repeated_name(self, text: str) -> str | None:
        found = (re.search(pattern, text) for pattern in self.repeated_names)
        return next((match[1] for match in found if match), None)


def profile_of(framework: Importable) -> Profile:
    return _read(framework.probe_folder / "profile.toml")


@cache
def _read(path: Path) -> Profile:
    import tomllib  # Only --load needs it.

    return Profile(**tomllib.loads(path.read_text(encoding="utf-8")))
