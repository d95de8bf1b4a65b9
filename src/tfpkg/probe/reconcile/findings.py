"""The rules that only --load can judge, and their findings."""

from __future__ import annotations

import posixpath
import signal
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from tfpkg.auditing.base import Audit, Check
from tfpkg.auditing.run import rule_names
from tfpkg.core.findings import Finding, Mismatch, Rank, Rule, Severity
from tfpkg.core.text import cut_short, some
from tfpkg.cxx.compiler_abi import COMPILER_ABI
from tfpkg.cxx.framework_mismatch import Pairing
from tfpkg.probe.model import Crash, Duplicate, Observation, Step, import_failure
from tfpkg.probe.profile import Importable, profile_of
from tfpkg.xla.builds import is_part_of_jax

LOAD_FAILED = Rule(
    "load-failed",
    Severity.ERROR,
    "the real framework refused to load the library",
    remedy="Rebuild against the framework that it is installed with.",
    explanation="Seen under --load, which loads each library in a process of its own. An op "
    "library that loads and registers nothing has failed too: its ops can't be called.",
    rank=Rank.EFFECT,
)

LOAD_CRASHED = Rule(
    "load-crashed",
    Severity.ERROR,
    "the library crashed or hung in the real framework",
    remedy="Rebuild with the headers, compiler and flags of the framework that it crashed in.",
    explanation="Seen under --load, which loads each library and, where the framework has shape "
    "inference, runs that for each op. The finding names the step and the op.",
    rank=Rank.EFFECT,
)

OP_DUPLICATE = Rule(
    "op-duplicate",
    Severity.ERROR,
    "an op has the name of one that is already registered",
    remedy="Give the op a name of its own.",
    explanation="A framework either drops the second op of a name without a word, so that it is "
    "simply absent, or aborts when the second library is loaded. Seen under --load.",
)

_LINES_SHOWN = 3
_LONGEST_LINE = 300
_UNCAUGHT = "terminate called"
_MISREADINGS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT)
"""How a process dies when its code takes an object for one of another layout."""
_CURES = {
    "static TLS block": "Build the library without -ftls-model=initial-exec. Until then, load it "
    "first with LD_PRELOAD, or set GLIBC_TUNABLES=glibc.rtld.optional_static_tls=N, where N is the "
    "size of its thread-local data in bytes.",
    "File already exists in database": "Link the code that is generated from this .proto file into "
    "one shared library only, and have the others link that library.",
    "cannot enable executable stack": "Link the library with -Wl,-z,noexecstack.",
}
"""Messages that name their own cause, which is never a mismatch with the framework's headers."""
_STEPS = {
    Step.FRAMEWORK: "during `import {module}`",
    Step.LOAD: "while it was being loaded",
    Step.LISTING: "while its ops were being listed",
    Step.PLUGIN: "while it was being initialised as a plug-in",
    Step.SHAPE_INFERENCE: "in shape inference",
    Step.IMPORT: "while it was being imported",
}


def repetition(
    audit: Audit, path: str, seen: Observation, taken: Collection[str], framework: str
) -> Iterator[Finding]:
    """The finding for a library that can't be loaded even alone, because a name is taken."""
    profile = profile_of(audit.framework)
    if (name := profile.repeated_name(seen.complaint)) is None:
        return
    if name in taken:
        message, cause = f"registers {name}, which {framework} already has", audit.framework.module
        remedy = profile.duplicate_cure
    else:
        message, cause, remedy = f"registers {name} twice", "same-library", profile.repeated_cure
    yield OP_DUPLICATE.at(path, message, causes=[cause], subjects=[name], remedy=remedy)


def failure(
    audit: Audit, path: str, error: str, others: Sequence[Finding], framework: str
) -> Iterator[Finding]:
    """The findings for a library that failed to load.

    `others` are the file's other findings. If one explains the failure, its causes and remedy are
    reused.
    """
    repeated = profile_of(audit.framework).repeated_name(error)
    name = repeated or audit.platform.blamed_name(error)
    reason = _reason(audit, error, name, others)
    if reason:
        message = f"{framework} did refuse it, for the reason that {reason.rule} gives"
    else:
        message = f"fails to load in {framework}: {clipped(error.splitlines()[0])}"
    yield LOAD_FAILED.at(
        path,
        message,
        causes=reason.causes if reason else (),
        subjects=[name] if name else (),
        details=_ending(error if reason else error.partition("\n")[2]),
        remedy=reason.remedy if reason else _remedy_for_error(audit, path, error, framework),
    )


