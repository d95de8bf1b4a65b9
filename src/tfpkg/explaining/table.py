"""The table of known messages, which is kept as TOML in `messages/` and with each framework."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any

from tfpkg.explaining.templates import Template
from tfpkg.frameworks.base import Framework


class MessageKind(StrEnum):
    """Matches are reported in this order."""

    FAULT = "fault"
    """It names what went wrong."""
    SYMPTOM = "symptom"
    """Something failed, and another message may say why."""
    WARNING = "warning"
    """The program goes on, so this may have nothing to do with its failure."""
    REMARK = "remark"
    """It is harmless, or no packaging fault. It has no rule."""
    FACT = "fact"
    """It isn't reported, but every match may use its fields."""


@dataclass(frozen=True, kw_only=True, eq=False)
class KnownMessage:
    """One `[[message]]` of the table. All its prose may use the fields, as in "{library}".

    Besides those that its text captures, there are the ones that `fields.py` works out.
    """

    text: tuple[Template, ...] = ()
    """The ways in which it is worded. Where two messages fit, the earlier in the table counts."""
    preamble: tuple[Template, ...] = ()
    also: tuple[Template, ...] = ()
    """Text just before it and soon after it, which gives more fields if it is there."""
    only_if: Mapping[str, str] = field(default_factory=dict)
    """For a field, a regular expression that must be found in it."""
    name: str = ""
    instead_of: str = ""
    """The `name` of a general message that this one replaces, in a log about its framework."""
    framework: Framework | None = None
    """The framework whose table it is in. That is no key of the table."""
    platform: str = ""
    """The only platform whose binaries can be behind it."""
    in_jvm: bool = False
    """Whether it shows that the log is a JVM's, so that jars are what is to be audited."""
    kind: MessageKind = MessageKind.FAULT
    rule: str = ""
    causes: tuple[str, ...] = ()
    guesses: bool = True
    """Whether a symbol's spelling may add to the causes."""
    subjects: tuple[str, ...] = ()
    meaning: str = ""
    """If a field of this is unknown, the whole message is left out."""
    details: tuple[str, ...] = ()
    """Of these, of `causes` and of `subjects`, one is left out if a field of it is unknown."""
    remedy: str = ""
    commands: tuple[str, ...] = ()
    """What to run next: the first whose fields are all known. They are quoted for the shell."""
    suspects: tuple[str, ...] = ()
    """Other rules whose findings would explain it."""
    confirmed_by: Mapping[str, str] = field(default_factory=dict)
    """For its rule or a suspect, the one cause that explains it, whatever the finding names."""
    blames: str = ""
    """A piece of the path of the binaries that failed, where the text doesn't say how they did."""
    yields_to: tuple[str, ...] = ()
    """It is left out if a message that says more has one of these rules."""
    cause_of: tuple[str, ...] = ()
    """It matters only as much as the first match of these rules, and goes just before it."""
    only_with: tuple[str, ...] = ()
    """It is left out unless another message has one of these rules."""
    auditable: bool = True
    """False where no audit can see the fault: in the driver, or in a failed build."""


def known_messages(frameworks: Iterable[Framework]) -> tuple[KnownMessage, ...]:
    """A framework's messages come first, since they are special cases of the general ones."""
    general = sorted(Path(__file__).with_name("messages").glob("*.toml"))
    tables = [(each.known_messages, each) for each in frameworks] + [(p, None) for p in general]
    return tuple(message for table in tables for message in _read(*table))


@cache
def _read(path: Path, framework: Framework | None) -> list[KnownMessage]:
    document = tomllib.loads(path.read_text(encoding="utf-8"))
    entries = (document.get("defaults", {}) | entry for entry in document["message"])
    return [
        KnownMessage(framework=framework, **{key: _value(key, e[key]) for key in e})
        for e in entries
    ]


def _value(key: str, value: Any) -> Any:
    if key in ("text", "preamble", "also"):
        return tuple(map(Template, value))
    if key == "kind":
        return MessageKind(value)
    return tuple(value) if isinstance(value, list) else value
