"""What keeps a target, or a part of it, from being loaded on this machine."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from tfpkg.auditing.base import Audit, Registry
from tfpkg.core.findings import Skip
from tfpkg.core.text import count
from tfpkg.model.package import Package
from tfpkg.platforms.base import Platform
from tfpkg.probe.reconcile.findings import CHECK

_HOST = "linux"
"""The child finds its libraries and its descendants by /proc and prctl."""


def platform_obstacle(platform: Platform) -> str | None:
    if platform.name != _HOST:
        return f"tfpkg can't load {platform.title} binaries, so they were only read"
    return None if sys.platform == _HOST else "tfpkg loads binaries only when it runs on Linux"


def package_obstacle(package: Package, registry: Registry) -> str | None:
    """Why nothing of the package can be loaded, so that no Python need be found for it."""
    if package.is_jar:
        return "a jar's libraries are loaded by a JVM, which tfpkg doesn't start"
    in_use = {binary.platform for binary in package.binaries.values()}
    reasons = [platform_obstacle(each) for each in registry.platforms if each.name in in_use]
    if reasons:
        return reasons[0] if all(reasons) else None
    return platform_obstacle(next(each for each in registry.platforms if each.name == _HOST))


def absence(part: Audit, waiting: int) -> str:
    """Why some binaries weren't loaded, although those for another framework were."""
    framework, binaries = part.framework, count(waiting, "binary")
    name = framework.package_name(part.package.metadata.ecosystem)
    cure = "pass a --python that has it"
    if part.conditions.in_recipe:
        cure = f"add {name} to the test's requirements"
    elif part.prefix.environment:
        cure = f"install {name}, or {cure}"
    return f"there is no {framework.title} to load {binaries} into; {cure}"


def not_loaded(reason: str) -> Iterator[Skip]:
    return (rule.skip(reason) for rule in CHECK.rules)
