"""Follows every use of some literals, through calls, copies and variables, to whatever reads it.

A walk begins at a function that refers to a literal, and enters each function that is handed it.
If the path leaves through that first function's result or arguments, its callers are walked too.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from heapq import heappop, heappush
from itertools import count

from tfpkg.build_paths.proof.effects import Effects
from tfpkg.build_paths.proof.library import LibraryCall, never_returns, repeat
from tfpkg.build_paths.proof.program import Program
from tfpkg.build_paths.proof.state import (
    IMAGE,
    SUFFIX,
    TABLE_REACH,
    Address,
    Area,
    Evidence,
    FlowState,
    Held,
    PathText,
    Region,
    unknown,
)
from tfpkg.build_paths.x86_64.instructions import Instruction, Register
from tfpkg.build_paths.x86_64.machine import ARGUMENTS, KEPT_BY_CALLS, RESULTS
from tfpkg.build_paths.x86_64.values import Reference
from tfpkg.core.record import plain_record

_BUDGET = 100_000
"""How many instructions are stepped through for one group of literals, which takes some seconds."""
_CODE_PER_STEP = 20_000
"""Searching this many bytes of code for references counts as one step."""
_DEEPEST_CALL = 10
_FARTHEST_CALLER = 4
_STACK_ARGUMENTS = 128
_NEARBY = 512
_DEAD_ENDS = ("ud2", "hlt", "int3")
_IF_ABOVE = dict.fromkeys(("a", "ae", "g", "ge", "ne", "ns"), True)
_IF_ABOVE |= dict.fromkeys(("b", "be", "l", "le", "e", "s"), False)


class _WalkEndedError(Exception):
    """Nothing more can be learned."""


@plain_record
class _Start:
    function: range
    entered: tuple[range, ...] = ()
    """The callees from which the path comes back up, each called by the one after it."""


def follow(
    program: Program,
    literals: Mapping[int, PathText],
    references: Iterable[Reference],
    may_grow: Callable[[bytes], bool],
) -> Evidence:
    """`literals` are by address. `may_grow` tells which strings another edit may lengthen."""
    follower = _Follower(Effects(program, literals, Evidence(), may_grow))
    with suppress(_WalkEndedError):
        follower.run(references)
    return follower.evidence


def _kept_by_calls(state: FlowState) -> dict[str, Held]:
    return {name: held for name, held in state.registers.items() if name in KEPT_BY_CALLS}


def _is_literal(value: Held) -> bool:
    return isinstance(value, Address) and value.region.area is Area.LITERAL


class _Follower:
    def __init__(self, effects: Effects) -> None:
        self._effects, self._program, self.evidence = effects, effects.program, effects.evidence
        texts = {effects.image(address): text for address, text in effects.literals.items()}
        self._globals = FlowState({}, {}, texts)
        self._starts: list[_Start] = []
        self._shared: set[Address] = set()
        self._sites: set[int] = set()
        self._reached: set[int] = set()
        self._entered: tuple[range, ...] = ()
        self._steps = 0
        self._longest = max(text.new for text in texts.values())
        self._changes_length = any(text.old != text.new for text in texts.values())

    def run(self, references: Iterable[Reference]) -> None:
        for reference in references:
            if function := self._program.functions.around(reference.site):
                self._starts.append(_Start(function))
                self._sites.add(reference.site)
        for address in self._effects.literals:
            for slot in self._program.slots_into(range(address, address + 1)):
                self._share(Address(IMAGE, slot), self._effects.image(address))
        # A walk that finds a new variable with the path in it makes the earlier ones incomplete.
        known = None
        while known != self._globals:
            known, done = self._globals.fork(), set()
            for start in self._starts:  # The list grows meanwhile.
                if start not in done:
                    done.add(start)
                    self._walk_from(start)
        for cell in self._globals.cells:
            if cell.offset not in self.evidence.variables_read:
                self.evidence.lose_track(
                    f"no code was seen to read its address at {cell.offset:#x}"
                )

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _BUDGET:
            self.evidence.refuse("it passes through more code than can be followed")
            self.evidence.may_be_format = True
            raise _WalkEndedError
        # An obstacle doesn't stop a text of the same length, whose formats must still be found.
        if self.evidence.obstacle and self._changes_length:
            raise _WalkEndedError

    def _share(self, place: Address, content: Held | PathText) -> None:
        """A global variable holds the path, so every function that could reach it is walked."""
        if isinstance(content, PathText):
            old = self._globals.texts.get(place, content)
            # The order of the functions isn't known, so a buffer can seem to feed on itself.
            if content.new > max(old.new, self._longest) + SUFFIX:
                content = old._replace(has_more=True)
            self._globals.texts[place] = max(old, content, key=lambda text: text.needs)
        else:
            self._globals.cells.setdefault(place, content)
        if place.region != IMAGE or place in self._shared:
            return
        self._shared.add(place)
        self._spend(self._program.code_size // _CODE_PER_STEP)
        at, relocations = place.offset, self._program.relocations
        reach = _NEARBY if isinstance(content, PathText) else TABLE_REACH
        size = content.needs if isinstance(content, PathText) else 1
        before = range(self._program.section_start(at, reach), at + 1)
        users = self._program.users(range(at, at + size), before.start)
        self._starts += [_Start(user) for user in sorted(users, key=lambda each: each.start)]
        holders = self._program.slots_into(before).items()
        if relocations.exported(at):
            self.evidence.lose_track(f"the variable at {at:#x} that holds it is exported")
        elif any(slot != to and not relocations.is_import(slot) for slot, to in holders):
            self.evidence.lose_track(f"data points at the variable at {at:#x} that holds it")

    def _walk_from(self, start: _Start) -> None:
        function = start.function
        self._effects = effects = self._effects.anew()
        self._entered = start.entered
        state = self._globals.fork()
        state.registers = {name: Address(Region(Area.CALLER, name)) for name in ARGUMENTS}
        exits = self._walk(function, function.start, state, ())
        # Clean-up after an exception, and some cases of a switch, are reached by no jump.
        for block in self._program.blocks_around(function, self._sites, self._reached):
            self.evidence.lose_track(f"no jump to the code at {block:#x} that uses it was found")
            exits += self._walk(function, block, self._globals.fork(), ())
        self._check_buffers()
        if not any([self._goes_to_caller(state) for state in exits]):  # noqa: C419 (all must run)
            return
        self._spend(3 * self._program.code_size // _CODE_PER_STEP)
        self.evidence.functions.add(function)
        callers, are_all = self._program.callers(function)
        if len(start.entered) >= _FARTHEST_CALLER or function in start.entered:
            callers, are_all = set(), False
        if not are_all:
            self.evidence.lose_track(f"the function at {function.start:#x} hands it to its callers")
            if effects.fills_callers_buffer:
                self.evidence.refuse(effects.fills_callers_buffer)
        ordered = sorted(callers, key=lambda each: each.start)
        self._starts += [_Start(caller, (*start.entered, function)) for caller in ordered]

    def _goes_to_caller(self, state: FlowState) -> bool:
        """Deals with what outlives the first function. True if its caller gets the path."""
        self._share_globals(state)
        goes_up = any(self._outlives(state, state.registers.get(name, 0)) for name in RESULTS)
        goes_up |= any(start.region.area is Area.CALLER for start in state.texts)
        for cell, starts in state.holders().items():
            goes_up |= cell.region.area is Area.CALLER
            is_measured = all(state.texts[start].is_measured for start in starts)
            if cell.region.area is Area.FOREIGN and not is_measured:
                self.evidence.lose_track("its address is stored in another library's memory")
        return goes_up

    def _share_globals(self, state: FlowState) -> None:
        for start, text in state.texts.items():
            if start.region == IMAGE:
                self._share(start, text)
        for cell, starts in state.holders().items():
            if cell.region == IMAGE:
                held = state.cells[cell]
                self._share(cell, held)
                for start in self._outlives(state, held):
                    self._share(start, state.texts[start])
                is_local = any(start.region.area is Area.STACK for start in starts)
                if is_local or not state.text_at(held) or self._globals.cells[cell] != held:
                    self.evidence.lose_track(f"it is kept in the variable at {cell.offset:#x}")

    def _outlives(self, state: FlowState, value: Held) -> set[Address]:
        if isinstance(value, Address) and value.region.area is Area.STACK:
            return set()
        return {start for start in state.reachable(value) if start.region.area is not Area.STACK}

    def _check_buffers(self) -> None:
        effects = self._effects
        for start, text, site in sorted(effects.filled | effects.offered, key=lambda row: row[2]):
            ends = [offset for offset in effects.touched[start.region] if offset > start.offset]
            if start.region == IMAGE:
                self._spend(self._program.code_size // _CODE_PER_STEP)
                ends.append(self._program.end_of_variable(start.offset, text.needs))
            elif start.offset < 0:
                ends.append(0)  # The return address.
            room = min(ends, default=start.offset) - start.offset
            # What was too small for the old path can't be a buffer for it.
            if (start, text, site) in effects.filled or room > text.old:
                effects.check_room(text, room, site)

    def _walk(
        self, function: range, entry: int, state: FlowState, calls: tuple[range, ...]
    ) -> list[FlowState]:
        """Every state in which the function returns."""
        frame = Region(Area.STACK, (function.start, len(calls)))
        state.registers["rsp"] = Address(frame)
        seen: dict[tuple[int, Hashable], FlowState] = {}
        order, exits = count(), []
        pending = [(entry, next(order), state)]
        while pending:
            address, _, state = heappop(pending)
            # Memory that is full of pointers to the path takes quadratic time to compare.
            self._spend(len(state.cells) // 4 + state.excess_cells**2)
            if known := seen.get(key := (address, state.signature())):
                if not known.merge(state, address):
                    continue
                state = known
            seen[key] = state
            for target, after in self._run_block(address, state.fork(), frame, (*calls, function)):
                if target is None:
                    exits.append(after)
                else:
                    heappush(pending, (target, next(order), after))
        return exits

    def _run_block(
        self, address: int, state: FlowState, frame: Region, calls: tuple[range, ...]
    ) -> Iterator[tuple[int | None, FlowState]]:
        """Runs to the next branch or call, and gives where it goes on; None for a return."""
        function = calls[-1] if address in calls[-1] else self._program.functions.around(address)
        code = self._program.code(function)
        while at := code.get(address):
            self._spend(1)
            self._reached.add(address)
            name, address = at.mnemonic, at.end
            if name in _DEAD_ENDS:
                return
            if name == "ret":
                yield None, state
            elif name == "call":
                if (handler := self._program.handler(function, at)) is not None:
                    caught = state.fork()
                    caught.registers = _kept_by_calls(state)
                    yield handler, caught
                target = self._target(state, at)
                following = self._program.after_call(function, at, target)
                afterwards = self._call(state, at, target, calls)
                yield from ((following, after) for after in afterwards if following in code)
            elif name.startswith(("j", "loop")):
                yield from self._jump(state, at, frame, function, calls)
            elif name.startswith("cmov"):
                yield from self._conditional_move(state, at)
            elif name.startswith("rep") and "stos" not in name:
                repeat(self._effects, state, at)
                continue
            else:
                self._effects.step(state, at)
                if not self._sites.isdisjoint(range(at.address, at.end)):
                    self.evidence.functions.add(function)
                    self.evidence.carriers.add(function)
                continue
            if function not in self.evidence.functions and state.is_busy(state.registers.values()):
                self.evidence.functions.add(function)
            if any(map(_is_literal, state.registers.values())):
                self.evidence.carriers.add(function)
            return
        if address < function.stop or not function:
            self.evidence.refuse(f"the code at {address:#x} can't be decoded")

    def _target(self, state: FlowState, at: Instruction) -> int | bytes:
        """The function that a call or a jump reaches: its address, or else its name if known."""
        operand = at.operands[0] if at.operands else Register("", 0)
        if isinstance(operand, int):
            return self._program.callee(operand)
        held = self._effects.read(state, at, operand)
        if isinstance(held, Address) and not held.varies:
            if held.region == IMAGE:
                return self._program.callee(held.offset)
            if held.region.area is Area.IMPORT and isinstance(held.region.name, int):
                return self._program.callee(held.region.name)
        return b""

    def _jump(
        self,
        state: FlowState,
        at: Instruction,
        frame: Region,
        function: range,
        calls: tuple[range, ...],
    ) -> Iterator[tuple[int | None, FlowState]]:
        is_taken = _IF_ABOVE.get(at.mnemonic[1:]) if state.is_above else None
        if at.mnemonic != "jmp" and not is_taken:
            yield at.end, state.fork()
        if is_taken is False:
            return
        operand = at.operands[0] if at.operands else None
        is_local = isinstance(operand, int) and operand in function
        target = operand if is_local and isinstance(operand, int) else self._target(state, at)
        has_left_frame = state.registers.get("rsp") == Address(frame)
        if isinstance(target, int):
            is_entry = self._program.functions.around(target).start == target
            if is_local or not (has_left_frame and is_entry):
                yield target, state
                return
        elif not target:
            cases = self._program.blocks_without_a_jump(function)
            yield from ((case, state.fork()) for case in cases)
            if not has_left_frame or self._program.is_switch(function, at):
                return
        state.registers["rsp"] = Address(frame, 8)  # A tail call reuses the return address.
        yield from ((None, after) for after in self._call(state, at, target, calls))

    def _conditional_move(
        self, state: FlowState, at: Instruction
    ) -> Iterator[tuple[int, FlowState]]:
        moves = _IF_ABOVE.get(at.mnemonic[4:]) if state.is_above else None
        if not moves:
            yield at.end, state.fork()
        if moves is not False:
            self._effects.step(state, at._replace(mnemonic="mov"))
            yield at.end, state

    def _call(
        self, state: FlowState, at: Instruction, target: int | bytes, calls: tuple[range, ...]
    ) -> list[FlowState]:
        kept = _kept_by_calls(state)
        self._share_globals(state)
        passed = {name: state.registers[name] for name in ARGUMENTS if name in state.registers}
        if isinstance(target, int):
            callee = self._program.functions.around(target)
            stacked = self._stack_arguments(state)
            values = [
                *passed.values(),
                *(stacked.values() if len(passed) == len(ARGUMENTS) else ()),
            ]
            if callee in self._entered or state.is_busy(values):
                if callee not in calls and len(calls) < _DEEPEST_CALL:
                    return self._enter(state, callee, target, calls, stacked)
                self.evidence.lose_track(f"the calls at {at.address:#x} go too deep to follow")
            result: Held = unknown(at.address)
        else:
            result = LibraryCall(self._effects, state, at, target).result()
            if never_returns(target):
                return []
        state.forget_what_a_call_may_change(passed.values())
        state.registers, state.is_above = kept | {"rax": result}, False
        return [state]

    def _stack_arguments(self, state: FlowState) -> dict[int, Held]:
        top = self._effects.get(state, "rsp")
        cells = state.cells_from(top, _STACK_ARGUMENTS) if isinstance(top, Address) else ()
        return {cell.offset - getattr(top, "offset", 0): held for cell, held in cells}

    def _enter(
        self,
        state: FlowState,
        callee: range,
        entry: int,
        calls: tuple[range, ...],
        stacked: dict[int, Held],
    ) -> list[FlowState]:
        kept = _kept_by_calls(state)
        frame = Region(Area.STACK, (callee.start, len(calls)))
        state.cells |= {Address(frame, offset + 8): held for offset, held in stacked.items()}
        state.registers = {k: held for k, held in state.registers.items() if k not in kept}
        exits = self._walk(callee, entry, state, calls)
        for after in exits:
            after.cells = {at: held for at, held in after.cells.items() if at.region != frame}
            after.texts = {at: text for at, text in after.texts.items() if at.region != frame}
            # A compiler that sees both functions relies on any register that the callee leaves.
            after.registers |= kept
        return exits
