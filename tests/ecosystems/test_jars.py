"""Jars, with a real JVM's System.load as the oracle."""

import re
import subprocess
import zipfile

import pytest

import tfpkg
from support import fake_macos_tensorflow as on_macos
from support.build import Symlink, compile_library, errors, findings, make_tar, run_tfpkg
from support.corpus import real_package
from support.fake_tensorflow import SONAME, framework_files, op_library, tensorflow_wheel
from support.jars import LINUX, MANIFEST, jvm_error, loader_class, make_jar
from support.macos import compile_macho, make_fat
from support.reading import write_zip

ARM = "org/demo/native/linux-aarch64"
ARM_COMPILER = "aarch64-linux-gnu-g++"
FRAMEWORK = f"org/tensorflow/native/linux-x86_64/{SONAME}"
DEFINES = "namespace tensorflow { void Feature() {} }"
USES = "namespace tensorflow { void Feature(); } void use() { tensorflow::Feature(); }"
NOW = "-Wl,-z,now"
WINDOWS = b"MZ".ljust(60, b"\0") + b"\x40\0\0\0PE\0\0" + bytes(200)


def target(*arguments, **options):
    return tfpkg.audit(*arguments, **options).targets[0]


def verdicts(report):
    return {binary.path: binary.loads for binary in report.binaries}


def framework(folder, source="", **options):
    return framework_files(folder, source, **options)[f"tensorflow/{SONAME}"]


def pair(folder, *flags, soname="libhelper.so"):
    helper = compile_library(
        folder / soname, "int help(void) { return 1; }", f"-Wl,-soname,{soname}"
    )
    source = "int help(void); int Java_A_b(void) { return help(); }"
    return compile_library(folder / "libjni.so", source, helper, NOW, *flags), helper


@pytest.mark.parametrize("source", [DEFINES, ""])
def test_an_op_is_judged_against_tensorflow_in_another_jar(tmp_path, source):
    ops = make_jar(tmp_path / "ops.jar", {f"{LINUX}/_ops.so": op_library(tmp_path, USES, NOW)})
    given = make_jar(tmp_path / "tf.jar", {FRAMEWORK: framework(tmp_path, source)}, "tf")
    report = target(ops, given)
    error = jvm_error([ops, given], f"{FRAMEWORK}!", f"{LINUX}/_ops.so!")
    assert verdicts(report) == {f"{LINUX}/_ops.so": not error}
    named = re.findall(r"undefined symbol: (\S+)", error)
    assert [subject for f in report.findings for subject in f.subjects] == named
    assert not report.skipped


@pytest.mark.parametrize("source", [DEFINES, ""])
@pytest.mark.parametrize("form", ["tarball", "wheel", "same jar"])
def test_tensorflow_may_come_in_other_forms(tmp_path, form, source):
    files, against = {"_ops.so": op_library(tmp_path, USES)}, []
    if form == "tarball":
        library = {f"./lib/{SONAME}.15.0": framework(tmp_path, source)}
        library[f"./lib/{SONAME}"] = Symlink(f"{SONAME}.15.0")
        against.append(tmp_path / "libtensorflow.tar.gz")
        against[0].write_bytes(make_tar(library, "w:gz"))
    elif form == "wheel":
        against.append(tensorflow_wheel(tmp_path, source))
    else:
        files[FRAMEWORK] = framework(tmp_path, source)
    report = target(make_jar(tmp_path / "ops.jar", files), against)
    assert verdicts(report)["_ops.so"] is bool(source)
    assert [f.rule for f in report.findings] == ([] if source else ["symbol-undefined"])


def test_a_tensorflow_that_plays_no_part_is_pointed_out(tmp_path):
    ops = {"_ops.so": op_library(tmp_path, USES)}
    arm = make_jar(
        tmp_path / "arm.jar", {SONAME: framework(tmp_path / "arm", compiler=ARM_COMPILER)}, "arm"
    )
    [remark] = target(make_jar(tmp_path / "ops.jar", ops), arm).remarks
    assert remark.startswith("arm 1.0 has no library for linux-x86_64")
    whole = make_jar(tmp_path / "all.jar", ops | {SONAME: framework(tmp_path / "own", DEFINES)})
    given = make_jar(tmp_path / "tf.jar", {FRAMEWORK: framework(tmp_path)}, "tf")
    [skip] = target(whole, given).skipped
    assert f"its own {SONAME}, and not with that of tf 1.0" in skip.reason


