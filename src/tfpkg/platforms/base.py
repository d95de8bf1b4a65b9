"""The interface of a platform: a binary format together with its loader."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tfpkg.core.findings import Result
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.frameworks.base import Framework, Installation
from tfpkg.model.binary import Binary, Foreign
from tfpkg.model.link import Link, Loaded, Search, Takeover
from tfpkg.model.package import Dependency, Metadata, Package

if TYPE_CHECKING:
    from tfpkg.auditing.base import Conditions
    from tfpkg.reading.base import ScanRequest


class Linker(Protocol):
    """A model of the loader, at work in one prefix."""

    @property
    def sees_system(self) -> bool:
        """Whether the libraries of this machine count, as they do for an installed environment."""

    @property
    def unprovided(self) -> tuple[Dependency, ...]:
        """The requirements that nothing in the prefix meets."""

    @property
    def library_path(self) -> tuple[str, ...]:
        """The folders that the user's variables add to the loader's search."""

    def link(self, location: str, binary: Binary) -> Link:
        """What happens when a user loads or runs the binary."""

    def open_by_name(self, soname: str, caller: str) -> Search:
        """What the library at `caller` finds when it opens another at run time."""

    def open_in_turn(self, requests: Sequence[tuple[str, str]]) -> list[tuple[Search, Link | None]]:
        """Opens and links libraries in one process, each given by a name or a path and a caller."""

    def preloaded(self, machine: str) -> list[Loaded]:
        """The libraries that Python holds once it has imported the framework."""

    def global_scope(self, machine: str) -> list[Loaded]:
        """The libraries whose symbols any other can see, once Python has imported the framework."""

    def interposed(self, location: str, machine: str) -> Takeover | None:
        """The own symbols that a library on the disk loses, once the framework is imported.

        Only the file's tables are read, and the result is None if they are damaged.
        """

    def with_observed_fault(self, link: Link, error: str) -> Link | None:
        """Adds the fault that the real loader reported. None if it isn't about this link."""


class BuildAdvice(NamedTuple):
    """How remedies name the flags and tools of a platform."""

    name_library: str
    """How to have binaries find a library by a name, and not by the path that it was built at."""
    refuse_undefined: str
    link_file: str
    """The argument that links the library whose file name replaces {}."""
    bundler: str
    """The command that copies libraries into a wheel."""


class Packaging(Protocol):
    """How pip and conda name a platform's processors, and the releases of its system library."""

    @property
    def kernel(self) -> str:
        """What Python's `platform.system()` gives there."""

    @property
    def release_package(self) -> str:
        """The virtual package by which conda bounds the release, such as "__glibc"."""

    def machine_named(self, name: str) -> str | None:
        """The platform's own name for a processor, or None if it runs on none such."""

    def machines_of(self, tag: str) -> Sequence[str]:
        """The processors of a wheel tag or conda subdir. Empty if it is another platform's."""

    def oldest_release(self, metadata: Metadata, machine: str) -> tuple[int, ...] | None:
        """The oldest release that the package's tags or bounds admit, if they name one."""

    def subdir(self, machine: str) -> str: ...

    def wheel_tags(self, machine: str, release: tuple[int, ...] | None) -> tuple[str, ...]:
        """The tags that pip accepts on a release, or on any with None. The best is first."""

    def virtual_packages(self, release: tuple[int, ...] | None) -> dict[str, str]:
        """The versions of the virtual packages that only this platform has."""

    def describe(self, machine: str, release: tuple[int, ...] | None) -> str:
        """Such as "x86_64 Linux with glibc 2.28"."""


class Platform(Protocol):
    """A binary format and its loader.

    An implementation is pickled for the workers, and its repr is part of the cache's keys.
    """

    @property
    def name(self) -> str: ...

    @property
    def title(self) -> str:
        """The platform's name in messages, such as "Linux"."""

    @property
    def packaging(self) -> Packaging: ...

    @property
    def advice(self) -> BuildAdvice: ...

    @property
    def origin(self) -> str:
        """What stands for a binary's own folder in its search path, such as "$ORIGIN"."""

    @property
    def library_path_variable(self) -> str:
        """The variable by which a user adds folders to the loader's search."""

    @property
    def symbol_prefix(self) -> str:
        """What the format puts before every symbol. `Dynamic` has the names without it."""

    def is_anchored(self, entry: str) -> bool:
        """Whether a needed name or a search folder is relative to a place in the package."""

    def uses_search_path(self, name: str) -> bool:
        """Whether RPATHs decide where a library that is needed under this name is found."""

    def recognises(self, head: bytes) -> bool:
        """Whether a file that starts with these bytes is in this platform's format."""

    def read(self, path: Path, request: ScanRequest, omitted: range) -> Binary | Foreign | None:
        """Reads a binary. Returns None for a file that is never loaded, such as an object file.

        `omitted` has the offsets that a sparse copy lacks. Reading one raises OmittedBytesError.
        """

    def needed_libraries(self, path: Path) -> Sequence[str]:
        """Quickly lists the libraries that a file on disk needs. Empty if the file is damaged."""

    def linker(
        self,
        prefix: Prefix,
        framework: Framework,
        installation: Installation | None,
        conditions: Conditions,
    ) -> Linker: ...

    def is_system_library(self, name: str) -> bool:
        """Whether the machine is expected to have the library, so that no package need ship it."""

    def is_python_library(self, name: str) -> bool: ...

    def system_libraries_defining(self, symbol: str) -> Sequence[str]:
        """The system libraries that a binary could have linked to get the symbol."""

    def system_versions(self, binary: Binary) -> tuple[str, ...]:
        """The newest version of each system runtime that the binary needs."""

    def declared_machines(self, metadata: Metadata) -> Sequence[str]:
        """The processors that a package's tags name."""

    def blamed_name(self, error: str) -> str | None:
        """The library, symbol or version that a message of the real loader is about."""

    def outline(self, path: Path) -> Any:
        """A summary of what an edit must leave unchanged, unless `Edit.intends` says otherwise."""

    def check_edited(self, path: Path, expected: Any) -> Any:
        """Returns the file's outline, or raises RefusedEditError if that isn't the expected one."""

    def verify_search_paths(self, package: Package) -> Iterator[Result]:
        """Has LIEF read the search paths of a package on disk, as a second opinion on `read`."""
