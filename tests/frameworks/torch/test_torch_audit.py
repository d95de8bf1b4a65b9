"""Ops for a small PyTorch, whose verdicts glibc's own loader confirms."""

import json
import subprocess
import sys
import venv

import pytest

import tfpkg
from support.build import SITE, compile_library, errors, findings, make_conda, make_wheel
from support.fake_tensorflow import op_library, tensorflow_wheel
from support.fake_torch import (
    CUDA_RUNTIME,
    REGISTERS,
    REGISTRY,
    library,
    torch_conda,
    torch_files,
    torch_op,
    torch_wheel,
)
from tfpkg.api.compat import compat
from tfpkg.containers.archives import unpack
from tfpkg.frameworks.torch import PyTorch
from tfpkg.report import html, text
from tfpkg.report import json as json_report

PINNED = ["torch==2.5.*"]
CUDART = "libcudart.so.12"
TYPES = """#include <optional>
#include <string>
#include <string_view>
namespace c10 {
template <class T> struct optional {};
template <class T> struct basic_string_view {};
}
"""
MANY = ", ".join(["std::optional<int (*)(int, int)>"] * 20)
EXPORTS = f"""{TYPES}
namespace at {{
void zeros(std::optional<int>) {{}}
void named(std::string_view) {{}}
void schema(const std::string&) {{}}
void wrap(int, bool) {{}}
void many({MANY}, long, bool) {{}}
}}
extern "C" void aoti_torch_library_def() {{}}
"""


def calling(declaration, arguments):
    name = declaration.partition("(")[0]
    return f"{TYPES} namespace at {{ void {declaration}; }} void f() {{ at::{name}({arguments}); }}"


def c_op(folder, function):
    source = f'extern "C" void {function}(); void f() {{ {function}(); }}'
    return torch_op(folder, source)


def verdicts(report):
    return {b.path.rpartition("/")[2]: b.optional or b.loads for b in report.targets[0].binaries}


def really_loads(folder, wheels, *paths):
    """Whether the libraries load in turn, after `import torch`."""
    for wheel in wheels:
        unpack(wheel, folder / "site")
    code = "import ctypes, sys, torch; [ctypes.CDLL(path) for path in sys.argv[1:]]"
    command = [sys.executable, "-c", code, *(f"./{path}" for path in paths)]
    return subprocess.run(command, cwd=folder / "site", capture_output=True).returncode == 0


def install(folder, *wheels):
    venv.create(folder / "env", symlinks=True)
    for wheel in wheels:
        unpack(wheel, folder / "env" / SITE)
    return folder / "env"


@pytest.fixture(scope="module")
def cpu(tmp_path_factory):
    return torch_wheel(tmp_path_factory.mktemp("cpu"), EXPORTS)


@pytest.fixture(scope="module")
def cuda(tmp_path_factory):
    return torch_wheel(tmp_path_factory.mktemp("cuda"), cudart=CUDART)


@pytest.fixture(scope="module")
def conda(tmp_path_factory):
    return torch_conda(tmp_path_factory.mktemp("conda"))


@pytest.fixture(scope="module")
def op(tmp_path_factory):
    return torch_op(tmp_path_factory.mktemp("op"), REGISTERS)


@pytest.fixture(scope="module")
def cuda_op(tmp_path_factory):
    needs = (CUDART, "libtorch_cuda.so", "libtorch_cpu.so")
    return torch_op(tmp_path_factory.mktemp("cuda_op"), REGISTERS, needs=needs)


@pytest.mark.parametrize(
    ("source", "needs", "loads"),
    [
        (REGISTERS, ["libtorch_cpu.so"], True),
        (REGISTERS, [], False),
        ("extern int sgemm; int f() { return sgemm; }", ["libc10.so"], True),
    ],
    ids=["by-soname", "torch-is-local", "its-dependencies-are-global"],
)
def test_what_the_import_loads(cpu, tmp_path, source, needs, loads):
    wheel = make_wheel(tmp_path, {"demo/_ops.so": torch_op(tmp_path, source, needs=needs)})
    assert verdicts(tfpkg.audit(wheel, cpu)) == {"_ops.so": loads}
    assert really_loads(tmp_path, [cpu, wheel], "demo/_ops.so") is loads


