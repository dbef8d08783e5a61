import numpy as np
from numba import njit

from nballoc.kernels.heap.sizes import EXACT_BINS, bin_of, class_of, class_size
from nballoc.kernels.tables import BIN_COUNT, CLASS_COUNT


@njit
def tabulate(sizes):
    table = np.empty((3, len(sizes)), np.int64)
    for i, n in enumerate(sizes):
        table[0, i], table[1, i], table[2, i] = bin_of(n, 0), class_of(n), class_size(n)
    return table


def test_bins_rise_with_size_and_start_exact():
    sizes = np.unique([*range(1, 5000), *(2**k + d for k in range(12, 62) for d in (-1, 0, 1))])
    bins = tabulate(sizes)[0]
    assert (np.diff(bins) >= 0).all()
    assert bins.max() < BIN_COUNT
    assert bins[: EXACT_BINS - 1].tolist() == list(range(1, EXACT_BINS))


def test_classes_round_up_by_little_and_fit_a_handle():
    sizes = np.arange(1, 2**22 + 1, 7)
    _, classes, rounded = tabulate(sizes)
    assert ((sizes <= rounded) & (rounded < np.maximum(sizes * 1.125, sizes + 64))).all()
    assert ((np.diff(classes) > 0) == (np.diff(rounded) > 0)).all()
    assert (classes.min(), classes.max() < 128) == (1, True)


def test_bad_sizes_fall_in_unused_classes():
    classes = tabulate(np.array([0, -1, -(2**62), -(2**63), 2**63 - 1]))[1]
    assert ((classes >= 128) & (classes < CLASS_COUNT)).all()
