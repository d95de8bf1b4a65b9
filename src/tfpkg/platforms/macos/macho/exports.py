"""Reads what a slice exports, from its trie or else from its symbol table.

Where there is a trie, dyld reads nothing else. That matters: the symbol table of TensorFlow's
largest library has 240 MB of names.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfpkg.core.errors import DamagedBinaryError
from tfpkg.platforms.macos.macho.file import (
    LC_DYLD_EXPORTS_TRIE,
    LC_DYLD_INFO,
    LC_DYLD_INFO_ONLY,
    MAX_TABLE_BYTES,
    MachImage,
)
from tfpkg.platforms.macos.macho.numbers import read_uleb
from tfpkg.platforms.macos.macho.symbol_table import defined_symbols

Reexport = tuple[int, bytes]
"""The ordinal of the library that defines a symbol, and the symbol's name there."""

_IS_REEXPORT = 0x08
_MAX_NAME_BYTES = 2 * MAX_TABLE_BYTES
"""For the names of all nodes. Those that are no export have about as much as those that are."""
_MAX_RENAMED = 4096
_MAX_NODES = 4_000_000


def read_exports(image: MachImage) -> Iterator[tuple[bytes, Reexport | None]]:
    if command := image.command(LC_DYLD_EXPORTS_TRIE):
        offset, size = command.numbers(2)
    elif command := image.command(LC_DYLD_INFO, LC_DYLD_INFO_ONLY):
        offset, size = command.numbers(10)[8:]
    else:
        return ((name, None) for name in defined_symbols(image))
    return walk_trie(image.read(offset, size, "the export trie"))


def walk_trie(trie: bytes) -> Iterator[tuple[bytes, Reexport | None]]:
    """Each name in a trie, with its source if it is a re-export.

    A node has the size of its export's details, those details, and its children. A child has the
    text that it adds to the name, and its own offset.
    """
    pending = [(b"", 0)] if trie else []
    # In a tree no byte is read twice, so the count of unread bytes ends any loop.
    unread, names_left = len(trie), _MAX_NAME_BYTES
    pop, push, index = pending.pop, pending.append, trie.index
    try:
        for _ in range(_MAX_NODES):
            if not pending:
                return
            name, start = pop()
            size, at = trie[start], start + 1
            if size:
                if size > 0x7F:
                    size, at = read_uleb(trie, start)
                yield name, _reexport(trie, at, name) if trie[at] & _IS_REEXPORT else None
                at += size
            children = trie[at]
            at += 1
            while children:
                children -= 1
                end = index(0, at)
                longer = name + trie[at:end]
                child, at = read_uleb(trie, end + 1)
                push((longer, child))
                names_left -= len(longer)
                if names_left < 0:
                    raise DamagedBinaryError("the names in its export trie are too long")
            unread -= at - start
            if unread < 0:
                raise DamagedBinaryError("its export trie has a loop")
    except (IndexError, ValueError, OverflowError):
        raise DamagedBinaryError("a node of its export trie lies outside it") from None
    raise DamagedBinaryError(f"its export trie is over the limit of {_MAX_NODES:,} nodes")


def _reexport(trie: bytes, at: int, name: bytes) -> Reexport:
    _, at = read_uleb(trie, at)
    ordinal, at = read_uleb(trie, at)
    return ordinal, trie[at : trie.index(0, at, at + len(name) + _MAX_RENAMED)] or name