def test_roles(cpu, op, tmp_path):
    module = torch_op(tmp_path, REGISTERS + 'extern "C" void PyInit__ext() {}', name="_ext.so")
    stable = c_op(tmp_path / "c", "aoti_torch_library_def")
    helper = torch_op(tmp_path, name="libhelper.so")
    files = {"a/_ops.so": op, "a/_ext.so": module, "a/_c.so": stable, "a/libhelper.so": helper}
    [target] = tfpkg.audit(make_wheel(tmp_path, files), cpu).targets
    assert {each.path: each.role for each in target.binaries} == {
        "a/_c.so": "op-library",
        "a/_ext.so": "extension",
        "a/_ops.so": "op-library",
        "a/libhelper.so": "library",
    }
    assert {"compiler-abi", "layout-mismatch", "debug-mismatch"}.isdisjoint(target.checked)


@pytest.mark.parametrize(
    ("declaration", "arguments", "flags", "cause"),
    [
        ("zeros(c10::optional<int>)", "{}", [], "optional-type"),
        ("named(c10::basic_string_view<char>)", "{}", [], "string-view"),
        ("schema(const std::string&)", '""', ["-D_GLIBCXX_USE_CXX11_ABI=0"], "string-abi"),
        ("wrap(int)", "1", [], "signature-changed"),
    ],
)
def test_a_cause_is_named(cpu, tmp_path, declaration, arguments, flags, cause):
    built = torch_op(tmp_path, calling(declaration, arguments), *flags)
    wheel = make_wheel(tmp_path, {"demo/_ops.so": built}, requires=["torch"])
    [finding] = errors(tfpkg.audit(wheel, cpu))
    assert (finding.rule, finding.causes) == ("symbol-undefined", (cause,))
    assert ("_GLIBCXX_USE_CXX11_ABI=1" in finding.remedy) is (cause == "string-abi")
    assert "torch 2.5.1" in finding.remedy and "-std=" not in finding.remedy
    assert not really_loads(tmp_path, [cpu, wheel], "demo/_ops.so")


def test_the_difference_between_long_signatures_is_shown(cpu, tmp_path):
    built = torch_op(tmp_path, calling(f"many({MANY}, long)", "{}, " * 20 + "1"))
    shown = text.render(tfpkg.audit(make_wheel(tmp_path, {"demo/_ops.so": built}), cpu))
    assert "wanted   at::many(..., long)\n" in shown
    assert "offered  at::many(..., long, bool)\n" in shown


def test_a_cuda_op_on_a_cpu_build_is_one_diagnosis(cpu, cuda_op, tmp_path):
    wheel = make_wheel(tmp_path, {"demo/_ops.so": cuda_op}, requires=[*PINNED, "some-library"])
    report = tfpkg.audit(wheel, cpu)
    assert [(f.causes, *f.subjects) for f in sorted(errors(report), key=lambda f: f.subjects)] == [
        (("accelerator-build",), CUDART),
        (("accelerator-build",), "libtorch_cuda.so"),
    ]
    assert text.render(report).count("demo 1.0 needs a CUDA build of PyTorch") == 1
    [advice] = {f.remedy for f in errors(tfpkg.audit(install(tmp_path, cpu, wheel))) if f.causes}
    assert advice == "Install a CUDA build of PyTorch, or a build of demo for the CPU."


def test_cudas_runtime_comes_with_the_import(cuda, cuda_op, tmp_path):
    wheel = make_wheel(tmp_path, {"demo/_ops.so": cuda_op}, requires=PINNED)
    files = {f"{CUDA_RUNTIME}/{CUDART}": cuda.parent / CUDART}
    runtime = make_wheel(tmp_path, files, name="nvidia-cuda-runtime-cu12")
    assert verdicts(tfpkg.audit(wheel, cuda)) == {"_ops.so": None}
    assert verdicts(tfpkg.audit(wheel, [cuda, runtime])) == {"_ops.so": True}
    assert really_loads(tmp_path, [cuda, runtime, wheel], "demo/_ops.so")
    undeclared = make_wheel(tmp_path / "undeclared", {"demo/_ops.so": cuda_op})
    assert verdicts(tfpkg.audit(undeclared)) == {"_ops.so": None}


