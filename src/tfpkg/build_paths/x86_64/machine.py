"""Follow constants and addresses through x86-64 instructions, along one path of a function.

Only the instructions that compilers use to move a string have a meaning here. Whatever goes into
any other instruction is recorded as such, so that a repair can refuse to touch it.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

from tfpkg.build_paths.x86_64.instructions import Instruction, Memory, Operand, Register
from tfpkg.build_paths.x86_64.references import Spans
from tfpkg.build_paths.x86_64.values import (
    Data,
    Opaque,
    Pointer,
    PointerUse,
    Reference,
    Trace,
    Value,
    cell_at,
    copies_made,
)
from tfpkg.core.record import plain_record
from tfpkg.platforms.linux.elf.file import ET_EXEC, PF_W, ElfFile

ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
RESULTS = ("rax", "rdx")
KEPT_BY_CALLS = frozenset({"rbx", "rbp", "rsp", "r12", "r13", "r14", "r15"})
_LONGEST_READ = 8192
_REMEMBERED_STORES = 128
"""Every branch copies them."""


@plain_record
class Watch:
    """The data to look out for."""

    elf: ElfFile
    spans: Spans
    slots: Mapping[int, Reference]
    """The words of data that point into `spans`, by their address."""
    got: int | None
    """Where code that is built with -mcmodel=large counts its addresses from."""

    def constant(self, address: int, size: int) -> Data | None:
        for segment in self.elf.loads:
            inside = segment.address <= address <= segment.address + segment.size - size
            if inside and (not segment.flags & PF_W or address in self.spans):
                return Data.stored_at(self.elf.read_address(address, size), address)
        return None


@dataclass
class Machine:
    watch: Watch
    trace: Trace
    epoch: int
    """The address of the last call or entry, which names the registers not written since."""
    registers: dict[str, Value] = field(default_factory=dict)
    memory: dict[Opaque, Value] = field(default_factory=dict)
    stores: tuple[tuple[Opaque, Value], ...] = ()
    """Of known bytes and watched pointers, since the last call."""

    def fork(self) -> Machine:
        return replace(self, registers=dict(self.registers), memory=dict(self.memory))

    def matters(self, value: Value) -> bool:
        if isinstance(value, Pointer):
            return value.origin.target in self.watch.spans or value.address in self.watch.spans
        return isinstance(value, Data) and value.is_text

    def signature(self) -> Hashable:
        """Paths that reach an instruction with the same signature need not both go on."""
        held = frozenset(item for item in self.registers.items() if self.matters(item[1]))
        return held, frozenset(value for _, value in self.stores if self.matters(value))

    def register(self, name: str) -> Value:
        return self.registers.get(name) or Opaque(name if name in KEPT_BY_CALLS else self._id(name))

    def read(self, at: Instruction, operand: Operand, size: int = 8) -> Value:
        """`size` is that of the destination, which an immediate takes on."""
        if isinstance(operand, int):
            return self._immediate(at, operand, size)
        if isinstance(operand, Memory):
            return self.load(self.address(at, operand), operand.size)
        value = self.register(operand.name)
        if isinstance(value, Data) and operand.size:
            return value.part(0, operand.size)
        if operand.size >= (4 if isinstance(value, Pointer) else 8):
            return value
        self.inspect(value)
        return Opaque(at.address)

    def write(self, at: Instruction, operand: Operand, value: Value) -> None:
        if isinstance(operand, Memory):
            if isinstance(value, Data):
                value = value.part(0, operand.size or 1)
            self.store(self.address(at, operand), value)
        elif isinstance(operand, Register):
            if not operand.size:
                self.inspect(value)
                value = Opaque(at.address)
            self.registers[operand.name] = value

    def address(self, at: Instruction, operand: Memory) -> Value:
        if operand.base == "rip":
            target = at.end + operand.displacement
            self.trace.reached.add(target)
            return Pointer(target, Reference(target, at.end - 4, 4, base=at.end))
        value: Value = self._immediate(at, operand.displacement, 8, is_number=False)
        if isinstance(value, Pointer) and (operand.base or operand.scaled):
            self.inspect(value)  # Without -fPIC, code indexes a string by its address.
        if operand.base:
            value = self.add(self.register(operand.base), value)
        if operand.scaled:
            index = self.register(operand.scaled)
            if isinstance(index, Data):
                index = Data.computed(index.number * operand.scale)
            elif operand.scale > 1:
                index = Opaque((hash(index), operand.scale))
            value = self.add(value, index)
        return value

    def add(self, left: Value, right: Value) -> Value:
        if isinstance(left, Data):
            left, right = right, left
        if isinstance(right, Data):
            if isinstance(left, Pointer):
                return Pointer(left.address + right.number, left.origin)
            if isinstance(left, Opaque):
                return Opaque(left.name, left.offset + right.number)
            return Data.computed(left.number + right.number)
        for offset, base in ((left, right), (right, left)):
            if self._is_got_offset(offset) and not self.matters(base):
                return offset  # It already stands for the sum.
        self.inspect(left)
        self.inspect(right)
        one, other = cell_at(left), cell_at(right)
        return Opaque(hash(one.name) + hash(other.name), one.offset + other.offset)

    def load(self, address: Value, size: int) -> Value:
        if isinstance(address, Pointer) and 0 < size <= _LONGEST_READ:
            if size >= 8 and (slot := self.watch.slots.get(address.address)):
                return Pointer(slot.target, slot)
            if data := self.watch.constant(address.address, size):
                self._note_constant(data)
                return data
        known = self.memory.get(cell_at(address))
        if isinstance(known, Data) and 0 < size <= len(known.value):
            return known.part(0, size)
        if known and not isinstance(known, Data) and size == 8:
            return known
        return Opaque(hash((cell_at(address), size)))

    def store(self, address: Value, value: Value) -> None:
        self.memory.pop(cell_at(address), None)
        self.memory[cell_at(address)] = value
        if len(self.memory) > _REMEMBERED_STORES:
            del self.memory[next(iter(self.memory))]
        if isinstance(value, Data) or self.matters(value):
            self.stores += ((cell_at(address), value),)

    def inspect(self, value: Value) -> None:
        """The value goes into something that isn't modelled."""
        if isinstance(value, Data) and len(value.value.rstrip(b"\0")) > 1:
            self.trace.inspected.update(value.places)
        elif isinstance(value, Pointer) and self.matters(value):
            self.trace.uses.add(PointerUse(value, computed_with=True))

    def note_access(self, operand: Memory) -> None:
        """Walking a string byte by byte needs no length; any other access through a pointer may."""
        for name in (operand.base, operand.scaled):
            value = self.registers.get(name or "")
            if isinstance(value, Pointer) and (operand.size > 1 or abs(operand.displacement) > 1):
                self.inspect(value)

    def hand_over(self, at: Instruction, names: tuple[str, ...], callee: int | None) -> None:
        """Control leaves the function, for now or for good, with these registers."""
        passed = tuple(self.register(name) for name in names)
        if callee is not None:
            self.trace.reached.add(callee)
        for value in passed:
            if isinstance(value, Pointer) and self.matters(value):
                self.trace.uses.add(PointerUse(value, passed, callee))
        self.finish_stores()
        self.registers = {k: v for k, v in self.registers.items() if k in KEPT_BY_CALLS}
        self.epoch = at.address

    def finish_stores(self) -> None:
        for where, value in self.stores:
            if isinstance(value, Pointer):
                fields = (self.memory.get(Opaque(where.name, where.offset + d)) for d in (-8, 8))
                self.trace.uses.add(PointerUse(value, tuple(filter(None, fields))))
        if any(isinstance(value, Data) and value.is_text for _, value in self.stores):
            self.trace.copies.update(copies_made(self.stores))
        self.stores = ()

    def _is_got_offset(self, value: Value) -> bool:
        return isinstance(value, Pointer) and value.origin.base == self.watch.got

    def _id(self, name: str) -> Hashable:
        return name, self.epoch

    def _immediate(self, at: Instruction, number: int, size: int, is_number: bool = True) -> Value:
        data = Data.computed(number, size)
        if self.watch.elf.type == ET_EXEC and size >= 4 and self.watch.elf.offset_of(number):
            index = at.code.rfind(data.value[:4])
            return Pointer(number, Reference(number, at.address + index, 4))
        if not is_number:
            return data
        if at.mnemonic == "movabs" and (got := self.watch.got) is not None:
            target = got + data.number
            if target in self.watch.spans or target in self.watch.slots:
                return Pointer(target, Reference(target, at.end - 8, 8, base=got))
        for stored in (size, min(size, 4)):
            if len(at.code) > stored and at.code.endswith(data.value[:stored]):
                places = (*range(at.end - stored, at.end), *data.places[stored:])
                data = Data(data.value, places)
                break
        first = at.operands[0]
        if not (isinstance(first, Register) and first.name == "rsp"):
            self._note_constant(data)
        return data

    def _note_constant(self, data: Data) -> None:
        if data.is_text:
            self.trace.texts.add(data)
        if len(data.value) > 1:
            self.trace.numbers.update(data.part(at, 8).number for at in (0, 8))
