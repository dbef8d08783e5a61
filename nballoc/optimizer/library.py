"""The order of the steps on LLVM code, between Numba's lowering and its own optimization.

Sizes must be known before loops are vectorized or unrolled, so Numba's passes come last.
"""

import re
from collections.abc import Mapping
from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary

from nballoc.optimizer.analysis.escape import Analysis, analyse
from nballoc.optimizer.analysis.findings import Finding, Findings
from nballoc.optimizer.analysis.module import Location, Module
from nballoc.optimizer.analysis.placement import Plan
from nballoc.optimizer.analysis.runtime import RECURSION
from nballoc.optimizer.markers import NOTE, OVERLAP, SOURCE_SUFFIX
from nballoc.optimizer.rewriting.inlining import prepare_inlining
from nballoc.optimizer.rewriting.mathematics import keep_library_calls
from nballoc.optimizer.rewriting.overlaps import answer_overlaps
from nballoc.optimizer.rewriting.ownership import Ownership
from nballoc.optimizer.rewriting.versions import add_version, constants_for

_DEBUG_LOCATION = re.compile(r"(?m),? !dbg !\d+|^ +(?:#dbg_|(?:tail )?call void @llvm\.dbg\.).*")
_NOTE = re.compile(rf'(?m)^ +(?:tail )?call void @"?{NOTE}"?\(.*')
_OVERLAP_TEST = re.compile(rf'(?:tail )?call i1 @"?{OVERLAP}"?\(i1 (?:\w+ )*([^,]+),.*')
_TIDYING = "add_instruction_combine_pass", "add_simplify_cfg_pass"
_LARGEST_INLINED_FRAME = 128


class OptimizingLibrary(JITCodeLibrary):
    """It also offers each function as it was before the rewriting, for optimized callers."""

    body: Any = None  # the IR module with the function itself; the others hold wrappers
    definition: Location
    extents: Mapping[str, tuple[int, int]]
    findings: list[Finding]
    parallel_sites: list[Finding] | None = None  # those of a parallel loop that was just lowered
    failure: Exception | None = None
    _source: Any = None
    _roots: list[str]

    def add_ir_module(self, ir_module: Any) -> None:
        if ir_module is not self.body:
            super().add_ir_module(ir_module)
            return
        self.body, self.findings = None, []
        self._roots = [
            f.name for f in ir_module.functions if f.blocks and f.linkage in ("", "external")
        ]
        text = str(ir_module)
        if "NRT_" not in text and not any(map(_has_arrays, self._callees())):
            self.add_llvm_module(_without_markers(text))
            return
        try:
            source, module, analyses = self._simplify(self._linked(text))
            code = self._rewrite(module, analyses)
        except Exception as error:  # a fault of the optimizer's must not stop the user's program
            self.failure = error
            self.add_llvm_module(_without_markers(text))
        else:
            self._source = None if RECURSION in module.rest else source  # that needs the real name
            self._final_module.link_in(code)

    def _callees(self) -> list[Any]:
        return [
            each._get_module_for_linking()
            for each in dict.fromkeys(self._linking_libraries)
            if each.name != "nrt"
        ]

    def _linked(self, text: str) -> Module:
        code, callees = _parse(text), self._callees()
        sources = {f.name for each in callees for f in each.functions if not f.is_declaration}
        for function in code.functions:
            if function.is_declaration and function.name + SOURCE_SUFFIX in sources:
                function.name += SOURCE_SUFFIX
        for library in dict.fromkeys(self._linking_libraries):
            code.link_in(library._get_module_for_linking(), preserve=True)
        self._run(code, "add_sroa_pass", "add_simplify_cfg_pass")
        # A callee's loops were unrolled for any length. Let them unroll fully if that is known.
        return Module(
            str(code).replace("llvm.loop.unroll.disable", "llvm.loop.unroll.runtime.disable")
        )

    def _simplify(self, module: Module) -> tuple[Any, Module, dict[str, Analysis]]:
        """Inline and simplify, and once more if that has answered a test for overlap."""
        prepare_inlining(module, self._roots)
        for passes in ((), _TIDYING):
            code = _parse(str(module))
            self._run(code, *passes)
            module = Module(str(code))
            analyses = analyse(module, self._roots)
            if passes or not sum(map(answer_overlaps, analyses.values())):
                break
        return code, module, analyses

    def _rewrite(self, module: Module, analyses: dict[str, Analysis]) -> Any:
        plans = {name: Plan(analysis) for name, analysis in analyses.items()}
        self.findings = Findings(plans).of(self._roots, self.definition)
        private = []
        for name, plan in plans.items():
            function = plan.analysis.function
            keep_library_calls(plan)
            if plan.webs:
                Ownership(plan).rewrite()
                function.forget_tail_calls()
            if plan.frame_bytes > _LARGEST_INLINED_FRAME and not function.has_attribute(
                "alwaysinline"
            ):
                function.add_attribute("noinline")  # the caller may be recursive
            if name in self._roots:
                if constants := constants_for(plan, self.extents):
                    add_version(module, function, constants)
            elif (plan.webs or name.endswith(SOURCE_SUFFIX)) and not plan.analysis.is_recursive:
                private.append(name)
        code = _without_markers(str(module))
        for name in private:
            _make_private(code.get_function(name))
        self._run(code, "add_always_inliner_pass", "add_sccp_pass", "add_simplify_cfg_pass")
        return code

    def _run(self, code: Any, *passes: str) -> None:
        """Run these passes, or else all of -O2 that does not unroll or vectorize."""
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_interleaving = False
        options.loop_vectorization = options.slp_vectorization = False
        builder = binding.create_pass_builder(self._codegen._tm, options)
        manager = (
            binding.create_new_module_pass_manager() if passes else builder.getModulePassManager()
        )
        for name in passes:
            getattr(manager, name, lambda: None)()
        manager.run(code, builder)

    def _get_module_for_linking(self) -> Any:
        shared = super()._get_module_for_linking()
        if self._source is not None:
            source, self._source = self._source, None
            for callee in self._callees():  # for the bodies that were left out
                source.link_in(callee, preserve=True)
            for root in self._roots:
                source.get_function(root).name = root + SOURCE_SUFFIX
            shared.link_in(source)
            for root in self._roots:
                shared.get_function(root + SOURCE_SUFFIX).linkage = "linkonce_odr"
        return shared


def _make_private(function: Any) -> None:
    """LLVM may now change its arguments, or suit it to the values that this module passes.

    So it needs a name of its own. The JIT's loader keeps even internal symbols in one table, and
    would bind a later module's weak definition of that name to this function.
    """
    function.name += ".private"
    function.linkage = "internal"


def _parse(text: str) -> Any:
    code = binding.parse_assembly(text)
    code.verify()
    return code


def _without_markers(text: str) -> Any:
    """The tests for overlap that remain are left to run time."""
    text = _OVERLAP_TEST.sub(r"and i1 \1, true", text)
    return _parse(_DEBUG_LOCATION.sub("", _NOTE.sub("", text)))


def _has_arrays(code: Any) -> bool:
    return any(function.name.startswith("NRT_MemInfo_alloc") for function in code.functions)
