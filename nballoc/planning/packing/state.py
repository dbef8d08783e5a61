"""The state of the exact search, and the moves that change it and take it back.

Any plan can be dropped until each buffer rests on 0 or on another buffer. So the search fills
from the bottom: it takes a buffer whose resting offset is lowest, and either places it there or
bans it until something lifts it. Every change goes on a trail, which backtracking unwinds.
"""

from typing import Annotated, Any

from nballoc.compiler.addresses import record_at, words_at
from nballoc.compiler.decorators import kernel
from nballoc.planning.packing.records import INFINITY, record_type

SEARCH = record_type(
    # The problem. Buffers are sorted by first section.
    *("count", "sections", "first", "end", "size", "alignment", "pin"),
    "height",  # log2 of the longest span
    "twin",  # the first of the neighbours that are alike in every way
    *("pins", "pin_count"),  # the pinned buffers, by offset
    # The question.
    *("capacity", "capacity_bytes"),
    "ceiling",  # the highest offset that each buffer may have
    "interchangeable",  # no pins, alignments or paddings tell the buffers apart
    # This attempt.
    *("rank", "weight", "by_section", "failures_left", "work"),
    # The state.
    "rest",  # where a buffer would go now; INFINITY once it is placed
    *("banned", "offset"),
    "unplaced",  # bytes, by section
    *("low", "high"),  # the buffers of the part in hand
    *(
        "parts",
        "part_count",
    ),  # the parts that wait: low, high, and depth and path length at the split
    *("choices", "depth"),  # buffer, low, high, part count, and the lengths of trail and path
    *("trail", "trail_length", "trail_room"),  # 2 * buffer + banned, and rest
    *("path", "path_length", "path_room"),  # the hashes of the states that led here
    *("dead", "dead_mask"),  # a hash table of refuted states: hash, capacity
    *(
        "area",
        "most_area",
    ),  # the weight that is placed, now and at the furthest point of this attempt
    "furthest",  # at that point: the offset if placed, and else ~rest
    # Scratch.
    *("open", "open_count"),  # the unplaced buffers of the part in hand
    "reach",  # the end of their last section
    *("floors", "tally"),
    "blame",  # by section: how often it has overflowed
)
Search = Annotated[Any, SEARCH]
search_at = record_at(SEARCH)
PART_WORDS, CHOICE_WORDS = 4, 6


@kernel
def resting_offset(search: Search, buffer: int, floor: int) -> int:
    """The lowest aligned offset from `floor` up that is clear of the pins."""
    count = search.count
    first, end = words_at(search.first, count), words_at(search.end, count)
    size, pin = words_at(search.size, count), words_at(search.pin, count)
    if pin[buffer] >= 0:
        return pin[buffer]
    alignment, pins = (
        words_at(search.alignment, count)[buffer],
        words_at(search.pins, search.pin_count),
    )
    offset = floor if alignment == 1 else (floor + alignment - 1) // alignment * alignment
    for each in range(len(pins)):
        other = pins[each]
        if pin[other] >= offset + size[buffer]:
            break
        search.work += 2
        if first[other] < end[buffer] and first[buffer] < end[other]:
            offset = max(
                offset, (pin[other] + size[other] + alignment - 1) // alignment * alignment
            )
    return offset


@kernel
def _change(search: Search, buffer: int, rest: int, banned: int) -> None:
    rests, bans = words_at(search.rest, search.count), words_at(search.banned, search.count)
    entry = words_at(search.trail + 8 * search.trail_length, 2)
    entry[0], entry[1] = 2 * buffer + bans[buffer], rests[buffer]
    search.trail_length += 2
    rests[buffer], bans[buffer] = rest, banned


@kernel
def _add_unplaced(search: Search, buffer: int, sign: int) -> None:
    first, end = (
        words_at(search.first, search.count)[buffer],
        words_at(search.end, search.count)[buffer],
    )
    change = sign * words_at(search.size, search.count)[buffer]
    unplaced = words_at(search.unplaced + 8 * first, end - first)
    for section in range(len(unplaced)):
        unplaced[section] += change
    search.area -= sign * words_at(search.weight, search.count)[buffer]
    search.work += len(unplaced) >> 1


