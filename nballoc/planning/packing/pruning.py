"""Reasons why the open buffers cannot all be placed from `level` up."""

from nballoc.compiler.addresses import words_at
from nballoc.compiler.decorators import kernel
from nballoc.compiler.intrinsics import highest_bit
from nballoc.planning.packing.records import INFINITY
from nballoc.planning.packing.state import Search


@kernel
def _lowest_support(search: Search, buffer: int, level: int) -> int:
    """A banned buffer has to rest on an open one that it crosses. This is the lowest such top."""
    count, open_ = search.count, words_at(search.open, search.open_count)
    first, end = words_at(search.first, count), words_at(search.end, count)
    rest, size = words_at(search.rest, count), words_at(search.size, count)
    lowest, since, until = INFINITY, first[buffer], end[buffer]
    for each in range(len(open_)):
        other = open_[each]
        if first[other] >= until:
            break
        top = max(rest[other], level) + size[other]
        lowest = min(lowest, top if (end[other] > since) & (other != buffer) else INFINITY)
    search.work += len(open_)
    return lowest


@kernel
def _overflows(search: Search, since: int, until: int) -> bool:
    """Whether, in some section, the unplaced bytes do not fit above the lowest of their buffers.

    `tally` has each open buffer's lowest offset. A buffer enters it in the two blocks of 2**k
    sections that cover its span, and the blocks then hand their minimum down.
    """
    count, width, open_ = search.count, until - since, words_at(search.open, search.open_count)
    first, end, lowest = (
        words_at(search.first, count),
        words_at(search.end, count),
        words_at(search.tally, count),
    )
    levels = min(highest_bit(width), search.height) + 1
    floors = words_at(search.floors, levels * width)
    for each in range(len(floors)):
        floors[each] = INFINITY
    for each in range(len(open_)):
        low, high = max(first[open_[each]], since) - since, min(end[open_[each]], until) - since
        if low < high:
            level = highest_bit(high - low)
            left, right = level * width + low, (level * width + high - (1 << level))
            floors[left] = min(floors[left], lowest[each])
            floors[right] = min(floors[right], lowest[each])
    for level in range(levels - 1, 0, -1):
        blocks = words_at(search.floors + 8 * level * width, width - (1 << level) + 1)
        for half in range(2):
            halves = words_at(
                search.floors + 8 * ((level - 1) * width + (half << level - 1)), len(blocks)
            )
            for each in range(len(blocks)):
                halves[each] = min(halves[each], blocks[each])
    search.work += levels * width
    unplaced = words_at(search.unplaced + 8 * since, width)
    blame, capacity, overflows = words_at(search.blame + 8 * since, width), search.capacity, 0
    for section in range(width):
        overflows += floors[section] + unplaced[section] > capacity
    for section in range(width if overflows else 0):
        blame[section] += (floors[section] + unplaced[section] > capacity) * (1 + 64 // overflows)
    return overflows != 0


@kernel
def is_dead_end(search: Search, level: int) -> bool:
    count, open_ = search.count, words_at(search.open, search.open_count)
    rest, size = words_at(search.rest, count), words_at(search.size, count)
    banned, ceiling = words_at(search.banned, count), words_at(search.ceiling, count)
    lowest, highest = words_at(search.tally, count), level
    for each in range(len(open_)):
        buffer = open_[each]
        offset = rest[buffer]
        if banned[buffer]:
            if offset + size[buffer] <= level:
                return True  # it fits beneath all that is to come, so banning it gained nothing
            offset = _lowest_support(search, buffer, level)
        lowest[each], highest = offset, max(highest, offset)
    unplaced, room = words_at(search.unplaced, search.sections), search.capacity - highest
    since, until = words_at(search.first, count)[open_[0]], search.reach
    while since < until and unplaced[since] <= room:
        since += 1
    while since < until and unplaced[until - 1] <= room:
        until -= 1
    if since < until and _overflows(search, since, until):
        return True
    too_high = False
    for each in range(len(open_)):
        too_high |= lowest[each] > ceiling[open_[each]]
    return too_high
