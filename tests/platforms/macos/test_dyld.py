"""Each of dyld's rules, on a compiled fault and its healthy twin."""

import struct

import pytest

import tfpkg
from support.build import SITE, Symlink, compile_library, errors, findings, make_conda
from support.macos import compile_macho, make_fat, make_macos_wheel, stub_library

FLAT = ("-undefined", "dynamic_lookup")
FRAMEWORK, ENTRY = "libtensorflow_framework.2.dylib", "_pywrap_tensorflow_internal.so"
REGISTRY = "namespace tensorflow { struct OpDefBuilder { OpDefBuilder(); }; }\n"
REGISTER = "__ZN10tensorflow12OpDefBuilderC1Ev"
UNIVERSAL = "cp311-cp311-macosx_12_0_universal2"
LINUX_WORDS = ("ELF", "glibc", "RUNPATH", "$ORIGIN", "Linux", "soname", "-l:", "-z,", "auditwheel")


def defines(*names):
    return "".join(f"int {name}(void) {{ return 0; }}\n" for name in names)


def calls(*names, attribute=""):
    declared = "".join(f"{attribute} int {name}(void);\n" for name in names)
    return f"{declared} int use(void) {{ return {' + '.join(f'{name}()' for name in names)}; }}\n"


@pytest.fixture
def make(tmp_path):
    """Compiles a file, each in a folder of its own."""
    folders = (tmp_path / str(number) for number in range(99))
    return lambda name, *rest, **options: compile_macho(next(folders) / name, *rest, **options)


@pytest.fixture
def stub(tmp_path):
    folders = (tmp_path / f"stub{number}" for number in range(99))
    return lambda name, *symbols: stub_library(next(folders) / "a.tbd", name, symbols)


@pytest.fixture
def audit(tmp_path):
    def run(files, *against, **details):
        target = make_macos_wheel(tmp_path, files, **details) if isinstance(files, dict) else files
        [report] = tfpkg.audit(target, against).targets
        for finding in report.findings:
            text = " ".join([finding.message, finding.remedy, *finding.details])
            assert not [word for word in LINUX_WORDS if word in text], text
        return report

    return run


@pytest.fixture
def tensorflow(tmp_path, make):
    def build(source="", in_entry="", *, arch="arm64", entry_name=None, extra=None):
        source = f"{REGISTRY} tensorflow::OpDefBuilder::OpDefBuilder() {{}} {source}"
        core = make(FRAMEWORK, source, language="c++", arch=arch)
        in_entry += defines("PyInit__pywrap_tensorflow_internal")
        options = {"arch": arch, "rpaths": ["@loader_path/.."], "install_name": entry_name}
        files = {
            f"tensorflow/{FRAMEWORK}": core,
            f"tensorflow/python/{ENTRY}": make(ENTRY, in_entry, core, **options),
            "tensorflow/__init__.py": "",
        }
        details = {"name": "tensorflow", "version": "2.15.0"}
        tag = f"cp311-cp311-macosx_12_0_{arch}"
        return make_macos_wheel(core.parent, files | (extra or {}), tag=tag, **details)

    return build


def faults(report):
    """The names that each binary lacks."""
    rules = ("library-missing", "symbol-undefined")
    lacking = {}
    for finding in (each for each in report.findings if each.rule in rules):
        lacking.setdefault(finding.path, []).extend(finding.subjects)
    return lacking


def loads(report):
    return {binary.path: binary.loads for binary in report.binaries}


