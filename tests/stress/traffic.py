"""Mixed allocations and frees from many threads, in which every block holds a pattern."""

import collections
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numba import njit, prange, types
from numba.extending import intrinsic

import nballoc

from ..conftest import PIECE_ALLOCATORS
from ..support import MIB, meanwhile, near_the_wrap

THREADS = 4  # of each of the three kinds
_LIMIT = 512 * MIB
_SLOTS = 64
_STEPS = 6  # the allocations and frees of one round: a piece, an array, and an arena's array


@intrinsic
def _exchange(_, words, position, value):
    def codegen(context, builder, signature, args):
        data = context.make_array(words)(context, builder, args[0]).data
        return builder.atomic_rmw("xchg", builder.gep(data, [args[1]]), args[2], "acq_rel")

    return types.int64(words, types.int64, types.int64), codegen


@njit(cache=True)
def _random_count():
    """Mostly small, and now and then too large for any cache."""
    return int(2 ** ((20 if np.random.random() < 0.001 else 9) * np.random.random())) - 1


@njit(cache=True)
def _differs(array, value):
    damage = 0
    for item in array:
        damage |= item ^ value
    return damage != 0


@njit(cache=True)
def _retire(allocator, handle):
    """Free a piece from any thread. Its view must outlast that. Returns the damage."""
    view = allocator.piece(handle).view(np.int64)
    return (not allocator.free(handle)) + allocator.free(handle) + _differs(view, handle)


@njit(nogil=True, cache=True)
def churn(allocator, arena, mailboxes, seed, rounds):
    """Returns how many blocks were damaged. Pieces change threads through the mailboxes."""
    np.random.seed(seed)
    arrays = [allocator.zeros(0, np.int64) for _ in range(_SLOTS)]
    patterns, damage = np.zeros(_SLOTS, np.int64), 0
    for step in range(rounds):
        mark = arena.mark()
        scratch = arena.empty(_random_count(), np.int64)
        piece = allocator.alloc(_random_count(), np.int64)
        piece.view(np.int64)[:] = piece.handle
        scratch[:] = ~piece.handle
        other = _exchange(mailboxes, np.random.randint(len(mailboxes)), piece.handle)
        if other:
            damage += _retire(allocator, other)

        slot, count = np.random.randint(_SLOTS), _random_count()
        damage += _differs(arrays[slot], patterns[slot])
        if step % 3:
            arrays[slot] = allocator.empty(count, np.int64)
        else:
            arrays[slot] = (
                allocator.zeros(count, np.int64) if step % 2 else np.zeros(count, np.int64)
            )
            damage += _differs(arrays[slot], 0)
        arrays[slot][:] = patterns[slot] = -piece.handle
        if step % 20_000 == 19_999:  # this cannot succeed, but empties every thread's cache
            damage += bool(allocator.try_alloc(_LIMIT))
        damage += _differs(scratch, ~piece.handle)
        arena.release(mark)
    return damage


@njit(nogil=True, parallel=True, cache=True)
def _churn_in_prange(allocator, arena, mailboxes, seed, rounds):
    damage = 0
    for i in prange(THREADS):
        damage += churn(allocator, arena, mailboxes, seed + i, rounds)
    return damage


def _churn_in_python(allocator, shared, seed, rounds):
    """Arrays and views change threads through a queue, and die in the interpreter."""
    damage = 0
    for count in np.random.default_rng(seed).integers(1, 3000, rounds).tolist():
        with allocator.alloc(count, np.int64) as piece:
            made = piece.view(), allocator.empty(count, np.int64), np.empty(count, np.int64)
        for array in made:
            array[:] = piece.handle
            shared.append((array, piece.handle))
        while len(shared) > 100:
            array, pattern = shared.popleft()
            damage += (array != pattern).any()
    return damage


def run(kind, operations, seed):
    """Prints the threading layer."""
    allocator, arena = PIECE_ALLOCATORS[kind](limit=_LIMIT), nballoc.Arena()
    mailboxes, shared = np.zeros(256, np.int64), collections.deque()
    common, rounds = (allocator, arena, mailboxes), -(-operations // (_STEPS * 2 * THREADS))
    _churn_in_prange(*common, 0, 0)
    for piece in [allocator.alloc(1) for _ in range(2000)]:
        allocator.free(piece)
    near_the_wrap(allocator, 20)
    upkeep = [getattr(each, name) for each in common[:2] for name in ("trim", "stats", "check")]
    upkeep.append(getattr(allocator, "compact", allocator.stats))

    nballoc.install(allocator)
    with meanwhile(*upkeep), arena.scope(), ThreadPoolExecutor(2 * THREADS) as executor:
        seeds = range(100 * seed, 100 * seed + THREADS)
        jobs = [executor.submit(churn, *common, each, rounds) for each in seeds]
        jobs += [
            executor.submit(_churn_in_python, allocator, shared, each, rounds // 50)
            for each in seeds
        ]
        damage = _churn_in_prange(*common, seeds.stop, rounds) + sum(j.result() for j in jobs)
    nballoc.uninstall()

    shared.clear()
    damage += sum(_retire(allocator, handle) for handle in mailboxes[mailboxes != 0])
    allocator.check()
    arena.check()
    assert damage == 0
    for each in (allocator, arena):
        assert (stats := each.stats()).used_bytes == 0, (kind, type(each), stats)
    assert allocator.alloc(_LIMIT).offset == 0
    print(numba.threading_layer())


def run_all(operations, seed):
    """Half of the operations go to a pool, and a quarter to each policy."""
    for kind in PIECE_ALLOCATORS:
        run(kind, operations // (2 if kind == "pool" else 4), seed)
