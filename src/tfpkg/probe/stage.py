"""A temporary prefix in which packages lie as if they had been installed into an environment.

The packages' files are real, and all the rest is links into the environment. So $ORIGIN leads from
one to the other, and the environment itself is never written to.
"""

from __future__ import annotations

import mmap
import os
import posixpath
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from tfpkg.containers.archives import unpack
from tfpkg.core.errors import InputError
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.known import installed_path
from tfpkg.model.package import Distribution, Package, Placeholder
from tfpkg.probe.interpreter import Interpreter
from tfpkg.probe.profile import Importable

_ANY_SITE = re.compile(r"^lib/python\d+\.\d+t?/site-packages(?=/)")


@plain_record(kw_only=True)
class Stage:
    scratch: Path
    root: Path
    """The temporary prefix, or the environment's own if nothing had to be laid out."""
    python: Path
    framework: Importable
    site_packages: Path | None
    """The temporary prefix's site-packages. None if there is no temporary prefix."""
    binaries: dict[str, Path]
    """Where each of the target's binaries can be loaded from."""

    def show(self, text: str) -> str:
        """Replaces the root with $PREFIX, so that the text is the same on every run."""
        return text.replace(f"{self.root}/", "$PREFIX/")


@contextmanager
def staged(
    interpreter: Interpreter, target: Package | None, beside: Sequence[Package]
) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="tfpkg-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        try:
            stage = _build(scratch, interpreter, target, beside)
        except OSError as error:
            raise InputError(f"the packages can't be laid out in {scratch}: {error}") from None
        yield stage


def is_installed(package: Package, interpreter: Interpreter) -> bool:
    """Whether the package is in an environment already.

    In a recipe's tests, it is some of the files of the interpreter's prefix.
    """
    return package.installed or Path(package.source).resolve() == interpreter.prefix


def place_in_prefix(package: Package, path: str, interpreter: Interpreter) -> str | None:
    """Where a package's file is installed, relative to the prefix.

    Op libraries work with any Python, so a package for another version goes into this interpreter's
    site-packages.
    """
    if is_installed(package, interpreter):
        return path
    place = installed_path(package, path, interpreter.site)
    return place and _ANY_SITE.sub(lambda _: interpreter.site, place)


def installs_framework(package: Package, interpreter: Interpreter) -> bool:
    """Whether the package installs the framework's `__init__.py`."""
    entry = interpreter.framework_init
    return any(
        place_in_prefix(package, path, interpreter) == f"{interpreter.site}/{entry}"
        for path in package.files
        if path.endswith(entry)
    )


def mirror(original: Path, copy: Path, omitted: Set[str]) -> None:
    """Fills `copy` with links to whatever it lacks of `original`, except the `omitted` files.

    A folder gets a single link, unless both sides have it or it holds an omitted file.
    """
    partial_folders = {str(parent) for path in omitted for parent in PurePosixPath(path).parents}

    def fill(folder: str) -> None:
        for entry in list(os.scandir(original / folder)):
            path = posixpath.join(folder, entry.name)
            twin = copy / path
            if path in omitted or twin.is_symlink() or twin.is_file():
                continue
            if entry.name == "__pycache__" and (folder in partial_folders or twin.is_dir()):
                continue
            if entry.is_dir() and (twin.is_dir() or path in partial_folders):
                twin.mkdir(exist_ok=True)
                fill(path)
                # An emptied folder would still be imported, as a namespace package.
                if not any(twin.iterdir()):
                    twin.rmdir()
            elif not twin.is_dir():
                twin.symlink_to(_link_text(entry))

    fill("")


def replace_placeholder(file: Path, placeholder: Placeholder, prefix: Path) -> None:
    old, new = os.fsencode(placeholder.prefix), os.fsencode(prefix)
    if not old or not file.stat().st_size:
        return
    file.chmod(file.stat().st_mode | stat.S_IWUSR)
    if not placeholder.binary:
        file.write_bytes(file.read_bytes().replace(old, new))
        return
    if len(new) > len(old):
        raise InputError(
            f"{file.name} has room for a prefix of only {len(old)} characters, and {prefix} is "
            "longer; set TMPDIR to a shorter folder"
        )
    with file.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as data:
        _replace_in_strings(data, old, new)


def _build(
    scratch: Path, interpreter: Interpreter, target: Package | None, beside: Sequence[Package]
) -> Stage:
    packages = [*beside, target] if target else beside
    # A dependency that wasn't downloaded has no source, and must not replace the installed one.
    guests = [each for each in packages if each.source and not _stays(each, interpreter)]
    binaries = _in_place(target) if target and _stays(target, interpreter) else {}
    if not guests:
        root, python = interpreter.prefix, interpreter.executable
        return Stage(
            scratch=scratch,
            root=root,
            python=python,
            framework=interpreter.framework,
            site_packages=None,
            binaries=binaries,
        )
    if os.statvfs(scratch).f_flag & os.ST_NOEXEC:
        raise InputError(f"{scratch.parent} is mounted noexec; set TMPDIR to another folder")
    root = scratch / "prefix"
    root.mkdir()
    for guest in guests:
        _install(guest, root, interpreter)
    if target is not None:
        binaries |= _in_prefix(target, root, interpreter)
    python = _install_python(interpreter, root)
    mirror(interpreter.prefix, root, _replaced_files(beside, guests, interpreter))
    site = root / interpreter.site
    return Stage(
        scratch=scratch,
        root=root,
        python=python,
        framework=interpreter.framework,
        site_packages=site,
        binaries=binaries,
    )


