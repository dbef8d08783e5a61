"""Reading and editing LLVM's text."""

import ast

import pytest

from nballoc.optimizer.ir import native, syntax
from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.function import Location
from nballoc.optimizer.ir.syntax import NULL, Operand, word
from tests.optimizer.small_functions import module_of, reread
from tests.support import ROOT


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("ptr nonnull align 8 dereferenceable(16) %x", "ptr", "%x"),
        ('i8* %"a, b"', "i8*", '%"a, b"'),
        ("i64 range(i64 0, 9) -3", "i64", "-3"),
        ("void (i8*)* @f", "void (i8*)*", "@f"),
        ("atomic ptr %p release", "ptr", "%p"),
        ("<2 x double> <double 1.0, double 2.0>", "<2 x double>", "<double 1.0, double 2.0>"),
        ("<2 x i64> splat (i64 1)", "<2 x i64>", "splat (i64 1)"),
        ("inbounds nuw { ptr, i64 }", "{ ptr, i64 }", ""),
        ("null", "", "null"),
    ],
)
def test_an_operand(text, kind, value):
    assert syntax.operand_in(text) == (kind, value)


def test_sizes():
    kinds = "float", "[3 x <2 x i16>]", "<3 x float>", "i1", "{ i8, [2 x double], ptr }"
    assert list(map(syntax.size_of, kinds)) == [4, 12, None, None, None]
    assert syntax.rough_size_of(kinds[-1]) == 25


def test_blocks_and_values():
    function = module_of("""
        switch i64 %n, label %"odd: name" [i64 0, label %other  i64 1, label %"odd: name"]
        other:; %far = getelementptr i8, i8* %arg.a.0, i64 -8; br label %"odd: name"
        "odd: name":
        %x = phi i8* [null, %entry], [null, %entry], [%far, %other]
        call void @unknown(i8* %x); ret i32 0""").functions["f"]
    entry, other, last = function.blocks.values()
    phi, call, _ = last.instructions
    assert (entry.successors, other.successors) == ([last, other], [last])
    assert phi.incoming == [("null", entry), ("null", entry), ("%far", other)]
    assert (last.start, call.callee, call.values) == (call, "unknown", ["%x"])
    assert (function.users["%far"], function.definitions["%far"].constant_offset) == ([phi], -8)


def test_what_a_call_goes_through():
    calls = (
        module_of("""
        %to = inttoptr i64 %n to void (i64)*; call void %to(i64 1)
        call void inttoptr (i64 64 to void (i64)*)(i64 2)
        call void asm "nop", "r"(i64 3); call void @unknown(i8* null); ret i32 0
    """)
        .functions["f"]
        .calls
    )
    assert [each.pointer_called for each in calls] == ["%to", "", None, None]
    assert [each.values for each in calls] == [["1"], ["2"], ["3"], ["null"]]


def test_edits_appear_only_when_the_module_is_printed():
    module = module_of("""
        %x = add i64 %n, 1; incref %arg.a.0; tail call void @unknown(i8* nonnull %arg.a.0)
        ret i32 0""")
    function = module.functions["f"]
    addition, count, call, _ = function.instructions
    addition.become(Builder.before(addition).binary("mul", Operand("i64", "%n"), word(2)))
    count.remove()
    call.set_argument(0, NULL)
    call.add_attribute("cold")
    call.forget_tail()
    Builder.at_entry(function).reserve(40, 8)
    assert call.values == ["%arg.a.0"]
    edited = reread(module)
    assert [each.opcode for each in edited.instructions] == [
        *("alloca", "bitcast", "mul", "bitcast", "call", "ret")
    ]
    assert (edited.calls[0].values, edited.frame_bytes) == (["null"], 40)
    assert repr(edited.calls[0]).startswith("call void")


def test_a_copy_with_a_constant_for_a_parameter():
    module = module_of("%x = trunc i64 %n to i32; ret i32 %x")
    module.functions["g"] = module.functions["f"].copy("g", {"%n": word(7)})
    code = native.model_of(native.parse(module.text()))
    assert code.functions["g"].definitions["%n"].values == ["7"]
    assert code.functions["f"].definitions["%n"] is None


LINES = """
@words = constant [36 x i8] c", !dbg !3 llvm.loop.unroll.disable \\0A"
define void @g() !dbg !2 {
  call void @unknown(i8* null), !dbg !3
  ret void, !dbg !4
}
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!5}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: NoDebug)
!1 = !DIFile(filename: "a%20b.py", directory: "")
!2 = distinct !DISubprogram(name: "g", file: !1, unit: !0, spFlags: DISPFlagDefinition, type: !6)
!3 = !DILocation(line: 12, column: 2, scope: !2)
!4 = !DILocation(line: 0, scope: !2)
!5 = !{i32 2, !"Debug Info Version", i32 3}
!6 = !DISubroutineType(types: !{})
"""


def test_lines_outlast_the_debug_information_and_strings_are_left_alone():
    def lines(module):
        return [each.location for each in module.functions["g"].instructions]

    module = module_of("ret i32 0", LINES)
    module.allow_full_unrolling()
    for_callers, bare = map(
        native.parse, (module.text_for_callers(), module.text_without_locations())
    )
    assert lines(module) == lines(native.model_of(for_callers)) == [Location("a b.py", 12, 2), None]
    assert lines(native.model_of(bare)) == [None, None]
    for text in map(str, (for_callers, bare)):
        assert "DICompileUnit" not in text
        assert ", !dbg !3 llvm.loop.unroll.disable " in text


def test_no_other_part_of_the_optimizer_works_on_text():
    folder = ROOT / "nballoc" / "optimizer"
    for path in (each for each in folder.rglob("*.py") if each.parent.name not in ("ir", "twins")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            assert "re" not in (*names, getattr(node, "module", "")), path
            assert getattr(node, "attr", "") not in ("replace", "parse_assembly", "get_llvm_str"), (
                path
            )
