"""Whether XLA_FLAGS, or what an activation script makes of it, aborts XLA or loses flags."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches

from tfpkg.auditing.base import Audit, Check
from tfpkg.core.findings import Finding, Result, Rule, Severity, Skip
from tfpkg.core.record import plain_record
from tfpkg.shell.words import Undecidable
from tfpkg.xla.activation import USERS_VARIABLES, ActivationFile, file_test, steps, undoing
from tfpkg.xla.builds import known_flags
from tfpkg.xla.flags import (
    DATA_DIR,
    VARIABLE,
    Flag,
    Flags,
    names_a_file,
    parse_flags,
    read_flags_file,
)

XLA_FLAGS = Rule(
    "xla-flags",
    Severity.ERROR,
    "XLA_FLAGS or an activation script would abort XLA or lose flags",
    remedy='Write each flag as --name=value or --name="a value", and keep the flags already set.',
    explanation="XLA aborts at first use on an unknown flag, reads a value that doesn't start "
    "with a dash as a file name, and silently drops everything after an unquoted space.",
)

_USERS_FLAG = Flag("--xla_dump_to", "/set/by/the/user")
_USERS_VALUE = f"{_USERS_FLAG.name}={_USERS_FLAG.value}"
_NEED_A_VALUE = (DATA_DIR, "--xla_dump_to", "--xla_force_host_platform_device_count")
_OTHER_NAMES = ("--legacy_command_buffer_custom_call_targets",)
"""Flags that don't start with xla_, and so aren't among a binary's kept strings."""

Names = Mapping[str, set[str]]
"""The flags that each XLA in the prefix knows, by its package's label."""


@plain_record
class _Fault:
    cause: str
    subjects: tuple[str, ...]
    message: str
    remedy: str

    def at(self, path: str, what: str, severity: Severity | None = None) -> Finding:
        return XLA_FLAGS.at(
            path,
            f"{what} {self.message}",
            causes=[self.cause],
            subjects=self.subjects,
            remedy=self.remedy,
            severity=severity,
        )


_NOT_RESTORED = _Fault(
    "not-restored",
    (VARIABLE,),
    f"loses the {VARIABLE} that the user had set",
    "Save the value on activation and put it back, or take out only the flag that was added.",
)
_UNQUOTED = _Fault(
    "unquoted",
    (VARIABLE,),
    "loses flags in a prefix with a space in it",
    'Quote the path for XLA as well as for the shell: --name=\\"$CONDA_PREFIX\\".',
)


def check(audit: Audit) -> Iterator[Result]:
    value = audit.conditions.variables.get(VARIABLE, "")
    scripts = [step for step in steps(audit.prefix) if _is_targets(audit, step)]
    if not value and not scripts:
        return
    names = known_flags(audit.prefix)
    for fault in _faults(value, names, on_disk=True):
        yield fault.at("", VARIABLE)
    for step in scripts:
        try:
            yield from list(_judge_script(audit, step, names))
        except Undecidable:
            yield _beyond_analysis(step)


def _is_targets(audit: Audit, step: ActivationFile) -> bool:
    return audit.package.installed or step.path in audit.package.files


def _judge_script(audit: Audit, step: ActivationFile, names: Names) -> Iterator[Result]:
    installed = audit.package.installed
    root = audit.prefix.root

    def result(prefix: str, before: str | None = None) -> str:
        variables = {"CONDA_PREFIX": prefix} | ({} if before is None else {VARIABLE: before})
        relocated = replace(step, text=step.text.replace(root, prefix))
        return relocated.run(variables, file_test(audit.prefix)).get(VARIABLE, "")

    prefix = root if installed else "/prefix"
    alone = result(prefix)
    faults = {fault.cause: fault for fault in _faults(alone, names, on_disk=installed)}
    if _USERS_FLAG in parse_flags(result(prefix, _USERS_VALUE)).flags:
        yield from _judge_undoing(audit, step)
    elif "dropped" not in faults and step.path != USERS_VARIABLES:
        faults["overwritten"] = _overwritten(step)
    own = audit.conditions.variables.get(VARIABLE, "")
    if names_a_file(own) and not read_flags_file(own).unreadable:
        joined = result(prefix, own)
        if own in joined and joined != own:
            faults["file-form"] = _file_form(own)
    for fault in faults.values():
        yield fault.at(step.path, f"the {VARIABLE} that it sets")
    if not installed and not faults and parse_flags(result("/a prefix")).dropped:
        yield _UNQUOTED.at(step.path, f"the {VARIABLE} that it sets", Severity.WARNING)
    if not names and any(flag.name != DATA_DIR for flag in parse_flags(alone).flags):
        yield XLA_FLAGS.skip(f"pass --against with XLA to check the flags that {step.path} names")


