"""Lists, instances and growing arrays: their blocks, and that aliases see no change."""

import sys
import textwrap

import numba
import numpy as np
import pytest

import nballoc
from tests.optimizer.differential.classes import Body, Cell, Vector
from tests.optimizer.differential.comparison import Pair
from tests.optimizer.support import allocations, counting, fates

pytestmark = pytest.mark.slow
HAS_HIDDEN_TRY = sys.version_info >= (3, 12)  # around each comprehension, so its list is made


@numba.njit
def divisors(number):
    found = []
    for candidate in range(1, number + 1):
        if number % candidate == 0:
            found.append(candidate)
    return found


def lists(limit):
    total = 0
    for number in range(2, limit):
        own = divisors(number)
        odd = [each for each in own[:-1] if each % 2]
        total += odd[-1] + own[len(own) // 2]
    return total


def long_lists(rounds, length):
    total = 0
    for step in range(rounds):
        items = [each + step for each in range(length) if each % 3]
        total += items[step]
    return total


def frontiers(start):
    current = [start]
    for _ in range(6):
        following = []
        for each in current:
            following.append(each // 2)
            if each % 3 == 0:
                following.append(each + 1)
        current = following
    return len(current) + current[0]


def summaries(values):
    large = [each * each for each in values if each > 0.5]
    return sum(large) / len(large), min(large), max([each for each in values])  # noqa: C416


def vectors(steps):
    position, speed = Vector(1.0, 0.0), Vector(0.0, 1.0)
    for _ in range(steps):
        speed = speed + position.scaled(-0.01)
        position = position + speed.scaled(0.01)
    return position.x


def cells(steps):
    best = Cell(0.0, 1)
    for step in range(steps):
        other = Cell(np.sin(step), step)
        best = other if other.weight > best.weight else best
    return best.items


def local_body(start, steps):
    body = Body(start.copy(), 0)
    for _ in range(steps):
        body.step(0.01)
    return body.x.sum()


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lists, (300,)),
        (frontiers, (729,)),
        pytest.param(
            summaries,
            (np.random.default_rng(0).random(10_000),),
            marks=pytest.mark.xfail(HAS_HIDDEN_TRY, reason="a stated limit of the optimizer"),
        ),
        (vectors, (100,)),
        (cells, (100,)),
        (local_body, (np.ones(3), 100)),
    ],
)
def test_what_stays_inside_takes_no_block(function, arguments):
    assert allocations(function, *arguments) == 0


def test_a_list_that_outgrows_the_frame_reuses_its_block():
    optimized = nballoc.njit(long_lists)
    assert allocations(optimized, 50, 20_000) == allocations(optimized, 1, 20_000) > 0


def test_a_carried_instance_that_is_returned_takes_few_blocks():
    @nballoc.njit
    def last(steps):
        position = Vector(1.0, 0.0)
        for _ in range(steps):
            position = position.scaled(0.5) + Vector(1.0, 1.0)
        return position

    assert (last(100).x, last(100).y) == (2, 2)
    with counting() as counts:
        last(100)
    assert counts.made == counts.freed <= 3


@nballoc.njit
def simulate(body, steps):
    for step in range(steps):
        body.step(0.01)
        body.note(step * 1.0)


def test_the_fields_of_a_given_instance_keep_their_blocks():
    ours, theirs = Body(np.ones(1_000), 0), Body(np.ones(1_000), 0)
    numba.njit(simulate.py_func)(theirs, 4_001)  # which compiles the methods plainly
    simulate(ours, 1)
    addresses = ours.x.ctypes.data, ours.v.ctypes.data
    with counting() as counts:
        simulate(ours, 4_000)
    assert (ours.x.ctypes.data, ours.v.ctypes.data) == addresses
    np.testing.assert_array_equal(ours.x, theirs.x)
    assert counts.made < 50


@pytest.mark.parametrize("is_pooled", [False, True])
def test_whoever_holds_an_old_array_sees_its_old_values(is_pooled):
    given = np.ones(50)
    with nballoc.use(nballoc.Pool()) if is_pooled else np.errstate():
        simulate(body := Body(given, 0), 3)
        held = [body.x, body.v[::2], body.path]
        copies = [each.copy() for each in held]
        simulate(body, 3)
        body.path[:] = -1
    np.testing.assert_equal(held, copies)
    assert (given == 1).all()


def test_a_view_of_a_piece_is_not_overwritten_after_its_allocator_has_gone():
    buffer = np.ones(64)
    with nballoc.Allocator(device=nballoc.ExternalDevice(buffer)) as allocator:
        body = numba.njit(lambda piece: Body(piece.view(np.float64), 0))(allocator.memory())
    simulate(body, 3)
    assert (buffer == 1).all()


def test_instances_that_follow_a_given_one_take_no_block():
    @nballoc.njit
    def follow(body, steps):
        for _ in range(steps):
            body = Body(body.x, body.steps + 1)
        return body.steps

    given = Body(np.ones(3), 0)
    assert follow(given, 50) == 50
    with nballoc.profile() as profile:
        follow(given, 50)
    assert profile.objects == 0


