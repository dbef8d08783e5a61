"""Each stress test has a quick form, and a long one that `--long` selects."""

import pytest


def pytest_collection_modifyitems(config, items):
    if config.getoption("long"):
        for item in items:
            item.add_marker(pytest.mark.timeout(3600))


@pytest.fixture
def effort(request):
    """`effort(quick, long)` gives the one that this run asks for."""
    return lambda quick, long: long if request.config.getoption("long") else quick


@pytest.fixture
def seed(request):
    return request.config.getoption("seed")
