"""The peak resident memory is at most 1.15 times that of the default allocator, plus 32 MiB."""

import pytest

import nballoc
from benchmarks import footprints
from tests.support import isolated, needs_proc, resident


def print_growth(name, is_hooked):
    nballoc.install()
    footprints.compiled_ones(1), footprints.compiled_empty(1)
    if not is_hooked:
        nballoc.uninstall()
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # the peak starts anew
    before = resident()
    getattr(footprints, name)(scale=0.5)
    with open("/proc/self/status", "rb") as file:
        print(int(file.read().partition(b"VmHWM:")[2].split()[0]) * 1024 - before)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["concatenating", "sparse", "mixed_sizes", "arrays_then_objects", "small_arrays"]
)
@needs_proc
def test_a_pool_does_not_swell(name):
    default, hooked = (int(isolated(print_growth, name, each)) / 2**20 for each in (False, True))
    assert hooked <= 1.15 * default + 32
