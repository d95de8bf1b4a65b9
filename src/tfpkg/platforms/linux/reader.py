"""Reads from one ELF file everything that an audit needs."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path

from tfpkg.build_paths.scan.verdicts import scan_binary
from tfpkg.core.errors import DamagedBinaryError, InputError
from tfpkg.core.forking import meanwhile
from tfpkg.core.text import decode, encode
from tfpkg.cuda.fatbin import read_fatbins
from tfpkg.model.binary import Binary, Dynamic, Foreign
from tfpkg.model.build_path import PathScan
from tfpkg.model.gpu import Fatbin
from tfpkg.model.members import HEAD_SIZE
from tfpkg.platforms.linux.cudnn_constant import compiled_cudnn
from tfpkg.platforms.linux.elf.dynamic import read_dynamic
from tfpkg.platforms.linux.elf.file import (
    ET_DYN,
    ET_EXEC,
    HEADER,
    MACHINES,
    PF_X,
    PT_DYNAMIC,
    PT_GNU_STACK,
    PT_INTERP,
    ElfFile,
)
from tfpkg.platforms.linux.elf.protos import read_protos
from tfpkg.platforms.linux.elf.tables import (
    DT_FLAGS_1,
    DT_STRTAB,
    LIBRARY_TAGS,
    MAX_NEEDED,
    read_tables,
    string_at,
)
from tfpkg.platforms.linux.elf.thread_locals import read_thread_locals
from tfpkg.platforms.linux.kernels.layout import read_layout
from tfpkg.reading.base import ScanRequest

_OTHER_TYPES = (1, 4)  # Object files and core dumps.
_DEVICE_MACHINES = (190, 224, 247)  # CUDA, AMD GPU and BPF code, which ld.so never loads.
_DF_1_PIE = 0x8000000
_LONG_TO_SCAN = 128 << 20
_MAX_SONAME = 256
_MAX_COMMENT = 1 << 16
_MAX_STRINGS = 8192
_MAX_STRING_HITS = 100_000
_STRING_REACH = 512
_PRINTABLE = re.compile(rb"[\x20-\x7e]*")


def read_binary(
    path: Path, request: ScanRequest, omitted: range = range(0)
) -> Binary | Foreign | None:
    """Reads an ELF file. Returns None if it is never loaded, like an object file or debug data."""
    with path.open("rb", buffering=0) as stream:
        head = stream.read(HEAD_SIZE)
        if len(head) < HEADER.size:
            raise DamagedBinaryError(f"it is truncated: {len(head)} bytes are no ELF header")
        if head[4] not in (1, 2) or head[5] not in (1, 2) or head[6] != 1:
            raise DamagedBinaryError("its ELF header is malformed")
        file_type, machine = (
            int.from_bytes(head[at : at + 2], "little" if head[5] == 1 else "big")
            for at in (16, 18)
        )
        if file_type in _OTHER_TYPES or machine in _DEVICE_MACHINES:
            return None
        if file_type not in (ET_EXEC, ET_DYN):
            raise DamagedBinaryError(f"its ELF header gives the unknown type {file_type}")
        if head[4:6] != b"\2\1" or machine not in MACHINES:
            return Foreign(f"{32 * head[4]}-bit ELF for machine {machine}")
        elf = ElfFile(stream.fileno(), omitted)
        return None if elf.holds_only_debug_data else _read_elf(elf, request)


def needed_libraries(path: Path) -> list[str]:
    """The libraries that a file names for the loader, or nothing if it is damaged.

    This reads a few hundred bytes, where a full analysis of every library would take minutes.
    """
    if not os.path.isfile(path):
        return []
    try:
        with ElfFile.open(path) as elf:
            strings = dict(elf.dynamic_entries).get(DT_STRTAB, 0)
            needed = (strings + at for tag, at in elf.dynamic_entries if tag in LIBRARY_TAGS)
            return [decode(string_at(elf, at)[:_MAX_SONAME]) for at in islice(needed, MAX_NEEDED)]
    except (InputError, OSError):
        return []


def _read_elf(elf: ElfFile, request: ScanRequest) -> Binary | Foreign:
    elf.check_segments()
    is_long = request.in_full and elf.size >= _LONG_TO_SCAN
    with meanwhile(lambda: _scan(elf, request), is_long=is_long) as scanned:
        binary = _from_tables(elf, request)
        if isinstance(binary, Foreign):
            return binary
        fatbins, paths, strings = scanned()
    return replace(binary, fatbins=fatbins, paths=paths, strings=strings)


def _scan(
    elf: ElfFile, request: ScanRequest
) -> tuple[tuple[Fatbin, ...], PathScan, tuple[str, ...]]:
    """What takes a pass over the file's data or code."""
    fatbins = read_fatbins(elf, in_full=request.in_full)
    if not request.in_full:
        return fatbins, PathScan(), ()
    return fatbins, scan_binary(elf, request.folders), _strings(elf, request.strings)


