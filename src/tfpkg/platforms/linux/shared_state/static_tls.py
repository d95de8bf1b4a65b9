"""Reports libraries that need more static thread-local storage (TLS) than glibc keeps spare.

Only what is certain to be taken is counted, so the real need can only be greater.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

from tfpkg.auditing.base import Audit, Check
from tfpkg.core.findings import Finding, Result, Rule, Severity
from tfpkg.core.text import some
from tfpkg.model.binary import Binary, Role, ThreadLocals
from tfpkg.platforms.linux.shared_state.scopes import Load, MappedLibrary, loads

_REBUILD = (
    "Build {} without the initial-exec TLS model, which -ftls-model or an attribute asks for."
)

STATIC_TLS = Rule(
    "static-tls",
    Severity.ERROR,
    "the libraries need more static TLS than glibc has left",
    remedy=_REBUILD.format("the library"),
    explanation="A library that uses the initial-exec model must have all its thread-local "
    "variables in an area whose size is fixed when the process starts. glibc keeps 1,664 bytes of "
    "that spare for all the libraries that are loaded later. Once they are used up, dlopen fails "
    "with `cannot allocate memory in static TLS block`. A user can make room with "
    "glibc.rtld.optional_static_tls in GLIBC_TUNABLES, or put the library in LD_PRELOAD.",
    subjects_are_evidence=True,
    stops_loading=True,
)

_SURPLUS = 1664
_MARGIN = 128
"""glibc rounds the area up to a multiple of 64 bytes. The margin is twice what that can add."""
_ALIGNMENT = 64
"""The area is aligned to this at most, unless a library of the process's start asks for more."""
_TUNABLE = "glibc.rtld.optional_static_tls"
_TUNABLE_DEFAULT = 512
_TUNABLE_VALUE = re.compile(rf"{re.escape(_TUNABLE)}=(0x[0-9a-fA-F]{{1,15}}|[1-9]\d{{0,17}}|0)")
_OPENED_ROLES = (Role.OP_LIBRARY, Role.PLUGIN, Role.EXTENSION)

_Blocks = dict[str, ThreadLocals]
"""The static blocks of a process, by their libraries' locations."""


class _Budget:
    """The spare static TLS of a Python process, under the caller's variables."""

    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        values = _TUNABLE_VALUE.findall(audit.conditions.variables.get("GLIBC_TUNABLES", ""))
        self.optional = int(values[-1], 0) if values else _TUNABLE_DEFAULT
        self.spare = _SURPLUS - _TUNABLE_DEFAULT + self.optional

    def blocks(self, members: Iterable[MappedLibrary]) -> _Blocks:
        """The blocks that these libraries make static, other than those of the process's start."""
        return {
            location: binary.thread_locals
            for member in members
            for location, binary in _made_static(member)
            if binary.thread_locals
            and binary.dynamic.soname != "libc.so.6"
            and location not in self._present_at_start
        }

    def overaligned(self, blocks: _Blocks) -> str | None:
        """The location of a block that asks for more alignment than the area has."""
        for location, block in blocks.items():
            if block.align > _ALIGNMENT:
                at_start = (binary.thread_locals for binary in self._present_at_start.values())
                if all(block.align > each.align for each in at_start if each):
                    return location
        return None

    @cached_property
    def _present_at_start(self) -> dict[str, Binary]:
        """Python's own libraries and those in LD_PRELOAD, for which glibc makes room."""
        audit, prefix = self._audit, self._audit.prefix
        python = prefix.resolve(f"{prefix.root}/bin/python") or ""
        roots: list[str | None] = [python]
        for entry in audit.conditions.variables.get("LD_PRELOAD", "").replace(":", " ").split():
            is_path = "/" in entry
            roots.append(entry if is_path else audit.linker.open_by_name(entry, python).found)
        return {
            library.location: library.binary
            for root in roots
            if root and (binary := prefix.binary(root))
            for library in audit.linker.link(root, binary).libraries
            if library.binary
        }