@pytest.mark.parametrize(("call", "loads"), [("(required=False)", True), ("(error)", False)])
def test_a_recent_release_opens_more_of_nvidias_libraries(tmp_path, call, loads):
    files = torch_files(tmp_path, cudart=CUDART)
    files["torch/__init__.py"] += (
        f'# ("cusolver", "libcusolver.so.*[0-9]") _preload_cuda_deps{call}'
    )
    torch = make_wheel(tmp_path, files, name="torch", version="2.5.1")
    solver = library(tmp_path, "libcusolver.so.12")
    files = {
        f"{CUDA_RUNTIME}/{CUDART}": tmp_path / CUDART,
        f"nvidia/cu13/lib/{solver.name}": solver,
    }
    nvidia = make_wheel(tmp_path, files, name="nvidia-cuda-runtime-cu12")
    wheel = make_wheel(tmp_path, {"a.so": torch_op(tmp_path, REGISTERS, solver)}, requires=PINNED)
    assert verdicts(tfpkg.audit(wheel, [torch, nvidia])) == {"a.so": loads}


def test_nvidias_wheels_may_lie_in_another_site_folder(tmp_path):
    files = torch_files(tmp_path, cudart=CUDART)
    files["torch/__init__.py"] += '# "cuda_runtime": "libcudart.so.*[0-9]"'
    environment = install(tmp_path, make_wheel(tmp_path, files, name="torch", version="2.5.1"))
    assert {f.subjects for f in errors(tfpkg.audit(environment))} == {(CUDART,)}
    runtime = make_wheel(tmp_path, {f"{CUDA_RUNTIME}/{CUDART}": tmp_path / CUDART}, name="nvidia")
    unpack(runtime, tmp_path / "shared")
    (environment / SITE / "shared.pth").write_text(str(tmp_path / "shared"))
    assert not errors(tfpkg.audit(environment))


def test_an_op_for_another_cuda(cuda, tmp_path):
    built = torch_op(tmp_path, REGISTERS, needs=["libcudart.so.13", "libtorch_cpu.so"])
    [finding] = errors(tfpkg.audit(make_wheel(tmp_path, {"a.so": built}, requires=PINNED), cuda))
    assert finding.causes == ("accelerator-version",) and CUDART in finding.message


@pytest.mark.parametrize(
    ("pin", "warned"), [("pytorch 2.5.*", True), ("pytorch 2.5.* cuda*", False)]
)
def test_a_conda_package_must_ask_for_a_cuda_build(cuda_op, tmp_path, pin, warned):
    package = make_conda(tmp_path, {"lib/libops.so": cuda_op}, depends=[pin])
    raised = [f.causes for f in findings(tfpkg.audit(package), "framework-pin")]
    assert raised == [("accelerator-build",)] * warned


def test_condas_two_packages(conda, op, cuda_op, tmp_path):
    pytorch, libtorch = conda
    files = {"lib/libops.so": op, "lib/libcuda_ops.so": cuda_op}
    package = make_conda(tmp_path, files, depends=["pytorch 2.5.*"])
    for against in (conda, libtorch):
        assert verdicts(tfpkg.audit(package, against)) == {
            "libcuda_ops.so": False,
            "libops.so": True,
        }
    assert set(verdicts(tfpkg.audit(package, pytorch)).values()) == {None}
    assert not errors(tfpkg.audit(pytorch))


def test_a_folder_of_libtorch(op, cuda_op, tmp_path):
    (tmp_path / "libtorch/lib").mkdir(parents=True)
    for path, built in torch_files(tmp_path).items():
        if "/lib/" in path:
            built.rename(tmp_path / "libtorch/lib" / built.name)
    assert verdicts(tfpkg.audit(op, tmp_path / "libtorch")) == {"_ops.so": True}
    assert verdicts(tfpkg.audit(cuda_op, tmp_path / "libtorch")) == {"_ops.so": False}


@pytest.mark.parametrize(
    ("function", "requires", "warned"),
    [
        (None, "torch>=2.5", True),
        (None, "torch==2.5.*", False),
        ("aoti_torch_library_def", "torch", True),
        ("aoti_torch_library_def", "torch>=2.7", False),
        ("torch_call_dispatcher", "torch>=2.7", True),
        ("torch_call_dispatcher", "torch>=2.10", False),
    ],
)
def test_the_c_interface_needs_only_a_lower_bound(op, tmp_path, function, requires, warned):
    built = c_op(tmp_path, function) if function else op
    report = tfpkg.audit(make_wheel(tmp_path, {"demo/_ops.so": built}, requires=[requires]))
    assert [f.causes for f in findings(report, "framework-pin")] == [("too-wide",)] * warned


