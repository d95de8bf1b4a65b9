"""glibc's checks of a mapped library: its needed versions, then its symbols."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from tfpkg.model.binary import Dynamic, Imports
from tfpkg.model.link import Faults, Loaded, Missing, MissingVersion, Undefined, Unknowns
from tfpkg.platforms.linux.loader.system import is_python_symbol, system_definitions

_SOUND = Faults()


def bind_all(
    libraries: Iterable[Loaded], scope: Sequence[Loaded], unknowns: Unknowns, *, in_python: bool
) -> None:
    """Checks each library's needs, versions and symbols, and sets its faults.

    `scope` is in the order of look-up: the global scope, then the library that the process asked
    for and all that it needs.
    """
    absent = [need for member in scope for need in member.absent]
    for library in libraries:
        library.faults = _bind(library, scope, absent, unknowns, in_python)


def _bind(
    library: Loaded,
    scope: Sequence[Loaded],
    absent: Sequence[Missing],
    unknowns: Unknowns,
    in_python: bool,
) -> Faults:
    assert library.binary is not None
    dynamic = library.binary.dynamic
    if not (library.absent or dynamic.imports or dynamic.version_needs):
        return _SOUND
    if missing := tuple(need for need in library.absent if not unknowns.may_supply(need)):
        return Faults(missing=missing)
    absent_names = {need.name for need in absent}
    versions = tuple(_missing_versions(library, dynamic, scope))
    settled = {fault.version for fault in versions}
    undefined: list[Undefined] = []
    unknown: list[Undefined] = []
    for group in dynamic.imports:
        if group.version in settled or group.library in absent_names:
            continue
        names = [
            n for n in _unbound(group, library, scope) if not (in_python and is_python_symbol(n))
        ]
        possible = unknowns.may_define(absent, names) if absent and names else set()
        for name in names:
            is_open = name in possible or (in_python and unknowns.may_be_global(name))
            (unknown if is_open else undefined).append(
                Undefined(name, group.version, library.location)
            )
    return Faults(
        undefined=tuple(undefined),
        versions=versions,
        unknown_libraries=tuple(library.absent),
        unknown_symbols=tuple(unknown),
    )


def symbols_of_version(dynamic: Dynamic, library: str, version: str) -> tuple[str, ...]:
    groups = (g for g in dynamic.imports if (g.library, g.version) == (library, version))
    return tuple(name for group in groups for name in group.names)


def _missing_versions(
    library: Loaded, dynamic: Dynamic, scope: Sequence[Loaded]
) -> Iterator[MissingVersion]:
    for need in dynamic.version_needs:
        provider = library.needs.get(need.library)
        if need.weak or provider is None or provider.binary is None:
            continue
        offered = provider.binary.dynamic
        symbols = symbols_of_version(dynamic, need.library, need.version)
        if offered.version_definitions:
            fails = need.version not in offered.version_definitions
        else:
            # A library that defines no versions is accepted. But if it needs none either, it has no
            # version table, and glibc fails an assertion on finding a versioned symbol there.
            fails = not offered.version_needs and any(
                _definer(symbol, need.version, scope) is provider for symbol in symbols
            )
        if fails:
            yield MissingVersion(need.version, provider.location, library.location, symbols)


def _definer(symbol: str, version: str, scope: Sequence[Loaded]) -> Loaded | None:
    for member in scope:
        exports = member.binary.dynamic.exports_matching(version) if member.binary else ()
        if any(symbol in names for names in exports):
            return member
    return None


def _unbound(group: Imports, library: Loaded, scope: Sequence[Loaded]) -> list[str]:
    provider = library.needs.get(group.library)
    if provider and provider.binary is None:
        return []  # The symbol-version rule checks a system library's versions instead.
    wanted = set(group.names)
    # Any definition will do, and a library's own needs are the likeliest to have one.
    for member in chain([provider] if provider else [], library.needs.values(), scope):
        if not wanted:
            return []
        if member.binary and not (group.is_copied and member is library):
            for names in member.binary.dynamic.exports_matching(group.version):
                wanted -= names.among(wanted)
    for member in () if group.version else scope:
        if member.binary is None:
            wanted -= system_definitions(member.name, wanted)
    return [name for name in group.names if name in wanted]
