"""What a wheel's name and a .dist-info folder say, whichever machine tfpkg runs on."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from tfpkg.core import limits
from tfpkg.core.errors import InputError
from tfpkg.core.text import decode
from tfpkg.ecosystems.wheel.markers import Uname, marker_variables, uname_of
from tfpkg.model.members import Listed, Manifest, clean_name
from tfpkg.model.package import Dependency, EcosystemName, Metadata

DIST_INFO_FILE = re.compile(r"([^/]+\.dist-info)/(METADATA|WHEEL|RECORD)")
_MAX_HEADER_BYTES = 4 << 20
_MAX_TAGS = 256
_BLANK_LINE = re.compile(rb"\n\r?\n")
_FOLD = re.compile(r"\r?\n(?=[ \t])")
_CPYTHON_TAG = re.compile(r"[cp]p(\d)(\d{1,3})")
_TAGS_IN_NAME = re.compile(r"(?:[^-]+-){4,5}((?:manylinux|musllinux|macosx)[\w.]+)\.whl")

_SIZE = re.compile(r"[0-9]{0,20}")
_HASHES = {
    name: hashlib.new(name, usedforsecurity=False).digest_size
    for name in hashlib.algorithms_guaranteed
    if not name.startswith("shake")
}
_MAX_LENGTH = 4096
_MAX_EXTRAS = 32
_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']+)["']|["']([\w.-]+)["']\s*==\s*extra""")
# pip long accepted ">=2.0.*", and old wheels have it.
_ORDERED_WILDCARD = re.compile(r"([<>]=?\s*\d[\d.]{0,40}?)\.\*")


def dist_info_folders(paths: Iterable[str]) -> list[str]:
    return sorted({match[1] for match in map(DIST_INFO_FILE.fullmatch, paths) if match})


def read_wheel_info(info: Mapping[str, bytes]) -> Manifest:
    """Parses a wheel's metadata. `info` has the contents of the files that match DIST_INFO_FILE."""
    folders = dist_info_folders(info)
    if len(folders) > 1:
        raise InputError(f"a wheel has one .dist-info folder, and this has {len(folders)}")
    if not folders or f"{folders[0]}/METADATA" not in info:
        raise InputError("its .dist-info folder has no METADATA")
    return read_dist_info(folders[0], info)


def read_dist_info(folder: str, info: Mapping[str, bytes], python: str | None = None) -> Manifest:
    """Parses one .dist-info folder. `python` is the version that it is installed for, if any."""
    about, wheel, record = (f"{folder}/{name}" for name in ("METADATA", "WHEEL", "RECORD"))
    damaged = {path: "it is missing" for path in (wheel, record) if path not in info}
    headers = _headers(info[about], about)
    for key in ("name", "version"):
        if not any(headers[key]):
            raise InputError(f"{about} gives no {key}")
    if len(headers["requires-dist"]) > limits.MAX_REQUIREMENTS:
        raise InputError(f"{about} is over the limit of {limits.MAX_REQUIREMENTS:,} requirements")
    wheel_headers = _headers(info.get(wheel, b""), wheel)
    if not any(re.fullmatch(r"[01](\.\d+)*", text) for text in wheel_headers["wheel-version"]):
        damaged.setdefault(wheel, "it gives no Wheel-Version that pip installs")
    platforms, built_for = _read_tags(wheel_headers["tag"])
    depends: list[Dependency] = []
    for text in headers["requires-dist"]:
        try:
            depends += parse_requirement(text, python or built_for, uname_of(platforms))
        except InputError as error:
            damaged.setdefault(about, str(error))
    metadata = Metadata(
        ecosystem=EcosystemName.PIP,
        name=re.sub(r"[-_.]+", "-", headers["name"][0]).lower(),
        version=headers["version"][0],
        depends=tuple(depends),
        requires_dist=tuple(headers["requires-dist"]),
        platforms=platforms,
        python=built_for,
    )
    rows, flaw = _read_record(info.get(record, b""), record)
    flaws = {record: flaw} if flaw else {}
    return Manifest(metadata, "RECORD", rows, damaged, flaws=flaws, is_enforced=False)


def platforms_in_name(file_name: str) -> tuple[str, ...]:
    match = _TAGS_IN_NAME.fullmatch(file_name)
    return tuple(match[1].split(".")) if match else ()


def as_named(metadata: Metadata, file_name: str) -> Metadata:
    """A wheel's metadata with the platforms of its file's name, and the requirements for those.

    Installers go by the name and not by WHEEL, and some publishers retag by renaming.
    """
    platforms = platforms_in_name(file_name) or metadata.platforms
    depends = metadata.depends
    if uname_of(platforms) != uname_of(metadata.platforms):
        depends = depends_on(metadata, None, platforms)
    return replace(metadata, platforms=platforms, depends=depends)


