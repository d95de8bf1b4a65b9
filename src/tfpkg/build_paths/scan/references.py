"""Follow the references to a binary's build paths, within a budget."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tfpkg.build_paths.scan.embedded import Embedded, embedded_strings
from tfpkg.build_paths.scan.runs import TextRun, is_rust
from tfpkg.build_paths.scan.spelling import (
    MARK_END,
    MAX_PATH,
    PIECE_ALIGNMENT,
    is_build_command,
    is_rust_source,
    is_source,
    marked_words,
    may_be_marked,
)
from tfpkg.build_paths.x86_64.functions import Functions
from tfpkg.build_paths.x86_64.machine import Watch
from tfpkg.build_paths.x86_64.references import (
    PossibleReference,
    Spans,
    candidates,
    got_address,
    large_model_candidates,
    paths_in_immediates,
)
from tfpkg.build_paths.x86_64.relocations import Relocations, offset_table_entries
from tfpkg.build_paths.x86_64.trace import trace_function
from tfpkg.build_paths.x86_64.values import Data, Pointer, PointerUse, Reference, Trace, Value
from tfpkg.core.record import plain_record
from tfpkg.platforms.linux.elf.file import ElfFile

SMALL_CODE = 4 << 20
"""Up to this much code gets the searches that would be too slow for TensorFlow's own libraries."""
_CODE_BUDGET = 512 << 10
"""The most code that is decoded for paths that may be in use, which takes some seconds."""
_SOURCE_BUDGET = 24 << 10
"""The same for what is spelled like a source path, which thousands of functions may log."""
_LARGEST_FUNCTION = 256 << 10
_COST_OF_A_USE = 32
_MAX_SLOTS = 4096
"""These three limits bound the memory that the strings take."""


@plain_record
class ReferenceScan:
    strings: tuple[Embedded, ...] = ()
    """The strings with a build path, and all others that share their bytes or their functions."""
    inspected: frozenset[int | None] = frozenset()
    """The addresses of bytes that code compares or computes with."""
    loaded: frozenset[int | None] = frozenset()
    """The addresses of the text that code loads or has in its immediates."""
    unfollowed: tuple[int, ...] = ()
    """The addresses that may be referred to by code which couldn't be decoded."""


def scan_references(
    elf: ElfFile, runs: list[TextRun], folders: tuple[str, ...], more: Sequence[range] = ()
) -> ReferenceScan:
    """Finds which paths are in use. Every reference into `more` is followed too, at any cost."""
    is_small = sum(size for _, size in elf.code_ranges) <= SMALL_CODE
    sites = list(_sites_of_immediates(elf, folders)) if is_small or more else []
    likely, others = [*more, *_mistaken_for_rust_sources(elf, runs, folders)], []
    for run in runs:
        starts = _starts_if_all_inert(run, folders)
        if not starts:
            likely.append(run.span)
        # A piece has no NUL, so it may run on into a name that ends in ".cc". But it is aligned.
        elif is_small or any(start % PIECE_ALIGNMENT == 0 for start in starts):
            others.append(run.span)
    if not (sites or likely or others):
        return ReferenceScan()
    scanner = _ReferenceScanner(elf, Spans(likely), Spans(likely + others), is_small)
    return scanner.scan(sites, is_thorough=is_small or bool(more))


def scan_all_references(
    elf: ElfFile, runs: list[TextRun], folders: tuple[str, ...]
) -> ReferenceScan:
    """Also finds whatever else uses the bytes of a path in use, which a repair must know."""
    used = [s for s in scan_references(elf, runs, folders).strings if s.paths_in_use(folders)]
    own = Spans.of(at for string in used for each in string.places for at in each)
    around = [run.span for run in runs if own.meets(run.address, run.address + len(run.text))]
    return scan_references(elf, runs, folders, own.ranges + around)


def _sites_of_immediates(elf: ElfFile, folders: tuple[str, ...]) -> Iterator[int]:
    """Code that spells out a build path, or the part that shows it to be one."""
    yield from (site for site, text in paths_in_immediates(elf) if may_be_marked(text, folders))
    for offset, size in elf.code_ranges:
        for at, _ in elf.find((MARK_END,), offset, size):
            yield elf.address_of(at) or 0


def _starts_if_all_inert(run: TextRun, folders: tuple[str, ...]) -> list[int]:
    """Where a run's paths start, if they are all source names or in a compiler's command line."""
    words = list(marked_words(run.text, folders))
    if len(run.text) >= MAX_PATH and len(words) > 1:
        words.pop()  # It may have been cut short.
    if is_build_command(run.text) or all(is_source(word) for _, word in words):
        return [run.address + start for start, _ in words]
    return []


def _mistaken_for_rust_sources(
    elf: ElfFile, runs: list[TextRun], folders: tuple[str, ...]
) -> list[range]:
    """The runs in which a folder may only seem to be a source name, as one follows it.

    Rust keeps a real source name in a record, as a pointer and a length that reaches its ".rs".
    """
    names = {
        run.address + start: run
        for run in runs
        for start, word in marked_words(run.text, folders)
        if is_rust_source(word)
    }
    if not names or not is_rust(elf):
        return []
    for slot, reference in Relocations(elf).slots(Spans(r.span for r in names.values())).items():
        if run := names.get(reference.target):
            length = _word(elf, slot + 8, 8).number
            if run.text[reference.target - run.address :][:length].endswith(b".rs"):
                del names[reference.target]
    return [run.span for run in names.values()]


