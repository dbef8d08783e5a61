"""A profile runs what the function would have run, and still gives its lines where it can."""

import itertools
import pickle
import sys
import textwrap
import types

import pytest

import nballoc
from nballoc.profiling.twins import compiling
from tests.support import python, run_script

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:tostring"),  # Numba 0.61 freezes a record with it
]

PREAMBLE = """
import math, pickle, types
import numba, numpy as np
from llvmlite import ir
from numba import njit, prange
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable
a = np.arange(1.0, 4.0)
"""
_numbers = itertools.count()


@pytest.fixture
def run(monkeypatch):
    """Runs the cells of a notebook, and returns its module."""
    module = types.ModuleType(f"notebook{next(_numbers)}")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def run(cell, name="<cell>"):
        exec(compile(textwrap.dedent(cell), name, "exec"), vars(module))
        return module

    run(PREAMBLE)
    return run


def outcome(module, capsys):
    try:
        value = module.f(module.a)
        value = list(value) if hasattr(value, "__next__") else value
    except (AssertionError, KeyError, ValueError) as error:
        value = repr(error)
    return pickle.dumps(value), capsys.readouterr().out


def files_with_lines(run, capsys, definition, change=""):
    """Asserts that a profile changes nothing. Returns where it finds the compiled arrays."""
    module = run(definition, "<definition>")
    outcome(module, capsys)
    run(change, "<change>")
    expected = outcome(module, capsys)
    with nballoc.profile() as profile:
        assert outcome(module, capsys) == expected
    return {line.filename for line in profile.lines if line.compiled}


# Numba has kept the old value of each of these.
REBOUND = {
    "callee": (
        "g = njit(lambda x: math.sin(x)); f = njit(lambda a: g((a * 2).sum()))",
        "g = njit(lambda x: math.cos(x))",
    ),
    "operands": (
        "g = njit(lambda x, y: x - y); f = njit(lambda a: g((a * 2).sum(), a[0]))",
        "g = njit(lambda x, y: y - x)",
    ),
    "allocating callee": (
        "g = njit(lambda a: a * 2); f = njit(lambda a: g(a).sum())",
        "g = njit(lambda a: a * 3)",
    ),
    "string": ("U = 'kg'; f = njit(lambda a: (U, a * 2))", "U = 'lb'"),
    "numbers": ("X, Y = 2.5, 7.5; f = njit(lambda a: (a * X)[0] + a[2] * Y)", "X, Y = Y, X"),
    "size": ("N = 3; f = njit(lambda a: np.ones(N))", "N = 4"),
    "deleted": ("N = 3; f = njit(lambda a: a * N)", "del N"),
    "ufunc": ("F = np.sin; f = njit('f8(f8[::1])')(lambda a: F(a).sum())", "F = np.cos"),
    "cell": (
        "f = (lambda n: njit(lambda a: a * n))(2)",
        "f.py_func.__closure__[0].cell_contents = 3",
    ),
    "jitable": (
        "g = register_jitable(lambda x: x + 1); f = njit(lambda a: g((a * 2)[0]))",
        "g = register_jitable(lambda x: x - 1)",
    ),
    "overload": (
        """
        def g(a): ...
        N = 2
        overload(g)(lambda a: lambda a: a * N)
        f = njit(lambda a: g(a))
        """,
        "N = 3",
    ),
    "method": (
        """
        N = 2
        @numba.experimental.jitclass([])
        class Scaler:
            def __init__(self): pass
            def scale(self, a): return a * N
        f = Scaler().scale
        """,
        "N = 3",
    ),
    "parallel": ("N = 2; f = njit(parallel=True)(lambda a: a * N + 1)", "N = 3"),
    "recursive": (
        "N = 2; f = g = njit(lambda a, n=2: a * N if n == 0 else g(a * N, n - 1))",
        "N = 3",
    ),
    "optimized": (
        "import nballoc; F = np.sin; f = nballoc.njit(lambda a: F(a))",
        "F = np.cos",
    ),
}


@pytest.mark.parametrize("name", REBOUND)
def test_a_rebound_name_changes_neither_results_nor_lines(run, capsys, name):
    assert files_with_lines(run, capsys, *REBOUND[name]) == {"<definition>"}


