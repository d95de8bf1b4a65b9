"""Recognises the Python files that change how their package's libraries are found."""

from __future__ import annotations

import re

MAX_SOURCE_BYTES = 1 << 18
"""A file that loads libraries is written by hand. A larger one is not searched."""

# The name may end a path, and may be followed by a suffix or by a field of an f-string.
_QUOTED_LIBRARY = rb"""lib(?<=["'/]lib)[\w+-]{2,80}(?=["'{]|\.(?:so|dylib|\{))"""
_QUOTED_VARIABLE = rb"""["'](?:LD|DYLD|DYLD_FALLBACK)_LIBRARY_PATH["']"""
_LOADS = (b"CDLL", b"load_lib", b"LoadLibrary", b"load_op_library", b"dlopen")


def affects_loading(source: bytes) -> bool:
    return sets_library_path(source) or bool(libraries_loaded_by(source))


def sets_library_path(source: bytes) -> bool:
    """Whether a file quotes a search variable of the loader, and deals with the environment."""
    is_quoted = b"LIBRARY_PATH" in source and re.search(_QUOTED_VARIABLE, source)
    return bool(is_quoted) and b"environ" in source


def libraries_loaded_by(source: bytes) -> set[str]:
    """The stems, such as "libfoo", that a file quotes, if it has a call that loads a library."""
    names = re.findall(_QUOTED_LIBRARY, source)
    if names and any(call in source for call in _LOADS):
        return {name.decode("ascii") for name in names}
    return set()
