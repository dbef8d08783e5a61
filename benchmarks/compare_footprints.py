"""Peak resident memory under `install()`, beside the default allocator and preloaded ones."""

import importlib
import time

from . import footprints
from .harness import at_most, installed_peers, peak_mib, print_table, worker


def measure(program, contender, scale=1):
    """Seconds and peak MiB. Every process loads Numba's compiler, so like compares with like."""
    if contender == "nballoc":
        importlib.import_module("nballoc").install()
    footprints.compiled_ones(1), footprints.compiled_empty(1)
    start = time.perf_counter()
    program(scale)
    return time.perf_counter() - start, peak_mib()


def allowed_mib(default):
    return 1.15 * default + 32


def _in_new_process(program, contender, scale=1):
    with worker(contender) as call:
        return call(measure, program, contender, scale)


def footprint():
    _in_new_process(footprints.sparse, "nballoc", 0)  # so that no measured process compiles
    contenders = ["default", "nballoc", *installed_peers(["mimalloc", "jemalloc"])]
    rows = []
    for program in footprints.PROGRAMS:
        results = {each: _in_new_process(program, each) for each in contenders}
        cells = (f"{peak:,.0f} / {seconds:.2f}" for seconds, peak in results.values())
        share = results["nballoc"][1] / allowed_mib(results["default"][1])
        rows.append([program.__name__.replace("_", " "), *cells, at_most(share, 1)])
    header = ["program", *contenders, "nballoc memory / (1.15 x glibc + 32 MiB) (≤ 1)"]
    print_table("Peak resident MiB / seconds", header, rows)
