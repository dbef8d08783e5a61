"""`nballoc.njit` beside `numba.njit`, hand-written loops and Pythran. Each has a fresh process."""

import importlib
import importlib.util
import statistics
from functools import partial

from . import growing_programs, library_jobs, matrix_sizes, small_matrix_jobs
from .contenders import cost_of_compiling, figures_of, job, kernel, measure, traced_mib
from .given_programs import programs
from .harness import at_least, at_most, best_times, print_table, worker
from .untuned import KINDS
from .ways_to_call import WAYS


def _report(title, names, peers, make_call, *arguments, compare_results=False):
    rows, ratios = [], []
    contenders = ["numba", "nballoc", *peers]
    for name in names:
        results = measure(contenders, make_call, *arguments, name, compare_results=compare_results)
        (seconds, compiling, peak), ours = results["numba"], results["nballoc"]
        ratios.append(
            [*(seconds / results[each][0] for each in ("nballoc", *peers)), ours[1] / compiling]
        )
        figures = (f"{each:.2f}x" for each in ratios[-1])
        rows.append(
            [name.replace("_", " "), f"{seconds * 1e3:.1f}", *figures, f"{peak:.0f}, {ours[2]:.0f}"]
        )
    columns = list(zip(*ratios, strict=True))
    rows.append(["range", "", *(f"{min(each):.2f}x to {max(each):.2f}x" for each in columns), ""])
    means = (f"{statistics.geometric_mean(each):.2f}x" for each in columns)
    header = ["work", "Numba, ms", "nballoc", *peers, "time to compile", "peak MiB: Numba, nballoc"]
    print_table(title, header, [*rows, ["geometric mean", "", *means, ""]])


def _kernels(title, module, *peers, compare_results=False):
    names = programs(module).arguments()
    _report(title, list(names), peers, kernel, module, compare_results=compare_results)


def _installed(*packages):
    for missing in (each for each in packages if not importlib.util.find_spec(each)):
        print(f"{missing} is missing, and is left out.\n")
        return False
    return True


def untuned():
    for kind, title in KINDS.items():
        _kernels(f"{title}: speed over numba.njit", f"untuned.{kind}", compare_results=True)


def whole_arrays():
    for module, title in (("given_whole_arrays", "Given"), ("whole_arrays", "Six more")):
        rows, speeds = [], []
        for name in programs(module).arguments():
            contenders = "numba", "nballoc", "by hand"
            results = measure(
                contenders, kernel, module, name, compare_results=True, peak=traced_mib
            )
            plain, ours, twin = results.values()
            speeds.append((plain[0] / ours[0], plain[0] / twin[0]))
            is_lean = ours[2] <= 1.1 * twin[2] + 1
            peaks = f"{plain[2]:.1f}, {ours[2]:.1f}, {twin[2]:.1f}" + " (missed)" * (not is_lean)
            figures = (
                at_least(speeds[-1][0], 1),
                f"{speeds[-1][1]:.2f}x",
                at_most(ours[1] / plain[1], 1.5),
            )
            rows.append([name.replace("_", " "), f"{plain[0] * 1e3:.1f}", *figures, peaks])
        if rows:
            ours, twin = map(statistics.geometric_mean, zip(*speeds, strict=True))
            rows.append(["geometric mean", "", at_least(ours, 3.5), f"{twin:.2f}x", "", ""])
            header = ["work", "Numba, ms", "nballoc", "by hand", "time to compile", "MiB of arrays"]
            print_table(f"{title} programs on whole arrays: speed over numba.njit", header, rows)


def _against_targets(topic, mean, least):
    """The given programs on a topic, and the six more in the module of that name."""
    for module, title in (f"given_{topic}", "Given"), (topic, "Six more"):
        rows, speeds = [], []
        for name in programs(module).arguments():
            seconds, speed, compiling, *peaks = figures_of(module, name)
            speeds.append(speed)
            figures = at_least(speed, least), at_most(compiling, 1.5)
            peaks = ", ".join(f"{each:.0f}" for each in peaks)
            rows.append([name.replace("_", " "), f"{seconds * 1e3:.1f}", *figures, peaks])
        if rows:
            overall = at_least(statistics.geometric_mean(speeds), mean)
            header = ["work", "Numba, ms", "nballoc", "time to compile", "peak MiB: Numba, nballoc"]
            title = f"{title} programs on {topic.replace('_', ' ')}: speed over numba.njit"
            print_table(title, header, [*rows, ["geometric mean", "", overall, "", ""]])


def containers():
    _against_targets("containers", mean=15, least=3)


def small_matrices():
    _against_targets("small_matrices", mean=20, least=8)


def _speeds_by_size(operation):
    compilers = (importlib.import_module(each).njit for each in ("numba", "nballoc"))
    functions, speeds = [matrix_sizes.function(operation, jit) for jit in compilers], []
    for arguments in map(matrix_sizes.arguments, matrix_sizes.SIZES):
        plain, ours = best_times({f: partial(f, *arguments) for f in functions}, rounds=5).values()
        speeds.append(plain / ours)
    return speeds


def sizes():
    """Large operands get the same calls of BLAS, so a twentieth is allowed for noise."""
    with worker("nballoc") as call:
        speeds = {name: call(_speeds_by_size, name) for name in matrix_sizes.OPERATIONS}
    rows = [[name, *(at_least(each, 0.95) for each in row)] for name, row in speeds.items()]
    print_table("Linear algebra by size: speed over numba.njit", ["", *matrix_sizes.SIZES], rows)


def _seconds_by_way():
    jit = importlib.import_module("nballoc").njit
    return best_times({name: way(jit) for name, way in WAYS.items()})


def ways_to_call():
    with worker("nballoc") as call:
        seconds = call(_seconds_by_way)
    rows = [
        [name.replace("_", " "), f"{each * 1e3:.2f}", at_most(each / min(seconds.values()), 1.2)]
        for name, each in seconds.items()
    ]
    print_table("One kernel, declared in several ways", ["way", "ms", "time over the best"], rows)


def matrix_libraries():
    names = [name for name, package in small_matrix_jobs.PACKAGES.items() if _installed(package)]
    if names:
        _report("Libraries with small matrices under install(optimize=True)", names, (), job)


def everyday():
    peers = ("by hand", "Pythran") if _installed("pythran") else ("by hand",)
    _kernels("Everyday kernels: speed over numba.njit", "everyday_kernels", *peers)


def more_kernels():
    _kernels("Twelve more kernels that it was tuned on: speed over numba.njit", "more_kernels")


def other_functions():
    _kernels("Large arrays, and none: speed over numba.njit", "other_kernels")


def growth():
    rows = []
    for name, size in growing_programs.CASES:
        (seconds, peak), ours = (
            cost_of_compiling(each, name, size) for each in ("numba", "nballoc")
        )
        ratios = at_most(ours[0] / seconds, 1.5), at_most(ours[1] / peak, 1.5)
        rows.append([name, f"{size:,}", f"{seconds:.1f}", ratios[0], f"{peak:.0f}", ratios[1]])
    header = ["program", "size", "Numba, s", "nballoc's time", "Numba, MiB", "nballoc's memory"]
    print_table("Programs that grow: the cost of compiling, over numba.njit's", header, rows)


def libraries():
    if _installed("quantecon", "numbagg"):
        _report("Libraries under install(optimize=True)", library_jobs.JOBS, (), job)
