"""`np.array([[...], [...]])` without its lists."""

import itertools
from typing import Any

from numba import types
from numba.np import arrayobj

from nballoc.compiler.language.llvm import WORD
from nballoc.optimizer.arrays.graph import Graph
from nballoc.optimizer.arrays.variables import NUMBER, is_expression


class Literals:
    """For one block. The variable of a list that is not made holds zeros."""

    def __init__(self, lowerer: Any, graph: Graph) -> None:
        self._lowerer, self._graph = lowerer, graph
        self._items: dict[str, Any] = {}  # by the name of such a list
        for call in (each.value for each in graph.body if is_expression(each, "call")):
            lists: list[Any] = []
            is_array = graph.variables.callee(call) == ("numpy", "array")
            if is_array and call.args and self._shape(call.args[0], lists):
                self._items.update((each.target.name, None) for each in lists)

    def _shape(self, variable: Any, lists: list[Any]) -> tuple[int, ...] | None:
        """The shape of a rectangular nest of lists of numbers. It appends their statements."""
        graph, kind = self._graph, self._graph.variables.type(variable)
        if isinstance(kind, NUMBER):
            return ()
        built = graph.variables.definition(variable, "build_list")
        readers = graph.variables.readers[variable.name]
        if not isinstance(kind, types.List) or graph.position(built) is None or len(readers) != 1:
            return None
        if readers[0].list_vars().count(variable) != 1:
            return None
        lists.append(built)
        shapes = {self._shape(item, lists) for item in built.value.items}
        shape = shapes.pop() if len(shapes) == 1 else None
        return None if shape is None else (len(built.value.items), *shape)

    def lower(self, kind: Any, statement: Any) -> Any:
        """The value of an assignment that is part of a literal, or else None."""
        if statement.target.name in self._items:
            self._items[statement.target.name] = [
                self._item(each, kind) for each in statement.value.items
            ]
            return self._lowerer.context.get_constant_null(kind)
        is_call = is_expression(statement, "call") and statement.value.args
        if is_call and self._items.get(statement.value.args[0].name):
            return self._array(kind, statement.value)
        return None

    def _item(self, variable: Any, owner: Any) -> Any:
        """An inner list, or a number as the list would hold it."""
        inner = self._items.get(variable.name)
        return inner or (self._lowerer._cast_var(variable, owner.dtype), owner.dtype)

    def _array(self, kind: Any, call: Any) -> Any:
        context, builder = self._lowerer.context, self._lowerer.builder
        result, items = (
            self._graph.variables.calltypes[call].return_type,
            self._items[call.args[0].name],
        )
        shape = [len(items)]
        while isinstance(items[0], list):
            shape.append(len(items[0]))
            items = list(itertools.chain.from_iterable(items))
        array = arrayobj._empty_nd_impl(context, builder, result, [WORD(each) for each in shape])
        for position, (value, item_type) in enumerate(items):
            item = context.cast(builder, value, item_type, result.dtype)
            arrayobj.store_item(
                context, builder, result, item, builder.gep(array.data, [WORD(position)])
            )
        return context.cast(builder, array._getvalue(), result, kind)
