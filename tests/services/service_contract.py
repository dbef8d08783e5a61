"""What every service promises. Subclass `ServiceContract`, and give it a `service` fixture."""

import copy
import gc
import pickle
import time
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest

from nballoc import GlobalData, LocalService, ReleasedHandleError, UnknownHandleError
from tests.dtypes import DTYPES, assert_same, sample_of
from tests.support import in_threads

CUBE = np.arange(24.0).reshape(2, 3, 4)
NESTED = np.dtype([("a", "u1"), ("b", [("c", ">f8", (2,)), ("d", "S3")])], align=True)
SHUFFLED = np.dtype({"names": ["x", "y"], "formats": ["i4", "i2"], "offsets": [4, 0]})
ARRAYS = {
    "c_order": CUBE,
    "fortran": np.asfortranarray(CUBE),
    "strided": CUBE.transpose(1, 0, 2)[::-1, :, ::2],
    "broadcast": np.broadcast_to(np.int8(3), (4, 5)),
    "scalar": np.array(2 + 3j),
    "empty": np.empty((3, 0), np.float32),
    "big_endian": np.arange(5, dtype=">u2"),
    "text": np.array(["a", "grüß"]),
    "dates": np.array(["2020-02-29", "1999-01-01"], "M8[D]"),
    "nested": np.array([(1, ([2, 3], b"abc"))], NESTED),
    "shuffled": np.array([(1, 2), (3, 4)], SHUFFLED),
    "titled": np.array([(7,)], [(("a title", "name"), "i8")]),
    "no_fields": np.zeros(3, []),
}


