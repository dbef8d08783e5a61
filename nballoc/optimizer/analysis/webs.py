"""Follow references: the pointers to MemInfos, which Numba counts.

A web is a set of values that phis and selects join. Counting is all or nothing for a web, since
a count on a phi cannot be told apart by where the value came from.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from nballoc.optimizer.analysis.flow import Flow, closure
from nballoc.optimizer.analysis.module import Function, Instruction
from nballoc.optimizer.analysis.runtime import COUNTING, DATA_OFFSET, INCREF, is_site

NOTHING = ("null", "undef", "poison", "zeroinitializer")
_DATA_FIELD = re.compile(rf"(?:\w+ )*i8, (?:ptr|i8\*) \S+, i64 {DATA_OFFSET}")
_MOST_REFERENCES = 32


@dataclass(eq=False)
class Web:
    values: list[str]
    sites: list[Instruction] = field(default_factory=list)  # the allocations
    arguments: list[str] = field(default_factory=list)
    is_foreign: bool = False  # some value is loaded from memory, or the like
    counts: list[Instruction] = field(default_factory=list)
    returns: list[Instruction] = field(default_factory=list)
    loans: list[Instruction] = field(default_factory=list)  # calls that only count it
    gifts: list[Instruction] = field(default_factory=list)  # calls that may keep it
    tests: list[Instruction] = field(default_factory=list)
    escapes: list[Instruction] = field(default_factory=list)  # every other use
    data: dict[Instruction, Instruction] = field(default_factory=dict)  # load -> its site

    @property
    def is_only_counted(self) -> bool:
        """Then a caller may pass null in place of the reference."""
        return not (self.returns or self.gifts or self.tests or self.escapes)


def find_webs(
    function: Function, flow: Flow, only_counts: Callable[[str | None, int], bool | None]
) -> list[Web]:
    """`only_counts(callee, position)` is None for a callee that is not Numba's."""

    def neighbours(value: str) -> Iterator[str]:
        definition = function.definitions[value]
        yield from (
            each for each in (definition.choices if definition else ()) if each in function.users
        )
        yield from (each.name for each in function.users[value] if each.is_choice and each.name)

    seeds = [call.name for call in function.calls if is_site(call)]
    seeds += [call.values[0] for call in function.calls if call.callee in COUNTING]
    seeds += [name for name in function.parameters if name.strip('%"').endswith(".0")]
    webs, seen = [], set[str | None]()
    for seed in seeds:
        if seed in function.users and seed not in seen:
            web = Web(list(closure([seed], neighbours)))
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
    only_counts: Callable[[str | None, int], bool | None],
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
            else web.loans
            if all(answers)
            else web.gifts
        )
        uses.append(user)
    elif (loads := _data_loads(function, user)) and (
        site := function.definitions[user.uses[0]]
    ) in web.sites:
        web.data.update(dict.fromkeys(loads, site))
    else:
        web.escapes.append(user)


def _data_loads(function: Function, field_address: Instruction) -> list[Instruction]:
    """The loads of a MemInfo's data pointer, if they are all that this address is used for."""
    if field_address.opcode != "getelementptr" or not _DATA_FIELD.fullmatch(field_address.rest):
        return []
    reached = closure(
        [field_address],
        lambda i: function.users[i.name or ""] if i.opcode != "load" and i.name else [],
    )
    uses = [each for each in list(reached)[1:] if each.opcode != "bitcast"]
    return uses if all(each.opcode == "load" for each in uses) else []


def origins(web: Web, function: Function) -> dict[str, list[Instruction]]:
    """For each value of a web, the sites that it may come from."""
    found: dict[str, list[Instruction]] = {value: [] for value in web.values}
    for site in web.sites:
        for value in closure(
            [site.name or ""], lambda v: [u.name or "" for u in function.users[v] if u.is_choice]
        ):
            found[value].append(site)
    return found


def may_be_balanced(web: Web, function: Function, flow: Flow) -> bool:
    """Whether some path drops or returns every reference that it takes to one argument.

    An extension may take one more on purpose, to keep the array alive after the call.
    """
    if len(web.values) > 1:
        return True
    change = dict.fromkeys(function.blocks.values(), 0)
    for each in (*web.counts, *web.returns):
        change[each.block] += 1 if each.callee == INCREF else -1
    states = closure(
        [(function.entry, change[function.entry])],
        lambda state: [
            (block, state[1] + change[block])
            for block in state[0].successors
            if abs(state[1]) < _MOST_REFERENCES and block in flow.normal
        ],
    )
    return any((block, 0) in states for block in flow.successes)
