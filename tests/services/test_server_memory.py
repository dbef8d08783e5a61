"""A server's memory: its limit, shortages, and what it gives back."""

import errno
import os
from unittest import mock

import numpy as np
import pytest

from nballoc import AllocationError, connect
from nballoc.system import headroom, mapping
from tests.services.service_contract import held
from tests.services.support import LIMIT, MAY_FORK, patched_server
from tests.support import MIB, needs_shared_memory

pytestmark = [MAY_FORK, needs_shared_memory]


def test_a_full_store_refuses_and_evicts_nothing(service):
    with service.put([1]) as data:
        with pytest.raises(AllocationError) as caught:
            service.create(LIMIT, np.uint8)
        assert (caught.value.cause, caught.value.limit) == ("limit", LIMIT)
        assert service.get(data.handle).tolist() == [1]


@pytest.mark.parametrize(
    "patch",
    [
        mock.patch.object(os, "posix_fallocate", side_effect=OSError(errno.ENOSPC, "full")),
        mock.patch.object(mapping, "spare_memory", return_value=0),
    ],
)
def test_a_shortage_of_pages_is_an_allocation_error(address, patch):
    with patched_server(address, patch.start), connect(address) as service:
        with pytest.raises(AllocationError, match="system"):
            service.put([1])
        assert service.stats().used_bytes == 0


def control_group(folder, kind, limit, usage, cached):
    names = headroom._NAMES[kind]
    folder.mkdir(parents=True)
    (folder / names.limit).write_text(f"{limit}\n")
    (folder / names.usage).write_text(f"{usage}\n")
    (folder / "memory.stat").write_text(f"shmem {usage - cached}\n{names.caches[1]} {cached}\n")


@pytest.mark.parametrize(
    ("kind", "membership", "no_limit"),
    [("cgroup2", "0::", "max"), ("cgroup", "0::/\n4:memory:", 2**63 - 4096)],
)
def test_the_limit_of_a_control_group_is_a_shortage(address, tmp_path, kind, membership, no_limit):
    (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{membership}/box/job\n")
    (tmp_path / "mountinfo").write_text(f"40 36 0:36 /box {tmp_path}/top rw - {kind} none rw\n")
    control_group(tmp_path / "top", kind, 64 * MIB, usage=60 * MIB, cached=6 * MIB)
    control_group(tmp_path / "top/job", kind, no_limit, usage=MIB, cached=0)
    contained = mock.patch.object(headroom, "_PROCESS", tmp_path)
    with patched_server(address, contained.start), connect(address) as service:
        with pytest.raises(AllocationError, match="system"):
            service.create(8 * MIB + 1, np.uint8)
        with service.put(np.ones(8 * MIB, np.uint8)):
            assert held(service) == (1, 1)


def test_freed_memory_goes_back_beyond_a_bound(service):
    descriptor = service._session().connection.view._descriptor
    with service.put([5]) as neighbour:
        with service.create(400 * MIB, np.uint8) as draft:
            assert os.fstat(descriptor).st_blocks * 512 == 402 * MIB
        draft.data.release()
        assert service.stats().used_bytes == 8
        assert os.fstat(descriptor).st_blocks * 512 == 258 * MIB
        assert service.get(neighbour.handle).tolist() == [5]
    with pytest.raises(PermissionError):
        os.ftruncate(descriptor, 0)
