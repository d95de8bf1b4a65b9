"""Reports a .proto file that two libraries register with one protobuf, which then aborts."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter

from tfpkg.auditing.base import Audit, Check, how_to_supply
from tfpkg.core.findings import Finding, Rank, Result, Rule, Severity
from tfpkg.core.record import plain_record
from tfpkg.core.text import count, some
from tfpkg.model.binary import Role, stem
from tfpkg.platforms.linux.shared_state.scopes import Load, MappedLibrary, loads

PROTO_DUPLICATE = Rule(
    "proto-duplicate",
    Severity.ERROR,
    "two libraries register one .proto file with the same libprotobuf",
    remedy="Link each .proto file's generated code (its .pb.cc) into one shared library only, and "
    "have the others link that library.",
    explanation="The code that protoc generates registers its .proto file as soon as it is "
    "loaded. If a second library registers a file of the same name, protobuf prints `File already "
    "exists in database` and aborts the process. This often appears when a build changes from a "
    "private, static protobuf to a shared one.",
    subjects_are_evidence=True,
    rank=Rank.ROOT_CAUSE,
    stops_loading=True,
)

_LIBPROTOBUF = re.compile(r"libprotobuf\.so[.\d]*")

_Registration = tuple[str, str]
"""A protobuf, by its library's location or soname, and the name of a .proto file."""


@plain_record
class _Clash:
    file: str
    first: MappedLibrary
    second: MappedLibrary


def check(audit: Audit) -> Iterator[Result]:
    registrations = cache(_registrations)
    sound: list[Load] = []
    for load in loads(audit, attrgetter("protos")):
        if not any(member.binary.protos for member in load.fresh):
            continue
        holders = {each: member for member in load.earlier for each in registrations(member)}
        clashes = [
            _Clash(each[1], holders[each], member)
            for member in reversed(load.fresh)  # A library is initialized after its needs.
            for each in registrations(member)
            if holders.setdefault(each, member) is not member
        ]
        if clashes:
            yield _aborts(audit, load, clashes)
        else:
            sound.append(load)
    yield from _between_binaries(audit, sound)
    yield from _unchecked(audit, sound)


def _registrations(member: MappedLibrary) -> list[_Registration]:
    """Leaves out a file whose table is bound to another library's, since a table is used once."""
    protos, protobuf = member.binary.protos, _protobuf_of(member)
    if protos is None or protobuf is None:
        return []
    definers = {file: member.definer(table) for file, table in protos.tables.items()}
    shared = {file for file, at in definers.items() if at and at.location != member.location}
    return [(protobuf, file) for file in protos.files if file not in shared]


def _protobuf_of(member: MappedLibrary) -> str | None:
    protos = member.binary.protos
    if protos is None or protos.registrar is None:
        return member.location
    if definer := member.definer(protos.registrar):
        return definer.location
    # A process holds one library of a soname, so that tells even if the library wasn't given.
    absent = (need.name for library in member.scope for need in library.absent)
    return next(filter(_LIBPROTOBUF.fullmatch, absent), None)


def _aborts(audit: Audit, load: Load, clashes: Sequence[_Clash]) -> Finding:
    linked, title, installation = load.linked, audit.framework.title, audit.installation
    needed = {library.location for library in linked.link.libraries}
    is_certain = any(clash.first.location in needed for clash in clashes)
    if installation and linked.role is Role.OP_LIBRARY and installation.holds(linked.link.location):
        # TensorFlow ships some op libraries whose ops it also has built in.
        effect = f"protobuf aborts if it is loaded, which {title} may never do"
        return _finding(audit, load, clashes, effect, Severity.WARNING)
    if is_certain or (load.needs_framework and linked.role is not Role.LIBRARY):
        return _finding(audit, load, clashes, "protobuf aborts when it is loaded")
    # A plain library may be meant for other programs than Python.
    severity = Severity.WARNING if linked.role is Role.LIBRARY else Severity.ERROR
    effect = f"protobuf aborts when it is loaded into a Python that imports {title}"
    return _finding(audit, load, clashes, effect, severity)


def _between_binaries(audit: Audit, sound: Sequence[Load]) -> Iterator[Finding]:
    """Binaries that each load by themselves may be alternatives, so a clash is only a warning."""
    holders: dict[_Registration, MappedLibrary] = {}
    reported: set[str] = set()
    for load in sound:
        root = load.fresh[0]
        is_helper = root.location in audit.needed or audit.framework.owns_library(root.name)
        if is_helper or root.binary.is_executable:
            continue
        clashes = [
            _Clash(each[1], holders[each], member)
            for member in load.fresh
            if member.location not in reported
            for each in _registrations(member)
            # Builds of one library for several versions or devices are never loaded together.
            if stem(holders.setdefault(each, member).name) != stem(member.name)
        ]
        if clashes:
            reported.update(clash.second.location for clash in clashes)
            effect = "protobuf aborts if one process loads both"
            finding = _finding(audit, load, clashes, effect, Severity.WARNING)
            yield replace(finding, causes=("together",))


def _finding(
    audit: Audit,
    load: Load,
    clashes: Sequence[_Clash],
    effect: str,
    severity: Severity = Severity.ERROR,
) -> Finding:
    files = sorted({clash.file for clash in clashes})
    by_pair: dict[tuple[str, str], list[str]] = defaultdict(list)
    for clash in clashes:
        by_pair[clash.second.name, clash.first.name].append(clash.file)
    helpers = [clash.second.name for clash in clashes if clash.second is not load.fresh[0]]
    through = f" (through {some(helpers)})" if len(helpers) == len(clashes) else ""
    what = files[0] if len(files) == 1 else count(len(files), ".proto file")
    rivals = some(clash.first.name for clash in clashes)
    verb = "do" if len({clash.first.name for clash in clashes}) > 1 else "does"
    remedy = PROTO_DUPLICATE.remedy
    if audit.package.installed:
        owner = audit.owner_of(load.linked).name or "its package"
        remedy = (
            f"Avoid loading it, or install another build of {owner}. For its packager: {remedy}"
        )
    return PROTO_DUPLICATE.at(
        load.linked.path,
        f"registers {what}{through}, as {rivals} also {verb}: {effect}",
        subjects=files,
        details=[f"{one} and {other}: {some(names, 2)}" for (one, other), names in by_pair.items()],
        remedy=remedy,
        severity=severity,
    )


def _unchecked(audit: Audit, sound: Sequence[Load]) -> Iterator[Result]:
    """A library that wasn't given may hold the same files, if it can reach the same protobuf."""
    names = [
        posixpath.basename(load.linked.path)
        for load in sound
        if load.linked.binary.protos
        and _protobuf_of(load.fresh[0]) != load.fresh[0].location
        and any(
            audit.framework.owns_library(need.name)
            for member in (*load.earlier[:1], load.fresh[0])
            for library in member.scope
            for need in library.absent
        )
    ]
    if names:
        yield PROTO_DUPLICATE.skip(
            f"the .proto files of {some(names)} weren't compared with {audit.framework.title}'s; "
            f"{how_to_supply(audit)}"
        )


def _has_own_files(audit: Audit) -> bool:
    return any(m.binary.protos for load in loads(audit, attrgetter("protos")) for m in load.fresh)


CHECK = Check(
    rules=(PROTO_DUPLICATE,),
    run=check,
    material={PROTO_DUPLICATE: _has_own_files},
    platforms=("linux",),
)
