"""A beam search for an order in which to stack buffers.

Each round extends every draft by one buffer, and keeps the cheapest results. The buffer goes into
the draft's lowest valley, across the tightest section of it; or that valley is given up first. Of
drafts that have placed the same buffers, only one is kept. A small reward for each buffer decides
between drafts that waste about as much.
"""

from collections.abc import Generator

import numpy as np

from nballoc.compiler.decorators import entry, kernel
from nballoc.compiler.language.intrinsics import lowest_bit
from nballoc.compiler.language.wrapping import wrapping_sub
from nballoc.planning.arrays import Ints, zeros
from nballoc.planning.packing import drafts as moves
from nballoc.planning.packing.base import SLICE, Step
from nballoc.planning.packing.drafts import Beam

_VALLEYS = 3  # that a draft tries, by giving up one after another


@kernel
def _replay_matches(beam: Beam, child: int) -> None:
    children, dearest = beam.children, beam.dearest
    node, cost = child + beam.width, children[child].cost
    while node > 1:
        rival = dearest[node ^ 1]
        child = rival if children[rival].cost > cost else child
        cost = max(children[rival].cost, cost)
        node >>= 1
        dearest[node] = child


@kernel
def _try_child(beam: Beam, parent: int, given_up: int, at: int, buffer: int) -> None:
    """It takes the place of the child that has the same buffers, or else of the dearest."""
    scratch = 2 * beam.width
    source, key = beam.drafts[scratch], beam.drafts[scratch].hash ^ beam.key[buffer]
    slot = beam.child_by_hash[key & (len(beam.child_by_hash) - 1)]
    slot = slot if beam.children[slot].hash == key else beam.dearest[1]
    child, reward = beam.children[slot], beam.reward[buffer]
    if source.cost - reward >= child.cost:
        return
    moves.copy_skyline(beam, scratch + 1, scratch)
    moves.toggle(beam, parent, buffer)
    moves.place(beam, scratch + 1, parent, at + beam.sections + 2, buffer)
    moves.toggle(beam, parent, buffer)
    cost = beam.drafts[scratch + 1].cost - reward
    if cost < child.cost:
        child.cost, child.hash = cost, key
        child.parent, child.given_up, child.buffer = parent, given_up, buffer
        beam.child_by_hash[key & (len(beam.child_by_hash) - 1)] = slot
        _replay_matches(beam, slot)
        beam.work += 30


@kernel
def _gather_candidates(beam: Beam, parent: int, at: int) -> int:
    """List the buffers that lie within a run, by their first section. Returns how many."""
    candidates, found = beam.candidates, 0
    for word in range(beam.words):
        bits = moves.within(beam, parent, at, word)
        while bits:
            candidates[found] = (word << 6) + lowest_bit(bits)
            bits &= wrapping_sub(bits, 1)
            found += 1
    beam.work += 2 * beam.words + 8 * found
    return found


@kernel
def _tightest_section(beam: Beam, parent: int, found: int) -> int:
    """Of those that the candidates cross."""
    candidates, first, end, pressure = beam.candidates, beam.first, beam.end, beam.pressure
    row, reach, best, most = parent * beam.sections, 0, 0, 0.0
    for each in range(found):
        buffer = candidates[each]
        for section in range(max(reach, first[buffer]), end[buffer]):
            if pressure[row + section] > most:
                best, most = section, pressure[row + section]
        reach = max(reach, end[buffer])
    return best


@kernel
def _skip_valley(beam: Beam, draft: int, owner: int) -> bool:
    at = moves.lowest_run(beam, draft)
    has_walls = moves.give_up(beam, draft, at)
    moves.settle(beam, draft, owner, at, at)
    return has_walls


@kernel
def _try_children(beam: Beam, parent: int, most_reward: float) -> None:
    scratch, candidates, first, end = 2 * beam.width, beam.candidates, beam.first, beam.end
    moves.copy_skyline(beam, scratch, parent)
    for given_up in range(_VALLEYS):
        if given_up and not _skip_valley(beam, scratch, parent):
            return
        if beam.drafts[scratch].cost - most_reward >= beam.children[beam.dearest[1]].cost:
            return
        at = moves.lowest_run(beam, scratch)
        found = _gather_candidates(beam, parent, at)
        section = _tightest_section(beam, parent, found)
        moves.sum_pressure(beam, parent, at)
        for each in range(found):
            if first[candidates[each]] <= section < end[candidates[each]]:
                _try_child(beam, parent, given_up, at, candidates[each])


@kernel
def _adopt(beam: Beam, slot: int, draft: int) -> None:
    """Make a child a draft of the next generation."""
    child, step = beam.children[slot], beam.steps[beam.round * beam.width + slot]
    if child.cost < np.inf:
        step.parent, step.buffer = child.parent % beam.width, child.buffer
        moves.copy_skyline(beam, draft, child.parent)
        for _ in range(child.given_up):
            _skip_valley(beam, draft, child.parent)
        at = moves.lowest_run(beam, draft)
        moves.sum_pressure(beam, child.parent, at)
        moves.inherit(beam, draft, child.parent, child.buffer)
        moves.place(beam, draft, draft, at, child.buffer)
    beam.drafts[draft].cost, beam.drafts[draft].hash = child.cost, child.hash


@entry
def choose_children(beam: Beam, most_reward: float) -> None:
    width = beam.width
    if beam.round == 0:
        moves.settle(beam, 0, 0, 0, beam.sections)
    for node in range(2 * width - 1, 0, -1):
        beam.dearest[node] = node - width if node >= width else beam.dearest[2 * node]
    for slot in range(width):
        beam.children[slot].cost, beam.children[slot].hash = np.inf, -1
    for slot in range(width):
        parent = (beam.round & 1) * width + slot
        if beam.drafts[parent].cost < np.inf:
            _try_children(beam, parent, most_reward)


@entry
def adopt_children(beam: Beam) -> int:
    """Make them the next generation. Returns the work of this slice so far."""
    for slot in range(beam.width):
        _adopt(beam, slot, (1 - (beam.round & 1)) * beam.width + slot)
    beam.round += 1
    return beam.work


def best_order(beam: Beam) -> Generator[Step, None, Ints]:
    """After `beam.start`, the order in which to drop the buffers that have a reward."""
    order, most_reward = zeros(int((beam.reward > 0).sum())), float(beam.reward.max())
    beam.work = 0
    for _ in range(len(order)):
        choose_children.call(beam.address, most_reward)
        if adopt_children.call(beam.address) >= SLICE:
            yield Step(beam.work)
            beam.work = 0
    yield Step(beam.work)
    slot, steps = beam.children["cost"].argmin(), beam.steps.reshape(-1, beam.width)
    for each in reversed(range(len(order))):
        slot, order[each] = steps.item(each, slot)
    return order
