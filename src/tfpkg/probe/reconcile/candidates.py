"""Which of the target's binaries --load tries, and why it leaves out others."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.core.findings import Skip
from tfpkg.core.text import some
from tfpkg.model.binary import Role
from tfpkg.probe.interpreter import Interpreter
from tfpkg.probe.model import Candidate
from tfpkg.probe.reconcile.findings import LOAD_FAILED
from tfpkg.xla.builds import is_part_of_jax


def choose(audit: Audit, interpreter: Interpreter) -> Iterator[Candidate | Skip]:
    left_out: dict[str, list[str]] = defaultdict(list)
    paths = {linked.link.libraries[0].location: linked.path for linked in audit.binaries}
    for linked in audit.binaries:
        is_own = _is_frameworks(audit, linked)
        is_library = _is_for_framework(audit, linked, is_own)
        is_extension = linked.role is Role.EXTENSION
        if linked.binary.machine != interpreter.machine and (is_library or is_extension):
            reason = f"built for {linked.binary.machine}, and this is {interpreter.machine}"
            left_out[f"{reason}; only such a machine can load it"].append(linked.path)
            continue
        if is_library and interpreter.framework is not audit.framework:
            left_out[f"there is no {audit.framework.title} to load it into"].append(linked.path)
            continue
        if is_extension and not _fits_python(audit, linked, interpreter):
            reason = "built for another Python than {}.{}".format(*interpreter.version)
            left_out[f"{reason}; pass the right one with --python"].append(linked.path)
            is_extension = False
        if is_library or is_extension:
            libraries = linked.link.libraries
            yield Candidate(
                path=linked.path,
                is_library=is_library,
                is_extension=is_extension,
                entry_points=audit.framework.entry_points(linked.binary),
                is_frameworks=is_own or is_part_of_jax(linked.link.location),
                owner=audit.owner_of(linked).name,
                is_misfit=_is_misfit(audit, linked),
                needs=tuple(paths[e.location] for e in libraries[:0:-1] if e.location in paths),
                other_frameworks=_other_frameworks(audit, linked),
            )
    for reason, files in left_out.items():
        yield LOAD_FAILED.skip(f"{some(map(posixpath.basename, files))}: {reason}")


def must_register(audit: Audit, linked: LinkedBinary) -> bool:
    """Whether registering ops is all that the binary is there for. A helper may only offer to."""
    is_root = linked.link.libraries[0].location not in audit.needed
    return linked.role is Role.OP_LIBRARY and is_root and not _is_frameworks(audit, linked)


def _is_misfit(audit: Audit, linked: LinkedBinary) -> bool:
    """A binary that doesn't link the framework may count on its package to make that global."""
    framework = audit.framework
    is_linked = any(map(framework.owns_library, linked.binary.dynamic.needed))
    return is_linked and any(framework.owns_symbol(each.name) for each in linked.link.undefined)


def _other_frameworks(audit: Audit, linked: LinkedBinary) -> tuple[str, ...]:
    names = [each.name for each in linked.runtime.conditions.also_imported if each.entry]
    frameworks = audit.registry.frameworks
    return tuple(each.module for each in frameworks if any(map(each.owns_part, names)))


def _is_frameworks(audit: Audit, linked: LinkedBinary) -> bool:
    installation = audit.installation
    if installation is None or installation.entry is None:
        return False
    return linked.link.location.startswith(f"{installation.folder}/")


def _is_for_framework(audit: Audit, linked: LinkedBinary, is_own: bool) -> bool:
    """Whether a user would ask the framework to load this binary."""
    if linked.role in (Role.OP_LIBRARY, Role.PLUGIN):
        return True
    if is_own or linked.role is Role.EXECUTABLE:
        return False
    if linked.role is Role.EXTENSION:  # It may hold ops too, so ask for its role without its name.
        return audit.framework.role_of("", linked.binary) is Role.OP_LIBRARY
    dynamic = linked.binary.dynamic
    if audit.framework.owns_library(dynamic.soname or ""):
        return False
    if audit.package.is_bare_library:
        return True
    # A library that links the framework, and that no other binary needs, is meant to be loaded.
    return (
        any(map(audit.framework.owns_library, dynamic.needed))
        and linked.link.libraries[0].location not in audit.needed
        and linked.link.location.startswith(f"{audit.prefix.site_packages}/")
    )


def _fits_python(audit: Audit, linked: LinkedBinary, interpreter: Interpreter) -> bool:
    _, dot, rest = posixpath.basename(linked.path).partition(".")
    suffix = dot + rest
    if suffix != ".so":
        return suffix in interpreter.extension_suffixes
    # Bazel leaves the Python tag out of a module's name, so go by the package's metadata.
    is_installed = audit.package.installed
    built_for = audit.package.metadata.python
    return is_installed or built_for in (None, "{}.{}".format(*interpreter.version))
