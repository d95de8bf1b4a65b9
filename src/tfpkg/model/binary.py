"""What is known of one binary, as plain data that can be cached, and terms to describe it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import field, replace
from enum import StrEnum
from functools import cached_property

from tfpkg.core.record import plain_record
from tfpkg.model.build_path import PathScan
from tfpkg.model.exports import Exports
from tfpkg.model.gpu import Fatbin
from tfpkg.model.layout import ContextLayout
from tfpkg.model.macho import MachO

LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|dylib)$")
_VERSION_AND_SUFFIX = re.compile(r"\.so.*|(\.\d+)*\.dylib$")
_NO_LIBRARY = re.compile(r"(^|/)(man\d/|\._)")  # The manual page ld.so.8; macOS's sidecar files.


@plain_record
class Imports:
    """The undefined symbols that ask for one version; "" is no version."""

    version: str
    library: str
    names: tuple[str, ...]
    """In the order that the loader binds them. Its error names the first one that fails."""
    is_copied: bool = False
    """Whether these are variables that a program defines itself, and fills from a library."""


@plain_record
class VersionNeed:
    library: str
    version: str
    weak: bool


@plain_record(kw_only=True)
class Dynamic:
    soname: str | None = None
    needed: tuple[str, ...] = ()
    """The libraries that must be found: those of DT_NEEDED, then those of DT_FILTER."""
    filtees: tuple[str, ...] = ()
    """The libraries whose symbols go before this one's. One that isn't `needed` may be absent."""
    rpath: tuple[str, ...] | None = None
    runpath: tuple[str, ...] | None = None
    imports: tuple[Imports, ...] = ()
    """The undefined symbols, except weak ones, which may stay undefined."""
    exports: dict[str, Exports] = field(default_factory=dict)
    """For each version ("" for none), its names. "@" marks a non-default version."""
    version_needs: tuple[VersionNeed, ...] = ()
    version_definitions: tuple[str, ...] = ()

    @property
    def search_path(self) -> tuple[str, ...]:
        """The entries in force: a RUNPATH switches the RPATH off."""
        return self.runpath if self.runpath is not None else self.rpath or ()

    @cached_property
    def wanted(self) -> tuple[str, ...]:
        """The libraries that the loader looks for, each once."""
        return tuple(dict.fromkeys((*self.needed, *self.filtees)))

    @cached_property
    def imported(self) -> frozenset[str]:
        return frozenset(name for group in self.imports for name in group.names)

    def exports_matching(self, version: str) -> list[Exports]:
        """The exports that satisfy a reference to this version, where "" is no version."""
        exports = self.exports
        if version:
            return [exports[key] for key in (version, f"@{version}", "") if key in exports]
        # With no version asked for, glibc takes the default one, or else the library's very first.
        oldest = f"@{self.version_definitions[0]}" if self.version_definitions else ""
        return [names for key, names in exports.items() if key == oldest or key[:1] != "@"]

    def defines(self, symbol: str) -> bool:
        return any(symbol in names for names in self.exports.values())

    def exports_starting(self, start: str) -> Iterator[str]:
        return (name for names in self.exports.values() for name in names.starting(start))

    def exports_containing(self, fragment: str) -> Iterator[str]:
        """This reads all the names, so `exports_starting` is better where it will do."""
        return (name for names in self.exports.values() for name in names.containing(fragment))


@plain_record(kw_only=True)
class ThreadLocals:
    """A binary's block of thread-local storage (TLS), and whose blocks it needs to be static."""

    size: int = 0
    align: int = 1
    is_static: bool = False
    """Whether it reaches a private variable by the initial-exec model."""
    static_symbols: tuple[str, ...] = ()
    """The named variables that it reaches so. The blocks that define them must be static."""


@plain_record(kw_only=True)
class Protos:
    """The .proto files that a binary registers with protobuf as soon as it is loaded."""

    files: tuple[str, ...]
    registrar: str | None
    """The function that it calls to do so. None if the calls are bound to its own copy."""
    tables: dict[str, str]
    """For a file whose table the loader looks up by name, that name."""


@plain_record(kw_only=True)
class Binary:
    platform: str
    """The name of the platform that read it."""
    machine: str
    is_executable: bool
    executable_stack: bool
    dynamic: Dynamic
    compilers: tuple[str, ...] = ()
    """The lines of .comment."""
    fatbins: tuple[Fatbin, ...] = ()
    paths: PathScan = field(default_factory=PathScan)
    strings: tuple[str, ...] = ()
    """The runs of printable text that hold one of `ScanRequest.strings`, each once."""
    thread_locals: ThreadLocals | None = None
    protos: Protos | None = None
    layout: ContextLayout | None = None
    cudnn_version: tuple[int, ...] = ()
    """For JAX's _versions module: the major and minor version of cuDNN at compile time."""
    flaw: str | None = None
    """Damage to a part that the loader never reads."""
    macho: MachO | None = None
    other_slices: dict[str, Dynamic] = field(default_factory=dict)
    """For a fat file, what `dynamic` is on each of its other machines."""

    @property
    def machines(self) -> tuple[str, ...]:
        return self.machine, *self.other_slices

    def for_machine(self, machine: str) -> Binary | None:
        """The binary as a process on that machine sees it. None if it has no code for it."""
        if machine == self.machine:
            return self
        if self.macho is None or machine not in self.other_slices:
            return None
        others = {self.machine: self.dynamic, **self.other_slices}
        dynamic = others.pop(machine)
        slices = sorted(self.macho.slices, key=lambda each: each.machine != machine)
        macho = replace(self.macho, slices=tuple(slices))
        return replace(self, machine=machine, dynamic=dynamic, macho=macho, other_slices=others)


def is_named_as_library(path: str) -> bool:
    is_likely = ".so" in path or path.endswith(".dylib")
    return is_likely and bool(LIBRARY_NAME.search(path)) and not _NO_LIBRARY.search(path)


def stem(path: str) -> str:
    """What all versions of a library share: lib/libz.so.1.3 and libz.1.dylib give libz."""
    return _VERSION_AND_SUFFIX.sub("", posixpath.basename(path), count=1)


class Role(StrEnum):
    OP_LIBRARY = "op-library"
    PLUGIN = "plugin"
    EXTENSION = "extension"
    EXECUTABLE = "executable"
    LIBRARY = "library"


@plain_record
class Foreign:
    """A binary for a platform that tfpkg can't judge."""

    kind: str


class Cause(StrEnum):
    """Why a symbol is undefined."""

    CUDA_STUB = "cuda-stub"
    STRING_ABI = "string-abi"
    INT64_TYPE = "int64-type"
    ABSEIL_VERSION = "abseil-version"
    STRING_VIEW = "string-view"
    OPTIONAL_TYPE = "optional-type"
    STATUS_TYPE = "status-type"
    NAMESPACE_MOVED = "namespace-moved"
    SIGNATURE_CHANGED = "signature-changed"
    UNDERLINKED = "underlinked"
    WRONG_LIBRARY = "wrong-library"
    ABSENT = "absent"


@plain_record
class NearMiss:
    """An export that differs from a missing symbol only in the ways that `causes` name."""

    causes: tuple[Cause, ...]
    offered: str
