"""Rewrites a slice's load commands, within the padding that lies before its first section."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import BinaryIO

from tfpkg.core.errors import RefusedEditError
from tfpkg.core.text import encode
from tfpkg.platforms.macos.macho.file import DYLIB_COMMANDS, HEADER, LC_RPATH, MachImage

SIGNATURE_COMMAND = struct.Struct("<IIII")
_COUNTS_OFFSET = 16
"""Where the header has the number of commands, and then their size."""


def with_paths(image: MachImage, rpaths: Sequence[str], renamed: Mapping[str, str]) -> list[bytes]:
    """The slice's commands, with these RPATHs and with new names for some of its libraries.

    The libraries keep their order, since imports refer to them by number.
    """
    commands, pending = [], [_with_text(struct.pack("<III", LC_RPATH, 0, 12), r) for r in rpaths]
    for command in image.commands:
        if command.kind == LC_RPATH:
            commands += pending[:1]
            del pending[:1]
        elif command.kind in DYLIB_COMMANDS and command.text in renamed:
            commands.append(
                _with_text(command.data[: command.numbers(1)[0]], renamed[command.text])
            )
        else:
            commands.append(command.data)
    return commands + pending


def write_commands(stream: BinaryIO, image: MachImage, commands: Sequence[bytes]) -> None:
    table, old_size = b"".join(commands), image.commands_end - HEADER.size
    lacking = HEADER.size + len(table) - contents_start(image)
    if lacking > 0:
        raise RefusedEditError(
            f"its header needs {lacking} more bytes of padding for the new load commands; "
            "link it with -Wl,-headerpad_max_install_names"
        )
    stream.seek(image.offset + _COUNTS_OFFSET)
    stream.write(struct.pack("<II", len(commands), len(table)))
    stream.seek(image.offset + HEADER.size)
    stream.write(table.ljust(old_size, b"\0"))  # No build path may stay behind in the padding.


def contents_start(image: MachImage) -> int:
    """The offset at which the padding after the load commands ends."""
    starts = [section.offset for section in image.sections if section.is_in_file]
    starts += (segment.offset for segment in image.segments if segment.offset and segment.size)
    return min(starts, default=image.commands_end)


def _with_text(fields: bytes, text: str) -> bytes:
    """A command that has these fields, but for its size, and ends with a path."""
    data = fields + encode(text) + b"\0"
    data += bytes(-len(data) % 8)
    return data[:4] + struct.pack("<I", len(data)) + data[8:]
