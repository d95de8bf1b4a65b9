"""The rules on LC_RPATHs and install names, and their repair."""

import subprocess

import pytest

import tfpkg
from support.build import errors, findings, make_conda
from support.fix import snapshot, valid_conda, valid_wheel
from support.hook import Build
from support.macos import compile_macho, make_fat, make_macos_wheel, objdump, stub_library
from support.macos_edits import (
    ALONE,
    HELPER,
    KEEPS_DUPLICATES,
    USER,
    compile_fat,
    llvm_view,
    rpaths,
    sign_like_codesign,
    wrong_pages,
)
from tfpkg.containers.archives import unpack
from tfpkg.core.errors import RefusedEditError
from tfpkg.platforms.macos.edit.outline import check_edited, read_outline, rpath_doubts

LEAKED = "/Users/builder/demo/build"
BAZEL = "@loader_path/../../_solib_darwin_arm64/_U_S_Sdemo"
ROOM = ("-headerpad", "400")


@pytest.fixture(scope="module")
def helper(tmp_path_factory):
    return compile_fat(tmp_path_factory.mktemp("helper") / "libhelper.dylib", HELPER)


def repaired(target, folder, name="demo/op.so"):
    """Repairs an archive, checks its records, and returns the result and one of its files."""
    result = tfpkg.fix(target, folder / "fixed")
    output = folder / "fixed" / target.name
    files = valid_wheel(output) if target.suffix == ".whl" else valid_conda(output)
    (folder / "result").write_bytes(files[name])
    assert tfpkg.fix(output, dry_run=True).repair.changes == ()
    return result, folder / "result"


def test_each_kind_of_entry_is_judged_as_dyld_reads_it(tmp_path):
    good = ["@loader_path", "@loader_path/", "/usr/lib/swift", "@executable_path/../Frameworks"]
    unsafe, dead = [LEAKED, "$ORIGIN/../demo", "lib"], [BAZEL, "@loader_path/none"]
    op = compile_macho(tmp_path / "op.so", ALONE, *ROOM, rpaths=good + unsafe + dead)
    wheel = make_macos_wheel(tmp_path, {"demo/op.so": op})
    found = {finding.rule: list(finding.subjects) for finding in tfpkg.audit(wheel).findings}
    assert found == {"rpath-unsafe": unsafe, "rpath-dead": dead}
    result, fixed = repaired(wheel, tmp_path)
    assert (rpaths(fixed), result.audit.findings) == (good, ())
    assert LEAKED.encode() not in fixed.read_bytes()


@pytest.mark.parametrize("chained", [False, True])
def test_a_leaked_entry_gives_way_to_one_that_reaches_the_library(tmp_path, helper, chained):
    op = compile_macho(tmp_path / "op.so", USER, helper, rpaths=[LEAKED], chained=chained)
    wheel = make_macos_wheel(tmp_path, {"demo/op.so": op, "demo/lib/libhelper.dylib": helper})
    assert {f.rule for f in errors(tfpkg.audit(wheel))} == {"rpath-unsafe", "library-missing"}
    result, fixed = repaired(wheel, tmp_path)
    assert (result.exit_status(), rpaths(fixed)) == (0, ["@loader_path/lib"])
    assert (wrong_pages(fixed), llvm_view(fixed)) == ([0], llvm_view(op))


def test_the_linux_spelling_of_the_own_folder_is_translated(tmp_path, helper):
    op = compile_macho(tmp_path / "op.so", USER, helper, rpaths=["$ORIGIN/lib"])
    wheel = make_macos_wheel(tmp_path, {"demo/op.so": op, "demo/lib/libhelper.dylib": helper})
    result, _ = repaired(wheel, tmp_path)
    assert "replace $ORIGIN/lib with @loader_path/lib" in result.repair.changes[0].summary


