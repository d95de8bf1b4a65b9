"""What a folder stands for: the packages that were built into it, or a project's environments."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfpkg.core.errors import InputError, blaming
from tfpkg.ecosystems.bundles import PACKAGE_NAME, TAR_SUFFIXES, ZIP_SUFFIXES
from tfpkg.ecosystems.installed import is_environment
from tfpkg.ecosystems.known import ECOSYSTEMS
from tfpkg.model.binary import is_named_as_library, stem
from tfpkg.model.package import Package, plain_name

_SUBDIR = re.compile(r"noarch|(linux|osx|win|freebsd|emscripten|wasi|zos)-\w+")
_BUILDER_MARKERS = {"repodata.json", "channeldata.json", "rattler-build-log.txt", "bld", "broken"}
_BUILDER_LEFTOVER = re.compile(r"bld|broken|test|work|\w+_cache|.*_\d{13}")
"""A builder's work folders and caches, and broken/, which has the packages that failed a test."""


@dataclass
class FolderContents:
    """What lies in a folder and its subfolders."""

    folder: Path
    archives: list[Path] = field(default_factory=list)
    environments: list[Path] = field(default_factory=list)
    libraries: list[Path] = field(default_factory=list)
    """Those that belong to no archive or environment."""
    zips: list[Path] = field(default_factory=list)
    """Jars are among them. Like tarballs, they may or may not hold something to audit."""
    tarballs: list[Path] = field(default_factory=list)

    @property
    def is_package(self) -> bool:
        """Whether the folder is to be read as one package, as the inside of site-packages is."""
        if self.environments:
            return False
        if not self.libraries:
            return not self.archives
        # A wheelhouse or a channel stays one if something was unpacked or built below it.
        places = {archive.parent for archive in self.archives}
        is_output = any(place == self.folder or _SUBDIR.fullmatch(place.name) for place in places)
        return not is_output or any(library.parent == self.folder for library in self.libraries)

    @property
    def tarballs_but_sdists(self) -> list[Path]:
        """An sdist has the name and the version of its wheels."""
        built = {plain_name("-".join(path.name.split("-")[:2])) for path in self.archives}
        return [p for p in self.tarballs if plain_name(p.name.removesuffix(".tar.gz")) not in built]


def files_beside(archives: Sequence[Path], root: Path) -> list[Path]:
    """What goes with the archives under `root`: an sdist, or the indexes of their channel."""
    folders = {archive.parent for archive in archives}
    for channel in {f.parent for f in folders - {root} if _SUBDIR.fullmatch(f.name)}:
        folders |= {channel, *_subdirs(list(channel.iterdir()))}
    return sorted(file for file in set(_inside(list(folders))) - set(archives) if file.is_file())


def survey(given: str | os.PathLike[str]) -> FolderContents | None:
    """Searches a folder. Returns None for a file, an unpacked package or an environment."""
    if not os.path.isdir(given):
        return None
    folder = Path(given)
    with blaming(folder):
        entries = sorted(folder.iterdir())
        if is_environment(folder) or _is_unpacked(folder, entries):
            return None
        contents = FolderContents(folder)
        _search(contents)
        if not contents.archives and not contents.environments:
            has_only_subdirs = entries == _subdirs(entries) and not _inside(entries)
            if has_only_subdirs or (_is_builders(entries) and not contents.libraries):
                raise InputError(
                    f"{folder} holds no package; did the build fail, or write elsewhere?"
                )
    return contents


def _search(contents: FolderContents) -> None:
    pending, seen = [(contents.folder, True)], set()
    while pending:
        folder, takes_archives = pending.pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        if is_environment(folder):
            contents.environments.append(folder)
            continue
        entries = sorted(folder.iterdir())
        # An archive inside an unpacked package is that package's data.
        takes_archives = takes_archives and not _is_unpacked(folder, entries)
        is_builders = _is_builders(entries)
        below = []
        for entry in entries:
            if entry.is_dir():
                if not (is_builders and _BUILDER_LEFTOVER.fullmatch(entry.name)):
                    below += _folders_to_search(entry)
            elif is_named_as_library(entry.name):
                contents.libraries.append(entry)
            elif takes_archives and PACKAGE_NAME.fullmatch(entry.name):
                contents.archives.append(entry)
            elif takes_archives and entry.name.endswith(ZIP_SUFFIXES) and entry.name[0] != ".":
                contents.zips.append(entry)
            elif takes_archives and entry.name.endswith(TAR_SUFFIXES) and entry.name[0] != ".":
                contents.tarballs.append(entry)
        pending += [(each, takes_archives) for each in reversed(below)]


