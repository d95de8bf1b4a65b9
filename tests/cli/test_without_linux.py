"""The command in a Python that lacks what macOS lacks. It must say what it says on Linux."""

import json
import os
import subprocess
import sys

import pytest

from support import fake_macos_tensorflow as macos
from support import fake_tensorflow as linux
from support.build import make_conda, run_tfpkg
from support.jars import make_jar
from support.macos import make_macos_wheel
from support.on_a_mac import ON_A_MAC

WANTS = "namespace tensorflow { void Trace(int); } void use() { tensorflow::Trace(1); }"
IMPORT_ALL = """
import importlib, os, pkgutil, sys, tfpkg
assert sys.platform == "darwin" and not hasattr(os, "O_TMPFILE")
assert not os.path.exists("/proc/self")
for module in pkgutil.walk_packages(tfpkg.__path__, "tfpkg."):
    if not module.name.endswith("__main__") and ".sweeping." not in module.name:
        importlib.import_module(module.name)
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """For each platform, an op that lacks a symbol and has a bad RPATH, and its TensorFlow."""
    folder = tmp_path_factory.mktemp("without-linux")
    op = macos.op_library(folder / "op/_ops.so", is_sound=False, rpaths=["/tmp/build"])
    framework = macos.framework_files(folder / "site")
    elf = linux.op_library(folder / "elf", WANTS, "-Wl,-rpath,/tmp/build")
    linux_framework = linux.tensorflow_wheel(folder / "linux")
    return {
        "macos": (
            make_macos_wheel(folder, {"demo/_ops.so": op}),
            make_macos_wheel(folder, framework, name="tensorflow", version="2.15.0"),
        ),
        "linux": (make_conda(folder, {"lib/_ops.so": elf}), linux_framework),
        "jar": (make_jar(folder / "ops.jar", {"linux-x86_64/_ops.so": elf}), linux_framework),
    }


@pytest.fixture
def on_a_mac(tmp_path):
    """A Mac's temporary folder lies behind a link."""
    (tmp_path / "private").mkdir()
    (tmp_path / "tmp").symlink_to("private")
    return ON_A_MAC | {"TMPDIR": str(tmp_path / "tmp"), "TFPKG_CACHE_DIR": str(tmp_path / "cache")}


def test_every_module_can_be_imported():
    subprocess.run([sys.executable, "-c", IMPORT_ALL], env=os.environ | ON_A_MAC, check=True)


@pytest.mark.parametrize("kind", ["macos", "linux"])
@pytest.mark.parametrize("verb", ["audit", "inspect", "diff"])
def test_a_report_is_the_same_as_on_linux(packages, on_a_mac, kind, verb):
    op, framework = packages[kind]
    arguments = {
        "audit": [op, "--against", framework],
        "inspect": [op],
        "diff": [framework, framework, "--downstream", op],
    }[verb]
    here, there = (run_tfpkg(verb, *arguments, env=env) for env in ({}, on_a_mac))
    assert (there.returncode, there.stdout, there.stderr) == (here.returncode, here.stdout, "")
    assert verb != "audit" or "tensorflow::Trace(int)" in there.stdout


@pytest.mark.parametrize("kind", ["macos", "linux"])
def test_a_repair_is_the_same_as_on_linux(packages, on_a_mac, kind, tmp_path):
    op, _ = packages[kind]
    for folder, env in {"here": {}, "there": on_a_mac}.items():
        done = run_tfpkg("fix", op, "-o", tmp_path / folder, env=env)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
    here, there = ((tmp_path / folder / op.name).read_bytes() for folder in ("here", "there"))
    assert here == there != op.read_bytes()


@pytest.mark.parametrize(
    ("kind", "is_mac", "reason"),
    [
        ("linux", True, "only when it runs on Linux"),
        ("macos", True, "can't load macOS binaries"),
        ("macos", False, "can't load macOS binaries"),
        ("jar", False, "loaded by a JVM"),
    ],
)
def test_load_is_skipped_with_a_reason(packages, on_a_mac, kind, is_mac, reason):
    op, framework = packages[kind]
    arguments = [op, "--against", framework, "--load", "--format=json"]
    done = run_tfpkg("audit", *arguments, env=on_a_mac if is_mac else {})
    [target] = json.loads(done.stdout)["targets"]
    skipped = {skip["rule"] for skip in target["skipped"] if reason in skip["reason"]}
    assert skipped == {"load-failed", "load-crashed", "op-duplicate"}
    assert "symbol-undefined" in {finding["rule"] for finding in target["findings"]}
