"""Packages are chosen for a Mac, and compared as dyld sees them."""

import json
import platform

import pytest

import tfpkg
from support.build import SITE, make_conda, make_wheel, run_tfpkg
from support.macos import compile_macho, make_fat, stub_library
from support.resolve import resolved, target_file
from support.several_systems import ARM, BOTH, DYLIB, INTEL, MacLibraries
from tfpkg.api.compat import compat
from tfpkg.api.inspect import inspect
from tfpkg.api.run import Run
from tfpkg.core.errors import TfpkgError, UsageError
from tfpkg.registry import REGISTRY
from tfpkg.sources.system import choose_system, virtual_packages

ANY = "py3-none-any"
BY_SYSTEM = [
    "on-arm; sys_platform == 'darwin' and platform_machine == 'arm64'",
    "on-intel; platform_system == 'Darwin' and platform_machine == 'x86_64'",
    "on-linux; sys_platform == 'linux'",
]


@pytest.fixture(scope="module")
def mac(tmp_path_factory):
    return MacLibraries(tmp_path_factory.mktemp("mac"))


@pytest.fixture
def make_op(tmp_path, mac):
    def make(*requires, tag=ARM):
        files = {"op/_ops.so": mac.op({ARM: "arm64", INTEL: "x86_64", BOTH: "fat"}[tag])}
        return make_wheel(tmp_path, files, name="op", requires=requires, tag=tag)

    return make


def system_of(*paths, platform=None):
    with Run() as run:
        return choose_system(list(map(run.target, paths)), None, platform, registry=REGISTRY)


@pytest.mark.parametrize(
    ("flag", "subdir", "accepted", "refused"),
    [
        ("osx-arm64", "osx-arm64", "macosx_15_0_arm64", "macosx_11_0_x86_64"),
        ("osx-64", "osx-64", "macosx_10_9_universal2", "macosx_11_0_arm64"),
        ("macosx_12_0_arm64", "osx-arm64", "macosx_10_9_universal2", "macosx_13_0_arm64"),
        ("macosx_10_14_x86_64", "osx-64", "macosx_10_9_intel", "macosx_10_15_x86_64"),
    ],
)
def test_the_flag_takes_subdirs_and_tags(flag, subdir, accepted, refused):
    system = system_of(platform=flag)
    assert system.subdir == subdir
    assert accepted in system.wheel_platforms and refused not in system.wheel_platforms
    assert {"__osx", "__unix", "__archspec"} == virtual_packages(system).keys()


@pytest.mark.parametrize("flag", ["win-64", "win_amd64", "Windows"])
def test_windows_is_said_to_be_out_of_scope(flag):
    with pytest.raises(UsageError, match="Windows, which is out of tfpkg's scope"):
        system_of(platform=flag)


def test_a_windows_wheel_is_not_resolved(tmp_path):
    wheel = make_wheel(tmp_path, {}, requires=["tensorflow"], tag="cp311-cp311-win_amd64")
    assert "out of tfpkg's scope" in tfpkg.audit(wheel, resolve=True).targets[0].error


def test_the_target_and_then_its_companions_tell_the_system(tmp_path, mac, make_op):
    intel = make_wheel(tmp_path, mac.tensorflow(arch="x86_64"), name="tensorflow", tag=INTEL)
    assert system_of(make_op()).subdir == "osx-arm64"
    assert system_of(mac.op("x86_64")).subdir == "osx-64"
    assert system_of(make_op(tag=BOTH)).subdir == "osx-arm64"
    assert system_of(make_op(tag=BOTH), intel).subdir == "osx-64"
    assert system_of(make_op(tag=BOTH), platform="x86_64").subdir == "osx-64"


@pytest.mark.parametrize(("machine", "subdir"), [("arm64", "osx-arm64"), ("x86_64", "osx-64")])
def test_on_a_mac_the_default_is_that_mac(monkeypatch, make_op, machine, subdir):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert system_of().subdir == system_of(make_op(tag=BOTH)).subdir == subdir
    assert system_of(platform="arm64").subdir == "osx-arm64"
    assert system_of(platform="linux-64").subdir == "linux-64"


def test_markers_are_those_of_the_wheels_name(tmp_path):
    """Apple's wheels for arm64 have said x86_64 inside."""
    wheel = make_wheel(tmp_path, {}, requires=BY_SYSTEM, tag=INTEL)
    assert [text.partition(";")[0] for text in inspect(wheel).depends] == ["on-intel"]
    renamed = wheel.rename(wheel.with_name(f"demo-1.0-{ARM}.whl"))
    assert [text.partition(";")[0] for text in inspect(renamed).depends] == ["on-arm"]


