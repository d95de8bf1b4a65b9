import errno
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from support.formats import (
    ERROR,
    HOSTILE_NAMES,
    NOTE,
    SKIP,
    UNREADABLE,
    WARNING,
    report_naming,
    report_of,
    target,
)
from tfpkg.core.errors import InputError, UsageError
from tfpkg.core.findings import Report, Severity
from tfpkg.settings.baseline import apply_baseline, read_baseline, write_baseline
from tfpkg.settings.baseline_file import format_baseline, parse_baseline
from tfpkg.settings.identity import stable_path
from tfpkg.settings.rules import RULES

VERSION_1 = Path(__file__).with_name("stored") / "baseline-1.json"
REBUILDS = [
    ("lib/python3.9/site-packages/a.so", "lib/python3.13t/site-packages/a.so"),
    ("a/_b.cpython-37m-x86_64-linux-gnu.so", "a/_b.cpython-312-x86_64-linux-gnu.so"),
    ("lib/libdemo.so.1.0.3", "lib/libdemo.so.2"),
    ("demo-1.0.data/platlib/a.so", "demo-1.1.0rc1.post2+cu121.data/platlib/a.so"),
    ("demo.libs/libgomp-a34b3233.so.1.0.0", "demo.libs/libgomp-12345678.so.1.0.0"),
    ("pkgs/demo-1.0-py311h1234567_0/lib", "pkgs/demo-1.1-cuda120py312habcdef0_201/lib"),
    (
        "/home/conda/feedstock_root/build_artifacts/demo_1709876543210/_build_env/lib",
        "/home/me/miniforge3/conda-bld/demo_1733333333333/_build_env/lib",
    ),
    (
        "/a/bld/rattler-build_demo_1709876543/host_env_placehold_placehold_pl/lib",
        "/longer/bld/rattler-build_demo_1733333333/host_env_placehold_plac/lib",
    ),
    ("/tmp/pip-req-build-x1_9kq2z/src", "/tmp/pip-req-build-12345678/src"),
    (
        "/tmp/tmpab3_x9zq/build/lib.linux-x86_64-cpython-311",
        "/tmp/tmp00aa11bb/build/lib.linux-x86_64-cpython-39",
    ),
    (f"/b/_bazel_me/{'0a' * 16}/execroot", f"/b/_bazel_me/{'f9' * 16}/execroot"),
]


@pytest.fixture
def baseline(tmp_path):
    return tmp_path / "baseline.json"


def build(python="3.11", stamp=1709876543210, **fields):
    extension = f"_ops.cpython-{python.replace('.', '')}-x86_64-linux-gnu.so"
    symbols = replace(
        ERROR,
        path=f"lib/python{python}/site-packages/demo/{extension}",
        causes=("absent",),
        subjects=("MPI_Init", "MPI_Finalize"),
    )
    folder = f"/conda-bld/demo_{stamp}/_build_env/targets/x86_64-linux"
    library = f"lib/libdemo.so.{fields.get('version', '1.0')}"
    leak = RULES["build-path"].at(library, folder, subjects=[folder], severity=Severity.WARNING)
    return report_of(symbols, leak, **fields)


def test_a_version_1_baseline_still_applies():
    [result] = apply_baseline(build(), VERSION_1).targets
    assert result.findings == ()
    assert [f.waiver for f in result.suppressed] == [f"known to the baseline {VERSION_1}"] * 2


def test_a_rebuild_changes_neither_the_verdict_nor_the_file(baseline):
    rebuilt = build("3.12", 1733333333333, version="2.1", path="other.conda")
    assert apply_baseline(rebuilt, VERSION_1).exit_status(strict=True) == 0
    write_baseline(rebuilt, baseline)
    assert baseline.read_text() == VERSION_1.read_text()


