"""`tfpkg diff`, on small frameworks with one change each, and on two real builds."""

import ctypes
import json
import subprocess

import cmarkgfm
import pytest

import tfpkg
from support.build import SITE, compile_library, make_conda, make_wheel, run_tfpkg
from support.corpus import real_package
from support.fake_tensorflow import (
    SONAME,
    framework_files,
    op_library,
    op_wheel,
    tensorflow_conda,
    tensorflow_wheel,
)
from support.formats import assert_inert
from support.resolve import publish


def with_abseil(release, body=";"):
    return (
        f"namespace absl {{ inline namespace {release} {{ struct Status {{}}; }} }}\n"
        f"namespace tensorflow {{ void Check(absl::Status) {body} }}\n"
    )


OLD, NEW = with_abseil("lts_20250512", "{}"), with_abseil("lts_20260107", "{}")
OP = with_abseil("lts_20250512") + "void run() { tensorflow::Check({}); }"


def library(folder, source, *flags, soname="libx.so.1", compiler="g++"):
    return compile_library(
        folder / soname, source, f"-Wl,-soname,{soname}", *flags, compiler=compiler
    )


def changes(report):
    return {change.what: (change.old, change.new) for change in report.changes}


def fates(report):
    return {group.causes: group.symbols for group in report.removals}


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    return tensorflow_wheel(folder / "old", OLD), tensorflow_wheel(folder / "new", NEW)


def test_a_build_does_not_differ_from_itself(builds):
    result = run_tfpkg("diff", builds[0], builds[0], "--format", "json")
    document = json.loads(result.stdout)
    assert result.returncode == 0
    assert [document[key] for key in ("changes", "removed", "added", "breaks")] == [[]] * 4


def test_another_abseil_is_named_and_its_exports_are_folded(builds):
    result = run_tfpkg("diff", *builds, "--format", "json")
    document = json.loads(result.stdout)
    assert result.returncode == 1
    assert document["changes"] == [{"what": "abseil", "old": "lts_20250512", "new": "lts_20260107"}]
    assert document["removed"] == ["_ZN10tensorflow5CheckEN4absl12lts_202505126StatusE"]
    assert document["added"] == ["_ZN10tensorflow5CheckEN4absl12lts_202601076StatusE"]
    assert document["removed_by_cause"][0]["causes"] == ["abseil-version"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("void f(int) {}", "void f(int, bool) {}", "signature-changed"),
        ("void f(long long) {}", "void f(long) {}", "int64-type"),
        ("void f(int) {}", "void g(int) {}", "absent"),
        ("template <class T> void f(T) {} template void f(int);", "void g() {}", "template"),
    ],
)
def test_each_removal_has_its_cause(tmp_path, old, new, cause):
    sides = {"old": old, "new": new}
    report = tfpkg.diff(
        *(library(tmp_path / n, f"namespace tsl {{{s}}}") for n, s in sides.items())
    )
    assert [*fates(report)] == [(cause,)]


def test_an_added_export_breaks_nobody(tmp_path):
    old, new = library(tmp_path / "a", "int a;"), library(tmp_path / "b", "int a, b;")
    report = tfpkg.diff(old, new)
    assert (report.added, report.removed, report.exit_status()) == (("b",), (), 0)


@pytest.mark.parametrize(("needs_it", "expected"), [(True, {}), (False, {("moved",): ("b",)})])
def test_a_moved_export_is_lost_unless_its_old_library_needs_the_new(tmp_path, needs_it, expected):
    old = make_conda(tmp_path / "old", {"lib/libx.so.1": library(tmp_path / "old", "int a, b;")})
    other = library(tmp_path, "int b;", soname="liby.so.1")
    rest = library(tmp_path, "int a;", *[other] * needs_it)
    report = tfpkg.diff(old, make_conda(tmp_path, {"lib/libx.so.1": rest, "lib/liby.so.1": other}))
    assert fates(report) == expected
    assert changes(report)["soname"] == (None, "liby.so.1")


def test_a_renamed_symbol_version_is_a_removal_as_the_loader_agrees(tmp_path):
    def versioned(version):
        script = tmp_path / f"{version}.map"
        script.write_text(f"{version} {{ global: a; local: *; }};")
        return library(tmp_path / version, "int a;", f"-Wl,--version-script={script}")

    old, new = versioned("V1"), versioned("V2")
    assert fates(tfpkg.diff(old, new)) == {("symbol-version",): ("a",)}
    user = compile_library(
        tmp_path / "user.so", "extern int a; int *p = &a;", old, f"-Wl,-rpath,{new.parent}"
    )
    with pytest.raises(OSError, match="V1"):
        ctypes.CDLL(user)


