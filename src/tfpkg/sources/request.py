"""What is asked of the resolver for one target, and what it answers."""

from __future__ import annotations

from tfpkg.core.record import plain_record
from tfpkg.model.package import EcosystemName, Package
from tfpkg.sources.specs import Spec
from tfpkg.sources.system import System


@plain_record(kw_only=True)
class ResolveRequest:
    """A request for the packages to install beside `target`."""

    target: Package
    system: System
    given: tuple[Package, ...] = ()
    specs: tuple[Spec, ...] = ()
    declared: bool = False
    """Whether the dependencies of `target` and `given` are wanted too."""
    oldest: bool = False
    extras: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    """The channel that `target` came from, if any."""

    def declaring(self, ecosystem: EcosystemName) -> list[Package]:
        """The packages of this ecosystem whose dependencies are to be resolved.

        An environment is left out, because its dependencies are installed in it.
        """
        packages = (*self.given, self.target) if self.declared else ()
        installable = (package for package in packages if not package.installed)
        return [package for package in installable if package.metadata.ecosystem is ecosystem]


@plain_record
class Resolution:
    packages: tuple[Package, ...]
    remarks: tuple[str, ...] = ()
