import hashlib
import json
import os
import subprocess
import sys
import time

import pytest

from support.build import SITE, make_wheel
from support.reading import library, read
from tfpkg.containers.archives import unpack
from tfpkg.core.cache import Cache
from tfpkg.ecosystems.site_folders import site_folders
from tfpkg.model.package import EcosystemName
from tfpkg.reading import environment as read_environment

SONAME = "libtensorflow_framework.so.2"
FRAMEWORK = f"{SITE}/tensorflow/{SONAME}"


def framework(source="int tf;"):
    return library(source, f"-Wl,-soname,{SONAME}")


def pip_install(root, name, files, site=SITE, **options):
    unpack(make_wheel(root.parent / "wheels", files, name=name, **options), root / site)


def conda_install(root, name, files, *, relocated=(), mark=None, url="https://example.org/a.conda"):
    paths = []
    for path, data in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(data + b"new prefix" * (path in relocated))
        paths.append({"_path": path, "sha256": hashlib.sha256(data).hexdigest()})
        paths[-1] |= mark if path in relocated else {}
    record = {"name": name, "version": "1", "files": [*files], "paths_data": {"paths": paths}}
    (root / "conda-meta").mkdir(exist_ok=True)
    (root / f"conda-meta/{name}-1-0.json").write_text(json.dumps(record | {"url": url}))


