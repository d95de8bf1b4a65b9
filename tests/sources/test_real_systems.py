"""Real releases for macOS and of PyTorch, resolved on the index and channels of this machine."""

import pytest

import tfpkg
from support.corpus import real_package

pytestmark = pytest.mark.real


def test_deepmd_has_both_back_ends_judged_for_a_mac():
    options = {"platform": "osx-arm64", "python_version": "3.11", "extras": "cpu,torch"}
    [target] = tfpkg.audit("deepmd-kit==3.1.0", **options).targets
    assert {"tensorflow 2.19.0", "torch 2.7.1"} <= set(target.against)
    ops = {b.path.rpartition("/")[2]: b.loads for b in target.binaries if b.role == "op-library"}
    assert ops == {"libdeepmd_op.so": True, "libop_grads.so": True, "libdeepmd_op_pt.so": True}


def test_resolving_decides_a_conda_torchvision_that_loads():
    against = [real_package("libtorch-2.5.1"), real_package("pytorch-2.5.1")]
    [target] = tfpkg.audit(real_package("torchvision-0.20.1-cpu"), against, resolve=True).targets
    assert {binary.loads for binary in target.binaries} == {True}
