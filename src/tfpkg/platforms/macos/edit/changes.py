"""The edits of a thin or fat Mach-O file. No code or data moves, and the signature stays valid."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from tfpkg.platforms.macos.edit.commands import with_paths, write_commands
from tfpkg.platforms.macos.edit.signing import sign
from tfpkg.platforms.macos.macho.file import MachFile, MachImage

NewRpaths = Mapping[str, Sequence[str]]
"""For the processor of each slice that is edited, all of that slice's RPATHs."""


def set_paths(path: Path, rpaths: NewRpaths, renamed: Mapping[str, str]) -> None:
    """Sets the RPATHs and renames needed libraries. A slice that was signed is signed again."""
    with path.open("r+b") as stream:
        for _, image in _slices(stream, rpaths):
            write_commands(stream, image, with_paths(image, rpaths[image.machine], renamed))
        for file, image in _slices(stream, rpaths):
            if image.code_signature:
                sign(stream, file, image)


def sign_slices(path: Path, machines: Collection[str]) -> None:
    with path.open("r+b") as stream:
        for file, image in _slices(stream, machines):
            sign(stream, file, image)


def _slices(stream: BinaryIO, machines: Collection[str]) -> list[tuple[MachFile, MachImage]]:
    stream.flush()
    file = MachFile(stream.fileno())
    return [(file, image) for image in file.images if image.machine in machines]
