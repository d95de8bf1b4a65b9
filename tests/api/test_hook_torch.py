"""`tfpkg hook` for a package of PyTorch ops, and for one with ops for both frameworks."""

import shutil

import pytest

from support import fake_tensorflow, fake_torch
from support.build import SITE, errors

WANTS = "namespace c10 { void warn(int); } void use() { c10::warn(1); }"


def install(build, name, files, **record):
    places = [build.prefix / SITE / path for path in files]
    for place, content in zip(places, files.values(), strict=True):
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_text(content) if isinstance(content, str) else shutil.copy(content, place)
    if name:
        build.record(name, *places, **record)


@pytest.fixture
def ops(build, tmp_path):
    """The files of a package with both back ends, beside a prefix that has only PyTorch."""
    install(build, "pytorch", fake_torch.torch_files(tmp_path / "torch"))
    return {
        "demo/_pt.so": fake_torch.torch_op(tmp_path / "pt", fake_torch.REGISTERS),
        "demo/_tf.so": fake_tensorflow.op_library(tmp_path / "tf"),
    }


def test_a_build_judges_each_op_against_its_own_framework(build, ops, tmp_path):
    install(build, "tensorflow", fake_tensorflow.framework_files(tmp_path / "tensorflow"))
    install(build, None, ops)
    [target] = build.run("BUILD").report.targets
    assert [binary.loads for binary in target.binaries] == [True, True] and not target.findings

    install(build, None, {"demo/_pt.so": fake_torch.torch_op(tmp_path / "bad", WANTS)})
    [error] = errors(build.run("BUILD").report)
    assert (error.rule, error.path) == ("symbol-undefined", f"{SITE}/demo/_pt.so")
    assert "TensorFlow" not in error.message + error.remedy


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        (["demo/_pt.so"], "no Python with PyTorch; add python to"),
        (["demo/_pt.so", "demo/_tf.so"], "add tensorflow and python to"),
    ],
)
def test_a_test_says_what_it_lacks_to_load_the_ops(build, ops, files, advice):
    install(build, "demo", {path: ops[path] for path in files}, depends=["pytorch 1.0.*"])
    [target] = build.run("TEST").report.targets
    [reason] = [skip.reason for skip in target.skipped if skip.rule == "load-failed"]
    assert advice in reason