def test_compat_gives_the_c_interface_only_a_lower_bound(cpu, op, tmp_path):
    def pins(built, *builds):
        return compat(make_wheel(tmp_path, {"demo/_ops.so": built}), builds).supported_pins

    stable = c_op(tmp_path, "aoti_torch_library_def")
    older, newer = (torch_wheel(tmp_path / each, version=each) for each in ("2.4.0", "2.6.0"))
    assert pins(stable, older, cpu) == ("torch>=2.5",)
    assert pins(stable, older, cpu, newer) == ("torch>=2.5,<2.6",)
    assert pins(op, older, cpu) == ("torch>=2.4,<2.6",)


def test_a_missing_c_function_calls_for_a_newer_release(cpu, tmp_path):
    files = {"demo/_ops.so": c_op(tmp_path, "torch_call_dispatcher")}
    [finding] = errors(tfpkg.audit(make_wheel(tmp_path, files, requires=["torch"]), cpu))
    assert finding.mismatch.summary == "demo 1.0 needs a newer PyTorch"


@pytest.mark.parametrize(
    ("path", "source", "loads"),
    [
        ("demo/__init__.py", 'torch.ops.load_library(here / "lib/libcore.so")', True),
        ("demo/_load.py", '_load_lib(f"libcore{suffix}")\nfrom demo import _module', True),
        ("demo/tools.py", 'ctypes.CDLL(here / "libcore.so")', False),
        ("demo/tools.py", 'ctypes.CDLL(here / "libcore.so")\nimport_module("json")', False),
        ("demo/tests/test_it.py", 'CDLL(here / "libcore.so")\nimport demo._module', False),
        ("demo/__init__.py", 'ctypes.CDLL("libcore.so")', False),
        ("demo/__init__.py", '# ctypes.CDLL(here / "libcore.so")', False),
        ("demo/__init__.py", '''"""Call CDLL(here / 'libcore.so') first."""''', False),
        ("demo/__init__.py", 'from . import _module\nctypes.CDLL(here / "libcore.so")', False),
        ("demo/__init__.py", 'def f():\n import demo._module\nCDLL(here / "libcore.so")', True),
        ("demo/__init__.py", 'NAME = "libcore.so"', False),
        ("demo/__init__.py", 'torch.ops.load_library("libother.so")', False),
    ],
)
def test_a_package_may_open_a_library_for_its_module(cpu, tmp_path, path, source, loads):
    core = torch_op(tmp_path, REGISTERS, name="libcore.so")
    module = compile_library(tmp_path / "_module.so", "void PyInit__module() {}", core)
    files = {"demo/lib/libcore.so": core, "demo/_module.so": module, path: source}
    wheel = make_wheel(tmp_path, files, requires=PINNED)
    report = tfpkg.audit(wheel, cpu)
    assert verdicts(report)["_module.so"] is loads
    assert ("No RPATH leads from _module.so to libcore.so" in text.render(report)) is loads
    opened = ["demo/lib/libcore.so"] * loads
    assert really_loads(tmp_path, [cpu, wheel], *opened, "demo/_module.so") is loads


ON_DEMAND = 'def start():\n    load_library(here / "{}")'


@pytest.mark.parametrize(
    ("name", "need", "source", "verdict"),
    [
        ("libdemo_sox.so", "libsox.so", ON_DEMAND, "back-end"),
        ("libdemo_ffmpeg.so", "libavutil.so.56", ON_DEMAND, "back-end"),
        ("libdemo_ops.so", "libsox.so", ON_DEMAND, False),
        ("libother_sox.so", "libsox.so", ON_DEMAND, False),
        ("libdemo_sox.so", "libsox.so", 'ops = load_library(\n    here / "{}"\n)', False),
        ("libdemo_sox.so", "libsox.so", "", False),
    ],
)
def test_an_add_on_for_a_library_of_the_machine(cpu, op, tmp_path, name, need, source, verdict):
    add_on = torch_op(tmp_path, REGISTERS, name=name, needs=["libtorch_cpu.so", need])
    files = {"demo/libdemo.so": op, f"demo/{name}": add_on, "demo/io.py": source.format(name)}
    wheel = make_wheel(tmp_path, files, requires=PINNED)
    assert verdicts(tfpkg.audit(wheel, cpu)) == {"libdemo.so": True, name: verdict}
    if verdict:
        [target] = tfpkg.audit(install(tmp_path, cpu, wheel)).targets
        assert any(skip.reason.endswith("); install that") for skip in target.skipped)


