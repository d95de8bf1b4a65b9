"""One diagnosis for a package that was built for another framework than the one it meets."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from tfpkg.auditing import cures
from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.core.findings import Mismatch
from tfpkg.core.record import plain_record
from tfpkg.core.text import some
from tfpkg.cxx.abi import abseil_release, abseil_release_of, string_abi
from tfpkg.ecosystems.known import admits
from tfpkg.frameworks.base import Framework, Installation, accelerators
from tfpkg.model.binary import Cause, stem
from tfpkg.model.package import Dependency, EcosystemName, Metadata, same_name

_OTHER_HEADERS = {
    Cause.INT64_TYPE,
    Cause.ABSEIL_VERSION,
    Cause.OPTIONAL_TYPE,
    Cause.STATUS_TYPE,
    Cause.NAMESPACE_MOVED,
    Cause.SIGNATURE_CHANGED,
    Cause.WRONG_LIBRARY,
}
"""The causes that prove other headers. A compiler's or linker's flag can bring about the rest."""
_OTHER_EXPORTS = {Cause.ABSENT, Cause.CUDA_STUB}
"""The causes by which two flavours of one release may differ."""
_STRING_ABIS = {0: "the old std::string ABI", 1: "the new std::string ABI"}


def framework_package(audit: Audit) -> Metadata:
    """The metadata of the package that has the framework. It is blank if there is none."""
    if (installation := audit.installation) is None:
        return Metadata()
    package = installation.package
    members = (package.metadata, *(each.metadata for each in package.distributions))
    return next((each for each in members if each.label == installation.label), Metadata())


def describe_framework(audit: Audit) -> str:
    """The framework for a report's header, such as "tensorflow 2.15.0 (wheel, Abseil lts_1)"."""
    if (installation := audit.installation) is None:
        return ""
    package = framework_package(audit)
    builds = {
        EcosystemName.PIP: "wheel",
        EcosystemName.CONDA: f"conda build {package.build}".strip(),
    }
    abseil = _abseil_of_framework(audit) if audit.framework.exports_abi_libraries else None
    facts = [builds.get(package.ecosystem), f"Abseil {abseil}" if abseil else None]
    facts += sorted(accelerators(audit.framework, installation))
    known = ", ".join(filter(None, facts))
    return f"{installation.label} ({known})" if known else installation.label


