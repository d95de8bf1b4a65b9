"""The Mach-O reader, held against LLVM's tools and against random tables and damage."""

import re
import struct
import subprocess
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfpkg
from support.build import findings
from support.corpus import real_package
from support.macos import (
    compile_macho,
    llvm_tables,
    make_fat,
    make_macos_wheel,
    tables_of,
    without_dyld_info,
)
from tfpkg.core.errors import DamagedBinaryError
from tfpkg.model.binary import Foreign
from tfpkg.platforms.macos.macho.exports import walk_trie
from tfpkg.platforms.macos.macho.imports import chained_imports, opcode_imports
from tfpkg.platforms.macos.reader import needed_libraries, read_binary
from tfpkg.registry import REGISTRY

REQUEST = REGISTRY.scan_request()
SOURCE = """
int puts(const char *), helper(void), flat(void);
extern int datum;
__attribute__((weak_import)) int maybe(void);
__attribute__((weak)) int shared(void) { return 1; }
__attribute__((visibility("hidden"))) int private_one(void) { return 2; }
int answer(void) { return puts("a/refcount.h") + maybe() + shared() + helper() + datum; }
int answer_again(void) { return flat() + private_one(); }
"""


def compile_user(folder, **options):
    arch = options.get("arch", "arm64")
    helper = compile_macho(
        folder / arch / "libhelper.dylib", "int helper(){return 0;} int datum;", arch=arch
    )
    flags = (helper, "-undefined", "dynamic_lookup")
    return compile_macho(folder / arch / "liba.dylib", SOURCE, *flags, rpaths=["/x"], **options)


def read_bytes(data):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        return read_binary(Path(file.name), REQUEST)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    opcodes = compile_user(tmp_path_factory.mktemp("opcodes"), arch="x86_64")
    chained = compile_user(tmp_path_factory.mktemp("chained"), chained=True)
    fat = make_fat(opcodes.with_name("fat"), opcodes, chained)
    files = {"opcodes": opcodes, "chained": chained, "fat": fat}
    files = {name: path.read_bytes() for name, path in files.items()}
    return files | {"old": without_dyld_info(files["opcodes"])}


@pytest.mark.parametrize("arch", ["arm64", "x86_64"])
@pytest.mark.parametrize("chained", [False, True])
def test_the_tables_are_those_that_llvm_reads(tmp_path, arch, chained):
    path = compile_user(tmp_path, arch=arch, chained=chained)
    binary = read_binary(path, REQUEST)
    imports, exports, _ = tables_of(binary)
    assert tables_of(binary) == llvm_tables(path)
    assert imports >= {("libhelper", "helper"), ("libhelper", "datum"), ("flat-namespace", "flat")}
    assert not {"maybe", "shared"} & binary.dynamic.imported
    assert exports == {"answer", "answer_again", "shared"}
    assert (binary.machine, binary.dynamic.soname, binary.dynamic.rpath) == (
        arch,
        "liba.dylib",
        ("/x",),
    )
    assert needed_libraries(path) == ["libhelper.dylib", "libSystem.B.dylib"]
    assert binary.strings == ("a/refcount.h",)


