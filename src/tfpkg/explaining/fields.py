"""Works out the fields that a message's text doesn't hold, and fills them into its prose.

| field | value |
|---|---|
| `culprit` | the name of the binary that is blamed, or "A library" |
| `subjects` | the match's subjects, as a list in words |
| `framework` | the name of the framework that the message is about |
| `provider` | whoever should define the symbol |
| `build_folder` | the folder of the build machine among those that XLA searched |
| `architecture`, `gpu` | the GPU, as in "sm_90" and for --gpu |
| `target`, `fixable` | in commands, the arguments for `tfpkg audit` and for `tfpkg fix` |
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from tfpkg.build_paths.scan.spelling import find_paths
from tfpkg.core.text import encode
from tfpkg.explaining.scanning import Sighting
from tfpkg.explaining.symbols import owner_of, unprefixed
from tfpkg.frameworks.base import Framework

_OF_THE_WHOLE_LOG = ("site", "capability", "architecture", "folders")


def shared_fields(sightings: Sequence[Sighting]) -> dict[str, str]:
    """The fields that hold for every message in a log, wherever in it they were said."""
    return {
        name: value
        for sighting in reversed(sightings)
        for name, value in sighting.fields.items()
        if name in _OF_THE_WHOLE_LOG
    }


def framework_of(
    sighting: Sighting, signs: Sequence[Sighting], frameworks: Sequence[Framework]
) -> Framework:
    """The framework that a message is about: by the names in it, or else by the nearest sign.

    `signs` are the log's messages that only one framework has.
    """
    fields = sighting.fields
    symbol, library = unprefixed(fields.get("symbol", "")), fields.get("library", "")
    for framework in frameworks:
        if framework.owns_symbol(symbol) or framework.owns_library(posixpath.basename(library)):
            return framework
    nearest = min(signs, key=lambda sign: abs(sign.position - sighting.position), default=None)
    sign = nearest.message.framework if nearest else None
    return sign or owner_of(symbol, frameworks) or frameworks[0]


def completed(given: Mapping[str, str], framework: Framework) -> dict[str, str]:
    fields = dict(given)
    if user := fields.pop("user", None):  # dyld names the opened file, then the one at fault.
        fields["file"] = user
    if "symbol" in fields:
        fields["symbol"] = unprefixed(fields["symbol"])
    owner = owner_of(fields.get("symbol", ""), [framework])
    fields["culprit"] = posixpath.basename(fields.get("file", "")) or "A library"
    fields["framework"] = framework.title
    fields["provider"] = owner.title if owner else "the defining library"
    if number := re.fullmatch(r"(\d+)(\d)", fields.pop("architecture", "")):
        fields.setdefault("capability", f"{number[1]}.{number[2]}")
    fields["gpu"] = fields.get("capability", "auto")
    if "capability" in fields:
        fields["architecture"] = fields["gpu"].replace(".", "")
    if folder := next(filter(_is_of_the_build, fields.get("folders", "").split()), None):
        fields["build_folder"] = folder
    return fields


def filled(texts: Iterable[str], fields: Mapping[str, str]) -> Iterator[str]:
    """Those of the texts whose fields are all known."""
    for text in texts:
        with suppress(KeyError):
            yield text.format_map(fields)


def _is_of_the_build(folder: str) -> bool:
    # XLA makes some folders from its own place, which in a build's tests is a build folder too.
    is_derived = any(part in folder for part in ("/../", "-packages/", ".runfiles/"))
    return not is_derived and bool(find_paths(encode(folder)))
