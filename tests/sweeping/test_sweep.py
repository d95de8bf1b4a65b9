"""Which pairs are judged, what is fetched for them, and what a second run does."""

import json
import sys

import pytest

import tfpkg
from support.build import SITE, compile_library, make_conda, make_wheel, run_tfpkg
from support.resolve import FRAMEWORK, TAG
from support.sweep import Channel, lines, verdicts
from tfpkg.sweeping.results import open_ledger


@pytest.fixture
def two_builds(channel):
    channel.tensorflow("2.14.0", "old")
    channel.tensorflow("2.15.0", "new")
    return channel


def test_each_package_meets_the_builds_that_its_patched_metadata_admits(two_builds, sweep, output):
    two_builds.op("unbounded")
    two_builds.op("bounded", depends=["tensorflow >=2.15"])
    two_builds.op("patched", patched=["tensorflow >=2.15"])
    two_builds.op("constraining", depends=[], constrains=["tensorflow <2.15"])
    two_builds.op("on-base", "any_op", depends=["tensorflow-base 2.14.*"])
    two_builds.add("pure", files={f"{SITE}/pure.py": ""}, depends=["tensorflow 2.15.*"])
    report = sweep(two_builds.index())
    assert verdicts(output) == {
        ("unbounded", "2.14.0-0"): "fails",
        ("unbounded", "2.15.0-0"): "ok",
        ("bounded", "2.15.0-0"): "ok",
        ("patched", "2.15.0-0"): "ok",
        ("constraining", "2.14.0-0"): "fails",
        ("on-base", "2.14.0-0"): "ok",
        ("pure", "2.15.0-0"): "ok",
    }
    assert (report.exit_status(), report.verdicts["fails"]) == (1, 2)
    failing = lines(output)[1]
    assert failing["causes"] == ["absent"]
    page = (output / "index.html").read_text()
    assert "TF_New" in failing["message"] and "TF_New" in page and failing["remedy"]


def test_python_and_shared_libraries_limit_the_pairs(channel, sweep, output):
    for name, version in (("python", "3.10"), ("python", "3.11"), ("libz", "1"), ("libz", "2")):
        channel.add(name, version)
    channel.add("middle", depends=["libz 1"])
    channel.tensorflow("2.15.0", "old", build="py310_0", depends=["python 3.10.*", "libz 1"])
    channel.tensorflow("2.15.0", "new", build="py311_0", depends=["python 3.11.*", "libz 1"])
    channel.tensorflow("2.15.0", "old", build="py311_1", depends=["python 3.11.*", "libz 2"])
    channel.op("op", depends=["tensorflow", "python >=3.11,<3.12.0a0", "middle"])
    assert sweep(channel.index()).exit_status() == 0
    assert verdicts(output) == {("op", "2.15.0-py311_0"): "ok"}
    assert not (output / "patch.yaml").exists()
    # Only the solver can tell that `middle` rules out the last build.
    assert "libz" in (output / "set-aside.jsonl").read_text()
    assert sweep(channel.folder).plan.pairs == 0
    channel.add("middle", "2.0")
    assert sweep(channel.index()).plan.pairs == 1
    assert verdicts(output)["op", "2.15.0-py311_1"] == "fails"


def test_only_what_is_needed_is_fetched_once_after_the_plan(channel, server, sweep, output):
    needed = [channel.tensorflow("2.15.0", "new"), channel.op("a"), channel.op("b")]
    channel.tensorflow("2.14.0", "old")
    for name in ("a", "b"):
        channel.records[f"{name}-1.0-0.conda"]["depends"] = ["tensorflow >=2.15", "unlinked"]
    channel.add("unlinked")
    channel.op("undeclared", depends=[])
    channel.index()
    plans = []
    sweep("ours", announce=lambda plan: plans.append((plan, server.downloads)))
    [(plan, fetched_before)] = plans
    assert (sorted(server.downloads), fetched_before) == (sorted(p.name for p in needed), [])
    assert plan.package_bytes + plan.framework_bytes == sum(p.stat().st_size for p in needed)


