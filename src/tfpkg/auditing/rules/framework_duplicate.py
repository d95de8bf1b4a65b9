"""More than one copy of the framework: in two site folders, mixed in one, or in an op package."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Sequence

from tfpkg.auditing import cures
from tfpkg.auditing.base import Audit, Check, LinkedBinary
from tfpkg.core.findings import Finding, Rank, Result, Rule, Severity
from tfpkg.frameworks.base import package_init
from tfpkg.model.link import Loaded
from tfpkg.model.package import Distribution, EcosystemName, Metadata, Package, plain_name

FRAMEWORK_DUPLICATE = Rule(
    "framework-duplicate",
    Severity.ERROR,
    "two copies of a framework are visible, or their files are mixed",
    remedy="Uninstall every copy of the framework, then install one.",
    explanation="tensorflow and tensorflow-cpu write the same files, and a second site folder can "
    "hide the first. Either way, ops meet another release than the installer believes. An op "
    "package that carries its own copy registers its ops there, where Python never sees them.",
    rank=Rank.ROOT_CAUSE,
)
_AUDITWHEEL_HASH = re.compile(r"(-[0-9a-f]{8})+(?=\.so)")


def check(audit: Audit) -> Iterator[Result]:
    archives = [package for package in audit.prefix.packages if _installs_framework(audit, package)]
    if len(archives) > 1:
        remedy = f"Install only one of them, and give only that {audit.framework.title} to tfpkg."
        yield _overwritten(audit, "", [package.metadata for package in archives], remedy)
    for package in (audit.package, *audit.against):
        is_target = package is audit.package
        # A framework that is given as a package takes the place of the installed one.
        if package.installed and (is_target or not archives):
            yield from _in_environment(package, audit, is_target)
    yield from _in_dependencies(audit, audit.package.metadata)
    for linked in audit.binaries:
        yield from _bundled(audit, linked)


def _bundled(audit: Audit, linked: LinkedBinary) -> Iterator[Finding]:
    """Reports an op library whose own package defines the functions that it registers with."""
    framework, installation = audit.framework, audit.installation
    wanted = framework.registrations(linked.binary)
    if not wanted or _is_frameworks(audit, linked):
        return
    owner = audit.owner_of(linked)
    copies = {
        other.link.libraries[0].location: other
        for other in audit.binaries
        if audit.owner_of(other) is owner and all(map(other.binary.dynamic.defines, wanted))
    }
    used = next((each for each in linked.link.libraries if each.location in copies), None)
    has_real = bool(installation and installation.entry)
    # Under its own soname, a copy gives way to the library that the import has loaded already.
    is_fatal = used is not None and (has_real or not _may_give_way(audit, linked, used))
    requires = any(framework.owns_package(each.name) for each in owner.depends)
    if not is_fatal and not (copies and (has_real or requires)):
        return
    if used is None and any(framework.owns_library(n.file_name) for n in linked.link.missing):
        return  # It finds no copy at all, which `library-missing` reports.
    path = (copies[used.location] if used else next(iter(copies.values()))).path
    effect = (
        f"registers its ops with that, so {framework.title} never sees them"
        if is_fatal
        else f"works only if {framework.title} is imported first"
    )
    bundler = audit.platform.advice.bundler
    steps = (
        f"Leave that library out: pass `--exclude {_original_name(path)}` to `{bundler}`, "
        f"and depend on {framework.package_name(owner.ecosystem)}."
    )
    yield FRAMEWORK_DUPLICATE.at(
        linked.path,
        f"comes with its own copy of {framework.title}, {path}, and {effect}",
        causes=["bundled"],
        subjects=[path],
        severity=None if is_fatal else Severity.WARNING,
        remedy=cures.rebuild(audit, linked.path, steps),
    )


def _may_give_way(audit: Audit, linked: LinkedBinary, copy: Loaded) -> bool:
    """Whether the copy is needed by the framework's own name for it, and not by a path."""
    names = (n for each in linked.link.libraries for n, need in each.needs.items() if need is copy)
    # With no Python, nothing loads another copy, so a path to this one does no harm.
    is_by_name = not audit.prefix.has_python or all(map(audit.platform.uses_search_path, names))
    return is_by_name and audit.framework.owns_library(copy.name)


def _is_frameworks(audit: Audit, linked: LinkedBinary) -> bool:
    """Whether a binary is one of the framework's libraries, or is in the package that has it."""
    framework, installation = audit.framework, audit.installation
    owner = audit.owner_of(linked)
    if framework.owns_part(owner.name) or framework.owns_library(_original_name(linked.path)):
        return True
    entry = audit.prefix.source(installation.entry) if installation and installation.entry else None
    if entry is None or entry[0] is not audit.package:
        return False
    return audit.package.owner(entry[1]) is audit.package.owner(linked.path)


def _original_name(path: str) -> str:
    return _AUDITWHEEL_HASH.sub("", posixpath.basename(path))


def _installs_framework(audit: Audit, package: Package) -> bool:
    entry = f"{audit.prefix.site_packages}/{package_init(audit.framework)}"
    is_installed = package.source == audit.prefix.root
    return not is_installed and any(
        audit.prefix.place(package, path) == entry
        for path in package.files
        if path.endswith(package_init(audit.framework))
    )


