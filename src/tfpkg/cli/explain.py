"""tfpkg explain"""

from __future__ import annotations

import os
import re
import stat
import sys
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import click

from tfpkg.auditing.rules.symbols import SYMBOL_UNDEFINED
from tfpkg.cli.completion import PATH_OR_SPEC, rule_names
from tfpkg.cli.resolve_options import resolve_options
from tfpkg.cli.terminal import emit, progress_bar
from tfpkg.core.errors import InputError, UsageError
from tfpkg.core.findings import Rule
from tfpkg.cxx.abi import MEANINGS
from tfpkg.explaining.explanation import Explanation, Match
from tfpkg.report.explanation import render_json, render_text
from tfpkg.settings.rules import RULES, rule_named


class _ExplainCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Pasted text may start with dashes, as IPython's tracebacks do, and is no option."""
        is_text = re.compile(r"-[^=\s]*\s").match
        return super().parse_args(ctx, [f" {word}" if is_text(word) else word for word in args])


@click.command("explain", cls=_ExplainCommand)
@click.argument("words", metavar="[TEXT|FILE|-|RULE]", nargs=-1, shell_complete=rule_names)
@click.option(
    "--against",
    metavar="X",
    type=PATH_OR_SPEC,
    multiple=True,
    help="A package, environment or spec to check the log with.",
)
@click.option(
    "--no-audit", "audit", flag_value=False, default=True, help="Open no file that the log names."
)
@click.option(
    "--format", "style", type=click.Choice(["text", "json"]), default="text", show_default=True
)
@resolve_options
def command(words: tuple[str, ...], style: str, **options: Any) -> None:
    """Say what an error message or a whole log means, how to cure it, and what to run next.

    Give the text in quotes, a file, or - for standard input. If the library or environment that it
    names is on this machine, that is audited too. Nothing in a log is ever run or downloaded.

    Given the name of a RULE, describe it. With no argument, list the rules.

    Exit status: 0 if something was recognised, and 2 if not.
    """
    text = " ".join(words)
    if not words or text in RULES or text in MEANINGS:
        if options["against"]:
            raise UsageError("--against needs a log to check: give its text, a file, or -")
        _describe_rules(text, style)
        if not words and _is_piped():
            click.echo("tfpkg: to explain a log on standard input, run `tfpkg explain -`", err=True)
        return

    from tfpkg.api.explain import explain

    log = _log(words)
    with progress_bar() as progress:
        explanation = explain(log, progress=progress, **options)
    if isinstance(log, str) and not (explanation.matches or explanation.remarks):
        _refuse_a_mistyped_name(log, style)
    emit(render_json(explanation) if style == "json" else render_text(explanation))
    raise SystemExit(explanation.exit_status())


def _is_piped() -> bool:
    """Scripts inherit pipes that nothing writes to, so one is never read unasked."""
    with suppress(OSError):
        return stat.S_ISFIFO(os.fstat(0).st_mode)
    return False


def _log(words: tuple[str, ...]) -> str | Path | IO[bytes]:
    if words == ("-",):
        if sys.stdin is None:
            raise UsageError("standard input is closed")
        return sys.stdin.buffer
    if not all(map(os.path.exists, words)):
        return " ".join(words)
    if len(words) > 1:
        raise UsageError("give one log at a time, or join them: cat FILE... | tfpkg explain -")
    if os.path.isdir(words[0]):
        raise UsageError(f"{words[0]} is a folder, not a log; `tfpkg audit` takes folders")
    return Path(words[0])


def _refuse_a_mistyped_name(text: str, style: str) -> None:
    """One unknown word was most likely meant as a file or a rule."""
    if re.fullmatch(r"\S*/\S*|\S+\.(?:log|txt|out|err|json)", text):
        raise InputError(f"{text}: no such file")
    if style == "text" and re.fullmatch(r"[a-z][a-z0-9-]*", text):
        rule_named(text)


def _describe_rules(name: str, style: str) -> None:
    rules = [RULES.get(name, SYMBOL_UNDEFINED)] if name else list(RULES.values())
    if style == "json":
        causes = (name,) if name in MEANINGS else ()
        matches = (
            Match(rule=rule.name, causes=causes, message=rule.explanation, remedy=rule.remedy)
            for rule in rules
        )
        emit(render_json(Explanation(tuple(matches))))
    elif name:
        emit(_description(*rules))
    else:
        emit("\n".join(f"{rule.name:21}{rule.severity:9}{rule.summary}" for rule in rules))


def _description(rule: Rule) -> str:
    prose = (f"{rule.name} ({rule.severity}): {rule.summary}", rule.explanation)
    paragraphs = [textwrap.fill(text, 88) for text in (*prose, f"Remedy: {rule.remedy}")]
    if rule is SYMBOL_UNDEFINED:
        causes = (f"  {cause:19}it {meaning}" for cause, meaning in MEANINGS.items())
        paragraphs.append("\n".join(["Causes:", *causes]))
    return "\n\n".join(paragraphs)
