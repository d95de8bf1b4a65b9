"""The strings that a binary's code can produce, and where each of their bytes is stored.

An audit reads a path's use off these records, and a repair rewrites their places.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfpkg.build_paths.scan.runs import TextRun, is_array, string_at
from tfpkg.build_paths.scan.spelling import find_paths, looks_inert
from tfpkg.build_paths.x86_64.references import Spans
from tfpkg.build_paths.x86_64.values import (
    Copy,
    Data,
    Pointer,
    PointerUse,
    Reference,
    Trace,
    Value,
)
from tfpkg.core.record import plain_record
from tfpkg.model.build_path import Purpose, Spelled, Use
from tfpkg.platforms.linux.elf.file import ElfFile

_OPENS = re.compile(
    rb"_*(?:f?open|openat|freopen|opendir|dlm?open|e?access|faccessat|l?x?stat|fstatat|realpath"
    rb"|chdir|system|popen|exec[lv]p?e?|posix_spawnp?|glob|scandir)(?:64)?(?:_2|_chk)?"
    rb"|_ZNSt1[34]basic_(?:filebuf|[io]?fstream)I.*PKc.*"
)
_PRINTS = re.compile(rb"_*(?:puts|printf|perror|syslog|warnx?|errx?|error)(?:_chk)?")
_WRITES_TO_STREAM = re.compile(
    rb"_*(?:fputs|fprintf|fwrite)(?:_chk|_unlocked)?|_ZSt16__ostream_insertI.*|_ZStlsISt11char_.*"
)
_CONSOLE = re.compile(rb"stdout|stderr|_ZSt4c(?:out|err|log)")
_OTHER_STREAM = re.compile(
    rb"(?:f|fd|fre|p|fmem)open(?:64)?|open_memstream|_Z.*(?:stringstream|stringbuf|fstream|filebuf).*"
)
_SHORTEST_ECHO = 4
_SHORTEST_COMPARED = 8


@plain_record
class _InARow:
    """The consecutive addresses of a literal's bytes. A tuple of sets would take 200 bytes each."""

    addresses: range

    def __getitem__(self, index: int) -> frozenset[int | None]:
        return frozenset({self.addresses[index]})

    def __iter__(self) -> Iterator[frozenset[int | None]]:
        return (frozenset({address}) for address in self.addresses)


Places = tuple[frozenset[int | None], ...] | _InARow


@plain_record(kw_only=True)
class Embedded:
    text: bytes
    places: Places
    """For each byte, every address that stores it; None if some copy of it is computed."""
    use: Use
    site: int
    """The address of a function or of a word of data that uses it."""
    references: frozenset[Reference] = frozenset()
    """For a literal, everything that points at it."""
    purpose: Purpose = Purpose.UNSEEN
    is_whole: bool = True
    """Its end was seen, so no piece of it can have gone unnoticed."""
    echoed: frozenset[int] = frozenset()
    """The indices of bytes that code compares against, or holds in a constant of unknown use."""

    def paths_in_use(self, folders: tuple[str, ...]) -> list[Spelled]:
        found = find_paths(self.text, folders)
        is_opened = self.purpose is Purpose.OPENED
        return [each for each in found if is_opened or not looks_inert(self.text, each)]


@dataclass(frozen=True, eq=False)
class _Texts:
    """The text that a function handles. It is sorted out once, as there may be many strings."""

    trace: Trace

    @cached_property
    def _uncopied(self) -> list[tuple[int | None, bytes]]:
        """The address and text of each piece that is in no finished copy."""
        finished = (copy for copy in self.trace.copies if copy.terminator)
        copied = {at for copy in finished for each in copy.places for at in each}
        pieces = ((data.places[0], data.value.rstrip(b"\0")) for data in self.trace.texts)
        return [(at, piece) for at, piece in pieces if len(piece) > 1 and at not in copied]

    def echoes(self, text: bytes, places: Places) -> Iterator[bytes]:
        """The parts of `text` that the function also holds elsewhere, for no known reason."""
        pieces = [(at, piece) for at, piece in self._uncopied if piece in text]
        own = frozenset().union(*places) if pieces else frozenset()
        for at, piece in pieces:
            if at not in own and (len(piece) >= _SHORTEST_ECHO or text.endswith(piece)):
                yield piece


