"""Handing arrays to another process, against what the standard library offers."""

import multiprocessing
import time
from multiprocessing.shared_memory import SharedMemory

import numpy as np

import nballoc

from .harness import at_least, at_most, best_times, print_table

HANDLES = 10_000


def _receive(pipe, service):
    """Answer each array, however it arrives, with its last byte."""
    while (item := pipe.recv()) is not None:
        if isinstance(item, np.ndarray):
            last = int(item[-1])
        elif isinstance(item, str):
            segment = SharedMemory(item)
            last = segment.buf[-1]
            segment.close()
        else:
            last = int(service.get(item)[-1])
        pipe.send(last)


def _hand_over(service):
    array = np.ones(64_000_000, np.uint8)
    target = np.empty_like(array)
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_receive, args=(theirs, service))
    process.start()
    theirs.close()

    def send(item):
        ours.send(item)
        assert ours.recv() == 1

    def by_service():
        with service.put(array) as data:
            send(data.handle)

    def by_segment():
        segment = SharedMemory(create=True, size=array.nbytes)
        np.ndarray(array.shape, array.dtype, segment.buf)[...] = array
        send(segment.name)
        segment.close()
        segment.unlink()

    calls = {
        "service": by_service,
        "pipe": lambda: send(array),
        "segment": by_segment,
        "copy": lambda: np.copyto(target, array),
    }
    try:
        return best_times(calls, rounds=5)
    finally:
        ours.send(None)
        process.join()


def _get(service):
    def getting(nbytes):
        with service.create(nbytes, np.uint8) as draft:
            draft.array[:] = 1
        return lambda: [service.get(draft.data.handle).size for _ in range(100)]

    times = best_times({"small": getting(1000), "large": getting(10**9)})
    return {name: seconds / 100 for name, seconds in times.items()}


def _release(service, release):
    instances = [service.put([i]) for i in range(HANDLES)]
    start = time.perf_counter()
    release(instances)
    return time.perf_counter() - start


def _one_at_a_time(instances):
    for data in instances:
        data.release()


def services():
    with nballoc.serve("2 GiB") as server, nballoc.connect(server.address) as service:
        hand, get = _hand_over(service), _get(service)
        batch = min(_release(service, nballoc.GlobalData.release_all) for _ in range(2))
        singly = min(_release(service, _one_at_a_time) for _ in range(2))

    def faster(work, ours, peer, theirs, target):
        ratio = at_least(theirs / ours, target)
        return work, _ms(ours), peer, _ms(theirs), ratio, f"{target}x faster"

    def within(work, ours, peer, theirs, target):
        ratio = at_most(ours / theirs, target)
        return work, _ms(ours), peer, _ms(theirs), ratio, f"within {target}x"

    work, ours = "hand over 64 MB", hand["service"]
    rows = [
        faster(work, ours, "sending it through a `multiprocessing.Pipe`", hand["pipe"], 20),
        faster(work, ours, "copying it into a new `SharedMemory`", hand["segment"], 5),
        within(work, ours, "one plain copy within a process", hand["copy"], 2),
        within("`get` 1 GB", get["large"], "`get` 1 KB", get["small"], 1.2),
        faster(f"`release_all` of {HANDLES:,}", batch, "releasing them one at a time", singly, 20),
    ]
    print_table("Services", ["with a server", "ms", "compared with", "ms", "ratio", "target"], rows)


def _ms(seconds):
    return f"{seconds * 1e3:.{1 if seconds >= 1e-3 else 3}f}"
