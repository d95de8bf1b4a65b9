"""A conda package's info/ folder, and its record in an environment's conda-meta/."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tfpkg.core import limits
from tfpkg.core.errors import InputError
from tfpkg.core.text import decode
from tfpkg.ecosystems.conda.specs import applicable, condition_of, parse_spec
from tfpkg.model.members import Listed, Manifest, clean_name
from tfpkg.model.package import Dependency, EcosystemName, Metadata, Placeholder

INDEX, PATHS, FILES, HAS_PREFIX = INFO_FILES = (
    "info/index.json",
    "info/paths.json",
    "info/files",
    "info/has_prefix",
)
_OLDEST_PLACEHOLDER = "/opt/anaconda1anaconda2" + "anaconda3"  # Split, or conda would replace it.
_HAS_PREFIX_LINE = re.compile(r'("[^"]*"|\S+) (text|binary) (.+)')
_MINOR = re.compile(r"(?:>=|==?)?(\d{1,2})\.(\d{1,3})\b")
_SITE_PACKAGES = re.compile(r"lib/python(\d\.\d+)t?/site-packages/")


def read_conda_info(info: Mapping[str, bytes]) -> Manifest:
    """Parses a package's metadata. `info` has the contents of those of INFO_FILES that exist."""
    if INDEX not in info:
        raise InputError(f"it has no {INDEX}, so it is no conda package")
    index = parse_json(info[INDEX], INDEX)
    if PATHS in info:
        name, rows = PATHS, _rows(parse_json(info[PATHS], PATHS), PATHS)
    else:
        name, rows = FILES, _legacy_rows(info.get(FILES, b""), info.get(HAS_PREFIX, b""))
    damaged = {} if name in info else {PATHS: "it is missing, so conda can't install the package"}
    return Manifest(_metadata(index, INDEX, rows), name, rows, damaged)


def read_conda_record(data: bytes, name: str) -> Manifest:
    """Parses a record in conda-meta/. Its rows describe the files as installed.

    A file whose prefix was replaced has no hash or size.
    """
    record = parse_json(data, name)
    described = record.get("paths_data")
    rows = _rows(described, name) if isinstance(described, dict) else {}
    installed = {}
    for path in _strings(record, "files", name) or rows:
        # Some installers describe a noarch package's files by their paths in the archive.
        row = rows.get(path) or rows.get(path[max(path.find("site-packages/"), 0) :]) or Listed()
        installed[clean_name(path)] = Listed() if row.placeholder else row
    origin = str(record.get("url") or record.get("channel") or "/")
    is_local = origin.startswith(("file:", "/", "<unknown>"))
    return Manifest(_metadata(record, name, installed), name, installed, is_local=is_local)


def parse_json(data: bytes, name: str) -> dict[str, Any]:
    if sum(map(data.count, (b",", b"[", b"{"))) > limits.MAX_JSON_VALUES:
        raise InputError(f"{name} is over the limit of {limits.MAX_JSON_VALUES:,} values")
    try:
        value = json.loads(decode(data))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON ({error})") from error
    if not isinstance(value, dict):
        raise InputError(f"{name} holds no JSON object")
    return value


def read_dependencies(
    index: Mapping[str, Any], source: str, python: str | None = None
) -> tuple[Dependency, ...]:
    """What an index.json or a channel's record declares, for its subdir and `python`."""
    required, constraints = (_strings(index, key, source) for key in ("depends", "constrains"))
    # CEP 48 and rattler spell the key with an underscore, and CEP 44 with a hyphen.
    groups = index.get("extra_depends") or index.get("extra-depends") or {}
    if not isinstance(groups, dict):
        raise InputError(f'"extra_depends" in {source} is no table of lists')
    extras = [(extra, text) for extra in groups for text in _strings(groups, extra, source)]
    if len(required) + len(constraints) + len(extras) > limits.MAX_REQUIREMENTS:
        raise InputError(f"{source} is over the limit of {limits.MAX_REQUIREMENTS:,} dependencies")
    declared = [*map(parse_spec, required), *(parse_spec(c, optional=True) for c in constraints)]
    declared += [replace(parse_spec(text, optional=True), extra=extra) for extra, text in extras]
    return tuple(applicable(declared, python, _subdir(index) or "linux-64"))