# Of these, only the machine code knows the old value.
LOST = {
    "array": ("T = np.arange(3.0); f = njit(lambda a: a * T)", "T[:] = T[::-1]"),
    "record": (
        "R = np.ones(1, [('x', 'f8')])[0]; f = njit(lambda a: a * R.x)",
        "R['x'] = 2",
    ),
    "module's number": (
        "m = types.ModuleType('m'); m.X, m.Y = 2, 3; f = njit(lambda a: a * m.X + m.Y)",
        "m.X, m.Y = m.Y, m.X",
    ),
    "module's string": (
        "m = types.ModuleType('m'); m.U = 'kg'; f = njit(lambda a: (m.U, a * 2))",
        "m.U = 'lb'",
    ),
    "module's callee": (
        "m = types.ModuleType('m'); m.g = math.sin; f = njit(lambda a: m.g((a * 2)[0]))",
        "m.g = math.cos",
    ),
    "code": ("f = njit(lambda a: a - 2)", "f.py_func.__code__ = (lambda a: 2 - a).__code__"),
    "message": (
        """
        m = types.ModuleType('m'); m.Error = KeyError
        @njit
        def f(a):
            if (a * 2)[0]:
                raise m.Error("no")
        """,
        "m.Error = NameError",
    ),
    "recursion with a default": (
        """
        m = types.ModuleType('m'); m.X = 2
        f = njit(lambda a, n=None: f(a * 2, 1) if n is None else a * m.X)
        """,
        "m.X = 3",
    ),
    "generator": (
        """
        T = np.arange(3.0)
        @njit
        def f(a):
            yield a * T
        """,
        "T[:] = T[::-1]",
    ),
    "parallel loop": (
        """
        m = types.ModuleType('m'); m.g = math.sin
        @njit(parallel=True)
        def f(a):
            b = np.empty(3)
            for i in prange(3):
                b[i] = m.g(a[i])
            return b
        """,
        "m.g = math.cos",
    ),
    "printed dtype": (
        """
        m = types.ModuleType('m'); m.T = np.dtype('M8[s]')
        f = njit(lambda a: print(np.zeros(1, m.T)))
        """,
        "m.T = np.dtype('M8[D]')",
    ),
    "intrinsic": (
        """
        values = [1]
        @intrinsic
        def g(_):
            return numba.int64(), lambda *_: ir.IntType(64)(values[0])
        f = njit(lambda a: a * g())
        """,
        "values[0] = 2",
    ),
}


@pytest.mark.parametrize("name", LOST)
def test_code_that_cannot_be_made_again_runs_as_it_is(run, capsys, name):
    assert files_with_lines(run, capsys, *LOST[name]) == {__file__}


UNCHANGED = {
    **{name: definition for name, (definition, _) in LOST.items()},
    "debug": "f = njit(debug=True)(lambda a: a * 2)",
    "inherited options": """
        g = njit(lambda a: a * 2 / a[0])
        f = njit(fastmath=True, error_model="numpy", forceinline=True)(lambda a: g(a).sum())
        """,
    "inlined": "g = njit(inline='always')(lambda a: a * 2); f = njit(lambda a: g(a) + 1)",
    "printing callee": "g = njit(lambda a: print(a, 'b')); f = njit(lambda a: g(a * 2))",
    "containers": "f = njit(lambda a: len({1: a * 2}) + len([a, a]) + len(str(len(a))))",
    "linear algebra": "f = njit(lambda a: np.linalg.solve(np.eye(3), a) @ a)",
    "large global": "T = np.ones(2**18); f = njit(lambda a: a * T[:3])",
    "function pointer": "g = numba.cfunc('f8(f8)')(lambda x: x).ctypes; f = njit(lambda a: a*g(2))",
    "parallel expressions": """
        @njit(parallel=True)
        def f(a):
            b = a * 2 + np.ones(len(a))
            return b[1:] + np.cumsum(a)[:-1], b.sum()
        """,
    "sizes that differ in inlined code": """
        g = njit(inline="always")(lambda x, y: x + y)
        f = njit(parallel=True)(lambda a: g(g(np.cumsum(a), a), np.cumsum(a[1:])))
        """,
    "error with values": """
        @njit
        def f(a):
            raise ValueError("no", (a * 2)[0])
        """,
    "recursion with other types": """
        @njit
        def g(n, x):
            if n == 0:
                return 0.0
            return np.ones(n).sum() + (g(n - 1, 1.5) if n % 2 else g(n - 1, 1))
        f = njit(lambda a: g(3, 1))
        """,
    "mutual recursion": """
        @njit
        def g(n):
            return 0.0 if n == 0 else np.ones(n).sum() + h(n - 1)
        @njit
        def h(n):
            return 0.0 if n == 0 else g(n - 1)
        f = lambda a: g(4)
        """,
    "function values": """
        g, h = njit("f8(f8)")(lambda x: x), njit("f8(f8)")(lambda x: -x)
        f = njit(lambda a: a * (g, h)[len(a) % 2](2.0))
        """,
    "inner function": """
        @njit
        def f(a, *rest):
            def shifted(x): return x + len(rest)
            return np.array([shifted(x) for x in a])
        """,
    "deferred type": """
        link = numba.deferred_type()
        @numba.experimental.jitclass([("next", numba.optional(link))])
        class Node:
            def __init__(self):
                self.next = None
        link.define(Node.class_type.instance_type)
        f = njit(lambda a: a * (Node().next is None))
        """,
}


@pytest.mark.filterwarnings("ignore:.*Could not find source", "ignore:.*First-class function")
@pytest.mark.parametrize("name", UNCHANGED)
def test_unchanged_code_has_its_lines(run, capsys, name):
    assert files_with_lines(run, capsys, UNCHANGED[name]) == {"<definition>"}


