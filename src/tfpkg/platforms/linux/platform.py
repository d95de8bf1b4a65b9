"""The Linux implementation of `Platform`.

It imports its parts late, since a worker only reads binaries and a cached audit only links them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tfpkg.core.record import plain_record
from tfpkg.platforms.base import BuildAdvice
from tfpkg.platforms.linux import manylinux
from tfpkg.platforms.linux.elf.file import MAGIC
from tfpkg.platforms.linux.loader import messages, search, system

if TYPE_CHECKING:
    from tfpkg.auditing.base import Conditions
    from tfpkg.core.findings import Result
    from tfpkg.ecosystems.prefix import Prefix
    from tfpkg.frameworks.base import Framework, Installation
    from tfpkg.model.binary import Binary, Foreign
    from tfpkg.model.package import Package
    from tfpkg.platforms.base import Linker
    from tfpkg.platforms.linux.edit.outline import Outline
    from tfpkg.reading.base import ScanRequest


@plain_record
class Linux:
    name = "linux"
    title = "Linux"
    packaging = manylinux.LinuxPackaging()
    origin = "$ORIGIN"
    library_path_variable = "LD_LIBRARY_PATH"
    symbol_prefix = ""
    advice = BuildAdvice(
        name_library="Give that library a soname (-Wl,-soname)",
        refuse_undefined="-Wl,-z,defs",
        link_file="-l:{}",
        bundler="auditwheel repair",
    )

    is_anchored = staticmethod(search.is_anchored)
    is_system_library = staticmethod(system.is_system_library)
    is_python_library = staticmethod(system.is_python_library)
    system_libraries_defining = staticmethod(system.libraries_defining)
    system_versions = staticmethod(manylinux.newest_versions)
    declared_machines = staticmethod(manylinux.declared_machines)
    blamed_name = staticmethod(messages.blamed_name)

    def uses_search_path(self, name: str) -> bool:
        return "/" not in name

    def recognises(self, head: bytes) -> bool:
        return head.startswith(MAGIC)

    def read(self, path: Path, request: ScanRequest, omitted: range) -> Binary | Foreign | None:
        from tfpkg.platforms.linux.reader import read_binary

        return read_binary(path, request, omitted)

    def needed_libraries(self, path: Path) -> Sequence[str]:
        from tfpkg.platforms.linux.reader import needed_libraries

        return needed_libraries(path)

    def linker(
        self,
        prefix: Prefix,
        framework: Framework,
        installation: Installation | None,
        conditions: Conditions,
    ) -> Linker:
        from tfpkg.platforms.linux.loader.linker import GlibcLinker

        return GlibcLinker(prefix, framework, installation, conditions)

    def outline(self, path: Path) -> Outline:
        from tfpkg.platforms.linux.edit.outline import read_outline

        return read_outline(path)

    def check_edited(self, path: Path, expected: Outline) -> Outline:
        from tfpkg.platforms.linux.edit.outline import check_edited

        return check_edited(path, expected)

    def verify_search_paths(self, package: Package) -> Iterator[Result]:
        from tfpkg.platforms.linux.rpaths.check import verify_with_lief

        return verify_with_lief(package)
