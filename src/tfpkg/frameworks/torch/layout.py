"""Where PyTorch's libraries are, and which of them `import torch` loads."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from tfpkg.ecosystems.prefix import Prefix
from tfpkg.frameworks.base import Installation
from tfpkg.frameworks.finding import installation_at, libraries_named, python_folders

MODULE = "torch"
PYTHON_LIBRARY = "libtorch_python"

_STEM = (
    r"lib(?:c10(?:_cuda|_hip|_xpu)?|caffe2_nvrtc|torch(?:_cpu|_python|_global_deps"
    r"|_cuda(?:_cu|_cpp|_linalg)?|_nvshmem|_hip|_xpu)?)"
)
LIBRARY = re.compile(rf"{_STEM}(?:\.so(?:\.\d+)*|(?:\.\d+)*\.dylib)")
RELATED_LIBRARY = re.compile(rf"{_STEM}[-.]")
"""This also matches a copy that auditwheel has renamed, such as libc10-3f2a1b7c.so."""

_ENTRY = re.compile(r"_C(?:\.[\w-]+)?\.so")
_GLOBAL_DEPENDENCIES = "libtorch_global_deps."
# For each kind of build, its own libraries and then the vendor's, which importing it loads.
_ACCELERATORS = {
    "CUDA": r"(c10|torch)_cuda|caffe2_nvrtc|torch_nvshmem|cudart|cublas|cudnn|cufft|cufile|cupti"
    r"|curand|cusolver|cusparse|nccl|nvJitLink|nvToolsExt|nvrtc|nvshmem_host",
    "ROCm": r"(c10|torch)_hip|amdhip64|hipblas|hipfft|hiprand|hiprtc|hipsparse|rccl|rocblas|MIOpen",
    "XPU": r"(c10|torch)_xpu|sycl\.",
}


def find(prefix: Prefix) -> Installation | None:
    """The copy that Python would import, or else the libraries of libtorch."""
    for folder in python_folders(prefix, MODULE):
        for name in filter(_ENTRY.fullmatch, prefix.listdir(folder)):
            if installation := _importable(prefix, folder, f"{folder}/{name}"):
                return installation
    libraries = _in_load_order(libraries_named(prefix, LIBRARY))
    if not libraries:
        return None
    return installation_at(prefix, libraries[0], posixpath.dirname(libraries[0]), libraries)


def accelerator_of(library: str) -> str | None:
    kinds = (kind for kind, names in _ACCELERATORS.items() if re.match(f"lib({names})", library))
    return next(kinds, None)


def _importable(prefix: Prefix, folder: str, entry: str) -> Installation | None:
    # conda keeps the libraries in $PREFIX/lib, and links to them from here.
    own = _in_load_order(libraries_named(prefix, LIBRARY, folder=f"{folder}/lib"))
    is_global = [at for at in own if posixpath.basename(at).startswith(_GLOBAL_DEPENDENCIES)]
    installation = installation_at(
        prefix, entry, folder, (*own, entry), entry=entry, global_libraries=tuple(is_global)
    )
    if installation and any(accelerator_of(posixpath.basename(at)) == "CUDA" for at in own):
        return replace(installation, local_libraries=tuple(_nvidia_libraries(prefix, folder)))
    return installation


def _nvidia_libraries(prefix: Prefix, folder: str) -> Iterator[str]:
    """The libraries of NVIDIA's wheels that torch/__init__.py opens, by its own list.

    Every release does so if its RPATH doesn't lead to them, as when they are in another site
    folder. Recent ones always do.
    """
    source = prefix.text(f"{folder}/__init__.py") or ""
    is_eager = re.search(r"_preload_cuda_deps\((\w+=\w+)?\)", source) is not None
    for wheel, stem in re.findall(r'"(\w+)"[,:] "(lib[\w-]+)\.so\.\*', source):
        candidates = (
            f"{top}/{part}/lib/{name}"
            for top in python_folders(prefix, "nvidia")
            # Since CUDA 13, most wheels share one folder.
            for part in (wheel, *(p for p in prefix.listdir(top) if re.fullmatch(r"cu\d+", p)))
            for name in prefix.listdir(f"{top}/{part}/lib")
            if name.startswith(f"{stem}.so.")
        )
        location = next(candidates, None)
        if location and (is_eager or not location.startswith(f"{posixpath.dirname(folder)}/")):
            yield location


def _in_load_order(libraries: dict[str, str]) -> tuple[str, ...]:
    """The locations, with libc10 first, as all the others need it."""
    return tuple(libraries[name] for name in sorted(libraries))
