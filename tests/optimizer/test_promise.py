"""Faults of kinds that once broke the promise, and the bounds of its stated exceptions."""

import numba
import numpy as np
import pytest
from numba.core import compiler, ir, lowering, typed_passes
from numba.core.compiler_machinery import register_pass

import nballoc
from tests.optimizer.differential.comparison import Pair, define
from tests.optimizer.support import counting
from tests.support import MIB, run_script

pytestmark = pytest.mark.slow

FAIL = """
@plain
def fail(a, b):
    raise ValueError(a[0], a[-1], b[0])
"""
DOOMED = {
    "a helper that always raises": """
    a = np.ones(n)
    if k == 0:
        fail(a, np.zeros(n))
    return a[0]""",
    "a division by zero": """
    a = np.ones(n)
    if k == 0:
        b = np.zeros(n)
        out[0] = a[0] + b[0]
        out[1] = 1 // k
    return a[0]""",
    "one of two arrays": """
    a, b = np.ones(n), np.full(n, 2.0)
    if k == 0:
        if out[0]:
            out[1], a = 1, b[::-1]
        fail(a, np.zeros(n))
    return a[0] + b[0]""",
    "an array carried round a loop": """
    a = np.ones(n)
    for i in range(3):
        if k == i - 2:
            fail(a, a[::-1] * 3)
        a = a[::-1] + 1
    return a[0]""",
}


@pytest.mark.parametrize("body", DOOMED.values(), ids=DOOMED)
def test_an_array_lives_on_along_a_path_that_raises(body):
    pair = Pair(f"{FAIL}\n@jit\ndef main(n, k, out):{body}")
    for n, k, first in ((n, k, first) for n in (3, 999, MIB) for k in (0, 1) for first in (0, 1)):
        pair.check(lambda: (n, k, np.array([first, 0.0])))  # noqa: B023


@numba.extending.intrinsic
def keep(_, array):
    def codegen(context, builder, signature, args):
        context.nrt.incref(builder, array, args[0])

    return numba.void(array), codegen


def always(a, b, n):
    keep(a)


def on_one_path(a, b, n):
    if n:
        keep(a)


def in_a_loop(a, b, n):
    for i in range(n):
        keep(a[i:])


def one_or_the_other(a, b, n):
    for _ in range(n):
        a, b = b[::-1], a
    if n:
        keep(a)


def or_a_new_one(a, b, n):
    if n < 0:
        a = np.zeros(3)
    keep_apart(a, b, n)


def with_its_address_before_an_error(a, b, n):
    if n:
        keep(a)
        b[0] = a.ctypes.data
        raise ValueError


keep_apart = numba.njit(debug=True)(on_one_path)  # which is never inlined


@pytest.mark.parametrize(
    "function",
    [
        always,
        on_one_path,
        in_a_loop,
        one_or_the_other,
        or_a_new_one,
        with_its_address_before_an_error,
    ],
)
def test_a_reference_that_an_extension_takes_stays(function):
    def kept(compiled, n):
        with counting() as counts:
            try:  # noqa: SIM105
                compiled(np.ones(3), np.ones(3), n)
            except ValueError:
                pass
        return counts.made - counts.freed

    both = numba.njit(function), nballoc.njit(function)
    plain, optimized = ([kept(compiled, n) for n in (0, 3)] for compiled in both)
    assert optimized == plain
    assert plain[1] == 1 or numba.version_info.short < (0, 68)  # older ones drop some themselves


class Doubling(lowering.Lower):
    """Every array expression is added to itself."""

    def lower_assign(self, ty, inst):
        value = super().lower_assign(ty, inst)
        if isinstance(inst.value, ir.Expr) and inst.value.op == "arrayexpr":
            return self.context.compile_internal(self.builder, _twice, ty(ty), [value])
        return value


def _twice(array):
    array *= 2
    return array


@register_pass(mutates_CFG=True, analysis_only=False)
class DoublingPass(typed_passes.NativeLowering):
    _name, lowering_class = "doubling", Doubling


