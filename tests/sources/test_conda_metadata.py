"""What a channel says of a package: patches, conditions, extras and virtual packages."""

import hashlib

import pytest

import tfpkg
from support.build import compile_library, errors, findings, make_conda
from support.resolve import publish, resolved
from tfpkg.api.run import Run
from tfpkg.core.errors import InputError, UsageError
from tfpkg.platforms.linux.platform import Linux
from tfpkg.sources.specs import conda_spec
from tfpkg.sources.system import System, virtual_packages

OLD_GLIBC, NEW_GLIBC = "__glibc >=2.17,<3.0.a0", "__glibc >=2.28,<3.0.a0"


@pytest.fixture(scope="module")
def needs_glibc_2_25(tmp_path_factory):
    source = "#include <sys/random.h>\nlong fill(void *p){return getrandom(p, 1, 0);}"
    return {"lib/libfill.so": compile_library(tmp_path_factory.mktemp("c") / "libfill.so", source)}


@pytest.fixture(scope="module")
def needs_helper(tmp_path_factory, libraries):
    path = tmp_path_factory.mktemp("c") / "libuser.so"
    source = "void helper(); void use(){helper();}"
    return {"lib/libuser.so": compile_library(path, source, libraries.helper, "-Wl,-rpath,$ORIGIN")}


def rules(report):
    return [finding.rule for finding in errors(report)]


@pytest.mark.parametrize(
    ("own", "patched", "expected"),
    [(OLD_GLIBC, NEW_GLIBC, []), (NEW_GLIBC, OLD_GLIBC, ["symbol-version"])],
)
def test_the_channels_bound_is_the_one_judged(registry, needs_glibc_2_25, own, patched, expected):
    path = registry.conda("op", "1", needs_glibc_2_25, depends=[own], patched=[patched])
    assert rules(tfpkg.audit("conda-forge::op")) == expected
    assert rules(tfpkg.audit(path, resolve=True)) == expected
    assert rules(tfpkg.audit(path, channels=[registry.root / "conda-forge"])) == expected
    registry.server.requests.clear()
    assert rules(tfpkg.audit(path)) == ([] if expected else ["symbol-version"])
    assert registry.server.requests == []


@pytest.mark.parametrize(("patched", "causes"), [("2.19.*", []), (">=2.18", [("too-wide",)])])
def test_the_channels_pin_is_the_one_judged(registry, libraries, tmp_path, patched, causes):
    call = "_ZN10tensorflow8OpKernelD2Ev"
    source = f"void {call}(); void op(){{{call}();}}"
    files = {"lib/op.so": compile_library(tmp_path / "op.so", source, libraries.new)}
    registry.conda("op", "1", files, depends=["tensorflow"], patched=[f"tensorflow {patched}"])
    assert [f.causes for f in findings(tfpkg.audit("conda-forge::op"), "framework-pin")] == causes


def test_a_rebuilt_file_does_not_get_the_published_ones_patch(registry, needs_glibc_2_25, tmp_path):
    registry.conda("op", "1", depends=[OLD_GLIBC], patched=[NEW_GLIBC])
    rebuilt = make_conda(tmp_path, needs_glibc_2_25, name="op", version="1", depends=[OLD_GLIBC])
    assert rules(tfpkg.audit(rebuilt, resolve=True)) == ["symbol-version"]


def test_a_file_is_recognised_by_md5_where_there_is_no_other_hash(registry, needs_glibc_2_25):
    path = registry.conda("op", "1", needs_glibc_2_25, depends=[OLD_GLIBC], patched=[NEW_GLIBC])
    sha256, md5 = (hashlib.new(name, path.read_bytes()).hexdigest() for name in ("sha256", "md5"))
    index = path.with_name("repodata.json")
    index.write_text(index.read_text().replace(f'"sha256": "{sha256}"', f'"md5": "{md5}"'))
    assert rules(tfpkg.audit(path, resolve=True)) == []


def test_companions_are_patched_too(registry, tmp_path):
    registry.conda("kept", "1")
    path = registry.conda("lib", "1", depends=["dropped"], patched=["kept"])
    op = make_conda(tmp_path, {})
    for companion in (path, "conda-forge::lib"):
        with Run(against=[companion], resolve=True) as run:
            [lib] = (p for p in run.beside(run.target(op)) if p.metadata.name == "lib")
        assert [dependency.name for dependency in lib.metadata.depends] == ["kept"]


def test_an_unreadable_channel_is_said_and_the_file_is_still_judged(registry, tmp_path):
    [target] = tfpkg.audit(make_conda(tmp_path, {}), channels=["typo"]).targets
    assert target.error is None
    assert any("patches weren't looked up" in remark for remark in target.remarks)


@pytest.mark.parametrize(("when", "expected"), [("__win", ["library-missing"]), ("__unix", [])])
def test_only_a_dependency_for_linux_may_supply_a_library(tmp_path, needs_helper, when, expected):
    op = make_conda(tmp_path, needs_helper, depends=[f'holder[when="{when}"]'])
    assert rules(tfpkg.audit(op)) == expected


