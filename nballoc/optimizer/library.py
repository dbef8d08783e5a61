"""The order of the steps on LLVM code, between Numba's lowering and its own optimization.

Sizes must be known before loops are vectorized or unrolled, so Numba's passes come last.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from numba.core.codegen import JITCodeLibrary

from nballoc.optimizer.analysis.escape import Analysis
from nballoc.optimizer.analysis.findings import Finding, Findings
from nballoc.optimizer.analysis.placement import Plan
from nballoc.optimizer.analysis.runtime import ALLOCATE, RECURSION
from nballoc.optimizer.ir import native
from nballoc.optimizer.ir.function import Location
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.markers import SOURCE_SUFFIX
from nballoc.optimizer.rewriting.markers import resolve_markers
from nballoc.optimizer.rewriting.steps import TIDYING, carry_out, settle_objects, simplify
from nballoc.optimizer.rewriting.versions import add_version, constants_for
from nballoc.optimizer.wishes import Wishes


class OptimizingLibrary(JITCodeLibrary):
    """It also offers each function as it was before the rewriting, for optimized callers."""

    body: Any = None  # the IR module with the function itself; the others hold wrappers
    definition: Location
    extents: Mapping[str, tuple[int, int]]
    wishes: Wishes
    findings: list[Finding]
    parallel_sites: list[Finding] | None = None  # those of a parallel loop that was just lowered
    has_split_blocks = False  # the lowering has done that, and they must not be joined too early
    failure: Exception | None = None
    _make_source: Callable[[], Any] | None = None  # until a caller has asked for it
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
        if self.wishes.needs_findings or self._has_arrays(ir_module):
            try:
                self._optimize(text)
                return
            except Exception as error:  # a fault of the optimizer's must not stop the program
                self.failure = error
        module = native.model_of(native.parse(text))
        for function in module.functions.values():
            resolve_markers(function, is_recursive=True)
        self.add_llvm_module(native.parse(module.text_without_locations()))

    def _has_arrays(self, ir_module: Any) -> bool:
        names = (f.name for callee in self._callees() for f in callee.functions)
        return any(f.name.startswith("NRT_") for f in ir_module.functions) or ALLOCATE in names

    def _callees(self) -> list[Any]:
        libraries = (each for each in dict.fromkeys(self._linking_libraries) if each.name != "nrt")
        return [each._get_module_for_linking() for each in libraries]

    def _optimize(self, text: str) -> None:
        code = native.parse(text)
        joining = () if self.has_split_blocks else ("simplify_cfg",)
        self._run(code, *joining, "dead_code_elimination", "sroa", *TIDYING)
        has_helpers = self._call_sources(code)
        module, analyses = self._simplify(self._linked(code.clone() if has_helpers else code))
        source = None
        if has_helpers and not any(analyses[root].is_recursive for root in self._roots):
            source = partial(self._without_helpers, code)
        elif not any(name.startswith(RECURSION) for name in module):  # that needs the real name
            source = partial(native.parse, module.text_for_callers())
        self._final_module.link_in(self._rewrite(module, analyses))
        self._make_source = source

    def _call_sources(self, code: Any) -> bool:
        """Of the callees that offer one. Returns whether there are any."""
        offered = {
            f.name for each in self._callees() for f in each.functions if not f.is_declaration
        }
        helpers = [
            f for f in code.functions if f.is_declaration and f.name + SOURCE_SUFFIX in offered
        ]
        for function in helpers:
            function.name += SOURCE_SUFFIX
        return bool(helpers)

    def _linked(self, code: Any) -> Module:
        for library in dict.fromkeys(self._linking_libraries):
            code.link_in(library._get_module_for_linking(), preserve=True)
        module = native.model_of(code)
        module.allow_full_unrolling()
        return module

    def _simplify(self, module: Module) -> tuple[Module, dict[str, Analysis]]:
        return simplify(module, self._roots, self.wishes.is_hot, self._run)

    def _rewrite(self, module: Module, analyses: dict[str, Analysis]) -> Any:
        module, analyses = settle_objects(module, analyses, self._roots, self._run)
        plans = {name: Plan(analysis) for name, analysis in analyses.items()}
        self.findings = Findings(plans).of(self._roots, self.definition)
        for name, plan in plans.items():
            carry_out(plan)
            if name in self._roots and (constants := constants_for(plan, self.extents)):
                add_version(plan.analysis.function, constants)
        code = native.parse(module.text_without_locations())
        for name, plan in plans.items():
            is_own = plan.analysis.function.is_edited or name.endswith(SOURCE_SUFFIX)
            if is_own and name not in self._roots and RECURSION + name not in module:
                _make_private(code.get_function(name))
        self._run(code, "always_inliner", "sccp", "simplify_cfg")
        return code

    def _run(self, code: Any, *passes: str) -> None:
        native.run_passes(code, self._codegen._tm, *passes)

    def _get_module_for_linking(self) -> Any:
        shared = super()._get_module_for_linking()
        make_source, self._make_source = self._make_source, None
        try:
            source = make_source and make_source()
        except Exception:  # callers then call the function as it is
            source = None
        if source:
            for callee in self._callees():  # for the bodies that were left out
                source.link_in(callee, preserve=True)
            for root in self._roots:
                source.get_function(root).name = root + SOURCE_SUFFIX
            shared.link_in(source)
            for root in self._roots:
                shared.get_function(root + SOURCE_SUFFIX).linkage = "linkonce_odr"
        return shared

    def _without_helpers(self, code: Any) -> Any:
        """A source has inlined no other one. So a caller sees which are shared, and can decide."""
        module = self._linked(code)
        for name in [each for each in module.functions if each.endswith(SOURCE_SUFFIX)]:
            module.declare_only(module.functions[name])
        return native.parse(self._simplify(module)[0].text_for_callers())


def _make_private(function: Any) -> None:
    """LLVM may now change its arguments, or suit it to the values that this module passes.

    So it needs a name of its own. The JIT's loader keeps even internal symbols in one table, and
    would bind a later module's weak definition of that name to this function.
    """
    function.name += ".private"
    function.linkage = "internal"
