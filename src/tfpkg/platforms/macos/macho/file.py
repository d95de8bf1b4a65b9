"""The slices and load commands of a Mach-O file, validated before anything else trusts them.

Reads go through pread and not mmap, so that a 600 MB library never counts as resident memory.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from tfpkg.core.errors import DamagedBinaryError, OmittedBytesError
from tfpkg.core.record import plain_record
from tfpkg.core.text import decode
from tfpkg.model.macho import Dylib
from tfpkg.platforms.macos.macho.magic import FAT_MAGIC, FAT_MAGIC_64, MAGIC, MAX_SLICES

_FAT_ENTRIES = {FAT_MAGIC: struct.Struct(">IIIII"), FAT_MAGIC_64: struct.Struct(">IIQQI4x")}

CPU_X86_64, CPU_ARM64 = 0x1000007, 0x100000C
_MACHINES = {CPU_X86_64: "x86_64", CPU_ARM64: "arm64"}
_SPECIAL_MACHINES = {(CPU_X86_64, 8): "x86_64h", (CPU_ARM64, 2): "arm64e"}
MH_OBJECT, MH_EXECUTE, MH_DYLIB, MH_BUNDLE, MH_DSYM = 1, 2, 6, 8, 10
MH_TWOLEVEL, MH_WEAK_DEFINES = 0x80, 0x8000
PLATFORM_MACOS = 1

LC_SYMTAB, LC_DYSYMTAB, LC_LOAD_DYLIB, LC_ID_DYLIB = 0x2, 0xB, 0xC, 0xD
LC_SEGMENT_64, LC_CODE_SIGNATURE, LC_BUILD_VERSION = 0x19, 0x1D, 0x32
LC_DYLD_INFO, LC_DYLD_INFO_ONLY = 0x22, 0x80000022
LC_LOAD_WEAK_DYLIB, LC_RPATH, LC_REEXPORT_DYLIB = 0x80000018, 0x8000001C, 0x8000001F
LC_LOAD_UPWARD_DYLIB, LC_DYLD_EXPORTS_TRIE = 0x80000023, 0x80000033
LC_DYLD_CHAINED_FIXUPS = 0x80000034
DYLIB_COMMANDS = (LC_LOAD_DYLIB, LC_LOAD_WEAK_DYLIB, LC_REEXPORT_DYLIB, LC_LOAD_UPWARD_DYLIB)
# Before LC_BUILD_VERSION, each operating system had a command of its own.
_PLATFORM_OF_VERSION_COMMAND = {0x24: PLATFORM_MACOS, 0x25: 2, 0x2F: 3, 0x30: 4}
# Since macOS 15, a library's command may hold this in place of a date, and flags after it.
_DYLIB_USE_MARKER, _USE_WEAK, _USE_REEXPORT = 0x1A741800, 1, 2

HEADER = struct.Struct("<4sIIIIIII")
_SEGMENT = struct.Struct("<8x16sQQQQIIII")
_SECTION = struct.Struct("<16s16sQQI12xI12x")
_ZERO_FILLED = (0x1, 0xC, 0x12)
_C_STRINGS = 0x2
_HOLDS_CODE = 0x80000400

MAX_TABLE_BYTES = 128 << 20
"""The largest table that is read whole. TensorFlow's largest is a sixth of this."""
_MAX_COMMAND_BYTES = 4 << 20
_CHUNK = 4 << 20


@plain_record
class LoadCommand:
    kind: int
    offset: int
    """From the start of its slice."""
    data: bytes
    """The whole command, with its kind and size."""

    def numbers(self, count: int) -> tuple[int, ...]:
        """The 32-bit fields that follow the kind and the size."""
        if len(self.data) < 8 + 4 * count:
            raise DamagedBinaryError(f"its load command {self.kind:#x} is too short")
        return struct.unpack_from(f"<{count}I", self.data, 8)

    @property
    def text(self) -> str:
        """The path in a command that names a library or an RPATH."""
        (start,) = self.numbers(1)
        end = self.data.find(b"\0", start)
        if start < 12 or end < 0:
            raise DamagedBinaryError("a path lies outside its load command")
        return decode(self.data[start:end])


@plain_record
class MachSection:
    segment: str
    name: str
    address: int
    size: int
    offset: int
    flags: int

    @property
    def is_in_file(self) -> bool:
        return self.flags & 0xFF not in _ZERO_FILLED and self.offset > 0 and self.size > 0

    @property
    def holds_code(self) -> bool:
        return bool(self.flags & _HOLDS_CODE)

    @property
    def holds_c_strings(self) -> bool:
        return self.flags & 0xFF == _C_STRINGS


