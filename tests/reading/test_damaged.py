"""Damage is named: for a whole package by an error, and for one file beside the rest."""

import bz2
import gzip
import json
import os
import zipfile

import pytest

from support.build import Symlink, make_conda, make_tar, make_wheel
from support.reading import (
    INDEX,
    INFO,
    entry,
    library,
    raw_conda,
    raw_tar_bz2,
    read,
    rewrite_wheel,
    write_zip,
)
from tfpkg.containers.archives import unpack
from tfpkg.core.errors import InputError

MAKERS = [make_wheel, make_conda, lambda *a: make_conda(*a, suffix=".tar.bz2")]
DIST_INFO = "demo-1.0.dist-info"


def assert_refused(path, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read(path)
    message = str(caught.value)
    assert message.startswith(f"{path}: ")
    assert (message.count(str(path)), message.count("\n")) == (1, 0)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML"),
        (b'{"error": "forbidden"}', "JSON"),
        (b"Not Found", "it is text"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (gzip.compress(make_tar(INFO)), "no package itself"),
        (make_tar({"a": ""}), "a tarball"),
        (bytes(5000), "unknown format"),
        (bz2.compress(b"words " * 200), "no tar archive"),
        (bz2.compress(make_tar({"a": ""})), "no info/index.json"),
        (bz2.compress(make_tar(INFO | {"a": bytes(9000)})[:5000]), "truncated"),
        (b"PK\5\6" + bytes(18), "neither"),
        (b"\x7fELF\2\1\1".ljust(16, b"\0") + b"\1\0\x3e\0" + bytes(44), "object code"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_package_is_named(tmp_path, data, cause):
    (tmp_path / "demo.conda").write_bytes(data)
    assert_refused(tmp_path / "demo.conda", cause)


def test_what_is_no_file_is_named(tmp_path):
    assert_refused(tmp_path, "empty folder")
    assert_refused(tmp_path / "absent", "No such file")
    os.mkfifo(tmp_path / "pipe")
    assert_refused(tmp_path / "pipe", "a device or a pipe")


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("kept", [10, 2000, -30, -5])
def test_a_cut_download_is_called_truncated(tmp_path, make, kept):
    path = make(tmp_path, {"a.so": library(), "b": os.urandom(3000)})
    path.write_bytes(path.read_bytes()[:kept])
    assert_refused(path, "truncated")


@pytest.mark.parametrize("make", MAKERS[1:])
def test_a_flipped_bit_in_a_conda_archive_is_noticed(tmp_path, make):
    path = make(tmp_path, {"a": os.urandom(50_000)})
    data = bytearray(path.read_bytes())
    data[25_000] ^= 1
    path.write_bytes(data)
    assert_refused(path, "damaged|CRC")


def test_a_flipped_bit_in_a_wheel_spoils_one_file(tmp_path):
    wheel = rewrite_wheel(make_wheel(tmp_path, {"a.txt": "needle", "b.so": library()}), {})
    wheel.write_bytes(wheel.read_bytes().replace(b"needle", b"noodle"))
    package = read(wheel)
    assert package.damaged == {"a.txt": "it fails the zip file's CRC check"}
    assert list(package.binaries) == ["b.so"]
    with pytest.raises(InputError, match=r"a\.txt.*CRC"):
        unpack(wheel, tmp_path / "out")


def test_a_conda_without_its_payload(tmp_path):
    assert_refused(write_zip(tmp_path / "a.conda", {"info-a.tar.zst": b""}), "holds one pkg-")


def test_files_are_held_to_record(tmp_path):
    wheel = make_wheel(tmp_path, {"edited": "one", "grown": "one", "lost": "", "fine, too": "x"})
    damaged = read(rewrite_wheel(wheel, {"edited": "two", "grown": "three", "lost": None})).damaged
    assert damaged == {
        "edited": "its SHA-256 hash is not the one that RECORD records",
        "grown": "it has 5 bytes, where RECORD records 3",
        "lost": "it is missing, although RECORD lists it",
    }


def test_files_are_held_to_paths_json_but_links_are_not(tmp_path):
    files = {"lib/liba.so.1": library(), "lib/liba.so": Symlink("liba.so.1"), "lost": ""}
    unpack(make_conda(tmp_path, files), root := tmp_path / "out")
    listing = json.loads((root / "info/paths.json").read_text())
    listing["paths"][1] |= {"size_in_bytes": len(library()), "sha256": "0" * 64}
    (root / "info/paths.json").write_text(json.dumps(listing))
    (root / "lib/liba.so.1").write_bytes(library()[:-1] + b"\1")
    (root / "lost").unlink()
    package = read(root)
    assert list(package.damaged) == ["lib/liba.so.1", "lost"]
    assert "SHA-256" in package.damaged["lib/liba.so.1"]


@pytest.mark.parametrize("make", MAKERS)
def test_one_damaged_library_does_not_stop_the_rest(tmp_path, make):
    files = {
        "cut.so": library()[:5000],
        "empty.so.1.2": b"",
        "page.so": "<html>",
        "good.so": library(),
        "script.so": "/* GNU ld script */\nGROUP ( good.so )",
        "share/man/man8/ld.so.8": ".TH",
        "good.so.debug.txt": "notes",
    }
    package = read(make(tmp_path, files))
    assert list(package.binaries) == ["good.so"]
    assert list(package.damaged) == ["cut.so", "empty.so.1.2", "page.so"]
    assert "truncated" in package.damaged["cut.so"]


def test_a_symlink_in_a_wheel_is_the_text_file_that_pip_makes_of_it(tmp_path):
    wheel = make_wheel(tmp_path, {"liba.so.1": library()})
    link = zipfile.ZipInfo("liba.so")
    link.external_attr = 0o120777 << 16
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr(link, "liba.so.1")
    assert list(read(wheel).damaged) == ["liba.so"]


@pytest.mark.parametrize("make", [raw_conda, raw_tar_bz2])
@pytest.mark.parametrize(
    ("info", "cause"),
    [
        ({"info/index.json": b"{"}, "index.json is not valid JSON"),
        ({"info/index.json": b"[" * 100_000}, "index.json is not valid JSON"),
        ({"info/index.json": b"[]"}, "no JSON object"),
        ({"info/index.json": b'{"name": "a"}'}, "gives no version"),
        ({"info/index.json": INDEX[:-1] + b', "depends": "a"}'}, "no list of strings"),
        ({"info/paths.json": b"{}"}, "no list of paths"),
        ({"info/paths.json": b'{"paths": [{"_path": "a", "sha256": 1}]}'}, "malformed entry"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_conda_metadata(tmp_path, make, info, cause):
    assert_refused(make(tmp_path, entry("a"), INFO | info), cause)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({f"{DIST_INFO}/METADATA": None}, "no METADATA"),
        ({f"{DIST_INFO}/METADATA": b"\xff\0"}, "gives no name"),
        ({f"{DIST_INFO}/RECORD": "a" * 200_000}, "RECORD is not valid CSV"),
        ({"other-1.dist-info/METADATA": ""}, "has 2"),
    ],
)
def test_broken_wheel_metadata(tmp_path, changes, cause):
    assert_refused(rewrite_wheel(make_wheel(tmp_path, {}), changes), cause)


def test_lesser_faults_of_metadata_are_damage(tmp_path):
    wheel = make_wheel(tmp_path, {}, requires=["fine", "not fine"])
    package = read(rewrite_wheel(wheel, {f"{DIST_INFO}/RECORD": None}))
    assert package.damaged == {
        f"{DIST_INFO}/METADATA": "its requirement 'not fine' is not valid",
        f"{DIST_INFO}/RECORD": "it is missing",
    }
    unlisted = raw_conda(tmp_path, b"", {"info/index.json": INDEX})
    assert list(read(unlisted).damaged) == ["info/paths.json"]
