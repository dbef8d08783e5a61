"""Find the arrays that are in use at a point, and a reference that names each.

An array is in use while a reference to it, *or an address in it*, is live. References alone would
not do: on a path that is certain to raise, Numba drops none, so they are all dead while the code
still reads the arrays. But storage is told apart by references. So each live address needs one
that is sure to name its array, and that reference then counts as live too.

A count alone does not keep an array in use, because the counts of an owned array are removed.
"""

from collections.abc import Iterator

from nballoc.optimizer.analysis.escape import Allocation, Analysis
from nballoc.optimizer.analysis.flow import Liveness, closure
from nballoc.optimizer.analysis.runtime import COUNTING
from nballoc.optimizer.analysis.webs import Web
from nballoc.optimizer.ir.function import Instruction

_Claim = tuple[str, str]  # that a reference names the owned array, if any, in which an address lies


class Usage:
    def __init__(self, analysis: Analysis, webs: list[Web]) -> None:
        self._function, self._flow = analysis.function, analysis.flow
        self._references = {v: None for web in webs for v in web.values if analysis.origins[v]}
        self._arrays: dict[str, list[Allocation]] = {}  # those in which each address may lie
        owned = set(webs)
        for allocation in (each for each in analysis.allocations if each.web in owned):
            for address in (*allocation.fields, *allocation.trail.values):
                self._arrays.setdefault(address, []).append(allocation)
        self._liveness = Liveness(self._flow, [*self._references, *self._arrays], COUNTING)
        self._counted = Liveness(self._flow, self._references)
        self._holders: dict[Instruction, list[str]] = {}
        self._roots: dict[str, list[Instruction]] = {}
        self._true: set[_Claim] = set()
        self.lost: set[Web] = set()
        """The webs with an array that was in use, but had no name, at a point asked about."""

    def before(self, point: Instruction) -> list[str]:
        """References that between them name every owned array that is in use, but for `lost`."""
        if point not in self._holders:
            live = self._liveness.before(point)
            holders = {each: None for each in live if each in self._references}
            for address in (each for each in live if each in self._arrays):
                self._add_holders(address, holders, point)
            self._holders[point] = list(holders)
        return self._holders[point]

    def _add_holders(self, address: str, holders: dict[str, None], point: Instruction) -> None:
        for root in self._roots_of(address):
            if not root.is_choice:  # an allocation, whose result is the reference
                holders[root.name] = None
            elif holder := next(self._holders_of(root, holders, point), None):
                holders[holder] = None
            elif root.opcode == "phi":
                self.lost.update(each.web for each in self._arrays[root.name])
            else:
                for choice in root.choices:
                    self._add_holders(choice, holders, point)

    def _holders_of(
        self, root: Instruction, live: dict[str, None], point: Instruction
    ) -> Iterator[str]:
        """A reference has a value wherever it is live, and a phi wherever the one beside it has."""
        beside = (each.name for each in root.block.instructions if each.opcode == "phi")
        values = {value for each in self._arrays[root.name] for value in each.web.values}
        for reference in (*live, *self._counted.before(point), *beside):
            if reference in values and self._holds((reference, root.name)):
                yield reference

    def _roots_of(self, address: str) -> list[Instruction]:
        """The allocations, phis and selects from which arithmetic alone leads to an address."""

        def inputs(each: Instruction) -> list[Instruction]:
            if each.is_choice or each.name in self._references:
                return []
            names = (n for n in each.uses if n in self._arrays or n in self._references)
            return [self._definition(name) for name in names]

        if address not in self._roots:
            start = [self._definition(address)] if address in self._arrays else []
            self._roots[address] = [each for each in closure(start, inputs) if not inputs(each)]
        return self._roots[address]

    def _holds(self, claim: _Claim) -> bool:
        """By induction over the run: a claim about two phis rests on those about their inputs."""
        claims, waiting = {claim}, [claim]
        while waiting:
            premises = self._premises(*waiting.pop())
            if premises is None:
                return False
            waiting += (each for each in premises if each not in claims and each not in self._true)
            claims.update(premises)
        self._true |= claims
        return True

    def _premises(self, reference: str, address: str) -> list[_Claim] | None:
        """The claims from which this one follows, or None if it may be false.

        Both values dominate the point that the claim is about, so one of them comes first. It
        cannot have changed since the other was computed, which may thus give way to its inputs.
        """
        if reference == address:
            return []
        root = self._function.definitions.get(address)
        is_site, is_address = address in self._references, address in self._arrays
        if not (root and (is_site or (is_address and root.is_choice))):
            return [(reference, each.name) for each in self._roots_of(address)]
        made = self._function.definitions.get(reference)
        if made and _are_parallel(made, root):
            return _pairs(made, root)
        if made and self._rank(made) > self._rank(root):
            return [(each, address) for each in made.choices] or None
        return [(reference, each) for each in root.choices] or None

    def _rank(self, instruction: Instruction) -> tuple[int, int]:
        block = instruction.block
        return self._flow.order.get(block, -1), block.instructions.index(instruction)

    def _definition(self, value: str) -> Instruction:
        definition = self._function.definitions[value]
        assert definition
        return definition


def _are_parallel(one: Instruction, other: Instruction) -> bool:
    """Whether both always make the same choice."""
    if one.opcode == other.opcode == "phi":
        return one.block is other.block
    return one.opcode == other.opcode == "select" and one.values[0] == other.values[0]


def _pairs(reference: Instruction, address: Instruction) -> list[_Claim]:
    if reference.opcode == "select":
        return list(zip(reference.choices, address.choices, strict=True))
    by_block = {block: value for value, block in reference.incoming}
    return [(by_block[block], value) for value, block in address.incoming]
