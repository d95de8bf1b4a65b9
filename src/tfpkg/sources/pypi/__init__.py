"""From a pip requirement to one wheel."""

from __future__ import annotations

import shutil
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.version import Version

from tfpkg.auditing.base import Registry
from tfpkg.core.concurrency import KeyedMemo
from tfpkg.model.package import Package
from tfpkg.sources.errors import UnsolvableError
from tfpkg.sources.pypi import pip
from tfpkg.sources.pypi.candidates import (
    THIS_PYTHON,
    WheelCandidate,
    built_for,
    parse_candidates,
    releases,
)
from tfpkg.sources.specs import PipSpec, is_wheel_url
from tfpkg.sources.store import Store
from tfpkg.sources.system import System, tagged_machines


class Wheels:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._settings = pip.settings_fingerprint()
        self._logs: KeyedMemo[str] = KeyedMemo()
        self._pip_settings: KeyedMemo[dict[str, str]] = KeyedMemo()
        self._paths: KeyedMemo[Path] = KeyedMemo()

    def fetch(self, spec: PipSpec, system: System, *, oldest: bool = False) -> Package:
        key = self._key(spec.name, spec.requirement.url or str(spec.requirement.specifier))
        key += (system.wheel_platforms[0], system.python or THIS_PYTHON, system.python_is_fixed)
        key += (system.python_patch,)
        path = self._recall(key) if spec.pinned else None
        if path is None:
            path = self._choose_and_download(spec, system, oldest)
            if spec.pinned:
                self._remember(key, path)
        return self._store.reader.read(path)

    def newest_of_each_minor(self, spec: PipSpec, system: System) -> list[PipSpec]:
        newest = {version.release[:2]: version for version in self._releases(spec, system)}
        extras = f"[{','.join(sorted(spec.requirement.extras))}]" * bool(spec.requirement.extras)
        return [PipSpec(Requirement(f"{spec.name}{extras}=={v}")) for v in newest.values()]

    def _choose_and_download(self, spec: PipSpec, system: System, oldest: bool) -> Path:
        if spec.requirement.url:
            return self._from_url(spec, spec.requirement.url, system)
        found = self._releases(spec, system)
        version = (min if oldest else max)(built_for(system, found) or found)
        # Given the whole range, pip can apply the constraints in its settings.
        wanted = f"=={version}" if oldest else str(spec.requirement.specifier)
        if version.is_prerelease and not oldest:
            # Before version 26, pip takes a pre-release only if the range names one.
            wanted = str(spec.requirement.specifier & f"<={version.public}")

        def key(release: object) -> tuple[object, ...]:
            return self._key(spec.name, str(release), system.wheel_platforms[0], found[version])

        def obtain() -> Path:
            path = self._download(spec.name + wanted, found[version], system)
            self._remember(key(Version(path.name.split("-")[1])), path)
            return path

        return self._paths.get(key(version), lambda: self._recall(key(version)) or obtain())

    def _from_url(self, spec: PipSpec, url: str, system: System) -> Path:
        candidates = parse_candidates(spec.name, urlsplit(url).path) if is_wheel_url(url) else []
        found = releases(candidates, spec.requirement.specifier, system)
        if not found:
            raise UnsolvableError(f"{spec} is no wheel for {system}")
        return self._download(f"{spec.name} @ {url}", found[max(found)], system)

    def _releases(self, spec: PipSpec, system: System) -> dict[Version, str]:
        log = self._logs.get(spec.name, lambda: pip.list_links(spec.name, self._store))
        candidates = parse_candidates(spec.name, log)

        def prereleases() -> bool | None:
            settings = self._pip_settings.get(None, lambda: pip.download_settings(self._store))
            return pip.allows_prereleases(spec.name, settings)

        specifier = spec.requirement.specifier
        found = releases(candidates, specifier, system, pinned=spec.pinned, prereleases=prereleases)
        if not found:
            pip.raise_if_unreached(spec.name, log)
            raise UnsolvableError(_nothing_fits(self._store.registry, spec, system, candidates))
        return found

    def _download(self, requirement: str, python: str, system: System) -> Path:
        with self._store.staging() as folder:
            wheel, remote = pip.download(requirement, python, system, folder, self._store)
            if remote:
                return self._store.keep(wheel, self._store.digest(wheel))
            # A wheel in a local folder may be built again under the same name, so it isn't kept.
            return Path(shutil.move(wheel, self._store.scratch()))

    def _key(self, *parts: object) -> tuple[object, ...]:
        return ("wheel", self._settings, *parts)

    def _recall(self, key: object) -> Path | None:
        match self._store.recall(key):
            case [str(sha256), str(file_name)]:
                return self._store.find(sha256, file_name)
        return None

    def _remember(self, key: object, path: Path) -> None:
        if path.parent.parent == self._store.folder:
            self._store.remember(key, [path.parent.name, path.name])


def _nothing_fits(
    registry: Registry, spec: PipSpec, system: System, candidates: list[WheelCandidate]
) -> str:
    if not candidates:
        return f"pip's indexes have no wheel of {spec.name}, and tfpkg never builds from source"
    if releases(candidates, spec.requirement.specifier, system, pinned=spec.pinned):
        return f"{spec} has only pre-releases for {system}, and pip's only-final rules them out"
    others = list(releases(candidates, Requirement(spec.name).specifier, system))
    hint = f"; there are wheels from {others[0]} to {others[-1]}" if others else ""
    fitting = (c for c in candidates if spec.requirement.specifier.contains(c.version, True))
    machines = tagged_machines(registry, (tag.platform for c in fitting for tag in c.tags))
    subdirs = sorted({platform.packaging.subdir(machine) for platform, machine in machines})
    if subdirs and system.subdir not in subdirs:
        hint += f"; with --platform, it can be had for {', '.join(subdirs)}"
    return f"pip's indexes have no wheel of {spec} for {system}{hint}"
