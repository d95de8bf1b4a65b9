"""Reports ops that were built without NDEBUG, for a TensorFlow in which that aborts.

Without NDEBUG, `~RefCounted` checks that the count is 0. An old `Unref` frees an object whose count
is 1 without lowering it, unless it was built without NDEBUG too.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from tfpkg.auditing.base import Audit, Check, LinkedBinary, how_to_supply
from tfpkg.core.findings import Rank, Result, Rule, Severity
from tfpkg.core.text import some
from tfpkg.frameworks.base import Installation
from tfpkg.model.binary import Binary

DEBUG_MISMATCH = Rule(
    "debug-mismatch",
    Severity.WARNING,
    "an op was built without NDEBUG, against a framework where that aborts",
    remedy="Compile it with -DNDEBUG, which tf.sysconfig.get_compile_flags() leaves out.",
    explanation="An op that is built without NDEBUG checks that a resource's reference count is 0 "
    "when it is destroyed. Older releases of TensorFlow leave it at 1, so the process aborts with "
    "`Check failed: ref_.load() == 0` when TensorFlow frees a resource that the op made.",
    rank=Rank.ROOT_CAUSE,
)

_COUNT, _HEADER = "ref_.load()", "refcount.h"
_DESTRUCTOR_CHECK = f"{_COUNT} == 0"
_HEADER_FOLDERS = (
    *("tensorflow/core/lib/core", "tensorflow/core/platform", "tensorflow/tsl/platform"),
    *("tsl/platform", "xla/tsl/platform"),
)
_UNREF = "RefCounted::Unref("
_SHORTCUT = re.compile(r"RefCountIsOne\(\)\s*\|\|")
_OLD_LITERALS = (f"{_COUNT} >= 1", f"tensorflow/core/lib/core/{_HEADER}")
"""Only the headers with the shortcut leave these in an op."""
_NEW_LITERAL = f"tsl/platform/{_HEADER}"


def check(audit: Audit) -> Iterator[Result]:
    installation, unknown = audit.installation, []
    if installation and _checks_count(audit.prefix.binary(installation.libraries[0])):
        return  # TensorFlow is a debug build too.
    for linked in _debug_builds(audit):
        aborts = _has_shortcut(audit, installation, linked.binary)
        if aborts and installation:
            yield DEBUG_MISMATCH.at(
                linked.path,
                f"was built without NDEBUG and {installation.label} with it: the process aborts "
                "when TensorFlow frees a resource that the op made",
                details=(f"it holds the check `{_DESTRUCTOR_CHECK}`",),
                remedy=_remedy(audit, linked),
            )
        elif aborts is not False:
            unknown.append(posixpath.basename(linked.path))
    if unknown:
        why = (
            f"{installation.label} has no headers to tell" if installation else how_to_supply(audit)
        )
        yield DEBUG_MISMATCH.skip(
            f"{some(unknown)}: built without NDEBUG, which aborts in some TensorFlows; {why}"
        )


def _debug_builds(audit: Audit) -> list[LinkedBinary]:
    return [
        linked
        for linked in audit.binaries
        if _checks_count(linked.binary)
        and linked.link.loads is not False
        and any(map(audit.framework.owns_cxx_symbol, linked.binary.dynamic.imported))
    ]


def _checks_count(binary: Binary | None) -> bool:
    return binary is not None and _holds(binary, _DESTRUCTOR_CHECK)


def _holds(binary: Binary, fragment: str) -> bool:
    return any(fragment in text for text in binary.strings)


def _has_shortcut(audit: Audit, installation: Installation | None, op: Binary) -> bool | None:
    """Asks TensorFlow's own header, or else what the op shows of the one that it was built with."""
    for root in (installation.folder, audit.prefix.root) if installation else ():
        for folder in _HEADER_FOLDERS:
            header = audit.prefix.text(f"{root}/include/{folder}/{_HEADER}") or ""
            if _UNREF in header:
                return _SHORTCUT.search(header) is not None
    if any(_holds(op, literal) for literal in _OLD_LITERALS):
        return True
    return False if _holds(op, _NEW_LITERAL) else None


def _remedy(audit: Audit, linked: LinkedBinary) -> str | None:
    if not audit.package.installed:
        return None
    owner = audit.owner_of(linked).name or "its package"
    return f"Install a build of {owner} that was compiled with -DNDEBUG, or rebuild it so."


CHECK = Check(
    rules=(DEBUG_MISMATCH,),
    run=check,
    material={DEBUG_MISMATCH: _debug_builds},
    texts=(rf"/(core|platform)/{re.escape(_HEADER)}$",),
    strings=(_COUNT, _HEADER),
    frameworks=("tensorflow",),
)
