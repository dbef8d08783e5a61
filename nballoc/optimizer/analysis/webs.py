"""Follow references: the pointers to MemInfos, which Numba counts.

A web is a set of values that phis and selects join. Counting is all or nothing for a web, since
a count on a phi cannot be told apart by where the value came from.
"""

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from nballoc.optimizer.analysis import convention
from nballoc.optimizer.analysis.flow import Flow, closure
from nballoc.optimizer.analysis.runtime import COUNTING, RESIZE_LIST, is_site
from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.ir.slots import DATA_OFFSET
from nballoc.optimizer.ir.syntax import NOTHING
from nballoc.optimizer.markers import ROOM


class Use(enum.IntEnum):
    """The most that a callee does with a reference."""

    COUNTS = enum.auto()
    READS = enum.auto()  # it finds the address in the MemInfo, and lets neither out
    KEEPS = enum.auto()
    UNKNOWN = enum.auto()  # it is not Numba's


@dataclass(eq=False)
class Web:
    values: dict[str, None]  # an ordered set
    sites: list[Instruction] = field(default_factory=list)  # the allocations
    arguments: list[str] = field(default_factory=list)
    is_foreign: bool = False  # some value is loaded from memory, or the like
    counts: list[Instruction] = field(default_factory=list)
    returns: list[Instruction] = field(default_factory=list)
    counting_calls: list[Instruction] = field(default_factory=list)  # they only count it
    reading_calls: list[Instruction] = field(default_factory=list)
    keeping_calls: list[Instruction] = field(default_factory=list)  # they may keep it
    tests: list[Instruction] = field(default_factory=list)  # comparisons, and questions for room
    resizes: list[Instruction] = field(default_factory=list)
    escapes: list[Instruction] = field(default_factory=list)  # every other use
    data: dict[Instruction, Instruction] = field(default_factory=dict)  # load -> its site
    fields: dict[str, Instruction] = field(default_factory=dict)  # what those load from -> the site
    lookups: list[Instruction] = field(default_factory=list)  # of the address, in any MemInfo
    addresses: list[str] = field(default_factory=list)  # all that lookups and resizes give
    has_other_lookups: bool = False  # than in the very result of a site

    @property
    def is_only_counted(self) -> bool:
        return self.is_only_read and not (self.tests or self.lookups or self.reading_calls)

    @property
    def is_only_read(self) -> bool:
        return self.stays_inside and not self.resizes

    @property
    def stays_inside(self) -> bool:
        is_asked = any(each.callee == ROOM for each in self.tests)
        return not (self.returns or self.keeping_calls or self.escapes or is_asked)


def find_webs(function: Function, flow: Flow, use_by: Callable[[str, int], Use]) -> list[Web]:
    """`use_by` takes a callee and the position of an argument."""

    def neighbours(value: str) -> Iterator[str]:
        definition = function.definitions[value]
        yield from (
            each for each in (definition.choices if definition else ()) if each in function.users
        )
        yield from (each.name for each in function.users[value] if each.is_choice)

    seeds = [call.name for call in function.calls if is_site(call)]
    seeds += [each for call in function.calls if call.callee in COUNTING for each in call.uses]
    seeds += filter(convention.may_be_reference, function.parameters)
    webs, seen = [], set[str]()
    for seed in seeds:
        if seed in function.users and seed not in seen:
            web = Web(closure([seed], neighbours))
            seen.update(web.values)
            for value in web.values:
                _add_definition(web, function, flow, value)
            for user in dict.fromkeys(user for each in web.values for user in function.users[each]):
                _add_use(web, function, flow, user, use_by)
            webs.append(web)
    return webs


def _add_definition(web: Web, function: Function, flow: Flow, value: str) -> None:
    definition = function.definitions[value]
    if definition is None and flow.has_numba_convention:
        web.arguments.append(value)
    elif definition is not None and is_site(definition):
        web.sites.append(definition)
    else:
        choices = definition.choices if definition else []
        is_known = all(each in function.users or each in NOTHING for each in choices)
        web.is_foreign |= not (choices and is_known)


def _add_use(
    web: Web, function: Function, flow: Flow, user: Instruction, use_by: Callable[[str, int], Use]
) -> None:
    if user.is_choice:
        return
    if user.callee in COUNTING:
        web.counts.append(user)
    elif user.opcode == "icmp" or (user.callee == ROOM and user.operands[3].integer):
        web.tests.append(user)
    elif user in flow.result_stores:
        web.returns.append(user)
    elif user.callee == RESIZE_LIST:
        web.resizes.append(user)
        web.addresses.append(user.name)
    elif user.opcode == "call":
        uses = (use_by(user.callee, at) for at, v in enumerate(user.values) if v in web.values)
        lists = web.counting_calls, web.reading_calls, web.keeping_calls, web.escapes
        dict(zip(Use, lists, strict=True))[max(uses, default=Use.UNKNOWN)].append(user)
    elif not _add_lookup(web, function, user):
        web.escapes.append(user)


def _add_lookup(web: Web, function: Function, start: Instruction) -> bool:
    """Whether this finds the data pointer in a MemInfo, and only to load it."""
    if start.constant_offset != DATA_OFFSET:
        return False
    reached = closure([start], lambda i: function.users[i.name] if _is_field(i, start) else [])
    loads = [each for each in reached if not _is_field(each, start)]
    if any(each.opcode != "load" for each in loads):
        return False
    web.lookups.append(start)
    web.addresses += (each.name for each in loads)
    site = function.definitions[start.values[1]]
    if site is not None and site in web.sites:
        web.data.update(dict.fromkeys(loads, site))
        web.fields.update((each.name, site) for each in reached if _is_field(each, start))
    else:
        web.has_other_lookups = True
    return True


def _is_field(instruction: Instruction, start: Instruction) -> bool:
    return instruction is start or instruction.opcode == "bitcast"


def origins(web: Web, function: Function) -> dict[str, list[Instruction]]:
    """For each value of a web, the sites that it may come from."""
    found: dict[str, list[Instruction]] = {value: [] for value in web.values}
    for site in web.sites:
        for value in closure(
            [site.name], lambda v: [u.name for u in function.users[v] if u.is_choice]
        ):
            found[value].append(site)
    return found