def test_without_tensorflow_nothing_is_claimed(tmp_path):
    report = target(make_jar(tmp_path / "ops.jar", {"_ops.so": op_library(tmp_path, USES)}))
    assert (verdicts(report), report.findings) == ({"_ops.so": None}, ())
    assert "--against" in report.skipped[0].reason


@pytest.mark.parametrize(
    ("function", "loads"), [("PyLong_FromLong", False), ("JNI_GetCreatedJavaVMs", True)]
)
def test_the_process_is_a_jvm_and_no_python(tmp_path, function, loads):
    source = f"void {function}(void); void f(void) {{ {function}(); }}"
    jar = make_jar(tmp_path / "a.jar", {"a.so": compile_library(tmp_path / "a.so", source, NOW)})
    assert verdicts(target(jar)) == {"a.so": loads}
    assert (not jvm_error([jar], "a.so!")) is loads


def test_a_library_may_need_the_jvm(tmp_path):
    stub = compile_library(tmp_path / "libjvm.so", "", "-Wl,-soname,libjvm.so")
    jar = make_jar(tmp_path / "a.jar", {"a.so": compile_library(tmp_path / "a.so", "", stub)})
    assert (verdicts(target(jar)), jvm_error([jar], "a.so!")) == ({"a.so": True}, "")


def test_libraries_from_several_folders_are_unpacked_into_one(tmp_path):
    jni, helper = pair(tmp_path, "-Wl,-rpath,$ORIGIN")
    files = {"META-INF/native/libjni.so": jni, f"{LINUX}/libhelper.so": helper}
    jar = make_jar(tmp_path / "a.jar", files | {"Load.class": loader_class()})
    assert not jvm_error([jar], f"{LINUX}/libhelper.so", "META-INF/native/libjni.so!")
    report = target(jar)
    assert (verdicts(report), report.findings, report.skipped) == (
        dict.fromkeys(files, True),
        (),
        (),
    )


def test_a_tree_that_the_search_paths_rely_on_is_kept(tmp_path):
    jni, helper = pair(tmp_path, "-Wl,-rpath,$ORIGIN/deps")
    jar = make_jar(tmp_path / "a.jar", {"n/libjni.so": jni, "n/deps/libhelper.so": helper})
    assert not target(jar).findings


def test_a_library_must_have_the_name_that_it_is_needed_by(tmp_path):
    jni, helper = pair(tmp_path, "-Wl,-rpath,$ORIGIN", soname="libhelper.so.1")
    jar = make_jar(tmp_path / "a.jar", {"libjni.so": jni, "libhelper.so": helper})
    assert "libhelper.so.1: cannot open" in jvm_error([jar], "libhelper.so", "libjni.so!")
    [error] = errors(tfpkg.audit(jar))
    assert (error.rule, error.subjects) == ("library-missing", ("libhelper.so.1",))
    assert "only under the name" in error.message


def test_a_need_that_only_the_order_of_loading_meets_is_a_warning_and_is_repaired(tmp_path):
    jni, helper = pair(tmp_path)
    jar = make_jar(tmp_path / "a.jar", {"libjni.so": jni, "libhelper.so": helper})
    assert jvm_error([jar], "libhelper.so", "libjni.so!")
    assert not jvm_error([jar], "libhelper.so!", "libjni.so!")
    [warning] = target(jar).findings
    assert (warning.severity, warning.causes) == ("warning", ("load-order",))
    assert not tfpkg.fix(jar, tmp_path / "out.jar").audit.findings
    assert not jvm_error([tmp_path / "out.jar"], "libhelper.so", "libjni.so!")


def test_each_platform_is_judged_beside_its_own(tmp_path):
    arm = tmp_path / "arm"
    files = {
        f"{LINUX}/_ops.so": op_library(tmp_path, USES),
        f"{LINUX}-gpu/_ops.so": op_library(tmp_path / "gpu", USES.replace("Feature", "Gpu")),
        f"{ARM}/_ops.so": op_library(arm, USES, compiler=ARM_COMPILER),
        "org/demo/native/windows-x86_64/ops.dll": WINDOWS,
        "org/demo/native/aix-ppc64/libops.so": b"\1\xf7" + bytes(100),
        "org/demo/native/freebsd-x86_64/libops.so": compile_library(
            tmp_path / "bsd.so", "void bsd(void); void f(void) { bsd(); }", "-nostdlib"
        ),
    }
    ops = make_jar(tmp_path / "ops.jar", files)
    ours = {FRAMEWORK: framework(tmp_path, DEFINES)}
    both = {f"a/linux-aarch64/{SONAME}": framework(arm, compiler=ARM_COMPILER)} | ours
    for given, on_arm in ((ours, None), (both, False)):
        report = target(ops, make_jar(tmp_path / f"{on_arm}.jar", given, "tf"))
        assert [verdicts(report)[path] for path in files] == [True, False, on_arm, None, None, None]
        assert {finding.rule for finding in report.findings} == {"symbol-undefined"}
        assert any(re.match("Windows.*ops.dll", skip.reason) for skip in report.skipped)


