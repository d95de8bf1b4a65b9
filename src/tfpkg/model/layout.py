"""Where compiled code expects the fields of a framework's classes to be."""

from __future__ import annotations

from dataclasses import dataclass

from tfpkg.core.record import plain_record


@plain_record(kw_only=True)
class KernelInterface:
    """How a framework calls an op's kernels: by virtual methods whose argument is a context."""

    base_classes: tuple[str, ...]
    """The mangled names of the classes that kernels derive from."""
    slots_without_context: tuple[int, ...]
    """The slots of a kernel's vtable whose first argument is known not to be the context."""
    accessor: str
    """The start of the symbol of a context's method whose first virtual call is on the device."""
    own_sonames: str
    """A pattern for the framework's own libraries, whose thousands of kernels aren't read."""


@dataclass(frozen=True, order=True)
class FieldCall:
    """A call of the form `context->holder->field->method()`. Each number is an offset in bytes."""

    holder: int
    field: int
    method: int
    kernel: str = ""
    """The mangled name of a class that makes the call."""


@plain_record(kw_only=True)
class ContextLayout:
    device: FieldCall | None = None
    """In the framework's library, how its accessor reaches the device."""
    calls: tuple[FieldCall, ...] = ()
    """In an op library, the calls that its kernels make through their context."""
    unread: str | None = None
    """Why there may be further calls, as a clause."""
