"""Released wheels, and conda-forge itself."""

import re

import pytest

import tfpkg
from support.corpus import real_package, table
from support.sweep import lines

pytestmark = pytest.mark.real


def test_the_corpus_agrees_with_the_real_loader(scheduler, tmp_path, output):
    rows = table("verdicts.tsv")
    for name in {row[column] for row in rows for column in ("package", "tensorflow")}:
        (tmp_path / name).symlink_to(real_package(name))
    assert tfpkg.sweep(tmp_path, output, scheduler=scheduler).exit_status() == 1
    pairs = [line for line in lines(output) if line["framework"]]
    assert len(pairs) == 15
    for line in pairs:
        pair = line["package"], line["framework"]
        seen = [row for row in rows if (row["package"], row["tensorflow"]) == pair]
        failures = [row for row in seen if row["outcome"] != "loads" or row["later"]]
        assert seen and line["verdict"] == ("fails" if failures else "ok"), pair
        assert {row["cause"] for row in failures} - {""} <= set(line["causes"]), pair


def test_horovod_is_judged_on_the_builds_that_its_constraint_and_python_admit(output):
    report = tfpkg.sweep("conda-forge", output, match="horovod 0.28.1 cpu_mpi_mpich_hb1e96b0_3")
    found = lines(output)
    admitted = re.compile(r"(tensorflow-base)-2\.15\.0-cpu_py39|(pytorch)-2\.1\.\d-cpu_\w+_py39")
    builds = [admitted.match(line["framework"]) for line in found]
    assert all(builds)
    working = {b[1] or b[2] for b, r in zip(builds, found, strict=True) if r["verdict"] == "ok"}
    assert working == {"tensorflow-base", "pytorch"}
    assert report.plan.packages == 1
