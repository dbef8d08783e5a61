"""A mistake in compiled code is named, with what to write instead, in the error's first lines."""

import re

import numpy as np
import pytest
from numba import TypingError, njit, parallel_chunksize, prange
from numba.core.errors import CompilerError, UnsupportedBytecodeError

import nballoc
from nballoc import Pool


def cause(error):
    lines = [line for line in str(error).splitlines() if line.strip()]
    return " ".join([line for line in lines if "Failed in nopython mode" not in line][:3])


def refusal(function, *arguments, kind=TypingError, **options):
    with pytest.raises(kind) as caught:
        njit(**options)(function)(*arguments)
    return cause(caught.value)


@pytest.mark.parametrize(
    ("code", "fault", "remedy"),
    [
        ("pool.empty(n / 2)", "empty: shape must be an integer", "`//`"),
        ("arena.zeros((n, 1.0))", "zeros: shape must be an integer", "`//`"),
        ("pool.empty(n > 0)", "not bool", "`int(...)`"),
        ("pool.empty([n, n])", "not a list", "`(rows, columns)`"),
        ("pool.empty(n, 3)", "dtype must be", "a shape is one argument"),
        ("pool.empty(n, 'flaot')", "not 'flaot'", "`np.float32`"),
        ("pool.empty(n, '>f8')", "not '>f8'", "`np.float32`"),
        ("pool.empty(n, 'f2')", "not 'f2'", "`np.float32`"),
        ("pool.empty(n, 'O')", "not 'O'", "`np.float32`"),
        ("pool.empty(n, text)", "not a string that may vary", "pass a dtype object"),
        ("pool.empty(n, '2f8')", "no shape of its own", "the array's shape"),
        ("pool.empty(n, order=text)", "not a string that may vary", "`order='F'`"),
        ("pool.empty(n, order='K')", "not 'K'", "`order='F'`"),
        ("pool.empty(n, order=array)", "order must be", "`order='F'`"),
        ("pool.empty(n, type=np.int8)", "keyword argument 'type'", "`empty(shape, dtype, order)`"),
        ("pool.empty_like(array, shape=n)", "argument 'shape'", "`empty_like(array, dtype)`"),
        ("arena.zeros_like([1.0])", "must be an array, not a list", "`empty(shape, dtype)`"),
        ("pool.alloc(1.5)", "alloc: a size must be an integer", "`//`"),
        ("pool.try_alloc((n, n), np.int8)", "a size must be", "multiply the dimensions"),
        ("pool.alloc('1 MiB')", "not '1 MiB'", "write the number"),
        ("pool.capacity(n)", "missing a required argument", "`capacity(count, dtype)`"),
        ("pool.free(array)", "a piece or its handle, not array", "frees itself"),
        ("pool.free(None)", "a piece or its handle, not none", "what `alloc` gave"),
        ("pool.piece(piece)", "not a piece", "`piece.handle`"),
        ("arena.release()", "missing a required argument", "`release(mark)`"),
        ("arena.release(array)", "a mark must be an integer", "`arena.mark()`"),
        ("piece.view()", "cannot know the dtype", "`view(np.float64)`"),
        ("piece.readonly_view(shape=n)", "cannot know the dtype", "`view(np.float64)`"),
        ("piece.view((2, 4))", "dtype must be", "`view(np.int8, (2, 3))`"),
        ("piece.view(np.int8, [2, 4])", "not a list", "`(rows, columns)`"),
        ("pool.ones(n)", "'ones'", "a[...] = value"),
        ("arena.full(n, 1.0)", "'full'", "a[...] = value"),
        ("pool.copy(array)", "'copy'", "a[...] = b"),
        ("pool.mark()", "'mark'", "only an Arena has marks"),
        ("arena.alloc(n)", "'alloc'", "`arena.empty(count, dtype)`"),
        ("arena.free(array)", "'free'", "`arena.release(mark)`"),
        ("arena.scope()", "'scope'", "`arena.release(mark)`"),
        ("piece.free()", "'free'", "`pool.free(piece)`"),
        ("pool.stats()", "`stats` works in Python only", "outside the compiled function"),
        ("pool.constant(array)", "`constant` works in Python only", "outside"),
        ("pool.compact()", "`compact` works in Python only", "outside"),
        ("arena.close()", "`close` works in Python only", "outside"),
        ("(pool if n else None).trim()", "`trim` works in Python only", "outside"),
        ("arena.emtpy(n)", "'emtpy'", "capacity, empty, empty_like, limit, mark"),
        ("Pool()", "`Pool` works in Python only", "as an argument"),
        ("nballoc.Arena()", "`Arena` works in Python only", "as an argument"),
        ("nballoc.get_allocator()", "`get_allocator` works in Python only", "as an argument"),
        ("piece[0]", "a piece is not an array", "`piece.view(dtype)`"),
        ("piece.shape", "a piece is not an array", "`piece.view(dtype)`"),
        ("n * piece", "a piece is not an array", "`piece.view(dtype)`"),
        ("np.asarray(piece)", "a piece is not an array", "`piece.view(dtype)`"),
        ("[x for x in piece]", "a piece is not an array", "`piece.view(dtype)`"),
        ("[pool if i else arena for i in range(n)]", "cannot hold both", "a name of its own"),
    ],
)
def test_a_mistake_and_its_remedy(pool, arena, code, fault, remedy):
    function = eval(f"lambda pool, arena, piece, array, text, n: {code}")
    message = refusal(function, pool, arena, pool.alloc(8), np.ones(2), "F", 2)
    message = re.sub(r"\x1b\[\d+m", "", message)  # Numba's colours, where colorama is installed
    assert fault in message
    assert remedy in message


