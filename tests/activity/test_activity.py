import dataclasses
import gc
import itertools
import json
import logging

import numba
import numpy as np
import pytest
from numba import njit, prange

import nballoc
from nballoc import (
    AllocationError,
    Allocator,
    AllocatorActivity,
    Buffer,
    BufferKind,
    JitCompilationActivity,
    Pool,
)
from tests.support import MIB, python


class Notes(nballoc.ActivityListener):
    def __init__(self, reaction=lambda activity: None):
        self.seen, self.reaction = [], reaction

    def listen(self, activity):
        self.seen.append(activity)
        self.reaction(activity)

    def events(self, name):
        ours = (
            a for a in self.seen if isinstance(a, AllocatorActivity) and a.allocator_name == name
        )
        return [(activity.event, activity.nbytes) for activity in ours]


@pytest.fixture
def listen():
    listeners = []

    def register(listener):
        listeners.append(listener)
        nballoc.register_listener(listener)
        return listener

    yield register
    for listener in listeners:
        nballoc.unregister_listener(listener)


def test_python_calls_report_at_once(listen):
    allocator, notes = Allocator(step=MIB, limit=MIB, name="a"), listen(Notes())
    first = allocator.alloc(MIB // 2)
    assert notes.events("a") == [("grow", MIB)]
    allocator.alloc(4096)
    allocator.free(first)
    allocator.compact()
    allocator.trim()
    with pytest.raises(AllocationError):
        allocator.empty(MIB)
    assert notes.events("a")[1:] == [("compact", 4096), ("trim", MIB // 2), ("failure", 8 * MIB)]


@njit(parallel=True)
def grow_and_fail(pool, count):
    pool.alloc(1)
    for _ in prange(count):
        pool.try_alloc(2**40)


def test_compiled_code_reports_with_the_next_call(listen):
    pool, notes = Pool(name="p"), listen(Notes())
    grow_and_fail(pool, 100)
    assert notes.events("p") == []
    pool.stats()
    assert notes.events("p") == [("grow", 2 * MIB)] + [("failure", 2**40)] * 100


def test_a_full_queue_and_a_dead_pool_lose_no_bytes(listen):
    notes = listen(Notes())
    grow_and_fail(Pool(name="gone"), 50_000)
    gc.collect()
    nballoc.unregister_listener(notes)
    assert sum(nbytes for _, nbytes in notes.events("gone")) == 2 * MIB + 50_000 * 2**40


def test_nothing_is_queued_without_a_listener(listen):
    pool = Pool(name="quiet")
    grow_and_fail(pool, 3)
    notes = listen(Notes())
    pool.stats()
    assert notes.events("quiet") == []


def test_real_compilations_are_reported(listen):
    notes = listen(Notes())

    @njit
    def twice(x):
        return 2 * x

    twice(1), twice(2), twice(1.5)
    with pytest.raises(numba.TypingError):
        twice(None)
    first, second = (
        a for a in notes.seen if isinstance(a, JitCompilationActivity) and a.name == "twice"
    )
    assert (first.signature, second.signature, second.compile_count) == ("(int64)", "(float64)", 2)
    assert second.cumulative_compile_time_us == first.compile_time_us + second.compile_time_us > 0


def test_ufuncs_and_c_callbacks_are_reported(listen):
    notes = listen(Notes())

    @numba.vectorize(["int64(int64)", "float64(float64)"])
    def negate(x):
        return -x

    @numba.guvectorize(["void(int64, int64[:])"], "()->()")
    def fill(x, out):
        out[0] = x

    @numba.cfunc("int64(int64, int64)")
    def add(x, y):
        return x + y

    with pytest.raises(numba.TypingError):
        numba.cfunc("int64(int64)")(lambda x: x.nothing)
    ours = [a for a in notes.seen if a.name in ("negate", "fill", "add", "<lambda>")]
    assert [(a.name, a.compile_count) for a in ours] == [
        ("negate", 1),
        ("negate", 2),
        ("fill", 1),
        ("add", 1),
    ]
    assert (ours[1].signature, ours[3].signature) == ("(float64)", "(int64, int64)")


def test_a_replay_reports_at_once(listen):
    allocator, notes = Allocator(step=MIB, limit=MIB, name="a"), listen(Notes())
    nballoc.replay(nballoc.Lifetimes([0], 1, 8), allocator)
    assert notes.events("a") == [("grow", MIB)]
    with pytest.raises(AllocationError):
        nballoc.replay(nballoc.Lifetimes([0], 1, 2 * MIB), allocator)
    assert notes.events("a")[1:] == [("failure", 2 * MIB)]


def test_a_trace_survives_activities_that_json_cannot_hold(tmp_path):
    News = dataclasses.make_dataclass("News", ["value"])
    listener = nballoc.ChromeTraceListener(tmp_path / "trace.json")
    for activity in News(1), News({(1, 2): 3}), News(float("nan")), "text":
        listener.listen(activity)
    listener.flush()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [each["args"] for each in events] == [
        {"value": 1},
        {"activity": "News(value={(1, 2): 3})"},
        {"activity": "News(value=nan)"},
        {"activity": "'text'"},
    ]


def events_of(trace, path):
    trace.flush()
    return json.loads(path.read_text())["traceEvents"]


@pytest.mark.slow
def test_the_spans_of_a_trace_nest_as_the_compilations_did(listen, tmp_path):
    @njit
    def inner(x):
        return np.cumsum(x)

    @njit
    def outer(x):
        return inner(x) + later(x)

    later = njit(lambda x: x.sum())
    trace = listen(nballoc.ChromeTraceListener(tmp_path / "trace.json"))
    outer(np.ones(3))
    events = [each for each in events_of(trace, tmp_path / "trace.json") if each["ph"] == "X"]
    spans = [(each["ts"], each["ts"] + each["dur"]) for each in events]
    assert not [(a, b) for a, b in itertools.permutations(spans, 2) if a[0] < b[0] < a[1] < b[1]]
    named = {each["name"]: span for each, span in zip(events, spans, strict=True)}
    times = [named["outer"][0], *named["inner"], *named["<lambda>"], named["outer"][1]]
    assert times == sorted(times)


def test_a_compilation_that_the_program_reports_is_no_complete_event(tmp_path):
    trace = nballoc.ChromeTraceListener(tmp_path / "trace.json")
    trace.listen(JitCompilationActivity("f", "()", 1, 500, 500))
    begin, end = events_of(trace, tmp_path / "trace.json")
    assert (begin["ph"], end["ph"], end["ts"] - begin["ts"]) == ("b", "e", 500)


@pytest.mark.slow
def test_clustering_is_reported(listen):
    notes = listen(Notes())
    nballoc.assign_buffers(
        [
            Buffer("x", 9, 0, 2, kind=BufferKind.PARAMETER),
            Buffer("a", 8, 0, 1),
            Buffer("b", 8, 1, 2),
        ]
    )
    assert notes.seen[-1] == nballoc.AutoClusteringActivity((("a", "b"),), 2, 1)


def fail(activity):
    if not isinstance(activity, JitCompilationActivity):
        raise KeyError(activity)


def test_errors_of_listeners(listen):
    first, last = listen(Notes(fail)), listen(Notes())
    with pytest.raises(KeyError, match="news"):
        nballoc.broadcast("news")
    assert first.seen == last.seen == ["news"]
    with pytest.warns(RuntimeWarning, match="a listener failed"):
        assert Pool().alloc(1)
    with pytest.raises(TypeError, match="instance"):
        nballoc.register_listener(Notes)


def test_a_listener_may_allocate_compile_and_register(listen):
    pool, late, square = Pool(limit=MIB, name="p"), Notes(), njit(lambda x: x * x)
    listen(Notes(lambda _: (pool.try_alloc(7 * MIB), square(2), listen(late))))
    with pytest.raises(AllocationError) as caught:
        pool.alloc(2 * MIB)
    assert caught.value.requested == 2 * MIB
    pool.stats()
    assert ("failure", 7 * MIB) in late.events("p")


def test_the_logging_listener(listen, caplog):
    listen(nballoc.LoggingListener())
    with caplog.at_level(logging.INFO, "nballoc"):
        Pool(limit=MIB, name="p").try_alloc(2 * MIB)
    assert caplog.record_tuples[-1] == ("nballoc", logging.WARNING, "p: failure, 2 MiB")


@pytest.mark.slow
def test_every_listener_is_flushed_once_at_exit(tmp_path):
    code = """
import numba, nballoc
class Broken(nballoc.ActivityListener):
    def listen(self, activity): pass
    def flush(self):
        print("flushed")
        raise OSError("disk")
broken = Broken()
for listener in (broken, broken, nballoc.ChromeTraceListener("trace.json")):
    nballoc.register_listener(listener)
@numba.njit
def work(pool): pool.alloc(1)
work(pool := nballoc.Pool(name="p"))
"""
    result = python("-c", code, cwd=tmp_path)
    assert (result.returncode, result.stdout, "disk" in result.stderr) == (0, "flushed\n", True)
    events = {
        e["name"]: e for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    }
    assert (events["work"]["ph"], events["p grow"]["args"]["nbytes"]) == ("X", 2 * MIB)
