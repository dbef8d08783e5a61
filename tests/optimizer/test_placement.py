"""Arrays that stay inside a call take no block, or a few that the iterations reuse."""

import threading

import numba
import numpy as np
import pytest

import nballoc
from benchmarks import everyday_kernels, more_kernels
from tests.optimizer.support import allocations, counting
from tests.support import MIB, in_thread

pytestmark = pytest.mark.slow
ROWS = np.random.default_rng(0).random((50, 3))


@pytest.mark.parametrize(
    "code",
    [
        "(row - rows[0])[1]",
        "np.zeros(3)[i % 3] + np.ones_like(row)[i % 3] + np.arange(4)[i % 4] + row.copy()[0]",
        "np.array([[1.0, i], [row[0], 4]])[i % 2, 1] + np.array([1, 2, 3])[i % 3]",
        "np.cross(row, rows[0])[0] + np.where(row > 0.5, row, 0.0)[1]",
        "np.dot(rows[:3], rows[i])[0] + np.dot(row + 1, rows[i])",
        "rows[: i + 1].sum(axis=0)[2] + (row * 2).reshape(3, 1).min()",
        "np.sort(row)[1] + np.argsort(row)[0]",
        "rows[np.array([0, i])][1, 0] + row[row > 0.5].size",
        "max([row[0], row[1], 0.5])",
    ],
)
def test_a_temporary_in_a_loop_takes_no_block(code):
    source = f"def f(rows):\n t = 0.0\n for i, row in enumerate(rows):\n  t += {code}\n return t"
    exec(source, scope := {"np": np})
    assert allocations(scope["f"], ROWS) == 0


@pytest.mark.parametrize("jit", [numba.njit, nballoc.njit])
def test_what_a_helper_returns(jit):
    @jit
    def both(row):
        scaled = row * 2
        return scaled, scaled[1:] + 1

    def total(rows):
        result = 0.0
        for row in rows:
            first, second = both(row)
            result += first[0] * second[1]
        return result

    assert allocations(total, ROWS) == 0


def three_alive(start, steps):
    older, old, new = start.copy(), start + 1, start + 2
    for _ in range(steps):
        older, old, new = old, new, (older + 2 * old + 3 * new[::-1]) / 6
    return older[0] + old[0] + new[0]


def carried_out(y, steps):
    for _ in range(steps):
        y = y[::-1] * 0.5 + 1
    return y, y[1:]


@pytest.mark.parametrize(("length", "most"), [(1, 0), (3, 0), (1000, 7), (MIB, 7)])
def test_arrays_carried_round_a_loop(length, most):
    assert allocations(three_alive, np.arange(float(length)), 30) <= most


@pytest.mark.parametrize("length", [0, 3, MIB])
def test_a_carried_array_that_is_returned(length):
    function = nballoc.njit(carried_out)
    assert allocations(function, np.arange(float(length)), 30) == 2
    assert allocations(function, np.arange(float(length)), 0) == 0


def sizes_in_turn(sizes):
    total = 0.0
    for size in sizes:
        total += np.full(size, 3)[size // 2 :].sum()
    return total


def test_sizes_that_change():
    function = nballoc.njit(sizes_in_turn)
    assert allocations(function, np.arange(100)) == 0
    assert allocations(function, np.arange(4000)) <= 6
    assert allocations(function, MIB - np.arange(50)) == 1


def one_after_another(n, rounds):
    total = 0.0
    for _ in range(rounds):
        total += np.ones(n).sum()
        total += np.full(n, 2.0).sum()
        small = np.ones(n // 8)
        total += np.zeros(n // 2).sum() + small.sum()
    return total + np.ones(n).sum()


def kept_and_scratch(n, rounds):
    y = np.ones(n)
    for _ in range(rounds):
        y = y[::-1] + 1
        y[0] += np.ones(n + 8).sum()
    return y


@pytest.mark.parametrize("function", [one_after_another, kept_and_scratch])
def test_the_peak_is_no_higher(function):
    def peak(compiled):
        compiled(8, 1)
        with nballoc.use(nballoc.Allocator(), numpy=False) as allocator:
            compiled(MIB, 3)
            return allocator.stats().peak_bytes

    assert peak(nballoc.njit(function)) <= peak(numba.njit(function))


def fails_at(n, last):
    held = np.ones(n)
    for i in range(9):
        scratch = held + i
        if i == last:
            raise IndexError("stop", i)
        held = scratch[::-1] * 2
    return held.sum() + np.ones(4 * n).sum()


def test_an_error_frees_what_stayed_inside():
    function = nballoc.njit(fails_at)
    function(1, -1)
    with nballoc.use(limit=30 * MIB, numpy=False) as pool:
        with pytest.raises(IndexError, match="'stop', 3"):
            function(MIB, 3)
        with pytest.raises(MemoryError):
            function(MIB, -1)
        assert pool.stats().used_bytes == 0
        assert function(MIB // 2, -1) == numba.njit(fails_at)(MIB // 2, -1)


def test_views_of_arguments_are_not_counted():
    def largest(rows):
        best = rows[0]
        for row in rows:
            best = row if row[1:].sum() > best[1:].sum() else best
        return best[0]

    function = nballoc.njit(largest)
    assert allocations(function, ROWS) == 0
    code = function.inspect_llvm(function.signatures[0])
    assert "NRT_incref" not in code[code.index("\ndefine") : code.index("\n}")]


def test_an_argument_outlives_the_field_that_held_it():
    @numba.experimental.jitclass([("array", numba.float64[::1])])
    class Box:
        def __init__(self):
            self.array = np.full(MIB, 2.0)

    @nballoc.njit
    def replace(array, box):
        total = 0.0
        for i in range(3):
            box.array = np.zeros(MIB)
            total += array[i:].sum()
        return total

    assert numba.njit(lambda box: replace(box.array, box))(Box()) == 6 * MIB - 6


def test_a_small_stack_is_enough():
    lines = "".join(f" a{i} = np.full(n, {i}.0); b{i} = np.full(500, n)\n" for i in range(40))
    result = " + ".join(f"a{i}[-1] + b{i}[n % 500]" for i in range(40))
    exec(f"def f(n):\n{lines} return {result}", scope := {"np": np})
    function = nballoc.njit(scope["f"])
    function(1)
    earlier = threading.stack_size(64 << 10)
    try:
        assert in_thread(lambda: [function(n) for n in (1, 128, 9999)]) == [820, 5900, 400740]
    finally:
        threading.stack_size(earlier)


@pytest.mark.parametrize("module", [everyday_kernels, more_kernels])
def test_the_benchmark_kernels(module):
    kernels = module.natural(nballoc.njit)
    plain = module.natural(numba.njit)
    for name, arguments in module.arguments().items():
        np.testing.assert_equal(kernels[name](*arguments), plain[name](*arguments))
        with counting() as counts:
            kernels[name](*arguments)
        assert counts.made == counts.freed < 10, name