def test_each_back_end_is_judged_against_its_own(cpu, op, tmp_path):
    tensorflow = tensorflow_wheel(tmp_path / "tf")
    stale = torch_op(tmp_path, calling("wrap(int)", "1"), name="_stale.so")
    files = {"demo/_tf.so": op_library(tmp_path), "demo/_pt.so": op, "demo/_stale.so": stale}
    extras = ["tensorflow==2.15.*; extra == 'tf'", "torch==2.5.*; extra == 'torch'"]
    wheel = make_wheel(tmp_path, files, requires=extras)
    expected = {"_pt.so": True, "_stale.so": False, "_tf.so": True}
    assert verdicts(tfpkg.audit(wheel, [tensorflow, cpu])) == expected
    assert verdicts(tfpkg.audit(wheel, cpu)) == expected | {"_tf.so": "back-end"}
    assert verdicts(tfpkg.audit(wheel, tensorflow))["_stale.so"] == "back-end"
    installed = verdicts(tfpkg.audit(install(tmp_path, tensorflow, cpu, wheel)))
    assert installed.items() >= expected.items()


def test_every_format_tells_a_binarys_framework(cpu, op, tmp_path):
    files = {"a/_tf.so": op_library(tmp_path), "a/_pt.so": op, "a/z.so": library(tmp_path, "z.so")}
    report = tfpkg.audit(make_wheel(tmp_path, files), cpu)
    [target] = json.loads(json_report.render(report))["targets"]
    assert [each["frameworks"] for each in target["binaries"]] == [["PyTorch"], ["TensorFlow"], []]
    assert "a/_pt.so</th><td>op-library</td><td>PyTorch</td>" in html.render(report)
    assert (
        "for PyTorch (_pt.so): of 1 binary, 1 loads (predicted)\n"
        "for TensorFlow (_tf.so): of 1 binary, 1 is unknown (predicted)\n"
    ) in text.render(report)


def test_an_environment_with_only_torch(cpu, tmp_path):
    environment = install(tmp_path, cpu, make_wheel(tmp_path, {}, name="typing-extensions"))
    report = tfpkg.audit(environment)
    assert set(verdicts(report).values()) == {True} and not errors(report)
    assert "symbol-undefined" in report.targets[0].checked
    assert {binary.frameworks for binary in report.targets[0].binaries} == {("PyTorch",)}
    [finding] = errors(tfpkg.audit(environment, gpu="8.6"))
    assert (finding.rule, finding.causes) == ("cuda-library", ("cpu-build",))
    assert "PyTorch" in finding.remedy


def test_a_bundled_copy_is_reported(cpu, tmp_path):
    definition = f"{REGISTRY} torch::Library::Library() {{}}"
    copy = library(tmp_path, "libtorch_cpu-0123abcd.so", definition)
    built = library(tmp_path, "_ops.so", REGISTERS, copy, "-Wl,-rpath,$ORIGIN/../demo.libs")
    files = {"demo/_ops.so": built, f"demo.libs/{copy.name}": copy}
    [finding] = errors(tfpkg.audit(make_wheel(tmp_path, files, requires=PINNED), cpu))
    assert (finding.rule, finding.causes) == ("framework-duplicate", ("bundled",))
    assert "TensorFlow" not in finding.message + finding.remedy


@pytest.mark.parametrize(
    ("folder", "warned"), [("demo/lib", True), (f"{SITE}/demo/lib", False), ("lib", False)]
)
def test_a_library_outside_its_python_package(op, tmp_path, folder, warned):
    package = make_conda(tmp_path, {f"{SITE}/demo/__init__.py": "", f"{folder}/_ops.so": op})
    assert len(findings(tfpkg.audit(package), "module-misplaced")) == warned


