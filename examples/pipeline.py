"""Make, blur and measure frames in worker processes: by pickling, then through shared memory.

    python examples/pipeline.py [SIDE]

Both versions do the same arithmetic, on frames of SIDE x SIDE floats. Sharing pays where frames
are large and the work on each is light. For small frames, pickling wins.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import nballoc

FRAMES, WORKERS, ROUNDS = 12, 2, 3


def make(side, seed, out=None):
    columns, rows = np.random.default_rng(seed).random((2, side), np.float32)
    return np.outer(rows, columns, out)


def blur(frame, out=None):
    out = np.add(frame[:-1], frame[1:], out)
    out *= 0.5
    return out


def measure(frame):
    return float(frame.max())


def by_pickling(workers, side):
    """Each frame travels to the parent and out again, between any two stages."""
    frames = workers.map(partial(make, side), range(FRAMES))
    blurred = workers.map(blur, frames)
    return list(workers.map(measure, blurred))


def make_shared(service, side, seed):
    with service.create((side, side), np.float32) as draft:
        make(side, seed, out=draft.array)
    return draft.data.detach()  # a handle, whose reference the next stage takes over


def blur_shared(service, handle):
    with nballoc.GlobalData(service, handle):  # takes the reference over, and then releases it
        frame = service.get(handle)  # read-only, and not a copy
        with service.create(frame[1:].shape, frame.dtype) as draft:
            blur(frame, out=draft.array)
    return draft.data.detach()


def measure_shared(service, handle):
    with nballoc.GlobalData(service, handle):
        return measure(service.get(handle))


def by_sharing(workers, side, service):
    """The frames stay in the server's memory, and only their handles travel."""
    frames = workers.map(partial(make_shared, service, side), range(FRAMES))
    blurred = workers.map(partial(blur_shared, service), frames)
    return list(workers.map(partial(measure_shared, service), blurred))


def timed(pipeline, *arguments):
    """Print the time of each round, since the first also warms the workers up."""
    print(f"{pipeline.__name__:16}", end="")
    for _ in range(ROUNDS):
        start = time.perf_counter()
        results = pipeline(*arguments)
        print(f"{time.perf_counter() - start:8.3f} s", end="", flush=True)
    print()
    return results


def main(side):
    print(f"{FRAMES} frames of {side} x {side}, {WORKERS} workers, {ROUNDS} rounds")
    start = time.perf_counter()
    with nballoc.serve() as server, nballoc.connect(server.address) as service:
        print(f"{'server start':16}{time.perf_counter() - start:8.3f} s")
        with ProcessPoolExecutor(WORKERS) as workers:
            pickled = timed(by_pickling, workers, side)
            shared = timed(by_sharing, workers, side, service)
        assert shared == pickled
        assert service.stats().data_count == 0
    print("The results agree, and every frame was released.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("side", nargs="?", type=int, default=2000, help="default: 2000")
    main(parser.parse_args().side)
