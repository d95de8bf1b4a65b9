"""x86-64 instructions as small records. The only module that imports capstone."""

from __future__ import annotations

import os
import re
import sys
import threading
from functools import lru_cache
from typing import Any, NamedTuple


class Register(NamedTuple):
    name: str
    """That of the whole register: "rax" for eax, and "xmm1" for ymm1."""
    size: int


class Memory(NamedTuple):
    size: int
    base: str | None
    scaled: str | None
    scale: int
    displacement: int


Operand = Register | Memory | int


class Instruction(NamedTuple):
    address: int
    code: bytes
    mnemonic: str
    """Without prefixes, except for "rep"."""
    operands: tuple[Operand, ...]

    @property
    def end(self) -> int:
        return self.address + len(self.code)


_SIZES = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "xmmword": 16, "ymmword": 32, "zmmword": 64}
_MEMORY = re.compile(r"(?:(\w+) ptr |ptr )?(?:(\w+):)?\[(.*?)\]")
_PREFIXES = re.compile(r"^(?:bnd|notrack|lock|repz(?= ret)) ")
_WINDOW = 1 << 14
"""capstone allocates some 250 bytes for each instruction of one call."""


def _registers() -> dict[str, Register]:
    families = [(f"r{x}x", f"e{x}x", f"{x}x", f"{x}l") for x in "abcd"]
    families += [(f"r{x}", f"e{x}", x, f"{x}l") for x in ("si", "di", "bp", "sp")]
    families += [(f"r{n}", f"r{n}d", f"r{n}w", f"r{n}b") for n in range(8, 16)]
    table = {
        name: Register(names[0], size)
        for names in families
        for name, size in zip(names, (8, 4, 2, 1), strict=True)
    }
    # Size 0: a high byte never gives the register's value, and writing it spoils that value.
    table |= {f"{x}h": Register(f"r{x}x", 0) for x in "abcd"}
    for letter, size in zip("xyz", (16, 32, 64), strict=True):
        table |= {f"{letter}mm{n}": Register(f"xmm{n}", size) for n in range(32)}
    return table


_REGISTERS = _registers()


@lru_cache(maxsize=8)
def _decoder(thread: int) -> Any:
    """A decoder is slow to make, and can't be shared by threads."""
    # conda-forge's build looks for its library under CONDA_PREFIX, and fails if that isn't set.
    is_unset = "CONDA_PREFIX" not in os.environ
    os.environ.setdefault("CONDA_PREFIX", sys.prefix)
    try:
        import capstone
    finally:
        if is_unset:
            os.environ.pop("CONDA_PREFIX", None)
    return capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)


def disassemble(code: bytes, address: int) -> list[Instruction]:
    """The instructions up to the end, or up to the first bytes that aren't one."""
    decoder = _decoder(threading.get_ident())
    instructions = []
    done, before = 0, -1
    while before < done < len(code):
        before = done
        window = code[done : done + _WINDOW]
        for at, size, mnemonic, text in decoder.disasm_lite(window, address + done):
            name = _PREFIXES.sub("", mnemonic) if " " in mnemonic else mnemonic
            instructions.append(Instruction(at, code[done : done + size], name, _operands(text)))
            done += size
    return instructions


@lru_cache(maxsize=4096)
def _operands(text: str) -> tuple[Operand, ...]:
    return tuple(_operand(part) for part in text.split(", ") if part)


def _operand(text: str) -> Operand:
    if text in _REGISTERS:
        return _REGISTERS[text]
    if memory := _MEMORY.match(text):
        return _memory(*memory.groups())
    try:
        return int(text, 0)
    except ValueError:
        # A masked or exotic register, whose value is never known.
        name = text.partition(" ")[0]
        return Register(_REGISTERS[name].name if name in _REGISTERS else name, 0)


def _memory(width: str | None, segment: str | None, terms: str) -> Memory:
    base = segment if segment in ("fs", "gs") else None
    index, scale, displacement = None, 1, 0
    for term in terms.replace(" - ", " + -").split(" + "):
        name, _, factor = term.partition("*")
        if not name[0].isalpha():
            displacement = int(name, 0)
        elif factor or base:
            index, scale = name, int(factor or 1)
        else:
            base = name
    return Memory(_SIZES.get(width or "", 0), base, index, scale, displacement)
