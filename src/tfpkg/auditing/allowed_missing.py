"""Excuses the libraries that a recipe lets its package do without.

Only their absence is excused. A library that is there is linked and judged like any other.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from tfpkg.auditing.base import Audit, LinkedBinary, OptionalPart
from tfpkg.auditing.run import link_package
from tfpkg.core.record import plain_record
from tfpkg.core.text import some
from tfpkg.model.link import Missing


@plain_record
class Allowance:
    covers: Callable[[list[str]], bool]
    """Whether a library may be missing, given its name and then its other spellings."""
    reason: str
    """A clause that says why, with {} for the names of the libraries."""


def with_allowance(audit: Audit, *allowances: Allowance) -> Audit:
    """The audit as it is once the libraries that an allowance covers may be missing."""
    needs = [need for linked in audit.binaries for need in _absent(linked)]
    reasons = {
        need.name: allowance.reason
        for allowance in reversed(allowances)
        for need in needs
        if not _is_frameworks(audit, need) and allowance.covers(_spellings(audit, need))
    }
    if not reasons:
        return audit
    conditions = replace(audit.conditions, lacking=frozenset(reasons))
    audit = link_package(audit.registry, audit.package, audit.against, conditions)
    return replace(audit, binaries=tuple(_excused(linked, reasons) for linked in audit.binaries))


def _excused(linked: LinkedBinary, reasons: Mapping[str, str]) -> LinkedBinary:
    names = [need.name for need in _absent(linked) if need.name in reasons]
    if not names:
        return linked
    reason = reasons[names[0]].format(some(names))
    part = OptionalPart(kind="back-end", reason=f"{reason}, so what comes from there is unchecked")
    return replace(linked, optional=part)


def _spellings(audit: Audit, need: Missing) -> list[str]:
    """The names under which a builder would look a library up in the recipe's list.

    For one that it doesn't find, rattler-build uses the bare name and conda-build puts $RPATH/
    before it. Both use the path in the prefix for one that they find, and it may be in the host
    prefix although the test lacks its whole folder.
    """
    prefix = audit.prefix
    unfilled = (posixpath.normpath(folder) for folder in need.tried if not prefix.is_dir(folder))
    places = [f"{folder}/{need.file_name}" for folder in unfilled if prefix.contains(folder)]
    paths = [posixpath.relpath(place, prefix.root) for place in places]
    paths += f"lib/{need.file_name}", *paths_of(audit, need.file_name)
    return [*dict.fromkeys((need.file_name, need.name)), f"$RPATH/{need.file_name}", *paths]


def paths_of(audit: Audit, name: str) -> Iterator[str]:
    """Where the installed packages have a file of this name, relative to the prefix."""
    for package in audit.against:
        for distribution in package.distributions:
            yield from (path for path in distribution.files if path.endswith(f"/{name}"))


def _absent(linked: LinkedBinary) -> list[Missing]:
    return [need for library in linked.link.libraries for need in library.absent]


def _is_frameworks(audit: Audit, need: Missing) -> bool:
    """A library that an installed framework lacks means a misfit, which nothing can make up for."""
    is_installed = audit.installation is not None and audit.installation.entry is not None
    return is_installed and audit.framework.owns_library(need.file_name)
