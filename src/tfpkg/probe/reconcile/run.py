"""--load: tries the target in the real framework, and lets the results overrule the prediction."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfpkg.auditing.base import Audit, LinkedBinary
from tfpkg.auditing.run import rule_names, run_checks, with_results, without_rules
from tfpkg.core.concurrency import Progress, silent
from tfpkg.core.errors import UsageError
from tfpkg.core.findings import BinaryReport, Finding, Remark, Result, Skip, TargetReport
from tfpkg.core.record import plain_record
from tfpkg.core.text import count, some
from tfpkg.model.binary import Role
from tfpkg.model.gpu import DRIVER_LIBRARIES
from tfpkg.model.link import Link
from tfpkg.probe.interpreter import JAX, Interpreter, describe_python
from tfpkg.probe.jobs import can_import, load_candidates
from tfpkg.probe.model import Candidate, LoadResults, Observation
from tfpkg.probe.reconcile import findings
from tfpkg.probe.reconcile.candidates import choose, must_register
from tfpkg.probe.reconcile.findings import LOAD_FAILED, OP_DUPLICATE
from tfpkg.probe.reconcile.gpu import with_self_checks
from tfpkg.probe.reconcile.obstacles import absence, not_loaded, platform_obstacle
from tfpkg.xla.builds import JAX_PACKAGE

LOAD_RULES = rule_names([findings.CHECK])
TIMEOUT = 60.0
"""The time limit for one library, in seconds. Released libraries take less than a second."""


@plain_record
class _Plan:
    """What is to be loaded into one framework."""

    part: Audit
    interpreter: Interpreter
    candidates: list[Candidate]
    skips: list[Skip]

    @classmethod
    def of(cls, part: Audit, interpreter: Interpreter) -> _Plan:
        chosen = list(choose(part, interpreter))
        candidates = [each for each in chosen if isinstance(each, Candidate)]
        return cls(part, interpreter, candidates, [e for e in chosen if isinstance(e, Skip)])

    @property
    def is_empty(self) -> bool:
        """In an environment, even the framework's import alone is worth trying."""
        return not self.candidates and not self.part.package.installed


def reconcile(
    audit: Audit,
    report: TargetReport,
    python: Path,
    *,
    timeout: float = TIMEOUT,
    progress: Progress = silent,
) -> TargetReport:
    """Loads the target, and returns the static `report` corrected by what happened.

    Raises a TfpkgError if `python` can import none of the frameworks that the target needs.
    """
    obstacles = [(part, platform_obstacle(part.platform)) for part in audit.parts]
    parts = [part for part, obstacle in obstacles if obstacle is None]
    results: list[Result] = [skip for _, why in obstacles if why for skip in not_loaded(why)]
    wanted = [_Plan.of(part, describe_python(python, part.framework)) for part in parts]
    plans = [plan for plan in wanted if _can_import(audit, plan.interpreter)]
    jax = _jax(audit, python, is_needed=not plans)
    if jax and not plans and parts:
        plans, jax = [_Plan.of(parts[0], jax)], None
    absent = [plan for plan in wanted if not any(plan.part is each.part for each in plans)]
    if not plans and (needed := [plan for plan in absent if not plan.is_empty]):
        titles = " or ".join(plan.part.framework.title for plan in needed)
        raise UsageError(
            f"{needed[0].interpreter.executable} has no {titles} to load into; "
            "name a Python that has one with --python, or use --resolve"
        )
    for plan in absent:
        results += not_loaded(absence(plan.part, len(plan.candidates))) if plan.candidates else ()
    results += (skip for plan in (*plans, *absent) for skip in plan.skips)
    if not results and all(plan.is_empty for plan in plans):
        results.append(Remark("--load found no op library, plug-in or extension module to load"))
    report = with_results(without_rules(report, LOAD_RULES), audit, results)
    known, imported = audit, []
    for plan in (each for each in plans if not each.is_empty):
        seen = load_candidates(
            *(audit.package, audit.against, plan.candidates, plan.interpreter),
            timeout=timeout,
            progress=progress,
        )
        if seen.broken:
            report = _with_broken(plan, report, seen.broken)
        else:
            known, report = _with_seen(known, plan, report, seen, timeout)
            imported.append(plan.interpreter)
    if audit.package.installed and imported:
        report = with_self_checks(audit, report, imported, [jax] if jax else [], timeout, progress)
    return replace(report, skipped=tuple(map(without_advice_to_load, report.skipped)))


def _can_import(audit: Audit, interpreter: Interpreter) -> bool:
    return can_import(interpreter, [audit.package, *audit.against])