def test_the_settings_of_the_abi_are_compared(tmp_path):
    source = "#include <string>\n#include <unistd.h>\nlong f(const std::string &s) { return %s; }"
    protobuf = [library(tmp_path, "", soname=f"libprotobuf.so.{n}") for n in ("31.1.0", "33.5.0")]
    old = library(tmp_path / "a", source % "getpid()", "-D_GLIBCXX_USE_CXX11_ABI=0", protobuf[0])
    new = library(
        tmp_path / "b", source % "gettid()", protobuf[1], soname="libx.so.2", compiler="clang++"
    )
    found = changes(tfpkg.diff(old, new))
    assert [name.split()[0] for name in found.pop("compiler")] == ["gcc", "clang"]
    assert found == {
        "protobuf": ("31.1.0", "33.5.0"),
        "string-abi": ("0", "1"),
        "glibc": ("2.2.5", "2.30"),
        "soname": ("libx.so.1", "libx.so.2"),
        "needed": ("libprotobuf.so.31.1.0", "libprotobuf.so.33.5.0"),
    }


def test_a_bundled_protobuf_is_read_from_its_header(tmp_path):
    def build(number):
        header = "tensorflow/include/google/protobuf/stubs/common.h"
        text = f"#define GOOGLE_PROTOBUF_VERSION {number}\n"
        return tensorflow_wheel(tmp_path / number, extra={header: text})

    assert changes(tfpkg.diff(build("3021009"), build("5028003"))) == {
        "protobuf": ("3.21.9", "5.28.3")
    }


