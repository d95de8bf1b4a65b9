"""The macOS implementation of `Platform`.

It imports its parts late, since a worker only reads binaries and a cached audit only links them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tfpkg.core.record import plain_record
from tfpkg.platforms.base import BuildAdvice
from tfpkg.platforms.macos import tags
from tfpkg.platforms.macos.dyld import search, system
from tfpkg.platforms.macos.macho.magic import is_macho

if TYPE_CHECKING:
    from tfpkg.auditing.base import Conditions
    from tfpkg.core.findings import Result
    from tfpkg.ecosystems.prefix import Prefix
    from tfpkg.frameworks.base import Framework, Installation
    from tfpkg.model.binary import Binary, Foreign
    from tfpkg.model.package import Package
    from tfpkg.platforms.base import Linker
    from tfpkg.platforms.macos.edit.outline import Outline
    from tfpkg.reading.base import ScanRequest


@plain_record
class Macos:
    name = "macos"
    title = "macOS"
    packaging = tags.MacosPackaging()
    origin = "@loader_path"
    library_path_variable = "DYLD_LIBRARY_PATH"
    symbol_prefix = "_"
    advice = BuildAdvice(
        name_library="Give that library an install name in @rpath (-install_name)",
        refuse_undefined="-Wl,-undefined,error",
        link_file="{}",
        bundler="delocate-wheel",
    )

    recognises = staticmethod(is_macho)
    is_anchored = staticmethod(search.is_anchored)
    is_system_library = staticmethod(system.is_system_library)
    is_python_library = staticmethod(system.is_python_library)
    declared_machines = staticmethod(tags.declared_machines)

    def uses_search_path(self, name: str) -> bool:
        return name.startswith(search.RPATH)

    def read(self, path: Path, request: ScanRequest, omitted: range) -> Binary | Foreign | None:
        from tfpkg.platforms.macos.reader import read_binary

        return read_binary(path, request, omitted)

    def needed_libraries(self, path: Path) -> Sequence[str]:
        from tfpkg.platforms.macos.reader import needed_libraries

        return needed_libraries(path)

    def linker(
        self,
        prefix: Prefix,
        framework: Framework,
        installation: Installation | None,
        conditions: Conditions,
    ) -> Linker:
        from tfpkg.platforms.macos.dyld.linker import DyldLinker

        return DyldLinker(prefix, framework, installation, conditions)

    def system_libraries_defining(self, symbol: str) -> Sequence[str]:
        """None is ever missing: a flat look-up finds the system's names, linked or not."""
        return ()

    def system_versions(self, binary: Binary) -> tuple[str, ...]:
        minos = binary.macho.slices[0].minos if binary.macho else ()
        return (f"macOS {tags.spell(minos[:2])}",) if minos else ()

    def blamed_name(self, error: str) -> str | None:
        """`--load` opens no Mach-O file, so there is no message of dyld's to read."""
        return None

    def outline(self, path: Path) -> Outline:
        from tfpkg.platforms.macos.edit.outline import read_outline

        return read_outline(path)

    def check_edited(self, path: Path, expected: Outline) -> Outline:
        from tfpkg.platforms.macos.edit.outline import check_edited

        return check_edited(path, expected)

    def verify_search_paths(self, package: Package) -> Iterator[Result]:
        from tfpkg.platforms.macos.rules.rpaths import verify_with_lief

        return verify_with_lief(package)
