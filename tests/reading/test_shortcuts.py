"""What the reading leaves out to be quick changes nothing that a rule sees."""

import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from support.build import make_conda
from support.reading import BARE_REQUEST, library, read
from tfpkg.core.cache import Cache
from tfpkg.core.errors import InputError
from tfpkg.cuda import fatbin
from tfpkg.reading.read import read_library, read_package
from tfpkg.reading.sparse_copy import spool

NAMES = ["a.h", "x/a.h", "xa.h", "b/c.h", "x/b/c.h", "b/c/d.h"]


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


@pytest.mark.parametrize(
    "patterns",
    [(), (r"(^|/)a\.h$",), (r"/a\.h$",), (r"(^|/)a\.h$|^b/",), (r"(^|/)b/[^/]+$", r"^xa")],
)
def test_texts_are_kept_just_as_their_patterns_say(tmp_path, patterns):
    archive = make_conda(tmp_path, dict.fromkeys(NAMES, "text"))
    kept = read_package(archive, replace(BARE_REQUEST, texts=patterns)).texts
    assert set(kept) == {name for name in NAMES if any(re.search(p, name) for p in patterns)}


def test_of_a_library_that_is_only_linked_to_little_more_than_the_tables_is_read(tmp_path):
    path, padding = tmp_path / "libother.so", 16 << 20
    path.write_bytes(library() + bytes(padding))
    in_full = read(path).binaries[path.name]
    before = bytes_read()
    assert read_library(path, BARE_REQUEST) == in_full
    assert bytes_read() - before < padding / 4


def test_a_refused_archive_is_not_hashed_to_its_end(tmp_path):
    path, size = tmp_path / "demo-1.0-0.tar.bz2", 8 << 30
    path.write_bytes(b"BZh9")
    os.truncate(path, size)
    before = bytes_read()
    with pytest.raises(InputError, match="no end mark"):
        read_package(path, BARE_REQUEST, cache=Cache(tmp_path / "cache"))
    assert bytes_read() - before < size / 4


@pytest.mark.parametrize(("magic", "is_whole"), [(b"\x7fELF", False), (b"\xcf\xfa\xed\xfe", True)])
def test_only_an_elf_file_is_copied_without_its_kernels(magic, is_whole):
    kernel = b"k" * 2 * fatbin.MAX_OPENED_IMAGE
    entry = fatbin.ENTRY.pack(2, fatbin.ENTRY.size, len(kernel), 0, 0, 0, 80, 0, 0) + kernel
    data = magic + fatbin.CONTAINER.pack(fatbin.MAGIC, len(entry)) + entry
    with spool(iter([data])) as copy:
        assert (copy.read() == data) is is_whole
