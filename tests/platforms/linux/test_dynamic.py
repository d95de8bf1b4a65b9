"""The dynamic tables, against readelf, and under damage."""

import re
import subprocess
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.build import compile_library
from support.reading import BARE_REQUEST
from tfpkg.core.errors import DamagedBinaryError
from tfpkg.cxx.names import demangle
from tfpkg.model.binary import Foreign
from tfpkg.platforms.linux.reader import read_binary

SOURCE = """
#include <cmath>
#include <string>
int undefined(); __attribute__((weak)) int optional();
std::string name(double x) { return std::to_string(std::exp(x) + undefined() + optional()); }
"""


def readelf(path, *flags):
    return subprocess.check_output(["readelf", "--wide", *flags, path], text=True)


def dynamic_of(path):
    return read_binary(path, BARE_REQUEST).dynamic


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    (folder / "map").write_text("V1 { global: *; };")
    flags = f"-Wl,-soname,liba.so.1,-rpath,$ORIGIN,--version-script={folder / 'map'}"
    return compile_library(folder / "a.so", SOURCE, flags, "-O2", "-s", compiler="g++")


@pytest.mark.parametrize(
    ("compiler", "flag"),
    [
        ("g++", "-Wl,--hash-style=gnu"),
        ("g++", "-Wl,--hash-style=sysv"),
        ("g++", "-fvisibility=hidden"),
        ("g++", "-fuse-ld=gold"),
        ("clang++", "-O2"),
        ("aarch64-linux-gnu-g++", "-O2"),
    ],
)
def test_symbols_agree_with_readelf(tmp_path, compiler, flag):
    path = compile_library(tmp_path / "a.so", SOURCE, flag, compiler=compiler)
    rows = re.findall(
        r"(GLOBAL|WEAK|UNIQUE) +\w+ +(\w+) ([^@\s]+)@*(\S*)", readelf(path, "--dyn-syms")
    )
    dynamic = dynamic_of(path)
    imports = {(name, group.version) for group in dynamic.imports for name in group.names}
    relocations = readelf(path, "--relocs")
    assert imports == {r[2:] for r in rows if r[:2] == ("GLOBAL", "UND") and r[2] in relocations}
    exports = {name for names in dynamic.exports.values() for name in names}
    assert exports == {row[2] for row in rows if row[1] != "UND"}
    assert list(dynamic.needed) == re.findall(r"NEEDED.*\[(.*)\]", readelf(path, "-d"))


def test_names_and_versions(library):
    dynamic = dynamic_of(library)
    assert (dynamic.soname, dynamic.runpath, dynamic.rpath) == ("liba.so.1", ("$ORIGIN",), None)
    assert dynamic.version_definitions == ("V1",)
    needs = re.findall(r"Name: (\S+) +Flags", readelf(library, "-V"))
    assert sorted(need.version for need in dynamic.version_needs) == sorted(needs)


def test_section_headers_are_not_needed(library, tmp_path):
    data = bytearray(library.read_bytes())
    data[40:48], data[60:64] = bytes(8), bytes(4)
    (tmp_path / "a.so").write_bytes(data)
    assert dynamic_of(tmp_path / "a.so") == dynamic_of(library)


def test_a_path_that_is_not_utf_8(tmp_path):
    path = compile_library(tmp_path / "a.so", "", "-Wl,-rpath,/caf\udce9,-soname,\udcff.so")
    assert (dynamic_of(path).runpath, dynamic_of(path).soname) == (("/caf\udce9",), "\udcff.so")


def test_what_no_loader_loads_is_left_alone(library, tmp_path):
    subprocess.run(["objcopy", "--only-keep-debug", library, tmp_path / "a.debug"], check=True)
    subprocess.run(["gcc", "-c", "-xc", "/dev/null", "-o", tmp_path / "a.o"], check=True)
    assert [read_binary(tmp_path / name, BARE_REQUEST) for name in ("a.debug", "a.o")] == [
        None,
        None,
    ]
    narrow = compile_library(tmp_path / "32.so", "", "-m32", "-nostdlib")
    assert isinstance(read_binary(narrow, BARE_REQUEST), Foreign)


def test_every_truncation_is_noticed(library, tmp_path):
    data = library.read_bytes()
    loads = re.findall(r"LOAD +(\w+) +\w+ +\w+ +(\w+)", readelf(library, "-l"))
    loaded = max(int(offset, 16) + int(size, 16) for offset, size in loads)
    for size in range(4, len(data), 97):
        (tmp_path / "a.so").write_bytes(data[:size])
        if size >= loaded:
            assert "truncated" in read_binary(tmp_path / "a.so", BARE_REQUEST).flaw
            continue
        with pytest.raises(DamagedBinaryError, match="truncated"):
            read_binary(tmp_path / "a.so", BARE_REQUEST)


@settings(max_examples=400)
@given(st.data())
def test_damage_is_named_or_harmless(library, data):
    content = bytearray(library.read_bytes())
    dynamic = int(re.search(r"at offset (0x\w+)", readelf_once(library))[1], 16)
    offsets = st.integers(4, 2500) | st.integers(dynamic, dynamic + 500)
    for offset, value in data.draw(st.lists(st.tuples(offsets, st.integers(0, 255)), max_size=6)):
        content[offset] = value
    damaged = library.with_name("damaged.so")
    damaged.write_bytes(content)
    try:
        binary = read_binary(damaged, BARE_REQUEST)
    except DamagedBinaryError as error:
        assert "\n" not in str(error)
    else:
        assert binary is None or isinstance(binary, Foreign) or binary.machine == "x86_64"


@cache
def readelf_once(library):
    return readelf(library, "-d")


def test_demangling_a_crafted_name_stays_small():
    assert demangle("_ZN3tsl6StatusC1Ev") == "tsl::Status::Status()"
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    for depth in (8, 17, 30):
        doubling = "".join(f"S_IS{digit}_S{digit}_E" for digit in digits[:depth])
        assert len(demangle(f"_Z1f1AIiE{doubling}")) < 1 << 20
