"""Jars: Java's zip files, whose native libraries are unpacked and loaded by a JVM."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfpkg.core.errors import InputError
from tfpkg.core.text import decode
from tfpkg.ecosystems.base import Records
from tfpkg.model.binary import is_named_as_library
from tfpkg.model.members import Manifest, Revisions
from tfpkg.model.package import Dependency, EcosystemName, Metadata, Package

_MANIFEST = "META-INF/MANIFEST.MF"
_POM = re.compile(r"META-INF/maven/[^/]+/[^/]+/pom\.properties")
_SIGNATURE = re.compile(r"META-INF/[^/]+\.SF", re.IGNORECASE)
_NAME_KEYS = ("implementation-title", "bundle-symbolicname", "automatic-module-name")
_VERSION_KEYS = ("implementation-version", "bundle-version", "specification-version")
JVM_LIBRARIES = {
    "libjvm": r"JNI_(CreateJavaVM|GetCreatedJavaVMs|GetDefaultJavaVMInitArgs)$|JVM_|jio_|gHotSpot"
    r"|AsyncGetCallTrace$",
    "libjava": r"JNU_|JDK_|Java_",
    "libjawt": r"JAWT_",
    "libawt": r"AWT|J2d|Java_",
    "libjli": r"JLI_",
    "libnet": r"NET_|Java_",
    "libverify": r"Verify",
}
"""The libraries that come with every JVM, each with a pattern for the symbols that it defines."""
_OTHER_SYSTEMS = {
    "android": "Android",
    "aix": "AIX",
    "dragonfly": "DragonFly BSD",
    "dragonflybsd": "DragonFly BSD",
    "freebsd": "FreeBSD",
    "netbsd": "NetBSD",
    "openbsd": "OpenBSD",
    "solaris": "Solaris",
    "sunos": "Solaris",
    "zos": "z/OS",
    "musl": "ELF for musl",
    "alpine": "ELF for musl",
}


class JarEcosystem:
    name = EcosystemName.JAVA
    containers: tuple[str, ...] = ("zip",)

    def claims(self, container: str, paths: Sequence[str]) -> bool:
        return container in self.containers and any(map(self.is_manifest_file, paths))

    def is_metadata(self, path: str) -> bool:
        """Native libraries may lie under META-INF too. Java's classes aren't judged."""
        return path.endswith(".class") or path == _MANIFEST or path.startswith("META-INF/maven/")

    def is_manifest_file(self, path: str) -> bool:
        return path == _MANIFEST or _POM.fullmatch(path) is not None

    def manifest(self, files: Mapping[str, bytes]) -> Manifest:
        main = _main_attributes(decode(files.get(_MANIFEST, b"")))
        titles = [main[key].partition(";")[0].strip() for key in _NAME_KEYS if main.get(key)]
        name = re.sub(r"\s+", "-", titles[0]) if titles else ""
        version = next(filter(None, map(main.get, _VERSION_KEYS)), "").partition(" ")[0]
        poms = [_properties(decode(data)) for path, data in files.items() if path != _MANIFEST]
        # A shaded jar keeps the poms of all that was merged into it, and may lack its own.
        if len(poms) > 1 or (name and version):
            named = [pom for pom in poms if pom.get("artifactId") in titles]
            poms = named or [pom for pom in poms if _is_release(pom.get("version"), version)]
        if len(poms) == 1:
            name, version = poms[0].get("artifactId", name), poms[0].get("version", version)
        metadata = Metadata(ecosystem=self.name, name=name, version=version if name else "")
        return Manifest(metadata, is_enforced=False)

    def installed_path(self, package: Package, path: str, site: str) -> str | None:
        """Nothing is installed. `Prefix` lays the native libraries out as a JVM would."""
        return None

    def admits(self, constraint: str, version: str) -> bool:
        return True

    def satisfies(self, candidate: Metadata, dependency: Dependency) -> bool:
        return candidate.name == dependency.name

    def revise_records(self, package: Package, revisions: Revisions, records: Records) -> None:
        if signature := next(filter(_SIGNATURE.fullmatch, package.files), None):
            raise InputError(
                f"{package.source} is signed ({signature}), and a JVM refuses a file that was "
                "changed after signing; repair the unsigned jar, and then sign the result"
            )


def without_other_systems(package: Package) -> Package:
    """Sets aside the libraries whose folders name another system, as Java's loaders choose by that.

    FreeBSD's and Android's are ELF files like Linux's, and AIX's would look damaged.
    """
    foreign = {}
    for path in (*package.binaries, *filter(is_named_as_library, package.damaged)):
        # The folders further up are those of a Java package, which may be named anything.
        words = re.findall("[a-z]+", "/".join(path.lower().split("/")[-3:-1]))
        binary = package.binaries.get(path)
        versions = (need.version for need in binary.dynamic.version_needs) if binary else ()
        system = next(filter(None, map(_OTHER_SYSTEMS.get, words)), None)
        if system and not any(version.startswith("GLIBC_") for version in versions):
            foreign[path] = system
    damaged = {path: each for path, each in package.damaged.items() if path not in foreign}
    return replace(package.setting_aside(foreign), damaged=damaged)


def _is_release(maven: str | None, manifest: str) -> bool:
    """Whether two versions agree. OSGi spells Maven's 1.2-SNAPSHOT as 1.2.0.SNAPSHOT."""
    numbers = (re.match(r"[\d.]*", text or "") for text in (maven, manifest))
    return len({re.sub(r"(\.0?)+$", "", found[0]) for found in numbers if found}) == 1


def _main_attributes(manifest: str) -> dict[str, str]:
    """The first section, by names in lower case. A line that starts with a blank continues one."""
    section = re.sub(r"\r\n?", "\n", manifest).partition("\n\n")[0].replace("\n ", "")
    pairs = (line.partition(":") for line in section.split("\n"))
    return {key.lower(): value.strip() for key, _, value in pairs}


def _properties(text: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs if value.strip()}
