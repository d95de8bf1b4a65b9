"""Sweeps of packages for macOS, and of packages with two frameworks."""

import json

import pytest

from support.build import SITE, compile_library, make_wheel
from support.resolve import FRAMEWORK, TAG, publish
from support.several_systems import ARM, BOTH, INTEL, MacLibraries, TorchLibraries
from support.sweep import lines
from tfpkg.core.errors import UsageError


@pytest.fixture(scope="module")
def mac(tmp_path_factory):
    return MacLibraries(tmp_path_factory.mktemp("mac"))


@pytest.fixture(scope="module")
def torch(tmp_path_factory):
    return TorchLibraries(tmp_path_factory.mktemp("torch"))


def by_pair(output):
    def short(name):
        return name and "-".join(name.split("-")[:2])

    return {(short(r["package"]), short(r["framework"])): r["verdict"] for r in lines(output)}


def test_a_wheelhouse_pairs_wheels_of_one_system(tmp_path, libraries, mac, sweep, output):
    house = tmp_path / "house"
    make_wheel(house, libraries.tensorflow(), name="tensorflow", version="1", tag=TAG)
    make_wheel(house, mac.tensorflow(), name="tensorflow", version="2", tag=ARM)
    make_wheel(house, mac.tensorflow("Old", "x86_64"), name="tensorflow", version="3", tag=INTEL)
    make_wheel(house, {"op/_ops.so": libraries.new_op}, name="linux", tag=TAG)
    make_wheel(house, {"op/_ops.so": mac.op("fat")}, name="fat", tag=BOTH)
    sweep(house)
    assert by_pair(output) == {
        ("linux-1.0", "tensorflow-1"): "ok",
        ("fat-1.0", "tensorflow-2"): "ok",
        ("fat-1.0", "tensorflow-3"): "fails",
    }


def test_a_build_with_megabytes_of_exports_reaches_the_workers(tmp_path, libraries, sweep):
    names = (f"TF_{number}_{'x' * 5000}" for number in range(1000))
    source = "".join(f"int {name};" for name in names) + "void TF_New(){}"
    large = compile_library(tmp_path / FRAMEWORK, source, f"-Wl,-soname,{FRAMEWORK}")
    make_wheel(tmp_path / "house", libraries.tensorflow(large), name="tensorflow")
    make_wheel(tmp_path / "house", {"op/_ops.so": libraries.new_op})
    assert sweep(tmp_path / "house").verdicts["ok"] == 1


def test_a_macs_subdir_gets_its_patch(tmp_path, mac, sweep, output):
    channel, osx = tmp_path / "channel", {"subdir": "osx-arm64"}
    for version, which in (("2.18.0", "New"), ("2.19.0", "Old")):
        files = mac.tensorflow(which, conda=True)
        publish(channel, "tensorflow", version, files, depends=["__osx >=13"], **osx)
    files = {f"{SITE}/op/_ops.so": mac.op()}
    publish(channel, "op", "1", files, depends=["tensorflow", "__osx >=11"], **osx)
    assert sweep(channel, platform="osx-arm64").verdicts["fails"] == 1
    patches = json.loads((output / "osx-arm64/patch_instructions.json").read_text())
    assert patches["packages.conda"]["op-1-0.conda"]["depends"][0] == "tensorflow <2.19.0a0"


def test_each_pair_judges_one_frameworks_libraries(tmp_path, libraries, torch, sweep, output):
    house = tmp_path / "house"
    make_wheel(house, libraries.tensorflow(), name="tensorflow", version="2.19")
    both = {"op/_tf.so": libraries.new_op, "op/_pt.so": torch.op}
    make_wheel(house, both, name="both", requires=["tensorflow>=2.19", "torch"])
    make_wheel(house, {"op/_pt.so": torch.op}, name="undeclared")
    for _ in range(2):
        sweep(house)
        assert by_pair(output) == {
            ("both-1.0", "tensorflow-2.19"): "ok",
            ("both-1.0", None): "unknown",
            ("undeclared-1.0", None): "unknown",
        }
    make_wheel(house, torch.old, name="torch", version="2.6")
    make_wheel(house, torch.new, name="torch", version="2.7")
    sweep(house)
    assert by_pair(output) == {
        ("both-1.0", "tensorflow-2.19"): "ok",
        **{(name, "torch-2.6"): "fails" for name in ("both-1.0", "undeclared-1.0")},
        **{(name, "torch-2.7"): "ok" for name in ("both-1.0", "undeclared-1.0")},
    }
    assert sweep(house).plan.pairs == 0
    sweep(house, frameworks="tensorflow")
    assert by_pair(output) == {("both-1.0", "tensorflow-2.19"): "ok"}
    with pytest.raises(UsageError, match="takes tensorflow or torch"):
        sweep(house, frameworks="jax")


def test_a_channel_is_swept_without_the_cuda_that_only_torch_needs(server, torch, sweep, output):
    large = {"depends": ["cuda-version"], "size": 10**9}
    server.conda("cuda-version", "12")
    server.conda("cuda-cudart", "12", {"lib/libcudart.so.12": torch.cudart}, **large)
    for version, files, more in (("2.6", torch.old, []), ("2.7", torch.cuda, ["cuda-cudart"])):
        python, cxx = torch.for_conda(files)
        server.conda("libtorch", version, cxx, depends=more)
        server.conda("pytorch", version, python, depends=[f"libtorch {version}.*"])
    server.conda("op", "1", {f"{SITE}/op/_pt.so": torch.op}, depends=["pytorch"])
    assert sweep("conda-forge").patched == ("op-1-0.conda",)
    assert by_pair(output) == {("op-1", "pytorch-2.6"): "fails", ("op-1", "pytorch-2.7"): "ok"}
    assert "new: pytorch >=2.7" in (output / "patch.yaml").read_text()
    assert "cuda-cudart-12-0.conda" not in server.downloads