@kernel
def place(search: Search, buffer: int) -> None:
    """Put an open buffer at its resting offset, and lift those that cross it."""
    count = search.count
    first, end, rest = (
        words_at(search.first, count),
        words_at(search.end, count),
        words_at(search.rest, count),
    )
    words_at(search.offset, count)[buffer] = rest[buffer]
    top = rest[buffer] + words_at(search.size, count)[buffer]
    _change(search, buffer, INFINITY, 0)
    _add_unplaced(search, buffer, -1)
    open_, since, until = words_at(search.open, search.open_count), first[buffer], end[buffer]
    is_plain = search.interchangeable
    for each in range(len(open_)):
        other = open_[each]
        if first[other] >= until:
            break
        if (end[other] > since) & (rest[other] < top):
            _change(search, other, top if is_plain else resting_offset(search, other, top), 0)


@kernel
def ban(search: Search, buffer: int) -> None:
    """Rule out a buffer's resting offset, for it and for its twins."""
    twin, rest = words_at(search.twin, search.count), words_at(search.rest, search.count)
    other = twin[buffer]
    while other < search.count and twin[other] == twin[buffer]:
        if rest[other] != INFINITY:
            _change(search, other, rest[other], 1)
        other += 1


@kernel
def remember_choice(search: Search, buffer: int) -> None:
    choice = words_at(search.choices + 8 * CHOICE_WORDS * search.depth, CHOICE_WORDS)
    choice[0], choice[1], choice[2] = buffer, search.low, search.high
    choice[3], choice[4], choice[5] = search.part_count, search.trail_length, search.path_length
    search.depth += 1


@kernel
def return_to(search: Search, depth: int) -> int:
    """Go back to just before a choice. Returns the buffer that was chosen."""
    choice = words_at(search.choices + 8 * CHOICE_WORDS * depth, CHOICE_WORDS)
    rest, banned = words_at(search.rest, search.count), words_at(search.banned, search.count)
    trail = words_at(search.trail, search.trail_room)
    for at in range(search.trail_length - 2, choice[4] - 2, -2):
        buffer = trail[at] >> 1
        if rest[buffer] == INFINITY:
            _add_unplaced(search, buffer, 1)
        rest[buffer], banned[buffer] = trail[at + 1], trail[at] & 1
    search.work += search.trail_length - choice[4]
    search.depth, search.low, search.high = depth, choice[1], choice[2]
    search.part_count, search.trail_length, search.path_length = choice[3], choice[4], choice[5]
    return choice[0]


@kernel
def gather_open(search: Search) -> None:
    rest = words_at(search.rest + 8 * search.low, search.high - search.low)
    open_, found, low = words_at(search.open, search.count + 1), 0, search.low
    for each in range(len(rest)):
        open_[found] = low + each
        found += rest[each] != INFINITY
    search.open_count = found
    search.work += len(rest) + 6 * found + 50


@kernel
def take_next_part(search: Search) -> None:
    """No choice since the parts split can affect this one, so those choices are final."""
    search.part_count -= 1
    part = words_at(search.parts + 8 * PART_WORDS * search.part_count, PART_WORDS)
    search.low, search.high, search.depth = part[0], part[1], part[2]
    search.path_length = part[3]


@kernel
def _add_part(search: Search, low: int, high: int, oldest: int) -> None:
    """Keep the newest few parts sorted, so that small ones are tried, and fail, first."""
    parts, at = (
        words_at(search.parts, PART_WORDS * (search.count + 1)),
        PART_WORDS * search.part_count,
    )
    parts[at + 2], parts[at + 3] = search.depth, search.path_length
    while (
        at > PART_WORDS * max(oldest, search.part_count - 16)
        and parts[at - 3] - parts[at - 4] < high - low
    ):
        parts[at], parts[at + 1] = parts[at - 4], parts[at - 3]
        at -= PART_WORDS
    parts[at], parts[at + 1] = low, high
    search.part_count += 1


@kernel
def split_into_parts(search: Search) -> bool:
    """Where no open buffer crosses a point in time, the two sides can be solved apart."""
    first, end = words_at(search.first, search.count), words_at(search.end, search.count)
    open_, oldest = words_at(search.open, search.open_count), search.part_count
    low, reach = open_[0], end[open_[0]]
    for each in range(1, len(open_)):
        buffer = open_[each]
        if first[buffer] >= reach:
            _add_part(search, low, open_[each - 1] + 1, oldest)
            low = buffer
        reach = max(reach, end[buffer])
    search.reach = reach
    if search.part_count == oldest:
        return False
    _add_part(search, low, open_[len(open_) - 1] + 1, oldest)
    take_next_part(search)
    return True
