import json

import pytest

from support.build import SITE, make_conda, make_wheel, run_tfpkg
from support.resolve import TAG
from tfpkg.api.compat import compat
from tfpkg.auditing.compat import Cell, Column, CompatReport
from tfpkg.core.errors import TfpkgError
from tfpkg.report.compat import render_markdown, render_text


@pytest.fixture
def make_op(tmp_path, libraries):
    files = {"op/_any.so": libraries.any_op, "op/_new.so": libraries.new_op}
    files["op/libhelper.so"] = libraries.helper  # It doesn't use TensorFlow, and gets no row.
    return lambda *requires: make_wheel(tmp_path, files, name="op", requires=requires, tag=TAG)


@pytest.fixture
def old_and_new(tmp_path, libraries):
    return [
        make_wheel(tmp_path, libraries.tensorflow(library), name="tensorflow", version=version)
        for version, library in (("2.14.0", libraries.old), ("2.15.1", libraries.new))
    ]


def test_the_text_table(make_op, old_and_new):
    result = run_tfpkg("compat", make_op("tensorflow>=2.14"), "--against", *old_and_new)
    assert result.returncode == 1
    assert result.stdout.splitlines()[:-1] == [
        "op 1.0",
        "",
        "         tensorflow  tensorflow",
        "op/      2.14.0      2.15.1",
        "-------  ----------  ----------",
        "_any.so  ok          ok",
        "_new.so  absent      ok",
        "",
        "Supported pin: tensorflow>=2.15,<2.16",
        "Declared pin:  tensorflow>=2.14",
        "The declared pin admits what fails: tensorflow 2.14.0",
    ]
    assert "doesn't prove" in result.stdout.splitlines()[-1]


def test_json_and_a_pin_that_holds(make_op, old_and_new):
    against = [f"--against={path}" for path in old_and_new]
    result = run_tfpkg("compat", make_op("tensorflow==2.15.*"), *against, "--format=json")
    assert result.returncode == 0
    old, new = json.loads(result.stdout)["columns"]
    failing = {"path": "op/_new.so", "loads": False, "causes": ["absent"], "subjects": ["TF_New"]}
    assert (old["binaries"][1], old["declared"]) == (failing, False)
    assert (new["verdict"], new["declared"]) == ("ok", True)


def test_markdown(make_op, old_and_new):
    lines = render_markdown(compat(make_op(), old_and_new)).splitlines()
    assert lines[2] == "| library | tensorflow 2.14.0 | tensorflow 2.15.1 |"
    assert lines[5] == r"| op/\_new.so | absent | ok |"


def test_a_bad_column_spares_the_others(make_op, old_and_new, tmp_path):
    (tmp_path / "junk.whl").write_text("junk")
    report = compat(make_op(), [tmp_path / "junk.whl", make_wheel(tmp_path, {}), old_and_new[1]])
    assert [bool(column.error) for column in report.columns] == [True, True, False]
    assert report.exit_status() == 2
    assert "holds no TensorFlow" in render_text(report)


def test_a_missing_dependency_is_unknown_and_supports_no_pin(tmp_path, libraries, old_and_new):
    op = make_wheel(tmp_path, {"op/_helped.so": libraries.helped_op}, requires=["helper"])
    report = compat(op, old_and_new[1])
    assert (report.supported_pins, report.exit_status()) == ((), 1)
    assert "pass --resolve" in render_text(report)


def test_a_target_without_ops_is_refused(tmp_path, old_and_new):
    with pytest.raises(TfpkgError, match="holds no library"):
        compat(make_wheel(tmp_path, {}), old_and_new)
    with pytest.raises(TfpkgError, match="takes a package of ops first"):
        compat(old_and_new[0], old_and_new)


VERSIONS = ("2.8.0", "2.9.0", "2.9.2", "2.10.0", "2.11.0rc1", "2.12.0")


def test_a_pip_range_becomes_the_newest_of_each_minor(registry, libraries, make_op):
    for version in VERSIONS:
        tag = "cp38-cp38-manylinux2014_x86_64" if version == "2.10.0" else TAG
        registry.wheel("tensorflow-cpu", version, libraries.tensorflow(), tag=tag)
    report = compat(make_op(), "tensorflow-cpu>=2.9,<2.12")
    assert [column.version for column in report.columns] == ["2.9.2", "2.10.0"]


def test_a_conda_range_becomes_the_newest_of_each_minor(registry, libraries, tmp_path):
    for version in VERSIONS:
        registry.conda("tensorflow", version, libraries.tensorflow(conda=True))
    op = make_conda(tmp_path, {f"{SITE}/op/_any.so": libraries.any_op})
    report = compat(op, "conda-forge::tensorflow>=2.9,<2.12")
    assert [column.version for column in report.columns] == ["2.9.2", "2.10.0"]
    assert report.supported_pins == ("tensorflow>=2.9,<2.11",)


@pytest.mark.parametrize(
    ("good", "bad", "pin"),
    [
        (["2.9.1", "2.10.0"], ["2.11.0"], ">=2.9,<2.11"),
        (["2.9.1", "2.12.0"], ["2.10.0"], ">=2.9,<2.13,!=2.10.*,!=2.11.*"),
        (["2.9.1", "2.10.0"], ["2.9.0"], ">=2.10,<2.11"),
        (["1.15.5", "2.1.0"], [], ">=2.1,<2.2"),
        ([], ["2.1.0"], None),
    ],
)
def test_the_pin_admits_only_what_was_seen_to_link(good, bad, pin):
    cells = {True: Cell(loads=True), False: Cell(loads=False, causes=("absent",))}
    columns = tuple(
        Column(given=v, name="tf", version=v, cells={"a": cells[v in good]}) for v in good + bad
    )
    report = CompatReport(
        path="op", name="", version="", libraries=("a",), columns=columns, declared_pins=()
    )
    assert report.supported_pins == ((f"tf{pin}",) if pin else ())
