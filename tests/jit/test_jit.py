"""Written as a user's own compiled functions."""

import gc
import shutil

import numba
import numpy as np
import pytest
from numba import njit, prange
from numba.experimental import jitclass
from numba.typed import List

from nballoc import AllocationError, Allocator, BufferKind, MemoryPiece, Pool
from tests.support import MIB, ROOT, python, run_script

RECORD = np.dtype([("id", np.int8), ("mass", np.float64)], align=True)


@njit
def construct(allocator, like):
    return (
        allocator.empty(3),
        allocator.zeros((2, np.uint8(3)), np.int32, "F"),
        allocator.zeros(2, dtype=RECORD),
        allocator.zeros((), bool),
        allocator.empty_like(like),
        allocator.zeros_like(like, np.complex64),
    )


@pytest.mark.slow
def test_constructors(any_allocator):
    like = np.ones((4, 5), np.float32, "F")
    expected = [np.empty(3), np.zeros((2, 3), np.int32, "F"), np.zeros(2, RECORD)]
    expected += [np.zeros((), bool), like, like.astype(np.complex64)]
    arrays = construct(any_allocator, like)
    for array, model in zip(arrays, expected, strict=True):
        assert (array.shape, array.dtype, array.strides) == (
            model.shape,
            model.dtype,
            model.strides,
        )
        assert any_allocator.owns(array)
    assert not arrays[-1].any()


@njit
def slices_in_a_list(pools):
    kept = List()
    for n in range(1, 5):
        array = pools[n % 2].empty(10 * n)
        array[:] = n
        kept.append(array[n:])
    return kept


@pytest.mark.slow
def test_arrays_are_ordinary_and_outlive_the_pool():
    pools = Pool(), Allocator()
    kept = slices_in_a_list(pools)
    kept.pop()
    assert [each.stats().allocation_count for each in pools] == [1, 2]
    del pools
    gc.collect()
    assert [array.sum() for array in kept] == [9, 36, 81]


@njit
def describe(allocator, piece):
    same = allocator.piece(piece.handle)
    facts = same.offset, same.address, same.size, same.nbytes, same.is_readonly, same.is_constant
    sizes = allocator.size, allocator.available, allocator.aligned_size(3)
    return facts, same.kind, sizes, allocator.capacity(100, np.int16), allocator


@pytest.mark.slow
def test_attributes_agree_with_python(allocator):
    allocator.alloc(1)
    p = allocator.parameter(np.ones(3))
    assert describe(allocator, p) == (
        (p.offset, p.address, p.size, 24, True, False),
        BufferKind.PARAMETER,
        (allocator.size, allocator.available, allocator.alignment),
        256,
        allocator,
    )


@njit
def make_records(allocator):
    piece = allocator.alloc(4, RECORD)
    piece.view(RECORD)[3].mass = 2.5
    return piece


@njit
def free(allocator, piece):
    return allocator.free(piece)


def test_pieces_cross_both_ways(allocator):
    piece = make_records(allocator)
    assert type(piece) is MemoryPiece
    assert piece.view()["mass"][3] == 2.5
    assert not free(Pool(), piece)
    assert [free(allocator, piece), free(allocator, piece), free(allocator, 0)] == [1, 0, 0]


def test_forged_handles_are_refused(allocator):
    handle = allocator.alloc(8).handle
    for forged in (*(handle ^ 1 << bit for bit in range(63)), handle - 2**63, -1, 0):
        assert not free(allocator, forged)
    assert free(allocator, handle)


@njit
def view_outlives_free(allocator):
    piece = allocator.alloc(64)
    view = piece.view(np.int64, (2, 4))
    view[:] = 7
    allocator.free(piece)
    allocator.zeros(8)
    return view.sum()


def test_a_view_pins(allocator):
    assert view_outlives_free(allocator) == 56
    assert allocator.stats().used_bytes == 0


def write_and_forget(allocator, count):
    handles = np.array([0 for _ in range(count)])  # a comprehension starts dead-code removal
    for i in prange(count):
        piece = allocator.try_alloc(32)
        view = piece.view(np.int64)
        view[:2] = i
        rest = view[2:]
        rest[0] = -i
        piece.view(np.int64)[3] = 7
        handles[i] = piece.handle
    return handles


