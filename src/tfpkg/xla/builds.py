"""What a build of XLA knows and where it looks for CUDA, as far as its files tell."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from tfpkg.core.record import plain_record
from tfpkg.cuda.gpus import toolkit_of_ptx
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.frameworks.base import Installation
from tfpkg.model.binary import Binary
from tfpkg.model.package import Metadata, Package, plain_name
from tfpkg.xla.activation import installed_text

TEXTS = (
    r"(^|/)cuda_config\.h$",
    r"(^|/)etc/conda/(de)?activate\.d/[^/]+\.(sh|csh|fish|ps1)$",
    r"(^|/)etc/conda/env_vars\.d/[^/]+$",
    r"(^|/)(gpus|nvidia)/cudnn/include/cudnn_version\.h$",
    r"(^|/)jax/_src/(lib/__init__|xla_bridge)\.py$",
    r"(^|/)jax_plugins/[^/]+/__init__\.py$",
)
STRINGS = ("/cu", "xla_", "libdevice", "../../..")

LIBDEVICE_FOLDER = "nvvm/libdevice"
LIBDEVICE = f"{LIBDEVICE_FOLDER}/libdevice.10.bc"
PTXAS = "bin/ptxas"

_SEARCH_MESSAGE = "Looking for libdevice at"
_DATA_DIR_HELP = "local directory containing ptxas"
"""Part of a flag's help text. It marks the library that holds XLA's table of flags."""
_CONFIG_HEADERS = ("third_party/gpus/cuda", "external/local_config_cuda/cuda/cuda")
_CUDA_ROOT = re.compile(r"/(cuda(-[\d.]+)?|targets/(x86_64|sbsa|aarch64|ppc64le)-linux)/*$")
_CUDA_LINK = re.compile(
    rf"(^|/){LIBDEVICE_FOLDER}(/libdevice\.10\.bc)?$|/(cuda|cuda_nvcc|cu\d\d)/{PTXAS}$"
)

JAX_PACKAGE = "jaxlib"
_JAX_LIBRARY = re.compile(r"/(jaxlib|jax_cuda\d+_plugin|jax_plugins/[^/]+)/[^/]+\.so$")
_IN_JAX = re.compile(r"/(jaxlib|jax_cuda\d+_plugin|jax_plugins)/")


def is_jax_library(path: str) -> bool:
    return _JAX_LIBRARY.search(path) is not None


def is_part_of_jax(location: str) -> bool:
    return _IN_JAX.search(location) is not None


def has_stub(binary: Binary, library: str) -> bool:
    """Whether the binary holds XLA's code that opens a CUDA library, such as "cublas", by name."""
    return _holds(binary, f"/{library}_stub.cc")


def is_cuda_root(path: str) -> bool:
    """Whether a folder is spelled like the root of a CUDA toolkit."""
    return _CUDA_ROOT.search(path) is not None


def leads_to_cuda(path: str) -> bool:
    """Whether XLA's data dir can replace a path: a CUDA root, or a path in an nvvm folder."""
    return is_cuda_root(path) or "/nvvm/" in f"{path}/"


def is_cuda_link(path: str) -> bool:
    """Whether this is a link to libdevice or ptxas, which may dangle until a dependency comes."""
    return _CUDA_LINK.search(path) is not None