def _jax(audit: Audit, python: Path, *, is_needed: bool) -> Interpreter | None:
    """The Python with JAX, if an environment has that, or if it can stand in for a framework."""
    has_ops = any(linked.role in (Role.OP_LIBRARY, Role.PLUGIN) for linked in audit.binaries)
    # Some frameworks require jax without jaxlib, and never import it.
    is_installed = audit.package.installed and audit.prefix.provides(JAX_PACKAGE)
    if not is_installed and (not is_needed or (has_ops and not audit.package.installed)):
        return None
    jax = describe_python(python, JAX)
    return jax if _can_import(audit, jax) else None


def without_advice_to_load(skip: Skip) -> Skip:
    """The static rules don't know that --load was passed, and may suggest it."""
    if skip.rule in LOAD_RULES:
        return skip
    clauses = [each for each in skip.reason.split("; ") if "--load" not in each]
    return replace(skip, reason="; ".join(clauses)) if clauses else skip


def _with_seen(
    audit: Audit, plan: _Plan, report: TargetReport, seen: LoadResults, timeout: float
) -> tuple[Audit, TargetReport]:
    """Corrects the whole audit and its report by what was seen in one framework."""
    seen, excuses = _excuse(seen, plan.part)
    real = corrected(audit, seen)
    if real.binaries != audit.binaries:
        report = _overrule(report, real)
    libraries = {each.path for each in plan.candidates if each.is_library}
    binaries = tuple(_observed(each, seen, each.path in libraries) for each in report.binaries)
    results: list[Result] = [
        *_observed_findings(plan.part, seen, report.findings, timeout),
        *_remarks(seen, libraries, report.binaries, binaries),
        *excuses,
    ]
    return real, with_results(replace(report, binaries=binaries), audit, results, LOAD_RULES)


def corrected(audit: Audit, results: LoadResults) -> Audit:
    binaries = (replace(each, link=_real_link(each, results)) for each in audit.binaries)
    return replace(audit, binaries=tuple(binaries))


def _with_broken(plan: _Plan, report: TargetReport, broken: Observation) -> TargetReport:
    framework = plan.interpreter.framework
    finding = findings.broken_framework(plan.part, framework, broken, report.findings)
    skips = not_loaded(f"nothing can be loaded until `import {framework.module}` works")
    results: list[Result] = [finding, *(skip for skip in skips if skip.rule != finding.rule)]
    return with_results(report, plan.part, results, LOAD_RULES)


def _excuse(seen: LoadResults, audit: Audit) -> tuple[LoadResults, list[Skip]]:
    """Turns into skips the failures that are due to this machine or environment, not the binary."""
    kept, excused = {}, dict[str, list[str]]()
    binaries = {linked.path: linked for linked in audit.binaries}
    for path, observation in seen.observations.items():
        if reason := _excuse_for(observation, binaries[path], audit):
            excused.setdefault(reason, []).append(posixpath.basename(path))
        else:
            kept[path] = observation
    skips = [LOAD_FAILED.skip(f"{some(names)}: {reason}") for reason, names in excused.items()]
    if uncounted := some(map(posixpath.basename, seen.duplicates.uncounted)):
        skips.append(OP_DUPLICATE.skip(f"the ops that {uncounted} asks for couldn't be listed"))
    return replace(seen, observations=kept), skips


def _excuse_for(observation: Observation, linked: LinkedBinary, audit: Audit) -> str | None:
    if (name := audit.platform.blamed_name(observation.error or "")) in DRIVER_LIBRARIES:
        return f"needs {name}, so only a machine with NVIDIA's driver can load it"
    unknown = [need.name for need in linked.link.unknown_libraries]
    if linked.unchecked and linked.unchecked.kind in ("test", "plug-in"):
        unknown += [symbol.name for symbol in linked.link.unknown_symbols]
    if linked.unchecked and name in unknown:
        return linked.unchecked.reason
    # The prediction counts on the package's preparations, and those never ran.
    unprepared = observation.wanted_by_users if linked.link.loads else None
    if not observation.loaded and (module := observation.missing_module or unprepared):
        own = f"/{module.partition('.')[0]}/"
        if not any(own in f"/{path}" for path in audit.package.binaries):
            who = "imports" if observation.missing_module else "its package imports"
            return f"{who} {module}; install that, or pass a --python that has it"
    return None


def _overrule(report: TargetReport, audit: Audit) -> TargetReport:
    """Judges the links again, as `audit` has them after loading."""
    checks = [check for check in audit.registry.checks if check.judges_links]
    link_rules, results = rule_names(checks), run_checks(audit, checks)
    standing = {(each.rule, each.path) for each in results if isinstance(each, Finding)}
    results += [
        Remark(f"{finding.path} does load, so its {finding.rule} finding is withdrawn")
        for finding in report.findings
        if finding.rule in link_rules and (finding.rule, finding.path) not in standing
    ]
    return with_results(without_rules(report, link_rules), audit, results, link_rules)


