"""Each framework is resolved and compared by itself, and CUDA is fetched only where it counts."""

import os

import pytest

import tfpkg
from support.build import SITE, errors, make_conda, make_wheel
from support.fake_torch import CUDA_RUNTIME
from support.resolve import TAG, resolved
from support.several_systems import TorchLibraries
from tfpkg.api.compat import compat
from tfpkg.report.compat import render_text


@pytest.fixture(scope="module")
def torch(tmp_path_factory):
    return TorchLibraries(tmp_path_factory.mktemp("torch"))


@pytest.fixture
def make_both(tmp_path, libraries, torch):
    files = {"op/_tf.so": libraries.new_op, "op/_pt.so": torch.op}
    return lambda *requires: make_wheel(tmp_path, files, name="op", requires=requires, tag=TAG)


@pytest.fixture
def conda_torch(registry, torch):
    def publish(version, files, build="cpu_0", depends=()):
        python, cxx = torch.for_conda(files)
        constrains = [f"pytorch {version} {build}"]
        library = registry.conda(
            "libtorch", version, cxx, build=build, depends=depends, constrains=constrains
        )
        pins = [f"libtorch {version}.*", *depends]
        return registry.conda("pytorch", version, python, build=build, depends=pins), library

    return publish


def loads(report):
    return {os.path.basename(b.path): b.loads for b in report.targets[0].binaries}


def test_both_back_ends_are_resolved_from_extras(registry, libraries, torch, make_both):
    registry.wheel("tensorflow", "2.19.0", libraries.tensorflow())
    registry.wheel("torch", "2.7.0", torch.old)
    op = make_both("tensorflow; extra == 'tf'", "torch; extra == 'torch'")
    assert loads(tfpkg.audit(op, extras="tf,torch")) == {"_tf.so": True, "_pt.so": False}
    report = tfpkg.audit(op, extras="tf")
    assert loads(report) == {"_tf.so": True, "_pt.so": None}
    assert "it asks for PyTorch only in an extra; pass --extra torch" in report.targets[0].remarks


def test_a_spec_is_resolved_already(registry, libraries, torch):
    registry.wheel("tensorflow", "2.19.0", libraries.tensorflow())
    files = {"op/_tf.so": libraries.new_op, "op/_pt.so": torch.op}
    registry.wheel("op", "1.0", files, requires=["tensorflow", "unpublished"])
    reasons = [skip.reason for skip in tfpkg.audit("op==1.0").targets[0].skipped]
    assert any("needs PyTorch" in reason for reason in reasons)
    assert not any("--resolve" in reason for reason in reasons)


def test_one_framework_does_not_stand_in_for_the_other(registry, libraries, torch, make_both):
    given = registry.wheel("tensorflow-cpu", "2.19.0", libraries.tensorflow())
    registry.wheel("torch", "2.7.0", torch.new)
    beside = resolved(make_both("tensorflow", "torch"), against=[given], resolve=True)
    assert beside == ["tensorflow-cpu 2.19.0", "torch 2.7.0"]


def test_lowest_holds_each_conda_framework_down(registry, tmp_path, libraries, torch, conda_torch):
    for version in ("2.1", "2.2"):
        registry.conda("tensorflow", version, libraries.tensorflow(conda=True))
        conda_torch(version, torch.new)
    op = make_conda(tmp_path, {f"{SITE}/op/_pt.so": torch.op}, depends=["tensorflow", "pytorch"])
    assert resolved(op, resolve="lowest") == ["libtorch 2.1", "pytorch 2.1", "tensorflow 2.1"]


