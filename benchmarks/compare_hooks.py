"""Unchanged code under `install()`, beside the default allocator and preloaded ones."""

import importlib
import math
import resource
from contextlib import ExitStack
from functools import partial
from statistics import geometric_mean

import numpy as np
from numba import njit

from . import jobs
from .compare_footprints import allowed_mib
from .harness import (
    at_least,
    at_most,
    best_times,
    installed_peers,
    peak_mib,
    print_table,
    warm_time,
    worker,
)

_current = {}


def _prepare(make_job, contender):
    """Every process loads Numba's compiler, so that resident memory compares like with like."""
    if contender == "nballoc":
        importlib.import_module("nballoc").install()
    jobs.njit_8()()
    _current["job"] = job = make_job()
    for _ in range(3):
        job()


def _measure():
    seconds = warm_time(_current["job"], 0.1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    _current["job"]()
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
    return seconds, faults, peak_mib()


def _compare(make_job, contenders, rounds=15):
    """The best time, the page faults of one run, and the peak MiB, each by contender."""
    seconds, faults, peak = dict.fromkeys(contenders, math.inf), {}, {}
    with ExitStack() as stack:
        workers = {each: stack.enter_context(worker(each)) for each in contenders}
        for name, call in workers.items():
            call(_prepare, make_job, name)
        for _ in range(rounds):
            for name, call in workers.items():
                time, faults[name], peak[name] = call(_measure)
                seconds[name] = min(seconds[name], time)
    return seconds, faults, peak


def unchanged_code():
    with worker("nballoc") as call:  # fill the cache, so that no measured process compiles
        call(_prepare, jobs.njit_8, "nballoc")
    peers = installed_peers(["tcmalloc", "mimalloc"])
    contenders = ["default", "tuned", "nballoc", *peers]
    figures, ratios, over_tuned = [], [], {}
    for make_job, target in jobs.TARGETS.items():
        try:
            make_job()
        except ImportError as error:
            print(f"{error.name} is missing, so {make_job.__name__} is left out.\n")
            continue
        seconds, faults, peak = _compare(make_job, contenders)
        cells = (f"{seconds[c] * 1e3:.1f} / {faults[c]:,} / {peak[c]:.0f}" for c in contenders)
        figures.append([make_job.__name__, *cells])
        best_peer = min((seconds[peer] for peer in peers), default=math.nan)
        over_tuned[make_job] = seconds["tuned"] / seconds["nballoc"]
        ratios.append(
            [
                make_job.__name__,
                at_least(seconds["default"] / seconds["nballoc"], target),
                f"≥ {target}",
                f"{over_tuned[make_job]:.2f}x",
                at_most(seconds["nballoc"] / best_peer, 1.1),
                at_most(peak["nballoc"] / (allowed_mib(peak["default"])), 1),
            ]
        )
    title = "Unchanged code: milliseconds / page faults / peak resident MiB"
    print_table(title, ["job", *contenders], figures)
    header = [
        "job",
        "nballoc speed / glibc",
        "target",
        "nballoc speed / tuned glibc",
        "nballoc time / faster of tcmalloc and mimalloc (≤ 1.1)",
        "nballoc memory / (1.15 x glibc + 32 MiB) (≤ 1)",
    ]
    print_table("The same, as ratios", header, ratios)
    mean = geometric_mean(map(over_tuned.get, jobs.ARRAY_WORKLOADS))
    print(f"Speed / tuned glibc, geometric mean of the array workloads: {at_least(mean, 1.15)}\n")


def _time_before_and_after_import():
    """A function keeps the allocator that it was compiled with, so one process can time both."""
    calls = {}
    for when in ("before", "after"):
        for copy in range(3):
            calls[when, copy] = partial(njit(jobs.relax.py_func), np.ones(8), np.ones(8), 50_000)
            calls[when, copy]()
        importlib.import_module("nballoc")
    seconds = best_times(calls)
    return [np.median([seconds[when, copy] for copy in range(3)]) for when in ("before", "after")]


def import_cost():
    with worker("default") as call:
        before, after = call(_time_before_and_after_import)
    row = ["njit_8", at_most(after / before, 1.03)]
    header = ["job", "time after the import / before (≤ 1.03)"]
    print_table("What importing nballoc costs other code", header, [row])
