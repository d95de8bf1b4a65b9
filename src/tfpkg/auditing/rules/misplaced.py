"""Reports binaries that a build put in $PREFIX/NAME, beside its site-packages/NAME."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from tfpkg.auditing.base import Audit, Check, LinkedBinary
from tfpkg.core.findings import Result, Rule, Severity
from tfpkg.model.binary import Role

MODULE_MISPLACED = Rule(
    "module-misplaced",
    Severity.WARNING,
    "a Python package's binary is installed outside site-packages",
    remedy="Install it into the package's folder in site-packages. With CMake, an install path "
    "that is relative to site-packages needs that folder as CMAKE_INSTALL_PREFIX.",
    explanation="Python looks for a package's extension modules and op libraries in its folder in "
    "site-packages. One that lies in a folder of that name at the top of the prefix would load, "
    "but is never found, and many packages then go on without it.",
)
_PYTHON_PACKAGE = r"((?:lib/python[^/]+/)?site-packages)/([^/]+)/__init__\.py"


def check(audit: Audit) -> Iterator[Result]:
    for linked, place in _with_places(audit):
        if place not in audit.package.files:
            yield MODULE_MISPLACED.at(
                linked.path,
                f"is outside site-packages, so Python won't find it in {posixpath.dirname(place)}",
                topic="misplaced",
            )


def _with_places(audit: Audit) -> list[tuple[LinkedBinary, str]]:
    """The modules and op libraries in a top folder that is named after a Python package there.

    Each comes with the path that it would have inside that package.
    """
    if not audit.package.is_conda:
        return []
    outside = [
        linked
        for linked in audit.binaries
        if linked.role in (Role.EXTENSION, Role.OP_LIBRARY) and "site-packages/" not in linked.path
    ]
    matches = (re.fullmatch(_PYTHON_PACKAGE, path) for path in audit.package.files if outside)
    sites = {match[2]: match[1] for match in matches if match}
    tops = ((linked, linked.path.partition("/")[0]) for linked in outside)
    return [
        (linked, f"{sites[top]}/{linked.path}")
        for linked, top in tops
        if top in sites and top != "lib"
    ]


CHECK = Check(rules=(MODULE_MISPLACED,), run=check, material={MODULE_MISPLACED: _with_places})
