"""Reports undefined symbols, each with its cause and a remedy."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from tfpkg.auditing import cures
from tfpkg.auditing.base import Audit, Check, LinkedBinary, how_to_supply, optional_skips, through
from tfpkg.core.findings import Finding, Mismatch, Result, Rule, Severity
from tfpkg.core.record import plain_record
from tfpkg.core.text import count, some
from tfpkg.cxx.abi import (
    MEANINGS,
    abseil_release,
    abseil_release_of,
    is_abseil,
    is_cuda_runtime,
    readable,
    string_abi,
)
from tfpkg.cxx.framework_mismatch import Pairing
from tfpkg.cxx.names import namesakes, qualified_name
from tfpkg.model.binary import Binary, Cause, Dynamic, Role
from tfpkg.model.link import Link, Undefined
from tfpkg.model.package import Metadata

SYMBOL_UNDEFINED = Rule(
    "symbol-undefined",
    Severity.ERROR,
    "a symbol is defined by nothing that the binary can see",
    remedy="Rebuild against the framework that it is installed with, and pin that version.",
    explanation="The library calls a function that none of the libraries it links has, usually "
    "because it was built for another release of the framework. Linkers allow that in a shared "
    "library, so the fault first shows when it is loaded. tfpkg finds the cause by comparing the "
    "signature that is wanted with the nearest one that is there.",
)
WANTED = "wanted   "
"""How each symbol's lines start in a finding's details."""
_SYMBOLS_SHOWN = 20
_LONGEST_SHARED_START = 200
_MAX_DIAGNOSES = 2000
"""Each diagnosis searches all of the framework's exports. No real package needs this many."""
_ABSEILS_C_FUNCTIONS = "AbslInternal"
_RED_HAT_GCC = re.compile(r"GCC: \(GNU\) (\d{1,3})\..*\(Red Hat ")


@plain_record
class Diagnosis:
    causes: tuple[Cause, ...]
    offered: str | None = None
    """The export that is most like the missing symbol."""
    library: str | None = None
    """The soname of a library that defines the symbol, but isn't searched for it."""


_Cases = dict[Undefined, Diagnosis]


@plain_record
class _Unbound:
    """The undefined symbols of one binary that have the same causes."""

    linked: LinkedBinary
    causes: tuple[Cause, ...]
    cases: _Cases


def check(audit: Audit) -> Iterator[Result]:
    diagnoser = Diagnoser(audit)
    by_package: dict[Metadata, list[_Unbound]] = defaultdict(list)
    for linked in audit.binaries:
        by_causes: dict[tuple[Cause, ...], _Cases] = defaultdict(dict)
        for symbol in linked.link.undefined:
            diagnosis = diagnoser.diagnose(symbol, linked.link)
            by_causes[diagnosis.causes][symbol] = diagnosis
        for causes, cases in by_causes.items():
            by_package[audit.owner_of(linked)].append(_Unbound(linked, causes, cases))
    for faults in by_package.values():
        related = [fault for fault in faults if _concerns_framework(audit, fault)]
        mismatch = _mismatch(audit, related, diagnoser.abseil)
        for fault in faults:
            shared = mismatch if _concerns_framework(audit, fault) else None
            yield _finding(audit, fault, shared, diagnoser.abseil)
    yield from optional_skips(audit, SYMBOL_UNDEFINED)
    yield from _unchecked(audit)


def _unchecked(audit: Audit) -> Iterator[Result]:
    others = [linked for linked in audit.binaries if not linked.unchecked]
    undecided = [b for b in others if b.link.unknown_symbols or b.link.unknown_libraries]
    if flat := [linked for linked in undecided if _lacks_only_flat_names(audit, linked)]:
        prefix, paths = audit.platform.symbol_prefix, {linked.path for linked in flat}
        names = some(prefix + symbol.name for b in flat for symbol in b.link.unknown_symbols)
        yield SYMBOL_UNDEFINED.skip(
            f"{some(posixpath.basename(b.path) for b in flat)}: no library is named for {names}, "
            "so macOS or a library that is opened earlier must have it; link that library"
        )
        undecided = [linked for linked in undecided if linked.path not in paths]
    if not undecided:
        return
    wanted = "packages that weren't given"
    if audit.installation is None and _any_want_framework(audit, undecided):
        wanted = f"{audit.framework.title}, which wasn't given"
    needs, its = ("needs", "its") if len(undecided) == 1 else ("need", "their")
    yield SYMBOL_UNDEFINED.skip(
        f"{count(len(undecided), 'binary')} {needs} {wanted}, so {its} symbols weren't checked; "
        + how_to_supply(audit)
    )


