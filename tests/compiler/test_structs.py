from typing import Annotated

import numpy as np

from nballoc.compiler.decorators import entry
from nballoc.compiler.language.structs import Struct

RANGE = np.dtype([("low", "i4"), ("high", "i8")], align=True)


class Counter(Struct):
    total: int


class Lengths(Counter):
    ranges: Annotated[np.ndarray, RANGE]
    lengths: Annotated[np.ndarray, np.dtype(np.int64)]


@entry
def measure(struct: Lengths) -> int:
    for each in range(len(struct.ranges)):
        struct.lengths[each] = struct.ranges[each].high - struct.ranges[each].low
        struct.total += struct.lengths[each]
    return len(struct.ranges)


def test_fields_start_as_zero_or_empty():
    struct = Lengths()
    assert (measure.call(struct.address), struct.total) == (0, 0)


def test_python_and_kernels_see_each_others_writes():
    struct = Lengths()
    struct.total, struct.ranges, struct.lengths = -(2**40), [(1, 4), (2, 9)], [0, 0]
    assert measure.call(struct.address) == 2
    assert (struct.total, struct.lengths.tolist()) == (10 - 2**40, [3, 7])


def test_an_array_can_be_replaced_between_calls():
    struct = Lengths()
    for count in (1, 1000):
        struct.ranges, struct.lengths = [(0, 5)] * count, np.zeros(2 * count, np.int8)[::2]
        assert measure.call(struct.address) == count
        assert struct.lengths.tolist() == [5] * count
