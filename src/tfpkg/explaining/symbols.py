"""Says what is known of a missing symbol: from its spelling, and from a framework's exports."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence

from tfpkg.auditing.base import Audit
from tfpkg.core.record import plain_record
from tfpkg.cxx.abi import abseil_release_of, is_abseil, is_cuda_runtime, readable, string_abi
from tfpkg.cxx.names import namesakes
from tfpkg.cxx.spelling import Spelling
from tfpkg.frameworks.base import Framework
from tfpkg.model.binary import Cause


@plain_record
class Comparison:
    """A symbol, set against what one copy of a framework exports."""

    causes: tuple[Cause, ...]
    """Empty if the symbol is exported."""
    lines: tuple[str, ...]
    advice: str = ""


def is_bare_symbol(text: str, frameworks: Sequence[Framework]) -> bool:
    """Whether a text is a symbol and nothing else, perhaps wrapped."""
    found = re.fullmatch(
        r"(\w+)(?:@\S+)?", "".join(map(str.strip, text.splitlines())).strip("'\"`")
    )
    if not found or found[1].startswith("cudaError") or re.fullmatch(r"[A-Z][A-Z_\d]*", found[1]):
        return False
    name = found[1]
    return bool(re.match(r"__?Z", name) or is_cuda_runtime(name) or owner_of(name, frameworks))


def unprefixed(symbol: str) -> str:
    """Mach-O adds an underscore to every name, which is plain to see only in a C++ one."""
    return symbol[1:] if symbol.startswith("__Z") else symbol


def owner_of(symbol: str, frameworks: Sequence[Framework]) -> Framework | None:
    """The framework that should export it. On macOS a C name has an underscore in front."""
    namespace, is_demangled, _ = symbol.partition("::")  # Linkers demangle their names.
    spellings = [f"_ZN{len(namespace)}{namespace}"] if is_demangled else [symbol, symbol[1:]]
    for framework in frameworks:
        if any(map(framework.owns_symbol, spellings)):
            return framework
    for framework in frameworks:
        is_passed_on = framework.exports_abi_libraries and is_abseil(symbol)
        if is_passed_on or f"{framework.module}::" in readable(symbol):
            return framework
    return None


def likely_causes(symbol: str) -> tuple[Cause, ...]:
    """What is most often wrong with a name that is spelled like this one."""
    spelling = Spelling.of(symbol)
    signs = {Cause.STRING_ABI: spelling.string_abi == 0, Cause.ABSEIL_VERSION: spelling.abseil}
    return tuple(cause for cause, is_shown in signs.items() if is_shown)


def proofs(symbol: str, frameworks: Sequence[Framework]) -> Iterator[str]:
    """The signature, and what its spelling proves."""
    spelling = Spelling.of(symbol)
    yield f"wanted   {spelling.signature}"
    if spelling.string_abi is not None:
        age = "new" if spelling.string_abi else "old"
        yield f"strings  the {age} ABI (-D_GLIBCXX_USE_CXX11_ABI={spelling.string_abi})"
    if spelling.abseil is not None:
        yield f"Abseil   {spelling.abseil or 'a copy with no LTS namespace'}"
    owner = owner_of(symbol, frameworks)
    if releases := owner and owner.releases_fitting(symbol):
        yield f"fits     {releases}"


def compare(symbol: str, audit: Audit) -> Comparison | None:
    """None unless the audit holds a framework that could be expected to export the symbol."""
    framework, installation = audit.framework, audit.installation
    has_stubs = framework.exports_abi_libraries and is_cuda_runtime(symbol)
    is_expected = has_stubs or owner_of(symbol, [framework])
    if installation is None or not is_expected or "::" in symbol:
        return None
    if not symbol.startswith("_Z"):
        symbol = symbol.removeprefix(audit.platform.symbol_prefix)
    libraries = {
        posixpath.basename(location): binary.dynamic
        for location in installation.libraries
        if (binary := audit.prefix.binary(location))
    }
    if not libraries:
        return None
    if name := next((name for name, each in libraries.items() if each.defines(symbol)), None):
        advice = f"Check that this is the {framework.title} in use, and link with {name}."
        return Comparison((), (f"audit    {installation.label} exports it, in {name}",), advice)
    lacks = f"audit    {installation.label} doesn't export it"
    if is_cuda_runtime(symbol):
        return Comparison((Cause.CUDA_STUB,), (lacks,))
    if miss := framework.nearest_export(symbol, namesakes(symbol, libraries.values())):
        abi = string_abi(miss.offered) or 0
        advice = f"Compile with -D_GLIBCXX_USE_CXX11_ABI={abi}." * (Cause.STRING_ABI in miss.causes)
        return Comparison(miss.causes, (lacks, f"offered  {readable(miss.offered)}"), advice)
    abseil = abseil_release_of(libraries.values())
    if is_abseil(symbol) and abseil not in (None, Spelling.of(symbol).abseil):
        return Comparison((Cause.ABSEIL_VERSION,), (f"{lacks}; its Abseil is {abseil or 'older'}",))
    return Comparison((Cause.ABSENT,), (f"{lacks}, nor anything of that name",))
