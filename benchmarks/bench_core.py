"""asv benchmarks of the three allocators."""

import numpy as np

import nballoc

from . import arrays, workloads


class Workloads:
    params = (workloads.names(), ["glibc", *workloads.ALLOCATORS])
    param_names = ("work", "allocator")

    def setup(self, work, allocator):
        self.run = workloads.runner(*workloads.load(work), allocator)
        self.run()

    def time_alloc_and_free(self, work, allocator):
        self.run()


class Footprint:
    params = (list(workloads.ALLOCATORS),)
    param_names = ("allocator",)
    unit = "highest byte / live peak"

    def track_random_lifetimes(self, allocator):
        random = np.random.default_rng(0)
        lower = np.arange(100_000)
        upper = lower + random.geometric(0.001, len(lower))
        size = (2 ** random.uniform(6, 20, len(lower))).astype(np.int64)
        lifetimes = nballoc.Lifetimes(lower, upper, size)
        result = nballoc.replay(lifetimes, workloads.ALLOCATORS[allocator]())
        return result.peak / result.live_peak


class Arrays:
    params = ([(4, 64), (200, 2000)], ["numpy", "pool", "pool_in_prange", "arena"])
    param_names = ("elements", "source")

    def setup(self, elements, source):
        self.loop = getattr(arrays, f"with_{source}")
        self.arguments = [arrays.lengths(*elements)]
        if source != "numpy":
            self.arguments.append(nballoc.Arena() if source == "arena" else nballoc.Pool())
        self.loop(*self.arguments)

    def time_empty(self, elements, source):
        self.loop(*self.arguments)


class Recording:
    params = (["pool", "pool_in_prange", "arena"],)
    param_names = ("source",)

    def setup(self, source):
        self.allocator = nballoc.Arena() if source == "arena" else nballoc.Pool()
        self.loop, self.lengths = getattr(arrays, f"with_{source}"), arrays.lengths(4, 64)
        self.time_record(source)

    def time_record(self, source):
        with nballoc.record(self.allocator):
            self.loop(self.lengths, self.allocator)


class Python:
    number = 10_000

    def setup(self):
        self.pool = nballoc.Pool()
        self.time_alloc_and_free()
        self.time_empty()
        self.time_pass_to_njit()

    def time_alloc_and_free(self):
        self.pool.free(self.pool.alloc(1000))

    def time_empty(self):
        self.pool.empty(100)

    def time_pass_to_njit(self):
        arrays.ignore(self.pool)


def timeraw_first_allocation():
    return "import nballoc; nballoc.Pool().alloc(1)"