@pytest.fixture(scope="module")
def program(cpu):
    """It needs libc10.so, and has no RPATH."""
    command = ["gcc", "-xc", "-", "-xnone", "-Wl,--no-as-needed", cpu.parent / "libc10.so"]
    subprocess.run([*command, "-o", cpu.parent / "program"], input=b"int main() {}", check=True)
    return cpu.parent / "program"


@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        ('os.environ["LD_LIBRARY_PATH"] = lib', "launched"),
        ('run(program, env=os.environ | {"LD_LIBRARY_PATH": lib})', "launched"),
        ('print(os.environ.get("LD_LIBRARY_PATH"))', False),
        ("", False),
    ],
)
def test_a_program_that_python_starts(cpu, program, tmp_path, source, verdict):
    wheel = make_wheel(tmp_path, {"demo/program": program, "demo/run.py": source})
    assert verdicts(tfpkg.audit(wheel, cpu)) == {"program": verdict}


def test_a_leftover_test_program_is_no_fault_of_the_framework(program, tmp_path):
    files = torch_files(tmp_path)
    files |= {f"torch/bin/{name}": program for name in ("test_shim", "manager")}
    found = verdicts(tfpkg.audit(make_wheel(tmp_path, files, name="torch", version="2.5.1")))
    assert (found["test_shim"], found["manager"]) == ("test", False)


def test_another_projects_torch_functions_are_not_pytorchs(cpu, tmp_path):
    source = 'extern "C" void torch_jit_load(); void f() { torch_jit_load(); }'
    user = library(tmp_path, "libuser.so", source, library(tmp_path, "libftorch.so"))
    wheel = make_wheel(tmp_path, {"demo/libuser.so": user}, requires=["ftorch", "torch"])
    assert verdicts(tfpkg.audit(wheel, cpu)) == {"libuser.so": None}


@pytest.mark.parametrize(
    ("symbol", "releases"),
    [
        ("_ZN2at5zerosEN3c108optionalIiEE", "PyTorch 2.1 and earlier"),
        ("_ZN2at1fEN3c1017basic_string_viewIcEESt8optionalIiE", "PyTorch 2.2 to 2.5"),
        ("_ZN2at1fENSt3__18optionalIiEE", "PyTorch 2.2 and later"),
        ("_ZN5torch3jit17parseSchemaOrNameERKSs", "PyTorch 2.6 and earlier on PyPI"),
        ("torch_call_dispatcher", "PyTorch 2.10 and later"),
        ("_ZNK3c105Error4whatEv", None),
    ],
)
def test_a_spelling_shows_the_releases(symbol, releases):
    assert PyTorch().releases_fitting(symbol) == releases


@pytest.mark.parametrize(
    ("entry", "need", "installed"),
    [
        ("/builder/env/lib", "libtorch_cpu.so", "warning"),
        ("/builder/env/lib", "libhelper.so", "error"),
        ("build/lib", "libtorch_cpu.so", "error"),
    ],
)
def test_the_builders_rpath_fails_no_environment_that_works(cpu, tmp_path, entry, need, installed):
    flag = f"-Wl,-rpath,{entry}"
    built = torch_op(tmp_path, REGISTERS, flag, needs={"libtorch_cpu.so", need})
    files = {"demo/_pt.so": built, "demo/_tf.so": op_library(tmp_path / "op", "", flag)}
    wheel = make_wheel(tmp_path, files)
    environment = install(tmp_path, tensorflow_wheel(tmp_path / "tf"), cpu, wheel)
    for target, expected in ((environment, installed), (wheel, "error")):
        raised = findings(tfpkg.audit(target), "rpath-unsafe")
        severities = {f.path.rpartition("/")[2]: f.severity for f in raised}
        assert severities == {"_pt.so": expected, "_tf.so": "error"}


def test_an_undeclared_framework_is_treated_like_tensorflow(op, tmp_path):
    for title, built in (("PyTorch", op), ("TensorFlow", op_library(tmp_path))):
        wheel = make_wheel(tmp_path / title, {"demo/_ops.so": built})
        [target] = tfpkg.audit(wheel).targets
        [pin] = target.findings
        assert f"uses {title}'s C++ symbols, but doesn't depend on it" in pin.message
        assert any(f"needs {title}, which wasn't given" in skip.reason for skip in target.skipped)
        [error] = errors(tfpkg.audit(install(tmp_path / title, wheel)))
        assert f"but no {title} is installed" in error.message
