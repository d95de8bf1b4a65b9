"""Binaries that load by themselves, and fail because of the user's LD_LIBRARY_PATH."""

from __future__ import annotations

import posixpath
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfpkg.auditing.base import Audit, Check, LinkedBinary
from tfpkg.core.findings import Finding, Remark, Result
from tfpkg.core.record import plain_record
from tfpkg.core.text import count, some
from tfpkg.cxx.abi import readable
from tfpkg.model.link import Link, Loaded

_VARIABLE = "LD_LIBRARY_PATH"
_HWCAPS = "glibc-hwcaps"
_LACKING = {
    "library-missing": "library",
    "symbol-version": "symbol version",
    "symbol-undefined": "symbol",
}


@plain_record
class _Intruder:
    """A library that the variable puts in place of the one that works."""

    name: str
    location: str
    displaced: str
    folders: tuple[str, ...]
    """The entries of the variable that lead to it."""


@plain_record
class _Failure:
    rule: str
    lacking: tuple[str, ...]
    """The libraries, versions or symbols that aren't found."""
    needed_by: str
    flaw: str | None = None
    """Why the file that was found under the first library's name can't be loaded."""


_Broken = dict[_Intruder, dict[str, _Failure]]
"""The binaries that each intruder breaks, by path."""


def check(audit: Audit) -> Iterator[Result]:
    # Taking a folder out can uncover another bad copy behind it, so go on until the rest works.
    folders = audit.linker.library_path if audit.package.installed else ()
    broken: _Broken = {}
    while _may_displace(audit, folders) and (found := _broken_by(audit, folders)):
        broken |= found
        folders = tuple(f for f in folders if not any(f in each.folders for each in found))
    for intruder, failures in broken.items():
        yield _finding(audit, intruder, failures, folders)
    if broken:
        yield Remark(f"the binaries that are counted as loading do so without {_VARIABLE}")


def _may_displace(audit: Audit, folders: Sequence[str]) -> bool:
    """Whether one of the folders may hold a library that is needed. Most hold none."""
    if not folders:
        return False
    libraries = {library for linked in audit.binaries for library in linked.link.libraries}
    names = {_HWCAPS, *(name for library in libraries for name in library.needs)}
    return any(names.intersection(audit.prefix.listdir(folder)) for folder in folders)


def _broken_by(audit: Audit, folders: Sequence[str]) -> _Broken:
    variables = {**audit.conditions.variables, _VARIABLE: ":".join(folders)}
    conditions = replace(audit.conditions, variables=variables, uses_library_path=True)
    linker = audit.platform.linker(audit.prefix, audit.framework, audit.installation, conditions)
    broken: _Broken = defaultdict(dict)
    for linked in _entry_first(audit):
        if linked.link.loads is False:
            continue
        link = linker.link(linked.link.location, linked.binary)
        if link.loads is not False:
            continue
        # An optional part or a helper library may have been linked on other terms.
        plain = audit.linker.link(linked.link.location, linked.binary)
        if plain.loads is not False:
            before = [*plain.libraries, *audit.linker.preloaded(linked.binary.machine)]
            after = [*link.libraries, *linker.preloaded(linked.binary.machine)]
            if intruders := _intruders(audit, folders, before, after):
                broken[_culprit(audit, link, intruders)][linked.path] = _failure(link)
    return broken


def _entry_first(audit: Audit) -> list[LinkedBinary]:
    """The binaries, led by the one whose failure stops the framework's import."""
    entry = audit.installation.entry if audit.installation else None
    return sorted(audit.binaries, key=lambda linked: linked.link.location != entry)


def _intruders(
    audit: Audit, folders: Sequence[str], before: list[Loaded], after: list[Loaded]
) -> list[_Intruder]:
    """Leaves out what an intruder finds by its own search path, for which it takes the blame."""
    resolve = audit.prefix.resolve
    usual = {name: need.location for each in before for name, need in each.needs.items()}
    found = {name: need.location for each in after for name, need in each.needs.items()}
    for missing in (missing for each in after for missing in each.absent):
        for file in missing.search.rejected:  # The search ended at the last one.
            found[missing.name] = resolve(file) or file

    def leads_to(folder: str, name: str) -> bool:
        levels = (f"{_HWCAPS}/{level}" for level in audit.prefix.listdir(f"{folder}/{_HWCAPS}"))
        return any(resolve(f"{folder}/{sub}/{name}") == found[name] for sub in (".", *levels))

    return [
        _Intruder(name, location, usual[name], entries)
        for name, location in found.items()
        if usual.get(name, location) != location
        and (entries := tuple(folder for folder in folders if leads_to(folder, name)))
    ]


def _culprit(audit: Audit, link: Link, intruders: list[_Intruder]) -> _Intruder:
    """The intruder that lacks what is wanted, or else one that wants what is lacking."""
    failure = _failure(link)

    def rank(intruder: _Intruder) -> tuple[bool, bool]:
        displaced = audit.prefix.binary(intruder.displaced)
        lacks = any(fault.library == intruder.location for fault in link.versions) or bool(
            displaced and displaced.dynamic.defines(failure.lacking[0])
        )
        return lacks or intruder.name == failure.lacking[0], intruder.location == failure.needed_by

    return max(intruders, key=rank)


def _failure(link: Link) -> _Failure:
    """The fault that the loader meets first."""
    kinds = {
        "library-missing": [(fault.name, fault.needed_by) for fault in link.missing],
        "symbol-version": [(fault.version, fault.needed_by) for fault in link.versions],
        "symbol-undefined": [(fault.name, fault.needed_by) for fault in link.undefined],
    }
    rule, faults = next(kind for kind in kinds.items() if kind[1])
    needed_by = faults[0][1]
    lacking = tuple(name for name, user in faults if user == needed_by)
    flaws = [flaw for fault in link.missing[:1] for flaw in fault.search.rejected.values()]
    return _Failure(rule, lacking, needed_by, flaws[-1] if flaws else None)


def _finding(
    audit: Audit, intruder: _Intruder, failures: dict[str, _Failure], harmless: Sequence[str]
) -> Finding:
    show = audit.prefix.show
    (path, failure), *others = failures.items()
    lacking = f"{_LACKING[failure.rule]} {some(map(readable, failure.lacking))}"
    details = [
        f"{posixpath.basename(failure.needed_by)} then lacks the {lacking}"
        + (f": {failure.flaw}" if failure.flaw else ""),
        f"without the variable, {show(intruder.displaced)} is used, and it loads",
    ]
    if others:
        names = some(posixpath.basename(other) for other, _ in others)
        details.append(f"it also breaks {count(len(others), 'other binary')}: {names}")
    return audit.registry.rules[failure.rule].at(
        path,
        f"can't load, because {_VARIABLE} makes it use {show(intruder.location)}",
        causes=["ld-library-path"],
        subjects=dict.fromkeys([intruder.name, *failure.lacking]),
        details=details,
        remedy=_remedy(intruder, harmless),
    )


def _remedy(intruder: _Intruder, harmless: Sequence[str]) -> str:
    rest = ":".join(harmless)
    command = f"export {_VARIABLE}={shlex.quote(rest)}" if rest else f"unset {_VARIABLE}"
    return (
        f"Take {some(intruder.folders)} out of {_VARIABLE} with `{command}`, and out of the "
        "script that puts it there."
    )


# It has no rule of its own: its findings are those of the three rules on linking.
CHECK = Check(rules=(), run=check, judges_links=True, platforms=("linux",))
