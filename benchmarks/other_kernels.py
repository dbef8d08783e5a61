"""Functions with large arrays or with none. The optimizer must make none of them slower."""

import numpy as np


def arguments():
    random = np.random.default_rng(2)
    large, medium, grid = (
        random.random((2, 10**7)),
        random.random((2, 2000)),
        random.random((500, 500)),
    )
    return {
        "large_distance": (*large,),
        "large_assignment": (*large, np.empty(10**7)),
        "large_result": (*large,),
        "slow_items": (*medium,),
        "extremes": (*medium,),
        "shifted": (medium[0],),
        "columns": (grid, np.empty_like(grid)),
        "heat": (grid,),
        "sorting": (large[0, :100_000],),
        "matrix_loops": (grid[:150, :150].copy(),),
        "escape_times": (300,),
        "fibonacci": (27,),
        "kept_rows": (grid,),
    }


def natural(jit):
    @jit
    def large_distance(a, b):
        return np.sum((a - b) ** 2)

    @jit
    def large_assignment(a, b, out):
        out[:] = 2 * a + b
        return out[-1]

    @jit
    def large_result(a, b):
        return 2 * a + b

    @jit
    def slow_items(a, b):
        total = 0.0
        for i in range(200):
            total += np.sum(np.sqrt(a + i) / b) + np.mean(np.exp(a - i))
        return total

    @jit
    def extremes(a, b):
        total = 0.0
        for i in range(500):
            total += np.max(a * i - b) + np.argmin(a + i * b) + np.any(a > b - i) + np.sum(a > b)
        return total

    @jit
    def shifted(start):
        a = start.copy()
        for _ in range(1000):
            a[1:] = 0.5 * (a[1:] + a[:-1])
        return a

    @jit
    def columns(grid, out):
        for i in range(10):
            out[:] = grid * grid[:, i : i + 1] + grid[i]
        return out[-1, -1]

    @jit
    def heat(start):
        u = start.copy()
        for _ in range(10):
            u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        return u

    @jit
    def sorting(a):
        return np.sort(a)[::2].cumsum()

    @jit
    def matrix_loops(a):
        product = np.zeros_like(a)
        for i in range(len(a)):
            for k in range(len(a)):
                for j in range(len(a)):
                    product[i, j] += a[i, k] * a[k, j]
        return product

    @jit
    def escape_times(n):
        total = 0
        for i in range(n * n):
            c, z, steps = complex(i // n / n * 3 - 2, i % n / n * 2 - 1), 0j, 0
            while steps < 50 and z.real**2 + z.imag**2 < 4:
                z, steps = z * z + c, steps + 1
            total += steps
        return total

    @jit
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @jit
    def kept_rows(grid):
        rows = [grid[i, : i % 9] * 2 for i in range(len(grid)) for _ in range(20)]
        return sum([len(row) for row in rows])

    return {name: each for name, each in locals().items() if name != "jit"}
