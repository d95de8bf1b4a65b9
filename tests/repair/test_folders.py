"""Folders of archives, and copies of awkward folders."""

import os
import subprocess
import sys
import venv

import pytest

import tfpkg
from support.build import compile_library, make_conda, make_wheel, run_tfpkg
from support.fix import (
    ALONE,
    answer_of,
    pip_install,
    record_hash,
    rpath_flags,
    search_paths,
    snapshot,
)
from tfpkg.core.errors import UsageError


@pytest.fixture(scope="module")
def op(tmp_path_factory):
    return compile_library(tmp_path_factory.mktemp("op") / "op.so", ALONE, *rpath_flags("/home/me"))


@pytest.fixture
def dist(tmp_path, op):
    make_wheel(tmp_path / "dist", {"demo/op.so": op})
    make_wheel(tmp_path / "dist", {"sound/a.py": ""}, name="sound")
    (tmp_path / "dist/demo-1.0.tar.gz").write_text("the sdist")
    return tmp_path / "dist"


@pytest.mark.parametrize("out", ["fixed", "dist"])
def test_each_wheel_of_a_folder_is_repaired(dist, out):
    before, out = snapshot(dist), dist.with_name(out)
    assert tfpkg.audit(dist).exit_status() == 1
    report = tfpkg.fix(dist, out)
    [wheel] = out.glob("demo*.whl")
    assert [change.path for change in report.repair.changes] == [f"{wheel.name}/demo/op.so"]
    assert [target.name for target in report.audit.targets] == ["demo", "sound"]
    assert report.exit_status() == tfpkg.audit(out).exit_status() == 0
    assert {name for name, file in snapshot(out).items() if file != before[name]} == {wheel.name}
    assert snapshot(out).keys() == before.keys()


def test_a_folder_of_archives_needs_an_output_or_a_dry_run(dist):
    before = snapshot(dist.parent)
    with pytest.raises(UsageError, match="holds archives"):
        tfpkg.fix(dist)
    assert len(tfpkg.fix(dist, dry_run=True).repair.changes) == 1
    assert snapshot(dist.parent) == before


def test_a_channel_keeps_its_subdirs_and_a_bad_archive_stops_no_other(tmp_path, op):
    package = make_conda(tmp_path / "channel/linux-64", {"lib/op.so": op})
    package.with_name("cut-1.0-0.conda").write_bytes(package.read_bytes()[:200])
    package.with_name("repodata.json").write_text("{}")
    result = run_tfpkg("fix", tmp_path / "channel", "-o", tmp_path / "fixed")
    assert result.returncode == 2 and "cut-1.0-0.conda: it is truncated" in result.stderr
    assert "index the result again\n    linux-64/repodata.json" in result.stdout
    assert tfpkg.audit(tmp_path / "fixed/linux-64" / package.name).findings == ()


def test_a_very_deep_folder_is_copied(tmp_path, op):
    deep = "a/" * 1200
    try:
        subprocess.run(["install", "-D", op, f"pkg/{deep}op.so"], cwd=tmp_path, check=True)
        assert run_tfpkg("fix", tmp_path / "pkg", "-o", tmp_path / "copy").returncode == 0
        assert search_paths(f"{tmp_path}/copy/{deep}op.so") == {}
    finally:  # pytest's own clean-up would recurse too deeply.
        subprocess.run(["rm", "-rf", "pkg", "copy"], cwd=tmp_path, check=True)


def test_a_read_only_folder_is_copied_with_its_modes(tmp_path, op):
    subprocess.run(["install", "-D", op, tmp_path / "pkg/lib/op.so"], check=True)
    (tmp_path / "pkg/empty").mkdir()
    subprocess.run(["chmod", "-R", "a-w", tmp_path / "pkg"], check=True)
    # Root would ignore the modes.
    humble = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
    command = [*humble, sys.executable, "-m", "tfpkg", "fix", "pkg", "-o", "copy"]
    subprocess.run(command, cwd=tmp_path, check=True)
    modes = [{p: m for p, (m, _) in snapshot(tmp_path / name).items()} for name in ("pkg", "copy")]
    assert modes[0] == modes[1] and sorted(os.listdir(tmp_path)) == ["copy", "pkg"]
    assert search_paths(tmp_path / "copy/lib/op.so") == {}
    assert answer_of(tmp_path / "copy/lib/op.so") == 42