def test_an_empty_tensorflow_leads_to_the_one_with_the_files(registry, mac, libraries, make_op):
    only_here = "tensorflow-macos==2.15.0; platform_system == 'Darwin'"
    registry.wheel("tensorflow", "2.15.0", libraries.tensorflow())
    registry.wheel("tensorflow", "2.15.0", tag=ANY.replace("any", ARM[12:]), requires=[only_here])
    registry.wheel("tensorflow-macos", "2.15.0", mac.tensorflow(), tag=ARM)
    [target] = tfpkg.audit(make_op("tensorflow==2.15.0"), resolve=True).targets
    assert [binary.loads for binary in target.binaries] == [True]
    assert target_file("tensorflow==2.15.0", platform="osx-arm64").startswith("tensorflow_macos")
    assert not [name for name in registry.downloads if "linux" in name]


def test_a_pure_wheels_markers_are_the_systems(registry, mac, make_op):
    requires = ["tensorflow; sys_platform == 'darwin'", "tensorflow-cpu; sys_platform == 'linux'"]
    pure = registry.wheel("pure", "1", tag=ANY, requires=requires)
    registry.wheel("tensorflow", "2.16.0", mac.tensorflow(), tag=ARM)
    assert resolved(make_op(), against=[pure], resolve=True) == ["pure 1", "tensorflow 2.16.0"]


def test_the_systems_frameworks_are_sought_in_no_wheel(registry, tmp_path):
    metal = "/System/Library/Frameworks/Metal.framework/Metal"
    stub = stub_library(tmp_path / "Metal.tbd", metal, ["_MTLCopyAllDevices"])
    source = "void MTLCopyAllDevices(); void op(){MTLCopyAllDevices();}"
    files = {"op/_ops.so": compile_macho(tmp_path / "_ops.so", source, stub)}
    registry.wheel("other", "1", tag=ANY)
    assert resolved(make_wheel(tmp_path, files, requires=["other"], tag=ARM), resolve=True) == []


def test_a_plug_in_that_requires_no_tensorflow_is_told_to_name_one(make_op):
    [target] = tfpkg.audit(make_op(), resolve=True).targets
    assert any("pass --against tensorflow" in remark for remark in target.remarks)


def test_a_wheel_that_is_only_for_macos_says_so(registry, mac):
    registry.wheel("op", "1.0", {"op/_ops.so": mac.op()}, tag=ARM)
    with pytest.raises(TfpkgError, match="with --platform, it can be had for osx-arm64"):
        target_file("op==1.0", platform="linux-64")


def test_conda_solves_in_the_macs_subdir_for_its_oldest_macos(registry, tmp_path, mac):
    files, osx = mac.tensorflow(conda=True), {"subdir": "osx-arm64"}
    registry.conda("tensorflow", "2.18", files, depends=["__osx >=11.0"], **osx)
    registry.conda("tensorflow", "2.19", files, depends=["__osx >=14.0"], **osx)
    registry.conda("tensorflow", "2.20", files, depends=["__glibc"], **osx)
    registry.conda("metal", "1", {"a": ""}, **osx)
    conditional = ['metal[when="__osx"]', 'cuda[when="__linux"]']

    def op(*depends):
        files = {f"{SITE}/op/_ops.so": mac.op()}
        return make_conda(tmp_path, files, depends=[*depends, *conditional], **osx)

    assert resolved(op("tensorflow", "__osx >=12"), resolve=True) == ["metal 1", "tensorflow 2.18"]
    assert "tensorflow 2.19" in resolved(op("tensorflow >=2.19", "__osx >=12"), resolve=True)
    assert "cuda" not in " ".join(inspect(op("tensorflow")).depends)


def test_linux_and_macos_are_not_mixed(tmp_path, mac, libraries, make_op):
    linux = make_wheel(tmp_path, libraries.tensorflow(), name="tensorflow")
    fitting = make_wheel(tmp_path, mac.tensorflow(), name="tensorflow", tag=ARM)
    message = "op 1.0 is for macOS and tensorflow 1.0 is for Linux"
    assert message in tfpkg.audit(make_op(), linux).targets[0].error
    assert message in compat(make_op(), linux).columns[0].error
    assert tfpkg.audit(make_op(), [linux, fitting]).targets[0].binaries[0].loads
    [target] = tfpkg.audit(make_op(), resolve=True, platform="linux-64").targets
    assert "is for macOS, but --platform names x86_64 Linux" in target.error
    with pytest.raises(UsageError, match="OLD is built for x86_64 Linux and NEW for arm64 macOS"):
        tfpkg.diff(linux, fitting)


