"""Released packages for macOS. TFPKG_ALL_PAIRS=1 takes the whole table, and not a sample."""

import os
from collections import defaultdict

import pytest

import tfpkg
from support.build import errors, findings
from support.corpus import real_package, table

pytestmark = pytest.mark.real

PAIRS = defaultdict(list)
for row in table("verdicts-macos.tsv"):
    PAIRS[row["package"], row["tensorflow"]].append(row)
SAMPLE = ("tensorflow-2.20.0", "tensorflow_macos-2.10.0")
CHOSEN = [p for p in PAIRS if os.environ.get("TFPKG_ALL_PAIRS") or p[1].startswith(SAMPLE)]
RULES = {
    "undefined-symbol": "symbol-undefined",
    "missing-library": "library-missing",
    "wrong-machine": "library-missing",
}


def audit(target, *against):
    [report] = tfpkg.audit(real_package(target), list(map(real_package, against))).targets
    return report


# The cache is a worker's own, so each TensorFlow has one test that reads it once.
@pytest.mark.parametrize("tensorflow", sorted({tensorflow for _, tensorflow in CHOSEN}))
def test_the_verdicts_are_predicted(tensorflow):
    assert not errors(audit(tensorflow))
    for package in (package for package, other in CHOSEN if other == tensorflow):
        report = audit(package, tensorflow)
        for row in PAIRS[package, tensorflow]:
            [binary] = [each for each in report.binaries if each.path.endswith(row["library"])]
            assert binary.loads is (row["outcome"] == "loads"), row
            if not binary.loads:
                found = [
                    f for f in findings(report, RULES[row["outcome"]]) if f.path == binary.path
                ]
                names = {name for f in found for name in (*f.subjects, *f.causes)}
                assert (row["missing"] or "wrong-machine") in names, row


def test_a_framework_that_delocate_bundled_is_a_duplicate():
    report = audit("tensorflow_addons-0.23.0-cp311-cp311-macosx")
    assert {(f.rule, f.causes) for f in errors(report)} == {("framework-duplicate", ("bundled",))}
    assert "delocate-wheel" in errors(report)[0].remedy
    assert not report.framework, "the copy isn't a TensorFlow of the wheel's own version"
    assert ("excludes",) not in [f.causes for f in findings(report, "framework-pin")]


def test_an_op_that_reexports_the_framework_is_no_copy_of_it():
    assert not errors(audit("tensorflow_text-2.19.0-cp311-cp311-macosx"))


def test_condas_libraries_load_together_and_are_unknown_apart():
    openblas = "libopenblas-0.3.30-openmp_ha158390"
    assert {binary.loads for binary in audit("libcxx-22.1.0-h55c6f16").binaries} == {True}
    alone = audit("numpy-2.4.2-py311had1e860")
    beside = audit("numpy-2.4.2-py311had1e860", "libcxx-22.1.0-h55c6f16", openblas)
    assert not errors(alone) and not errors(beside) and not errors(audit(openblas))
    assert [b.loads for b in alone.binaries].count(None) > [b.loads for b in beside.binaries].count(
        None
    )
