"""What an edit must leave unchanged in a Mach-O file, and the check that it did."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from pathlib import Path
from zlib import crc32

from tfpkg.core.errors import DamagedBinaryError, RefusedEditError
from tfpkg.core.record import plain_record
from tfpkg.model.macho import Dylib
from tfpkg.platforms.macos.edit.changes import NewRpaths
from tfpkg.platforms.macos.edit.commands import contents_start
from tfpkg.platforms.macos.edit.signing import LINKEDIT, LINKEDIT_SIZES
from tfpkg.platforms.macos.macho.file import (
    DYLIB_COMMANDS,
    LC_CODE_SIGNATURE,
    LC_RPATH,
    MachFile,
    MachImage,
)
from tfpkg.platforms.macos.signature import read_signature
from tfpkg.platforms.rpaths.lief_process import read_with_lief


@plain_record(kw_only=True)
class SliceOutline:
    machine: str
    header: tuple[int, ...]
    rpaths: tuple[str, ...]
    libraries: tuple[Dylib, ...]
    load_commands: tuple[bytes, ...]
    """All but what an edit may change: paths, the signature's place, and its segment's size."""
    contents: int
    """A checksum of all that lies between the header's padding and the signature."""
    signature: bool | None
    """Whether it is valid, or None if there is none."""


Outline = tuple[SliceOutline, ...]


def read_outline(path: Path) -> Outline:
    with MachFile.open(path) as file:
        return tuple(map(_slice_outline, file.images))


def with_new_paths(outline: Outline, rpaths: NewRpaths, renamed: Mapping[str, str]) -> Outline:
    """The outline that `set_paths` should leave."""

    def edited(old: SliceOutline) -> SliceOutline:
        return replace(
            old,
            rpaths=tuple(rpaths[old.machine]),
            libraries=with_names(old.libraries, renamed),
            signature=None if old.signature is None else True,
        )

    return tuple(edited(each) if each.machine in rpaths else each for each in outline)


def with_names(dylibs: tuple[Dylib, ...], renamed: Mapping[str, str]) -> tuple[Dylib, ...]:
    names = (renamed.get(each.install_name, each.install_name) for each in dylibs)
    return tuple(replace(d, install_name=name) for d, name in zip(dylibs, names, strict=True))


def with_signatures(outline: Outline, machines: Collection[str]) -> Outline:
    """The outline that `sign_slices` should leave."""
    return tuple(replace(s, signature=True) if s.machine in machines else s for s in outline)


def check_edited(path: Path, expected: Outline) -> Outline:
    """Returns the file's outline, or raises RefusedEditError if it is not the expected one."""
    try:
        found = read_outline(path)
    except DamagedBinaryError as error:
        raise RefusedEditError(f"the edit would damage the file: {error}") from None
    for field in fields(SliceOutline):
        if [getattr(s, field.name) for s in found] != [getattr(s, field.name) for s in expected]:
            what = field.name.replace("_", " ")
            raise RefusedEditError(f"the edit would leave the file with the wrong {what}")
    if doubt := rpath_doubts({path: [each.rpaths for each in expected]}).get(path):
        raise RefusedEditError(f"the edit can't be verified, because {doubt}")
    return found


def rpath_doubts(expected: Mapping[Path, Collection[tuple[str, ...]]]) -> dict[Path, str]:
    """Why LIEF doesn't confirm the RPATHs of some slices of a file. Others are left out."""
    found, doubts = read_with_lief(expected)
    for path, slices in found.items():
        unmatched = list(slices)
        for rpaths in expected[path]:
            if rpaths not in unmatched:
                theirs = " and ".join(map(_spelled, slices))
                doubts[path] = f"LIEF reads {theirs}, not {_spelled(rpaths)}"
                break
            unmatched.remove(rpaths)
    return doubts


def _spelled(rpaths: tuple[str, ...]) -> str:
    return f"the RPATHs {', '.join(rpaths)}" if rpaths else "no RPATH"


def _slice_outline(image: MachImage) -> SliceOutline:
    image.check_segments()
    place = image.code_signature
    start, end = contents_start(image), min(place[0], image.size) if place else image.size
    checksum = 0
    for _, chunk in image.chunks(start, end - start):
        checksum = crc32(chunk, checksum)
    return SliceOutline(
        machine=image.machine,
        header=(image.offset, image.type, image.flags),
        rpaths=image.rpaths,
        libraries=image.dylibs,
        load_commands=_lasting_commands(image),
        # A new signature starts at the next multiple of 16.
        contents=crc32(bytes(-end % 16), checksum),
        signature=read_signature(image.read, *place).is_valid if place else None,
    )


def _lasting_commands(image: MachImage) -> tuple[bytes, ...]:
    linkedit = [segment.command for segment in image.segments if segment.name == LINKEDIT]
    lasting = []
    for command in image.commands:
        data = command.data
        if command in linkedit:
            before, _, between, _ = LINKEDIT_SIZES.unpack_from(data)
            lasting.append(before + between + data[LINKEDIT_SIZES.size :])
        elif command.kind in DYLIB_COMMANDS:
            lasting.append(data[:4] + data[8 : command.numbers(1)[0]])
        elif command.kind not in (LC_RPATH, LC_CODE_SIGNATURE):
            lasting.append(data)
    return tuple(lasting)
