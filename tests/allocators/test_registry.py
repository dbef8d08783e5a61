import time

import pytest

from nballoc import AllocatorRegistry, Pool, get_allocator
from tests.support import in_threads, run_script


def test_the_highest_priority_and_then_the_first_wins():
    registry, (low, first, second) = AllocatorRegistry(), (Pool() for _ in range(3))
    registry.register("a", 1, low)
    registry.register("b", 5, first)
    registry.register("a", 5, second)
    assert (registry.get(), registry.get("a")) == (first, second)
    with pytest.raises(KeyError, match="known names: a, b"):
        registry.get("c")


def test_a_factory_runs_once_on_first_use():
    registry, calls = AllocatorRegistry(), []

    @registry.register("lazy", 0)
    def factory():
        calls.append(time.sleep(0.05))
        return Pool()

    assert not calls
    assert len(set(in_threads(lambda _: registry.get(), 4))) == len(calls) == 1
    registry.get().close()
    assert not registry.get().closed


@pytest.mark.parametrize(("name", "priority"), [("taken", 1), ("", 1), ("x", -1)])
def test_bad_registrations(name, priority):
    registry = AllocatorRegistry()
    registry.register("taken", 1, Pool)
    with pytest.raises(ValueError, match=r"already|empty|negative"):
        registry.register(name, priority, Pool)


def test_the_built_in_allocators(monkeypatch):
    assert get_allocator() is AllocatorRegistry.default().get("pool")
    assert isinstance(get_allocator(), Pool)
    monkeypatch.setenv("NBALLOC_ALLOCATOR", "good_fit")
    assert (get_allocator().policy, get_allocator("best_fit").policy) == ("good_fit", "best_fit")


@pytest.mark.slow
def test_entry_points(tmp_path):
    (tmp_path / "demo-1.dist-info").mkdir()
    (tmp_path / "demo-1.dist-info/METADATA").write_text("Name: demo\nVersion: 1\n")
    points = "[nballoc.allocators]\nmine = plugin:make\nother = plugin\nbroken = missing\n"
    (tmp_path / "demo-1.dist-info/entry_points.txt").write_text(points)
    (tmp_path / "plugin.py").write_text(
        "import nballoc\n"
        "make = lambda: nballoc.Pool(name='made')\n"
        "nballoc.register_allocator('top', 500, lambda: nballoc.Pool(name='top'))\n"
    )
    code = f"""
        import sys, warnings, nballoc
        sys.path.append({str(tmp_path)!r})
        with warnings.catch_warnings(record=True) as seen:
            print(nballoc.get_allocator().name, nballoc.get_allocator("mine").name)
        print("'broken'" in str(seen[0].message))
    """
    assert run_script(code) == "top made\nTrue\n"