def test_a_library_of_a_dependency_is_fetched_and_used(channel, libraries, sweep, output):
    channel.tensorflow("2.15.0", "new")
    channel.add("helper", files={"lib/libhelper.so": libraries.helper})
    channel.op("helped", "helped_op", depends=["tensorflow", "helper"])
    channel.op("unhelped", "helped_op")
    sweep(channel.index())
    assert [(r["verdict"], r["causes"]) for r in lines(output)] == [
        ("ok", []),
        ("fails", ["library-missing"]),
    ]


def test_builds_with_the_same_exports_are_judged_once(two_builds, tmp_path, sweep, output, caplog):
    source = "void TF_New(){} int static unused = 7; void TF_Both(){unused++;}"
    rebuilt = compile_library(tmp_path / "again.so", source, f"-Wl,-soname,{FRAMEWORK}")
    files = two_builds.libraries.tensorflow(rebuilt, conda=True)
    two_builds.add("tensorflow", "2.15.1", files)
    two_builds.op("op")
    with caplog.at_level("DEBUG", "tfpkg"):
        sweep(two_builds.index())
    assert [(r["verdict"], r["same_as"]) for r in lines(output)] == [
        ("ok", "tensorflow-base-2.15.0-0.conda"),
        ("fails", None),
        ("ok", None),
    ]
    assert sum("judging 1 package on" in message for message in caplog.messages) == 2


def test_a_program_is_paired_with_the_cxx_library_that_it_asks_for(channel, sweep, output):
    for version, library in (("1", channel.libraries.old), ("2", channel.libraries.new)):
        channel.add("libtensorflow_framework", version, {f"lib/{FRAMEWORK}": library})
    files = {"lib/libuser.so": channel.libraries.new_op}
    channel.add("user", files=files, depends=["libtensorflow_framework"])
    sweep(channel.index())
    assert verdicts(output) == {
        ("user", "libtensorflow_framework-1-0"): "fails",
        ("user", "libtensorflow_framework-2-0"): "ok",
    }


def test_a_channel_without_frameworks_takes_those_of_the_configured_one(
    channel, server, libraries, sweep, output
):
    forge = Channel(server.root / "conda-forge", libraries)
    forge.tensorflow("2.15.0", "new")
    forge.op("theirs")
    forge.index()
    channel.op("op")
    sweep(channel.index())
    assert verdicts(output) == {("op", "2.15.0-0"): "ok"}


def test_a_bad_package_costs_one_line(two_builds, sweep, output):
    two_builds.op("good", "any_op")
    two_builds.op("changed").write_bytes(b"junk")
    two_builds.op("gone").unlink()
    two_builds.op("unsolvable", depends=["tensorflow", "nowhere"])
    two_builds.op("too-new", depends=["tensorflow >=3"])
    two_builds.op("garbled", patched=["tensorflow", ">=1"])
    two_builds.records[two_builds.op("unparsed").name]["build_number"] = "many"
    assert sweep(two_builds.index()).exit_status() == 0
    errors = {r["package"]: (r["framework"], *r["causes"]) for r in lines(output) if r["causes"]}
    assert errors == {
        "changed-1.0-0.conda": (None, "unreadable"),
        "garbled-1.0-0.conda": (None, "unreadable"),
        "gone-1.0-0.conda": (None, "unreadable"),
        "too-new-1.0-0.conda": (None, "no-build"),
        "unsolvable-1.0-0.conda": (None, "unsolvable"),
        "unparsed": (None, "unreadable"),
    }
    assert sorted(verdicts(output).values()) == [*["error"] * 6, "ok", "ok"]
    assert sweep(two_builds.folder, match="gone").exit_status() == 2


