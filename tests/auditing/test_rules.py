"""The rules that need no symbol to be bound."""

import subprocess
import zipfile

import pytest

import tfpkg
from support.build import SITE, Symlink, compile_library, errors, findings, make_conda, make_wheel
from support.fake_tensorflow import op_library, op_wheel, tensorflow_wheel

NEEDS_GLIBC_2_25 = "long getrandom(); long f(void *p) { return getrandom(p, 1, 0); }"
PLACEHOLDER = "/opt/bld/_h_env" + "_placehold" * 24


def with_rpath(tmp_path, entries):
    return compile_library(tmp_path / "a.so", "", f"-Wl,-rpath,{entries}")


@pytest.mark.parametrize(
    ("make", "old", "new"),
    [
        (
            make_wheel,
            {"tag": "py3-none-manylinux2014_x86_64"},
            {"tag": "py3-none-manylinux_2_28_x86_64"},
        ),
        (make_conda, {"depends": ["__glibc >=2.17,<3.0.a0"]}, {"depends": ["__glibc >=2.28"]}),
    ],
)
def test_glibc_is_held_against_the_promise(tmp_path, make, old, new):
    files = {"lib/a.so": compile_library(tmp_path / "a.so", NEEDS_GLIBC_2_25)}
    [finding] = errors(tfpkg.audit(make(tmp_path / "old", files, **old)))
    assert (finding.rule, finding.subjects) == ("symbol-version", ("GLIBC_2.25", "getrandom"))
    assert "GLIBC_2.17" in finding.message
    assert tfpkg.audit(make(tmp_path / "new", files, **new)).exit_status(strict=True) == 0


def test_glibcxx_is_held_against_the_tag(tmp_path):
    source = "#include <string>\nstd::string f(const std::string &s) { return s + s; }"
    library = compile_library(tmp_path / "a.so", source, compiler="g++")
    wheel = make_wheel(tmp_path, {"a.so": library}, tag="py3-none-manylinux2014_x86_64")
    [finding] = errors(tfpkg.audit(wheel))
    assert "GLIBCXX_3.4.21" in finding.subjects and "std::__cxx11::string" in finding.details[0]


def test_no_promise_is_no_pass(tmp_path):
    [target] = tfpkg.audit(compile_library(tmp_path / "a.so", NEEDS_GLIBC_2_25)).targets
    assert [skip.rule for skip in target.skipped] == ["symbol-version"]


@pytest.mark.parametrize("entry", ["", ".", "lib", "/opt/build/lib", "$ORIGINAL"])
def test_unsafe_rpath(tmp_path, entry):
    wheel = make_wheel(tmp_path, {"demo/a.so": with_rpath(tmp_path, f"$ORIGIN:{entry}")})
    [finding] = findings(tfpkg.audit(wheel), "rpath-unsafe")
    assert (finding.severity, finding.subjects) == ("error", (entry,))


def test_an_absolute_rpath_is_safe_if_conda_relocates_it(tmp_path):
    files = {"lib/a.so": with_rpath(tmp_path, f"{PLACEHOLDER}/lib")}
    registered = {"lib/a.so": (PLACEHOLDER, "binary")}
    assert not tfpkg.audit(make_conda(tmp_path / "a", files, placeholders=registered)).findings
    assert findings(tfpkg.audit(make_conda(tmp_path / "b", files)), "rpath-unsafe")


def test_dead_rpath_spares_what_another_package_may_fill(tmp_path):
    dead = ("$ORIGIN/../_solib_local/x", "$ORIGIN/none")
    alive = ("$ORIGIN", "$ORIGIN/../nvidia/cublas/lib", "$ORIGIN/../tensorflow")
    wheel = make_wheel(tmp_path, {"demo/a.so": with_rpath(tmp_path, ":".join(dead + alive))})
    [finding] = tfpkg.audit(wheel).findings
    assert (finding.rule, finding.severity, finding.subjects) == ("rpath-dead", "note", dead)


def test_executable_stack(tmp_path):
    files = {
        "asks.so": compile_library(tmp_path / "a.so", "", "-Wl,-z,execstack"),
        "plain.so": compile_library(tmp_path / "b.so", ""),
        "tool": tmp_path / "tool",
    }
    build_tool = ["gcc", "-o", files["tool"], "-Wl,-z,execstack", "-xc", "-"]
    subprocess.run(build_tool, input=b"int main() {}", check=True)
    [finding] = errors(tfpkg.audit(make_wheel(tmp_path, files)))
    assert (finding.rule, finding.path) == ("exec-stack", "asks.so")
    assert "--clear-exec-stack" in finding.remedy


