"""Reads from one Mach-O file everything that an audit needs."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path

import stringzilla

from tfpkg.core.errors import DamagedBinaryError, InputError
from tfpkg.core.forking import meanwhile
from tfpkg.core.text import decode, encode
from tfpkg.model.binary import Binary, Dynamic, Foreign, Imports
from tfpkg.model.build_path import PathScan
from tfpkg.model.exports import Exports
from tfpkg.model.macho import DEBUG_DATA, MAIN_EXECUTABLE, OBJECT_FILE, MachO, Slice
from tfpkg.platforms.macos.macho import file as mach
from tfpkg.platforms.macos.macho.exports import read_exports
from tfpkg.platforms.macos.macho.file import MachFile, MachImage
from tfpkg.platforms.macos.macho.imports import Import, read_imports
from tfpkg.platforms.macos.macho.magic import is_macho
from tfpkg.platforms.macos.paths import scan_paths
from tfpkg.platforms.macos.signature import read_signature
from tfpkg.reading.base import ScanRequest

_MACHINES = ("arm64", "x86_64")
"""Those that Python runs on. A fat file's `Binary` describes the first that it has."""
_LOADED_TYPES = (mach.MH_EXECUTE, mach.MH_DYLIB, mach.MH_BUNDLE)
_OTHER_TYPES = {mach.MH_OBJECT: OBJECT_FILE, mach.MH_DSYM: DEBUG_DATA}
_LAST_KNOWN_TYPE = 14
_OTHER_SYSTEMS = {2: "iOS", 3: "tvOS", 4: "watchOS", 6: "Mac Catalyst", 7: "the iOS simulator"}
_STATIC_LIBRARY = b"!<ar"
_MAX_LIBRARIES = 4096
_LONG_TO_HASH = 128 << 20
_MAX_STRINGS = 8192
_STRING_REACH = 512


def read_binary(
    path: Path, request: ScanRequest, omitted: range = range(0)
) -> Binary | Foreign | None:
    """Reads a thin or fat file. Returns None for a fat static library, as for any other one."""
    with path.open("rb", buffering=0) as stream:
        file = MachFile(stream.fileno(), omitted)
        if images := _judged_images(file):
            return _read_images(file, images, request)
        if file.images:
            return Foreign(_other_kind(file.images[0]) or "Mach-O")
        if all(part.magic == _STATIC_LIBRARY for part in file.parts):
            return None
        if not any(is_macho(part.magic) for part in file.parts):
            raise DamagedBinaryError("none of its slices has a Mach-O header")
        return Foreign("32-bit or big-endian Mach-O")


def needed_libraries(path: Path) -> list[str]:
    """The file names of the libraries that a file loads, or nothing if it is damaged."""
    if not os.path.isfile(path):
        return []
    try:
        with MachFile.open(path) as file:
            names = (dylib.install_name for image in file.images for dylib in image.dylibs)
            return list(dict.fromkeys(map(posixpath.basename, names)))
    except (InputError, OSError):
        return []


def _judged_images(file: MachFile) -> list[MachImage]:
    usable = {image.machine: image for image in reversed(file.images) if not _other_kind(image)}
    return [usable[machine] for machine in _MACHINES if machine in usable]


def _other_kind(image: MachImage) -> str | None:
    """What a slice is, unless it is a program or a library that Python could load on a Mac."""
    if not 0 < image.type <= _LAST_KNOWN_TYPE:
        raise DamagedBinaryError(f"its Mach-O header gives the unknown type {image.type}")
    if image.type not in _LOADED_TYPES:
        return _OTHER_TYPES.get(image.type, f"Mach-O of type {image.type}")
    if image.machine not in _MACHINES:
        return f"Mach-O for {image.machine}"
    version = image.build_version
    if version and version.platform != mach.PLATFORM_MACOS:
        return f"Mach-O for {_OTHER_SYSTEMS.get(version.platform, 'another system than macOS')}"
    return None


