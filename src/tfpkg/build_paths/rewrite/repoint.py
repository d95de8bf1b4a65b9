"""Put a C string's new text in an added segment, and point every reference at it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from tfpkg.build_paths.proof.derived import DerivedNumbers
from tfpkg.build_paths.proof.program import Program
from tfpkg.build_paths.proof.state import PathText
from tfpkg.build_paths.proof.walk import follow
from tfpkg.build_paths.rewrite.overwrite import write_patches
from tfpkg.build_paths.scan.embedded import Embedded
from tfpkg.build_paths.scan.references import ReferenceScan, scan_all_references
from tfpkg.build_paths.scan.runs import find_runs
from tfpkg.build_paths.scan.spelling import is_marked
from tfpkg.build_paths.x86_64.values import Reference
from tfpkg.core.errors import TfpkgError
from tfpkg.core.record import plain_record
from tfpkg.model.build_path import Use
from tfpkg.platforms.linux.edit.changes import append_data
from tfpkg.platforms.linux.elf.file import ElfFile

_SECTION = ".tfpkg.paths"
_ALIGNMENT = 16
_OBSTACLES = {
    Use.PIECES: "it is copied in pieces with its length compiled in",
    Use.SIZED: "its length is compiled in",
    Use.POINTER: "not every use of it is known to be as a C string",
}


@plain_record
class Proof:
    """Whether some strings can be repointed at texts of other lengths."""

    obstacle: str | None = None
    assumption: str | None = None
    """A use that couldn't be followed, where nothing in the binary speaks against the repair."""
    formats: frozenset[bytes] = frozenset()
    """The strings that are known to be formats of printf, and nothing else."""
    may_be_format: bool = False
    """Another of them may be read as a format."""


def obstacle_to_repointing(survey: ReferenceScan, text: bytes) -> str | None:
    """What the scan alone shows, which would stop even a text of the same length."""
    strings = [string for string in survey.strings if string.text == text]
    uses = {Use.POINTER if string.echoed else string.use for string in strings}
    if survey.unfollowed:
        return "some code that may refer to it can't be decoded"
    return next((reason for use, reason in _OBSTACLES.items() if use in uses), None)


def prove(program: Program, lengths: Mapping[Embedded, int], folders: tuple[str, ...]) -> Proof:
    """`lengths` has the most that each string's new text can measure."""
    starts = {at: s for s in lengths if s.references for at in s.places[0] if at is not None}
    texts = {at: string.text for at, string in starts.items()}
    literals = {at: PathText(len(string.text), lengths[string]) for at, string in starts.items()}
    if not literals:
        return Proof(obstacle=_OBSTACLES[Use.PIECES])
    references = sorted({r for s in lengths for r in s.references}, key=lambda each: each.site)
    evidence = follow(program, literals, references, partial(is_marked, folders=folders))
    numbers = DerivedNumbers(program, texts, max(lengths.values()), evidence, folders)
    obstacle = evidence.obstacle or numbers.beside_the_uses()
    if evidence.escape and not obstacle and (found := numbers.anywhere()):
        obstacle = f"{evidence.escape}, and {found}"
    is_lost = bool(evidence.escape or evidence.obstacle)
    formats = {at for at in texts if at in evidence.formats - evidence.plain and not is_lost}
    return Proof(
        obstacle=obstacle,
        assumption=evidence.escape,
        formats=frozenset(texts[at] for at in formats),
        may_be_format=evidence.may_be_format
        or bool(evidence.formats - formats)
        or (is_lost and any(b"%" in text for text in texts.values())),
    )


def repoint(path: Path, texts: Mapping[bytes, bytes], folders: tuple[str, ...]) -> None:
    """`texts` maps old to new. The old bytes stay, since a literal may share their tail."""
    content, offsets = b"", {}
    for old, new in texts.items():
        offsets[old] = len(content)
        content += new + bytes(_ALIGNMENT - len(new) % _ALIGNMENT)
    before = _references(path, texts, folders)
    start = append_data(path, _SECTION, content)
    # Making room may move everything, so the references are found again.
    after = _references(path, texts, folders)
    if any(not after[old] or len(after[old]) != len(before[old]) for old in texts):
        raise TfpkgError("its references changed when a segment was added")
    patches: dict[int, int] = {}
    with ElfFile.open(path) as elf:
        for old, references in after.items():
            for reference in references:
                patches.update(_patches(elf, reference, start + offsets[old]))
    write_patches(path, patches)
    if any(_references(path, texts, folders).values()):
        raise TfpkgError("a reference to the old path remained")


def _references(
    path: Path, texts: Mapping[bytes, bytes], folders: tuple[str, ...]
) -> dict[bytes, set[Reference]]:
    found: dict[bytes, set[Reference]] = {old: set() for old in texts}
    with ElfFile.open(path) as elf:
        for string in scan_all_references(elf, find_runs(elf, folders), folders).strings:
            if string.text in found:
                found[string.text] |= string.references
    return found


def _patches(elf: ElfFile, reference: Reference, address: int) -> Iterator[tuple[int, int]]:
    origin = reference.base
    stored = elf.read_address(reference.site, reference.size)
    if int.from_bytes(stored, "little", signed=True) != reference.target - origin:
        raise TfpkgError(f"the reference at {reference.site:#x} isn't understood")
    try:
        encoded = (address - origin).to_bytes(reference.size, "little", signed=True)
    except OverflowError:
        raise TfpkgError("the new segment is out of reach of the code") from None
    yield from enumerate(encoded, reference.site)
