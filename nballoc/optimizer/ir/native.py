"""LLVM's own modules: from and to the model, and through its passes."""

from typing import Any

from llvmlite import binding

from nballoc.optimizer.ir import syntax
from nballoc.optimizer.ir.module import Module


def parse(text: str) -> Any:
    code = binding.parse_assembly(text)
    code.verify()
    return code


def model_of(code: Any) -> Module:
    return Module(str(code))


def lines_without_metadata(code: Any) -> list[str]:
    return [line for line in str(code).splitlines() if not line.startswith("!")]


def is_constant(variable: Any) -> bool:
    return bool(syntax.CONSTANT.match(str(variable)))


def bytes_in(variable: Any) -> bytes:
    """Its value if that is an array of bytes, and else none."""
    return syntax.unescape(str(variable).partition(' x i8] c"')[2].partition('"')[0])


def globals_in(variable: Any) -> list[str]:
    """Its own name, and those that its value refers to."""
    return [syntax.bare(each[0]) for each in syntax.GLOBAL.finditer(str(variable))]


def defined_in(modules: list[Any]) -> set[str]:
    return {f.name for each in modules for f in each.functions if not f.is_declaration}


def call_variants(code: Any, callees: list[Any], suffix: str) -> bool:
    """Call a function's variant instead, where a callee defines one. Returns whether any does."""
    offered = defined_in(callees)
    called = [f for f in code.functions if f.is_declaration and f.name + suffix in offered]
    for function in called:
        function.name += suffix
    return bool(called)


def run_passes(code: Any, machine: Any, *passes: str) -> None:
    """Run those of these passes that llvmlite has, or else all of -O2 but unrolling and vectors."""
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_interleaving = False
    options.loop_vectorization = options.slp_vectorization = False
    builder = binding.create_pass_builder(machine, options)
    manager = binding.create_new_module_pass_manager() if passes else builder.getModulePassManager()
    for name in passes:
        getattr(manager, f"add_{name}_pass", lambda: None)()
    manager.run(code, builder)