def test_a_fallback_channel_that_is_down_costs_only_those_who_need_it(
    two_builds, server, sweep, output
):
    (server.root / "conda-forge/noarch/repodata.json").unlink()
    two_builds.op("gpu", depends=["tensorflow-gpu"])
    two_builds.op("op", depends=["tensorflow >=2.15", "python"])
    sweep(two_builds.index())
    assert verdicts(output) == {("gpu", None): "error", ("op", "2.15.0-0"): "ok"}
    assert "dependencies were left out" in lines(output)[1]["message"]
    assert sweep(two_builds.folder).plan.pairs == 1


def test_a_bad_build_costs_its_column(channel, sweep, output):
    channel.tensorflow("2.14.0", "old").write_bytes(b"junk")
    channel.tensorflow("2.15.0", "new")
    channel.op("op")
    sweep(channel.index())
    assert verdicts(output) == {("op", "2.14.0-0"): "error", ("op", "2.15.0-0"): "ok"}
    assert "tensorflow-base-2.14.0-0.conda doesn't have the hash" in lines(output)[0]["message"]


def test_a_second_run_judges_only_what_is_new(two_builds, server, sweep, output):
    two_builds.op("a")
    two_builds.index()
    sweep("ours")
    first = {path.name: path.read_bytes() for path in output.rglob("*.*") if path.is_file()}
    server.server.requests.clear()
    assert (sweep("ours").plan.pairs, server.downloads) == (0, [])
    assert first == {path.name: path.read_bytes() for path in output.rglob("*.*") if path.is_file()}

    two_builds.op("b")
    two_builds.tensorflow("2.16.0", "old")
    plan = sweep(two_builds.index()).plan
    assert (plan.pairs, plan.recalled, len(lines(output))) == (4, 2, 6)

    two_builds.op("a", "any_op")  # It is built again, under the same name.
    assert sweep(two_builds.index()).plan.pairs == 3
    assert verdicts(output)["a", "2.14.0-0"] == "ok"


def test_a_narrower_run_reports_its_own_pairs_and_loses_no_others(two_builds, sweep, output):
    two_builds.op("good", "any_op")
    two_builds.op("bad")
    sweep(two_builds.index())
    assert sweep(two_builds.folder, match=["g*>=1", "other"]).exit_status() == 0
    assert {name for name, _ in verdicts(output)} == {"good"}
    assert not (output / "patch.yaml").exists()
    assert (sweep(two_builds.folder).plan.pairs, len(lines(output))) == (0, 4)


def test_a_line_that_was_cut_short_is_judged_again(two_builds, sweep, output):
    two_builds.op("op")
    sweep(two_builds.index())
    whole = (output / "results.jsonl").read_bytes()
    (output / "results.jsonl").write_bytes(b"[1]\n\xff\n" + whole[:-40])
    assert sweep(two_builds.folder).plan.pairs == 1
    assert (output / "results.jsonl").read_bytes() == whole


def test_a_wheelhouse(tmp_path, libraries, sweep, output):
    house = tmp_path / "house"

    def wheel(name, files, version="1.0", tag=TAG, requires=()):
        return make_wheel(house, files, name=name, version=version, tag=tag, requires=requires)

    wheel("tensorflow", libraries.tensorflow(libraries.old), "2.14.0")
    wheel("tensorflow-cpu", libraries.tensorflow(), "2.15.0")
    wheel("tensorflow", libraries.tensorflow(), "2.16.0", "cp312-cp312-manylinux2014_x86_64")
    wheel("tensorflow", libraries.tensorflow(), "2.17.0", "cp311-cp311-manylinux2014_aarch64")
    wheel("links", {"op/_ops.so": libraries.new_op})
    wheel("bounded", {"op/_ops.so": libraries.new_op}, requires=["tensorflow>=2.15"])
    wheel("ancient", {"op/_ops.so": libraries.new_op}, requires=["tensorflow<2"])
    wheel("helper", {"helper/libhelper.so": libraries.helper})
    wheel("helped", {"op/_ops.so": libraries.helped_op}, requires=["helper", "tensorflow==2.15.*"])
    wheel("lonely", {"op/_ops.so": libraries.helped_op}, requires=["other", "tensorflow==2.15.*"])
    wheel("windows", {}, tag="cp311-cp311-win_amd64", requires=["tensorflow"])
    (house / "junk-1.0-py3-none-any.whl").write_text("junk")
    assert sweep(house).plan.foreign_wheels == 1
    found = {(name, tf and tf.split("-")[1]): v for (name, tf), v in verdicts(output).items()}
    assert found == {
        ("links", "2.14.0"): "fails",
        ("links", "2.15.0"): "ok",
        ("bounded", "2.15.0"): "ok",
        ("helped", "2.15.0"): "ok",
        ("lonely", "2.15.0"): "unknown",
        ("ancient", None): "unknown",
        ("junk", None): "error",
    }
    assert sweep(house).plan.pairs == 0
    assert not (output / "patch.yaml").exists()
    wheel("other", {"helper/libhelper.so": libraries.helper})
    sweep(house, match="lonely")
    assert list(verdicts(output).values()) == ["ok"]


