"""Guesses what the dependencies that weren't given may hold. The rest of an audit is certain."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from tfpkg.cxx.abi import abseil_release, abseil_release_of, is_abseil, is_cuda_runtime
from tfpkg.ecosystems.conda.runtimes import runtime_contents
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.frameworks.base import Framework, Installation, accelerators
from tfpkg.model.binary import Dynamic, stem
from tfpkg.model.gpu import DRIVER_LIBRARIES
from tfpkg.model.link import Missing
from tfpkg.model.package import Dependency, EcosystemName, Package, plain_name

_PYTHON_CONTENTS = {
    "python": r"lib(python3|z|ssl|crypto?|sqlite3|ffi|bz2|lzma|zstd|expat|mpdec|uuid|nsl|gomp"
    r"|ncursesw?|tinfow?|readline|tcl8|tk8)\.",
    "python-abi": r"$",
}
"""The libraries of conda's Python and of what it brings. Those packages can excuse only these."""

_WHEELS_WITHOUT_LIBRARIES = frozenset(
    {
        *("absl-py", "keras", "ml-dtypes", "numpy", "packaging", "pandas", "protobuf", "scipy"),
        *("setuptools", "six", "tensorflow-hub", "typeguard", "typing-extensions", "wheel"),
        *("einops", "filelock", "fsspec", "jinja2", "networkx", "ninja", "pillow", "pyyaml"),
        *("requests", "sympy", "tqdm"),
    }
)
"""Common dependencies that load nothing for other wheels to link."""

_SYMBOL_PATTERNS = {
    "libabsl": r"4absl|^Absl",
    "libprotobuf": r"6google8protobuf|google_2fprotobuf|4absl|utf8_range",
    "libgrpc": r"grpc|gpr_|4absl",
    "libgpr": r"grpc|gpr_|4absl",
    "libsnappy": r"snappy",
    "libflatbuffers": r"flatbuffers",
    "libre2": r"3re2|4absl",
    "libsqlite3": r"^sqlite3",
    "libcurl": r"^curl_",
    "libpng": r"^png_",
    "libjpeg": r"^j(peg|init)",
    "libgif": r"Gif",
    "libicu": r"icu_?\d|_\d\d$",
    "libgomp": r"^(GOMP|omp|GOACC|acc)_",
    "libcudart": r"^_*cuda",
    "libcuda.": r"^cu[A-Z]",
    "libcublas": r"^cublas",
    "libcudnn": r"^cudnn",
    "libnccl": r"^p?nccl",
    "libcufft": r"^cufft",
    "libcufile": r"^cuFile",
    "libcupti": r"^cupti",
    "libcurand": r"^curand",
    "libcusparse": r"^cusparse",
    "libnvrtc": r"^nvrtc",
    "libnvshmem": r"nvshmem",
    "libnvToolsExt": r"^nvtx",
    "libsleef": r"^Sleef_",
    "libuv.": r"^uv_",
}
"""How the symbols of the frameworks' usual dependencies look, by the start of the soname."""

_BUNDLED_NAMESPACES = re.compile(r"4absl|6google8protobuf|5Eigen|5nsync")