def test_gpu_targets_are_compared(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k() {}")
    for target in ("sm_80", "sm_90"):
        flags = ["-shared", "-Xcompiler", "-fPIC", f"-gencode=arch=compute_80,code={target}"]
        subprocess.run(["nvcc", *flags, "-o", f"{target}.so", "k.cu"], cwd=tmp_path, check=True)
    report = tfpkg.diff(tmp_path / "sm_80.so", tmp_path / "sm_90.so")
    assert changes(report)["gpu-targets"] == ("sm_80", "sm_90")


def test_downstream_packages_are_sorted_by_what_becomes_of_them(builds, tmp_path):
    def wheel(name, source, requires="tensorflow"):
        files = {"demo/_ops.so": op_library(tmp_path / "build" / name, source)}
        return make_wheel(tmp_path / "dist", files, name=name, requires=[requires])

    wheel("breaks", OP)
    wheel("pinned", OP, "tensorflow<2.15")
    wheel("sound", "")
    make_wheel(tmp_path / "dist", {"a.py": ""}, name="pure", requires=["tensorflow"])
    wheel("broken", "namespace tensorflow { void Gone(); } void f() { tensorflow::Gone(); }")
    result = run_tfpkg("diff", *builds, "--downstream", tmp_path / "dist", "--format", "json")
    document = json.loads(result.stdout)
    assert result.returncode == 1
    assert {d["package"].partition("-")[0]: d["effect"] for d in document["downstream"]} == {
        "breaks": "breaks",
        "pinned": "not-admitted",
        "sound": "unaffected",
        "pure": "unrelated",
        "broken": "failed-before",
    }
    [broken] = document["breaks"]
    assert (broken["library"], broken["causes"]) == ("demo/_ops.so", ["abseil-version"])


def test_removed_exports_fail_no_run_whose_downstream_is_sound(builds, tmp_path):
    assert run_tfpkg("diff", *builds, "--downstream", op_wheel(tmp_path)).returncode == 0


def test_an_unreadable_downstream_package_costs_one_line(builds, tmp_path):
    (cut := tmp_path / "cut-1-py3-none-any.whl").write_bytes(builds[0].read_bytes()[:200])
    alone = run_tfpkg("diff", *builds, "--downstream", cut)
    assert (alone.returncode, "1 couldn't be judged" in alone.stdout) == (2, True)
    both = run_tfpkg("diff", *builds, "--downstream", cut, op_wheel(tmp_path, OP))
    assert (both.returncode, "1 will break" in both.stdout) == (1, True)


def test_a_channel_is_judged_by_what_its_packages_admit(tmp_path):
    old = tensorflow_conda(tmp_path / "old", OLD, depends=["libabseil >=20250512,<20250513"])
    new = tensorflow_conda(tmp_path / "new", NEW, depends=["libabseil >=20260107,<20260108"])
    files, channel = {f"{SITE}/demo/_ops.so": op_library(tmp_path, OP)}, tmp_path / "channel"
    publish(channel, "loose", "1.0", files, depends=["tensorflow 2.15.*"])
    publish(channel, "pinned", "1.0", files, depends=["tensorflow 2.15.*", "libabseil 20250512.*"])
    publish(channel, "unrelated", "1.0", files)
    report = tfpkg.diff(old, new, channel)
    effects = {each.package: each.effect for each in report.downstream}
    assert effects == {"loose-1.0-0.conda": "breaks", "pinned-1.0-0.conda": "not-admitted"}


@pytest.mark.real
def test_a_solved_framework_does_not_hide_the_library_that_is_compared(tmp_path):
    def build(source, version):
        files = framework_files(tmp_path / version, source)
        own = {f"lib/{SONAME}": files[f"tensorflow/{SONAME}"]}
        return make_conda(tmp_path, own, name="libtensorflow_framework", version=version)

    published = {f"{SITE}/{path}": file for path, file in framework_files(tmp_path, OLD).items()}
    publish(tmp_path / "channel", "tensorflow", "2.15.0", published)
    op = op_library(tmp_path, OP, "-Wl,-rpath,$ORIGIN")
    user = make_conda(tmp_path, {"lib/_ops.so": op}, depends=["tensorflow 2.15.*"])
    old, new = build(OLD, "2.15.0"), build(NEW, "2.15.1")
    report = tfpkg.diff(old, new, user, resolve=True, channels=tmp_path / "channel")
    assert [each.effect for each in report.downstream] == ["breaks"]


def test_a_channel_with_nothing_to_judge_is_no_pass(builds, tmp_path):
    publish(tmp_path, "unrelated", "1.0")
    with pytest.raises(tfpkg.InputError, match="no package in"):
        tfpkg.diff(*builds, tmp_path)


def test_a_dependency_that_was_not_given_leaves_a_package_undecided(builds, tmp_path):
    helper = library(tmp_path / "helper", "", soname="libhelper.so")
    op = op_wheel(tmp_path, "", helper, requires=["tensorflow", "helper"])
    result = run_tfpkg("diff", *builds, "--downstream", op)
    assert result.returncode == 0
    assert "1 can't be decided without more packages; add --resolve" in result.stdout


def test_names_stay_text_in_a_comment(builds, tmp_path):
    name = "@octocat <img src=x> `[a](b)` \x1b[2J.whl"
    hostile = op_wheel(tmp_path, OP).rename(tmp_path / name)
    markdown = run_tfpkg("diff", *builds, "--downstream", hostile, "--format", "markdown").stdout
    assert_inert(markdown)
    page = cmarkgfm.github_flavored_markdown_to_html(markdown)
    assert r"<code>@octocat &lt;img src=x&gt; \x60[a](b)\x60 \x1b[2J.whl</code>" in page


@pytest.mark.parametrize(
    ("files", "complaint"),
    [({"a.txt": "text"}, "holds no library"), ({"lib/libx.so": b"\x7fELF"}, "is damaged")],
)
def test_what_has_no_readable_library_is_refused(builds, tmp_path, files, complaint):
    result = run_tfpkg("diff", builds[0], make_conda(tmp_path, files))
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr


def test_builds_for_two_machines_are_refused(tmp_path):
    arm = library(tmp_path / "arm", "int a;", compiler="aarch64-linux-gnu-g++")
    with pytest.raises(tfpkg.UsageError, match="aarch64"):
        tfpkg.diff(library(tmp_path, "int a;"), arm)


@pytest.mark.real
def test_conda_forges_change_of_abseil_breaks_an_op(tmp_path):
    old, new = (real_package(f"libtensorflow_framework-2.19.1-cpu_{h}") for h in ("h5de", "he6e"))
    source = (
        "namespace absl { inline namespace lts_20250512 { struct Status; } }\n"
        "namespace tensorflow { struct OpKernelContext {\n"
        "  void CtxFailure(const char *, int, const absl::Status &); }; }\n"
        "auto fail = &tensorflow::OpKernelContext::CtxFailure;"
    )
    op = compile_library(
        tmp_path / "_ops.so",
        source,
        library(tmp_path, "", soname="libtensorflow_framework.so.2"),
        "-Wl,-rpath,$ORIGIN",
        compiler="g++",
    )
    package = make_conda(tmp_path, {"lib/_ops.so": op}, depends=["tensorflow >=2.19.1,<2.20"])
    report = tfpkg.diff(old, new, package)
    assert changes(report)["abseil"] == ("lts_20250512", "lts_20260107")
    assert report.removals[0].causes == ("abseil-version",)
    assert [each.causes for each in report.downstream[0].breaks] == [("abseil-version",)]
    assert tfpkg.diff(old, old, package).exit_status() == 0
