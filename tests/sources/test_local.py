"""Finding the packages of a build, and which of them go together."""

import json
import os
import sysconfig
import venv
import zipfile

import pytest

import tfpkg
from support.build import compile_library, make_conda, make_wheel, run_tfpkg
from support.fake_tensorflow import op_wheel, tensorflow_wheel
from tfpkg.containers.archives import unpack
from tfpkg.core.errors import InputError
from tfpkg.ecosystems.conda.specs import parse_spec
from tfpkg.model.package import EcosystemName, Metadata, Package
from tfpkg.sources.local import siblings, survey


def built_packages(folder):
    contents = survey(folder)
    return contents.archives if contents and contents.archives and not contents.is_package else None


def touch(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()


def output(name, version="1.0", build="0", *, depends=(), subdir="linux-64", python=None):
    metadata = Metadata(
        ecosystem=EcosystemName.CONDA,
        name=name,
        version=version,
        build=build,
        depends=tuple(map(parse_spec, depends)),
        platforms=(subdir,),
        python=python,
    )
    return Package(source=name, container="conda", metadata=metadata, files={})


def test_it_finds_what_was_built_and_not_the_builders_leftovers(tmp_path):
    built = ["linux-64/a-1-0.conda", "linux-aarch64/a-1-0.tar.bz2", "noarch/b-1-0.conda"]
    leftovers = ["broken/c-1-0.conda", "src_cache/d-1-0.tar.bz2", "bld/x/e-1-0.conda"]
    touch(tmp_path, *built, *leftovers, "noarch/repodata.json.bz2", "source-1.0.tar.bz2")
    assert built_packages(tmp_path) == [tmp_path / path for path in built]


def test_a_wheelhouse_counts(tmp_path):
    wheel = make_wheel(tmp_path, {"demo.py": ""})
    assert built_packages(tmp_path) == [wheel]


@pytest.mark.parametrize(
    "mark", ["info/index.json", "conda-meta/history", "libx.so.1", "a-1.dist-info/RECORD"]
)
def test_an_unpacked_package_is_no_output_folder(tmp_path, mark):
    touch(tmp_path, mark, "vendored-1-py3-none-any.whl")
    assert built_packages(tmp_path) is None


@pytest.mark.parametrize("paths", [[], ["noarch/repodata.json"], ["broken/a-1-0.conda"]])
def test_finding_no_package_is_a_failure(tmp_path, paths):
    touch(tmp_path, *paths)
    with pytest.raises(InputError, match="holds no package"):
        built_packages(tmp_path)


def test_siblings_are_the_declared_ones_and_theirs():
    op, lib = output("op", depends=["lib >=1"]), output("lib", depends=["base", "op"])
    base, stranger = output("base", subdir="noarch"), output("stranger")
    assert siblings(op, [stranger, base, lib, op]) == (lib, base)


@pytest.mark.parametrize(
    ("spec", "chosen"),
    [("lib", 1), ("lib >=2", 3), ("lib 1.0 cuda*", 2), ("lib ==1.0 cpu_h1_0", 0), ("lib 9", None)],
)
def test_one_variant_is_chosen_by_the_pin(spec, chosen):
    variants = [
        output("lib", "1.0", "cpu_h1_0"),
        output("lib", "1.0", "cpu_h1_1"),
        output("lib", "1.0", "cuda_h2_1"),
        output("lib", "2.0", "cpu_h1_1"),
    ]
    op = output("op", "1.0", "cpu_h3_1", depends=[spec])
    assert siblings(op, variants) == (() if chosen is None else (variants[chosen],))


def test_other_platforms_and_pythons_stay_out():
    op = output("op", depends=["lib"], python="3.11")
    others = [output("lib", python="3.12"), output("lib", subdir="linux-aarch64")]
    assert siblings(op, others) == ()


@pytest.mark.parametrize(("depends", "loads"), [(["dep"], True), ([], False)])
def test_audit_takes_the_folder_and_links_each_output_beside_its_siblings(tmp_path, depends, loads):
    dep = compile_library(tmp_path / "libdep.so", "int dep;", "-Wl,-soname,libdep.so")
    source = "extern int dep; int use(void) { return dep; }"
    user = compile_library(tmp_path / "libuser.so", source, dep, "-Wl,-rpath,$ORIGIN")
    folder = tmp_path / "output/linux-64"
    make_conda(folder, {"lib/libdep.so": dep}, name="dep")
    make_conda(folder, {"lib/libuser.so": user}, name="user", depends=depends)
    done = run_tfpkg("audit", folder.parent, "--format", "json")
    targets = json.loads(done.stdout)["targets"]
    assert [target["binaries"][0]["loads"] for target in targets] == [True, loads]
    assert done.returncode == (0 if loads else 1)


def test_artifacts_are_found_at_any_depth(tmp_path):
    built = ["conda/linux-64/a-1-0.conda", "wheels-linux/dist/a-1-py3-none-any.whl"]
    others = ["conda/broken/b-1-0.conda", ".git/c-1-0.conda", "sdist/a-1.tar.gz"]
    touch(tmp_path, *built, *others)
    (tmp_path / "wheels-linux/loop").symlink_to(tmp_path)
    assert built_packages(tmp_path) == [tmp_path / path for path in built]


def outcomes(folder):
    targets = tfpkg.audit(folder).targets
    return {os.path.relpath(target.path, folder): target.error is None for target in targets}


def test_a_truncated_artifact_is_an_error_and_the_others_are_audited(tmp_path):
    good = make_wheel(tmp_path / "good", {"demo.py": ""})
    assert tfpkg.audit(tmp_path).exit_status(strict=True) == 0
    for path in ("bad/a-1-py3-none-any.whl", "bad/linux-64/a-1-0.conda", "cut.zip"):
        touch(tmp_path, path)
        (tmp_path / path).write_bytes(good.read_bytes()[:50])
    for name, member in (("packed.zip", good.name), ("logs.zip", "log.txt")):
        with zipfile.ZipFile(tmp_path / name, "w") as bundle:
            bundle.write(good, member)
    assert outcomes(tmp_path) == {
        "bad/a-1-py3-none-any.whl": False,
        "bad/linux-64/a-1-0.conda": False,
        "cut.zip": False,
        f"packed.zip!/{good.name}": True,
        f"good/{good.name}": True,
    }


def test_a_folder_of_libraries_is_audited_along_with_an_archive_in_it(tmp_path):
    compile_library(tmp_path / "demo/a.so", "")
    wheel = make_wheel(tmp_path / "demo/vendor", {"x.py": ""})
    assert outcomes(tmp_path) == {".": True, f"demo/vendor/{wheel.name}": True}
    assert built_packages(tmp_path) is None


def test_a_projects_folder_stands_for_its_environments(tmp_path):
    touch(tmp_path, "pyproject.toml", ".pixi/envs/default/conda-meta/history")
    venv.create(tmp_path / ".venv", symlinks=True)
    site = tmp_path / f".venv/lib/python{sysconfig.get_python_version()}/site-packages"
    for wheel in (tensorflow_wheel(tmp_path / ".tmp"), op_wheel(tmp_path / ".tmp")):
        unpack(wheel, site)
    compile_library(tmp_path / "build/loose.so", "")
    report = tfpkg.audit(tmp_path)
    pixi, environment = report.targets
    assert pixi.path == str(tmp_path / ".pixi/envs/default")
    assert environment == tfpkg.audit(tmp_path / ".venv").targets[0]
    assert [binary.loads for binary in environment.binaries] == [True] * 3
    assert "build/loose.so" in pixi.remarks[0]
    assert built_packages(tmp_path) is None


def test_a_target_that_does_not_solve_spares_the_others(registry, tmp_path):
    registry.conda("dep", "1.0")
    for name, needs in (("a", "dep >=2"), ("b", "dep")):
        make_conda(tmp_path / "out", {"x": ""}, name=name, depends=[needs])
    done = run_tfpkg("audit", tmp_path / "out", "--resolve", "--format", "json")
    bad, good = json.loads(done.stdout)["targets"]
    assert "a-1.0-0.conda" in bad["error"] and "dep >=2" in bad["error"]
    assert (good["error"], good["against"], done.returncode) == (None, ["dep 1.0"], 2)


def test_an_unreadable_companion_is_no_fault_of_a_target(tmp_path):
    touch(tmp_path, "empty.whl")
    with pytest.raises(InputError, match="it is empty"):
        tfpkg.audit(make_wheel(tmp_path, {}), tmp_path / "empty.whl")


@pytest.mark.parametrize(("offered", "loads"), [("1.0", True), ("0.5", None)])
def test_resolve_fetches_the_constrained_package_that_a_back_end_needs(
    registry, libraries, tmp_path, offered, loads
):
    registry.conda("helper", offered, {"lib/libhelper.so": libraries.helper})
    registry.conda("unrelated", "1.0")
    files = {"lib/back.so": compile_library(tmp_path / "back.so", "", libraries.helper)}
    package = make_conda(tmp_path, files, depends=["unrelated"], constrains=["helper >=1", "idle"])
    [target] = tfpkg.audit(package, resolve=True).targets
    assert [binary.loads for binary in target.binaries] == [loads] and not target.findings
    assert any("optional helper was left out" in remark for remark in target.remarks) == (not loads)
