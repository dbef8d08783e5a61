"""Sequences of allocations and frees, and the compiled loops that run them."""

import os
from pathlib import Path

import numpy as np
from numba import njit, types

import nballoc
from nballoc.planning.events import event_order

# name: (live blocks, smallest size, largest size)
CHURN = {
    "1,000 blocks of 16 B to 1 KiB": (1_000, 16, 1 << 10),
    "1,000 blocks of 64 B to 1 MiB": (1_000, 64, 1 << 20),
    "100,000 blocks of 64 B to 64 KiB": (100_000, 64, 64 << 10),
}
_REPLACEMENTS = 1_000_000

ALLOCATORS = {
    "pool": nballoc.Pool,
    "good_fit": lambda: nballoc.Allocator(policy="good_fit"),
    "best_fit": nballoc.Allocator,
}

_malloc = types.ExternalFunction("malloc", types.int64(types.int64))
_free = types.ExternalFunction("free", types.void(types.int64))


def data_files(folder):
    """The files under $NBALLOC_DATA/`folder`, by name; none if that variable is not set."""
    root = os.environ.get("NBALLOC_DATA")
    paths = sorted(Path(root, folder).glob("*.csv*")) if root else []
    return {path.name.partition(".csv")[0]: path for path in paths}


def names():
    return [*CHURN, *data_files("traces")]


def _churn(live, smallest, largest):
    """Keep `live` blocks, and replace a random one again and again. Sizes are log-uniform."""
    random = np.random.default_rng(0)
    count = live + _REPLACEMENTS
    sizes = np.exp(random.uniform(np.log(smallest), np.log(largest), count)).astype(np.int64)
    victims = random.integers(0, live, _REPLACEMENTS)
    slots = np.concatenate([np.arange(live), np.repeat(victims, 2), np.arange(live)])
    steps = np.full(len(slots), -1)
    steps[:live] = sizes[:live]
    steps[live + 1 : -live : 2] = sizes[live:]
    return slots, steps


def _trace(path):
    lifetimes = nballoc.Lifetimes.read_csv(path)
    events = event_order(lifetimes.lower, lifetimes.upper)
    rows = np.where(events < 0, ~events, events)
    return rows, np.where(events < 0, -1, lifetimes.size[rows])


def load(name):
    """(slots, sizes): each step fills a slot with a block of that size, or frees it if it is -1."""
    slots, sizes = _churn(*CHURN[name]) if name in CHURN else _trace(data_files("traces")[name])
    return slots.astype(np.uint32), sizes


# Both loops store what they get in an array that the caller sees, so no call can be removed.


@njit(nogil=True)
def run_malloc(slots, sizes, held):
    for step in range(len(slots)):
        if sizes[step] < 0:
            _free(held[slots[step]])
        else:
            held[slots[step]] = _malloc(sizes[step])


@njit(nogil=True)
def run_nballoc(slots, sizes, held, allocator):
    for step in range(len(slots)):
        if sizes[step] < 0:
            allocator.free(held[slots[step]])
        else:
            held[slots[step]] = allocator.alloc(sizes[step]).handle


def runner(slots, sizes, contender):
    """A function that runs the steps once, on an nballoc allocator or else on `malloc`."""
    held = np.zeros(int(slots.max()) + 1, np.int64)
    if contender not in ALLOCATORS:
        return lambda: run_malloc(slots, sizes, held)
    allocator = ALLOCATORS[contender]()
    return lambda: run_nballoc(slots, sizes, held, allocator)
