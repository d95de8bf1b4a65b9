"""Finds a library's C++ classes by their run-time type information, which stripping keeps.

A typeinfo holds a vtable pointer, its name and its bases. A vtable holds a zero, a pointer to
the typeinfo, and then the methods.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import count

from tfpkg.build_paths.x86_64.relocations import Relocations
from tfpkg.core.record import plain_record
from tfpkg.core.text import decode, encode
from tfpkg.platforms.linux.elf.file import PF_X, ElfFile

_ONE_BASE = b"_ZTVN10__cxxabiv120__si_class_type_infoE"
_SEVERAL_BASES = b"_ZTVN10__cxxabiv121__vmi_class_type_infoE"
_PURE_VIRTUAL = b"__cxa_pure_virtual"
_LONGEST_NAME = 1024


@plain_record
class Subclass:
    name: str
    """As it is mangled in the typeinfo."""
    methods: dict[int, int]
    """By slot, the addresses of the virtual methods that the library itself defines."""


def subclasses(
    elf: ElfFile, relocations: Relocations, bases: Collection[str]
) -> Iterator[Subclass]:
    """The classes that can have objects, and that derive first of all from one of `bases`."""
    pointers = relocations.pointers
    typeinfos = _derived_typeinfos(relocations, {encode(f"_ZTI{name}") for name in bases})
    for slot, target in pointers.items():
        starts_vtable = (
            target in typeinfos
            and slot - 8 not in pointers
            and slot - 8 not in relocations.named_pointers
            and elf.read_up_to(slot - 8, 8) == bytes(8)
        )
        if starts_vtable and (methods := _methods(elf, relocations, slot + 8)):
            name = elf.read_up_to(pointers.get(target + 8, -1), _LONGEST_NAME).partition(b"\0")[0]
            # gcc puts a star before the name of a class in an anonymous namespace.
            yield Subclass(decode(name).lstrip("*"), methods)


def _derived_typeinfos(relocations: Relocations, bases: Collection[bytes]) -> set[int]:
    named = relocations.named_pointers
    found, children = [], defaultdict(list)
    for typeinfo, kind in named.items():
        if kind in (_ONE_BASE, _SEVERAL_BASES):
            first_base = typeinfo + (16 if kind == _ONE_BASE else 24)
            if named.get(first_base) in bases:
                found.append(typeinfo)
            else:
                children[relocations.pointers.get(first_base)].append(typeinfo)
    for typeinfo in found:  # It grows as it is walked.
        found += children.pop(typeinfo, ())
    return set(found)


def _methods(elf: ElfFile, relocations: Relocations, first: int) -> dict[int, int]:
    """Empty for an abstract class."""
    code = [segment.mapped for segment in elf.loads if segment.flags & PF_X]
    methods = {}
    for index in count():
        slot = first + 8 * index
        name, target = relocations.named_pointers.get(slot), relocations.pointers.get(slot)
        if name == _PURE_VIRTUAL:
            return {}
        if (name or b"").startswith(b"_ZT") or (name is None and target is None):
            break
        if target is not None and any(target in span for span in code):
            methods[index] = target
        elif target is not None:
            break
    return methods
