"""The loop of the exact search, and its choice of the next buffer."""

from nballoc.compiler.addresses import words_at
from nballoc.compiler.decorators import entry, kernel
from nballoc.planning.packing.memory import (
    is_known_dead,
    note_dead,
    note_progress,
    note_visit,
    state_hash,
)
from nballoc.planning.packing.pruning import is_dead_end
from nballoc.planning.packing.records import DONE, INFINITY, NEEDS_ROOM, PAUSED, SLICE
from nballoc.planning.packing.state import (
    Search,
    ban,
    gather_open,
    place,
    remember_choice,
    resting_offset,
    return_to,
    search_at,
    split_into_parts,
    take_next_part,
)

GAVE_UP, EXHAUSTED = 3, 4


@kernel
def _lowest_level(search: Search) -> int:
    rest, banned = words_at(search.rest, search.count), words_at(search.banned, search.count)
    open_, level = words_at(search.open, search.open_count), INFINITY
    for each in range(len(open_)):
        level = min(level, INFINITY if banned[open_[each]] else rest[open_[each]])
    return level


@kernel
def _gather_candidates(search: Search, level: int) -> int:
    """Put into `tally` the open buffers that may go at `level`. Returns how many."""
    rest, banned = words_at(search.rest, search.count), words_at(search.banned, search.count)
    open_, candidates = (
        words_at(search.open, search.open_count),
        words_at(search.tally, search.count + 1),
    )
    found = 0
    for each in range(len(open_)):
        buffer = candidates[found] = open_[each]
        found += (rest[buffer] == level) & (banned[buffer] == 0)
    return found


@kernel
def _forced_candidate(search: Search, found: int) -> int:
    """A pinned one; or one that spans the whole part, and so may as well lie at its bottom."""
    count, candidates = search.count, words_at(search.tally, found)
    first, end, pin = (
        words_at(search.first, count),
        words_at(search.end, count),
        words_at(search.pin, count),
    )
    since = first[words_at(search.open, 1)[0]]
    for each in range(found):
        buffer = candidates[each]
        spans_all = (first[buffer] == since) & (end[buffer] == search.reach)
        if pin[buffer] >= 0 or (spans_all and search.interchangeable):
            return buffer
    return -1


@kernel
def _fullest_section(search: Search, found: int) -> int:
    """Of the sections that candidates cross, the fullest; of equals, that with the fewest."""
    count, candidates = search.count, words_at(search.tally, found)
    first, end = words_at(search.first, count), words_at(search.end, count)
    since = until = first[candidates[0]]
    for each in range(found):
        until = max(until, end[candidates[each]])
    change = words_at(search.floors, until - since + 1)
    for each in range(len(change)):
        change[each] = 0
    for each in range(found):
        change[first[candidates[each]] - since] += 1
        change[end[candidates[each]] - since] -= 1
    unplaced = words_at(search.unplaced + 8 * since, until - since)
    best, most, fewest, crossing = -1, 0, INFINITY, 0
    for each in range(len(unplaced)):
        crossing += change[each]
        load = unplaced[each] if crossing else 0
        if load > most or (load == most and 0 < crossing < fewest):
            best, most, fewest = since + each, load, crossing
    search.work += 2 * len(unplaced)
    return best


@kernel
def _best_candidate(search: Search, found: int) -> int:
    count, candidates = search.count, words_at(search.tally, found)
    first, end, rank = (
        words_at(search.first, count),
        words_at(search.end, count),
        words_at(search.rank, count),
    )
    section = _fullest_section(search, found) if search.by_section else -1
    best, best_rank = -1, INFINITY
    for each in range(found):
        buffer = candidates[each]
        if rank[buffer] < best_rank and (section < 0 or first[buffer] <= section < end[buffer]):
            best, best_rank = buffer, rank[buffer]
    return best


@kernel
def _is_replayed(search: Search, buffer: int) -> bool:
    """A negative rank marks a buffer that an earlier attempt placed, so pruning can wait."""
    count = search.count
    fits = words_at(search.rest, count)[buffer] <= words_at(search.ceiling, count)[buffer]
    return search.most_area < 0 and words_at(search.rank, count)[buffer] < 0 and fits


@kernel
def _step_forward(search: Search) -> bool:
    """Place one buffer. Returns False at a dead end."""
    level = _lowest_level(search)
    if level == INFINITY:
        return False
    found = _gather_candidates(search, level)
    forced = _forced_candidate(search, found)
    buffer = forced if forced >= 0 else _best_candidate(search, found)
    if not _is_replayed(search, buffer):
        state = state_hash(search)
        if is_known_dead(search, state) or is_dead_end(search, level):
            return False
        note_visit(search, state)
    if forced < 0:
        remember_choice(search, buffer)
    place(search, buffer)
    return True


@entry
def advance(address: int) -> int:
    """Search for one slice of time. After GAVE_UP it is back at its root, for another attempt."""
    search = search_at(address)
    search.work = 0
    while search.work < SLICE:
        if search.depth == 0:
            search.trail_length = 0
        if search.trail_length + 2 * search.count + 2 > search.trail_room:
            return NEEDS_ROOM
        gather_open(search)
        if search.open_count == 0:
            if search.part_count == 0:
                return DONE
            take_next_part(search)
        elif not split_into_parts(search) and not _step_forward(search):
            note_progress(search)
            if search.depth == 0:
                return EXHAUSTED
            search.failures_left -= 1
            is_over = search.failures_left < 0
            visited = search.path_length
            buffer = return_to(search, search.depth - 1)
            note_dead(search, search.path_length, visited)
            if is_over and search.depth > 0:
                return_to(search, 0)
                return GAVE_UP
            ban(search, buffer)
    return PAUSED


@entry
def settle(address: int, buffer: int) -> int:
    """Give the buffers from this one on their first resting offsets. Returns where to go on."""
    search = search_at(address)
    search.work = 0
    while buffer < search.count and search.work < SLICE:
        words_at(search.rest, search.count)[buffer] = resting_offset(search, buffer, 0)
        buffer += 1
    return buffer
