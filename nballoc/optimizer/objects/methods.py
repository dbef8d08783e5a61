"""Lower a plain method once more, from its typed code, for an optimized caller to inline.

The copy means what the method means. It has the types and the frozen globals of the method's own
compilation, and is made only if both functions have the same options for arithmetic. The class and
its compiled methods stay as they are. A function that takes an instance counts as a method.
"""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from numba import types
from numba.core import compiler, ir, ir_utils
from numba.core.codegen import JITCodeLibrary
from numba.core.unsafe import eh
from numba.extending import is_jitted

from nballoc.optimizer.arrays.helpers import arithmetic_of, may_be_copied
from nballoc.optimizer.arrays.variables import is_expression, is_parallel_loop
from nballoc.optimizer.ir import native
from nballoc.optimizer.lowering.locations import is_numbas
from nballoc.optimizer.markers import SOURCE_SUFFIX
from nballoc.optimizer.objects.fields import INSTANCE
from nballoc.optimizer.rewriting.steps import simplify

_CLASSES = types.ClassType | types.ExceptionClass | types.EnumClass | types.TypeRef
_OF_TRY = eh.mark_try_block, eh.end_try_block, eh.exception_check, eh.exception_match
_TEXT = types.UnicodeType | types.StringLiteral


class _Source(JITCodeLibrary):
    """It only offers one function to be linked, and never becomes machine code."""

    parallel_sites = None

    def __init__(self, caller: Any, name: str, others: dict[str, "_Source"]) -> None:
        super().__init__(caller.codegen, name)
        self.wishes, self.others = caller.wishes, others

    def add_ir_module(self, ir_module: Any) -> None:
        code = native.parse(str(ir_module))
        shared = [each._get_module_for_linking() for each in dict.fromkeys(self._linking_libraries)]
        native.call_variants(code, shared, SOURCE_SUFFIX)
        module, _ = simplify(native.model_of(_linked(code, shared)), [self.name], False, self._run)
        code = _linked(native.parse(module.text_for_callers()), shared)  # some bodies were left out
        code.get_function(self.name).name += SOURCE_SUFFIX
        for function in code.functions:
            if not function.is_declaration and function.linkage.name == "external":
                function.linkage = "linkonce_odr"
        self._shared_module = code

    def _run(self, code: Any, *passes: str) -> None:
        native.run_passes(code, self._codegen._tm, *passes)

    def _ensure_finalized(self) -> None:
        """It needs no more than it has."""


def _linked(code: Any, callees: list[Any]) -> Any:
    for each in callees:
        code.link_in(each, preserve=True)
    return code


class Methods:
    """Those that one function calls. Their copies share the copies of the methods below."""

    def __init__(self, lowerer: Any) -> None:
        self._lowerer = lowerer
        self._sources: dict[str, _Source] = getattr(lowerer.library, "others", {})

    def declare(self, declare: Any, context: Any, module: Any, description: Any) -> Any:
        """In place of Numba's declaration of a callee."""
        is_own = module is self._lowerer.module and any(
            isinstance(each, INSTANCE) for each in description.argtypes
        )
        method = self._results.get(description.mangled_name) if is_own else None
        if method is None or not self._may_copy(method):
            return declare(context, module, description)
        self._lowerer.library.add_linking_library(self._source_of(method))
        renamed = copy.copy(description)
        renamed.mangled_name += SOURCE_SUFFIX
        return declare(context, module, renamed)

    @cached_property
    def _results(self) -> dict[str, Any]:
        kinds = {*self._lowerer.fndesc.typemap.values()}
        found = (each for kind in kinds for each in self._dispatchers_of(kind) if is_jitted(each))
        usual = (each for each in found if each._compiler.pipeline_class is compiler.Compiler)
        return {r.fndesc.mangled_name: r for each in usual for r in each.overloads.values()}

    def _dispatchers_of(self, kind: Any) -> Iterator[Any]:
        """A structref's methods are overloads."""
        if type(kind) is types.Dispatcher:
            yield kind.dispatcher
        elif isinstance(kind, types.ClassInstanceType):
            yield from kind.jit_methods.values()
            yield from (each for both in kind.jit_props.values() for each in both.values())
        elif isinstance(kind, types.BoundFunction) and isinstance(kind.this, types.StructRef):
            typing, overload = self._lowerer.context.typing_context, kind.template._overload_func
            for template in typing.resolve_value_type(overload).templates:
                yield from (each for each, _ in template._impl_cache.values())

    def _may_copy(self, method: Any) -> bool:
        """One from Numba's disk cache has no typed code, and an optimized one offers a source."""
        annotation = method.type_annotation
        if not hasattr(annotation, "blocks") or hasattr(method.library, "findings"):
            return False
        statements = (each for block in annotation.blocks.values() for each in block.body)
        return (
            not (method.objectmode or is_numbas(annotation.filename))
            and arithmetic_of(method.target_context) == arithmetic_of(self._lowerer.context)
            and all(_is_repeatable(each, annotation.typemap) for each in statements)
        )

    def _source_of(self, method: Any) -> _Source:
        caller, description = self._lowerer, method.fndesc
        sources, name = self._sources, description.mangled_name
        if name not in sources:
            source, blocks = _Source(caller.library, name, sources), method.type_annotation.blocks
            identity = method.type_annotation.func_id
            code = ir.FunctionIR(
                blocks,
                False,
                identity,
                ir.Loc(identity.filename, identity.firstlineno),
                ir_utils.build_definitions(blocks),
                identity.arg_count,
                identity.arg_names,
            )
            with method.target_context.push_code_library(source):
                type(caller)(method.target_context, source, description, code).lower()
            sources[name] = source
        return sources[name]


def _is_repeatable(statement: Any, typemap: Any) -> bool:
    """Whether it gets the same code whenever it is lowered."""
    if not isinstance(statement, ir.Assign):
        return not is_parallel_loop(statement)
    value, kind = statement.value, typemap[statement.target.name]
    if is_expression(statement, "call"):
        callee = typemap[value.func.name]
        is_try = getattr(callee, "typing_key", None) in _OF_TRY
        is_known = isinstance(callee, _CLASSES) or is_try
    else:
        is_known = isinstance(value, ir.Global | ir.FreeVar) and isinstance(kind, _CLASSES | _TEXT)
    return is_known or may_be_copied(statement, typemap)