def _read_images(file: MachFile, images: list[MachImage], request: ScanRequest) -> Binary:
    slices, dynamics = zip(*(_read_slice(image, request) for image in images), strict=True)
    strings = (text for image in images for text in _strings(image, request.strings))
    return Binary(
        platform="macos",
        machine=images[0].machine,
        is_executable=images[0].type == mach.MH_EXECUTE,
        executable_stack=False,
        dynamic=dynamics[0],
        paths=scan_paths(images, request.folders) if request.in_full else PathScan(),
        strings=tuple(dict.fromkeys(islice(strings, _MAX_STRINGS))),
        macho=MachO(slices, file.is_fat),
        other_slices={s.machine: d for s, d in zip(slices[1:], dynamics[1:], strict=True)},
    )


def _read_slice(image: MachImage, request: ScanRequest) -> tuple[Slice, Dynamic]:
    image.check_segments()
    if len(image.dylibs) + len(image.rpaths) > _MAX_LIBRARIES:
        raise DamagedBinaryError(f"it names more than {_MAX_LIBRARIES:,} libraries and RPATHs")
    # For TensorFlow, hashing the pages takes nearly as long as reading the symbols.
    place = image.code_signature if request.in_full else None
    with meanwhile(
        lambda: read_signature(image.read, *place) if place else None,
        is_long=place is not None and place[0] >= _LONG_TO_HASH,
    ) as signature_found:
        imports, exports, reexports = _symbols(image)
        signature = signature_found()
    ordinals, groups = [], []
    for ordinal, run in groupby(imports, key=lambda each: each[0]):
        library = posixpath.basename(image.dylibs[ordinal - 1].install_name) if ordinal > 0 else ""
        ordinals.append(ordinal)
        groups.append(Imports("", library, tuple(_neutral(name) for _, name in run)))
    version, install_name = image.build_version, image.install_name
    facts = Slice(
        machine=image.machine,
        install_name=install_name,
        dylibs=image.dylibs,
        rpaths=image.rpaths,
        minos=version.minos if version else (),
        sdk=version.sdk if version else (),
        signature=signature,
        has_weak_definitions=bool(image.flags & mach.MH_WEAK_DEFINES),
        ordinals=tuple(ordinals),
        reexports=reexports,
    )
    return facts, Dynamic(
        soname=posixpath.basename(install_name) if install_name else None,
        needed=tuple(posixpath.basename(d.install_name) for d in image.dylibs if not d.is_weak),
        rpath=image.rpaths or None,
        imports=tuple(groups),
        exports={"": exports} if exports else {},
    )


def _symbols(image: MachImage) -> tuple[list[Import], Exports, dict[str, tuple[int, str]]]:
    """The imports that other images must define, the definitions, and the re-exports."""
    imports = read_imports(image)
    # dyld looks up an image's own weak definitions too, and then finds at least those.
    sought_anywhere = {name for ordinal, name in imports if ordinal <= 0}
    own: set[bytes] = set()
    defined, reexports = [], {}
    for name, source in read_exports(image):
        if source is None:
            defined.append(name.removeprefix(b"_"))
            if sought_anywhere and name in sought_anywhere:
                own.add(name)
        # Apple's linker also lists undefined names, with no library. A look-up of those fails.
        elif 0 < source[0] <= len(image.dylibs):
            reexports[_neutral(name)] = source[0], _neutral(source[1])
    imports = [(n, name) for n, name in imports if n > 0 or n == MAIN_EXECUTABLE or name not in own]
    return imports, Exports.of(defined), reexports


def _neutral(name: bytes) -> str:
    return decode(name.removeprefix(b"_"))


def _strings(image: MachImage, fragments: tuple[str, ...]) -> Iterator[str]:
    """The C strings that hold one of the fragments, cut to a few hundred bytes around it."""
    needles = tuple(map(encode, fragments))
    for section in image.sections if needles else ():
        if section.is_in_file and section.holds_c_strings:
            for _, chunk in image.chunks(section.offset, section.size, overlap=2 * _STRING_REACH):
                haystack = stringzilla.Str(chunk)
                for needle in needles:
                    at = haystack.find(needle)
                    while at >= 0:
                        before = chunk[max(0, at - _STRING_REACH) : at].rpartition(b"\0")[2]
                        after = chunk[at : at + _STRING_REACH].partition(b"\0")[0]
                        yield decode(before + after)
                        at = haystack.find(needle, at + len(needle))
