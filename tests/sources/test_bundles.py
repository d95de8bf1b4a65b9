"""Tarballs, which are read as folders, and the zip files and tarballs that hold packages."""

import gc
import gzip
import json
import os
import shutil
import subprocess
import venv
import weakref
import zipfile

import pytest

import tfpkg
from support import probe
from support.build import (
    compile_library,
    errors,
    make_conda,
    make_tar,
    make_wheel,
    run_tfpkg,
)
from support.environments import tensorflow_cpu_2_15
from support.fake_tensorflow import SONAME, framework_files, op_library, op_wheel, tensorflow_wheel
from support.fix import answer_of
from support.jars import make_jar
from support.reading import write_zip
from tfpkg.api.compat import compat
from tfpkg.api.inspect import inspect
from tfpkg.api.run import Run
from tfpkg.containers.archives import unpack
from tfpkg.core import limits
from tfpkg.sources import bundles

SUFFIXES = [".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.zst", ".tar.bz2"]
DEFINES = "namespace tensorflow { void Feature() {} }"
USES = "namespace tensorflow { void Feature(); } void use() { tensorflow::Feature(); }"


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch):
    """No test may leave a temporary file behind."""
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    yield folder
    assert not list(folder.iterdir())


def tar(archive, folder, *names):
    subprocess.run(["tar", "-caf", archive, "-C", folder, *(names or ["."])], check=True)
    return archive


def zipped(path, files):
    write_zip(path, {k: v if isinstance(v, str) else v.read_bytes() for k, v in files.items()})
    return path


def outcome(path, *against, top=""):
    [target] = tfpkg.audit(path, against).targets
    assert target.error is None
    return (
        [(f.rule, f.severity, f.path.removeprefix(top), f.subjects) for f in target.findings],
        [(binary.path.removeprefix(top), binary.loads) for binary in target.binaries],
        (target.name, target.checked),
    )


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    root = tmp_path_factory.mktemp("prefix") / "ops-1.0"
    helper = compile_library(
        root / "lib/libhelp.so.1.2", "int help(void) { return 42; }", "-Wl,-soname,libhelp.so.1"
    )
    (root / "lib/libhelp.so.1").symlink_to(helper.name)
    (root / "lib/dangling.so").symlink_to("nowhere")
    source = "int help(void); int answer(void) { return help(); }"
    compile_library(root / "lib/good.so", source, helper, "-Wl,-rpath,$ORIGIN")
    bad = compile_library(root / "lib/bad.so", source, helper, "-Wl,-rpath,/home/me/build/lib")
    (root / "lib/twin.so").hardlink_to(bad)
    return root


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_tarball_has_the_verdicts_of_its_folder(tmp_path, prefix, suffix):
    expected = outcome(prefix)
    assert {"rpath-unsafe", "library-missing", "symlink-broken"} == {f[0] for f in expected[0]}
    assert outcome(tar(tmp_path / f"a{suffix}", prefix).rename(tmp_path / "renamed")) == expected
    wrapped = tar(tmp_path / f"b{suffix}", prefix.parent, prefix.name)
    assert outcome(wrapped, top=f"{prefix.name}/") == expected


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_tarball_is_repaired_in_its_own_format(tmp_path, prefix, suffix):
    archive = tar(tmp_path / f"a{suffix}", prefix.parent, prefix.name)
    assert not errors(tfpkg.fix(archive, tmp_path / f"b{suffix}").audit)
    assert (tmp_path / f"b{suffix}").read_bytes()[:2] == archive.read_bytes()[:2]
    subprocess.run(["tar", "-xf", f"b{suffix}"], cwd=tmp_path, check=True)
    assert answer_of(tmp_path / "ops-1.0/lib/twin.so") == 42


@pytest.mark.parametrize("name", ["b.conda", "b.whl", "b.tar.xz"])
@pytest.mark.parametrize("suffix", [".tar.gz", ".tar.bz2"])
def test_a_tarball_is_not_written_in_another_format(tmp_path, prefix, suffix, name):
    with pytest.raises(tfpkg.TfpkgError):
        tfpkg.fix(tar(tmp_path / f"a{suffix}", prefix), tmp_path / name)
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_cut_tarball_is_refused(tmp_path, prefix, suffix):
    archive = tar(tmp_path / f"a{suffix}", prefix)
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2 | 1])
    assert "truncated" in tfpkg.audit(archive).targets[0].error