def _lacks_only_flat_names(audit: Audit, linked: LinkedBinary) -> bool:
    """Whether dyld must seek some C names in all the process, which no audit sees in full."""
    names = [symbol.name for symbol in linked.link.unknown_symbols]
    are_foreign = not any(n.startswith("_Z") or audit.framework.owns_symbol(n) for n in names)
    return linked.binary.macho is not None and are_foreign and not linked.link.unknown_libraries


class Diagnoser:
    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        self._known: dict[tuple[str, str], Diagnosis] = {}

    @cached_property
    def abseil(self) -> str | None:
        """The Abseil release of the framework."""
        return abseil_release_of(self._framework_libraries.values())

    def diagnose(self, symbol: Undefined, link: Link) -> Diagnosis:
        key = symbol.name, symbol.expected_in
        if key not in self._known:
            if len(self._known) >= _MAX_DIAGNOSES:
                return Diagnosis((Cause.ABSENT,))
            self._known[key] = self._misplaced(symbol, link) or self._diagnose(symbol.name, link)
        return self._known[key]

    def _misplaced(self, symbol: Undefined, link: Link) -> Diagnosis | None:
        """dyld may pass over a library that has the symbol, although the binary links it."""
        user = next((each for each in link.libraries if each.location == symbol.needed_by), None)
        if user is None or user.binary is None or user.binary.macho is None:
            return None
        candidates = {each.name: each.binary.dynamic for each in link.libraries[1:] if each.binary}
        # The linker saw the symbol in the library that is named, so it has moved since.
        candidates |= self._framework_libraries if symbol.expected_in else {}
        library = _defining(symbol.name, candidates)
        return Diagnosis((Cause.WRONG_LIBRARY,), library=library) if library else None

    def _diagnose(self, symbol: str, link: Link) -> Diagnosis:
        if is_cuda_runtime(symbol):
            return Diagnosis((Cause.CUDA_STUB,))
        scope = {each.name: each.binary.dynamic for each in link.libraries if each.binary}
        unlinked = {
            name: each for name, each in self._framework_libraries.items() if name not in scope
        }
        if library := _defining(symbol, unlinked):
            return Diagnosis((Cause.UNDERLINKED,), library=library)
        others = [each.binary.dynamic for each in link.libraries[1:] if each.binary]
        miss = self._audit.framework.nearest_export(
            symbol, namesakes(symbol, [*others, *unlinked.values()])
        )
        if miss and miss.causes != (Cause.SIGNATURE_CHANGED,):
            return Diagnosis(miss.causes, miss.offered)
        if is_abseil(symbol) and self.abseil not in (None, abseil_release(symbol)) and not miss:
            return Diagnosis((Cause.ABSEIL_VERSION,))
        if library := self._unlinked_library(symbol, scope):
            return Diagnosis((Cause.UNDERLINKED,), library=library)
        return Diagnosis(miss.causes, miss.offered) if miss else Diagnosis((Cause.ABSENT,))

    def _unlinked_library(self, symbol: str, scope: dict[str, Dynamic]) -> str | None:
        system = self._audit.platform.system_libraries_defining(symbol)
        others = {name: each for name, each in self._libraries.items() if name not in scope}
        return _defining(symbol, others) or next((n for n in system if n not in scope), None)

    @cached_property
    def _framework_libraries(self) -> dict[str, Dynamic]:
        installation = self._audit.installation
        return self._by_soname(installation.libraries if installation else ())

    @cached_property
    def _libraries(self) -> dict[str, Dynamic]:
        """The libraries that a binary could be linked with, by soname.

        Op libraries are left out, because they export stray copies of templates.
        """
        prefix = self._audit.prefix
        given = (
            (prefix.place(package, path), binary)
            for package in prefix.packages
            for path, binary in package.binaries.items()
        )
        locations = [
            at for at, binary in given if self._audit.framework.role_of(at, binary) is Role.LIBRARY
        ]
        for machine in {linked.binary.machine for linked in self._audit.binaries}:
            locations += [each.location for each in self._audit.linker.preloaded(machine)]
        return self._by_soname(tuple(locations))

    def _by_soname(self, locations: tuple[str, ...]) -> dict[str, Dynamic]:
        return {
            binary.dynamic.soname or posixpath.basename(location): binary.dynamic
            for location in locations
            if (binary := self._audit.prefix.binary(location))
        }