SHAPE_FUNCTION = "#include <functional>\nnamespace tensorflow { void Set(std::function<int(int*)>)"
GCC_4_INVOKER = (
    'void invoke() asm("_ZNSt17_Function_handlerIFiPiEPS1_E9_M_invokeERKSt9_Any_dataS0_");'
)


@pytest.mark.parametrize(("old_op", "old_framework"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_compiler_abi_in_either_direction(tmp_path, old_op, old_framework):
    sign = GCC_4_INVOKER + "void invoke() {}"
    op = op_wheel(tmp_path / "op", f"{SHAPE_FUNCTION}; auto use = &Set; }}" + sign * old_op)
    framework = tensorflow_wheel(
        tmp_path / "tf", f"{SHAPE_FUNCTION} {{}} }}" + sign * old_framework
    )
    raised = [finding.rule for finding in errors(tfpkg.audit(op, framework))]
    assert raised == ["compiler-abi"] * (old_op != old_framework)


@pytest.mark.parametrize("parameter", ["float (&)[3]", "void (&)() noexcept", "int (A::*)() const"])
def test_a_reference_inside_a_type_is_no_sign_of_the_old_compiler(tmp_path, parameter):
    holder = f"struct A {{}}; void f({parameter}) {{}} std::function<void({parameter})> held = f;"
    op = op_wheel(tmp_path / "op", f"{SHAPE_FUNCTION}; auto use = &Set; }} {holder}")
    framework = tensorflow_wheel(tmp_path / "tf", f"{SHAPE_FUNCTION} {{}} }}")
    report = tfpkg.audit(op, framework)
    assert not errors(report) and "compiler-abi" in report.targets[0].checked


def test_functions_that_take_references_do_not_hide_the_old_compiler(tmp_path):
    """Their names sort before the one that shows the convention."""
    name = "_ZNSt17_Function_handlerIFbRiE4f{:03}E9_M_invokeERKSt9_Any_dataS0_"
    others = "".join(f'void f{n}() asm("{name.format(n)}"); void f{n}() {{}}' for n in range(100))
    sign = GCC_4_INVOKER + "void invoke() {}"
    op = op_wheel(tmp_path / "op", f"{SHAPE_FUNCTION}; auto use = &Set; }}" + others + sign)
    framework = tensorflow_wheel(tmp_path / "tf", f"{SHAPE_FUNCTION} {{}} }}")
    assert [finding.rule for finding in errors(tfpkg.audit(op, framework))] == ["compiler-abi"]


@pytest.fixture(scope="module")
def op_and_framework(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pins")
    return op_library(folder), tensorflow_wheel(folder / "tf", version="2.15.1")


@pytest.mark.parametrize(
    ("make", "declared", "cause"),
    [
        (make_wheel, ["tensorflow>=2.15.0,<2.16"], None),
        (make_wheel, ["tensorflow-cpu~=2.15.0"], None),
        (make_wheel, ["tensorflow==2.15.1"], None),
        (make_wheel, ["tensorflow~=2.15"], "too-wide"),
        (make_wheel, ["tensorflow==2.15.*; extra == 'tensorflow'"], "too-wide"),
        (make_wheel, [], "too-wide"),
        (make_wheel, ["tensorflow==2.14.*"], "excludes"),
        (make_conda, ["tensorflow 2.15.* cpu*"], None),
        (make_conda, ["tensorflow", "tensorflow-base >=2.15.1,<2.16.0a0"], None),
        (make_conda, ["tensorflow=2.15"], None),
        (make_conda, ["tensorflow >=2.15"], "too-wide"),
        (make_conda, ["tensorflow 2.14.*|2.15.*"], "too-wide"),
        (make_conda, ["tensorflow 2.1.*"], "excludes"),
    ],
)
def test_framework_pin(tmp_path, op_and_framework, make, declared, cause):
    op, framework = op_and_framework
    key = "requires" if make is make_wheel else "depends"
    report = tfpkg.audit(make(tmp_path, {"demo/_ops.so": op}, **{key: declared}), framework)
    assert [f.causes for f in findings(report, "framework-pin")] == ([(cause,)] if cause else [])


def test_links_are_followed_into_what_is_given(tmp_path):
    files = {
        f"{SITE}/demo/data": "text",
        f"{SITE}/demo/good": Symlink("data"),
        f"{SITE}/demo/bad": Symlink("none"),
        f"{SITE}/demo/loop": Symlink("loop"),
        f"{SITE}/demo/outside": Symlink("/etc/hostname"),
        "lib/theirs": Symlink("other/file"),
    }
    package = make_conda(tmp_path, files, depends=["other"])
    other = make_conda(tmp_path, {"lib/other/file": ""}, name="other")
    for against, skipped in (((), ["symlink-broken"]), (other, [])):
        [target] = tfpkg.audit(package, against).targets
        assert [f.path.rpartition("/")[2] for f in target.findings] == ["bad", "loop", "outside"]
        assert [skip.rule for skip in target.skipped] == skipped


def test_a_damaged_library_fails_and_the_rest_is_judged(tmp_path):
    whole = compile_library(tmp_path / "a.so", "").read_bytes()
    wheel = make_wheel(tmp_path, {"half.so": whole[: len(whole) // 2], "whole.so": whole})
    [target] = tfpkg.audit(wheel).targets
    assert [(f.rule, f.path) for f in target.findings] == [("file-corrupt", "half.so")]
    assert [binary.loads for binary in target.binaries] == [False, True]


def test_other_platforms_are_skipped(tmp_path):
    pe = b"MZ".ljust(60, b"\0") + (64).to_bytes(4, "little") + b"PE\0\0".ljust(64, b"\0")
    files = {"a.dylib": b"\xce\xfa\xed\xfe".ljust(128, b"\0"), "a.dll": pe}
    [target] = tfpkg.audit(make_wheel(tmp_path, files)).targets
    [skip] = target.skipped
    assert "Mach-O" in skip.reason and "PE" in skip.reason
    assert not target.findings and [binary.loads for binary in target.binaries] == [None, None]


def test_a_library_for_musl_is_skipped(tmp_path):
    libc = compile_library(tmp_path / "c", "", "-nostdlib", "-Wl,-soname,libc.musl-x86_64.so.1")
    [target] = tfpkg.audit(compile_library(tmp_path / "a.so", "", "-nostdlib", libc)).targets
    assert not target.findings and "musl" in target.skipped[0].reason


def test_a_binary_for_another_machine_than_its_package(tmp_path):
    files = {"lib/a.so": compile_library(tmp_path / "a.so", "", compiler="aarch64-linux-gnu-gcc")}
    for package in (make_wheel(tmp_path, files), make_conda(tmp_path, files)):
        [finding] = tfpkg.audit(package).findings
        assert (finding.severity, finding.causes) == ("warning", ("wrong-machine",))
    assert not tfpkg.audit(make_wheel(tmp_path, files, tag="py3-none-linux_aarch64")).findings


def test_roles(tmp_path):
    files = {
        "_ops.so": op_library(tmp_path),
        "ext.cpython-311-x86_64-linux-gnu.so": compile_library(tmp_path / "a", "int PyInit_ext;"),
        "fs.so": compile_library(tmp_path / "b", "void TF_InitPlugin() {}"),
        "libplain.so": compile_library(tmp_path / "c", ""),
    }
    [target] = tfpkg.audit(make_wheel(tmp_path, files)).targets
    assert [b.role for b in target.binaries] == ["op-library", "extension", "plugin", "library"]


def test_a_wheel_that_was_retagged_by_hand_still_installs(tmp_path):
    original = make_wheel(tmp_path / "original", {"demo.py": ""})
    retagged = tmp_path / original.name
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(retagged, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name) + b"Tag: py3-none-any\n" * name.endswith("WHEEL"))
    assert [(f.rule, f.severity) for f in tfpkg.audit(retagged).findings] == [
        ("file-corrupt", "warning")
    ]


@pytest.mark.parametrize(
    ("make", "entries", "severity"),
    [
        (make_wheel, "$ORIGIN:/usr/lib64:/lib/", "warning"),
        (make_wheel, "/usr/lib64:$ORIGIN", "error"),
        (make_wheel, "/usr/lib64:/usr/local/build", "error"),
        (make_conda, "$ORIGIN:/usr/lib64", "error"),
    ],
)
def test_a_system_folder_is_an_error_only_if_it_may_hide_a_library(
    tmp_path, make, entries, severity
):
    library = compile_library(tmp_path / "a.so", "", f"-Wl,-rpath,{entries}")
    report = tfpkg.audit(make(tmp_path, {"demo/a.so": library}))
    assert [each.severity for each in findings(report, "rpath-unsafe")] == [severity]
