"""The findings of `cuda-library`: what each says, how severe it is, and what cures it."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from tfpkg.auditing.base import Audit, repair_command
from tfpkg.core.findings import Finding, Result, Rule, Severity
from tfpkg.core.text import some
from tfpkg.cuda.gpus import gpu_is_present
from tfpkg.ecosystems.installers import installer_of
from tfpkg.model.link import Link, Loaded
from tfpkg.xla.builds import XlaBuild
from tfpkg.xla.cuda_cures import CudaPackage, how_to_get, package_for
from tfpkg.xla.cuda_needs import Dlopen, folder_holding, library_of, usual_folders
from tfpkg.xla.cuda_packages import supplier_of
from tfpkg.xla.cuda_versions import cudnn_pin, dotted, installed_version, lowest_admitted

CUDA_LIBRARY = Rule(
    "cuda-library",
    Severity.WARNING,
    "a CUDA library that is opened at run time is absent, doesn't load or is too old",
    remedy="Install the CUDA and cuDNN versions that this build was made for.",
    explanation="TensorFlow and JAX open CUDA's libraries by name when they first look for a GPU. "
    "If one doesn't open, they log a line and carry on with the CPU. That is an error if --gpu is "
    "given or the environment's machine has a GPU.",
    needs_run_requirements=True,
)

_NAME_START = 6
"""A library's functions start alike, as cublas's and __nvJitLink's do."""


def gpu_is_wanted(audit: Audit, build: XlaBuild | None = None) -> bool:
    """Whether a GPU was asked for, or is there and isn't hidden from the build on purpose."""
    jax_avoids = build and build.is_jax and audit.conditions.variables.get("JAX_PLATFORMS") == "cpu"
    is_hidden = gpu_is_hidden(audit) or jax_avoids
    is_there = audit.prefix.installed and not is_hidden and gpu_is_present()
    return bool(audit.conditions.gpus) or is_there


def gpu_is_hidden(audit: Audit) -> bool:
    return audit.conditions.variables.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


