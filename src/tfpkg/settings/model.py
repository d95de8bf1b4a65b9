"""The settings of a project, whichever file they came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field

from tfpkg.core.findings import Severity
from tfpkg.core.record import plain_record


@plain_record(kw_only=True)
class Ignore:
    """Keeps the findings of one rule out of the verdict. Each pattern narrows it."""

    rule: str
    reason: str
    glob: str = "*"
    package: str = "*"
    cause: str = "*"
    subject: str = "*"

    def __str__(self) -> str:
        patterns = {
            "in": self.glob,
            "about": self.subject,
            "caused by": self.cause,
            "of the package": self.package,
        }
        limits = [f"{word} {pattern!r}" for word, pattern in patterns.items() if pattern != "*"]
        return " ".join([self.rule, *limits])


@plain_record(kw_only=True)
class Settings:
    source: str = ""
    """The file that the settings were read from; empty for the defaults."""
    gpus: tuple[str, ...] = ()
    """The GPUs, spelled as for --gpu."""
    maps: Mapping[str, str] = field(default_factory=dict)
    """Build folders, and what each stands for."""
    severities: Mapping[str, Severity] = field(default_factory=dict)
    ignores: tuple[Ignore, ...] = ()
    proved_only: bool = False
