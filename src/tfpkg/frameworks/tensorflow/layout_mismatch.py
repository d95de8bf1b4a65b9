"""Reports ops that look for the device at another place in OpKernelContext than TensorFlow has it.

`context->device()` is inlined into an op as `params_->device`, so a field that is added before
`device` changes no symbol. The op loads, and calls a method of whatever lies there now.
"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tfpkg.auditing.base import Audit, Check, LinkedBinary, how_to_supply
from tfpkg.core.findings import Finding, Result, Rule, Severity
from tfpkg.core.text import some
from tfpkg.cxx.names import demangle
from tfpkg.frameworks.base import Installation
from tfpkg.model.binary import Binary
from tfpkg.model.layout import ContextLayout, FieldCall

LAYOUT_MISMATCH = Rule(
    "layout-mismatch",
    Severity.ERROR,
    "an op reads a framework class at another offset than the framework has",
    remedy="Rebuild the op with the headers of the TensorFlow that it is installed with, and pin "
    "that minor version.",
    explanation="TensorFlow's inline functions compile the offsets of its classes' fields into an "
    "op. When a release adds a field, no symbol changes, so an op that was built for another "
    "release loads and then segfaults when a kernel runs. --load doesn't show this, because it "
    "runs no kernel.",
    subjects_are_evidence=True,
)

_PARAMS_REACH = 16
_NEXT_OBJECT = 48
"""This far after `device` begin the other fields that have virtual methods, such as rendezvous."""
_GPU_FIELD, _GPU_METHOD = 8, 16
"""`eigen_gpu_device` follows `device`, and has one virtual method besides its destructor."""
_GPU_SIGN = re.compile(r"GPU|Gpu|cuda|CUstream|^hip[A-Z]")


def check(audit: Audit) -> Iterator[Result]:
    installation, theirs = audit.installation, _framework_call(audit)
    unchecked: dict[str, list[str]] = defaultdict(list)
    for linked, layout in _with_kernels(audit):
        reason = layout.unread
        if installation and theirs:
            calls = [call for call in layout.calls if _may_be_on_device(call, theirs)]
            if any((call.holder, call.field) == (theirs.holder, theirs.field) for call in calls):
                continue
            wrong = [call for call in calls if not _may_be_on_gpu(call, theirs, linked.binary)]
            if wrong and not reason:
                yield _finding(audit, installation, linked, wrong, theirs)
            elif calls and not reason:
                reason = "its only calls through the context may be meant for the GPU's field"
        elif layout.calls:
            reason = _why_unknown(audit)
        if reason:
            unchecked[reason].append(posixpath.basename(linked.path))
    for reason, names in unchecked.items():
        yield LAYOUT_MISMATCH.skip(f"the class layouts in {some(names)} weren't checked: {reason}")


def _with_kernels(audit: Audit) -> list[tuple[LinkedBinary, ContextLayout]]:
    """The libraries whose kernels may run, other than those that were built with TensorFlow."""
    installation = audit.installation
    return [
        (linked, layout)
        for linked in audit.binaries
        if (layout := linked.binary.layout) and (layout.calls or layout.unread)
        if linked.link.loads is not False
        if not (installation and installation.holds(linked.link.location))
    ]


def _framework_call(audit: Audit) -> FieldCall | None:
    layouts = (binary.layout for binary in audit.framework_binaries)
    return next((layout.device for layout in layouts if layout and layout.device), None)


def _why_unknown(audit: Audit) -> str:
    installation = audit.installation
    if installation is None or installation.libraries == (installation.entry,):
        return f"TensorFlow's libraries weren't given; {how_to_supply(audit)}"
    return f"the code of {installation.label} doesn't show its own"


def _may_be_on_device(call: FieldCall, theirs: FieldCall) -> bool:
    if call.holder == theirs.holder:
        return call.field < theirs.field + _NEXT_OBJECT
    # The context starts with its status. Far behind `params_` lie tensors, which have vtables too.
    is_near = call.holder > 0 and abs(call.holder - theirs.holder) <= _PARAMS_REACH
    return is_near and call.field == theirs.field


def _may_be_on_gpu(call: FieldCall, theirs: FieldCall, binary: Binary) -> bool:
    """Whether this is what `context->eigen_gpu_device()` compiles to with the right headers."""
    names = (call.kernel, *binary.dynamic.imported)
    has_gpu_code = bool(binary.fatbins) or any(map(_GPU_SIGN.search, names))
    return has_gpu_code and (call.field, call.method) == (theirs.field + _GPU_FIELD, _GPU_METHOD)


def _finding(
    audit: Audit,
    installation: Installation,
    linked: LinkedBinary,
    calls: Sequence[FieldCall],
    theirs: FieldCall,
) -> Finding:
    kernel = demangle(f"_ZTS{calls[0].kernel}").removeprefix("typeinfo name for ")
    remedy = (
        f"Rebuild it with the headers of {installation.label}, or pin the TensorFlow that it was "
        "built for."
    )
    if audit.package.installed:
        owner = audit.owner_of(linked).name or "its package"
        remedy = (
            f"Install a release of {owner} that was built for {installation.label}, or the "
            "TensorFlow that this one was built for."
        )
    name, ours, expected = "OpKernelContext::Params::device", calls[0].field, theirs.field
    if calls[0].holder != theirs.holder:
        name, ours, expected = "OpKernelContext::params_", calls[0].holder, theirs.holder
    return LAYOUT_MISMATCH.at(
        linked.path,
        f"reads {name} at offset {ours}, and {installation.label} has it at "
        f"{expected}: it will load, and crash when a kernel runs",
        subjects=(name,),
        details=(f"read by {kernel}",),
        remedy=remedy,
    )


CHECK = Check(
    rules=(LAYOUT_MISMATCH,),
    run=check,
    material={LAYOUT_MISMATCH: _with_kernels},
    platforms=("linux",),
    frameworks=("tensorflow",),
)
