"""The libraries that a package may expect of any Linux machine, known without reading one."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

from tfpkg.ecosystems.jar import JVM_LIBRARIES
from tfpkg.model.gpu import DRIVER_LIBRARIES

GLIBC_LIBRARIES = frozenset(
    {
        *("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1"),
        *("ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1"),
    }
)

_STANDARD_CXX = (
    r"_Z(?:T[ISVT]|Th\w+?_|Tv\w+?_\w+?_|GV|GTt)?N?[KVRO]*"
    r"(?:S[tabsiod]|9__gnu_cxx|10__cxxabiv1|11__gnu_debug|14__gnu_parallel)"
    r"|_Z(?:n[wa]|d[la])[mP]|_ZT[IS](?:PK?)?D?[a-z]$"
    r"|__cxa_|__gxx_|__dynamic_cast$|__once_proxy$"
)
# A template of the standard library, made for another library's type, is that library's to define.
_FOREIGN_TYPE = re.compile(r"St3__1|10tensorflow|3tsl|3xla|4absl|6google|5Eigen")

_OTHER_LIBRARIES = {
    "libstdc++.so.6": _STANDARD_CXX,
    "libgcc_s.so.1": r"_Unwind_|__gcc_|__emutls_|__cpu_|__(?:de)?register_frame|__clear_cache$"
    r"|__[a-z]+[sdtxhb][ifc]\d?$",
    "libz.so.1": r"(?:in|de)flate|gz[a-z]|crc32|adler32|(?:un)?compress|zlib|zError|get_crc_table",
    "libatomic.so.1": r"_?_?atomic_",
    "libmvec.so.1": r"_ZGV[a-en-s]",
    "libresolv.so.2": r"_*(?:res|ns|dn|p|b64|inet)_",
    "libnsl.so.1": r"yp|nis_|xdr_",
    "libanl.so.1": r"gai_|getaddrinfo_a$",
    "libexpat.so.1": r"XML_",
    "libX11.so.6": r"_?X[A-Za-z]",
    "libXext.so.6": r"_?X[A-Za-z]",
    "libXrender.so.1": r"XRender",
    "libICE.so.6": r"_?Ice",
    "libSM.so.6": r"Sm[cs]?[A-Z]",
    "libGL.so.1": r"gl[A-Z]",
    "libglib-2.0.so.0": r"g_|glib_",
    "libgobject-2.0.so.0": r"g_",
    "libgthread-2.0.so.0": r"g_thread",
}
"""The rest of manylinux's list, each with a pattern for the symbols that it defines."""

SYSTEM_LIBRARIES = GLIBC_LIBRARIES | _OTHER_LIBRARIES.keys()

_DRIVER_SYMBOL = r"cu[A-Z]|nvml"
_PYTHON_LIBRARY = re.compile(r"libpython3(\.\d+[a-z]*)?\.so(\.1\.0)?")
_PYTHON_SYMBOL = re.compile(r"_?Py[A-Z_]")

_LINKED_BY_HAND = ("libstdc++.so.6", "libz.so.1", "libatomic.so.1", "libgcc_s.so.1")


def is_system_library(name: str) -> bool:
    """Whether the machine, and no package, is expected to have it."""
    return name in SYSTEM_LIBRARIES or name in DRIVER_LIBRARIES


def is_python_library(name: str) -> bool:
    return _PYTHON_LIBRARY.fullmatch(name) is not None


def is_python_symbol(symbol: str) -> bool:
    return _PYTHON_SYMBOL.match(symbol) is not None


def is_runtime_symbol(symbol: str) -> bool:
    """Whether it is zlib's or the compiler runtime's. Many libraries carry copies of those."""
    return any(re.match(_OTHER_LIBRARIES[name], symbol) for name in _LINKED_BY_HAND)


def system_definitions(name: str, symbols: set[str]) -> set[str]:
    """Which of these unversioned symbols the system library `name` would define."""
    if name in GLIBC_LIBRARIES:
        return symbols & _glibc_symbols()
    if is_python_library(name):
        return set(filter(is_python_symbol, symbols))
    if pattern := JVM_LIBRARIES.get(name.removesuffix(".so")):
        return set(filter(re.compile(pattern).match, symbols))
    pattern = _DRIVER_SYMBOL if name in DRIVER_LIBRARIES else _OTHER_LIBRARIES[name]
    return {s for s in filter(re.compile(pattern).match, symbols) if not _FOREIGN_TYPE.search(s)}


def system_needs(name: str) -> tuple[str, ...]:
    """What a system library brings into the scope of whatever needs it."""
    return ("libgcc_s.so.1", "libc.so.6") if name == "libstdc++.so.6" else ()


def libraries_defining(symbol: str) -> list[str]:
    """Of the system libraries that people forget to link, those that would have the symbol."""
    return [name for name in _LINKED_BY_HAND if system_definitions(name, {symbol})]


@cache
def _glibc_symbols() -> frozenset[str]:
    """The symbols of all of glibc's libraries.

    They count as one library, since glibc moves functions between them and Python loads them all.
    """
    return frozenset(Path(__file__).with_name("glibc_symbols.txt").read_text("ascii").split())
