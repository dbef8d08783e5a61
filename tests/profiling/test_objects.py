"""Each list, set, dict, string and instance that reaches the heap counts once, at its line."""

import json

import numba
import numpy as np
import pytest
from numba.experimental import jitclass, structref
from numba.typed import List

import nballoc
from nballoc.compiler.runtime import object_trampoline
from nballoc.optimizer.analysis.findings import Finding
from nballoc.optimizer.reasons import Reason
from nballoc.profiling import guard, verdicts, watching
from tests.profiling.test_counting import by_source
from tests.profiling.test_reports import Page, flat, profile_of
from tests.support import in_threads, python

pytestmark = pytest.mark.slow


@jitclass([("x", numba.float64)])
class Point:
    def __init__(self, x):
        self.x = x

    def moved(self):
        return Point(self.x + 1)


@structref.register
class SampleType(numba.types.StructRef):
    pass


class Sample(structref.StructRefProxy):
    pass


structref.define_proxy(Sample, SampleType, ["value"])


@numba.njit(nogil=True)
def odd(n):
    return [i for i in range(n) if i % 2]


ODD = "return [i for i in range(n) if i % 2]"


def one_of_each(n):
    plain = {0}
    typed = List.empty_list(numba.int64)
    table = {0: 0}
    for i in range(n):
        plain.add(i)
        typed.append(i)
        table[i] = i
    text = "a" * n
    point = Point(1.0)
    sample = Sample(n)
    return odd(n), plain, typed, table, text, point, point.moved(), sample


@pytest.mark.parametrize("jit", [numba.njit, nballoc.njit], ids=["numba", "nballoc"])
def test_each_kind_counts_once_however_it_grows(jit):
    function = jit(one_of_each)
    expected = function(1000)[:5]
    with nballoc.profile() as profile:
        result = function(1000)
    assert result[:5] == expected
    assert by_source(profile, "objects", "compiled") == dict.fromkeys(
        [
            "plain = {0}",
            "typed = List.empty_list(numba.int64)",
            "table = {0: 0}",
            'text = "a" * n',
            "point = Point(1.0)",
            "sample = Sample(n)",
            "return Point(self.x + 1)",
            ODD,
        ],
        (1, True),
    )
    assert (profile.objects, profile.count, profile.nbytes, profile.peak_bytes) == (8, 0, 0, 0)


def test_what_the_optimizer_keeps_off_the_heap_is_not_counted():
    def middle(x):
        items = [x, x + 1, x + 2]
        return items[x % 3]

    plain, optimized = (profile_of(jit(middle), 1) for jit in (numba.njit, nballoc.njit))
    assert (plain.objects, optimized.lines) == (1, ())
    assert "items = [x, x + 1, x + 2] nballoc.njit would remove it." in flat(plain)


@pytest.mark.filterwarnings("ignore::numba.NumbaPendingDeprecationWarning")
def test_what_python_asks_for_is_counted_at_its_line():
    length, pair = numba.njit(lambda items: len(items)), [1, 2]
    with nballoc.profile() as profile:
        point = Point(1.0)
        point.moved()
        Sample(1)
        length(pair)
        length("a string is not copied")
    assert by_source(profile, "objects") == dict.fromkeys(
        ["point = Point(1.0)", "return Point(self.x + 1)", "Sample(1)", "length(pair)"], (1,)
    )
    assert "length(pair) This line makes them from Python, passes a list" in flat(profile)


def test_threads_prange_and_nested_profiles(pool):
    @numba.njit(parallel=True)
    def in_parallel(n):
        result = 0
        for i in numba.prange(n):
            own = [i, i + 1]
            result += len(own) + len(odd(i))
        return result

    expected = in_parallel(100)
    with nballoc.use(pool), nballoc.profile() as outer:
        in_threads(lambda _: [odd(9) for _ in range(500)], 4)
        with nballoc.profile() as inner:
            assert in_parallel(100) == expected
    odd(1)
    own = "own = [i, i + 1]"
    assert by_source(inner, "objects").items() >= {(own, (100,)), (ODD, (100,))}
    assert (inner.objects, outer.objects, by_source(outer, "objects")[ODD]) == (200, 2200, (2100,))
    assert object_trampoline._WATCHER[0] == 0


EARLY = """
import numba, numpy as np
from numba.typed import List

@numba.njit(cache=True)
def make(n):
    items = [i for i in range(n) if i % 2]
    return len(items) + len({n})

@numba.cfunc("i8(i8)", cache=True)
def unsplit(n):
    return len([n]) + len(List.empty_list(numba.int64)) + len("a" * n) + len(np.ones(n))

make(1)
import nballoc, sys

assert "nballoc.compiler.runtime.object_trampoline" in sys.modules  # before more is compiled
with nballoc.profile() as profile:
    make(1000)
    unsplit.ctypes(1000)
found = sorted((each.line, each.count, each.objects) for each in profile.lines)
print(len(make.stats.cache_hits), found, profile._unwatched)
"""


def test_code_from_before_the_import_and_from_the_cache(tmp_path):
    (tmp_path / "user.py").write_text(EARLY)
    for hits in (0, 1):
        result = python("-W", "error", "user.py", cwd=tmp_path)
        expected = f"{hits} [(0, 1, 3), (7, 0, 1), (8, 0, 1)] ()\n"
        assert (result.stdout, result.stderr) == (expected, "")


def test_the_reports(tmp_path):
    with nballoc.profile() as profile:
        odd(3), odd(3)
        np.empty(1)
    assert [(each.count, each.objects) for each in profile.lines] == [(1, 0), (0, 2)]
    assert repr(profile).endswith("0 B still alive; 2 objects>")
    assert "Makes objects most often: 2 objects " in flat(profile)
    assert f"{ODD} nballoc.njit would keep it" in flat(profile)
    assert f"Makes objects most often2 objects{ODD}" in Page(profile._repr_html_()).text
    profile.to_json(tmp_path / "a.json")
    written = json.loads((tmp_path / "a.json").read_text())
    assert (written["objects"], written["lines"][1]["objects"]) == (2, 2)


def test_a_report_asks_only_about_what_was_made():
    assert "at the peak:" not in str(profile_of(odd, 3))
    assert "Makes objects" not in str(profile_of(np.empty, 3))


@pytest.mark.parametrize(
    ("reasons", "advice"),
    [
        ([Reason.SMALL], "would remove it. "),
        ([Reason.VARIABLE], "would remove it. "),
        ([Reason.RETURNED], "would keep it: it is returned"),
        ([Reason.VARIABLE, Reason.STORED], "would remove some of these, but not all"),
    ],
)
def test_the_advice_follows_the_findings(monkeypatch, reasons, advice):
    profile = profile_of(odd, 3)
    (line,) = profile.lines
    findings = [Finding(line.filename, line.line, reason) for reason in reasons]
    monkeypatch.setattr(verdicts, "explain_types", lambda *_: findings)
    assert f"{ODD} nballoc.njit {advice}" in flat(profile)


def test_unwatched_objects_fail_only_a_bound_on_objects():
    profile = profile_of(int)
    profile._unwatched = (watching.SOME_OBJECTS,)
    assert not guard.complaint_about(profile, guard.bounds_in((), {"count": 0}))
    assert "not watched" in guard.complaint_about(profile, guard.bounds_in((), {"objects": 9}))
