"""Frameworks in a user's environment that would use no GPU, whatever CUDA libraries it has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfpkg.auditing.base import Audit
from tfpkg.auditing.cures import is_for_user
from tfpkg.core.findings import Remark, Result, Severity
from tfpkg.ecosystems.installers import installer_of
from tfpkg.frameworks.base import accelerators
from tfpkg.model.package import Metadata, same_name
from tfpkg.xla.builds import JAX_PACKAGE, XlaBuild
from tfpkg.xla.cuda_findings import CUDA_LIBRARY, gpu_is_hidden, gpu_is_wanted


def cpu_builds(audit: Audit, builds: Sequence[XlaBuild]) -> Iterator[Result]:
    """A packager is told nothing, since one list of GPUs serves a recipe's CPU variant too."""
    if not is_for_user(audit) or not gpu_is_wanted(audit):
        return
    frameworks = list(_frameworks(audit, builds))
    has_cuda = any(is_cuda for _, is_cuda in frameworks)
    may_use_gpu = has_cuda or _has_device_plugin(audit)
    for package in (package for package, is_cuda in frameworks if not is_cuda):
        if audit.conditions.gpus:
            yield CUDA_LIBRARY.at(
                "",
                f"{package.label} has no CUDA build or plug-in, so it would use no GPU",
                causes=["cpu-build"],
                subjects=[package.name],
                remedy=_remedy(audit, package),
                severity=Severity.WARNING if may_use_gpu else Severity.ERROR,
            )
        elif not may_use_gpu:  # People install a CPU build on purpose.
            yield Remark(f"this machine has a GPU, but {package.label} is a build for the CPU")
    if has_cuda and gpu_is_hidden(audit):
        yield CUDA_LIBRARY.at(
            "",
            "CUDA_VISIBLE_DEVICES hides every GPU, so none would be used from this shell",
            causes=["hidden"],
            remedy="Run `unset CUDA_VISIBLE_DEVICES`.",
        )


def _frameworks(audit: Audit, builds: Sequence[XlaBuild]) -> Iterator[tuple[Metadata, bool]]:
    """The package of each framework and that of JAX, each with whether it is built for CUDA."""
    members = audit.prefix.members
    for part in audit.parts:
        installation = part.installation
        # A build for another vendor's GPUs is no CPU build.
        if installation is None or accelerators(part.framework, installation) - {"CUDA"}:
            continue
        own = {*installation.libraries, *(linked.link.location for linked in part.binaries)}
        has_xla = any(not build.is_jax and build.location in own for build in builds)
        # A build may have kernels and no XLA.
        is_cuda = has_xla or any(each.fatbins for each in part.framework_binaries)
        named = (each for each in members if each.name == installation.name)
        yield next(named, Metadata(name=part.framework.title)), is_cuda
    if jaxlib := next((each for each in members if same_name(each.name, JAX_PACKAGE)), None):
        yield jaxlib, any(build.is_jax for build in builds)


def _has_device_plugin(audit: Audit) -> bool:
    """Such a plug-in may drive the GPU without CUDA, as DirectML's does."""
    return any(map(audit.framework.entry_points, audit.package.binaries.values()))


def _remedy(audit: Audit, package: Metadata) -> str:
    installer, version = installer_of(audit.package, package.name), package.version
    if package.is_conda:
        return f"Run `{installer.install(f'{package.name}={version}=cuda*')}`."
    if package.name == JAX_PACKAGE:
        return f"Run `{installer.install('jax[cuda12]')}`."
    # A CPU wheel declares the same extras as the CUDA wheel of its release.
    owners = (each for each in audit.registry.frameworks if each.owns_part(package.name))
    framework = next(owners, audit.framework)
    module = framework.module
    extra = next((d.extra for d in package.depends if d.name.startswith("nvidia-cudnn")), None)
    if extra and package.name == f"{module}-cpu":
        wanted = installer.install(f"{module}[{extra}]=={version}")
        return f"Run `{installer.remove(package.name)}`, and then `{wanted}`."
    return f"Replace it with a build of {framework.title} for CUDA."
