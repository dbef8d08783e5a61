"""The allocators beside malloc, np.empty and PyArrow."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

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
    for _ in range(15):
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


_APART = "a `Pool` for each thread"


def _throughput(name, count):
    """Millions of allocations a second."""
    slots, sizes = workloads.load(next(iter(workloads.CHURN)))
    held = np.zeros((count, int(slots.max()) + 1), np.int64)
    if name == "glibc":
        work = partial(workloads.run_malloc, slots, sizes), held
    else:
        apart = [nballoc.Pool() for _ in held] if name == _APART else None
        allocators = apart or [workloads.ALLOCATORS[name]()] * count
        work = partial(workloads.run_nballoc, slots, sizes), held, allocators
    with ThreadPoolExecutor(count) as executor:
        seconds = warm_time(lambda: list(executor.map(*work)), 0.3)
    return count * len(slots) / 2e6 / seconds


def threads():
    """Medians, because one core is quiet far more often than two are at once."""
    counts, samples = (1, 2, 4 * os.cpu_count(), 16 * os.cpu_count()), defaultdict(list)
    with ExitStack() as stack:
        names = "glibc", _APART, *workloads.ALLOCATORS
        workers = {each: stack.enter_context(worker(each)) for each in names}
        for count in counts + counts[:2] * 14:
            for name, call in workers.items():
                samples[name, count].append(call(_throughput, name, count))
    speed = {key: statistics.median(values) for key, values in samples.items()}
    rows = [[name, *(f"{speed[name, count]:.1f}" for count in counts)] for name in workers]
    header = ["allocator", *(f"{count} thread{'s' * (count > 1)}" for count in counts)]
    print_table("Millions of allocations a second, for all threads together", header, rows)
    two = speed["pool", 2]
    row = [at_least(two / speed["glibc", 2], 1.5), at_least(two / speed["pool", 1], 1.7)]
    print_table(
        "`Pool` on two threads", ["speed / glibc (≥ 1.5)", "speed / one thread (≥ 1.7)"], [row]
    )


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
    scope |= {"ignore": arrays.ignore, "np": np}
    pairs = [(f"pool.{call}", f"np.{call}", 2) for call in ("empty(8)", "zeros((3, 3))")]
    pairs.append(("ignore(pool)", "ignore(array)", 3))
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


_START_UP = """
import time, numba
start = time.perf_counter()
import nballoc
nballoc.install()
print(time.perf_counter() - start)
"""


def start_up():
    """Python keeps its bytecode, as it does for an installed package."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": folder, "PYTHONPYCACHEPREFIX": folder}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        run = partial(subprocess.check_output, env=environment)
        run([sys.executable, "-c", "import nballoc, numba; numba.njit(lambda: 1)()"])
        cold, *warm = (float(run([sys.executable, "-c", _START_UP])) for _ in range(7))
    rows = [
        [name, f"{seconds:.2f}" + " (missed)" * (seconds > target), f"≤ {target}"]
        for name, seconds, target in (("the first run", cold, 6), ("later runs", min(warm), 0.3))
    ]
    header = ["`import nballoc; nballoc.install()`", "seconds after `import numba`", "target"]
    print_table("Start-up", header, rows)
