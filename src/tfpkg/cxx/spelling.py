"""What the spelling of one symbol proves about the build that wants it."""

from __future__ import annotations

import re

from tfpkg.core.record import plain_record
from tfpkg.cxx.abi import abseil_release, readable, string_abi

_ABSEIL = re.compile(r"\babsl::(lts_\w+)?")


@plain_record
class Spelling:
    signature: str
    """The demangled name, or the symbol itself if it doesn't demangle."""
    string_abi: int | None
    """The value of _GLIBCXX_USE_CXX11_ABI, if the name shows it."""
    abseil: str | None
    """Abseil's inline namespace: "" for an Abseil without one, and None without Abseil."""

    @classmethod
    def of(cls, symbol: str) -> Spelling:
        """`symbol` may be demangled already, as in a linker's message."""
        signature = readable(symbol)
        if signature.startswith("_Z"):
            return cls(signature, string_abi(symbol), abseil_release(symbol))
        is_libcxx = "St3__1" in symbol or "std::__1::" in symbol  # It has only one string ABI.
        is_old = not is_libcxx and re.search(r"\bstd::string\b", signature)
        abi = 1 if "cxx11" in signature else 0 if is_old else None
        abseil = _ABSEIL.search(signature)
        return cls(signature, abi, (abseil[1] or "") if abseil else None)