@pytest.mark.real
@pytest.mark.parametrize(
    "package",
    [
        "tensorflow_metal-0.1.1",
        "tensorflow_metal-1.1.0",
        "tensorflow_text-2.19.0-cp311-cp311-macosx",
    ],
)
def test_the_tables_of_released_wheels_are_those_that_llvm_reads(tmp_path, package):
    with zipfile.ZipFile(real_package(package)) as wheel:
        names = [name for name in wheel.namelist() if name.endswith((".so", ".dylib"))]
        paths = [Path(wheel.extract(name, tmp_path)) for name in names[:: 1 + len(names) // 4]]
    assert paths
    for path in paths:
        assert tables_of(read_binary(path, REQUEST)) == llvm_tables(path), path.name


def test_without_dylds_tables_the_symbol_table_says_the_same(samples):
    assert tables_of(read_bytes(samples["old"])) == tables_of(read_bytes(samples["opcodes"]))


def test_each_slice_of_a_fat_file_is_read_like_a_thin_one(samples):
    fat = read_bytes(samples["fat"])
    assert fat.machines == ("arm64", "x86_64") and fat.for_machine("aarch64") is None
    for thin in map(read_bytes, (samples["opcodes"], samples["chained"])):
        view = fat.for_machine(thin.machine)
        assert (view.dynamic, view.macho.slices[0]) == (thin.dynamic, thin.macho.slices[0])


def test_other_kinds_are_said_to_be_unjudged(tmp_path, samples):
    thin = samples["chained"]
    version = struct.pack("<III", 0x32, 32, 1)
    files = {
        "ios.dylib": thin.replace(version, version[:8] + struct.pack("<I", 2)),
        "e.dylib": thin[:8] + struct.pack("<I", 0x80000002) + thin[12:],
        "old.dylib": b"\xce" + thin[1:],
        "a.dSYM/a.dylib": thin[:12] + struct.pack("<I", 10) + thin[16:],
        "a.o": thin[:12] + struct.pack("<I", 1) + thin[16:],
        "A.class": b"\xca\xfe\xba\xbe\0\0\0\x34" + bytes(99),
    }
    [report] = tfpkg.audit(make_macos_wheel(tmp_path, files)).targets
    [skip], [remark] = report.skipped, report.remarks
    assert all(kind in skip.reason for kind in ("iOS", "arm64e", "32-bit"))
    assert "debug data" in remark and "object code" in remark
    assert not report.findings and [each.loads for each in report.binaries] == [None] * 5


def test_a_fat_static_library_is_of_no_interest(tmp_path):
    compiled, archive = tmp_path / "a.o", tmp_path / "liba.a"
    subprocess.run(
        ["clang", "-target", "arm64-apple-macos12", "-c", "-xc", "/dev/null", "-o", compiled],
        check=True,
    )
    subprocess.run(["llvm-ar-19", "--format=darwin", "rc", archive, compiled], check=True)
    assert read_binary(make_fat(tmp_path / "fat.a", archive), REQUEST) is None
    assert isinstance(read_binary(compiled, REQUEST), Foreign)


def test_damage_is_reported_in_the_formats_own_words(tmp_path, samples):
    files = {
        "half.dylib": samples["chained"][:20000],
        "text.dylib": "hello",
        "ok.dylib": samples["fat"],
    }
    [report] = tfpkg.audit(make_macos_wheel(tmp_path, files)).targets
    messages = {finding.path: finding.message for finding in findings(report, "file-corrupt")}
    assert set(messages) == {"half.dylib", "text.dylib"}
    assert "truncated" in messages["half.dylib"] and "no Mach-O header" in messages["text.dylib"]


@given(st.data())
def test_a_file_that_is_cut_short_is_damaged(samples, data):
    whole = samples[data.draw(st.sampled_from(sorted(samples)))]
    with pytest.raises(DamagedBinaryError):
        read_bytes(whole[: data.draw(st.integers(4, len(whole) - 1))])


@settings(max_examples=400)
@given(st.data())
def test_changed_bytes_give_a_binary_or_a_damage_error(samples, data):
    changed = bytearray(samples[data.draw(st.sampled_from(sorted(samples)))])
    # The commands lead a slice, and its tables end it. What lies between is code and padding.
    offsets = st.integers(4, 1500) | st.integers(len(changed) - 1200, len(changed) - 4)
    values = st.binary(min_size=1, max_size=4) | st.just(b"\xff" * 4)
    for at, value in data.draw(st.lists(st.tuples(offsets, values), min_size=1, max_size=4)):
        changed[at : at + len(value)] = value
    with suppress(DamagedBinaryError):
        binary = read_bytes(changed)
        for each in () if isinstance(binary, Foreign) else binary.macho.slices:
            assert len(each.ordinals) == len(binary.for_machine(each.machine).dynamic.imports)
            assert all(ordinal <= len(each.dylibs) for ordinal in each.ordinals)


def uleb(number, width=1):
    groups = [number >> shift & 0x7F for shift in range(0, max(7 * width, number.bit_length()), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def encode_trie(exports, start=0):
    """A trie with one byte to an edge. `exports` has the source of each re-export, or else None."""
    details = b""
    if b"" in exports:
        source = exports[b""]
        details = b"\x08" + uleb(source[0]) + source[1] + b"\0" if source else b"\0\x10"
    firsts = sorted({name[:1] for name in exports if name})
    node = uleb(len(details)) + details + bytes([len(firsts)])
    below, at = b"", start + len(node) + 6 * len(firsts)
    for first in firsts:
        node += first + b"\0" + uleb(at + len(below), width=4)
        rest = {name[1:]: source for name, source in exports.items() if name[:1] == first}
        below += encode_trie(rest, at + len(below))
    return node + below


NAMES = st.lists(st.sampled_from(b"_Zab\xff"), min_size=1, max_size=8).map(bytes)
IMPORTS = st.lists(st.tuples(st.integers(-3, 200), NAMES, st.booleans()), max_size=20)


@given(
    st.dictionaries(NAMES, st.none() | st.tuples(st.integers(1, 300), NAMES.map(lambda n: n * 20)))
)
def test_a_trie_gives_back_what_was_put_in(exports):
    assert sorted(walk_trie(encode_trie(exports))) == sorted(exports.items())


@given(
    IMPORTS,
    st.booleans(),
    st.sampled_from([b"\x90", b"\xa0\x88\x01", b"\xb3", b"\xc0\x82\x01\x08"]),
)
def test_opcodes_give_back_the_strong_imports(imports, is_lazy, bind):
    table = b""
    for ordinal, name, is_weak in imports:
        table += (
            b"\x20" + uleb(ordinal)
            if ordinal > 15
            else bytes([(0x10 if ordinal > 0 else 0x30) | ordinal & 15])
        )
        table += (
            bytes([0x40 | is_weak])
            + name
            + b"\0\x51\x60\xff\x7e\x72\x90\x01"
            + bind * 2
            + b"\0" * is_lazy
        )
    strong = [(ordinal, name) for ordinal, name, is_weak in imports if not is_weak]
    assert list(opcode_imports(table + b"\0", is_lazy=is_lazy)) == strong


@given(IMPORTS, st.sampled_from([1, 2, 3]))
def test_chained_fixups_give_back_the_strong_imports(imports, form):
    entries = names = b""
    for ordinal, name, is_weak in imports:
        if form == 3:
            entries += struct.pack("<hHIq", ordinal, is_weak, len(names), -1)
        else:
            entries += struct.pack(
                "<I", ordinal & 0xFF | is_weak << 8 | len(names) << 9
            ) + b"\xff" * 4 * (form - 1)
        names += name + b"\0"
    header = struct.pack("<7I", 0, 0, 28, 28 + len(entries), len(imports), form, 0)
    strong = [(ordinal, name) for ordinal, name, is_weak in imports if not is_weak]
    assert list(chained_imports(header + entries + names)) == strong


@given(st.binary(max_size=60))
def test_no_table_yields_more_names_than_it_has_bytes(table):
    for names in (walk_trie(table), opcode_imports(table, is_lazy=True), chained_imports(table)):
        with suppress(DamagedBinaryError):
            assert len(list(names)) <= len(table)


@pytest.mark.parametrize(
    ("trie", "problem"),
    [
        (b"\0\x02a\0\0b\0\0", "loop"),
        (b"\0\x01a\0\x7f", "outside"),
        (b"\0\x01a\0" + b"\xff" * 20, "64 bits"),
    ],
)
def test_a_malformed_trie_is_named(trie, problem):
    with pytest.raises(DamagedBinaryError, match=re.escape(problem)):
        list(walk_trie(trie))
