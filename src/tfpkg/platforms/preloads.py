"""The libraries that a process holds before it loads any of the target's."""

from __future__ import annotations

from collections.abc import Iterator

from tfpkg.auditing.base import Conditions
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.frameworks.base import Installation


@plain_record(kw_only=True)
class Preload:
    location: str
    is_global: bool = False
    is_judged: bool = False
    """If false, the library is assumed to load, as are its needs outside the target."""


def preloads(
    prefix: Prefix, installation: Installation | None, conditions: Conditions
) -> list[Preload]:
    """In the order that they are opened: those of each framework, then an optional part's hosts."""
    installations = filter(None, (installation, *conditions.also_imported))
    imported = [preload for each in installations for preload in _of_framework(prefix, each)]
    # A JVM opens no library into the global scope.
    return imported + [Preload(location=at, is_global=prefix.has_python) for at in conditions.hosts]


def _of_framework(prefix: Prefix, installation: Installation) -> Iterator[Preload]:
    if installation.entry is None or not prefix.has_python:
        given = (at for at in installation.libraries if prefix.owner(at) is not prefix.target)
        yield from (Preload(location=at) for at in given if at != installation.entry)
        return
    is_judged, is_global = installation.package is prefix.target, installation.loads_globally
    for location in installation.local_libraries:
        yield Preload(location=location, is_judged=is_judged)
    for location in installation.global_libraries:
        yield Preload(location=location, is_global=True, is_judged=is_judged)
    yield Preload(location=installation.entry, is_global=is_global, is_judged=is_judged)
