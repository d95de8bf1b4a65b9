"""How TensorFlow is laid out and loaded, and what makes a library one of its ops."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from tfpkg.core.record import plain_record
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.frameworks.base import Installation
from tfpkg.frameworks.finding import installation_at, libraries_named, python_folders
from tfpkg.frameworks.tensorflow import releases
from tfpkg.frameworks.tensorflow.abi_changes import CHANGES
from tfpkg.model.binary import Binary, NearMiss, Role, stem
from tfpkg.model.gpu import Gpu
from tfpkg.model.layout import KernelInterface
from tfpkg.model.package import EcosystemName, plain_name

_DISTRIBUTION = re.compile(
    r"(intel-)?(tensorflow|tf-nightly)(-(base|cpu|gpu|cpu-aws|aarch64|rocm|avx512|macos|intel))?"
)
_LIBRARY = re.compile(r"libtensorflow(_framework|_cc)?(\.so(\.\d+)*|(\.\d+)*\.dylib)")
_ENTRY = "python/_pywrap_tensorflow_internal.so"
_GLOBAL_FLAGS = "python/pywrap_dlopen_global_flags.py"
_FOLDERS = ("tensorflow", "tensorflow_core")

_OWN_NAMESPACE = re.compile(
    r"_Z(?:T[ISVTHW]|Th\w+?_|Tv\w+?_\w+?_|GV|Z)?N[KVRO]*"
    r"(?:10tensorflow|3tsl|3xla|15stream_executor|6tflite)"
)
_C_API = re.compile(r"TFE?_|TSL_")
_REGISTERS_OPS = re.compile(
    r"12OpDefBuilder|20OpDefBuilderReceiver|19OpDefBuilderWrapper|17OpKernelRegistrar"
    r"|^TF_RegisterOpDefinition$|^TF_RegisterKernelBuilder"
)
_REGISTERS_FILE_SYSTEM = "18RegisterFileSystem"
_PLUGIN_ENTRIES = re.compile(r"(TF|SE|TFNPD)_Init(Plugin|Kernel|Graph|Profiler)")

_PLUGIN_FOLDER = "tensorflow-plugins"

_KERNELS = KernelInterface(
    base_classes=("N10tensorflow8OpKernelE", "N10tensorflow13AsyncOpKernelE"),
    # Between Compute and a subclass's own methods lie AsAsync, IsExpensive and the like.
    slots_without_context=(0, 1, 3, 4, 5),
    accessor="_ZN10tensorflow15OpKernelContext13get_allocatorE",
    own_sonames=rf"{_LIBRARY.pattern}|(lib)?_pywrap_.*",
)


@plain_record
class TensorFlow:
    title = "TensorFlow"
    module = "tensorflow"
    plugin_folders = (_PLUGIN_FOLDER,)
    probe_folder = Path(__file__).with_name("child")
    known_messages = Path(__file__).with_name("messages.toml")
    kernel_interface = _KERNELS
    exports_abi_libraries = True
    ops_inherit_rpath = False

    def package_name(self, ecosystem: EcosystemName) -> str:
        return self.module

    def owns_package(self, name: str) -> bool:
        return _DISTRIBUTION.fullmatch(plain_name(name)) is not None

    def owns_part(self, name: str) -> bool:
        return self.owns_package(name) or name.startswith("libtensorflow")

    def owns_library(self, name: str) -> bool:
        return _LIBRARY.fullmatch(name) is not None or name == posixpath.basename(_ENTRY)

    def is_related_library(self, name: str) -> bool:
        return name.startswith(("libtensorflow", stem(_ENTRY)))

    def package_of(self, library: str) -> str:
        return stem(library)

    def accelerator_of(self, library: str) -> str | None:
        return None

    def loads_file(self, path: str) -> bool:
        return self.owns_library(posixpath.basename(path)) or f"/{_PLUGIN_FOLDER}/" in path

    def owns_symbol(self, symbol: str) -> bool:
        return self.owns_cxx_symbol(symbol) or _C_API.match(symbol) is not None

    def owns_cxx_symbol(self, symbol: str) -> bool:
        return _OWN_NAMESPACE.match(symbol) is not None

    def find(self, prefix: Prefix) -> Installation | None:
        for folder in python_folders(prefix, *_FOLDERS):
            if prefix.source(entry := f"{folder}/{_ENTRY}"):
                libraries = (*_libraries(prefix, folder), entry)
                is_global = prefix.is_file(f"{folder}/{_GLOBAL_FLAGS}")
                return installation_at(
                    prefix, entry, folder, libraries, entry=entry, loads_globally=is_global
                )
        libraries = tuple(at for at in _libraries(prefix) if not self._is_bundled(prefix, at))
        found = (installation_at(prefix, at, posixpath.dirname(at), libraries) for at in libraries)
        return next(filter(None, found), None)

    def _is_bundled(self, prefix: Prefix, location: str) -> bool:
        """Whether a library is a copy in a package that is meant to be used with TensorFlow."""
        package, path = prefix.source(location) or (prefix.target, "")
        metadata = (package.owner(path) or package).metadata
        is_add_on = any(self.owns_package(each.name) for each in metadata.depends)
        return is_add_on and not self.owns_part(metadata.name)

    def role_of(self, location: str, binary: Binary) -> Role:
        if binary.is_executable:
            return Role.EXECUTABLE
        dynamic = binary.dynamic
        folder, name = posixpath.split(location)
        if dynamic.defines(f"PyInit_{name.partition('.')[0]}"):
            return Role.EXTENSION
        if self.owns_library(dynamic.soname or name):
            return Role.LIBRARY
        if folder.endswith(f"/{_PLUGIN_FOLDER}") or self.entry_points(binary):
            return Role.PLUGIN
        if self.registrations(binary):
            return Role.OP_LIBRARY
        wanted = filter(self.owns_symbol, dynamic.imported)
        return Role.PLUGIN if any(_REGISTERS_FILE_SYSTEM in s for s in wanted) else Role.LIBRARY

    def registrations(self, binary: Binary) -> list[str]:
        wanted = filter(self.owns_symbol, binary.dynamic.imported)
        return sorted(filter(_REGISTERS_OPS.search, wanted))

    def entry_points(self, binary: Binary) -> tuple[str, ...]:
        exports = (
            name for start in ("TF", "SE_") for name in binary.dynamic.exports_starting(start)
        )
        return tuple(sorted(filter(_PLUGIN_ENTRIES.fullmatch, exports)))

    def c_function_since(self, symbol: str) -> tuple[int, int] | None:
        return None

    def gpu_build_hint(self, gpu: Gpu) -> str:
        return f"in a Bazel build, add sm_{gpu.architecture} to TF_CUDA_COMPUTE_CAPABILITIES"

    def nearest_export(self, symbol: str, namesakes: Sequence[str]) -> NearMiss | None:
        return CHANGES.nearest(symbol, namesakes)

    def releases_fitting(self, symbol: str) -> str | None:
        return releases.describe(symbol)


def _libraries(prefix: Prefix, folder: str = "") -> tuple[str, ...]:
    """The first library of each soname. libtensorflow_framework leads, as the others need it."""
    by_soname = libraries_named(prefix, _LIBRARY, folder)
    return tuple(by_soname[name] for name in sorted(by_soname, key=lambda n: "framework" not in n))