@pytest.mark.slow
@pytest.mark.parametrize("parallel", [False, True])
def test_writes_through_a_view_are_not_dead_code(pool, parallel):
    handles = njit(parallel=parallel)(write_and_forget)(pool, 9)
    written = [pool.piece(handle).view(np.int64).tolist() for handle in handles]
    assert written == [[i, i, -i, 7] for i in range(9)]


@njit
def view(piece, count):
    return piece.view(np.float64, count)


@njit
def offset_of(piece):
    return piece.offset


def test_a_piece_shows_its_offset_after_compaction():
    allocator = Allocator()
    first, second = allocator.alloc(8), allocator.alloc(8)
    allocator.free(first)
    allocator.compact()
    assert offset_of(second) == 0


@pytest.mark.slow
def test_bad_views(allocator):
    piece, constant = allocator.alloc(16), allocator.constant(np.ones(2))
    for count, message in ((3, "does not fit"), (-1, "negative"), (2**62, "too big")):
        with pytest.raises(ValueError, match=message):
            view(piece, count)
    with pytest.raises(ValueError, match="read-only"):
        view(constant, 2)
    allocator.free(piece)
    with pytest.raises(ValueError, match="freed"):
        view(piece, 2)
    assert njit(lambda piece: piece.readonly_view(np.float64).sum())(constant) == 2


@njit
def compare(pool, other, piece):
    null, same = pool.try_alloc(2**62), pool.piece(piece.handle)
    truths = not null, piece == same, piece != null, piece in [null, same], pool is pool
    return truths, (not piece, piece != same, pool == other, pool is piece, hasattr(pool, "mark"))


@pytest.mark.slow
def test_truth_and_equality(pool):
    assert compare(pool, Pool(), pool.alloc(8)) == ((True,) * 5, (False,) * 5)


@njit
def piece_or_none(pool, nbytes, insists):
    piece = pool.try_alloc(nbytes) if nbytes else None
    if piece:
        piece.view(np.uint8)[0] = 1
    return not piece, pool.free(piece) if piece or insists else False


def test_a_piece_or_none(pool):
    outcomes = [piece_or_none(pool, nbytes, False) for nbytes in (8, 0, 2**62)]
    assert outcomes == [(False, True), (True, False), (True, False)]
    with pytest.raises(TypeError, match="got None"):
        piece_or_none(pool, 0, True)


@jitclass
class Holder:
    pool: Pool
    piece: MemoryPiece

    def __init__(self, pool, is_complete):
        self.pool = pool
        if is_complete:
            self.piece = pool.alloc(8)

    def words(self):
        return self.piece.view(np.int64)


@pytest.mark.slow
def test_a_jitclass_with_annotations(pool):
    holder = Holder(pool, True)
    assert holder.pool is pool
    assert pool.owns(holder.words())
    with pytest.raises(ValueError, match="before it was assigned"):
        Holder(pool, False).words()


@njit
def halves(piece):
    return piece.view(np.int64)[:1], piece.view(np.int64)[1:]


@njit(parallel=True)
def write_through_helpers(pool, piece, at):
    indices = np.array([at for _ in range(2)])
    first, second = halves(piece)
    first[indices[0]], second[indices[1]] = 1, 2
    holder = Holder(pool, True)
    holder.words()[at] = np.ones(3).sum()
    return holder.piece


@pytest.mark.slow
def test_writes_through_a_returned_view_are_not_dead_code(pool):
    piece = pool.alloc(2, np.int64)
    assert write_through_helpers(pool, piece, 0).view(np.int64).tolist() == [3]
    assert piece.view().tolist() == [1, 2]


def test_defaults_and_dtypes_agree_with_python(pool):
    record = numba.from_dtype(RECORD)

    def work(pool=pool, dtype=np.float32, order="F"):
        arrays = pool.zeros((2, 3), dtype, order), pool.zeros(1, "S"), pool.zeros(1, record)
        return arrays, pool.capacity(100, None)

    (matrix, text, records), capacity = njit(work)()
    assert (matrix.strides, text.dtype, records.dtype) == ((4, 8), "S1", RECORD)
    assert capacity == pool.capacity(100, None)


