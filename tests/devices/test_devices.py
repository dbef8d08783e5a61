import gc
import mmap
import weakref

import numpy as np
import pytest
from numba import njit

from nballoc import AllocationError, Allocator, ExternalDevice, HostDevice


def test_an_external_buffer_is_aligned_fixed_and_untouched():
    buffer = np.full(5000, 7, np.uint8)[3:]
    allocator = Allocator(device=ExternalDevice(buffer))
    assert allocator.size == allocator.limit > 4400
    piece = allocator.alloc(allocator.limit)
    assert piece.address % 256 == 0
    with pytest.raises(AllocationError, match="limit"):
        allocator.alloc(1)
    assert np.shares_memory(piece.view(), buffer)
    allocator.free(piece)
    assert allocator.trim() == 0
    assert (buffer == 7).all()
    assert not allocator.zeros(100).any()
    allocator.check()


def test_a_memmap_gets_the_data(tmp_path):
    mapped = np.memmap(tmp_path / "data", np.float64, "w+", shape=(32, 32), order="F")
    with Allocator(device=ExternalDevice(mapped)) as allocator:
        allocator.constant(np.arange(4.0))
    mapped.flush()
    assert np.fromfile(tmp_path / "data")[:4].tolist() == [0, 1, 2, 3]


def test_an_mmap_can_close_only_after_its_allocator():
    mapped = mmap.mmap(-1, 4096)
    with Allocator(device=ExternalDevice(mapped)), pytest.raises(BufferError):
        mapped.close()
    mapped.close()


def test_arrays_keep_the_owner_alive():
    buffer = np.zeros(1000)
    owner = weakref.ref(buffer)
    array = Allocator(device=ExternalDevice(buffer)).empty(10)
    del buffer
    gc.collect()
    assert owner() is not None
    del array
    gc.collect()
    assert owner() is None


def test_a_device_serves_one_allocator_at_a_time():
    device = HostDevice()
    with Allocator(device=device) as first:
        assert (first.device, first.device_id) == (device, ("cpu", 0))
        with pytest.raises(ValueError, match="already serves"):
            Allocator(device=device)
    assert Allocator(device=device).alloc(1)


@pytest.mark.parametrize(
    ("obj", "error", "message"),
    [
        (bytes(999), ValueError, "read-only"),
        (np.zeros(999)[::2], ValueError, "contiguous"),
        (np.zeros(9, object), TypeError, "Python objects"),
        ([1, 2], TypeError, "writable buffer"),
    ],
)
def test_unusable_buffers(obj, error, message):
    with pytest.raises(error, match=message):
        ExternalDevice(obj)


class FakeCudaArray:
    """Its address is not mapped, so touching a byte would crash."""

    def __init__(self, **changes):
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (64, 32),
            "typestr": "<f4",
            "data": (0x10, False),
            "strides": (4, 256),
            "stream": 7,
        } | changes


def test_cuda_pieces_offer_the_interface():
    allocator = Allocator(device=ExternalDevice(FakeCudaArray()))
    assert (allocator.device_id, allocator.limit) == (("cuda", 0), 8192 - 256)
    interface = allocator.alloc(10, np.float32).__cuda_array_interface__
    assert [interface[key] for key in ("data", "shape", "typestr", "stream")] == [
        (0x100, False),
        (10,),
        "<f4",
        7,
    ]
    assert not hasattr(Allocator().alloc(1), "__cuda_array_interface__")
    allocator.check()


def test_cuda_bytes_are_never_touched():
    allocator = Allocator(device=ExternalDevice(FakeCudaArray()))
    for call in (
        allocator.alloc(8).view,
        allocator.compact,
        lambda: allocator.zeros(3),
        lambda: allocator.constant(np.ones(3)),
        lambda: njit(lambda a: a.zeros(3))(allocator),
        lambda: Allocator(device=ExternalDevice(FakeCudaArray()), debug=True),
    ):
        with pytest.raises(TypeError, match="CUDA"):
            call()
    with pytest.raises(ValueError, match="contiguous"):
        ExternalDevice(FakeCudaArray(strides=(8, 512)))
