"""Finds and reads the files in which conda and mamba keep their settings and tokens."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote_plus

from tfpkg.core.record import plain_record
from tfpkg.sources.errors import ResolveError

if TYPE_CHECKING:
    import yaml

_FILES = (".condarc", "condarc", "condarc.d/*.y*ml", ".mambarc")
_ALIASES = {
    "add_binstar_token": "add_anaconda_token",
    "channel": "channels",
    "verify_ssl": "ssl_verify",
    "whitelist_channels": "allowlist_channels",
}
_LISTS = ("channels", "default_channels", "allowlist_channels", "denylist_channels")
_VARIABLES = (
    *_ALIASES,
    *_LISTS,
    "add_anaconda_token",
    "channel_alias",
    "channel_priority",
    "ssl_verify",
)
_FLAG = re.compile(r"[:\s]*#!?(final|top|bottom)\s*")
_DEEPEST = 3
"""No setting that tfpkg reads is nested deeper, and YAML's aliases can nest without end."""


@plain_record
class _Setting:
    value: str | list[_Setting] | dict[str, _Setting] | None
    flag: str = ""
    """The word of a comment such as "#!final" on its line."""


def merged_values(variables: Mapping[str, str]) -> dict[str, Any]:
    """The values of all files and variables, merged by conda's rules."""
    layers = [*map(_read, _files(variables)), _from_variables(variables)]
    named = ({_ALIASES.get(key, key): value for key, value in layer.items()} for layer in layers)
    return dict(_merge(list(map(_Setting, named))))


def stored_tokens(variables: Mapping[str, str]) -> dict[str, str]:
    """The tokens that `anaconda login` stored, by the URL of their site."""
    home = _home(variables)
    if own := variables.get("BINSTAR_CONFIG_DIR"):
        folders = [f"{own}/data"]
    else:
        folders = [f"{home}/.continuum/anaconda-client/tokens"]
        folders += [f"{home}/Library/Application Support/binstar", f"{_config(variables)}/binstar"]
    tokens = {}
    for path in (path for folder in folders for path in sorted(Path(folder).glob("*.token"))):
        site = unquote_plus(path.stem)
        with suppress(OSError):
            token = quote(path.read_bytes().strip(), safe="")
            if token and site.startswith(("http://", "https://")):
                # One logs in at a site's "api" address, and its channels are at its "conda" one.
                channels = re.sub(r"(?<=[./])api(?![^./])", "conda", site, count=1)
                tokens[site] = tokens[channels] = token
    return tokens


def _merge(settings: Sequence[_Setting]) -> Any:
    """Merges one setting's values, which come weakest first. None after a final one counts."""
    final = next((i for i, each in enumerate(settings) if each.flag == "final"), len(settings))
    values = [each.value for each in settings[: final + 1]]
    if isinstance(values[-1], dict):
        tables = [value for value in values if isinstance(value, dict)]
        keys = dict.fromkeys(key for table in tables for key in table)
        return {key: _merge([table[key] for table in tables if key in table]) for key in keys}
    if isinstance(values[-1], list):
        lists = [value for value in values if isinstance(value, list)]
        items = [item for each in reversed(lists) for item in each]
        # The weaker file's mark wins, so that an administrator's channel stays at its end.
        top = [item.value for each in lists for item in each if item.flag == "top"]
        bottom = [item.value for item in items if item.flag == "bottom"]
        others = [value for value in (*top, *(item.value for item in items)) if value not in bottom]
        return [*others, *bottom]
    return values[-1]


def _home(variables: Mapping[str, str]) -> str:
    return variables.get("HOME") or os.path.expanduser("~")


def _config(variables: Mapping[str, str]) -> str:
    return variables.get("XDG_CONFIG_HOME") or f"{_home(variables)}/.config"


def _files(variables: Mapping[str, str]) -> Iterator[Path]:
    """Yields the paths where conda and mamba look for settings, the lowest priority first."""
    home, config = _home(variables), _config(variables)
    conda_root = variables.get("CONDA_ROOT") or variables.get("CONDA_EXE", "").rpartition("/bin")[0]
    folders = ["/etc/conda", "/var/lib/conda", conda_root, variables.get("MAMBA_ROOT_PREFIX")]
    folders += [f"{config}/conda", f"{config}/mamba", f"{home}/.conda"]
    for folder in filter(None, folders):
        yield from (path for name in _FILES for path in sorted(Path(folder).glob(name)))
    yield from (Path(home, ".condarc"), Path(home, ".mambarc"))
    if prefix := variables.get("CONDA_PREFIX"):
        yield from (path for name in _FILES for path in sorted(Path(prefix).glob(name)))
    yield from (Path(variables[name]) for name in ("CONDARC", "MAMBARC") if variables.get(name))


def _read(path: Path) -> dict[str, _Setting]:
    try:
        data = path.read_bytes()
    except OSError:
        return {}
    import yaml

    try:
        text = data.decode("utf-8-sig")
        loader = yaml.SafeLoader(text)
        if root := loader.get_single_node():
            loader.construct_document(root)  # This expands "<<", and refuses a bad date or tag.
    except Exception:  # PyYAML lets out whatever a bad date, tag or escape raises.
        # The parser's message quotes the line, which may hold a password.
        raise ResolveError(f"{path} is not valid YAML") from None
    value = _setting(root, root, text, 0).value if root else None
    return value if isinstance(value, dict) else {}


def _setting(key: yaml.Node, node: yaml.Node, text: str, depth: int) -> _Setting:
    """PyYAML drops comments, so the flag is read from the text after the value or its key."""
    import yaml

    is_block = isinstance(node, yaml.CollectionNode) and not node.flow_style
    end = (key if is_block else node).end_mark.index
    match = _FLAG.fullmatch(text[end:].partition("\n")[0])
    flag = match[1] if match else ""
    if depth > _DEEPEST or node.tag.endswith(":null"):
        return _Setting(None, flag)
    if isinstance(node, yaml.SequenceNode):
        return _Setting([_setting(item, item, text, depth + 1) for item in node.value], flag)
    if isinstance(node, yaml.MappingNode):
        return _Setting(
            {str(k.value): _setting(k, v, text, depth + 1) for k, v in node.value}, flag
        )
    return _Setting(node.value, flag)


def _from_variables(variables: Mapping[str, str]) -> dict[str, _Setting]:
    found = {}
    for tool in ("CONDA", "MAMBA"):
        for key in _VARIABLES:
            if value := variables.get(f"{tool}_{key.upper()}"):
                items = list(map(_Setting, re.split(r"\s*,\s*", value)))
                found[key] = _Setting(items if _ALIASES.get(key, key) in _LISTS else value)
    return found
