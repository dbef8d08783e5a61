"""Answer the tests for overlap that the lowering has marked."""

from nballoc.optimizer.analysis.addresses import certainly_inside
from nballoc.optimizer.analysis.escape import Analysis
from nballoc.optimizer.ir.syntax import flag
from nballoc.optimizer.markers import OVERLAP


def answer_overlaps(analysis: Analysis) -> bool:
    """Replace the tests whose answer is no. Returns whether there were any.

    An array that does not escape is reached only through its own trail of addresses.
    """
    tests = [call for call in analysis.function.calls if call.callee == OVERLAP]
    if not tests:
        return False
    trails = [
        each.trail for each in analysis.allocations if each.escape is None and not each.web.escapes
    ]
    inside, has_answered = certainly_inside(analysis.function, trails), False
    for test in tests:
        addresses = test.values[1:]
        is_shared = any(all(each in trail.values for each in addresses) for trail in trails)
        if not is_shared and not inside.isdisjoint(addresses):
            test.become(flag(False))
            has_answered = True
    return has_answered
