"""The conda packages of the compilers' runtimes, which nearly every package depends on."""

from __future__ import annotations

import re

_CONTENTS = {
    "libgcc": r"lib(gcc_s|gomp|atomic|quadmath|itm)\.|libomp\.dylib",
    "libstdcxx": r"libstdc\+\+\.",
    "libgfortran": r"lib(gfortran|quadmath)\.|lib(gcc_s|g?omp)[.\d]*\.dylib",
    "libcxx": r"libc\+\+(abi)?\.|libunwind\.",
    "libgomp": r"libgomp\.",
}
_NAME = re.compile(rf"({'|'.join(_CONTENTS)})(-ng|\d)?")


def is_runtime_package(name: str) -> bool:
    return runtime_contents(name) is not None


def runtime_contents(name: str) -> str | None:
    """A pattern for the sonames of a runtime package's libraries. None for any other package."""
    match = _NAME.fullmatch(name)
    return _CONTENTS[match[1]] if match else None
