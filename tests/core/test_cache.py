import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfpkg
from support.build import make_conda, make_wheel, run_tfpkg
from support.reading import BARE_REQUEST, library, read
from tfpkg.core import cache as cache_module
from tfpkg.core.cache import Cache
from tfpkg.core.cache_entry import read_entry, write_entry
from tfpkg.core.errors import InputError, UsageError
from tfpkg.model.package import EcosystemName
from tfpkg.reading import archive, scanner
from tfpkg.reading.read import cached_package, read_library, read_package

TEXT = st.text(st.characters() | st.sampled_from("\0\n\udc80\udcff"), max_size=5)
TEXT |= TEXT.map(lambda text: text * 2000)


@dataclass(frozen=True)
class Sample:
    texts: dict[str, str | None]
    pairs: tuple[tuple[int, bool], ...] = ()
    ecosystem: EcosystemName = EcosystemName.PIP


def settle():
    """A file that changed within the clock's last tick is not trusted to stay the same."""
    time.sleep(0.05)


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def package(tmp_path):
    path = make_conda(tmp_path, {"lib/caf\udce9.so": library(), "cut.so": library()[:99]})
    settle()
    return path


@pytest.fixture
def readings(monkeypatch):
    """The archives that were really read."""
    calls, real = [], archive.open_archive
    monkeypatch.setattr(
        archive, "open_archive", lambda path, *rest: calls.append(path) or real(path, *rest)
    )
    return calls


@given(st.dictionaries(TEXT, st.none() | TEXT), st.lists(st.tuples(st.integers(), st.booleans())))
def test_a_record_survives_its_entry(texts, pairs):
    sample = Sample(texts, tuple(pairs), EcosystemName.CONDA)
    write_entry(stream := BytesIO(), sample, Sample)
    loaded = read_entry(BytesIO(stream.getvalue()), Sample)
    assert loaded == sample
    assert loaded.ecosystem is EcosystemName.CONDA


@given(st.integers(0, 60) | st.integers(0, 5100), st.integers(1, 255), st.booleans())
def test_any_damage_to_an_entry_is_noticed(at, flip, is_cut):
    write_entry(stream := BytesIO(), Sample({"a": "x" * 5000}, ((1, True),)), Sample)
    data = bytearray(stream.getvalue())
    data[at % len(data)] ^= flip
    assert read_entry(BytesIO(data[: at % len(data)] if is_cut else data), Sample) is None


def test_a_copy_under_another_name_is_not_read_again(package, cache, readings):
    first = read(package, cache=cache)
    copy = shutil.copyfile(package, package.with_name("copy"))
    assert read(copy, cache=cache) == replace(first, source=str(copy))
    assert readings == [package]
    sha256 = cache_module.content_hash(package)
    package.unlink()
    assert cached_package(sha256, package, BARE_REQUEST, cache) == first


def test_an_unchanged_file_is_not_even_hashed_again(package, cache):
    first = read(package, cache=cache)
    with patch.object(Path, "open", autospec=True, side_effect=Path.open) as opening:
        assert read(package, cache=cache) == first
    assert opening.called and package not in [call.args[0] for call in opening.call_args_list]


def test_a_change_that_keeps_size_and_mtime_is_seen(tmp_path, cache):
    wheel = make_wheel(tmp_path, {})
    settle()
    assert read(wheel, cache=cache).metadata.platforms
    status = wheel.stat()
    wheel.write_bytes(bytes(status.st_size))
    os.utime(wheel, ns=(status.st_atime_ns, status.st_mtime_ns))
    settle()
    with pytest.raises(InputError, match="unknown format"):
        read(wheel, cache=cache)


def test_another_request_or_other_code_read_anew(package, cache, readings, monkeypatch):
    read(package, cache=cache)
    assert read_package(package, replace(BARE_REQUEST, texts=("index",)), cache=cache).texts
    monkeypatch.setattr(cache_module, "code_fingerprint", lambda: "the next release")
    read(package, cache=cache)
    assert len(readings) == 3