def test_reading_a_field_takes_no_count():
    @nballoc.njit
    def inverses(body):
        total = 0.0
        for i in range(len(body.x)):
            total += body.v[i] / body.x[i]
        return total

    assert inverses(Body(np.full(4, 2.0), 0)) == 2
    function = inverses.inspect_llvm(inverses.signatures[0]).split("\ndefine")[1]
    assert "NRT_incref" not in function


def rebinding(x, steps):
    snapshots = [x]
    for step in range(steps):
        x = x * 0.5 + step
        if step % 100 == 0:
            snapshots.append(x)
    return snapshots[-1].sum() + snapshots[1].sum() + x.sum()


def test_a_variable_that_sometimes_gets_out_keeps_its_block_between_those_times():
    assert allocations(rebinding, np.ones(500), 1_000) < 20


def appended(count):
    items = np.zeros(0)
    for i in range(count):
        items = np.append(items, i)
    return items


def stacked(count):
    rows = np.zeros((0, 2), np.int32)
    for i in range(count):
        rows = np.vstack((rows, np.full((1, 2), i, np.int32)))
    return rows


def joined(count):
    items = np.zeros(1)
    for _ in range(count):
        items = np.concatenate((items, items[-1:] + 1))
    return items


@pytest.mark.parametrize("function", [appended, stacked, joined])
def test_appending_takes_few_blocks_and_leaves_little_room(function):
    optimized = nballoc.njit(function)
    assert allocations(optimized, 5_000) < 50
    with nballoc.use(pool := nballoc.Pool()), counting() as counts:
        result = optimized(100_000)
    assert counts.made < 80
    assert result.nbytes <= pool.stats().used_bytes <= 1.15 * result.nbytes


def test_lists_and_instances_in_a_parallel_loop():
    def squares(count):
        out = np.zeros(count)
        for i in numba.prange(count):
            items = [1.0]
            for k in range(i):
                items.append(Vector(k, i).scaled(2.0).x)
            out[i] = items[-1] + len(items)
        return out

    options = {"parallel": True}
    assert allocations(squares, 100, **options) < 10


def test_explain_has_lists_and_instances():
    def mixed(values):
        count = len([each for each in values if each > 0])
        grown = [each for each in values if each > 1]
        point = Vector(grown[0], count)
        return [point.x]

    assert list(fates(mixed, np.ones(3)).values()) == [
        ["TEMP" if HAS_HIDDEN_TRY else "THREAD_LOCAL"],
        ["TEMP"],
        ["THREAD_LOCAL"],
        ["LIVE_OUT"],
    ]


def test_the_profile_sees_what_is_left():
    optimized, plain = nballoc.njit(vectors), numba.njit(vectors)
    body = Body(np.ones(3), 0)
    for _ in range(2):
        with nballoc.profile() as before:
            plain(10)
        with nballoc.profile() as after:
            optimized(10)
            simulate(body, 10)
    assert (before.objects, after.objects) == (42, 0)
    assert after.count <= 2


@pytest.mark.slow
def test_loops_over_tuples_that_fill_a_list_keep_their_meaning_and_print_nothing(capfd):
    """LLVM is told to unroll these, and would warn of one that it cannot."""
    source = """
    @jit
    def each(n):
        found = [0]
        for step in (1, 2, 3):
            found.append(step * n)
            yield found[-1]

    @jit
    def main(n):
        found, steps = [0], iter((4, 5, 6))
        for _ in range(n % 3):
            next(steps)
        for step in steps:
            found.append(step)
        for step in each(n):
            found.append(step)
        return found, stopping(n)

    @jit
    def stopping(n):
        found = [n]
        for a, b in [(0, 1), (1, 0), (0, -1), (-1, 0)]:
            if a + n == 2:
                continue
            if b * n == 3:
                break
            if a * n == 4:
                return found[1:]
            found.append(10 // (n + b))
        for step in (1, 2):
            try:
                found.append(10 // (n - step))
            except Exception:
                found.append(-1)
        return found
    """
    pair = Pair(textwrap.dedent(source))
    for n in range(-4, 5):
        pair.check(lambda n=n: (n,))
    assert capfd.readouterr().err == ""


def test_an_array_is_not_taken_for_an_instance_whose_drop_llvm_joins_with_its_own():
    """One path through the `try` ends by dropping `view`, and another by dropping `body`."""
    source = """
    @jit
    def main(a, bad):
        clock = np.zeros(1, np.int64)
        body = Body(a.copy(), 0)
        unused = Body(a * clock[0], 0)
        total = body.check(strikes(clock, bad))
        try:
            view = body.v[1:]
            body.step(0.25)
            total += view.sum()
        except Exception:
            total += 100
        return total
    """
    Pair(textwrap.dedent(source)).check(lambda: (np.ones(3), -1), may_leak=False)
