"""Tarballs as GNU tar and bsdtar write them, with tar's own unpacking as the oracle."""

import bz2
import os
import subprocess
import tarfile

import pytest

import tfpkg
from support.build import compile_library, make_conda, make_tar
from tfpkg.containers.archives import unpack
from tfpkg.containers.tar import walk_tar
from tfpkg.core.errors import InputError


def tar(archive, folder, *options):
    subprocess.run(["tar", "-caf", archive, "-C", folder, *options], check=True)
    return archive


def contents(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


@pytest.fixture
def tree(tmp_path):
    (folder := tmp_path / "tree/data").mkdir(parents=True)
    with (folder / "holes").open("wb") as stream:
        for region in range(1, 90):  # Their list takes several blocks in both forms.
            stream.seek(region << 14)
            stream.write(bytes([region]) * 700)
        stream.truncate(4 << 20)
    with (folder / "one-hole").open("wb") as stream:
        stream.truncate(1 << 16)
    (folder / "z").write_text("last")
    return folder.parent


@pytest.mark.parametrize(
    "options",
    [
        "--sparse",
        "--sparse --format=pax",
        "--label=backup",
        "--incremental",
        "--format=v7",
        "data/z",
    ],
)
def test_a_tarball_unpacks_to_what_was_packed(tmp_path, tree, options):
    archive = tar(tmp_path / "a.tar", tree, "--sort=name", *options.split(), "data")
    assert (archive.stat().st_size < 1 << 20) is ("--sparse" in options)
    unpack(archive, tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tree)


def test_a_sparse_library_is_judged_and_repaired(tmp_path):
    source = "char table[300000] = {1};"
    library = compile_library(tmp_path / "in/a.so", source, "-Wl,-rpath,/home/me/build")
    subprocess.run(["fallocate", "--dig-holes", library], check=True)
    archive = tar(tmp_path / "a.tar", library.parent, "--sparse", "--format=pax", "a.so")
    assert archive.stat().st_size < library.stat().st_size
    assert [f.rule for f in tfpkg.audit(archive).targets[0].findings] == ["rpath-unsafe"]
    assert not tfpkg.fix(archive, tmp_path / "b.tar").audit.findings


def test_an_obsolete_sparse_form_is_refused(tmp_path, tree):
    archive = tar(tmp_path / "a.tar", tree, "-S", "--format=pax", "--sparse-version=0.1", "data")
    assert "obsolete form" in tfpkg.audit(archive).targets[0].error


@pytest.mark.parametrize(
    ("regions", "size", "stored"),
    [
        ("1\n0\n5\n", 9000, 4),
        ("1\n8999\n4\n", 9000, 4),
        ("2\n0\n3\n2\n1\n", 9000, 4),
        ("50\n" + "0\n0\n" * 50, 9000, 0),
        ("999999\n", 1 << 30, 0),
        ("2\n0\n", 9000, 600),
    ],
)
def test_a_wrong_list_of_holes_is_refused(regions, size, stored):
    member = tarfile.TarInfo("a")
    member.size, member.pax_headers = 512 + stored, {"GNU.sparse.realsize": str(size)}
    data = member.tobuf(tarfile.PAX_FORMAT) + regions.encode().ljust(4096, b"\0")
    with pytest.raises(InputError, match="list of holes"):
        list(walk_tar(iter([data])))


def test_the_listing_of_an_incremental_folder_is_limited():
    folder = tarfile.TarInfo("a")
    folder.type, folder.size = b"D", 1 << 32
    with pytest.raises(InputError, match="over the limit"):
        list(walk_tar(iter([folder.tobuf(tarfile.GNU_FORMAT)])))


@pytest.mark.parametrize("size", [10, 1_100_000])
@pytest.mark.parametrize("suffix", [".tar.bz2", ".tar.zst"])
def test_the_zeros_that_bsdtar_adds_in_a_pipe_are_passed_over(tmp_path, suffix, size):
    (folder := tmp_path / "in").mkdir()
    (folder / "a").write_bytes(os.urandom(size))
    archive = tar(tmp_path / f"a{suffix}", folder, "a")
    os.truncate(archive, archive.stat().st_size + 10_239)
    unpack(archive, tmp_path / "out")
    assert contents(tmp_path / "out") == contents(folder)


def test_a_plain_tar_that_is_cut_between_two_members_is_refused(tmp_path):
    (tmp_path / "a.tar").write_bytes(make_tar({"a": "1", "b": "2"})[:1024])
    assert "truncated" in tfpkg.audit(tmp_path / "a.tar").targets[0].error


@pytest.mark.parametrize(
    ("name", "top", "is_refused"),
    [
        ("ops-1.0-py311h1234567_0", "", True),
        ("ops-1.0-0", "", True),
        ("ops-1.0-0", "ops-1.0/", False),
        ("ops-1.0-x86_64", "", False),
        ("libtensorflow-cpu-linux-x86_64", "", False),
    ],
)
def test_a_conda_package_without_its_info_is_no_plain_tarball(tmp_path, name, top, is_refused):
    library = compile_library(tmp_path / "a.so", "")
    (archive := tmp_path / f"{name}.tar.bz2").write_bytes(
        bz2.compress(make_tar({f"{top}lib/a.so": library}))
    )
    assert tfpkg.audit(archive).exit_status() == (2 if is_refused else 0)


@pytest.mark.parametrize("top", ["", "ops-1.0/"])
def test_the_sidecars_of_macos_do_not_change_the_layout(tmp_path, top):
    helper = compile_library(tmp_path / "libhelp.so", "", "-Wl,-soname,libhelp.so")
    user = compile_library(tmp_path / "a.so", "", helper, "-Wl,-rpath,$ORIGIN")
    sidecars = dict.fromkeys(["._ops-1.0", f"{top}._lib", f"{top}lib/._a.so"], b"\0\5\x16\7")
    (tmp_path / "a.tgz").write_bytes(make_tar(sidecars | {f"{top}lib/a.so": user}, "w:gz"))
    [target] = tfpkg.audit(
        tmp_path / "a.tgz", make_conda(tmp_path, {"lib/libhelp.so": helper})
    ).targets
    assert ([binary.loads for binary in target.binaries], target.findings) == ([True], ())