@plain_record
class Pairing:
    """One package of the target, and the framework that it is installed beside."""

    audit: Audit
    installation: Installation
    linked: LinkedBinary
    """Any one of the package's binaries."""

    @classmethod
    def of(cls, audit: Audit, linked: LinkedBinary) -> Pairing | None:
        """None if there is no framework, or if the binary is a part of it."""
        installation = audit.installation
        if installation is None or audit.framework.owns_part(audit.owner_of(linked).name):
            return None
        if installation.holds(linked.link.location):
            return None
        return cls(audit, installation, linked)

    def by_symbols(
        self, causes: Collection[Cause], symbols: list[str], steps: Sequence[str]
    ) -> Mismatch | None:
        """The diagnosis for undefined symbols, unless a mistake in the build explains them too.

        `steps` are what a new build needs besides the right headers.
        """
        # Abseil's string_view follows a compiler's flag, and a framework's own class doesn't.
        has_own_view = Cause.STRING_VIEW in causes and not self._framework.exports_abi_libraries
        if self._is_excluded or has_own_view or _OTHER_HEADERS.intersection(causes):
            return self._mismatch(*self._differences(causes, symbols), steps)
        if set(causes) == {Cause.ABSENT} and all(map(self._framework.c_function_since, symbols)):
            return self._too_old()
        if Cause.ABSENT in causes and (cure := self.flavour_cure(causes)):
            return Mismatch(
                framework=self._title,
                summary=f"{self._label} was built for another flavour of {self._title}",
                built_for=self._requirement,
                found=f"{self.installation.label}, which lacks symbols that it needs",
                remedy=cure,
            )
        if Cause.ABSENT in causes and self._has_other_source:
            return self._mismatch([], [], steps)
        return None

    def by_soname(self, wanted: str, offered: Sequence[str]) -> Mismatch | None:
        """The diagnosis for a library of the framework that isn't there, if its release is why."""
        versions = [name for name in offered if stem(name) == stem(wanted)]
        if not versions and not self._is_excluded:
            return None
        return self._mismatch([wanted], versions or [f"no {wanted}"], ())

    def by_accelerator(self, kind: str) -> Mismatch:
        """The diagnosis for a package that needs a build of the framework for, say, CUDA."""
        build, name = f"a {kind} build of {self._title}", self._own.name or "it"
        there = some(sorted(accelerators(self._framework, self.installation))) or "the CPU"
        if self._is_installed:
            remedy = (
                f"Install {build}{self._accelerator_command(kind)}, or a build of {name} "
                f"for {there}."
            )
        else:
            remedy = f"Rebuild it for {there}, or use it with {build}."
            if self._own.is_conda and kind == "CUDA":
                pin = f"{self._framework.package_name(self._own.ecosystem)} * cuda*"
                remedy = f"Rebuild it for {there}, or require {build} with `{pin}`."
        return Mismatch(
            framework=self._title,
            summary=f"{self._label} needs {build}",
            built_for=f"{self._requirement if self._is_excluded else self._title} with {kind}",
            found=f"{self.installation.label}, which is built for {there}",
            remedy=remedy,
        )

    def by_toolkit(self, kind: str, wanted: str, loaded: str) -> Mismatch:
        """The diagnosis for a package that counts on the framework to load a vendor's library."""
        version = f"the same major version of {kind}"
        remedy = f"Rebuild it with {version} as this {self._title}, or use one that loads {wanted}."
        if self._is_installed:
            remedy = f"Install builds of {self._own.name} and {self._title} for {version}."
        return Mismatch(
            framework=self._title,
            summary=f"{self._label} was built for another version of {kind}",
            built_for=f"{self._requirement if self._is_excluded else self._title} with {wanted}",
            found=f"{self.installation.label} with {loaded}",
            remedy=remedy,
        )

    def _accelerator_command(self, kind: str) -> str:
        """Only conda tells builds apart in a requirement. With pip, the index decides."""
        there = self._there
        if not there.is_conda or kind != "CUDA" or self._is_excluded:
            return ""
        wanted = f"{self._framework.package_name(there.ecosystem)}={there.version}=cuda*"
        return f" with `{cures.installer(self.audit, there).install(wanted)}`"

    def _too_old(self) -> Mismatch:
        """The diagnosis for missing functions of a C interface, to which releases only add."""
        newer = f"a newer {self._title}"
        remedy = f"Require {newer} (`tfpkg compat` finds the oldest that will do)."
        return Mismatch(
            framework=self._title,
            summary=f"{self._label} needs {newer}",
            built_for=f"a {self._title} with more functions in its C interface",
            found=self.installation.label,
            remedy=f"Install {newer}." if self._is_installed else remedy,
        )

    def flavour_cure(self, causes: Collection[Cause]) -> str | None:
        """The cure if, say, tensorflow-cpu stands in for the tensorflow that a wheel requires."""
        there, declared = self._there, self._declared
        is_stand_in = (
            declared is not None
            and self._own.ecosystem is there.ecosystem is EcosystemName.PIP
            and not self._is_excluded
            and not self.audit.prefix.provides(declared.name)
        )
        if declared is None or not is_stand_in or not _OTHER_EXPORTS.issuperset(causes):
            return None
        wanted = f"{declared.name}=={there.version}"
        cure = f"It requires {declared.name}, and flavours differ in what they export. "
        cure += f"Install {wanted} instead of {there.name}{self._command(wanted)}."
        return cure if self._is_narrow else f"{cure} If that fails too, try `tfpkg compat`."

    def _mismatch(self, ours: list[str], theirs: list[str], steps: Sequence[str]) -> Mismatch:
        if self._is_excluded:
            verdict, built_for = f"was built for another {self._title}", self._requirement
        elif self._is_narrow:
            verdict = f"was built for another build of {self._title}"
            built_for = f"another build of {self._requirement}"
        else:
            verdict, built_for = f"was built for another {self._title}", f"a {self._title}"
            ours = ours or ["other C++ symbols"]
        if self._has_other_source:
            built_for += f" from {_source(self._own)}"
        found = self.installation.label + f" from {_source(self._there)}" * self._has_other_source
        return Mismatch(
            framework=self._title,
            summary=f"{self._label} {verdict}",
            built_for=_with(built_for, ours),
            found=_with(found, theirs),
            remedy=self.cure_for_user() if self._is_installed else self._for_packager(steps),
        )

    def _differences(
        self, causes: Collection[Cause], symbols: list[str]
    ) -> tuple[list[str], list[str]]:
        """How the package's build and the framework's differ, as far as mangled names show it."""
        ours, theirs = [], []
        if Cause.ABSEIL_VERSION in causes:
            there = _abseil_of_framework(self.audit)
            releases = map(abseil_release, symbols)
            built = next((each for each in releases if each not in (None, there)), None)
            if built is not None and there is not None:
                ours.append(_abseil(built))
                theirs.append(_abseil(there))
        if Cause.STRING_ABI in causes:
            is_new = 1 in map(string_abi, symbols)
            ours.append(_STRING_ABIS[is_new])
            theirs.append(_STRING_ABIS[not is_new])
        return ours, theirs

    def _for_packager(self, steps: Sequence[str]) -> str:
        rebuild = f"Rebuild it against {self.installation.label}"
        if self._is_excluded:
            return f"{rebuild}, or use it with `{self._requirement}`."
        if self._has_other_source:
            rebuild += f", or use it with a {self._title} from {_source(self._own)}"
        elif not self._is_narrow:
            rebuild += f", or pin the {self._title} that it was built for (`tfpkg compat` finds it)"
        return " ".join([f"{rebuild}.", *steps])

    def cure_for_user(self) -> str:
        """What to install in an environment where the two don't fit."""
        other = f"a release of {self._own.name} that was built for {self.installation.label}"
        if self._is_excluded or (self._is_narrow and self._has_other_source):
            command = self._command(self._requirement)
            if working := some(self._working_packages()):
                return (
                    f"Install {other}. Or, although that may break {working}, install the "
                    f"{self._title} that it requires{command}."
                )
            return f"Install the {self._title} that it requires{command}. Or install {other}."
        if self._is_narrow:
            return (
                f"The version of {self._title} is right, so install another build of it or of "
                f"{self._own.name}, or build {self._own.name} from source in this environment."
            )
        source = f" from {_source(self._own)}" if self._has_other_source else ""
        return (
            f"Install {other}, or the {self._title}{source} that this release was built for "
            "(`tfpkg compat` finds it)."
        )

    def _working_packages(self) -> Iterator[str]:
        """The other packages whose binaries use the framework's C++ symbols, and load."""
        audit = self.audit
        for linked in audit.binaries:
            owner, imported = audit.owner_of(linked), linked.binary.dynamic.imported
            is_other = owner.name and owner is not self._own and Pairing.of(audit, linked)
            if (
                is_other
                and linked.link.loads
                and any(map(audit.framework.owns_cxx_symbol, imported))
            ):
                yield owner.name

    def _command(self, wanted: str) -> str:
        """For a user, the command that puts `wanted` in the place of the installed framework."""
        if not self._is_installed:
            return ""
        audit, own, declared = self.audit, self._own, self._declared
        parts = [each for each in audit.prefix.members if audit.framework.owns_package(each.name)]
        conda_name = audit.framework.package_name(EcosystemName.CONDA)
        # An installer replaces a package by itself only if it knows it under the same name.
        is_known = declared is None or audit.prefix.provides(declared.name)
        if is_known and not self._has_other_source:
            parts = []
        elif named := [p for p in parts if p.is_conda and p.name == conda_name]:
            parts = named  # conda takes tensorflow-base away with it.
        return f": `{cures.swap(audit, parts, cures.installer(audit, own), wanted)}`"

    @property
    def _own(self) -> Metadata:
        return self.audit.owner_of(self.linked)

    @cached_property
    def _there(self) -> Metadata:
        return framework_package(self.audit)

    @property
    def _framework(self) -> Framework:
        return self.audit.framework

    @property
    def _title(self) -> str:
        return self._framework.title

    @property
    def _label(self) -> str:
        package = self.audit.package
        return self._own.label or (
            "Code that no package owns" if package.installed else package.label
        )

    @property
    def _is_installed(self) -> bool:
        return cures.installed_owner(self.audit, self.linked.path) is not None

    @cached_property
    def _declared(self) -> Dependency | None:
        """The requirement on the framework that counts: one that refuses it, if any does.

        Among extras the user chooses, so there the one that fits best counts.
        """
        pins = [each for each in self._own.depends if self.audit.framework.owns_part(each.name)]
        version = self.installation.version

        def fit(pin: Dependency) -> tuple[bool, bool]:
            return self._admits(pin, version), same_name(pin.name, self.installation.name)

        if required := [pin for pin in pins if not pin.extra]:
            return min(required, key=lambda pin: (fit(pin)[0], not fit(pin)[1], not pin.constraint))
        return max(pins, key=fit, default=None)

    @property
    def _requirement(self) -> str:
        return cures.requirement(self._own, self._declared) if self._declared else ""

    @property
    def _is_excluded(self) -> bool:
        declared = self._declared
        return declared is not None and not self._admits(declared, self.installation.version)

    @property
    def _is_narrow(self) -> bool:
        """Whether the requirement admits the minor version that is there, and neither neighbour."""
        version = re.match(r"(\d{1,4})\.(\d{1,4})", self.installation.version)
        if self._declared is None or version is None or self._is_excluded:
            return False
        major, minor = version[1], int(version[2])
        neighbours = [f"{major}.{minor + 1}.0", *[f"{major}.{minor - 1}.99"] * (minor > 0)]
        return not any(self._admits(self._declared, each) for each in neighbours)

    @property
    def _has_other_source(self) -> bool:
        """Whether one is a wheel and the other a conda package, which are built differently."""
        sources = {self._own.ecosystem, self._there.ecosystem}
        return sources == {EcosystemName.PIP, EcosystemName.CONDA}

    def _admits(self, pin: Dependency, version: str) -> bool:
        return not version or admits(self._own.ecosystem, pin.constraint, version)


def _abseil_of_framework(audit: Audit) -> str | None:
    return abseil_release_of(binary.dynamic for binary in audit.framework_binaries)


def _abseil(release: str) -> str:
    return f"Abseil {release}" if release else "an unversioned Abseil"


def _source(package: Metadata) -> str:
    return "conda" if package.is_conda else "PyPI"


def _with(name: str, traits: Sequence[str]) -> str:
    return f"{name} with {' and '.join(traits)}" if traits else name
