"""Whether XLA would find libdevice and ptxas. Its search is replayed over the prefix."""

from __future__ import annotations

import os
import posixpath
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from tfpkg.auditing.base import Audit, Check, repair_command
from tfpkg.core.findings import Finding, Remark, Result, Rule, Severity
from tfpkg.core.log import get_logger
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.prefix import Prefix
from tfpkg.repair.base import Edit, RepairContext, Unrepaired
from tfpkg.shell.words import Undecidable
from tfpkg.xla.activation import after_activation, is_active
from tfpkg.xla.builds import LIBDEVICE, LIBDEVICE_FOLDER, STRINGS, TEXTS, XlaBuild, find_builds
from tfpkg.xla.cuda_cures import how_to_get_tools
from tfpkg.xla.cuda_libraries import builds_in_use
from tfpkg.xla.cuda_packages import (
    CUDA_11_LIBDEVICE,
    supplier_of,
    tools_package,
    with_awaited_tools,
)
from tfpkg.xla.flags import VARIABLE, names_a_file, parse_flags, read_flags_file

log = get_logger(__name__)


LIBDEVICE_MISSING = Rule(
    "libdevice-missing",
    Severity.ERROR,
    "XLA's search for libdevice would fail",
    remedy="Install libdevice, and run `tfpkg fix` to point XLA at it.",
    explanation="XLA takes the first of its CUDA roots that has an nvvm/libdevice folder, and "
    "reads neither CUDA_HOME nor CONDA_PREFIX. Plain eager ops can need it too. It is a warning "
    "where only the package is known, and not the environment.",
    needs_run_requirements=True,
    subjects_are_evidence=True,
)

PTXAS_MISSING = Rule(
    "ptxas-missing",
    Severity.WARNING,
    "XLA's search for ptxas would fail",
    remedy="Depend on cuda-nvcc-tools (conda) or nvidia-cuda-nvcc (pip).",
    explanation="XLA looks for ptxas in its data dir, on PATH and in its CUDA roots. Without it, "
    "older builds fall back on the driver's compiler and newer ones fail.",
    needs_run_requirements=True,
    subjects_are_evidence=True,
)

_NOT_EXECUTABLE = "its ptxas is not executable"


@plain_record
class SearchedFolder:
    """A folder that XLA tries. A relative one depends on the user's working folder."""

    folder: str
    note: str = ""


@plain_record
class SearchOutcome:
    tried: tuple[SearchedFolder, ...]
    found: str | None = None
    """The file's location."""
    hidden_by: str | None = None
    """The root whose nvvm/libdevice ended the search without holding the file."""


@plain_record
class _Tool:
    name: str
    rule: Rule
    find: Callable[[Prefix, XlaBuild, Mapping[str, str]], SearchOutcome]
    report: Callable[[Audit, Prefix, XlaBuild, SearchOutcome], Finding]


def check(audit: Audit) -> Iterator[Result]:
    builds = builds_in_use(audit)
    prefix = with_awaited_tools(audit.prefix) if builds else audit.prefix
    for build in builds:
        for tool in (
            _Tool("libdevice", LIBDEVICE_MISSING, find_libdevice, _libdevice_missing),
            _Tool("ptxas", PTXAS_MISSING, find_ptxas, _ptxas_missing),
        ):
            yield from _replay(audit, prefix, build, tool)


def data_dir_is_covered(audit: Audit) -> bool:
    """Whether a script or a link leads XLA to libdevice without its built-in CUDA root."""
    with suppress(Undecidable):
        folder = parse_flags(after_activation(audit.prefix, {})).data_dir
        if folder and (audit.prefix.contains(folder) or audit.prefix.is_dir(folder)):
            return True
    return any(
        "libdevice" in audit.prefix.listdir(f"{posixpath.dirname(build.location)}/{root}/nvvm")
        for build in find_builds(audit.prefix, audit.package, audit.installation)
        for root in build.relative_roots
        if not root.endswith("..")
    )


def find_libdevice(prefix: Prefix, build: XlaBuild, variables: Mapping[str, str]) -> SearchOutcome:
    places = [
        _data_dir(prefix, build, variables),
        *map(SearchedFolder, build.roots),
        SearchedFolder("."),
    ]
    for count, place in enumerate(places, 1):
        if prefix.is_dir(f"{place.folder}/{LIBDEVICE_FOLDER}"):
            file = f"{place.folder}/{LIBDEVICE}"
            if prefix.is_file(file):
                return SearchOutcome(tuple(places[:count]), found=file)
            return SearchOutcome(tuple(places[:count]), hidden_by=place.folder)
    return SearchOutcome(tuple(places))


