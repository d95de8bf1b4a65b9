"""--load in a real PyTorch: sound libraries, crashes, clashes, and packages with two frameworks."""

import csv
from pathlib import Path

import pytest

import tfpkg
from support.build import SITE, make_conda, make_wheel
from support.corpus import real_package
from support.probe import by_name, extension, files_of, op_library
from support.torch_environments import conda_tensorflow_and_torch, conda_torch, op_compiler

pytestmark = pytest.mark.real

VERDICTS = Path(__file__).parents[1] / "support/verdicts-torch.tsv"
PREPARES = """
import os, torch
here = os.path.dirname(__file__)
torch.ops.load_library(f"{here}/lib/libbase.so")
torch.ops.load_library(f"{here}/_prepared.so")
from demo import _module
def on_demand():
    torch.ops.load_library(f"{here}/lib/liblazy.so")
    from demo import _lazy
import absent_dependency
"""
LOADS = "import os, torch\nfor n in {}: torch.ops.load_library(os.path.dirname(__file__) + n)"


@pytest.fixture(scope="module")
def torch():
    return conda_torch("2.10.0")


@pytest.fixture(scope="module")
def compile_op(torch, tmp_path_factory):
    return op_compiler(torch, tmp_path_factory.mktemp("registrar"))


@pytest.fixture(scope="module")
def report(torch, compile_op, tmp_path_factory):
    """One wheel with every kind of library, since each run has to import PyTorch."""
    folder = tmp_path_factory.mktemp("torch-ops")
    site = folder / "site"
    for path, on_load in {
        "demo/_good.so": 'op(library("good"), "answer")',
        "demo/_more.so": 'op(fragment("good"), "more")',
        "demo/_kernel.so": 'kernel("elsewhere", "defined")',
        "demo/_empty.so": 'library("empty")',
        "demo/_segfault.so": 'op(library("late"), "x"); *(volatile int*)0 = 1',
        "demo/_twice.so": 'void* l = library("twice"); op(l, "x"); op(l, "x")',
        "demo/_aten.so": 'op(library("aten"), "mine")',
        "demo/_left.so": 'op(library("shared"), "left")',
        "demo/_right.so": 'op(library("shared"), "right")',
        "choosy/_ops_cpu.so": 'op(library("choosy"), "x")',
        "choosy/_ops_cuda.so": 'void* l = library("choosy"); op(l, "x"); op(l, "gpu")',
        "greedy/_all_cpu.so": 'op(library("greedy"), "x")',
        "greedy/_all_cuda.so": 'op(library("greedy"), "x")',
    }.items():
        compile_op(site / path, on_load)
    base, lazy = (
        compile_op(site / f"demo/lib/lib{n}.so", f'op(library("{n}"), "x")', f"-Wl,-h,lib{n}.so")
        for n in ("base", "lazy")
    )
    compile_op(site / "demo/_prepared.so", 'op(library("prepared"), "x")', base)
    extension(site / "demo/_module.so", "", base)
    extension(site / "demo/_lazy.so", "", lazy)
    stub = "void* PyInit__stub(void) { return 0; }"
    compile_op(site / "demo/_stub.so", 'op(library("stub"), "x")', source=stub)
    files = files_of(site) | {
        "demo/__init__.py": PREPARES,
        "choosy/__init__.py": LOADS.format(["/_ops_cpu.so"]),
        "greedy/__init__.py": LOADS.format(["/_all_cpu.so", "/_all_cuda.so"]),
    }
    wheel = make_wheel(folder, files, requires=["torch==2.10.*"])
    return tfpkg.audit(wheel, load=True, python=torch)


def findings_on(report, name):
    return {f.rule: f for f in report.findings if Path(f.path).name == name}


