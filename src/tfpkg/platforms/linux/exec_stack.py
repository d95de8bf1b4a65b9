"""Libraries that ask for an executable stack."""

from __future__ import annotations

from collections.abc import Iterator

from tfpkg.auditing import cures
from tfpkg.auditing.base import Audit, Check, repair_command
from tfpkg.core.findings import Result, Rule, Severity
from tfpkg.repair.base import Edit, RepairContext, Unrepaired

_FLAG = "--clear-exec-stack"
_REMEDY = "Link with -z noexecstack, or run {}."

EXEC_STACK = Rule(
    "exec-stack",
    Severity.ERROR,
    "a library asks for an executable stack",
    remedy=_REMEDY.format(repair_command(flag=_FLAG)),
    explanation="glibc 2.41 and later refuse to dlopen such a library. The usual cause is an "
    "assembly file with no .note.GNU-stack section, in which case the request can safely be "
    "cleared. Code that takes the address of a GNU nested function does need it.",
)


def check(audit: Audit) -> Iterator[Result]:
    for linked in audit.binaries:
        if linked.binary.executable_stack and not linked.binary.is_executable:
            yield EXEC_STACK.at(
                linked.path,
                "asks for an executable stack, which glibc 2.41 and later refuse",
                remedy=_remedy(audit, linked.path),
            )


def _remedy(audit: Audit, path: str) -> str:
    repair = cures.repair(audit, _FLAG)
    if owner := cures.installed_owner(audit, path):
        return f"Run {repair}, or try a newer build of {owner.name}."
    return _REMEDY.format(repair)


def plan(context: RepairContext) -> Iterator[Edit | Unrepaired]:
    """Clears the request only under --clear-exec-stack: only the packager knows if that is safe."""
    from tfpkg.platforms.linux.edit.changes import clear_executable_stack
    from tfpkg.platforms.linux.edit.outline import Outline

    for linked in context.audit.binaries:
        # glibc 2.41 still starts a program that asks for one.
        if not linked.binary.executable_stack or linked.binary.is_executable:
            continue
        if context.clear_exec_stack:
            yield Edit(
                path=linked.path,
                rule=EXEC_STACK.name,
                summary="clear the request for an executable stack",
                apply=clear_executable_stack,
                intends=Outline.with_plain_stack,
            )
        else:
            yield Unrepaired(
                path=linked.path,
                rule=EXEC_STACK.name,
                reason="it asks for an executable stack; if no code runs on the stack, "
                "pass --clear-exec-stack",
            )


def _has_libraries(audit: Audit) -> bool:
    return not all(linked.binary.is_executable for linked in audit.binaries)


CHECK = Check(
    rules=(EXEC_STACK,),
    run=check,
    material={EXEC_STACK: _has_libraries},
    plan=plan,
    platforms=("linux",),
)
