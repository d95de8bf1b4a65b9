"""Signs a slice ad hoc, which takes no key: the signature is only the hashes of the pages.

A signature that is there keeps its identifier, flags, requirements and entitlements.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import BinaryIO

from tfpkg.core.errors import DamagedBinaryError, RefusedEditError
from tfpkg.core.text import encode
from tfpkg.platforms.macos.edit.commands import SIGNATURE_COMMAND, write_commands
from tfpkg.platforms.macos.macho.file import (
    LC_CODE_SIGNATURE,
    MH_EXECUTE,
    MachFile,
    MachImage,
    MachSegment,
)
from tfpkg.platforms.macos.signature import (
    DIRECTORY_HEADER,
    DIRECTORY_MAGIC,
    DIRECTORY_SLOTS,
    INDEX_ENTRY,
    SIGNATURE_HEADER,
    SIGNATURE_MAGIC,
    Blob,
    CodeDirectory,
    has_certificate,
    read_blobs,
)

HAS_CERTIFICATE = (
    "it is signed with a certificate, which an edit would cost it; make the change before it is "
    "signed, or replace the signature with `codesign --force --sign -` first"
)
LINKEDIT = "__LINKEDIT"
LINKEDIT_SIZES = struct.Struct("<32sQ8sQ")
"""The start of a segment's command, which has its size in memory and then that in the file."""

_LATER_FIELDS = struct.Struct(">24xQQQ")
"""What version 0x20400 adds to a directory. The last three say where the code is, and whose."""
_AD_HOC_BY_LINKER = 0x20002
"""With these flags, Apple's `strip` and `install_name_tool` sign again after their own edits."""
_LARGEST_PAGE = 1 << 14


def sign(stream: BinaryIO, file: MachFile, image: MachImage) -> None:
    """`image` must show the slice as it is now."""
    offset, room = image.code_signature or (image.size + -image.size % 16, 0)
    blobs = _old_blobs(image) or [Blob(0, 0, _empty_directory(image))]
    # The size goes into the load commands, which are hashed, so it must be known first.
    size = len(_signature(blobs, offset, lambda _: b""))
    if size > room:
        room = size + -size % 16
        _make_room(stream, file, image, offset, room)

    def read(start: int, length: int) -> bytes:
        stream.seek(image.offset + start)
        return stream.read(length)

    signature = _signature(blobs, offset, lambda each: b"".join(each.hash_pages(read, offset)))
    stream.seek(image.offset + offset)
    stream.write(signature.ljust(room, b"\0"))


def _old_blobs(image: MachImage) -> list[Blob]:
    """Empty if there is no signature, or one so damaged that nothing of it can be kept."""
    if image.code_signature is None:
        return []
    offset, size = image.code_signature
    if offset < _end_of_contents(image) or offset + size > image.size:
        raise RefusedEditError("its signature doesn't lie after its contents; link it again")
    try:
        blobs = read_blobs(image.read(offset, size))
        if has_certificate(blobs):
            raise RefusedEditError(HAS_CERTIFICATE)
        for blob in blobs:
            if blob.slot in DIRECTORY_SLOTS:
                CodeDirectory.parse(blob.data)
    except DamagedBinaryError:
        return []
    return blobs


def _end_of_contents(image: MachImage) -> int:
    ends = (s.offset + (0 if s.name == LINKEDIT else s.size) for s in image.segments)
    return max(image.commands_end, *ends)


def _empty_directory(image: MachImage) -> bytes:
    """A code directory as a linker writes it, with SHA-256 over pages of 4 KB, but no page yet."""
    identifier = (image.install_name or "a.out").rpartition("/")[2]
    name, name_at = encode(identifier) + b"\0", DIRECTORY_HEADER.size + _LATER_FIELDS.size
    size = name_at + len(name)
    text = next((s for s in image.segments if s.name == "__TEXT"), image.segments[0])
    header = DIRECTORY_HEADER.pack(
        *(DIRECTORY_MAGIC, size, 0x20400, _AD_HOC_BY_LINKER, size, name_at),
        *(0, 0, 0, 32, 2, 0, 12),
    )
    return header + _LATER_FIELDS.pack(text.offset, text.size, image.type == MH_EXECUTE) + name


