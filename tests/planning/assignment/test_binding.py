import re

import numba
import numpy as np
import pytest

import nballoc
from nballoc import Buffer, BufferKind, assign_buffers
from tests.support import ROOT

TEMP, PARAMETER, CONSTANT, LIVE_OUT, THREAD_LOCAL = BufferKind
PROGRAM = (
    Buffer.array("x", (2, 3), np.float64, 0, 1, kind=PARAMETER),
    Buffer.array("z", (2, 3), np.float64, 0, 2, kind=PARAMETER),
    Buffer.array("w", (2, 3), np.float64, 0, 1, kind=CONSTANT),
    Buffer.array("t", (2, 3), np.float64, 0, 2),
    Buffer.array("y", (2, 3), np.float64, 1, 2, kind=LIVE_OUT),
    Buffer("x_bytes", 48, 0, 1, alias_of="x"),
)
X = np.arange(6.0).reshape(2, 3)


def bind(allocator=None, w=X + 1, **options):
    assignment = assign_buffers(PROGRAM, **options)
    return assignment.bind(allocator, parameters={"x": X, "z": -X}, constants={"w": w})


@numba.njit
def add(a, b, out):
    for index in np.ndindex(out.shape):
        out[index] = a[index] + b[index]


def test_a_bound_program_runs_in_compiled_code_and_again_without_allocating(any_allocator):
    bound = bind(any_allocator)
    before = any_allocator.stats()
    assert list(bound) == [each.name for each in PROGRAM]
    assert [name for name in bound if not any_allocator.owns(bound[name])] == ["w"]
    for scale in (1, 2):
        bound.load([scale * X, -X])
        add(bound["x"], bound["w"], bound["t"])
        add(bound["t"], bound["z"], bound["y"])
        assert bound["y"].tolist() == (scale * X + 1).tolist()
    assert any_allocator.stats() == before


@pytest.mark.parametrize("allocate", [False, True])
def test_parameters_and_constants_cannot_be_written(allocate):
    w = X + 1
    bound = bind(w=w, allocate_buffers_for_constants=allocate)
    assert np.shares_memory(bound["w"], w) != allocate
    assert w.flags.writeable
    for name in ("x", "w", "x_bytes"):
        for array in (bound[name], bound[name].base):
            with pytest.raises(ValueError, match="WRITEABLE"):
                array.flags.writeable = True
    with pytest.raises(numba.TypingError, match="readonly"):
        add(bound["x"], bound["x"], bound["w"])


@pytest.mark.parametrize("w", [np.asfortranarray(X), X[::-1, ::-1], np.broadcast_to(2.0, (2, 3))])
def test_a_constant_of_any_layout_is_not_copied(w):
    array = bind(w=w)["w"]
    assert np.shares_memory(array, w)
    assert array.tolist() == w.tolist()


def test_an_output_overwrites_a_parameter_when_allowed():
    bound = bind(allow_input_output_aliasing=True)
    bound["y"][...] = 7
    assert bound["x"].tolist() == bound["y"].tolist()
    bound.load({"x": X, "z": bound["y"]})
    assert (bound["x"].tolist(), bound["z"].tolist()) == (X.tolist(), [[7] * 3] * 2)


def test_load_can_swap_parameters_in_a_full_allocator():
    with nballoc.Allocator(limit=4 * 64, alignment=64) as allocator:
        bound = bind(allocator)
        bound.load({"x": bound["z"], "z": bound["x"][::-1]})
    assert (bound["x"].tolist(), bound["z"].tolist()) == ((-X).tolist(), X[::-1].tolist())


def test_alignment_holds_beyond_that_of_the_allocator():
    buffers = [Buffer(f"b{n}", n * 5, 0, 1, color=n % 2) for n in range(6)]
    buffers.append(Buffer.array("wide", 2, np.float64, 0, 1))
    with nballoc.Allocator(alignment=1) as allocator:
        allocator.alloc(3)
        bound = assign_buffers(buffers, alignment=[1, 4096].__getitem__).bind(allocator)
    assert [bound[f"b{n}"].ctypes.data % 4096 for n in (1, 3, 5)] == [0, 0, 0]
    assert bound["wide"].flags.aligned


def test_memory_is_released_with_the_last_array(allocator):
    bound = bind(allocator, allocate_buffers_for_constants=True)
    assert allocator.stats().allocation_count == 5
    row = bound["x"][1]
    del bound
    assert (allocator.stats().allocation_count, row.tolist()) == (1, [3, 4, 5])
    del row
    assert allocator.stats().used_bytes == 0


def test_a_failed_bind_keeps_nothing():
    with nballoc.Allocator(limit=128, alignment=64) as allocator:
        with pytest.raises(nballoc.AllocationError):
            bind(allocator)
        assert allocator.stats().used_bytes == 0


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"x": X + 9}, r"missing parameter\(s\): 'z'"),
        ({"x": X + 9, "z": X, "t": X}, r"unknown parameter\(s\): 't'"),
        ({"x": X + 9, "z": X.T}, r"'z' must have shape \(2, 3\), got \(3, 2\)"),
        ({"x": X + 9, "z": X * 1j}, "'z' must have dtype float64, got complex128"),
        ([X + 9], r"expected 2 parameter\(s\)"),
    ],
)
def test_a_failed_load_changes_nothing(parameters, message):
    bound = bind()
    with pytest.raises(ValueError, match=message):
        bound.load(parameters)
    assert bound["x"].tolist() == X.tolist()


def test_plain_buffers_take_any_array_of_their_size():
    buffers = [Buffer("p", 48, 0, 1, kind=PARAMETER), Buffer("c", 3, 0, 1, kind=CONSTANT)]
    assignment = assign_buffers(buffers)
    bound = assignment.bind(parameters={"p": X.T}, constants={"c": b"abc"})
    assert (bound["p"].tobytes(), bound["c"].tolist()) == (X.T.tobytes(), [97, 98, 99])
    with pytest.raises(ValueError, match="constant 'c' must have a size of 3 bytes, got 2"):
        assignment.bind(parameters={"p": X}, constants={"c": b"ab"})
    with pytest.raises(ValueError, match=r"missing constant\(s\): 'c'"):
        assignment.bind(parameters={"p": X})


def test_python_numbers_scalars_and_empty_arrays():
    buffers = [
        Buffer.array("scalar", (), np.float32, 0, 1, kind=PARAMETER),
        Buffer.array("small", 2, np.int8, 0, 1, kind=PARAMETER),
        Buffer.array("none", (0, 3), np.int8, 0, 1, kind=PARAMETER),
        Buffer.array("nothing", (0, 3), np.int8, 0, 1, kind=CONSTANT),
    ]
    empty = np.empty((0, 3), np.int8)
    bound = assign_buffers(buffers).bind(
        parameters=[0.5, [1, 2], empty], constants={"nothing": empty}
    )
    assert [each.tolist() for each in bound.values()] == [0.5, [1, 2], [], []]
    with pytest.raises(ValueError, match="int8"):
        bound.load([0.5, [1, 300], empty])


def test_the_manual_runs_and_shows_the_real_report(capsys):
    pytest.importorskip("onnx")
    page = (ROOT / "docs" / "planning.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert f"```text\n{capsys.readouterr().out}```" in page
