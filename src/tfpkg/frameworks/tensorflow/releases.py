"""Which of TensorFlow's releases spell their C++ names in a given way.

The table comes from the exports of libtensorflow_framework in one Linux wheel of each release on
PyPI, and from what conda-forge's builds depend on. A name must fit in every respect that it shows.
"""

from __future__ import annotations

import re
from itertools import groupby

from tfpkg.cxx.spelling import Spelling

RELEASES = ("1.14", "1.15", *(f"2.{minor}" for minor in range(23)))


def _span(first: str, last: str = RELEASES[-1]) -> frozenset[str]:
    return frozenset(RELEASES[RELEASES.index(first) : RELEASES.index(last) + 1])


_ABSEIL = {
    "": _span("1.14", "2.2"),
    "lts_2020_02_25": _span("2.3", "2.4"),
    "lts_2020_09_23": _span("2.5", "2.5"),
    "lts_20210324": _span("2.6", "2.8"),
    "lts_20211102": _span("2.9", "2.9"),
    "lts_20220623": _span("2.10", "2.12"),
    "lts_20230125": _span("2.13", "2.15"),
    "lts_20230802": _span("2.16", "2.19"),
    "lts_20250127": _span("2.20", "2.20"),
    "lts_20250814": _span("2.21", "2.21"),
    "lts_20260526": _span("2.22", "2.22"),
}
# conda-forge uses its own Abseil, and has changed it between builds of one release.
_CONDA_FORGE_ABSEIL = {
    "lts_20210324": _span("2.7", "2.8"),
    "lts_20211102": _span("2.9", "2.9"),
    "lts_20220623": _span("2.10", "2.10"),
    "lts_20230125": _span("2.12", "2.15"),
    "lts_20230802": _span("2.15", "2.15"),
    "lts_20240116": _span("2.16", "2.17"),
    "lts_20240722": _span("2.17", "2.18"),
    "lts_20250512": _span("2.19", "2.19"),
    "lts_20260107": _span("2.19", "2.19"),
}
# The wheels of 1.14 were built with either ABI.
_STRING_ABI = {0: _span("1.14", "2.8"), 1: _span("2.9") | {"1.14"}}
_IN_SIGNATURE = {
    r"tensorflow::Status\b": _span("1.14", "2.10"),
    r"tsl::Status\b": _span("2.11", "2.12"),
    r"\btsl::": _span("2.11"),
    r"absl::(?:lts_\w+::)?string_view": _span("1.14", "2.9"),
    r"std::string_view": _span("2.10"),
}


def fitting(spelling: Spelling) -> frozenset[str] | None:
    """The releases on PyPI that could have the symbol, or None if its spelling rules none out."""
    fits = [span for text, span in _IN_SIGNATURE.items() if re.search(text, spelling.signature)]
    if spelling.abseil is not None:
        fits.append(_ABSEIL.get(spelling.abseil, frozenset()))
    if spelling.string_abi is not None:
        fits.append(_STRING_ABI[spelling.string_abi])
    return frozenset(RELEASES).intersection(*fits) if fits else None


def describe(symbol: str) -> str | None:
    spelling = Spelling.of(symbol)
    on_pypi = fitting(spelling)
    if on_pypi is None:
        return None
    places = [f"{_in_words(on_pypi)} on PyPI"] if on_pypi else []
    # conda-forge's compilers all use the new std::string.
    if spelling.abseil in _CONDA_FORGE_ABSEIL and spelling.string_abi != 0:
        places.append(f"{_in_words(_CONDA_FORGE_ABSEIL[spelling.abseil])} on conda-forge")
    if not places:
        return f"no TensorFlow on PyPI up to {RELEASES[-1]}; perhaps a nightly or a private build"
    return f"TensorFlow {', and '.join(places)}"


def _in_words(releases: frozenset[str]) -> str:
    runs = (list(run) for is_in, run in groupby(RELEASES, releases.__contains__) if is_in)
    return ", or ".join(map(_run_in_words, runs))


def _run_in_words(run: list[str]) -> str:
    if len(run) == 1:
        return run[0]
    if run[0] == RELEASES[0]:
        return f"{run[-1]} and earlier"
    return f"{run[0]} and later" if run[-1] == RELEASES[-1] else f"{run[0]} to {run[-1]}"
