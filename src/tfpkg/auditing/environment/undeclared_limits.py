"""The limits on protobuf, NumPy and jaxlib that a package's files show and its metadata doesn't."""

from __future__ import annotations

import mmap
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from tfpkg.auditing.base import Audit
from tfpkg.auditing.environment.imported import Project, Projects
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.known import admits
from tfpkg.model.package import Dependency, EcosystemName

_NUMPY_1_MODULE, _NUMPY_2_MODULE = b"numpy.core._multiarray_umath", b"numpy._core._multiarray_umath"

_GENERATED_FILES_READ = 9
_VERSION_CHECK = re.compile(r"ValidateProtobufRuntimeVersion\(\s*[\w.]+,\s*(\d+),\s*(\d+),\s*(\d+)")
_JAX_PLUGIN_FILE = re.compile(r"/(jax_\w+_plugin|jax_plugins/xla_(cuda|rocm)\d*)/[^/]+\.so$")
"""The plug-ins that are built from jaxlib's own source. Other vendors' have their own versions."""


@plain_record(kw_only=True)
class UndeclaredLimit:
    name: str
    """The package that is limited, by its name on PyPI."""
    constraint: str
    cause: str
    reason: str
    """A clause that follows the name of the package that has the limit."""
    path: str
    """A file that shows it."""


def undeclared_limits(audit: Audit, project: Project) -> Iterator[UndeclaredLimit]:
    yield from _generated_code(audit, project)
    yield from _numpy_abi(audit, project)


def is_jax_plugin(project: Project) -> bool:
    files = project.distribution.files
    return any(_JAX_PLUGIN_FILE.search(path) for path in files if "/jax_" in path)


def release_of(version: str) -> str:
    """The numbers that a version starts with. jaxlib compares no more of a plug-in's."""
    match = re.match(r"\d+(\.\d+)*", version)
    return match[0] if match else version


def is_paired_by_jax(projects: Projects, plugin: Project, jaxlib: Project) -> bool:
    """Whether one of JAX's extras installs these very releases together, as 0.4.35's do."""
    jax = projects.find("jax")
    extras = [each for each in jax.distribution.metadata.depends if each.extra] if jax else []

    def asks_for(dependency: Dependency, project: Project) -> bool:
        return admits(EcosystemName.PIP, dependency.constraint, project.version)

    pinning = {
        each.extra
        for each in extras
        if each.name == jaxlib.name and each.constraint.startswith("==") and asks_for(each, jaxlib)
    }
    family = plugin.name.rpartition("-")[0]  # The PJRT half comes through the other's own pin.
    return any(
        each.extra in pinning and each.name.startswith(f"{family}-") and asks_for(each, plugin)
        for each in extras
        if each.constraint
    )


def _generated_code(audit: Audit, project: Project) -> Iterator[UndeclaredLimit]:
    """The limit that most of a sample of files agree on. A stray one may never be imported."""
    paths = [path for path in project.distribution.files if path.endswith("_pb2.py")]
    sample = paths[:: max(1, len(paths) // _GENERATED_FILES_READ)]
    limits = {
        path: _protobuf_limit(audit, audit.prefix.text(audit.prefix.place(audit.package, path)))
        for path in sample
    }
    for limit, _ in Counter(limits.values()).most_common(1):
        if limit:
            constraint, reason = limit
            yield UndeclaredLimit(
                name="protobuf",
                constraint=constraint,
                cause="generated-code",
                reason=reason,
                path=next(path for path in sample if limits[path] == limit),
            )


def _protobuf_limit(audit: Audit, text: str | None) -> tuple[str, str] | None:
    variables, text = audit.conditions.variables, text or ""
    if checked := _VERSION_CHECK.search(text):
        if variables.get("TEMPORARILY_DISABLE_PROTOBUF_VERSION_CHECK", "").lower() == "true":
            return None
        version = ".".join(checked.groups())
        return f">={version}", f"has code that was generated for protobuf {version} or newer"
    if "import builder as _builder" in text:
        return ">=3.20", "has code that was generated for protobuf 3.20 or newer"
    builds_descriptors = "_descriptor.FieldDescriptor(" in text and "AddSerializedFile" not in text
    if builds_descriptors and variables.get("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION") != "python":
        return "<3.21", "has code from a protoc before 3.19, which protobuf 4 and later refuse"
    return None


def _numpy_abi(audit: Audit, project: Project) -> Iterator[UndeclaredLimit]:
    """An extension holds the name of the module from which it takes NumPy's C API.

    One that works with NumPy 2 holds both names, and settles it. So the smallest are read first.
    """
    package, old = audit.package, []
    importers = [
        path
        for path in project.distribution.files
        if path in package.binaries
        and "PyImport_ImportModule" in package.binaries[path].dynamic.imported
    ]
    for path in sorted(importers, key=lambda path: package.files[path].size):
        with (
            suppress(OSError),
            open(audit.prefix.place(package, path), "rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            if data.find(_NUMPY_2_MODULE) >= 0:
                return
            old += [path] if data.find(_NUMPY_1_MODULE) >= 0 else []
    if old:
        yield UndeclaredLimit(
            name="numpy",
            constraint="<2",
            cause="numpy-abi",
            reason="was compiled for NumPy 1, and NumPy 2 refuses such code",
            path=old[0],
        )
