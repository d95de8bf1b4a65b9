"""How the reader gets a part of CUDA: a user runs a command, and a packager adds a dependency."""

from __future__ import annotations

from collections.abc import Sequence

from tfpkg.auditing.base import Audit
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.installers import installer_of
from tfpkg.model.package import same_name
from tfpkg.xla.builds import XlaBuild
from tfpkg.xla.cuda_packages import how_to_install, library_packages, tools_package
from tfpkg.xla.cuda_versions import dotted, version_in


@plain_record
class CudaPackage:
    name: str
    lowest: tuple[int, ...] = ()
    """The lowest version that will do. No later major version will."""

    @property
    def requirement(self) -> str:
        bounds = f">={dotted(self.lowest)},<{self.lowest[0] + 1}" if self.lowest else ""
        return self.name + bounds

    def is_met_by(self, version: str) -> bool:
        have = version_in(version)
        return not self.lowest or (have >= self.lowest and have[0] == self.lowest[0])


def package_for(build: XlaBuild, library: str, lowest: tuple[int, ...]) -> CudaPackage:
    """The package that supplies a library such as "cublas", from a version on."""
    name = library_packages(library, build.metadata, build.cuda_major)[0]
    if name == "cudatoolkit":  # It has CUDA's version, and not that of any of its libraries.
        return CudaPackage(name, (build.cuda_major or 11,))
    return CudaPackage(name, lowest)


def how_to_get_tools(audit: Audit, build: XlaBuild) -> str:
    """The start of a sentence that says how to get libdevice and ptxas."""
    if toolkit := _without_packages(build):
        return f"Install {toolkit}"
    return how_to_get(audit, build, [CudaPackage(tools_package(build.metadata, build.cuda_major))])


def how_to_get(audit: Audit, build: XlaBuild, packages: Sequence[CudaPackage]) -> str:
    """The start of a sentence, such as "Depend on cudnn" or "Run `pip install ...`"."""
    if toolkit := _without_packages(build):
        return f"Install {toolkit} and the cuDNN that goes with it"
    lowest = {p.name: max(q.lowest for q in packages if q.name == p.name) for p in packages}
    packages = [CudaPackage(*each) for each in lowest.items()]
    if not audit.package.installed:
        verb = "Depend on" if build.metadata.is_conda else "Install"
        return f"{verb} " + ", ".join(f"`{r}`" for r in _requirements(audit, build, packages))
    installer = installer_of(audit.package, build.metadata.name)
    versions = {each: _version_present(audit, each) for each in packages}
    damaged = {each: v for each, v in versions.items() if v and each.is_met_by(v)}
    commands = []
    if lacking := [each for each in packages if each not in damaged]:
        commands.append(installer.install(*_requirements(audit, build, lacking)))
    if damaged:
        commands.append(installer.reinstall(*(f"{p.name}=={v}" for p, v in damaged.items())))
    return "Run " + " and ".join(f"`{command}`" for command in commands)


def _requirements(audit: Audit, build: XlaBuild, packages: Sequence[CudaPackage]) -> list[str]:
    """An extra is shortest, but it would leave a package of the wrong version in place."""
    names = [each.name for each in packages]
    extra = how_to_install(names, build.metadata)
    if "[" in extra and not any(_version_present(audit, each) for each in packages):
        return [extra]
    return [each.requirement for each in packages]


def _version_present(audit: Audit, package: CudaPackage) -> str:
    present = (each for each in audit.prefix.members if same_name(each.name, package.name))
    return next((each.version for each in present), "")


def _without_packages(build: XlaBuild) -> str:
    """NVIDIA's toolkit, if the build's CUDA is older than NVIDIA's wheels."""
    is_too_old = not build.metadata.is_conda and (build.cuda_major or 12) < 11
    return f"NVIDIA's CUDA {build.cuda_major} toolkit" if is_too_old else ""
