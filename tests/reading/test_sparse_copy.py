"""What is left out of a temporary copy never changes what is read from it."""

import random
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.build import compile_library, make_conda, make_wheel
from support.reading import BARE_REQUEST
from tfpkg.cuda import fatbin
from tfpkg.platforms.linux.reader import read_binary
from tfpkg.reading.read import read_package
from tfpkg.reading.sparse_copy import NOTHING, large_code, sparse_parts, spool

MUCH_CODE = 'asm(".text\\n.fill 70000000, 1, 0x90");'
LEAK = 'const char *root(void) { return "/opt/conda-bld/demo_1700000000000/_build_env/share"; }'


def read_from_a_wheel(library):
    wheel = make_wheel(library.parent, {"a.so": library})
    return read_package(wheel, BARE_REQUEST).binaries["a.so"]


@pytest.mark.parametrize("source", ["", LEAK])
@pytest.mark.parametrize("code", [MUCH_CODE, 2 * MUCH_CODE], ids=["in the worker", "in its fork"])
def test_large_code_is_unpacked_again_if_a_build_path_needs_it(tmp_path, code, source):
    library = compile_library(tmp_path / "a.so", code + source, "-O2")
    assert len(large_code(library.read_bytes()[:4096])) > 70_000_000
    binary = read_from_a_wheel(library)
    assert binary == read_binary(library, BARE_REQUEST)
    assert len(binary.paths.paths) == bool(source)


def test_a_fork_finds_the_paths_of_a_large_library(tmp_path):
    library = compile_library(tmp_path / "a.so", 2 * MUCH_CODE + LEAK, "-O2")
    binary = read_package(library, BARE_REQUEST).binaries["a.so"]
    assert binary == read_binary(library, BARE_REQUEST)
    assert binary.dynamic.defines("root") and len(binary.paths.paths) == 1


def test_large_kernels_are_left_out(tmp_path):
    table = ",".join(map(str, random.Random(0).randbytes(60_000)))
    kernel = (
        f"__device__ unsigned char t[] = {{{table}}}; __global__ void k(int *p) {{ *p = t[*p]; }}"
    )
    (tmp_path / "a.cu").write_text(kernel)
    nvcc = ["nvcc", "-shared", "-Xcompiler=-fPIC", "-cudart=none", "-arch=sm_80"]
    subprocess.run([*nvcc, "-o", "a.so", "a.cu"], cwd=tmp_path, check=True)
    library = tmp_path / "a.so"
    gaps = [part for part in sparse_parts([library.read_bytes()], NOTHING) if isinstance(part, int)]
    assert len(gaps) == 2
    assert read_from_a_wheel(library) == read_binary(library, BARE_REQUEST)


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_the_static_symbols_names_are_left_out_and_nothing_beside_them(tmp_path, linker):
    names = "".join(f"_ZN{'x' * 200}{number}Ev:\\n" for number in range(20_000))
    flags = ["-g", "-fdebug-prefix-map=/=/opt/conda-bld/demo_1700000000000/work/"]
    library = compile_library(
        tmp_path / "a.so", f'asm("{names}");' + LEAK, *flags, f"-fuse-ld={linker}"
    )
    data = library.read_bytes()
    with spool(data[at : at + 2**18] for at in range(0, len(data), 2**18)) as copy:
        assert copy.read().count(b"_ZN") < 5000 < data.count(b"_ZN")
    binary = read_package(make_conda(tmp_path, {"a.so": library}), BARE_REQUEST).binaries["a.so"]
    assert binary == read_binary(library, BARE_REQUEST)
    assert binary.compilers and binary.paths.inert and not binary.flaw


def container(sizes):
    entries = b"".join(fatbin.ENTRY.pack(2, 64, n, 0, 0, 0, 80, 0, 0) + b"k" * n for n in sizes)
    return fatbin.CONTAINER.pack(fatbin.MAGIC, len(entries)) + entries


@given(
    st.lists(
        st.lists(st.sampled_from([8, 40_000]), max_size=3).map(container) | st.just(b"data" * 9)
    ),
    st.integers(50, 100_000),
    st.just(NOTHING)
    | st.tuples(st.integers(0, 90_000), st.integers(0, 90_000)).map(lambda p: range(*p)),
)
def test_only_payloads_and_the_omitted_range_go(pieces, step, omitted):
    data, at = b"".join(pieces), 0
    for part in sparse_parts((data[i : i + step] for i in range(0, len(data), step)), omitted):
        if isinstance(part, int):
            outside = (
                data[at : max(at, min(omitted.start, at + part))]
                + data[max(at, omitted.stop) : at + part]
            )
            assert set(outside if omitted else data[at : at + part]) <= set(b"k")
        else:
            assert part == data[at : at + len(part)]
        at += part if isinstance(part, int) else len(part)
    assert at == len(data)
