"""Tells by its members' names whether a zip file or a tarball is a bundle of other packages."""

from __future__ import annotations

import re

from tfpkg.core.errors import InputError, UnreadableError
from tfpkg.model.binary import is_named_as_library

# A conda archive's name has a version and a build, which tells it from a source archive.
PACKAGE_NAME = re.compile(r"[^.].*\.(conda|whl)|[^.].*-[^-]+-[^-]+\.tar\.bz2", re.DOTALL)
INSTALLED_SUFFIXES = (".conda", ".whl")
"""Installers go by these, and refuse a file of such a name that is something else."""
ZIP_SUFFIXES = (".zip", ".jar", ".war")
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".txz", ".tar.zst", ".tar.bz2", ".tbz2")
ARCHIVE_SUFFIXES = (*INSTALLED_SUFFIXES, *ZIP_SUFFIXES, *TAR_SUFFIXES)

# A builder ends the build string with the build number. x86_64 only looks like that.
_CONDA_NAME = re.compile(r".+-\d[^-]*-([^-]*(?<!x86)_)?\d{1,4}\.tar\.bz2")
_INSTALLERS_RECORD = re.compile(
    r"(^|/)(conda-meta/|pyvenv\.cfg$|info/index\.json$|bin/python3?$)|\.dist-info/"
)


class BundleError(UnreadableError):
    """The archive holds packages or an environment, so it has to be unpacked to be read."""


class NoPackageError(InputError):
    """The archive is sound, but holds nothing that could be audited."""


def is_named_as_conda(name: str) -> bool:
    """Whether a .tar.bz2 is named as only a conda builder would, which is stricter than conda."""
    return _CONDA_NAME.fullmatch(name) is not None


def is_package_or_jar(path: str) -> bool:
    return path.endswith(".jar") or PACKAGE_NAME.fullmatch(path) is not None


def may_be_native(path: str) -> bool:
    return is_named_as_library(path) or path.endswith((".jnilib", ".dll"))


def marks_bundle(path: str) -> bool:
    """Whether the file is another archive, or shows an unpacked package or an environment."""
    return path.endswith(ARCHIVE_SUFFIXES) or _INSTALLERS_RECORD.search(path) is not None
