"""Code signatures for which macOS kills a process, or refuses a binary."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tfpkg.auditing import cures
from tfpkg.auditing.base import Audit, Check, LinkedBinary, repair_command
from tfpkg.core.findings import Finding, Remark, Result, Rule, Severity
from tfpkg.core.text import count
from tfpkg.model.macho import Slice
from tfpkg.platforms.macos.rules.slices import all_slices, slices_in_use
from tfpkg.platforms.macos.tags import SUBDIRS
from tfpkg.repair.base import Edit, RepairContext, Unrepaired

_REMEDY = "Run {}, or sign it with `codesign --force --sign -` after its last edit."
_CERTIFICATE_REMEDY = "Sign it again with its certificate, after its last edit."
_ENFORCING = "arm64"

SIGNATURE_INVALID = Rule(
    "signature-invalid",
    Severity.ERROR,
    "a macOS binary was changed after it was signed, or is for arm64 and isn't signed",
    remedy=_REMEDY.format(repair_command()),
    explanation="A signature has a hash of each page of the binary. On arm64, macOS refuses a "
    "binary without one, and kills a process that touches a page whose hash is wrong, with no "
    "message. The usual cause is a tool such as strip or install_name_tool that ran after the "
    "signing. x86-64 code needs no signature, so there a wrong one is only a warning.",
    stops_loading=True,
)


def check(audit: Audit) -> Iterator[Result]:
    signed_later = 0
    for linked in audit.binaries:
        faulty = _faulty_slices(audit, linked)
        if faulty and _is_signed_at_install(audit, linked):
            signed_later += 1
        else:
            yield from (_finding(audit, linked, each) for each in faulty)
    if signed_later:
        yield Remark(
            f"{count(signed_later, 'binary')} without a valid signature will be signed by conda, "
            "once it has replaced the prefix on a Mac"
        )


def _faulty_slices(audit: Audit, linked: LinkedBinary) -> list[Slice]:
    return [
        each
        for each in slices_in_use(audit, linked)
        if (not each.signature.is_valid if each.signature else each.machine == _ENFORCING)
    ]


def _is_signed_at_install(audit: Audit, linked: LinkedBinary) -> bool:
    package = audit.package
    placeholder = None if package.installed else package.files[linked.path].placeholder
    is_for_arm64 = SUBDIRS[_ENFORCING] in package.metadata.platforms
    return is_for_arm64 and placeholder is not None and placeholder.binary


def _finding(audit: Audit, linked: LinkedBinary, faulty: Slice) -> Finding:
    signature, machine = faulty.signature, faulty.machine
    is_fatal, details = machine == _ENFORCING, []
    if signature is None:
        cause, fault = "unsigned", "has no signature"
    elif signature.damage:
        cause, fault = "malformed", "has a damaged signature"
        details.append(signature.damage)
    else:
        cause, fault = "stale", "was changed after it was signed"
        is_fatal &= signature.directories[0].stale > 0
        details += (
            f"the {each.algorithm} hash is wrong for {each.stale:,} of "
            f"{count(each.pages, 'page')}, first at offset {each.first_stale:#x}"
            for each in signature.directories
            if each.stale
        )
    if not is_fatal:
        effect = "`codesign` rejects it, and macOS may do so too"
    elif cause == "stale":
        effect = "macOS kills the process that loads it"
    else:
        effect = "macOS refuses to load it"
    if audit.conditions.building:
        is_fatal = False
        details.append("the builder signs a file again only if it relocates it")
    subject = f"its {machine} slice " if len(all_slices(linked.binary)) > 1 else ""
    return SIGNATURE_INVALID.at(
        linked.path,
        f"{subject}{fault}, so {effect}",
        causes=[cause],
        subjects=[machine],
        details=details,
        severity=None if is_fatal else Severity.WARNING,
        remedy=_remedy(audit, linked.path, faulty),
    )


def _remedy(audit: Audit, path: str, faulty: Slice) -> str:
    if faulty.signature and not faulty.signature.is_ad_hoc:
        return cures.rebuild(audit, path, _CERTIFICATE_REMEDY)
    return _REMEDY.format(cures.repair(audit))


def plan(context: RepairContext) -> Iterator[Edit | Unrepaired]:
    from tfpkg.platforms.macos.edit.changes import sign_slices
    from tfpkg.platforms.macos.edit.outline import with_signatures

    for linked in context.audit.binaries:
        machines = [each.machine for each in _faulty_slices(context.audit, linked)]
        if machines and not _is_signed_at_install(context.audit, linked):
            yield Edit(
                path=linked.path,
                rule=SIGNATURE_INVALID.name,
                summary=f"sign its {' and '.join(machines)} code ad hoc, as it is now",
                apply=partial(sign_slices, machines=machines),
                intends=partial(with_signatures, machines=machines),
            )


def _needs_or_has_signatures(audit: Audit) -> bool:
    slices = (each for linked in audit.binaries for each in slices_in_use(audit, linked))
    return any(each.signature or each.machine == _ENFORCING for each in slices)


CHECK = Check(
    rules=(SIGNATURE_INVALID,),
    run=check,
    material={SIGNATURE_INVALID: _needs_or_has_signatures},
    plan=plan,
    platforms=("macos",),
)
