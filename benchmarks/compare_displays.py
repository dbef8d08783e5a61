"""What a notebook display costs at a million blocks."""

import time

import numpy as np

import nballoc
from nballoc import Buffer, BufferKind, Lifetimes

from .harness import print_table
from .problems import short_lived

BLOCKS = 1_000_000
MOST_SECONDS, MOST_KB = 0.5, 200


def _pool():
    pool = nballoc.Pool()
    sizes = np.random.default_rng(0).integers(1, 1024, BLOCKS).tolist()
    for handle in [pool.alloc(size).handle for size in sizes][::3]:
        pool.free(handle)
    return pool


def _scattered(lifetimes, tick):
    """The same rows in random order, at times that are about `tick` apart."""
    random = np.random.default_rng(0)
    rows, clock = random.permutation(BLOCKS), np.cumsum(random.integers(1, 2 * tick, 2 * BLOCKS))
    columns = clock[lifetimes.lower], clock[lifetimes.upper], lifetimes.size
    return Lifetimes(*(each[rows] for each in columns))


def _assignment():
    """Nine in ten are temporaries, and each of the rest has an allocation to itself."""
    kinds = [BufferKind.TEMP] * 18 + [BufferKind.PARAMETER, BufferKind.THREAD_LOCAL]
    buffers = (
        Buffer(f"b{n}", 4096, 1000 * n, 1000 * (n + 20), kind=kinds[n % 20]) for n in range(BLOCKS)
    )
    return nballoc.assign_buffers(buffers, timeout=0.01)


def _row(label, thing, rounds=3):
    times = []
    for _ in range(rounds):
        start = time.process_time()
        page = thing._repr_html_()
        times.append(time.process_time() - start)
    seconds, kb = float(np.median(times)), len(page.encode()) / 1000
    return [
        label,
        f"{seconds:.2f}" + " (missed)" * (seconds > MOST_SECONDS),
        f"{kb:.0f}" + " (missed)" * (kb > MOST_KB),
    ]


def displays():
    dense = short_lived(BLOCKS)
    sparse = _scattered(dense, 10**9)
    rows = [
        _row("`Pool`", _pool()),
        _row("`Lifetimes`, in order, with consecutive times", dense),
        _row("`Lifetimes`, shuffled, with times far apart", sparse),
        _row("`Replay` of the shuffled table", nballoc.replay(sparse, nballoc.Pool())),
        _row("`Plan` of the shuffled table", nballoc.plan(sparse, timeout=0.01)),
        _row("`BufferAssignment`", _assignment()),
    ]
    header = ["object", f"CPU seconds (≤ {MOST_SECONDS})", f"size of the HTML, KB (≤ {MOST_KB})"]
    print_table("Notebook displays of a million blocks", header, rows)