def _observed(binary: BinaryReport, seen: LoadResults, is_library: bool) -> BinaryReport:
    if binary.path in seen.leftovers:
        return replace(binary, loads=False, observed=True)
    observation = seen.observations.get(binary.path)
    if observation is None:
        return (
            replace(binary, loads=True, observed=True, optional=None)
            if binary.path in seen.brought_in
            else binary
        )
    binary = replace(binary, loads=observation.loaded, observed=True, optional=None)
    if is_library:
        return replace(binary, ops=observation.ops or (), kernels=observation.kernels or ())
    return binary


def _observed_findings(
    audit: Audit, seen: LoadResults, static: Sequence[Finding], timeout: float
) -> Iterator[Finding]:
    # A library whose ops were all dropped as duplicates has op-duplicate's finding.
    registrars = {linked.path for linked in audit.binaries if must_register(audit, linked)}
    registrars -= {*seen.duplicates.uncounted, *(each.path for each in seen.duplicates.found)}
    for path, observation in seen.observations.items():
        repeated = [
            *findings.repetition(audit, path, observation, seen.taken_names, seen.framework)
        ]
        yield from repeated
        others = [*repeated, *(finding for finding in static if finding.path == path)]
        if observation.error:
            yield from findings.failure(audit, path, observation.error, others, seen.framework)
        elif path in registrars and observation.registered_nothing:
            yield findings.no_ops(audit, path, others, seen.framework)
        known = [*repeated, *static]
        yield from findings.crashes(audit, path, observation, known, timeout, seen.framework)
    for duplicate in seen.duplicates.found:
        yield findings.duplicate(audit, duplicate, seen.framework)


def _remarks(
    seen: LoadResults,
    libraries: set[str],
    predicted: Sequence[BinaryReport],
    observed: Sequence[BinaryReport],
) -> Iterator[Remark]:
    yield Remark(_summary(seen, [each for each in observed if each.path in libraries]))
    for before, after in zip(predicted, observed, strict=True):
        if before.loads not in (None, after.loads) and after.path not in seen.leftovers:
            change = "to load, but doesn't" if before.loads else "to fail, but loads"
            yield Remark(f"{after.path} was predicted {change}: the observation wins")
    for pair in seen.duplicates.alternatives:
        names = " and ".join(map(posixpath.basename, pair))
        yield Remark(f"{names} are builds of the same ops, so a process can load only one of them")
    if seen.leftovers:
        names = some(map(posixpath.basename, seen.leftovers))
        yield Remark(f"{names} can't be loaded, but nothing tries to, so that is harmless")
    for path, observation in seen.observations.items():
        if observation.printed and observation.loaded and not observation.crashes:
            yield Remark(f"{path} printed {count(observation.printed, 'byte')} under --load")


def _summary(seen: LoadResults, libraries: Sequence[BinaryReport]) -> str:
    tried = [library for library in libraries if library.observed]
    modules = seen.observations.keys() - {library.path for library in tried}
    parts = []
    if tried:
        ops = count(len({op for library in tried for op in library.ops or ()}), "op")
        kernels = count(len({k for library in tried for k in library.kernels or ()}), "kernel")
        loading = sum(bool(library.loads) for library in tried)
        parts.append(
            f"{loading} of {count(len(tried), 'library')} loaded, with {ops} and {kernels}"
        )
    if modules:
        imported = sum(seen.observations[path].loaded for path in modules)
        parts.append(f"{imported} of {count(len(modules), 'extension module')} imported")
    return f"in {seen.framework}: {'; '.join(parts) or 'the import succeeded'}"


def _real_link(linked: LinkedBinary, results: LoadResults) -> Link:
    link, seen = linked.link, results.observations.get(linked.path)
    sound = Link(location=link.location, libraries=link.libraries)
    if seen is None:
        return sound if linked.path in results.brought_in else link
    if seen.loaded:
        return sound
    name = linked.runtime.platform.blamed_name(seen.error or "")
    if seen.error is None or name is None or name in _predicted_names(link):
        return link
    # The loader names one fault only, so the others that were predicted still stand.
    known = replace(link, unknown_libraries=(), unknown_symbols=())
    return linked.runtime.linker.with_observed_fault(known, seen.error) or link


def _predicted_names(link: Link) -> set[str]:
    return (
        {fault.name for fault in link.missing}
        | {fault.name for fault in link.undefined}
        | {fault.version for fault in link.versions}
    )