def test_gzip_may_come_in_padded_parts_and_its_checksum_counts(tmp_path, prefix):
    data = tar(tmp_path / "a.tar", prefix).read_bytes()
    packed = gzip.compress(data[:700]) + gzip.compress(data[700:])
    (tmp_path / "padded").write_bytes(packed + bytes(3000))
    assert outcome(tmp_path / "padded") == outcome(prefix)
    (tmp_path / "wrong").write_bytes(packed[:-8] + bytes(4) + packed[-4:])
    assert "gzip data is damaged" in tfpkg.audit(tmp_path / "wrong").targets[0].error


def test_a_top_folder_that_python_imports_stays_in_site_packages(tmp_path):
    dependency = compile_library(tmp_path / "libdep.so", "", "-Wl,-soname,libdep.so")
    wheel = make_wheel(tmp_path, {"dep/libdep.so": dependency}, name="dep")
    compile_library(tmp_path / "site/demo/a.so", "", dependency, "-Wl,-rpath,$ORIGIN/../dep")
    expected = outcome(tmp_path / "site", wheel)
    assert outcome(tar(tmp_path / "a.tgz", tmp_path / "site", "demo"), wheel) == expected
    assert expected[1] == [("demo/a.so", True)]


@pytest.mark.parametrize("suffix", [".tar.gz", ".tar.bz2"])
@pytest.mark.parametrize("make", [make_wheel, make_conda])
def test_an_unpacked_package_in_a_tarball_is_held_to_its_records(tmp_path, make, suffix):
    unpack(make(tmp_path, {"demo/a.py": "1"}), folder := tmp_path / "unpacked")
    (folder / "demo/a.py").write_text("2")
    expected = outcome(folder)
    assert [finding[0] for finding in expected[0]] == ["file-corrupt"]
    assert outcome(tar(tmp_path / f"a{suffix}", folder)) == expected
    assert outcome(tar(tmp_path / f"b{suffix}", tmp_path, "unpacked")) == expected


def test_a_packed_environment_is_judged_as_an_environment(tmp_path, temporary):
    venv.create(root := tmp_path / "env", symlinks=True)
    [site] = root.glob("lib/*/site-packages")
    for wheel in (tensorflow_wheel(tmp_path), op_wheel(tmp_path, USES)):
        unpack(wheel, site)
    archive = tar(tmp_path / "env.tar.gz", tmp_path, "env")
    assert outcome(archive) == outcome(root)
    assert "symbol-undefined" in [finding[0] for finding in outcome(archive)[0]]
    assert outcome(op_wheel(tmp_path, USES), archive) == outcome(op_wheel(tmp_path, USES), root)
    assert str(temporary) not in repr(tfpkg.audit(archive))


def test_every_verb_takes_a_tarball(tmp_path):
    for name, source in (("old", DEFINES), ("new", "")):
        library = framework_files(tmp_path / "work", source)[f"tensorflow/{SONAME}"]
        (tmp_path / name).write_bytes(make_tar({f"lib/{SONAME}": library}, "w:xz"))
    old, new, ops = tmp_path / "old", tmp_path / "new", tmp_path / "ops.tgz"
    ops.write_bytes(make_tar({"demo/_ops.so": op_library(tmp_path, USES)}, "w:gz"))
    assert [c.verdict for c in compat(ops, [old, new]).columns] == ["ok", "fails"]
    done = run_tfpkg("diff", old, new, "--downstream", ops, "--format", "json")
    assert [each["package"] for each in json.loads(done.stdout)["breaks"]] == ["ops.tgz"]
    assert "demo/_ops.so" in run_tfpkg("inspect", ops).stdout


