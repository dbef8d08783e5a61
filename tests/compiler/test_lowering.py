import pytest

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import scratch, words_at
from tests.support import python


@kernel
def word(position: int) -> int:
    words = words_at(scratch(), 2)
    words[0] = words[1] = 7
    return words[position]


@routine
def through_a_kernel(position: int) -> int:
    return word(position)


@pytest.mark.slow
def test_a_bounds_check_is_reported_through_kernels_and_routines(tmp_path):
    """Or else the stress test with bounds checks could find nothing."""
    code = f"from {__name__} import through_a_kernel as call; print(call(1)); call(2)"
    result = python("-c", code, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert (result.stdout, "IndexError" in result.stderr) == ("7\n", True)
