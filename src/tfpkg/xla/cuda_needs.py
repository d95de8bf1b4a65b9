"""The CUDA libraries that a build of XLA opens by name, and what happens when it does."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tfpkg.auditing.base import Audit
from tfpkg.core.record import plain_record
from tfpkg.model.binary import Binary, stem
from tfpkg.model.link import Link, Search
from tfpkg.xla.builds import XlaBuild, has_stub
from tfpkg.xla.cuda_packages import SONAME_VERSIONS, wheel_folder
from tfpkg.xla.cuda_versions import MinimumVersion, cudnn_minimum
from tfpkg.xla.jax_checks import JaxStartup, jax_startup

_LIBRARIES = (
    *("cudart", "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse", "cudnn", "cupti"),
)
"""In the order in which TensorFlow opens them. NCCL and TensorRT serve optional features."""
_XLA_NEEDS = ("cudart", "cudnn")
"""Even a JAX that checks nothing beforehand can't compile for a GPU without these."""
_CUDNN_MAJORS = ("9", "8")


@plain_record(kw_only=True)
class CudaNeed:
    library: str
    """Such as "cublas"."""
    sonames: tuple[str, ...]
    """The names to try, of which any will do. The first is the one to ask the user for."""
    caller: str
    """The location of the library that calls dlopen, and whose search path therefore counts."""
    is_essential: bool
    """Whether no GPU is used without it. Otherwise only the operations that call it fail."""
    minimum: MinimumVersion | None = None

    @property
    def soname(self) -> str:
        return self.sonames[0]


@dataclass(frozen=True, eq=False)
class Dlopen:
    need: CudaNeed
    search: Search
    link: Link | None
    """None if the library wasn't found."""


def replay_dlopens(audit: Audit, build: XlaBuild) -> list[Dlopen]:
    """What becomes of each library that the build opens, and those that only a module fails on."""
    startup = jax_startup(audit.prefix, build, audit.conditions.variables)
    needs = list(_needs(audit, build, startup))
    dlopens = _replay(audit, build, startup, needs)
    # JAX's modules, such as _solver.so, open a library themselves if nothing has needed it yet.
    is_there = (d.need for d in dlopens if d.link or folder_holding(audit, d.need.soname))
    later = [need for need in is_there if not need.is_essential]
    by_modules = list(_needs_of_modules(audit, startup, later))
    at_start = [need for need in needs if need.is_essential]
    again = _replay(audit, build, startup, [*at_start, *by_modules]) if by_modules else []
    return dlopens + [each for each in again[len(at_start) :] if not each.link]


def _needs_of_modules(
    audit: Audit, startup: JaxStartup, needs: Sequence[CudaNeed]
) -> Iterator[CudaNeed]:
    folder = posixpath.dirname(startup.versions_module or "")
    for name in audit.prefix.listdir(folder) if needs else ():
        module = f"{folder}/{name}"
        if module != startup.versions_module and (binary := audit.prefix.binary(module)):
            yield from (replace(n, caller=module) for n in needs if has_stub(binary, n.library))


def _replay(
    audit: Audit, build: XlaBuild, startup: JaxStartup, needs: Sequence[CudaNeed]
) -> list[Dlopen]:
    """Opens the libraries in one process, so that each can use those that came before it."""
    sonames = {soname for need in needs for soname in need.sonames}
    requests = [(at, build.location) for at in startup.preloaded if at.split("/")[-1] in sonames]
    requests += [(soname, need.caller) for need in needs for soname in need.sonames]
    outcomes = dict(zip(requests, audit.linker.open_in_turn(requests), strict=True))
    # If a file that JAX loads by path is broken, that says more than the search that follows.
    by_path = {at.split("/")[-1]: outcomes[at, by] for at, by in requests if "/" in at}
    dlopens = []
    for need in needs:
        tries = [outcomes[soname, need.caller] for soname in need.sonames]
        tries += [by_path[soname] for soname in need.sonames if soname in by_path]
        dlopens.append(Dlopen(need, *next((each for each in tries if each[1]), tries[0])))
    return dlopens