def eventually(condition):
    """Wait for something that another thread or process is about to do."""
    for _ in range(2000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("the condition never came true")


def held(service):
    stats = service.stats()
    return stats.data_count, stats.reference_count


class ServiceContract:
    @pytest.mark.parametrize("name", ARRAYS)
    def test_an_array_round_trips(self, service, name):
        original = ARRAYS[name]
        with service.put(original) as data:
            array = service.get(data.handle)
        assert (array.dtype, array.shape) == (original.dtype, original.shape)
        assert array.dtype.isalignedstruct == original.dtype.isalignedstruct
        assert array.flags.f_contiguous or not original.flags.f_contiguous
        assert np.array_equal(array, original)

    def test_a_dtype_keeps_every_detail(self, service):
        for original in map(sample_of, DTYPES.values()):
            with service.put(original) as data:
                assert_same(service.get(data.handle), original)

    def test_a_lost_mask_is_reported(self, service):
        with pytest.warns(RuntimeWarning, match="mask is lost") as caught:
            service.put(np.ma.array([1, 2], mask=[True, False])).release()
        assert caught[0].filename == __file__

    def test_python_objects_are_refused(self, service):
        with pytest.raises(TypeError, match="Python objects"):
            service.put(np.array([{}]))
        with pytest.raises(TypeError, match="Python objects"):
            service.create(3, object)

    def test_data_is_immutable(self, service):
        original = np.arange(4)
        with service.put(original) as data:
            original[:] = 0
            array = service.get(data.handle)
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
        assert array.tolist() == [0, 1, 2, 3]

    def test_data_lives_until_its_last_reference(self, service):
        first = service.put([1, 2])
        second = service.acquire(first.handle)
        assert held(service) == (1, 2)
        first.release()
        first.release()
        assert service.get(first.handle).tolist() == [1, 2]
        second.release()
        assert held(service) == (0, 0)
        for call in (service.get, service.acquire, lambda handle: GlobalData(service, handle)):
            with pytest.raises(ReleasedHandleError):
                call(first.handle)

    def test_an_array_outlives_its_data(self, service):
        with service.put(np.full(1000, 7)) as data:
            part = service.get(data.handle)[10:]
        with service.put(np.full(1000, 8)) as other:
            assert other.handle != data.handle
            assert part.tolist() == [7] * 990
        del part
        eventually(lambda: service.stats().used_bytes == 0)

    def test_a_foreign_handle_is_unknown(self, service):
        with service.put([1]), LocalService().put([2]) as foreign:
            for handle in (foreign.handle, 1, None):
                for call in (service.get, service.acquire, lambda h: service.unregister([h])):
                    with pytest.raises(UnknownHandleError):
                        call(handle)
            assert held(service) == (1, 1)

    def test_data_in_place_of_a_handle_and_the_reverse(self, service):
        with service.put([1]) as data:
            for call in (service.get, service.acquire, lambda each: GlobalData(service, each)):
                with pytest.raises(UnknownHandleError, match=r"not GlobalData.*`handle`"):
                    call(data)
            with pytest.raises(UnknownHandleError, match="expected a handle, not ndarray;"):
                service.get(CUBE)
            for stored in (data, data.handle):
                with pytest.raises(TypeError, match="acquire"):
                    service.put(stored)
            with pytest.raises(TypeError, match="unregister"):
                GlobalData.release_all([data.handle])
            assert held(service) == (1, 1)

    def test_the_public_attributes(self, service):
        def public(value):
            return " ".join(name for name in dir(value) if name[0] != "_" and name != "close")

        with service.create(1) as draft:
            assert public(service) == "acquire create get put stats unregister"
        with draft.data as data:
            assert public(draft) == "array data"
            assert public(data) == "detach handle release release_all"
            assert public(data.handle) == "home"

    def test_only_the_handle_can_be_pickled(self, service):
        with service.put([5]) as data:
            for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
                with pytest.raises(TypeError, match="handle"):
                    duplicate(data)
            handle = pickle.loads(pickle.dumps(data.handle))
            assert {handle} == {data.handle}
            assert service.get(handle).tolist() == [5]

    def test_collection_releases(self, service):
        cycle = [service.put([1])]
        cycle.append(cycle)
        del cycle
        gc.collect()
        eventually(lambda: held(service) == (0, 0))

    def test_a_detached_reference_is_taken_over_once(self, service):
        handle = service.put([3]).detach()
        assert held(service) == (1, 1)
        with GlobalData(service, handle) as data:
            with pytest.raises(ValueError, match="no detached reference"):
                GlobalData(service, handle)
            assert service.get(handle).tolist() == [3]
        assert held(service) == (0, 0)
        with pytest.raises(ReleasedHandleError):
            data.detach()

    def test_a_draft_is_published_at_the_end(self, service):
        with service.create((2, 3), np.int16) as draft:
            draft.array[...] = [[1, 2, 3], [4, 5, 6]]
            with pytest.raises(ValueError, match="no data until"):
                _ = draft.data
        with draft.data as data:
            assert service.get(data.handle).tolist() == [[1, 2, 3], [4, 5, 6]]

    def test_a_finished_draft_cannot_change_the_data(self, service):
        with service.create(4, np.int64) as draft:
            whole, part = draft.array, draft.array[2:]
            whole[:] = 1
        with pytest.raises(ValueError, match="read-only"):
            whole[0] = 2
        with suppress(ValueError):
            part[:] = 2
        with draft.data as data:
            assert service.get(data.handle).tolist() == [1] * 4

    def test_an_exception_discards_a_draft(self, service):
        with suppress(ZeroDivisionError), service.create(1000, np.uint8) as draft:
            draft.array[0] = 1 // 0
        assert held(service) == (0, 0)
        eventually(lambda: service.stats().used_bytes == 0)

    def test_a_bad_handle_does_not_stop_unregister(self, service):
        stale, live = service.put([1]), service.put([2]).detach()
        stale.release()
        with pytest.raises(ReleasedHandleError):
            service.unregister([stale.handle, live])
        assert held(service) == (0, 0)

    def test_an_error_keeps_no_array_alive(self, service):
        def fail():
            data = service.put([1])
            _array = service.get(data.handle)
            service.unregister([data.handle])
            GlobalData.release_all([data])

        gc.disable()
        try:
            with suppress(ReleasedHandleError):
                fail()
            eventually(lambda: service.stats().used_bytes == 0)
        finally:
            gc.enable()

    def test_release_all_asks_each_service_once_even_if_one_fails(self, service):
        broken = LocalService()
        instances = [each.put([i]) for i in range(3) for each in (broken, service)]
        with (
            mock.patch.object(broken, "unregister", side_effect=OSError("down")) as failed,
            mock.patch.object(service, "unregister", wraps=service.unregister) as asked,
            pytest.raises(OSError, match="down"),
        ):
            GlobalData.release_all(instances + instances)
        assert failed.call_count == 1
        asked.assert_called_once_with([data.handle for data in instances[1::2]])
        assert held(service) == (0, 0)

    def test_threads_share_a_service(self, service):
        def work(thread):
            for turn in range(20):
                with service.put([thread, turn]) as data, service.acquire(data.handle):
                    assert service.get(data.handle).tolist() == [thread, turn]

        in_threads(work, 4)
        assert held(service) == (0, 0)
