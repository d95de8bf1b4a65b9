"""Released macOS packages, repaired, and then read by tools that share no code with tfpkg."""

import zipfile
from pathlib import Path

import pytest

import tfpkg
from support.build import errors, findings
from support.corpus import real_package
from support.fix import valid_wheel
from support.macos import objdump
from support.macos_edits import rpaths, wrong_pages

pytestmark = pytest.mark.real


def repair(wheel, folder):
    """Returns the result, and each edited file, whose hashes and tables it has checked."""
    result, edited = tfpkg.fix(wheel, folder / "out"), {}
    valid_wheel(Path(result.output))
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(result.output) as new:
        for change in result.repair.changes:
            before = Path(old.extract(change.path, folder / "old"))
            after = edited[before.name] = Path(new.extract(change.path, folder / "new"))
            assert wrong_pages(after) == [0]
            tables = (objdump(f, "-h", "--bind", "--exports-trie") for f in (before, after))
            assert len({text.partition("\n")[2] for text in tables}) == 1
    return result, edited


def test_deepmds_leaked_entries_become_relative(tmp_path):
    wheel = real_package("deepmd_kit-3.1.0-py37-none-macosx")
    unsafe = findings(tfpkg.audit(wheel), "rpath-unsafe")
    assert [Path(f.path).stem for f in unsafe] == ["libdeepmd", "libdeepmd_c", "libdeepmd_cc"]
    result, edited = repair(wheel, tmp_path)
    assert errors(result.audit) == []
    assert rpaths(edited["libdeepmd_c.dylib"]) == [
        *("@loader_path", "@loader_path/../../tensorflow", "@loader_path/../../torch/lib")
    ]
    assert tfpkg.fix(result.output, dry_run=True).repair.changes == ()


def test_metal_loses_its_dead_bazel_entry(tmp_path):
    _, edited = repair(real_package("tensorflow_metal-1.1.0"), tmp_path)
    assert rpaths(edited["libmetal_plugin.dylib"]) == []


def test_cbcbox_whose_openblas_was_seen_to_be_killed_is_signed_again(tmp_path):
    """The report is coin-or/python-mip#428 on GitHub. OpenBLAS needs the stripped libgfortran."""
    wheel = real_package("cbcbox-2.935")
    report = tfpkg.audit(wheel)
    stale = {Path(finding.path).name for finding in findings(report, "signature-invalid")}
    assert stale == {"libgcc_s.1.1.dylib", "libgfortran.5.dylib", "libquadmath.0.dylib"}
    verdicts = {Path(binary.path).name: binary.loads for binary in report.targets[0].binaries}
    assert verdicts["libopenblas.0.dylib"] is False
    result, edited = repair(wheel, tmp_path)
    assert (errors(result.audit), stale <= edited.keys()) == ([], True)


def test_a_trailing_slash_makes_no_duplicate_in_condas_libgfortran():
    [target] = tfpkg.audit(real_package("libgfortran5-15.2.0-hdae")).targets
    assert {"rpath-duplicate", "signature-invalid", "os-version"} <= set(target.checked)
    assert target.findings == ()
