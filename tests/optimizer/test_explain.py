"""`explain` and `no_heap=True`."""

import numba
import numpy as np
import pytest
from numba.typed import List

import nballoc
from nballoc import BufferKind, HeapAllocationError
from tests.optimizer.support import allocations, fates


def every_kind(points):
    result = np.empty(len(points))
    for i, point in enumerate(points):
        table = np.array([1.0, 2.0, 4.0])
        shifted = point + 1
        pair = np.array([point[0], i])
        result[i] = np.sum(shifted * shifted) + table[i % 3] + pair[i % 2]
    return result


def test_each_kind():
    assert fates(every_kind, np.ones((2, 3))) == {
        "result = np.empty(len(points))": ["LIVE_OUT"],
        "table = np.array([1.0, 2.0, 4.0])": ["CONSTANT"],
        "shifted = point + 1": ["TEMP"],
        "pair = np.array([point[0], i])": ["THREAD_LOCAL"],
        "result[i] = np.sum(shifted * shifted) + table[i % 3] + pair[i % 2]": ["THREAD_LOCAL"],
    }


def test_text_and_html():
    def marked(x):
        return (x < 1) & (x > 0)  # <b>bold</b>

    explanation = nballoc.explain(nballoc.njit(marked), x=np.ones(2))
    (site,) = explanation.sites
    assert (site.filename, site.line) == (__file__, marked.__code__.co_firstlineno + 1)
    assert f"{__file__}:{site.line}: return (x < 1)" in str(explanation)
    assert "it is returned" in str(explanation)
    assert "&lt;b&gt;bold" in explanation._repr_html_()


def in_list(items):
    items.append(np.zeros(3)[1:])


def yields(_):
    array = np.zeros(3)
    yield 1
    yield array[0]


def raises(items):
    array = np.zeros(3)
    if len(items):
        raise ValueError(array)


def address(_):
    return np.zeros(3).ctypes.data


def object_mode(_):
    array = np.zeros(3)
    with numba.objmode():
        print(array)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (in_list, "stores it in a list"),
        (yields, "the generator keeps it"),
        (raises, "into an exception"),
        (address, "lets its address out"),
        (object_mode, "hands it to Python"),
    ],
)
def test_what_lets_an_array_out(function, words):
    first = nballoc.explain(function, List([np.ones(3)])).sites[0]
    assert (first.line, first.kind) == (function.__code__.co_firstlineno + 1, BufferKind.LIVE_OUT)
    assert words in first.reason


def scaled(x):
    return np.array([x, 2 * x])


@pytest.mark.slow
def test_no_heap_accepts_the_frame_and_callees():
    helper = nballoc.njit(scaled)

    @nballoc.njit(no_heap=True)
    def step(out, x):
        for i in range(len(out)):
            out[i] = np.cross(np.array([x[i], 1.0, 0.0]), np.ones(3)) + helper(x[i])[1]
        return np.sum((x - 1) ** 2)

    assert step(np.empty((2, 3)), np.array([1.0, 3.0])) == 4


@pytest.mark.slow
@pytest.mark.parametrize("jit", [numba.njit, nballoc.njit])
def test_no_heap_names_every_line(jit):
    @jit
    def helper(n):
        return np.ones(n).sum()

    @nballoc.njit(no_heap=True)
    def step(n):
        total = helper(n)
        return np.full(3, total)

    with pytest.raises(HeapAllocationError) as caught:
        step(3)
    assert "return np.full(3, total)" in str(caught.value)
    assert "np.ones(n)" in str(caught.value) or "helper(n)" in str(caught.value)
    assert not step.signatures


def _doubled(x):
    return np.full(int(x), 2.0).sum()


def _in_object_mode(_):
    with numba.objmode():
        np.ones(3)


def _until_an_error(x):
    while True:
        x[0] += np.ones(len(x))[-1]
        if x[0] > 9:
            raise StopIteration


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "make_argument", "words"),
    [
        (lambda f: f(3.0), lambda: numba.cfunc("f8(f8)")(_doubled), "not in sight"),
        (lambda f: f(3.0), lambda: numba.cfunc("f8(f8)")(_doubled).ctypes, "not in sight"),
        (_in_object_mode, int, "not in sight"),
        (lambda items: items.append(1), lambda: List([1]), "resizes a list"),
        (lambda items: items.pop(), lambda: List([1]), "resizes a list"),
        (lambda table: table.setdefault(2, 2), numba.njit(lambda: {1: 1}), "resizes a list"),
        (_until_an_error, lambda: np.ones(1), "known only at run time"),
    ],
)
def test_no_heap_refuses(function, make_argument, words):
    with pytest.raises(HeapAllocationError, match=words):
        nballoc.njit(no_heap=True)(function)(make_argument())


@pytest.mark.slow
def test_no_heap_accepts_reading_and_writing_a_typed_list():
    @nballoc.njit(no_heap=True)
    def rotate(items):
        items[0], items[1] = items[1], sum(items)
        return items[1]

    assert rotate(List([1, 2])) == 3


@pytest.mark.slow
@pytest.mark.parametrize("inline", ["always", lambda *_: True])
@pytest.mark.parametrize("jit", [numba.njit, nballoc.njit])
def test_no_heap_is_checked_when_the_function_is_to_be_inlined(jit, inline):
    bad, good = map(nballoc.njit(no_heap=True, inline=inline), (_doubled, lambda i: np.ones(3)[i]))
    with pytest.raises(HeapAllocationError, match="run time"):
        jit(lambda x: bad(x))(3.0)
    assert allocations(jit(lambda i: good(i)), 1) == 0


def test_no_heap_never_passes_unchecked():
    with pytest.raises(HeapAllocationError, match="debug=True"):
        nballoc.njit(no_heap=True, debug=True)(scaled)(1.0)


@pytest.mark.slow
def test_a_parallel_loop():
    @nballoc.njit(parallel=True)
    def work(out):
        for i in numba.prange(len(out)):
            counts = np.arange(i + 1)
            out[i] = counts[i // 2]

    assert fates(work, np.ones(4)) == {"counts = np.arange(i + 1)": ["TEMP"]}


def test_mistakes():
    with pytest.raises(TypeError, match="needs a function"):
        nballoc.explain(np.ones(3))
    with pytest.raises(TypeError, match="missing a required argument"):
        nballoc.explain(scaled)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("filename", ["caf\udce9.py", '100%41 "a\\b"\n.py', "обработка.py"])
def test_any_file_name(filename):
    scope = {"np": np, "__name__": "odd"}
    exec(compile("def f(i):\n    return np.ones(3)[i]", filename, "exec"), scope)
    try:
        numba.njit(scope["f"])(1)
    except UnicodeEncodeError:
        pytest.skip("Numba cannot compile a file of this name when it colours its messages")
    explanation = nballoc.explain(scope["f"], 1)
    assert {(site.filename, site.line) for site in explanation.sites} == {(filename, 2)}
    assert all(map(str.isprintable, str(explanation).split("\n")))
    assert nballoc.njit(no_heap=True)(scope["f"])(1) == 1
