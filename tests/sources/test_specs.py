from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from tfpkg.core.errors import InputError, TfpkgError, UsageError
from tfpkg.core.text import redact
from tfpkg.registry import REGISTRY
from tfpkg.sources.conda.condarc import load_conda_settings, settings_from
from tfpkg.sources.pypi.candidates import parse_candidates, releases
from tfpkg.sources.specs import CondaSpec, PipSpec, parse_input
from tfpkg.sources.system import choose_system

LINUX = choose_system((), platform="linux-64", registry=REGISTRY)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "kind", "pinned"),
    [
        ("tensorflow-cpu==2.15.0", PipSpec, True),
        ("tensorflow-cpu==2.15.*", PipSpec, False),
        ("tensorflow[and-cuda]>=2.15,<2.17", PipSpec, False),
        ("tensorflow-text", PipSpec, False),
        ("pip::horovod", PipSpec, False),
        ("https://example.invalid/op-1.0-py3-none-any.whl", PipSpec, True),
        ("conda-forge::tensorflow=2.19", CondaSpec, False),
        ("conda-forge::tensorflow=2.19.1", CondaSpec, True),
        ("conda-forge/label/dev::tensorflow", CondaSpec, False),
        ("./output::my-op", CondaSpec, False),
        ("https://example.invalid/channel::op>=1", CondaSpec, False),
        ("tensorflow=2.19", CondaSpec, False),
        ("tensorflow 2.19.* cpu*", CondaSpec, False),
        ("tensorflow-base==2.10.0=cpu_py310hc537a0e_0", CondaSpec, True),
    ],
)
def test_specs_are_told_apart(text, kind, pinned):
    spec = parse_input(text, REGISTRY)
    assert (type(spec), spec.pinned) == (kind, pinned)


@pytest.mark.parametrize(
    "text",
    [
        "op.whl",
        "op-1.0-*.tar.bz2",
        "op.conda",
        "lib.so.2",
        "dist/op",
        "a==1/b",
        "dist",
        "",
        "my op",
    ],
)
def test_a_mistyped_path_is_no_spec(text):
    with pytest.raises(InputError, match="no such file"):
        parse_input(text, REGISTRY)


def test_what_exists_is_a_path():
    Path("tensorflow==2.15.0").mkdir()
    assert parse_input("tensorflow==2.15.0", REGISTRY) == Path("tensorflow==2.15.0")


def test_a_channel_makes_specs_conda_specs():
    kinds = [
        type(parse_input(t, REGISTRY, prefer_conda=True))
        for t in ("op", "op==1", "op[x]", "pip::op")
    ]
    assert kinds == [CondaSpec, CondaSpec, PipSpec, PipSpec]


@pytest.mark.parametrize("url", ["https://u:hunter2@h.invalid/op.tar.gz", "op @ git+ssh://h/op"])
def test_a_url_of_sources_is_refused(url):
    with pytest.raises(UsageError, match="must lead to a wheel") as caught:
        parse_input(url, REGISTRY)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "narrowed"),
    [
        ("c::tf>=2,<3", "tf==2.1"),
        ("c::tf=2.*=cpu*", "tf==2.1 cpu*"),
        ("c::tf[build=a*]", "tf==2.1 a*"),
    ],
)
def test_narrowing_a_range_keeps_the_build(text, narrowed):
    assert parse_input(text, REGISTRY).at_version("2.1").text == narrowed


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hunter2@host/simple",
        "https://hunter2@host/simple",
        "https://me:a@b/hunter2@host/simple",
        "https://host/t/hunter2/channel",
        "https://host/conda/t/hunter2/channel",
        "https://host/op.whl?signature=hunter2",
    ],
)
def test_credentials_are_hidden(url):
    shown = redact(f"can't read {url} today")
    assert "hunter2" not in shown
    assert "host/" in shown
    assert shown.endswith(" today")


@pytest.mark.parametrize(
    ("platform", "subdir", "best_tag"),
    [
        ("linux-aarch64", "linux-aarch64", "manylinux_2_50_aarch64"),
        ("arm64", "linux-aarch64", "manylinux_2_50_aarch64"),
        ("manylinux2014_x86_64", "linux-64", "manylinux_2_17_x86_64"),
    ],
)
def test_platform_flag(platform, subdir, best_tag):
    system = choose_system((), platform=platform, registry=REGISTRY)
    assert (system.subdir, system.wheel_platforms[0]) == (subdir, best_tag)


@pytest.mark.parametrize("flags", [{"platform": "solaris"}, {"python_version": "three"}])
def test_bad_flags(flags):
    with pytest.raises(UsageError, match="takes a"):
        choose_system((), **flags, registry=REGISTRY)


def test_condarc_files_are_merged_with_the_nearest_first(tmp_path):
    (tmp_path / ".condarc").write_text("channels: [far, defaults]\nchannel_alias: http://a/x/")
    (tmp_path / ".mambarc").write_text("channels: [near]\ncustom_channels: {far: 'http://b'}")
    settings = load_conda_settings({"HOME": str(tmp_path), "CONDA_CHANNELS": "first"})
    urls = [url for name in settings.fallback_channels for url in settings.locate(name)]
    assert urls[:3] == ["http://a/x/first", "http://a/x/near", "http://b/far"]
    assert "defaults" not in settings.fallback_channels


@pytest.mark.parametrize(
    "text",
    [
        "channels: [https://me:hunter2@host",
        "since: 2020-13-45",
        "password: !!bool hunter2",
        r'password: "\U99999999"',
        pytest.param("[" * 1000, id="deep"),
    ],
)
def test_a_broken_condarc_is_not_quoted(tmp_path, text):
    (tmp_path / ".condarc").write_text(text)
    with pytest.raises(InputError, match=r"\.condarc is not valid YAML$"):
        load_conda_settings({"HOME": str(tmp_path)})


@given(st.text("tf1.=<>:/[]@;* -,\0", max_size=16), st.booleans())
def test_any_word_is_a_path_a_spec_or_an_error(text, prefer_conda):
    with suppress(TfpkgError):
        assert isinstance(
            parse_input(text, REGISTRY, prefer_conda=prefer_conda), Path | PipSpec | CondaSpec
        )


LINK_PARTS = ["/op-", "1.0", "-cp38", "-py3", "-none", "-abi3", "-any", ".whl", " ", "%", "-"]


@given(st.lists(st.sampled_from([*LINK_PARTS, "(requires-python:>", ")"])).map("".join))
def test_any_log_yields_offers_of_the_project(log):
    offers = parse_candidates("op", f"/op-2-py3-none-any.whl\n{log}")
    assert "2" in map(str, releases(offers, SpecifierSet(), LINUX))


KEYS = st.sampled_from(["channels", "custom_channels", "mirrored_channels", "ssl_verify", "a"])
VALUES = st.recursive(
    st.none() | st.booleans() | KEYS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)
)


@given(st.dictionaries(KEYS, VALUES))
def test_any_condarc_locates_channels(values):
    assert [type(url) for url in settings_from(values).locate("a")] == [str]
