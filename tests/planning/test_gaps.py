import dataclasses
import itertools

import numpy as np
import pytest

from nballoc import Lifetimes, plan

pytestmark = pytest.mark.filterwarnings("ignore:.*the gaps column is kept")


@pytest.fixture
def read(tmp_path):
    def read(*rows, header="id,lower,upper,size,gaps,offset"):
        (tmp_path / "in.csv").write_text("\n".join([header, *rows]))
        return Lifetimes.read_csv(tmp_path / "in.csv")

    return read


@pytest.mark.parametrize(
    ("gaps", "other", "peak", "bound"),
    [
        ("2-5", "b,2,5,8,,0", 8, 8),
        ("4-5 2-4", "b,2,5,8,,0", 8, 8),
        ("2-5@0:3", "b,2,5,5,,3", 8, 8),
        ("2-5@6:8", "b,3,4,6,,0", 8, 8),
        ("2-5", "b,0,9,8,0-2 5-9,4", 12, 8),
        ("-3-1 7-99 6-2 0-3@4:99", "b,7,9,9,,0", 9, 9),
    ],
)
def test_a_solution_may_put_a_buffer_in_a_gap(read, tmp_path, gaps, other, peak, bound):
    result = plan(read(f"a,0,9,8,{gaps},0", other))
    result.validate()
    assert (result.peak, result.lower_bound) == (peak, bound)
    assert f"{bound} B" in result._repr_html_()
    result.to_csv(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().strip() == (tmp_path / "in.csv").read_text()


@pytest.mark.parametrize("other", ["b,2,6,4,,4", "b,1,5,4,,4", "b,2,5,4,,2"])
def test_pins_may_not_overlap_outside_a_gap(read, other):
    with pytest.raises(ValueError, match="line 3: pinned buffers 'a' and 'b' overlap"):
        read("a,0,9,8,2-5@0:3,0", other)


def test_an_inclusive_gap_includes_its_end(read):
    lifetimes = read("a,0,8,8,2-4,0", "b,2,4,8,,0", header="id,start,end,size,gaps,offset")
    assert plan(lifetimes).peak == 8


def test_validate_accepts_offsets_that_use_a_gap(read):
    result = plan(read("a,0,9,8,2-5,", "b,2,5,8,,"))
    assert (result.peak, result.lower_bound) == (16, 16)
    dataclasses.replace(result, offsets=np.array([0, 0]), peak=8).validate()


def test_free_buffers_avoid_what_pinned_ones_use(read):
    rng, planned = np.random.default_rng(0), 0
    for _ in range(100):
        rows, shapes = ["a,8,11,1,9-10,0,1", "b,9,10,1,,0,1"], [[(8, 0), (10, 0)], [(9, 0)]]
        for name in range(5):
            lower, since, until, upper = np.sort(rng.integers(0, 8, 4))
            start, end, size = np.sort(rng.integers(0, 7, 3))
            pin = 2 * rng.integers(6) if name < 2 else ""
            rows.append(f"{name},{lower},{upper},{size},{since}-{until}@{start}:{end},{pin},2")
            cells = itertools.product(range(lower, upper), range(size))
            shapes.append([(t, b) for t, b in cells if start <= b < end or not since <= t < until])
        try:
            result = plan(read(*rows, header="id,lower,upper,size,gaps,offset,alignment"))
        except ValueError:  # the pins clash
            continue
        planned += 1
        result.validate()
        placed = zip(shapes, result.offsets, strict=True)
        used = [(time, offset + byte) for shape, offset in placed for time, byte in shape]
        assert len(used) == len(set(used))
        assert result.peak == (result.offsets + result.lifetimes.size).max() >= result.lower_bound
    assert planned > 30
