"""One operation of linear algebra in a loop, at sizes on both sides of every threshold."""

import numpy as np

SIZES = 2, 3, 4, 6, 8, 12, 16, 17, 24, 50, 100, 200
OPERATIONS = {
    "matrix @ matrix": "(a @ a.T)[j, j]",
    "matrix @ vector": "(a @ v)[j]",
    "dot": "np.dot(v, a[j])",
    "norm": "np.linalg.norm(v)",
    "solve": "np.linalg.solve(a, v)[j]",
    "inv": "np.linalg.inv(a)[j, j]",
    "det": "np.linalg.det(a)",
    "cholesky": "np.linalg.cholesky(a)[j, j]",
}
_SOURCE = """
def repeat(matrices, vectors, times):
    total = 0.0
    for i in range(times):
        a, v, j = matrices[i & 7], vectors[i & 7], i & 1
        total += {}
    return total
"""


def function(operation, jit):
    names = {"np": np}
    exec(_SOURCE.format(OPERATIONS[operation]), names)
    return jit(fastmath=True)(names["repeat"])


def arguments(size):
    random = np.random.default_rng(size)
    roots = random.normal(size=(8, size, size))
    matrices = roots @ roots.transpose(0, 2, 1) / size + np.eye(size)
    return matrices, random.normal(size=(8, size)), 8 + 100_000 // (10 + size**2)
