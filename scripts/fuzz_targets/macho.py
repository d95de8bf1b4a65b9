"""All that is read of a Mach-O file: slices, load commands, binds, the trie and the signature."""

import tempfile
from contextlib import suppress
from pathlib import Path

from support.macos import compile_macho, make_fat, without_dyld_info
from tfpkg.core.errors import TfpkgError
from tfpkg.platforms.macos.reader import read_binary
from tfpkg.registry import REGISTRY

_SOURCE = """
int puts(const char *), elsewhere(void);
__attribute__((weak_import)) int maybe(void);
__attribute__((weak)) int shared(void) { return 1; }
int answer(void) { return puts("/Users/runner/work/a/refcount.h") + maybe() + shared(); }
int answer_again(void) { return elsewhere(); }
"""
_REQUEST = REGISTRY.scan_request()


def run(data: bytes) -> None:
    with tempfile.NamedTemporaryFile(buffering=0) as file, suppress(TfpkgError):
        file.write(data)
        read_binary(Path(file.name), _REQUEST)


def seeds() -> list[bytes]:
    with tempfile.TemporaryDirectory() as name:
        folder, flags = Path(name), ("-undefined", "dynamic_lookup")
        # Its pages are a quarter of arm64's, so more mutations fall on something that is read.
        small = {"arch": "x86_64", "rpaths": ["@loader_path"]}
        opcodes = compile_macho(folder / "a.dylib", _SOURCE, *flags, **small)
        chained = compile_macho(
            folder / "b.dylib", _SOURCE, *flags, "-adhoc_codesign", chained=True, **small
        )
        fat = make_fat(folder / "fat", opcodes, compile_macho(folder / "c.dylib", "int a;"))
        files = [path.read_bytes() for path in (opcodes, chained, fat)]
        return [*files, without_dyld_info(files[0])]
