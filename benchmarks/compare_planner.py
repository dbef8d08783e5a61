"""The planner beside omnimalloc, on one core. Every plan is validated."""

import os
import time
import timeit
import tracemalloc
from functools import partial

import numpy as np

import nballoc
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.solver import compile_greedy, compile_search, portfolio

from .harness import at_least, at_most, print_table
from .problems import long_lived, mirrored, short_lived
from .workloads import data_files

_TIMEOUT = 10


def _ours(lifetimes, **options):
    """The peak as a multiple of the lower bound, and the seconds."""
    start = time.perf_counter()
    plan = nballoc.plan(lifetimes, **options)
    seconds = time.perf_counter() - start
    plan.validate()
    return plan.peak / plan.lower_bound, seconds


def _theirs(lifetimes, greedy=False):
    try:
        import omnimalloc
        from omnimalloc.allocators import GreedyByAllAllocator, SupermallocAllocator
    except ImportError:
        return np.nan, np.nan
    rows = np.c_[lifetimes.size, lifetimes.lower, lifetimes.upper].tolist()
    buffers = [omnimalloc.Allocation(number, *row) for number, row in enumerate(rows)]
    # With fewer than six threads it never tries the lower bound. They share the one core.
    omnimalloc.set_max_threads(6)
    method = GreedyByAllAllocator(1) if greedy else SupermallocAllocator(_TIMEOUT, num_threads=6)
    start = time.perf_counter()
    placed = omnimalloc.allocate(buffers, method)
    seconds = time.perf_counter() - start
    offsets = [each.offset for each in sorted(placed, key=lambda each: each.id)]
    nballoc.Lifetimes(lifetimes.lower, lifetimes.upper, lifetimes.size, offset=offsets)  # validates
    return (offsets + lifetimes.size).max() / lifetimes.lower_bound, seconds


def _cell(result):
    ratio, seconds = result
    if np.isnan(ratio):
        return "missing"
    excess = f"{ratio:.4f}" if ratio > 1.0001 else f"1 + {ratio - 1:.0e}"
    return f"{'minimum' if ratio == 1 else excess} in {seconds:.2f} s"


def _on_one_core(section):
    def run():
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(cores)})
        compile_greedy()
        compile_search()
        try:
            section()
        finally:
            os.sched_setaffinity(0, cores)

    return run


def _minimise(folder):
    for name, path in data_files(folder).items():
        table = nballoc.Lifetimes.read_csv(path)
        ours = [_ours(each, timeout=_TIMEOUT) for each in (table, mirrored(table))]
        yield name, table, [*ours, _theirs(table)]


@_on_one_core
def challenging():
    rows, totals = [], np.zeros(3)
    for name, table, results in _minimise("planning/challenging"):
        name, capacity = name.split(".")
        fits = [
            _ours(each, capacity=int(capacity), timeout=60)[1] for each in (table, mirrored(table))
        ]
        rows.append([name, *map(_cell, results), "{:.2f} s, {:.2f} s".format(*fits)])
        totals += [seconds for _, seconds in results] if name not in "DJ" else 0
    if rows:
        sooner = [f"{each:.1f} s, {at_least(totals[2] / each, 3)}" for each in totals[:2]]
        rows.append(["total without D and J (≥ 3x as fast)", *sooner, f"{totals[2]:.1f} s", ""])
    fitting = "time to fit the capacity: original, mirrored"
    header = ["problem", "nballoc", "nballoc, mirrored", "omnimalloc", fitting]
    print_table("Challenging problems: peak / lower bound, timeout 10 s", header, rows)


@_on_one_core
def large():
    rows = [
        [name, f"{len(table):,}", *map(_cell, results)]
        for name, table, results in _minimise("planning/large")
    ]
    header = ["model", "buffers", "nballoc", "nballoc, mirrored", "omnimalloc"]
    print_table("Large problems: peak / lower bound, timeout 10 s", header, rows)


def _whole_portfolio(table):
    """`plan` stops once a method reaches the lower bound, and when that happens is luck."""
    for _ in portfolio(Problem(table), lambda: 2**61):
        pass


def _seconds(call):
    return timeit.timeit(call, number=1)


def _peak_memory(call):
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


@_on_one_core
def greedy():
    if path := data_files("planning/large").get("Y_1"):
        table = nballoc.Lifetimes.read_csv(path)
        ours, theirs = _ours(table, timeout=0), _theirs(table, greedy=True)
        ratio = at_least(theirs[1] / ours[1], 5)
        header = ["model", "nballoc", "omnimalloc", "speed-up (≥ 5)"]
        print_table("Without the search", header, [["Y_1", _cell(ours), _cell(theirs), ratio]])


@_on_one_core
def scaling():
    rows = []
    tables = [short_lived(count) for count in (60_000, 600_000)]
    for label, run in (
        ("`plan(timeout=0)`", partial(nballoc.plan, timeout=0)),
        ("all greedy methods", _whole_portfolio),
    ):
        small, big = (_seconds(partial(run, table)) for table in tables)
        rows.append(
            [f"{label}: time", f"{small:.2f} s", f"{big:.2f} s", at_most(big / small, 15), "≤ 15"]
        )
        small, big = (_peak_memory(partial(run, table)) / 2**20 for table in tables)
        rows.append(
            [
                f"{label}: memory",
                f"{small:.0f} MiB",
                f"{big:.0f} MiB",
                at_most(big / small, 15),
                "≤ 15",
            ]
        )
    header = ["measure", "60,000 buffers", "600,000 buffers", "ratio", "target"]
    print_table("How the greedy methods scale", header, rows)
    rows = [
        [
            f"{count:,}",
            *(_cell(_ours(make(count), timeout=1)) for make in (short_lived, long_lived)),
        ]
        for count in (1000, 10_000, 200_000, 1_000_000)
    ]
    print_table("With a timeout of 1 s", ["buffers", "short-lived", "long-lived"], rows)
