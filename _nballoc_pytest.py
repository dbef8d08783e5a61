"""The pytest plugin of nballoc: `@pytest.mark.allocations`.

pytest loads it in every project that has nballoc installed. It lies outside the package because
importing that imports Numba, which must wait until a marked test runs.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "allocations(count=None, peak=None): fail if the test makes more arrays than count, "
        'or if they hold more than peak, such as "1 MiB", at once (nballoc)',
    )


# The newer `wrapper=True` would stop an old pytest from starting, marked tests or not.
@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    marker = item.get_closest_marker("allocations")
    if marker is None:
        yield
        return
    from nballoc.profiling.guard import bounds_in, complaint_about
    from nballoc.profiling.profile import profile

    try:
        bounds = bounds_in(marker.args, marker.kwargs)
    except (TypeError, ValueError) as error:
        raise _failure(f"pytest.mark.allocations: {error}") from None
    with profile() as result:
        outcome = yield
    if outcome.excinfo is None and (complaint := complaint_about(result, bounds)):
        outcome.force_exception(_failure(complaint))


def _failure(message: str) -> BaseException:
    return pytest.fail.Exception(message, pytrace=False)