def _word(elf: ElfFile, address: int, size: int) -> Data:
    offset = elf.offset_of(address)
    if offset is None or offset + size > elf.size:
        return Data.computed(0, size)
    return Data.stored_at(elf.read(offset, size), address)


class _ReferenceScanner:
    """Every reference into `likely` is followed, and as many into `spans` as is affordable."""

    def __init__(self, elf: ElfFile, likely: Spans, spans: Spans, is_small: bool) -> None:
        self._elf, self._likely, self._spans, self._is_small = elf, likely, spans, is_small
        self._functions = Functions(elf)
        self._relocations = Relocations(elf)
        slots = list(self._relocations.slots(likely).items()) if likely.ranges else []
        self._slots = dict(slots[:_MAX_SLOTS])
        self._left_over = {reference.target for _, reference in slots[_MAX_SLOTS:]}
        self._watch = Watch(elf, spans, self._slots, got_address(elf))

    def scan(self, sites: Iterable[int], *, is_thorough: bool) -> ReferenceScan:
        required, optional = self._functions_to_read(sites, self._candidates(is_thorough))
        traces = [*self._traces(required, _CODE_BUDGET), *self._traces(optional, _SOURCE_BUDGET)]
        decoded = Spans(trace.decoded for trace in traces if trace.decoded)
        missed = (c.target for each in required.values() for c in each if c.site not in decoded)
        targets = [self._slots[at].target if at in self._slots else at for at in missed]
        traces += self._uses_in_data()
        name_of, has_rust = self._relocations.function_name, self._is_rust(traces)
        strings = embedded_strings(self._elf, self._spans, traces, name_of, is_rust=has_rust)
        return ReferenceScan(
            tuple(strings),
            frozenset().union(*(trace.inspected for trace in traces)),
            frozenset(at for trace in traces for data in trace.texts for at in data.places),
            tuple(self._left_over.union(targets)),
        )

    def _is_rust(self, traces: list[Trace]) -> bool:
        return any(trace.uses for trace in traces) and is_rust(self._elf)

    def _candidates(self, is_thorough: bool) -> list[PossibleReference]:
        slots = [range(slot, slot + 1) for slot in self._slots]
        found = list(candidates(self._elf, Spans(self._spans.ranges + slots)))
        # The large model takes another pass over the code, so an audit first needs a reason.
        reached = Spans.of(each.target for each in found)
        if is_thorough or not all(reached.meets(s.start, s.stop) for s in self._likely.ranges):
            wanted = self._spans if self._is_small else self._likely
            found += large_model_candidates(self._elf, Spans(wanted.ranges + slots))
        return found

    def _functions_to_read(
        self, sites: Iterable[int], references: list[PossibleReference]
    ) -> tuple[dict[range, list[PossibleReference]], set[range]]:
        required: dict[range, list[PossibleReference]] = defaultdict(list)
        required |= {self._functions.around(site): [] for site in sites}
        optional = set()
        for found in references:
            is_load = not found.only_points and found.target % PIECE_ALIGNMENT == 0
            if found.target in self._likely or found.target in self._slots:
                required[self._functions.around(found.site)].append(found)
            elif is_load and _word(self._elf, found.target, 1).value == b"/":
                required.setdefault(self._functions.around(found.site), [])
            elif self._is_small:
                optional.add(self._functions.around(found.site))
        return required, optional - required.keys()

    def _traces(self, functions: Iterable[range], budget: int) -> Iterator[Trace]:
        for function in sorted(functions, key=lambda each: (len(each), each.start)):
            budget -= len(function)
            if 0 < len(function) <= _LARGEST_FUNCTION and budget >= 0:
                trace = trace_function(self._watch, function)
                budget -= _COST_OF_A_USE * len(trace.uses)
                yield trace

    def _uses_in_data(self) -> Iterator[Trace]:
        for slot, reference in self._slots.items():
            yield self._slot_trace(slot, reference)
        for entry in offset_table_entries(self._elf, self._functions, self._likely):
            use = PointerUse(Pointer(entry.target, entry), computed_with=True)
            yield Trace(range(entry.site, entry.site), uses={use})
        for public in self._relocations.public(self._likely) if self._likely.ranges else ():
            for span in self._likely.overlaps(public):
                # A span may begin with the NUL of whatever comes before.
                start = span.start + (_word(self._elf, span.start, 1).value == b"\0")
                if start not in span:
                    continue
                pointer = Pointer(start, Reference(start, start, 0))
                yield Trace(range(start, start), uses={PointerUse(pointer)})

    def _slot_trace(self, slot: int, reference: Reference) -> Trace:
        """A pointer in a table, whose neighbouring fields may hold its length or its end."""
        beside: list[Value] = []
        for address in (slot - 8, slot + 8):
            other = self._slots.get(address)
            beside.append(Pointer(other.target, other) if other else _word(self._elf, address, 8))
        use = PointerUse(Pointer(reference.target, reference), tuple(beside))
        return Trace(range(slot, slot), uses={use})
