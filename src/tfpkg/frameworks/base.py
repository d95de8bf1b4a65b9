"""The interface of a framework that op libraries are loaded into."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from tfpkg.core.record import plain_record
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.model.binary import Binary, NearMiss, Role
from tfpkg.model.gpu import Gpu
from tfpkg.model.layout import KernelInterface
from tfpkg.model.package import EcosystemName, Package


@plain_record(kw_only=True)
class Installation:
    """One copy of a framework, as it was found in a prefix."""

    package: Package
    name: str
    version: str
    folder: str
    """The location of the Python package, or else of the libraries."""
    libraries: tuple[str, ...]
    """The locations of the framework's own libraries, with `entry` among them."""
    entry: str | None = None
    """The extension module that importing the framework loads. None with only C++ libraries."""
    loads_globally: bool = False
    local_libraries: tuple[str, ...] = ()
    """The locations of other packages' libraries that the import opens first, with RTLD_LOCAL."""
    global_libraries: tuple[str, ...] = ()
    """The locations of the libraries that the import opens with RTLD_GLOBAL before `entry`."""

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}".strip()

    def holds(self, location: str) -> bool:
        """Whether a file lies in the framework's Python package, and so was built with it."""
        return self.entry is not None and location.startswith(f"{self.folder}/")


class Framework(Protocol):
    """Everything that the rest of tfpkg may know of one framework. It must be hashable."""

    @property
    def title(self) -> str:
        """The framework's name in messages, such as "TensorFlow"."""

    @property
    def module(self) -> str:
        """The framework's name in an import, such as "tensorflow"."""

    @property
    def plugin_folders(self) -> tuple[str, ...]:
        """The folders in site-packages whose libraries the framework loads when it is imported."""

    @property
    def probe_folder(self) -> Path:
        """The folder with the `steps.py` that `--load` runs in the environment's own Python."""

    @property
    def known_messages(self) -> Path:
        """The framework's part of the table of error messages that `tfpkg explain` knows."""

    @property
    def kernel_interface(self) -> KernelInterface | None:
        """The classes whose layout an op and the framework must agree on, if that is checked."""

    @property
    def exports_abi_libraries(self) -> bool:
        """Whether ops may take Abseil's and protobuf's symbols from the framework's libraries."""

    @property
    def ops_inherit_rpath(self) -> bool:
        """Whether its build tools give an op the absolute RPATH of the Python that runs them."""

    def package_name(self, ecosystem: EcosystemName) -> str:
        """The framework's name in a requirement."""

    def owns_package(self, name: str) -> bool:
        """Whether this names the framework's Python package, or a metapackage for it."""

    def owns_part(self, name: str) -> bool:
        """Like `owns_package`, but also true of a package that holds only its C++ libraries."""

    def owns_library(self, name: str) -> bool:
        """Whether a library of this name holds the framework itself."""

    def is_related_library(self, name: str) -> bool:
        """A looser `owns_library`, which is also true of renamed copies and of add-ons."""

    def package_of(self, library: str) -> str:
        """The conda package that one of its libraries comes in, where they are packed apart."""

    def accelerator_of(self, library: str) -> str | None:
        """For a library that only some builds have or load, what those are for, such as "CUDA"."""

    def loads_file(self, path: str) -> bool:
        """Whether the path alone shows a library to be the framework's core or a plug-in."""

    def owns_symbol(self, symbol: str) -> bool: ...

    def owns_cxx_symbol(self, symbol: str) -> bool:
        """Whether it is one of the framework's C++ symbols, which change in minor releases."""

    def find(self, prefix: Prefix) -> Installation | None:
        """The copy that Python would import, or else whichever of its libraries are there."""

    def role_of(self, location: str, binary: Binary) -> Role: ...

    def registrations(self, binary: Binary) -> list[str]:
        """The framework's functions that the binary imports to register ops or kernels."""

    def entry_points(self, binary: Binary) -> tuple[str, ...]:
        """The functions that the framework would call to initialise the binary as a plug-in."""

    def c_function_since(self, symbol: str) -> tuple[int, int] | None:
        """For a function of a C interface that only grows, a release before which none has it."""

    def gpu_build_hint(self, gpu: Gpu) -> str:
        """A clause on how the framework's usual build tools are told to compile for a GPU."""

    def nearest_export(self, symbol: str, namesakes: Sequence[str]) -> NearMiss | None:
        """The export, among those of the same name, that replaced a missing symbol, and why."""

    def releases_fitting(self, symbol: str) -> str | None:
        """In words, the releases that spell their names like this one. None if all do."""


def accelerators(framework: Framework, installation: Installation) -> set[str]:
    """What an installation is built for, as far as the names of its libraries show it."""
    names = (location.rpartition("/")[2] for location in installation.libraries)
    return set(filter(None, map(framework.accelerator_of, names)))


def package_init(framework: Framework) -> str:
    """The path of the framework's `__init__.py` in site-packages.

    A package that installs this file is the framework, whatever its name. Metapackages lack it.
    """
    return f"{framework.module}/__init__.py"