class CudaFindings:
    def __init__(self, audit: Audit, build: XlaBuild, *, has_cuda: bool) -> None:
        self._audit, self._build, self._prefix = audit, build, audit.prefix
        # A wheel that is given alone may get its CUDA from an extra, or from the machine.
        self._is_fatal = gpu_is_wanted(audit, build) and (has_cuda or audit.prefix.installed)

    def absent(self, dlopens: Sequence[Dlopen]) -> Finding:
        prefix = self._prefix
        tried = dict.fromkeys(folder for each in dlopens for folder in each.search.tried)
        searched = [folder for folder in tried if prefix.is_dir(folder)]
        details = [line for each in dlopens for line in self._near_misses(each, searched)]
        if prefix.installed:
            looked = [*dict.fromkeys(map(prefix.show, searched)), "the folders of the system"]
            details.append(f"looked in {', '.join(looked)}")
        lack = "not found" if prefix.installed else "supplied by no required dependency"
        cure = self._how_to_get(
            self._package(each.need.soname, each.need.minimum.version if each.need.minimum else ())
            for each in dlopens
        )
        build = self._build
        reaches_wheels = build.is_jax or any("/nvidia/" in folder for folder in tried)
        if not (build.metadata.is_conda or reaches_wheels):
            cure += ", and put the folders with the libraries on LD_LIBRARY_PATH"
        elif self._audit.package.installed:
            cure += ". A copy that you have elsewhere must be on LD_LIBRARY_PATH"
        return self._unopened(dlopens, "absent", lack, details, f"{cure}.")

    def out_of_reach(self, folders: Mapping[Dlopen, str]) -> Finding:
        prefix = self._prefix
        distinct = list(dict.fromkeys(folders.values()))
        verb = "is" if all(map(prefix.is_dir, distinct)) else "would be"
        places = (f"{d.need.soname} {verb} in {prefix.show(f)}" for d, f in folders.items())
        details = dict.fromkeys(places)
        remedy = f"Run {repair_command(self._audit.conditions)}, which adds the entry"
        if self._audit.package.installed:
            remedy += f", or put {':'.join(distinct)} on LD_LIBRARY_PATH"
        callers = some(posixpath.basename(each.need.caller) for each in folders)
        why = f"the search path of {callers} lacks {', '.join(map(prefix.show, distinct))}"
        # The cause is that of any library that isn't found, which stored baselines rely on.
        return self._unopened(list(folders), "absent", why, details, f"{remedy}.")

    def broken(self, dlopens: Sequence[Dlopen], settled: Collection[str]) -> Iterator[Finding]:
        """One finding for each library that keeps others from loading, unless it is `settled`."""
        groups: dict[tuple[str, str], list[Dlopen]] = defaultdict(list)
        details: dict[tuple[str, str], list[str]] = defaultdict(list)
        for dlopen in dlopens:
            if dlopen.link and dlopen.link.loads is False:
                soname, location, detail = _culprit(dlopen.link)
                if soname not in settled or location:
                    groups[soname, location].append(dlopen)
                    details[soname, location].append(detail)
        for (soname, location), group in groups.items():
            lack = f"a newer {soname} than {self._prefix.show(location)}"
            lack = lack if location else f"{soname}, which is not found"
            why = f"{'it needs' if len(group) == 1 else 'they need'} {lack}"
            remedy = self._replace(soname, location) if location else self._supply(soname)
            lines = dict.fromkeys(details[soname, location])
            yield self._unopened(group, "broken", why, lines, f"{remedy}.", culprit=soname)

    def too_old(self, dlopen: Dlopen) -> Iterator[Result]:
        need, found, prefix = dlopen.need, dlopen.search.found, self._prefix
        if need.minimum is None:
            return
        lowest = need.minimum.version
        if found is None:
            yield from self._loose_pin(dlopen, lowest)
            return
        version = installed_version(prefix, found, _major(need.soname))
        if not version:
            yield CUDA_LIBRARY.skip(
                f"no file tells whether {prefix.show(found)} is {dotted(lowest)} or later"
            )
        elif version < lowest:
            title = "cuDNN" if need.library == "cudnn" else need.soname
            yield CUDA_LIBRARY.at(
                self._build.path,
                f"needs {title} {dotted(lowest)} or later, but {prefix.show(found)} is "
                f"{dotted(version)}",
                causes=["too-old"],
                subjects=[need.soname],
                details=[need.minimum.reason],
                remedy=f"{self._replace(need.soname, found, lowest)}.",
                severity=self._severity([dlopen]) if need.minimum.is_certain else None,
            )
        else:
            yield from self._loose_pin(dlopen, lowest)

    def incomplete_plugin(self) -> Finding:
        """JAX's plug-in comes in two wheels, and the one with XLA doesn't require the other."""
        metadata = self._build.metadata
        name = f"jax-cuda{self._build.cuda_major}-plugin"
        command = installer_of(self._audit.package, metadata.name).install(
            f"{name}=={metadata.version}"
        )
        return CUDA_LIBRARY.at(
            self._build.path,
            f"can't start without {name}, so no GPU would be used",
            causes=["incomplete"],
            subjects=[name],
            remedy=f"Run `{command}`.",
            severity=Severity.ERROR if self._is_fatal else None,
        )

    def driver_too_old(self) -> Iterator[Finding]:
        """A CUDA runtime starts only on a driver of its own major version, or a later one."""
        major = self._build.cuda_major or 0
        for driver in {gpu.driver for gpu in self._audit.conditions.gpus if gpu.driver}:
            if driver.cuda[0] < major:
                yield CUDA_LIBRARY.at(
                    self._build.path,
                    f"was built for CUDA {major}, which doesn't start on {driver}, so no GPU "
                    "would be used",
                    causes=["driver"],
                    remedy=f"Update NVIDIA's driver to one for CUDA {major}, or install a build "
                    f"for CUDA {driver.cuda[0]}.",
                    severity=Severity.ERROR,
                )

    def _loose_pin(self, dlopen: Dlopen, compiled: tuple[int, ...]) -> Iterator[Finding]:
        """For a packager: the solver may choose a cuDNN that XLA refuses."""
        pin = cudnn_pin(self._build.metadata)
        if dlopen.need.library != "cudnn" or pin is None or self._audit.package.installed:
            return
        if lowest_admitted(pin) < compiled:
            yield CUDA_LIBRARY.at(
                self._build.path,
                f"was compiled with cuDNN {dotted(compiled)}, but `{pin.text}` admits an older "
                "one, which XLA refuses",
                causes=["loose-pin"],
                subjects=[dlopen.need.soname],
                remedy=f"Require {CudaPackage(pin.name, compiled).requirement}.",
            )

    def _unopened(
        self,
        dlopens: Sequence[Dlopen],
        cause: str,
        why: str,
        details: Iterable[str],
        remedy: str,
        culprit: str | None = None,
    ) -> Finding:
        sonames = dict.fromkeys(each.need.soname for each in dlopens)
        is_essential = any(each.need.is_essential for each in dlopens)
        effect = "no GPU would be used" if is_essential else "some operations would fail on a GPU"
        return CUDA_LIBRARY.at(
            self._build.path,
            f"can't open {', '.join(sonames)} at run time, so {effect}: {why}",
            causes=[cause],
            subjects=dict.fromkeys([*sonames, *filter(None, [culprit])]),
            details=details,
            remedy=remedy,
            severity=self._severity(dlopens),
        )

    def _severity(self, dlopens: Sequence[Dlopen]) -> Severity:
        is_fatal = self._is_fatal and any(each.need.is_essential for each in dlopens)
        return Severity.ERROR if is_fatal else Severity.WARNING

    def _supply(self, soname: str) -> str:
        if folder := folder_holding(self._audit, soname):
            shown = folder if self._prefix.installed else self._prefix.show(folder)
            return f"Put {shown}, which has it, on LD_LIBRARY_PATH"
        if _is_nvidias(soname):
            return self._how_to_get([self._package(soname)])
        return f"Install the package that has {soname}"

    def _replace(self, soname: str, location: str, lowest: tuple[int, ...] = ()) -> str:
        """How to get a newer library than the one at `location`."""
        prefix = self._prefix
        entry = self._on_library_path(soname, location)
        drop = f"Take {entry} out of LD_LIBRARY_PATH"
        other = folder_holding(self._audit, soname, other_than=location)
        if other and entry:
            return f"{drop}: it hides the {soname} in {prefix.show(other)}"
        if other and not prefix.contains(location):
            return self._supply(soname)
        if not _is_nvidias(soname):
            return drop if entry else f"Install a newer {soname}, or older CUDA libraries"
        have = installed_version(prefix, location, _major(soname))
        if not lowest and have and supplier_of(prefix, location):
            lowest = (have[0], have[1] + 1)
        cure = self._how_to_get([self._package(soname, lowest)])
        return f"{cure}. {drop}" if entry and not prefix.contains(location) else cure

    def _on_library_path(self, soname: str, location: str) -> str | None:
        """The entry of LD_LIBRARY_PATH that leads to the file."""
        resolve = self._prefix.resolve
        entries = self._audit.conditions.variables.get("LD_LIBRARY_PATH", "").split(":")
        return next((e for e in entries if resolve(f"{e}/{soname}") == resolve(location)), None)

    def _package(self, soname: str, lowest: tuple[int, ...] = ()) -> CudaPackage:
        return package_for(self._build, library_of(soname), max(lowest, _major(soname)))

    def _how_to_get(self, packages: Iterable[CudaPackage]) -> str:
        return how_to_get(self._audit, self._build, list(packages))

    def _near_misses(self, dlopen: Dlopen, searched: list[str]) -> Iterator[str]:
        """Describes copies of the library that have another version, or that are damaged."""
        prefix, need = self._prefix, dlopen.need
        for file, reason in dlopen.search.rejected.items():
            yield f"{prefix.show(file)} can't be loaded: {reason}"
        folders = map(prefix.resolve, [*searched, *usual_folders(self._audit)])
        for folder in dict.fromkeys(filter(None, folders)):
            names = [n for n in prefix.listdir(folder) if n.startswith(f"lib{need.library}.so.")]
            if names and need.soname not in names:
                yield f"{prefix.show(folder)} has {names[0]} instead of {need.soname}"


