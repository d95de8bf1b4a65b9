"""The messages of dyld, the JVM and PyTorch, set against the packages that caused them."""

import pytest

import tfpkg
from support import fake_macos_tensorflow as macos
from support import fake_tensorflow as linux
from support.build import SITE
from support.corpus import real_package
from support.jars import jvm_error, make_jar
from support.macos import compile_macho, make_macos_wheel
from support.torch_environments import conda_torch

FILE = "/Users/ada/venv/lib/python3.11/site-packages/demo/_ops.so"
NOT_FOUND = f"dlopen({FILE}, 0x0006): Symbol not found: {macos.ABSENT}\n  Referenced from: {FILE}"


@pytest.fixture(scope="module")
def tensorflow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("macos-tensorflow")
    files = macos.framework_files(folder / "site")
    return make_macos_wheel(folder, files, name="tensorflow", version="2.15.0")


def verdict(log, *against):
    match = tfpkg.explain(log, against).matches[0]
    return match.rule, match.verdict, [finding.path for finding in match.findings]


def test_a_missing_symbol_is_confirmed_by_the_package_or_by_the_framework(tensorflow, tmp_path):
    op = macos.op_library(tmp_path / "_ops.so", is_sound=False)
    wheel = make_macos_wheel(tmp_path, {"demo/_ops.so": op})
    assert verdict(NOT_FOUND, wheel, tensorflow)[1:] == ("confirmed", ["demo/_ops.so"])
    assert verdict(NOT_FOUND, tensorflow)[1:] == ("confirmed", [])
    assert verdict(NOT_FOUND.replace(macos.ABSENT, macos.REGISTERS), tensorflow)[1] == "not-found"


def test_a_linux_build_says_nothing_of_dylds_message(tmp_path):
    explanation = tfpkg.explain(NOT_FOUND, linux.tensorflow_wheel(tmp_path))
    assert explanation.matches[0].verdict is None
    assert "has no macOS binary" in explanation.remarks[0]


def test_a_missing_library_is_confirmed(tensorflow, tmp_path):
    gone = compile_macho(tmp_path / "libgone.dylib", "int gone = 1;")
    wheel = make_macos_wheel(tmp_path, {"demo/_ops.so": macos.op_library(tmp_path / "o.so", gone)})
    log = f"dlopen({FILE}, 6): Library not loaded: @rpath/libgone.dylib\n  Referenced from: {FILE}"
    assert verdict(log, wheel, tensorflow) == ("library-missing", "confirmed", ["demo/_ops.so"])


def test_a_file_that_is_here_is_audited_for_its_rpaths_and_signature(tmp_path):
    twice = {"rpaths": ["@loader_path"] * 2, "linker": "ld64.lld-14"}
    file = compile_macho(tmp_path / "libops.dylib", 'char text[] = "before";', **twice)
    duplicate = f"tried: '{file}' (duplicate LC_RPATH '@loader_path')"
    unsigned = f"tried: '{file}' (code signature invalid in <1683A937> '{file}')"
    assert verdict(duplicate)[:2] == ("rpath-duplicate", "confirmed")
    assert verdict(unsigned)[:2] == ("signature-invalid", "not-found")
    file.write_bytes(file.read_bytes().replace(b"before", b"after!"))
    assert verdict(unsigned)[:2] == ("signature-invalid", "confirmed")


def test_a_build_for_a_newer_system_is_confirmed(tmp_path):
    op = macos.op_library(tmp_path / "_ops.so", minos="14.0")
    log = f"Referenced from: {FILE} (built for macOS 14.0 which is newer than running OS)"
    found = verdict(log, make_macos_wheel(tmp_path, {"demo/_ops.so": op}))
    assert found == ("os-version", "confirmed", ["demo/_ops.so"])


def test_a_real_jvms_error_is_confirmed_by_the_jars(tmp_path):
    wants = "namespace tensorflow { extern int flag; } int use() { return tensorflow::flag; }"
    framework = linux.framework_files(tmp_path / "tf")[f"tensorflow/{linux.SONAME}"]
    files = {"libops.so": linux.op_library(tmp_path, wants), linux.SONAME: framework}
    jars = [
        make_jar(tmp_path / f"{n}.jar", {f"linux-x86_64/{name}": file}, name=str(n))
        for n, (name, file) in enumerate(files.items())
    ]
    error = jvm_error(jars, f"linux-x86_64/{linux.SONAME}!", "linux-x86_64/libops.so!")
    expected = ("symbol-undefined", "confirmed", ["linux-x86_64/libops.so"])
    assert verdict(error, *jars) == expected
    assert verdict("UnsatisfiedLinkError: no ops in java.library.path", *jars) == expected


@pytest.mark.real
def test_what_torchvision_hides_is_found(tmp_path):
    torch, vision = conda_torch("2.10.0"), real_package("torchvision-0.20.1-cpu")
    log = "RuntimeError: operator torchvision::nms does not exist"
    expected = ("symbol-undefined", "confirmed", [f"{SITE}/torchvision/_C.so"])
    assert verdict(log, vision, torch) == expected
    assert verdict(log, real_package("torchvision-0.25.0"), torch)[1] == "unknown"


@pytest.mark.real
@pytest.mark.parametrize(
    ("log", "causes"),
    [
        ("_ZN5torch8autograd12VariableInfoC1ERKN2at6TensorE", ("signature-changed",)),
        ("_ZN3c105ErrorC2ENS_14SourceLocationESs", ("string-abi",)),
        ("libc10_cuda.so: cannot open shared object file", ("accelerator-build",)),
    ],
)
def test_a_name_is_set_against_a_real_pytorch(log, causes):
    [match] = tfpkg.explain(log, conda_torch("2.10.0")).matches
    assert (match.verdict, match.causes) == ("confirmed", causes)
