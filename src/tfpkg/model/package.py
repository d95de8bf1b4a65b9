"""What is known of one package. Plain data, so that it can be cached."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import field, replace
from enum import StrEnum
from functools import cached_property

from tfpkg.core.record import plain_record
from tfpkg.model.binary import Binary
from tfpkg.model.build_path import PathScan

FOLDER, BARE_LIBRARY = "folder", "library"
"""The two values of `Storage.container` that name no archive format."""

_SITE = re.compile(r"lib(64)?/python[^/]*/site-packages/")
_PREFIX_FOLDERS = ("bin/", "etc/", "include/", "lib/", "lib64/", "share/")


class EcosystemName(StrEnum):
    """Whose rules a package is installed by. A bare library or a plain folder has none."""

    CONDA = "conda"
    PIP = "pip"
    JAVA = "java"
    NONE = "none"


@plain_record
class Dependency:
    name: str
    """Normalised for pip; as written for conda."""
    constraint: str
    """The version part, in the ecosystem's own syntax; "" admits any."""
    text: str
    """The whole requirement or spec, as declared."""
    extra: str | None = None
    """The extra that asks for it."""
    optional: bool = False
    """True for an extra, and for conda's `constrains`."""


@plain_record(kw_only=True)
class Metadata:
    ecosystem: EcosystemName = EcosystemName.NONE
    name: str = ""
    version: str = ""
    build: str = ""
    depends: tuple[Dependency, ...] = ()
    """Without those whose marker or condition rules out the package's own platform or Python."""
    requires_dist: tuple[str, ...] = ()
    """All of a wheel's requirements as they are written, for choosing on another system."""
    platforms: tuple[str, ...] = ()
    """A wheel's platform tags, or a conda package's subdir."""
    python: str | None = None
    """The Python that it was built for, such as "3.11"."""

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def is_conda(self) -> bool:
        return self.ecosystem is EcosystemName.CONDA

    @property
    def is_for_installer(self) -> bool:
        """Whether pip or conda installs it, so that it lists its dependencies and its files."""
        return self.ecosystem in (EcosystemName.CONDA, EcosystemName.PIP)


@plain_record
class Placeholder:
    """A prefix that conda replaces in a file at install time."""

    prefix: str
    binary: bool


@plain_record(slots=True)
class File:
    size: int
    mode: int
    """The permission bits only."""
    link: str | None = None
    """A symlink's text."""
    placeholder: Placeholder | None = None


@plain_record(kw_only=True)
class Distribution:
    """One package that is installed in an environment."""

    metadata: Metadata
    record: str
    """Its conda-meta/*.json file or its .dist-info folder, relative to the environment's root."""
    files: tuple[str, ...]
    """Relative to the environment's root. A second site folder may lie outside it ("../")."""


@plain_record(kw_only=True)
class Storage:
    """How a package lies on the disk."""

    container: str
    """The name of its archive format, or else FOLDER or BARE_LIBRARY."""
    installed: bool = False
    """Whether it is an installed environment, which is judged where it lies."""

    @property
    def is_archive(self) -> bool:
        return self.container not in (FOLDER, BARE_LIBRARY)

    @property
    def is_bare_library(self) -> bool:
        return self.container == BARE_LIBRARY

    @property
    def is_loose_folder(self) -> bool:
        """Whether it is a folder that can be moved, such as an unpacked archive."""
        return self.container == FOLDER and not self.installed