def _any_want_framework(audit: Audit, binaries: list[LinkedBinary]) -> bool:
    return any(
        audit.framework.owns_symbol(s.name) for b in binaries for s in b.link.unknown_symbols
    )


def _concerns_framework(audit: Audit, fault: _Unbound) -> bool:
    """Whether the framework, as it was when the binary was built, may have had these symbols."""
    if audit.installation is None:
        return False
    libraries = audit.framework_binaries
    links_protobuf = any("libprotobuf" in each.name for each in fault.linked.link.libraries)
    takes_protobuf = audit.framework.exports_abi_libraries and not links_protobuf
    return fault.causes == (Cause.CUDA_STUB,) or any(
        audit.framework.owns_symbol(symbol.name)
        or audit.framework.owns_library(symbol.expected_in)
        or (audit.framework.exports_abi_libraries and _is_abseils(symbol.name))
        or (takes_protobuf and qualified_name(symbol.name)[:2] == ("6google", "8protobuf"))
        or (case.offered and any(each.dynamic.defines(case.offered) for each in libraries))
        for symbol, case in fault.cases.items()
    )


def _is_abseils(symbol: str) -> bool:
    return is_abseil(symbol) or symbol.startswith(_ABSEILS_C_FUNCTIONS)


def _mismatch(audit: Audit, faults: Sequence[_Unbound], abseil: str | None) -> Mismatch | None:
    """The one diagnosis for these faults of one package, if it was built for another framework."""
    pairing = Pairing.of(audit, faults[0].linked) if faults else None
    if pairing is None:
        return None
    symbols = [symbol.name for fault in faults for symbol in fault.cases]
    steps = {c: _step(audit, c, fault, abseil) for fault in reversed(faults) for c in fault.causes}
    steps.pop(Cause.ABSEIL_VERSION, None)  # The diagnosis names both releases.
    causes = {cause for fault in faults for cause in fault.causes}
    return pairing.by_symbols(causes, symbols, [step for step in steps.values() if step])


def _finding(
    audit: Audit, fault: _Unbound, mismatch: Mismatch | None, abseil: str | None
) -> Finding:
    first = next(iter(fault.cases))
    meaning = " and ".join(MEANINGS[cause] for cause in fault.causes)
    return SYMBOL_UNDEFINED.at(
        fault.linked.path,
        f"can't load: it {meaning}{through(audit, fault.linked, first.needed_by)}",
        causes=map(str, fault.causes),
        subjects=dict.fromkeys(
            audit.platform.symbol_prefix + symbol.name for symbol in fault.cases
        ),
        details=_evidence(fault.cases),
        remedy=_remedy(audit, fault, mismatch, abseil),
        topic=meaning,
        mismatch=mismatch,
    )


def _evidence(cases: _Cases) -> Iterator[str]:
    for symbol, diagnosis in list(cases.items())[:_SYMBOLS_SHOWN]:
        version = f"@{symbol.version}" if symbol.version else ""
        wanted, offered = _contrasted(readable(symbol.name), readable(diagnosis.offered or ""))
        yield f"{WANTED}{wanted}{version}"
        if offered:
            yield f"offered  {offered}"
        elif diagnosis.library:
            instead = f", not in {symbol.expected_in}" if symbol.expected_in else ""
            yield f"found in {diagnosis.library}{instead}"
    if len(cases) > _SYMBOLS_SHOWN:
        yield f"and {count(len(cases) - _SYMBOLS_SHOWN, 'more symbol')}"


def _contrasted(wanted: str, offered: str) -> tuple[str, str]:
    """Leaves out the first parameters of two signatures if they would hide the difference."""
    shared = posixpath.commonprefix([wanted, offered])
    if len(shared) <= _LONGEST_SHARED_START:
        return wanted, offered
    depth = start = end = 0
    for at, character in enumerate(shared):
        depth += (character in "(<") - (character in ")>")
        if depth == 1 and character == "(":
            start = end = at + 1
        elif depth == 1 and character == "," and start:
            end = at
    if start == end:
        return wanted, offered
    return f"{shared[:start]}...{wanted[end:]}", f"{shared[:start]}...{offered[end:]}"


