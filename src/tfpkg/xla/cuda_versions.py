"""The versions of CUDA's libraries that a build needs, and those that are installed."""

from __future__ import annotations

import posixpath
import re

from tfpkg.core.record import plain_record
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.model.package import Dependency, Metadata
from tfpkg.xla.builds import XlaBuild
from tfpkg.xla.cuda_packages import supplier_of

_CUDNN_HEADER = "cudnn_version.h"
_CUDNN_MACROS = re.compile(r"#define CUDNN_MAJOR (\d{1,4})\s+#define CUDNN_MINOR (\d{1,4})")
_COMPILED = "it was compiled with that version, and XLA refuses an older one"


@plain_record
class MinimumVersion:
    version: tuple[int, ...]
    """The major and the minor version."""
    reason: str
    is_certain: bool = True


def cudnn_minimum(
    prefix: Prefix, build: XlaBuild, versions_module: str | None
) -> MinimumVersion | None:
    """The cuDNN that the build was compiled with or, if no file tells, the one that it pins."""
    module = prefix.binary(versions_module) if versions_module else None
    if module and module.cudnn_version:
        return MinimumVersion(module.cudnn_version, _COMPILED)
    folder = posixpath.dirname(build.location)
    for top in (folder, f"{folder}/..") if build.config else ():
        if version := _cudnn_in(prefix, f"{top}/include/third_party/gpus/cudnn/include"):
            return MinimumVersion(version, _COMPILED)
    pin = cudnn_pin(build.metadata)
    if pin and (version := lowest_admitted(pin)):
        reason = "it pins that version, and XLA refuses one older than it was compiled with"
        return MinimumVersion(version, reason, is_certain=False)
    return None


def cudnn_pin(metadata: Metadata) -> Dependency | None:
    pins = (d for d in metadata.depends if re.fullmatch(r"(lib|nvidia-)?cudnn(-cu\d+)?", d.name))
    return next(pins, None)


def lowest_admitted(pin: Dependency) -> tuple[int, ...]:
    bounds = (bound for bound in pin.constraint.split(",") if bound.strip()[:1] not in "<!")
    return max(map(version_in, bounds), default=())


def installed_version(prefix: Prefix, location: str, major: tuple[int, ...]) -> tuple[int, ...]:
    """A library's major and minor version, from its file's name, its package or its header.

    Empty if none of these agrees with `major`, as when another project bundles the library.
    """
    file = prefix.resolve(location) or location
    folder, name = posixpath.split(file)
    supplier = supplier_of(prefix, file)
    versions = (
        version_in(name),
        version_in(supplier.version) if supplier else (),
        _cudnn_in(prefix, f"{folder}/../include") if name.startswith("libcudnn.") else (),
    )
    return next((version for version in versions if version[:1] == major), ())


def version_in(text: str) -> tuple[int, ...]:
    """The first major and minor version in a file's name, a version or a constraint."""
    match = re.search(r"(\d{1,4})\.(\d{1,4})", text)
    return (int(match[1]), int(match[2])) if match else ()


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _cudnn_in(prefix: Prefix, include_folder: str) -> tuple[int, ...]:
    match = _CUDNN_MACROS.search(prefix.text(f"{include_folder}/{_CUDNN_HEADER}") or "")
    return (int(match[1]), int(match[2])) if match else ()
