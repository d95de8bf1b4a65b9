"""Packages laid out together, as an installer would leave them.

A location is an absolute path. With an installed environment among the packages, the root is that
environment and the real disk shows through. Otherwise the root is imaginary, and the machine that
runs the audit plays no part.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from tfpkg.core.text import decode
from tfpkg.ecosystems.known import installed_path
from tfpkg.ecosystems.native_folders import NativeFolder, jar_layout, native_folders
from tfpkg.model.binary import Binary
from tfpkg.model.package import Metadata, Package, same_name

BinaryReader = Callable[[Path], Binary | None]

_VIRTUAL_TOP = "/.tfpkg-imaginary"
_VIRTUAL_ROOT = f"{_VIRTUAL_TOP}/prefix"
_PYTHON_FOLDER = re.compile(r"lib/python\d\.\d+t?(?=/|$)")
_MAX_LINKS = 40
_MAX_PATH = 4096
_MAX_TEXT = 1 << 20


def prefixes_for(packages: Sequence[Package], read_binary: BinaryReader) -> list[Prefix]:
    """One prefix, except for a jar, which gets one for each platform, with what is given for it."""
    target, *others = packages
    prefixes = []
    for folder in native_folders(target, others) if target.is_jar else ():
        fitting = (
            p for p in others if not p.binaries or any(map(folder.takes, p.binaries.values()))
        )
        prefixes.append(Prefix([target, *fitting], read_binary, folder))
    # The first stands for the whole jar, so it should be one that the companions are for.
    prefixes.sort(key=lambda prefix: -len(prefix.packages))
    return prefixes or [Prefix(packages, read_binary)]


class Prefix:
    def __init__(
        self,
        packages: Sequence[Package],
        read_binary: BinaryReader,
        native: NativeFolder | None = None,
    ) -> None:
        """Lays out `packages`, of which the first is the target.

        Where two packages have the same file, the first wins. `read_binary` reads the real disk.
        For a jar, `native` says which platform's libraries are laid out.
        """
        self.packages = tuple(packages)
        self.target = packages[0]
        self.has_python = not self.target.is_jar
        """Whether Python loads the target's libraries. A JVM loads a jar's."""
        self.environment = next((p for p in packages if p.installed), None)
        self.installed = self.environment is not None
        self.root = self.environment.source if self.environment else _VIRTUAL_ROOT
        self._site = self._site_folder()
        self.site_packages = posixpath.normpath(f"{self.root}/{self._site}")
        self._read_binary = read_binary
        self._sees_disk = self.installed or any(p.is_bare_library for p in packages)
        self._bare = [p for p in packages[1:] if p.is_bare_library]
        self._files: dict[str, tuple[Package, str]] = {}
        self._folders: dict[str, set[str]] = defaultdict(set)
        self._resolved: dict[str, str | None] = {"": ""}
        self._is_dir: dict[str, bool] = {}
        self._disk_binaries: dict[str, Binary | None] = {}
        self._native = native
        self._in_jars = jar_layout(packages, native)
        for package in packages:
            self._add(package)
        self._add_to_folder(f"{self.site_packages}/.")

    @property
    def members(self) -> list[Metadata]:
        """Every package that takes part, those installed in an environment included."""
        installed = (d.metadata for p in self.packages for d in p.distributions)
        return [*(p.metadata for p in self.packages), *installed]

    @property
    def own_binaries(self) -> dict[str, Binary]:
        """The target's binaries that are judged here: for a jar, those of one platform."""
        binaries = self.target.binaries
        return {path: binaries[path] for path in self._native.places} if self._native else binaries

    @property
    def is_conda(self) -> bool:
        return any(member.is_conda for member in self.members)

    def provides(self, name: str) -> bool:
        return any(same_name(member.name, name) for member in self.members)

    def bare_libraries(self, soname: str) -> list[str]:
        """The locations of the bare libraries given with --against that have this name.

        Such a library has no place in the prefix, so it counts as found by any search.
        """
        return [
            package.source
            for package in self._bare
            for path, binary in package.binaries.items()
            if soname in (path, binary.dynamic.soname)
        ]

    def place(self, package: Package, path: str) -> str:
        """Where a package's file is. Metadata that isn't installed lies outside the root."""
        if package.is_bare_library:
            return package.source
        if package.installed:
            return posixpath.normpath(f"{package.source}/{path}")
        if in_jar := self._in_jars.get((id(package), path)):
            return f"{self.root}/{in_jar[0]}"
        inside = installed_path(package, path, self._site)
        if inside is None:
            return f"{_VIRTUAL_TOP}/{package.metadata.name}/{path}"
        location = f"{self.root}/{self._in_own_python(inside)}"
        return posixpath.normpath(location) if "/../" in location else location

    def contains(self, location: str) -> bool:
        return f"{posixpath.normpath(location)}/".startswith(f"{self.root}/")

    def resolve(self, location: str) -> str | None:
        """The location without links or dots, as the kernel finds it; None if nothing is there."""
        if not location.startswith("/") or len(location) > _MAX_PATH:
            return None
        found = self._follow(location.rstrip("/"), [_MAX_LINKS])
        return "/" if found == "" else found

    def is_dir(self, location: str) -> bool:
        if (answer := self._is_dir.get(location)) is None:
            found = self.resolve(location)
            answer = self._is_dir[location] = found is not None and self._is_folder(found)
        return answer

    def is_file(self, location: str) -> bool:
        found = self.resolve(location)
        return found is not None and not self._is_folder(found)

    def listdir(self, location: str) -> list[str]:
        found = self.resolve(location)
        if found is None:
            return []
        names = set(self._folders.get(found, ())) - {"."}
        if self._on_disk(found) and os.path.isdir(found) and os.access(found, os.R_OK):
            names.update(os.listdir(found))
        return sorted(names)

    def source(self, location: str) -> tuple[Package, str] | None:
        """The package that put the file there, and the file's path in it."""
        return self._files.get(self.resolve(location) or "")

    def relocated(self, entry: str, location: str) -> str | None:
        """What conda makes of a path in the file at `location`, if it starts at the placeholder."""
        package, path = self.source(location) or (None, "")
        placeholder = package.files[path].placeholder if package else None
        if placeholder and f"{entry}/".startswith(f"{placeholder.prefix}/"):
            return self.root + entry.removeprefix(placeholder.prefix)
        return None

    def owner(self, location: str) -> Package | None:
        source = self.source(location)
        return source[0] if source else None

    def binary(self, location: str) -> Binary | None:
        found = self.resolve(location)
        if found is None:
            return None
        if found in self._files:
            package, path = self._files[found]
            return package.binaries.get(path)
        if found not in self._disk_binaries:
            readable = self._on_disk(found) and os.path.isfile(found)
            self._disk_binaries[found] = self._read_binary(Path(found)) if readable else None
        return self._disk_binaries[found]

    def text(self, location: str) -> str | None:
        """The contents of a file that `ScanRequest.texts` asked for, or of one on the real disk.

        At most 1 MB is read from the disk. The result is None if the file isn't available.
        """
        package, path = self.source(location) or (None, "")
        if package and (path in package.texts or not package.installed):
            return package.texts.get(path)
        found = self.resolve(location)
        if found is None or not self._on_disk(found) or not os.path.isfile(found):
            return None
        try:
            with open(found, "rb") as stream:
                return decode(stream.read(_MAX_TEXT))
        except OSError:
            return None

    def show(self, location: str) -> str:
        """The location for a report, the same on every machine where it can be."""
        location = posixpath.normpath(location)
        if self.contains(location):
            return "$PREFIX" + location.removeprefix(self.root)
        if location.startswith(_VIRTUAL_TOP):
            return "$PREFIX/.." + location.removeprefix(_VIRTUAL_TOP)
        return location

    def _site_folder(self) -> str:
        if self.environment and self.environment.site_folders:
            folders = self.environment.site_folders
            return next((f for f in folders if not f.startswith("../")), folders[0])
        python = next((p.metadata.python for p in self.packages if p.metadata.python), "3.11")
        return f"lib/python{python}/site-packages"

    def _in_own_python(self, path: str) -> str:
        """Moves a path under any lib/pythonX.Y to this prefix's own Python folder.

        Op libraries don't link libpython, so packages for different Pythons may be paired.
        """
        if path.startswith(self._site):
            return path
        theirs, ours = _PYTHON_FOLDER.match(path), _PYTHON_FOLDER.match(self._site)
        return ours[0] + path[theirs.end() :] if theirs and ours else path

    def _add(self, package: Package) -> None:
        # Below the top folders, files that lie together stay together. TensorFlow has 10,000.
        placed: dict[str, str] = {}
        for path, file in package.files.items():
            folder, _, name = path.rpartition("/")
            if home := placed.get(folder):
                self._files.setdefault(f"{home}/{name}", (package, path))
                self._folders[home].add(name)
                continue
            if file.link and _PYTHON_FOLDER.fullmatch(path):
                # conda links lib/python3.1 to the real folder. Here the two are already merged.
                continue
            if package.is_jar and not self._in_jars.get((id(package), path), ("", False))[1]:
                continue
            location = self.place(package, path)
            if "/" in folder and not package.is_jar:
                placed[folder] = location.rpartition("/")[0]
            if location not in self._files:
                self._files[location] = (package, path)
                self._add_to_folder(location)

    def _add_to_folder(self, location: str) -> None:
        while location:
            location, _, name = location.rpartition("/")
            known = location in self._folders
            self._folders[location].add(name)
            if known:
                return

    def _on_disk(self, location: str) -> bool:
        return self._sees_disk and not location.startswith(_VIRTUAL_TOP)

    def _is_folder(self, resolved: str) -> bool:
        if resolved in self._files:
            return False
        return resolved in self._folders or (
            self._on_disk(resolved) and os.path.isdir(resolved or "/")
        )

    def _follow(self, location: str, links_left: list[int]) -> str | None:
        pending: list[str] = []
        while location not in self._resolved:
            location, _, name = location.rpartition("/")
            pending.append(name)
        found = self._resolved[location]
        for name in reversed(pending):
            location = f"{location}/{name}"
            found = None if found is None else self._step(found, name, links_left)
            if links_left[0] >= 0:
                self._resolved[location] = found
        return found

    def _step(self, folder: str, name: str, links_left: list[int]) -> str | None:
        if name in ("", ".", ".."):
            if not self._is_folder(folder):
                return None
            return folder.rpartition("/")[0] if name == ".." else folder
        location = f"{folder}/{name}"
        if not self.installed and folder == f"{self.root}/lib":
            location = f"{self.root}/{self._in_own_python(f'lib/{name}')}"
        link = self._link_at(location)
        if link is None:
            known = location in self._files or location in self._folders
            return location if known or self._exists_on_disk(location) else None
        links_left[0] -= 1
        if links_left[0] < 0 or len(link) > _MAX_PATH:
            return None
        if link.startswith("/") and not self._on_disk(location):
            return None
        return self._follow(posixpath.join(f"{folder}/", link).rstrip("/"), links_left)

    def _link_at(self, location: str) -> str | None:
        if location in self._files:
            package, path = self._files[location]
            return package.files[path].link
        return (
            os.readlink(location) if self._on_disk(location) and os.path.islink(location) else None
        )

    def _exists_on_disk(self, location: str) -> bool:
        return self._on_disk(location) and os.path.exists(location)
