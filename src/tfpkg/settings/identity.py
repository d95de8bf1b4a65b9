"""What stays the same about a finding when its package is built again."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tfpkg.core.findings import Finding, TargetReport
from tfpkg.registry import REGISTRY

_VENDORED = re.compile(r"-[0-9a-f]{8}(?=[.-])")  # auditwheel's mark on a library that it copies in.
# Stored baselines hold masked paths, which are masked again when read. So a mask may be added or
# widened, but a path that was masked earlier must still end up as the same text as a fresh one.
_MASKS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"^/.*_\d{10,13}(?=/|$)", "*"),  # A conda builder's dated folder, wherever it lies.
        (r"(?<=env)_placehold\w*", ""),  # Its padding, which depends on the folder's length.
        (r"(?<=/)(pip-(?:[a-z]+-)+|build-(?:env|via-sdist)-|tmp\.?|\.tmp)\w{6,10}(?=/|$)", r"\1*"),
        (r"(?<![0-9a-z])[0-9a-f]{32,}(?![0-9a-z])", "*"),  # Bazel's output base, a commit.
        (r"(?<=-)\w*h[0-9a-f]{7}_\w*\d", "*"),  # A conda build string.
        (r"(cpython-|pypy|(?<![0-9a-z])(?:cp|py))[23]\d+[dmtu]*", r"\1*"),
        (r"(?<=python)\d\.\d+t", "*"),  # A free-threaded Python's folder.
        (r"\.so(\.\d+)+", ".so.*"),
        (r"(?<!\d)\d+(\.\d+)+(\.?(a|b|rc|dev|post)\d+)*(\+[0-9a-z]+)?", "*"),  # A version.
        (r"\.\d+\.dylib", ".*.dylib"),  # A single number, which the mask above leaves.
        (r"\d{8,}", "*"),  # A date or a time.
    ]
]


@dataclass(frozen=True, order=True)
class Place:
    """A kind of fault in one file. Its findings differ only in their subjects."""

    package: str
    path: str
    rule: str
    causes: tuple[str, ...]


def place_of(target: TargetReport, finding: Finding) -> Place:
    causes = tuple(sorted(finding.causes))
    return Place(package_of(target, finding), stable_path(finding.path), finding.rule, causes)


def faults_of(finding: Finding) -> tuple[str, ...]:
    """The subjects that each count as a fault. There are none if they are only evidence."""
    rule = REGISTRY.rules.get(finding.rule)
    return () if rule and rule.subjects_are_evidence else finding.subjects


def stable_faults(target: TargetReport, finding: Finding) -> tuple[str, ...]:
    return tuple(sorted({stable_subject(fault, target.version) for fault in faults_of(finding)}))


def package_of(target: TargetReport, finding: Finding) -> str:
    return canonical_name(finding.owner or target.name)


def packages_in(target: TargetReport) -> set[str]:
    """The target's own name or, for an environment, those of the packages that were judged."""
    owners = [binary.owner for binary in target.binaries] + [f.owner for f in target.findings]
    return {canonical_name(name) for name in [target.name, *owners] if name is not None}


def canonical_name(label: str) -> str:
    """The normalised package name in a label, which is "name" or "name version"."""
    return re.sub(r"[-_.]+", "-", label.strip().partition(" ")[0]).lower()


def stable_path(path: str) -> str:
    """`path` with a * for each part that a rebuild or a new version changes."""
    before = None
    while path != before:  # One mask can lay bare a match for another.
        before, path = path, _VENDORED.sub("-*", path)
        for pattern, replacement in _MASKS:
            path = pattern.sub(replacement, path)
    return path


def stable_subject(subject: str, version: str = "") -> str:
    """The subject with a * for each part that a rebuild changes.

    Symbols and sonames stay exact, since another number there is another fault. The exception is a
    library that is named after `version`, the package's own.
    """
    if "/" in subject and not subject.startswith("@rpath/"):
        return stable_path(subject)
    if ".so" not in subject and not subject.endswith(".dylib"):
        return subject
    if "." in version:
        subject = re.sub(rf"(?<!\d)(?<!\d\.){re.escape(version)}(?!\.?\d)", "*", subject)
    return _VENDORED.sub("-*", subject)