class DoublingPipeline(compiler.CompilerBase):
    def define_pipelines(self):
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [
            (DoublingPass if step is typed_passes.NativeLowering else step, words)
            for step, words in manager.passes
        ]
        manager.finalize()
        return [manager]


def test_a_pipeline_keeps_its_own_lowering():
    def total(x, i):
        return np.sum(x + 1) + np.ones(3)[i]

    function = nballoc.njit(pipeline_class=DoublingPipeline)(total)
    assert function(np.ones(30), 0) == 2 * 60 + 1
    sites = nballoc.explain(function, np.ones(3), 0).sites
    assert [site.kind.name for site in sites] == ["THREAD_LOCAL", "TEMP"]  # placed, but not fused


@pytest.mark.parametrize(
    "statement",
    ["out[9] = effect(x) + 1", "out[0, ::step] = effect(x) + 1", "out[0] = effect(x) + 1"],
)
@pytest.mark.parametrize("effect", ["random", "write", "read"])
def test_a_ufunc_with_side_effects_runs_where_it_stands(statement, effect):
    out = np.zeros((1, 20))
    body = {
        "random": "return x + np.random.random()",
        "write": "cell()[0] += 1; return x",
        "read": "return x + cell()[0]",
    }[effect]
    source = f"""
@numba.extending.intrinsic
def pointer(_):
    kind = numba.types.CPointer(numba.float64)
    return kind(), lambda c, b, *_: c.get_constant(numba.intp, {out.ctypes.data}).inttoptr(
        c.get_value_type(kind))

cell = plain(lambda: pointer())

@numba.vectorize("f8(f8)")
def effect(x):
    {body}

@jit(boundscheck=True)
def run(out, x, step):
    {statement}

def main(out):
    plain(lambda: np.random.seed(1))()
    out[:] = 0
    try:
        run(out, np.ones(20), 0)
    except (IndexError, ValueError):
        pass
    return *out[0], plain(lambda: np.random.random())()
"""
    assert define(source, nballoc.njit)(out) == define(source, numba.njit)(out)


STACK = """
    import ctypes, numba, numpy as np, nballoc
    from llvmlite import ir

    @numba.extending.intrinsic
    def here(_):
        emit = lambda c, b, *_: b.ptrtoint(b.alloca(ir.IntType(8)), ir.IntType(64))
        return numba.int64(), emit

    def work(n):
        a = np.full(n % 7 + 1, 2.0)
        b = np.full(300, n)
        return int(np.sum(np.sqrt(a) / 2) + b[n % 300] + a[-1]) // 10**9

    def through_a_helper(jit, outer):
        helper = jit(forceinline=True)(work)
        @outer
        def down(n):
            return here() if n == 0 else helper(n) + down(n - 1) + helper(n + 1)
        return down

    def through_a_value(jit):
        inlined, kind = numba.njit(inline="always")(work), numba.int64(numba.int64, numba.int64)
        @numba.extending.intrinsic
        def call(_, address, n):
            def emit(c, b, _, args):
                prototype = ir.FunctionType(args[0].type, [args[0].type] * 2)
                return b.call(b.inttoptr(args[0], prototype.as_pointer()), args)
            return kind, emit
        step = jit(lambda to, n: here() if n == 0 else inlined(n) + call(to, n - 1) + inlined(n))
        callback = numba.cfunc(kind)(lambda to, n: step(to, n))
        return lambda n: step(callback.address, n)

    a, b = numba.njit, nballoc.njit
    for down in (*map(through_a_helper, (a, b, b), (a, a, b)), *map(through_a_value, (a, b))):
        print((down(0) - down(200)) // 200)
"""


def test_a_recursion_takes_about_as_much_of_the_stack_for_each_level():
    plain, helper, both, plain_value, value = map(int, run_script(STACK).split())
    stated = 128 + 128 * 4  # for a level that makes four arrays
    assert max(helper, both) <= plain + stated
    assert value <= plain_value + stated


