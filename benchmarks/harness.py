"""Timing, peers in subprocesses, and Markdown tables."""

import ctypes.util
import math
import multiprocessing
import os
import re
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

PEERS = {"mimalloc": "mimalloc", "jemalloc": "jemalloc", "tcmalloc": "tcmalloc_minimal"}

# What the tables call the allocators, traces and jobs, as docs/performance.md does.
LABELS = {
    "default": "glibc",
    "tuned": "tuned glibc",
    "pool": "`Pool`",
    "good_fit": "`Allocator`, good fit",
    "best_fit": "`Allocator`, best fit",
    "android_systemui": "Android SystemUI",
    "pandas_groupby": "pandas group-by",
    "scipy_ode": "SciPy ODE solver",
    "skimage_denoise": "scikit-image denoising",
    "sklearn_mlp": "scikit-learn neural network",
    "njit_8": "`@njit` loop, 8 elements",
    "njit_million": "`@njit` loop, a million elements",
    "stencil": "NumPy stencil, 512 x 512",
    "large_stencil": "NumPy stencil, 2,560 x 2,560",
    "tiny_numpy": "NumPy operations, 8 elements",
}


def best_times(calls, rounds=9):
    """The shortest time of each call. They take turns, so that noise hits all alike."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            best[name] = min(best[name], warm_time(call))
    return best


def warm_time(call, least_seconds=0.05):
    """The shortest of at least two runs of a call."""
    times = []
    while len(times) < 2 or sum(times) < least_seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_mib():
    """The most that this process has had resident."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peer_library(name):
    return ctypes.util.find_library(PEERS[name])


def _tune_glibc():
    """Keep freed pages, and map only what is above 32 MiB, the most that glibc allows."""
    mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
    if not (mallopt(mmap_threshold, 32 << 20) and mallopt(trim_threshold, 2**31 - 1)):
        raise RuntimeError("glibc refused the thresholds")


def _serve(connection, library, is_tuned):
    if is_tuned:
        _tune_glibc()
    if library and library not in Path("/proc/self/maps").read_text():
        raise RuntimeError(f"{library} was not preloaded")
    while request := connection.recv():
        function, arguments = request
        connection.send(function(*arguments))


@contextmanager
def worker(contender):
    """A function that calls functions in a fresh process, which has a peer in effect."""
    library = peer_library(contender) if contender in PEERS else ""
    ours, theirs = multiprocessing.Pipe()
    arguments = theirs, library, contender == "tuned"
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=arguments)
    with mock.patch.dict(os.environ, LD_PRELOAD=library):
        process.start()
    theirs.close()

    def call(function, *arguments):
        ours.send((function, arguments))
        return ours.recv()

    try:
        yield call
    finally:
        process.kill()
        process.join()


def installed_peers(names=PEERS):
    for name in names:
        if not peer_library(name):
            print(f"{name} is missing, and is left out.\n")
    return [name for name in names if peer_library(name)]


def print_table(title, header, rows):
    print(f"### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(LABELS.get(cell, cell) for cell in map(str, row)) + " |")
    print(flush=True)


def at_least(ratio, target):
    return f"{ratio:.2f}x" + ("" if ratio >= target else " (missed)")


def at_most(ratio, target):
    return f"{ratio:.2f}x" + ("" if ratio <= target else " (missed)")