def _culprit(link: Link) -> tuple[str, str, str]:
    """The library to blame for a failed link: its soname, its location if found, and the fault."""
    by_location = {each.location: each for each in link.libraries}
    for missing in link.missing:
        return missing.name, "", f"{by_location[missing.needed_by].name} needs {missing.name}"
    for fault in link.versions:
        user, provider = by_location[fault.needed_by], by_location[fault.library]
        detail = f"{user.name} needs version {fault.version} of {provider.name}"
        return provider.name, provider.location, detail
    symbol = link.undefined[0]
    user = by_location[symbol.needed_by]
    provider = _meant_to_define(symbol.name, user)
    return provider.name, provider.location, f"{user.name}: undefined symbol: {symbol.name}"


def _meant_to_define(symbol: str, user: Loaded) -> Loaded:
    """The library that a symbol's version names, or else one with similar symbols."""
    assert user.binary is not None
    named = (group.library for group in user.binary.dynamic.imports if symbol in group.names)
    needs = [need for need in user.needs.values() if need.binary]
    start = symbol[:_NAME_START]
    candidates = (
        *(user.needs[name] for name in named if name in user.needs),
        *(n for n in needs if n.binary and any(n.binary.dynamic.exports_containing(start))),
        *(need for need in needs if _is_nvidias(need.name)),
    )
    return next(iter(candidates), user)


def _is_nvidias(soname: str) -> bool:
    pattern = r"cu(dart|blas(Lt)?|fft|rand|solver|sparse|dnn|pti)|nvJitLink|nvrtc"
    return re.fullmatch(pattern, library_of(soname)) is not None


def _major(soname: str) -> tuple[int, ...]:
    match = re.search(r"\.so\.(\d{1,4})", soname)
    return (int(match[1]),) if match else ()