def test_a_dry_run_says_the_size_and_writes_nothing(two_builds, server, output):
    two_builds.op("op")
    two_builds.index()
    result = run_tfpkg("sweep", "ours", "-o", output, "--dry-run")
    assert "2 pairs to judge" in result.stdout and "kB of packages" in result.stdout
    assert (result.returncode, server.downloads, output.exists()) == (0, [], False)


def test_credentials_stay_out_of_the_results(two_builds, server, sweep, output):
    two_builds.op("op")
    two_builds.op("gone").unlink()
    two_builds.index()
    server.server.login = b"me:secret"
    assert sweep(f"{server.url.replace('//', '//me:secret@')}/ours").verdicts["ok"] == 1
    assert not [p for p in output.rglob("*.*") if p.is_file() and "secret" in p.read_text()]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("{tmp}/nowhere", {}, "no such folder"),
        ("absent", {}, "is no channel"),
        ("{tmp}/loose", {}, "conda packages but no index"),
        ("{tmp}/empty", {}, "neither a conda channel nor a folder of wheels"),
        ("{ours}/linux-64", {}, "is a channel's subdir"),
        ("ours", {"match": "typo"}, "found no package that matches typo"),
        ("ours", {"match": "op>>1"}, "--match takes a spec"),
        ("ours", {"platform": "linux-aarch64"}, "found no package .* for aarch64"),
        ("ours", {"workers": 0}, "--workers takes 1 or more"),
        ("ours", {"scheduler": ""}, "address is empty"),
        ("ours", {"scheduler": "nonsense://127.0.0.1:1"}, "no Dask scheduler answers"),
    ],
)
def test_bad_arguments(two_builds, tmp_path, output, source, options, message):
    two_builds.op("op")
    make_conda(tmp_path / "loose", {})
    (tmp_path / "empty").mkdir()
    with pytest.raises(tfpkg.TfpkgError, match=message):
        tfpkg.sweep(source.format(tmp=tmp_path, ours=two_builds.index()), output, **options)


def test_an_output_that_would_lose_files_is_refused(two_builds, output):
    two_builds.op("op")
    with pytest.raises(tfpkg.UsageError, match="is a channel"):
        tfpkg.sweep(two_builds.index(), two_builds.folder)
    with open_ledger(output), pytest.raises(tfpkg.UsageError, match="another sweep"):
        tfpkg.sweep(two_builds.folder, output)


def test_without_dask_the_extra_is_named(monkeypatch, output):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(tfpkg.UsageError, match=r"tfpkg\[sweep\]"):
        tfpkg.sweep("ours", output)


def test_both_formats_of_a_build_are_judged_once_and_patched(two_builds, sweep, output):
    two_builds.op("op")
    two_builds.op("op", suffix=".tar.bz2")
    assert sweep(two_builds.index()).plan.packages == 1
    instructions = json.loads((output / "linux-64/patch_instructions.json").read_text())
    patch = {"depends": ["tensorflow >=2.15"]}
    assert instructions["packages"] == {"op-1.0-0.tar.bz2": patch}
    assert instructions["packages.conda"] == {"op-1.0-0.conda": patch}
