"""The page and the patches that a sweep writes from its results."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tfpkg.registry import REGISTRY
from tfpkg.report.html import GridCell, GridRow, write_grid
from tfpkg.report.repodata_patch import render_instructions, render_yaml
from tfpkg.sources.catalog import Catalog
from tfpkg.sources.conda.patches import NoPatch, RepodataPatch, Trial, narrowest_patch
from tfpkg.sources.conda.record import Record
from tfpkg.sources.listing import PackageRef, natural_order
from tfpkg.sweeping.results import FAILS, OK, Ledger, PairResult, replacing

PAGE, PATCH_YAML, INSTRUCTIONS = "index.html", "patch.yaml", "patch_instructions.json"


def write_patches(
    folder: Path, catalog: Catalog, packages: Sequence[PackageRef], ledger: Ledger
) -> tuple[tuple[str, ...], dict[str, str]]:
    """Returns the packages that got a patch, and why each other failing conda package got none.

    The patches of an earlier run are removed, since they describe other results.
    """
    patches: dict[str, list[tuple[Record, RepodataPatch]]] = defaultdict(list)
    unpatched = {}
    for ref in packages:
        if ref.record is None:
            continue
        match _patch(catalog, ref, ledger.of_package(ref.file_name, ref.subdir)):
            case RepodataPatch() as patch:
                patches[ref.subdir].append((ref.record, patch))
                if patch.unmended:
                    unpatched[ref.file_name] = patch.unmended
            case NoPatch(reason):
                unpatched[ref.file_name] = reason
    # A record's subdir is the channel's word, so it must not choose where files are written.
    for subdir in (catalog.system.subdir, "noarch"):
        if patches[subdir]:
            with replacing(folder / subdir / INSTRUCTIONS) as stream:
                stream.write(render_instructions(patches[subdir]))
        else:
            (folder / subdir / INSTRUCTIONS).unlink(missing_ok=True)
    every = [pair for pairs in patches.values() for pair in pairs]
    if every:
        with replacing(folder / PATCH_YAML) as stream:
            for number, (_, patch) in enumerate(every):
                stream.write("---\n" * bool(number) + render_yaml(patch))
    else:
        (folder / PATCH_YAML).unlink(missing_ok=True)
    return tuple(record.file_name for record, _ in every), unpatched


def write_page(
    folder: Path,
    title: str,
    packages: Sequence[PackageRef],
    ledger: Ledger,
    unpatched: Mapping[str, str],
) -> None:
    def rows() -> Iterator[GridRow]:
        for ref in sorted(packages, key=lambda ref: natural_order(ref.file_name)):
            if results := ledger.of_package(ref.file_name, ref.subdir):
                yield GridRow(ref.file_name, {name: _cell(r) for name, r in results.items()})

    notes = (f"No patch for {name}: {why}." for name, why in unpatched.items())
    with replacing(folder / PAGE) as stream:
        write_grid(stream, title, sorted(ledger.frameworks(), key=_by_version), rows(), notes=notes)


def _patch(
    catalog: Catalog, ref: PackageRef, results: dict[str | None, PairResult]
) -> RepodataPatch | NoPatch | None:
    if not any(result.verdict == FAILS for result in results.values()):
        return None
    trials = [
        Trial(build.members, {OK: True, FAILS: False}.get(result.verdict), result.causes)
        for build in catalog.admitted_builds(ref)
        if (result := results.get(build.holder.file_name))
    ]
    return narrowest_patch(REGISTRY, ref.metadata, trials, _built(ref))


def _built(ref: PackageRef) -> int:
    """A time, in milliseconds, that is the same in each run and no earlier than its record's."""
    if ref.record and ref.record.timestamp:
        return ref.record.timestamp
    return ref.path.stat().st_mtime_ns // 1_000_000 if ref.path and ref.path.exists() else 0


def _cell(result: PairResult) -> GridCell:
    same = f"It was judged on {result.same_as}, which has the same exports." * bool(result.same_as)
    message = f"{same} {result.message}".strip()
    return GridCell(result.verdict, result.causes, message, result.remedy)


def _by_version(file_name: str) -> tuple[list[tuple[int, str]], str]:
    return natural_order(re.sub(r"^.*?-(?=\d)", "", file_name)), file_name
