"""The ways in which glibc's search differs from one machine to another."""

from __future__ import annotations

import os
import platform
import re
import subprocess
from collections.abc import Collection
from functools import cache
from itertools import product

from tfpkg.core.record import plain_record

HWCAPS = "glibc-hwcaps"
TOKEN = re.compile(r"\$(?:(LIB|PLATFORM)\b|\{(LIB|PLATFORM)\})")

_LEVELS = {"x86_64": ("x86-64-v4", "x86-64-v3", "x86-64-v2")}
# glibc renames the platform on Intel's processors from Haswell on.
_PLATFORMS = {"x86_64": ("x86_64", "haswell")}
_LOADERS = {"x86_64": "/lib64/ld-linux-x86-64.so.2", "aarch64": "/lib/ld-linux-aarch64.so.1"}
_TIMEOUT = 10


@plain_record
class Host:
    """A kind of machine, as far as the search for a library can tell."""

    lib: str
    platform: str
    """These two are the values of $LIB and $PLATFORM."""
    levels: tuple[str, ...]
    """The subfolders of glibc-hwcaps that are searched, best first."""

    def substitute(self, text: str) -> str:
        return TOKEN.sub(lambda m: self.lib if "LIB" in m[0] else self.platform, text)

    def describe(self, traits: Collection[str]) -> str:
        level = f"reach {self.levels[0]} at best" if self.levels else f"use no {HWCAPS} folder"
        clauses = {
            "LIB": f"$LIB is {self.lib}",
            "PLATFORM": f"$PLATFORM is {self.platform}",
            HWCAPS: f"glibc and the processor {level}",
        }
        return " and ".join(clause for trait, clause in clauses.items() if trait in traits)


def tokens_in(text: str) -> set[str]:
    return {bare or braced for bare, braced in TOKEN.findall(text)}


def common_hosts(machine: str, traits: Collection[str] = ()) -> list[Host]:
    """The machines that differ in these traits. The first is Debian on a new processor."""
    levels = _LEVELS.get(machine, ())
    choices = (
        (f"lib/{machine}-linux-gnu", "lib64")[: None if "LIB" in traits else 1],
        _PLATFORMS.get(machine, (machine,))[: None if "PLATFORM" in traits else 1],
    )
    skipped = range(len(levels) + 1 if HWCAPS in traits else 1)
    return [Host(lib, name, levels[n:]) for n, lib, name in product(skipped, *choices)]


def spellings(entry: str) -> list[str]:
    """All that an RPATH entry's $LIB and $PLATFORM may come to. On Arch Linux, $LIB is lib."""
    traits = tokens_in(entry)
    if not traits:
        return [entry]
    hosts = [host for machine in _LOADERS for host in common_hosts(machine, traits)]
    hosts += [Host("lib", host.platform, ()) for host in hosts]
    return list(dict.fromkeys(host.substitute(entry) for host in hosts))


@cache
def this_host() -> Host:
    """Asks this machine's loader. Before glibc 2.34 it can't answer, and the folders decide."""
    machine = platform.machine()
    try:
        command = [_LOADERS[machine], "--list-diagnostics"]
        output = subprocess.run(command, capture_output=True, env={}, timeout=_TIMEOUT).stdout
    except (KeyError, OSError, subprocess.SubprocessError):
        output = b""
    facts = dict(re.findall(r'^(dl_\w+)="?([^"\n]*)', output.decode("latin-1"), re.MULTILINE))
    multiarch = f"lib/{machine}-linux-gnu"
    active = int(facts.get("dl_hwcaps_subdirs_active", "0"), 16)
    levels = facts.get("dl_hwcaps_subdirs", "").split(":")
    return Host(
        facts.get("dl_dst_lib", multiarch if os.path.isdir(f"/{multiarch}") else "lib64"),
        facts.get("dl_platform", machine),
        tuple(level for bit, level in enumerate(levels) if level and active >> bit & 1),
    )
