"""Each rewrite, on a function of a few lines."""

import pytest

from nballoc.optimizer.analysis.placement import Plan
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.rewriting.inlining import prepare_inlining
from nballoc.optimizer.rewriting.markers import resolve_markers
from nballoc.optimizer.rewriting.mathematics import freeze_casts
from nballoc.optimizer.rewriting.overlaps import answer_overlaps
from nballoc.optimizer.rewriting.ownership import Ownership
from tests.optimizer.small_functions import analysis_of, module_of, reread

MARKERS = """
declare i1 @nballoc.overlap(i1, i8*, i8*)
declare i8* @nballoc.tile()
declare i64 @nballoc.tile_length()
"""


def steps_after_owning(body):
    analysis = analysis_of(body)
    Ownership(Plan(analysis)).rewrite()
    calls = reread(Module.of(analysis.function)).calls
    return [each.callee.split(".")[-1] for each in calls if not each.callee.startswith("llvm.")]


def test_a_small_array_needs_no_call():
    assert steps_after_owning("%x = new 24; incref %x; decref %x; decref %x; ret i32 0") == []


def test_a_dead_block_goes_after_its_last_use_and_at_every_exit():
    body = """%x = new %n; br i1 %c, label %no, label %yes; no:; ret i32 1
        yes:; write %x.data; decref %x; br label %end; end:; ret i32 0"""
    assert steps_after_owning(body) == ["obtain", "tidy", "tidy", "tidy"]


def test_the_caller_gets_a_reference_of_its_own_to_a_result():
    body = "%x = new %n; %y = new %n; store i8* %y, i8** %retptr; ret i32 0"
    assert steps_after_owning(body) == ["obtain", "obtain", "NRT_incref", "tidy"]


@pytest.mark.parametrize(("other", "is_answered"), [("%arg.a.0", True), ("%x.data", False)])
def test_an_own_array_overlaps_no_argument(other, is_answered):
    test = f"%y = call i1 @nballoc.overlap(i1 %c, i8* %x.data, i8* {other})"
    analysis = analysis_of(f"%x = new %n; {test}; ret i32 0", MARKERS)
    assert answer_overlaps(analysis) == is_answered
    answer = reread(Module.of(analysis.function)).definitions["%y"]
    assert (answer.values == ["false"]) == is_answered


@pytest.mark.parametrize(("is_recursive", "words"), [(False, 64), (True, 1)])
def test_all_tiles_of_a_function_are_one(is_recursive, words):
    tiles = "%x = call i8* @nballoc.tile(); %y = call i8* @nballoc.tile()"
    module = module_of(f"{tiles}; %z = call i64 @nballoc.tile_length(); ret i32 0", MARKERS)
    added = resolve_markers(module.functions["f"], is_recursive)
    function = reread(module)
    assert (added, function.frame_bytes, function.calls) == (8 * words, 8 * words, [])
    assert function.definitions["%z"].values == [str(words)]


def test_a_cast_to_an_integer_is_frozen():
    module = module_of("%x = sitofp i64 %n to double; %y = fptosi double %x to i32; ret i32 %y")
    freeze_casts(module.functions["f"])
    assert [each.opcode for each in reread(module).instructions[1:3]] == ["fptosi", "freeze"]


@pytest.mark.parametrize(
    ("calls", "is_in_loop", "is_inlined"), [(1, False, True), (3, False, False), (3, True, True)]
)
def test_a_long_helper_is_copied_only_in_a_loop(calls, is_in_loop, is_inlined):
    work = "%x = call i8* @NRT_MemInfo_alloc_aligned(i64 8, i32 32)\n" + "fence acquire\n" * 200
    helper = f"define i32 @g.source(i8** %retptr, i8** %excinfo) {{ {work} ret i32 0 }}"
    body = "call i32 @g.source(i8** %retptr, i8** %excinfo); " * calls
    end = f"br i1 %c, label %{'work' if is_in_loop else 'end'}, label %end; end:; ret i32 0"
    module = module_of(f"br label %work; work:; {body}{end}", helper)
    prepare_inlining(module, ["f"], is_hot=False)
    assert ("alwaysinline" in module.functions["g.source"].attributes) == is_inlined