class UnprovidedDependencies:
    """Tells the linker which missing libraries and symbols an absent dependency may supply."""

    def __init__(
        self,
        prefix: Prefix,
        framework: Framework,
        installation: Installation | None,
        excused: frozenset[str],
        is_anchored: Callable[[str], bool],
    ) -> None:
        """`excused` has the libraries that an optional part may lack."""
        self._package = prefix.target
        self._excused, self._is_anchored = excused, is_anchored
        self._prefix = prefix
        self._framework = framework
        self._installation = installation
        self._given = given = {plain_name(member.name) for member in prefix.members}
        is_importable = installation is not None and installation.entry is not None
        self._wanted_by = [
            (owner, dependency)
            for owner in prefix.packages
            for dependency in owner.metadata.depends
            if not dependency.optional
            and not dependency.name.startswith("__")
            and plain_name(dependency.name) not in given
            and not (is_importable and self._framework.owns_package(dependency.name))
        ]
        self.dependencies = tuple({d.name: d for _, d in self._wanted_by}.values())

    def may_supply(self, missing: Missing) -> bool:
        if missing.name in DRIVER_LIBRARIES or missing.name in self._excused:
            return True
        if "/" in missing.name and not self._is_anchored(missing.name):
            return False
        if missing.search.rejected and not self._prefix.installed:
            return False
        if self._framework.owns_library(missing.file_name):
            return self._may_be_part_of_framework(missing.file_name)
        if self._is_shipped_by_target(missing):
            return False
        if (verdict := self._may_be_loaded_by_framework(missing)) is not None:
            return verdict
        if any(self._may_hold(owner, each, missing) for owner, each in self._wanted_by):
            return True
        return any(map(self._is_named_after_a_wheel, self._fillable_folders(missing)))

    def may_define(self, absent: Sequence[Missing], symbols: Sequence[str]) -> set[str]:
        if any(self._framework.owns_library(need.file_name) for need in absent):
            return set(symbols)
        targets = {at for at in {need.needed_by for need in absent} if self._is_targets(at)}
        ours = _definitions(frozenset(n.file_name for n in absent if n.needed_by in targets))
        theirs = _definitions(frozenset(n.file_name for n in absent if n.needed_by not in targets))
        return {
            symbol
            for symbol in symbols
            if not (self._installation and self._framework.owns_symbol(symbol))
            and (ours.search(symbol) or (theirs.search(symbol) and self._suits_framework(symbol)))
        }

    def may_be_global(self, symbol: str) -> bool:
        """Whether a framework that wasn't given may put the symbol in the global scope.

        Some builds of TensorFlow load themselves there.
        """
        if self._installation or self._is_complete:
            return False
        return self._framework.owns_symbol(symbol) or _BUNDLED_NAMESPACES.search(symbol) is not None

    @cached_property
    def _is_complete(self) -> bool:
        """Whether no framework is still to come: only environments were given, or one lists it."""
        packages = self._prefix.packages
        listed = (each.metadata.name for package in packages for each in package.distributions)
        return all(p.installed for p in packages) or any(map(self._framework.owns_package, listed))

    @cached_property
    def _frameworks_abseil(self) -> str | None:
        return abseil_release_of(self._framework_libraries)

    @property
    def _framework_libraries(self) -> list[Dynamic]:
        locations = self._installation.libraries if self._installation else ()
        return [binary.dynamic for binary in map(self._prefix.binary, locations) if binary]

    @cached_property
    def _shipped(self) -> set[str]:
        """The names of the target's binaries, except those among its headers.

        Bazel copies other packages' libraries there, where nothing uses them.
        """
        return {posixpath.basename(p) for p in self._package.binaries if "/include/" not in p}

    def _suits_framework(self, symbol: str) -> bool:
        """Whether one of the framework's dependencies could define the symbol.

        They use the framework's Abseil release, and have CUDA's stubs only if cudart is among them.
        """
        if is_abseil(symbol):
            return self._frameworks_abseil in (None, abseil_release(symbol))
        return not is_cuda_runtime(symbol) or self._framework_needs_cudart

    @cached_property
    def _framework_needs_cudart(self) -> bool:
        needs = (name for library in self._framework_libraries for name in library.needed)
        return self._installation is None or any(name.startswith("libcudart") for name in needs)

    def _is_targets(self, location: str) -> bool:
        return self._prefix.owner(location) is self._package

    def _is_shipped_by_target(self, missing: Missing) -> bool:
        """Whether the target ships the library itself, in which case its RPATH is at fault."""
        if missing.file_name not in self._shipped or not self._is_targets(missing.needed_by):
            return False
        project = plain_name(stem(missing.name).removeprefix("lib"))
        return not any(project in plain_name(each.name) for each in self.dependencies)

    def _may_be_part_of_framework(self, soname: str) -> bool:
        if self._installation is None:
            return not self._is_complete
        # A package has all of its libraries, but a bare library may be one of several.
        part_of = stem if self._installation.package.is_bare_library else self._framework.package_of
        there = map(posixpath.basename, self._installation.libraries)
        if part_of(soname) in map(part_of, filter(self._framework.owns_library, there)):
            return False
        names = [dependency.name for dependency in self.dependencies]
        if self._installation.entry is None:
            return not self._prefix.installed or any(map(self._framework.owns_part, names))
        return self._framework.package_of(soname) in names

    def _may_be_loaded_by_framework(self, missing: Missing) -> bool | None:
        """Whether importing the framework may load a vendor's library, such as CUDA's runtime.

        A binary then needs no RPATH to it. None leaves the question to the dependencies.
        """
        name, installation = missing.file_name, self._installation
        kind = self._framework.accelerator_of(name)
        if kind is None or self._framework.owns_library(posixpath.basename(missing.needed_by)):
            return None
        binary = self._prefix.binary(missing.needed_by)
        own = list(filter(self._framework.owns_library, binary.dynamic.needed if binary else ()))
        if installation is None or any(map(self._may_be_part_of_framework, own)):
            return None if self._is_complete else True
        if kind not in accelerators(self._framework, installation):
            # If it needs the framework's own library for that device too, nothing can help it.
            return False if kind in map(self._framework.accelerator_of, own) else None
        loaded = {need for library in self._framework_libraries for need in library.needed}
        if name not in loaded and versions_among(name, loaded):
            return None  # It is built with another version of that library.
        awaited = {plain_name(d.name) for of, d in self._wanted_by if of is installation.package}
        return True if awaited - _WHEELS_WITHOUT_LIBRARIES else None

    def _may_hold(self, owner: Package, dependency: Dependency, missing: Missing) -> bool:
        name = plain_name(dependency.name)
        if owner.is_conda:
            contents = runtime_contents(name) or _PYTHON_CONTENTS.get(name, "")
            return re.match(contents, missing.file_name) is not None and any(
                self._fillable_folders(missing)
            )
        if name in _WHEELS_WITHOUT_LIBRARIES:
            return False
        # Importing a wheel may load its libraries for others, with no RPATH to them.
        direct = self._prefix.owner(missing.needed_by) is owner
        return direct or (owner is self._package and any(self._fillable_folders(missing)))

    def _is_named_after_a_wheel(self, folder: str) -> bool:
        """Whether a searched folder looks like that of a declared wheel that wasn't given.

        Extras, and the wheels that a companion package requires, count only if an RPATH leads into
        them.
        """
        top = folder.removeprefix(f"{self._prefix.site_packages}/").partition("/")[0]
        pairs = (sorted([f"{plain_name(top)}-", f"{name}-"], key=len) for name in self._wheels)
        return any(longer.startswith(shorter) for shorter, longer in pairs)

    @cached_property
    def _wheels(self) -> set[str]:
        """The wheels that are declared and weren't given, except the framework."""
        wheels = (p.metadata for p in self._prefix.packages)
        names = {d.name for m in wheels if m.ecosystem is EcosystemName.PIP for d in m.depends}
        return {name for name in names - self._given if not self._framework.owns_package(name)}

    def _fillable_folders(self, missing: Missing) -> Iterator[str]:
        """The folders of a search that another package could fill."""
        site = f"{self._prefix.site_packages}/"
        for folder in map(posixpath.normpath, missing.tried):
            top = site + folder.removeprefix(site).partition("/")[0]
            if folder.startswith(site) and self._prefix.is_dir(top):
                continue
            if self._prefix.contains(folder) and "/_solib" not in folder:
                yield folder


def versions_among(soname: str, others: Iterable[str]) -> list[str]:
    """The names of the same library, also where a hash was added, as in libcudart-8066.so.10.2."""
    family = re.split(r"[-.]", soname)[0]
    return sorted(other for other in others if re.split(r"[-.]", other)[0] == family)


@lru_cache(maxsize=256)
def _definitions(sonames: frozenset[str]) -> re.Pattern[str]:
    """Matches what these libraries may define: anything, if one of them is not known."""
    patterns = {
        next((regex for start, regex in _SYMBOL_PATTERNS.items() if soname.startswith(start)), "")
        for soname in sonames
    }
    return re.compile("|".join(sorted(patterns)) if patterns else "(?!)")