def _stays(package: Package, interpreter: Interpreter) -> bool:
    """Whether a package is loaded from where it is, without being copied.

    A library that is given alone stays, since it may reach its neighbours by $ORIGIN.
    """
    return package.is_bare_library or is_installed(package, interpreter)


def _in_place(package: Package) -> dict[str, Path]:
    source = Path(package.source)
    if package.is_bare_library:
        return dict.fromkeys(package.binaries, source)
    return {path: Path(os.path.normpath(source / path)) for path in package.binaries}


def _in_prefix(package: Package, root: Path, interpreter: Interpreter) -> dict[str, Path]:
    """Where the package's binaries are in the temporary prefix.

    Their folders are made real even for an installed package, so that ".." stays in the prefix.
    """
    is_elsewhere = Path(package.source).resolve() != interpreter.prefix
    if is_elsewhere and _stays(package, interpreter):
        return {}
    places = {path: place_in_prefix(package, path, interpreter) for path in package.binaries}
    return {
        path: _destination(root, place)
        for path, place in places.items()
        if place and not place.startswith("../")
    }


def _install(package: Package, root: Path, interpreter: Interpreter) -> None:
    with tempfile.TemporaryDirectory(dir=root.parent) as folder:
        source, is_archive = Path(package.source), not package.is_loose_folder
        if is_archive:
            unpack(source, Path(folder))
        for path, file in package.files.items():
            place = place_in_prefix(package, path, interpreter)
            if place is None:
                continue
            destination = _destination(root, place)
            destination.unlink(missing_ok=True)
            if file.link is not None:
                destination.symlink_to(file.link)
                continue
            if is_archive:
                Path(folder, path).rename(destination)
            else:
                shutil.copy(source / path, destination)
            if file.placeholder and not destination.is_symlink():
                replace_placeholder(destination, file.placeholder, root)


def _destination(root: Path, place: str) -> Path:
    """Makes a file's folder and returns its path, or refuses if links lead out of `root`."""
    folder, name = posixpath.split(place)
    parent = Path(os.path.realpath(root / folder))
    if not parent.is_relative_to(root) or name in ("", ".", ".."):
        raise InputError(f"{place!r} would be installed outside the prefix")
    parent.mkdir(parents=True, exist_ok=True)
    return parent / name


def _install_python(interpreter: Interpreter, root: Path) -> Path:
    """Returns an interpreter that takes `root` for its prefix.

    A venv's Python does so if it is started by a link there. Any other resolves links to find its
    prefix and its RPATH's $ORIGIN (which under conda serves op libraries too), so it is copied.
    """
    real = interpreter.executable.resolve()
    if not interpreter.is_venv and not real.is_relative_to(interpreter.prefix):
        return interpreter.executable
    place = "bin/python" if interpreter.is_venv else str(real.relative_to(interpreter.prefix))
    python = _destination(root, place)
    python.unlink(missing_ok=True)
    if interpreter.is_venv:
        python.symlink_to(real)
    else:
        shutil.copy(real, python)
    return python


def _replaced_files(
    beside: Iterable[Package], guests: Sequence[Package], interpreter: Interpreter
) -> set[str]:
    """The installed files that an installer would remove before it adds the `guests`.

    They belong to other versions of the same packages, and could hide a fault.
    """
    names = {canonicalize_name(guest.metadata.name) for guest in guests if guest.metadata.name}
    entry = f"{interpreter.site}/{interpreter.framework_init}"
    brings_framework = any(installs_framework(guest, interpreter) for guest in guests)

    def is_replaced(installed: Distribution) -> bool:
        is_other_flavour = brings_framework and entry in installed.files
        return is_other_flavour or canonicalize_name(installed.metadata.name) in names

    return {
        path
        for package in beside
        if Path(package.source).resolve() == interpreter.prefix
        for installed in filter(is_replaced, package.distributions)
        for path in installed.files
    }


def _link_text(entry: os.DirEntry[str]) -> str:
    """What the link to an entry should point at.

    A link within one folder is copied as it is, so that it leads to whatever replaces its target.
    """
    if entry.is_symlink() and "/" not in (text := os.readlink(entry.path)) and text != "..":
        return text
    return entry.path


def _replace_in_strings(data: mmap.mmap, old: bytes, new: bytes) -> None:
    """Replaces a prefix in each C string, and pads the string with NULs to keep its length."""
    start = data.find(old, 0)
    while start >= 0 and (end := data.find(b"\0", start)) >= 0:
        data[start:end] = data[start:end].replace(old, new).ljust(end - start, b"\0")
        start = data.find(old, end + 1)
