"""asv benchmarks of the planner's time, memory and quality."""

import nballoc

from .problems import short_lived


class Planner:
    params = ([300, 60_000],)
    param_names = ("buffers",)
    unit = "peak / lower bound"

    def setup(self, buffers):
        self.lifetimes = short_lived(buffers)
        nballoc.plan(short_lived(10))

    def time_greedy(self, buffers):
        nballoc.plan(self.lifetimes, timeout=0)

    def peakmem_greedy(self, buffers):
        nballoc.plan(self.lifetimes, timeout=0)

    def track_greedy_quality(self, buffers):
        return nballoc.plan(self.lifetimes, timeout=0).peak / self.lifetimes.lower_bound

    def track_search_quality(self, buffers):
        return nballoc.plan(self.lifetimes, timeout=2).peak / self.lifetimes.lower_bound
