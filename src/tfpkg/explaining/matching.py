"""Turns the messages that were seen in a log into matches: one for each fault, causes first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tfpkg.core.text import count, some
from tfpkg.explaining.explanation import Match
from tfpkg.explaining.fields import completed, filled, framework_of, shared_fields
from tfpkg.explaining.scanning import Scan, Sighting
from tfpkg.explaining.symbols import likely_causes, proofs
from tfpkg.explaining.table import KnownMessage, MessageKind, known_messages
from tfpkg.frameworks.base import Framework

_SYMBOLS_SHOWN = 2


@dataclass(frozen=True, eq=False)
class Recognised:
    """A match as the text alone gives it, with what is needed to audit it and to word a command."""

    match: Match
    message: KnownMessage
    fields: dict[str, str]
    """Those of its first sighting."""
    in_jvm: bool


def recognise(sightings: Sequence[Sighting], frameworks: Sequence[Framework]) -> list[Recognised]:
    shared = shared_fields(sightings)
    # A remark is no sign: one framework's chatter is in the logs of programs that use another.
    telling = [each for each in sightings if each.message.kind is not MessageKind.REMARK]
    signs = [each for each in telling if each.message.framework]
    in_jvm = any(each.message.in_jvm for each in sightings)
    variants = {(m.instead_of, m.framework): m for m in known_messages(frameworks) if m.instead_of}
    groups: dict[tuple[KnownMessage, Framework, str], list[dict[str, str]]] = defaultdict(list)
    for sighting in (each for each in sightings if each.message.rule):
        framework = framework_of(sighting, signs, frameworks)
        message = variants.get((sighting.message.name, framework), sighting.message)
        fields = completed(shared | sighting.fields, framework)
        # One library may lack a symbol of the framework, and another one of its own.
        groups[message, framework, fields["provider"]].append(fields)
    found = [
        each
        for (message, framework, _), group in groups.items()
        if (each := _recognised(message, group, [framework], in_jvm))
    ]
    kept = _without_echoes(found)
    ranked = sorted((each for each in found if each in kept), key=_rank)
    return sorted(ranked, key=lambda each: _place(each, ranked))


def remarks(scan: Scan) -> tuple[str, ...]:
    messages = (sighting.message for sighting in scan.sightings)
    lines = [message.meaning for message in messages if message.kind is MessageKind.REMARK]
    if not scan.is_complete:
        lines.append("Some messages come in so many variations that only a sample was read.")
    return tuple(dict.fromkeys(lines))


def _rank(found: Recognised) -> int:
    return list(MessageKind).index(found.message.kind)


def _place(found: Recognised, ranked: Sequence[Recognised]) -> float:
    effects = (n for n, each in enumerate(ranked) if each.match.rule in found.message.cause_of)
    return next((n - 0.5 for n in effects), ranked.index(found))


def _without_echoes(found: Sequence[Recognised]) -> list[Recognised]:
    """Drops the matches that only repeat, more vaguely, what another says."""
    rules = {each.match.rule for each in found}
    kept: list[Recognised] = []
    for each in sorted(found, key=lambda each: (_rank(each), bool(each.message.yields_to))):
        is_supported = not each.message.only_with or rules.intersection(each.message.only_with)
        if is_supported and not any(other.match.rule in each.message.yields_to for other in kept):
            kept.append(each)
    return kept


def _recognised(
    message: KnownMessage,
    group: Sequence[dict[str, str]],
    frameworks: Sequence[Framework],
    in_jvm: bool,
) -> Recognised | None:
    def gathered(*texts: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(text for fields in group for text in filled(texts, fields)))

    subjects, symbols, files = gathered(*message.subjects), gathered("{symbol}"), gathered("{file}")
    # A log may word one fault twice, and name the file only once.
    first = next((fields for fields in group if "file" in fields), group[0])
    fields = first | {"subjects": some(subjects)}
    meaning = next(filled([message.meaning], fields), None)
    if meaning is None:
        return None
    details = [line for symbol in symbols[:_SYMBOLS_SHOWN] for line in proofs(symbol, frameworks)]
    if len(symbols) > _SYMBOLS_SHOWN:
        details.append(f"and {count(len(symbols) - _SYMBOLS_SHOWN, 'more symbol')}")
    details += gathered(*message.details)[:8]
    if len(files) > 1:
        details.append(f"also in  {some(file for file in files if file != first['file'])}")
    likely = (
        str(cause) for symbol in symbols for cause in likely_causes(symbol) if message.guesses
    )
    match = Match(
        rule=message.rule,
        message=meaning,
        remedy=message.remedy.format_map(fields),
        causes=tuple(dict.fromkeys((*gathered(*message.causes), *likely))),
        subjects=subjects,
        details=tuple(details),
        files=files,
        kind=message.kind.value,
        suspects=message.suspects,
    )
    return Recognised(match, message, fields, in_jvm)
