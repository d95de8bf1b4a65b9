"""Finds the export that replaced a missing C++ symbol, given how a framework's names changed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher

from tfpkg.core.record import plain_record
from tfpkg.cxx.abi import readable
from tfpkg.cxx.names import qualified_name
from tfpkg.model.binary import Cause, NearMiss


@plain_record(kw_only=True)
class NameChanges:
    rewrites: Mapping[Cause, tuple[str, str]]
    """Patterns with their replacements. Each turns both spellings of a change into one text.

    They are applied in this order, and ruled out in it: if either of two would explain a name, the
    later one is reported.
    """
    outer_namespaces: tuple[str, ...]
    """The mangled namespaces between which names have moved."""

    def nearest(self, symbol: str, namesakes: Sequence[str]) -> NearMiss | None:
        """The namesake that the fewest known changes explain, or else the most alike."""
        wanted = readable(symbol)
        related = {name: readable(name) for name in namesakes if self._same_family(symbol, name)}
        explained = [
            NearMiss(causes, name)
            for name, offered in related.items()
            if (causes := self._changes(wanted, offered))
        ]
        if explained:
            return min(explained, key=lambda miss: len(miss.causes))
        plain = self._rewrite(wanted, self.rewrites)
        signatures = {name: self._rewrite(text, self.rewrites) for name, text in related.items()}
        alike = [name for name, text in signatures.items() if _function(text) == _function(plain)]
        if not alike:
            return None
        best = max(alike, key=lambda n: SequenceMatcher(None, plain, signatures[n]).quick_ratio())
        return NearMiss((Cause.SIGNATURE_CHANGED,), best)

    def _same_family(self, symbol: str, other: str) -> bool:
        outer = {qualified_name(symbol)[0], qualified_name(other)[0]}
        return len(outer) == 1 or outer.issubset(self.outer_namespaces)

    def _changes(self, wanted: str, offered: str) -> tuple[Cause, ...]:
        needed = set(self.rewrites)
        if self._rewrite(wanted, needed) != self._rewrite(offered, needed):
            return ()
        for cause in self.rewrites:
            if self._rewrite(wanted, needed - {cause}) == self._rewrite(offered, needed - {cause}):
                needed.discard(cause)
        return tuple(cause for cause in Cause if cause in needed)

    def _rewrite(self, name: str, causes: Iterable[Cause]) -> str:
        for cause, (pattern, replacement) in self.rewrites.items():
            if cause in causes:
                name = re.sub(pattern, replacement, name)
        return name


def _function(signature: str) -> str:
    """The qualified name alone: no return type, template arguments or parameters."""
    while (shorter := re.sub(r"<[^<>]*>", "", signature)) != signature:
        signature = shorter
    return signature.partition("(")[0].rpartition(" ")[2]
