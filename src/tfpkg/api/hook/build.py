"""The hook at the end of a build script: it repairs and audits what the script has made."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfpkg.api.fix import BeforeAndAfter
from tfpkg.api.hook.common import (
    HookOptions,
    HookResult,
    allowed_by,
    read_prefix,
    recipe_files,
    recipe_folders,
    recipe_remarks,
    start_run,
)
from tfpkg.api.hook.script import BuildScript
from tfpkg.api.hook.state import BuildState
from tfpkg.api.hook.wheels import judge_wheel, uninstalled_wheels
from tfpkg.api.run import Run
from tfpkg.auditing.allowed_missing import with_allowance
from tfpkg.auditing.base import Audit
from tfpkg.auditing.rules.wrong_prefix import WRONG_PREFIX, find_misplaced
from tfpkg.auditing.run import with_results, without_rules
from tfpkg.core.concurrency import Progress
from tfpkg.core.findings import Finding, Remark, Report, Result, TargetReport
from tfpkg.core.text import count, some
from tfpkg.ecosystems.conda.build_prefix import new_files
from tfpkg.ecosystems.conda.recipe import CONDA_BUILD_RENDERED, read_recipe
from tfpkg.model.package import Package
from tfpkg.probe.reconcile.run import LOAD_RULES
from tfpkg.reading.read import read_files
from tfpkg.repair.base import Repair
from tfpkg.repair.commit import locked, recover
from tfpkg.repair.run import drafted
from tfpkg.settings.rules import RULES
from tfpkg.xla.builds import is_cuda_root

_LEFT_TO_THE_TESTS = LOAD_RULES | {r.name for r in RULES.values() if r.needs_run_requirements}


def finish_build(state: BuildState, options: HookOptions, progress: Progress) -> HookResult:
    folders = recipe_folders(state.recipe)
    rendered = [state.work / CONDA_BUILD_RENDERED] if state.work else []
    script = BuildScript(state, read_recipe([*rendered, *recipe_files(folders)], state.variables))
    with start_run(state, options, folders, progress) as run, locked(state.prefix, progress):
        recover(state.prefix)
        unowned = new_files(state.prefix)
        paths = list(filter(script.takes, unowned))
        host = read_prefix(run, state)
        repair, audit, own = _repair_prefix(run, script, host, paths, options)
        wheels, others = uninstalled_wheels(script, paths)
        targets = [own] if paths or not wheels else []
        targets += (judge_wheel(run, script, host, wheel) for wheel in wheels)
        results = [*_placement(script, paths, bool(wheels)), *_remarks(script, repair, targets)]
        if left_out := len(unowned) - len(paths):
            files = count(left_out, "file")
            results.append(Remark(f"Left out: {files} in $PREFIX that this output doesn't pack."))
        if others:
            names = some(wheel.name for wheel in others)
            results.append(Remark(f"Not opened, since the recipe builds no such package: {names}."))
        targets[0] = with_results(targets[0], audit, results)
        report = run.report(targets)
    report = Report(tuple(without_rules(each, _LEFT_TO_THE_TESTS) for each in report.targets))
    return HookResult(phase=state.phase, repair=repair, report=report)


def _repair_prefix(
    run: Run, script: BuildScript, host: Package, paths: Sequence[str], options: HookOptions
) -> tuple[Repair, Audit, TargetReport]:
    """Repairs the package's own files. Returns the repair, and the audit of what it left."""
    state, reader = script.state, run.reader
    label, allowance = state.metadata.name or "$PREFIX", allowed_by(script.related_outputs)

    def link(own: Sequence[str]) -> Audit:
        files = read_files(
            state.prefix, own, state.metadata, reader.request, progress=reader.progress
        )
        return run.link(files, (host,), building=state.building, in_recipe=True)

    audit = link(paths)
    if not paths:
        name, version = state.metadata.name, state.metadata.version
        return Repair(), audit, TargetReport(path=label, name=name, version=version)
    # The repair knows nothing of the allowance, so a library that is there still gets an RPATH.
    with drafted(
        audit,
        xla_data_dir=options.xla_data_dir or _has_cuda_root(audit.package),
        clear_exec_stack=options.clear_exec_stack,
        proved_only=options.proved_only or run.settings.proved_only,
        progress=reader.progress,
    ) as draft:
        repaired = [*paths, *draft.repair.created]
        audits = BeforeAndAfter(
            run,
            with_allowance(audit, allowance),
            label,
            lambda _: with_allowance(link(repaired), allowance),
        )
        repair = draft.apply_in_place(audits.judge_again, undoable=False)
    audit, closing = audits.outcome(repair)
    target = with_results(closing, audit, audit.platform.verify_search_paths(audit.package))
    findings = tuple(_with_build_prefix(state, finding) for finding in target.findings)
    return repair, audit, replace(target, against=("the host prefix",), findings=findings)


def _with_build_prefix(state: BuildState, finding: Finding) -> Finding:
    """Says so if a missing library is among the build's tools, where the linker found it."""
    if finding.rule != "library-missing" or finding.causes or state.build_prefix is None:
        return finding
    name = finding.subjects[0].removeprefix("@rpath/")
    if "/" in name or not os.path.exists(state.build_prefix / "lib" / name):
        return finding
    if os.path.lexists(state.prefix / "lib" / name):
        return finding
    remedy = f"{name} is in $BUILD_PREFIX, which users don't get. Add its package to `host`."
    return replace(finding, remedy=remedy)


def _placement(script: BuildScript, paths: Sequence[str], has_wheel: bool) -> list[Result]:
    """Reports a package that went into the wrong prefix, or else a hook with nothing to check."""
    state = script.state
    found: list[Finding] = []
    if state.build_prefix and state.build_prefix.is_dir():
        found += find_misplaced(
            state.build_prefix,
            state.prefix,
            paths,
            is_ours=script.is_ours,
            is_written=script.has_written,
            is_empty=not (paths or has_wheel or script.later_scripts),
        )
    if found or paths or (has_wheel and script.has_later_outputs):
        return list(found)
    advice = script.where_the_line_belongs()
    return [WRONG_PREFIX.skip(f"the script has put no file into $PREFIX; {advice}")]


def _remarks(
    script: BuildScript, repair: Repair, targets: Sequence[TargetReport]
) -> Iterator[Remark]:
    yield from recipe_remarks(script.recipe)
    if any(target.checked for target in targets):
        yield Remark("The run requirements and the load are left to `tfpkg hook` in the tests.")
    if unpicked := [path for path in repair.created if script.is_dropped(path)]:
        yield Remark(
            f"No output takes {some(unpicked, 1)}, which the repair added. List them in the "
            "`files` of the output that has the repaired binaries."
        )


def _has_cuda_root(package: Package) -> bool:
    """Code that looks for CUDA in a build folder is likely to have XLA look for it too."""
    leaks = (leak for binary in package.binaries.values() for leak in binary.paths.paths)
    return any(is_cuda_root(leak.path.partition("/nvvm")[0]) for leak in leaks)