def _from_tables(elf: ElfFile, request: ScanRequest) -> Binary | Foreign:
    tables = read_tables(elf) if elf.dynamic_entries else None
    dynamic = read_dynamic(elf, tables)
    is_executable = _is_executable(elf, dynamic)
    if not is_executable and not elf.dynamic_entries:
        raise DamagedBinaryError("it is a shared library with no dynamic table")
    if any(name.startswith("libc.musl-") for name in dynamic.needed):
        return Foreign("ELF for musl")  # Its loader has other rules than glibc's.
    stack = elf.segment(PT_GNU_STACK)
    return Binary(
        platform="linux",
        machine=elf.machine,
        is_executable=is_executable,
        # Only on x86-64 does glibc take a missing PT_GNU_STACK as a request for one.
        executable_stack=bool(stack.flags & PF_X) if stack else elf.machine == "x86_64",
        dynamic=dynamic,
        compilers=_compilers(elf),
        thread_locals=read_thread_locals(elf, tables) if tables else None,
        protos=read_protos(elf, tables) if tables else None,
        layout=read_layout(elf, tables, dynamic, request.kernels) if tables else None,
        cudnn_version=compiled_cudnn(elf, dynamic),
        flaw=elf.flaw,
    )


def _is_executable(elf: ElfFile, dynamic: Dynamic) -> bool:
    if elf.type == ET_EXEC or dict(elf.dynamic_entries).get(DT_FLAGS_1, 0) & _DF_1_PIE:
        return True
    if elf.segment(PT_DYNAMIC) is None:
        # The kernel runs such a file from its entry point. Packers such as UPX write them.
        return bool(elf.entry) and not elf.flaw and elf.section(".dynamic") is None
    # Old linkers set no PIE flag, and some libraries, such as libc, have an interpreter.
    starts_itself = "__libc_start_main" in dynamic.imported
    return elf.segment(PT_INTERP) is not None and dynamic.soname is None and starts_itself


def _compilers(elf: ElfFile) -> tuple[str, ...]:
    comment = elf.section(".comment")
    if comment is None:
        return ()
    lines = elf.read(comment.offset, min(comment.size, _MAX_COMMENT), "a section").split(b"\0")
    return tuple(dict.fromkeys(decode(line) for line in lines if line))


def _strings(elf: ElfFile, fragments: tuple[str, ...]) -> tuple[str, ...]:
    needles = tuple(map(encode, fragments))
    found: dict[str, int] = {}
    hits = 0
    for offset, size in elf.data_ranges:
        for at, _ in elf.find(needles, offset, size):
            hits += 1
            if hits > _MAX_STRING_HITS or len(found) >= _MAX_STRINGS:
                break
            start = max(offset, at - _STRING_REACH)
            before = _printable_start(elf.read(start, at - start)[::-1])[::-1]
            after = _printable_start(elf.read(at, min(_STRING_REACH, offset + size - at)))
            found.setdefault(decode(before + after), at)
    return tuple(sorted(found, key=found.__getitem__))


def _printable_start(data: bytes) -> bytes:
    match = _PRINTABLE.match(data)
    return match[0] if match else b""
