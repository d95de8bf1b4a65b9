"""Finds the symbols of a library that an earlier library in the loader's scope takes over."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from tfpkg.model.link import Loaded, Takeover
from tfpkg.platforms.linux.elf.own_lookups import read_own_lookups
from tfpkg.platforms.linux.loader.system import is_runtime_symbol

_INTERCHANGEABLE = re.compile(
    r"_ZT[IS]"  # Type information, which is compared by name.
    r"|_Z(GV)?ZN?K?St"  # The static variables of the standard library's inline functions.
    r"|_Z\w{1,8}?4absl\d+lts_\d"  # The name holds Abseil's release, so both copies are the same.
    r"|_?k?Brotli"  # Like zlib, it has a frozen interface, and any release can serve any caller.
    r"|_tr_|_(dist|length)_code$|z_errmsg$|zc(alloc|free)$"  # zlib's internals.
    r"|(_init|_fini|_end|_edata|__bss_start)$"  # The linker's marks.
)


def taken_over(location: str, machine: str, scope: Sequence[Loaded]) -> Takeover | None:
    """What becomes of a library's own symbols behind `scope`. None if the file can't be read.

    Symbols for which either copy will do are left out.
    """
    lookups = read_own_lookups(Path(location), machine)
    if lookups is None:
        return None
    taken: dict[str, set[str]] = {}
    for version, names in lookups.items():
        for member in scope:
            offered = member.binary.dynamic.exports_matching(version) if member.binary else ()
            for both in (exports.among(names) for exports in offered):
                names -= both
                if harmful := {name for name in both if not _is_interchangeable(name)}:
                    taken.setdefault(member.location, set()).update(harmful)
    return Takeover(taken, set().union(*lookups.values()))


def _is_interchangeable(symbol: str) -> bool:
    return is_runtime_symbol(symbol) or _INTERCHANGEABLE.match(symbol) is not None
