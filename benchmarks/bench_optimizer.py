"""asv benchmarks of `nballoc.njit`, beside `numba.njit`, hand-written loops and Pythran."""

import importlib.util
import itertools
import time

import numba

import nballoc

from . import contenders, everyday_kernels, growing_programs, library_jobs, ways_to_call
from .given_programs import programs, unchanged


def _programs_in(*modules):
    return [f"{each}.{name}" for each in modules for name in programs(each).natural(unchanged)]


class EverydayKernels:
    params = (
        list(everyday_kernels.natural(lambda function: function)),
        ["numba", "nballoc", "by hand", "Pythran"],
    )
    param_names = ("kernel", "compiler")

    def setup(self, kernel, compiler):
        if compiler == "Pythran" and not importlib.util.find_spec("pythran"):
            raise NotImplementedError("pythran is missing")
        self.call = contenders.kernel("everyday_kernels", kernel, compiler)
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
        self.call = contenders.kernel(f"untuned.{kind}", name, compiler)
        self.call()

    def time_call(self, program, compiler):
        self.call()


class WholeArrays:
    params = (_programs_in("given_whole_arrays", "whole_arrays"), ["numba", "nballoc"])
    param_names = ("program", "compiler")

    def setup(self, program, compiler):
        self.call = contenders.kernel(*program.split("."), compiler)
        self.call()

    def time_call(self, program, compiler):
        self.call()

    def track_arrays(self, program, compiler):
        return contenders.traced_mib(self.call)

    track_arrays.unit = "MiB"


class _BesideNumba:
    """One measurement gives all the figures of a program, since compiling takes the longest."""

    param_names = ("program",)
    timeout = 900

    def _figures(self):
        return {each: contenders.figures_of(*each.split(".")) for each in self.params}

    def track_speed(self, figures, program):
        return figures[program][1]

    def track_time_to_compile(self, figures, program):
        return figures[program][2]

    def track_peak(self, figures, program):
        return figures[program][4]

    track_speed.unit = track_time_to_compile.unit = "times Numba's"
    track_peak.unit = "MiB"


class Containers(_BesideNumba):
    params = _programs_in("given_containers", "containers")

    def setup_cache(self):
        return self._figures()


class SmallMatrices(_BesideNumba):
    """`python -m benchmarks.compare small_matrices` also has the four that are slow to compile."""

    params = [  # noqa: RUF012
        *_programs_in("given_small_matrices"),
        *("small_matrices.qubit", "small_matrices.strain"),
    ]

    def setup_cache(self):
        return self._figures()


class WaysToCall:
    params = list(ways_to_call.WAYS)  # noqa: RUF012
    param_names = ("way",)

    def setup(self, way):
        self.call = ways_to_call.WAYS[way](nballoc.njit)
        self.call()

    def time_call(self, way):
        self.call()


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
        return {(case, by): contenders.cost_of_compiling(by, *case) for case, by in cases}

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
            self.call = contenders.job(job, compiler)
        except ImportError as error:
            raise NotImplementedError(f"{error.name} is missing") from error
        self.call()

    def teardown(self, job, compiler):
        nballoc.uninstall()

    def time_job(self, job, compiler):
        self.call()
