"""asv benchmarks of `nballoc.profile`."""

import nballoc

from . import compare_profiler


class Profiling:
    params = ["runge_kutta", "scipy_ode"]  # noqa: RUF012
    param_names = ("work",)

    def setup(self, work):
        try:
            self.call = compare_profiler.work(work)
        except ImportError as error:
            raise NotImplementedError(f"{error.name} is missing") from error
        self.time_profiled(work)

    def time_profiled(self, work):
        with nballoc.profile():
            self.call()

    def track_allocations(self, work):
        with nballoc.profile() as profile:
            self.call()
        return profile.count

    track_allocations.unit = "arrays"