@pytest.mark.parametrize("is_sound", [True, False])
def test_macos_is_judged_in_the_same_jar_as_linux(tmp_path, is_sound):
    slices = [
        on_macos.op_library(tmp_path / f"{arch}/_ops.so", is_sound=is_sound, arch=arch)
        for arch in ("x86_64", "arm64")
    ]
    files = {
        "darwin/_ops.so": make_fat(tmp_path / "fat/_ops.so", *slices),
        "linux/_ops.so": op_library(tmp_path),
    }
    on_macos.framework_files(tmp_path)
    given = {f"macosx-arm64/{on_macos.FRAMEWORK}": tmp_path / "tensorflow" / on_macos.FRAMEWORK}
    given[FRAMEWORK] = framework(tmp_path)
    report = target(make_jar(tmp_path / "a.jar", files), make_jar(tmp_path / "tf.jar", given, "tf"))
    assert verdicts(report) == {"darwin/_ops.so": is_sound, "linux/_ops.so": True}
    assert [f.subjects for f in report.findings] == ([] if is_sound else [(on_macos.ABSENT,)])


@pytest.mark.parametrize("home", ["@rpath", "@loader_path/deps"])
def test_a_helper_on_macos_is_found_by_its_path_or_by_the_order_of_loading(tmp_path, home):
    helper = compile_macho(tmp_path / "libh.dylib", "int h;", install_name=f"{home}/libh.dylib")
    jni = compile_macho(tmp_path / "a.jnilib", "extern int h; int f(void) { return h; }", helper)
    report = target(make_jar(tmp_path / "a.jar", {"a.jnilib": jni, "deps/libh.dylib": helper}))
    assert all(verdicts(report).values())
    assert [f.causes for f in report.findings] == ([("load-order",)] if home == "@rpath" else [])


def test_a_jar_without_a_native_library_does_not_pass_as_checked(tmp_path):
    report = tfpkg.audit(make_jar(tmp_path / "a.jar", {"Load.class": loader_class()}))
    assert (report.targets[0].checked, report.targets[0].binaries) == ((), ())
    assert (report.exit_status(), report.exit_status(strict=True)) == (0, 1)
    assert "no native library" in report.targets[0].skipped[0].reason


def test_the_jars_in_a_jar_are_judged_or_said_to_be_skipped(tmp_path):
    ops = {"_ops.so": op_library(tmp_path, USES)}
    inner = {
        "BOOT-INF/lib/tf.jar": make_jar(tmp_path / "tf", {FRAMEWORK: framework(tmp_path)}, "tf")
    }
    mixed = target(make_jar(tmp_path / "mixed.jar", inner | ops))
    assert any("unopened (BOOT-INF/lib/tf.jar)" in skip.reason for skip in mixed.skipped)
    zipped = target(make_jar(tmp_path / "zipped.jar", {"natives.zip": ""} | ops))
    assert any("unopened (natives.zip)" in skip.reason for skip in zipped.skipped)
    inner["BOOT-INF/lib/ops.jar"] = make_jar(tmp_path / "ops", ops)
    report = target(make_jar(tmp_path / "app.jar", inner))
    assert report.path.endswith("/app.jar!/BOOT-INF/lib/ops.jar")
    assert [finding.rule for finding in report.findings] == ["symbol-undefined"]


def pom(artifact, version):
    text = f"#Created by Maven\nversion={version}\ngroupId=org\nartifactId={artifact}\n"
    return {f"META-INF/maven/org/{artifact}/pom.properties": text}


@pytest.mark.parametrize(
    ("files", "label"),
    [
        ({MANIFEST: "Implementation-Title: My O\r\n ps\r\nBundle-Version: 2\r\n"}, ("My-Ops", "2")),
        ({MANIFEST: "Bundle-SymbolicName: a.b;singleton:=true\n\nBundle-Version: 3"}, ("a.b", "")),
        ({MANIFEST: "Implementation-Title: Ops"} | pom("ops", "3"), ("ops", "3")),
        ({MANIFEST: "Implementation-Version: 3"} | pom("guava", "1") | pom("a", "3"), ("a", "3")),
        (pom("guava", "1") | pom("a", "3"), ("", "")),
        ({MANIFEST: "Bundle-SymbolicName: a\nBundle-Version: 3"} | pom("guava", "1"), ("a", "3")),
        ({MANIFEST: "Bundle-SymbolicName: o\nBundle-Version: 3.0.0"} | pom("a", "3"), ("a", "3")),
        ({"readme": ""}, ("", "")),
    ],
)
def test_the_name_and_version_come_from_the_pom_or_the_manifest(tmp_path, files, label):
    write_zip(tmp_path / "a.jar", files)
    report = target(tmp_path / "a.jar")
    assert (report.error, report.name, report.version) == (None, *label)