def _signature(
    blobs: Sequence[Blob], signed_size: int, hashes: Callable[[CodeDirectory], bytes]
) -> bytes:
    """Each blob stays at its offset if it can, so that only the hashes differ from the old one."""
    index, body = b"", b""
    start = SIGNATURE_HEADER.size + len(blobs) * INDEX_ENTRY.size
    for blob in blobs:
        if blob.slot in DIRECTORY_SLOTS:
            directory = CodeDirectory.parse(blob.data)
            blob = replace(blob, data=_with_hashes(directory, signed_size, hashes(directory)))
        body = body.ljust(blob.offset - start, b"\0")
        index += INDEX_ENTRY.pack(blob.slot, start + len(body))
        body += blob.data
    return SIGNATURE_HEADER.pack(SIGNATURE_MAGIC, start + len(body), len(blobs)) + index + body


def _with_hashes(directory: CodeDirectory, signed_size: int, hashes: bytes) -> bytes:
    pages = -(-signed_size // directory.page_size)
    data = bytearray(directory.data)
    data[directory.hashes] = hashes.ljust(pages * directory.algorithm.size, b"\0")
    if len(data) != len(directory.data) and any(directory.data[directory.hashes.stop :]):
        raise RefusedEditError("its signature has an unusual layout; sign it with `codesign`")
    magic, _, *middle, _, _ = struct.unpack_from(">9I", data)
    struct.pack_into(">9I", data, 0, magic, len(data), *middle, pages, signed_size)
    return bytes(data)


def _make_room(stream: BinaryIO, file: MachFile, image: MachImage, offset: int, size: int) -> None:
    """Has the slice, and its last segment, end with a signature of this size."""
    linkedit, end = _last_segment(image), offset + size
    later = (part.offset for part in file.parts if part.offset > image.offset)
    if image.offset + end > min(later, default=image.offset + end) or end >> 32:
        raise RefusedEditError(
            f"its {image.machine} slice has no room for a signature; sign it before `lipo` runs"
        )
    before, memory_size, between, _ = LINKEDIT_SIZES.unpack_from(linkedit.command.data)
    file_size = end - linkedit.offset
    memory_size = max(memory_size, file_size + -file_size % _LARGEST_PAGE)
    grown = LINKEDIT_SIZES.pack(before, memory_size, between, file_size)
    commands = [
        grown + command.data[len(grown) :] if command is linkedit.command else command.data
        for command in image.commands
        if command.kind != LC_CODE_SIGNATURE
    ]
    commands.append(SIGNATURE_COMMAND.pack(LC_CODE_SIGNATURE, SIGNATURE_COMMAND.size, offset, size))
    write_commands(stream, image, commands)
    stream.seek(image.offset + image.size)
    stream.write(bytes(end - image.size))
    if file.is_fat:
        _set_slice_size(stream, [part.offset for part in file.parts].index(image.offset), end)


def _last_segment(image: MachImage) -> MachSegment:
    last = max(image.segments, key=lambda segment: segment.address)
    ends = {last.offset + last.size, sum(image.code_signature or (image.size,))}
    if last.name != LINKEDIT or ends != {image.size}:
        raise RefusedEditError("data is attached to its end, where its signature would go")
    return last


def _set_slice_size(stream: BinaryIO, number: int, size: int) -> None:
    stream.seek(0)
    is_wide = stream.read(4).endswith(b"\xbf")
    entry_size, field, width = (32, 16, 8) if is_wide else (20, 12, 4)
    stream.seek(8 + number * entry_size + field)
    stream.write(size.to_bytes(width))