def _judge_undoing(audit: Audit, step: ActivationFile) -> Iterator[Result]:
    undo = undoing(audit.prefix, step)
    if undo is None:
        return
    exists = file_test(audit.prefix)
    active = step.run({"CONDA_PREFIX": audit.prefix.root, VARIABLE: _USERS_VALUE}, exists)
    try:
        after = undo.run(active, exists).get(VARIABLE, "")
    except Undecidable:
        yield _beyond_analysis(undo)
    else:
        if _USERS_FLAG not in parse_flags(after).flags:
            yield _NOT_RESTORED.at(undo.path, "deactivation")


def _beyond_analysis(step: ActivationFile) -> Skip:
    return XLA_FLAGS.skip(
        f"only running {step.path} would tell what it does to {VARIABLE}; to judge the result, "
        "audit the environment after it has run"
    )


def _faults(value: str, names: Names, *, on_disk: bool) -> Iterator[_Fault]:
    flags = parse_flags(value)
    if names_a_file(value):
        flags = read_flags_file(value) if on_disk else Flags()
        if not on_disk and not value.startswith("/"):
            flags = Flags(unreadable="it is no absolute path")
    if flags.unreadable:
        yield _Fault(
            "unreadable-file",
            (value,),
            f"doesn't start with a dash, so XLA takes {value!r} for the name of a file and "
            f"aborts: {flags.unreadable}",
            f"Start each flag with --, name a file of flags, or unset {VARIABLE}.",
        )
    if flags.dropped:
        yield _Fault(
            "dropped",
            (flags.dropped,),
            f"loses flags: XLA stops at the first stray word, and ignores {flags.dropped[:200]!r}",
            'Write each flag as --name=value, and a value with spaces as --name="a value".',
        )
    unknown = {flag.name: why for flag in flags.flags if (why := _why_unknown(flag, names))}
    if unknown:
        yield _Fault(
            "unknown-flag",
            tuple(unknown),
            f"makes XLA abort at first use: {'; '.join(list(unknown.values())[:10])}",
            "Correct or remove the flag.",
        )


def _why_unknown(flag: Flag, names: Names) -> str | None:
    if flag.name.startswith("--tf_"):
        return f"{flag.name} belongs in TF_XLA_FLAGS"
    if flag.name in _NEED_A_VALUE and flag.value is None:
        return f"{flag.name} needs =value"
    if flag.name in _OTHER_NAMES:
        return None
    for label, known in names.items():
        if flag.name[:2] != "--" or flag.name[2:] not in known:
            close = get_close_matches(flag.name.lstrip("-")[:100], known, n=1, cutoff=0.8)
            hint = f" (did you mean --{close[0]}?)" if close else ""
            return f"{label} has no flag {flag.name}{hint}"
    return None if flag.name.startswith("--xla_") else f"XLA has no flag {flag.name}"


def _overwritten(step: ActivationFile) -> _Fault:
    remedy = 'Put the flag before those already set: "--name=value${XLA_FLAGS:+ $XLA_FLAGS}".'
    if step.shell == "json":
        remedy = "Use a script in activate.d: a file in env_vars.d can only replace the value."
    return _Fault("overwritten", (VARIABLE,), "loses the flags that the user had set", remedy)


def _file_form(name: str) -> _Fault:
    return _Fault(
        "file-form",
        (name,),
        f"joins flags to the name of the file {name}, which XLA then can't read",
        "Leave a value alone unless it is empty or starts with a dash.",
    )


def _has_flags(audit: Audit) -> bool:
    scripts = (step for step in steps(audit.prefix) if _is_targets(audit, step))
    return bool(audit.conditions.variables.get(VARIABLE)) or any(scripts)


CHECK = Check(rules=(XLA_FLAGS,), run=check, material={XLA_FLAGS: _has_flags}, whole=True)
