"""Finds the known messages in a log of any size, in one pass and a fixed amount of memory.

Each piece of the log is cut down to its letters and searched for the templates' keys, which is
fast. Only the text around a key is matched in full, and only so often for each key.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import stringzilla

from tfpkg.core.record import plain_record
from tfpkg.explaining.cleaning import clean
from tfpkg.explaining.table import KnownMessage, MessageKind
from tfpkg.explaining.templates import NOT_LETTERS, Template, letters

_BEFORE, _AFTER = 2000, 8000
"""How many bytes around a key may belong to its message."""
_NEARBY = 600
"""How many letters from its key the other fixed parts of a message may be."""
_READ_ALWAYS, _READ_IF_NEW = 20, 150
"""A key's first hits are all read, then those in new surroundings, then each piece's last."""
_RIGHT_MARGIN = re.compile(r"(?<![ \t│┃])[ \t│┃]+(?=\n)")
_IS_LETTER = bytes(byte not in NOT_LETTERS for byte in range(256))


@plain_record
class Sighting:
    message: KnownMessage
    fields: dict[str, str]
    position: int
    """Orders the sightings as they come in the log."""


@plain_record
class Scan:
    sightings: list[Sighting]
    is_complete: bool
    """False if some message came in so many variations that not all were read."""


@dataclass
class _Key:
    letters: bytes
    templates: list[tuple[KnownMessage, Template]]
    unseen: set[KnownMessage]
    """The messages that could still tell something new."""
    reads: int = 0
    surroundings: set[bytes] = field(default_factory=set)
    has_skipped: bool = False


def scan(blocks: Iterable[bytes], messages: Sequence[KnownMessage]) -> Scan:
    keys = _keys(messages)
    found: dict[object, Sighting] = {}
    for text, start, end, offset in _overlapping(clean(blocks)):
        flat = letters(text)
        haystack = stringzilla.Str(flat)
        first, last = len(letters(text[:start])), len(flat) - len(letters(text[end:]))
        mask = b""
        for key in keys:
            if not key.unseen or haystack.find(key.letters) < 0:
                continue
            for hit in _worth_reading(key, flat, first, last):
                mask = mask or text.translate(_IS_LETTER)
                at = _place_of_letter(mask, hit)
                if seen := _read(key, text, at):
                    message, fields = seen
                    sighting = Sighting(message, fields, offset + at)
                    found.setdefault((message, *fields.items()), sighting)
                    if _is_told_once(message):
                        key.unseen.discard(message)
    skipped = (m for key in keys if key.has_skipped for m in key.unseen)
    return Scan(
        sorted(found.values(), key=lambda sighting: sighting.position),
        is_complete=not any(message.rule for message in skipped),
    )


def _keys(messages: Sequence[KnownMessage]) -> list[_Key]:
    by_letters: dict[bytes, list[tuple[KnownMessage, Template]]] = defaultdict(list)
    for message in messages:
        for template in message.text:
            by_letters[template.key].append((message, template))
    return [_Key(key, pairs, {m for m, _ in pairs}) for key, pairs in by_letters.items()]


def _is_told_once(message: KnownMessage) -> bool:
    has_fields = any(template.fields for template in (*message.text, *message.also))
    return not (has_fields and message.rule) or message.kind is MessageKind.FACT


def _overlapping(pieces: Iterable[bytes]) -> Iterator[tuple[bytes, int, int, int]]:
    """Yields (text, start, end, offset). Each byte of the log is once in `text[start:end]`."""
    text, start, offset = b"", 0, 0
    for piece in chain(pieces, [None]):
        text += piece or b""
        end = len(text) if piece is None else len(text) - _AFTER
        if end > start:
            yield text, start, end, offset
            dropped = max(end - _BEFORE, 0)
            text, start, offset = text[dropped:], end - dropped, offset + dropped


def _worth_reading(key: _Key, flat: bytes, first: int, last: int) -> Iterator[int]:
    """The hits that start between `first` and `last`, less those that repeat an earlier one."""
    size = len(key.letters)
    at = flat.find(key.letters, first, last + size - 1)
    while at >= 0 and key.unseen:
        surroundings = flat[max(at - 30, 0) : at + size + 100]
        is_new = key.reads < _READ_ALWAYS or surroundings not in key.surroundings
        if is_new and _has_a_wording(key, flat[max(at - _NEARBY, 0) : at + _NEARBY]):
            if key.reads >= _READ_IF_NEW:
                key.has_skipped = True
                yield flat.rfind(key.letters, first, last + size - 1)
                return
            key.reads += 1
            key.surroundings.add(surroundings)
            yield at
        at = flat.find(key.letters, at + size, last + size - 1)


def _has_a_wording(key: _Key, nearby: bytes) -> bool:
    return any(all(word in nearby for word in template.words) for _, template in key.templates)


def _place_of_letter(mask: bytes, number: int) -> int:
    """Where the letter with this number is, in a text whose letters are the ones of `mask`."""
    low, high = 0, len(mask)
    while high - low > 1:
        middle = (low + high) // 2
        if (before := mask.count(1, low, middle)) > number:
            high = middle
        else:
            low, number = middle, number - before
    return low


def _read(key: _Key, text: bytes, at: int) -> tuple[KnownMessage, dict[str, str]] | None:
    """The first message of the table that is worded like the text at this place."""
    before = _tidy(text[max(at - _BEFORE, 0) : at]).lstrip("\n")
    window, centre = before + _tidy(text[at : at + _AFTER]), len(before)
    for message, template in key.templates:
        fields = template.match(window, centre)
        if fields is None:
            continue
        for other in message.preamble:
            fields = other.preceding(window, centre) | fields
        for other in message.also:
            fields = other.following(window, centre) | fields
        if all(re.search(regex, fields.get(name, "")) for name, regex in message.only_if.items()):
            return message, fields
    return None


def _tidy(text: bytes) -> str:
    return _RIGHT_MARGIN.sub("", text.decode(errors="replace"))
