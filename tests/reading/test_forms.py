"""Every form of package is recognised by its contents and read to the same facts."""

import os
import tarfile
from dataclasses import replace

import pytest

from support.build import SITE, Symlink, make_conda, make_wheel
from support.reading import (
    BARE_REQUEST,
    entry,
    header,
    library,
    raw_conda,
    read,
    rewrite_wheel,
    write_zip,
)
from tfpkg.containers.archives import unpack
from tfpkg.ecosystems.known import installed_path
from tfpkg.model.package import EcosystemName, Metadata, Placeholder
from tfpkg.reading import pool
from tfpkg.reading.read import read_files, read_library, read_package, storage_of

BUILD_FOLDER = "/home/conda/feedstock_root/build_artifacts/demo_1700000000000/_build_env"
MAKERS = {
    "conda": make_conda,
    "tar": lambda folder, files: make_conda(folder, files, suffix=".tar.bz2"),
    "zip": make_wheel,
}


@pytest.mark.parametrize("form", MAKERS)
def test_an_archive_is_read_whatever_its_name_and_equals_its_unpacked_folder(tmp_path, form):
    files = {"demo/no extension": library(), "demo/é.py": "", "demo/data": os.urandom(3 << 20)}
    renamed = MAKERS[form](tmp_path, files).rename(tmp_path / os.fsdecode(b"a \xff.download"))
    package = read(renamed)
    assert (package.container, package.label, package.damaged) == (form, "demo 1.0", {})
    assert list(package.binaries) == ["demo/no extension"]
    assert "answer" in package.binaries["demo/no extension"].dynamic.exports[""]
    unpack(renamed, tmp_path / "out")
    folder = read(tmp_path / "out")
    assert (folder.container, folder.metadata) == ("folder", package.metadata)
    assert (folder.files, folder.binaries, folder.damaged) == (package.files, package.binaries, {})


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_links_placeholders_and_odd_names_survive(tmp_path, suffix):
    odd = os.fsdecode(b"lib/caf\xe9 ") + "x" * 200 + ".so"
    files = {odd: library(), "lib/liba.so": Symlink("y" * 300), "bin/tool": "#!/p/bin/sh"}
    package = read(
        make_conda(tmp_path, files, placeholders={"bin/tool": ("/p", "text")}, suffix=suffix)
    )
    assert (list(package.binaries), package.damaged) == ([odd], {})
    assert package.files["lib/liba.so"].link == "y" * 300
    assert package.files["bin/tool"].placeholder == Placeholder("/p", binary=False)
    assert package.files["bin/tool"].mode == 0o755


@pytest.mark.parametrize("listed", [b"\xe9", b"\xe9".decode("cp437").encode()])
def test_a_wheel_may_have_names_that_are_not_utf8(tmp_path, listed):
    changes = {
        "demo/caf#.so": library(),
        "demo-1.0.dist-info/RECORD": b"demo/caf%s.so,,\n" % listed,
    }
    wheel = rewrite_wheel(make_wheel(tmp_path, {}), changes)
    wheel.write_bytes(wheel.read_bytes().replace(b"demo/caf#", b"demo/caf\xe9"))
    assert list(read(wheel).binaries) == [os.fsdecode(b"demo/caf\xe9.so")]
    assert read(wheel).damaged == {}


def test_a_hard_link_is_the_file_that_it_repeats(tmp_path):
    body = entry("./lib/liba.so", library()) + header(
        "lib/libb.so", tarfile.LNKTYPE, "./lib/liba.so"
    )
    path = raw_conda(tmp_path, header("./", tarfile.DIRTYPE) + body)
    assert list(read(path).binaries) == ["lib/liba.so", "lib/libb.so"]
    unpack(path, tmp_path / "out")
    assert (tmp_path / "out/lib/libb.so").read_bytes() == library()


def test_a_bare_library_keeps_the_name_that_it_was_given_by(tmp_path):
    (tmp_path / "libreal.so.1").write_bytes(library())
    (tmp_path / "op").symlink_to("libreal.so.1")
    package = read(tmp_path / "op")
    assert (package.container, list(package.binaries)) == ("library", ["op"])
    assert read_library(tmp_path / "op", BARE_REQUEST) == package.binaries["op"]
    assert read_library(tmp_path / "absent", BARE_REQUEST) is None
    assert read_library(tmp_path, BARE_REQUEST) is None