def test_the_jars_of_a_folder_are_one_class_path(tmp_path):
    make_jar(tmp_path / "lib/ops.jar", {"_ops.so": op_library(tmp_path, USES)})
    make_jar(tmp_path / "lib/tf.jar", {FRAMEWORK: framework(tmp_path)}, "tf")
    make_jar(tmp_path / "lib/classes.jar", {"Load.class": loader_class()}, "classes")
    report = tfpkg.audit(tmp_path / "lib")
    assert [each.name for each in report.targets] == ["demo", "tf"]
    assert [error.rule for error in errors(report)] == ["symbol-undefined"]
    moved = (tmp_path / "lib/ops.jar").rename(tmp_path / "ops.jar")
    assert errors(tfpkg.audit(moved, tmp_path / "lib")) == errors(report)


@pytest.fixture
def faulty_jar(tmp_path):
    pair(tmp_path / "in", "-Wl,-rpath,/home/builder/work/lib")
    (tmp_path / "in/Load.class").write_bytes(loader_class())
    subprocess.run(["jar", "cf", tmp_path / "a.jar", "-C", tmp_path / "in", "."], check=True)
    return tmp_path / "a.jar"


def test_a_repaired_jar_is_valid_and_loads(tmp_path, faulty_jar):
    assert findings(tfpkg.audit(faulty_jar), "rpath-unsafe")
    repaired = tmp_path / "out/a.jar"
    assert run_tfpkg("fix", faulty_jar, "-o", repaired.parent).returncode == 0
    assert not jvm_error([repaired], "libhelper.so", "libjni.so!")
    # From a pipe, jar goes by the members' own headers and not by the directory.
    listing = subprocess.run(["jar", "t"], input=repaired.read_bytes(), capture_output=True)
    with zipfile.ZipFile(faulty_jar) as original:
        assert listing.stdout.decode().split() == original.namelist()


def test_a_signed_jar_is_audited_but_not_repaired(tmp_path, faulty_jar):
    store = ["-keystore", tmp_path / "keys", "-storepass", "only-a-test"]
    new_key = ["keytool", "-genkeypair", "-keyalg", "EC", "-alias", "me", "-dname", "CN=test"]
    subprocess.run([*new_key, *store], check=True, capture_output=True)
    subprocess.run(["jarsigner", *store, faulty_jar, "me"], check=True, capture_output=True)
    assert findings(tfpkg.audit(faulty_jar), "rpath-unsafe")
    done = run_tfpkg("fix", faulty_jar, "-o", tmp_path / "out.jar")
    assert (done.returncode, (tmp_path / "out.jar").exists()) == (2, False)
    assert "is signed (META-INF/ME.SF)" in done.stderr


def member(wheel, path):
    with zipfile.ZipFile(real_package(wheel)) as archive:
        return archive.read(path)


@pytest.mark.real
@pytest.mark.parametrize(
    ("wheel", "loads"),
    [("tensorflow-2.5.0-cp38-cp38-manylinux", False), ("tensorflow-2.4.1", True)],
)
def test_the_image_ops_of_addons_in_a_jar(tmp_path, wheel, loads):
    path = f"{LINUX}/_image_ops.so"
    library = member("tensorflow_addons-0.12.1", "tensorflow_addons/custom_ops/image/_image_ops.so")
    ops = make_jar(tmp_path / "ops.jar", {path: library})
    given = make_jar(tmp_path / "tf.jar", {FRAMEWORK: member(wheel, f"tensorflow/{SONAME}")}, "tf")
    report = tfpkg.audit(ops, given)
    error = jvm_error([ops, given], f"{FRAMEWORK}!", f"{path}!")
    assert verdicts(report.targets[0]) == {path: loads}
    assert (not error, report.exit_status() == 0) == (loads, loads)
    if not loads:
        [symbol] = [s for f in errors(report) for s in f.subjects if "CatPieces" in s]
        assert f"undefined symbol: {symbol}" in error
