"""`tfpkg hook` in recipes with several outputs, and in builds that installed in the wrong place."""

import json
import time

import pytest

from support.build import SITE, compile_library, errors, findings, make_wheel, run_tfpkg
from support.hook import BUILDER, OPENS, USES_DEP
from support.macos import compile_macho

UNDEFINED = "int planted(void); int call(void) { return planted(); }"
SPLIT = """
package: {name: demo-split, version: "1.0"}
outputs:
  - name: demo-base
    script: install.sh
  - name: demo
"""
STAGED = """
recipe: {name: demo-split, version: "1.0"}
outputs:
  - staging: {name: compiled}
  - package: {name: libdemo}
    inherit: compiled
    build: {files: [lib, %s]}
"""


def pip_install(build, root, name, version="1.0", *, is_local=True):
    record = f"{root}/{SITE}/{name}-{version}.dist-info"
    build.write(f"{root}/{SITE}/{name}/__init__.py")
    build.write(f"{record}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    if is_local:
        build.write(f"{record}/direct_url.json", json.dumps({"url": f"file://{build.folder}/work"}))


def build_wheel(build, source, *flags, folder="dist", **options):
    library = compile_library(build.folder / "objects/core.so", source, *flags)
    options.setdefault("tag", "cp311-cp311-linux_x86_64")
    return make_wheel(build.folder / "work" / folder, {"demo/core.so": library}, **options)


def write_later(build, path):
    """Writes a file with a later time than all others. Their clock ticks in milliseconds."""
    earlier = build.write("clock").stat().st_ctime_ns
    while build.write(path).stat().st_mtime_ns <= earlier:
        time.sleep(0.001)


def skips(result):
    return " ".join(skip.reason for target in result.report.targets for skip in target.skipped)


def remarks(result):
    return " ".join(remark for target in result.report.targets for remark in target.remarks)


@pytest.mark.parametrize("has_other_files", [False, True])
def test_a_package_in_the_build_prefix_fails_the_build(build, has_other_files):
    pip_install(build, "build_env", "demo")
    if has_other_files:
        build.library("libdemo.so", "int demo;")
    done = run_tfpkg("hook", env=build.variables("BUILD"))
    assert done.returncode == 1
    assert "installed demo 1.0 into $BUILD_PREFIX" in done.stdout
    assert "$PYTHON -m pip install" in done.stdout


@pytest.mark.parametrize("path", ["lib/libdemo.so.1", "lib64/libdemo.a", f"{SITE}/demo/_ops.so"])
def test_a_library_in_the_build_prefix_fails_an_empty_build(build, path):
    build.write(f"build_env/{path}")
    [error] = errors(build.run("BUILD").report)
    assert (error.rule, error.details) == ("wrong-prefix", (f"such as {path}",))
    build.write("build_env/bin/generator")
    build.write(build.prefix / "share/demo.txt")
    [warning] = build.run("BUILD").report.findings
    assert (warning.severity, warning.details) == ("warning", error.details)
    build.write(build.prefix / "bin/tool")
    assert build.run("BUILD").report.findings == ()


def test_what_belongs_in_the_build_prefix_is_no_fault(build):
    for root in ("build_env", build.prefix):  # cross-python copies the host's site-packages.
        pip_install(build, root, "demo")
    pip_install(build, "build_env", "generator", "3.2")
    assert build.run("BUILD", PKG_VERSION="1.0").report.findings == ()


def test_a_local_package_of_another_name_in_the_build_prefix_is_a_warning(build):
    pip_install(build, "build_env", "generator", "3.2")
    build.library("libdemo.so", "int demo;")
    assert [f.severity for f in findings(build.run("BUILD").report, "wrong-prefix")] == ["warning"]


def test_a_top_level_script_may_install_a_tool_and_leave_the_rest_to_the_outputs(build):
    build.write("recipe/meta.yaml", SPLIT)
    pip_install(build, "build_env", "generator", "3.2", is_local=False)
    result = build.run("BUILD", PKG_NAME="demo-split")
    assert (result.exit_status(), result.exit_status(strict=True)) == (0, 1)
    assert skips(result).endswith("on the last line of the scripts of these outputs: demo-base")


@pytest.mark.parametrize("name", [None, "libdemo"])
@pytest.mark.parametrize(("picked", "is_lost"), [("share", True), ("etc/conda/**", False)])
def test_a_staging_output_is_repaired_and_told_of_files_that_none_takes(
    build, name, picked, is_lost
):
    build.write("recipe/recipe.yaml", STAGED % picked)
    build.library("libop.so", OPENS % f"{build.folder}/build_env/targets/x86_64-linux", "-O2")
    result = build.run("BUILD", PKG_NAME=name)
    assert result.report.findings == ()
    assert "lib/libop.so" in [change.path for change in result.repair.changes]
    assert ("No output takes etc/conda/" in remarks(result)) == is_lost


def test_an_outputs_script_leaves_out_the_top_levels_files_unless_it_picks_them(build):
    compiled = compile_library(build.folder / "work/out/libmoved.so", "int moved;")
    write_later(build, build.prefix / "conda-meta/history")
    build.library("libother.so", UNDEFINED)
    write_later(build, "work/install.sh")
    build.library("libdemo.so", "int demo;")
    compiled.parent.rename(build.prefix / "opt")
    variables = {"PKG_NAME": "demo-base", "TOP_PKG_NAME": "demo-base"}
    build.write("recipe/meta.yaml", SPLIT)
    result = build.run("BUILD", **variables)
    [target] = result.report.targets
    assert [binary.path for binary in target.binaries] == ["lib/libdemo.so", "opt/libmoved.so"]
    assert "Left out: 1 file" in remarks(result)
    build.write("recipe/meta.yaml", SPLIT.replace("install.sh", "install.sh\n    files: lib/*"))
    assert [error.path for error in errors(build.run("BUILD", **variables).report)] == [
        "lib/libother.so"
    ]


@pytest.mark.parametrize(("source", "rules"), [(UNDEFINED, ["symbol-undefined"]), ("int x;", [])])
def test_a_wheel_that_the_script_built_is_judged_in_the_host_prefix(build, source, rules):
    build.write("recipe/meta.yaml", SPLIT)
    rpath = f"-Wl,-rpath,{build.prefix}/lib:{build.folder}/build_env/lib"
    wheel = build_wheel(build, USES_DEP + source, build.dependency(), rpath, requires=["absent"])
    [target] = build.run("BUILD", PKG_NAME="demo-split").report.targets
    assert target.path == f"$SRC_DIR/dist/{wheel.name}"
    assert ([finding.rule for finding in target.findings], target.skipped) == (rules, ())


def test_a_wheels_build_path_fails_only_if_no_output_will_repair_it(build):
    build.write("recipe/meta.yaml", SPLIT)
    wheel = build_wheel(build, OPENS % f"{build.folder}/build_env/cuda", "-O2")
    before = wheel.read_bytes()
    build.write("recipe/install.sh", "pip install dist/*.whl\n# tfpkg hook\n")
    assert [e.rule for e in errors(build.run("BUILD", PKG_NAME="demo-split").report)] == [
        "build-path"
    ]
    build.write("recipe/install.sh", "pip install dist/*.whl\ntfpkg hook\n")
    result = build.run("BUILD", PKG_NAME="demo-split")
    assert (result.exit_status(), wheel.read_bytes()) == (0, before)
    assert "in the script of demo-base: build-path" in remarks(result)


def test_a_wheel_may_need_a_library_that_another_output_will_install(build):
    library = compile_library(
        build.folder / "work/out/libdep.so", "int dep;", "-Wl,-soname,libdep.so"
    )
    build_wheel(build, USES_DEP, library)
    result = build.run("BUILD")
    assert result.exit_status() == 0 and "libdep.so is still in $SRC_DIR" in skips(result)
    library.unlink()
    assert [error.rule for error in errors(build.run("BUILD").report)] == ["library-missing"]


def test_wheels_that_the_script_did_not_build_or_has_installed_are_left_alone(build):
    build_wheel(build, UNDEFINED, folder="test-data", name="old")
    write_later(build, "work/conda_build.sh")
    build_wheel(build, UNDEFINED, folder=".cache/pip", name="cached")
    download = build_wheel(build, UNDEFINED, name="numpy", tag="cp311-cp311-manylinux1_x86_64")
    build_wheel(build, UNDEFINED)
    pip_install(build, build.prefix, "demo")
    result = build.run("BUILD", PKG_VERSION="2.0")
    assert ([target.path for target in result.report.targets], result.exit_status()) == (
        ["demo"],
        0,
    )
    assert download.name in remarks(result)


def test_a_wheel_that_nothing_will_install_is_no_package(build):
    build.write("recipe/meta.yaml", "package: {name: demo, version: '1.0'}")
    build_wheel(build, "int x;")
    assert "after the step that installs into $PREFIX" in skips(build.run("BUILD"))


@pytest.mark.parametrize("recipe", [SPLIT, None])
@pytest.mark.parametrize(("source", "status"), [(UNDEFINED, 1), ("int x;", 0)])
def test_a_metapackage_stands_for_the_output_with_the_binaries(build, recipe, source, status):
    if recipe:
        build.write("work/info/recipe/parent/meta.yaml", recipe)
    build.record("stranger", build.library("libstranger.so", UNDEFINED), version="7")
    build.record("demo-base", build.library("libdemo.so", source), depends=["stranger"])
    build.record("demo", depends=["demo-base 1.0.*"])
    build.record("demo-cpu", depends=["demo 1.0 0"])
    result = build.run("TEST", PKG_NAME="demo-cpu")
    assert [target.name for target in result.report.targets] == ["demo-base"]
    assert result.exit_status(strict=True) == status
    assert "demo-cpu holds no binary, so the hook checked demo-base" in remarks(result)


def test_another_recipes_package_of_the_same_version_is_no_sibling(build):
    build.write("work/info/recipe/meta.yaml", "package: {name: demo, version: '1.0'}")
    build.record("stranger", build.library("libstranger.so", UNDEFINED))
    build.record("demo", depends=["stranger ==1.0"])
    result = build.run("TEST")
    assert result.report.findings == ()
    assert "belongs in the tests of the output that has the binaries" in skips(result)


@pytest.mark.parametrize("phase", ["BUILD", "TEST"])
def test_for_macos_it_audits_and_loads_nothing(build, phase):
    entry = f"{SITE}/tensorflow/python/_pywrap_tensorflow_internal.so"
    paths = ["lib/libdemo.dylib", f"{SITE}/demo/_ops.so", entry, "bin/python"]
    library, op, framework, python = files = [build.write(build.prefix / path) for path in paths]
    for file in files:
        source = f"int {'TF_InitKernel' if file == op else 'main'}(void) {{ return 0; }}"
        compile_macho(file, source, kind="execute" if file == python else "dylib", minos="11.0")
    build.record("tensorflow", framework)
    build.record("python", python)
    if phase == "TEST":
        build.record("demo", library, op, depends=["tensorflow 1.0.*"])
    result = build.run(phase, build_platform="osx-arm64", target_platform="osx-arm64")
    assert (result.exit_status(), result.report.findings) == (0, ())
    [target] = result.report.targets
    assert {binary.path: binary.loads for binary in target.binaries} == dict.fromkeys(
        paths[:2], True
    )
    assert ("macOS" in skips(result)) == (phase == "TEST")


def test_conda_builds_test_tells_a_cross_build_only_by_subdir(build):
    source = f"{BUILDER} tensorflow::OpDefBuilder registered;"
    op = compile_library(
        build.prefix / SITE / "demo/_ops.so", source, build.framework(), compiler="g++"
    )
    build.record("demo", op, depends=["tensorflow 1.0.*"])
    result = build.run("TEST", build_platform="linux-64", SUBDIR="linux-ppc64le")
    assert "cross-compiled for linux-ppc64le" in skips(result)
