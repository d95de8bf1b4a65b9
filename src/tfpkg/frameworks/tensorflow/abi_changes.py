"""The ways in which TensorFlow's C++ names differ between builds."""

from __future__ import annotations

from tfpkg.frameworks.name_changes import NameChanges
from tfpkg.model.binary import Cause

_ABSEIL = r"absl::(?:lts_\w+::)?"
_REWRITES = {
    Cause.STRING_VIEW: (rf"{_ABSEIL}string_view|tensorflow::StringPiece\b", "std::string_view"),
    Cause.STATUS_TYPE: (
        rf"(?:tensorflow::|tsl::|{_ABSEIL})(Status|StatusOr|internal_statusor)\b",
        r"\1",
    ),
    Cause.ABSEIL_VERSION: (_ABSEIL, "absl::"),
    Cause.STRING_ABI: (r"\[abi:cxx11\]|__cxx11::", ""),
    Cause.INT64_TYPE: (r"\blong long\b", "long"),
    Cause.NAMESPACE_MOVED: (r"\b(?:tsl|xla)::", "tensorflow::"),
}

CHANGES = NameChanges(
    rewrites=_REWRITES,
    outer_namespaces=("10tensorflow", "3tsl", "3xla", "4absl", "15stream_executor"),
)