def depends_on(
    metadata: Metadata, python: str | None, tags: Iterable[str]
) -> tuple[Dependency, ...]:
    """A wheel's dependencies on the system of these tags. Its own Python, if it has one, wins."""
    uname, depends = uname_of(tags), list[Dependency]()
    for text in metadata.requires_dist:
        with suppress(InputError):  # It was reported as damage when the wheel was read.
            depends += parse_requirement(text, metadata.python or python, uname)
    return tuple(depends)


@lru_cache(maxsize=4096)
def parse_requirement(text: str, python: str | None, uname: Uname) -> tuple[Dependency, ...]:
    """Parses a Requires-Dist line into one Dependency, or one for each extra that asks for it.

    The result is empty if the marker rules the requirement out.
    """
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    if len(text) > _MAX_LENGTH:
        raise InputError(f"a requirement is over the limit of {_MAX_LENGTH} characters")
    variables = marker_variables(python, uname)
    named = dict.fromkeys(canonicalize_name(a or b) for a, b in _EXTRA.findall(text)[:_MAX_EXTRAS])
    try:
        requirement = Requirement(_ORDERED_WILDCARD.sub(r"\1", text))
        marker = requirement.marker
        extras = [
            e for e in ("", *named) if not marker or marker.evaluate(variables | {"extra": e})
        ]
    except (ValueError, KeyError, SyntaxError, RecursionError) as error:
        raise InputError(f"its requirement {text[:80]!r} is not valid") from error
    name, constraint = canonicalize_name(requirement.name), str(requirement.specifier)
    if "" in extras:
        return (Dependency(name, constraint, text),)
    return tuple(Dependency(name, constraint, text, extra, optional=True) for extra in extras)


def _headers(data: bytes, source: str) -> defaultdict[str, list[str]]:
    end = _BLANK_LINE.search(data)
    head = data[: end.start()] if end else data
    if len(head) > _MAX_HEADER_BYTES:
        raise InputError(f"{source} is over the limit of {_MAX_HEADER_BYTES >> 20} MB of headers")
    headers = defaultdict(list)
    for line in _FOLD.sub("", decode(head)).split("\n"):
        key, _, value = line.partition(":")
        headers[key.strip().lower()].append(value.strip())
    return headers


def _read_tags(tags: list[str]) -> tuple[tuple[str, ...], str | None]:
    """The platforms, and the Python if there is just one that the wheel can serve."""
    platforms: list[str] = []
    pythons = set()
    for tag in tags[:_MAX_TAGS]:
        if len(parts := tag[: limits.MAX_NAME_BYTES].split("-")) == 3:
            platforms += parts[2].split(".")
            match = _CPYTHON_TAG.fullmatch(parts[0])
            pythons.add(f"{match[1]}.{match[2]}" if match and parts[1] != "abi3" else None)
    return tuple(dict.fromkeys(platforms)), pythons.pop() if len(pythons) == 1 else None


def _read_record(data: bytes, source: str) -> tuple[dict[str, Listed], str | None]:
    """The rows of a RECORD, and what is wrong with the first that can't be used in full."""
    if data.count(b",") > limits.MAX_JSON_VALUES:
        raise InputError(f"{source} is over the limit of {limits.MAX_JSON_VALUES:,} values")
    reader = csv.reader(io.StringIO(decode(data), newline=""))
    rows, flaw = {}, None
    try:
        for row in reader:
            limits.check_member_count(reader.line_num)
            if not row or row[0].endswith("/"):
                continue
            if len(row) < 3 or not _SIZE.fullmatch(row[-1]):
                flaw = flaw or f"its line {reader.line_num} is no path, hash and size"
                rows[clean_name(row[0])] = Listed()
                continue
            # Some build tools don't quote a path with a comma in it.
            path, field, size = ",".join(row[:-2]), row[-2], row[-1]
            rows[clean_name(path)] = listed = _listed(int(size) if size else None, field)
            if field and not listed.digest:
                flaw = flaw or f"its line {reader.line_num} has a hash of no known kind"
    except csv.Error as error:
        raise InputError(f"{source} is not valid CSV ({error})") from error
    return rows, flaw


def _listed(size: int | None, field: str) -> Listed:
    """A digest that isn't Base64 is kept as text, and so matches no file."""
    algorithm, _, digest = field.partition("=")
    if (algorithm := algorithm.lower()) not in _HASHES:
        return Listed(size)
    # Some tools write hexadecimal, against the specification.
    if len(digest) != 2 * _HASHES[algorithm]:
        with suppress(ValueError):
            digest = base64.urlsafe_b64decode(digest + "==").hex()
    return Listed(size, digest.lower() or field, algorithm=algorithm)