@pytest.mark.parametrize(("sdk", "loads"), [("0.0", False), ("13.3", True), ("15.4", False)])
def test_a_duplicate_is_reported_also_for_the_package_that_needs_it(tmp_path, sdk, loads):
    twice = {"rpaths": ["@loader_path"] * 2, "linker": KEEPS_DUPLICATES}
    versions = ("-platform_version", "macos", "12.0", sdk)
    library = compile_macho(tmp_path / "libhelper.dylib", HELPER, *versions, **twice)
    details = {"subdir": "osx-arm64", "depends": ["__osx >=12"]}
    package = make_conda(tmp_path, {"lib/libhelper.dylib": library}, name="helper", **details)
    report = tfpkg.audit(package)
    assert [(f.rule, f.subjects) for f in errors(report)] == [
        ("rpath-duplicate", ("@loader_path",))
    ]
    assert report.targets[0].binaries[0].loads is loads
    op = compile_macho(tmp_path / "op.so", USER, library, rpaths=["@loader_path"])
    user = make_conda(tmp_path, {"lib/op.so": op}, **details)
    [inherited] = findings(tfpkg.audit(user, against=package), "rpath-duplicate")
    assert inherited.severity == ("note" if loads else "error")
    assert "helper 1.0" in inherited.remedy
    result, fixed = repaired(package, tmp_path, "lib/libhelper.dylib")
    assert (result.audit.findings, rpaths(fixed), wrong_pages(fixed)) == ((), ["@loader_path"], [0])


def test_each_slice_of_a_fat_file_keeps_its_own_entries(tmp_path, helper):
    entries = {"x86_64": ["/usr/lib/swift", LEAKED], "arm64": ["@loader_path"] * 2}
    slices = [
        compile_macho(tmp_path / a, USER, helper, arch=a, rpaths=r, linker=KEEPS_DUPLICATES)
        for a, r in entries.items()
    ]
    op = make_fat(tmp_path / "op.so", *slices)
    files = {"demo/op.so": op, "demo/lib/libhelper.dylib": helper}
    wheel = make_macos_wheel(tmp_path, files, tag="py3-none-macosx_12_0_universal2")
    result, fixed = repaired(wheel, tmp_path)
    assert result.audit.findings == ()
    assert rpaths(fixed, "x86_64") == ["/usr/lib/swift", "@loader_path/lib"]
    assert rpaths(fixed, "arm64") == ["@loader_path", "@loader_path/lib"]
    assert (wrong_pages(fixed), llvm_view(fixed)) == ([0], llvm_view(op))


@pytest.mark.parametrize(
    ("name", "place", "expected"),
    [
        (f"{LEAKED}/libhelper.dylib", "libhelper.dylib", "@loader_path/lib/libhelper.dylib"),
        ("libhelper.dylib", "libhelper.dylib", "@loader_path/lib/libhelper.dylib"),
        ("@rpath/Helper.framework/Helper", "Helper.framework/Helper", "path @loader_path/lib ("),
    ],
)
def test_a_shipped_library_is_reached_whatever_its_install_name(tmp_path, name, place, expected):
    library = compile_macho(tmp_path / "library", HELPER, install_name=name)
    op = compile_macho(tmp_path / "op.so", USER, library, *ROOM)
    wheel = make_macos_wheel(tmp_path, {"demo/op.so": op, f"demo/lib/{place}": library})
    assert findings(tfpkg.audit(wheel), "library-missing")
    result, fixed = repaired(wheel, tmp_path)
    assert (result.audit.findings, wrong_pages(fixed)) == ((), [0])
    assert expected in objdump(fixed, "-p")


def test_no_op_is_led_to_a_bundled_copy_of_the_framework(tmp_path):
    name = "libtensorflow_framework.2.dylib"
    copy = compile_macho(tmp_path / name, HELPER, install_name=f"@loader_path/../../../{name}")
    op = compile_macho(tmp_path / "op.so", USER, copy, *ROOM)
    result, _ = repaired(
        make_macos_wheel(tmp_path, {"demo/op.so": op, f"demo/{name}": copy}), tmp_path
    )
    assert result.repair.changes == ()
    assert "second copy" in result.repair.left[0].reason


