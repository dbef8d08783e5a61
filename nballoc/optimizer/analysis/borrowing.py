"""Find the references from memory, such as an array in a field, that need no count of their own.

Somebody holds such a reference when it is loaded. If nothing can drop a reference from there to
its last use, that holder keeps the block alive. And if its counts cancel on every path, leaving
them all out changes no count that anybody can see.
"""

from nballoc.optimizer.analysis.balance import is_balanced
from nballoc.optimizer.analysis.flow import Flow, Liveness
from nballoc.optimizer.analysis.webs import Web
from nballoc.optimizer.ir.function import Instruction


def borrowed_webs(webs: list[Web], flow: Flow, drops: dict[Instruction, list[str]]) -> list[Web]:
    """The drops of a borrowed web go with its other counts, and so endanger no other."""
    loaded = (web for web in webs if web.is_foreign and web.counts)
    borrowed = [web for web in loaded if not (web.sites or web.returns) and is_balanced(web, flow)]
    if not borrowed:
        return []
    liveness = Liveness(flow, (value for web in borrowed for value in web.values))
    survivors = {each: liveness.after(each) for each in drops}
    while True:
        uncounted = {value for web in borrowed for value in web.values}
        remaining = (each for each, dropped in drops.items() if not uncounted.issuperset(dropped))
        at_risk = {value for each in remaining for value in survivors[each]}
        if at_risk.isdisjoint(uncounted):
            return borrowed
        borrowed = [web for web in borrowed if at_risk.isdisjoint(web.values)]
