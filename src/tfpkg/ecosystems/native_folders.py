"""Where a JVM has the native libraries of jars: in one folder for each platform.

No loader can open a file inside a jar. So Java code, such as TensorFlow's NativeLibrary or
JavaCPP's Loader, copies those for the running platform into a folder, each under its own name.
"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from tfpkg.core.record import plain_record
from tfpkg.model.binary import Binary
from tfpkg.model.package import Package

_OWN_FOLDER = re.compile(r"(\$ORIGIN|\$\{ORIGIN\}|@loader_path)(?=/|$)")


@plain_record
class NativeFolder:
    """The libraries of one jar that a single JVM loads."""

    name: str
    platform: str
    machine: str
    places: dict[str, str]
    """For each library's path in the jar, its path in the folder."""

    def takes(self, binary: Binary) -> bool:
        return binary.platform == self.platform and self.machine in binary.machines


def native_folders(jar: Package, beside: Sequence[Package] = ()) -> list[NativeFolder]:
    """One for each system and processor, and one more for each further build, such as for GPUs.

    A fat file goes with the first of its processors that the packages `beside` the jar are for.
    """
    given = {(b.platform, m) for p in beside for b in p.binaries.values() for m in b.machines}
    sources: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for path, binary in jar.binaries.items():
        machine = next(
            (m for m in binary.machines if (binary.platform, m) in given), binary.machine
        )
        sources[binary.platform, machine, posixpath.dirname(path)].append(path)
    builds: dict[tuple[str, str], list[dict[str, str]]] = defaultdict(list)
    for (platform, machine, _), paths in sorted(sources.items()):
        by_name = {posixpath.basename(path): path for path in paths}
        known = builds[platform, machine]
        if known and known[0].keys().isdisjoint(by_name):
            known[0] |= by_name
        else:
            known.append(by_name)
    return [
        NativeFolder(
            f"{platform}-{machine}{f'-{number}' if number > 1 else ''}",
            platform,
            machine,
            _places(jar, list(build.values())),
        )
        for (platform, machine), known in builds.items()
        for number, build in enumerate(known, 1)
    ]


def jar_layout(
    packages: Sequence[Package], own: NativeFolder | None
) -> dict[tuple[int, str], tuple[str, bool]]:
    """Lays out the jars among `packages`, of which the first is the target, for one process.

    For the id of a jar and the path of a library, the result has its place in the prefix, and
    whether the process can see it. `own` is the target's folder, if the target is a jar.
    """
    target = packages[0]
    folders = [(p, folder) for p in packages if p.is_jar for folder in native_folders(p)]
    if not folders:
        return {}
    if own:
        folders.insert(0, (target, own))
    else:
        binaries = target.binaries.values()
        own = next((f for _, f in folders if any(map(f.takes, binaries))), folders[0][1])
    layout: dict[tuple[int, str], tuple[str, bool]] = {}
    taken: set[str] = set()
    # Of several builds of a library, the target's own comes first, and then the plainest.
    for jar, folder in folders:
        for path, place in folder.places.items():
            is_seen = own.takes(jar.binaries[path]) and place not in taken
            home = own.name if is_seen else f"unused/{folder.name}"
            layout.setdefault((id(jar), path), (f"native/{home}/{place}", is_seen))
            taken |= {place} if is_seen else set()
    return layout


def _places(jar: Package, paths: Sequence[str]) -> dict[str, str]:
    """If a library leads the loader from one folder of the jar to another, the tree is kept."""
    folders = {posixpath.dirname(path) for path in paths}
    for path in paths:
        origin = posixpath.dirname(path)
        for entry in _folders_named_by(jar.binaries[path]):
            if anchor := _OWN_FOLDER.match(entry):
                reached = posixpath.normpath(f"/{origin}{entry[anchor.end() :]}").lstrip("/")
                if reached != origin and reached in folders:
                    return {path: path for path in paths}
    return {path: posixpath.basename(path) for path in paths}


def _folders_named_by(binary: Binary) -> list[str]:
    """Its search path, and the folders of the libraries that it needs by a path."""
    dylibs = binary.macho.slices[0].dylibs if binary.macho else ()
    needs = (*binary.dynamic.needed, *(dylib.install_name for dylib in dylibs))
    return [*binary.dynamic.search_path, *map(posixpath.dirname, needs)]
