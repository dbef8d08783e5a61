"""The allocators beside malloc, np.empty and PyArrow."""

import math
import os
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numba
import numpy as np

import nballoc

from . import arrays, workloads
from .harness import (
    PEERS,
    at_least,
    at_most,
    best_times,
    installed_peers,
    print_table,
    warm_time,
    worker,
)

_current = {}


def _prepare(slots, sizes, contender):
    _current["run"] = workloads.runner(slots, sizes, contender)
    _current["run"]()


def _time_current():
    return warm_time(_current["run"])


def _time_workload(workers, name):
    slots, sizes = workloads.load(name)
    for contender, call in workers.items():
        call(_prepare, slots, sizes, contender)
    best = dict.fromkeys(workers, math.inf)
    for _ in range(5):
        for contender, call in workers.items():
            best[contender] = min(best[contender], call(_time_current) * 2e9 / len(slots))
    return best


def traces():
    peers = ["glibc", *installed_peers()]
    columns = ["glibc", *PEERS, *workloads.ALLOCATORS]
    times, ratios = [], []
    with ExitStack() as stack:
        workers = {
            each: stack.enter_context(worker(each)) for each in [*peers, *workloads.ALLOCATORS]
        }
        for name in workloads.names():
            ns = _time_workload(workers, name)
            times.append([name, *(f"{ns[c]:.1f}" if c in ns else "missing" for c in columns)])
            ratios.append(
                [
                    name,
                    at_least(ns["glibc"] / ns["pool"], 2),
                    at_least(min(ns[peer] for peer in peers) / ns["pool"], 1),
                    at_most(ns["good_fit"] / ns["glibc"], 2),
                    at_most(ns["best_fit"] / ns["glibc"], 3),
                ]
            )
    print_table("Nanoseconds for one allocation and its free", ["workload", *columns], times)
    header = [
        "workload",
        "`Pool` speed / glibc (≥ 2)",
        "`Pool` speed / fastest C allocator (≥ 1)",
        "good fit time / glibc (≤ 2)",
        "best fit time / glibc (≤ 3)",
    ]
    print_table("The same, as ratios", header, ratios)


def memory():
    rows = []
    for name, path in workloads.data_files("traces").items():
        result = nballoc.replay(nballoc.Lifetimes.read_csv(path), nballoc.Pool())
        allowed = 1.35 * result.live_peak + 2**23
        mib = (f"{each / 2**20:.1f}" for each in (result.live_peak, result.peak))
        rows.append([name, *mib, at_most(result.peak / allowed, 1)])
    header = ["trace", "most live at once, MiB", "highest byte used, MiB"]
    target = "highest byte / (1.35 x live + 8 MiB) (≤ 1)"
    print_table("Memory that a pool needs", [*header, target], rows)


def _in_prange(threads, lengths, pool):
    numba.set_num_threads(threads)
    arrays.with_pool_in_prange(lengths, pool)


def small_arrays():
    rows = []
    for smallest, largest, target in ((4, 64, 1.8), (200, 2000, 3)):
        lengths, shared = arrays.lengths(smallest, largest), nballoc.Pool()
        seconds = best_times(
            {
                "np.empty": partial(arrays.with_numpy, lengths),
                "pool": partial(arrays.with_pool, lengths, nballoc.Pool()),
                "arena": partial(arrays.with_arena, lengths, nballoc.Arena()),
                "one": partial(_in_prange, 1, lengths, shared),
                "two": partial(_in_prange, 2, lengths, shared),
            }
        )
        rows.append(
            [
                f"{smallest} to {largest}",
                *(f"{seconds[k] * 1e9 / len(lengths):.1f}" for k in ("np.empty", "pool", "arena")),
                at_least(seconds["np.empty"] / seconds["pool"], target),
                at_least(seconds["np.empty"] / seconds["arena"], 10),
                at_least(seconds["one"] / seconds["two"], 1.7),
            ]
        )
    header = [
        "elements",
        "`np.empty`, ns",
        "`pool.empty`, ns",
        "`arena.empty`, ns",
        "pool speed-up (≥ 1.8, ≥ 3)",
        "arena speed-up (≥ 10)",
        "pool speed, two threads / one (≥ 1.7)",
    ]
    print_table("Arrays inside @njit", header, rows)


def _on_threads(executor, count, loop, slots, sizes, *allocator):
    held = np.zeros((count, int(slots.max()) + 1), np.int64)
    list(executor.map(lambda own: loop(slots, sizes, own, *allocator), held))


