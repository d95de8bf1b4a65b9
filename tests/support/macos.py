"""Small Mach-O files, made with clang and lld and no SDK."""

import re
import struct
import subprocess
from pathlib import Path

from support.build import make_wheel

TAG = "cp311-cp311-macosx_12_0_arm64"
LIBSYSTEM = "/usr/lib/libSystem.B.dylib"
_LIBSYSTEM_SYMBOLS = (
    *("dyld_stub_binder", "_puts", "_printf", "_malloc", "_free", "_memcpy", "_strlen", "_abort"),
    *("_getenv", "_fopen", "_dlopen", "___cxa_atexit", "___stack_chk_fail", "___stack_chk_guard"),
)


def stub_library(path, install_name, symbols):
    """A .tbd file to link against, in place of a library. `symbols` have their underscore."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "--- !tapi-tbd\ntbd-version: 4\ntargets: [ arm64-macos, x86_64-macos ]\n"
        f"install-name: '{install_name}'\nexports:\n"
        f"  - targets: [ arm64-macos, x86_64-macos ]\n    symbols: [ {', '.join(symbols)} ]\n...\n"
    )
    return path


def compile_macho(
    path,
    source,
    *flags,
    arch="arm64",
    kind="dylib",
    install_name=None,
    rpaths=(),
    minos="12.0",
    chained=False,
    language="c",
    linker="ld64.lld-19",
):
    """Compiles `source`, which can include no header. `flags` go to the linker, as do libraries.

    `kind` is dylib, bundle or execute. A dylib's install name is @rpath/NAME unless one is given.
    lld signs arm64 files ad hoc. Version 19 drops duplicate RPATHs, and ld64.lld-14 keeps them.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    compiled = path.with_name(f"{path.name}.o")
    system = stub_library(path.with_name(f"{path.name}.tbd"), LIBSYSTEM, _LIBSYSTEM_SYMBOLS)
    command = ["clang", "-target", f"{arch}-apple-macos{minos}", "-c", "-x", language, "-"]
    subprocess.run(
        [*command, "-nostdinc", "-fno-exceptions", "-o", compiled],
        input=source.encode(),
        check=True,
    )
    command = [linker, f"-{kind}", "-arch", arch, "-platform_version", "macos", minos, minos]
    if kind == "dylib":
        command += ["-install_name", install_name or f"@rpath/{path.name}"]
    if linker.endswith("19"):
        command += ["-fixup_chains" if chained else "-no_fixup_chains"]
    command += [word for rpath in rpaths for word in ("-rpath", rpath)]
    subprocess.run([*command, "-o", path, compiled, *flags, system], check=True)
    compiled.unlink()
    system.unlink()
    return path


def make_fat(path, *slices):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["llvm-lipo-19", "-create", *slices, "-output", path], check=True)
    return path


def make_macos_wheel(folder, files, *, tag=TAG, **details):
    return make_wheel(folder, files, tag=tag, **details)


def objdump(path, *flags):
    command = ["llvm-objdump-19", "--macho", *flags, path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def without_dyld_info(data):
    """A thin file as linkers wrote it before macOS 10.6, with only a symbol table to go by."""
    return data.replace(struct.pack("<II", 0x80000022, 48), struct.pack("<II", 0x7FFF, 48), 1)


def tables_of(binary):
    """What tfpkg has read of a thin file, in the form of `llvm_tables`."""
    [facts] = binary.macho.slices
    special = {0: "this-image", -1: "main-executable", -2: "flat-namespace", -3: "weak"}
    imports = {
        (special.get(ordinal) or group.library.partition(".")[0], name)
        for ordinal, group in zip(facts.ordinals, binary.dynamic.imports, strict=True)
        for name in group.names
    }
    return imports, set(binary.dynamic.exports.get("", ())), set(facts.reexports)


def llvm_tables(path):
    """The strong imports, each with its library's short name; the definitions; the re-exports."""
    trie = objdump(path, "--exports-trie")
    exports = set(re.findall(r"^0x\w+ +_?(\S+)", trie, re.MULTILINE))
    reexports = set(re.findall(r"^\[re-export\] _?(\S+) (?!.*from unknown)", trie, re.MULTILINE))
    if chained := objdump(path, "--chained-fixups").partition("dyld chained import")[2]:
        pattern = r"ordinal = \S+ \((.*)\)\n +weak_import = 0\n +name_offset = \d+ \((.*)\)"
        rows = re.findall(pattern, chained)
    else:
        # LLVM marks no lazy bind as weak, but the symbol table does.
        listed = subprocess.check_output(
            ["llvm-nm-19", "-x", "--undefined-only", "--format=darwin", path], text=True
        )
        symbols = (line.split() for line in listed.splitlines() if " " in line)
        weak = {fields[-1] for fields in symbols if int(fields[3], 16) & 0x40}
        lines = objdump(path, "--bind", "--lazy-bind").replace(" (weak_import)", "").splitlines()
        rows = [line.split()[-2:] for line in lines if line.startswith("__")]
        rows = [row for row in rows if row[1] not in weak]
    imports = {(Path(library).name.partition(".")[0], n.removeprefix("_")) for library, n in rows}
    anywhere = ("this-image", "flat-namespace", "weak")
    own = {(library, name) for library, name in imports if library in anywhere and name in exports}
    return imports - own, exports, reexports