@pytest.mark.parametrize(
    ("name", "rpaths", "is_found"),
    [
        ("@rpath/libb.dylib", ["@loader_path/none", "@loader_path/lib"], True),
        ("@rpath/lib/libb.dylib", ["@loader_path"], True),
        ("@loader_path/lib/libb.dylib", [], True),
        ("@loader_path/lib/LIBB.dylib", [], True),
        ("@rpath/libb.dylib", [], False),
        ("@rpath/libb.dylib", ["@executable_path/lib"], False),
        ("@loader_path/libb.dylib", ["@loader_path/lib"], False),
        ("libb.dylib", ["@loader_path/lib"], False),
        ("/opt/homebrew/lib/libb.dylib", ["@loader_path/lib"], False),
    ],
)
def test_where_an_install_name_leads(make, audit, name, rpaths, is_found):
    helper = make("libb.dylib", defines("b"), install_name=name)
    user = make("a.so", calls("b"), helper, rpaths=rpaths)
    report = audit({"demo/a.so": user, "demo/lib/libb.dylib": helper})
    assert faults(report) == ({} if is_found else {"demo/a.so": [name]})
    for finding in findings(report, "library-missing"):
        assert ("Add the RPATH" in finding.remedy) == name.startswith("@rpath")


def test_the_system_is_trusted(make, stub, audit):
    system = [
        stub("/System/Library/Frameworks/Metal.framework/Metal", "_metal"),
        stub("/usr/lib/libc++.1.dylib", "_cxx"),
        stub("@rpath/libswiftCore.dylib", "_swift"),
    ]
    source = calls("metal", "cxx", "swift", "getpid", "CFRelease", "res_9_ninit", "PyList_New")
    user = make("a.so", source, *system, *FLAT, rpaths=["/usr/lib/swift"], minos="14.0")
    assert loads(audit({"a.so": user})) == {"a.so": True}


@pytest.mark.parametrize(("sdk", "verdict"), [("12.0", True), ("14.0", False)])
def test_only_an_old_sdk_falls_back_on_the_systems_folder(make, stub, audit, sdk, verdict):
    user = make("a.so", calls("f"), stub("@rpath/libc++.1.dylib", "_f"), minos=sdk)
    assert loads(audit({"a.so": user})) == {"a.so": verdict}


def test_a_library_has_the_rpaths_of_those_that_load_it(make, audit):
    inner = make("libc1.dylib", defines("c"))
    middle = make("libb.dylib", calls("c") + defines("b"), inner)
    files = {"demo/b/libb.dylib": middle, "demo/c/libc1.dylib": inner}
    lending = make("a.so", calls("b"), middle, rpaths=["@loader_path/b", "@loader_path/c"])
    assert set(loads(audit(files | {"demo/a.so": lending})).values()) == {True}
    keeping = make("a.so", calls("b"), middle, rpaths=["@loader_path/b"])
    assert faults(audit(files | {"demo/a.so": keeping}))["demo/a.so"] == ["@rpath/libc1.dylib"]


def test_a_search_is_not_reused_under_other_rpaths(make, audit):
    inner = make("libinner.dylib", defines("f"))
    middle = make("libmiddle.dylib", calls("f") + defines("g"), inner)
    files = {"libmiddle.dylib": middle, "private/libinner.dylib": inner}
    for name, more in (("a.so", ["@loader_path/private"]), ("b.so", [])):
        files[name] = make(name, calls("g"), middle, rpaths=["@loader_path", *more])
    files["c.so"] = files["a.so"]
    loads = {binary.path: binary.loads for binary in audit(files).binaries}
    assert [loads[name] for name in ("a.so", "b.so", "c.so")] == [True, False, True]


def test_a_program_knows_its_own_folder_and_no_python(make, audit):
    helper = make("libb.dylib", defines("b"))
    files = {"demo/lib/libb.dylib": helper}
    for name in ("b", "PyList_New"):
        source, rpaths = calls(name) + defines("main"), ["@executable_path/../lib"]
        files[f"demo/bin/{name}"] = make("p", source, helper, *FLAT, kind="execute", rpaths=rpaths)
    assert faults(audit(files)) == {"demo/bin/PyList_New": ["_PyList_New"]}


