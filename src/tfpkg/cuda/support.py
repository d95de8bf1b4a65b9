"""What code a fatbin has for a GPU, and whether a library chooses among its fatbins."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto

from tfpkg.cuda.gpus import driver_compiles
from tfpkg.model.gpu import Fatbin, Gpu, Image, ImageKind, Origin


class Support(Enum):
    CUBIN = auto()
    PTX = auto()
    LTO = auto()
    """The program links the code itself at run time, with nvJitLink."""
    NONE = auto()


def support(fatbin: Fatbin, gpu: Gpu, beside: Sequence[Fatbin]) -> Support:
    """The kind of code that a fatbin has for a GPU. `beside` is every fatbin of the same file."""
    usable = {image.kind for image in fatbin.images if gpu.runs(image)}
    if ImageKind.CUBIN in usable:
        return Support.CUBIN
    inputs = _link_inputs(fatbin, beside)
    relinked = inputs and all(any(map(gpu.runs, each.images)) for each in inputs)
    if usable or relinked:
        return Support.PTX
    linkable = any(
        i.kind is ImageKind.LTO and i.architecture <= gpu.architecture for i in fatbin.images
    )
    return Support.LTO if linkable and fatbin.origin is Origin.DATA else Support.NONE


def usable_ptx(part: Sequence[Fatbin], fatbins: Sequence[Fatbin], gpu: Gpu) -> list[Image]:
    sources = [*part, *(each for fatbin in part for each in _link_inputs(fatbin, fatbins))]
    return [i for f in sources for i in f.images if i.kind is ImageKind.PTX and gpu.runs(i)]


def is_too_new(fatbin: Fatbin, fatbins: Sequence[Fatbin], gpu: Gpu) -> bool:
    """Whether the driver can compile none of the PTX in the fatbin, or in one of its inputs."""
    driver = gpu.driver
    return driver is not None and not all(
        any(gpu.runs(image) and driver_compiles(driver, image.isa) for image in source.images)
        for source in _link_inputs(fatbin, fatbins) or [fatbin]
    )


def has_alternatives(origin: Origin, fatbins: Sequence[Fatbin], gpu: Gpu, is_op: bool) -> bool:
    """Whether the library chooses among its fatbins by architecture, and has a choice for the GPU.

    If no GPU could run them all, it either chooses or works nowhere. Fatbins that it loads by hand
    say nothing of those that nvcc registered, but they may stand in for one of those.
    """
    peers = [f for f in fatbins if f.launchable and origin in (f.origin, Origin.DATA)]
    targets = {Gpu(image.architecture) for fatbin in peers for image in fatbin.images}
    runs_on = {
        fatbin: {
            each for each in {*targets, gpu} if support(fatbin, each, fatbins) is not Support.NONE
        }
        for fatbin in peers
    }
    serving = [fatbin for fatbin in peers if gpu in runs_on[fatbin]]
    if set.intersection(*runs_on.values()):
        return _lacks_only_special_cases(peers, serving, is_op)
    if not _is_split_on_purpose(peers):
        return False
    has_own_variant = any(not targets <= runs_on[fatbin] for fatbin in serving)
    # Failing that, the others must be a few special cases beside the code for every GPU.
    return has_own_variant or 2 * total_count(serving) > total_count(peers)


def total_count(fatbins: Sequence[Fatbin]) -> int:
    return sum(fatbin.count for fatbin in fatbins)


def _link_inputs(fatbin: Fatbin, beside: Sequence[Fatbin]) -> list[Fatbin]:
    """The relocatable fatbins that this one may have been linked from.

    The device linker writes only cubins. If none suits the GPU, the driver links these again.
    """
    if fatbin.origin is not Origin.COMPILED or any(i.kind is ImageKind.PTX for i in fatbin.images):
        return []
    inputs = [each for each in beside if each.origin is Origin.LINK_INPUT and each.has_code]
    # A link gives a cubin only for a GPU that all its inputs run on. Others came ready-made.
    targets = (Gpu(image.architecture) for image in fatbin.images)
    is_linked = any(all(any(map(gpu.runs, each.images)) for each in inputs) for gpu in targets)
    return inputs if is_linked else []


def _lacks_only_special_cases(
    fatbins: Sequence[Fatbin], serving: Sequence[Fatbin], is_op: bool
) -> bool:
    """Where some GPU runs every fatbin, `a` and `f` targets are the only sign of a choice.

    A library that is tuned with them, like cuDNN, has special cases for older GPUs too. In an op,
    such a fatbin is more likely a source file with the wrong flags.
    """
    portable = [fatbin for fatbin in fatbins if not _is_specific(fatbin)]
    lacking = [fatbin for fatbin in portable if fatbin not in serving]
    is_tuned = any(image.suffix for fatbin in fatbins for image in fatbin.images)
    return is_tuned and 2 * total_count(lacking) < total_count(portable) and not (is_op and lacking)


def _is_specific(fatbin: Fatbin) -> bool:
    return all(image.suffix for image in fatbin.images)


def _is_split_on_purpose(fatbins: Sequence[Fatbin]) -> bool:
    """Two lists of targets may be a slip in one file's flags, so they need a further sign."""
    counts: Counter[frozenset[int]] = Counter()
    for fatbin in fatbins:
        counts[frozenset(image.architecture for image in fatbin.images)] += fatbin.count
    in_pairs = len(set(counts.values())) == 1 and all(f.origin is Origin.DATA for f in fatbins)
    return len(counts) > 2 or any(map(_is_specific, fatbins)) or in_pairs
