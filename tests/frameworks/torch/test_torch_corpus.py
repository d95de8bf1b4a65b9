"""Real packages for PyTorch, against what the real loader said of them."""

from collections import defaultdict

import pytest

import tfpkg
from support.build import errors, findings
from support.corpus import real_package, table
from tfpkg.report import text

pytestmark = pytest.mark.real

ROWS = defaultdict(lambda: defaultdict(list))
for row in table("verdicts-torch.tsv"):
    ROWS[row["framework"]][row["package"]].append(row)

RULES = {"missing-library": "library-missing", "undefined-symbol": "symbol-undefined"}


def audit(target, *against, **options):
    return tfpkg.audit(real_package(target), [real_package(x) for x in against], **options)


@pytest.mark.parametrize("framework", ROWS)
def test_every_verdict_is_predicted(framework):
    packages = ROWS[framework]
    report = tfpkg.audit(map(real_package, packages), map(real_package, framework.split("+")))
    for target, rows in zip(report.targets, packages.values(), strict=True):
        loads = {binary.path: binary.loads for binary in target.binaries}
        for row in rows:
            raised = [finding for finding in errors(target) if finding.path == row["library"]]
            if row["outcome"] not in RULES:
                # Only image.so links libraries of packages that aren't given here.
                is_open = row["library"].endswith("/image.so") and loads[row["library"]] is None
                assert (loads[row["library"]] or is_open) and not raised, row
                continue
            [finding] = [finding for finding in raised if row["missing"] in finding.subjects]
            assert (finding.rule, loads[row["library"]]) == (RULES[row["outcome"]], False), row


def test_a_cpu_package_that_needs_cuda():
    report = audit("torchaudio-2.5.1-cpu", "pytorch-2.5.1", "libtorch-2.5.1")
    main = [finding for finding in errors(report) if finding.path.endswith("/libtorchaudio.so")]
    assert {finding.causes for finding in main} == {("accelerator-build",)}
    assert text.render(report).count("torchaudio 2.5.1 needs a CUDA build of PyTorch.") == 1
    [pin] = findings(audit("torchaudio-2.5.1-cpu"), "framework-pin")
    assert "needs a CUDA build of PyTorch" in pin.message
    assert len(findings(report, "module-misplaced")) == 3


@pytest.mark.parametrize("package", ["torchaudio-0.12.1", "torchtext-0.13.1", "torchvision-0.13.1"])
def test_packages_that_import_have_no_error(package):
    assert not errors(audit(package, "torch-1.12.1"))


def test_causes_with_one_root_are_told_once():
    report = audit("torchvision-0.16.1", "pytorch-2.10.0", "libtorch-2.10.0")
    causes = {cause for finding in errors(report) for cause in finding.causes}
    assert causes >= {"optional-type", "string-view", "signature-changed"}
    assert text.render(report).count("was built for another PyTorch") == 1


def test_kernels_of_nvidias_static_libraries_are_alternatives():
    """This release serves both GPUs, and links cuDNN's kernels for single architectures."""
    report = audit("torch-1.12.1", gpu=["6.1", "7.5"])
    assert not [f for f in report.findings if f.rule.startswith("gpu-")]
    assert findings(audit("torch-1.12.1", gpu="8.6"), "gpu-unsupported")


def test_both_back_ends_of_deepmd():
    against = ("tensorflow_cpu-2.19.1", "pytorch-2.5.1", "libtorch-2.5.1")
    report = audit("deepmd_kit-3.1.0-py37-none-manylinux", *against)
    loads = {b.path.rpartition("/")[2]: b.optional or b.loads for b in report.targets[0].binaries}
    assert (loads["libdeepmd_op.so"], loads["libdeepmd_op_pt.so"]) == (True, False)
    assert [name for name, verdict in loads.items() if verdict is False] == ["libdeepmd_op_pt.so"]
    # Only PyTorch's pin is told with PyTorch's mismatch.
    assert text.render(report).count("warning framework-pin") == 2


def test_gpu_code_of_an_op():
    report = audit("torchtext-0.13.1", "torch-1.12.1", gpu="7.5")
    assert findings(report, "gpu-no-kernels")
    [finding] = errors(audit("torchvision-0.13.1", "torch-1.12.1", gpu="2.0"))[:1]
    assert finding.rule == "gpu-unsupported" and "2.0 to TORCH_CUDA_ARCH_LIST" in finding.remedy