@plain_record(kw_only=True)
class Package(Storage):
    """One archive, folder, library or environment, as it was read.

    Paths are relative to the package's root, and always use "/".
    """

    source: str
    """The absolute path of the archive, folder, library or environment."""
    metadata: Metadata
    files: dict[str, File]
    """Files and links, metadata included. For an environment, only those that are audited."""
    binaries: dict[str, Binary] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    """The contents of the files that `ScanRequest.texts` asks for."""
    text_paths: dict[str, PathScan] = field(default_factory=dict)
    """The build paths in files that aren't ELF; only files that have any."""
    hashes: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that a repair may edit, by which it notices a later change."""
    damaged: dict[str, str] = field(default_factory=dict)
    """What is wrong with a file, such as "it is truncated"."""
    tolerated: tuple[str, ...] = ()
    """Those of `damaged` that the installer accepts, and that hold no unsound binary."""
    foreign: dict[str, str] = field(default_factory=dict)
    """Binaries that tfpkg can't judge, with their kind, such as "Mach-O"."""
    distributions: tuple[Distribution, ...] = ()
    """For an environment: the packages installed in it."""
    site_folders: tuple[str, ...] = ()
    """For an environment: the folders Python imports from, in order, relative to its root."""

    @property
    def label(self) -> str:
        return self.metadata.label or self.source.rpartition("/")[2]

    @property
    def is_conda(self) -> bool:
        return self.metadata.is_conda

    @property
    def is_wheel(self) -> bool:
        return self.is_archive and self.metadata.ecosystem is EcosystemName.PIP

    @property
    def is_jar(self) -> bool:
        return self.metadata.ecosystem is EcosystemName.JAVA

    @cached_property
    def broken(self) -> set[str]:
        """The damaged files that can't be installed or can't be loaded."""
        return self.damaged.keys() - self.tolerated

    @cached_property
    def is_prefix(self) -> bool:
        """Whether its files are laid out as a prefix, and not as the inside of site-packages."""
        inside = (path.removeprefix(self.wrapper) for path in self.files)
        paths = [path for path in inside if not is_sidecar(path)]
        return any(map(_SITE.match, paths)) or all(p.startswith(_PREFIX_FOLDERS) for p in paths)

    @cached_property
    def wrapper(self) -> str:
        """For a tarball, the folder around all its files, such as "ops-1.0/". Otherwise ""."""
        is_tarball = self.is_archive and self.metadata.ecosystem is EcosystemName.NONE
        return wrapper_of(self.files) if is_tarball else ""

    def setting_aside(self, kinds: Mapping[str, str]) -> Package:
        """The package with these binaries among the `foreign` ones, which aren't judged."""
        if not kinds:
            return self
        binaries = {path: each for path, each in self.binaries.items() if path not in kinds}
        foreign = dict(sorted({**self.foreign, **kinds}.items()))
        return replace(self, binaries=binaries, foreign=foreign)

    def only_for(self, platforms: Collection[str]) -> Package:
        """The package with its binaries for any other platform set aside."""
        others = {p: b for p, b in self.binaries.items() if b.platform not in platforms}
        return self.setting_aside({p: "Mach-O" if b.macho else "ELF" for p, b in others.items()})

    def owner(self, path: str) -> Distribution | None:
        return next(iter(self.owners(path)), None)

    def owners(self, path: str) -> tuple[Distribution, ...]:
        """The installed packages that list a file. There are several if they overwrite it."""
        return self._owners.get(path, ())

    @cached_property
    def _owners(self) -> dict[str, tuple[Distribution, ...]]:
        owners: dict[str, tuple[Distribution, ...]] = {}
        for distribution in self.distributions:
            for path in distribution.files:
                owners[path] = (*owners.get(path, ()), distribution)
        return owners


def wrapper_of(paths: Collection[str]) -> str:
    """The single top folder of an archive, with its "/", unless Python would import that folder."""
    paths = [path for path in paths if not is_sidecar(path)]
    top = next(iter(paths), "").partition("/")[0]
    if not all(path.startswith(f"{top}/") for path in paths):
        return ""
    holds_site = any(_SITE.match(path, len(top) + 1) for path in paths)
    return f"{top}/" if holds_site or not top.isidentifier() else ""


def is_sidecar(path: str) -> bool:
    """Whether macOS's tar or Finder added this at an archive's top, to keep files' attributes."""
    return path.startswith(("._", "__MACOSX"))


def same_name(one: str, other: str) -> bool:
    """Whether two names mean one project. pip and conda spell names with different separators."""
    return plain_name(one) == plain_name(other)


def plain_name(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")
