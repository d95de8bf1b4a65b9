"""Recognise the folders of a build machine by how the builders spell them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

import stringzilla

from tfpkg.core.text import encode
from tfpkg.model.build_path import Root, Spelled

MAX_PATH = 4096
PIECE_ALIGNMENT = 16


_NEEDLES = (
    b"/build",
    b"/_build",
    b"_placehold_",
    b"bld/",
    b"root/",
    b"/_bazel_",
    b"/pip-",
    b"cibuildwheel",
    b"/home/conda/feed",
)
"""Every spelling below holds one of these. Each costs a pass over all data, so they are few.

The last is the first piece of conda-forge's folders, for linkers that scatter the pieces.
"""

_NAME = rb"[\w.+@~%\x80-\xff-]"
# The brackets around single letters keep this file from being a finding of its own.
_SPELLINGS = (
    (Root.HOST_PREFIX, rb"/(?:_h_env|host_env|_t_env|_test_env|test_env)_placehold_[a-z_]*"),
    (Root.BUILD_PREFIX, rb"(?<=[^/])/_?build_env"),
    (Root.WORK, rb"/(?:conda-bld|build_artifacts|croot|build/\w{8})/NAME+_\d{10,13}(?:/work\w*)?"),
    (Root.WORK, rb"/(?:conda-bld|build_artifacts)/NAME+/work"),
    (Root.WORK, rb"/bld/rattler[-]build_NAME+(?:/work)?"),
    (Root.WORK, rb"(?<=[^/])/execroot/NAME+"),
    (Root.WORK, rb"/_bazel_NAME+/[0-9a-f]{8,32}"),
    (Root.WORK, rb"/pip-(?:build-env|req-build|install|wheel|build)-\w{6,8}(?:/overlay|/normal)?"),
    (Root.WORK, rb"/build-(?:env|via-sdist)-\w{8}|/uv/builds-v\d+/NAME+"),
    (Root.WORK, rb"^/tmp/[c]ibuildwheel|^/project(?=/build/(?:lib|temp)\.linux-)"),
)
_ROOTS = tuple(
    (kind, re.compile(b"(?:%s)(?!%s)" % (pattern.replace(b"NAME", _NAME), _NAME)))
    for kind, pattern in _SPELLINGS
)
_MARK = re.compile(
    rb"build_env|env_placehold_|conda-bld/|build_artifacts/|/croot/|/build/\w{8}/\S+_\d{13}"
    rb"|rattler-build_|/execroot/|/_bazel_|/pip-\w+-|/build-(?:env|via)|/builds-v\d|/cibuildwheel"
    rb"|/project/build/|/home/conda/feed"
)
_MARK_START = re.compile(rb"/(?:_build(?:_(?:en?)?)?+|build_(?:en?)?+)(?![/\0v])")
MARK_END = b"d_env"
_WORD_CHARACTER = rb"[\w.+@~%/\x80-\xff-]"
_REST_OF_WORD = re.compile(_WORD_CHARACTER + b"*")
_FROM_A_SLASH = re.compile(b"/" + _WORD_CHARACTER + b"*")
_ABSOLUTE = re.compile(
    rb"(?:(?<=file://)|(?<=:-)|(?<=\\[nt])|(?<=-[ILB])|(?<=-isystem)"
    rb"|(?<![\w.+@~%/})\x80-\xff-])(?!//))/" + _WORD_CHARACTER + b"+"
)
"""Neither a URL, nor the rest of a relative path, nor what follows a variable."""

_SOURCE = re.compile(
    rb"(?:\.(?:c|cc|cpp|cxx|c\+\+|C|h|hh|hpp|hxx|h\+\+|H|inc|inl|ipp|tcc|tpp|def|td|cu|cuh|s|S|asm"
    rb"|f|f77|f90|F|F90|go|y|l|yy|ll|pyx|pxd|pxi|proto|o|gcda|dwo)|/include/c\+\+/[\w./+-]+)\.?$"
)
_RUST_SOURCE = re.compile(rb"\w\.rs(?![tpa]$)|/src/[\w./+-]{,300}\.rs")
"""Rust's strings have no NUL, so anything may follow the extension."""
_PROSE = re.compile(rb"\s(?!--[\w-]+=\S*$)")
_COMPILER_FLAG = re.compile(
    rb"(?:^|[\s\"'=])(?:-[ILB]\s*/|-isystem|-O[0-3s]\b|-W[la],|-f[a-zPIC-]{3,}|-std=|-march="
    rb"|--(?:sysroot|prefix|build|host)=)"
)


