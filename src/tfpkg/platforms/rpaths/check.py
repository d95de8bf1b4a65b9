"""Entries of a search path that are unsafe, or lead nowhere."""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from pathlib import Path

from tfpkg.auditing.base import Audit, LinkedBinary, repair_command
from tfpkg.auditing.cures import is_for_user
from tfpkg.core.findings import Rank, Remark, Result, Rule, Severity
from tfpkg.core.text import count, some
from tfpkg.model.binary import Binary
from tfpkg.model.package import Package, plain_name

_UNSAFE_REMEDY = "Write the entry relative to {}, or run {}."
_DEAD_REMEDY = "Harmless. {} drops such entries."

RPATH_UNSAFE = Rule(
    "rpath-unsafe",
    Severity.ERROR,
    "an RPATH entry is empty, relative to the working folder, or absolute and not relocated",
    remedy=_UNSAFE_REMEDY.format("$ORIGIN (on macOS, @loader_path)", repair_command()),
    explanation="Such an entry makes the library that gets loaded depend on where the user "
    "stands, or on a folder of the build machine that anyone may create on the user's.",
    rank=Rank.DECLARATION,
)

RPATH_DEAD = Rule(
    "rpath-dead",
    Severity.NOTE,
    "an RPATH entry leads nowhere",
    remedy=_DEAD_REMEDY.format(repair_command()),
    explanation="Bazel leaves entries for its _solib folders in everything that it links. Each "
    "costs one failed lookup. Entries that an optional package may fill, such as nvidia/*/lib, "
    "are not reported.",
)
_BAZEL_FOLDERS = ("_solib_", ".runfiles")
_CUDA_WHEELS = ("nvidia", "tensorrt")


class EntryVerdict(Enum):
    GOOD = auto()
    OPTIONAL = auto()
    """Nothing is there yet, but a package that wasn't given, or a builder, may put it right."""
    DEAD = auto()
    UNSAFE = auto()


class Loader(ABC):
    """How one platform's loader understands the entries of a search path."""

    @abstractmethod
    def tag(self, binary: Binary) -> str:
        """What the binary's search path is called, such as "RUNPATH"."""

    @abstractmethod
    def entries(self, binary: Binary) -> tuple[str, ...]: ...

    @abstractmethod
    def location(self, audit: Audit, linked: LinkedBinary, entry: str) -> str | None:
        """Where an entry leads. None if that depends on the user's machine."""

    def is_trusted(self, entry: str) -> bool:
        """Whether an absolute entry is the usual way to a folder that only the system can fill."""
        return False

    def are_harmless(self, audit: Audit, linked: LinkedBinary, unsafe: list[str]) -> bool:
        """Whether the loader would search these folders even without an entry for them."""
        return False

    def describe(self, entry: str) -> str:
        """Says what kind of unsafe entry this is."""
        if not entry:
            return "an empty entry, which means the working folder"
        kind = "absolute" if entry.startswith("/") else "working-folder-relative"
        return f"the {kind} entry {entry}"

    def check(self, audit: Audit) -> Iterator[Result]:
        repair = repair_command(audit.conditions)
        for linked in audit.binaries:
            verdicts = {e: self.judge(audit, linked, e) for e in self.entries(linked.binary)}
            tag = self.tag(linked.binary)
            if unsafe := [e for e, verdict in verdicts.items() if verdict is EntryVerdict.UNSAFE]:
                is_mild = self.are_harmless(audit, linked, unsafe)
                is_warning = is_mild or _works_as_released(audit, linked, unsafe)
                yield RPATH_UNSAFE.at(
                    linked.path,
                    f"its {tag} has {some(map(self.describe, unsafe))}",
                    subjects=unsafe,
                    details=["the loader searches the system's folders anyway"] if is_mild else [],
                    severity=Severity.WARNING if is_warning else None,
                    remedy=_UNSAFE_REMEDY.format(audit.platform.origin, repair),
                )
            if dead := [e for e, verdict in verdicts.items() if verdict is EntryVerdict.DEAD]:
                yield RPATH_DEAD.at(
                    linked.path,
                    f"its {tag} has {count(len(dead), 'entry')} leading nowhere",
                    subjects=dead,
                    details=[f"such as {min(dead, key=len)}"],
                    remedy=_DEAD_REMEDY.format(repair),
                    topic="dead",
                )

    def judge(self, audit: Audit, linked: LinkedBinary, entry: str) -> EntryVerdict:
        if audit.conditions.building:
            return EntryVerdict.OPTIONAL  # Both builders are about to rewrite every entry.
        if self.is_trusted(entry):
            return EntryVerdict.GOOD
        if not audit.platform.is_anchored(entry) and not is_relocated(audit, linked, entry):
            return EntryVerdict.UNSAFE
        location = self.location(audit, linked, entry)
        if location is None or audit.prefix.is_dir(location):
            return EntryVerdict.GOOD
        if any(mark in entry for mark in _BAZEL_FOLDERS):
            return EntryVerdict.DEAD
        filled = _may_be_filled(audit, linked, posixpath.normpath(location))
        return EntryVerdict.OPTIONAL if filled else EntryVerdict.DEAD

    def has_entries(self, audit: Audit) -> bool:
        return any(self.entries(linked.binary) for linked in audit.binaries)