def no_ops(audit: Audit, path: str, others: Sequence[Finding], framework: str) -> Finding:
    """The finding for an op library that loads, and leaves no trace in the framework."""
    bundled = next((finding for finding in others if "bundled" in finding.causes), None)
    may_be_sound = profile_of(audit.framework).may_register_nothing
    remedy = (
        f"Link it with the installed {audit.framework.title} and with no other copy, and make "
        "sure that its registrations run when it is loaded."
    )
    return LOAD_FAILED.at(
        path,
        f"loads, but registers no op and no kernel in {framework}",
        causes=["no-ops"],
        remedy=bundled.remedy if bundled else remedy,
        severity=Severity.WARNING if may_be_sound and not bundled else None,
    )


def crashes(
    audit: Audit,
    path: str,
    seen: Observation,
    findings: Sequence[Finding],
    timeout: float,
    framework: str,
) -> Iterator[Finding]:
    """One finding for each step and kind of crash, with all the ops that crashed that way.

    `findings` are those of the whole report so far.
    """
    groups: dict[tuple[Step, str], list[Crash]] = defaultdict(list)
    for crash in seen.crashes:
        groups[crash.step, crash.cause].append(crash)
    own = [finding for finding in findings if finding.path == path]
    for (step, cause), group in groups.items():
        first = group[0]
        ops = [crash.op for crash in group if crash.op]
        ending = f"hung for {timeout:g} s" if first.hung else str(first)
        what = f"{ending} {_STEPS[step].format(module=audit.framework.module)}"
        causes = [audit.framework.module if step is Step.FRAMEWORK else str(step), cause]
        explaining = _explaining(audit, first, own)
        remedy = _known_cure(audit.framework, first.output) or _remedy_for_crash(first, explaining)
        details, mismatch = [*_context(first, seen, explaining)], None
        if remedy is None and (reason := _layout_reason(audit, first)):
            mismatch = _mismatch(audit, path, findings)
            details += _blame(reason, mismatch)
        yield LOAD_CRASHED.at(
            path,
            f"{what} of {some(ops)}" if ops else what,
            causes=[*causes, "other-release"] if mismatch else causes,
            subjects=ops,
            details=[*details, *_ending(first.output, "it printed: ")],
            remedy=mismatch.remedy if mismatch else remedy or _rebuild(audit, path, framework),
        )


def duplicate(audit: Audit, found: Duplicate, framework: str) -> Finding:
    names, profile = some(found.ops), profile_of(audit.framework)
    if found.rival is None:
        cause = audit.framework.module
        message = f"{framework} already has {names}, and silently drops this library's"
    else:
        cause = "other-library"
        effect = "aborts on" if profile.duplicates_abort else "silently drops"
        message = (
            f"{posixpath.basename(found.rival)} registers {names} too, and "
            f"{audit.framework.title} {effect} whichever is loaded second"
        )
    details = [f"the other is {found.rival}"] if found.rival else []
    return OP_DUPLICATE.at(
        found.path,
        message,
        causes=[cause],
        subjects=found.ops,
        details=details,
        remedy=profile.duplicate_cure,
        topic=names,
    )


def broken_framework(
    audit: Audit, framework: Importable, broken: Observation, others: Sequence[Finding]
) -> Finding:
    module = framework.module
    crash = broken.crashes[0] if broken.crashes else None
    name = audit.platform.blamed_name(broken.error or "")
    return (LOAD_CRASHED if crash else LOAD_FAILED).at(
        "",
        f"`import {module}` {clipped(import_failure(broken))}",
        causes=[module, *([crash.cause] if crash else [])],
        subjects=[name] if name else (),
        details=_ending(crash.output, "it printed: ") if crash else (),
        remedy=_remedy_for_import(framework, broken, others),
    )


def _remedy_for_import(
    framework: Importable, broken: Observation, others: Sequence[Finding]
) -> str:
    title, needs = framework.title, profile_of(framework).processor_needs
    if any(crash.signal == signal.SIGILL for crash in broken.crashes):
        official = f": the official ones need {needs}" if needs else ""
        return f"Install a {title} built for this processor{official}."
    if cure := _known_cure(framework, broken.complaint):
        return cure
    if rules := some(each.rule for each in others if each.severity is Severity.ERROR):
        return f"Start with the other errors of this report ({rules}): one may be the cause."
    return f"Repair {title} or its dependencies first: nothing can be loaded without it."


def _known_cure(framework: Importable, text: str) -> str | None:
    cures = {**_CURES, **profile_of(framework).cures}
    return next((cure for message, cure in cures.items() if message in text), None)


