"""Time one program under several compilers, each in a fresh process."""

import importlib
import importlib.util
import math
import time
import tracemalloc
from contextlib import ExitStack
from functools import partial

import numba
import numpy as np

from . import growing_programs, library_jobs, small_matrix_jobs, with_pythran
from .given_programs import programs
from .harness import peak_mib, warm_time, worker

_current = {}


def kernel(module, name, contender):
    """The call that runs one kernel. The first call compiles it, but for Pythran's."""
    module = programs(module)
    if contender == "Pythran":
        function = with_pythran.compiled(module, name)
    elif contender == "by hand":
        function = module.by_hand(numba.njit)[name]
    else:
        function = module.natural(importlib.import_module(contender).njit)[name]
    return partial(function, *module.arguments()[name])


def job(name, contender):
    numba.set_num_threads(1)
    if contender == "nballoc":
        importlib.import_module("nballoc").install(optimize=True)
    return (library_jobs.JOBS | small_matrix_jobs.JOBS)[name]()


def _start(make_call, *arguments):
    """Returns the seconds of the first call. Starting Numba itself is not counted."""
    numba.njit(lambda: 0)()
    _current["call"] = make_call(*arguments)
    start = time.perf_counter()
    _current["call"]()
    return time.perf_counter() - start


def _time():
    return warm_time(_current["call"], 0.1)


def traced_mib(call=None):
    """The most that the arrays of one call take at once."""
    tracemalloc.start()
    (call or _current["call"])()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def _result():
    return _current["call"]()


def _compare(ours, theirs, arguments):
    """The programs on small matrices may use `fastmath`, and one has single precision."""
    if arguments[0].endswith("small_matrices"):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6, err_msg=str(arguments))
    else:
        np.testing.assert_equal(ours, theirs, err_msg=str(arguments))


def measure(contenders, make_call, *arguments, compare_results, peak=peak_mib):
    """For each contender: the seconds of a call, those of compiling, and the peak in MiB."""
    with ExitStack() as stack:
        workers = {each: stack.enter_context(worker(each)) for each in contenders}
        first = {each: call(_start, make_call, *arguments, each) for each, call in workers.items()}
        best = dict.fromkeys(workers, math.inf)
        for _ in range(7):
            for each, call in workers.items():
                best[each] = min(best[each], call(_time))
        peaks = {each: call(peak) for each, call in workers.items()}
        if compare_results:  # after the peaks, because sending a result copies it
            ours, theirs = workers["nballoc"](_result), workers["numba"](_result)
            _compare(ours, theirs, arguments)
        return {each: (best[each], first[each] - best[each], peaks[each]) for each in best}


def figures_of(module, name):
    """Numba's seconds, our speed and time to compile over Numba's, and both peaks in MiB."""
    plain, ours = measure(("numba", "nballoc"), kernel, module, name, compare_results=True).values()
    return plain[0], plain[0] / ours[0], ours[1] / plain[1], plain[2], ours[2]


def cost_of_compiling(contender, name, size):
    """The seconds and the peak in MiB, of a fresh process."""
    with worker(contender) as call:
        return call(growing_programs.seconds_to_compile, contender, name, size), call(peak_mib)
