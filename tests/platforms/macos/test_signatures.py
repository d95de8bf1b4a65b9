"""`signature-invalid`, and signing again."""

import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfpkg
from support.build import findings, make_conda
from support.macos import compile_macho, make_fat, make_macos_wheel
from support.macos_edits import (
    ALONE,
    compile_fat,
    llvm_view,
    sign_like_codesign,
    signature_places,
    spoil,
    wrong_pages,
)
from tfpkg.platforms.macos.signature import read_signature

PLACEHOLDER = ("/opt/bld/_h_env" + "_placehold" * 26)[:255]


def faults(target):
    found = findings(tfpkg.audit(target), "signature-invalid")
    return [(f.severity, *f.causes, *f.subjects) for f in found]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return compile_macho(tmp_path_factory.mktemp("signed") / "op.dylib", ALONE)


@pytest.fixture
def op(original, tmp_path):
    return tmp_path / shutil.copy(original, tmp_path)


def test_a_changed_page_stops_the_library_and_is_signed_again(op):
    assert "signature-invalid" in tfpkg.audit(op).targets[0].checked
    assert faults(op) == []
    report = tfpkg.audit(spoil(op))
    [finding] = report.findings
    assert (finding.severity, finding.causes) == ("error", ("stale",))
    assert "wrong for 1 of 5 pages, first at offset 0x0" in finding.details[0]
    assert report.targets[0].binaries[0].loads is False
    assert wrong_pages(op) == [1]
    assert tfpkg.fix(op).exit_status() == 0
    assert wrong_pages(op) == [0]


@pytest.mark.parametrize("kind", ["dylib", "execute"])
def test_unsigned_arm64_code_gets_the_signature_that_the_linker_would_write(tmp_path, kind):
    source = "int main(void) { return 0; }"
    op = compile_macho(tmp_path / "op", source, "-no_adhoc_codesign", kind=kind)
    twin = compile_macho(tmp_path / "twin/op", source, kind=kind)
    assert faults(op) == [("error", "unsigned", "arm64")]
    before = llvm_view(op)
    assert tfpkg.fix(op).exit_status() == 0
    assert (wrong_pages(op), llvm_view(op)) == ([0], before)

    def directory(path):
        data = path.read_bytes().partition(bytes.fromhex("fade0c02"))[2]
        return data[4:12], data[20:84]  # Without the offsets, which depend on the identifier.

    assert directory(op) == directory(twin)
    subprocess.run(["llvm-strip-19", "-x", op], check=True)
    assert faults(op) == []


def test_x86_64_code_needs_no_signature_and_a_stale_one_is_a_warning(tmp_path):
    assert faults(compile_macho(tmp_path / "a.dylib", ALONE, arch="x86_64")) == []
    signed = compile_macho(tmp_path / "b.dylib", ALONE, "-adhoc_codesign", arch="x86_64")
    assert faults(spoil(signed)) == [("warning", "stale", "x86_64")]


def test_only_the_slices_that_the_tag_names_are_judged(tmp_path):
    files = {"demo/op.so": spoil(compile_fat(tmp_path / "op.so", ALONE))}
    arm, intel = ("error", "stale", "arm64"), ("warning", "stale", "x86_64")
    for machine, expected in {"universal2": [arm, intel], "x86_64": [intel]}.items():
        wheel = make_macos_wheel(tmp_path, files, tag=f"py3-none-macosx_12_0_{machine}")
        assert faults(wheel) == expected


def test_a_fat_file_grows_for_the_signature_of_its_last_slice(tmp_path):
    slices = [
        compile_macho(tmp_path / arch, ALONE, "-no_adhoc_codesign", arch=arch)
        for arch in ("x86_64", "arm64")
    ]
    op = make_fat(tmp_path / "op.dylib", *slices)
    before = llvm_view(op)
    assert tfpkg.fix(op).exit_status() == 0
    assert (wrong_pages(op), llvm_view(op)) == ([0], before)


def test_macos_goes_by_the_strongest_hash_and_a_repair_renews_all(op):
    assert faults(sign_like_codesign(op)) == []
    assert faults(sign_like_codesign(op, stale_sha1=True)) == [("warning", "stale", "arm64")]
    assert faults(spoil(op)) == [("error", "stale", "arm64")]
    assert tfpkg.fix(op).audit.findings == ()
    assert wrong_pages(op) == [0, 0]
    assert b"<plist>entitlements</plist>" in op.read_bytes()
    assert b"org\0" + b"s" * 160 in op.read_bytes()


def test_a_signature_with_a_certificate_is_never_replaced(op):
    before = spoil(sign_like_codesign(op, certificate=b"Developer ID")).read_bytes()
    result = tfpkg.fix(op)
    assert op.read_bytes() == before
    assert "certificate" in result.repair.left[0].reason
    assert "with its certificate" in result.audit.findings[0].remedy


def test_an_unreadable_signature_is_replaced(op):
    [(offset, size, _)] = signature_places(op)
    op.write_bytes(op.read_bytes()[:offset] + bytes(size))
    assert faults(op) == [("error", "malformed", "arm64")]
    assert tfpkg.fix(op).exit_status() == 0
    assert wrong_pages(op) == [0]


def test_attached_data_is_not_overwritten_by_a_new_signature(tmp_path):
    op = compile_macho(tmp_path / "op.dylib", ALONE, "-no_adhoc_codesign")
    op.write_bytes(before := op.read_bytes() + b"payload")
    assert "attached" in tfpkg.fix(op).repair.left[0].reason
    assert op.read_bytes() == before


def test_conda_signs_a_file_in_which_it_replaces_the_prefix(tmp_path):
    op = spoil(compile_macho(tmp_path / "libop.dylib", f'const char *home = "{PLACEHOLDER}";'))
    files, registered = {"lib/libop.dylib": op}, {"lib/libop.dylib": (PLACEHOLDER, "binary")}
    assert faults(make_conda(tmp_path / "a", files, subdir="osx-arm64"))
    assert not faults(make_conda(tmp_path, files, subdir="osx-arm64", placeholders=registered))


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), min_size=1), st.integers(0, 9))
def test_any_damage_to_a_signature_gives_a_verdict(original, changes, cut):
    data = bytearray(original.read_bytes())
    offset = data.index(bytes.fromhex("fade0cc0"))
    for at, value in changes:
        data[offset + at % (len(data) - offset)] = value
    data[100] ^= 1
    signature = read_signature(lambda at, n: bytes(data[at : at + n]), offset, 400 >> cut)
    assert signature.damage or signature.directories
    assert not signature.is_valid or signature.directories[0].pages == 0