def test_install_names_of_the_build_machine_that_stop_nothing_are_warnings(tmp_path):
    name = f"{LEAKED}/libhelper.dylib"
    library = compile_macho(tmp_path / "libhelper.dylib", HELPER, install_name=name)
    files = {"lib/op.so": compile_macho(tmp_path / "op.so", USER, "-weak_library", library)}
    files |= {"lib/libhelper.dylib": library, "share/private.dylib": library}
    report = tfpkg.audit(make_conda(tmp_path, files, subdir="osx-arm64", depends=["__osx >=12"]))
    assert [(f.path, f.severity, f.causes, f.subjects) for f in report.findings] == [
        (path, "warning", ("install-name",), (name,))
        for path in ("lib/libhelper.dylib", "lib/op.so")
    ]


def test_a_full_header_or_a_certificate_leaves_the_file(tmp_path, helper):
    full = compile_macho(tmp_path / "full.so", USER, helper, "-headerpad", "0")
    sealed = compile_macho(tmp_path / "sealed.so", USER, helper, *ROOM)
    files = {"demo/op.so": full, f"demo/{'deep/' * 20}libhelper.dylib": helper}
    files["demo/sealed.so"] = sign_like_codesign(sealed, certificate=b"Developer ID")
    wheel = make_macos_wheel(tmp_path, files)
    result, _ = repaired(wheel, tmp_path)
    assert (tmp_path / "fixed" / wheel.name).read_bytes() == wheel.read_bytes()
    reasons = {left.path: left.reason for left in result.repair.left}
    assert "-headerpad_max_install_names" in reasons["demo/op.so"]
    assert "certificate" in reasons["demo/sealed.so"]
    assert result.exit_status() == 1


def test_a_folder_is_repaired_in_place_and_that_is_undone(tmp_path, helper):
    op = compile_fat(tmp_path / "op.so", USER, helper, rpaths=[LEAKED])
    files, folder = {"demo/op.so": op, "demo/lib/libhelper.dylib": helper}, tmp_path / "unpacked"
    unpack(make_macos_wheel(tmp_path, files), folder)
    before = snapshot(folder)
    assert tfpkg.fix(folder, dry_run=True).repair.changes
    assert snapshot(folder) == before
    assert tfpkg.fix(folder).exit_status() == 0
    assert wrong_pages(folder / "demo/op.so") == [0, 0]
    assert tfpkg.fix(folder).repair.changes == ()
    tfpkg.fix(folder, undo=True)
    assert snapshot(folder) == before


@pytest.mark.parametrize("is_twin", [False, True])
def test_an_entry_in_use_on_this_disk_goes_only_for_the_same_library(tmp_path, is_twin):
    used = compile_macho(tmp_path / "build/libhelper.dylib", HELPER)
    folder = tmp_path / "project/folder"
    compile_macho(folder / "demo/lib/libhelper.dylib", HELPER if is_twin else HELPER + "int other;")
    op = compile_macho(folder / "demo/op.so", USER, used, *ROOM, rpaths=[used.parent])
    tfpkg.fix(folder)
    assert rpaths(op)[0] == ("@loader_path/lib" if is_twin else str(used.parent))


def test_the_hook_mends_what_the_builder_will_not(tmp_path, helper, monkeypatch):
    build = Build(tmp_path)
    for folder in (build.prefix / "conda-meta", tmp_path / "recipe", tmp_path / "work"):
        folder.mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    compile_macho(build.prefix / "lib/demo/libhelper.dylib", HELPER, "-no_adhoc_codesign")
    own = f"{build.prefix}/lib"
    options = {"rpaths": [own, own], "linker": KEEPS_DUPLICATES}
    op = compile_macho(build.prefix / "lib/op.so", USER, helper, *ROOM, **options)
    result = build.run("BUILD", target_platform="osx-arm64")
    assert result.report.findings == ()
    assert rpaths(op) == [own, "@loader_path/demo"]
    assert wrong_pages(op) == wrong_pages(op.parent / "demo/libhelper.dylib") == [0]
    assert "LIEF verified the LC_RPATHs of 2 binaries" in result.report.targets[0].remarks


