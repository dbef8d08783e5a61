"""What `nballoc.profile` costs, beside tracemalloc and memray. Each has a fresh process.

All run on tuned glibc. On the default one, a job's page faults depend on what else lies in the
heap, such as a profiler's records, and they would blur the ratios.
"""

import importlib.util
import math
import tempfile
import tracemalloc
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from . import contenders, everyday_kernels, jobs
from .harness import LABELS, peak_mib, print_table, warm_time, worker

_JOBS = ("scipy_ode", "pandas_groupby", "skimage_denoise")
_current = {}


@contextmanager
def watched_by(tool):
    if tool == "tracemalloc":
        tracemalloc.start()
        yield
        tracemalloc.stop()
    elif tool == "memray":
        tracker = importlib.import_module("memray").Tracker
        with tempfile.TemporaryDirectory() as folder, tracker(Path(folder, "trace")):
            yield
    else:
        with importlib.import_module("nballoc").profile() if tool == "nballoc" else nullcontext():
            yield


def work(name):
    if name in _JOBS:
        return getattr(jobs, name)()
    return contenders.kernel("everyday_kernels", name, "numba")


def _start(name):
    _current["call"] = work(name)
    _current["call"]()


def _time(tool):
    with watched_by(tool):
        return warm_time(_current["call"])


def profiling():
    tools = ["nballoc", "tracemalloc", *(["memray"] if importlib.util.find_spec("memray") else [])]
    rows = []
    for name in (*everyday_kernels.natural(lambda function: function), *_JOBS):
        with ExitStack() as stack:
            workers = {each: stack.enter_context(worker("tuned")) for each in ("none", *tools)}
            best = dict.fromkeys(workers, math.inf)
            for call in workers.values():
                call(_start, name)
            for _ in range(5):
                for tool, call in workers.items():
                    best[tool] = min(best[tool], call(_time, tool))
            peaks = ", ".join(f"{workers[tool](peak_mib):.0f}" for tool in ("none", "nballoc"))
        label = LABELS.get(name, name.replace("_", " "))
        rows.append([label, *(f"{best[tool] / best['none']:.2f}x" for tool in tools), peaks])
    header = ["work", *tools, "peak MiB: without, with nballoc"]
    print_table("Time under a profiler, over the time without one", header, rows)
