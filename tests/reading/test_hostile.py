"""No member reaches outside its folder, and a bomb is refused under a cap on memory and time."""

import bz2
import struct
import zipfile
from tarfile import CHRTYPE, DIRTYPE, FIFOTYPE, LNKTYPE, SYMTYPE

import pytest

from support.build import make_wheel, zstd
from support.reading import (
    INFO,
    entries,
    entry,
    header,
    library,
    raw_conda,
    raw_tar_bz2,
    read,
    rewrite_wheel,
    start_reader,
    write_zip,
)
from tfpkg.containers.archives import unpack
from tfpkg.core import limits
from tfpkg.core.errors import InputError

CAPS = """
    resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
"""
UP = header("up", SYMTYPE, "..")
ESCAPES = {
    "parent": (entry("../victim"), "outside the package"),
    "inner parent": (entry("a/../../victim"), "outside the package"),
    "through a link": (UP + entry("up/victim"), "through the symlink"),
    "far through a link": (UP + entry("up/a/b/c"), "through the symlink"),
    "link over a folder": (entry("up/victim") + UP, "both as a directory and as a symlink"),
    "folder over a link": (UP + header("up", DIRTYPE), "both as a symlink and as a directory"),
    "file over a link": (header("a", SYMTYPE, "../victim") + entry("./a"), "both as a symlink"),
    "under a file": (entry("a") + entry("a/b"), "through the file"),
    "hard link out": (header("a", LNKTYPE, "../victim"), "no earlier file"),
    "hard link by a link": (UP + header("a", LNKTYPE, "up/victim"), "no earlier file"),
    "hard link to a link": (UP + header("a", LNKTYPE, "up"), "no earlier file"),
    "hard link to itself": (header("a", LNKTYPE, "a"), "no earlier file"),
    "link as the root": (header(".", SYMTYPE, ".."), "empty name"),
    "device": (header("a", CHRTYPE), "a device"),
    "pipe": (header("a", FIFOTYPE), "a named pipe"),
    "nul": (entry("é\0/a"), "NUL"),
    "long": (entry("a" * 5000), "limit of 4096 bytes"),
}


def assert_harmless(path, cause):
    (victim := path.with_name("victim")).write_text("whole")
    for action in (read, lambda archive: unpack(archive, path.with_name("out"))):
        with pytest.raises(InputError, match=cause):
            action(path)
    assert (victim.read_text(), victim.stat().st_nlink) == ("whole", 1)
    assert {p.name for p in path.parent.iterdir()} == {path.name, "victim", "out"}


@pytest.mark.parametrize("make", [raw_conda, raw_tar_bz2])
@pytest.mark.parametrize("case", ESCAPES)
def test_a_hostile_tar_member_is_refused(tmp_path, make, case):
    body, cause = ESCAPES[case]
    assert_harmless(make(tmp_path, body), cause)


@pytest.mark.parametrize("name", ["../victim", "a/../../victim", "{}/victim"])
def test_a_hostile_wheel_member_is_refused(tmp_path, name):
    assert_harmless(make_wheel(tmp_path, {name.format(tmp_path): "x"}), "outside the package")


def test_an_absolute_tar_member_is_refused(tmp_path):
    assert_harmless(raw_conda(tmp_path, entry(f"{tmp_path}/victim")), "outside the package")


def test_loops_and_links_that_lead_out_are_kept_but_not_followed(tmp_path):
    (tmp_path / "libvictim.so").write_text("no library")
    links = {"a": "b", "b": "a", "libout.so": str(tmp_path / "libvictim.so")}
    path = raw_conda(tmp_path, b"".join(header(n, SYMTYPE, to) for n, to in links.items()))
    unpack(path, tmp_path / "out")
    for package in (read(path), read(tmp_path / "out")):
        assert {name: package.files[name].link for name in links} == links
        assert package.damaged == {}


def test_unpacking_never_writes_through_a_link_that_was_there(tmp_path):
    (tmp_path / "victim").write_text("whole")
    (out := tmp_path / "out").mkdir()
    (out / "a").symlink_to("../victim")
    (out / "up").symlink_to("..")
    with pytest.raises(InputError, match="through the symlink"):
        unpack(raw_conda(tmp_path, entry("a") + entry("up/victim")), out)
    assert ((tmp_path / "victim").read_text(), (out / "a").read_text()) == ("whole", "x")


