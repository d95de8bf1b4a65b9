"""What is particular to Mach-O files and dyld in planning a binary's new search path."""

from __future__ import annotations

import filecmp
import os
import posixpath
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from tfpkg.auditing.base import LinkedBinary
from tfpkg.core.text import count
from tfpkg.model.binary import Binary, is_named_as_library
from tfpkg.model.link import Missing
from tfpkg.platforms.libraries import LIBRARY_MISSING
from tfpkg.platforms.macos.dyld.search import RPATH, entry_location
from tfpkg.platforms.macos.edit.changes import set_paths
from tfpkg.platforms.macos.edit.outline import with_names, with_new_paths
from tfpkg.platforms.macos.edit.signing import HAS_CERTIFICATE
from tfpkg.platforms.macos.rules.rpaths import LINUX_ORIGINS, RPATH_DUPLICATE, repeated
from tfpkg.platforms.macos.rules.slices import all_slices
from tfpkg.platforms.missing_library import symbols_lacking
from tfpkg.platforms.rpaths.folders import opens_libraries
from tfpkg.platforms.rpaths.repair import PathPlanner, PathRevision, is_mapped
from tfpkg.repair.base import Edit

_LOADER_PATH = "@loader_path"


class MachPlanner(PathPlanner):
    def revised(self, path: PathRevision) -> Binary:
        binary = path.linked.binary
        assert binary.macho is not None
        slices = tuple(
            replace(s, rpaths=path.revised(s.rpaths), dylibs=with_names(s.dylibs, path.renamed))
            for s in binary.macho.slices
        )
        return replace(binary, macho=replace(binary.macho, slices=slices))

    def edits(self, path: PathRevision) -> Iterator[Edit]:
        slices = all_slices(path.linked.binary)
        duplicates = repeated(slices)
        if not (path.is_changed or duplicates):
            return
        rpaths = {each.machine: path.revised(each.rpaths) for each in slices}
        steps = [f"keep only the first {e}" for e in duplicates if path.becomes[e] == e]
        steps += path.summary()
        if any(each.signature for each in slices):
            steps.append("sign it again ad hoc")
        yield Edit(
            path=path.linked.path,
            rule=RPATH_DUPLICATE.name if duplicates else path.rule,
            summary="; ".join(steps),
            apply=partial(set_paths, rpaths=rpaths, renamed=path.renamed),
            intends=partial(with_new_paths, rpaths=rpaths, renamed=path.renamed),
        )

    def revise(self) -> None:
        """A file with a certificate is left at once, so that no other relies on its change."""
        super().revise()
        for path in self.paths.values():
            signatures = (each.signature for each in all_slices(path.linked.binary))
            if path.is_changed and any(each and not each.is_ad_hoc for each in signatures):
                path.undo(HAS_CERTIFICATE)

    def meant_by(self, entry: str, linked: LinkedBinary) -> str | None:
        """$ORIGIN comes from a build script for Linux, and was meant as the binary's folder."""
        first, slash, rest = entry.partition("/")
        if first in LINUX_ORIGINS:
            return posixpath.normpath(posixpath.dirname(linked.link.location) + slash + rest)
        return super().meant_by(entry, linked)

    def add_for(self, path: PathRevision, linked: LinkedBinary, missing: Missing) -> None:
        if missing.name.startswith(RPATH):
            self._add_to_slices(missing.name.removeprefix(RPATH), path, linked)
        # A builder rewrites the names of libraries itself, and rejects some forms of them.
        elif self.may_drop and (entry := self.entry_to(missing.file_name, path, linked)):
            name = f"{entry}/{missing.file_name}"
            if self._is_second_framework(name, linked):
                reason = (
                    f"{name} would be a second copy of the framework in the process; leave it out "
                    f"of the package, and link to {RPATH}{missing.file_name}"
                )
                path.leave(LIBRARY_MISSING.name, reason)
            else:
                path.renamed[missing.name] = name

    def leads_to_disk(self, path: PathRevision, entry: str) -> bool:
        return any(os.path.isdir(each) for each in self._on_disk(path, entry))

    def undo_harm_on_disk(self) -> None:
        """Keeps each path that reaches a library on this disk, unless a new one finds its twin."""
        if self.audit.package.is_archive or not self.may_drop:
            return
        for path in self.paths.values():
            for old, new in path.becomes.items():
                if (
                    old != new
                    and not is_mapped(old, self.audit)
                    and (lost := self._lost(path, old))
                ):
                    path.keep(old, f"without it, {lost} on this disk would no longer be found")
            for old, new in list(path.renamed.items()):
                files = (each for each in self._on_disk(path, old) if os.path.isfile(each))
                if (file := next(files, None)) and not _has_twin(file, self._on_disk(path, new)):
                    del path.renamed[old]
                    reason = f"it still loads {old}, because that is another file than {new}"
                    path.leave(LIBRARY_MISSING.name, reason)

    def _add_to_slices(self, name: str, path: PathRevision, linked: LinkedBinary) -> None:
        """`linked` shows the slice that lacks the library. Another may have the entry already."""
        entry = self.entry_to(name, path, linked)
        if entry is None or entry in all_slices(linked.binary)[0].rpaths:
            return
        location = entry_location(self.audit.prefix, f"{entry}/{name}", linked.link.location)
        library, file_name = self.audit.prefix.binary(location or ""), posixpath.basename(name)
        if self.audit.registry.is_framework_library(file_name) and (
            lacking := symbols_lacking(linked.binary, library, file_name)
        ):
            reason = (
                f"an RPATH to {file_name} would cure nothing, since that file lacks "
                f"{count(len(lacking), 'symbol')} that this one takes from it"
            )
            path.leave(LIBRARY_MISSING.name, reason)
        else:
            path.added.setdefault(entry, name)

    def _is_second_framework(self, name: str, linked: LinkedBinary) -> bool:
        """Ops would load with such a copy, but the framework would never see them."""
        audit = self.audit
        if not audit.registry.is_framework_library(posixpath.basename(name)):
            return False
        location = entry_location(audit.prefix, name, linked.link.location) or ""
        package, path = audit.prefix.source(location) or (audit.package, "")
        owner = package.owner(path) or package
        return not audit.registry.is_framework_part(owner.metadata.name)

    def _lost(self, path: PathRevision, entry: str) -> Path | None:
        """A library that the entry supplies, to the binary or to one that inherits the entry."""
        users = [each.binary for each in path.linked.link.libraries if each.binary]
        needed = (d.install_name for user in users for s in all_slices(user) for d in s.dylibs)
        names = {name.removeprefix(RPATH) for name in needed if name.startswith(RPATH)}
        new_folders = [folder for new in path.entries for folder in self._on_disk(path, new)]
        for folder in self._on_disk(path, entry):
            # A name for dlopen may be made up at run time.
            if os.path.isdir(folder) and any(map(opens_libraries, users)):
                names |= {f.name for f in folder.glob("*") if is_named_as_library(f.name)}
            for name in sorted(names):
                candidates = [each / name for each in new_folders if os.path.isfile(each / name)]
                if os.path.isfile(folder / name) and not _has_twin(folder / name, candidates[:1]):
                    return folder / name
        return None

    def _on_disk(self, path: PathRevision, entry: str) -> list[Path]:
        """Where an entry leads from where the binary lies, and from where its copy is going."""
        package = self.audit.package
        if package.is_archive:
            return []
        if not entry.startswith(_LOADER_PATH):
            return [Path(entry)] if entry.startswith("/") else []
        roots = filter(None, (Path(package.source), self.context.destination))
        files = (root if package.is_bare_library else root / path.linked.path for root in roots)
        return [
            Path(f"{file.resolve().parent}{entry.removeprefix(_LOADER_PATH)}") for file in files
        ]


def _has_twin(file: Path, candidates: list[Path]) -> bool:
    """A copy with the same bytes is the same library."""
    return any(
        os.path.isfile(each) and filecmp.cmp(file, each, shallow=False) for each in candidates
    )
