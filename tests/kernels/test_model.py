"""Random sequences of operations, against models that share no code with the kernels."""

import random

import numpy as np
import pytest

from nballoc import AllocationError, Allocator, Arena, Pool
from tests.support import KIB, MIB


class BestFitModel:
    def __init__(self, step, alignment, limit):
        self.step, self.alignment, self.limit = step, alignment, limit
        self.size, self.taken = 0, {}

    def gaps(self):
        edges = sorted(self.taken.items())
        starts = [0] + [offset + size for offset, size in edges]
        ends = [offset for offset, _ in edges] + [self.size]
        return [(a, b - a) for a, b in zip(starts, ends, strict=True) if b > a]

    def alloc(self, nbytes):
        size, before = -(-nbytes // self.alignment) * self.alignment, self.size
        while not (fits := [(length, at) for at, length in self.gaps() if length >= size]):
            if self.size == self.limit:
                self.size = before
                return None
            self.size = min(self.size + self.step, self.limit)
        self.taken[min(fits)[1]] = size
        return min(fits)[1]


def random_size(rng, largest):
    return int(largest ** rng.random())


def wants_more(rng, step):
    """Long stretches that press against the limit, and short ones that drain."""
    return rng.random() < (0.7 if step % 1000 < 800 else 0.2)


@pytest.mark.parametrize("seed", range(6))
def test_best_fit_matches_the_model(seed):
    rng = random.Random(seed)
    alignment, largest = [(1, 300), (256, 2 * KIB), (16, 60 * KIB)][seed % 3]
    step, limit = 64 * alignment, largest // alignment * alignment * 25
    allocator = Allocator(step=step, alignment=alignment, limit=limit)
    model, live = BestFitModel(step, alignment, limit), []
    for count in range(4000):
        if not live or wants_more(rng, count):
            nbytes = random_size(rng, largest)
            piece = allocator.try_alloc(nbytes)
            assert (piece.offset if piece else None) == model.alloc(nbytes)
            live += [piece] if piece else []
        else:
            piece = live.pop(rng.randrange(len(live)))
            del model.taken[piece.offset]
            assert allocator.free(piece)
        if count % 50 == 0:
            assert allocator.gaps.tolist() == model.gaps()
            allocator.check()
    assert allocator.stats().failures > 0


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_payloads_survive(make, seed, debug):
    rng = random.Random(seed)
    allocator = make(limit=2 * MIB, debug=debug)
    live = []  # (piece or None, array or None, pattern)
    for count in range(4000):
        if not live or wants_more(rng, count):
            nbytes, pattern = random_size(rng, 200 * KIB) - 1, rng.randrange(1, 256)
            if piece := allocator.try_alloc(nbytes):
                array = piece.view()
                if rng.random() < 0.4:
                    del array
                    allocator.free(piece)
                    piece, array = None, allocator.zeros(nbytes, np.uint8)
                    assert not array.any()
                array[:] = pattern
                live.append((piece, None if piece and rng.random() < 0.7 else array, pattern))
            elif isinstance(allocator, Pool):
                assert allocator.stats().used_bytes + nbytes > allocator.limit * 63 // 64
            else:
                assert allocator.gaps["size"].max(initial=0) < nbytes
        else:
            piece, array, pattern = live.pop(rng.randrange(len(live)))
            assert ((piece.view() if array is None else array) == pattern).all()
            assert piece is None or allocator.free(piece)
        piece = array = None
        if count % 200 == 0:
            getattr(allocator, rng.choice(["trim", "compact"]), allocator.trim)()
            allocator.check()
    live.clear()
    allocator.clear()
    assert allocator.alloc(2 * MIB).offset == 0


@pytest.mark.parametrize("seed", range(4))
def test_an_arena_is_a_stack(seed):
    rng = random.Random(seed)
    arena = Arena(limit=MIB)
    arrays, marks = [], [(arena.mark(), 0)]
    for _ in range(2000):
        choice = rng.random()
        if choice < 0.6:
            nbytes, pattern = random_size(rng, 300 * KIB), rng.randrange(256)
            depth = sum(arena.aligned_size(array.nbytes) for array, _ in arrays)
            if depth + nbytes <= MIB:
                arrays.append((arena.empty(nbytes, np.uint8), pattern))
                arrays[-1][0][:] = pattern
            elif rng.random() < 0.1:
                with pytest.raises(AllocationError):
                    arena.empty(nbytes, np.uint8)
        elif choice < 0.85:
            marks.append((arena.mark(), len(arrays)))
        elif choice < 0.97:
            assert all((array == pattern).all() for array, pattern in arrays)
            del marks[rng.randrange(len(marks)) + 1 :]
            arena.release(marks[-1][0])
            del arrays[marks[-1][1] :]
        else:
            arena.trim()
            arena.check()
            assert arena.stats().used_bytes == sum(arena.aligned_size(a.nbytes) for a, _ in arrays)
