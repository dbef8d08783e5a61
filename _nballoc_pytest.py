"""The pytest plugin of nballoc: `@pytest.mark.allocations`.

pytest loads it in every project that has nballoc installed. It lies outside the package because
importing that imports Numba, which must wait until a marked test is found.
"""

from __future__ import annotations

import importlib
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "allocations(count=None, peak=None, objects=None): fail if the test makes more arrays "
        'than count, if they hold more than peak, such as "1 MiB", at once, or if its compiled '
        "code makes more lists, sets, dicts, strings and instances than objects (nballoc)",
    )


def pytest_itemcollected(item: pytest.Item) -> None:
    """Import nballoc before more is compiled. On macOS it cannot watch what came before it."""
    if _markers_of(item) and not item.get_closest_marker("skip"):
        with suppress(Exception):  # then the marked tests fail, and the others still run
            importlib.import_module("nballoc")


def pytest_collection_finish(session: pytest.Session) -> None:
    """A hook may have added markers meanwhile."""
    for item in session.items:
        pytest_itemcollected(item)


# The newer `wrapper=True` would stop an old pytest from starting, marked tests or not.
@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    if not (markers := _markers_of(item)):
        yield
        return
    from nballoc.profiling.guard import bounds_in, complaint_about, tightest
    from nballoc.profiling.profile import profile

    try:
        bounds = tightest([bounds_in(marker.args, marker.kwargs) for marker in markers])
    except (TypeError, ValueError) as error:
        raise _failure(f"pytest.mark.allocations: {error}") from None
    with profile() as result:
        outcome = yield
    if outcome.excinfo is None and (complaint := complaint_about(result, bounds)):
        outcome.force_exception(_failure(complaint))


def _markers_of(item: pytest.Item) -> list[pytest.Mark]:
    """All of the test's own, or else all of the nearest class or module that has any."""
    found = list(item.iter_markers_with_node("allocations"))
    return [marker for node, marker in found if node is found[0][0]]


def _failure(message: str) -> BaseException:
    return pytest.fail.Exception(message, pytrace=False)