@pytest.mark.parametrize(
    ("name", "ops", "kernels"),
    [
        ("_good.so", ("good::answer",), ("good::answer (CompositeImplicitAutograd)",)),
        ("_more.so", ("good::more",), ("good::more (CompositeImplicitAutograd)",)),
        ("_kernel.so", (), ("elsewhere::defined (CPU)",)),
        ("_stub.so", ("stub::x",), ("stub::x (CompositeImplicitAutograd)",)),
        ("_prepared.so", ("prepared::x",), ("prepared::x (CompositeImplicitAutograd)",)),
        ("_module.so", None, None),
        ("_lazy.so", None, None),
    ],
)
def test_sound_binaries_load_as_their_package_would_load_them(report, name, ops, kernels):
    binary = by_name(report)[name]
    assert (binary.loads, binary.observed, binary.ops, binary.kernels) == (True, True, ops, kernels)
    assert not findings_on(report, name)


def test_a_library_that_registers_nothing_is_only_doubted(report):
    finding = findings_on(report, "_empty.so")["load-failed"]
    assert (finding.severity, finding.causes) == ("warning", ("no-ops",))


def test_a_crash_is_not_put_down_to_the_release_without_evidence(report):
    finding = findings_on(report, "_segfault.so")["load-crashed"]
    assert finding.causes == ("load", "SIGSEGV")
    assert "may have a bug" in finding.details[0] and "PyTorch" in finding.remedy


@pytest.mark.parametrize(
    ("name", "cause", "subject"),
    [
        ("_twice.so", "same-library", "twice::x"),
        ("_aten.so", "torch", "aten"),
        ("_left.so", "other-library", "shared"),
        ("_right.so", "other-library", "shared"),
        ("_all_cpu.so", "other-library", "greedy::x"),
    ],
)
def test_a_repeated_name_is_told_with_pytorchs_cure(report, name, cause, subject):
    found = findings_on(report, name)
    duplicate = found["op-duplicate"]
    assert (duplicate.causes, duplicate.subjects) == ((cause,), (subject,))
    assert all("TORCH_LIBRARY_FRAGMENT" in finding.remedy for finding in found.values())


def test_two_builds_of_which_the_package_loads_one_are_no_fault(report):
    assert not findings_on(report, "_ops_cpu.so") | findings_on(report, "_ops_cuda.so")
    assert any("are builds of the same ops" in remark for remark in report.targets[0].remarks)


def test_released_libraries_that_find_every_symbol_and_crash_are_found(torch):
    with VERDICTS.open() as stream:
        rows = [r for r in csv.DictReader(stream, delimiter="\t") if r["outcome"] == "load-crash"]
    assert len(rows) == 2 and all("pytorch-2.10.0" in row["framework"] for row in rows)
    report = tfpkg.audit([real_package(row["package"]) for row in rows], load=True, python=torch)
    for row, target in zip(rows, report.targets, strict=True):
        [crash] = [finding for finding in target.findings if finding.rule == "load-crashed"]
        assert (crash.path, crash.causes) == (row["library"], ("load", "SIGSEGV", "other-release"))
        assert "Rebuild it against pytorch 2.10.0" in crash.remedy


@pytest.fixture(scope="module")
def two_back_ends(compile_op, tmp_path_factory):
    folder, both = tmp_path_factory.mktemp("two-back-ends"), conda_tensorflow_and_torch()
    site = folder / "root" / SITE
    op_library(site / "demo/_tf.so", both, 'op("Demo", accept);', f"-I{both}/include")
    compile_op(site / "demo/_pt.so", 'op(library("demo"), "x")')
    return make_conda(folder, files_of(folder / "root"), depends=["python"]), both


def test_each_library_is_loaded_in_its_own_framework(two_back_ends):
    package, both = two_back_ends
    report = tfpkg.audit(package, load=True, python=both)
    ops = {name: binary.ops for name, binary in by_name(report).items()}
    assert ops == {"_tf.so": ("Demo",), "_pt.so": ("demo::x",)}
    assert {"load-failed", "load-crashed", "op-duplicate"} <= set(report.targets[0].checked)


def test_a_framework_that_is_absent_is_a_skip(two_back_ends, torch):
    report = tfpkg.audit(two_back_ends[0], load=True, python=torch)
    [target] = report.targets
    assert {n: b.observed for n, b in by_name(report).items()} == {"_tf.so": False, "_pt.so": True}
    [reason] = [skip.reason for skip in target.skipped if skip.rule == "load-crashed"]
    assert reason.startswith("there is no TensorFlow to load 1 binary into")
    assert "load-crashed" not in target.checked