def _folders_to_search(folder: Path) -> list[Path]:
    """Only environments are taken from a hidden or linked folder: .venv, .tox/*, .pixi/envs/*."""
    is_followed = not folder.is_symlink() or _SUBDIR.fullmatch(folder.name)
    if is_followed and not folder.name.startswith("."):
        return [folder]
    if not os.access(folder, os.R_OK | os.X_OK):
        return []
    if is_environment(folder):
        return [folder]
    inside = sorted([*folder.glob("*/"), *folder.glob("envs/*/")])
    return [each for each in inside if os.access(each, os.X_OK) and is_environment(each)]


def _is_unpacked(folder: Path, entries: Sequence[Path]) -> bool:
    has_record = any(
        entry.suffix == ".dist-info" or entry.name == "conda-meta" for entry in entries
    )
    return has_record or os.path.exists(folder / "info/index.json")


def _is_builders(entries: Sequence[Path]) -> bool:
    return any(entry.name in _BUILDER_MARKERS for entry in (*entries, *_inside(_subdirs(entries))))


def _subdirs(entries: Sequence[Path]) -> list[Path]:
    return [entry for entry in entries if _SUBDIR.fullmatch(entry.name) and entry.is_dir()]


def _inside(folders: Sequence[Path]) -> list[Path]:
    return [entry for folder in folders for entry in folder.iterdir()]


def siblings(package: Package, others: Sequence[Package]) -> tuple[Package, ...]:
    """Those of `others` that a solver would install with `package`, one variant of each.

    An output that isn't declared stays out, so that it can't hide a missing dependency.
    """
    if package.is_jar:
        return _class_path(package, others)
    satisfies = ECOSYSTEMS[package.metadata.ecosystem].satisfies
    chosen = {package.metadata.name: package}
    pending = list(package.metadata.depends)
    while pending:
        dependency = pending.pop(0)
        if dependency.name in chosen:
            continue
        variants = [o for o in others if _coexist(package, o) and satisfies(o.metadata, dependency)]
        if variants:
            chosen[dependency.name] = best = max(variants, key=lambda o: _kinship(package, o))
            pending += [d for d in best.metadata.depends if not d.optional]
    return tuple(chosen.values())[1:]


def one_of_each(package: Package, offered: Sequence[Package]) -> tuple[Package, ...]:
    """Of the packages in a bundle, the variant of each that suits `package` best."""

    def fit(other: Package) -> tuple[object, ...]:
        machines = _processors(package), _processors(other)
        is_same_python = other.metadata.python == package.metadata.python
        return not machines[0].isdisjoint(machines[1]), is_same_python, _kinship(package, other)

    variants: dict[object, list[Package]] = {}
    for other in offered:
        # A jar's variants are for different platforms, and each is laid out only for its own.
        kind = frozenset(_processors(other)) if other.is_jar else None
        variants.setdefault((other.metadata.name or other.source, kind), []).append(other)
    return tuple(max(each, key=fit) for each in variants.values())


def _class_path(jar: Package, others: Sequence[Package]) -> tuple[Package, ...]:
    """A jar's dependencies aren't read, so jars and tarballs are chosen by what it needs."""
    chosen, loose = [jar], [other for other in others if not other.metadata.is_for_installer]
    for user in chosen:  # It grows as it is walked.
        needed = {stem(name) for binary in user.binaries.values() for name in binary.dynamic.needed}
        needed -= {stem(path) for each in chosen for path in each.binaries}
        suppliers = [o for o in loose if not needed.isdisjoint(map(stem, o.binaries))]
        chosen += one_of_each(jar, suppliers)
    return tuple(chosen[1:])


def _processors(package: Package) -> set[tuple[str, str]]:
    return {(binary.platform, binary.machine) for binary in package.binaries.values()}


def _coexist(package: Package, other: Package) -> bool:
    ours, theirs = package.metadata, other.metadata
    machines = _machines(package), _machines(other)
    return (
        ours.ecosystem is theirs.ecosystem
        and (not all(machines) or not machines[0].isdisjoint(machines[1]))
        and (not all(machines) or len({ours.python, theirs.python} - {None}) < 2)
    )


def _machines(package: Package) -> set[str]:
    """The package's platforms, or an empty set if it installs anywhere.

    manylinux tags lose their glibc version, since wheels for different versions go together.
    """
    tags = set(package.metadata.platforms) - {"noarch", "any"}
    return {re.sub(r"^manylinux(_\d+_\d+|\d+)", "linux", tag) for tag in tags}


def _kinship(package: Package, other: Package) -> tuple[bool, int, list[int]]:
    """A sort key that prefers outputs of the same build as `package`, and then the newest.

    Outputs of one build share their version and most of their build string.
    """
    ours, theirs = package.metadata, other.metadata
    shared = set(ours.build.split("_")) & set(theirs.build.split("_"))
    numbers = re.findall(r"\d{1,18}", f"{theirs.version} {theirs.build.rpartition('_')[2]}")
    return ours.version == theirs.version, len(shared), list(map(int, numbers))