@pytest.mark.parametrize("chained", [False, True])
def test_a_two_level_import_is_sought_only_in_its_library(make, stub, audit, chained):
    has, lacks = make("libhas.dylib", defines("f", "g")), make("libnot.dylib", defines("h"))
    files = {"libhas.dylib": has, "libnot.dylib": lacks}
    options = {"rpaths": ["@loader_path"], "chained": chained}
    before = stub("@rpath/libnot.dylib", "_f")
    report = audit(files | {"a.so": make("a.so", calls("f", "g"), before, has, **options)})
    [finding] = errors(report)
    assert (finding.subjects, finding.causes) == (("_f",), ("wrong-library",))
    assert "found in libhas.dylib, not in libnot.dylib" in finding.details
    after = stub("@rpath/libhas.dylib", "_g")
    flat = make("a.so", calls("f", "g"), before, after, "-flat_namespace", **options)
    assert not errors(audit(files | {"a.so": flat}))


@pytest.mark.parametrize("flag", ["-reexport_library", "-needed_library"])
def test_a_library_passes_on_only_what_it_reexports(make, stub, audit, flag):
    inner = make("libinner.dylib", defines("f"))
    outer = make("libouter.dylib", defines("g"), flag, inner, rpaths=["@loader_path"])
    user = make("a.so", calls("f"), stub("@rpath/libouter.dylib", "_f"), rpaths=["@loader_path"])
    report = audit({"a.so": user, "libouter.dylib": outer, "libinner.dylib": inner})
    assert faults(report) == ({} if flag == "-reexport_library" else {"a.so": ["_f"]})


@pytest.mark.parametrize(
    ("inner_has", "lacking"), [("forwarded", {}), ("other", {"a.so": ["_forwarded"]})]
)
def test_a_single_reexport_is_followed(make, stub, audit, inner_has, lacking):
    inner = make("libinner.dylib", defines(inner_has))
    outer = make(
        "libouter.dylib", defines("forwarded"), inner, rpaths=["@loader_path"], arch="arm64"
    )
    # lld writes no re-export, but an export's flags and address take the same three bytes.
    data = bytearray(outer.read_bytes())
    node = data.index(b"_forwarded\0", data.index(b"\0\x01_forwarded\0")) + len(b"_forwarded\0") + 1
    assert data[node : node + 2] == b"\x03\0"
    data[node + 1 : node + 4] = b"\x08\x01\0"
    user = make(
        "a.so",
        calls("forwarded"),
        stub("@rpath/libouter.dylib", "_forwarded"),
        rpaths=["@loader_path"],
    )
    assert (
        faults(audit({"a.so": user, "libouter.dylib": bytes(data), "libinner.dylib": inner}))
        == lacking
    )


def test_libraries_that_reexport_each_other_end_the_search(make, stub, audit):
    here = {"rpaths": ["@loader_path"]}
    one = make("lib1.dylib", "", "-reexport_library", stub("@rpath/lib2.dylib", "_x"), **here)
    two = make("lib2.dylib", "", "-reexport_library", stub("@rpath/lib1.dylib", "_x"), **here)
    user = make("a.so", calls("f"), stub("@rpath/lib1.dylib", "_f"), **here)
    assert faults(audit({"a.so": user, "lib1.dylib": one, "lib2.dylib": two})) == {"a.so": ["_f"]}


@pytest.mark.parametrize("chained", [False, True])
def test_weak_imports_and_weak_libraries_may_be_absent(make, stub, audit, tensorflow, chained):
    gone, weak = stub("@rpath/libgone.dylib", "_f"), "__attribute__((weak_import))"
    files = {
        "library.so": make("a.so", calls("f"), "-weak_library", gone, chained=chained),
        "symbol.so": make("a.so", calls("TF_G", attribute=weak), *FLAT, chained=chained),
        "strong.so": make("a.so", calls("TF_G"), *FLAT, chained=chained),
    }
    data = make("a.so", calls("f"), gone, chained=chained).read_bytes()
    command = data.index(b"@rpath/libgone.dylib") - 24
    files["needed.so"] = data[:command] + struct.pack("<I", 0x80000018) + data[command + 4 :]
    assert faults(audit(files, tensorflow())) == {"strong.so": ["_TF_G"], "needed.so": ["_f"]}


