"""asv benchmarks of `nballoc.njit`, beside `numba.njit`, hand-written loops and Pythran."""

import importlib.util
import itertools
import time

import numba

import nballoc

from . import (
    compare_optimizer,
    everyday_kernels,
    given_programs,
    growing_programs,
    library_jobs,
    whole_arrays,
)


class EverydayKernels:
    params = (
        list(everyday_kernels.natural(lambda function: function)),
        ["numba", "nballoc", "by hand", "Pythran"],
    )
    param_names = ("kernel", "compiler")

    def setup(self, kernel, compiler):
        if compiler == "Pythran" and not importlib.util.find_spec("pythran"):
            raise NotImplementedError("pythran is missing")
        self.call = compare_optimizer.kernel("everyday_kernels", kernel, compiler)
        self.call()

    def time_call(self, kernel, compiler):
        self.call()


class UntunedPrograms:
    """The first program of each kind. `python -m benchmarks.compare untuned` runs them all."""

    params = (
        [
            "small_arrays.dithering",
            "small_matrices.robot_arm",
            "whole_arrays.track_length",
            "like_python.divisor_sums",
        ],
        ["numba", "nballoc"],
    )
    param_names = ("program", "compiler")

    def setup(self, program, compiler):
        kind, name = program.split(".")
        self.call = compare_optimizer.kernel(f"untuned.{kind}", name, compiler)
        self.call()

    def time_call(self, program, compiler):
        self.call()


class WholeArrays:
    params = (
        [
            *(f"given_programs.{name}" for name in given_programs.natural(lambda each: each)),
            *(f"whole_arrays.{name}" for name in whole_arrays.natural(lambda each: each)),
        ],
        ["numba", "nballoc"],
    )
    param_names = ("program", "compiler")

    def setup(self, program, compiler):
        self.call = compare_optimizer.kernel(*program.split("."), compiler)
        self.call()

    def time_call(self, program, compiler):
        self.call()

    def track_arrays(self, program, compiler):
        return compare_optimizer.traced_mib(self.call)

    track_arrays.unit = "MiB"


class Compiling:
    params = ["numba", "nballoc"]  # noqa: RUF012
    param_names = ("compiler",)

    def track_everyday_kernels(self, compiler):
        kernels = everyday_kernels.natural({"numba": numba, "nballoc": nballoc}[compiler].njit)
        start = time.process_time()
        for name, arguments in everyday_kernels.arguments().items():
            kernels[name].compile(tuple(map(numba.typeof, arguments)))
        return time.process_time() - start

    track_everyday_kernels.unit = "seconds"


class CompilingGrowingPrograms:
    params = (growing_programs.CASES, ["numba", "nballoc"])
    param_names = ("program", "compiler")
    timeout = 900

    def setup_cache(self):
        """One compilation gives both figures."""
        cases = itertools.product(*self.params)
        return {(case, by): compare_optimizer.cost_of_compiling(by, *case) for case, by in cases}

    def track_seconds(self, costs, program, compiler):
        return costs[program, compiler][0]

    def track_peak(self, costs, program, compiler):
        return costs[program, compiler][1]

    track_seconds.unit, track_peak.unit = "seconds", "MiB"


class LibraryJobs:
    params = (list(library_jobs.JOBS), ["numba", "nballoc"])
    param_names = ("job", "compiler")

    def setup(self, job, compiler):
        try:
            self.call = compare_optimizer.job(job, compiler)
        except ImportError as error:
            raise NotImplementedError(f"{error.name} is missing") from error
        self.call()

    def teardown(self, job, compiler):
        nballoc.uninstall()

    def time_job(self, job, compiler):
        self.call()