def _remedy(audit: Audit, fault: _Unbound, mismatch: Mismatch | None, abseil: str | None) -> str:
    path = fault.linked.path
    owner = cures.installed_owner(audit, path)
    steps = [step for cause in fault.causes if (step := _step(audit, cause, fault, abseil))]
    if mismatch:
        further = [] if owner else [step for step in steps if step not in mismatch.remedy]
        return " ".join([*further, mismatch.remedy])
    if owner and audit.framework.owns_part(owner.name):
        if not owner.is_conda:
            return cures.reinstall(audit, owner)
        # conda's build takes Abseil and others from packages of their own, which may have moved on.
        command = cures.installer(audit, owner).install(cures.exact(owner))
        return f"Restore the versions of its dependencies that {owner.label} requires: `{command}`."
    pairing = Pairing.of(audit, fault.linked) if _concerns_framework(audit, fault) else None
    if fault.causes not in ((Cause.CUDA_STUB,), (Cause.UNDERLINKED,), (Cause.WRONG_LIBRARY,)):
        steps.append(_general_step(audit, fault, pairing))
    remedy = cures.rebuild(audit, path, " ".join(steps))
    if flavour := pairing and pairing.flavour_cure(fault.causes):
        return f"{flavour} {remedy}" if owner else f"{remedy} {flavour}"
    return remedy


def _general_step(audit: Audit, fault: _Unbound, pairing: Pairing | None) -> str:
    is_absent = fault.causes == (Cause.ABSENT,)
    if pairing and is_absent:
        return (
            f"Call only what {pairing.installation.label} exports, or use a "
            f"{audit.framework.title} that has these symbols (`tfpkg compat` finds one)."
        )
    if is_absent and (expected := next(iter(fault.cases)).expected_in):
        return f"Use the {expected} that it was linked with, or rebuild it against this one."
    if is_absent:
        flag = audit.platform.advice.refuse_undefined
        return f"Compile in or link the code that defines it; {flag} makes the linker check."
    library = pairing.installation.label if pairing else "the library that it is installed with"
    return f"Rebuild with the headers of {library}."


def _step(audit: Audit, cause: Cause, fault: _Unbound, abseil: str | None) -> str | None:
    """What to change in the build, for a cause that has a flag or a library to it."""
    symbol, diagnosis = next(iter(fault.cases.items()))
    if cause is Cause.CUDA_STUB:
        return "Link cudart: add -lcudart_static, or -lcudart and depend on it."
    if cause in (Cause.UNDERLINKED, Cause.WRONG_LIBRARY):
        argument = audit.platform.advice.link_file.format
        return f"Link with {some(argument(case.library) for case in fault.cases.values())}."
    if cause is Cause.STRING_ABI and fault.linked.binary.macho:
        return "Compile with clang and libc++, not with gcc's own standard library."
    if cause is Cause.STRING_ABI:
        value = string_abi(diagnosis.offered or "") or 0
        step = f"Compile with -D_GLIBCXX_USE_CXX11_ABI={value}"
        if value and _is_from_old_devtoolset(fault.linked.binary):
            return (
                f"{step} in a newer image, such as manylinux_2_28: this was built by a devtoolset "
                "of CentOS 6 or 7, which ignores that flag."
            )
        return f"{step}."
    # Only Abseil's string_view follows the language standard that is compiled for.
    if cause is Cause.STRING_VIEW and "4absl" in f"{symbol.name}{diagnosis.offered}":
        standard = "basic_string_view" in (diagnosis.offered or "")
        return f"Compile with -std=c++{17 if standard else 14}."
    if cause is Cause.ABSEIL_VERSION:
        offered = abseil_release(diagnosis.offered) if diagnosis.offered else abseil
        wanted = abseil_release(symbol.name)
        return f"Use Abseil {offered or 'with no LTS namespace'}, not {wanted or 'one with none'}."
    return None


def _is_from_old_devtoolset(binary: Binary) -> bool:
    """Such a toolset is a new Red Hat gcc that links the start files of the system's gcc 4."""
    majors = [int(match[1]) for line in binary.compilers if (match := _RED_HAT_GCC.match(line))]
    return bool(majors) and min(majors) < 5 <= max(majors)


def _defining(symbol: str, libraries: dict[str, Dynamic]) -> str | None:
    return next((name for name, library in libraries.items() if library.defines(symbol)), None)


CHECK = Check(rules=(SYMBOL_UNDEFINED,), run=check, judges_links=True)