@pytest.mark.parametrize(("op", "more"), [("op", []), ("cuda_op", ["nvidia_cuda_runtime_cu12"])])
def test_only_the_cuda_wheels_that_the_op_needs_are_fetched(registry, tmp_path, torch, op, more):
    requires = ["nvidia-cuda-runtime-cu12", "nvidia-cudnn-cu12", "triton"]
    registry.wheel("torch", "2.7.0", torch.cuda, requires=requires)
    registry.wheel(requires[0], "12", {f"{CUDA_RUNTIME}/libcudart.so.12": torch.cudart})
    registry.wheel(requires[1], "9", {"nvidia/cudnn/lib/libcudnn.so.9": torch.cudnn})
    registry.wheel(requires[2], "3")
    wheel = make_wheel(tmp_path, {"op/_pt.so": getattr(torch, op)}, requires=["torch"], tag=TAG)
    report = tfpkg.audit(wheel, resolve=True)
    assert (loads(report), errors(report)) == ({"_pt.so": True}, [])
    assert [name.partition("-")[0] for name in registry.downloads] == ["torch", *more]


def test_one_library_is_picked_from_a_toolkits_extras(registry, tmp_path, torch):
    """The op's renamed copy of the runtime keeps its soname, and so seems to be the library."""
    parts = [f"nvidia-{name}; extra == 'all'" for name in ("cuda-runtime", "cublas")]
    registry.wheel("torch", "2.14.0", torch.cuda, requires=["cuda-toolkit[all]", "triton"])
    registry.wheel("cuda-toolkit", "13", requires=parts, tag="py3-none-any")
    registry.wheel("nvidia-cuda-runtime", "13", {f"{CUDA_RUNTIME}/libcudart.so.12": torch.cudart})
    files = {"op/_pt.so": torch.cuda_op, "op.libs/libcudart.1a2b.so.12": torch.cudart}
    report = tfpkg.audit(make_wheel(tmp_path, files, requires=["torch"], tag=TAG), resolve=True)
    assert loads(report)["_pt.so"]
    assert report.targets[0].against == (
        "torch 2.14.0",
        "cuda-toolkit 13",
        "nvidia-cuda-runtime 13",
    )
    assert not report.targets[0].remarks


@pytest.mark.parametrize(("op", "more"), [("op", []), ("cuda_op", ["cuda-cudart 12"])])
def test_only_the_large_cuda_packages_that_the_op_needs_are_fetched(
    registry, tmp_path, torch, conda_torch, op, more
):
    large = {"depends": ["cuda-version"], "size": 10**9}
    registry.conda("cuda-version", "12")
    registry.conda("cuda-cudart", "12", {"lib/libcudart.so.12": torch.cudart}, **large)
    registry.conda("cudnn", "9", {"lib/libcudnn.so.9": torch.cudnn}, **large)
    conda_torch("2.7.0", torch.cuda, "cuda_0", ["__cuda", "cuda-cudart", "cudnn"])
    files = {f"{SITE}/op/_pt.so": getattr(torch, op)}
    package = make_conda(tmp_path, files, depends=["pytorch * cuda*", "cudnn"])
    assert loads(tfpkg.audit(package, resolve=True)) == {"_pt.so": True}
    read = set(resolved(package, resolve=True)) - {"cuda-version 12"}
    assert read == {"libtorch 2.7.0", "pytorch 2.7.0", *more}


def test_either_half_of_condas_pytorch_brings_the_other(tmp_path, torch, conda_torch):
    halves = conda_torch("2.5.1", torch.new)
    conda_torch("2.7.0", torch.old)
    files = {f"{SITE}/op/_bindings.so": torch.bindings}
    package = make_conda(tmp_path, files, depends=["pytorch >=2.7", "libtorch >=2.7"])
    for half in halves:
        beside = resolved(package, against=[half], resolve=True)
        assert beside == ["libtorch 2.5.1", "pytorch 2.5.1"]


def test_a_column_judges_its_own_frameworks_libraries(tmp_path, libraries, torch, make_both):
    tensorflow = make_wheel(tmp_path, libraries.tensorflow(), name="tensorflow", version="2.19.0")
    old = make_wheel(tmp_path, torch.old, name="torch", version="2.6.0")
    new = make_wheel(tmp_path, torch.new, name="torch", version="2.7.0")
    op = make_both("tensorflow>=2.19", "torch>=2.7")
    report = compat(op, [tensorflow, old, new])
    assert render_text(report).splitlines()[5:-1] == [
        "_pt.so  n/a         absent  ok",
        "_tf.so  ok          n/a     n/a",
        "",
        "Supported pin: tensorflow>=2.19,<2.20 | torch>=2.7,<2.8",
        "Declared pin:  tensorflow>=2.19 | torch>=2.7",
    ]
    assert (report.exit_status(), compat(op, [tensorflow, old]).exit_status()) == (0, 1)
    alone = compat(op, new)
    assert alone.libraries == ("op/_pt.so",)
    assert alone.remarks == ("no column is a TensorFlow, so _tf.so went unjudged",)