@plain_record
class MachSegment:
    name: str
    address: int
    memory_size: int
    offset: int
    size: int
    sections: tuple[MachSection, ...]
    command: LoadCommand


@plain_record
class BuildVersion:
    platform: int
    minos: tuple[int, ...]
    sdk: tuple[int, ...]


class MachFile:
    """A thin or fat Mach-O file."""

    def __init__(self, descriptor: int, omitted: range = range(0)) -> None:
        self.size = os.fstat(descriptor).st_size
        whole = FilePart(descriptor, 0, self.size, omitted)
        magic = whole.read(0, 4, "the Mach-O header")
        self.is_fat = magic in _FAT_ENTRIES
        self.parts = _fat_parts(whole, _FAT_ENTRIES[magic]) if self.is_fat else [whole]
        """Every slice, also one that is 32-bit, big-endian or a static library."""
        self.images = tuple(MachImage(part) for part in self.parts if part.magic == MAGIC)
        """The 64-bit little-endian slices, in the file's order."""

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[MachFile]:
        with path.open("rb", buffering=0) as stream:
            yield cls(stream.fileno())


@plain_record
class FilePart:
    """A range of a file. Any read outside it raises DamagedBinaryError."""

    descriptor: int
    offset: int
    size: int
    omitted: range

    @property
    def magic(self) -> bytes:
        return self.read(0, 4, "the Mach-O header")

    def read(self, offset: int, size: int, what: str) -> bytes:
        self.check_range(offset, size, what)
        if size > MAX_TABLE_BYTES:
            raise DamagedBinaryError(f"{what} is over the limit of {MAX_TABLE_BYTES >> 20} MB")
        start = self.offset + offset
        if size and start < self.omitted.stop and start + size > self.omitted.start:
            raise OmittedBytesError
        return os.pread(self.descriptor, size, start) if size else b""

    def check_range(self, offset: int, size: int, what: str) -> None:
        if offset < 0 or size < 0 or (size and offset + size > self.size):
            raise DamagedBinaryError(
                f"it is truncated: {what} ends at byte {offset + size:,} of {self.size:,}"
            )


