"""Ctrl-C and the garbage collector, at every point where they can break into a Python call."""

import contextlib
import gc
import itertools
import random
import signal
import sys
from functools import partial

import numpy as np
import pytest

import nballoc
from nballoc.allocators import lingering, records
from nballoc.allocators.failures import by_serial
from nballoc.devices import host
from nballoc.system import mapping

from ..support import IS_LINUX, MIB, ROOT, in_thread, isolated, meanwhile
from . import workout

pytestmark = pytest.mark.slow

PACKAGE = str(ROOT / "nballoc")


def interrupt_at(point, call):
    """Raise where Python looks for a signal: as a function starts, and after a call into C.

    Returns whether the call has that many such points.
    """
    points = itertools.count()

    def profile(frame, event, _):
        is_ours = frame.f_code.co_filename.startswith(PACKAGE)
        if is_ours and event in ("call", "c_return") and next(points) == point:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        sys.setprofile(profile)
        try:
            call()
        finally:
            sys.setprofile(None)
    return next(points) > point


def assert_sound(pool, arena):
    """Only a piece that never reached its caller may be left, and `clear` frees that."""
    gc.collect()
    pool.clear()
    assert pool.stats().used_bytes == 0
    assert not pool.owns(np.empty(10))
    assert not pool._heap["recording"]
    assert not arena._scopes
    pool.check()
    arena.check()


def steps(pool, arena):
    on_pool = ("use_pieces", "use_arrays", "inspect", "use_the_hooks", "record")
    return [
        *(partial(getattr(workout, name), pool) for name in on_pool),
        partial(workout.use_an_arena, arena),
        partial(workout.compiled, pool, arena),
        workout.outlive_allocators,
    ]


def speed_up_collections():
    gc.collect()
    gc.freeze()


def allow_lost_interrupts():
    """Python prints and drops a `KeyboardInterrupt` that arrives in a finalizer."""

    def hook(unraisable):
        if not isinstance(unraisable.exc_value, KeyboardInterrupt):
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = hook


def ranges_of(storage):
    return 1 + len(storage._record._ranges)


def assert_all_still_works(listener):
    in_thread(workout.everything)  # so no lock is left taken
    listener.seen.clear()
    gc.collect()
    assert lingering._pools == lingering._others == {}
    assert len(lingering._all) == len(by_serial)
    assert len(mapping._reserved) == len(host._retired) + sum(map(ranges_of, lingering._all))
    nballoc.Pool().trim()
    assert listener.seen


def interrupt_everywhere(stride, seed):
    allow_lost_interrupts()
    pool, arena = nballoc.Pool(), nballoc.Arena()
    nballoc.register_listener(listener := workout.Listener())
    workout.everything()
    speed_up_collections()
    for step in steps(pool, arena):
        point = seed % stride
        while interrupt_at(point, step):
            assert_sound(pool, arena)
            step()
            point += stride
    assert_all_still_works(listener)


def test_ctrl_c_at_every_point(effort, seed):
    isolated(interrupt_everywhere, effort(5, 1), seed)


def holdings():
    gc.collect()
    return mapping._total[0], len(lingering._all), len(records._spare)


def interrupt_lives(stride, seed):
    """A device must also be free for the next allocator."""
    allow_lost_interrupts()
    devices = [nballoc.HostDevice(), nballoc.ExternalDevice(bytearray(MIB))]
    devices += [nballoc.SharedDevice()] if IS_LINUX else []
    makers = [partial(nballoc.Allocator, device=each) for each in devices]

    def live(make):
        with make(limit=16 * MIB) as allocator:
            allocator.zeros(1000)
        assert not make(limit=16 * MIB).zeros(1000).any()

    speed_up_collections()
    for make in (nballoc.Pool, nballoc.Arena, *makers):
        live(make), holdings(), live(make)
        point, before = seed % stride, holdings()
        while interrupt_at(point, partial(live, make)):
            assert holdings() == before, (make, point)
            point += stride
        assert point > 200


def test_ctrl_c_loses_no_addresses(effort, seed):
    isolated(interrupt_lives, effort(2, 1), seed)


def interrupt_by_timer(count, seed):
    """Real signals. The first ones arrive while the kernels are being loaded."""
    allow_lost_interrupts()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: is_due and signal.raise_signal(signal.SIGINT))
    delays, is_due = random.Random(seed), False

    def interrupt_within(seconds, call):
        nonlocal is_due
        with contextlib.suppress(KeyboardInterrupt):
            try:
                signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-6, seconds))
                is_due = True
                call()
            finally:
                is_due = False
        signal.setitimer(signal.ITIMER_REAL, 0)

    for _ in range(60):
        interrupt_within(0.1, workout.outlive_allocators)
    pool, arena = nballoc.Pool(), nballoc.Arena()
    nballoc.register_listener(listener := workout.Listener())
    workout.everything()
    speed_up_collections()
    for step in itertools.islice(itertools.cycle(steps(pool, arena)), count):
        interrupt_within(0.0005, step)
        assert_sound(pool, arena)
    assert_all_still_works(listener)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="this system has no timer signal")
def test_ctrl_c_by_timer(effort, seed):
    isolated(interrupt_by_timer, effort(700, 100_000), seed)


def collect_everywhere(rounds):
    nballoc.register_listener(listener := workout.Listener())
    gc.set_threshold(1)
    workout.everything()
    speed_up_collections()
    gc.set_threshold(1, 1, 1)
    with meanwhile(workout.outlive_allocators):
        for _ in range(rounds):
            workout.everything()
    assert_all_still_works(listener)


def test_a_collection_at_every_new_object(effort):
    isolated(collect_everywhere, effort(10, 1000))