def test_the_fingerprint_covers_every_module_that_reading_uses(tmp_path, monkeypatch):
    source = shutil.copytree(Path(tfpkg.__file__).parent, tmp_path / "tfpkg")
    assert Path(tfpkg.__file__).parent == cache_module._SOURCE
    monkeypatch.setattr(cache_module, "_SOURCE", source)
    modules = list(source.rglob("*.py"))
    assert source / "platforms/linux/elf/dynamic.py" in modules
    fingerprints = {cache_module.code_fingerprint.__wrapped__()}
    for module in modules:
        module.write_text(module.read_text() + "# changed\n")
        fingerprints.add(cache_module.code_fingerprint.__wrapped__())
    assert len(fingerprints) == len(modules) + 1


def test_entries_are_json_and_are_rebuilt_when_damaged(package, cache, readings):
    first = read(package, cache=cache)
    for path in cache.entries.iterdir():
        assert isinstance(json.loads(path.read_bytes().splitlines()[1]), list)
        path.write_bytes(path.read_bytes().replace(b"demo", b"dome"))
    assert [read(package, cache=cache) for _ in range(2)] == [first, first]
    assert len(readings) == 2


def test_a_cache_that_cannot_be_written_is_no_failure(package):
    assert read(package, cache=Cache(package / "under a file")) == read(package)


def test_concurrent_runs_and_clears_all_get_the_whole_answer(package, cache):
    def run(number):
        if number % 3 == 0:
            cache.clear()
        return read(package, cache=cache)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run, range(24))) == [read(package)] * 24
    assert not list(cache.folder.rglob("*.partial"))


def test_a_library_on_disk_is_analysed_once_until_it_changes(tmp_path, cache, monkeypatch):
    (path := tmp_path / "liba.so").write_bytes(library())
    settle()
    first = read_library(path, BARE_REQUEST, cache)
    with monkeypatch.context() as patch:
        patch.setattr(scanner.Scanner, "add", None)
        assert read_library(path, BARE_REQUEST, cache) == first
    path.write_bytes(library("int other;"))
    assert "other" in read_library(path, BARE_REQUEST, cache).dynamic.exports[""]


def test_trimming_takes_old_downloads_then_unused_readings_but_no_download_in_use(cache):
    for key in "abc":
        cache.store(Sample({"": key * 10_000}), key)
    cache.downloads.mkdir()
    for name in ("old", "in use"):
        (cache.downloads / name).write_bytes(bytes(50_000))
    for path in (*cache.entries.iterdir(), cache.downloads / "old"):
        os.utime(path, (1, 1))
    assert cache.load(Sample, "b")

    replace(cache, limit=90_000).trim()
    assert (os.listdir(cache.downloads), cache.usage(cache.entries).files) == (["in use"], 3)
    replace(cache, limit=15_000).trim()
    assert os.listdir(cache.downloads) == ["in use"]
    assert [key for key in "abc" if cache.load(Sample, key)] == ["b"]


def test_the_limit_can_be_set(monkeypatch):
    monkeypatch.setenv("TFPKG_CACHE_SIZE", "1.5G")
    assert Cache.default().limit == 3 << 29
    monkeypatch.setenv("TFPKG_CACHE_SIZE", "plenty")
    with pytest.raises(UsageError, match="TFPKG_CACHE_SIZE"):
        Cache.default()


def test_the_command_shows_the_cache_and_clears_only_its_own(package, cache):
    read(package, cache=cache)
    (theirs := cache.folder / "downloads").mkdir()
    (theirs / "thesis.tex").write_text("precious")
    (cache.downloads / "hash").mkdir(parents=True)
    (cache.downloads / "hash/link").symlink_to(theirs)
    variables = {"TFPKG_CACHE_DIR": str(cache.folder)}
    shown = run_tfpkg("cache", env=variables).stdout
    assert str(cache.folder) in shown
    assert "readings   0.0 MB in 3 files" in shown
    cleared = run_tfpkg("cache", "clear", env=variables)
    assert (cleared.returncode, "4 files" in cleared.stdout) == (0, True)
    assert sorted(cache.folder.rglob("*")) == [theirs, theirs / "thesis.tex"]
