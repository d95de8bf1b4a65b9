"""What a reading of a package should look for."""

from __future__ import annotations

from tfpkg.core.record import plain_record
from tfpkg.frameworks.base import Framework
from tfpkg.model.layout import KernelInterface
from tfpkg.platforms.base import Platform


@plain_record(kw_only=True)
class ScanRequest:
    """A package is read only once, so all that the checks will need is asked for beforehand."""

    platforms: tuple[Platform, ...]
    """They recognise and read the binaries."""
    frameworks: tuple[Framework, ...] = ()
    """In an environment, only the packages that involve one of these are read."""
    texts: tuple[str, ...] = ()
    """A file whose path matches one of these regular expressions is kept in `Package.texts`."""
    strings: tuple[str, ...] = ()
    """A literal that contains one of these is kept in `Binary.strings`."""
    kernels: tuple[KernelInterface, ...] = ()
    """The code of a binary that implements or defines one of these gives `Binary.layout`."""
    folders: tuple[str, ...] = ()
    """Build folders known beforehand, besides those that are recognised by their spelling."""
    in_full: bool = True
    """False for a library that is only linked to. Its hash, strings and build paths are left out
    then, and of its GPU code only the first kernel is read, so most of its bytes are never read."""
