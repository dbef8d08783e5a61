import dataclasses
import itertools
import pickle
import random

import numpy as np
import pytest

from nballoc import Buffer, BufferKind, assign_buffers
from tests.planning.problems import random_table

TEMP, PARAMETER, CONSTANT, LIVE_OUT, THREAD_LOCAL = BufferKind
PROPERTIES = (
    "is_entry_computation_parameter",
    "is_constant",
    "maybe_live_out",
    "is_thread_local",
    "is_tuple",
    "is_readonly",
    "is_reusable",
    "is_input_or_output",
    "is_preallocated_temp_buffer",
)
EVERY_ROLE = (
    Buffer("x", 256, 0, 1, kind=PARAMETER),
    Buffer("w", 512, 0, 2, kind=CONSTANT),
    Buffer("local", 64, 0, 1, kind=THREAD_LOCAL),
    Buffer("pair", 16, 0, 1, is_tuple=True),
    Buffer("a", 1000, 0, 2),
    Buffer("b", 1000, 1, 3),
    Buffer("y", 256, 2, 3, kind=LIVE_OUT),
)


def assign(buffers, **options):
    assignment = assign_buffers(buffers, **options)
    assignment.validate()
    return assignment


def layout(assignment):
    return [
        (each.size, {name: place.offset for name, place in each.assigned_buffers.items()})
        for each in assignment.allocations
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("x", "is_entry_computation_parameter is_readonly is_reusable is_input_or_output"),
        ("w", "is_constant is_readonly is_reusable"),
        ("local", "is_thread_local"),
        ("pair", "is_tuple is_preallocated_temp_buffer"),
        ("a", "is_reusable is_preallocated_temp_buffer"),
        ("y", "maybe_live_out is_reusable is_input_or_output"),
    ],
)
def test_properties_of_each_role(name, expected):
    allocation = assign(EVERY_ROLE, allocate_buffers_for_constants=True).slice(name).allocation
    assert [each for each in PROPERTIES if getattr(allocation, each)] == expected.split()


def test_stats():
    stats = assign(EVERY_ROLE, allocate_buffers_for_constants=True).stats
    total = 256 + 512 + 64 + 16 + 2024 + 256
    peak = 256 + 512 + 2000
    assert dataclasses.astuple(stats) == (
        1,
        256,
        1,
        512,
        1,
        256,
        2,
        2040,
        24,
        6,
        total,
        total - peak,
    )


def test_constants_get_no_allocation_by_default():
    assignment = assign(EVERY_ROLE)
    assert assignment.stats.constant_allocation_count == 0
    with pytest.raises(ValueError, match="allocate_buffers_for_constants"):
        assignment.slice("w")
    with pytest.raises(KeyError, match="'nope'"):
        assignment.slice("nope")


def test_parameters_take_the_lowest_unused_numbers():
    numbers = {"a": None, "b": 0, "c": None, "d": 2}
    buffers = [Buffer(n, 8, 0, 1, kind=PARAMETER, parameter_number=k) for n, k in numbers.items()]
    assignment = assign([*buffers, Buffer("t", 8, 5, 6)])
    assert [assignment.slice(n).allocation.parameter_number for n in "abcd"] == [1, 0, 3, 2]
    with pytest.raises(ValueError, match="no parameter"):
        _ = assignment.slice("t").allocation.parameter_number


def test_earlier_temporaries_reuse_an_output_side_by_side():
    buffers = [
        Buffer("a", 100, 0, 2),
        Buffer("b", 60, 1, 3),
        Buffer("c", 80, 2, 3),
        Buffer("y", 200, 3, 4, kind=LIVE_OUT),
        Buffer("late", 10, 8, 9),
    ]
    assert layout(assign(buffers)) == [(200, {"y": 0, "a": 0, "c": 0, "b": 128}), (10, {"late": 0})]


@pytest.mark.parametrize(
    ("output", "is_shared"),
    [({}, True), ({"size": 32}, False), ({"lower": 1}, False), ({"color": 1}, False)],
)
def test_an_output_takes_only_a_dead_parameter_of_its_size_and_colour(output, is_shared):
    y = dataclasses.replace(Buffer("y", 64, 2, 3, kind=LIVE_OUT), **output)
    buffers = [Buffer("x", 64, 0, 2, kind=PARAMETER), y]
    assert len(assign(buffers).allocations) == 2
    allocation = assign(buffers, allow_input_output_aliasing=True).slice("x").allocation
    assert ("y" in allocation.assigned_buffers) == allocation.maybe_live_out == is_shared
    assert allocation.is_readonly != is_shared


