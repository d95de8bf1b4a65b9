"""What a mangled name shows of the ABI that it was built with, and why it may be undefined."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import chain

from tfpkg.cxx.names import demangle, qualified_name
from tfpkg.model.binary import Cause, Dynamic

MEANINGS = {
    Cause.CUDA_STUB: "relies on CUDA stubs that only some of TensorFlow's GPU builds export",
    Cause.STRING_ABI: "was built with the other std::string ABI",
    Cause.INT64_TYPE: "disagrees on whether int64 is long or long long",
    Cause.ABSEIL_VERSION: "was built with another Abseil release",
    Cause.STRING_VIEW: "disagrees on whether string_view is the standard one",
    Cause.OPTIONAL_TYPE: "disagrees on whether optional is the standard one",
    Cause.STATUS_TYPE: "was built with another Status class",
    Cause.NAMESPACE_MOVED: "wants names that are now in another namespace",
    Cause.SIGNATURE_CHANGED: "wants functions whose parameters have changed",
    Cause.UNDERLINKED: "doesn't link the library that has what it wants",
    Cause.WRONG_LIBRARY: "looks for names in another library than the one that has them",
    Cause.ABSENT: "wants names that nothing exports",
}

PROTOBUF_HEADER = r"(^|/)include/google/protobuf/stubs/common\.h$"
"""A build that bundles protobuf ships this header, which has the version."""

_CHAR = r"<char, std::char_traits<char>"
_STRING = re.compile(rf"std::(__cxx11::)?basic_string{_CHAR}, std::allocator<char> ?>")
_STANDARD_VIEW = re.compile(rf"std::basic_string_view{_CHAR} ?>")

_CUDA_RUNTIME = re.compile(r"(__)?cuda[A-Z]")
_ABSEIL_STARTS = ("_ZN4absl12lts_", "_ZN4absl14lts_")
_ABSEIL_RELEASE = re.compile(r"4absl(?:12(lts_\d{8})|14(lts_\d{4}_\d\d_\d\d))?")


def readable(symbol: str) -> str:
    """The demangled name, with the standard library's longest spellings cut short."""
    # libc++ keeps all its names in an inline namespace.
    name = _STRING.sub(r"std::\1string", demangle(symbol).replace("std::__1::", "std::"))
    return _STANDARD_VIEW.sub("std::string_view", name).replace(" >", ">")


def is_cuda_runtime(symbol: str) -> bool:
    return _CUDA_RUNTIME.match(symbol) is not None


def is_abseil(symbol: str) -> bool:
    return qualified_name(symbol)[:1] == ("4absl",)


def abseil_release(text: str) -> str | None:
    """The inline namespace of the first Abseil name in mangled text.

    Returns "" if that name has none, and None if the text has no Abseil name.
    """
    match = _ABSEIL_RELEASE.search(text)
    return (match[1] or match[2] or "") if match else None


def without_abseil_release(symbol: str) -> str:
    """A mangled name with the digits of each Abseil namespace left out, for comparing names."""
    return _ABSEIL_RELEASE.sub(lambda match: "4absl" + "lts" * bool(match.lastindex), symbol)


def abseil_release_of(libraries: Iterable[Dynamic]) -> str | None:
    """A name in a release's namespace decides. One that only mentions Abseil does otherwise."""
    for library in libraries:
        own = (name for start in _ABSEIL_STARTS for name in library.exports_starting(start))
        for name in chain(own, library.exports_containing("4absl")):
            return abseil_release(name)
    return None


def string_abi(text: str) -> int | None:
    """The value of _GLIBCXX_USE_CXX11_ABI that mangled names show, if they show any."""
    if "cxx11" in text:
        return 1
    return 0 if re.search(r"_ZNK?Ss|RKSs|PSs", text) else None
