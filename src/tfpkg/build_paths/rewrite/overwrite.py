"""Overwrite a path in a binary at the same length, in every piece and immediate that holds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from tfpkg.build_paths.check import shorten
from tfpkg.build_paths.scan.embedded import Embedded
from tfpkg.build_paths.scan.references import ReferenceScan
from tfpkg.core.errors import TfpkgError
from tfpkg.core.record import plain_record
from tfpkg.core.text import decode
from tfpkg.platforms.linux.elf.file import ElfFile


@plain_record
class Overwrite:
    patches: dict[int, int]
    """The new byte at each address."""
    refused: dict[Embedded, str]


def plan_overwrite(
    survey: ReferenceScan,
    wanted: Mapping[Embedded, bytes],
    groups: Sequence[Sequence[Embedded]] = (),
) -> Overwrite:
    """Gives as many strings as possible their wanted text, while all others keep theirs.

    If one string of a group is refused, they all are.
    """
    obstacles = ((string, _obstacle(survey, string, text)) for string, text in wanted.items())
    refused = {string: reason for string, reason in obstacles if reason}
    while True:
        for group in groups:
            if reason := next((refused[string] for string in group if string in refused), None):
                refused = dict.fromkeys(group, reason) | refused
        texts = {string: text for string, text in wanted.items() if string not in refused}
        patches = {at: byte for s, text in texts.items() for at, byte in _changes(s, text).items()}
        clashes = _clashes(survey, texts, patches)
        if not clashes:
            return Overwrite(patches, refused)
        # A string that is left must keep its bytes, which may in turn stop another.
        refused |= clashes


def write_patches(path: Path, patches: Mapping[int, int]) -> None:
    with ElfFile.open(path) as elf:
        offsets = {address: elf.offset_of(address) for address in patches}
    with path.open("r+b") as stream:
        for address, offset in sorted(offsets.items()):
            if offset is None:
                raise TfpkgError(f"the address {address:#x} is not in the file")
            stream.seek(offset)
            stream.write(bytes([patches[address]]))


def changed_places(string: Embedded, text: bytes) -> set[int | None]:
    return {at for index in _changed_indices(string, text) for at in string.places[index]}


def _changed_indices(string: Embedded, text: bytes) -> list[int]:
    return [i for i, (old, new) in enumerate(zip(string.text, text, strict=True)) if old != new]


def _changes(string: Embedded, text: bytes) -> dict[int, int]:
    indices = _changed_indices(string, text)
    return {at: text[i] for i in indices for at in string.places[i] if at is not None}


def _obstacle(survey: ReferenceScan, string: Embedded, text: bytes) -> str | None:
    indices = _changed_indices(string, text)
    places = changed_places(string, text)
    if survey.unfollowed:
        return "some code that may refer to it can't be decoded"
    if not string.is_whole:
        return "not all of its pieces were found"
    if None in places:
        return "the code computes some of its bytes"
    if not places.isdisjoint(survey.inspected):
        return "the code compares or computes with its bytes"
    if not string.echoed.isdisjoint(indices):
        return "the code compares with a copy of it, or holds part of it for an unknown purpose"
    return None


def _clashes(
    survey: ReferenceScan, texts: Mapping[Embedded, bytes], patches: Mapping[int, int]
) -> dict[Embedded, str]:
    """Try the patches on every string, and blame those that spoil one."""
    spoiled: dict[int, Embedded] = {}
    for string in survey.strings:
        expected = texts.get(string, string.text)
        for old, new, places in zip(string.text, expected, string.places, strict=True):
            spoiled |= {at: string for at in places if at and patches.get(at, old) != new}
    clashes = {}
    for string, text in texts.items():
        if victim := next((spoiled[at] for at in _changes(string, text) if at in spoiled), None):
            other = "another part of itself" if victim is string else _quoted(victim)
            clashes[string] = f"some of its bytes are shared with {other}"
    return clashes


def _quoted(string: Embedded) -> str:
    return f'the string "{shorten(decode(string.text))}"'
