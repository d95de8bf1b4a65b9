"""Whether each fatbin holds code for each GPU that was asked for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfpkg.auditing.base import Audit, Check, LinkedBinary
from tfpkg.auditing.cures import is_for_user
from tfpkg.core.findings import Finding, Rank, Remark, Result, Rule, Severity
from tfpkg.core.text import some
from tfpkg.cuda.fatbin import describe_images, describe_targets
from tfpkg.cuda.gpus import driver_compiles, first_toolkit_for, toolkit_of_ptx
from tfpkg.cuda.support import (
    Support,
    has_alternatives,
    is_too_new,
    support,
    total_count,
    usable_ptx,
)
from tfpkg.frameworks.base import Framework
from tfpkg.model.binary import Binary, Role
from tfpkg.model.gpu import Fatbin, Gpu, Image, Origin
from tfpkg.model.link import Loaded

GPU_UNSUPPORTED = Rule(
    "gpu-unsupported",
    Severity.ERROR,
    "a fatbin has neither a cubin nor PTX for a GPU",
    remedy="Add the GPU's architecture to nvcc's -gencode flags.",
    explanation="A cubin runs on its own major version, from its minor upwards; PTX runs on its "
    "own capability and later ones. With neither, a launch fails with 'no kernel image is "
    "available'. Each fatbin is judged by itself, for each --gpu, unless its library chooses "
    "among fatbins by architecture. With --gpu auto, PTX counts only if the driver is new enough "
    "to compile it.",
    subjects_are_evidence=True,
)

GPU_PTX_ONLY = Rule(
    "gpu-ptx-only",
    Severity.WARNING,
    "a GPU is served by PTX alone",
    remedy="Add a cubin for the GPU to nvcc's -gencode flags.",
    explanation="The driver compiles PTX on first use. That can take minutes, and fails if the "
    "driver is older than the toolkit that wrote the PTX.",
    subjects_are_evidence=True,
    rank=Rank.DECLARATION,
)

GPU_NO_KERNELS = Rule(
    "gpu-no-kernels",
    Severity.WARNING,
    "`--gpu` is given, and an op package has no GPU code at all",
    remedy="Install a build that has GPU kernels, or compile them with nvcc (for TensorFlow, with "
    "-DGOOGLE_CUDA=1).",
    explanation="An op without a GPU kernel runs on the CPU, with its tensors copied there and "
    "back, or fails if it is pinned to the GPU. Ops that are meant for the CPU, or that only call "
    "the framework's GPU routines, need no code of their own: ignore the rule for them.",
    subjects_are_evidence=True,
)

_ORIGINS = {Origin.COMPILED: "in .nv_fatbin", Origin.DATA: "embedded as data"}


def check(audit: Audit) -> Iterator[Result]:
    holders = _binaries_with_kernels(audit)
    if holders and not audit.conditions.gpus:
        targets = describe_targets(fatbin for each in holders for fatbin in each.binary.fatbins)
        for rule in (GPU_UNSUPPORTED, GPU_PTX_ONLY):
            yield rule.skip(f"pass --gpu to judge the GPU code, which is built for {targets}")
    for gpu in audit.conditions.gpus:
        for linked in holders:
            for result in _judge(linked, gpu):
                yield _for_user(audit, result) if isinstance(result, Finding) else result
    if audit.conditions.gpus:
        yield from _without_kernels(audit)


def _judge(linked: LinkedBinary, gpu: Gpu) -> Iterator[Result]:
    path, fatbins, is_op = linked.path, linked.binary.fatbins, _registers_ops(linked)
    remedy = _remedy(gpu, linked.runtime.framework)
    launchable = [fatbin for fatbin in fatbins if fatbin.launchable]
    verdicts = {fatbin: support(fatbin, gpu, fatbins) for fatbin in launchable}
    unusable = [fatbin for fatbin in launchable if verdicts[fatbin] is Support.NONE]
    chosen = {o for o in {f.origin for f in unusable} if has_alternatives(o, fatbins, gpu, is_op)}
    if chosen:
        total = total_count(launchable)
        yield GPU_UNSUPPORTED.skip(
            f"{path} chooses among its fatbins by architecture, and has code for {gpu} in "
            f"{total - total_count(unusable):,} of {total:,}; only a run on "
            "that GPU can show whether they cover every kernel"
        )
    if failing := [fatbin for fatbin in unusable if fatbin.origin not in chosen]:
        held = describe_targets(failing)
        yield GPU_UNSUPPORTED.at(
            path,
            f"has no code for {gpu}: {_share(failing, launchable)} {held} only, so a launch "
            "fails with 'no kernel image is available'",
            causes=[f"sm_{gpu.architecture}"],
            subjects=_subjects(failing, gpu),
            details=_inventory(failing, launchable),
            remedy=remedy,
            topic=f"{gpu}: {held}",
        )
    ptx_only = [fatbin for fatbin in launchable if verdicts[fatbin] is Support.PTX]
    if too_new := [f for f in ptx_only if f.origin not in chosen and is_too_new(f, fatbins, gpu)]:
        ptx = usable_ptx(too_new, fatbins, gpu)
        isa, toolkit = _newest_isa(ptx)
        yield GPU_UNSUPPORTED.at(
            path,
            f"has no code that {gpu.driver} can run on {gpu}: {_share(too_new, launchable)} "
            f"PTX of version {isa} and no cubin, so a launch fails with 'the provided PTX was "
            "compiled with an unsupported toolchain'",
            causes=["driver"],
            subjects=_subjects(too_new, gpu),
            details=_inventory(too_new, launchable),
            remedy=f"{remedy} Or update NVIDIA's driver to one for CUDA {toolkit} or later.",
            topic=f"{gpu}: PTX {isa}",
        )
    if ptx_only := [fatbin for fatbin in ptx_only if fatbin not in too_new]:
        ptx = usable_ptx(ptx_only, fatbins, gpu)
        best = describe_images(sorted(ptx)[-1:]) or "relocatable code"
        yield GPU_PTX_ONLY.at(
            path,
            f"has no cubin for {gpu}: {_share(ptx_only, launchable)} {best}, which the driver "
            f"must compile on first use{_driver_needed(ptx, gpu)}",
            causes=[f"sm_{gpu.architecture}"],
            subjects=_subjects(ptx_only, gpu),
            details=_inventory(ptx_only, launchable),
            remedy=remedy,
            topic=f"{gpu}: {best}",
        )


def _for_user(audit: Audit, finding: Finding) -> Finding:
    """Whoever installed a package would rather choose another build than make one."""
    owner = audit.package.owner(finding.path)
    if owner is None:
        return finding
    choice = f"Install a build of {owner.metadata.name} that has a cubin for this GPU"
    return replace(finding, remedy=f"{choice}, or {finding.remedy[0].lower()}{finding.remedy[1:]}")


def _without_kernels(audit: Audit) -> Iterator[Finding]:
    """Judges the target, or in an environment each installed package, as a whole."""
    by_owner: dict[str, list[LinkedBinary]] = defaultdict(list)
    for linked in audit.binaries:
        owners = audit.package.owners(linked.path)
        by_owner[owners[-1].metadata.name if owners else audit.package.metadata.name].append(linked)
    for owner, binaries in by_owner.items():
        ops = [linked for linked in binaries if _registers_ops(linked)]
        if not ops or any(_has_kernels(linked.binary) for linked in binaries):
            continue
        is_framework = audit.registry.is_framework_part(owner)
        if is_framework and is_for_user(audit):
            continue  # cuda-library says that it is a CPU build, and which to install.
        helpers = _helpers(audit, ops, with_framework=is_framework)
        if any(each.binary and _has_kernels(each.binary) for each in helpers):
            continue
        absent = {missing.name for each in helpers for missing in each.absent}
        is_frameworks = audit.registry.is_framework_library
        unread = sorted(name for name in absent if is_framework or not is_frameworks(name))
        paths = [linked.path for linked in ops]
        yield GPU_NO_KERNELS.at(
            paths[0] if audit.package.installed else "",
            f"has no GPU code for {some(map(str, audit.conditions.gpus))} or any other GPU: there "
            f"is no kernel in or beside {some(path.rpartition('/')[2] for path in paths)}",
            subjects=paths,
            details=[f"not searched, because not found: {some(unread)}"] if unread else [],
        )


def _helpers(audit: Audit, ops: Sequence[LinkedBinary], *, with_framework: bool) -> list[Loaded]:
    """The ops and what they link. The framework's kernels serve only the framework's own ops."""
    found = [linked.link.libraries[0] for linked in ops]
    for library in found:
        for need in library.needs.values():
            if need not in found and (
                with_framework or not audit.registry.is_framework_library(need.name)
            ):
                found.append(need)
    return found


def _registers_ops(linked: LinkedBinary) -> bool:
    """An extension module may register its ops as it is imported."""
    if linked.role is Role.EXTENSION:
        installation = linked.runtime.installation
        is_own = installation and installation.holds(linked.link.location)
        return not is_own and bool(linked.runtime.framework.registrations(linked.binary))
    return linked.role is Role.OP_LIBRARY


def _has_kernels(binary: Binary) -> bool:
    return any(fatbin.launchable for fatbin in binary.fatbins)


def _share(part: Sequence[Fatbin], whole: Sequence[Fatbin]) -> str:
    count, total = total_count(part), total_count(whole)
    if count == total:
        return "it holds"
    return f"{count:,} of its {total:,} fatbins {'holds' if count == 1 else 'hold'}"


def _subjects(fatbins: Sequence[Fatbin], gpu: Gpu) -> list[str]:
    held = sorted({image for fatbin in fatbins for image in fatbin.images})
    return list(dict.fromkeys([gpu.capability, *map(str, held)]))


def _inventory(part: Sequence[Fatbin], whole: Sequence[Fatbin]) -> list[str]:
    if len(whole) == 1:
        return []
    return [f"{f.count:,} {_ORIGINS[f.origin]}: {describe_images(f.images)}" for f in part]


def _newest_isa(ptx: Sequence[Image]) -> tuple[str, str | None]:
    """The newest version of PTX among the images, and the CUDA release that brought it."""
    versions = (image.isa for image in ptx if image.isa)
    isa = max(versions, key=lambda each: tuple(map(int, each.split("."))), default="")
    return isa, toolkit_of_ptx(isa)


def _driver_needed(ptx: Sequence[Image], gpu: Gpu) -> str:
    isa, toolkit = _newest_isa(ptx)
    if toolkit is None or (gpu.driver and driver_compiles(gpu.driver, isa)):
        return ""
    return f"; that takes a driver for CUDA {toolkit} or later"


def _remedy(gpu: Gpu, framework: Framework) -> str:
    number = gpu.architecture
    toolkit = first_toolkit_for(gpu)
    nvcc = f" (nvcc {toolkit} or later)" if toolkit else ""
    return (
        f"Rebuild with -gencode arch=compute_{number},code=sm_{number}{nvcc}; "
        f"{framework.gpu_build_hint(gpu)}."
    )


def _binaries_with_kernels(audit: Audit) -> list[LinkedBinary]:
    return [linked for linked in audit.binaries if _has_kernels(linked.binary)]


def _has_ops_to_run_on_a_gpu(audit: Audit) -> bool:
    has_ops = any(map(_registers_ops, audit.binaries))
    return has_ops and bool(audit.conditions.gpus)


CHECK = Check(
    rules=(GPU_UNSUPPORTED, GPU_PTX_ONLY, GPU_NO_KERNELS),
    run=check,
    material={
        GPU_UNSUPPORTED: _binaries_with_kernels,
        GPU_PTX_ONLY: _binaries_with_kernels,
        GPU_NO_KERNELS: _has_ops_to_run_on_a_gpu,
    },
    platforms=("linux",),
    whole=True,
)


def _no_cuda(audit: Audit) -> Iterator[Result]:
    if audit.conditions.gpus:
        yield Remark("--gpu plays no part for macOS, which has no CUDA")


ON_MACOS = Check(rules=(), run=_no_cuda, platforms=("macos",))
