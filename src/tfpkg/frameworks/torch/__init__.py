"""How PyTorch is laid out and loaded, and what makes a library one of its ops."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from tfpkg.core.record import plain_record
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.frameworks.base import Installation
from tfpkg.frameworks.torch import layout, spellings
from tfpkg.model.binary import Binary, NearMiss, Role
from tfpkg.model.gpu import Gpu
from tfpkg.model.package import EcosystemName, plain_name

_DISTRIBUTION = re.compile(r"torch|pytorch(-(base|cpu|gpu))?")
_LIBRARY_PACKAGE = re.compile(r"libtorch(-(cpu|gpu))?")

_OWN_NAMESPACE = re.compile(
    r"_Z(?:T[ISVTHW]|Th\w+?_|Tv\w+?_\w+?_|GV|Z)?N[KVRO]*(?:3c10|2at|5torch|4c10d|6caffe2)"
)
# libtorch_python converts between tensors and Python's objects outside those namespaces.
_PYTHON_BINDINGS = re.compile(
    r"(?:_ZN?\d+)?THP[A-Z]|_ZN8pybind116detail11type_casterIN(?:2at|3c10|5torch)"
)
_REGISTERS_OPS = re.compile(
    r"_ZN5torch7LibraryC|_ZN3c1017RegisterOperators|_ZN5torch6detail10class_baseC"
    r"|_ZN5torch3jit16registerOperatorE|aoti_torch_library_(?!delete)"
)


@plain_record
class PyTorch:
    title = "PyTorch"
    module = layout.MODULE
    plugin_folders = ()
    probe_folder = Path(__file__).with_name("child")
    known_messages = Path(__file__).with_name("messages.toml")
    kernel_interface = None
    exports_abi_libraries = False
    ops_inherit_rpath = True

    def package_name(self, ecosystem: EcosystemName) -> str:
        return "pytorch" if ecosystem is EcosystemName.CONDA else "torch"

    def owns_package(self, name: str) -> bool:
        return _DISTRIBUTION.fullmatch(plain_name(name)) is not None

    def owns_part(self, name: str) -> bool:
        return self.owns_package(name) or _LIBRARY_PACKAGE.fullmatch(name) is not None

    def owns_library(self, name: str) -> bool:
        return layout.LIBRARY.fullmatch(name) is not None

    def is_related_library(self, name: str) -> bool:
        return layout.RELATED_LIBRARY.match(name) is not None

    def package_of(self, library: str) -> str:
        return "pytorch" if library.startswith(layout.PYTHON_LIBRARY) else "libtorch"

    def accelerator_of(self, library: str) -> str | None:
        return layout.accelerator_of(library)

    def loads_file(self, path: str) -> bool:
        return self.owns_library(posixpath.basename(path))

    def owns_symbol(self, symbol: str) -> bool:
        return self.owns_cxx_symbol(symbol) or self.c_function_since(symbol) is not None

    def owns_cxx_symbol(self, symbol: str) -> bool:
        return bool(_OWN_NAMESPACE.match(symbol) or _PYTHON_BINDINGS.match(symbol))

    def find(self, prefix: Prefix) -> Installation | None:
        return layout.find(prefix)

    def role_of(self, location: str, binary: Binary) -> Role:
        if binary.is_executable:
            return Role.EXECUTABLE
        name = posixpath.basename(location)
        if binary.dynamic.defines(f"PyInit_{name.partition('.')[0]}"):
            return Role.EXTENSION
        is_own = self.owns_library(binary.dynamic.soname or name)
        return Role.OP_LIBRARY if not is_own and self.registrations(binary) else Role.LIBRARY

    def registrations(self, binary: Binary) -> list[str]:
        return sorted(filter(_REGISTERS_OPS.match, binary.dynamic.imported))

    def entry_points(self, binary: Binary) -> tuple[str, ...]:
        return ()

    def c_function_since(self, symbol: str) -> tuple[int, int] | None:
        return spellings.c_function_since(symbol)

    def gpu_build_hint(self, gpu: Gpu) -> str:
        return f"with PyTorch's build tools, add {gpu.capability} to TORCH_CUDA_ARCH_LIST"

    def nearest_export(self, symbol: str, namesakes: Sequence[str]) -> NearMiss | None:
        return spellings.CHANGES.nearest(symbol, namesakes)

    def releases_fitting(self, symbol: str) -> str | None:
        return spellings.releases_fitting(symbol)