def test_a_function_that_calls_back_still_reuses_small_blocks():
    callback = numba.cfunc("f8(f8)")(lambda x: x + 1)

    def total(callback, rows):
        result = 0.0
        for row in rows:
            result += callback((row * 2)[-1])
        return result

    function, rows = nballoc.njit(total), np.ones((50, 20))
    assert function(callback.ctypes, rows) == 150
    with counting() as counts:
        function(callback.ctypes, rows)
    assert counts.made == counts.freed == 2  # the argument's, and one for all the rows


POWERS = """
@jit
def power(base, exponent):
    return np.abs(base) ** exponent

@jit
def main(x):
    out, known = np.empty((12, len(x))), np.array([0.5, 2.0, -1.0, 8.0, 10.0, 0.25])
    out[0], out[1], out[2] = power(x, 0.5), power(x, 2.0), power(x, -1.0)
    for i in range(len(x)):
        for k in range(3):
            out[3 + k, i], out[6 + k, i] = x[i] ** known[k], known[3 + k] ** x[i]
            out[9 + k, i] = (x[i : i + 1] + 1.0)[0] ** (0.5 * k)
    return out
"""


def test_the_bound_on_a_power():
    x = np.random.default_rng(0).random(50_000) * 100
    plain, optimized = (define(POWERS, jit)(x) for jit in (numba.njit, nballoc.njit))
    units = np.abs(plain - optimized) / np.spacing(np.maximum(plain, optimized))
    assert units[:6].max() <= 1
    assert np.all(units[6:9] <= 2 + 2 * np.abs(np.log2(plain[6:9])))
    assert units[9:].max() == 0


def test_the_bound_on_a_function_of_a_constant():
    calls = ", ".join(f"wave(x, np.float32({at / 7}))[0]" for at in range(12))
    source = f"""
@jit
def wave(x, phase):
    return x * np.sin(phase)

@jit
def main(x):
    return {calls}
"""
    plain, optimized = (define(source, jit)(np.ones(1, "f")) for jit in (numba.njit, nballoc.njit))
    np.testing.assert_array_max_ulp(np.float32(plain), np.float32(optimized), maxulp=1)


@pytest.mark.parametrize("kind", ["int8", "uint16", "int32", "int64", "uint64"])
def test_a_float_that_is_out_of_range_spoils_only_its_own_item(kind):
    source = f"""
@jit
def main(x, out):
    known = np.array([np.nan, 1e300, 7.5, -np.inf]).astype(np.{kind})
    for i in range(4):
        out[0, i] = known[i]
        out[1, i] = 5 if known[i] > 3 else 6
    out[2] = (x * 2).astype(np.{kind})[:4]
    return 1
"""
    out = np.zeros((3, 4), kind)
    assert define(source, nballoc.njit)(np.array([np.nan, 1e300, 3.5, -np.inf] * 9), out) == 1
    assert out[:, 2].tolist() == [7, 5, 7]
    assert out[1].tolist() == np.where(out[0] > 3, 5, 6).tolist()


def test_random_generators_and_allocators_are_in_sight():
    @nballoc.njit(no_heap=True)
    def walk(random, arena):
        mark = arena.mark()
        steps, total = arena.zeros(3), np.zeros(100)
        for i in range(100):
            total[i] = random.random() + steps[i % 3]
        arena.release(mark)
        return total[::3].sum()

    expected = np.random.default_rng(0).random(100)[::3].sum()
    assert walk(np.random.default_rng(0), nballoc.Arena()) == pytest.approx(expected)


def test_the_first_broadcast_of_a_process_has_numbas_message():
    code = """
        import numba, numpy as np, nballoc
        for _ in range(2):
            try:
                {}.njit(lambda a, b: a + b)(np.ones(2), np.ones(3))
            except ValueError as error:
                print(error)
    """
    assert nballoc.njit(lambda: 1)()  # so that the self-test's verdict is kept by now
    assert run_script(code.format("nballoc")) == run_script(code.format("numba"))
