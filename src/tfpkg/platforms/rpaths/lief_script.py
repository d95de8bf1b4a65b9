"""A script that prints the search paths of ELF and Mach-O files, as LIEF reads them.

It imports nothing of tfpkg. Standard input is a JSON list of file names. The output has one line
of JSON for each file, in which bytes are written in hexadecimal.
"""

from __future__ import annotations

import json
import os
import struct
import sys
from pathlib import Path
from typing import Any

import lief

_MACH_MAGIC, _HEADER_SIZE = b"\xcf\xfa\xed\xfe", 32
_FAT_ENTRIES = {
    b"\xca\xfe\xba\xbe": struct.Struct(">8xI8x"),
    b"\xca\xfe\xba\xbf": struct.Struct(">8xQ16x"),
}


def search_paths(path: Path) -> list[list[str]]:
    with path.open("rb") as stream:  # LIEF can't open a name that isn't UTF-8.
        is_elf = os.pread(stream.fileno(), 4, 0) == b"\x7fELF"
        found = _of_elf(f"/dev/fd/{stream.fileno()}") if is_elf else _of_macho(stream.fileno())
    if not found:
        raise ValueError("it can't be parsed")
    return found


def _of_macho(descriptor: int) -> list[list[str]] | None:
    """For each slice, the paths of its LC_RPATH commands.

    LIEF gets only the load commands. Given TensorFlow's largest library whole, it takes 2 GB.
    """
    found = []
    for offset in _slice_offsets(descriptor):
        size = _HEADER_SIZE + int.from_bytes(os.pread(descriptor, 4, offset + 20), "little")
        slices = lief.MachO.parse(os.pread(descriptor, size, offset), lief.MachO.ParserConfig.quick)
        if slices is None:
            return None
        found += [[_value(command, "path").hex() for command in each.rpaths] for each in slices]
    return found


def _slice_offsets(descriptor: int) -> list[int]:
    """Where the 64-bit little-endian slices of a thin or fat file start."""
    magic, count = struct.unpack(">4sI", os.pread(descriptor, 8, 0))
    offsets = [0]
    if entry := _FAT_ENTRIES.get(magic):
        table = os.pread(descriptor, count * entry.size, 8)
        offsets = [offset for (offset,) in entry.iter_unpack(table)]
    return [at for at in offsets if os.pread(descriptor, 4, at) == _MACH_MAGIC]


def _of_elf(name: str) -> list[list[str]] | None:
    """The values of the file's DT_RPATH tags, and those of its DT_RUNPATH tags."""
    config = lief.ELF.ParserConfig()
    config.parse_dyn_symbols = config.parse_symtab_symbols = config.parse_symbol_versions = False
    config.parse_relocations = config.parse_notes = config.parse_overlay = False
    binary = lief.ELF.parse(name, config)
    if binary is None:
        return None
    kinds = {"rpath": lief.ELF.DynamicEntryRpath, "runpath": lief.ELF.DynamicEntryRunPath}
    return [
        [_value(entry, tag).hex() for entry in binary.dynamic_entries if isinstance(entry, kind)]
        for tag, kind in kinds.items()
    ]


def _value(entry: Any, attribute: str) -> bytes:
    """LIEF gives a value that isn't UTF-8 as bytes, or raises an error that holds those bytes."""
    try:
        value: str | bytes = getattr(entry, attribute)
    except UnicodeDecodeError as error:
        return error.object
    return value.encode() if isinstance(value, str) else value


if __name__ == "__main__":
    lief.logging.disable()
    for name in json.load(sys.stdin):
        os.write(1, json.dumps(search_paths(Path(name))).encode() + b"\n")
    os._exit(0)  # Freeing LIEF's 70,000 objects one by one would take longer than the work.