@plain_record(kw_only=True)
class XlaBuild:
    """The library that holds XLA's compiler for CUDA."""

    path: str
    location: str
    """The name that it is loaded under, which may be a link: XLA doesn't resolve it."""
    binary: Binary
    metadata: Metadata
    """The metadata of the package that the library belongs to."""
    config: dict[str, str]
    """The macros of its cuda_config.h. JAX ships none."""

    @property
    def is_jax(self) -> bool:
        return is_part_of_jax(self.location)

    @property
    def is_recent(self) -> bool:
        """Whether the build has cuda_root_path.cc, to which XLA's search moved in late 2024."""
        return self._holds("/cuda_root_path.cc")

    @property
    def cuda_major(self) -> int | None:
        declared = (
            dependency.constraint
            for dependency in self.metadata.depends
            if plain_name(dependency.name) in ("cuda-version", "cudatoolkit")
        )
        isas = sorted(image.isa for fatbin in self.binary.fatbins for image in fatbin.images)
        compiled = toolkit_of_ptx(isas[-1]) if isas else None
        plugin = re.findall(r"/jax_plugins/xla_cuda(\d+)/", self.location)
        for version in (self.config.get("TF_CUDA_VERSION"), *plugin, *declared, compiled):
            if major := re.search(r"\d{1,3}", version or ""):
                return int(major[0])
        return None

    @property
    def fixed_roots(self) -> list[str]:
        """The absolute roots, in order. Most are inferred, being too short to store as text."""
        roots = [self._toolkit()]
        if (self.cuda_major or 11) >= 11 or "/usr/local/cuda" in self.binary.strings:
            roots.append("/usr/local/cuda")
        if self._holds("/opt/cuda") or self._holds("xla/tsl/platform/default/cuda_root_path.cc"):
            roots.append("/opt/cuda")
        return [root for root in roots if root]

    @property
    def relative_roots(self) -> list[str]:
        """The roots that XLA tries after the fixed ones, each relative to the library's folder."""
        roots = []
        if self._holds("nvidia/cu13") and self.cuda_major == 13:
            roots += ["../nvidia/cu13", "../../nvidia/cu13"]
        elif self._holds("nvidia/cuda_nvcc"):
            roots += ["../nvidia/cuda_nvcc", "../../nvidia/cuda_nvcc"]
        # The root "cuda" came with the hermetic builds, which have no toolkit path.
        if roots and (self.is_recent or self.config.get("TF_CUDA_TOOLKIT_PATH") == ""):
            roots.append("cuda")
        # The linker may store the shorter of these strings only as the tail of the longer.
        ways_up = ("../../../..", "../../../../..")
        return roots + [up for up in ways_up if any(s.endswith(up) for s in self.binary.strings)]

    @property
    def roots(self) -> list[str]:
        """The roots that tsl::CandidateCudaRoots() gives, except those under the working folder."""
        folder = posixpath.dirname(self.location)
        return [*self.fixed_roots, *(f"{folder}/{root}" for root in self.relative_roots)]

    def _toolkit(self) -> str:
        # A builder may have relocated the header and not the code, so the code comes first.
        leaked = (each.path for each in self.binary.paths.paths if is_cuda_root(each.path))
        stored = (s for s in self.binary.strings if re.fullmatch(r"/usr/local/cuda-\d+\.\d+", s))
        return next(leaked, None) or self.config.get("TF_CUDA_TOOLKIT_PATH", next(stored, ""))

    def _holds(self, fragment: str) -> bool:
        return _holds(self.binary, fragment)


def find_builds(
    prefix: Prefix, package: Package, installation: Installation | None
) -> list[XlaBuild]:
    """The CUDA builds of XLA that a package holds or links to, one for each distribution."""
    builds: dict[str, XlaBuild] = {}
    for path, location in _libraries(prefix, package, installation):
        binary = prefix.binary(location)
        if binary is None or not _holds(binary, _SEARCH_MESSAGE):
            continue
        owner = package.owner(path)
        metadata = owner.metadata if owner else package.metadata
        config = _config(prefix, location)
        # A ROCm build has the same search code, so look for a sign of CUDA.
        if config or binary.fatbins or has_stub(binary, "cudart"):
            build = XlaBuild(
                path=path, location=location, binary=binary, metadata=metadata, config=config
            )
            builds.setdefault(metadata.name, build)
    return list(builds.values())


def known_flags(prefix: Prefix) -> dict[str, set[str]]:
    """The flags of each XLA in the prefix, CPU builds included, by the label of its package."""
    known: dict[str, set[str]] = {}
    for package in prefix.packages:
        for path, binary in package.binaries.items():
            if _holds(binary, _DATA_DIR_HELP):
                owner = package.owner(path)
                label = owner.metadata.label if owner else package.label
                known.setdefault(label, set()).update(_flag_names(binary))
    return known


def _flag_names(binary: Binary) -> Iterator[str]:
    """The flag names among a binary's strings.

    A name may be stored as the tail of other text, so this errs towards too many.
    """
    for text in binary.strings:
        word = re.split(r"\W", text)[-1]
        yield from (word[match.start() :] for match in re.finditer("xla_", word))


def _libraries(
    prefix: Prefix, package: Package, installation: Installation | None
) -> Iterator[tuple[str, str]]:
    for location in installation.libraries if installation else ():
        source = prefix.source(location)
        if source and source[0] is package:
            yield source[1], location
        elif installation and installation.package is package:
            yield location.removeprefix(f"{prefix.root}/"), location
    for path in package.binaries:
        yield path, prefix.place(package, path)


def _config(prefix: Prefix, location: str) -> dict[str, str]:
    folder = posixpath.dirname(location)
    includes = (f"{folder}/include", f"{folder}/../include")
    for header in (f"{top}/{sub}/cuda_config.h" for top in includes for sub in _CONFIG_HEADERS):
        macros = dict(re.findall(r'(?m)^#define (TF_\w+) "(.*)"', installed_text(prefix, header)))
        if macros.get("TF_CUDA_VERSION"):
            return macros
    return {}


def _holds(binary: Binary, fragment: str) -> bool:
    return any(fragment in text for text in binary.strings)
