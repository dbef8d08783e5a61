"""The loop of the exact search, and its choice of the next buffer."""

from nballoc.compiler.decorators import entry, kernel
from nballoc.planning.packing import state as moves
from nballoc.planning.packing.base import DONE, INFINITY, NEEDS_ROOM, PAUSED, SLICE
from nballoc.planning.packing.nogoods import add_nogoods, extend_path, is_nogood, state_hash
from nballoc.planning.packing.pruning import is_dead_end
from nballoc.planning.packing.state import State

GAVE_UP, EXHAUSTED = 3, 4  # two more statuses


@kernel
def _lowest_level(state: State) -> int:
    open_, rest, banned = state.open, state.rest, state.banned
    level = INFINITY
    for each in range(state.open_count):
        buffer = open_[each]
        level = min(level, INFINITY if banned[buffer] else rest[buffer])
    return level


@kernel
def _gather_candidates(state: State, level: int) -> int:
    """List the open buffers that may go at `level`. Returns how many."""
    open_, rest, banned, candidates = state.open, state.rest, state.banned, state.candidates
    found = 0
    for each in range(state.open_count):
        buffer = candidates[found] = open_[each]
        found += (rest[buffer] == level) & (banned[buffer] == 0)
    return found


@kernel
def _forced_candidate(state: State, found: int) -> int:
    """A pinned one; or one that spans the whole part, and so may as well lie at its bottom."""
    since = state.first[state.open[0]]
    for each in range(found):
        buffer = state.candidates[each]
        spans_all = (state.first[buffer] == since) & (state.end[buffer] == state.reach)
        if state.pin[buffer] >= 0 or (spans_all and state.interchangeable):
            return buffer
    return -1


@kernel
def _fullest_section(state: State, found: int) -> int:
    """Of the sections that the candidates cross, the first with the most unplaced bytes."""
    first, end, unplaced = state.first, state.end, state.unplaced
    best, most, reach = -1, 0, 0
    for each in range(found):
        buffer = state.candidates[each]
        for section in range(max(reach, first[buffer]), end[buffer]):
            if unplaced[section] > most:
                best, most = section, unplaced[section]
        reach = max(reach, end[buffer])
    state.work += reach - first[state.candidates[0]]
    return best


@kernel
def _best_candidate(state: State, found: int) -> int:
    first, end, rank = state.first, state.end, state.rank
    section = _fullest_section(state, found) if state.by_section else -1
    best, best_rank = -1, INFINITY
    for each in range(found):
        buffer = state.candidates[each]
        if rank[buffer] < best_rank and (section < 0 or first[buffer] <= section < end[buffer]):
            best, best_rank = buffer, rank[buffer]
    return best


@kernel
def _step_forward(state: State) -> bool:
    """Place one buffer. Returns False at a dead end."""
    level = _lowest_level(state)
    if level == INFINITY:
        return False
    key = state_hash(state)
    if is_nogood(state, key) or is_dead_end(state, level):
        return False
    extend_path(state, key)
    found = _gather_candidates(state, level)
    buffer = _forced_candidate(state, found)
    if buffer < 0:
        buffer = _best_candidate(state, found)
        moves.push_choice(state, buffer)
    moves.place(state, buffer)
    return True


@entry
def advance(state: State) -> int:
    """Search for one slice of time. After GAVE_UP it is back at its root, for another attempt."""
    state.work = 0
    while state.work < SLICE:
        if state.depth == 0:
            state.trail_length = 0
        if state.trail_length + state.count >= len(state.trail):
            return NEEDS_ROOM
        moves.gather_open(state)
        if state.open_count == 0:
            if state.part_count == 0:
                return DONE
            moves.pop_part(state)
        elif not moves.split_into_parts(state) and not _step_forward(state):
            moves.note_progress(state)
            if state.depth == 0:
                return EXHAUSTED
            state.failures_left -= 1
            visited = state.path_length
            buffer = moves.backtrack(state, state.depth - 1)
            add_nogoods(state, state.path_length, visited)
            if state.failures_left < 0 and state.depth > 0:
                moves.backtrack(state, 0)
                return GAVE_UP
            moves.ban(state, buffer)
    return PAUSED


@entry
def settle(state: State, buffer: int) -> int:
    """Give the buffers from this one on their first resting offsets. Returns where to go on."""
    state.work = 0
    while buffer < state.count and state.work < SLICE:
        state.rest[buffer] = moves.resting_offset(state, buffer, 0)
        buffer += 1
    return buffer
