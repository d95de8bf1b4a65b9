"""`os-version`: a binary's minimum macOS against its package's promise."""

import pytest

import tfpkg
from support.build import findings, make_conda
from support.macos import compile_macho, make_fat, make_macos_wheel
from support.macos_edits import ALONE


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    arm = {v: compile_macho(folder / v, ALONE, minos=v) for v in ("11.0", "12.0", "13.3")}
    intel = compile_macho(folder / "intel", ALONE, arch="x86_64", minos="10.15.4")
    return arm | {"10.15.4": intel, "fat": make_fat(folder / "fat", intel, arm["11.0"])}


@pytest.mark.parametrize(
    ("binary", "tag", "subjects"),
    [
        ("12.0", "12_0_arm64", None),
        ("12.0", "11_0_arm64", ("12.0", "11.0")),
        ("11.0", "10_9_universal2", None),
        ("10.15.4", "10_15_x86_64", None),
        ("fat", "10_15_universal2", None),
        ("fat", "10_9_universal2", ("10.15", "10.9")),
        ("fat", "11_0_arm64", None),
    ],
)
def test_a_wheel_is_held_to_its_tag(built, tmp_path, binary, tag, subjects):
    wheel = make_macos_wheel(tmp_path, {"demo/op.so": built[binary]}, tag=f"py3-none-macosx_{tag}")
    found = findings(tfpkg.audit(wheel), "os-version")
    assert [f.subjects for f in found] == ([subjects] if subjects else [])


def test_a_package_gets_one_finding_with_a_tag_that_pip_knows(built, tmp_path):
    files = {f"demo/{n}.so": built["12.0"] for n in "abcdef"} | {"demo/z.so": built["13.3"]}
    report = tfpkg.audit(make_macos_wheel(tmp_path, files, tag="py3-none-macosx_11_0_arm64"))
    [finding] = report.findings
    assert (finding.path, finding.severity, report.exit_status()) == ("demo/z.so", "warning", 0)
    assert "6 binaries" in finding.details[0]
    assert "MACOSX_DEPLOYMENT_TARGET=11.0, or tag the wheel macosx_14_0" in finding.remedy


@pytest.mark.parametrize(
    ("binary", "depends", "is_found"),
    [("13.3", ["__osx >=13.3"], 0), ("13.3", ["__osx >=13"], 1), ("11.0", [], 0), ("12.0", [], 1)],
)
def test_a_conda_package_is_held_to_its_bound(built, tmp_path, binary, depends, is_found):
    package = make_conda(tmp_path, {"x/op.so": built[binary]}, depends=depends, subdir="osx-arm64")
    assert len(findings(tfpkg.audit(package), "os-version")) == is_found


def test_a_bare_library_promises_nothing_and_that_is_said(built):
    assert "os-version" in [skip.rule for skip in tfpkg.audit(built["13.3"]).targets[0].skipped]


def test_a_gpu_is_said_to_play_no_part(built, tmp_path):
    wheel = make_macos_wheel(tmp_path, {"demo/op.so": built["11.0"]})
    [report] = tfpkg.audit(wheel, gpu="8.0").targets
    assert "--gpu plays no part for macOS, which has no CUDA" in report.remarks
    assert "gpu-no-kernels" in report.not_applicable