def test_an_edit_that_changes_anything_else_is_refused(tmp_path):
    op = compile_macho(tmp_path / "op.so", 'const char *text = "right";', rpaths=["/right"])
    outline, data = read_outline(op), op.read_bytes()
    assert check_edited(op, outline) == outline
    assert rpath_doubts({op: [()]}) == {op: "LIEF reads the RPATHs /right, not no RPATH"}
    op.write_bytes(b"wrong".join(data.rsplit(b"right", 1)))
    with pytest.raises(RefusedEditError, match="wrong contents"):
        check_edited(op, outline)
    op.write_bytes(data)
    subprocess.run(["llvm-install-name-tool-19", "-id", "other", op], check=True)
    with pytest.raises(RefusedEditError, match="wrong load commands"):
        check_edited(op, outline)


def test_build_paths_are_reported_in_code_and_rewritten_only_in_text(tmp_path):
    root = "/Users/runner/conda-bld/demo_1700000000000"
    source = f'const char *a = "{root}/_build_env/share/t.bin", *b = "{root}/work/op.cc";'
    files = {"lib/op.so": compile_fat(tmp_path / "op.so", source)}
    files["bin/tool"] = f"#!/bin/sh\ncat {root}/_build_env/share/t.bin\n"
    package = make_conda(tmp_path, files, subdir="osx-arm64", depends=["__osx >=12"])
    result, fixed = repaired(package, tmp_path, "lib/op.so")
    assert fixed.read_bytes() == files["lib/op.so"].read_bytes()
    assert [change.path for change in result.repair.changes] == ["bin/tool"]
    [left], [finding] = result.repair.left, result.audit.findings
    assert "Mach-O" in left.reason
    assert (finding.causes, finding.subjects) == (("unanalysed",), (left.subject,))
    assert any(r.startswith("1 build path is only") for r in result.audit.targets[0].remarks)


def test_an_entry_that_only_one_slice_has_is_given_to_the_other(tmp_path, helper):
    arm = compile_macho(tmp_path / "arm", USER, helper, *ROOM, rpaths=["@loader_path/lib"])
    intel = compile_macho(tmp_path / "intel", USER, helper, *ROOM, arch="x86_64")
    files = {"demo/op.so": make_fat(tmp_path / "op.so", arm, intel)}
    files["demo/lib/libhelper.dylib"] = helper
    wheel = make_macos_wheel(tmp_path, files, tag="cp311-cp311-macosx_12_0_universal2")
    result, fixed = repaired(wheel, tmp_path)
    assert (result.exit_status(), rpaths(fixed)) == (0, ["@loader_path/lib"] * 2)
    assert wrong_pages(fixed) == [0]


@pytest.mark.parametrize("is_exported", [True, False])
def test_no_entry_is_added_for_a_framework_that_lacks_the_symbols(tmp_path, is_exported):
    """TensorFlow 2.20 renamed the module that tensorflow-metal links, and emptied it."""
    name = "_pywrap_tensorflow_internal.so"
    source = "void TF_Run(void) {}" if is_exported else ""
    entry = compile_macho(tmp_path / name, source, install_name=f"bazel-out/{name}")
    files = {f"tensorflow/python/{name}": entry, "tensorflow/__init__.py": ""}
    framework = make_macos_wheel(tmp_path, files, name="tensorflow", version="2.20.0")
    stub = stub_library(tmp_path / "old.tbd", f"@rpath/{name}", ["_TF_Run"])
    source = "void TF_Run(void); void use(void) { TF_Run(); }"
    plugin = compile_macho(tmp_path / "a.dylib", source, stub, *ROOM)
    wheel = make_macos_wheel(tmp_path, {"tensorflow-plugins/a.dylib": plugin})
    repair = tfpkg.fix(wheel, against=[framework], dry_run=True).repair
    assert len(repair.changes) == is_exported
    assert ["cure nothing" in each.reason for each in repair.left] == [True] * (not is_exported)
