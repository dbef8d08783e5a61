"""Named steps on whole arrays share their loops. Each case also gives Numba's bits."""

import tracemalloc

import numba
import numpy as np
import pytest

import nballoc
from tests.optimizer.differential.comparison import Pair, define
from tests.optimizer.support import allocations

pytestmark = pytest.mark.slow
A, B = np.random.default_rng(0).normal(size=(2, 300, 200))
X, Y = A.ravel(), B.ravel()
HELPERS = """
@plain
def halved(x, by=0.5):
    return x * by

@jit
def halves(a, b):
    first = a * b
    yield first + a
    yield first - a

@jit
def norm(x):
    return np.sqrt(np.sum(halved(x) ** 2))
"""


def source_of(steps, options=""):
    return f"{HELPERS}\n@jit{options}\ndef main(a, b):\n    " + steps.replace("; ", "\n    ")


def compiled(steps, options=""):
    return define(source_of(steps, options), nballoc.njit)


@pytest.mark.parametrize(
    ("steps", "count"),
    [
        ("d = a - b; q = d * d; return np.where(q > 0.1, q / (a + 1), d)", 1),
        ("d = np.clip(a - b, -1, 1).astype(np.float32); return d.var(), d.std(), d.size", 0),
        ("d = a * b; return (d[1:] - d[:-1]).T[::2, 3].sum()", 0),
        ("d = a.T + b.T; return d.sum(), d.argmax(), np.count_nonzero(d > 0)", 0),
        ("d = a[:, None, :9] - b[None, :, :9]; return np.sqrt((d * d).sum(axis=2))", 1),
        ("d = a - b; return (d * d).argmin(axis=0), np.count_nonzero(d > 0, axis=1)", 2),
        ("return (a[np.arange(9) * 2] * np.arange(a.shape[1])).sum()", 0),
        ("y = np.zeros(a.shape); y += a; y *= b; return y", 1),
        ("y = np.ones(200); y += a[0]; return (y * b).sum()", 0),
        ("y = a.copy(); y -= halved(b); return norm(y + a)", 0),
        ("e = np.exp(a); return e / e.sum()", 1),
        ("e = np.exp(a * b); return e.min(), e.max(), e.mean()", 0),
        ("t = a @ b.T; return np.maximum(t + 1, 0)", 1),
        ("a[:, 1] = a[:, 0] * 2 + a[:, 2]", 0),
    ],
)
def test_matrices_that_are_made(steps, count):
    assert allocations(compiled(steps), A, B) == count


@pytest.mark.parametrize(
    ("steps", "count"),
    [
        ("keep = (a > 0) & (b < 1); v = a[keep]; return v.mean(), (v * b[keep]).max()", 0),
        ("return (a * 2)[a > b]", 1),
        ("a[a > b] = 0", 0),
        ("keep = a > b; a[keep] += b[keep] * 2", 0),
        ("return np.outer(a[:99], b[:99]).sum()", 0),
    ],
)
def test_vectors_that_are_made(steps, count):
    assert allocations(compiled(steps), X, Y) == count


@pytest.mark.parametrize(
    "steps",
    [
        "d = a + b; a[0] = 7; return d.sum()",
        "d = a + b; v = b[::-1]; v += 1; return d * 2",
        "e = np.exp(a); view = e[1:]; return e * 2, view",
        "e = np.exp(a); return e + e[::-1] * e.sum()",
        "y = a * 2; z = y; y += 1; return z",
        "s = a.sum() / len(b[:0]); return s + a[:0].max() + (a * a).sum()",
        "s = a.sum(); a[0] = 1; return s + (a * a).sum()",
        "return a[:1].sum() + (a[:1] * b).sum()",
        "keep = a > 0; v = a[keep]; keep[0] = False; return v.sum() + b[keep].sum()",
        "a[a > 0] = a[::-1][a > 0]",
        "y = a[:1] * 2; y += b; return y + a",
        "return np.where(a > 0, b[1:], 0).sum()",
        "return np.arange(0, 5, len(a[:0])).sum()",
        "t = np.lib.stride_tricks.as_strided(a, (50,), (0,)); t += b[:50] * 2",
        "h = (a * 99).astype(np.int64) * 6364136223846793005; return h > 0, h.max()",
        "h = np.arange(len(a)); h *= 6364136223846793005; return np.abs(h) // 7",
        "for x in halves(a, b): b += x.sum()",
        "y = np.zeros(-len(a)); y += 1; return y.sum()",
    ],
)
def test_what_must_not_be_reordered(steps):
    pair = Pair(source_of(steps))
    pair.check(lambda: (X[:99].copy(), Y[:99].copy()))
    pair.check(lambda: (same := X[:99].copy(), same))


@pytest.mark.parametrize(
    ("steps", "a", "b"),
    [
        ("return np.sum(np.exp(a) * np.cos(b))", A[:1], B[:, :1].copy()),
        ("return np.sum(np.exp(a)[:, None] * b)", X[:300], B),
        ("return np.sum(b / np.sqrt(a * a))", X[:200], B),
    ],
)
def test_a_slow_part_is_computed_at_its_own_shape(steps, a, b):
    function = compiled(steps)
    assert any("slow part" in site.reason for site in nballoc.explain(function, a, b).sites)
    assert allocations(function, a, b) <= 1
    assert allocations(compiled(steps, "(no_heap=True)"), a, b) == 0


def test_fusing_keeps_no_more_arrays_alive_than_numba():
    def peak(jit):
        function = define(source_of(steps), jit)
        function(X, Y)
        tracemalloc.start()
        function(X, Y)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    steps = "d = a.cumsum() + b.cumsum(); e = (a * b).cumsum(); f = e.cumsum(); return d + e + f"
    assert peak(nballoc.njit) <= peak(numba.njit) + 1000


def test_long_chains_and_long_expressions_stay_within_pythons_stack():
    steps = "d = a + b; " + f"d = d{' + b' * 25}; " * 20 + f"return d{' - a' * 150}"
    assert allocations(compiled(steps), X, Y) <= 2


def test_a_helper_keeps_its_own_options_and_globals():
    source = """
SCALE, TABLE = 2.0, np.ones(3)

@plain(error_model="numpy")
def inverse(x, n):
    return x * (1 / n)

@plain
def scaled(x):
    return x * SCALE

@plain
def shifted(x):
    return x + TABLE

scaled(np.ones(3)), shifted(np.ones(3))
SCALE, TABLE[0] = 3.0, 5.0

@jit
def main(a, n):
    return inverse(a + 1, n), scaled(a + 1).sum(), shifted(a + 1).sum()
"""
    Pair(source).check(lambda: (np.ones(3), 0))


@pytest.mark.parametrize(
    ("steps", "options", "words"),
    [
        ("d = a + b; a[0] = 1; return d.sum()", "", "line 19 may write"),
        ("d = a + b; return np.median(d)", "", "line 19 needs all of it"),
        ("d = a + b; return d.sum() if len(a) else 0.0", "", "after a branch"),
        ("d = np.exp(a); return (d / d.sum()).max()", "", "read several times"),
        ("d = a * b + 1; return (d - d.max()).sum()", "(fastmath=True)", "round it differently"),
        ("v = a[a > 0]; return v.sum() * len(v)", "", "count_nonzero"),
        ("return a.cumsum().sum()", "", "no fused form"),
    ],
)
def test_explain_says_why_an_array_is_not_fused(steps, options, words):
    assert words in " ".join(
        s.reason for s in nballoc.explain(compiled(steps, options), X, Y).sites
    )
