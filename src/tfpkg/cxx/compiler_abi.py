"""Reports ops that load and then crash, because only they or the framework predate gcc 5.

From gcc 5 on, a std::function hands its by-value arguments to `_M_invoke` by reference.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from tfpkg.auditing.base import Audit, Check, LinkedBinary, how_to_supply
from tfpkg.core.findings import Result, Rule, Severity
from tfpkg.core.record import plain_record
from tfpkg.core.text import count
from tfpkg.cxx.names import demangle
from tfpkg.model.binary import Binary

COMPILER_ABI = Rule(
    "compiler-abi",
    Severity.ERROR,
    "an op and TensorFlow were built on different sides of gcc 5",
    remedy="Rebuild the op with the compiler that built this TensorFlow.",
    explanation="gcc 5 changed how a std::function passes its arguments, without changing the "
    "names that an op imports. Across that line an op loads and runs eagerly, then segfaults in "
    "shape inference, which is to say inside any model or tf.function.",
)

_HANDLER, _INVOKE = "_ZNSt17_Function_handlerI", "9_M_invokeERKSt9_Any_data"
_INVOKE_PARAMETERS = re.compile(r"::_M_invoke\(std::_Any_data const&, (.*)\)$")
_MAY_BE_REFERENCE = re.compile(r"(?:[&\]]|\)(?: const| volatile| noexcept)*)$")
"""The "&" of a reference to a function or an array stands in the middle of its type."""
_GCC = re.compile(r"GCC: \(.*?\) (\d{1,3})\.(\d{1,3})")
_SAMPLES, _MAX_DEMANGLED = 40, 2000


@plain_record
class Compiler:
    before_gcc_5: bool
    label: str


def check(audit: Audit) -> Iterator[Result]:
    exposed = [linked for linked in audit.binaries if _passes_std_function(audit, linked)]
    installation = audit.installation
    if not exposed:
        return
    if installation is None:
        yield COMPILER_ABI.skip(
            f"{audit.framework.title}'s compiler is unknown; {how_to_supply(audit)}"
        )
        return
    theirs = next(filter(None, map(compiler_of, audit.framework_binaries)), None)
    unknown = 0
    for linked in exposed:
        ours = compiler_of(linked.binary)
        if theirs is None or ours is None:
            unknown += not linked.link.location.startswith(f"{installation.folder}/")
        elif ours.before_gcc_5 != theirs.before_gcc_5 and not linked.link.missing:
            yield COMPILER_ABI.at(
                linked.path,
                f"was built with {ours.label} and {installation.label} with {theirs.label}: "
                "it will run eagerly, and segfault inside a model",
                remedy=f"Rebuild it with {theirs.label}, as this {audit.framework.title} was.",
            )
    if unknown:
        whose = installation.label if theirs is None else count(unknown, "binary")
        yield COMPILER_ABI.skip(f"no sign of the compiler is left in {whose}; --load would tell")


def compiler_of(binary: Binary) -> Compiler | None:
    """The compiler of a binary, or None if no sign of it is left.

    The exports count first, since they show which headers were used. The .comment section also
    lists the gcc that built the C runtime.
    """
    versions = [(int(m[1]), int(m[2])) for line in binary.compilers if (m := _GCC.match(line))]
    newest = max(versions, default=None)
    clang = any("clang version" in line for line in binary.compilers)
    old = _passes_by_value(binary)
    if old is None:
        if newest is None or (clang and newest < (5, 0)):
            return None
        old = newest < (5, 0)
    if newest and not clang and old == (newest < (5, 0)):
        return Compiler(old, f"gcc {newest[0]}.{newest[1]}")
    return Compiler(old, "gcc 4's headers" if old else "the headers of gcc 5 or later")


def _passes_std_function(audit: Audit, linked: LinkedBinary) -> bool:
    """Whether the binary passes a std::function, such as a shape function, to the framework.

    One that uses only the C API never does.
    """
    imported = linked.binary.dynamic.imported
    return any("St8function" in name and audit.framework.owns_cxx_symbol(name) for name in imported)


def _passes_by_value(binary: Binary) -> bool | None:
    votes = list(islice(_conventions(binary), _SAMPLES))
    return votes.count(True) > votes.count(False) if votes else None


def _conventions(binary: Binary) -> Iterator[bool]:
    """For each std::function that shows how it passes its arguments, whether that is by value."""
    invokers = (name for name in binary.dynamic.exports_starting(_HANDLER) if _INVOKE in name)
    for symbol in islice(invokers, _MAX_DEMANGLED):
        if parameters := _INVOKE_PARAMETERS.search(demangle(symbol)):
            # The last parameter shows the convention, unless it was declared as a reference.
            if parameters[1].endswith("&&"):
                yield False
            elif not _MAY_BE_REFERENCE.search(parameters[1]):
                yield True


def _is_exposed(audit: Audit) -> bool:
    return any(_passes_std_function(audit, linked) for linked in audit.binaries)


CHECK = Check(
    rules=(COMPILER_ABI,),
    run=check,
    material={COMPILER_ABI: _is_exposed},
    platforms=("linux",),
    frameworks=("tensorflow",),
)
