"""Follow references: the pointers to MemInfos, which Numba counts.

A web is a set of values that phis and selects join. Counting is all or nothing for a web, since
a count on a phi cannot be told apart by where the value came from.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from nballoc.optimizer.analysis import convention
from nballoc.optimizer.analysis.flow import Flow, closure
from nballoc.optimizer.analysis.runtime import COUNTING, is_site
from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.ir.slots import DATA_OFFSET
from nballoc.optimizer.ir.syntax import NOTHING


@dataclass(eq=False)
class Web:
    values: dict[str, None]  # an ordered set
    sites: list[Instruction] = field(default_factory=list)  # the allocations
    arguments: list[str] = field(default_factory=list)
    is_foreign: bool = False  # some value is loaded from memory, or the like
    counts: list[Instruction] = field(default_factory=list)
    returns: list[Instruction] = field(default_factory=list)
    counting_calls: list[Instruction] = field(default_factory=list)  # they only count it
    keeping_calls: list[Instruction] = field(default_factory=list)  # they may keep it
    tests: list[Instruction] = field(default_factory=list)
    escapes: list[Instruction] = field(default_factory=list)  # every other use
    data: dict[Instruction, Instruction] = field(default_factory=dict)  # load -> its site
    fields: dict[str, Instruction] = field(default_factory=dict)  # what those load from -> the site

    @property
    def is_only_counted(self) -> bool:
        return not (self.returns or self.keeping_calls or self.tests or self.escapes)


def find_webs(
    function: Function, flow: Flow, only_counts: Callable[[str, int], bool | None]
) -> list[Web]:
    """`only_counts(callee, position)` is None for a callee that is not Numba's."""

    def neighbours(value: str) -> Iterator[str]:
        definition = function.definitions[value]
        yield from (
            each for each in (definition.choices if definition else ()) if each in function.users
        )
        yield from (each.name for each in function.users[value] if each.is_choice)

    seeds = [call.name for call in function.calls if is_site(call)]
    seeds += [call.values[0] for call in function.calls if call.callee in COUNTING]
    seeds += filter(convention.may_be_reference, function.parameters)
    webs, seen = [], set[str]()
    for seed in seeds:
        if seed in function.users and seed not in seen:
            web = Web(closure([seed], neighbours))
            seen.update(web.values)
            for value in web.values:
                _add_definition(web, function, flow, value)
            for user in dict.fromkeys(user for each in web.values for user in function.users[each]):
                _add_use(web, function, flow, user, only_counts)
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
    web: Web,
    function: Function,
    flow: Flow,
    user: Instruction,
    only_counts: Callable[[str, int], bool | None],
) -> None:
    if user.is_choice:
        return
    if user.callee in COUNTING:
        web.counts.append(user)
    elif user.opcode == "icmp":
        web.tests.append(user)
    elif user in flow.result_stores:
        web.returns.append(user)
    elif user.opcode == "call":
        answers = {
            only_counts(user.callee, at) for at, v in enumerate(user.values) if v in web.values
        }
        uses = (
            web.escapes
            if None in answers or not answers
            else web.counting_calls
            if all(answers)
            else web.keeping_calls
        )
        uses.append(user)
    elif not _add_data_loads(web, function, user):
        web.escapes.append(user)


def _add_data_loads(web: Web, function: Function, start: Instruction) -> bool:
    """Whether this finds the data pointer in a new MemInfo, and only to load it."""
    site = (
        function.definitions.get(start.values[1]) if start.constant_offset == DATA_OFFSET else None
    )
    if site is None or site not in web.sites:
        return False
    reached = closure([start], lambda i: function.users[i.name] if _is_field(i, start) else [])
    loads = [each for each in reached if not _is_field(each, start)]
    if any(each.opcode != "load" for each in loads):
        return False
    web.data.update(dict.fromkeys(loads, site))
    web.fields.update((each.name, site) for each in reached if _is_field(each, start))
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
