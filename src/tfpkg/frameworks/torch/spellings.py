"""The ways in which PyTorch's C++ names differ between builds, and which releases have which.

The tables come from the exports of libtorch_cpu in conda-forge's builds of 2.1 and of 2.3 to 2.10.
"""

from __future__ import annotations

import re

from tfpkg.cxx.spelling import Spelling
from tfpkg.frameworks.name_changes import NameChanges
from tfpkg.model.binary import Cause

_STD = r"std::(?:__1::)?"
_OWN_OPTIONAL, _STANDARD_OPTIONAL = r"\bc10::optional<", rf"\b{_STD}optional<"
_OWN_VIEW = r"\bc10::basic_string_view<char>"
_STANDARD_VIEW = rf"\b{_STD}(?:string_view|basic_string_view<char, {_STD}char_traits<char>>)"

CHANGES = NameChanges(
    rewrites={
        Cause.STRING_VIEW: (f"{_OWN_VIEW}|{_STANDARD_VIEW}", "string_view"),
        Cause.OPTIONAL_TYPE: (f"{_OWN_OPTIONAL}|{_STANDARD_OPTIONAL}", "optional<"),
        Cause.STRING_ABI: (r"\[abi:cxx11\]|__cxx11::", ""),
        Cause.NAMESPACE_MOVED: (r"\b(?:at|caffe2)::", "c10::"),
    },
    outer_namespaces=("3c10", "2at", "6caffe2"),
)

_Release = tuple[int, int]
# For each spelling, the first and the last release that have it. None is no limit.
_SPANS: dict[str, tuple[_Release | None, _Release | None]] = {
    _OWN_OPTIONAL: (None, (2, 1)),
    _STANDARD_OPTIONAL: ((2, 2), None),
    _OWN_VIEW: (None, (2, 5)),
    _STANDARD_VIEW: ((2, 6), None),
}
_LAST_OLD_STRING_WHEEL, _FIRST_NEW_STRING_WHEEL = (2, 6), (2, 7)
_NONE_FITS = "no release of PyTorch; perhaps a nightly or a private build"

# The families of the stable C interface, each with its first release. Other projects name their
# functions torch_* too, so that prefix alone proves nothing.
_C_FUNCTIONS = {
    r"aoti_torch_library_": (2, 7),
    r"aoti_torch_": (2, 2),
    r"torch_(?:(?:c10|call|cuda|delete|dtype|exception|generator|get|has|library|list|mps|new"
    r"|parallel|parse|set|stream|string|tag)_|from_blob$|tensor_\w+_pyobject$)": (2, 10),
}


def c_function_since(symbol: str) -> _Release | None:
    if not symbol.startswith(("aoti_", "torch_")):
        return None
    return next((since for family, since in _C_FUNCTIONS.items() if re.match(family, symbol)), None)


def releases_fitting(symbol: str) -> str | None:
    """In words, the releases that spell their names like this one. None if all do."""
    if since := c_function_since(symbol):
        return _in_words([(since, None)])
    spelling = Spelling.of(symbol)
    spans = [span for text, span in _SPANS.items() if re.search(text, spelling.signature)]
    if spelling.string_abi is None:
        return (_in_words(spans) or _NONE_FITS) if spans else None
    is_new = spelling.string_abi == 1
    wheels = (_FIRST_NEW_STRING_WHEEL, None) if is_new else (None, _LAST_OLD_STRING_WHEEL)
    # conda-forge's compilers all use the new std::string.
    places = {"PyPI": _in_words([*spans, wheels]), "conda-forge": is_new and _in_words(spans)}
    found = [f"{words} on {place}" for place, words in places.items() if words]
    return ", and ".join(found) or _NONE_FITS


def _in_words(spans: list[tuple[_Release | None, _Release | None]]) -> str | None:
    """The releases that lie in every span, or None if there is none."""
    first = max((first for first, _ in spans if first), default=None)
    last = min((last for _, last in spans if last), default=None)
    start, end = (".".join(map(str, release or ())) for release in (first, last))
    if first and last:
        return None if first > last else f"PyTorch {start}" + f" to {end}" * (first < last)
    if first or last:
        return f"PyTorch {start} and later" if first else f"PyTorch {end} and earlier"
    return "any PyTorch"
