"""Links a package together with its companion packages, and applies every rule."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tfpkg.auditing.base import Audit, Check, Conditions, LinkedBinary, Registry
from tfpkg.auditing.optional import OptionalParts
from tfpkg.auditing.runtimes import Runtimes
from tfpkg.core.cache import Cache
from tfpkg.core.findings import BinaryReport, Finding, Rank, Result, Severity, Skip, TargetReport
from tfpkg.core.log import get_logger
from tfpkg.cxx.framework_mismatch import describe_framework
from tfpkg.ecosystems.prefix import Prefix, prefixes_for
from tfpkg.model.binary import Role, is_named_as_library
from tfpkg.model.link import Link
from tfpkg.model.package import Package
from tfpkg.reading.read import read_library

log = get_logger(__name__)


def judge(audit: Audit, given: str) -> TargetReport:
    """Applies every check. `given` is the target as the user named it."""
    report = TargetReport(
        path=given,
        name=audit.package.metadata.name,
        version=audit.package.metadata.version,
        against=tuple(other.label for other in audit.against if other.source),
        binaries=tuple(_verdicts(audit)),
        framework=" and ".join(dict.fromkeys(filter(None, map(describe_framework, audit.parts)))),
    )
    checks = [check for check in audit.registry.checks if check.run]
    checks.sort(key=lambda check: not check.runs_first)
    report = with_results(report, audit, run_checks(audit, checks), rule_names(checks))
    report = _with_loading_stopped(report, audit)
    if report.checked or report.findings or report.skipped:
        return report
    # As a skip, this shows in every format, and fails --strict.
    return with_results(report, audit, [checks[0].rules[0].skip(_why_nothing(audit))])


def link_package(
    registry: Registry,
    package: Package,
    against: Sequence[Package] = (),
    conditions: Conditions | None = None,
    *,
    cache: Cache | None = None,
) -> Audit:
    """Lays out the package and its companions in a prefix, and links each of its binaries.

    `cache` keeps the libraries that have to be read from an installed environment.
    """
    conditions, request = conditions or Conditions(), registry.scan_request()
    package = _for_systems_of(against, package)
    prefixes = prefixes_for([package, *against], lambda path: read_library(path, request, cache))
    runtimes = {prefix: Runtimes(registry, prefix, conditions) for prefix in prefixes}
    leading = runtimes[prefixes[0]].leading
    log.debug(
        "linking %s beside %s; the %s there is %s",
        *(package.label, [other.label for other in against]),
        *(leading.framework.title, leading.installation.label if leading.installation else "none"),
    )
    audit = Audit(
        package=package,
        against=tuple(against),
        prefix=leading.prefix,
        registry=registry,
        platform=leading.platform,
        framework=leading.framework,
        installation=leading.installation,
        binaries=_link_binaries(runtimes),
        conditions=conditions,
        linker=leading.linker,
        absent=leading.linker.unprovided,
    )
    # Whether a part is optional shows beside all the package's binaries, not only its framework's.
    judges = [(p, OptionalParts(replace(p, binaries=audit.binaries))) for p in audit.parts]
    judged = [optional.judge(linked) for part, optional in judges for linked in part.binaries]
    return replace(audit, binaries=_with_helpers_as_used(sorted(judged, key=lambda b: b.path)))


def run_checks(audit: Audit, checks: Iterable[Check]) -> list[Result]:
    results: list[Result] = []
    for check in checks:
        scopes = check.scopes(audit)
        found = [result for scope in scopes for result in check.run(scope)] if check.run else []
        tally = Counter(type(result).__name__.lower() for result in found)
        log.debug("checked %s: %s", ", ".join(rule.name for rule in check.rules), dict(tally))
        results += dict.fromkeys(found) if len(scopes) > 1 else found
    return results


def rule_names(checks: Iterable[Check]) -> frozenset[str]:
    return frozenset(rule.name for check in checks for rule in check.rules)


def with_results(
    report: TargetReport, audit: Audit, results: Iterable[Result], applied: Iterable[str] = ()
) -> TargetReport:
    """Adds results to a report.

    An `applied` rule counts as checked if it had something to judge, and wasn't skipped.
    """
    findings, skipped, remarks = [*report.findings], [*report.skipped], [*report.remarks]
    for result in results:
        if isinstance(result, Finding):
            findings.append(replace(result, owner=_owner(audit.package, result.path)))
        elif isinstance(result, Skip):
            skipped.append(result)
        else:
            remarks.append(result.text)
    complete = {*report.checked, *report.not_applicable, *applied} - {s.rule for s in skipped}
    checked = complete & {*report.checked, *(finding.rule for finding in findings)}
    checked |= {name for name in complete - checked if audit.registry.has_material(name, audit)}
    severities, rules = list(Severity), list(audit.registry.rules)
    findings.sort(key=lambda f: (severities.index(f.severity), rules.index(f.rule), f.path))
    return replace(
        report,
        findings=tuple(findings),
        skipped=tuple(dict.fromkeys(skipped)),
        checked=tuple(name for name in rules if name in checked),
        not_applicable=tuple(name for name in rules if name in complete - checked),
        remarks=tuple(dict.fromkeys(remarks)),
    )


def without_rules(report: TargetReport, names: Collection[str]) -> TargetReport:
    """The report as if these rules had never been applied."""
    return replace(
        report,
        findings=tuple(f for f in report.findings if f.rule not in names),
        suppressed=tuple(f for f in report.suppressed if f.rule not in names),
        skipped=tuple(skip for skip in report.skipped if skip.rule not in names),
        checked=tuple(name for name in report.checked if name not in names),
        not_applicable=tuple(name for name in report.not_applicable if name not in names),
    )


def _for_systems_of(against: Sequence[Package], package: Package) -> Package:
    """A package for several systems is judged for the one that its companions are for."""
    systems = [{b.platform for b in each.binaries.values()} for each in (package, *against)]
    shared = systems[0].intersection(*filter(None, systems))
    # Each of a jar's platforms is laid out beside its own companions.
    return package.only_for(shared) if shared and not package.is_jar else package


def _with_loading_stopped(report: TargetReport, audit: Audit) -> TargetReport:
    errors = (finding for finding in report.findings if finding.severity is Severity.ERROR)
    certain = (error for error in errors if error.rank is not Rank.DECLARATION)
    stopped = {error.path for error in certain if audit.registry.rules[error.rule].stops_loading}
    files = {each.link.libraries[0].location for each in audit.binaries if each.path in stopped}
    verdicts: dict[str, bool | None] = {}
    for linked in audit.binaries if files else ():
        if any(library.location in files for library in linked.link.libraries):
            # Some of these faults spare a program, which needs no dlopen and no Python.
            is_doubtful = linked.binary.is_executable and linked.link.loads is not False
            verdicts[linked.path] = None if is_doubtful else False
    verdicts |= dict.fromkeys(stopped, False)
    binaries = (replace(b, loads=verdicts.get(b.path, b.loads)) for b in report.binaries)
    return replace(report, binaries=tuple(binaries))


def _why_nothing(audit: Audit) -> str:
    if audit.package.installed:
        titles = " or ".join(framework.title for framework in audit.registry.frameworks)
        return f"nothing was judged, since no installed package involves {titles}"
    return "nothing was judged, since the folder holds no package, environment or binary"


def _verdicts(audit: Audit) -> Iterator[BinaryReport]:
    package = audit.package
    reports = {
        path: BinaryReport(path=path, role="foreign", loads=None) for path in package.foreign
    }
    for path in filter(is_named_as_library, package.broken):
        reports[path] = BinaryReport(path=path, role="damaged", loads=False)
    for linked in audit.binaries:
        reports[linked.path] = BinaryReport(
            path=linked.path,
            role=str(linked.role),
            loads=linked.link.loads,
            optional=linked.unchecked.kind if linked.unchecked else None,
            frameworks=tuple(each.title for each in linked.frameworks),
        )
    return (replace(reports[path], owner=_owner(package, path)) for path in sorted(reports))


def _link_binaries(runtimes: Mapping[Prefix, Runtimes]) -> tuple[LinkedBinary, ...]:
    linked = [
        each.link(path, binary)
        for prefix, each in runtimes.items()
        for path, binary in sorted(prefix.own_binaries.items())
    ]
    for each in linked:
        verdict = each.path, each.role, each.link.loads
        log.debug("%s has the role %s; predicted to load: %s", *verdict)
    return _with_helpers_as_used(linked)


def _with_helpers_as_used(linked: Sequence[LinkedBinary]) -> tuple[LinkedBinary, ...]:
    users: dict[str, list[LinkedBinary]] = defaultdict(list)
    for each in linked:
        for library in each.link.libraries[1:]:
            users[library.location].append(each)
    return tuple(
        _as_used(each, users[each.link.libraries[0].location])
        if each.role is Role.LIBRARY and each.link.loads is not True
        else each
        for each in linked
    )


def _as_used(helper: LinkedBinary, users: list[LinkedBinary]) -> LinkedBinary:
    """A library as its users load it, or as it is if it fails for them too.

    A helper library may rely on the RPATH and the symbols of whatever loads it. It is optional if
    all its users are.
    """
    alone = helper.link
    own = {library.location for library in alone.libraries}
    for user in users:
        faults = [
            library.faults
            for library in user.link.libraries
            if library.location in own and library.faults
        ]
        if all(each.loads is not False for each in faults) and not user.link.missing:
            link = Link(
                location=alone.location,
                libraries=alone.libraries,
                unknown_libraries=tuple(f for each in faults for f in each.unknown_libraries),
                unknown_symbols=tuple(f for each in faults for f in each.unknown_symbols),
            )
            inherited = user.optional if all(each.optional for each in users) else None
            return replace(helper, link=link, optional=helper.optional or inherited)
    return helper


def _owner(package: Package, path: str) -> str | None:
    """The installed package that owns a file. If several list the file, it is the last."""
    owners = package.owners(path)
    return owners[-1].metadata.name if owners else None
