"""What JAX's Python code does about CUDA's libraries before XLA starts, read from its source."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import field

from tfpkg.core.record import plain_record
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.xla.builds import XlaBuild, has_stub

SKIP_VARIABLE = "JAX_SKIP_CUDA_CONSTRAINTS_CHECK"

_USUALLY_CHECKED = ("cudart", "cudnn", "cufft", "cupti", "cublas", "cusparse")
"""Every JAX that has the check asks for these. Some ask for cuSOLVER as well."""
_VERSION_UNITS = {"cudart": (1000, 10), "cublas": (10000, 100)}
_VERSION_UNITS |= dict.fromkeys(("cusolver", "cusparse"), (1000, 100))
"""What one major and one minor version add to the number that each library reports."""

_INSISTS = "assert cuda_versions is not None"
_CHECK = re.compile(r'(?m)^[ \t\w=]*_version_check\(\s*"(\w+)"([^)]{0,2000})')
_MINIMUM = re.compile(r"min_supported_version=(\d{1,9})")
_PRELOAD = re.compile(r'(?m)^[ \t]*_load\("(\w+)", \[([^\]]{0,500})\]\)')


@plain_record(kw_only=True)
class JaxStartup:
    versions_module: str | None = None
    """The location of _versions.so, through which JAX opens each library to check it."""
    checked: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The libraries without which JAX refuses the GPU, each with its lowest version if known."""
    lacks_module: bool = False
    """Whether JAX insists on its check, and the module for it isn't there."""
    preloaded: tuple[str, ...] = ()
    """The files of NVIDIA's wheels that JAX loads by path, whatever the search paths say."""


def jax_startup(prefix: Prefix, build: XlaBuild, variables: Mapping[str, str]) -> JaxStartup:
    """Empty for a build that isn't JAX's."""
    if not build.is_jax:
        return JaxStartup()
    folder = posixpath.dirname(build.location)
    is_plugin = "/jax_plugins/" in build.location
    site = folder.rpartition("/jax_plugins/" if is_plugin else "/jaxlib")[0]
    packages = (f"jax_cuda{folder.rpartition('xla_cuda')[2]}_plugin", "jaxlib/cuda")
    module = next(filter(prefix.is_file, (f"{site}/{p}/_versions.so" for p in packages)), None)
    source = prefix.text(f"{folder}/__init__.py" if is_plugin else f"{site}/jax/_src/xla_bridge.py")
    checked = dict(_checks(source or ""))
    if source is None and (is_plugin or module):
        binary = prefix.binary(module) if module else None
        checked = {name: () for name in _USUALLY_CHECKED if not binary or has_stub(binary, name)}
    preloaded = (
        f"{site}/nvidia/{wheel}/lib/{name}"
        for wheel, names in _PRELOAD.findall(source or "")
        for name in re.findall(r'"([\w.]+)"', names)
    )
    is_checking = not variables.get(SKIP_VARIABLE)
    insists = is_checking and is_plugin and _INSISTS in (source or "")
    return JaxStartup(
        versions_module=module,
        checked=checked if is_checking else {},
        lacks_module=insists and module is None,
        preloaded=tuple(filter(prefix.is_file, preloaded)),
    )


def _checks(source: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    for title, arguments in _CHECK.findall(re.sub("#.*", "", source)):
        library = "cudart" if title == "CUDA" else title.lower()
        minimum = _MINIMUM.search(arguments)
        if minimum and library in _VERSION_UNITS:
            per_major, per_minor = _VERSION_UNITS[library]
            major, rest = divmod(int(minimum[1]), per_major)
            yield library, (major, rest // per_minor)
        else:
            yield library, ()
