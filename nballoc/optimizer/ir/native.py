"""LLVM's own modules: from and to the model, and through its passes."""

from typing import Any

from llvmlite import binding

from nballoc.optimizer.ir.module import Module


def parse(text: str) -> Any:
    code = binding.parse_assembly(text)
    code.verify()
    return code


def model_of(code: Any) -> Module:
    return Module(str(code))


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