@plain_record
class _User:
    site: int
    use: PointerUse
    texts: _Texts

    @property
    def trace(self) -> Trace:
        return self.texts.trace


def embedded_strings(
    elf: ElfFile,
    spans: Spans,
    traces: Sequence[Trace],
    name_of: Callable[[int], bytes],
    *,
    is_rust: bool,
) -> list[Embedded]:
    """Every string that is copied in the traces, or that they point at within `spans`."""
    users: dict[int, list[_User]] = defaultdict(list)
    texts = {id(trace): _Texts(trace) for trace in traces}
    for trace in traces:
        for use in trace.uses:
            # A pointer that walks up from a string's start, or down from its end, is that string's.
            owner = min(use.pointer.address, use.pointer.origin.target)
            for address in {_start(elf, at, trace) for at in (owner, use.pointer.origin.target)}:
                if address in spans:
                    users[address].append(_User(trace.decoded.start, use, texts[id(trace)]))
    runs = [TextRun(address, string_at(elf, address)) for address in sorted(users)]
    literals = [_literal(elf, run, users[run.address], name_of) for run in runs if run.text]
    if is_rust:
        literals = [_cut_to_length(string, users) for string in literals]
    copying = (each for each in texts.values() if each.trace.copies)
    copies = [string for each in copying for string in _copies(each, runs, users)]
    compared = {
        data.value.rstrip(b"\0")
        for trace in traces
        for data in trace.texts
        if len(data.value.rstrip(b"\0")) >= _SHORTEST_COMPARED and data.places[0] in trace.inspected
    }
    strings = (
        replace(string, echoed=string.echoed | _indices(string.text, compared))
        for string in literals + copies
    )
    return sorted(strings, key=lambda string: (string.site, string.text))


def _start(elf: ElfFile, address: int, trace: Trace) -> int:
    """A compiler that knows a loop's first byte points at the one after it, or the one before."""
    offset = elf.offset_of(address - 2)
    near = elf.read(offset, 4) if offset is not None and offset + 4 <= elf.size else b""
    if near.startswith(b"\0/"):
        return address - 1
    if near.endswith(b"\0/") and any(data.places[0] == address + 2 for data in trace.texts):
        return address + 1
    return address


def _literal(
    elf: ElfFile, run: TextRun, users: list[_User], name_of: Callable[[int], bytes]
) -> Embedded:
    sized = [user for user in users if _has_length(run, user)]
    unclear = [user for user in users if _is_worked_on(run, user)]
    is_plain = not unclear and not is_array(elf, run)
    places = _InARow(range(run.address, run.address + len(run.text)))
    echoes = (e for texts in {user.texts for user in users} for e in texts.echoes(run.text, places))
    return Embedded(
        text=run.text,
        places=places,
        use=Use.SIZED if sized else Use.C_STRING if is_plain else Use.POINTER,
        site=min(user.site for user in sized or unclear or users),
        references=frozenset(user.use.pointer.origin for user in users),
        purpose=_purpose(users, name_of),
        echoed=_indices(run.text, echoes),
    )


def _cut_to_length(string: Embedded, users: Mapping[int, list[_User]]) -> Embedded:
    """Rust's strings have no NUL. Each ends at its length, or else where the next one starts."""
    assert isinstance(string.places, _InARow)
    whole = string.places.addresses
    limit = next((size for size, at in enumerate(whole) if size and at in users), len(whole))
    beside = (value for user in users[whole.start] for value in user.use.beside)
    lengths = (value.number for value in beside if isinstance(value, Data))
    # Another argument may be any number, so it counts only if it leaves a whole path.
    paths = (size for size in lengths if 0 < size <= limit and find_paths(string.text[:size]))
    size = max(paths, default=limit)
    if size == len(whole):
        return string
    return replace(string, text=string.text[:size], places=_InARow(whole[:size]), use=Use.SIZED)


