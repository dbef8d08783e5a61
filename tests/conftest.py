import pytest

import nballoc

PIECE_ALLOCATORS = {
    "best_fit": nballoc.Allocator,
    "good_fit": lambda **options: nballoc.Allocator(policy="good_fit", **options),
    "pool": nballoc.Pool,
}
ALL_ALLOCATORS = PIECE_ALLOCATORS | {"arena": nballoc.Arena}


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the long tests at their full size")
    parser.addoption("--seed", type=int, default=0, help="the seed for tests/stress")
    parser.addoption("--programs", type=int, default=7, help="how many differential tests to run")


def _checked(allocator):
    yield allocator
    if not allocator.closed:
        allocator.check()
        allocator.close()


@pytest.fixture(params=PIECE_ALLOCATORS)
def make(request):
    """The class of each allocator that has pieces."""
    return PIECE_ALLOCATORS[request.param]


@pytest.fixture
def allocator(make):
    yield from _checked(make())


@pytest.fixture(params=ALL_ALLOCATORS)
def any_allocator(request):
    yield from _checked(ALL_ALLOCATORS[request.param]())


@pytest.fixture
def pool():
    yield from _checked(nballoc.Pool())


@pytest.fixture
def arena():
    yield from _checked(nballoc.Arena())