def is_source(path: bytes) -> bool:
    return _SOURCE.search(path) is not None or is_rust_source(path)


def is_rust_source(path: bytes) -> bool:
    return b".rs" in path and _RUST_SOURCE.search(path) is not None


def is_build_command(text: bytes) -> bool:
    """A compiler's or configure's command line, which programs keep to show how they were built."""
    return b" " in text.strip() and _COMPILER_FLAG.search(text) is not None


def looks_inert(text: bytes, spelled: Spelled) -> bool:
    """Whether a string is spelled like a source path, a message, or a record of the build."""
    return (
        is_source(text[spelled.start : spelled.end])
        or _PROSE.search(text, 0, spelled.start) is not None
        or is_build_command(text)
    )


@cache
def _needles(folders: tuple[str, ...]) -> tuple[bytes, ...]:
    """A compiler may keep only the head of a folder's name in one piece."""
    return _NEEDLES + tuple({folder[:16] for folder in _given(folders)})


def is_marked(text: bytes, folders: tuple[str, ...]) -> bool:
    """Whether `text` may be part of a build path. A quick test that needs no whole path."""
    return bool(_MARK.search(text)) or any(f[:16] in text for f in _given(folders))


def may_be_marked(immediates: bytes, folders: tuple[str, ...]) -> bool:
    """The same for text from immediates, which overlap and are no longer than 8 bytes."""
    fragments = (b"build", *(folder[:8] for folder in _given(folders)))
    return is_marked(immediates, ()) or any(fragment in immediates for fragment in fragments)


def is_cut_mark(data: bytes, at: int, offset: int) -> bool:
    """Whether half of "_build_env" is at the edge of a piece; `offset` is that of `data`.

    The other half may be in an immediate, or in a piece that the linker put elsewhere.
    """
    if start := _MARK_START.match(data, at):
        return (offset + start.end()) % PIECE_ALIGNMENT == 0
    edge = at - (offset + at) % PIECE_ALIGNMENT
    return data.startswith(MARK_END, at) and b"/_buil".endswith(data[edge:at])


def marked_words(text: bytes, folders: tuple[str, ...]) -> Iterator[tuple[int, bytes]]:
    """(index, word) from a slash to a word's end. Unlike a path, it may follow any constant."""
    for word in _FROM_A_SLASH.finditer(text):
        if is_marked(word[0], folders):
            yield word.start(), word[0]


def has_needle(data: bytes, folders: tuple[str, ...]) -> bool:
    """Whether `needle_offsets` has any. It settles nearly all of a package's thousands of files."""
    return any(map(stringzilla.Str(data).__contains__, _needles(folders)))


def needle_offsets(data: bytes, folders: tuple[str, ...], *more: bytes) -> Iterator[int]:
    haystack = stringzilla.Str(data)
    for needle in (*_needles(folders), *more):
        at = haystack.find(needle)
        while at >= 0:
            yield at
            at = haystack.find(needle, at + len(needle))


def find_paths(text: bytes, folders: tuple[str, ...] = ()) -> list[Spelled]:
    """The build paths in a string or a line, in order."""
    found = []
    resume = 0
    for word in _ABSOLUTE.finditer(text):
        if word.start() >= resume and (spelled := _recognise(text, word, folders)):
            found.append(spelled)
            resume = spelled.end
    return found


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


@cache
def _given(folders: tuple[str, ...]) -> tuple[bytes, ...]:
    """The longest first, so that it wins over a folder that holds it."""
    names = {encode(folder).rstrip(b"/") for folder in folders}
    return tuple(sorted(filter(None, names), key=lambda name: (-len(name), name)))


def _recognise(text: bytes, word: re.Match[bytes], folders: tuple[str, ...]) -> Spelled | None:
    start, end = word.span()
    spelled = None
    if end - start <= MAX_PATH and _MARK.search(word[0]):
        roots = ((kind, pattern.search(word[0])) for kind, pattern in _ROOTS)
        spelled = next((Spelled(start, start + m.end(), end, kind) for kind, m in roots if m), None)
    if spelled and spelled.kind is not Root.WORK:
        return spelled
    for folder in _given(folders):
        # Matched in the text and not in the word, as a given folder may have spaces in it.
        if text.startswith(folder, start):
            rest = _REST_OF_WORD.match(text, start + len(folder))
            if rest and rest[0][:1] in (b"", b"/"):
                return Spelled(start, rest.start(), rest.end(), Root.GIVEN)
    return spelled