def _in_environment(environment: Package, audit: Audit, is_target: bool) -> Iterator[Finding]:
    entries = _visible_entries(environment, audit)
    owners = {
        entry: [d for d in environment.distributions if entry in d.files] for entry in entries
    }
    for entry, installed in owners.items():
        if len(installed) > 1:
            packages = [each.metadata for each in installed]
            remedy = _keep_one(audit, packages)
            yield _overwritten(audit, entry if is_target else "", packages, remedy)
    if len(entries) > 1:
        yield _shadowed(audit, entries[0] if is_target else "", owners)


def _visible_entries(environment: Package, audit: Audit) -> list[str]:
    """The framework's `__init__.py` files that Python can see, in the order of sys.path.

    Each is listed once, however many links lead to it.
    """
    python_path = audit.conditions.variables.get("PYTHONPATH", "")
    ahead = [folder for folder in python_path.split(os.pathsep) if os.path.isabs(folder)]
    names: dict[str, str] = {}
    for folder in (*ahead, *environment.site_folders):
        entry = posixpath.join(folder, package_init(audit.framework))
        place = os.path.join(environment.source, entry)
        if os.path.isfile(place):
            real = os.path.realpath(os.path.dirname(place))
            # Prefer the spelling of `site_folders`, which the installers' records use too.
            if real not in names or os.path.isabs(names[real]):
                names[real] = entry
    return list(names.values())


def _keep_one(audit: Audit, packages: Sequence[Metadata]) -> str:
    """The cure for installed packages that overwrote each other.

    It keeps the one that others require, or else conda's, since pip came later.
    """
    members = audit.prefix.members
    required = {d.name for member in members for d in member.depends if not d.optional}
    kept = max(packages, key=lambda each: (plain_name(each.name) in required, each.is_conda))
    tool, others = cures.installer(audit, kept), [each for each in packages if each is not kept]
    removals = [cures.installer(audit, each).remove(each.name) for each in others]
    command = " && ".join([*removals, tool.reinstall(cures.exact(kept))])
    return (
        "Removing one deletes files of the others, so install the one that you keep again. "
        f"To keep {_label(kept)}: `{command}`."
    )


def _overwritten(audit: Audit, path: str, packages: Sequence[Metadata], remedy: str) -> Finding:
    labels = [_label(package) for package in packages]
    return FRAMEWORK_DUPLICATE.at(
        path,
        f"{_listed(labels)} install the same files, so {audit.framework.module}/ holds a "
        "mixture of them",
        causes=["overwritten"],
        subjects=[package.name for package in packages],
        remedy=remedy,
    )


def _shadowed(audit: Audit, path: str, owners: dict[str, list[Distribution]]) -> Finding:
    title = audit.framework.title
    folders = [posixpath.dirname(entry) for entry in owners]
    labels = [
        _listed([_label(each.metadata) for each in installed]) or f"an unrecorded {title}"
        for installed in owners.values()
    ]
    states = ["imported", *["hidden"] * (len(folders) - 1)]
    return FRAMEWORK_DUPLICATE.at(
        path,
        f"Python sees {len(folders)} {title}s: {labels[0]} hides {_listed(labels[1:])}",
        causes=["shadowed"],
        subjects=folders,
        details=[
            f"{state}: {label} in {folder}"
            for state, label, folder in zip(states, labels, folders, strict=True)
        ],
        remedy="Uninstall the one that you don't want, or take its folder off sys.path "
        f"(PYTHONNOUSERSITE=1, PYTHONPATH, include-system-site-packages).{_removal(audit, owners)}",
    )


def _removal(audit: Audit, owners: dict[str, list[Distribution]]) -> str:
    """The command that uninstalls the environment's own copy. Its tools can't reach the others."""
    own = (each for entry in owners if not entry.startswith(("/", "../")) for each in owners[entry])
    if (installed := next(own, None)) is None:
        return ""
    command = cures.installer(audit, installed.metadata).remove(installed.metadata.name)
    return f" `{command}` removes the one inside the environment."


def _in_dependencies(audit: Audit, metadata: Metadata) -> Iterator[Finding]:
    """Reports a wheel that requires several flavours of the framework.

    Conda packages are exempt: there, TensorFlow's flavours are metapackages over one
    tensorflow-base, and can be installed together.
    """
    if metadata.ecosystem is not EcosystemName.PIP:
        return
    # Requirements with markers, such as one flavour for each processor, may exclude each other.
    certain = [each for each in metadata.depends if not each.optional and ";" not in each.text]
    flavours = sorted({each.name for each in certain if audit.framework.owns_package(each.name)})
    if len(flavours) > 1:
        yield FRAMEWORK_DUPLICATE.at(
            "",
            f"requires {_listed(flavours)}, which pip installs over one another",
            causes=["declared"],
            subjects=flavours,
            remedy=f"Require one {audit.framework.title}, and offer the others as extras.",
        )


def _label(package: Metadata) -> str:
    installer = "" if package.ecosystem is EcosystemName.NONE else f" ({package.ecosystem})"
    return (package.label or "an unnamed package") + installer


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _involves_framework(audit: Audit) -> bool:
    names = [member.name for member in audit.prefix.members]
    names += [dependency.name for dependency in audit.package.metadata.depends]
    return (
        audit.installation is not None
        or any(map(audit.framework.owns_package, names))
        or any(audit.framework.registrations(linked.binary) for linked in audit.binaries)
    )


CHECK = Check(
    rules=(FRAMEWORK_DUPLICATE,), run=check, material={FRAMEWORK_DUPLICATE: _involves_framework}
)
