"""Nogoods: the states from which the search has found that no plan exists.

Buffers stacked in another order often leave the same skyline, and restarts meet the same parts
again, so most dead ends would otherwise be explored many times. A state is known by a 64-bit hash.
"""

from nballoc.compiler.decorators import kernel
from nballoc.compiler.language.intrinsics import SCRAMBLE
from nballoc.compiler.language.wrapping import wrapping_add, wrapping_mul
from nballoc.planning.packing.state import State

_STIR = 0x1B873593CC9E2D51


@kernel
def state_hash(state: State) -> int:
    total = 0
    for each in range(state.open_count):
        buffer = state.open[each]
        mixed = wrapping_mul(2 * buffer + state.banned[buffer] + 1, _STIR)
        mixed = wrapping_mul(wrapping_add(state.rest[buffer], mixed), SCRAMBLE)
        mixed = wrapping_mul(mixed ^ (mixed >> 29), _STIR)
        total = wrapping_add(total, mixed ^ (mixed >> 32))
    return total


@kernel
def is_nogood(state: State, key: int) -> bool:
    """What did not fit a capacity does not fit a smaller one."""
    nogood = state.nogoods[key & (len(state.nogoods) - 1)]
    return nogood.key == key and nogood.capacity_bytes >= state.capacity_bytes


@kernel
def extend_path(state: State, key: int) -> None:
    if state.path_length < len(state.path):
        state.path[state.path_length] = key
        state.path_length += 1


@kernel
def add_nogoods(state: State, since: int, until: int) -> None:
    """These states of the path have just been refuted."""
    for each in range(since, until):
        key = state.path[each]
        nogood = state.nogoods[key & (len(state.nogoods) - 1)]
        nogood.key, nogood.capacity_bytes = key, state.capacity_bytes
