"""Compile a function that is only ever inlined, in about two thirds of Numba's time.

Its callers optimize it and turn it into machine code, so it needs neither for itself.
"""

from typing import Any

from llvmlite import binding, ir
from numba.core import codegen, compiler

from nballoc.compiler.llvm import POINTER


class _InlinedLibrary(codegen.JITCodeLibrary):
    _final_module: Any

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """The engine gets only the variables in which Numba stores the functions' environments."""
        self._finalized = True
        self._get_module_for_linking()
        stub = self._codegen._create_empty_module(self.name)
        for each in self._final_module.global_variables:
            if each.linkage == binding.Linkage.common:
                variable = ir.GlobalVariable(stub, POINTER, each.name)
                variable.linkage, variable.initializer = "common", POINTER(None)
        self._final_module = binding.parse_assembly(str(stub))
        super()._finalize_final_module()


class InlinedPipeline(compiler.Compiler):
    def define_pipelines(self) -> Any:
        name = self.state.func_id.func_qualname
        self.state.library = _InlinedLibrary(self.state.targetctx.codegen(), name)
        self.state.library.enable_object_caching()
        return super().define_pipelines()
