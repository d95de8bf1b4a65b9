"""Each known fault is read from its log, however that log was wrapped, stamped or encoded."""

import html
import io
import json
import re
import string
import textwrap
import tomllib
from pathlib import Path

import pytest

import tfpkg
from tfpkg.explaining.table import MessageKind, known_messages
from tfpkg.registry import REGISTRY
from tfpkg.settings.rules import RULES

LOGS = tomllib.loads(Path(__file__).with_name("logs.toml").read_text())
MESSAGES = known_messages(REGISTRY.frameworks)


def each_line(change):
    return lambda text: "\n".join(map(change, text.splitlines()))


def folded(width):
    """As a terminal wraps: at one column, even inside a word."""
    return each_line(
        lambda line: "\n".join(line[n : n + width] for n in range(0, len(line), width))
    )


def both(first, second):
    return lambda text: second(first(text))


stamped = each_line("2025-03-04T10:11:12.1234567Z {}".format)
coloured = each_line(lambda line: "\x1b[1;31m" + line.replace(":", "\x1b[0m:\x1b[33m") + "\x1b[0m")
DISGUISES = {
    "plain": str,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "coloured": coloured,
    "colours without their escape": lambda text: coloured(text).replace("\x1b", ""),
    "stamped": stamped,
    "gh run view": both(stamped, each_line("test (3.11)\tRun tests\t{}".format)),
    "docker build": each_line("#12 34.56 {}".format),
    "pytest": each_line("E   {}".format),
    "mpi": each_line("[1,0]<stderr>:{}".format),
    "quoted": both(folded(72), each_line("> > {}".format)),
    "boxed": both(folded(76), lambda t: "\n".join(f"│ {x:76} │" for x in t.splitlines())),
    "json": lambda text: json.dumps({"log": coloured(text)}),
    "json twice": lambda text: json.dumps(json.dumps(text)),
    "repr": repr,
    "html": html.escape,
    "one line": lambda text: " ".join(text.splitlines()),
    "words wrapped": each_line(lambda line: textwrap.fill(line, 70)),
    "folded, then stamped": both(folded(80), stamped),
    "stamped, then folded": both(stamped, folded(100)),
    "folded, coloured, crlf": both(folded(60), lambda text: coloured(text).replace("\n", "\r\n")),
}


def seen(log, text):
    matches = tfpkg.explain(text, audit=False).matches
    found = {"rules": [match.rule for match in matches]}
    if matches:
        found |= {key: list(getattr(matches[0], key)) for key in ("causes", "subjects", "files")}
    return {key: found.get(key) for key in log if key != "text"}


def expected(log):
    return {key: value for key, value in log.items() if key != "text"}


@pytest.mark.parametrize("name", LOGS)
def test_a_log_reads_the_same_in_every_disguise(name):
    log = LOGS[name]
    results = {style: seen(log, disguise(log["text"])) for style, disguise in DISGUISES.items()}
    assert {style: got for style, got in results.items() if got != expected(log)} == {}


@pytest.mark.parametrize(
    "name", ["cuda-stub", "changed-signature", "long-name", "libdevice-under-a-build-folder"]
)
def test_a_break_may_fall_anywhere(name):
    log = LOGS[name]
    results = {width: seen(log, folded(width)(log["text"])) for width in range(30, 131)}
    assert {width: got for width, got in results.items() if got != expected(log)} == {}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_may_be_saved_in_another_encoding(encoding):
    log = LOGS["glibcxx"]
    saved = f"caf\N{LATIN SMALL LETTER E WITH ACUTE}\n{log['text']}".replace("\n", "\r\n")
    assert seen(log, io.BytesIO(saved.encode(encoding))) == expected(log)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        "OSError: /home/j\xf3zef/\u5f20/_ops.so: undefined symbol: f",
        "version \u2018GLIBC_2.34\u2019 not found",
        "_ZN10tensorflow12OpDefBuilder4AttrESs",
    ],
)
def test_a_byte_order_mark_changes_nothing(encoding, text):
    saved = io.BytesIO(f"\ufeff{text}\r\n".encode(encoding))
    assert tfpkg.explain(saved).matches == tfpkg.explain(text).matches != ()


@pytest.mark.parametrize(
    "following", ["done", "Aborted", "FAILED", "exit 1", "b = 2", "1/9 [==>]", "```"]
)
@pytest.mark.parametrize("symbol", ["_ZN3tsl6StatusC1Ev", "TF_NewStatus"])
def test_the_next_line_is_no_part_of_a_name(symbol, following):
    twice = f"ops.so: undefined symbol: {symbol}\n" * 2
    [match] = tfpkg.explain(f"cd /srv/ops\n{twice}{following}").matches
    assert (match.subjects, match.files) == ((symbol,), ("ops.so",))