@pytest.fixture(autouse=True)
def user_base(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    monkeypatch.delenv("PYTHONNOUSERSITE", raising=False)
    return tmp_path / "user"


@pytest.fixture
def venv(tmp_path):
    (root := tmp_path / "venv").mkdir()
    (root / "pyvenv.cfg").write_text("include-system-site-packages = false\nversion = 3.11.2\n")
    pip_install(root, "any-name", {f"tensorflow/{SONAME}": framework(), "tensorflow/a.py": ""})
    return root


@pytest.fixture
def op(tmp_path):
    (tmp_path / SONAME).write_bytes(framework())
    return library("int op;", str(tmp_path / SONAME))


@pytest.mark.parametrize("options", [[], ["--system-site-packages"]])
def test_site_folders_agree_with_python(tmp_path, user_base, options):
    root = tmp_path / "real"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", *options, root], check=True)
    [site] = root.glob("lib/python*/site-packages")
    for folder in (user_base / site.relative_to(root), tmp_path / "source", site / "inner"):
        folder.mkdir(parents=True)
    (site / "a.pth").write_text(f"# note\nimport os\n{tmp_path}/source\nabsent\ninner\n")
    ask = [root / "bin/python", "-EP", "-c", "import sys; print(*sys.path, sep='\\n')"]
    theirs = [*map(os.path.realpath, subprocess.check_output(ask, text=True).splitlines())]
    theirs = [*dict.fromkeys(theirs[theirs.index(str(site)) :])]
    assert [os.path.normpath(root / folder) for folder in site_folders(root)] == theirs


def test_only_tensorflow_and_what_depends_on_it_is_judged(venv, op):
    pip_install(venv, "declared", {"declared/a.so": library()}, requires=["tensorflow-cpu"])
    pip_install(venv, "pjrt", {"jax_plugins/xla_cuda12/plugin.so": library()})
    pip_install(venv, "undeclared", {"undeclared/op.so": op})
    pip_install(
        venv, "bystander", {"bystander/a.so": library()}, requires=["tensorflow; extra=='a'"]
    )
    for path, data in {"tensorflow-plugins/a.so": library(), "copied/op.so": op}.items():
        (venv / SITE / path).parent.mkdir()
        (venv / SITE / path).write_bytes(data)
    package = read(venv)
    assert (package.installed, package.metadata.python) == (True, "3.11")
    assert (package.site_folders, package.damaged, len(package.distributions)) == ((SITE,), {}, 5)
    judged = {path.split("/")[3] for path in package.binaries}
    plugins = {"tensorflow-plugins", "jax_plugins"}
    assert judged == {"tensorflow", "declared", "undeclared", "copied", *plugins}
    assert package.owner(f"{SITE}/undeclared/op.so").metadata.name == "undeclared"
    assert package.owner(f"{SITE}/copied/op.so") is None


@pytest.mark.parametrize("mark", [{"prefix_placeholder": "/p"}, {"sha256_in_prefix": "0" * 64}])
def test_a_conda_environment_with_pip_packages_and_a_user_site(tmp_path, user_base, mark):
    (root := tmp_path / "conda").mkdir()
    about = {f"{SITE}/tensorflow-1.dist-info/METADATA": b"Name: tensorflow\nVersion: 1\n"}
    files = {FRAMEWORK: framework()} | about
    conda_install(root, "tensorflow-base", files, relocated=[FRAMEWORK], mark=mark)
    conda_install(root, "other", {"etc/conda/activate.d/a.sh": b"", "lib/liba.so": library()})
    (root / "lib/python3.1").symlink_to("python3.11")
    pip_install(root, "from-pip", {"a.py": ""})
    pip_install(user_base, "tensorflow", {f"tensorflow/{SONAME}": framework()})
    package = read(root)
    assert [(d.metadata.name, d.metadata.ecosystem) for d in package.distributions] == [
        ("other", EcosystemName.CONDA),
        ("tensorflow-base", EcosystemName.CONDA),
        ("tensorflow", EcosystemName.PIP),
        ("from-pip", EcosystemName.PIP),
    ]
    assert package.site_folders == (f"../user/{SITE}", SITE)
    assert (list(package.binaries), package.damaged) == ([f"../user/{FRAMEWORK}", FRAMEWORK], {})
    assert "etc/conda/activate.d/a.sh" in package.files


def test_without_tensorflow_the_packages_built_locally_are_judged(tmp_path):
    (root := tmp_path / "conda").mkdir()
    conda_install(root, "released", {"lib/libreleased.so": library()})
    conda_install(root, "mine", {"lib/libmine.so": library()}, url="file:///output/mine.conda")
    origin = {"wheel-1.0.dist-info/direct_url.json": '{"url": "file:///dist/wheel.whl"}'}
    pip_install(root, "wheel", {"a.so": library()} | origin)
    assert list(read(root).binaries) == ["lib/libmine.so", f"{SITE}/a.so"]
    conda_install(root, "tensorflow-base", {FRAMEWORK: framework()})
    assert list(read(root).binaries) == [FRAMEWORK]


def test_a_changed_library_and_lost_code_are_damage_but_edits_and_pruning_are_not(venv):
    files = {"op/edited.py": "", "op/lost.py": "", "op/pruned.h": "", "op/changed.so": library()}
    pip_install(venv, "op", files, requires=["tensorflow"])
    (venv / SITE / "op/edited.py").write_text("# patched")
    (venv / SITE / "op/changed.so").write_bytes(library() + b"\0")
    for name in ("lost.py", "pruned.h"):
        (venv / SITE / "op" / name).unlink()
    assert list(read(venv).damaged) == [f"{SITE}/op/changed.so", f"{SITE}/op/lost.py"]


def test_a_file_that_two_packages_installed_may_be_either_ones(venv):
    pip_install(venv, "tensorflow-cpu", {f"tensorflow/{SONAME}": framework("int cpu;")})
    assert read(venv).damaged == {}


def test_files_that_are_links_into_an_installers_store_are_read(venv, tmp_path):
    (venv / FRAMEWORK).symlink_to((venv / FRAMEWORK).rename(tmp_path / "stored"))
    assert list(read(venv).binaries) == [FRAMEWORK]


def test_a_record_cannot_make_tfpkg_read_outside_the_environment(venv, tmp_path):
    (tmp_path / "libsecret.so").write_bytes(library())
    with (venv / SITE / "any_name-1.0.dist-info/RECORD").open("a") as record:
        record.write(f"../../../../libsecret.so,,\n{tmp_path}/libsecret.so,,\nnul\0.so,,\n")
    assert list(read(venv).binaries) == [FRAMEWORK]


def test_a_broken_record_does_not_stop_the_rest(venv):
    for name in ("tensorflow_cpu-2.0.dist-info", "other-1.dist-info"):
        (venv / SITE / name).mkdir()
    package = read(venv)
    assert [d.metadata.label for d in package.distributions][1:] == [
        "other 1",
        "tensorflow-cpu 2.0",
    ]
    assert list(package.damaged) == [f"{SITE}/tensorflow_cpu-2.0.dist-info"]
    assert list(package.binaries) == [FRAMEWORK]


def test_an_environment_is_cached_until_anything_judged_changes(venv, tmp_path, monkeypatch):
    cache = Cache(tmp_path / "cache")
    plugins = venv / SITE / "tensorflow-plugins"
    changes = [
        lambda: (venv / FRAMEWORK).write_bytes(framework("int changed;")),
        lambda: (venv / SITE / "tensorflow/a.py").unlink(),
        lambda: (venv / SITE / "tensorflow/a.py").touch(),
        lambda: pip_install(venv, "new", {}),
        lambda: plugins.mkdir() or (plugins / "a.so").write_bytes(library()),
    ]
    for change in changes:
        time.sleep(0.05)
        before = read(venv, cache=cache)
        with monkeypatch.context() as patch:
            patch.setattr(read_environment, "_take_inventory", None)
            assert read(venv, cache=cache) == before
        change()
        time.sleep(0.05)
        assert read(venv, cache=cache) == read(venv) != before
