"""Chooses how to rewrite the build paths of one binary.

Code may compare two paths under one root, or cut one off the other. So the strings that share a
root form a group, which is rewritten in one way and by one edit, or is left.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from tfpkg.build_paths.check import (
    BUILD_PATH,
    FULL_PLACEHOLDER,
    assumed,
    registered_placeholder,
    shorten,
)
from tfpkg.build_paths.proof.program import Program
from tfpkg.build_paths.rewrite.neighbours import move_aside_and_overwrite, plan_moving_aside
from tfpkg.build_paths.rewrite.overwrite import plan_overwrite, write_patches
from tfpkg.build_paths.rewrite.repoint import Proof, obstacle_to_repointing, prove, repoint
from tfpkg.build_paths.scan.embedded import Embedded
from tfpkg.build_paths.scan.references import scan_all_references
from tfpkg.build_paths.scan.runs import find_runs
from tfpkg.build_paths.scan.spelling import find_paths
from tfpkg.build_paths.targets import Move
from tfpkg.core.record import plain_record
from tfpkg.core.text import decode, encode, some
from tfpkg.model.build_path import Spelled, Use
from tfpkg.model.package import Placeholder
from tfpkg.platforms.linux.elf.file import ElfFile
from tfpkg.repair.base import Edit, RepairContext

NO_PREFIX = "where the package will be installed isn't known, and nothing will relocate it"
IN_A_FORMAT = "it may be a format, in which a % in the prefix is no text"
_OTHER_FORMATS = ((b"{}", re.compile(rb"\{\w*(?::[^{}]*)?\}")), (b"$", re.compile(rb"\$\d")))


@plain_record
class Refusal:
    path: str
    reason: str


Group = tuple[Embedded, ...]


class BinaryPlanner:
    def __init__(
        self,
        context: RepairContext,
        file: str,
        moves: Mapping[str, Move],
        families: Sequence[Collection[str]],
        folders: tuple[str, ...],
    ) -> None:
        """Each of `families` holds the paths that share a root."""
        self._context, self._file, self._moves = context, file, moves
        self._families, self._folders = families, folders

    def plan(self) -> list[Edit | Refusal]:
        with ElfFile.open(self._context.original(self._file)) as elf:
            self._scan = scan_all_references(elf, find_runs(elf, self._folders), self._folders)
            self._program = Program(elf)
            return list(self._plan())

    def _plan(self) -> Iterator[Edit | Refusal]:
        groups = self._groups()
        padded: dict[Embedded, bytes] = {}
        reasons: dict[Group, list[str]] = {group: [] for group in groups}
        for group in groups:
            texts = self._new_texts(group, self._context.final_prefix, pad=True)
            if reason := self._obstacle_to_padding(group, texts):
                reasons[group].append(reason)
            else:
                padded |= texts
        overwrite = plan_overwrite(self._scan, padded, groups)
        done = [string for string in padded if string not in overwrite.refused]
        if done:
            apply = partial(write_patches, patches=overwrite.patches)
            yield self._edit(done, "overwritten at the same length", apply)

        proofs: dict[Group, tuple[Proof, dict[Embedded, bytes]]] = {}
        for group in (group for group in groups if group[0] not in done):
            if refused := overwrite.refused.get(group[0]):
                reasons[group].append(refused)
            proofs[group] = self._prove(group)
        # Moving a neighbour assumes nothing, so it comes before a repair that does.
        unproved = [g for g, (proof, _) in proofs.items() if proof.obstacle or proof.assumption]
        freed = self._freed(unproved, padded, done)
        if freed:
            yield self._moving_aside(freed, padded)
        repointed = {}
        for group, (proof, texts) in proofs.items():
            if group[0] in freed:
                continue
            if proof.assumption and self._context.proved_only and not proof.obstacle:
                proof = Proof(obstacle=f"{proof.assumption}, so --proved-only declines it")
            if proof.obstacle:
                reason = ", and ".join(dict.fromkeys([*reasons[group], proof.obstacle]))
                yield from (Refusal(path, reason) for path in self._paths(group))
            else:
                repointed[group] = proof, texts
        if repointed:
            yield self._repointing(repointed)

    def _groups(self) -> list[Group]:
        """One string may hold paths of two families, which ties those together."""
        strings = [string for string in self._scan.strings if self._paths([string])]
        families = [set(family) for family in self._families]
        for string in strings:
            tied = [family for family in families if not family.isdisjoint(self._paths([string]))]
            families = [*(f for f in families if f not in tied), set().union(*tied)]
        groups = (tuple(s for s in strings if self._paths([s])[0] in family) for family in families)
        return [group for group in groups if group]

    def _obstacle_to_padding(self, group: Group, texts: Mapping[Embedded, bytes]) -> str | None:
        if not self._new_texts(group, self._context.final_prefix, pad=False):
            return "the prefix is known only at install time" if self._placeholder else NO_PREFIX
        if not texts:
            return "the new path is longer than the old one"
        if reason := self._obstacle_in_template(texts):
            return reason
        if not _gains(b"%", texts):
            return None
        proof = prove(self._program, {s: len(s.text) for s in group}, self._folders)
        copied = (s for s in group if s.use is not Use.C_STRING)
        is_near_printf = any(b"%" in s.text or self._program.calls_printf(s.site) for s in copied)
        return IN_A_FORMAT if proof.formats or proof.may_be_format or is_near_printf else None

    def _obstacle_in_template(self, texts: Mapping[Embedded, bytes]) -> str | None:
        """fmt and Abseil have formats of their own, and no call that tells a string to be one."""
        is_unknown = self._placeholder_in(texts.values()) is not None
        for marks, field in _OTHER_FORMATS:
            templates = {s: text for s, text in texts.items() if field.search(s.text)}
            if templates and (is_unknown or _gains(marks, templates)):
                return (
                    f"it looks like a format, in which a {chr(marks[0])} in the prefix is no text"
                )
        return None

    def _prove(self, group: Group) -> tuple[Proof, dict[Embedded, bytes]]:
        """Whether the group can be repointed, and at which texts."""
        texts = self._new_texts(group, self._context.final_prefix or self._placeholder, pad=False)
        if not texts:
            return Proof(obstacle=NO_PREFIX), texts
        obstacles = (self._obstacle(string, text) for string, text in texts.items())
        if reason := next(filter(None, obstacles), None) or self._obstacle_in_template(texts):
            return Proof(obstacle=reason), texts
        proof = prove(self._program, {s: len(text) for s, text in texts.items()}, self._folders)
        if proof.obstacle:
            return proof, texts
        # conda will put any prefix in place of its placeholder, and can't be made to escape it.
        if self._placeholder_in(texts.values()) and (proof.formats or proof.may_be_format):
            return Proof(obstacle=f"{IN_A_FORMAT}, which conda wouldn't escape"), texts
        if _gains(b"%", texts) and proof.may_be_format:
            return Proof(obstacle=IN_A_FORMAT), texts
        for string in (string for string in group if string.text in proof.formats):
            prefix = self._context.final_prefix or self._placeholder
            texts[string] = self._moved(string.text, prefix, pad=False, in_format=True) or b""
        return proof, texts

    def _freed(
        self, stuck: list[Group], padded: Mapping[Embedded, bytes], done: list[Embedded]
    ) -> dict[Embedded, set[bytes]]:
        """The strings of the groups that can be overwritten once their neighbours have moved."""
        groups = [group for group in stuck if group[0] in padded]
        wanted = {string: padded[string] for string in chain(done, *groups)}
        freed = plan_moving_aside(self._scan, wanted, groups, self._folders) if groups else {}
        freed = {string: others for string, others in freed.items() if string not in done}
        return freed if any(freed.values()) else {}

    def _new_texts(self, group: Group, prefix: str | None, *, pad: bool) -> dict[Embedded, bytes]:
        """Empty unless every string of the group has one."""
        texts = {s: text for s in group if (text := self._moved(s.text, prefix, pad=pad))}
        return texts if len(texts) == len(group) else {}

    @property
    def _placeholder(self) -> str | None:
        """The file's own placeholder comes first, since conda allows a file only one."""
        own = registered_placeholder(self._context.audit, self._file)
        return own.prefix if own and self._context.placeholder else self._context.placeholder

    def _paths(self, strings: Iterable[Embedded]) -> list[str]:
        found = (_path(s.text, each) for s in strings for each in s.paths_in_use(self._folders))
        return list(dict.fromkeys(path for path in found if path in self._moves))

    def _moved(
        self, text: bytes, prefix: str | None, *, pad: bool, in_format: bool = False
    ) -> bytes | None:
        """None if the prefix is needed but not known, or if padding can't keep the length."""
        for spelled in reversed(find_paths(text, self._folders)):
            if move := self._moves.get(_path(text, spelled)):
                old, new = encode(move.old), move.replacement(prefix)
                if new is None or (pad and len(new) > len(old)):
                    return None
                if in_format:
                    new = new.replace(b"%", b"%%")
                if pad:
                    is_all = spelled.end == spelled.start + len(old)
                    new = _padded(new, len(old), may_be_file=is_all and bool(move.new))
                text = text[: spelled.start] + new + text[spelled.start + len(old) :]
        return text

    def _obstacle(self, string: Embedded, text: bytes) -> str | None:
        if reason := obstacle_to_repointing(self._scan, string.text):
            return reason
        if not (placeholder := self._placeholder_in([text])):
            return None
        own = registered_placeholder(self._context.audit, self._file)
        is_build = self._context.audit.conditions.building is not None
        if not is_build and len(encode(placeholder.prefix)) < FULL_PLACEHOLDER:
            return "the file's placeholder is too short for a prefix of any length"
        if own and not own.binary:
            return "the file is registered with conda as text"
        folded = (s.text for s in self._scan.strings if s.use in (Use.PIECES, Use.SIZED))
        if not own and not is_build and self._placeholder_in(folded):
            return "registering the placeholder would break another string that holds it"
        return None

    def _placeholder_in(self, texts: Iterable[bytes]) -> Placeholder | None:
        prefix = None if self._context.final_prefix else self._placeholder
        if prefix and any(encode(prefix) in text for text in texts):
            return Placeholder(prefix, binary=True)
        return None

    def _repointing(self, groups: Mapping[Group, tuple[Proof, dict[Embedded, bytes]]]) -> Edit:
        strings = list(chain(*groups))
        texts = {s.text: text for _, each in groups.values() for s, text in each.items()}
        count = len({reference for string in strings for reference in string.references})
        warnings = tuple(
            assumed(self._file, self._paths(group), proof.assumption)
            for group, (proof, _) in groups.items()
            if proof.assumption
        )
        how = f"in an added segment, with {count} reference{'s' * (count != 1)} repointed"
        how += "; assumed to be safe" if warnings else "; proved"
        edit = self._edit(strings, how, partial(repoint, texts=texts, folders=self._folders))
        return replace(edit, placeholder=self._placeholder_in(texts.values()), warnings=warnings)

    def _moving_aside(
        self, freed: Mapping[Embedded, set[bytes]], padded: Mapping[Embedded, bytes]
    ) -> Edit:
        neighbours = set().union(*freed.values())
        moved = some(f'"{decode(text)}"' for text in sorted(neighbours))
        how = f"overwritten at the same length, once {moved} had moved to an added segment"
        texts = {string.text: padded[string] for string in freed}
        apply = partial(
            move_aside_and_overwrite, neighbours=neighbours, texts=texts, folders=self._folders
        )
        return self._edit(list(freed), how, apply)

    def _edit(self, strings: list[Embedded], how: str, apply: partial[None]) -> Edit:
        moves = (f"{shorten(p)} -> {self._moves[p].result(p)}" for p in self._paths(strings))
        summary = f"{', '.join(moves)} ({how})"
        return Edit(path=self._file, rule=BUILD_PATH.name, summary=summary, apply=apply)


def _gains(marks: bytes, texts: Mapping[Embedded, bytes]) -> bool:
    """Whether the new texts have more of these characters than the old ones."""
    return any(new.count(mark) > s.text.count(mark) for s, new in texts.items() for mark in marks)


def _padded(path: bytes, size: int, *, may_be_file: bool) -> bytes:
    """A map may name a file, and that can't be opened with a slash after it."""
    cut = path.rfind(b"/") if may_be_file else len(path)
    return path[:cut] + b"/" * (size - len(path)) + path[cut:]


def _path(text: bytes, spelled: Spelled) -> str:
    return decode(text[spelled.start : spelled.end])