@pytest.mark.parametrize(
    ("when", "expected"), [("blas>=2", []), ("blas<2", ["library-missing"]), ("__cuda", [])]
)
def test_the_solver_decides_other_conditions(registry, libraries, needs_helper, when, expected):
    registry.conda("blas", "2")
    registry.conda("holder", "1", {"lib/libhelper.so": libraries.helper})
    registry.conda("op", "1", needs_helper, depends=["blas", f'holder[when="{when}"]'])
    report = tfpkg.audit("conda-forge::op")
    assert rules(report) == expected
    assert [binary.loads for binary in report.targets[0].binaries] == [not expected]


def test_a_condition_on_a_file_in_hand_is_not_taken_for_false(registry, needs_helper, tmp_path):
    registry.conda("holder", "1")
    op = make_conda(tmp_path, needs_helper, depends=['holder[when="blas>=2"]'])
    blas = make_conda(tmp_path, {}, name="blas", version="2")
    [target] = tfpkg.audit(op, blas, resolve=True).targets
    assert [binary.loads for binary in target.binaries] == [None]
    assert rules(tfpkg.audit(op, resolve=True)) == ["library-missing"]


def test_extras_are_brought_only_when_asked_for(registry):
    registry.conda("lib", "2")
    registry.conda("cudnn", "1")
    extras = {"gpu_12": ["cudnn"], "old": ["lib <2"]}
    path = registry.conda("op", "1", patched=["lib"], extra_depends=extras)
    assert resolved(path, extras=["gpu_12"]) == ["cudnn 1", "lib 2"]
    assert resolved("op[extras=[gpu_12,unknown]]", channels=["conda-forge"]) == ["cudnn 1", "lib 2"]
    assert "cudnn 1" not in resolved(path, resolve=True)
    with pytest.raises(UsageError, match="no extra 'gpu-12'; it has gpu_12, old"):
        resolved(path, extras=["gpu-12"])


def test_the_extra_of_a_dependency_supplies_a_library(registry, libraries, needs_helper, tmp_path):
    registry.conda("holder", "1", {"lib/libhelper.so": libraries.helper})
    registry.conda("middle", "1", extra_depends={"more": ["holder"]})
    for spec, missing in (("middle[extras=[more]]", 0), ("middle", 1)):
        report = tfpkg.audit(make_conda(tmp_path, needs_helper, depends=[spec]), resolve=True)
        assert len(findings(report, "library-missing")) == missing


def test_a_release_of_a_range_keeps_its_extras():
    assert conda_spec("op>=1[extras=gpu]").at_version("2").extras == ("gpu",)


@pytest.mark.parametrize(
    ("pin", "audited"),
    [
        ('base[version="==1.0",build="0"]', "base 1.0"),
        ("base[version=1.0,build_number=0,when=__unix]", "base 1.0"),
        ('base[version="1.0.*",build="0"]', "base 1.0"),
        ('base[version=">=1.0"]', "meta 1.0"),
        ('base[version="==1.0",when="__win"]', "meta 1.0"),
    ],
)
def test_a_metapackage_may_pin_its_part_in_brackets(registry, tmp_path, libraries, pin, audited):
    publish(tmp_path / "local", "base", "1.0", {"lib/libhelper.so": libraries.helper})
    publish(tmp_path / "local", "meta", "1.0", depends=[pin])
    with Run() as run:
        assert run.target(f"{tmp_path}/local::meta").label == audited


@pytest.fixture
def kernels(registry):
    for version, bound in (("1", ">=7.0,<8"), ("2", ">=8.0,<9"), ("3", ">=9.0")):
        registry.conda("kernels", version, depends=["__cuda", f"__cuda_arch {bound}"])


@pytest.mark.parametrize(
    ("depends", "gpu", "chosen"),
    [
        (["kernels"], [], "kernels 3"),
        (["kernels <3"], [], "kernels 2"),
        (["kernels", "__cuda_arch >=7.5"], [], "kernels 1"),
        (["kernels"], ["9.0", "8.6"], "kernels 2"),
    ],
)
def test_cuda_arch_is_the_lowest_gpu_or_what_solves(kernels, tmp_path, depends, gpu, chosen):
    report = tfpkg.audit(make_conda(tmp_path, {}, depends=depends), resolve=True, gpu=gpu)
    assert report.targets[0].against == (chosen,)


def test_a_gpu_that_conda_would_refuse_does_not_solve(kernels, tmp_path, monkeypatch):
    op = make_conda(tmp_path, {}, depends=["kernels"])
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA_ARCH", "7.5")
    assert resolved(op, resolve=True) == ["kernels 1"]
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA_ARCH", "6.1")
    with pytest.raises(InputError, match="__cuda_arch"):
        resolved(op, resolve=True)


@pytest.mark.parametrize(
    ("cuda", "variable", "expected"),
    [("12", "9.0a", ("9.0", "0")), ("12", "x", ("8.6", "0")), ("12", "", None), ("", "9.0", None)],
)
def test_the_variable_of_cuda_arch(monkeypatch, cuda, variable, expected):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", cuda)
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA_ARCH", variable)
    assert (
        virtual_packages(System(platform=Linux(), machine="x86_64", cuda_arch="8.6")).get(
            "__cuda_arch"
        )
        == expected
    )