def find_ptxas(prefix: Prefix, build: XlaBuild, variables: Mapping[str, str]) -> SearchOutcome:
    data_dir = _data_dir(prefix, build, variables)
    path = [f"{prefix.root}/bin", *filter(None, variables.get("PATH", "").split(":"))]
    places = [
        SearchedFolder(f"{data_dir.folder}/bin", data_dir.note),
        *(SearchedFolder(folder, "PATH") for folder in dict.fromkeys(path)),
        *(SearchedFolder(f"{root}/bin") for root in build.roots),
    ]
    tried = []
    for place in places:
        file = f"{place.folder}/ptxas"
        flaw = _ptxas_flaw(prefix, build, file) if prefix.is_file(file) else None
        tried.append(SearchedFolder(place.folder, flaw or place.note))
        if flaw == "":
            return SearchOutcome(tuple(tried), found=file)
    return SearchOutcome(tuple(tried))


def _replay(audit: Audit, prefix: Prefix, build: XlaBuild, tool: _Tool) -> Iterator[Result]:
    variables = audit.conditions.variables
    outcome = tool.find(prefix, build, variables)
    condition = ""
    if not outcome.found:
        try:
            activated = {**variables, VARIABLE: after_activation(prefix, variables)}
        except Undecidable:
            if not is_active(prefix, variables):
                yield tool.rule.skip(
                    f"an activation script may point XLA at {tool.name}, but only running it would "
                    "tell; audit the environment while it is active"
                )
                return
        else:
            outcome = tool.find(prefix, build, activated)
            condition = ", once the environment is activated"
    log.debug(
        "XLA would find %s at %s, after trying %s",
        tool.name,
        outcome.found,
        [place.folder for place in outcome.tried],
    )
    if not outcome.found:
        yield tool.report(audit, prefix, build, outcome)
    else:
        yield Remark(f"XLA finds {prefix.show(outcome.found)}{condition}")


def _libdevice_missing(
    audit: Audit, prefix: Prefix, build: XlaBuild, outcome: SearchOutcome
) -> Finding:
    certain = audit.package.installed
    stray = [p for p in (LIBDEVICE, CUDA_11_LIBDEVICE) if prefix.is_file(f"{prefix.root}/{p}")]
    if outcome.hidden_by:
        folder = prefix.show(f"{outcome.hidden_by}/{LIBDEVICE_FOLDER}")
        cause, why = "hidden", f"{folder} ends its search, but holds no libdevice.10.bc"
        remedy = "Remove that folder."
        if prefix.contains(outcome.hidden_by):
            remedy = f"{how_to_get_tools(audit, build)} to fill that folder, or remove the folder."
    elif stray:
        cause, why = "unreachable", f"$PREFIX/{stray[0]} is in none of the folders that it tries"
        repair = repair_command(audit.conditions)
        remedy = f"Run {repair}, which sets XLA's data dir and links libdevice where XLA looks."
    else:
        cause, why = "absent", "no folder that it tries has nvvm/libdevice"
        remedy = f"{how_to_get_tools(audit, build)}{_how_to_reach(audit, prefix, build)}."
    return LIBDEVICE_MISSING.at(
        build.path,
        f"XLA {'will' if certain else 'would'} fail with 'libdevice not found': {why}",
        causes=[cause],
        subjects=_subjects(prefix, outcome),
        details=[_line(prefix, place) for place in outcome.tried],
        remedy=remedy,
        severity=Severity.ERROR if certain else Severity.WARNING,
    )


def _how_to_reach(audit: Audit, prefix: Prefix, build: XlaBuild) -> str:
    roots = {posixpath.normpath(root) for root in build.roots}
    if build.metadata.is_conda:
        reached = prefix.root in roots and (build.cuda_major or 12) >= 12
        return "" if reached else f", and run {repair_command(audit.conditions)} to point XLA at it"
    if any(root.startswith(f"{prefix.site_packages}/nvidia/") for root in roots):
        return ""
    return f", and add --xla_gpu_cuda_data_dir=<the folder that holds nvvm> to {VARIABLE}"