def _metadata(index: dict[str, Any], source: str, rows: Mapping[str, Listed]) -> Metadata:
    for key in ("name", "version"):
        if not isinstance(index.get(key), str) or not index[key]:
            raise InputError(f"{source} gives no {key}")
    certain = (d for d in read_dependencies(index, source) if not condition_of(d.text))
    python = next(_pythons(tuple(d for d in certain if not d.extra), rows), None)
    subdir = _subdir(index)
    return Metadata(
        ecosystem=EcosystemName.CONDA,
        name=index["name"],
        version=index["version"],
        build=str(index.get("build") or ""),
        depends=read_dependencies(index, source, python),
        platforms=(subdir,) if subdir else (),
        python=python,
    )


def _subdir(index: Mapping[str, Any]) -> str:
    subdir = index.get("subdir") or ("noarch" if index.get("noarch") else "")
    return subdir if isinstance(subdir, str) else ""


def _pythons(depends: tuple[Dependency, ...], rows: Mapping[str, Listed]) -> Iterator[str]:
    """Yields the Python versions that the package seems built for, the best evidence first."""
    for dependency in depends:
        if dependency.name == "python_abi" and (minor := _MINOR.match(dependency.constraint)):
            yield f"{minor[1]}.{minor[2]}"
    yield from (match[1] for match in map(_SITE_PACKAGES.match, rows) if match)
    for dependency in depends:
        if dependency.name == "python" and (minor := _MINOR.match(dependency.constraint)):
            bounded = f"<{minor[1]}.{int(minor[2]) + 1}" in dependency.constraint
            if bounded or not re.search("[>|]", dependency.constraint):
                yield f"{minor[1]}.{minor[2]}"


def _strings(index: Mapping[str, Any], key: str, source: str) -> list[str]:
    values = index.get(key) or []
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise InputError(f'"{key}" in {source} is no list of strings')
    return values


def _rows(document: dict[str, Any], source: str) -> dict[str, Listed]:
    entries = document.get("paths")
    if not isinstance(entries, list):
        raise InputError(f"{source} has no list of paths")
    limits.check_member_count(len(entries))
    rows = {}
    for entry in entries:
        if not isinstance(entry, dict) or not isinstance(entry.get("_path"), str):
            raise InputError(f"{source} has an entry with no _path")
        if entry.get("path_type") != "directory":
            rows[clean_name(entry["_path"])] = _row(entry, source)
    return rows


def _row(entry: dict[str, Any], source: str) -> Listed:
    size, sha256, prefix = map(entry.get, ("size_in_bytes", "sha256", "prefix_placeholder"))
    if not (
        isinstance(size, int | None)
        and isinstance(sha256, str | None)
        and isinstance(prefix, str | None)
    ):
        raise InputError(f"{source} has a malformed entry for {entry['_path']!r}")
    placeholder = Placeholder(prefix, entry.get("file_mode") == "binary") if prefix else None
    is_link = entry.get("path_type") == "softlink"
    # micromamba records no placeholder: that the installed hash differs is the only sign of one.
    if sha256 and (entry.get("sha256_in_prefix") or sha256) != sha256:
        size = sha256 = None
    return Listed(size, sha256.lower() if sha256 else None, placeholder, is_link)


def _legacy_rows(files: bytes, has_prefix: bytes) -> dict[str, Listed]:
    placeholders = {}
    for line in _lines(has_prefix):
        match = _HAS_PREFIX_LINE.fullmatch(line)
        prefix, mode, path = match.groups() if match else (_OLDEST_PLACEHOLDER, "text", line)
        placeholders[clean_name(path.strip('"'))] = Placeholder(prefix.strip('"'), mode == "binary")
    paths = map(clean_name, _lines(files))
    return {path: Listed(placeholder=placeholders.get(path)) for path in paths}


def _lines(data: bytes) -> list[str]:
    limits.check_member_count(data.count(b"\n"))
    lines = (line.strip() for line in decode(data).split("\n"))
    return [line for line in lines if line and not line.startswith("#")]
