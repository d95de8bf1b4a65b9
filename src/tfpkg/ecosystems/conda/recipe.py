"""What the hook needs to know of a recipe, in either builder's format: its outputs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tfpkg.core.log import get_logger
from tfpkg.core.record import plain_record
from tfpkg.ecosystems.conda.recipe_text import (
    UNKNOWN,
    parse_meta_yaml,
    parse_recipe_yaml,
    parse_rendered,
)

log = get_logger(__name__)

CONDA_BUILD_RENDERED = "metadata_conda_debug.yaml"
"""The recipe without its templates, which conda-build writes into $SRC_DIR."""
RECIPE_FILES = ("rendered_recipe.yaml", "recipe.yaml", "meta.yaml")

_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")
_CALLS_HOOK = re.compile(r"^(?:[^#\n]|(?<=\S)#)*\btfpkg\b.* hook\b", re.MULTILINE)


@plain_record
class Globs:
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def match(self, *spellings: str) -> bool:
        """Whether the globs take a file, which may have several spellings."""
        included, excluded = (
            any(_matches(glob, path) for glob in globs for path in spellings)
            for globs in (self.include, self.exclude)
        )
        return included and not excluded


@plain_record(kw_only=True)
class Output:
    name: str
    may_be_missing: Globs
    """Its `missing_dso_whitelist` or `missing_dso_allowlist`, or else that of the top level."""
    files: Globs | None = None
    """The files that it picks from the prefix, if it lists any."""
    script: str = ""
    """Its own build script: the name of a file, or the commands."""
    runs_hook: bool = False
    """Whether that script calls `tfpkg hook`."""
    staging: str | None = None
    """The staging output whose files it inherits."""

    def picks(self, path: str) -> bool:
        """Whether it takes a file that an earlier, shared script installed."""
        return self.files.match(path) if self.files else self.staging is not None


@plain_record(kw_only=True)
class Recipe:
    """The sum of some renderings of one recipe. An output appears once for each of them."""

    top_levels: tuple[Output, ...] = ()
    outputs: tuple[Output, ...] = ()
    problem: str | None = None
    """Why no rendering could be read, although there was one."""

    @property
    def names(self) -> set[str]:
        return {each.name for each in (*self.top_levels, *self.outputs)}

    def named(self, name: str) -> list[Output]:
        """The renderings of one output. A recipe without outputs is its own only one."""
        found = [each for each in self.outputs if each.name == name]
        found += (each for each in self.top_levels if each.name == name and not found)
        return found or list(self.top_levels)


def read_recipe(files: Iterable[Path], variables: Mapping[str, str]) -> Recipe:
    """Reads those of `files` that exist.

    No single one is enough. conda-build's rendering is exact but has only the first variant of each
    output, and rattler-build renders nothing until it packs.
    """
    top_levels: list[Output] = []
    outputs: list[Output] = []
    problem = None
    for file in filter(Path.is_file, files):
        try:
            top_level, *others = _outputs(_parse(file, variables), file.parent)
        except Exception as error:  # A template may fail in any way that Python can.
            reason = " ".join(str(error).split())
            problem = problem or f"{file.name} couldn't be read ({reason})"
            log.debug("%s couldn't be read: %s", file, reason)
        else:
            log.debug("%s has the outputs %s", file, [each.name for each in others])
            top_levels.append(top_level)
            outputs += others
    return Recipe(
        top_levels=tuple(top_levels),
        outputs=tuple(outputs),
        problem=None if top_levels else problem,
    )


def _parse(file: Path, variables: Mapping[str, str]) -> Any:
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("it seems to be UTF-16; save it as UTF-8")
    if file.name == "recipe.yaml":
        return parse_recipe_yaml(text, variables)
    if file.name == "meta.yaml":
        return parse_meta_yaml(text, variables)
    document = parse_rendered(text)
    return document if file.name == CONDA_BUILD_RENDERED else document["recipe"]


def _outputs(document: Any, folder: Path) -> Iterator[Output]:
    """The top level, then each output that makes a package."""
    if not isinstance(document, dict):
        raise ValueError("it holds no recipe")
    shared = _may_be_missing(document) or Globs()
    name = _text(document, "package", "name") or _text(document, "recipe", "name")
    yield Output(name=name, may_be_missing=shared)
    # Before staging outputs, rattler-build had one `cache`, which all outputs inherited.
    cache = "cache" if "cache" in document else None
    for output in document.get("outputs") or ():
        if name := _text(output, "name") or _text(output, "package", "name"):
            script = _script(_get(output, "script") or _get(output, "build", "script"))
            inherit = _text(output, "inherit", "from") or _text(output, "inherit")
            yield Output(
                name=name,
                may_be_missing=_may_be_missing(output) or shared,
                files=_globs(_get(output, "files") or _get(output, "build", "files")),
                script=script,
                runs_hook=bool(_CALLS_HOOK.search(_commands(script, folder))),
                staging=inherit if inherit not in ("", "~", "null") else cache,
            )


def _may_be_missing(section: Any) -> Globs | None:
    return _globs(
        _get(section, "build", "missing_dso_whitelist")
        or _get(section, "build", "dynamic_linking", "missing_dso_allowlist")
    )


def _globs(value: Any) -> Globs | None:
    if isinstance(value, dict):
        return Globs(_patterns(value.get("include") or "*"), _patterns(value.get("exclude")))
    return Globs(_patterns(value)) if value else None


def _patterns(value: Any) -> tuple[str, ...]:
    """An unknown part becomes a star, unless it is the whole of the file's name."""
    patterns = (each for each in _as_list(value) if not each.endswith(f"/{UNKNOWN}"))
    return tuple(each.replace(UNKNOWN, "*") for each in patterns if each and each != UNKNOWN)


def _script(value: Any) -> str:
    if isinstance(value, dict):
        value = value.get("file") or value.get("content")
    return "\n".join(_as_list(value))


def _commands(script: str, folder: Path) -> str:
    """The text of a script. rattler-build lets a file's name go without its suffix."""
    if re.fullmatch(r"[\w./-]{1,200}", script):
        for file in filter(Path.is_file, (folder / script, folder / f"{script}.sh")):
            return file.read_text(errors="replace")
    return script


def _as_list(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str)]


def _get(node: Any, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _text(node: Any, *keys: str) -> str:
    value = _get(node, *keys)
    return value if isinstance(value, str) else ""


def _matches(glob: str, path: str) -> bool:
    """A star crosses folders, `**/` may stand for none, and a folder stands for all in it."""
    forms = _without_braces(glob.rstrip("/").replace("**/", "{,*/}"))
    return any(fnmatchcase(path, form) or fnmatchcase(path, f"{form}/*") for form in forms)


def _without_braces(glob: str) -> Iterator[str]:
    if braces := _ALTERNATIVES.search(glob):
        for choice in braces[1].split(","):
            yield from _without_braces(glob[: braces.start()] + choice + glob[braces.end() :])
    else:
        yield glob
