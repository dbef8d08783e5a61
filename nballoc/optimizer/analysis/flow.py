"""The control flow of one function: its loops, its error paths, and which values are live."""

from collections.abc import Callable, Collection, Container, Iterable
from functools import cached_property
from typing import TypeVar

from nballoc.optimizer.analysis import convention
from nballoc.optimizer.ir.function import Block, Function, Instruction

_T = TypeVar("_T")


def closure(start: Iterable[_T], following: Callable[[_T], Iterable[_T]]) -> dict[_T, None]:
    """All that can be reached from `start`, itself included, as an ordered set."""
    reached = dict.fromkeys(start)
    waiting = list(reached)
    while waiting:
        for each in following(waiting.pop()):
            if each not in reached:
                reached[each] = None
                waiting.append(each)
    return reached


class Flow:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.has_numba_convention = convention.is_followed_by(function)
        self.predecessors: dict[Block, list[Block]] = {
            each: [] for each in function.blocks.values()
        }
        for block in function.blocks.values():
            for successor in block.successors:
                self.predecessors[successor].append(block)

    @cached_property
    def result_stores(self) -> set[Instruction]:
        users = self.function.users

        def fields(pointer: str) -> Iterable[str]:
            return [u.name for u in users[pointer] if u.opcode in ("getelementptr", "bitcast")]

        pointers = closure([convention.RESULT] if self.has_numba_convention else [], fields)
        stores = (each for name in pointers for each in users[name] if each.opcode == "store")
        return {store for store in stores if store.values[1] in pointers}

    @cached_property
    def successes(self) -> set[Block]:
        """The blocks at which the function has its result."""
        blocks = {store.block for store in self.result_stores}
        for block in self.function.blocks.values():
            last = block.instructions[-1]
            if last.opcode == "ret":
                status = self.function.definitions.get(last.values[0])
                if not self.has_numba_convention or last.values[0] in convention.SUCCESSES:
                    blocks.add(block)
                elif status is not None and status.opcode == "phi":
                    blocks.update(
                        at for each, at in status.incoming if each in convention.SUCCESSES
                    )
        return blocks

    @cached_property
    def normal(self) -> Collection[Block]:
        """The blocks that do not always end in an exception; all, if there is no other end."""
        return closure(self.successes or self.predecessors, self.predecessors.__getitem__)

    @cached_property
    def order(self) -> dict[Block, int]:
        """A rank for each block that can be reached. One that dominates another has a lower one."""
        finished, seen = [], {self.function.entry}
        path = [(self.function.entry, iter(self.function.entry.successors))]
        while path:
            block = next((each for each in path[-1][1] if each not in seen), None)
            if block is None:
                finished.append(path.pop()[0])
            else:
                seen.add(block)
                path.append((block, iter(block.successors)))
        return {block: rank for rank, block in enumerate(reversed(finished))}

    @cached_property
    def loops(self) -> dict[Block, Block]:
        """For each block on a cycle, one block that stands for its outermost loop (Kosaraju)."""
        loops: dict[Block, Block] = {}
        unassigned = set(self.order)

        def unassigned_before(block: Block) -> list[Block]:
            return [each for each in self.predecessors[block] if each in unassigned]

        for block in self.order:
            if block in unassigned:
                members = closure([block], unassigned_before)
                unassigned.difference_update(members)
                if len(members) > 1 or block in block.successors:
                    loops.update(dict.fromkeys(members, block))
        return loops

    def reachable_from(self, blocks: Iterable[Block]) -> Collection[Block]:
        return closure(blocks, lambda block: block.successors)


class Liveness:
    """Which of some values may still be used after a point. Calls of `ignored` are no uses."""

    def __init__(self, flow: Flow, values: Iterable[str], ignored: Container[str] = ()) -> None:
        function, self._ignored = flow.function, ignored
        self._rank = {value: rank for rank, value in enumerate(dict.fromkeys(values))}
        self._at_end: dict[Block, set[str]] = {}
        for value in self._rank:
            definition = function.definitions[value]
            home, ends = definition.block if definition else function.entry, []
            for user in function.users[value]:
                if user.opcode == "phi":
                    ends += [block for each, block in user.incoming if each == value]
                elif user.block is not home and user.callee not in ignored:
                    ends += flow.predecessors[user.block]
            for block in closure(ends, lambda b: [] if b is home else flow.predecessors[b]):  # noqa: B023
                self._at_end.setdefault(block, set()).add(value)

    @property
    def blocks(self) -> Iterable[Block]:
        """Those at whose end any is live."""
        return self._at_end

    def after(self, instruction: Instruction) -> list[str]:
        """For one that does not end its block."""
        instructions = instruction.block.instructions
        return self.before(instructions[instructions.index(instruction) + 1])

    def before(self, instruction: Instruction) -> list[str]:
        live = set(self._at_end.get(instruction.block, ()))
        for each in reversed(instruction.block.instructions):
            live.discard(each.name)
            live.update(() if each.callee in self._ignored else each.uses)
            if each is instruction:
                break
        return sorted(live & self._rank.keys(), key=self._rank.__getitem__)
