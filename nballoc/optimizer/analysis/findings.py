"""Say, for each line of the user's that allocates, what became of its arrays."""

from collections.abc import Iterator
from typing import NamedTuple

from nballoc.optimizer.analysis import runtime
from nballoc.optimizer.analysis.calls import cells_called, is_opaque
from nballoc.optimizer.analysis.escape import Allocation
from nballoc.optimizer.analysis.placement import Placement, Plan
from nballoc.optimizer.ir.function import Instruction, Location
from nballoc.optimizer.markers import NOTE, Remark, Statement
from nballoc.optimizer.reasons import REASONS, Reason, Why

_BY_STATEMENT = {
    Statement.YIELD: Reason.YIELDED,
    Statement.RAISE: Reason.RAISED,
    Statement.SET_FIELD: Reason.IN_FIELD,
    Statement.CONTAINER: Reason.IN_CONTAINER,
    Statement.PRANGE: Reason.IN_PRANGE,
    Statement.OBJECT_MODE: Reason.IN_OBJECT_MODE,
}
_NO_SITES = Reason.OBJECT, Reason.OPAQUE, Reason.INSIDE, Reason.OVERLAP_COPY


class Finding(NamedTuple):
    filename: str
    line: int
    reason: Reason
    detail: int = 0  # the bytes of the array, or the line that lets it out
    why: Why = Why.NONE  # it is not fused
    culprit: int = 0  # the line that is to blame for that


class Findings:
    """What only an exception's message allocates is left out."""

    def __init__(self, plans: dict[str, Plan]) -> None:
        self._plans = plans
        self._seen: set[tuple[str, Location, bool]] = set()

    def of(self, roots: list[str], definition: Location) -> list[Finding]:
        roots = [root for root in roots if self._plans[root].analysis.flow.has_numba_convention]
        found = dict.fromkeys(each for root in roots for each in self._in(root, definition, False))
        parallel = {each[:2] for each in found if each.reason is Reason.PARALLEL}
        assigned = {each[:2] for each in found if each.reason is Reason.ASSIGNED}
        hidden = {(*at, why) for at in parallel for why in (Reason.PARALLEL, Reason.INSIDE)}
        hidden |= {(*at, Reason.FUSED) for at in assigned}
        return [each for each in found if each[:3] not in hidden]

    def _in(self, name: str, caller: Location, is_apart: bool) -> Iterator[Finding]:
        """A function without lines of its own, such as one of Numba's, gets the caller's."""
        if (name, caller, is_apart) in self._seen:
            return
        self._seen.add((name, caller, is_apart))
        analysis = self._plans[name].analysis
        for each in analysis.function.instructions:
            if (each.globals or each.opcode == "call") and each.block in analysis.flow.normal:
                place = each.location or caller
                if fate := self._fate(self._plans[name], each):
                    yield _finding(place, *((Reason.INSIDE, 0) if is_apart else fate))
                for other in each.globals:
                    if other in self._plans and not runtime.is_routine(other):
                        is_own = other == each.callee and not other.startswith("nballoc.")
                        yield from self._in(other, place, is_apart or not is_own)

    def _fate(self, plan: Plan, call: Instruction) -> tuple[Reason, int] | None:
        if call.opcode != "call" or not is_opaque(call):
            return _fate(plan, call)
        targets = (each.removeprefix(runtime.RECURSION) for each in cells_called(call))
        is_back = all(each in self._plans for each in targets)  # a recursion that is in sight
        return None if is_back else (Reason.OPAQUE, 0)


def _finding(place: Location, reason: Reason, detail: int) -> Finding:
    """For a temporary array, the lowering has remarked what it is for, or why it is not fused."""
    filename, line, column = place
    _, why, distance = Remark.in_column(column)
    is_temporary = reason in (Reason.VARIABLE, Reason.LARGE)
    if isinstance(why.value, Reason):
        is_meant = why.value.kind is reason.kind and (is_temporary or reason not in _NO_SITES)
        return Finding(filename, line, *((why.value,) if is_meant else (reason, detail)))
    if not is_temporary:
        return Finding(filename, line, reason, detail)
    return Finding(filename, line, reason, detail, why, 0 if distance is None else line + distance)


def _fate(plan: Plan, call: Instruction) -> tuple[Reason, int] | None:
    if call.callee == NOTE:
        reason = REASONS[call.operands[0].integer or 0]
        return reason, (call.operands[1].integer or 0) if "{" in reason.text else 0
    if call.callee == runtime.ALLOCATE_RAW:
        return Reason.OVERLAP_COPY, 0
    if call.callee.startswith(runtime.WITH_WORK_ARRAYS):
        return Reason.WORK_ARRAYS, 0
    if not runtime.is_site(call):
        is_object = runtime.allocates(call.callee) or runtime.resizes(call.callee)
        return (Reason.OBJECT, 0) if is_object else None
    for placement in plan.placements:
        if placement.allocation.call is call:
            return _fate_of_owned(placement)
    allocation = next(each for each in plan.analysis.allocations if each.call is call)
    return (Reason.UNNAMED, 0) if allocation.web in plan.unnamed else _fate_on_heap(allocation)


def _fate_of_owned(placement: Placement) -> tuple[Reason, int]:
    nbytes = placement.allocation.nbytes
    if placement.allocation.is_returned and placement.allocation.is_object:
        return Reason.OBJECT_RETURNED, 0
    if placement.allocation.is_returned:
        return Reason.CARRIED_OUT if placement.is_in_loop else Reason.RETURNED, 0
    if placement.contents:
        return Reason.CONSTANT, 0
    if nbytes is None:
        return Reason.VARIABLE, 0
    return Reason.LARGE if placement.needs_heap else Reason.SMALL, nbytes


def _fate_of_object(allocation: Allocation) -> tuple[Reason, int]:
    if allocation.is_returned:
        return Reason.OBJECT_RETURNED, 0
    if allocation.escape is None:
        return Reason.OBJECT_MIXED, 0
    return Reason.OBJECT_KEPT, (allocation.escape.location or Location("", 0, 0)).line


def _fate_on_heap(allocation: Allocation) -> tuple[Reason, int]:
    escape = allocation.escape
    if allocation.is_object:
        return _fate_of_object(allocation)
    if escape is None:
        return Reason.RETURNED if allocation.is_returned else Reason.MIXED, 0
    _, line, column = escape.location or ("", 0, 0)
    if (statement := Remark.in_column(column).statement) in _BY_STATEMENT:
        return _BY_STATEMENT[statement], line
    if allocation.is_address_leak:
        return Reason.ADDRESS, line
    return Reason.PASSED if escape.opcode == "call" else Reason.STORED, line
