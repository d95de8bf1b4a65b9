"""The facts of a build that those who link to it depend on, and which of them changed."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from tfpkg.auditing.base import Audit
from tfpkg.auditing.diff.exports import with_needs
from tfpkg.cuda.fatbin import describe_targets
from tfpkg.cxx.abi import PROTOBUF_HEADER, abseil_release, string_abi
from tfpkg.cxx.compiler_abi import compiler_of
from tfpkg.model.binary import Binary, Role, stem
from tfpkg.platforms.base import Platform

_PROTOBUF_VERSION = re.compile(r"#define GOOGLE_PROTOBUF_VERSION (\d{1,3})(\d{3})(\d{3})\b")
_CLANG = re.compile(r"clang version (\d{1,3}\.\d{1,3})")
_RUNTIMES = {"glibc": "GLIBC", "libstdc++": "GLIBCXX", "macos": "macOS"}
_LIBRARY_VERSION = re.compile(r"\d+(\.\d+)*")


@dataclass(frozen=True)
class AbiChange:
    what: str
    old: str | None
    new: str | None
    """Either is None if that build has no such thing, or shows no sign of it."""


class Surface:
    """What one build offers to those who link to it, and what it asks of their machines."""

    def __init__(self, audit: Audit, platform: Platform, machine: str) -> None:
        """Of a fat file or a package for several systems, only what runs on this one counts."""
        self._audit, self._platform = audit, platform
        own = (each for each in audit.binaries if each.binary.platform == platform.name)
        sliced = ((each, each.binary.for_machine(machine)) for each in own)
        self._binaries = [replace(each, binary=binary) for each, binary in sliced if binary]

    @cached_property
    def libraries(self) -> dict[str, Binary]:
        """The libraries that others link to, by the name that they would ask for.

        A Python module or an op library counts only if one of those needs it, or there are none.
        """
        audit = self._audit
        shared = [each for each in self._binaries if not each.binary.is_executable]
        installations = filter(None, (part.installation for part in audit.parts))
        own = {location for each in installations for location in each.libraries}
        linked = [each for each in shared if each.link.location in own]
        # An environment holds much else, to which the framework's users don't link.
        if not (linked and audit.package.installed):
            linked += [each for each in shared if each.role is Role.LIBRARY]
        named = {_link_name(each.path, each.binary): each.binary for each in reversed(shared)}
        chosen = [_link_name(each.path, each.binary) for each in linked] or [*named]
        return with_needs(chosen, named)

    @cached_property
    def needed(self) -> list[str]:
        """The libraries that must come from elsewhere."""
        wanted = {name for library in self.libraries.values() for name in library.dynamic.needed}
        return sorted(wanted - self.libraries.keys())

    def facts(self) -> dict[str, str | None]:
        abseil = _first(map(abseil_release, self._names()))
        strings = [abi for abi in map(string_abi, self._names()) if abi is not None]
        fatbins = (fatbin for each in self._binaries for fatbin in each.binary.fatbins)
        return {
            "abseil": "no LTS namespace" if abseil == "" else abseil,
            "protobuf": self._protobuf(),
            "string-abi": str(max(strings)) if strings else None,
            "compiler": _first(map(_compiler, self.libraries.values())),
            **{what: self._floor(family) for what, family in _RUNTIMES.items()},
            "gpu-targets": describe_targets(fatbins) or None,
            "machines": ", ".join(
                sorted({m for each in self._binaries for m in each.binary.machines})
            ),
        }

    @cached_property
    def install_names(self) -> dict[str, str | None]:
        """dyld goes by a library's whole install name, and not by the end that `libraries` has."""
        machos = {name: each.macho for name, each in self.libraries.items() if each.macho}
        return {name: macho.slices[0].install_name for name, macho in machos.items()}

    def _names(self) -> Iterator[str]:
        dynamics = [library.dynamic for library in self.libraries.values()]
        yield from (names.text() for dynamic in dynamics for names in dynamic.exports.values())
        yield from ("\0".join(group.names) for dynamic in dynamics for group in dynamic.imports)

    def _protobuf(self) -> str | None:
        for name in (*self.needed, *self.libraries):
            if stem(name) == "libprotobuf":
                version = _LIBRARY_VERSION.search(name)
                return version[0] if version else None
        for path, text in self._audit.package.texts.items():
            if re.search(PROTOBUF_HEADER, path) and (version := _PROTOBUF_VERSION.search(text)):
                return ".".join(str(int(part)) for part in version.groups())
        return None

    def _floor(self, family: str) -> str | None:
        names = (name for b in self._binaries for name in self._platform.system_versions(b.binary))
        numbers = [match[1] for name in names if (match := re.fullmatch(f"{family}[_ ](.+)", name))]
        return max(numbers, key=lambda number: list(map(int, number.split("."))), default=None)


def changes_between(old: Surface, new: Surface) -> Iterator[AbiChange]:
    after = new.facts()
    for what, before in old.facts().items():
        if before != after[what]:
            yield AbiChange(what, before, after[what])
    yield from _renamed("soname", old.libraries, new.libraries)
    for name in sorted(old.install_names.keys() & new.install_names.keys()):
        if old.install_names[name] != new.install_names[name]:
            yield AbiChange("install-name", old.install_names[name], new.install_names[name])
    yield from _renamed("needed", old.needed, new.needed)


def _renamed(what: str, old: Iterable[str], new: Iterable[str]) -> Iterator[AbiChange]:
    """Pairs each name that went with the one that came for the same library, if one did."""
    gone, come = sorted({*old} - {*new}), sorted({*new} - {*old})
    for name in gone:
        successor = next((other for other in come if stem(other) == stem(name)), None)
        come = [other for other in come if other != successor]
        yield AbiChange(what, name, successor)
    yield from (AbiChange(what, None, name) for name in come)


def _link_name(path: str, binary: Binary) -> str:
    return binary.dynamic.soname or posixpath.basename(path)


def _compiler(binary: Binary) -> str | None:
    """clang goes first, since its binaries also name the gcc that built the C runtime."""
    compiler = compiler_of(binary)
    clang = _CLANG.search("\n".join(binary.compilers))
    if clang and not (compiler and compiler.before_gcc_5):
        return f"clang {clang[1]}"
    return compiler.label if compiler else None


def _first(values: Iterable[str | None]) -> str | None:
    return next((value for value in values if value is not None), None)
