"""What `tfpkg inspect` tells of each binary: its libraries, its ABI and its GPU code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.cuda.fatbin import describe_targets
from tfpkg.cxx.abi import abseil_release, string_abi
from tfpkg.cxx.compiler_abi import compiler_of
from tfpkg.model.link import Loaded
from tfpkg.model.package import Package

_MAX_DEPTH = 32


@dataclass(frozen=True)
class Need:
    name: str
    found: str | None
    """Where it was found, "system" for one that any Linux has, or None."""
    needs: tuple[Need, ...] = ()
    """The library's own needs. They are listed only where it first appears in the tree."""


@dataclass(frozen=True, kw_only=True)
class BinaryFacts:
    path: str
    role: str
    machine: str
    soname: str | None
    compiler: str | None
    string_abi: int | None
    abseil: str | None
    symbol_versions: tuple[str, ...]
    """The newest version that it needs of each family, such as GLIBC_2.17."""
    gpu_targets: str | None
    rpath: tuple[str, ...] | None
    runpath: tuple[str, ...] | None
    needs: tuple[Need, ...]


@dataclass(frozen=True, kw_only=True)
class PackageFacts:
    name: str
    version: str
    form: str
    platforms: tuple[str, ...]
    python: str | None
    depends: tuple[str, ...]
    framework: str | None
    binaries: tuple[BinaryFacts, ...]
    foreign: dict[str, str]
    damaged: dict[str, str]


def facts_of(audit: Audit) -> PackageFacts:
    package, metadata = audit.package, audit.package.metadata
    return PackageFacts(
        name=metadata.name or package.label,
        version=metadata.version,
        form=_form(package),
        platforms=metadata.platforms,
        python=metadata.python,
        depends=tuple(dict.fromkeys(dependency.text for dependency in metadata.depends)),
        framework=audit.installation.label if audit.installation else None,
        binaries=tuple(_binary_facts(audit, linked) for linked in audit.binaries),
        foreign=package.foreign,
        damaged=package.damaged,
    )


def _binary_facts(audit: Audit, linked: LinkedBinary) -> BinaryFacts:
    binary, dynamic = linked.binary, linked.binary.dynamic
    names = "\0".join(
        [*sorted(dynamic.imported), *(each.text() for each in dynamic.exports.values())]
    )
    compiler = compiler_of(binary)
    root = linked.link.libraries[0]
    return BinaryFacts(
        path=linked.path,
        role=linked.role,
        machine=binary.machine,
        soname=dynamic.soname,
        compiler=compiler.label if compiler else None,
        string_abi=string_abi(names),
        abseil=abseil_release(names) or None,
        symbol_versions=audit.platform.system_versions(binary),
        gpu_targets=describe_targets(binary.fatbins) or None,
        rpath=dynamic.rpath,
        runpath=dynamic.runpath,
        needs=tuple(_tree(audit, root, {root}, 0)),
    )


def _tree(audit: Audit, library: Loaded, seen: set[Loaded], depth: int) -> Iterator[Need]:
    for name in library.binary.dynamic.needed if library.binary else ():
        need = library.needs.get(name)
        if need is None or not need.location:
            yield Need(name, None if need is None else "system")
            continue
        is_new = need not in seen and depth < _MAX_DEPTH
        seen.add(need)
        below = tuple(_tree(audit, need, seen, depth + 1)) if is_new else ()
        yield Need(name, audit.prefix.show(need.location), below)


def _form(package: Package) -> str:
    if package.installed:
        return "environment"
    return "wheel" if package.is_wheel else package.container
