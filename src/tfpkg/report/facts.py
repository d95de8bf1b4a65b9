"""The output of `tfpkg inspect`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from posixpath import basename

from tfpkg.auditing.facts import BinaryFacts, Need, PackageFacts, SliceFacts
from tfpkg.core.text import some
from tfpkg.report.escape import inert_json, printable
from tfpkg.report.json import SCHEMA

_SIGNATURES = {
    "none": "not signed",
    "ad-hoc": "signed ad hoc",
    "certificate": "signed with a certificate",
    "invalid": "invalid signature",
}


def render_json(facts: PackageFacts) -> str:
    return inert_json({"schema": SCHEMA, **asdict(facts)})


def render_text(facts: PackageFacts) -> str:
    lines = [f"{facts.name} {facts.version}".strip()]
    lines += _fields(
        form=facts.form,
        platform=", ".join(facts.platforms),
        python=facts.python,
        depends=some(facts.depends, 12),
        framework=facts.framework,
    )
    for binary in facts.binaries:
        machines = " and ".join(each.machine for each in binary.slices) or binary.machine
        lines += ["", f"{binary.path} ({binary.role}, {machines})", *_binary(binary)]
    others = [f"{path} ({kind}, not judged)" for path, kind in facts.foreign.items()]
    others += [f"{path} (damaged: {problem})" for path, problem in facts.damaged.items()]
    return "\n".join(map(printable, [*lines, *([""] if others else []), *others]))


def _binary(binary: BinaryFacts) -> Iterator[str]:
    abi = binary.string_abi
    yield from _fields(uses=binary.framework)
    for part in binary.slices:
        yield from _fields(slice=_slice(part))
    yield from _fields(
        soname=None if binary.slices else binary.soname,
        compiler=binary.compiler,
        strings=None if abi is None else f"_GLIBCXX_USE_CXX11_ABI={abi}",
        abseil=binary.abseil,
        versions=None if binary.slices else ", ".join(binary.symbol_versions),
        gpu=binary.gpu_targets,
        rpath=some(sorted(binary.rpath or (), key=len), 4),
        runpath=some(sorted(binary.runpath or (), key=len), 4),
    )
    yield from _tree(binary.needs, "  ")


def _slice(part: SliceFacts) -> str:
    facts = [
        part.install_name and f"install name {part.install_name}",
        part.minos and f"minos {part.minos}",
        part.sdk and f"SDK {part.sdk}",
        _SIGNATURES[part.signature],
    ]
    return f"{part.machine}: {', '.join(filter(None, facts))}"


def _fields(**values: str | None) -> list[str]:
    return [f"  {name:10}{value}" for name, value in values.items() if value]


def _tree(needs: Sequence[Need], indent: str) -> Iterator[str]:
    system = [need.name for need in needs if need.found == "system"]
    rows = [
        (f"{n.name}{' (weak)' * n.is_weak} => {n.found or 'not found'}", n.needs)
        for n in needs
        if n.name not in system
    ]
    rows += [(f"{', '.join(map(basename, system))} => system", ())] if system else []
    for number, (text, below) in enumerate(rows, 1):
        is_last = number == len(rows)
        yield f"{indent}{'`-' if is_last else '|-'} {text}"
        yield from _tree(below, indent + ("   " if is_last else "|  "))