def second_opinion(
    package: Package,
    platform: str,
    doubts_about: Callable[[Mapping[Path, Binary]], Mapping[Path, str]],
    *,
    tags: str,
    tool: str,
) -> Iterator[Result]:
    """Skips the RPATH rules for each of a platform's binaries that LIEF has doubts about."""
    binaries = package.binaries.items()
    files = {Path(package.source, path): b for path, b in binaries if b.platform == platform}
    doubts = doubts_about(files)
    for file, doubt in doubts.items():
        path = file.relative_to(package.source)
        for rule in (RPATH_UNSAFE, RPATH_DEAD):
            yield rule.skip(
                f"the search path of {path} couldn't be verified, because {doubt}; "
                f"check it with `{tool}`"
            )
    if verified := len(files) - len(doubts):
        yield Remark(f"LIEF verified the {tags} of {count(verified, 'binary')}")


def is_relocated(audit: Audit, linked: LinkedBinary, entry: str) -> bool:
    """Whether conda rewrites this absolute entry at install time, or has done so."""
    package = audit.package
    placeholder = package.files[linked.path].placeholder
    if placeholder and f"{entry}/".startswith(f"{placeholder.prefix}/"):
        return True
    in_place = audit.prefix.installed and package.source == audit.prefix.root
    return in_place and entry.startswith("/") and audit.prefix.contains(entry)


def _may_be_filled(audit: Audit, linked: LinkedBinary, location: str) -> bool:
    """Whether a package that wasn't given may create this missing folder."""
    prefix, package = audit.prefix, audit.package
    if package.is_bare_library:
        return True  # Where it will be installed is unknown.
    parts = location.removeprefix(f"{prefix.site_packages}/").split("/")
    if any(part.startswith(_CUDA_WHEELS) for part in parts):
        return True
    if not prefix.contains(location):
        return False
    if not location.startswith(f"{prefix.site_packages}/"):
        is_conda = package.is_conda
        return is_conda and bool(audit.absent) and not prefix.installed
    if prefix.is_dir(f"{prefix.site_packages}/{parts[0]}"):
        return False
    # A dependency's folder need not look like its name: scikit-learn's is sklearn.
    unfound = (need.file_name for need in linked.link.libraries[0].absent)
    seeks_libraries = "dlopen" in linked.binary.dynamic.imported or not all(
        map(audit.framework.owns_library, unfound)
    )
    if audit.absent and seeks_libraries:
        return True
    top = plain_name(parts[0])
    names = [plain_name(d.name) for d in (*audit.absent, *package.metadata.depends)]
    return top.startswith(audit.framework.module) or any(
        top.split("-")[0] in name for name in names
    )


def _works_as_released(audit: Audit, linked: LinkedBinary, unsafe: list[str]) -> bool:
    """Whether a user's binary works, and no build without these entries is to be had.

    That goes for the framework's own files, and for what its build tools put into every op.
    """
    is_own = audit.installation is not None and audit.installation.holds(linked.link.location)
    is_inherited = audit.framework.ops_inherit_rpath and all(map(posixpath.isabs, unsafe))
    return (is_own or is_inherited) and is_for_user(audit) and linked.link.loads is not False
