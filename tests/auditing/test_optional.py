"""A package's optional parts go unchecked until their needs are given, and hide no real fault."""

import subprocess
import venv

import pytest

import tfpkg
from support.build import SITE, compile_library, errors, make_conda, make_wheel
from support.fake_tensorflow import op_library, tensorflow_wheel
from tfpkg.api.compat import compat
from tfpkg.containers.archives import unpack
from tfpkg.report.compat import render_text

UNLOCK = "namespace tsl { void unlock(); }"
CALLS_UNLOCK = UNLOCK + " void f() { tsl::unlock(); }"
TORCH_EXTRA = ["torch; extra == 'torch'"]


def library(folder, name, source="", *flags):
    return compile_library(folder / name, source, f"-Wl,-soname,{name}", *flags, compiler="g++")


def verdicts(report):
    binaries = report.targets[0].binaries
    return {each.path.rpartition("/")[2]: each.optional or each.loads for each in binaries}


def faults(report):
    return sorted((f.rule, f.path.rpartition("/")[2], *f.subjects) for f in errors(report))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    c10 = library(folder, "libc10.so")
    torch = library(folder, "libtorch_cpu.so", "int tensor;", c10, "-Wl,-rpath,$ORIGIN")
    library(folder, "libcore.so")
    library(folder, "libback.so", "extern int tensor; int f() { return tensor; }", torch, c10)
    library(folder, "libcareless.so", "", library(folder, "libforgotten.so"))
    op_library(folder, CALLS_UNLOCK)
    return folder


@pytest.fixture(scope="module")
def old(built):
    return tensorflow_wheel(built / "old", UNLOCK + " void tsl::unlock() {}", version="2.16.2")


@pytest.fixture(scope="module")
def new(built):
    return tensorflow_wheel(built / "new", version="2.19.1")


def files(built, *names, folder="demo"):
    return {f"{folder}/{name}": built / name for name in names}


@pytest.mark.parametrize(
    ("make", "declared", "advice"),
    [
        (make_wheel, {"requires": ["torch; extra == 'all'", *TORCH_EXTRA]}, "--extra torch"),
        (make_conda, {"constrains": ["pytorch >=2"]}, "--resolve"),
    ],
)
def test_a_back_end_is_not_checked_and_excuses_nothing_else(
    built, tmp_path, make, declared, advice
):
    members = files(built, "libcore.so", "libback.so", "libcareless.so", folder="lib")
    report = tfpkg.audit(make(tmp_path, members, **declared))
    assert verdicts(report) == {
        "libback.so": "back-end",
        "libcareless.so": False,
        "libcore.so": True,
    }
    assert faults(report) == [("library-missing", "libcareless.so", "libforgotten.so")]
    [reason] = {skip.reason for skip in report.targets[0].skipped if "libback.so" in skip.reason}
    assert advice in reason and "library-missing" not in report.targets[0].checked
    # Undeclared, it is no optional part. It waits for its framework, like any op library.
    assert verdicts(tfpkg.audit(make(tmp_path / "undeclared", members)))["libback.so"] is None


@pytest.mark.parametrize(("constraint", "verdict"), [("other", "back-end"), ("other <0a0", False)])
def test_a_conda_package_may_hold_a_library_of_any_name(built, tmp_path, constraint, verdict):
    members = files(built, "libcore.so", "libcareless.so", folder="lib")
    report = tfpkg.audit(make_conda(tmp_path, members, constrains=[constraint]))
    assert verdicts(report)["libcareless.so"] == verdict


def test_a_back_end_is_judged_once_its_extra_is_given(built, tmp_path):
    wheel = make_wheel(tmp_path, files(built, "libcore.so", "libback.so"), requires=TORCH_EXTRA)
    torch = files(built, "libtorch_cpu.so", "libc10.so", folder="torch/lib")
    report = tfpkg.audit(wheel, make_wheel(tmp_path, torch, name="torch"))
    assert verdicts(report) == {"libback.so": True, "libcore.so": True}
    torch["torch/lib/libtorch_cpu.so"] = library(tmp_path, "libtorch_cpu.so")
    report = tfpkg.audit(wheel, make_wheel(tmp_path, torch, name="torch", version="2"))
    assert faults(report) == [("symbol-undefined", "libback.so", "tensor")]


