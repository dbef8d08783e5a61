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
from nballoc.optimizer.markers import SOURCE_SUFFIX, VERSIONS
from nballoc.optimizer.reasons import Reason
from nballoc.optimizer.rewriting.finishing import finished, finished_plainly
from nballoc.optimizer.rewriting.mathematics import keep_library_calls
from nballoc.optimizer.rewriting.steps import TIDYING, settle_objects, simplify
from nballoc.optimizer.versions import entry
from nballoc.optimizer.versions.keys import Caller, key_of
from nballoc.optimizer.versions.template import Template, has_own_state, may_lack
from nballoc.optimizer.wishes import Wishes

_PYTHON_WRAPPER = "_ZN7cpython"


class OptimizingLibrary(JITCodeLibrary):
    """It also offers each function as it was before the rewriting, for optimized callers."""

    body: Any = None  # the IR module with the function itself; the others hold wrappers
    definition: Location
    extents: Mapping[str, int]  # the findings are those of the version for these, if it has one
    caller: Caller | None  # the wrapper that may ask for versions
    owner: str  # names the function in whose cache they are kept
    wishes: Wishes
    findings: list[Finding]
    parallel_sites: list[Finding] | None = None  # those of a parallel loop that was just lowered
    has_split_blocks = False  # the lowering has done that, and they must not be joined too early
    failure: Exception | None = None
    _make_source: Callable[[], Any] | None = None  # until a caller has asked for it
    _roots: list[str]
    _versioned: str | None = None  # the root that has versions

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
                self._optimize(text, ir_module)
                return
            except Exception as error:  # a fault of the optimizer's must not stop the program
                self.failure = error
        self.add_llvm_module(finished_plainly(native.model_of(native.parse(text))))

    def add_llvm_module(self, code: Any) -> None:
        """Python's wrapper calls the entry that has the versions."""
        if self._versioned and any(f.name.startswith(_PYTHON_WRAPPER) for f in code.functions):
            code.get_function(self._versioned).name += entry.SUFFIX
        super().add_llvm_module(code)

    def _has_arrays(self, ir_module: Any) -> bool:
        names = (f.name for callee in self._callees() for f in callee.functions)
        return any(f.name.startswith("NRT_") for f in ir_module.functions) or ALLOCATE in names

    def _callees(self) -> list[Any]:
        libraries = (each for each in dict.fromkeys(self._linking_libraries) if each.name != "nrt")
        return [each._get_module_for_linking() for each in libraries]

    def _optimize(self, text: str, ir_module: Any) -> None:
        code = native.parse(text)
        joining = () if self.has_split_blocks else ("simplify_cfg",)
        self._run(code, *joining, "dead_code_elimination", "sroa", *TIDYING)
        has_helpers = native.call_variants(code, self._callees(), SOURCE_SUFFIX)
        module, analyses = self._simplify(self._linked(code.clone() if has_helpers else code))
        source = None
        if has_helpers and not any(analyses[root].is_recursive for root in self._roots):
            source = partial(self._without_helpers, code)
        elif not any(name.startswith(RECURSION) for name in module):  # that needs the real name
            source = partial(native.parse, module.text_for_callers())
        module, analyses = settle_objects(module, analyses, self._roots, self._run)
        plans = {name: Plan(analysis) for name, analysis in analyses.items()}
        self.findings = Findings(plans).of(self._roots, self.definition)
        template = self._template(module, plans)
        code = finished(module, plans, self._roots, self._run)
        if template and not has_own_state(code):
            self._add_versions(code, template, ir_module.get_global(template.root).ftype)
        self._final_module.link_in(code)
        self._make_source = source

    def _linked(self, code: Any) -> Module:
        for library in dict.fromkeys(self._linking_libraries):
            code.link_in(library._get_module_for_linking(), preserve=True)
        module = native.model_of(code)
        module.allow_full_unrolling()
        for name in [each for each in module.functions if each.startswith(VERSIONS)]:
            module.declare_only(module.functions[name])  # the general version stands for them
        return module

    def _simplify(self, module: Module) -> tuple[Module, dict[str, Analysis]]:
        return simplify(module, self._roots, self.wishes.is_hot, self._run)

    def _template(self, module: Module, plans: dict[str, Plan]) -> Template | None:
        """None if the function gets no versions. A generator has several roots, and gets none."""
        analyses = {name: plan.analysis for name, plan in plans.items()}
        roots = [each for each in self._roots if analyses[each].flow.has_numba_convention]
        key = key_of(analyses, roots[0], self.caller) if self.caller and len(roots) == 1 else ()
        if not key:
            return None
        for plan in plans.values():
            keep_library_calls(plan)
        offered = native.defined_in(self._callees())
        imports = sorted(n for n in offered.intersection(module) if may_lack(module, n))
        text = module.text_for_callers() if self.extents else module.text_without_locations()
        return Template(text, roots[0], key, tuple(imports), self.owner)

    def _add_versions(self, code: Any, template: Template, prototype: Any) -> None:
        assert self.caller
        if values := template.values_among(self.extents):
            _, plans = template.planned(values, "version", self._run)
            special = Findings(plans).of(["version"], self.definition)
            self.findings = [_beside(self.findings, each) for each in special]
        code.link_in(native.parse(entry.text_of(template, prototype, self.caller)))
        self._versioned = template.root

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


def _beside(general: list[Finding], special: Finding) -> Finding:
    """Tell an array that is small only in a version from one that is always small."""
    is_always = special.reason is not Reason.SMALL or special in general
    return special if is_always else special._replace(reason=Reason.SMALL_IN_VERSION)
