"""Where a repaired package goes, and how it gets there whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tfpkg.containers.archives import CONTAINERS
from tfpkg.containers.base import Container
from tfpkg.core.errors import InputError, UsageError, blaming
from tfpkg.ecosystems.known import ECOSYSTEMS
from tfpkg.model.package import FOLDER, Storage

_LONG_SUFFIXES = {".tgz": ".tar.gz", ".txz": ".tar.xz", ".tbz2": ".tar.bz2"}


def destination_for(
    source: Path, storage: Storage, output: str | os.PathLike[str] | None
) -> Path | None:
    """None to repair in place. OUT names a file if it looks like one, and else a folder."""
    if output is None:
        if storage.is_archive:
            raise UsageError(
                f"{source.name} is an archive: say where the repaired one goes with -o OUT, "
                "or list the edits with --dry-run"
            )
        return None
    text, path = os.fspath(output), Path(output)
    if not text:
        raise UsageError("-o needs a path")
    if storage.container == FOLDER:
        return _folder_destination(source, storage, path)
    if path.is_dir() or text.endswith("/") or not _names_a_file(path, source, storage):
        path /= source.name
    if storage.is_bare_library and path.resolve() == source.resolve():
        return None
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} exists, and is not a file that a package could replace")
    written_container(path, storage)
    return path


def folder_for_archives(source: Path, output: str | os.PathLike[str] | None) -> Path:
    """Where the repaired archives of a folder go."""
    if output is None or not os.fspath(output):
        raise UsageError(
            f"{source} holds archives: say where the repaired ones go with -o FOLDER, which may "
            "be the same folder, or list the edits with --dry-run"
        )
    if os.path.lexists(output) and not os.path.isdir(output):
        raise UsageError(f"{output} is no folder, and the archives of {source} need one")
    return Path(output)


def without_earlier_results(source: Path, archives: Sequence[Path], folder: Path) -> list[Path]:
    """If the output folder lies inside `source`, what it holds is no input."""
    output = folder.resolve()
    if source.resolve().is_relative_to(output):
        return list(archives)
    if inputs := [each for each in archives if not each.parent.resolve().is_relative_to(output)]:
        return inputs
    raise UsageError(f"all the archives lie in {folder}; to replace them, name it as the target")


def place_in(folder: Path, inside: Path) -> Path:
    """Where a file of a folder of archives goes. No link may lead it elsewhere."""
    if not (folder / inside).resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{folder / inside} is skipped, since a link leads it out of {folder}")
    return folder / inside


def copy_other_files(
    source: Path, files: Sequence[Path], folder: Path, *, changed: bool
) -> list[str]:
    """Copies what lies beside the archives. Returns each index that is stale."""
    others = [file.relative_to(source) for file in files]
    with blaming(folder):
        for file in others if folder.resolve() != source.resolve() else ():
            with drafting(place_in(folder, file)) as draft:
                shutil.copy2(source / file, draft)
    return [str(file) for file in others if changed and file.name == "repodata.json"]


def written_container(destination: Path, storage: Storage) -> Container | None:
    """Where an ecosystem has several formats, the suffix of OUT chooses. None for a library."""
    own = CONTAINERS.get(storage.container)
    name = destination.stem + _LONG_SUFFIXES.get(destination.suffix, destination.suffix)
    named = next((c for c in CONTAINERS.values() if name.endswith(c.suffix)), own)
    pair = {storage.container, named.name if named else storage.container}
    if len(pair) > 1 and not any(pair <= set(each.containers) for each in ECOSYSTEMS.values()):
        kind = own.suffix if own else "bare library"
        raise UsageError(f"a {kind} can't be written as {destination.name}")
    return named


def _names_a_file(path: Path, source: Path, storage: Storage) -> bool:
    if path.exists() or path.name.endswith(tuple(each.suffix for each in CONTAINERS.values())):
        return True
    if path.suffix in _LONG_SUFFIXES:
        return True
    if storage.is_bare_library and ".so" in path.suffixes:
        return True
    return path.name == source.name or (path.suffix != "" and path.suffix == source.suffix)


def _folder_destination(source: Path, storage: Storage, path: Path) -> Path | None:
    if path.exists() and path.samefile(source):
        return None
    if storage.installed:
        raise UsageError("an environment can't be moved, so it is repaired in place; drop -o")
    if path.resolve().is_relative_to(source.resolve()):
        raise UsageError(f"{path} lies inside the folder that is to be copied to it")
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} exists; a repaired copy of a folder needs a new or empty one")
    return path


@contextmanager
def drafting(destination: Path) -> Iterator[Path]:
    """A free name beside `destination`. What is there when the block succeeds replaces it."""
    final = Path(os.path.realpath(destination))
    made = [folder for folder in final.parents if not folder.exists()]
    draft = final.with_name(f".tfpkg-{secrets.token_hex(8)}")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if final.is_file():
            shutil.copymode(final, draft)
        draft.replace(final)
    except BaseException:
        with suppress(OSError):
            _remove(draft)
        for folder in made:
            with suppress(OSError):
                folder.rmdir()
        raise


@contextmanager
def copied_folder(source: Path, copy: Path) -> Iterator[None]:
    """The copy's folders can be written to during the block, and then get the source's modes."""
    folders = _folders_in(source)
    for folder in folders:
        (copy / folder).mkdir()
        for entry in os.scandir(source / folder):
            # A device would be read without end, and no package can hold one.
            if entry.is_symlink() or entry.is_file():
                shutil.copy2(entry, copy / folder / entry.name, follow_symlinks=False)
    yield
    for folder in reversed(folders):
        shutil.copystat(source / folder, copy / folder)


def _folders_in(root: Path) -> list[Path]:
    """Relative to `root`, parents first. shutil would recurse, and fail on a very deep tree."""
    folders = [Path()]
    for folder in folders:
        entries = list(os.scandir(root / folder))
        folders += (folder / e.name for e in entries if e.is_dir(follow_symlinks=False))
    return folders


def _remove(draft: Path) -> None:
    if not draft.is_dir():
        draft.unlink()
        return
    folders = [draft / folder for folder in _folders_in(draft)]
    for folder in folders:
        folder.chmod(0o700)
    for folder in reversed(folders):
        for name in os.listdir(folder):
            (folder / name).unlink()
        folder.rmdir()


def write_whole(
    path: Path, write: Callable[[BinaryIO], None], check: Callable[[Path], None] | None = None
) -> None:
    """The file has no name until it is complete and checked, so not even a kill leaves it behind.

    Where the file system can't do that, it has the name from the start.
    """
    nameless = _open_nameless(path.parent)
    readable = path if nameless is None else Path(f"/proc/self/fd/{nameless}")
    with open(path, "xb") if nameless is None else open(nameless, "wb") as stream:
        write(stream)
        stream.flush()
        os.fsync(stream.fileno())
        if check:
            check(readable)
        if nameless is not None:
            # Only given a descriptor does Python ask the kernel to follow the link in /proc.
            os.link(readable, path, src_dir_fd=nameless)


def _open_nameless(folder: Path) -> int | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None