def test_a_plain_folder_is_read_without_following_links_or_opening_pipes(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/libsecret.so").write_bytes(library())
    (root := tmp_path / "plain").mkdir()
    (root / "libown.so").write_bytes(library())
    (root / "door").symlink_to("../outside")
    (root / "loop").symlink_to("loop")
    os.mkfifo(root / "pipe")
    package = read(root)
    assert package.metadata.ecosystem is EcosystemName.NONE
    assert (list(package.files), list(package.binaries)) == (
        ["door", "libown.so", "loop"],
        ["libown.so"],
    )


def test_other_platforms_binaries_are_foreign_and_not_damaged(tmp_path):
    pe = b"MZ".ljust(60, b"\0") + (64).to_bytes(4, "little") + b"PE\0\0"
    package = read(make_wheel(tmp_path, {"a.so": b"\xce\xfa\xed\xfe" + bytes(99), "b.pyd": pe}))
    kinds = {"a.so": "32-bit or big-endian Mach-O", "b.pyd": "PE"}
    assert (package.foreign, package.damaged) == (kinds, {})


def test_texts_are_kept_on_request_and_metadata_is_neither_scanned_nor_linked(tmp_path):
    script = f"export CUDA_ROOT={BUILD_FOLDER}/cuda\n"
    files = {"etc/a.sh": script, "info/recipe/a.sh": script, "info/test/lib.so": library()}
    package = read_package(make_conda(tmp_path, files), replace(BARE_REQUEST, texts=(r"^etc/",)))
    assert (package.texts, package.binaries) == ({"etc/a.sh": script}, {})
    assert list(package.text_paths) == ["etc/a.sh"]


def test_a_build_path_is_found_at_both_ends_of_a_large_text(tmp_path):
    text = f"A={BUILD_FOLDER}/a\n" + "filler line\n" * 3_000_000 + f"B={BUILD_FOLDER}/b\n"
    scan = read(make_conda(tmp_path, {"etc/a.sh": text})).text_paths["etc/a.sh"]
    assert {found.path for found in scan.paths} == {f"{BUILD_FOLDER}/a", f"{BUILD_FOLDER}/b"}


def test_workers_find_what_this_process_finds_and_copies_are_analysed_once(tmp_path, monkeypatch):
    wheel = make_wheel(tmp_path, {"a.so": library(), "b.so": library(), "c.so": library("int c;")})
    here = read(wheel)
    monkeypatch.setattr(pool, "SMALL_JOB_BYTES", 0)
    monkeypatch.setattr(pool, "analyse", None)
    there = read(wheel)
    assert there == here
    assert there.binaries["a.so"] is there.binaries["b.so"]


def test_progress_ends_at_its_total(tmp_path):
    calls = []
    read(make_conda(tmp_path, {"data": os.urandom(3 << 20)}), progress=lambda *c: calls.append(c))
    amounts = [done for _, done, _ in calls]
    assert len(calls) > 1
    assert (amounts, amounts[-1]) == (sorted(amounts), calls[-1][2])


def test_some_files_of_a_folder_make_a_package(tmp_path):
    for name in ("libmine.so", "libtheirs.so"):
        (tmp_path / name).write_bytes(library())
    held = dict.fromkeys(["libmine.so", "gone"], Placeholder("/p", binary=True))
    package = read_files(tmp_path, held, Metadata(name="mine"), BARE_REQUEST, placeholders=held)
    assert (list(package.binaries), package.damaged) == (["libmine.so"], {})
    assert package.files["libmine.so"].placeholder == held["libmine.so"]


def test_a_wheel_that_holds_a_zstd_tarball_is_still_a_wheel(tmp_path):
    files = {"pkg-a.tar.zst": b"", "a-1.dist-info/METADATA": b""}
    assert storage_of(write_zip(tmp_path / "a.conda", files), BARE_REQUEST).container == "zip"


@pytest.mark.parametrize(
    ("make", "path", "expected"),
    [
        (make_wheel, "demo/a.py", f"{SITE}/demo/a.py"),
        (make_wheel, "info/a.py", f"{SITE}/info/a.py"),
        (make_wheel, "demo-1.0.data/purelib/demo/a.py", f"{SITE}/demo/a.py"),
        (make_wheel, "demo-1.0.data/scripts/tool", "bin/tool"),
        (make_wheel, "demo-1.0.data/data/share/a", "share/a"),
        (make_wheel, "demo-1.0.data/headers/a.h", "include/python3.11/demo/a.h"),
        (make_conda, "lib/a.txt", "lib/a.txt"),
        (make_conda, "site-packages/demo/a.py", f"{SITE}/demo/a.py"),
        (make_conda, "python-scripts/tool", "bin/tool"),
        (make_conda, "info/about.json", None),
    ],
)
def test_installed_path(tmp_path, make, path, expected):
    assert installed_path(read(make(tmp_path, {path: ""})), path, SITE) == expected