@pytest.mark.parametrize(("before", "after"), REBUILDS)
def test_paths_that_a_rebuild_changes(baseline, before, after):
    write_baseline(report_of(replace(ERROR, path=before, subjects=(before,))), baseline)
    rebuilt = report_of(replace(ERROR, path=after, subjects=(after,)))
    assert apply_baseline(rebuilt, baseline).findings == ()


def test_a_finding_stays_known_when_a_release_learns_its_cause(baseline):
    def needing(soname, *causes):
        return report_of(RULES["library-missing"].at("a.so", "", subjects=[soname], causes=causes))

    write_baseline(needing("liba.so"), baseline)
    assert not apply_baseline(needing("liba.so", "wrong-machine"), baseline).findings
    assert apply_baseline(needing("libb.so", "wrong-machine"), baseline).findings


def test_a_library_named_after_the_package_s_version_is_followed(baseline):
    def needing(soname, version):
        return report_of(
            RULES["library-missing"].at("a.so", "", subjects=[soname]), version=version
        )

    write_baseline(needing("libdemo.so.1.0", "1.0"), baseline)
    assert not apply_baseline(needing("libdemo.so.1.1", "1.1"), baseline).findings
    write_baseline(needing("libcudart.so.11.0", "1.0"), baseline)
    assert not apply_baseline(needing("libcudart.so.11.0", "11.0"), baseline).findings
    assert apply_baseline(needing("libcudart.so.12", "1.0"), baseline).findings


@pytest.mark.parametrize(
    "change",
    [
        {"path": "pkg/_ops2.so"},
        {"rule": "library-missing"},
        {"causes": ("absent",)},
        {"subjects": ("other",)},
    ],
)
def test_a_different_finding_is_new(baseline, change):
    write_baseline(report_of(ERROR), baseline)
    assert apply_baseline(report_of(replace(ERROR, **change)), baseline).exit_status() == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [("GLIBC_2.28", "GLIBC_2.34"), ("/b/x_1709876543/a", "/b/x_1709876543/b")],
)
def test_a_new_subject_in_a_known_file_fails_and_is_named(baseline, old, new):
    write_baseline(report_of(replace(ERROR, subjects=(old,))), baseline)
    [finding] = apply_baseline(report_of(replace(ERROR, subjects=(old, new))), baseline).findings
    assert finding.details[0] == f"New since the baseline: {new}"


def test_evidence_may_change_while_the_fault_stays(baseline):
    def lacking(gpu, *images):
        return report_of(RULES["gpu-unsupported"].at("a.so", "", causes=[gpu], subjects=images))

    write_baseline(lacking("sm_50", "sm_70"), baseline)
    assert not apply_baseline(lacking("sm_50", "sm_70", "sm_90"), baseline).findings
    assert apply_baseline(lacking("sm_60", "sm_70"), baseline).findings


def test_the_same_fault_in_another_package_is_new(baseline):
    write_baseline(report_of(ERROR), baseline)
    assert apply_baseline(report_of(ERROR, name="sibling"), baseline).findings == (ERROR,)


def test_a_finding_may_get_better_but_not_worse(baseline):
    write_baseline(report_of(replace(ERROR, subjects=("a", "b")), WARNING), baseline)
    milder = replace(ERROR, subjects=("b",), severity=Severity.WARNING, message="reworded")
    report = report_of(milder, replace(WARNING, severity=Severity.ERROR))
    [worse] = apply_baseline(report, baseline).findings
    assert (worse.rule, worse.details) == (
        WARNING.rule,
        ("The baseline has this only as a warning.",),
    )


def test_the_file_does_not_depend_on_the_order_of_the_run(baseline):
    write_baseline(Report((target(ERROR, NOTE), target(WARNING, name="b"))), baseline)
    first = baseline.read_text()
    baseline.unlink()
    write_baseline(Report((target(WARNING, name="b"), target(NOTE, ERROR), target(NOTE))), baseline)
    assert baseline.read_text() == first