def left_by(report):
    return [left.path for left in report.repair.left]


def test_an_environment_inside_a_folder_is_left(tmp_path, op):
    venv.create(tmp_path / ".venv", symlinks=True)
    for path in ("build/op.so", ".venv/lib/op.so"):
        subprocess.run(["install", "-D", op, tmp_path / path], check=True)
    report = tfpkg.fix(tmp_path)
    assert [change.path for change in report.repair.changes] == ["build/op.so"]
    assert left_by(report) == [".venv/lib/op.so"]
    assert (tmp_path / ".venv/lib/op.so").read_bytes() == op.read_bytes()


def test_the_records_of_a_site_packages_folder_stay_true(dist):
    site = dist.with_name("site")
    for wheel in dist.glob("*.whl"):
        pip_install(wheel, site)
    before = snapshot(site)
    assert tfpkg.fix(site).repair.records == ("demo-1.0.dist-info/RECORD",)
    record = (site / "demo-1.0.dist-info/RECORD").read_text()
    assert record_hash((site / "demo/op.so").read_bytes()) in record
    tfpkg.fix(site, undo=True)
    assert snapshot(site) == before


def test_what_a_mixed_folder_holds_besides_is_named(dist, op, tmp_path_factory):
    subprocess.run(["install", "-D", op, dist / "build/op.so"], check=True)
    out = tmp_path_factory.mktemp("out")
    assert left_by(tfpkg.fix(dist, out / "archives")) == ["build/op.so"]
    wheels = [f"dist/{wheel.name}" for wheel in sorted(dist.glob("*.whl"))]
    assert left_by(tfpkg.fix(dist.parent, out / "project")) == wheels


def test_zip_files_and_tarballs_beside_archives_are_named_but_an_sdist_is_not(dist):
    for name in ("artifact.zip", "libtensorflow.tar.gz", "ops.jar"):
        (dist / name).write_text("It is never opened.")
    left = left_by(tfpkg.fix(dist, dist.with_name("fixed")))
    assert sorted(left) == ["artifact.zip", "libtensorflow.tar.gz", "ops.jar"]


def test_a_channel_keeps_its_empty_subdirs_and_its_own_files(tmp_path, op):
    make_conda(tmp_path / "channel/linux-64", {"lib/op.so": op})
    (tmp_path / "channel/noarch").mkdir()
    for name in ("noarch/repodata.json", "channeldata.json"):
        (tmp_path / "channel" / name).write_text("{}")
    tfpkg.fix(tmp_path / "channel", tmp_path / "fixed")
    assert snapshot(tmp_path / "fixed").keys() == snapshot(tmp_path / "channel").keys()


def test_an_earlier_result_inside_the_folder_is_no_input(dist):
    tfpkg.fix(dist, dist / "fixed")
    first = snapshot(dist)
    assert len(tfpkg.fix(dist, dist / "fixed").audit.targets) == 2
    assert snapshot(dist) == first
    with pytest.raises(UsageError, match="all the archives lie in"):
        tfpkg.fix(dist.parent, dist)


def test_a_link_to_an_archive_elsewhere_is_not_written_through(tmp_path, op):
    wheel = make_wheel(tmp_path / "elsewhere", {"demo/op.so": op})
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist" / wheel.name).symlink_to(wheel)
    before = wheel.read_bytes()
    [target] = tfpkg.fix(tmp_path / "dist", tmp_path / "dist").audit.targets
    assert "a link leads it out of" in target.error and wheel.read_bytes() == before


@pytest.mark.parametrize("verb", [["fix"], ["fix", "--undo"], ["fix", "-o", "out"], ["audit"]])
def test_an_empty_name_is_not_the_current_folder(dist, verb, monkeypatch):
    monkeypatch.chdir(dist)
    result = run_tfpkg(*verb, "")
    assert result.returncode == 2 and "a package name is empty" in result.stderr