def test_advice_is_given_once_from_a_nested_function(pool):
    inner = njit(lambda pool: pool.stats())
    with pytest.raises(TypingError) as caught:
        njit(lambda pool: inner(pool))(pool)
    assert str(caught.value).count("works in Python only") == 1


def with_scope(arena):
    with arena.scope():
        arena.empty(1)


def with_piece(pool):
    with pool.alloc(8) as piece:
        piece.view(np.uint8)


def with_use():
    with nballoc.use():
        np.empty(1)


def test_with_blocks(pool, arena):
    for call in ((with_scope, arena), (with_piece, pool), (with_use,)):
        message = refusal(*call, kind=(CompilerError, UnsupportedBytecodeError))
        assert "Put it around the call of this function" in message


def with_a_file(name):
    with open(name):
        np.empty(1)


def test_other_errors_get_no_advice(pool):
    assert "not an array" not in refusal(lambda piece: piece.view(), pool.alloc(8))
    assert "nballoc: " not in refusal(with_a_file, "x", kind=CompilerError)
    assert "nballoc: " not in refusal(lambda array: array.stats(), np.ones(1))
    assert "nballoc: " not in refusal(lambda: pytest.main())


@pytest.mark.parametrize(
    "code",
    [
        "piece if n else 0",
        "piece == 'a'",
        "pool[piece]",
        "pool + arena",
        "[piece].shape",
        "np.sqrt(piece.readonly_view(np.uint8), 'a')",
    ],
)
def test_no_advice_is_better_than_wrong_advice(pool, arena, code):
    function = eval(f"lambda pool, arena, piece, n: {code}")
    assert "nballoc: " not in refusal(function, pool, arena, pool.alloc(8), 2)


def mistake_in_a_block_that_numba_knows(pool):
    with parallel_chunksize(4):
        np.sqrt("a")


def test_a_with_block_is_not_blamed_for_another_mistake(pool):
    assert "nballoc: " not in refusal(mistake_in_a_block_that_numba_knows, pool)


def set_limit(pool):
    pool.limit = 1


def write_to_readonly_view(piece):
    piece.readonly_view(np.uint8)[0] = 1


def add_to_readonly_view(piece):
    values = piece.readonly_view(np.float64)
    values += 1


def test_what_is_read_only(pool):
    assert "`limit` cannot be changed" in refusal(set_limit, pool, kind=NotImplementedError)
    assert "use `view`" in refusal(write_to_readonly_view, pool.alloc(8))
    assert "use `view`" in refusal(add_to_readonly_view, pool.alloc(8), kind=Exception)


def mark_before_the_loop(arena):
    total, mark = 0.0, arena.mark()
    for _ in prange(8):
        for n in range(3):
            total += arena.zeros(n).size
            arena.release(mark=mark)
    return total


def marks_where_they_belong(arena):
    total, outer = 0.0, arena.mark()
    for _ in prange(8):
        mark = arena.mark()
        for n in prange(3):
            total += arena.empty(n).size
            arena.release(mark)
    for _ in range(2):
        arena.release(outer)
    return total


@pytest.mark.slow
def test_a_mark_from_outside_prange(arena):
    message = refusal(mark_before_the_loop, arena, parallel=True)
    assert "from outside the prange loop" in message
    assert "`mark = arena.mark()` inside" in message
    assert njit(mark_before_the_loop)(arena) == 24
    assert njit(parallel=True)(marks_where_they_belong)(arena) == 24


@njit
def view_of_the_last(pool, count):
    for _ in range(count):
        piece = pool.alloc(8)
    return piece.view(np.uint8)


def test_a_variable_that_was_never_assigned(pool):
    with pytest.raises(ValueError, match="before it was assigned"):
        view_of_the_last(pool, 0)


@pytest.mark.parametrize(
    ("argument", "remedy"), [(Pool, r"write Pool\(\)"), ("1 GiB", "limit="), (2**30, "limit=")]
)
def test_use_of_something_else(argument, remedy):
    with pytest.raises(TypeError, match=remedy):
        nballoc.install(argument)