def check(audit: Audit) -> Iterator[Result]:
    budget = _Budget(audit)
    together: _Blocks = {}
    last: Load | None = None
    for load in _opened(audit):
        own = budget.blocks(load.fresh)
        earlier = budget.blocks(load.earlier) if own else {}
        if own.keys() <= earlier.keys():
            continue
        if location := budget.overaligned(own):
            yield _misaligned(load, location, own[location])
        elif _size(earlier | own) > budget.spare:
            certain = earlier | own if load.needs_framework else own
            is_sure = load.linked.role in _OPENED_ROLES and _size(certain) > budget.spare + _MARGIN
            effect = "it can't be loaded" if is_sure else "it may fail to load"
            finding = _exhausted(audit, budget, load, earlier | own, effect)
            yield finding if is_sure else replace(finding, severity=Severity.WARNING)
        elif last is None:
            # Builds of one library for several versions or devices are never loaded together.
            names = set(map(_name, together))
            together |= {at: b for at, b in (earlier | own).items() if _name(at) not in names}
            last = load if _size(together) > budget.spare + _MARGIN else None
    if last:
        finding = _exhausted(audit, budget, last, together, "one process can't load all of these")
        yield replace(finding, severity=Severity.WARNING, causes=("together",))


def _opened(audit: Audit) -> Iterator[Load]:
    """The loads that are made with dlopen, or likely to be.

    A plain library outside site-packages may be meant for programs, which make room for it. One
    that defines malloc is meant for LD_PRELOAD.
    """
    for load in loads(audit, attrgetter("thread_locals")):
        linked = load.linked
        if linked.role in _OPENED_ROLES or (
            linked.role is Role.LIBRARY
            and linked.link.location.startswith(f"{audit.prefix.site_packages}/")
            and linked.link.libraries[0].location not in audit.needed
            and not linked.binary.dynamic.defines("malloc")
        ):
            yield load


def _made_static(member: MappedLibrary) -> Iterator[tuple[str, Binary]]:
    thread_locals = member.binary.thread_locals
    if thread_locals and thread_locals.is_static:
        yield member.location, member.binary
    for symbol in thread_locals.static_symbols if thread_locals else ():
        if (definer := member.definer(symbol)) and definer.binary:
            yield definer.location, definer.binary


def _size(blocks: Mapping[str, ThreadLocals]) -> int:
    return sum(block.size for block in blocks.values())


def _name(location: str) -> str:
    return posixpath.basename(location)


def _misaligned(load: Load, location: str, block: ThreadLocals) -> Finding:
    whose = "" if location == load.fresh[0].location else f" (for {_name(location)})"
    return STATIC_TLS.at(
        load.linked.path,
        f"needs static TLS that is aligned to {block.align:,} bytes{whose}, and glibc's is aligned "
        f"to {_ALIGNMENT} at most: it can't be loaded once Python has started",
        causes=("alignment",),
        subjects=(_name(location),),
        remedy=_REBUILD.format(_name(location)),
        severity=Severity.ERROR if load.linked.role in _OPENED_ROLES else Severity.WARNING,
    )


def _exhausted(audit: Audit, budget: _Budget, load: Load, blocks: _Blocks, effect: str) -> Finding:
    largest_first = sorted(blocks, key=lambda location: -blocks[location].size)
    names, size = list(map(_name, largest_first)), _size(blocks)
    is_alone = largest_first == [load.fresh[0].location]
    whose = "" if is_alone else f" (for {some(names)})"
    remedy = _REBUILD.format(names[0])
    if audit.package.installed:
        # With the default left on top, other packages' libraries have as much room as usual.
        setting = f"GLIBC_TUNABLES={_TUNABLE}={max(budget.optional, _TUNABLE_DEFAULT) + size}"
        remedy = f"Start Python with {setting} (glibc 2.32 or later). For the packager: {remedy}"
    sizes = [f"{_name(location)}: {blocks[location].size:,} bytes" for location in largest_first]
    return STATIC_TLS.at(
        load.linked.path,
        f"needs {size:,} bytes of static TLS{whose}, and glibc keeps {budget.spare:,} spare: "
        + effect,
        subjects=names,
        details=() if is_alone else sizes,
        remedy=remedy,
    )


def _has_static_blocks(audit: Audit) -> bool:
    budget = _Budget(audit)
    return any(budget.blocks(load.fresh) for load in _opened(audit))


CHECK = Check(
    rules=(STATIC_TLS,), run=check, material={STATIC_TLS: _has_static_blocks}, platforms=("linux",)
)
