"""What the search remembers: how far it got, and the states from which no plan exists.

Buffers stacked in another order often leave the same skyline, and restarts meet the same parts
again, so most dead ends would otherwise be explored many times. A state is known by a 64-bit hash.
"""

from nballoc.compiler.addresses import words_at
from nballoc.compiler.decorators import kernel
from nballoc.compiler.intrinsics import SCRAMBLE
from nballoc.planning.packing.records import INFINITY
from nballoc.planning.packing.state import Search

_STIR = 0x1B873593CC9E2D51


@kernel
def state_hash(search: Search) -> int:
    rest, banned = words_at(search.rest, search.count), words_at(search.banned, search.count)
    open_, total = words_at(search.open, search.open_count), 0
    for each in range(len(open_)):
        buffer = open_[each]
        mixed = (rest[buffer] + (2 * buffer + banned[buffer] + 1) * _STIR) * SCRAMBLE
        mixed = (mixed ^ mixed >> 29) * _STIR
        total += mixed ^ mixed >> 32
    return total


@kernel
def is_known_dead(search: Search, state: int) -> bool:
    """What did not fit a capacity does not fit a smaller one."""
    entry = words_at(search.dead + 16 * (state & search.dead_mask), 2)
    return entry[0] == state and entry[1] >= search.capacity_bytes


@kernel
def note_visit(search: Search, state: int) -> None:
    if search.path_length < search.path_room:
        words_at(search.path, search.path_room)[search.path_length] = state
        search.path_length += 1


@kernel
def note_dead(search: Search, since: int, until: int) -> None:
    """These states of the path have just been refuted."""
    path = words_at(search.path, until)
    for each in range(since, until):
        entry = words_at(search.dead + 16 * (path[each] & search.dead_mask), 2)
        entry[0], entry[1] = path[each], search.capacity_bytes


@kernel
def note_progress(search: Search) -> None:
    if search.area > search.most_area:
        search.most_area, count = search.area, search.count
        rest, offset = words_at(search.rest, count), words_at(search.offset, count)
        furthest = words_at(search.furthest, count)
        for each in range(count):
            furthest[each] = offset[each] if rest[each] == INFINITY else ~rest[each]
        search.work += count
