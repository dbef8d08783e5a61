import ctypes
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
        ((ctypes.py_object * 99)(), TypeError, "Python objects"),
        (memoryview(bytearray(999))[::2], ValueError, "contiguous"),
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


def test_dlpack_refuses_with_a_buffer_error():
    on_cuda = Allocator(device=ExternalDevice(FakeCudaArray())).alloc(8)
    on_host = Allocator().alloc(2, "i4,f4")
    assert (on_cuda.__dlpack_device__(), on_host.__dlpack_device__()) == ((2, 0), (1, 0))
    for piece, options, message in (
        (on_cuda, {}, "__cuda_array_interface__"),
        (on_cuda, {"stream": 1, "max_version": (1, 0)}, "__cuda_array_interface__"),
        (on_host, {"dl_device": (2, 0)}, "to device"),
        (on_host, {}, "DLPack"),
    ):
        with pytest.raises(BufferError, match=message):
            piece.__dlpack__(**options)


class Node(ctypes.Structure):
    _fields_ = (("Odd", ctypes.c_int, 3), ("next", ctypes.c_void_p))


@pytest.mark.parametrize(
    "item",
    [ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int), ctypes.c_longdouble, Node],
)
def test_any_ctypes_array_is_a_device(item):
    buffer = (item * 64 * 2)()
    with Allocator(alignment=8, device=ExternalDevice(buffer)) as allocator:
        assert allocator.limit == ctypes.sizeof(buffer)
        assert allocator.alloc(8).address == ctypes.addressof(buffer)
