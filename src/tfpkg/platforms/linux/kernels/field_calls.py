"""Follows a pointer through x86-64 code, to find the virtual calls on what it leads to.

A value is the chain of offsets by which it was loaded from that pointer, the context. So
`context->params_->device` may be (16, 24), its vtable (16, 24, 0), and a method (16, 24, 0, 48).
Any other value is forgotten. Each instruction is visited once, on the first path that reaches it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from tfpkg.build_paths.x86_64.functions import Functions
from tfpkg.build_paths.x86_64.instructions import (
    Instruction,
    Memory,
    Operand,
    Register,
    disassemble,
)
from tfpkg.build_paths.x86_64.machine import ARGUMENTS, KEPT_BY_CALLS
from tfpkg.build_paths.x86_64.relocations import Relocations
from tfpkg.model.layout import FieldCall
from tfpkg.platforms.linux.elf.file import ElfFile

Chain = tuple[int, ...]
_Arguments = tuple[tuple[str, Chain], ...]

_CALL_DEPTH = 3
_MAX_CODE_BYTES = 2 << 20
"""How much of one library is decoded, which takes some seconds."""
_VTABLE_CHAIN, _METHOD_CHAIN = 3, 4
"""The lengths of such chains. A vtable's last number is what was added to its address."""
_LOOK_AHEAD = 48
_DECODED_AT_ONCE = 160
_STACK_POINTER = Register("rsp", 8)
_ENDS = ("jmp", "ret", "ud2", "hlt", "int3")
_WRITES_NO_OPERAND = ("cmp", "test", "push", "nop", "bt")
_IMPLICIT_WRITES = {
    **dict.fromkeys(("mul", "div", "idiv", "cqo", "cdq", "rdtsc"), ("rax", "rdx")),
    **dict.fromkeys(("cdqe", "cmpxchg"), ("rax",)),
}


@dataclass
class _Summary:
    """What one function does with the chains that it is passed."""

    calls: dict[FieldCall, None] = field(default_factory=dict)
    """In the order that they were found."""
    result: Chain | None = None


@dataclass
class _State:
    chains: dict[str | int, Chain]
    """By a register's name, or by a place on the stack counted from rsp at the function's start."""
    frame: dict[str, int]
    """The places on the stack that rsp and rbp point at, as far as they are known."""

    def place(self, operand: Operand) -> str | int | None:
        if isinstance(operand, Register):
            return operand.name
        if isinstance(operand, Memory) and operand.base in self.frame and not operand.scaled:
            return self.frame[operand.base] + operand.displacement
        return None

    def read(self, operand: Operand) -> Chain | None:
        if isinstance(operand, int) or operand.size != 8:
            return None
        if (place := self.place(operand)) is not None:
            return self.chains.get(place)
        assert isinstance(operand, Memory)
        chain = None if operand.scaled else self.chains.get(operand.base or "")
        if chain is None or len(chain) == _METHOD_CHAIN:
            return None
        if len(chain) == _VTABLE_CHAIN:
            return (*chain[:-1], 0, chain[-1] + operand.displacement)
        if len(chain) == _VTABLE_CHAIN - 1 and operand.displacement:
            return None  # Of the object in a field, only the vtable matters.
        return (*chain, operand.displacement)

    def write(self, place: str | int | None, chain: Chain | None) -> None:
        if isinstance(place, str):
            self.frame.pop(place, None)
        if place is not None and chain is not None:
            self.chains[place] = chain
        elif place is not None:
            self.chains.pop(place, None)

    def step(self, at: Instruction) -> None:
        """Applies an instruction that is no jump or call."""
        mnemonic, operands = at.mnemonic, at.operands
        target = self.place(operands[0]) if operands else None
        source = operands[1] if len(operands) == 2 else None
        if mnemonic in ("push", "pop"):
            self._move_stack(-8 if mnemonic == "push" else 8)
        if target == "rsp" and mnemonic in ("add", "sub") and isinstance(source, int):
            self._move_stack(source if mnemonic == "add" else -source)
        elif mnemonic == "mov" and target == "rbp" and source == _STACK_POINTER:
            self.write("rbp", None)
            self.frame["rbp"] = self.frame.get("rsp", 0)
        elif mnemonic == "mov" and source is not None:
            self.write(target, self.read(source))
        elif mnemonic == "add" and isinstance(source, int) and target in self.chains:
            # Without optimisation, gcc adds a slot's offset to the vtable, and then loads.
            chain = self.chains[target]
            is_vtable = len(chain) == _VTABLE_CHAIN and chain[-1] == 0
            self.write(target, (*chain[:-1], source) if is_vtable else None)
        elif mnemonic not in _WRITES_NO_OPERAND:
            self.write(target, None)
            self.write(self.place(source) if mnemonic == "xchg" and source else None, None)
            is_string = mnemonic.startswith("rep")
            for name in ("rdi", "rsi", "rcx") if is_string else _IMPLICIT_WRITES.get(mnemonic, ()):
                self.write(name, None)

    def _move_stack(self, distance: int) -> None:
        if "rsp" in self.frame:
            self.frame["rsp"] += distance


