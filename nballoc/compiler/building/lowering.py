"""Turn one of nballoc's own functions into LLVM code, in about half of Numba's usual time.

These functions have one signature, count no references and raise nothing. So they need no
dispatcher, and only a few of Numba's passes.
"""

import copy
import functools
from typing import Any, NamedTuple

from llvmlite import binding
from numba.core import bytecode, codegen, compiler, targetconfig, typed_passes, untyped_passes
from numba.core.registry import cpu_target

_PASSES = (
    untyped_passes.ExtractByteCode,
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.NativeLowering,
)


class Library(codegen.JITCodeLibrary):
    """Its code is optimized once, after everything has been inlined."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.enable_object_caching()

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Numba would first run a second set of passes, to prune reference counts."""
        passes = self._codegen._module_pass_manager()
        manager, *builder = passes if isinstance(passes, tuple) else (passes,)  # by its version
        manager.run(self._final_module, *builder)


class InlinedLibrary(Library):
    """Its callers optimize it and turn it into machine code, so it needs neither for itself."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class Bitcode(NamedTuple):
    name: str  # of the function to call
    module: bytes  # with all that the function inlines

    def library(self) -> InlinedLibrary:
        library = InlinedLibrary(self.name)
        library._shared_module = binding.parse_bitcode(self.module)
        library._finalized = True
        return library


@functools.cache
def _typing_context() -> Any:
    """Numba's, with a memory. For each `a + b`, it would try every template of `+` in turn."""
    context = copy.copy(cpu_target.typing_context)
    resolve = cpu_target.typing_context.resolve_function_type
    remembered = functools.cache(lambda function, args: resolve(function, args, {}))
    context.resolve_function_type = lambda function, args, keywords: (
        resolve(function, args, keywords) if keywords else remembered(function, tuple(args))
    )
    return context


def lower(function: Any, signature: Any, library: Library) -> str:
    """Add a function to a library, in Numba's calling convention. Returns its symbol."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.error_model = "numpy"
    contexts = _typing_context(), cpu_target.target_context
    types = signature.args, signature.return_type
    state = compiler.Compiler(*contexts, library, *types, flags, {}).state
    state.func_id = bytecode.FunctionIdentity.from_function(function)
    state.lifted = ()
    with targetconfig.ConfigStack().enter(flags):
        for each in _PASSES:
            each().run_pass(state)
    return str(state.cr.fndesc.llvm_func_name)


def bitcode_of(function: Any, signature: Any) -> Bitcode:
    library = InlinedLibrary(function.__name__)
    name = lower(function, signature, library)
    return Bitcode(name, library._get_module_for_linking().as_bitcode())
