"""Mangled C++ names: how they read, and which exports share the name of a missing symbol."""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Callable, Iterable
from functools import cache, lru_cache

from tfpkg.core.text import decode, encode
from tfpkg.model.binary import Dynamic
from tfpkg.model.exports import EARLY

_MAX_MANGLED = 1024
_SUBSTITUTION = re.compile(r"[ST][0-9A-Z]{0,2}_")
_MAX_SUBSTITUTIONS = 36
"""Substitutions multiply a name's length, so a crafted one could take for ever to spell out."""

_START = re.compile(r"_Z(T[ISVT])?(N[KVRO]*)?")
_LENGTH = re.compile(r"B?(\d{1,4})")
_SPECIAL_MEMBER = re.compile(r"[CD](?=\d)|[a-z][a-zA-Z]")
_MAX_NAMESAKES = 400
_LONGEST_EARLY_NAMESPACE = EARLY - len("_ZTVNK")


@lru_cache(maxsize=1 << 14)
def demangle(name: str) -> str:
    """The readable form of a C++ name. Other names, and overly long ones, are returned as is."""
    mangled = name[1:] if name.startswith("__Z") else name  # Mach-O adds an underscore.
    if not mangled.startswith("_Z") or len(mangled) > _MAX_MANGLED:
        return name
    if len(_SUBSTITUTION.findall(mangled)) > _MAX_SUBSTITUTIONS:
        return name
    return _demangler()(encode(mangled)) or name


def qualified_name(symbol: str) -> tuple[str, ...]:
    """The mangled parts of a name, up to its first template argument or its parameters.

    `_ZN3tsl6StatusC1Ev` gives ("3tsl", "6Status", "C").
    """
    start = _START.match(symbol)
    if start is None:
        return ()
    parts: list[str] = []
    at = start.end()
    while length := _LENGTH.match(symbol, at):
        end = length.end() + int(length[1])
        if symbol[at] != "B":  # An ABI tag is no part of the name.
            parts.append(symbol[at:end])
        at = end
        if not start[2]:
            return tuple(parts)
    special = _SPECIAL_MEMBER.match(symbol, at)
    return (*parts, special[0]) if special and parts else tuple(parts)


def is_template_instance(symbol: str) -> bool:
    name = demangle(symbol)
    # Only a template's name grows too long to be spelled out, or has a computed type.
    head = name.partition("(")[0].partition("operator")[0]
    return name.startswith(("_Z", "decltype")) or "<" in head


def namesakes(symbol: str, libraries: Iterable[Dynamic]) -> list[str]:
    """The exports whose name differs from the symbol's in the outer namespace at most."""
    wanted = inner_name(symbol)
    if not wanted:
        return []
    fragment = "".join(wanted)
    # The namespaces that names move between are short, and so the inner name comes early.
    is_late = len(qualified_name(symbol)[0]) > _LONGEST_EARLY_NAMESPACE
    found = (
        export
        for library in libraries
        for names in library.exports.values()
        for export in (names.containing if is_late else names.containing_early)(fragment)
        if inner_name(export) == wanted and _kind(export) == _kind(symbol)
    )
    return list(dict.fromkeys(found))[:_MAX_NAMESAKES]


@cache
def _demangler() -> Callable[[bytes], str | None]:
    runtime = "/usr/lib/libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6"
    try:
        function = ctypes.CDLL(runtime).__cxa_demangle
    except OSError:
        return lambda mangled: None
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p]
    free = ctypes.CDLL(None).free
    free.argtypes = [ctypes.c_void_p]

    def call(mangled: bytes) -> str | None:
        text = function(mangled, None, None, None)
        if not text:
            return None
        try:
            return decode(ctypes.string_at(text))
        finally:
            free(text)

    return call


def inner_name(symbol: str) -> tuple[str, ...]:
    parts = qualified_name(symbol)
    inner = parts[1:] if len(parts) > 1 else parts
    return tuple(part for part in inner if not re.match(r"\d+lts_\d", part))


def _kind(symbol: str) -> str | None:
    """The code that marks a vtable or a typeinfo, such as "TV". None for a function."""
    start = _START.match(symbol)
    return start[1] if start else None
