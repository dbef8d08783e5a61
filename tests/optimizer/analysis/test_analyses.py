"""Each analysis, on a function of a few lines."""

import pytest

from nballoc.optimizer.analysis import calls
from nballoc.optimizer.analysis.placement import RECURSIVE_FRAME_BYTES, Plan
from nballoc.optimizer.analysis.usage import Usage
from tests.optimizer.small_functions import analysis_of, module_of


@pytest.mark.parametrize(
    ("use", "is_owned"),
    [
        ("write %x.data", True),
        ("%y = icmp eq i8* %x, null", True),
        ("store i8* %x, i8** %retptr", True),
        ("call void @unknown(i8* %x)", False),
        ("call void @unknown(i8* %x.data)", False),
        ("%y = ptrtoint i8* %x.data to i64; %z = add i64 %y, 8; store i64 %z, i64* @word", False),
        ("%y = load i8, i8* %x", False),
        ("%y = load i8*, i8** %retptr; %z = select i1 %c, i8* %x, i8* %y; decref %z", False),
    ],
)
def test_what_lets_an_array_out(use, is_owned):
    analysis = analysis_of(f"%x = new %n; {use}; ret i32 0", "@word = global i64 0")
    assert analysis.may_own(analysis.allocations[0].web) == is_owned


BRANCH = "br i1 %c, label %one, label %end; one:; {}; br label %end; end:; {}; ret i32 0"
LOOP = "br label %loop; loop:; {}; br i1 %c, label %loop, label %end; end:; {}; ret i32 0"
SWAP = (
    "%x = select i1 %c, i8* %arg.a.0, i8* %arg.b.0; %y = select i1 {}, i8* %arg.b.0, i8* %arg.a.0"
)
SWAP = f"incref %arg.a.0; incref %arg.b.0; {SWAP}; decref %x; decref %y; ret i32 0"
HELD = "%x = phi i8* [null, %entry], [%arg.a.0, %loop]; incref %arg.a.0"
RAISE = "incref %arg.a.0; br i1 %c, label %no, label %yes; no:; ret i32 1; yes:; decref %arg.a.0"


@pytest.mark.parametrize(
    ("body", "is_borrowed"),
    [
        ("incref %arg.a.0; decref %arg.a.0; ret i32 0", True),
        ("incref %arg.a.0; store i8* %arg.a.0, i8** %retptr; ret i32 0", True),
        (f"{RAISE}; ret i32 0", True),
        (LOOP.format(f"{HELD}; decref %x", "decref %arg.a.0"), True),
        (SWAP.format("%c"), True),
        ("incref %arg.a.0; ret i32 0", False),
        (BRANCH.format("incref %arg.a.0", ""), False),
        (BRANCH.format("decref %arg.a.0", ""), False),
        (LOOP.format(HELD, "decref %arg.a.0"), False),
        (SWAP.format("%d"), False),
    ],
)
def test_the_counts_of_an_argument_go_only_if_every_path_balances_them(body, is_borrowed):
    analysis = analysis_of(body)
    (web,) = (each for each in analysis.webs if "%arg.a.0" in each.values)
    assert analysis.may_own(web) == is_borrowed


MERGE = "%x = new %n; %y = new %n; br i1 %c, label %one, label %end; one:; br label %end; end:; "
ADDRESS = "%p = phi i8* [%x.data, %entry], [%y.data, %one]; "


