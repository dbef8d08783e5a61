"""Prove that a function drops or returns every reference that it takes to an argument.

Numba's own code does. An extension may take one more on purpose, to keep the array after the
call, or drop one that it took in an earlier call. Those counts must stay.

The proof runs backwards from each successful exit. A *balance* is what the rest of a path adds to
the count of each value. Across a phi or a select it passes to the input that the path chose. So at
the entry it is in terms of the arguments, and there it must be empty.

The same proof serves a reference that is loaded from memory. Its balance must be zero where it is
loaded, and that also on the paths that raise.
"""

import collections
from collections.abc import Collection, Iterable, Iterator

from nballoc.optimizer.analysis.flow import Flow, Liveness
from nballoc.optimizer.analysis.runtime import INCREF
from nballoc.optimizer.analysis.webs import Web
from nballoc.optimizer.ir.function import Block, Instruction

_MOST_BALANCES = 32  # for one block; a loop that leaks would have no end of them

_Balance = frozenset[tuple[str, int]]
_Path = tuple[collections.Counter[str], dict[str, int]]  # a balance, and the choices of selects


def is_balanced(web: Web, flow: Flow) -> bool:
    if not (web.arguments or web.is_foreign) or not (web.counts or web.returns):
        return True
    steps = _steps(web, flow)
    seen: dict[Block, set[_Balance]] = collections.defaultdict(set)
    region, ends = _region(web, flow, steps)
    waiting = [(block, _Balance()) for block in ends]
    while waiting:
        block, balance = waiting.pop()
        if balance in seen[block] or not (balance or block in region):
            continue
        seen[block].add(balance)
        phis = [each for each in steps.get(block, ()) if each.opcode == "phi"]
        earlier = _through(steps.get(block, [])[len(phis) :], balance, web)
        if not earlier or len(seen[block]) > _MOST_BALANCES:
            return False
        for at_start in earlier:
            if block is flow.function.entry and at_start:
                return False
            waiting += [(b, _across(phis, b, at_start, web)) for b in flow.predecessors[block]]
    return True


def _region(
    web: Web, flow: Flow, steps: Iterable[Block]
) -> tuple[Collection[Block], Iterable[Block]]:
    """The blocks outside which the balance is empty, and those at whose end it may start so."""
    if not web.is_foreign:
        return flow.predecessors, flow.successes
    region = {*steps, *Liveness(flow, web.values).blocks}
    return region, [b for b in region if not (b.successors and region.issuperset(b.successors))]


def _steps(web: Web, flow: Flow) -> dict[Block, list[Instruction]]:
    """The instructions that change a balance, in their order."""
    made = (flow.function.definitions[value] for value in web.values)
    chosen = {*web.counts, *web.returns, *filter(None, made)}
    blocks = {each.block for each in chosen}
    return {block: [each for each in block.instructions if each in chosen] for block in blocks}


def _through(steps: list[Instruction], balance: _Balance, web: Web) -> list[_Balance]:
    """The balances before some instructions, or none if there are too many to follow."""
    if not steps:
        return [balance]
    paths: list[_Path] = [(collections.Counter(dict(balance)), {})]
    for step in reversed(steps):
        is_loaded = step.name and not (step.is_choice or step in web.sites)
        if is_loaded and any(counts[step.name] for counts, _ in paths):
            return []
        paths = [each for path in paths for each in _before(step, path)]
        if len(paths) > _MOST_BALANCES:
            return []
    return [_frozen(counts, web) for counts, _ in paths]


def _before(step: Instruction, path: _Path) -> Iterator[_Path]:
    """Selects that have one condition choose alike."""
    counts, taken = path
    if not step.name:  # a count, or the store of a result
        for value in step.values if step.callee else step.values[:1]:
            counts[value] += 1 if step.callee == INCREF else -1
    elif (change := counts.pop(step.name, 0)) and step.is_choice:
        condition = step.values[0] if step.opcode == "select" else step.name
        for at, choice in enumerate(step.choices):
            if taken.get(condition, at) == at:
                chosen = counts.copy()
                chosen[choice] += change
                yield chosen, taken | {condition: at}
        return
    yield path


def _across(phis: list[Instruction], source: Block, balance: _Balance, web: Web) -> _Balance:
    if not phis:
        return balance
    inputs = {phi.name: value for phi in phis for value, block in phi.incoming if block is source}
    counts: collections.Counter[str] = collections.Counter()
    for value, change in balance:
        counts[inputs.get(value, value)] += change
    return _frozen(counts, web)


def _frozen(counts: collections.Counter[str], web: Web) -> _Balance:
    """Null is not counted."""
    return frozenset(each for each in counts.items() if each[1] and each[0] in web.values)
