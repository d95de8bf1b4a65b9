"""What wheel tags and conda's subdirs and bounds promise on macOS."""

import pytest

from tfpkg.ecosystems.conda.specs import parse_spec
from tfpkg.model.package import EcosystemName, Metadata
from tfpkg.platforms.macos.tags import declared_machines, oldest_macos


@pytest.mark.parametrize(
    ("platforms", "machines"),
    [
        ("macosx_12_0_arm64", ["arm64"]),
        ("macosx_10_9_universal2", ["arm64", "x86_64"]),
        ("macosx_10_9_intel macosx_10_9_x86_64", ["x86_64"]),
        ("osx-64", ["x86_64"]),
        ("osx-arm64", ["arm64"]),
        ("any noarch linux-64 manylinux2014_aarch64 win_arm64", []),
    ],
)
def test_the_processors_of_a_package(platforms, machines):
    assert declared_machines(Metadata(platforms=tuple(platforms.split()))) == machines


@pytest.mark.parametrize(
    ("platforms", "machine", "release"),
    [
        ("macosx_12_0_arm64", "arm64", (12, 0)),
        ("macosx_12_0_arm64", "x86_64", None),
        ("macosx_10_9_universal2", "x86_64", (10, 9)),
        ("macosx_10_9_universal2", "arm64", (11, 0)),
        ("macosx_10_15_x86_64 macosx_10_9_x86_64", "x86_64", (10, 9)),
        ("macosx_10_16_x86_64", "x86_64", (11, 0)),
    ],
)
def test_a_wheel_promises_its_oldest_tag(platforms, machine, release):
    promise = oldest_macos(Metadata(platforms=tuple(platforms.split())), machine)
    assert (promise and promise.release) == release


@pytest.mark.parametrize(
    ("specs", "release"),
    [
        (["__osx >=10.13"], (10, 13)),
        (["__osx >=11"], (11, 0)),
        (["__osx >=10.13", "__osx >=12.3,<16"], (12, 3)),
        (["__osx >=14|12.*"], (12, 0)),
        (["__osx <14"], None),
        (["__osx"], None),
        ([], None),
    ],
)
def test_a_conda_package_promises_what_all_its_bounds_admit(specs, release):
    metadata = Metadata(ecosystem=EcosystemName.CONDA, depends=tuple(map(parse_spec, specs)))
    promise = oldest_macos(metadata, "x86_64")
    assert (promise and promise.release) == release