@pytest.mark.parametrize(
    ("before", "holders"),
    [
        ("%x = new %n; %p = getelementptr i8, i8* %x.data, i64 -1", ["%x"]),
        ("%x = new %n; %y = new %n; %p = bitcast i8* %y.data to i8*", ["%y"]),
        ("%x = new %n; %y = new %n; %p = select i1 %c, i8* %x.data, i8* %y.data", ["%x", "%y"]),
        (MERGE + ADDRESS + "%r = phi i8* [%x, %entry], [%y, %one]", ["%r"]),
        (MERGE + ADDRESS + "%r = phi i8* [%y, %entry], [%x, %one]", None),
        (MERGE + ADDRESS, None),
    ],
)
def test_an_array_is_in_use_while_an_address_in_it_is_live(before, holders):
    analysis = analysis_of(f"{before}; %late = new %n; write %p; ret i32 1")
    usage = Usage(analysis, analysis.webs)
    found = usage.before(analysis.function.definitions["%late"])
    assert (None if usage.lost else found) == holders
    owned = {each.allocation.call.name for each in Plan(analysis).placements}
    assert ("%x" in owned, "%late" in owned) == (holders is not None, True)


def test_an_address_that_moves_through_an_array_keeps_its_name():
    walk = "%p = phi i8* [%x.data, %entry], [%q, %loop]; %q = getelementptr i8, i8* %p, i64 1"
    analysis = analysis_of("%x = new %n; " + LOOP.format(f"{walk}; %late = new %n", "decref %x"))
    usage = Usage(analysis, analysis.webs)
    assert (usage.before(analysis.function.definitions["%late"]), usage.lost) == (["%x"], set())


@pytest.mark.parametrize(("use", "copies"), [("", 1), ("write %old.data", 2)])
def test_a_site_has_a_copy_for_each_earlier_array_in_use(use, copies):
    old = "%old = phi i8* [null, %entry], [%x, %loop]; "
    old += "%old.data = phi i8* [null, %entry], [%x.data, %loop]"
    (placement,) = Plan(analysis_of(LOOP.format(f"{old}; %x = new 40; {use}", ""))).placements
    assert (placement.copies, placement.room, placement.needs_heap) == (copies, 64, False)


@pytest.mark.parametrize(
    ("second", "is_constant"), [("i8 7, i8* %p", True), ("i8 7, i8* %x.data", False)]
)
def test_constants(second, is_constant):
    writes = f"%p = getelementptr i8, i8* %x.data, i64 2; store i8 5, i8* %x.data; store {second}"
    (placement,) = Plan(analysis_of(f"%x = new 4; {writes}; ret i32 0")).placements
    assert bool(placement.contents) == is_constant


CALLEES = """
@"nballoc.cell" = external global i64
@word = global i64 0
@table = constant i64 0
declare double @sin(double)
declare void @PyObject_CallObject()
define void @leaf() { ret void }
define void @deeper() { call void @deeper()  ret void }
define void @calls_out() { call void @unknown(i8* null)  ret void }
"""
THROUGH = "%address = load i64, i64* {}; %to = inttoptr i64 %address to void ()*; call void %to()"


@pytest.mark.parametrize(
    ("call", "may_recurse"),
    [
        ("call void @leaf()", False),
        ("call void @deeper()", False),
        (THROUGH.format("@nballoc.cell"), False),
        (THROUGH.format("@word"), True),
        ("call void @calls_out()", True),
        ("call void @PyObject_CallObject()", True),
    ],
)
def test_a_function_that_may_be_called_again_gets_a_small_frame(call, may_recurse):
    plan = Plan(analysis_of(f"%x = new %n; {call}; write %x.data; ret i32 0", CALLEES))
    assert (plan.placements[0].room <= RECURSIVE_FRAME_BYTES) == may_recurse


@pytest.mark.parametrize(
    ("body", "is_pure"),
    [
        ("store i8* null, i8** %retptr; %x = call double @sin(double 1.0)", True),
        ("%x = alloca i64; store i64 %n, i64* %x; %y = load i64, i64* @table", True),
        ("call void @leaf()", True),
        ("%x = load i64, i64* @word", False),
        ("%x = inttoptr i64 %n to i8*; write %x", False),
        ("%x = atomicrmw add i64* @word, i64 1 monotonic", False),
        ("call void @calls_out()", False),
    ],
)
def test_purity(body, is_pure):
    assert calls.is_pure(module_of(f"{body}; ret i32 0", CALLEES).functions["f"]) == is_pure
