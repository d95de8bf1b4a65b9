"""The hook among a recipe's tests: it audits the final package, and loads its op libraries."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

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
from tfpkg.api.hook.state import BuildState
from tfpkg.api.run import Run
from tfpkg.auditing.allowed_missing import Allowance, paths_of, with_allowance
from tfpkg.auditing.base import Audit
from tfpkg.auditing.rules.undeclared import find_undeclared
from tfpkg.auditing.rules.wrong_prefix import WRONG_PREFIX
from tfpkg.auditing.run import with_results
from tfpkg.core.concurrency import Progress
from tfpkg.core.findings import Finding, Remark, Result, TargetReport
from tfpkg.core.record import plain_record
from tfpkg.core.text import some
from tfpkg.ecosystems.conda.build_prefix import (
    PackageUnderTest,
    package_under_test,
    required_siblings,
)
from tfpkg.ecosystems.conda.recipe import Recipe, read_recipe
from tfpkg.frameworks.base import Framework
from tfpkg.model.binary import Role
from tfpkg.model.package import Dependency, EcosystemName, Package
from tfpkg.probe.reconcile.obstacles import not_loaded, package_obstacle
from tfpkg.probe.reconcile.run import reconcile
from tfpkg.reading.read import read_files

_LOADABLE = (Role.OP_LIBRARY, Role.PLUGIN, Role.EXTENSION)


def check_tested(state: BuildState, options: HookOptions, progress: Progress) -> HookResult:
    tested = package_under_test(state.prefix, state.metadata.name)
    # rattler-build runs the tests in a copy of the package.
    folders = recipe_folders(state.recipe, tested.recipe, Path.cwd() / "info/recipe")
    recipe = read_recipe(recipe_files(folders), state.variables)
    with start_run(state, options, folders, progress) as run:
        test = _Test(run, state, options, recipe, read_prefix(run, state))
        return HookResult(phase=state.phase, report=run.report(test.judge_with_siblings(tested)))


@plain_record
class _Test:
    run: Run
    state: BuildState
    options: HookOptions
    recipe: Recipe
    environment: Package

    def judge_with_siblings(self, tested: PackageUnderTest) -> list[TargetReport]:
        """A package without binaries stands for the other outputs that it installs."""
        package, name = self._read(tested), self.state.metadata.name
        remarks: list[Result] = [*recipe_remarks(self.recipe)]
        if _has_binaries(package):
            return [self._judge(tested, package, remarks)]
        installed = self.environment.distributions
        names = required_siblings(tested.distribution.metadata, installed, self.recipe)
        siblings = [package_under_test(self.state.prefix, each) for each in names]
        holders = [(each, files) for each in siblings if _has_binaries(files := self._read(each))]
        if not holders:
            return [self._judge(tested, package, [*remarks, _nothing_to_check(tested)])]
        checked = some(files.metadata.name for _, files in holders)
        remarks.append(Remark(f"{name} holds no binary, so the hook checked {checked}."))
        if tested.distribution.files:
            holders.append((tested, package))
        return [self._judge(*each, () if index else remarks) for index, each in enumerate(holders)]

    def _read(self, tested: PackageUnderTest) -> Package:
        """Prefers the files as they were packed, so that the verdict is that of `tfpkg audit`."""
        if tested.extracted:
            return self.run.target(tested.extracted)
        return read_files(
            self.state.prefix,
            tested.distribution.files,
            tested.distribution.metadata,
            self.run.reader.request,
            placeholders=tested.placeholders,
            progress=self.run.reader.progress,
        )

    def _judge(
        self, tested: PackageUnderTest, package: Package, more: Iterable[Result]
    ) -> TargetReport:
        state, name = self.state, tested.distribution.metadata.name
        # The probe loads a package from its source, and the installed files are the ones to try.
        in_place = package.binaries.keys() <= set(tested.distribution.files)
        installed = replace(package, source=str(state.prefix.resolve())) if in_place else package
        audit = self.run.link(
            installed, (self.environment,), variables=state.variables, in_recipe=True
        )
        allowance = allowed_by(self._recipe_of(tested).named(name))
        audit = with_allowance(audit, allowance)
        target = TargetReport(path=name, name=name, version=package.metadata.version)
        if tested.distribution.files:
            target = self._load(audit, self.run.judge(audit, name))
        undeclared = (f for f in self._undeclared(audit) if not _is_allowed(audit, f, allowance))
        results = [*undeclared, *audit.platform.verify_search_paths(package), *more]
        return replace(with_results(target, audit, results), against=("the test environment",))

    def _recipe_of(self, tested: PackageUnderTest) -> Recipe:
        """A sibling's own copy of the recipe was rendered for it."""
        is_sibling = tested.distribution.metadata.name != self.state.metadata.name
        files = recipe_files(recipe_folders(tested.recipe)) if is_sibling else []
        own = read_recipe(files, self.state.variables)
        return own if own.names else self.recipe

    def _undeclared(self, audit: Audit) -> Iterator[Finding]:
        """A sibling may count on what its metapackage requires."""
        name, metadata = self.state.metadata.name, audit.package.metadata
        metadata = replace(metadata, depends=(*metadata.depends, Dependency(name, "", name)))
        return find_undeclared(replace(audit, package=replace(audit.package, metadata=metadata)))

    def _load(self, audit: Audit, target: TargetReport) -> TargetReport:
        python, package = self.state.prefix / "bin/python", audit.package
        is_importable = any(part.installation and part.installation.entry for part in audit.parts)
        if package.foreign and not package.binaries:
            reason = "tfpkg loads only Linux binaries, so nothing was loaded"
        elif platform := self.state.cross_platform:
            reason = f"the package is cross-compiled for {platform}, so nothing was loaded"
        elif obstacle := package_obstacle(package, audit.registry):
            reason = obstacle
        elif not (python.exists() and is_importable):
            used = [part.framework for part in audit.parts if _uses_framework(part)]
            if not used:
                titles = " or ".join(each.title for each in audit.registry.frameworks)
                remark = Remark(f"Nothing was loaded, since no binary uses {titles}.")
                return with_results(target, audit, [remark] if package.binaries else [])
            reason = _what_the_test_lacks(audit, used, has_python=python.exists())
        elif package.binaries:
            timeout, progress = self.options.load_timeout, self.run.reader.progress
            return reconcile(audit, target, python, timeout=timeout, progress=progress)
        else:
            return target
        if not package.foreign and not any(linked.role in _LOADABLE for linked in audit.binaries):
            return target
        return with_results(target, audit, not_loaded(reason))