def _reason(
    audit: Audit, error: str, name: str | None, others: Sequence[Finding]
) -> Finding | None:
    link_rules = rule_names(check for check in audit.registry.checks if check.judges_links)
    for finding in others:
        names_it = finding.rule in (*link_rules, OP_DUPLICATE.name) and name in finding.subjects
        if names_it or (finding.rule == "exec-stack" and "executable stack" in error):
            return finding
    return None


def _remedy_for_error(audit: Audit, path: str, error: str, framework: str) -> str:
    if cure := _known_cure(audit.framework, error) or _remedy_for_user(audit, path, framework):
        return cure
    if error.startswith(("NotFoundError", "ImportError", "OSError")):
        return f"Rebuild against the {audit.framework.title} that it is installed with."
    return "Correct what the module does when it is imported."


def _rebuild(audit: Audit, path: str, framework: str) -> str:
    steps = f"Rebuild with the headers, compiler and flags of this {audit.framework.title}."
    return _remedy_for_user(audit, path, framework) or steps


def _remedy_for_user(audit: Audit, path: str, framework: str) -> str | None:
    """Whoever has a released package in an environment can't rebuild it, but can choose another."""
    owner = audit.package.owner(path)
    if owner is None:
        return None
    name = owner.metadata.name
    if audit.framework.owns_part(name) or is_part_of_jax(f"/{path}"):
        return f"Install another build of {name}, and tell the makers of this one."
    return f"Install a release of {name} that was made for {framework}, or rebuild it against that."


def _explaining(audit: Audit, crash: Crash, others: Sequence[Finding]) -> Finding | None:
    """The file's finding that gives the reason for a crash."""
    is_repeated = profile_of(audit.framework).repeated_name(crash.output)
    rule = OP_DUPLICATE if is_repeated else COMPILER_ABI
    return next((each for each in others if each.rule == rule.name and crash.signal), None)


def _layout_reason(audit: Audit, crash: Crash) -> str:
    """Why the framework's other releases crash a library in this way. Empty if they don't."""
    is_loading = crash.step in (Step.LOAD, Step.LISTING, Step.IMPORT)
    return profile_of(audit.framework).crash_reason * (is_loading and crash.signal in _MISREADINGS)


def _mismatch(audit: Audit, path: str, findings: Sequence[Finding]) -> Mismatch | None:
    """The evidence that a file was built for another release: from its siblings, or its pin."""
    binaries = {linked.path: linked for linked in audit.binaries}
    owner = audit.owner_of(binaries[path])
    for each in findings:
        if each.mismatch and each.path in binaries and audit.owner_of(binaries[each.path]) is owner:
            return each.mismatch
    pairing = Pairing.of(audit, binaries[path])
    return pairing.by_symbols((), [], ()) if pairing else None


def _blame(reason: str, mismatch: Mismatch | None) -> list[str]:
    if mismatch is None:
        return [f"it may have a bug, but {reason}"]
    return [f"{mismatch.summary} ({mismatch.built_for})", reason]


def _context(crash: Crash, seen: Observation, explaining: Finding | None) -> Iterator[str]:
    if explaining:
        yield f"{explaining.rule} gives the likely reason"
    elif crash.op:
        yield "the op was added to a graph with inputs of unknown shape and made-up attributes"
    if crash.hung and (untried := [op for op in seen.ops or () if crash.op and op > crash.op]):
        yield f"no time was left for {some(untried)}"


def _remedy_for_crash(crash: Crash, explaining: Finding | None) -> str | None:
    if crash.hung:
        return "Find what it waits for, or raise --load-timeout if it is merely slow."
    if crash.signal == signal.SIGILL:
        return "Build for a baseline processor (no -march=native), or look for a missing return."
    if crash.signal is None:
        return "Report errors with a status, and never by ending the process."
    return explaining.remedy if explaining else None


def _ending(text: str, prefix: str = "") -> list[str]:
    """The last lines, or else the message of an uncaught exception, without the stack after it."""
    _, uncaught, after = text.rpartition(_UNCAUGHT)
    lines = [line.strip() for line in (uncaught + after).splitlines() if line.strip()]
    shown = lines[:2] if uncaught else lines[-_LINES_SHOWN:]
    return [prefix + clipped(line) for line in shown]


def clipped(line: str) -> str:
    return cut_short(line, _LONGEST_LINE)


def _has_ops(audit: Audit) -> bool:
    return any(audit.framework.registrations(linked.binary) for linked in audit.binaries)


CHECK = Check(
    rules=(LOAD_FAILED, LOAD_CRASHED, OP_DUPLICATE), run=None, material={OP_DUPLICATE: _has_ops}
)
