"""What the Python files of a package say about one of its binaries."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tfpkg.xla.builds import is_part_of_jax

_SITES = ("site-packages", "dist-packages")
_NOT_FOR_IMPORT = re.compile(
    r"(?:^|\.)(?:__main__|setup|conftest|tests?|test_\w+|\w+_test)(?:\.|$)"
)
_MOST_LOADERS = 3


def module_name(file: Path) -> str:
    top = _top_package(file)
    packages = file.parent.relative_to(top.parent).parts if top else ()
    return ".".join([*packages, file.name.partition(".")[0]]).removesuffix(".__init__")


def users_of(file: Path) -> tuple[str, ...]:
    """The modules that may prepare for a binary: its package, and those that load it by name."""
    if _top_package(file) is None:
        return ()
    return tuple(dict.fromkeys([module_name(file.with_name("__init__.py")), *loaders_of(file)]))


def loaders_of(file: Path) -> list[str]:
    """The first few modules of its package that have a line which loads or imports the binary."""
    stem = re.escape(os.fsencode(file.name.partition(".")[0].removeprefix("lib")))
    mention, top = re.compile(rb"\b(?:lib)?%b\b" % stem), _top_package(file)

    def loads_it(source: Path) -> bool:
        lines = filter(mention.search, source.read_bytes().splitlines())
        return any(b"import " in line or b"load" in line.lower() for line in lines)

    named = map(module_name, filter(loads_it, sorted(_sources(top)) if top else ()))
    return [name for name in named if not _NOT_FOR_IMPORT.search(name)][:_MOST_LOADERS]


def is_unused(file: Path, *, is_extension: bool) -> bool:
    """Whether no Python file of its package imports the module, or names the library.

    This is asked of a framework's own files, whose imports are absolute and of one name. JAX spans
    several packages and makes up names at run time, so there any mention of the module counts.
    """
    top = _top_package(file)
    if top is None:
        return False
    module = module_name(file)
    parent, _, name = module.rpartition(".")
    imports = [f"from {parent} import {name}", f"from {module} import", f"import {module}"]
    uses = [os.fsencode(use) for use in (imports if is_extension else [file.name])]
    packages = [top]
    if is_part_of_jax(f"/{top.name}/"):
        uses, packages = [os.fsencode(name)], list(top.parent.glob("jax*"))
    sources = (each.read_bytes() for package in packages for each in _sources(package))
    return not any(use in source for source in sources for use in uses)


def _sources(package: Path) -> Iterator[Path]:
    return (each for each in package.rglob("*.py") if each.is_file())


def _top_package(file: Path) -> Path | None:
    return next((folder for folder in file.parents if folder.parent.name in _SITES), None)
