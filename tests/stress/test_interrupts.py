"""Ctrl-C and the garbage collector, at every point where they can break into a Python call."""

import contextlib
import gc
import itertools
import sys

import numpy as np

import nballoc

from ..support import ROOT, in_thread, isolated
from . import workout

PACKAGE = str(ROOT / "nballoc")


class Listener(nballoc.ActivityListener):
    def __init__(self):
        self.seen = []

    def listen(self, activity):
        self.seen.append(activity)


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
    assert not pool._heap["log"]
    assert not arena._scopes
    pool.check()
    arena.check()


def steps(pool, arena):
    on_pool = ("use_pieces", "use_arrays", "inspect", "use_the_hooks", "record")
    return {name: lambda name=name: getattr(workout, name)(pool) for name in on_pool} | {
        "arena": lambda: workout.use_an_arena(arena),
        "lifecycle": workout.outlive_allocators,
    }


def interrupt_everywhere(stride, seed):
    sys.unraisablehook = lambda unraisable: (
        isinstance(  # in a finalizer, Python drops it
            unraisable.exc_value, KeyboardInterrupt
        )
        or sys.__unraisablehook__(unraisable)
    )
    pool, arena = nballoc.Pool(), nballoc.Arena()
    nballoc.register_listener(listener := Listener())
    workout.everything()
    gc.freeze()
    for name, step in steps(pool, arena).items():
        for point in itertools.count(seed % stride, stride):
            if not interrupt_at(point, step):
                break
            try:
                assert_sound(pool, arena)
                step()
            except AssertionError as error:
                import traceback

                print(name, point, traceback.format_exc().splitlines()[-3], file=sys.stderr)
                pool, arena = nballoc.Pool(), nballoc.Arena()
                break
    in_thread(workout.everything)
    listener.seen.clear()
    pool.trim()
    assert listener.seen


def test_ctrl_c_at_every_point(effort, seed):
    isolated(interrupt_everywhere, 1, seed)
