"""What a package may expect of any Mac.

The system's libraries are in dyld's shared cache and have no files, so they are taken on trust.
Every run imports this module, so its patterns are compiled only when they are used.
"""

from __future__ import annotations

import posixpath
import re
from functools import cache, lru_cache
from pathlib import Path

_SYSTEM_FOLDERS = ("/usr/lib/", "/System/Library/", "/System/iOSSupport/")
_COMMON_LIBRARIES = (
    r"lib(System(\.B)?|c|m|dl|pthread|c\+\+(\.1)?|c\+\+abi|objc(\.A)?|z(\.1)?|bz2(\.1\.0)?"
    r"|iconv(\.2)?|resolv(\.9)?|swift\w+)\.dylib"
)
_RUNTIME_LIBRARIES = r"lib(System|c\+\+|c\+\+abi|objc)\."
_PYTHON_LIBRARY = r"libpython3(\.\d+[a-z]*)?\.dylib|Python3?T?"
_PYTHON_SYMBOL = r"_?Py[A-Z_]"
_JVM_LIBRARY = r"lib(jvm|java|jawt)\.dylib"
_JVM_SYMBOL = r"JNI_|JVM_|JAWT_"

_STANDARD_CXX = (
    r"_Z(?:T[ISVT]|Th\w+?_|Tv\w+?_\w+?_|GV)?N?[KVRO]*(?:St|10__cxxabiv1)"
    r"|_Z(?:n[wa]|d[la])[mP]|_ZT[IS](?:PK?)?D?[a-z]$"
)
# A template of the standard library, made for another library's type, is that library's to define.
_FOREIGN_TYPE = r"N\d+[A-Za-z]|__cxx11"
_SYSTEM_C = (
    # The runtimes of C++, Objective-C and Swift.
    r"__cxa_|__gxx_|__dynamic_cast$|_Unwind_|dyld_stub_binder$|_tlv_|_*(?:objc|swift)_|sel_"
    r"|(?:class|object|method|protocol)_[a-z]+[A-Z]|OBJC_[A-Z]+_\$_[A-Z]{2}|_*(?:dispatch|os|xpc)_"
    # Apple's frameworks, by the prefixes of their names.
    r"|_*k?(?:AV|Audio|BNNS|CA|CF|CG|CM|CT|CV|DA|IO|LS|MPS|MTL|NS|OS|SC|SSL|Sec|UT|VT)[A-Z][A-Za-z]"
    r"|cblas_|vDSP_|vImage"
    # The libraries in /usr/lib that those frameworks load.
    r"|(?:in|de)flate|gz[a-z]|crc32|adler32|(?:un)?compress|zlib|zError|BZ2_|lzma_|(?:lib)?iconv"
    r"|res_9_|sqlite3_|xml[A-Z]|XML_|archive_|gss_|krb5_|sasl_|ldap_|ber_|pam_"
)
"""How the C names look that a process on a Mac has, whether or not a binary links their library.

A flat look-up finds them there, and released op packages rely on that.
"""


@lru_cache(maxsize=4096)
def is_system_path(path: str) -> bool:
    return posixpath.normpath(path).startswith(_SYSTEM_FOLDERS)


def is_system_library(name: str) -> bool:
    """Whether every Mac has it. `name` is an install name, or else only a file name."""
    return is_system_path(name) or re.fullmatch(_COMMON_LIBRARIES, name) is not None


def is_runtime_library(name: str) -> bool:
    """Whether it is one of the system's libraries whose names `is_system_symbol` knows in full."""
    return re.match(_RUNTIME_LIBRARIES, name) is not None


def is_python_library(name: str) -> bool:
    return re.fullmatch(_PYTHON_LIBRARY, posixpath.basename(name)) is not None


def is_python_symbol(symbol: str) -> bool:
    return re.match(_PYTHON_SYMBOL, symbol) is not None


def is_jvm_library(name: str) -> bool:
    return re.fullmatch(_JVM_LIBRARY, posixpath.basename(name)) is not None


def is_jvm_symbol(symbol: str) -> bool:
    return re.match(_JVM_SYMBOL, symbol) is not None


def is_system_symbol(symbol: str) -> bool:
    """Whether it is spelled like a name that the system's libraries define."""
    if symbol.startswith("_Z"):
        return re.match(_STANDARD_CXX, symbol) is not None and not re.search(_FOREIGN_TYPE, symbol)
    return re.match(_SYSTEM_C, symbol) is not None or symbol in _libsystem_symbols()


@cache
def _libsystem_symbols() -> frozenset[str]:
    return frozenset(Path(__file__).with_name("libsystem_symbols.txt").read_text("ascii").split())