def _what_the_test_lacks(audit: Audit, used: Sequence[Framework], *, has_python: bool) -> str:
    names = [each.package_name(EcosystemName.CONDA) for each in used]
    lacking = [name for name in names if not audit.prefix.provides(name)]
    if not has_python and len(lacking) < len(names):  # A framework would bring Python with it.
        names = [*lacking, "python"]
    titles = " or ".join(each.title for each in used)
    return f"the test has no Python with {titles}; add {' and '.join(names)} to its requirements"


def _has_binaries(package: Package) -> bool:
    return bool(package.binaries or package.foreign or package.damaged)


def _uses_framework(audit: Audit) -> bool:
    framework = audit.framework
    return any(framework.owns_part(each.name) for each in audit.package.metadata.depends) or any(
        linked.role in (Role.OP_LIBRARY, Role.PLUGIN)
        or any(map(framework.owns_library, linked.binary.dynamic.needed))
        or any(map(framework.owns_symbol, linked.binary.dynamic.imported))
        for linked in audit.binaries
    )


def _is_allowed(audit: Audit, undeclared: Finding, allowance: Allowance) -> bool:
    [name] = undeclared.subjects
    return allowance.covers([name, f"$RPATH/{name}", *paths_of(audit, name)])


def _nothing_to_check(tested: PackageUnderTest) -> Result:
    name = tested.distribution.metadata.name
    advice = "`tfpkg hook` belongs in the tests of the output that has the binaries"
    if tested.distribution.files:
        return Remark(f"{name} holds no binary, and requires no output that does; {advice}.")
    return WRONG_PREFIX.skip(
        f"{name} holds no file, and requires no output with a binary; {advice}. If it should hold "
        "files, check that its script installs them into $PREFIX, with $PYTHON"
    )