def test_a_column_of_an_unused_framework_is_no_pass(tmp_path, libraries, torch):
    tensorflow = make_wheel(tmp_path, libraries.tensorflow(), name="tensorflow")
    report = compat(make_wheel(tmp_path, {"op/_pt.so": torch.op}), tensorflow)
    assert "no library of demo 1.0 uses that" in report.columns[0].error
    assert report.exit_status() == 2


def test_a_cpu_op_is_not_tried_on_cuda_builds(registry, tmp_path, torch, conda_torch):
    for version, files in (("2.6.0", torch.old), ("2.7.0", torch.new)):
        conda_torch(version, files)
        conda_torch(version, torch.cuda, "cuda_0", ["__cuda"])
    package = make_conda(tmp_path, {f"{SITE}/op/_pt.so": torch.op}, depends=["pytorch"])
    report = compat(package, "conda-forge::pytorch")
    assert [(c.build, c.verdict) for c in report.columns] == [("cpu_0", "fails"), ("cpu_0", "ok")]
    assert report.supported_pins == ("pytorch>=2.7,<2.8",)
    assert "TensorFlow" not in render_text(report)
    assert not [name for name in registry.downloads if "cuda" in name]


def test_a_patch_bounds_each_framework(registry, tmp_path, libraries, torch, conda_torch):
    registry.conda("tensorflow", "2.18.0", libraries.tensorflow(conda=True))
    registry.conda("tensorflow", "2.19.0", libraries.tensorflow(libraries.old, conda=True))
    conda_torch("2.6.0", torch.old)
    conda_torch("2.7.0", torch.new)
    files = {f"{SITE}/op/_pt.so": torch.op, f"{SITE}/op/_tf.so": libraries.new_op}
    package = make_conda(tmp_path, files, depends=["pytorch", "tensorflow"])
    ranges = ["conda-forge::tensorflow", "conda-forge::pytorch"]
    patch = compat(package, ranges, patch=True).patch
    assert [change.new for change in patch.changes] == ["pytorch >=2.7", "tensorflow <2.19.0a0"]
    partial = compat(package, [ranges[0], f"{ranges[1]}<2.7"], patch=True).patch
    assert [change.new for change in partial.changes] == ["tensorflow <2.19.0a0"]
    assert partial.unmended == "on PyTorch, no pair works, so it needs a rebuild"


def test_diff_heeds_only_the_pin_on_its_own_framework(tmp_path, torch, make_both):
    old = make_wheel(tmp_path, torch.new, name="torch", version="2.6.0")
    new = make_wheel(tmp_path, torch.old, name="torch", version="2.7.0")
    [downstream] = tfpkg.diff(old, new, make_both("tensorflow>=2.19", "torch")).downstream
    assert [each.library for each in downstream.breaks] == ["op/_pt.so"]
    [downstream] = tfpkg.diff(old, new, make_both("torch<2.7")).downstream
    assert downstream.effect == "not-admitted"


def test_diff_of_libtorch_takes_only_its_users_from_a_channel(
    registry, libraries, torch, conda_torch
):
    _, old = conda_torch("2.6.0", torch.new)
    _, new = conda_torch("2.7.0", torch.old)
    registry.conda("pt-op", "1", {f"{SITE}/op/_pt.so": torch.bindings}, depends=["pytorch"])
    registry.conda("tf-op", "1", {f"{SITE}/op/_tf.so": libraries.new_op}, depends=["tensorflow"])
    report = tfpkg.diff(old, new, "conda-forge", resolve=True)
    assert [(d.package, d.effect) for d in report.downstream] == [("pt-op-1-0.conda", "breaks")]
