"""Oracles for Mach-O repairs, which share no code with tfpkg: LLVM's tools, and plain hashing."""

import hashlib
import re
import struct
import subprocess

from support.macos import compile_macho, make_fat, objdump

HELPER = "int helper(void) { return 41; }"
USER = "int helper(void); int answer(void) { return helper() + 1; }"
ALONE = "int answer(void) { return 42; }"
KEEPS_DUPLICATES = "ld64.lld-14"


def rpaths(path, arch="all"):
    return re.findall(r"^ +path (.*) \(offset", objdump(path, "-p", f"--arch={arch}"), re.M)


def slice_offsets(path):
    listed = re.findall(r"^ +offset (\d+)", objdump(path, "--universal-headers"), re.M)
    return list(map(int, listed)) or [0]


def signature_places(path):
    """The offset and size of each signed slice's signature, and the offset of the slice."""
    slices = objdump(path, "-p", "--arch=all").split("Mach header")[1:]
    for start, text in zip(slice_offsets(path), slices, strict=True):
        if place := re.search(r"LC_CODE_SIGNATURE\n.*\n +dataoff (\d+)\n +datasize (\d+)", text):
            yield int(place[1]), int(place[2]), start


def wrong_pages(path):
    """For each code directory in the file, how many of its hashes are wrong."""
    data, counts = path.read_bytes(), []
    for offset, size, start in signature_places(path):
        code, blob = data[start : start + offset], data[start + offset :][:size]
        for number in range(struct.unpack_from(">I", blob, 8)[0]):
            part = blob[struct.unpack_from(">I", blob, 16 + 8 * number)[0] :]
            if part.startswith(bytes.fromhex("fade0c02")):
                at, _, _, slots, limit = struct.unpack_from(">5I", part, 16)
                width, name, page = part[36], {1: "sha1", 2: "sha256"}[part[37]], 1 << part[39]
                pages = [code[i : i + page] for i in range(0, len(code), page)]
                stored = [part[at + i * width :][:width] for i in range(slots)]
                wrong = sum(
                    hashlib.new(name, a).digest() != b for a, b in zip(pages, stored, strict=False)
                )
                counts.append(wrong + (limit != offset or slots != len(pages)))
    return counts


def llvm_view(path):
    """What no repair may change. Each of these tools refuses a malformed file."""
    views = [objdump(path, "--arch=all", "-s", "--bind", "--lazy-bind", "--exports-trie")]
    for tool in (["llvm-nm-19", "--arch=all"], ["llvm-lipo-19", "-archs"]):
        views.append(subprocess.check_output([*tool, path], text=True))
    return [view.replace(str(path), "") for view in views]


def compile_fat(path, source, *flags, **options):
    """Both slices are signed."""
    options.setdefault("install_name", f"@rpath/{path.name}")
    flags = (*flags, "-adhoc_codesign")
    slices = (
        compile_macho(path.with_suffix(f".{arch}"), source, *flags, arch=arch, **options)
        for arch in ("x86_64", "arm64")
    )
    return make_fat(path, *slices)


def spoil(path):
    """Changes the last byte of each slice's first 4 KB, as a tool that doesn't sign might."""
    data = bytearray(path.read_bytes())
    for start in slice_offsets(path):
        data[start + 4095] ^= 1
    path.write_bytes(data)
    return path


def sign_like_codesign(path, *, certificate=b"", stale_sha1=False):
    """Gives a signed thin file SHA-1 hashes with SHA-256 alternates, and entitlements."""
    [(offset, size, _)] = signature_places(path)
    code, room = bytearray(path.read_bytes()[:offset]), 4096
    command = code.index(struct.pack("<4I", 0x1D, 16, offset, size))
    struct.pack_into("<I", code, command + 12, room)
    sizes = code.index(b"__LINKEDIT") + 24
    file_offset = struct.unpack_from("<Q", code, sizes + 8)[0]
    struct.pack_into("<3Q", code, sizes, 1 << 16, file_offset, offset + room - file_offset)

    def directory(name, kind, signed):
        hashes = [hashlib.new(name, signed[i : i + 4096]).digest() for i in range(0, offset, 4096)]
        width = len(hashes[0])
        fields = (0x20001, 0 if certificate else 2, 48 + 5 * width, 44, 5, len(hashes), offset)
        body = struct.pack(">7I4B4x", *fields, width, kind, 0, 12) + b"org\0" + b"s" * 5 * width
        return 0xFADE0C02, body + b"".join(hashes)

    parts = {
        0: directory("sha1", 1, bytes(offset) if stale_sha1 else code),
        5: (0xFADE7171, b"<plist>entitlements</plist>"),
        0x1000: directory("sha256", 2, code),
        0x10000: (0xFADE0B01, certificate),
    }
    index, body, start = b"", b"", 12 + 8 * len(parts)
    for slot, (magic, content) in parts.items():
        index += struct.pack(">II", slot, start + len(body))
        body += struct.pack(">II", magic, 8 + len(content)) + content
    blob = struct.pack(">III", 0xFADE0CC0, start + len(body), len(parts)) + index + body
    path.write_bytes(code + blob.ljust(room, b"\0"))
    return path