class MachImage:
    """One 64-bit slice. All offsets count from its start, which is at `offset` in the file."""

    def __init__(self, part: FilePart) -> None:
        self._part = part
        self.offset, self.size = part.offset, part.size
        _, cpu, subtype, *fields, _ = HEADER.unpack(self.read(0, HEADER.size, "the Mach-O header"))
        self.machine = _SPECIAL_MACHINES.get((cpu, subtype & 0xFFFFFF)) or _MACHINES.get(
            cpu, f"processor {cpu:#x}"
        )
        self.type: int = fields[0]
        self.flags: int = fields[3]
        self.commands_end: int = HEADER.size + fields[2]
        self.commands = self._read_commands(count=fields[1], size=fields[2])

    def read(self, offset: int, size: int, what: str = "a table") -> bytes:
        return self._part.read(offset, size, what)

    def chunks(self, offset: int, size: int, overlap: int = 0) -> Iterator[tuple[int, bytes]]:
        """(offset, bytes) over a range; each chunk runs `overlap` bytes into the next."""
        end = offset + size
        for start in range(offset, end, _CHUNK):
            yield start, self.read(start, min(_CHUNK + overlap, end - start))

    def commands_of(self, *kinds: int) -> list[LoadCommand]:
        return [command for command in self.commands if command.kind in kinds]

    def command(self, *kinds: int) -> LoadCommand | None:
        return next(iter(self.commands_of(*kinds)), None)

    def check_segments(self) -> None:
        """Raises unless dyld could map this slice."""
        if not self.segments:
            raise DamagedBinaryError("it has no segment")
        for segment in self.segments:
            self._part.check_range(segment.offset, segment.size, "a segment")
        for section in self.sections:
            if section.is_in_file:
                self._part.check_range(section.offset, section.size, "a section")
        if sum(s.size for s in self.sections if s.is_in_file) > 2 * self.size:
            raise DamagedBinaryError("its sections overlap")

    @cached_property
    def segments(self) -> tuple[MachSegment, ...]:
        return tuple(map(_segment, self.commands_of(LC_SEGMENT_64)))

    @property
    def sections(self) -> list[MachSection]:
        return [section for segment in self.segments for section in segment.sections]

    @property
    def install_name(self) -> str | None:
        command = self.command(LC_ID_DYLIB)
        return command.text if command else None

    @cached_property
    def dylibs(self) -> tuple[Dylib, ...]:
        """In the order of their ordinals, which start at 1."""
        return tuple(map(_dylib, self.commands_of(*DYLIB_COMMANDS)))

    @property
    def rpaths(self) -> tuple[str, ...]:
        return tuple(command.text for command in self.commands_of(LC_RPATH))

    @property
    def build_version(self) -> BuildVersion | None:
        """The one for macOS if there is one, since a library may serve Mac Catalyst as well."""
        found = [command.numbers(3) for command in self.commands_of(LC_BUILD_VERSION)]
        for command in self.commands_of(*_PLATFORM_OF_VERSION_COMMAND):
            found.append((_PLATFORM_OF_VERSION_COMMAND[command.kind], *command.numbers(2)))
        if not found:
            return None
        platform, minos, sdk = min(found, key=lambda fields: fields[0] != PLATFORM_MACOS)
        return BuildVersion(platform, _version(minos), _version(sdk))

    @property
    def code_signature(self) -> tuple[int, int] | None:
        """The offset and size that LC_CODE_SIGNATURE gives. They are not checked."""
        command = self.command(LC_CODE_SIGNATURE)
        if command is None:
            return None
        offset, size = command.numbers(2)
        return offset, size

    def _read_commands(self, count: int, size: int) -> tuple[LoadCommand, ...]:
        if size > _MAX_COMMAND_BYTES:
            raise DamagedBinaryError(f"its load commands claim {size:,} bytes")
        table = self.read(HEADER.size, size, "the table of load commands")
        commands, at = [], 0
        for _ in range(count):
            kind, length = struct.unpack_from("<II", table, at) if at + 8 <= size else (0, 0)
            if length < 8 or at + length > size:
                raise DamagedBinaryError("a load command runs past the end of their table")
            commands.append(LoadCommand(kind, HEADER.size + at, table[at : at + length]))
            at += length
        return tuple(commands)


def _fat_parts(whole: FilePart, entry: struct.Struct) -> list[FilePart]:
    count = int.from_bytes(whole.read(4, 4, "the fat header"))
    if not 0 < count <= MAX_SLICES:
        raise DamagedBinaryError(f"its fat header claims {count:,} slices")
    table = whole.read(8, count * entry.size, "the fat header")
    places = [(offset, size) for _, _, offset, size, _ in entry.iter_unpack(table)]
    end = 8 + len(table)
    for offset, size in sorted(places):
        if offset < end:
            raise DamagedBinaryError("its slices overlap")
        whole.check_range(offset, size, "a slice")
        end = offset + size
    return [FilePart(whole.descriptor, offset, size, whole.omitted) for offset, size in places]


def _segment(command: LoadCommand) -> MachSegment:
    data = command.data
    if len(data) < _SEGMENT.size:
        raise DamagedBinaryError("a segment's load command is too short")
    name, address, memory_size, offset, size, _, _, count, _ = _SEGMENT.unpack_from(data)
    table = data[_SEGMENT.size : _SEGMENT.size + count * _SECTION.size]
    if len(table) != count * _SECTION.size:
        raise DamagedBinaryError("a segment's sections run past the end of its load command")
    sections = tuple(
        MachSection(_name(segment), _name(section), *numbers)
        for section, segment, *numbers in _SECTION.iter_unpack(table)
    )
    return MachSegment(_name(name), address, memory_size, offset, size, sections, command)


def _dylib(command: LoadCommand) -> Dylib:
    name_at, marker, _, _ = command.numbers(4)
    flags = command.numbers(5)[4] if (name_at, marker) == (28, _DYLIB_USE_MARKER) else 0
    return Dylib(
        command.text,
        is_weak=command.kind == LC_LOAD_WEAK_DYLIB or bool(flags & _USE_WEAK),
        is_reexported=command.kind == LC_REEXPORT_DYLIB or bool(flags & _USE_REEXPORT),
    )


def _name(field: bytes) -> str:
    return decode(field.partition(b"\0")[0])


def _version(packed: int) -> tuple[int, ...]:
    return packed >> 16, packed >> 8 & 0xFF, packed & 0xFF