@pytest.mark.parametrize("chained", [False, True])
def test_a_flat_c_name_that_nothing_can_supply_is_an_error(make, audit, tensorflow, chained):
    files = {"demo/a.so": make("a.so", calls("av_free", "getpid"), *FLAT, chained=chained)}
    assert faults(audit(files)) == {"demo/a.so": ["_av_free"]}
    assert faults(audit(files, tensorflow(), requires=["tensorflow"])) == {
        "demo/a.so": ["_av_free"]
    }


def test_a_flat_c_name_is_unknown_beside_libraries_that_are_not_read(make, stub, audit):
    files = {"demo/a.so": make("a.so", calls("av_free"), *FLAT)}
    opener = {"demo/__init__.py": 'ctypes.CDLL("libavutil.dylib", ctypes.RTLD_GLOBAL)'}
    apples = stub("/System/Library/Frameworks/AVKit.framework/AVKit", "_f")
    helper = make("libb.dylib", calls("f"), apples, install_name="@loader_path/libb.dylib")
    linked = {"demo/a.so": make("a.so", calls("av_free"), helper, *FLAT), "demo/libb.dylib": helper}
    for report in (audit(files | opener), audit(files, requires=["av"]), audit(linked)):
        [skip] = report.skipped
        assert loads(report)["demo/a.so"] is None and "_av_free" in skip.reason


def test_a_weak_definition_must_be_somewhere(make, audit):
    had = make("libb.dylib", f"__attribute__((weak)) {defines('f')}")
    files = {"a.so": make("a.so", calls("f"), had, rpaths=["@loader_path"], chained=True)}
    assert not errors(audit(files | {"libb.dylib": had}))
    lost = make("libb.dylib", defines("g"))
    assert faults(audit(files | {"libb.dylib": lost})) == {"a.so": ["_f"]}


def test_a_bundle_cannot_be_linked_to(make, stub, audit):
    user = make("a.so", calls("f"), stub("@loader_path/b.so", "_f"))
    assert not errors(audit({"a.so": user, "b.so": make("b.so", defines("f"))}))
    [finding] = errors(audit({"a.so": user, "b.so": make("b.so", defines("f"), kind="bundle")}))
    assert finding.subjects == ("@loader_path/b.so",) and "bundle" in " ".join(finding.details)


def test_a_flat_c_name_in_a_library_out_of_sight_is_underlinked(make, audit):
    files = {"demo/a.so": make("a.so", calls("av_free"), *FLAT)}
    [finding] = errors(audit(files | {"demo/libav.dylib": make("libav.dylib", defines("av_free"))}))
    assert (finding.causes, finding.remedy) == (("underlinked",), "Link with libav.dylib.")


def test_the_framework_is_found_by_its_install_name_alone(make, stub, audit, tensorflow):
    plugin = make("a.dylib", calls("TF_Run"), stub(f"@rpath/{ENTRY}", "_TF_Run"))
    files = {"tensorflow-plugins/a.dylib": plugin}
    assert not errors(audit(files, tensorflow(in_entry=defines("TF_Run"))))
    assert loads(audit(files)) == {"tensorflow-plugins/a.dylib": None}
    [finding] = errors(audit(files, tensorflow(entry_name=f"bazel-out/bin/{ENTRY}")))
    assert finding.subjects == (f"@rpath/{ENTRY}",)
    assert "RPATH" not in finding.remedy, "the file lacks the symbol, so reaching it cures nothing"


