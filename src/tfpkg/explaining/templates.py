"""Matches the wording of a message, such as "{file}: undefined symbol: {symbol}", against a log.

`{name}` captures a field, and ` ... ` skips some text. Case, quotes, spaces and line breaks don't
count, so a template matches wherever its message was wrapped.
"""

from __future__ import annotations

import re
from functools import cached_property
from string import ascii_letters

from tfpkg.core.record import plain_record
from tfpkg.explaining.wrapping import (
    NAME,
    capability_after,
    folders_after,
    symbol_after,
    word_after,
    word_before,
)

NOT_LETTERS = bytes(set(range(256)) - set(ascii_letters.encode()))
_IN_EVERY_LOG = {b"notfound", b"nosuchfileordirectory"}
_LONGEST = 1500
_GAP = " ... "
_PARTS = re.compile(rf"(\{{\w+\}}|{re.escape(_GAP)})")
_QUOTES = "'\"`\u2018\u2019\u201c\u201d"
_ANY_QUOTES = rf"[{_QUOTES}\s]*+"
_FIELD_CHARACTERS = {"file": rf"{NAME}|[ \n]", "method": r"[\w$.\[\]\s]", "op": r"[\w>\n]"}
_READERS = {"symbol": symbol_after, "folders": folders_after, "capability": capability_after}


def letters(text: bytes) -> bytes:
    """What is left of a text however it was wrapped, spaced or quoted."""
    return text.translate(None, NOT_LETTERS).lower()


@plain_record
class Template:
    text: str

    @cached_property
    def fields(self) -> tuple[str, ...]:
        return tuple(filter(None, map(_field, self._parts)))

    @cached_property
    def words(self) -> tuple[bytes, ...]:
        """The letters of each fixed part. A log without them can't hold the message."""
        return tuple(letters(part.encode()) for part in self._parts if not _field(part))

    @property
    def key(self) -> bytes:
        """The one of `words` that is rarest in other text."""
        return max(self.words, key=lambda part: (part not in _IN_EVERY_LOG, len(part)))

    def match(self, text: str, at: int) -> dict[str, str] | None:
        """The fields of the message that covers this place, if there is one."""
        start = max(at - _LONGEST, 0)
        while (match := self._pattern.search(text, start, at + _LONGEST)) and match.start() <= at:
            if at < match.end():
                return self._fields_of(match)
            start = match.end()
        return None

    def following(self, text: str, at: int) -> dict[str, str]:
        """The fields of the first match soon after this place, or none."""
        match = self._pattern.search(text, at, at + _LONGEST)
        return (match and self._fields_of(match)) or {}

    def preceding(self, text: str, at: int) -> dict[str, str]:
        """The fields of a match that at most one word parts from this place, or none."""
        for match in self._pattern.finditer(text, max(at - _LONGEST, 0), at):
            if " " not in text[match.end() : at].strip(": \n"):
                return self._fields_of(match) or {}
        return {}

    def _fields_of(self, match: re.Match[str]) -> dict[str, str] | None:
        fields = {name: text.replace("\n", "").strip() for name, text in match.groupdict().items()}
        if first := _field(self._parts[0]):
            fields[first] = word_before(match.string, match.start())
        if last := _field(self._parts[-1]):
            fields[last] = _READERS.get(last, word_after)(match.string, match.end())
        return fields if all(fields.values()) else None

    @cached_property
    def _parts(self) -> list[str]:
        return list(filter(None, _PARTS.split(self.text)))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """A field at either end has nothing to bound it, so it is read apart."""
        start, end = bool(_field(self._parts[0])), len(self._parts) - bool(_field(self._parts[-1]))
        pattern = _ANY_QUOTES.join(map(_regex, self._parts[start:end]))
        if not self.fields:  # Words within a longer name, such as a test's, are no message.
            pattern = f"(?<![_/])(?-i:(?!(?<=[a-z])[a-z])){pattern}(?![_])"
        return re.compile(pattern + _ANY_QUOTES, re.IGNORECASE)


def _field(part: str) -> str | None:
    return part[1:-1] if re.fullmatch(r"\{\w+\}", part) else None


def _regex(part: str) -> str:
    if part == _GAP:
        return r"(?s:.{0,400}?)"
    if name := _field(part):
        characters = _FIELD_CHARACTERS.get(name, rf"{NAME}|\n")
        return f"(?P<{name}>(?:{characters}){{1,1000}}?)"
    regex = ""
    for char in part.strip(f" {_QUOTES}"):
        if char in f" {_QUOTES}":
            regex += _ANY_QUOTES
        else:
            regex += re.escape(char) + r"\s*+"
    return regex.removesuffix(r"\s*+")