@njit
def matrix(allocator, rows, columns):
    return allocator.empty((rows, columns))


def test_bad_shapes(any_allocator):
    for shape, error, message in [
        ((-1, 2), ValueError, "negative"),
        ((-1, -1), ValueError, "negative"),
        ((-1, 0), ValueError, "negative"),
        ((2**40, 2**40), ValueError, "too big"),
        ((2**61, 8), ValueError, "too big"),
        ((np.uint64(2**63), 1), ValueError, "too big"),
        ((2**25, 2**25), AllocationError, "limit"),
    ]:
        with pytest.raises(error, match=message):
            matrix(any_allocator, *shape)
    assert matrix(any_allocator, 0, 5).shape == (0, 5)
    any_allocator.raise_if_failed()
    any_allocator.close()
    with pytest.raises(ValueError, match="closed"):
        matrix(any_allocator, 1, 1)


@njit
def can_serve(allocator, nbytes):
    piece = allocator.try_alloc(nbytes)
    if piece:
        return allocator.free(piece)
    return False


def test_try_alloc(make):
    allocator = make(limit=MIB)
    assert [can_serve(allocator, n) for n in (0, MIB, MIB + 1, 2**63 - 1)] == [1, 1, 0, 0]
    with pytest.raises(ValueError, match="negative"):
        can_serve(allocator, -1)


@njit
def first_handle(pieces):
    return pieces[0].view(np.uint8).size


def test_a_piece_in_a_list_cannot_reach_a_later_allocator():
    pieces = List([Pool().alloc(8)])
    gc.collect()
    later = [Pool().alloc(8) for _ in range(5)]
    with pytest.raises(ValueError, match="closed"):
        first_handle(pieces)
    assert all(later)


def test_a_global_allocator_is_kept_alive():
    scope = {"POOL": Pool()}
    function = njit(eval("lambda: POOL.zeros(3)", scope))
    function()
    del scope["POOL"]
    gc.collect()
    assert function().tolist() == [0, 0, 0]


@njit(parallel=True)
def sums_in_prange(allocator, sizes):
    sums = np.zeros(len(sizes))
    for i in prange(len(sizes)):
        array = allocator.empty(sizes[i])
        array[:] = i
        sums[i] = array.sum()
    return sums


def test_prange(any_allocator):
    sizes = np.arange(2000) % 300
    assert (sums_in_prange(any_allocator, sizes) == sizes * np.arange(2000)).all()


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs a worker thread")
def test_a_failure_on_a_worker_is_raised_once(any_allocator):
    with pytest.raises(AllocationError) as caught, any_allocator:
        sums_in_prange(any_allocator, np.array([1] * 99 + [2**50]))
    assert caught.value.requested == 2**53
    any_allocator.raise_if_failed()


CACHED = """
import numba, nballoc

@numba.njit(cache=True)
def work(pool, arena):
    return pool.zeros(3).sum() + arena.zeros(3).sum(), pool.alloc(2, numba.int16)

print(work(nballoc.Pool(), nballoc.Arena())[1].view().dtype, len(work.stats.cache_hits))
"""


@pytest.mark.slow
def test_cached_functions_hit_until_the_kernels_change(tmp_path):
    shutil.copytree(ROOT / "nballoc", tmp_path / "nballoc")
    (tmp_path / "user.py").write_text(CACHED)

    def run():
        result = python("-W", "error", "user.py", cwd=tmp_path)
        return result.stdout + result.stderr

    assert [run(), run()] == ["int16 0\n", "int16 1\n"]
    with (tmp_path / "nballoc/kernels/alloc/thread_cache.py").open("a") as kernel:
        kernel.write("# changed\n")
    assert run() == "int16 0\n"


@pytest.mark.slow
def test_kernels_still_compile_with_the_jit_disabled():
    code = """
        import numba, nballoc
        from nballoc.compiler.decorators import entry

        @entry
        def larger(a: int, b: int) -> int:
            return max(a, b)

        print(numba.njit(lambda pool: pool.zeros(2))(nballoc.Pool()), larger.call(1, 2))
    """
    assert run_script(code, NUMBA_DISABLE_JIT="1") == "[0. 0.] 2\n"