def test_rtld_local_hides_the_opened_module_but_not_what_it_needs(make, audit, tensorflow):
    files = {"demo/a.so": make("a.so", calls("TF_InCore", "TF_InEntry"), *FLAT)}
    sources = f'extern "C" {defines("TF_InCore")}', defines("TF_InEntry")
    assert faults(audit(files, tensorflow(*sources))) == {"demo/a.so": ["_TF_InEntry"]}
    opened_globally = {"tensorflow/python/pywrap_dlopen_global_flags.py": ""}
    assert loads(audit(files, tensorflow(*sources, extra=opened_globally))) == {"demo/a.so": True}
    assert loads(audit(files)) == {"demo/a.so": None}


LIBCXX = """
namespace std { inline namespace __1 {
template <class> struct char_traits;
template <class C, class = char_traits<C>> struct basic_string_view {};
}}
namespace absl { inline namespace lts_%s { struct string_view {}; struct Status {}; }}
namespace tensorflow { struct Status {}; }
"""


@pytest.mark.parametrize(
    ("wanted", "offered", "cause"),
    [
        ("tensorflow::F(absl::Status)", "tensorflow::F(absl::Status)", "abseil-version"),
        (
            "tensorflow::F(absl::string_view)",
            "tensorflow::F(std::basic_string_view<char>)",
            "string-view",
        ),
        ("tensorflow::F(tensorflow::Status)", "tensorflow::F(absl::Status)", "status-type"),
        ("tensorflow::F(int)", "tsl::F(int)", "namespace-moved"),
        ("tensorflow::F(int)", "tensorflow::F(std::basic_string_view<char>)", "signature-changed"),
    ],
)
def test_causes_are_told_in_libcxxs_spelling(make, audit, tensorflow, wanted, offered, cause):
    namespace, _, function = wanted.partition("::")
    source = f"{LIBCXX % 20230125} namespace {namespace} {{ void {function}; auto *p = F; }}"
    op = make("a.so", source, *FLAT, language="c++")
    namespace, _, function = offered.partition("::")
    framework = tensorflow(f"{LIBCXX % 20230802} namespace {namespace} {{ void {function} {{}} }}")
    [finding] = errors(audit({"demo/a.so": op}, framework))
    assert finding.causes == (cause,) and finding.subjects[0].startswith("__ZN10tensorflow1F")
    assert "__1" not in " ".join(finding.details)


@pytest.mark.parametrize("is_linked", [True, False])
def test_the_framework_of_another_processor_is_named(make, stub, audit, tensorflow, is_linked):
    flags = [stub(f"@rpath/{FRAMEWORK}", REGISTER)] if is_linked else FLAT
    source, rpaths = f"{REGISTRY} tensorflow::OpDefBuilder op;", ["@loader_path/../tensorflow"]
    op = make("a.so", source, *flags, language="c++", rpaths=rpaths)
    [finding] = errors(audit({"demo/a.so": op}, tensorflow(arch="x86_64")))
    assert "is for x86_64, not arm64" in finding.message and finding.causes == ("wrong-machine",)


def test_the_slices_that_will_be_used_are_judged(tmp_path, make, audit, tensorflow):
    sound = make("a.so", defines("f"))
    broken = make("a.so", calls("_Z4gonev"), *FLAT, arch="x86_64")
    files = {"demo/a.so": make_fat(tmp_path / "a.so", sound, broken)}
    [finding] = errors(audit(files, tag=UNIVERSAL))
    assert finding.subjects == ("__Z4gonev",) and "on x86_64" in finding.message
    assert not errors(audit(files))
    assert not errors(audit(files, tensorflow(), tag=UNIVERSAL))
    assert errors(audit(files, tensorflow(arch="x86_64"), tag=UNIVERSAL))


