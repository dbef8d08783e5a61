"""Each counter that wraps starts just before its wrap here, and crosses it.

PYTEST_DONT_REWRITE: Numba cannot compile what pytest makes of an `assert`.
"""

import numpy as np
import pytest
from numba import njit

import nballoc
from nballoc.kernels import tables
from nballoc.kernels.tables import GENERATION_STEP, THREAD, view
from tests.support import MIB, in_thread, near_the_wrap, stamps

ROUNDS = 8
COUNTS = [16, MIB]  # of words: a size that a pool caches, and one that it does not


def own_record(allocator):
    return view(int(allocator._heap["threads.first"]), THREAD)[0]


def age(allocator, work):
    """Do the work with every row a few generations before its last. Some must get past it."""
    work()
    near_the_wrap(allocator, 3)
    work()
    assert (stamps(allocator) // GENERATION_STEP).min() in range(4 * ROUNDS)
    assert allocator.stats().used_bytes == 0


@njit(cache=True)
def cycle_pieces(allocator, count):
    for _ in range(ROUNDS):
        piece = allocator.alloc(count, np.int64)
        assert piece.handle > 0
        assert allocator.free(piece.handle)
        assert not allocator.free(piece.handle)


@njit(cache=True)
def cycle_arrays(allocator, count):
    """Each array takes the hole before `neighbour`."""
    array, neighbour = allocator.empty(count, np.int64), allocator.zeros(count, np.int64)
    home = array.ctypes.data
    for _ in range(ROUNDS):
        array = neighbour
        array = allocator.empty(count, np.int64)
        assert array.ctypes.data == home
        array[:] = 7
    assert not neighbour.any()


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("cycle", [cycle_pieces, cycle_arrays])
@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_generation_wraps(allocator, cycle, count, is_compiled):
    age(allocator, lambda: (cycle if is_compiled else cycle.py_func)(allocator, count))


class Hooked:
    empty, zeros = staticmethod(np.empty), staticmethod(np.zeros)


@pytest.mark.parametrize("count", COUNTS)
def test_a_generation_wraps_under_use(allocator, count):
    def work():
        with nballoc.use(allocator):
            cycle_arrays.py_func(Hooked, count)

    age(allocator, work)


def test_a_generation_wraps_beside_an_arenas_stack(arena):
    def paused():
        with arena.scope():
            yield

    def work():
        next(generator := paused())
        cycle_arrays.py_func(arena, 16)
        generator.close()

    age(arena, work)


@njit(cache=True)
def nest_marks(arena):
    marks = np.zeros(ROUNDS, np.int64)
    for depth in range(ROUNDS):
        marks[depth] = arena.mark()
        arena.empty(1)[0] = 1
    for mark in marks[::-1]:
        arena.release(mark)
    return marks


@pytest.mark.parametrize(
    "nest", [nest_marks.py_func, pytest.param(nest_marks, marks=pytest.mark.slow)]
)
def test_the_counter_of_marks_wraps(arena, nest):
    nest(arena)
    own_record(arena)["last_mark"] = (2**31 - 3) << 32
    assert (nest(arena)[1:] >> 32).tolist() == [2**31 - 2, 2**31 - 1, 0, 1, 2, 3, 4]
    assert arena.stats().used_bytes == 0


def test_the_epoch_of_a_tag_wraps(allocator):
    allocator.free(allocator.alloc(8))
    record, epochs = own_record(allocator), []
    record["epoch"] = 1021
    for _ in range(4):  # each free by another thread withdraws the tag
        piece = allocator.alloc(8)
        assert in_thread(lambda: allocator.free(piece.handle))  # noqa: B023
        assert not allocator.free(piece.handle)
        epochs.append(record["epoch"])
    assert epochs == [1022, 1023, 1, 2]


def test_the_sum_of_unqueued_events_wraps(any_allocator):
    class Listener(nballoc.ActivityListener):
        def listen(self, activity):
            seen.append(activity)

    seen, heap = [], any_allocator._heap
    heap["events.overflow"][2] = any_allocator._events._reported[2] = 2**63 - 10
    nballoc.register_listener(listener := Listener())
    try:
        heap["events.queued"] += tables.QUEUE_LENGTH  # full, of events without bytes
        with pytest.raises(nballoc.AllocationError):
            any_allocator.empty(2**62, np.uint8)
    finally:
        nballoc.unregister_listener(listener)
    assert heap["events.overflow"][2] < 0
    assert (seen[-1].event, seen[-1].nbytes) == ("failure", 2**62)


@njit(cache=True)
def refuses(allocator, count):
    try:
        allocator.empty(count, np.uint8)
    except Exception:
        try:
            allocator.aligned_size(count)
        except Exception:
            return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("count", [2**63 - 1, 2**63 - 63, -(2**63), np.uint64(2**63)])
def test_sizes_at_the_ends_of_a_word(any_allocator, count):
    any_allocator.empty(1)
    assert refuses(any_allocator, count)
