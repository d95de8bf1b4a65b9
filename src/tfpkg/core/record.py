"""Plain records that cost little to define."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

T = TypeVar("T")


@overload
def plain_record(cls: type[T], /) -> type[T]: ...
@overload
def plain_record(*, kw_only: bool = ..., slots: bool = ...) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def plain_record(cls: Any = None, /, *, kw_only: bool = False, slots: bool = False) -> Any:
    """A dataclass that compares and hashes by its fields, and that mypy treats as frozen.

    A frozen dataclass compiles six methods, and an audit imports 150 of them, which took a quarter
    of a cached audit's time. This compiles only `__init__`. The public records stay really frozen.
    """

    def define(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # Or else dataclass() spells out a signature.
        cls = dataclass(cls, eq=False, repr=False, kw_only=kw_only, slots=slots)
        values = attrgetter("__class__", *(each.name for each in fields(cls) if each.compare))
        cls.__eq__ = lambda self, other: type(other) is type(self) and values(self) == values(other)
        cls.__hash__ = lambda self: hash(values(self))
        cls.__repr__ = _spelled
        return cls

    return define(cls) if cls else define


def _spelled(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