def test_a_universal_wheel_needs_every_slice(tmp_path, make, audit):
    arm, intel = (make("libb.dylib", defines("b"), arch=arch) for arch in ("arm64", "x86_64"))
    here = {"rpaths": ["@loader_path"]}
    users = (
        make("a.so", calls("b"), arm, **here),
        make("a.so", calls("b"), intel, arch="x86_64", **here),
    )
    user = make_fat(tmp_path / "a.so", *users)
    report = audit({"a.so": user, "libb.dylib": arm}, tag=UNIVERSAL)
    assert faults(report) == {"a.so": ["@rpath/libb.dylib"]}
    assert [(f.path, f.causes) for f in findings(report, "file-corrupt")] == [
        ("libb.dylib", ("wrong-machine",))
    ]
    assert not audit(
        {"a.so": user, "libb.dylib": make_fat(tmp_path / "b", arm, intel)}, tag=UNIVERSAL
    ).findings
    assert not audit({"arm/libb.dylib": arm, "intel/libb.dylib": intel}, tag=UNIVERSAL).findings


def test_a_conda_package_is_unknown_until_its_dependency_is_given(tmp_path, make, audit):
    helper = make("libb.1.0.dylib", defines("b"), install_name="@rpath/libb.1.dylib")
    # It has no RPATH, but conda's Python has one to the prefix's lib.
    user = make("a.so", calls("b"), helper)

    def package(name, files, *depends):
        return make_conda(tmp_path / name, files, name=name, depends=depends, subdir="osx-arm64")

    path = f"{SITE}/demo/a.so"
    target = package("demo", {path: user}, "libb")
    assert loads(audit(target)) == {path: None}
    files = {"lib/libb.1.0.dylib": helper, "lib/libb.1.dylib": Symlink("libb.1.0.dylib")}
    assert loads(audit(target, package("libb", files))) == {path: True}
    older = {"lib/libb.1.dylib": make("libb.1.dylib", defines("other"))}
    assert faults(audit(target, package("libb", older))) == {path: ["_b"]}
    assert faults(audit(package("demo", {path: user}, "libcxx"))) == {path: ["@rpath/libb.1.dylib"]}


def test_a_path_out_of_the_wheel_fails_whatever_else_is_installed(make, stub, audit):
    name = f"@loader_path/../../../demo.dylibs/{FRAMEWORK}"
    files = {"demo/a.so": make("a.so", calls("f"), stub(name, "_f"))}
    assert faults(audit(files, requires=["tensorflow"])) == {"demo/a.so": [name]}


@pytest.mark.parametrize(("sdk", "severity"), [("15.0", "error"), ("14.0", "warning")])
def test_a_library_that_is_named_twice(make, stub, audit, sdk, severity):
    libraries = stub("/usr/lib/lib1.dylib", "_f"), stub("/usr/lib/lib2.dylib", "_g")
    once = make("a.so", calls("f", "g"), *libraries, minos=sdk, arch="x86_64").read_bytes()
    twice, tag = once.replace(b"lib2.dylib", b"lib1.dylib"), "cp311-cp311-macosx_15_0_x86_64"
    assert not audit({"a.so": once}, tag=tag).findings
    report = audit({"a.so": twice}, tag=tag)
    [finding] = report.findings
    assert (finding.subjects, finding.severity) == (("/usr/lib/lib1.dylib",), severity)
    assert loads(report) == {"a.so": severity == "warning"}


def test_rules_for_linux_do_not_count_as_checked(make, stub, audit, tensorflow):
    source = f"{REGISTRY} tensorflow::OpDefBuilder op;"
    op = make("a.so", source, stub(f"@rpath/{FRAMEWORK}", REGISTER), language="c++")
    report = audit({"demo/a.so": op}, tensorflow(), requires=["tensorflow==2.15.*"])
    assert not report.findings and not report.skipped
    assert {"library-missing", "symbol-undefined", "framework-pin"} <= set(report.checked)
    assert not {"symbol-version", "exec-stack", "compiler-abi", "static-tls"} & set(report.checked)


def test_a_package_with_only_binaries_for_linux_is_told_so(tmp_path):
    library = compile_library(tmp_path / "a.so", defines("f"))
    [finding] = tfpkg.audit(make_macos_wheel(tmp_path, {"a.so": library})).findings
    assert finding.message == "is built for Linux, but the package is for macOS"