def test_a_repeated_member_is_damage_only_if_the_copies_differ(tmp_path):
    path = raw_conda(tmp_path, entry("same") * 2 + entry("other", b"1") + entry("other", b"2"))
    assert read(path).damaged == {"other": "the archive holds it twice, with different contents"}
    unpack(path, tmp_path / "out")
    assert (tmp_path / "out/other").read_text() == "2"


def wheel_with_sizes(folder, size, count):
    """Its directory claims `size` for each member, whatever the member holds."""
    wheel = make_wheel(folder, {})
    with zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED) as archive:
        for number in range(count):
            archive.writestr(f"bomb{number}", bytes(1 << 20))
            archive.filelist[-1].file_size = size
    return wheel


def wheel_with_too_many_members(folder):
    wheel = make_wheel(folder, {})
    data = wheel.read_bytes()[:-22]
    end = struct.pack("<4s28xQQQ", b"PK\6\6", 10**9, 0, 0)
    wheel.write_bytes(
        data + end + struct.pack("<4s4xQ4x", b"PK\6\7", len(data)) + b"PK\5\6" + bytes(18)
    )
    return wheel


def endless_padding(folder):
    path = folder / "padded.tar.bz2"
    path.write_bytes(bz2.compress(entries(INFO)) + bz2.compress(bytes(10 << 20)) * 5000)
    return path


def empty_streams(folder):
    parts = {"info-a.tar.zst": zstd.compress(b"") * 10**6, "pkg-a.tar.zst": b""}
    return write_zip(folder / "empty.conda", parts)


BOMBS = {
    "one huge member": (lambda f: raw_conda(f, header("a", size=1 << 40)), "unpacks to over 4 GB"),
    "many large members": (lambda f: wheel_with_sizes(f, 1 << 30, 5), "unpacks to over 4 GB"),
    "an understated member": (lambda f: wheel_with_sizes(f, 10, 1), "larger than the zip dir"),
    "zip members": (wheel_with_too_many_members, "200,000 members"),
    "implied folders": (
        lambda f: raw_conda(f, b"".join(entry(f"{n}/" + "a/" * 2000 + "f") for n in range(200))),
        "names are over the limit",
    ),
    "huge metadata": (
        lambda f: raw_conda(f, header("info/paths.json", size=1 << 30) + bytes(9000)),
        "48 MB for metadata",
    ),
    "dense JSON": (
        lambda f: raw_conda(f, entry("info/paths.json", b"[" + b"{}," * 10**7 + b"1]")),
        "1,500,000 values",
    ),
    "long RECORD": (
        lambda f: rewrite_wheel(make_wheel(f, {}), {"demo-1.0.dist-info/RECORD": "\n" * 10**7}),
        "200,000 members",
    ),
    "huge header": (lambda f: raw_conda(f, header("a", b"x", size=1 << 30)), "limit of 32 KB"),
    "endless headers": (lambda f: raw_conda(f, header("a", b"x") * 100), "header is damaged"),
    "empty streams": (empty_streams, "too many tiny streams"),
    "repeated binary": (
        lambda f: raw_conda(
            f, entry("a", library()) + b"".join(header(f"{n}", LNKTYPE, "a") for n in range(10_000))
        ),
        "10,000 binaries",
    ),
    "endless padding": (endless_padding, "goes on after the end"),
}


@pytest.mark.parametrize("case", BOMBS)
def test_a_bomb_is_refused_under_a_cap(tmp_path, case):
    make, cause = BOMBS[case]
    output, _ = start_reader(make(tmp_path), tmp_path, before=CAPS).communicate()
    assert cause in output
    assert "Traceback" not in output


def test_tar_members_are_counted_even_if_they_repeat(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMBERS", 50)
    with pytest.raises(InputError, match="limit of 50 members"):
        read(raw_conda(tmp_path, header("a", DIRTYPE) * 60))


def test_symbols_are_limited_over_the_whole_package(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ALL_SYMBOLS_BYTES", 1500)
    files = {f"{letter}.so": library(f"int {letter * 1000};") for letter in "ab"}
    with pytest.raises(InputError, match="symbols' names are over the limit"):
        read(make_wheel(tmp_path, files))


def test_a_member_larger_than_the_cap_is_streamed(tmp_path):
    wheel = make_wheel(tmp_path, {})
    with (
        zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("large.bin", "w") as member,
    ):
        member.writelines([bytes(1 << 20)] * 420)
    assert start_reader(wheel, tmp_path, before=CAPS).communicate()[0] == "{}\n"