def test_noise_is_called_harmless_and_is_no_match():
    explanation = tfpkg.explain(LOGS["healthy-import"]["text"])
    assert explanation.exit_status() == 2
    assert len(explanation.remarks) == 4
    assert all("harmless" in text or "information only" in text for text in explanation.remarks)


@pytest.mark.parametrize("name", [name for name in LOGS if name.startswith("dyld")])
def test_dylds_messages_lead_to_tfpkg(name):
    explanation = tfpkg.explain(LOGS[name]["text"])
    assert explanation.matches[0].command.startswith(("tfpkg audit ", "tfpkg fix "))
    assert not explanation.remarks


@pytest.mark.parametrize("name", [name for name in LOGS if name.startswith("torch")])
def test_no_other_framework_is_blamed_for_pytorchs_faults(name):
    matches = tfpkg.explain(LOGS[name]["text"], audit=False).matches
    prose = " ".join(line for m in matches for line in (m.message, m.remedy, *m.details))
    assert prose and not re.search("TensorFlow|tf\\.|JAX", prose)


def test_a_log_with_both_frameworks_blames_each_for_its_own():
    text = LOGS["changed-signature"]["text"] + LOGS["torch-symbol"]["text"]
    first, second = tfpkg.explain(text, audit=False).matches
    assert "TensorFlow" in first.remedy and "PyTorch" not in first.remedy
    assert "PyTorch" in second.remedy and "TensorFlow" not in second.remedy


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("jvm-quotes-the-loader", "tfpkg audit OPS.jar --against TENSORFLOW.jar"),
        ("jvm-unpacked-jar", "tfpkg audit ops-1.0-linux-x86_64.jar --against TENSORFLOW.jar"),
    ],
)
def test_a_jvms_log_leads_to_an_audit_of_jars(name, command):
    assert tfpkg.explain(LOGS[name]["text"]).matches[0].command == command


def test_a_segmentation_fault_gets_its_likely_causes_and_the_command():
    [match] = tfpkg.explain("Segmentation fault (core dumped)").matches
    assert [line.split()[0] for line in match.details] == list(match.suspects)
    assert {"compiler-abi", "layout-mismatch"} < set(match.suspects)
    assert match.command.startswith("tfpkg audit ") and match.command.endswith(" --load")


def test_every_wording_in_the_table_gives_its_rule():
    """Made-up fields can't meet `only_if` or `only_with`; the logs above hold those messages."""
    values = {"file": "/srv/ops.so", "library": "libops.so", "symbol": "ops_init", "number": "2.3"}
    values |= {"capability": "8.6", "architecture": "86"}
    values["folders"] = " /opt/conda/conda-bld/op_1700000000000/_build_env"
    for message in MESSAGES:
        for template in message.text if not (message.only_if or message.only_with) else ():
            text = template.text.format_map(dict.fromkeys(template.fields, "x1") | values)
            explanation = tfpkg.explain(text, audit=False)
            if message.rule:
                assert message.rule in [match.rule for match in explanation.matches], text
            elif message.kind is MessageKind.REMARK:
                assert explanation.remarks == (message.meaning,), text


def test_the_tables_prose_names_no_field_that_is_never_known():
    worked_out = {"culprit", "subjects", "framework", "provider", "build_folder", "architecture"}
    worked_out |= {"file", "capability", "gpu", "target", "fixable"}
    for message in MESSAGES:
        worded = next((m for m in MESSAGES if m.name and m.name == message.instead_of), message)
        wordings = (*worded.text, *worded.preamble, *worded.also)
        captured = {name for each in wordings for name in each.fields}
        prose = (message.meaning, message.remedy, *message.details, *message.commands)
        texts = (*prose, *message.subjects, *message.causes)
        used = {part[1] for text in texts for part in string.Formatter().parse(text) if part[1]}
        assert used <= captured | worked_out, message.meaning
        assert bool(message.rule) == bool(message.remedy), message.meaning


def test_every_rule_that_can_stop_a_program_has_a_message():
    known = {rule for message in MESSAGES for rule in (message.rule, *message.suspects)}
    assert set(RULES) - known == {"rpath-dead", "ignore-unused"}


def test_every_rule_in_the_table_exists():
    named = {rule for m in MESSAGES for rule in (m.rule, *m.suspects, *m.yields_to, *m.cause_of)}
    assert named - set(RULES) == {""}
