"""Each method alone. Effort is counted in work, so the results do not depend on the clock."""

import itertools

import numpy as np
import pytest

from nballoc import Lifetimes, Plan, plan
from nballoc.planning.packing.core import grow_cores
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.rebuilder import Rebuilder
from nballoc.planning.packing.solver import Solver
from nballoc.planning.packing.sweep import place_in_time
from tests.planning.problems import random_table
from tests.support import data_path


def checked_peaks(problem, steps):
    for step in steps:
        if step.offsets is not None:
            peak = problem.peak(step.offsets)
            Plan(problem.lifetimes, problem.byte_offsets(step.offsets), peak, False).validate()
            yield peak


def peak_after(table, work):
    solver = Solver(Problem(table), None, 0)
    for step in itertools.chain(solver.greedy_steps(), solver.search_steps()):
        if (work := work - step.work) < 0 or solver.is_finished:
            break
    return solver.peak


def mirrored(table):
    rows = np.random.default_rng(0).permutation(len(table))
    lower, upper, size = -table.upper[rows], -table.lower[rows], table.size[rows]
    return Lifetimes(lower, upper, size, alignment=table.alignment[rows], offset=table.offset[rows])


def odd_table(rng):
    count = rng.choice([1, 2, 9, 64, 65, 130])
    lower = rng.integers(0, rng.choice([1, 5, 99]), count)
    size = rng.integers(1, rng.choice([2, 9, 2**50]), count)
    alignment = rng.choice([[1], [1, 3, 8], [64], [1, 2**50]][rng.integers(4)], count)
    return Lifetimes(lower, lower + rng.integers(1, 20, count), size, alignment=alignment)


def test_every_sweep_and_rebuild_is_a_valid_plan():
    rng = np.random.default_rng(0)
    for _ in range(30):
        problem = Problem(odd_table(rng))
        steps = itertools.chain(place_in_time(problem), Rebuilder(problem, rng).steps())
        assert min(itertools.islice(checked_peaks(problem, steps), 16)) >= problem.bound


def test_rebuilding_beats_the_greedy_methods():
    problem = Problem(table := random_table(300))
    steps = Rebuilder(problem, np.random.default_rng(0)).steps()
    peak = min(itertools.islice(checked_peaks(problem, steps), 30))
    assert peak < 1.01 * table.lower_bound < 1.02 * table.lower_bound < plan(table, timeout=0).peak


def one_hard_stretch(pin=-1, alignment=1):
    """A tight stretch of time, among thousands of buffers that have room to spare."""
    hard, rng = random_table(200), np.random.default_rng(0)
    lower = np.append(hard.lower, np.arange(-1500, 1500))
    upper = np.append(hard.upper, lower[200:] + rng.integers(1, 9, 3000))
    size = np.append(hard.size, rng.integers(1, 10**5, 3000))
    return Lifetimes(lower, upper, size, alignment=alignment, offset=[-1] * 3199 + [pin])


@pytest.mark.parametrize("options", [{}, {"pin": 4096, "alignment": 64}], ids=["plain", "pinned"])
@pytest.mark.slow
def test_a_core_is_a_small_part_and_decides_the_peak(options):
    problem, counts = Problem(table := one_hard_stretch(**options)), []

    def solve(core, capacity):
        counts.append(core.count)
        return Solver(problem, None, 0)._solve_core(core, capacity)

    peak = next(checked_peaks(problem, grow_cores(problem, solve)))
    assert peak < plan(table, timeout=0).peak
    assert counts[0] < len(table) / 10


@pytest.mark.parametrize("seed", range(4))
def test_the_order_of_rows_and_the_direction_of_time_do_not_matter(seed):
    table = random_table(150, seed)
    offset = [64] * (seed % 2) + [-1] * (150 - seed % 2)
    alignment = np.random.default_rng(seed).choice([1, 64], 150)
    table = Lifetimes(table.lower, table.upper, table.size, alignment=alignment, offset=offset)
    assert peak_after(table, 6e7) == peak_after(mirrored(table), 6e7) > table.lower_bound


@pytest.mark.parametrize("name", "DJ")
@pytest.mark.slow
def test_the_hardest_problems_come_near_the_bound(name):
    table = Lifetimes.read_csv(data_path(f"planning/challenging/{name}.1048576.csv"))
    assert peak_after(table, 1.5e9) < 1.025 * table.lower_bound
