"""`tfpkg explain` as a user meets it, and as docs/errors.md shows it."""

import json
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import tfpkg
from support.build import make_wheel, run_tfpkg
from support.corpus import real_package
from tfpkg.cli.explain import command

PAGE = (Path(__file__).parents[2] / "docs/errors.md").read_text()
FAULT = "NotFoundError: /gone/_ops.so: undefined symbol: __cudaPushCallConfiguration"


def test_text_a_file_and_standard_input_give_the_same(tmp_path):
    (log := tmp_path / "ci.log").write_text(FAULT)
    results = [
        run_tfpkg("explain", FAULT, "--format", "json"),
        run_tfpkg("explain", *FAULT.split(), "--format", "json"),
        run_tfpkg("explain", f"-----\n{FAULT}", "--format", "json"),
        run_tfpkg("explain", log, "--format", "json"),
        run_tfpkg("explain", "-", "--format", "json", input=FAULT),
    ]
    assert {(r.returncode, r.stdout, r.stderr) for r in results} == {(0, results[0].stdout, "")}
    document = json.loads(results[0].stdout)
    [match] = document["matches"]
    assert document["schema"] == 1 and match["message"] and "cudart" in match["remedy"]
    assert (match["rule"], match["causes"]) == ("symbol-undefined", ["cuda-stub"])
    assert match["subjects"] == ["__cudaPushCallConfiguration"]


@pytest.mark.parametrize("text", ["KeyError: 'label'", ""])
def test_unknown_text_is_said_to_be_so(text):
    result = CliRunner().invoke(command, [text])
    assert result.exit_code == 2 and "doesn't know any error in this text" in result.stdout
    result = CliRunner().invoke(command, [text, "--format=json"])
    assert result.exit_code == 2 and json.loads(result.stdout)["matches"] == []


def test_a_pipe_without_the_dash_gets_a_hint():
    result = run_tfpkg("explain", input=FAULT)
    assert "library-missing" in result.stdout and "`tfpkg explain -`" in result.stderr


def test_what_is_no_log_is_refused_with_the_reason(tmp_path):
    wheel = make_wheel(tmp_path, {"a.txt": FAULT})
    reasons = {
        (wheel,): "an archive or a binary",
        (tmp_path,): "is a folder",
        (wheel, wheel): "one log at a time",
        ("build.log",): "no such file",
        ("signature-valid",): "no rule named",
        (FAULT, "--against", "none.whl"): "no such file",
        (FAULT, "--against", wheel, "--no-audit"): "can't go with",
        ("exec-stack", "--against", wheel): "needs a log",
    }
    for arguments, reason in reasons.items():
        error = CliRunner().invoke(command, list(map(str, arguments))).exception
        assert isinstance(error, tfpkg.TfpkgError) and reason in str(error)


def test_a_log_cannot_steer_the_terminal_or_the_ci():
    text = "undefined reference to `a::b(\x07\u202e ::error ##[group]x)'"
    for style in ("text", "json"):
        output = CliRunner().invoke(command, [text, "--format", style]).stdout
        assert "a::b(" in output and not re.search("[\x07\u202e]|##\\[|^ *::", output, re.MULTILINE)


def test_a_rule_can_be_had_as_json():
    [match] = json.loads(CliRunner().invoke(command, ["cuda-stub", "--format=json"]).stdout)[
        "matches"
    ]
    assert (match["rule"], match["causes"]) == ("symbol-undefined", ["cuda-stub"])


def sessions():
    """Each command of the page, with what it reads from a here-document and what it prints."""
    for block in re.findall(r"```console\n\$ (.*?)```", PAGE, re.DOTALL):
        line, _, output = block.partition("\n")
        line, is_fed, _ = line.partition(" <<'EOF'")
        fed, _, output = output.partition("EOF\n") if is_fed else ("", "", output)
        marks = [pytest.mark.real] * ("--against" in line)
        yield pytest.param(shlex.split(line), fed, output, id=line[14:50], marks=marks)


@pytest.mark.parametrize(("words", "fed", "output"), list(sessions()))
def test_the_page_shows_real_output(words, fed, output):
    assert words[:2] == ["tfpkg", "explain"]
    # The page names a release by its spec, which stands for this wheel of the corpus.
    pinned = (re.fullmatch(r"tensorflow-cpu==(.*)", word) or word for word in words[2:])
    local = [w if isinstance(w, str) else real_package(f"tensorflow_cpu-{w[1]}") for w in pinned]
    result = CliRunner().invoke(command, list(map(str, local)), input=fed)
    printed = result.stdout
    for word, path in zip(words[2:], local, strict=True):
        printed = printed.replace(str(path), word)
    assert (result.exit_code, printed) == (0, output)


@pytest.mark.parametrize(
    ("text", "rule"),
    re.findall(r"^\| `` ?(.*?) ?`` \| (?:`([a-z-]+)`|none) \|", PAGE, re.MULTILINE),
)
def test_each_error_in_the_index_gives_its_rule(text, rule):
    explanation = tfpkg.explain(text, audit=False)
    assert [match.rule for match in explanation.matches][:1] == [rule] * bool(rule)
    assert rule or explanation.remarks


def test_no_row_of_the_index_escapes_that_test():
    index = PAGE.partition("## Find your error")[2].partition("\n## ")[0]
    rows = [row for row in index.splitlines() if re.match(r"\| (?!The error)", row)]
    assert rows and all(re.match(r"\| ``.*`` \| (`[a-z-]+`|none) \|", row) for row in rows)
