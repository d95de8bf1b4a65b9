"""The baseline as it is stored: sorted JSON with one name to a line, so that it diffs well."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict

from tfpkg.core.errors import UsageError
from tfpkg.core.findings import Severity
from tfpkg.core.record import plain_record
from tfpkg.settings.identity import Place, canonical_name, stable_path, stable_subject
from tfpkg.settings.stored import blaming, check_version, decode

FORMAT_VERSION = 1
_VERSION_KEY = "tfpkg-baseline"


@plain_record
class Known:
    """A finding that the project has accepted for now."""

    place: Place
    severity: Severity
    subjects: tuple[str, ...]


def format_baseline(entries: Iterable[Known]) -> str:
    merged: dict[tuple[Place, Severity], set[str]] = defaultdict(set)
    for entry in entries:
        merged[entry.place, entry.severity].update(entry.subjects)
    findings = [
        asdict(place) | {"severity": severity, "subjects": sorted(merged[place, severity])}
        for place, severity in sorted(merged)
    ]
    return json.dumps({_VERSION_KEY: FORMAT_VERSION, "findings": findings}, indent=2) + "\n"


def parse_baseline(data: bytes) -> list[Known]:
    text = decode(data)
    if not text.strip():
        return []
    try:
        document = json.loads(text)
    except ValueError as error:
        raise UsageError(f"it isn't a baseline, which is JSON: {error}") from None
    if not isinstance(document, dict) or _VERSION_KEY not in document:
        raise UsageError("it isn't a baseline; --write-baseline makes one")
    check_version(document[_VERSION_KEY], FORMAT_VERSION)
    findings = document.get("findings")
    if not isinstance(findings, list):
        raise UsageError("findings should be a list")
    return [_entry(item, number) for number, item in enumerate(findings, 1)]


def _entry(item: object, number: int) -> Known:
    """Parses one finding. Its rule's name isn't checked, so that a baseline outlives a rule."""
    with blaming(f"finding {number}"):
        if not isinstance(item, dict):
            raise UsageError("it should be an object")
        place = Place(
            canonical_name(_text(item, "package")),
            stable_path(_text(item, "path")),
            _text(item, "rule"),
            tuple(sorted(_texts(item, "causes"))),
        )
        severity = _text(item, "severity")
        if severity not in list(Severity):
            raise UsageError(f"its severity should be one of {', '.join(Severity)}")
        subjects = {stable_subject(subject) for subject in _texts(item, "subjects")}
    return Known(place, Severity(severity), tuple(sorted(subjects)))


def _text(item: dict[str, object], key: str) -> str:
    value = item.get(key)
    if not isinstance(value, str):
        raise UsageError(f"its {key} should be a string")
    return value


def _texts(item: dict[str, object], key: str) -> list[str]:
    values = item.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise UsageError(f"its {key} should be a list of strings")
    return values
