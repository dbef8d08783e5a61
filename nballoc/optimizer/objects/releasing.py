"""The part of the lowerer that leaves nothing behind, however a function or a generator ends."""

import collections
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from numba import types
from numba.core import ir

from nballoc.compiler import patches
from nballoc.optimizer.arrays.variables import Variables, is_expression
from nballoc.optimizer.lowering.emitter import Typed
from nballoc.optimizer.objects import errors, exceptions
from nballoc.optimizer.objects.consumers import Consumer
from nballoc.optimizer.objects.duties import Duties
from nballoc.optimizer.objects.generators import finish
from nballoc.optimizer.objects.holdings import Holdings


class Releasing:
    def __init__(
        self, lowerer: Any, bodies: dict[int, list[Any]], tries: set[int], variables: Variables
    ) -> None:
        self._lowerer, self._context, self._has_try = lowerer, lowerer.context, bool(tries)
        self._points = lowerer.generator_info.yield_points if lowerer.generator_info else {}
        states = [each.live_vars for each in self._points.values()]
        self.consumer = Consumer(lowerer, Duties(variables, states))
        kinds = {name: lowerer.typeof(name) for name in variables.writers}
        self._counted = {
            name for name in kinds if errors.has_references(self._context, kinds[name])
        }
        self._ended = set(filter(self.consumer.has_duty, kinds))
        wanted = self._counted | self._ended
        self._has_state = any(wanted & each for each in states)
        self.holdings = Holdings(bodies, wanted.__contains__)
        self._in_try = {id(each) for label in tries for each in bodies[label]}
        self._stranded = collections.defaultdict[int, set[str]](set)  # by a handler's statement
        for body in (bodies[label] for label in tries if isinstance(bodies[label][-1], ir.Branch)):
            handler = bodies[body[-1].truebr]
            self._stranded[id(handler[0])] |= self.holdings.stranded(body, handler)

    def lower(self, statement: Any, as_usual: Callable[[], None]) -> None:
        builder, held = self._lowerer.builder, self.holdings.during(statement)
        self._drop_before(statement, held)
        exits = errors.ErrorExits(builder)
        with self.consumer.taking_yields(), self._forgetting_exceptions():
            as_usual()
        current, is_dynamic = builder.block, isinstance(statement, ir.DynamicRaise)
        instances = exits.new_instances() if self._is_construction(statement) else []
        is_needed = (held or instances or self._has_state) and id(statement) not in self._in_try
        if is_needed and (status := exits.join()):
            if is_dynamic:
                self._list_arguments(statement)
            errors.release(builder, instances)
            self._drop_all(held)
            if self._has_state:  # its references are gone, so it cannot go on
                finish(builder, self._own_generator())
            builder.ret(status)
            builder.position_at_end(current)

    def _drop_before(self, statement: Any, held: frozenset[str]) -> None:
        if stranded := self._stranded.get(id(statement)):
            self._end_generators(stranded, held)
            for name in sorted(stranded):
                self._lowerer.delvar(name)
        if isinstance(statement, ir.Del):
            self._end_generators([statement.value], held - {statement.value})
        elif isinstance(statement, ir.Return) and self._points:  # whose value goes nowhere
            self._drop_all(held)
        elif isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Yield):
            point, yielded = self._points[statement.value.index], statement.value.value.name
            self._drop_all(point.weak_live_vars - {yielded}, point.live_vars)

    def _is_construction(self, statement: Any) -> bool:
        callee = statement.value.func.name if is_expression(statement, "call") else None
        return bool(callee) and isinstance(self._lowerer.typeof(callee), types.ClassType)

    def _drop_all(self, names: Iterable[str], living: Iterable[str] = ()) -> None:
        """Just before the function returns, since the variables are not set to null."""
        self._end_generators(names, living)
        references = errors.held_references(self._lowerer, self._counted.intersection(names))
        errors.release(self._lowerer.builder, references)

    def _end_generators(self, dying: Iterable[str], living: Iterable[str]) -> None:
        if ending := self._values(self._ended.intersection(dying)):
            others = self._values(self._ended.intersection(living))
            self.consumer.end(self._lowerer.builder, ending, others, self._own_generator())

    def _values(self, names: Iterable[str]) -> dict[str, Typed]:
        return {n: Typed(self._lowerer.loadvar(n), self._lowerer.typeof(n)) for n in sorted(names)}

    def _own_generator(self) -> Any:
        lowerer = self._lowerer
        return lowerer.call_conv.get_arguments(lowerer.function)[0] if self._points else None

    def _forgetting_exceptions(self) -> Any:
        def forget_first(pass_on: Callable[[], None], status: Any) -> None:
            exceptions.forget_if_caught(self._context, self._lowerer.builder, status)
            pass_on()

        if not self._has_try:
            return nullcontext()
        return patches.PASS_ON_ERROR.intercepting(self._lowerer.builder, forget_first)

    def _list_arguments(self, statement: Any) -> None:
        names = [each.name for each in statement.exc_args if isinstance(each, ir.Var)]
        values = map(self._values(names).__getitem__, names)
        if references := errors.references_in(self._context, self._lowerer.builder, values):
            exceptions.list_references(self._context, self._lowerer.builder, references)
