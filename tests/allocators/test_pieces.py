import copy
import gc

import numpy as np
import pytest

from nballoc import AllocationError, BufferKind, CorruptionError, DoubleFreeError

RECORD = np.dtype([("id", np.int8), ("position", np.float32, (3,))], align=True)


def test_a_piece_describes_itself(allocator):
    piece = allocator.alloc(10, np.float32)
    assert (piece.nbytes, piece.size) == (40, allocator.alignment)
    assert (piece.kind, piece.is_readonly, piece.is_constant) == (BufferKind.TEMP, False, False)
    assert piece.view().ctypes.data == piece.address
    assert allocator.piece(piece.handle) == piece
    assert repr(piece) == "<MemoryPiece temp, 40 B, at offset 0>"


@pytest.mark.parametrize("dtype", [np.float32, RECORD, "datetime64[ms]", "U3", ">i2"])
def test_a_piece_remembers_its_dtype(allocator, dtype):
    piece = allocator.alloc(5, dtype)
    for array in (piece.view(), np.asarray(piece), allocator.piece(piece.handle).view()):
        assert (array.dtype, array.shape, array.ctypes.data) == (dtype, (5,), piece.address)
        assert array.dtype.isalignedstruct == np.dtype(dtype).isalignedstruct


def test_a_reused_block_forgets_its_dtype_and_kind(allocator):
    allocator.free(allocator.constant(np.ones((2, 4))))
    piece = allocator.piece(allocator.alloc(64).handle)
    assert (piece.view().dtype, piece.view().shape, piece.kind) == (np.uint8, (64,), 0)


def test_dlpack_shares_the_bytes(allocator):
    piece = allocator.alloc(4, np.int32)
    assert np.from_dlpack(piece).ctypes.data == piece.address
    assert np.array(piece).ctypes.data != piece.address


def test_views_must_fit(allocator):
    piece = allocator.alloc(100)
    assert piece.view(np.int32, (5, 5)).shape == (5, 5)
    with pytest.raises(ValueError, match="104 bytes does not fit"):
        piece.view(np.float64, 13)
    with pytest.raises(ValueError, match="whole number of 8-byte items"):
        piece.view(np.float64)
    with pytest.raises(TypeError, match="Python objects"):
        piece.view(object, 1)


def test_a_view_pins_a_freed_block(allocator):
    piece = allocator.alloc(256)
    tail = piece.view()[10:]
    assert allocator.free(piece)
    assert allocator.alloc(256).offset != 0
    with pytest.raises(ValueError, match="freed"):
        piece.view()
    del tail
    assert allocator.alloc(256).offset == 0


def test_garbage_collection_frees_no_piece(allocator):
    handle = allocator.alloc(8).handle
    gc.collect()
    assert allocator.free(handle)


def test_double_free(allocator):
    with allocator.alloc(8) as piece:
        allocator.free(piece)
        with pytest.raises(DoubleFreeError):
            allocator.free(piece)
        assert allocator.free(piece.handle) is False
    with allocator.alloc(8) as piece:
        pass
    assert allocator.free(piece) is False


def test_bad_handles_change_nothing(make):
    allocator, other = make(), make()
    stale = allocator.alloc(8).handle
    allocator.free(stale)
    live, foreign = allocator.alloc(8), other.alloc(8)
    forged = [live.handle ^ 1 << bit for bit in range(63)]
    for handle in (stale, foreign.handle, 0, -1, 1, 2**63 - 1, 2**80, -live.handle, *forged):
        assert allocator.free(handle) is False
        with pytest.raises(ValueError, match="no live piece"):
            allocator.piece(handle)
    assert allocator.free(foreign) is False
    with pytest.raises(TypeError, match="piece or its handle"):
        allocator.free(1.0)
    assert allocator.stats().allocation_count == other.stats().allocation_count == 1
    allocator.check()


def test_the_null_piece_and_the_empty_piece(make):
    allocator = make(limit=1024)
    null, empty = allocator.try_alloc(2048), allocator.alloc(0)
    assert (bool(null), null.handle, null.address, allocator.free(null)) == (False, 0, 0, False)
    assert (bool(empty), empty.size, empty.view().shape) == (True, 0, (0,))
    assert allocator.alloc(1024)
    assert allocator.free(empty)
    allocator.check()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((-1,), ValueError),
        ((-(2**63),), ValueError),
        ((2**64,), ValueError),
        ((2**62, np.float64), ValueError),
        ((2**63 - 1,), AllocationError),
        ((1.0,), TypeError),
        ((True,), TypeError),
        (("8",), TypeError),
        ((3, object), TypeError),
    ],
)
def test_bad_requests(allocator, arguments, error):
    with pytest.raises(error):
        allocator.alloc(*arguments)
    assert allocator.stats().allocation_count == 0


@pytest.mark.parametrize("kind", [BufferKind.CONSTANT, BufferKind.PARAMETER])
def test_read_only_pieces(allocator, kind):
    source = np.arange(12.0).reshape(3, 4).T
    piece = getattr(allocator, kind.name.lower())(source)
    assert (piece.kind, piece.is_readonly) == (kind, True)
    assert allocator.stats().bytes_by_kind[kind] == piece.size
    for array in (piece.view(), np.asarray(piece), allocator.piece(piece.handle).readonly_view()):
        np.testing.assert_array_equal(array, source)
        for link in (array, array[1:], array.base):
            with pytest.raises(ValueError, match="WRITEABLE"):
                link.flags.writeable = True


def test_clear_spares_pinned_blocks(allocator):
    piece, array = allocator.alloc(8), allocator.zeros(8)
    view = allocator.alloc(8).view()
    allocator.clear()
    assert allocator.free(piece) is False
    assert allocator.stats().allocation_count == 2
    del array, view
    assert allocator.stats().used_bytes == 0


def test_nothing_can_be_copied(allocator):
    for thing in (allocator, allocator.alloc(8)):
        with pytest.raises(TypeError, match="cannot be copied"):
            copy.copy(thing)


def overrun(piece):
    np.lib.stride_tricks.as_strided(piece.view(), (piece.nbytes + 1,))[-1] = 0


def test_debug_poisons_and_finds_overruns(make):
    allocator = make(debug=True)
    piece = allocator.alloc(10)
    overrun(piece)
    with pytest.raises(CorruptionError, match="padding"):
        allocator.check()
    with pytest.raises(CorruptionError, match="past the end of the 10 bytes at offset 0"):
        allocator.free(piece)
    assert set(allocator.empty(10, np.uint8)) == {0xDD}
    allocator.raise_if_failed()


def test_debug_lists_leaks(make):
    allocator = make(debug=True, name="leaky")
    allocator.alloc(10)
    with pytest.warns(RuntimeWarning, match="leaky leaked 10 B in 1 piece.*offset 0"):
        allocator.close()


def test_debug_never_changes_placement(make):
    def offsets(allocator):
        rng, live, seen = np.random.default_rng(0), [], []
        for size in (2 ** rng.uniform(0, 21, 1500)).astype(int):
            live.append(allocator.alloc(size))
            seen.append(live[-1].offset)
            if len(live) > 40:
                allocator.free(live.pop(rng.integers(40)))
        return seen

    assert offsets(make(debug=True)) == offsets(make())