def test_findings_in_one_place_share_an_entry(baseline):
    write_baseline(report_of(*(replace(ERROR, subjects=(name,)) for name in "ba")), baseline)
    assert [entry.subjects for entry in read_baseline(baseline)] == [("a", "b")]


def test_rewriting_drops_what_was_mended_and_keeps_what_was_not_looked_at(baseline):
    gpu = RULES["gpu-unsupported"].at("a.so", "", subjects=["8.6"])
    write_baseline(Report((target(ERROR, gpu), target(ERROR, name="sibling"))), baseline)
    write_baseline(report_of(RULES["ignore-unused"].at("", ""), skipped=(SKIP,)), baseline)
    kept = [(entry.place.package, entry.place.rule) for entry in read_baseline(baseline)]
    assert kept == [("demo", gpu.rule), ("sibling", ERROR.rule)]


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_any_name_survives_the_file(baseline, name):
    report = Report(report_naming(name).targets[:1])
    write_baseline(report, baseline)
    assert baseline.read_bytes().isascii()
    assert apply_baseline(report, baseline).findings == ()


def test_a_failed_write_leaves_the_old_file_and_no_litter(baseline, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    baseline.write_text(VERSION_1.read_text())
    with pytest.raises(InputError, match=r"was not written: gone\.whl"):
        write_baseline(Report((target(), UNREADABLE)), baseline)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(UsageError, match="was not written: No space left"):
        write_baseline(report_of(), baseline)
    assert baseline.read_text() == VERSION_1.read_text()
    assert list(baseline.parent.iterdir()) == [baseline]


def test_a_link_and_a_mode_are_kept(baseline, tmp_path):
    baseline.touch(0o640)
    link = tmp_path / "link.json"
    link.symlink_to(baseline)
    write_baseline(report_of(ERROR), link)
    assert link.is_symlink()
    assert (len(read_baseline(baseline)), baseline.stat().st_mode & 0o777) == (1, 0o640)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"PK\x03\x04\xff", "isn't a baseline"),
        (b'{"schema": 1, "targets": []}', "isn't a baseline"),
        (b'{"tfpkg-baseline": 2}', "format version 2, .* upgrade tfpkg"),
        (b'{"tfpkg-baseline": 1}', "findings should be a list"),
        (b'{"tfpkg-baseline": 1, "findings": [{"package": 3}]}', "finding 1: its package"),
    ],
)
def test_another_file_is_neither_applied_nor_overwritten(baseline, content, complaint):
    baseline.write_bytes(content)
    for action in (apply_baseline, write_baseline):
        with pytest.raises(UsageError, match=f"baseline.json.*{complaint}"):
            action(report_of(ERROR), baseline)
    assert baseline.read_bytes() == content


def test_a_missing_baseline_says_how_to_make_one(baseline):
    with pytest.raises(UsageError, match="--write-baseline makes one"):
        apply_baseline(report_of(), baseline)


def test_a_dylibs_numbers_may_change():
    paths = ("lib/libop.1.dylib", "lib/libop.2.4.dylib", "lib/libop.*.dylib")
    assert set(map(stable_path, paths)) == {"lib/libop.*.dylib"}


pieces = ["/", "-", "_", ".", ".so", "1", "23", "a34b3233", "py3", "cp", "tmp", "h", "t", "rc", "+"]


@given(st.lists(st.sampled_from(pieces), max_size=12).map("".join))
@example("x12345678" + "a0" * 16)
def test_masking_twice_changes_nothing(path):
    """Or a baseline wouldn't know the finding that it was written from."""
    assert stable_path(stable_path(path)) == stable_path(path)


@given(st.integers(0, 600), st.integers(0, 20), st.text('[]{},":1a', max_size=3))
def test_a_damaged_baseline_is_read_or_refused(start, length, patch):
    text = VERSION_1.read_text()
    with suppress(UsageError):
        entries = parse_baseline((text[:start] + patch + text[start + length :]).encode())
        assert set(parse_baseline(format_baseline(entries).encode())) == set(entries)