@pytest.fixture
def artifact(tmp_path):
    """As CI hands it out. The conda package needs its sibling, which lies in an inner zip."""
    work = tmp_path / "work"
    helper = compile_library(work / "libhelp.so", "", "-Wl,-soname,libhelp.so")
    user = compile_library(work / "user.so", "", helper, "-Wl,-rpath,$ORIGIN")
    base = make_conda(work, {"lib/libhelp.so": helper}, name="base")
    main = make_conda(work, {"lib/user.so": user}, depends=["base"])
    wheel = op_wheel(work, "", "-Wl,-rpath,/home/me/build")
    (work / "sdist").write_bytes(make_tar({"demo-1.0/PKG-INFO": ""}, "w:gz"))
    files = {
        f"build/linux-64/{main.name}": main,
        "build/linux-64/repodata.json": "{}",
        "build/inner.zip": zipped(work / "inner.zip", {f"linux-64/{base.name}": base}),
        f"dist/{wheel.name}": wheel,
        "dist/demo-1.0.tar.gz": work / "sdist",
        "dist/cut-1-py3-none-any.whl": "PK\3\4",
        "logs.zip": zipped(work / "logs.zip", {"log.txt": "done"}),
    }
    return zipped(tmp_path / "artifact.zip", files)


@pytest.mark.parametrize("form", ["zip", "tarball", "folder"])
def test_a_bundle_is_read_as_its_packages(tmp_path, artifact, temporary, form):
    if form == "tarball":
        unpack(artifact, tmp_path / "unpacked")
        artifact = tar(tmp_path / "artifact.tar.zst", tmp_path / "unpacked")
    shutil.copy(artifact, (given := tmp_path / "given").mkdir() or given)
    report = tfpkg.audit(given if form == "folder" else given / artifact.name)
    assert str(temporary) not in repr(report)
    rules = {
        target.path.removeprefix(f"{given}/{artifact.name}!/"): target.error is None
        and [finding.rule for finding in target.findings]
        for target in report.targets
    }
    assert rules == {
        "build/linux-64/demo-1.0-0.conda": [],
        "build/inner.zip!/linux-64/base-1.0-0.conda": [],
        "dist/cut-1-py3-none-any.whl": False,
        "dist/demo-1.0-cp311-cp311-manylinux_2_36_x86_64.whl": ["rpath-unsafe"],
    }


def test_a_bundle_beside_the_target_gives_the_variant_that_suits_it(tmp_path):
    arm = framework_files(tmp_path / "arm", compiler="aarch64-linux-gnu-g++")
    variants = [
        make_wheel(tmp_path, arm, name="tensorflow", tag="cp311-cp311-manylinux_2_36_aarch64"),
        tensorflow_wheel(tmp_path, DEFINES),
    ]
    given = zipped(tmp_path / "tf.zip", {wheel.name: wheel for wheel in variants})
    assert outcome(op_wheel(tmp_path, USES), given) == outcome(
        op_wheel(tmp_path, USES), variants[1]
    )


def test_a_verb_for_one_package_takes_a_bundle_of_one_and_names_the_others(tmp_path):
    one, other = op_wheel(tmp_path), tensorflow_wheel(tmp_path)
    single = zipped(tmp_path / "one.zip", {one.name: one})
    assert inspect(single) == inspect(one)
    with pytest.raises(tfpkg.TfpkgError, match="holds 2 packages"):
        inspect(zipped(tmp_path / "two.zip", {one.name: one, other.name: other}))
    with pytest.raises(tfpkg.TfpkgError, match="unpack it"):
        tfpkg.fix(single, tmp_path / "out.zip")


def test_the_packages_of_a_bundle_may_be_downstream_of_a_diff(tmp_path):
    old = tensorflow_wheel(tmp_path / "old", DEFINES)
    new = tensorflow_wheel(tmp_path / "new")
    wheels = [op_wheel(tmp_path, USES), make_wheel(tmp_path, {"a.py": ""}, name="other")]
    given = zipped(tmp_path / "a.zip", {wheel.name: wheel for wheel in wheels})
    done = run_tfpkg("diff", old, new, "--downstream", given, "--format", "json")
    assert [each["package"] for each in json.loads(done.stdout)["breaks"]] == [wheels[0].name]


