"""--load on released packages, against what was recorded of the real loader."""

import json
from pathlib import Path

import pytest

import tfpkg
from support.build import errors, findings, run_tfpkg
from support.corpus import real_package, table
from support.environments import tensorflow_cpu_2_15
from support.probe import snapshot, tensorflow_1_15_on_python_3_6

pytestmark = pytest.mark.real


def verdicts(package, tensorflow):
    rows = table("verdicts.tsv")
    return [
        r for r in rows if r["package"] == package.name and r["tensorflow"].startswith(tensorflow)
    ]


def expected(rows):
    return {
        row["library"]: (row["outcome"] == "loads", tuple(filter(None, row["ops"].split(","))))
        for row in rows
    }


def observed(report):
    return {b.path: (b.loads, b.ops) for b in report.targets[0].binaries if b.ops is not None}


def test_two_of_eight_addons_libraries_load_and_the_others_get_the_static_diagnosis():
    wheel = real_package("tensorflow_addons-0.23.0")
    python = tensorflow_cpu_2_15() / "bin/python"
    result = run_tfpkg("audit", wheel, "--load", "--python", python, "--format", "json")
    [target] = json.loads(result.stdout)["targets"]
    seen = {
        b["path"]: (b["loads"], tuple(b["ops"])) for b in target["binaries"] if b["ops"] is not None
    }
    assert seen == expected(verdicts(wheel, "tensorflow_cpu-2.15.0"))
    failing = [path for path, (loads, _) in seen.items() if not loads]
    assert (result.returncode, len(seen), len(failing)) == (1, 8, 6)
    told = {
        (f["rule"], f["path"], *f["causes"]) for f in target["findings"] if f["severity"] == "error"
    }
    rules = ("symbol-undefined", "load-failed")
    assert told == {(rule, path, "cuda-stub") for rule in rules for path in failing}


def test_all_23_text_libraries_load_and_the_environment_is_unchanged():
    wheel, environment = real_package("tensorflow_text-2.15.0"), tensorflow_cpu_2_15()
    before = snapshot(environment)
    report = tfpkg.audit([wheel], load=True, python=environment / "bin/python")
    assert observed(report) == expected(verdicts(wheel, "tensorflow_cpu-2.15.0"))
    assert len(observed(report)) == 23
    assert not errors(report)
    binaries = {Path(binary.path).name: binary for binary in report.targets[0].binaries}
    assert all(binary.loads and binary.observed for binary in binaries.values())
    assert "MaxSpanningTree (CPU, T=float32)" in binaries["_mst_ops.so"].kernels
    assert snapshot(environment) == before


def test_text_from_gcc_4_crashes_in_shape_inference_on_python_3_6():
    wheel, environment = real_package("tensorflow_text-0.1.0"), tensorflow_1_15_on_python_3_6()
    rows = verdicts(wheel, "tensorflow-1.15.5")
    before = snapshot(environment)
    report = tfpkg.audit([wheel], load=True, python=environment / "bin/python3.6")
    assert observed(report) == expected(rows)
    crashed = findings(report, "load-crashed")
    assert len(crashed) == 5
    assert {finding.path: ",".join(finding.subjects) for finding in crashed} == {
        row["library"]: row["ops"] for row in rows if row["later"] == "shape-crash"
    }
    for finding in crashed:
        assert "shape inference" in finding.message and "died of SIG" in finding.message
        assert "compiler-abi" in "".join(finding.details)
    assert snapshot(environment) == before


def test_a_spec_is_loaded_into_the_tensorflow_of_the_given_python():
    python = tensorflow_cpu_2_15() / "bin/python"
    report = tfpkg.audit("tensorflow-text==2.15.0", load=True, python=python)
    assert report.targets[0].framework.startswith("tensorflow-cpu 2.15.0")
    assert [loads for loads, _ in observed(report).values()] == [True] * 23


def test_a_dependency_that_is_not_downloaded_stays_the_installed_one():
    wheel, framework = real_package("tensorflow_text-2.15.0"), real_package("tensorflow_cpu-2.15.0")
    python = tensorflow_cpu_2_15() / "bin/python"
    report = tfpkg.audit(wheel, framework, resolve=True, load=True, python=python)
    assert [loads for loads, _ in observed(report).values()] == [True] * 23
