"""Installed Python packages that the framework, JAX or their plug-ins can't work with."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfpkg.auditing import cures
from tfpkg.auditing.base import Audit, Check
from tfpkg.auditing.environment.imported import Project, Projects, modules_imported_by
from tfpkg.auditing.environment.undeclared_limits import (
    UndeclaredLimit,
    is_jax_plugin,
    is_paired_by_jax,
    release_of,
    undeclared_limits,
)
from tfpkg.core.findings import Finding, Rank, Remark, Result, Rule, Severity
from tfpkg.core.text import some
from tfpkg.ecosystems.installers import installer_of
from tfpkg.ecosystems.known import admits
from tfpkg.model.members import is_outside
from tfpkg.model.package import Dependency, EcosystemName
from tfpkg.xla.builds import JAX_PACKAGE

REQUIREMENT_UNMET = Rule(
    "requirement-unmet",
    Severity.ERROR,
    "an installed package is outside what the framework or its plug-in can work with",
    remedy="Install a version that fits, with the command in the finding.",
    explanation="A later install can replace a package that a framework or JAX needs, and the "
    "import then fails in Python although every library links. Each installed version is held "
    "against the declared requirements, and against limits that only the files show: generated "
    "protobuf code, NumPy's ABI, and the release of a JAX plug-in. Only an installed environment "
    "is checked.",
    rank=Rank.ROOT_CAUSE,
)
_MODULES = {"protobuf": "google.protobuf", "grpcio": "grpc", "google-pasta": "pasta"}
"""The modules of TensorFlow's requirements that aren't named after their packages."""
_NEWEST_MINOR = 99


def check(audit: Audit) -> Iterator[Result]:
    if not audit.package.installed:
        return
    projects = Projects(audit.package, audit.conditions.variables.get("PYTHONPATH", ""))
    for project in projects:
        if _is_core(audit, project):
            yield from _check_project(audit, projects, project, _declared(project))
        elif any(path in audit.package.files for path in project.distribution.files):
            # An add-on's fault doesn't stop the framework, and may lie in a part that isn't used.
            for result in _check_project(audit, projects, project, {}):
                if isinstance(result, Finding):
                    yield replace(result, severity=Severity.WARNING)
    yield from _jax_plugins(audit, projects)


def _is_core(audit: Audit, project: Project) -> bool:
    """Whether it is the framework, JAX, or a plug-in that one of them loads on its own."""
    names = (project.name, project.distribution.metadata.name)
    folders = [f"{project.site}/{folder}/" for folder in audit.framework.plugin_folders]
    return (
        any(name in ("jax", JAX_PACKAGE) or audit.framework.owns_part(name) for name in names)
        or any(path.startswith(tuple(folders)) for path in project.distribution.files)
        or is_jax_plugin(project)
    )


def _has_core(audit: Audit) -> bool:
    projects = Projects(audit.package) if audit.package.installed else ()
    return any(_is_core(audit, project) for project in projects)


def _declared(project: Project) -> dict[str, list[Dependency]]:
    """The requirements by name. conda's `constrains` count, but extras don't."""
    declared = defaultdict(list)
    for dependency in project.distribution.metadata.depends:
        if not dependency.extra and not dependency.name.startswith("__"):
            declared[dependency.name].append(dependency)
    return declared


def _check_project(
    audit: Audit, projects: Projects, project: Project, declared: dict[str, list[Dependency]]
) -> Iterator[Result]:
    metadata = project.distribution.metadata
    limits = {limit.name: limit for limit in undeclared_limits(audit, project)}
    missing = []
    for name in dict.fromkeys([*declared, *limits]):
        wanted, limit = declared.get(name, []), limits.get(name)
        installed = projects.find(name, conda=metadata.is_conda)
        if installed is None:
            missing += [each for each in wanted if not each.optional]
            continue
        if all(audit.framework.owns_part(each.name) for each in (project, installed)):
            continue  # Parts of two releases are framework-duplicate's to report.
        refusing = [
            each
            for each in wanted
            if not admits(metadata.ecosystem, each.constraint, installed.version)
        ]
        is_beyond = limit and not admits(EcosystemName.PIP, limit.constraint, installed.version)
        if refusing or is_beyond:
            constraints = _constraints(metadata.ecosystem, wanted, limit)
            remedy = _remedy(audit, projects, installed, constraints)
            if limit and is_beyond:
                yield _beyond_limit(project, installed, limit, refusing, remedy)
            else:
                yield _refused(project, installed, refusing, remedy)
    yield from _missing(audit, project, missing) if missing else ()


def _constraints(
    ecosystem: EcosystemName, wanted: Sequence[Dependency], limit: UndeclaredLimit | None
) -> list[str]:
    """The declared constraints, and the undeclared one unless they already keep within it."""
    declared = [each.constraint for each in wanted]
    if limit and all(admits(ecosystem, c, limit.constraint.lstrip("<>=")) for c in declared):
        return [*declared, limit.constraint]
    return declared


def _beyond_limit(
    project: Project,
    installed: Project,
    limit: UndeclaredLimit,
    refusing: Sequence[Dependency],
    remedy: str,
) -> Finding:
    label = project.distribution.metadata.label
    return REQUIREMENT_UNMET.at(
        _record_of(project),
        f"{label} {limit.reason}, but {_describe(installed, project)}",
        causes=[limit.cause],
        subjects=[installed.name],
        details=[f"seen in {limit.path}", *(f"it requires `{each.text}`" for each in refusing)],
        remedy=remedy,
    )


def _refused(
    project: Project, installed: Project, refusing: Sequence[Dependency], remedy: str
) -> Finding:
    metadata = project.distribution.metadata
    may_work = all(_is_later_minor(metadata.ecosystem, d.constraint, installed) for d in refusing)
    return REQUIREMENT_UNMET.at(
        _record_of(project),
        f"{metadata.label} requires `{refusing[0].text}`, but {_describe(installed, project)}",
        causes=["declared"],
        subjects=[installed.name],
        details=["a later release of the same major version often works"] if may_work else [],
        severity=Severity.WARNING if may_work else None,
        remedy=remedy,
    )


def _is_later_minor(ecosystem: EcosystemName, constraint: str, installed: Project) -> bool:
    """Whether only an upper bound refuses the version, and admits others of its major version.

    An exact pin, or a release that is excluded by name, is taken at its word.
    """
    numbers = _number(release_of(installed.version))
    named = re.findall(r"\d[\d.]*\d|\d", constraint)
    major, minor, *_ = (*numbers, 0, 0)
    earlier = [
        f"{major}.{n}.{patch}" for n in range(min(minor, _NEWEST_MINOR)) for patch in (0, 99)
    ]
    earlier += [v for v in named if v.startswith(f"{major}.") and _number(v) < numbers]
    exclusions = ",".join(re.findall(r"!=[^,|]+", constraint))
    return (
        installed.name not in ("jax", JAX_PACKAGE)
        and not is_jax_plugin(installed)
        and admits(ecosystem, exclusions, installed.version)
        and any(admits(ecosystem, constraint, version) for version in earlier)
    )


def _number(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", version)))


def _missing(audit: Audit, project: Project, missing: Sequence[Dependency]) -> Iterator[Result]:
    """People leave out requirements on purpose, so only one that the import needs is a fault."""
    prefix, metadata = audit.prefix, project.distribution.metadata
    module = audit.framework.module if audit.framework.owns_package(project.name) else project.name
    package = prefix.place(audit.package, f"{project.site}/{module}")
    imported = modules_imported_by(prefix, package) if project.site else set()
    fatal = [d for d in missing if _module_of(d) in imported and not _exists(audit, _module_of(d))]
    if fatal:
        installer = installer_of(audit.package, metadata.name)
        command = installer.install(*(_spec(d.name, [d.constraint]) for d in fatal))
        yield REQUIREMENT_UNMET.at(
            _record_of(project),
            f"`import {module}` fails for want of {some(each.name for each in fatal)}, which "
            f"{metadata.label} requires",
            causes=["not-installed"],
            subjects=dict.fromkeys(each.name for each in fatal),
            remedy=f"Run `{command}`.",
        )
    if others := [each.name for each in missing if each not in fatal]:
        yield Remark(f"{metadata.label} requires {some(others)}, which no installer has recorded")


def _module_of(dependency: Dependency) -> str:
    name = dependency.name.removesuffix("-py").removeprefix("python-")
    return _MODULES.get(name, name.replace("-", "_"))


def _exists(audit: Audit, module: str) -> bool:
    """Whether Python finds the module, although no installer recorded it."""
    prefix, path = audit.prefix, module.replace(".", "/")
    folders = [prefix.place(audit.package, site) for site in audit.package.site_folders]
    folders += audit.conditions.variables.get("PYTHONPATH", "").split(os.pathsep)
    return any(prefix.resolve(f"{f}/{path}{end}") for f in folders if f for end in ("", ".py"))


def _jax_plugins(audit: Audit, projects: Projects) -> Iterator[Finding]:
    jaxlib, jax = projects.find(JAX_PACKAGE), projects.find("jax")
    if jaxlib is None:
        return
    release = release_of(jaxlib.version)
    plugins = [
        plugin
        for plugin in filter(is_jax_plugin, projects)
        if release_of(plugin.version) != release and not is_paired_by_jax(projects, plugin, jaxlib)
    ]
    if not plugins:
        return
    wanted = [_spec(plugin.distribution.metadata.name, [f"=={release}"]) for plugin in plugins]
    # If JAX refuses this jaxlib and would take the plug-ins' release, then jaxlib must move.
    theirs, *others = {release_of(plugin.version) for plugin in plugins}
    if jax and not others and not _admitted(jax, release) and _admitted(jax, theirs):
        wanted = [_spec(JAX_PACKAGE, [f"=={theirs}"])]
    command = installer_of(audit.package, plugins[0].distribution.metadata.name).install(*wanted)
    yield REQUIREMENT_UNMET.at(
        _record_of(plugins[0]),
        f"{some(plugin.distribution.metadata.label for plugin in plugins)} must be of the same "
        f"release as jaxlib, which is {jaxlib.version}",
        causes=["plug-in-release"],
        subjects=[plugin.name for plugin in plugins],
        details=["JAX then crashes, or goes on without the plug-in's kernels"],
        remedy=f"Run `{command}`.",
    )


def _admitted(jax: Project, jaxlib_version: str) -> bool:
    ecosystem, wanted = jax.distribution.metadata.ecosystem, _declared(jax).get(JAX_PACKAGE, [])
    return all(admits(ecosystem, each.constraint, jaxlib_version) for each in wanted)


def _describe(installed: Project, user: Project) -> str:
    metadata = installed.distribution.metadata
    if is_outside(installed.site) and installed.site != user.site:
        return f"{metadata.label} is imported from outside the environment"
    if user.distribution.metadata.is_conda and not metadata.is_conda:
        return f"pip has installed {metadata.label}"
    return f"{metadata.label} is installed"


def _remedy(
    audit: Audit, projects: Projects, installed: Project, constraints: Sequence[str]
) -> str:
    name = installed.distribution.metadata.name
    folder = audit.prefix.place(audit.package, installed.site)
    if installed.site in projects.added_sites:  # No install command would replace that copy.
        return f"Take {folder} out of PYTHONPATH, or put `{_spec(name, constraints)}` there."
    # The installer of the copy in use must replace it. Another would only add a second record.
    installer = cures.installer(audit, installed.distribution.metadata)
    hidden = projects.hidden_by(installed)
    if hidden and admits(EcosystemName.PIP, _spec("", constraints), hidden.version):
        return (
            f"The copy in {folder} hides the environment's own {name} {hidden.version}. Set "
            f"PYTHONNOUSERSITE=1, or run `{installer.remove(name)}`."
        )
    return f"Run `{installer.install(_spec(name, constraints))}`."


def _spec(name: str, constraints: Sequence[str]) -> str:
    """A requirement that both pip and conda read. Of conda's alternatives, the last is taken."""
    parts = (part for each in constraints for part in each.rpartition("|")[2].split(",") if part)
    return name + ",".join(dict.fromkeys(f"=={p}" if p[0].isdigit() else p for p in parts))


def _record_of(project: Project) -> str:
    """A file for the finding. One that the package lists lets the report name its owner."""
    listed = (path for path in project.distribution.files if path.endswith(".dist-info/METADATA"))
    return min(listed, key=len, default=project.distribution.record)


CHECK = Check(rules=(REQUIREMENT_UNMET,), run=check, material={REQUIREMENT_UNMET: _has_core})