def usual_folders(audit: Audit) -> list[str]:
    """The folders into which conda and pip install CUDA's libraries."""
    prefix = audit.prefix
    nvidia = f"{prefix.site_packages}/nvidia"
    return [f"{prefix.root}/lib", *(f"{nvidia}/{name}/lib" for name in prefix.listdir(nvidia))]


def folder_holding(audit: Audit, soname: str, other_than: str = "") -> str | None:
    """The first of the usual folders that has the library. `other_than` is a copy to pass over."""
    prefix = audit.prefix
    folders = (f for f in usual_folders(audit) if prefix.is_file(f"{f}/{soname}"))
    passed_over = prefix.resolve(other_than)
    return next((f for f in folders if prefix.resolve(f"{f}/{soname}") != passed_over), None)


def folder_out_of_reach(audit: Audit, build: XlaBuild, dlopen: Dlopen) -> str | None:
    """The folder that the search omits, although the library is there or will be.

    A wheel's own metadata and search path show this fault, without any of NVIDIA's wheels.
    """
    if dlopen.link or dlopen.search.rejected:
        return None
    need, prefix = dlopen.need, audit.prefix
    if folder := folder_holding(audit, need.soname):
        return folder
    # JAX's Python code may load NVIDIA's wheels by path, and needs no entry for them.
    if prefix.installed or build.is_jax:
        return None
    inside = wheel_folder(need.library, need.soname, build.metadata, build.cuda_major)
    folder = f"{prefix.site_packages}/{inside}"
    return folder if inside and folder not in map(posixpath.normpath, dlopen.search.tried) else None


def library_of(soname: str) -> str:
    """Gives "cublas" for "libcublas.so.12"."""
    return stem(soname).removeprefix("lib")


def _needs(audit: Audit, build: XlaBuild, startup: JaxStartup) -> Iterator[CudaNeed]:
    module = audit.prefix.binary(startup.versions_module) if startup.versions_module else None
    cudnn = cudnn_minimum(audit.prefix, build, startup.versions_module)
    # TensorFlow calls dlopen from the framework library, wherever XLA's compiler is.
    libraries = audit.installation.libraries if audit.installation else ()
    caller = libraries[0] if build.location in libraries else build.location
    for library in _LIBRARIES:
        versions = _soname_versions(build, library, cudnn)
        sonames = tuple(f"lib{library}.so.{version}".rstrip(".") for version in versions)
        is_checked = library in startup.checked
        if not sonames or sonames[0] in build.binary.dynamic.needed:
            continue
        if not is_checked and (library == "cupti" or not _opens(build, module, library)):
            continue
        floor = startup.checked.get(library)
        minimum = MinimumVersion(floor, "JAX accepts no older one") if floor else None
        yield CudaNeed(
            library=library,
            sonames=sonames,
            caller=startup.versions_module if is_checked and startup.versions_module else caller,
            is_essential=is_checked or library in _XLA_NEEDS or not build.is_jax,
            minimum=cudnn if library == "cudnn" else minimum,
        )


def _opens(build: XlaBuild, versions_module: Binary | None, library: str) -> bool:
    if library in ("curand", "cublasLt") and build.config:
        return any(build.binary.dynamic.exports_containing(f"GetC{library[1:]}DsoHandle"))
    binaries = filter(None, (build.binary, versions_module))
    return bool(build.config) or any(has_stub(binary, library) for binary in binaries)


def _soname_versions(
    build: XlaBuild, library: str, cudnn: MinimumVersion | None
) -> tuple[str, ...]:
    library = library.removesuffix("Lt")
    if build.config:
        # Before CUDA 11 the runtime had the toolkit's version, and the others shared one.
        shared = "TF_CUDA_VERSION" if library == "cudart" else "TF_CUDA_LIB_VERSION"
        macros = (f"TF_{library.upper()}_VERSION", shared)
        return tuple(build.config[macro] for macro in macros if macro in build.config)[:1]
    if library == "cudnn":
        return (str(cudnn.version[0]),) if cudnn else _CUDNN_MAJORS
    version = SONAME_VERSIONS.get(build.cuda_major or 0, {}).get(library)
    if version and library == "cupti":
        return version, ""  # XLA falls back on libcupti.so, whichever version that is.
    return (version,) if version else ()