def threads():
    slots, sizes = workloads.load(next(iter(workloads.CHURN)))
    counts, rows = (1, os.cpu_count(), 4 * os.cpu_count(), 16 * os.cpu_count()), []
    for name in ("glibc", *workloads.ALLOCATORS):
        row = [name]
        for count in counts:
            if name == "glibc":
                work = workloads.run_malloc, slots, sizes
            else:
                work = workloads.run_nballoc, slots, sizes, workloads.ALLOCATORS[name]()
            with ThreadPoolExecutor(count) as executor:
                seconds = warm_time(partial(_on_threads, executor, count, *work), 0.5)
            row.append(f"{count * len(slots) / 2e6 / seconds:.1f}")
        rows.append(row)
    header = ["allocator", *(f"{count} thread{'s' * (count > 1)}" for count in counts)]
    print_table("Millions of allocations a second, for all threads together", header, rows)


def _recorded(allocator, run):
    """The seconds of one run under a recording, without its start and end."""
    with nballoc.record(allocator):
        start = time.perf_counter()
        run()
        return time.perf_counter() - start


def recording():
    slots, sizes = workloads.load(next(iter(workloads.CHURN)))
    churn = partial(workloads.run_nballoc, slots, sizes, np.zeros(len(slots), np.int64))
    lengths = arrays.lengths(4, 64)
    works = {
        "`Pool`: `alloc` and `free`": (churn, nballoc.Pool()),
        "`Allocator`: `alloc` and `free`": (churn, nballoc.Allocator()),
        "`pool.empty`": (partial(arrays.with_pool, lengths), nballoc.Pool()),
        "`pool.empty`, two threads": (partial(_in_prange, 2, lengths), nballoc.Pool()),
        "`arena.empty`": (partial(arrays.with_arena, lengths), nballoc.Arena()),
    }
    rows = []
    for name, (loop, allocator) in works.items():
        run = partial(loop, allocator)
        off, on = np.min([(warm_time(run), _recorded(allocator, run)) for _ in range(7)], axis=0)
        rows.append([name, at_most(on / off, 3)])
    print_table("What recording costs", ["loop", "time with recording / without (≤ 3)"], rows)


def python_calls():
    scope = {"pool": nballoc.Pool(), "allocator": nballoc.Allocator(), "array": np.ones(3)}
    scope["ignore"] = arrays.ignore
    pairs = [("ignore(pool)", "ignore(array)", 3)]
    labels = {"ignore(pool)": "passing a pool to `@njit`", "ignore(array)": "passing an array"}
    try:
        import pyarrow
    except ImportError:
        print("pyarrow is missing, and is left out.\n")
    else:
        scope["pyarrow"] = pyarrow
        peer = "pyarrow.allocate_buffer(1000)"
        pairs += [(f"{x}.free({x}.alloc(1000))", peer, 1.5) for x in ("pool", "allocator")]
    rows, count = [], 10_000
    for ours, peer, target in pairs:
        timers = {code: timeit.Timer(code, globals=scope) for code in (ours, peer)}
        seconds = best_times({code: partial(each.timeit, count) for code, each in timers.items()})
        ns = [f"{seconds[code] * 1e9 / count:.0f}" for code in (ours, peer)]
        ratio = at_most(seconds[ours] / seconds[peer], target)
        call, other = (labels.get(code, f"`{code}`") for code in (ours, peer))
        rows.append([call, ns[0], other, ns[1], ratio, f"≤ {target}"])
    header = ["call", "ns", "compared with", "ns", "time ratio", "target"]
    print_table("Calls from Python", header, rows)


_BASELINE = "import numba\n@numba.njit(cache=True)\ndef f(x): return x + 1\nf(1)\n"
_FIRST_ALLOCATION = "import nballoc\nnballoc.Pool().alloc(1)\n"


def start_up():
    with tempfile.TemporaryDirectory() as folder:

        def seconds(code):
            script = Path(folder, f"script_{len(code)}.py")
            if not script.exists():
                script.write_text(code)
            start = time.perf_counter()
            environment = os.environ | {"NUMBA_CACHE_DIR": folder}
            subprocess.run([sys.executable, script], check=True, env=environment)
            return time.perf_counter() - start

        cold = seconds(_FIRST_ALLOCATION)
        rounds = [(seconds(_BASELINE), seconds(_FIRST_ALLOCATION)) for _ in range(6)]
    baseline, warm = np.min(rounds, axis=0)
    rows = [
        ["import Numba and call a cached function", f"{baseline:.2f}", "", ""],
        ["import nballoc and allocate once", f"{warm:.2f}", at_most(warm / baseline, 2), "≤ 2"],
        ["the same, on the first run", f"{cold:.2f}", at_most(cold / baseline, 20), "≤ 20"],
    ]
    print_table("Start-up", ["process", "seconds", "time / first row", "target"], rows)