def _purpose(users: list[_User], name_of: Callable[[int], bytes]) -> Purpose:
    callees = {user.use.callee: name_of(user.use.callee) for user in users if user.use.callee}
    if any(map(_OPENS.fullmatch, callees.values())):
        return Purpose.OPENED
    printed = set()
    for user in users:
        if user.use.callee and _prints(callees[user.use.callee], user.trace, name_of):
            printed.add(user.use.pointer.origin)
        elif user.use != PointerUse(user.use.pointer):  # More happens than taking its address.
            return Purpose.UNSEEN
    is_all = printed == {user.use.pointer.origin for user in users}
    return Purpose.PRINTED if is_all else Purpose.UNSEEN


def _prints(callee: bytes, trace: Trace, name_of: Callable[[int], bytes]) -> bool:
    """A stream may be a file or a string, unless the function has only the console's at hand."""
    if not _WRITES_TO_STREAM.fullmatch(callee):
        return _PRINTS.fullmatch(callee) is not None
    names = list(map(name_of, trace.reached))
    return any(map(_CONSOLE.fullmatch, names)) and not any(map(_OTHER_STREAM.fullmatch, names))


def _is_read(run: TextRun, user: _User) -> bool:
    """Whether the function gets at the bytes itself, and doesn't just pass their address on."""
    own = range(run.address, run.address + len(run.text))
    loaded = (data.places[0] for data in user.trace.texts if len(data.value) > 1)
    return user.use.computed_with or any(at is not None and at in own for at in loaded)


def _has_length(run: TextRun, user: _User) -> bool:
    size, pointer = len(run.text), user.use.pointer

    def is_length_or_end(value: Value) -> bool:
        if isinstance(value, Pointer):
            return value.address == run.address + size
        return isinstance(value, Data) and size in (value.number, value.part(0, 4).number)

    return (
        pointer.origin.target == run.address + size
        or any(map(is_length_or_end, user.use.beside))
        or (_is_read(run, user) and size in user.trace.numbers)
    )


def _is_worked_on(run: TextRun, user: _User) -> bool:
    """Whether code does more than pass on a plain reference to the string's start."""
    origin = user.use.pointer.origin
    if _is_read(run, user) or origin.target != run.address or not origin.size:
        return True
    # Two pointers into one text may be the ends of a range.
    others = (value.address for value in user.use.beside if isinstance(value, Pointer))
    return any(run.address < address <= run.address + len(run.text) for address in others)


def _copies(
    texts: _Texts, runs: list[TextRun], users: dict[int, list[_User]]
) -> Iterator[Embedded]:
    trace = texts.trace
    # A jump table has no NUL either, so it seems to run on into the literal after it.
    literals = (run for run in runs if b"\xff\xff" not in run.text)
    pointed_at = [r.span for r in literals if any(user.trace is trace for user in users[r.address])]
    # Moving a literal through its pointer, in whatever order, makes no string of its own.
    copies = [c for c in trace.copies if not any(_comes_from(c, span) for span in pointed_at)]
    open_ended = sum(len(copy.text) >= 8 and not copy.terminator for copy in copies)
    for copy in copies:
        size = len(copy.text)
        # A copy that lacks its last piece is whole words long, and so are many other constants.
        has_length = size in trace.numbers and (size % 8 != 0 or open_ended == 1)
        yield Embedded(
            text=copy.text,
            places=copy.places,
            use=Use.POINTER if _is_whole_literal(copy) else Use.PIECES,
            site=trace.decoded.start,
            is_whole=bool(copy.terminator) or has_length,
            echoed=_indices(copy.text, texts.echoes(copy.text, copy.places)),
        )


def _comes_from(copy: Copy, span: range) -> bool:
    return all(place is not None and place in span for places in copy.places for place in places)


def _is_whole_literal(copy: Copy) -> bool:
    """Copied with its own NUL, as by strcpy, a shorter string would still end where it should."""
    start = next(iter(copy.places[0]))
    everything = (*copy.places, copy.terminator)
    return start is not None and all(places == {start + i} for i, places in enumerate(everything))


def _indices(text: bytes, pieces: Iterable[bytes]) -> frozenset[int]:
    matches = (m for piece in pieces if piece in text for m in re.finditer(re.escape(piece), text))
    return frozenset(index for match in matches for index in range(*match.span()))
