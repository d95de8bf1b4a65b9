"""Fingerprints of what libraries offer, by which two builds are known to get the same verdicts."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tfpkg.auditing.base import Registry
from tfpkg.core.record import plain_record
from tfpkg.cxx.compiler_abi import compiler_of
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.model.binary import Binary, is_named_as_library
from tfpkg.model.build_path import PathScan
from tfpkg.model.gpu import DRIVER_LIBRARIES
from tfpkg.model.package import Package
from tfpkg.sources.needs import sought_libraries

_PYTHON_FOLDER = re.compile(r"python\d\.\d+t?")


@plain_record
class OfferedLibrary:
    digest: str
    needed: tuple[str, ...]


@plain_record
class AbiOutline:
    """What a package offers to others' libraries, in a few kilobytes."""

    libraries: dict[str, tuple[OfferedLibrary, ...]]
    """By the name that a library is asked for. Several folders may have one of that name."""
    loading: str = ""
    """For a framework, how importing it loads its libraries."""


@plain_record
class Abi:
    digest: str
    is_complete: bool
    """Whether every library that is needed, at any depth, is there or comes with the system."""
    serves_package: bool
    """Like `is_complete`, but without what only a framework's own libraries need."""


def outline_abi(registry: Registry, package: Package) -> AbiOutline:
    prefix = Prefix([package], lambda path: None)
    is_framework = registry.is_framework_part(package.metadata.name)
    digests = {id(b): _digest_of(b, is_framework) for b in package.binaries.values()}
    libraries: dict[str, tuple[OfferedLibrary, ...]] = {}
    for path, file in sorted(package.files.items()):
        if path not in package.binaries and not is_named_as_library(path):
            continue
        location = prefix.place(package, path)
        folder, name = posixpath.split(location)
        if binary := prefix.binary(location):
            names = {name, binary.dynamic.soname or name}
            contents, needed = digests[id(binary)], sought_libraries(registry, binary)
        else:  # It is damaged, or a link into another package.
            names, contents = {name}, file.link or ""
            needed = (posixpath.basename(contents),) if contents else ()
        offered = OfferedLibrary(fingerprint(_PYTHON_FOLDER.sub("", folder), contents), needed)
        for each in names:
            libraries[each] = tuple(dict.fromkeys((*libraries.get(each, ()), offered)))
    found = filter(None, (framework.find(prefix) for framework in registry.frameworks))
    return AbiOutline(libraries, " ".join(f"{bool(i.entry)} {i.loads_globally}" for i in found))


def abi_offered(registry: Registry, outlines: Sequence[AbiOutline], needed: Iterable[str]) -> Abi:
    """The ABI that a package meets: the framework's libraries, those `needed`, and their needs."""
    needed = list(needed)
    offered = (name for each in outlines for name in each.libraries)
    reached = _reached(outlines, [*filter(registry.is_framework_library, offered), *needed])
    own = _reached(outlines, needed, registry.is_framework_library)
    lacking = {name for name in reached if not (reached[name] or _needs_no_package(registry, name))}
    return Abi(
        fingerprint(sorted(reached.items()), sorted({each.loading for each in outlines} - {""})),
        is_complete=not lacking,
        serves_package=lacking.isdisjoint(own),
    )


def _reached(
    outlines: Sequence[AbiOutline],
    names: Iterable[str],
    is_last: Callable[[str], bool] = lambda name: False,
) -> dict[str, list[str]]:
    """The digests of the named libraries and of what they need. An absent one has none."""
    pending, reached = list(names), dict[str, list[str]]()
    while pending:
        name = posixpath.basename(pending.pop())
        if name not in reached:
            offered = [library for each in outlines for library in each.libraries.get(name, ())]
            reached[name] = sorted(library.digest for library in offered)
            pending += [need for library in offered for need in library.needed if not is_last(name)]
    return reached


def fingerprint(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


def _digest_of(binary: Binary, is_framework: bool) -> str:
    slices = filter(None, map(binary.for_machine, sorted(binary.machines)))
    return fingerprint([_linking_facts(each, is_framework) for each in slices])


def _linking_facts(binary: Binary, is_framework: bool) -> object:
    """All that linking looks at. A framework is assumed to load, so its imports don't count."""
    dynamic, macho = binary.dynamic, binary.macho
    exports = {version: sorted(names) for version, names in dynamic.exports.items()}
    rest = replace(dynamic, exports={}, imports=() if is_framework else dynamic.imports)
    if macho:
        own = replace(macho.slices[0], signature=None, minos=())
        macho = replace(macho, slices=(replace(own, ordinals=()) if is_framework else own,))
    stripped = replace(binary, compilers=(), paths=PathScan(), fatbins=(), strings=())
    stripped = replace(stripped, dynamic=rest, macho=macho, other_slices={})
    compiler = compiler_of(binary)
    return stripped, sorted(exports.items()), compiler and compiler.before_gcc_5


def _needs_no_package(registry: Registry, name: str) -> bool:
    """If the framework lacks one of its own libraries, no other package will have it."""
    if name in DRIVER_LIBRARIES or registry.is_framework_library(name):
        return True
    return registry.comes_with_system(name)
