"""Checks that the CUDA libraries that XLA opens at run time are there, load, and are new enough."""

from __future__ import annotations

from collections.abc import Iterator

from tfpkg.auditing.base import Audit, Check
from tfpkg.auditing.cures import is_for_user
from tfpkg.core.findings import Result
from tfpkg.xla.builds import XlaBuild, find_builds
from tfpkg.xla.cpu_builds import cpu_builds
from tfpkg.xla.cuda_findings import CUDA_LIBRARY, CudaFindings, gpu_is_wanted
from tfpkg.xla.cuda_needs import (
    Dlopen,
    folder_holding,
    folder_out_of_reach,
    library_of,
    replay_dlopens,
)
from tfpkg.xla.cuda_packages import awaited, library_packages
from tfpkg.xla.jax_checks import jax_startup


def check(audit: Audit) -> Iterator[Result]:
    builds = _builds(audit)
    for build in builds:
        yield from _judge(audit, build)
    yield from cpu_builds(audit, builds)


def builds_in_use(audit: Audit) -> list[XlaBuild]:
    """The target's CUDA builds of XLA, except a pip one that is clearly meant to run on the CPU."""
    builds = _builds(audit)
    if builds and gpu_is_wanted(audit):
        return builds
    return [b for b in builds if _comes_with_cuda(audit, b, replay_dlopens(audit, b))]


def folders_to_add(audit: Audit) -> Iterator[tuple[str, str, str]]:
    """What a repair should add to search paths: the caller's location, a soname and its folder."""
    for build in _builds(audit):
        for dlopen in replay_dlopens(audit, build):
            if folder := folder_out_of_reach(audit, build, dlopen):
                yield dlopen.need.caller, dlopen.need.soname, folder


def _builds(audit: Audit) -> list[XlaBuild]:
    if audit.conditions.building:  # The run dependencies are neither known nor installed yet.
        return []
    return find_builds(audit.prefix, audit.package, audit.installation)


def _judge(audit: Audit, build: XlaBuild) -> Iterator[Result]:
    dlopens = replay_dlopens(audit, build)
    has_cuda = _comes_with_cuda(audit, build, dlopens)
    findings = CudaFindings(audit, build, has_cuda=has_cuda)
    unreached = {each: f for each in dlopens if (f := folder_out_of_reach(audit, build, each))}
    if unreached:
        yield findings.out_of_reach(unreached)
    if not has_cuda and not gpu_is_wanted(audit):
        return
    if (
        is_for_user(audit)
        and jax_startup(audit.prefix, build, audit.conditions.variables).lacks_module
    ):
        yield findings.incomplete_plugin()
    if not dlopens and build.cuda_major is None:
        yield CUDA_LIBRARY.skip(
            f"{build.path} doesn't tell its CUDA version; audit the package that it is part of"
        )
    unfound = [each for each in dlopens if not each.link]
    lacking = (each for each in unfound if not _is_awaited(audit, build, each.need.soname))
    if absent := [each for each in lacking if each not in unreached]:
        yield findings.absent(absent)
    # A library whose absence is reported above, or is no fault, isn't blamed for another's failure.
    settled = {soname for each in unfound for soname in each.need.sonames}
    lacks = {missing.name for each in dlopens if each.link for missing in each.link.missing}
    settled |= {soname for soname in lacks if _is_awaited(audit, build, soname)}
    yield from findings.broken(dlopens, settled)
    for dlopen in dlopens:
        yield from findings.too_old(dlopen)
    yield from findings.driver_too_old()


def _comes_with_cuda(audit: Audit, build: XlaBuild, dlopens: list[Dlopen]) -> bool:
    return (
        build.metadata.is_conda
        or audit.prefix.is_dir(f"{audit.prefix.site_packages}/nvidia/cuda_nvcc")
        or any(
            each.link
            or _is_awaited(audit, build, each.need.soname)
            or folder_holding(audit, each.need.soname)
            for each in dlopens
        )
    )


def _is_awaited(audit: Audit, build: XlaBuild, soname: str) -> bool:
    suppliers = library_packages(library_of(soname), build.metadata, build.cuda_major)
    return not set(suppliers).isdisjoint(awaited(audit.prefix))


CHECK = Check(
    rules=(CUDA_LIBRARY,),
    run=check,
    material={CUDA_LIBRARY: builds_in_use},
    platforms=("linux",),
    whole=True,
)
