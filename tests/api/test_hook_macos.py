"""`tfpkg hook` in builds for macOS, on Linux and in a Python that pretends to be on a Mac."""

import pytest

from support.build import SITE, errors, run_tfpkg
from support.fake_macos_tensorflow import ABSENT, framework_files, op_library
from support.macos import compile_macho, objdump
from support.on_a_mac import ON_A_MAC

NATIVE = {"build_platform": "osx-arm64", "target_platform": "osx-arm64"}
CROSS = {"build_platform": "osx-64", "target_platform": "osx-arm64"}
USES_DEP = 'extern "C" int dep; int use_dep() { return dep; }'


@pytest.fixture
def op(build):
    """Where the op goes, in a host prefix that has TensorFlow."""
    build.record("tensorflow", *framework_files(build.prefix / SITE).values())
    return build.prefix / SITE / "demo/_ops.so"


def dependency(build, **options):
    library = compile_macho(build.prefix / "lib/libdep.dylib", "int dep = 1;", **options)
    build.record("dep", library)
    return library


@pytest.mark.parametrize("platforms", [NATIVE, CROSS])
def test_a_build_is_not_failed_for_what_the_builder_will_mend(build, op, platforms):
    """conda-forge's flags add absolute RPATHs, and a library may be named by its place."""
    helper = build.prefix / "lib/libhelper.dylib"
    compile_macho(helper, "int helper = 1;", install_name=str(helper))
    rpaths = [f"{build.prefix}/lib", f"{build.prefix}/lib", f"{build.folder}/build_env/lib"]
    op_library(op, dependency(build), helper, source=USES_DEP, rpaths=rpaths, linker="ld64.lld-14")
    done = run_tfpkg("hook", "--strict", env=build.variables("BUILD", **platforms) | ON_A_MAC)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "of 2 binaries, 2 load" in done.stdout


def test_a_symbol_that_tensorflow_lacks_fails_the_build(build, op):
    op_library(op, is_sound=False)
    [error] = errors(build.run("BUILD", **CROSS).report)
    assert (error.rule, error.subjects) == ("symbol-undefined", (ABSENT,))


def test_a_library_of_the_build_prefix_is_said_to_belong_in_host(build, op):
    op_library(op, compile_macho(build.folder / "build_env/lib/libtool.dylib", "int tool = 1;"))
    [error] = errors(build.run("BUILD", **NATIVE).report)
    assert error.remedy.endswith("Add its package to `host`.")


def test_a_library_out_of_reach_gets_an_rpath(build, op):
    helper = compile_macho(op.parent / "lib/libhelper.dylib", "int helper = 1;")
    op_library(op, helper, "-headerpad_max_install_names")
    done = run_tfpkg("hook", env=build.variables("BUILD", **NATIVE) | ON_A_MAC)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "path @loader_path/lib " in objdump(op, "--private-headers")


@pytest.mark.parametrize(
    ("platforms", "reason"),
    [(NATIVE, "can't load macOS binaries"), (CROSS, "cross-compiled for osx-arm64")],
)
def test_the_test_audits_and_says_why_it_loads_nothing(build, op, platforms, reason):
    build.record("demo", op_library(op), depends=["tensorflow 1.0.*", "__osx >=12.0"])
    build.write(build.prefix / "bin/python")
    done = run_tfpkg("hook", env=build.variables("TEST", **platforms) | ON_A_MAC)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "of 1 binary, 1 loads" in done.stdout and reason in done.stdout


def test_the_test_reports_an_undeclared_library(build, op):
    op_library(op, dependency(build), source=USES_DEP, rpaths=["@loader_path/../../.."])
    build.record("demo", op, depends=["tensorflow 1.0.*", "__osx >=12.0"])
    [finding] = build.run("TEST", **NATIVE).report.findings
    assert (finding.rule, finding.causes) == ("library-missing", ("undeclared",))