def test_an_environment_may_lack_a_back_end(built, old, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    members = files(built, "_ops.so", "libback.so")
    for wheel in (old, make_wheel(tmp_path, members, requires=TORCH_EXTRA)):
        unpack(wheel, tmp_path / "env" / SITE)
    report = tfpkg.audit(tmp_path / "env")
    assert verdicts(report)["libback.so"] == "back-end" and not errors(report)


@pytest.mark.parametrize(
    ("folder", "extra", "verdict"),
    [
        ("demo/vendors/acme_npu", "demo-sdk-acme", "back-end"),
        ("demo/vendors/other", "demo-sdk-acme", False),
        ("demo/python", "python-dateutil", False),
    ],
)
def test_a_back_end_may_lie_in_a_folder_named_for_it(built, tmp_path, folder, extra, verdict):
    members = files(built, "libcore.so") | files(built, "libcareless.so", folder=folder)
    report = tfpkg.audit(make_wheel(tmp_path, members, requires=[f"{extra}; extra == 'npu'"]))
    assert verdicts(report) == {"libcareless.so": verdict, "libcore.so": True}


def test_a_helper_of_a_back_end_is_optional_too(built, tmp_path):
    helper = library(tmp_path, "libhelper.so", "", built / "libc10.so")
    top = library(
        tmp_path, "libtop.so", "", helper, built / "libtorch_cpu.so", "-Wl,-rpath,$ORIGIN"
    )
    members = files(built, "libcore.so") | {"demo/libhelper.so": helper, "demo/libtop.so": top}
    report = tfpkg.audit(make_wheel(tmp_path, members, requires=TORCH_EXTRA))
    assert verdicts(report) == {
        "libcore.so": True,
        "libhelper.so": "back-end",
        "libtop.so": "back-end",
    }


def test_an_optional_op_library_is_excused_only_what_is_optional(built, old, new, tmp_path):
    def audit(framework, *needs, others=("libcore.so",)):
        op = op_library(tmp_path, CALLS_UNLOCK, *(built / name for name in needs))
        members = files(built, *others) | {"demo/_ops.so": op}
        return tfpkg.audit(make_wheel(tmp_path, members, requires=TORCH_EXTRA), framework)

    assert verdicts(audit(old, "libtorch_cpu.so"))["_ops.so"] == "back-end"
    assert faults(audit(new, "libtorch_cpu.so")) == [
        ("symbol-undefined", "_ops.so", "_ZN3tsl6unlockEv")
    ]
    assert faults(audit(old, "libtorch_cpu.so", "libforgotten.so")) == [
        ("library-missing", "_ops.so", "libforgotten.so")
    ]
    assert verdicts(audit(old, "libtorch_cpu.so", others=())) == {"_ops.so": False}


@pytest.fixture(scope="module")
def codecs(built):
    for version in (1, 2):
        codec = library(built, f"libcodec.so.{version}")
        rpath = "-Wl,-rpath,$ORIGIN/../codec"
        op_library(built, "void decode() {}", codec, rpath, name=f"_codec_{version}.so")
    return files(built, "_ops.so", "_codec_1.so", "_codec_2.so")


@pytest.mark.parametrize("requires", [[], ["something-not-given"]])
def test_alternatives_veto_no_pin(codecs, old, new, tmp_path, requires):
    wheel = make_wheel(tmp_path, codecs, requires=requires)
    assert faults(tfpkg.audit(wheel, new)) == [("symbol-undefined", "_ops.so", "_ZN3tsl6unlockEv")]
    table = compat(wheel, [old, new])
    assert (table.supported_pins, table.exit_status()) == (("tensorflow>=2.16,<2.17",), 0)
    assert "_codec_1.so  optional    optional" in render_text(table)


def test_the_alternative_that_is_given_is_judged(built, codecs, old, tmp_path):
    given = make_wheel(tmp_path, files(built, "libcodec.so.2", folder="codec"), name="codec")
    report = tfpkg.audit(make_wheel(tmp_path, codecs), [old, given])
    assert verdicts(report) == {"_codec_1.so": "alternative", "_codec_2.so": True, "_ops.so": True}


def test_ops_that_merely_need_different_versions_are_no_alternatives(built, codecs, old, tmp_path):
    other = op_library(tmp_path, "void resample() {}", built / "libcodec.so.2", name="_audio.so")
    unrelated = files(built, "_codec_1.so") | {"demo/_audio.so": other}
    assert set(verdicts(tfpkg.audit(make_wheel(tmp_path, unrelated), old)).values()) == {False}
    assert compat(make_wheel(tmp_path, unrelated), old).supported_pins == ()
    stale = codecs | files(built, "libcodec.so.2", folder="codec")
    assert faults(tfpkg.audit(make_wheel(tmp_path, stale), old)) == [
        ("library-missing", "_codec_1.so", "libcodec.so.1")
    ]


def extension(folder, name, source, *needs):
    source += f" void PyInit_{name.partition('.')[0]}(void) {{}}"
    return {f"demo/{name}": compile_library(folder / name, source, *needs)}


def test_alternative_extensions_may_be_named_after_their_library(tmp_path):
    one = extension(tmp_path, "MPI.one.so", "", library(tmp_path, "libmpi.so.12"))
    other = extension(tmp_path, "MPI.other.so", "", library(tmp_path, "libmpi.so.40"))
    assert set(verdicts(tfpkg.audit(make_wheel(tmp_path, one | other))).values()) == {"alternative"}
    assert verdicts(tfpkg.audit(make_wheel(tmp_path, one))) == {"MPI.one.so": False}


POOL = "void start() {} void submit() {} void stop() {}"


@pytest.mark.parametrize(
    ("name", "fallback", "verdict"),
    [
        ("gomppool.so", POOL, "alternative"),
        ("omppool.so", POOL, "alternative"),
        ("solver.so", POOL, False),
        ("omppool.so", "void start() {} void parse() {}", False),
    ],
)
def test_a_binary_named_for_its_library_may_have_a_fallback(tmp_path, name, fallback, verdict):
    source = POOL + " int omp_get_max_threads(); int _count() { return omp_get_max_threads(); }"
    members = extension(tmp_path, name, source, "-lgomp") | extension(tmp_path, "q.so", fallback)
    assert verdicts(tfpkg.audit(make_wheel(tmp_path, members))) == {name: verdict, "q.so": True}


STEP = "namespace SIM_NS { void step(); }"
DEFINES_STEP = STEP + " void SIM_NS::step() {}"


def plugin_wheel(folder, entry="simplugin_init", *flags, requires=("sim; extra == 'sim'",)):
    source = f'{STEP} extern "C" void {entry}() {{ SIM_NS::step(); }}'
    plugin = compile_library(folder / "libp.so", source, *flags, compiler="g++")
    return make_wheel(folder, {"demo/libp.so": plugin}, requires=requires)


def test_a_plugin_waits_for_its_host(tmp_path):
    wheel = plugin_wheel(tmp_path, requires=["lexer-sim; extra == 'docs'", "sim; extra == 'run'"])
    report = tfpkg.audit(wheel)
    assert verdicts(report) == {"libp.so": "plug-in"} and not errors(report)
    assert "(sim); pass --extra run" in report.targets[0].skipped[0].reason
    for source, loads in ((DEFINES_STEP, True), ("", False)):
        host = make_wheel(tmp_path, {"sim/x.so": library(tmp_path, "x.so", source)}, name="sim")
        assert verdicts(tfpkg.audit(wheel, host)) == {"libp.so": loads}


def test_a_program_that_exports_the_symbols_is_a_host(tmp_path):
    command = ["g++", "-x", "c++", "-", "-rdynamic", "-o", tmp_path / "run"]
    subprocess.run(command, input=DEFINES_STEP + " int main() {}", text=True, check=True)
    host = make_conda(tmp_path, {"bin/run": tmp_path / "run"}, name="program")
    assert verdicts(tfpkg.audit(plugin_wheel(tmp_path, requires=()), host)) == {"libp.so": True}


def test_a_library_with_no_sign_of_a_host_is_just_broken(tmp_path):
    assert verdicts(tfpkg.audit(plugin_wheel(tmp_path, "f"))) == {"libp.so": "plug-in"}
    for flags, requires in (([], ["sim"]), (["-Wl,-soname,libp.so"], ["sim; extra == 'sim'"])):
        report = tfpkg.audit(plugin_wheel(tmp_path, "f", *flags, requires=requires))
        assert faults(report) == [("symbol-undefined", "libp.so", "_ZN6SIM_NS4stepEv")]


OPENS = """
#include <dlfcn.h>
int api(void) { return 1; }
int run(const char *path) { return dlopen(path, RTLD_NOW) == 0; }
"""
CALLS_API = "int api(void); int boot(void) { return api(); }"


@pytest.fixture(scope="module")
def interpreter(tmp_path_factory):
    """A program that opens its argument, and that has all its code in a library."""
    folder = tmp_path_factory.mktemp("interpreter")
    core = compile_library(folder / "lib/libvm.so", OPENS, "-Wl,-soname,libvm.so")
    (folder / "bin").mkdir()
    source = "int run(const char *); int main(int n, char **words) { return run(words[1]); }"
    command = ["gcc", "-x", "c", "-", "-x", "none", core, "-Wl,-rpath,$ORIGIN/../lib"]
    subprocess.run([*command, "-o", folder / "bin/vm"], input=source, text=True, check=True)
    return {"bin/vm": folder / "bin/vm", "lib/libvm.so": core}


@pytest.mark.parametrize(("more", "loads"), [("", True), ("int x(); int y() { x(); }", False)])
def test_a_module_is_judged_in_the_program_that_opens_it(interpreter, tmp_path, more, loads):
    module = compile_library(tmp_path / "Socket.so", CALLS_API + more)
    assert (subprocess.run([interpreter["bin/vm"], module]).returncode == 0) is loads
    member = {"lib/vm/Socket.so": module}
    together = tfpkg.audit(make_conda(tmp_path / "one", interpreter | member))
    add_on = make_conda(tmp_path, member, depends=["libvmclient"])
    beside = tfpkg.audit(add_on, make_conda(tmp_path, interpreter, name="vm"))
    hostless = make_conda(tmp_path / "hostless", member, depends=["libgcc", "python"])
    assert verdicts(tfpkg.audit(hostless)) == {"Socket.so": False}
    assert verdicts(together)["Socket.so"] is verdicts(beside)["Socket.so"] is loads
    assert faults(beside) == ([] if loads else [("symbol-undefined", "Socket.so", "x")])
    assert verdicts(tfpkg.audit(add_on)) == {"Socket.so": "plug-in"}


@pytest.mark.parametrize(
    ("path", "flags"),
    [("lib/libuser.so", []), ("lib/user.so", ["-Wl,-soname,user.so"]), (f"{SITE}/d/user.so", [])],
)
def test_what_is_made_for_a_linker_or_for_python_has_no_host(interpreter, tmp_path, path, flags):
    members = interpreter | {path: compile_library(tmp_path / "user.so", CALLS_API, *flags)}
    assert faults(tfpkg.audit(make_conda(tmp_path, members))) == [
        ("symbol-undefined", path.rpartition("/")[2], "api")
    ]


def test_a_host_also_serves_the_libraries_that_a_plugin_needs(interpreter, tmp_path):
    helper = compile_library(tmp_path / "libhelper.so", CALLS_API, "-Wl,-soname,libhelper.so")
    plugin = library(tmp_path, "libvm_extra.so", "", helper, "-Wl,-rpath,$ORIGIN")
    assert subprocess.run([interpreter["bin/vm"], plugin]).returncode == 0
    members = interpreter | {"lib/libhelper.so": helper, "lib/libvm_extra.so": plugin}
    assert set(verdicts(tfpkg.audit(make_conda(tmp_path, members))).values()) == {True}
    del members["bin/vm"]
    assert verdicts(tfpkg.audit(make_conda(tmp_path, members)))["libvm_extra.so"] is False


def test_a_leftover_test_library_is_not_checked_but_an_op_with_test_code_fails(
    built, old, tmp_path
):
    source = "namespace testing { void Init(); } void g() { testing::Init(); }" + CALLS_UNLOCK
    members = files(built, "_ops.so") | {"demo/libcases.so": library(tmp_path, "l.so", source)}
    wheel = make_wheel(tmp_path, members)
    assert verdicts(tfpkg.audit(wheel, old)) == {"_ops.so": True, "libcases.so": "test"}
    assert compat(wheel, old).supported_pins == ("tensorflow>=2.16,<2.17",)
    broken = make_wheel(tmp_path, {"demo/tests/_ops.so": op_library(tmp_path, source)})
    assert faults(tfpkg.audit(broken, old)) == [
        ("symbol-undefined", "_ops.so", "_ZN7testing4InitEv")
    ]


@pytest.mark.parametrize(
    ("path", "verdict"),
    [("demo/tests/liba.so", "test"), ("demo/liblatest.so", False), ("test_kit/liba.so", False)],
)
def test_a_library_among_the_tests(built, tmp_path, path, verdict):
    report = tfpkg.audit(make_wheel(tmp_path, {path: built / "libcareless.so"}))
    assert list(verdicts(report).values()) == [verdict]
