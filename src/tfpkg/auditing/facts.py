"""What `tfpkg inspect` tells of each binary: its libraries, its ABI and its GPU code."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.auditing.compat import framework_users
from tfpkg.core.record import plain_record
from tfpkg.cuda.fatbin import describe_targets
from tfpkg.cxx.abi import abseil_release, string_abi
from tfpkg.cxx.compiler_abi import compiler_of
from tfpkg.frameworks.base import Framework
from tfpkg.model.binary import Binary
from tfpkg.model.link import Loaded
from tfpkg.model.macho import Slice
from tfpkg.model.package import Package

_MAX_DEPTH = 32


@plain_record
class Need:
    name: str
    found: str | None
    """Where it was found, "system" for one that comes with the system, or None."""
    needs: tuple[Need, ...] = ()
    """The library's own needs. They are listed only where it first appears in the tree."""
    is_weak: bool = False
    """Whether it may be absent."""


@plain_record(kw_only=True)
class SliceFacts:
    """The part of a Mach-O file that is for one processor."""

    machine: str
    install_name: str | None
    minos: str | None
    """The oldest macOS that it was built for."""
    sdk: str | None
    signature: str
    """One of "none", "ad-hoc", "certificate" and "invalid"."""


@plain_record(kw_only=True)
class BinaryFacts:
    path: str
    role: str
    platform: str
    machine: str
    framework: str | None
    """The title of the framework that it uses, if it uses one."""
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
    slices: tuple[SliceFacts, ...]
    """Empty unless it is a Mach-O file. The other facts are those of the first."""


@plain_record(kw_only=True)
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
    installed = dict.fromkeys(part.installation.label for part in audit.parts if part.installation)
    users = framework_users(audit.registry, package)
    return PackageFacts(
        name=metadata.name or package.label,
        version=metadata.version,
        form=_form(package),
        platforms=metadata.platforms,
        python=metadata.python,
        depends=tuple(dict.fromkeys(dependency.text for dependency in metadata.depends)),
        framework=" and ".join(installed) or None,
        binaries=tuple(_binary_facts(audit, linked, users) for linked in audit.binaries),
        foreign=package.foreign,
        damaged=package.damaged,
    )


def _binary_facts(
    audit: Audit, linked: LinkedBinary, users: Mapping[Framework, Sequence[str]]
) -> BinaryFacts:
    binary, dynamic = linked.binary, linked.binary.dynamic
    names = "\0".join(
        [*sorted(dynamic.imported), *(each.text() for each in dynamic.exports.values())]
    )
    compiler = compiler_of(binary)
    root = linked.link.libraries[0]
    return BinaryFacts(
        path=linked.path,
        role=linked.role,
        platform=binary.platform,
        machine=binary.machine,
        framework=" and ".join(f.title for f in users if linked.path in users[f]) or None,
        soname=dynamic.soname,
        compiler=compiler.label if compiler else None,
        string_abi=string_abi(names),
        abseil=abseil_release(names) or None,
        symbol_versions=linked.runtime.platform.system_versions(binary),
        gpu_targets=describe_targets(binary.fatbins) or None,
        rpath=dynamic.rpath,
        runpath=dynamic.runpath,
        needs=tuple(_tree(audit, root, {root}, 0)),
        slices=tuple(map(_slice_facts, binary.macho.slices if binary.macho else ())),
    )


def _slice_facts(part: Slice) -> SliceFacts:
    minos, sdk = (".".join(map(str, each)).removesuffix(".0") for each in (part.minos, part.sdk))
    if part.signature is None:
        signature = "none"
    elif not part.signature.is_valid:
        signature = "invalid"
    else:
        signature = "ad-hoc" if part.signature.is_ad_hoc else "certificate"
    return SliceFacts(
        machine=part.machine,
        install_name=part.install_name,
        minos=minos or None,
        sdk=sdk or None,
        signature=signature,
    )


def _tree(audit: Audit, library: Loaded, seen: set[Loaded], depth: int) -> Iterator[Need]:
    for name, is_weak in _named_libraries(library.binary) if library.binary else ():
        need = library.needs.get(name)
        if need is None or not need.location:
            yield Need(name, None if need is None else "system", is_weak=is_weak)
            continue
        is_new = need not in seen and depth < _MAX_DEPTH
        seen.add(need)
        below = tuple(_tree(audit, need, seen, depth + 1)) if is_new else ()
        yield Need(name, audit.prefix.show(need.location), below, is_weak)


def _named_libraries(binary: Binary) -> list[tuple[str, bool]]:
    """The libraries as the binary names them, and whether each may be absent."""
    if binary.macho:
        return [(dylib.install_name, dylib.is_weak) for dylib in binary.macho.slices[0].dylibs]
    return [(name, False) for name in binary.dynamic.needed]


def _form(package: Package) -> str:
    if package.installed:
        return "environment"
    if package.is_jar:
        return "jar"
    return "wheel" if package.is_wheel else package.container