class ContextTracer:
    def __init__(self, elf: ElfFile, relocations: Relocations) -> None:
        self._elf = elf
        self._relocations = relocations
        self._functions = Functions(elf)
        self._summaries: dict[tuple[int, _Arguments, int], _Summary] = {}
        self._instructions: dict[int, Instruction] = {}
        self._bytes_left = _MAX_CODE_BYTES

    @property
    def is_exhausted(self) -> bool:
        """Whether some code was passed over, because the limit on decoding was reached."""
        return self._bytes_left < 0

    def calls_of(self, function: int, context: str, depth: int = _CALL_DEPTH) -> list[FieldCall]:
        """The calls made by a function that gets the context in a register, and by its callees."""
        return list(self._summary(function, ((context, ()),), depth).calls)

    def _summary(self, start: int, arguments: _Arguments, depth: int) -> _Summary:
        key = (start, arguments, depth)
        if key not in self._summaries:
            summary = self._summaries[key] = _Summary()
            code = range(start, self._functions.around(start).stop)
            self._bytes_left -= len(code)
            visited: set[int] = set()
            pending = [] if self.is_exhausted else [(start, _State(dict(arguments), {"rsp": 0}))]
            while pending:
                pending += self._follow(code, visited, *pending.pop(), summary, depth)
        return self._summaries[key]

    def _instruction(self, address: int, code: range) -> Instruction | None:
        """Decodes only a little ahead, since most of a kernel's code never sees the context."""
        if address not in self._instructions and address in code:
            ahead = self._elf.read_up_to(address, min(_DECODED_AT_ONCE, code.stop - address))
            self._instructions |= {each.address: each for each in disassemble(ahead, address)}
        return self._instructions.get(address) if address in code else None

    def _follow(
        self,
        code: range,
        visited: set[int],
        address: int,
        state: _State,
        summary: _Summary,
        depth: int,
    ) -> Iterator[tuple[int, _State]]:
        """Walks one path, and yields its branches."""
        while state.chains and address not in visited and (at := self._instruction(address, code)):
            visited.add(address)
            address = at.end
            is_jump = at.mnemonic.startswith("j")
            target = at.operands[0] if at.operands else None
            if is_jump and isinstance(target, int) and target in code:
                yield target, _State(dict(state.chains), dict(state.frame))
            elif at.mnemonic in ("call", "jmp"):
                self._call(at, state, summary, depth)
                if is_jump and summary.result is None:
                    summary.result = state.chains.get("rax")
            elif at.mnemonic == "ret" and summary.result is None:
                summary.result = state.chains.get("rax")
            elif not is_jump:
                state.step(at)
            if at.mnemonic in _ENDS:
                return

    def _call(self, at: Instruction, state: _State, summary: _Summary, depth: int) -> None:
        method, result = state.read(at.operands[0]), None
        arguments = tuple((name, state.chains[name]) for name in ARGUMENTS if name in state.chains)
        if method and len(method) == _METHOD_CHAIN:
            if state.chains.get("rdi") == method[:2] and not self._returns_bool(at):
                summary.calls[FieldCall(method[0], method[1], method[3])] = None
        elif depth and arguments and (callee := self._callee(at)):
            inner = self._summary(callee, arguments, depth - 1)
            summary.calls |= inner.calls
            result = inner.result
        state.chains = {
            place: chain
            for place, chain in state.chains.items()
            if isinstance(place, int) or place in KEPT_BY_CALLS
        }
        state.write("rax", result)

    def _callee(self, at: Instruction) -> int | None:
        """The function of this library that a call reaches, directly or through the PLT or GOT."""
        target = at.operands[0]
        if isinstance(target, int):
            slot = self._relocations.slot_behind(target)
            return target if slot == target else self._relocations.pointers.get(slot)
        if isinstance(target, Memory) and target.base == "rip":
            return self._relocations.pointers.get(at.end + target.displacement)
        return None

    def _returns_bool(self, call: Instruction) -> bool:
        """Such a method is taken to be the kernel's own, as in `op_kernel().IsExpensive()`."""
        following = self._elf.read_up_to(call.end, _LOOK_AHEAD) if call.mnemonic == "call" else b""
        for each in disassemble(following, call.end):
            registers = (one for one in reversed(each.operands) if isinstance(one, Register))
            if result := next((one for one in registers if one.name == "rax"), None):
                return result.size == 1
            if each.mnemonic in ("call", *_ENDS):
                break
        return False