def test_colorer_and_alignment_by_colour():
    buffers = [Buffer(name, 10, 0, 1) for name in ("a0", "b0", "a1", "b1")]
    assignment = assign(buffers, colorer=lambda b: int(b.name[1]), alignment=[16, 4096].__getitem__)
    assert [(each.color, each.size) for each in assignment.allocations] == [(0, 26), (1, 4106)]


def test_a_chain_of_aliases_extends_its_root_and_makes_it_live_out():
    buffers = [
        Buffer("out", 32, 4, 5, kind=LIVE_OUT, alias_of="view"),
        Buffer("view", 64, 1, 2, alias_of="root"),
        Buffer("root", 64, 0, 1),
        Buffer("between", 64, 2, 3),
    ]
    assignment = assign(buffers)
    assert layout(assignment) == [(64, {"root": 0, "out": 0, "view": 0}), (64, {"between": 0})]
    assert assignment.allocations[0].maybe_live_out


def test_heap_trace():
    buffers = [Buffer("a", 64, 0, 1), Buffer("v", 8, 1, 2, alias_of="a"), Buffer("b", 32, 2, 3)]
    (trace,) = assign(buffers).allocations[0].heap_traces
    assert trace == (
        (0, "alloc", "a", 0, 64),
        (0, "share", "v", 0, 8),
        (2, "free", "a", 0, 64),
        (2, "alloc", "b", 0, 32),
        (3, "free", "b", 0, 32),
    )
    assert assign(EVERY_ROLE).slice("x").allocation.heap_traces == ()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"name": "a"}, "duplicate buffer name 'a'"),
        ({"alias_of": "z"}, "'b' is an alias of 'z', which is unknown"),
        ({"alias_of": "b"}, "cycle: 'b' -> 'b'"),
        ({"alias_of": "a", "size": 9}, "size 9 is larger than 8"),
        ({"alias_of": "a", "color": 1}, "colours never mix"),
        ({"alias_of": "a", "kind": PARAMETER}, "allocation of its own"),
        ({"kind": PARAMETER, "parameter_number": 0}, "duplicate parameter_number 0: 'a' and 'b'"),
        ({"size": -1}, "buffer 'b': size must not be negative"),
        ({"size": 2**62}, "overflow"),
        ({"lower": 2}, "upper 1 is below lower 2"),
        ({"parameter_number": 1}, "its kind is TEMP"),
    ],
)
def test_bad_buffers(second, message):
    first = Buffer("a", 8, 0, 1, kind=PARAMETER, parameter_number=0)
    with pytest.raises(ValueError, match=message):
        assign_buffers([first, dataclasses.replace(Buffer("b", 8, 0, 1), **second)])


