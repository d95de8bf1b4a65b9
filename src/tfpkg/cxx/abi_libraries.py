"""The C++ libraries whose ABI an op shares with its framework, and which change between builds."""

from __future__ import annotations

import re

from tfpkg.core.record import plain_record
from tfpkg.model.binary import Dynamic


@plain_record(kw_only=True)
class AbiLibrary:
    title: str
    packages: tuple[str, ...]
    """Its conda package, then that package's earlier names."""
    soname: str
    """How the names of its shared libraries start."""
    namespace: str
    """How its own mangled names start."""
    dependent: re.Pattern[str]
    """Matches the symbols that fit only one release of it."""

    def symbols_used_by(self, dynamic: Dynamic) -> list[str]:
        return sorted(filter(self.dependent.search, dynamic.imported))

    def is_linked_by(self, dynamic: Dynamic) -> bool:
        return any(name.startswith(self.soname) for name in dynamic.needed)

    def is_defined_by(self, dynamic: Dynamic) -> bool:
        return any(dynamic.exports_starting(self.namespace))


ABI_LIBRARIES = (
    # The release is in Abseil's namespace, and so in every function that takes one of its types.
    AbiLibrary(
        title="Abseil",
        packages=("libabseil", "abseil-cpp"),
        soname="libabsl",
        namespace="_ZN4absl",
        dependent=re.compile(r"4absl\d\dlts_|^Absl\w+_lts_\d"),
    ),
    AbiLibrary(
        title="protobuf",
        packages=("libprotobuf",),
        soname="libprotobuf",
        namespace="_ZN6google8protobuf",
        dependent=re.compile(r"^_Z(T[ISV])?N[KVRO]*6google8protobuf"),
    ),
)