def _ptxas_missing(
    audit: Audit, prefix: Prefix, build: XlaBuild, outcome: SearchOutcome
) -> Finding:
    remedy = f"{how_to_get_tools(audit, build)}, or put a folder with ptxas on PATH."
    if locked := next((each for each in outcome.tried if each.note == _NOT_EXECUTABLE), None):
        remedy = f"Run `{shlex.join(['chmod', '+x', f'{locked.folder}/ptxas'])}`."
    elif tools_package(build.metadata, build.cuda_major) == "cudatoolkit":
        remedy = "conda-forge's cudatoolkit has no ptxas: put one from NVIDIA's toolkit on PATH."
    on_path = [prefix.show(place.folder) for place in outcome.tried if place.note == "PATH"]
    lines = (
        f"tried PATH: {':'.join(on_path)}" if place.note == "PATH" else _line(prefix, place)
        for place in outcome.tried
    )
    return PTXAS_MISSING.at(
        build.path,
        "XLA finds no ptxas, so it falls back on the driver's compiler or, in newer builds, fails",
        subjects=_subjects(prefix, outcome),
        details=dict.fromkeys(lines),
        remedy=remedy,
    )


def _subjects(prefix: Prefix, outcome: SearchOutcome) -> list[str]:
    """The folders tried. In an environment, they are spelled as in XLA's own error message."""
    return [p.folder if prefix.installed else _show(prefix, p.folder) for p in outcome.tried]


def _line(prefix: Prefix, place: SearchedFolder) -> str:
    return f"tried {_show(prefix, place.folder)}" + (f" ({place.note})" if place.note else "")


def _show(prefix: Prefix, folder: str) -> str:
    return prefix.show(folder) if folder.startswith("/") else folder


def _ptxas_flaw(prefix: Prefix, build: XlaBuild, file: str) -> str:
    if prefix.installed and os.path.isfile(file) and not os.access(file, os.X_OK):
        return _NOT_EXECUTABLE
    supplier = supplier_of(prefix, file) if build.is_recent else None
    version = supplier.version if supplier else ""
    too_old = version.startswith(("10.", *(f"11.{minor}." for minor in range(8))))
    return f"XLA refuses its ptxas {version}" if too_old or version == "12.3.103" else ""


def _data_dir(prefix: Prefix, build: XlaBuild, variables: Mapping[str, str]) -> SearchedFolder:
    if build.is_jax and (place := _jax_data_dir(prefix, variables)):
        return place
    value = variables.get(VARIABLE, "")
    flags = (
        read_flags_file(value) if names_a_file(value) and prefix.installed else parse_flags(value)
    )
    if not flags.data_dir:
        return SearchedFolder("./cuda_sdk_lib", "the default data dir")
    folder = os.path.join(os.getcwd(), flags.data_dir) if prefix.installed else flags.data_dir
    return SearchedFolder(folder, f"the data dir of {VARIABLE}")


def _jax_data_dir(prefix: Prefix, variables: Mapping[str, str]) -> SearchedFolder | None:
    """The data dir that JAX sets in place of the one in XLA_FLAGS, if it sets any.

    JAX's source shows which folders this version tries. Without it, those of every version count.
    """
    source = prefix.text(f"{prefix.site_packages}/jax/_src/lib/__init__.py")
    note = f"JAX's choice, which overrides {VARIABLE}"
    if "CUDA_ROOT" in variables and (source is None or "CUDA_ROOT" in source):
        return SearchedFolder(variables["CUDA_ROOT"] or ".", f"CUDA_ROOT, {note}")
    folders = {"cu13": "nvidia/cu13", "cuda_nvcc": "nvidia/cuda_nvcc", '/ "cuda"': "jaxlib/cuda"}
    for sign, folder in folders.items():
        if (source is None or sign in source) and prefix.is_dir(f"{prefix.site_packages}/{folder}"):
            return SearchedFolder(f"{prefix.site_packages}/{folder}", note)
    return None


def _plan(context: RepairContext) -> Iterator[Edit | Unrepaired]:
    from tfpkg.xla.data_dir import plan  # Imported late: only a repair needs it.

    return plan(context)


CHECK = Check(
    rules=(LIBDEVICE_MISSING, PTXAS_MISSING),
    run=check,
    material={LIBDEVICE_MISSING: builds_in_use, PTXAS_MISSING: builds_in_use},
    plan=_plan,
    texts=TEXTS,
    strings=STRINGS,
    platforms=("linux",),
    whole=True,
)
