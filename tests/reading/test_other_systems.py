"""A package for one system may carry binaries for another, which nothing loads."""

import venv

import pytest

import tfpkg
from support import fake_macos_tensorflow as on_macos
from support.build import compile_library, errors, make_conda, make_wheel
from support.fake_tensorflow import op_library, tensorflow_wheel
from support.macos import compile_macho
from tfpkg.containers.archives import unpack

LINUX, MACOS = "demo/linux/liba.so", "demo/macos/liba.dylib"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each library has an absolute RPATH, which is an error wherever it is judged."""
    folder = tmp_path_factory.mktemp("libraries")
    return {
        LINUX: compile_library(folder / "liba.so", "", "-Wl,-rpath,/home/me/build"),
        MACOS: compile_macho(folder / "liba.dylib", "int a;", rpaths=["/Users/me/build"]),
    }


def blamed(*arguments):
    return {error.path.rpartition("site-packages/")[2] for error in errors(tfpkg.audit(*arguments))}


@pytest.mark.parametrize(
    ("tag", "judged"),
    [
        ("manylinux_2_36_x86_64", {LINUX}),
        ("macosx_14_0_arm64", {MACOS}),
        ("any", {LINUX, MACOS}),
        ("manylinux_2_36_x86_64.macosx_14_0_arm64", {LINUX, MACOS}),
    ],
)
def test_a_wheel_is_judged_for_the_systems_of_its_tags(tmp_path, files, tag, judged):
    wheel = make_wheel(tmp_path, files, tag=f"py3-none-{tag}")
    assert blamed(wheel) == blamed(wheel) == judged  # The second comes from the cache.


def test_what_is_set_aside_is_reported_as_skipped_and_is_not_repaired(tmp_path, files):
    package = make_conda(tmp_path, files)
    assert blamed(package) == {LINUX}
    assert any(MACOS in skip.reason for skip in tfpkg.audit(package).targets[0].skipped)
    tfpkg.fix(package, tmp_path / "out" / package.name)
    unpack(tmp_path / "out" / package.name, tmp_path / "unpacked")
    assert (tmp_path / "unpacked" / MACOS).read_bytes() == files[MACOS].read_bytes()
    assert not blamed(tmp_path / "unpacked")


def test_an_environment_is_judged_for_the_system_of_its_packages(tmp_path, files):
    venv.create(root := tmp_path / "env", symlinks=True)
    [site] = root.glob("lib/*/site-packages")
    unpack(tensorflow_wheel(tmp_path), site)
    unpack(make_wheel(tmp_path, files, tag="py3-none-any", requires=["tensorflow"]), site)
    assert blamed(root) == {LINUX}


def test_ops_for_both_systems_are_not_held_to_the_tensorflow_of_one(tmp_path):
    ops = {LINUX: op_library(tmp_path), MACOS: on_macos.op_library(tmp_path / "mac/_ops.so")}
    report = tfpkg.audit(make_wheel(tmp_path, ops, tag="py3-none-any"), tensorflow_wheel(tmp_path))
    assert not errors(report)
    assert [binary.loads for binary in report.targets[0].binaries] == [True, None]
