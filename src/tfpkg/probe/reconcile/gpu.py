"""Lets the frameworks' own checks of CUDA and XLA_FLAGS overrule the prediction."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tfpkg.auditing.base import Audit
from tfpkg.auditing.run import with_results
from tfpkg.core.concurrency import Progress
from tfpkg.core.findings import Finding, Remark, Result, Severity, TargetReport
from tfpkg.core.text import some
from tfpkg.probe.interpreter import JAX, Interpreter
from tfpkg.probe.model import Observation, import_failure
from tfpkg.probe.profile import profile_of
from tfpkg.probe.reconcile.findings import broken_framework, clipped
from tfpkg.probe.self_checks import SelfChecks, run_self_checks
from tfpkg.shell.words import Undecidable
from tfpkg.xla.activation import after_activation, is_active
from tfpkg.xla.builds import XlaBuild
from tfpkg.xla.cuda_findings import CUDA_LIBRARY, gpu_is_wanted
from tfpkg.xla.cuda_libraries import builds_in_use
from tfpkg.xla.cuda_needs import library_of, replay_dlopens
from tfpkg.xla.flags import VARIABLE, names_a_file
from tfpkg.xla.flags_check import XLA_FLAGS
from tfpkg.xla.jax_checks import SKIP_VARIABLE

_BAD_VALUE = re.compile(r"Couldn't interpret value (.*) for flag (\w+)")
_FATAL_LINE = re.compile(r"(?m)^(?:F\d{4} |[\d\- :.]+ F ).*?\] (.*)")
_ABORTING = {"unknown-flag", "unreadable-file"}
_UNOPENED = {"absent", "broken"}


def with_self_checks(
    audit: Audit,
    report: TargetReport,
    imported: Sequence[Interpreter],
    untried: Sequence[Interpreter],
    timeout: float,
    progress: Progress,
) -> TargetReport:
    """Asks each framework of an installed environment. Those in `imported` are known to import."""
    in_force, builds = _flags_in_force(audit), builds_in_use(audit)
    library_path = audit.conditions.variables.get("LD_LIBRARY_PATH")
    accepted = []
    for interpreter in (*imported, *untried):
        framework = interpreter.framework
        has_xla = profile_of(framework).has_xla
        flags = in_force * has_xla
        build = next((b for b in builds if has_xla and b.is_jax == (framework is JAX)), None)
        if build and build.is_jax and audit.conditions.variables.get(SKIP_VARIABLE):
            build = None
        if not (flags or build or library_path) and interpreter in imported:
            continue
        seen = run_self_checks(
            audit.package,
            audit.against,
            interpreter,
            cuda=build is not None,
            flags=flags,
            variables=audit.conditions.variables,
            timeout=timeout,
            progress=progress,
        )
        if seen.broken:
            finding = broken_framework(audit, framework, seen.broken, report.findings)
            if interpreter in imported and library_path:
                finding = _due_to_library_path(finding, framework.module, seen.broken)
            report = with_results(report, audit, [finding])
        if seen.cuda and build:
            report = _after_cuda_check(audit, report, build, framework.title, seen.cuda)
        results = list(_flag_results(report, framework.title, seen))
        report = with_results(report, audit, results)
        accepted += [bool(seen.flags and seen.flags.loaded)] if flags else []
    if accepted and all(accepted) and in_force == audit.conditions.variables.get(VARIABLE):
        report = _withdrawn(audit, report, _predicted_aborts(report, ""), "XLA accepts the flags")
    return report


def _flags_in_force(audit: Audit) -> str:
    """XLA_FLAGS as the user has it, or will have it once the environment is activated."""
    variables = audit.conditions.variables
    value = variables.get(VARIABLE, "")
    if not is_active(audit.prefix, variables):
        with suppress(Undecidable):
            value = after_activation(audit.prefix, variables)
    # The child has another working folder. A pipe would give its flags to the wrong reader.
    if names_a_file(value) and os.path.exists(value):
        return os.path.abspath(value) if os.path.isfile(value) else ""
    return value


def _due_to_library_path(finding: Finding, module: str, broken: Observation) -> Finding:
    return replace(
        finding,
        message=f"`import {module}` works only without your LD_LIBRARY_PATH; with it, it "
        f"{clipped(import_failure(broken))}",
        remedy="Take the folder with the clashing library out of LD_LIBRARY_PATH.",
    )


def _after_cuda_check(
    audit: Audit, report: TargetReport, build: XlaBuild, title: str, seen: Observation
) -> TargetReport:
    predicted = [f for f in report.findings if (f.rule, f.path) == (CUDA_LIBRARY.name, build.path)]
    if seen.loaded:
        asked_for = {d.need.soname for d in replay_dlopens(audit, build) if d.need.is_essential}
        wrong = [f for f in predicted if _UNOPENED & {*f.causes} and asked_for & {*f.subjects}]
        passed = f"{title}'s own check of CUDA's libraries passes"
        return with_results(_withdrawn(audit, report, wrong, passed), audit, [Remark(passed)])
    if not seen.error and not seen.crashes:
        remark = Remark(f"this {title} has no check of CUDA's libraries that could be called")
        return with_results(report, audit, [remark])
    lines = (seen.error or "").removeprefix("RuntimeError: ").splitlines()
    complaints = [" ".join(lines)] if build.is_jax and lines else lines
    complaints = complaints or [f"the process {seen.crashes[0]}"]
    names = {library_of(name).lower() for finding in predicted for name in finding.subjects}
    results: list[Result] = [Remark(f"{title}'s own check of CUDA's libraries fails")]
    if new := [line for line in complaints if not any(name in line.lower() for name in names)]:
        results.append(
            CUDA_LIBRARY.at(
                build.path,
                f"{title} refuses CUDA's libraries, so no GPU would be used: {clipped(new[0])}",
                causes=["refused"],
                subjects=dict.fromkeys(re.findall(r"\blib\w+\.so[.\d]*\b", " ".join(new))),
                details=map(clipped, new[1:]),
                remedy=f"Install the library that {title} names, in the version that it asks for.",
                severity=Severity.ERROR if gpu_is_wanted(audit, build) else None,
            )
        )
    return with_results(report, audit, results)


def _flag_results(report: TargetReport, title: str, seen: SelfChecks) -> Iterator[Result]:
    if seen.flags is None:
        return
    is_fatal = bool(seen.flags.crashes or seen.flags.error)
    bad = {f"--{name}": value for value, name in _BAD_VALUE.findall(seen.flags_log)}
    if bad:
        effect = "abort at first use" if is_fatal else "log an error and go on without it"
        yield XLA_FLAGS.at(
            "",
            f"{VARIABLE} has a value that makes {title}'s XLA {effect}: "
            f"{clipped(some(f'{name}={value}' for name, value in bad.items()))}",
            causes=["bad-value"],
            subjects=bad,
            remedy="Give the flag a value of its type, such as a number, or true or false.",
            severity=None if is_fatal else Severity.WARNING,
        )
    elif is_fatal and _predicted_aborts(report):
        yield Remark(f"{title}'s XLA does abort on {VARIABLE}")
    elif is_fatal:
        said = _FATAL_LINE.findall(seen.flags_log) or [import_failure(seen.flags)]
        yield XLA_FLAGS.at(
            "",
            f"{VARIABLE} makes {title}'s XLA abort at first use: {clipped(said[0].strip())}",
            causes=["refused"],
            subjects=dict.fromkeys(re.findall(r"--\w+", said[0])),
            remedy="Correct or remove the flag.",
        )
    elif seen.flags.loaded:
        yield Remark(f"{title}'s XLA accepts {VARIABLE}")
    else:
        yield XLA_FLAGS.skip(f"the values in {VARIABLE} couldn't be tried on this {title}")


def _predicted_aborts(report: TargetReport, path: str | None = None) -> list[Finding]:
    found = (f for f in report.findings if f.rule == XLA_FLAGS.name and _ABORTING & {*f.causes})
    return [finding for finding in found if path in (None, finding.path)]


def _withdrawn(
    audit: Audit, report: TargetReport, wrong: Sequence[Finding], because: str
) -> TargetReport:
    kept = tuple(finding for finding in report.findings if finding not in wrong)
    remarks = [Remark(f"{because}, so a {finding.rule} finding is withdrawn") for finding in wrong]
    return with_results(replace(report, findings=kept), audit, remarks)
