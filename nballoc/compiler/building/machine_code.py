"""Keep the machine code of a routine, and load it again without starting Numba's compiler.

Starting that compiler takes about a second and 60 MiB, and imports SciPy where it is installed.
"""

import functools
from typing import Any, NamedTuple

from llvmlite import binding
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from nballoc.compiler.language.llvm import immortal


class MachineCode(NamedTuple):
    object_file: bytes
    name: str  # of the function to call
    needs: tuple[str, ...]  # the symbols that it takes from elsewhere


def machine_code_of(library: Any, name: str) -> MachineCode:
    module = library._final_module
    names = (
        each.name for each in (*module.functions, *module.global_variables) if each.is_declaration
    )
    needs = tuple(each for each in names if not each.startswith("llvm."))
    return MachineCode(library._get_compiled_object(), name, needs)


def new_engine(module: Any) -> Any:
    """A JIT engine that lives for good, and has compiled this module."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(jit=True)
    module.triple = machine.triple
    engine = immortal(binding.create_mcjit_compiler(module, machine))
    engine.finalize_object()
    return engine


@functools.cache
def _engine() -> Any:
    return new_engine(binding.parse_assembly(""))


def load(code: MachineCode) -> int:
    """The address of the function, or 0 if a symbol is missing, on which LLVM would abort."""
    engine = _engine()
    if not all(map(binding.address_of_symbol, code.needs)):
        rtsys.initialize(cpu_target.target_context)  # names the helpers of Numba's runtime
    if not all(map(binding.address_of_symbol, code.needs)):
        return 0
    engine.add_object_file(binding.ObjectFileRef.from_data(code.object_file))
    engine.finalize_object()
    return int(engine.get_function_address(code.name))