def test_a_jar_in_a_bundle_is_judged_beside_the_tarball_that_it_needs(tmp_path):
    library = framework_files(tmp_path)[f"tensorflow/{SONAME}"]
    (tmp_path / "tf").write_bytes(make_tar({f"lib/{SONAME}": library}, "w:gz"))
    jar = make_jar(tmp_path / "ops.jar", {"_ops.so": op_library(tmp_path, USES)})
    given = zipped(tmp_path / "a.zip", {"ops.jar": jar, "libtensorflow.tar.gz": tmp_path / "tf"})
    assert [error.rule for error in errors(tfpkg.audit(given))] == ["symbol-undefined"]


@pytest.mark.real
@pytest.mark.parametrize("is_bundled", [False, True])
def test_load_takes_a_tarball_and_a_bundle(tmp_path, is_bundled):
    environment = tensorflow_cpu_2_15()
    library = probe.op_library(tmp_path / "ops-1.0/demo/_ops.so", environment, "abort();")
    given = tar(tmp_path / "a.tar.zst", tmp_path, "ops-1.0")
    if is_bundled:
        wheel = make_wheel(tmp_path, {"demo/_ops.so": library})
        given = zipped(tmp_path / "a.zip", {wheel.name: wheel})
    report = tfpkg.audit(given, load=True, python=environment / "bin/python")
    assert "load-crashed" in [error.rule for error in errors(report)]


def test_a_zip_of_libraries_is_read_as_a_folder(tmp_path, prefix):
    archive = tmp_path / "a.zip"
    with zipfile.ZipFile(archive, "w") as output:
        for path in sorted(prefix.glob("lib/*")):
            entry = zipfile.ZipInfo(f"lib/{path.name}")
            entry.external_attr = path.lstat().st_mode << 16
            output.writestr(entry, os.readlink(path) if path.is_symlink() else path.read_bytes())
    assert outcome(archive) == outcome(prefix)


def test_nesting_is_limited(tmp_path):
    inner = make_wheel(tmp_path, {"a.py": ""})
    for depth in range(1, limits.MAX_NESTING + 2):
        inner = zipped(tmp_path / f"{depth}.zip", {inner.name: inner})
        [target] = tfpkg.audit(inner).targets
        assert (target.error is None) is (depth <= limits.MAX_NESTING)
    assert target.error.endswith("2.zip!/1.zip: it is over the limit of 3 nested bundles")


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [
        ("MAX_MEMBERS", 50, "50 members"),
        ("MAX_ALL_NAMES_BYTES", 4000, "names are over the limit"),
        ("_MAX_UNPACKED_BYTES", 500_000, "unpacks to over"),
    ],
)
def test_the_limits_hold_for_all_layers_together(tmp_path, monkeypatch, limit, value, words):
    files = {f"{n:0100}": bytes(10_000) for n in range(30)}
    wheels = [make_wheel(tmp_path, files, name=name) for name in "ab"]
    monkeypatch.setattr(limits, limit, value)
    inner = zipped(tmp_path / "inner.zip", {wheels[0].name: wheels[0]})
    outer = zipped(tmp_path / "outer.zip", {"inner.zip": inner, wheels[1].name: wheels[1]})
    assert words in tfpkg.audit(outer, cache=False).targets[0].error
    assert tfpkg.audit([inner, wheels[1]]).exit_status() == 0
    assert words in tfpkg.audit(outer).targets[0].error  # The cache knows both wheels by now.


def test_a_bundle_of_very_deep_folders_is_refused(tmp_path):
    given = zipped(tmp_path / "a.zip", {"a/" * 1500 + "a-1-py3-none-any.whl": ""})
    assert "200 nested folders" in tfpkg.audit(given).targets[0].error


def test_a_zip_of_data_in_a_folder_is_not_read(tmp_path):
    make_wheel(tmp_path, {"a.py": ""})
    write_zip(tmp_path / "data.zip", {"rows.csv": "1,2"}, zipfile.ZIP_LZMA)
    assert tfpkg.audit(tmp_path).exit_status(strict=True) == 0


