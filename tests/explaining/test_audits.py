"""The real loader's messages, set against the files that caused them."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest

import tfpkg
from support.build import compile_library, make_wheel
from support.corpus import real_package, table
from support.fake_tensorflow import framework_files, op_library, tensorflow_wheel
from tfpkg.api.run import Run
from tfpkg.cxx.spelling import Spelling
from tfpkg.frameworks.tensorflow.releases import fitting
from tfpkg.registry import REGISTRY

OFFERS = "namespace tensorflow { void Trace(int, bool) {} }"
WANTS = "namespace tensorflow { void Trace(int); } void use() { tensorflow::Trace(1); }"
SYMBOL = "_ZN10tensorflow5TraceEi"


def loader_says(*libraries):
    code = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"
    result = subprocess.run(
        [sys.executable, "-c", code, *libraries], capture_output=True, text=True
    )
    assert result.returncode == 1
    return result.stderr


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """A venv with an op that was built for another TensorFlow: the venv, the op and the log."""
    folder = tmp_path_factory.mktemp("explained")
    root = folder / "my env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root], check=True)
    site = root / f"lib/python{sysconfig.get_python_version()}/site-packages"
    for path, built in framework_files(folder / "tf", OFFERS).items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(built, site / path)
    (site / "demo").mkdir()
    op = shutil.copy(op_library(folder / "op", WANTS), site / "demo")
    return root, op, loader_says(site / "tensorflow/libtensorflow_framework.so.2", op)


def test_a_file_that_is_here_is_audited_in_its_environment(broken):
    root, op, log = broken
    [match] = tfpkg.explain(log).matches
    assert (match.verdict, match.causes) == ("confirmed", ("signature-changed",))
    assert (match.subjects, match.files) == ((SYMBOL,), (op,))
    assert "offered  tensorflow::Trace(int, bool)" in match.details
    assert shlex.split(match.command)[:3] == ["tfpkg", "audit", str(root)]


def test_without_an_audit_only_the_text_counts(broken):
    [match] = tfpkg.explain(broken[2], audit=False).matches
    assert (match.verdict, match.causes, match.findings) == (None, (), ())


def test_a_tensorflow_that_fits_clears_the_file(broken, tmp_path):
    fits = tensorflow_wheel(tmp_path, "namespace tensorflow { void Trace(int) {} }")
    [match] = tfpkg.explain(broken[2], against=fits).matches
    assert (match.verdict, match.causes) == ("not-found", ())


def test_a_symbol_alone_is_compared_with_the_exports(tmp_path):
    wheel = tensorflow_wheel(tmp_path, OFFERS)
    verdicts = {
        SYMBOL: ("confirmed", ("signature-changed",)),
        "_ZN3tsl5TraceEib": ("confirmed", ("namespace-moved",)),
        "_ZN10tensorflow4GoneEv": ("confirmed", ("absent",)),
        "_ZN10tensorflow5TraceEib": ("not-found", ()),
        "__cudaRegisterFatBinary": ("confirmed", ("cuda-stub",)),
        "deflateInit_": ("unknown", ()),
    }
    for symbol, verdict in verdicts.items():
        [match] = tfpkg.explain(f"/gone/_ops.so: undefined symbol: {symbol}", wheel).matches
        assert (match.verdict, match.causes) == verdict, symbol


def test_a_missing_framework_library_is_compared_with_the_one_given(tmp_path):
    wheel = tensorflow_wheel(tmp_path)
    verdicts = {"libtensorflow_framework.so.1": "confirmed", "libz.so.1": "unknown"}
    for name, verdict in (verdicts | {"libtensorflow_framework.so.2": "not-found"}).items():
        [match] = tfpkg.explain(f"{name}: cannot open shared object file", wheel).matches
        assert match.verdict == verdict


def test_a_crash_gets_the_cause_that_an_audit_finds(tmp_path):
    healthy = {"demo/_ops.so": op_library(tmp_path, "", "-Wl,-rpath,$ORIGIN")}
    tensorflow = tensorflow_wheel(tmp_path / "tf")
    wheel = make_wheel(tmp_path / "healthy", healthy)
    [match] = tfpkg.explain("Segmentation fault", [tensorflow, wheel]).matches
    assert (match.rule, match.verdict) == ("load-crashed", "unknown")
    assert shlex.split(match.command)[2:] == [str(wheel), "--against", str(tensorflow), "--load"]

    own = "libtensorflow_framework-1234abcd.so.2"
    copy = framework_files(tmp_path / "copy", soname=own)[f"tensorflow/{own}"]
    op = op_library(tmp_path / "own", "", copy, "-Wl,-rpath,$ORIGIN", linked=False)
    wheel = make_wheel(tmp_path / "bundled", {"demo/_ops.so": op, f"demo/{own}": copy})
    [match] = tfpkg.explain("Segmentation fault", [tensorflow, wheel]).matches
    assert (match.rule, match.causes) == ("framework-duplicate", ("bundled",))


def test_the_file_may_be_in_a_package_that_is_given(broken, tmp_path):
    package = make_wheel(tmp_path, {"demo/_ops.so": op_library(tmp_path, WANTS)})
    against = [tensorflow_wheel(tmp_path / "tf", OFFERS), package]
    log = broken[2].replace(str(broken[0]), "/gone")
    [match] = tfpkg.explain(log, against).matches
    assert [finding.path for finding in match.findings] == ["demo/_ops.so"]
    assert shlex.split(match.command)[2:] == [str(package), "--against", str(against[0])]


def test_an_audit_that_lacks_tensorflow_settles_nothing(tmp_path):
    op = op_library(tmp_path, WANTS, linked=False)
    [match] = tfpkg.explain(loader_says(op)).matches
    assert match.verdict == "unknown"


def test_an_executable_stack_is_confirmed_without_running_the_file(tmp_path):
    source = f"""#include <stdio.h>
    __attribute__((constructor)) void run(void) {{ fopen("{tmp_path}/ran", "w"); }}"""
    for flag, verdict in (("execstack", "confirmed"), ("noexecstack", "not-found")):
        library = compile_library(tmp_path / f"{flag}.so", source, f"-Wl,-z,{flag}")
        log = f"{library}: cannot enable executable stack as shared object requires"
        [match] = tfpkg.explain(log).matches
        assert (match.rule, match.verdict) == ("exec-stack", verdict)
    assert not (tmp_path / "ran").exists()


def test_the_real_loaders_other_messages(tmp_path):
    def versioned(version):
        (tmp_path / "map").write_text(f"{version} {{ f; }};")
        script = f"-Wl,--version-script={tmp_path}/map,-soname,libneed.so"
        return compile_library(tmp_path / "libneed.so", "void f(void) {}", script)

    uses = "void f(void); void g(void) { f(); }"
    user = compile_library(tmp_path / "user.so", uses, versioned("NEED_2"))
    storage = '__thread char a[1 << 20] __attribute__((tls_model("initial-exec")));'
    greedy = compile_library(tmp_path / "greedy.so", storage + "char *f(void) { return a; }")
    (pointer := tmp_path / "pointer.so").write_text("version https://git-lfs.example/spec\n" * 3)
    logs = {
        ("library-missing", "libneed.so"): loader_says(user),
        ("symbol-version", "NEED_2"): loader_says(versioned("NEED_1"), user),
        ("static-tls", str(greedy)): loader_says(greedy),
        ("file-corrupt", str(pointer)): loader_says(pointer),
    }
    for (rule, subject), log in logs.items():
        [match] = tfpkg.explain(log).matches
        assert (match.rule, match.subjects) == (rule, (subject,))


def test_only_a_library_is_opened_and_nothing_is_looked_up(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tfpkg.sources.resolver.Resolver", None)
    os.mkfifo("pipe.so")
    wheel = make_wheel(tmp_path, {"a.txt": ""})
    for name in ("./pipe.so", "/dev/zero", ".", wheel, "tensorflow", "/" + "x" * 900):
        [match] = tfpkg.explain(f"{name}: undefined symbol: f").matches
        assert match.verdict is None


@pytest.mark.parametrize("name", ["/srv/$HOME/ops.so", "/srv/my ops/ops.so", "-rf/ops.so"])
def test_a_name_stays_one_word_of_the_command(name):
    [match] = tfpkg.explain(f"OSError: {name}: cannot enable executable stack").matches
    script = f'tfpkg() {{ printf %s "$2"; }}; {match.command}'
    given = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout
    assert os.path.normpath(given) == name and not given.startswith("-")


@pytest.mark.parametrize(
    ("symbol", "lines"),
    [
        (
            "_ZN10tensorflow12OpDefBuilder4AttrESs",
            ["tensorflow::OpDefBuilder::Attr(std::string)", "ABI=0", "TensorFlow 2.8 and earlier"],
        ),
        (
            "_ZN4absl12lts_202301256Status15UnrefNonInlinedEm",
            ["absl::lts_20230125::Status", "lts_20230125", "TensorFlow 2.13 to 2.15"],
        ),
        (
            "_ZNK3tsl6Status8ToStringB5cxx11Ev",
            ["tsl::Status::ToString", "ABI=1", "TensorFlow 2.11 to 2.12"],
        ),
        (
            "_ZN4absl12lts_202407225Mutex4LockEv",
            ["Lock()", "lts_20240722", "TensorFlow 2.17 to 2.18 on conda-forge"],
        ),
        ("_ZN4absl12lts_209901015Mutex4LockEv", ["Lock()", "lts_20990101", "no TensorFlow"]),
        (
            "_ZN3c105ErrorC2ESs",
            ["c10::Error::Error(std::string)", "ABI=0", "PyTorch 2.6 and earlier"],
        ),
    ],
)
def test_what_a_name_alone_proves(symbol, lines):
    [match] = tfpkg.explain(symbol).matches
    assert len(match.details) == len(lines)
    assert all(part in line for part, line in zip(lines, match.details, strict=True))


@pytest.mark.real
@pytest.mark.parametrize(
    ("package", "release"),
    [
        ("tensorflow_addons-0.7.1", "2.1"),
        ("tensorflow_text-2.4.3", "2.4"),
        ("tensorflow_addons-0.17.1", "2.9"),
        ("tensorflow_addons-0.23.0", "2.15"),
        ("tensorflow_text-2.19.0", "2.19"),
    ],
)
def test_every_name_in_a_released_op_fits_the_tensorflow_it_was_built_for(package, release):
    with Run() as run:
        binaries = run.target(real_package(package)).binaries.values()
    names = {name for binary in binaries for name in binary.dynamic.imported}
    spans = [fitting(Spelling.of(n)) for n in names if REGISTRY.frameworks[0].owns_symbol(n)]
    common = frozenset.intersection(*(span for span in spans if span is not None))
    assert release in common and len(common) <= 5


def test_each_symbol_that_the_real_loader_missed_is_read_whole():
    rows = [row for row in table("verdicts.tsv") if row["outcome"] == "undefined-symbol"]
    for symbol in {row["missing"] for row in rows}:
        line = f"NotFoundError: /gone/_ops.so: undefined symbol: {symbol}"
        wrapped = "\n".join(line[n : n + 80] for n in range(0, len(line), 80))
        [match] = tfpkg.explain(f"{wrapped}\ndone").matches
        assert match.subjects == (symbol,)