@pytest.mark.parametrize("options", [{"alignment": 48}, {"alignment": abs}, {"timeout": -1}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        assign_buffers(EVERY_ROLE, **options)


def test_all_colours_share_one_timeout(monkeypatch):
    """Time is counted in steps here. Each colour would take many, if it had the time."""
    table, steps = random_table(200), itertools.count()
    rows = list(enumerate(np.c_[table.size, table.lower, table.upper].tolist()))
    buffers = [Buffer(f"{c}.{n}", *row, color=c) for c in range(20) for n, row in rows]
    monkeypatch.setattr("time.monotonic", lambda: next(steps) / 20)
    assign(buffers, timeout=0.1)
    assert next(steps) < 20 * 10


def test_validate_finds_an_overlap():
    assignment = assign([Buffer("a", 64, 0, 2), Buffer("b", 64, 1, 3)])
    for group in assignment.allocations[0]._groups:
        group.offset = 0
    with pytest.raises(ValueError, match="'a' and 'b' overlap"):
        assignment.validate()


def test_objects_are_frozen_picklable_and_readable():
    buffer = Buffer.array("m", (2, 3), np.float32, 0, 1, kind=LIVE_OUT)
    assignment = assign([buffer])
    (allocation,) = assignment.allocations
    assert repr(buffer) == "Buffer.array('m', (2, 3), 'float32', 0, 1, kind=BufferKind.LIVE_OUT)"
    assert repr(assignment) == "<BufferAssignment: 1 buffer in 1 allocation, 24 B>"
    assert repr(allocation) == "<BufferAllocation 0: 24 B, color 0, live-out, 1 buffer>"
    assert layout(pickle.loads(pickle.dumps(assignment))) == [(24, {"m": 0})]
    fields = {"lower": buffer, "size": allocation, "stats": assignment}
    for field, owner in (fields | {"total_allocation_count": assignment.stats}).items():
        with pytest.raises(AttributeError):
            setattr(owner, field, 0)


def test_report_lists_the_largest_buffers_at_the_peak():
    buffers = [Buffer(f"t{n}", 1024 * n, 3, 5) for n in range(1, 13)]
    report = str(assign([*buffers, Buffer("elsewhen", 20_000, 0, 1)]))
    title, _, *rows, rest = report.split("\n\n")[-1].splitlines()
    assert title == "Largest buffers at the peak (78 KiB live at time 3):"
    assert [row.split()[-1] for row in rows] == [f"t{n}" for n in range(12, 2, -1)]
    assert rest == "  and 2 more, of 3 KiB"


def test_no_buffers():
    assignment = assign([])
    assert (assignment.allocations, dict(assignment.bind())) == ((), {})
    assert "total" in str(assignment)


def random_buffers(rng):
    buffers = []
    for n in range(rng.randrange(1, 16)):
        lower = rng.randrange(8)
        life = lower, lower + rng.randrange(4)
        if buffers and rng.random() < 0.2:
            target = rng.choice(buffers)
            kind = rng.choice([TEMP, LIVE_OUT]) if target.name[0] != "l" else TEMP
            keywords = {"kind": kind, "color": target.color, "alias_of": target.name}
            buffers.append(Buffer(f"{target.name}.{n}", target.size, *life, **keywords))
        else:
            kind = rng.choice([*BufferKind, TEMP, TEMP, TEMP, LIVE_OUT, PARAMETER])
            keywords = {"kind": kind, "color": rng.randrange(2), "is_tuple": rng.random() < 0.1}
            name = f"{'l' if kind == THREAD_LOCAL else 'b'}{n}"
            buffers.append(Buffer(name, rng.choice([0, 8, 40, 40, 100]), *life, **keywords))
    return buffers


def assert_the_rules_of_allocations(assignment, buffer_named, may_alias):
    for each in assignment.allocations:
        held = [buffer_named[name] for name in each.assigned_buffers]
        kinds, roots = {b.kind for b in held}, [b for b in held if b.alias_of is None]
        flags = each.is_entry_computation_parameter, each.is_constant, each.maybe_live_out
        assert flags == (PARAMETER in kinds, CONSTANT in kinds, LIVE_OUT in kinds)
        assert (each.is_thread_local, each.is_tuple) == (
            THREAD_LOCAL in kinds,
            any(b.is_tuple for b in held),
        )
        is_donated = may_alias and {PARAMETER, LIVE_OUT} <= kinds
        assert each.is_readonly == (bool(kinds & {PARAMETER, CONSTANT}) and not is_donated)
        assert len(roots) == 1 or (each.is_reusable and not each.is_readonly)
        assert all(b.size == each.size for b in held if b.kind == LIVE_OUT)
    heaps = [
        a.color for a in assignment.allocations if a.is_preallocated_temp_buffer and a.is_reusable
    ]
    assert len(heaps) == len(set(heaps))


@pytest.mark.parametrize("may_alias", [False, True])
@pytest.mark.slow
def test_no_live_byte_is_shared_in_random_programs(may_alias):
    rng = random.Random(0)
    for _ in range(400):
        buffers = random_buffers(rng)
        options = {"allow_input_output_aliasing": may_alias, "allocate_buffers_for_constants": True}
        assignment = assign(buffers, alignment=16, timeout=0, **options)
        assert assignment.stats.total_fragmentation_bytes >= 0
        assert_the_rules_of_allocations(
            assignment, {each.name: each for each in buffers}, may_alias
        )
        owners = {}
        for each in buffers:
            allocation, offset, size = assignment.slice(each.name)
            assert (allocation.color, offset % 16, size) == (each.color, 0, each.size)
            lower = 0 if each.kind in (PARAMETER, CONSTANT) else each.lower
            upper = 12 if each.kind == LIVE_OUT or allocation.is_readonly else each.upper
            root = each.name.split(".")[0]
            for cell in itertools.product(range(lower, upper), range(offset, offset + size, 4)):
                assert owners.setdefault((allocation.index, cell), root) == root


@pytest.mark.slow
def test_many_buffers_and_a_long_chain_of_aliases():
    count = 25_000
    kinds = [TEMP, TEMP, PARAMETER, LIVE_OUT]
    buffers = [Buffer(f"b{n}", 64 + n % 7, n, n + 3, kind=kinds[n % 4]) for n in range(3 * count)]
    buffers += [Buffer(f"v{n}", 8, 0, 1, alias_of=f"v{n + 1}") for n in range(count)]
    buffers.append(Buffer(f"v{count}", 8, 0, 1))
    assignment = assign(buffers, allow_input_output_aliasing=True, timeout=0)
    assert assignment.stats.parameter_allocation_count == 3 * count // 4
    assert assignment.slice("v0") == assignment.slice(f"v{count}")
