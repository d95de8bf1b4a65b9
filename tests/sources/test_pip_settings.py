"""Which release pip's settings and an index's Requires-Python lead to."""

import pytest
from packaging.specifiers import SpecifierSet

from support.build import make_wheel
from support.resolve import resolved, target_file
from tfpkg.core.errors import InputError
from tfpkg.platforms.linux.platform import Linux
from tfpkg.sources.pypi.candidates import parse_candidates, releases
from tfpkg.sources.pypi.pip import allows_prereleases
from tfpkg.sources.system import System

ANY = "py3-none-any"


def chosen(log, specifier="", **system):
    candidates = parse_candidates("op", log)
    found = releases(
        candidates, SpecifierSet(specifier), System(platform=Linux(), machine="x86_64", **system)
    )
    return {str(version): python for version, python in found.items()}


def test_a_prerelease_is_taken_if_no_final_release_fits_the_platform(registry, monkeypatch):
    final = registry.wheel("op", "1.0", tag="py3-none-manylinux2014_aarch64")
    early = registry.wheel("op", "2.0rc1", tag="py3-none-manylinux2014_x86_64")
    registry.wheel("op", "2.0rc1", tag="py3-none-manylinux2014_aarch64")
    assert target_file("op>=1", platform="x86_64") == early.name
    assert target_file("op>=1", platform="aarch64") == final.name
    monkeypatch.setenv("PIP_ONLY_FINAL", ":all:")
    assert target_file("op==1.0", platform="aarch64") == final.name
    with pytest.raises(InputError, match=r"only pre-releases .* only-final"):
        target_file("op>=1", platform="x86_64")


def test_a_cached_final_release_does_not_hide_an_allowed_prerelease(
    registry, tmp_path, monkeypatch
):
    final, early = (registry.wheel("op", version, tag=ANY) for version in ("1.0", "2.0rc1"))
    (tmp_path / "pip.conf").write_text("[global]\nall-releases = other,op\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert target_file("op==1.0") == final.name
    assert target_file("op>=1") == early.name


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, None),
        ({"pre": "0"}, None),
        ({"pre": "True"}, True),
        ({"only-final": "other"}, None),
        ({"only-final": ":all:", "all-releases": "My_Op"}, True),
        ({"all-releases": "my-op", "only-final": ":all:"}, False),
        ({"only-final": ":all:,:none:"}, None),
    ],
)
def test_what_pips_settings_say_of_prereleases(settings, expected):
    assert allows_prereleases("my-op", settings) is expected


def test_the_targets_python_gets_a_prerelease_before_another_pythons_final_release():
    log = "/op-1-cp38-cp38-linux_x86_64.whl\n/op-2rc1-cp312-cp312-linux_x86_64.whl"
    assert chosen(log, python="3.12") == {"1": "3.8.99", "2rc1": "3.12.99"}
    assert chosen(log, python="3.8") == chosen(log) == {"1": "3.8.99"}


def test_a_release_that_was_uploaded_too_late_is_passed_over():
    log = f"Found link /op-1-{ANY}.whl\nSkipping link: tags: /op-2-cp38-cp38-linux_x86_64.whl\n"
    assert list(chosen(log)) == ["1", "2"]
    log += f"Skipping link: Upload time 2026-02-01 not prior to 2026-01-01: /op-2-{ANY}.whl"
    assert list(chosen(log)) == ["1"]


def test_requires_python_may_have_a_patch_number(registry):
    old = registry.wheel("op", "1.0", tag=ANY, attributes='data-requires-python="&lt;=3.11.2"')
    new = registry.wheel("op", "2.0", tag=ANY, attributes='data-requires-python="&gt;=3.11.4"')
    registry.wheel("op", "3.0", tag=ANY, attributes='data-requires-python="&gt;=3.12"')
    assert target_file("op>=1", python_version="3.11") == new.name
    assert target_file("op<2", python_version="3.11") == old.name
    with pytest.raises(InputError, match=r"no wheel of op>=1"):
        target_file("op>=1", python_version="3.11.3")


def test_markers_are_judged_for_a_late_patch_release(registry, tmp_path, libraries):
    registry.wheel("tensorflow", "2.15.0", libraries.tensorflow())
    pins = ["tensorflow>=2; python_full_version>='3.11.4'"]
    pins += ["tensorflow<2; python_full_version<'3.11.4'"]
    assert resolved(make_wheel(tmp_path, {}, requires=pins), resolve=True) == ["tensorflow 2.15.0"]