def test_compat_takes_a_range_for_the_targets_mac(registry, mac, make_op):
    registry.wheel("tensorflow", "2.14.0", mac.tensorflow("Old", "x86_64"), tag=INTEL)
    registry.wheel("tensorflow", "2.15.0", mac.tensorflow("New", "x86_64"), tag=INTEL)
    registry.wheel("tensorflow", "2.16.0", mac.tensorflow(), tag=ARM)
    report = compat(make_op(tag=INTEL), "tensorflow>=2")
    assert [(c.version, c.verdict) for c in report.columns] == [
        ("2.14.0", "fails"),
        ("2.15.0", "ok"),
    ]
    assert report.columns[0].cells["op/_ops.so"].subjects == ("_TF_New",)


def test_inspect_shows_each_slice(make_op):
    wheel = make_op(tag=BOTH)
    [binary] = json.loads(run_tfpkg("inspect", wheel, "--format=json").stdout)["binaries"]
    shared = {"install_name": "@rpath/_ops.so", "minos": "11.0", "sdk": "11.0"}
    assert binary["slices"] == [
        {"machine": "arm64", "signature": "ad-hoc", **shared},
        {"machine": "x86_64", "signature": "none", **shared},
    ]
    text = run_tfpkg("inspect", wheel).stdout
    assert "arm64: install name @rpath/_ops.so, minos 11.0, SDK 11.0, signed ad hoc" in text
    assert f"@rpath/{DYLIB} => not found" in text


def test_inspect_sees_a_stale_signature(tmp_path, mac):
    stale = tmp_path / "_ops.so"
    stale.write_bytes(mac.op().read_bytes().replace(b"@rpath/_ops.so", b"@rpath/_opz.so"))
    assert inspect(stale).binaries[0].slices[0].signature == "invalid"


def test_diff_names_what_breaks_on_a_mac(tmp_path, mac, make_op):
    old, new = (
        make_wheel(tmp_path / which, mac.tensorflow(which), name="tensorflow", tag=ARM)
        for which in ("New", "Old")
    )
    report = tfpkg.diff(old, new, make_op())
    assert (report.removed, report.added) == (("_TF_New",), ("_TF_Old",))
    assert [each.subjects for each in report.downstream[0].breaks] == [("_TF_New",)]


@pytest.mark.parametrize(("flag", "removed"), [("-needed_library", 1), ("-reexport_library", 0)])
def test_only_a_reexport_keeps_a_moved_symbol(tmp_path, flag, removed):
    old = compile_macho(tmp_path / "old/liba.dylib", "void stays(){} void moves(){}")
    inner = compile_macho(tmp_path / "new/libb.dylib", "void moves(){}")
    compile_macho(tmp_path / "new/liba.dylib", "void stays(){}", flag, inner)
    report = tfpkg.diff(old.parent, inner.parent)
    assert [(g.causes, g.symbols) for g in report.removals] == [(("moved",), ("_moves",))] * removed


def test_diff_sees_install_names_slices_and_the_oldest_macos(tmp_path):
    def build(folder, arch, source="void f(){}", **options):
        return compile_macho(tmp_path / folder / arch / "liba.dylib", source, arch=arch, **options)

    def fat(folder, intel):
        slices = build(folder, "arm64"), build(folder, "x86_64", intel)
        return make_fat(tmp_path / folder / "liba.dylib", *slices)

    old = fat("old", "void f(){} void sse(){}")
    thin = build("thin", "arm64", install_name="/opt/liba.dylib", minos="14.0")
    assert {(c.what, c.old, c.new) for c in tfpkg.diff(old, thin).changes} == {
        ("install-name", "@rpath/liba.dylib", "/opt/liba.dylib"),
        ("macos", "12.0", "14.0"),
        ("machines", "arm64, x86_64", "arm64"),
    }
    new = fat("new", "void f(){}")
    assert "--platform chooses x86_64 macOS" in tfpkg.diff(old, new).remarks[0]
    assert tfpkg.diff(old, new, platform="osx-64").removed == ("_sse",)