def test_no_member_is_written_or_read_outside_the_bundle(tmp_path):
    wheel = make_wheel(tmp_path / "elsewhere", {"a.py": ""})
    escaping = zipped(tmp_path / "a.zip", {f"../{wheel.name}": wheel})
    assert "outside the package" in tfpkg.audit(escaping).targets[0].error
    (tmp_path / "links").mkdir()
    (tmp_path / "links/linux-64").symlink_to(wheel.parent)
    (tmp_path / "links" / wheel.name).symlink_to(wheel)
    assert tfpkg.audit(tar(tmp_path / "b.tgz", tmp_path / "links")).targets[0].error


@pytest.mark.parametrize("as_folder", [False, True])
def test_a_large_target_is_freed_before_the_next_is_judged(tmp_path, monkeypatch, as_folder):
    wheels = [tensorflow_wheel(tmp_path / "work", version=f"2.{n}") for n in range(3)]
    wheels = [
        shutil.copy(w, (tmp_path / "in").mkdir(exist_ok=True) or tmp_path / "in") for w in wheels
    ]
    monkeypatch.setattr(bundles, "_LARGE_FILE", 0)
    seen, link = [], Run.link

    def spy(run, package, *arguments):
        assert not any(earlier() for earlier in seen)
        seen.append(weakref.ref(package))
        return link(run, package, *arguments)

    monkeypatch.setattr(Run, "link", spy)
    gc.disable()
    try:
        assert len(tfpkg.audit(tmp_path / "in" if as_folder else wheels).targets) == len(seen) == 3
    finally:
        gc.enable()


def test_a_damaged_member_does_not_hide_the_sound_ones(tmp_path):
    wheels = [make_wheel(tmp_path, {"a.py": ""}, name=name) for name in "ab"]
    with zipfile.ZipFile(given := tmp_path / "a.zip", "w") as archive:
        for wheel in wheels:
            archive.write(wheel, wheel.name)
    given.write_bytes(given.read_bytes().replace(b"a.py", b"x.py", 1))
    assert [(each.name, each.error) for each in tfpkg.audit(given).targets] == [
        ("b", None),
        ("", f"{given}!/{wheels[0].name}: it fails the zip file's CRC check"),
    ]


def test_the_archives_in_an_sdist_are_passed_over_with_it(tmp_path):
    wheel = make_wheel(tmp_path, {"a.py": ""})
    sources = {"demo-1.0/PKG-INFO": "", "demo-1.0/tests/bad-1-py3-none-any.whl": "bad"}
    (tmp_path / "sdist").write_bytes(make_tar(sources, "w:gz"))
    given = zipped(tmp_path / "a.zip", {wheel.name: wheel, "demo-1.0.tar.gz": tmp_path / "sdist"})
    assert [each.error for each in tfpkg.audit(given).targets] == [None]


def test_unreadable_data_beside_libraries_is_a_remark_in_a_tarball_as_in_a_folder(tmp_path):
    folder = compile_library(tmp_path / "in/a.so", "").parent
    (folder / "data.zip").write_text("no zip file")
    for given in (folder, tar(tmp_path / "a.tgz", folder)):
        [target] = tfpkg.audit(given).targets
        assert [binary.loads for binary in target.binaries] == [True]
        assert any("data.zip: it is text" in remark for remark in target.remarks)


def test_packages_that_were_zipped_with_the_jar_tool_are_a_bundle(tmp_path):
    wheel = op_wheel(tmp_path, "", "-Wl,-rpath,/home/me/build")
    given = make_jar(tmp_path / "a.zip", {wheel.name: wheel})
    assert [error.rule for error in errors(tfpkg.audit(given))] == ["rpath-unsafe"]


def test_a_tarball_of_a_program_and_its_data_has_the_verdicts_of_its_folder(tmp_path):
    library = compile_library(tmp_path / "in/a.so", "", "-Wl,-rpath,/home/me/build")
    folder = library.rename(library.with_name("tool")).parent
    write_zip(folder / "data.zip", {"rows.csv": "1,2"})
    assert outcome(tar(tmp_path / "a.tgz", folder)) == outcome(folder)
    assert outcome(folder)[1] == [("tool", True)]
