from xml.etree import ElementTree

import pytest

from tests.support import IS_LINUX

from .support import run_pytest

pytestmark = pytest.mark.slow

TESTS = """
import sys, unittest
import numba, numpy as np, pytest
from pytest import mark

@pytest.fixture
def data():
    return np.ones(2**20)

@mark.allocations(count=0, peak=0)
def test_fixtures_are_not_counted(data):
    assert data[1:].size

@mark.allocations(count=2, peak="1 KiB")
def test_at_both_bounds():
    np.empty(128)
    np.empty(128)

@mark.allocations(count=1)
def test_count():
    for _ in range(2): np.empty(3)

@mark.allocations(peak="1 KiB")
def test_peak():
    np.empty(129)

@numba.njit
def pair(n):
    return [n, n]

@mark.allocations(count=0, peak=0)
def test_objects_are_not_arrays():
    pair(1)

@mark.allocations(objects=1)
def test_arrays_are_not_objects():
    pair(1), np.empty(1), [1, 2]

@mark.allocations(objects=0)
@mark.allocations(count=0, objects=5)
def test_objects():
    pair(1)

@mark.allocations(objects=-1)
def test_negative_objects(): pass

@mark.allocations(count=0)
def test_own_failure():
    raise KeyError(np.empty(1).size)

@mark.allocations(count=0)
def test_skips():
    np.empty(1), pytest.skip("not here")

@mark.allocations(count=0)
class TestClass(unittest.TestCase):
    def test_inherits(self):
        np.empty(1)

    @mark.allocations(count=1)
    def test_overrides(self):
        np.empty(1)

@mark.allocations(count=1)
@mark.allocations(count=5)
def test_outer_marker():
    np.empty(1), np.empty(1)

@mark.allocations(peak="1 MiB")
@mark.allocations(count=5, peak=8)
def test_inner_marker():
    np.empty(2)

@mark.allocations(count=5)
@mark.parametrize("n", [1, pytest.param(2, marks=mark.allocations(peak=8))])
def test_param(n):
    np.empty(n)

@mark.allocations(count=0)
@mark.allocations(peak=8)
class TestStacked:
    def test_class_markers(self):
        np.empty(2)

@mark.allocations(cuont=0)
@mark.allocations(count=0)
def test_mistake_in_second_marker(): pass

@pytest.fixture
def blind(monkeypatch):
    monkeypatch.setattr("nballoc.profiling.watching.prepare", lambda: ("the moon",))

@mark.allocations(count=10)
def test_unwatched(blind): pass

@mark.allocations
def test_no_bound(): pass

@mark.allocations(0)
def test_positional(): pass

@mark.allocations(count=0, peek=1)
def test_unknown(): pass

@mark.allocations(count=-1)
def test_negative(): pass

@mark.allocations(count=True)
def test_boolean(): pass

@mark.allocations(peak="lots")
def test_bad_peak(): pass

def test_no_profile_is_left_running():
    assert not sys.modules["nballoc.profiling.profile"]._running
"""
FAILURES = {
    "count": ["made 2 arrays, and may make 1.", "in test_count", "for _ in range(2): np.empty(3)"],
    "peak": ["held 1,032 bytes (1 KiB)", "may hold 1,024 bytes", "np.empty(129)"],
    "objects": ["made 1 object, and may make 0.", "in pair (compiled)", "return [n, n]"],
    "negative_objects": ["objects must not be negative"],
    "own_failure": ["KeyError"],
    "inherits": ["made 1 array, and may make 0."],
    "outer_marker": ["made 2 arrays, and may make 1."],
    "inner_marker": ["held 16 bytes", "may hold 8 bytes"],
    "param[2]": ["held 16 bytes", "may hold 8 bytes"],
    "class_markers": ["may make 0.", "may hold 8 bytes"],
    "mistake_in_second_marker": ["no bound 'cuont'"],
    "unwatched": ["cannot be checked", "the moon"],
    "no_bound": ["pytest.mark.allocations: it needs count, peak or objects"],
    "positional": ["must be named"],
    "unknown": ["no bound 'peek'"],
    "negative": ["count must not be negative"],
    "boolean": ["count must be an integer"],
    "bad_peak": ["peak must be a byte count"],
}


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marker")
    (folder / "test_it.py").write_text(TESTS)
    result = run_pytest(folder, "--junitxml=out.xml")
    assert " 7 passed, 1 skipped in" in result.stdout, result.stdout + result.stderr
    cases = ElementTree.parse(folder / "out.xml").findall(".//testcase[failure]")
    return {case.get("name").removeprefix("test_"): case.find("failure").text for case in cases}


def test_only_these_fail(failures):
    assert set(failures) == set(FAILURES)


@pytest.mark.parametrize("name", FAILURES)
def test_the_message(failures, name):
    assert [part for part in FAILURES[name] if part not in failures[name]] == []


def test_a_project_without_a_marked_test_imports_nothing(tmp_path):
    code = 'import sys\ndef test_it(): assert not {"numba", "nballoc"} & set(sys.modules)'
    (tmp_path / "test_it.py").write_text(code)
    assert "1 passed" in run_pytest(tmp_path).stdout


ON_MACOS = """
from tests.system import stand_ins
stand_ins.be_macos_when_imported()

def pytest_collection_modifyitems(items):
    for item in items:
        if item.name == "test_marked_by_a_hook":
            item.add_marker(pytest.mark.allocations(count=1))
"""
COMPILING = """
import sys, numba, numpy as np, pytest

@numba.njit
def make(n):
    return np.empty(n)

def test_compiles():
    make(1)

{}():
    make(1)
    assert "nballoc.system.macos" in sys.modules
"""


@pytest.mark.skipif(not IS_LINUX, reason="only Linux stands in for other systems")
@pytest.mark.parametrize(
    ("definition", "later_module"),
    [
        ("@pytest.mark.allocations(count=1)\ndef test_marked", "import test_a; test_a.make(1)"),
        ("def test_marked_by_a_hook", ""),
    ],
    ids=["decorator", "hook"],
)
def test_on_macos_an_earlier_test_may_compile(tmp_path, definition, later_module):
    (tmp_path / "conftest.py").write_text("import pytest" + ON_MACOS)
    (tmp_path / "test_a.py").write_text(COMPILING.format(definition))
    (tmp_path / "test_b.py").write_text(later_module)
    result = run_pytest(tmp_path)
    assert "2 passed" in result.stdout, result.stdout + result.stderr
