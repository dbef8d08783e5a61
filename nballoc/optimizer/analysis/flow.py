"""The control flow of one function: its loops, its error paths, and which values are live."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import TypeVar

from nballoc.optimizer.analysis.module import Block, Function, Instruction

_T = TypeVar("_T")
_SUCCESSES = ("0", "-2", "-3")  # Numba's statuses for a value, None, and the end of a generator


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
        self._function = function
        self.predecessors: dict[Block, list[Block]] = {
            each: [] for each in function.blocks.values()
        }
        for block in function.blocks.values():
            for successor in block.successors:
                self.predecessors[successor].append(block)

    @property
    def has_numba_convention(self) -> bool:
        """Then it returns a status, writes its result to `%retptr`, and borrows its arguments."""
        return self._function.parameters[:2] == ["%retptr", "%excinfo"]

    @cached_property
    def result_stores(self) -> set[Instruction]:
        users = self._function.users

        def fields(pointer: str) -> Iterable[str]:
            derived = (
                each for each in users[pointer] if each.opcode in ("getelementptr", "bitcast")
            )
            return [each.name for each in derived if each.name]

        pointers = closure(["%retptr"] if self.has_numba_convention else [], fields)
        stores = (each for name in pointers for each in users[name] if each.opcode == "store")
        return {store for store in stores if store.values[1] in pointers}

    @cached_property
    def successes(self) -> set[Block]:
        """The blocks at which the function has its result."""
        blocks = {store.block for store in self.result_stores}
        for block in self._function.blocks.values():
            last = block.instructions[-1]
            if last.opcode == "ret":
                status = self._function.definitions.get(last.values[0])
                if not self.has_numba_convention or last.values[0] in _SUCCESSES:
                    blocks.add(block)
                elif status is not None and status.opcode == "phi":
                    labels = (label for value, label in status.incoming if value in _SUCCESSES)
                    blocks.update(self._function.blocks.get(each, block) for each in labels)
        return blocks

    @cached_property
    def normal(self) -> Collection[Block]:
        """The blocks that do not always end in an exception."""
        return closure(self.successes, self.predecessors.__getitem__)

    @cached_property
    def loops(self) -> dict[Block, Block]:
        """For each block on a cycle, one block that stands for its outermost loop (Kosaraju)."""
        finished, seen = [], {self._function.entry}
        path = [(self._function.entry, iter(self._function.entry.successors))]
        while path:
            block = next((each for each in path[-1][1] if each not in seen), None)
            if block is None:
                finished.append(path.pop()[0])
            else:
                seen.add(block)
                path.append((block, iter(block.successors)))
        loops: dict[Block, Block] = {}

        def unassigned_before(block: Block) -> list[Block]:
            return [each for each in self.predecessors[block] if each in seen]

        for block in reversed(finished):
            if block in seen:
                members = closure([block], unassigned_before)
                seen.difference_update(members)
                if len(members) > 1 or block in block.successors:
                    loops.update(dict.fromkeys(members, block))
        return loops

    def reachable_from(self, blocks: Iterable[Block]) -> Collection[Block]:
        return closure(blocks, lambda block: block.successors)


class Liveness:
    """Which of some values may still be used after a point."""

    def __init__(self, function: Function, flow: Flow, values: Iterable[str]) -> None:
        self._values = dict.fromkeys(values)
        self._at_end: dict[Block, set[str]] = {block: set() for block in function.blocks.values()}
        for value in self._values:
            definition = function.definitions[value]
            home, ends = definition.block if definition else function.entry, []
            for user in function.users[value]:
                if user.opcode == "phi":
                    labels = (label for each, label in user.incoming if each == value)
                    ends += [function.blocks.get(label, function.entry) for label in labels]
                elif user.block is not home:
                    ends += flow.predecessors[user.block]
            for block in closure(ends, lambda b: [] if b is home else flow.predecessors[b]):  # noqa: B023
                self._at_end[block].add(value)

    def before(self, instruction: Instruction) -> list[str]:
        live = set(self._at_end[instruction.block])
        for each in reversed(instruction.block.instructions):
            live.discard(each.name or "")
            live.update(each.uses)
            if each is instruction:
                break
        return [value for value in self._values if value in live]
