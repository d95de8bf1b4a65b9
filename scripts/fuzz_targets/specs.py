"""Specs, and the links that an index offers."""

from contextlib import suppress

from packaging.specifiers import SpecifierSet

from tfpkg.core.errors import TfpkgError
from tfpkg.core.text import redact
from tfpkg.platforms.linux.platform import Linux
from tfpkg.registry import REGISTRY
from tfpkg.sources.pypi.candidates import parse_candidates, releases
from tfpkg.sources.specs import parse_input
from tfpkg.sources.system import System


def run(data: bytes) -> None:
    text = data.decode(errors="replace")
    redact(text)
    releases(
        parse_candidates("op", text), SpecifierSet(), System(platform=Linux(), machine="x86_64")
    )
    with suppress(TfpkgError):
        str(parse_input(text, REGISTRY))


def seeds() -> list[bytes]:
    return [
        b"tensorflow[and-cuda]>=2.15,<2.17",
        b"https://me:secret@host/t/token/channel::tensorflow=2.19=cpu*",
        b"https://host/op-1.0-cp38-abi3-manylinux1_x86_64.whl (requires-python:>=3.8)",
    ]