@pytest.mark.parametrize("log", ["[]", "Unpicklable()"], ids=["pickled", "by address"])
def test_object_mode_sees_the_programs_globals(run, log):
    module = run(f"""
        class Unpicklable:
            def __reduce__(self): raise pickle.PicklingError
        X, log = 1.0, {log}
        @njit
        def f(a):
            with numba.objmode(x="f8"):
                x = X + (log is None)
            return a * x
        f(a)
        """)
    with nballoc.profile() as profile:
        for value in (5.0, 7.0):
            module.X = value
            assert module.f(module.a)[0] == value
    assert [(each.line, each.count) for each in profile.lines if each.compiled] == [(9, 2)]


@pytest.mark.parametrize(("linkage", "file"), [("internal", __file__), ("linkonce", "<cell>")])
def test_an_extensions_variable_keeps_its_value(run, linkage, file):
    module = run(f"""
        @intrinsic
        def tick(_):
            def emit(context, builder, *_):
                count = cgutils.add_global_variable(builder.module, ir.IntType(64), __name__)
                count.linkage, count.initializer = {linkage!r}, ir.IntType(64)(0)
                builder.store(builder.add(builder.load(count), ir.IntType(64)(1)), count)
                return builder.load(count)
            return numba.int64(), emit
        f = njit(lambda: np.empty(tick()))
        """)
    before = module.f()
    with nballoc.profile() as profile:
        inside = module.f()
    assert [len(each) for each in (before, inside, module.f())] == [1, 2, 3]
    assert [line.filename for line in profile.lines] == [file]


@pytest.mark.parametrize(
    ("operand", "changes"),
    [("m.X", ["m.X = 2"]), ("m.X", ["", "m.X = 2"]), ("T[len(a)]", ["T[3] = 2", "T[3] = 1"])],
)
def test_another_thread_changes_a_global_meanwhile(run, monkeypatch, operand, changes):
    run("m = types.ModuleType('m'); m.X = 1; T = np.ones(9)")
    module = run(f"f = njit(lambda a: a * {operand}); f(a)")
    compile_copy, steps = compiling._compile, iter(changes)

    def change_and_compile(*arguments):
        run(next(steps, ""))
        return compile_copy(*arguments)

    monkeypatch.setattr(compiling, "_compile", change_and_compile)
    with nballoc.profile():
        assert module.f(module.a).tolist() == [1, 2, 3]


@pytest.mark.parametrize("length", range(2, 8))
def test_marks_do_not_change_how_fastmath_rounds(run, capsys, length):
    """The product is fused with the difference only if the callee is short enough to inline."""
    filler = "; ".join(f"b[{i % 2}] += a[{i + 3}]" for i in range(length))
    definition = f"""
        a = np.array([1 + 2**-30, 1 - 2**-30, *[1] * 9])
        @njit(fastmath=True)
        def product(a, b):
            np.empty(2); {filler}
            return a[0] * a[1]
        difference = njit(fastmath=True)(lambda a, b: product(a, b) - a[2])
        f = lambda a: difference(a, np.ones(2))
        """
    assert files_with_lines(run, capsys, definition) == {"<definition>"}


BROADCASTS = """
import numba, numpy as np, nballoc

@numba.njit
def first(a, b):
    return (a + b)[0] + (a - b[:1])[0]

@numba.njit
def later(a, b):
    return (a * b)[0] + first(a, b)

def message(function):
    try:
        function(np.ones(2), np.ones(3))
    except ValueError as error:
        return str(error)

expected = message(first), message(later)
with nballoc.profile() as profile:
    assert (message(first), message(later)) == expected
    later(a := np.ones(2), a)
print(sorted((line.line, line.count) for line in profile.lines if line.compiled))
"""


def test_the_first_broadcast_of_a_process_keeps_its_message_and_its_lines():
    assert run_script(BROADCASTS) == "[(6, 2), (10, 1)]\n"


CACHED = """
import sys, numba, numpy as np, nballoc
SCALE = int(sys.argv[1])

@numba.njit
def shown(a):
    print(a[0])

@numba.njit(cache=True)
def plain(a):
    shown(a)
    return np.sort(a * SCALE)

@numba.njit(cache=True, parallel=True)
def parallel(a):
    return a * SCALE + a

@nballoc.njit(cache=True)
def optimized(a):
    return np.cumsum(a * SCALE) + 1

@numba.njit(cache=True)
def timed(a):
    with numba.objmode(x="f8"):
        x = float(len(sys.argv))
    return a * x * SCALE

a = np.ones(3)
for function in plain, parallel, optimized, timed:
    with nballoc.profile() as profile:
        result = function(a)
    names = {line.function for line in profile.lines if line.compiled}
    print(result[0], len(function.stats.cache_hits), *names)
"""


def test_code_from_the_cache_keeps_the_globals_of_its_first_run(tmp_path):
    (tmp_path / "user.py").write_text(CACHED)
    with_lines = "1.0\n2.0 {0} plain\n3.0 {0} parallel\n3.0 {0} optimized\n4.0 {0} timed\n"
    without = "1.0\n2.0 1 <module>\n3.0 1 <module>\n3.0 1 <module>\n4.0 1 <module>\n"
    for scale, expected in ((2, with_lines.format(0)), (2, with_lines.format(1)), (5, without)):
        result = python("user.py", scale, cwd=tmp_path)
        assert (result.stdout, result.stderr) == (expected, "")
