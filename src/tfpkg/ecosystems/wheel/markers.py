"""The values of pip's environment markers on the system that a wheel's tags name."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tfpkg.core.record import plain_record

DEFAULT_PYTHON = "3.11"
"""Markers are evaluated with this when a wheel isn't tied to one Python."""

LATEST_PATCH = 99
"""Stands for the newest patch release of a Python, which is what installers bring."""

_LINUX_TAG = re.compile(r"linux.*?_(x86_64|aarch64|ppc64le|s390x|i686|armv7l|riscv64)$")
_KERNEL_RELEASES = {"Linux": "6.0", "Darwin": "25.0.0"}


@plain_record
class Uname:
    """What Python's `platform` module says. The defaults stand for a wheel that runs anywhere."""

    system: str = "Linux"
    machine: str = "x86_64"


def uname_of(tags: Iterable[str]) -> Uname:
    """The first system that the tags name. A wheel for both kinds of Mac counts as arm64."""
    for tag in tags:
        if match := _LINUX_TAG.search(tag):
            return Uname("Linux", match[1])
        if tag.startswith("macosx_"):
            return Uname("Darwin", "arm64" if tag.endswith(("arm64", "universal2")) else "x86_64")
    return Uname()


def marker_variables(python: str | None, uname: Uname) -> dict[str, str]:
    python = python or DEFAULT_PYTHON
    return {
        "implementation_name": "cpython",
        "implementation_version": f"{python}.{LATEST_PATCH}",
        "os_name": "posix",
        "platform_machine": uname.machine,
        "platform_python_implementation": "CPython",
        "platform_release": _KERNEL_RELEASES[uname.system],
        "platform_system": uname.system,
        "platform_version": "",
        "python_full_version": f"{python}.{LATEST_PATCH}",
        "python_version": python,
        "sys_platform": uname.system.lower(),
    }
