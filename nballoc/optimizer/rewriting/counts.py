"""Remove the counts that are needless."""

from collections.abc import Callable

from nballoc.optimizer.analysis.calls import may_raise
from nballoc.optimizer.analysis.escape import Analysis, analyse
from nballoc.optimizer.analysis.runtime import INCREF
from nballoc.optimizer.analysis.webs import Web
from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.function import Function
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.ir.syntax import NULL, POINTER, VOID, Operand
from nballoc.optimizer.markers import RELEASE


def remove_counts(web: Web) -> None:
    """A release goes on dropping its other references."""
    for count in web.counts:
        if count.callee != RELEASE:
            count.remove()
        else:
            for position in (at for at, value in enumerate(count.values) if value in web.values):
                count.set_argument(position, NULL)


def stop_counting(
    web: Web, analysis: Analysis, release: Callable[[Builder, Operand], None]
) -> None:
    """For a web that the function may own. `release` writes a drop at an exit."""
    function = analysis.function
    remove_counts(web)
    for store in web.returns:  # the caller gets a reference of its own
        Builder.before(store).call(VOID, INCREF, store.operands[0])
    for call in web.counting_calls if web.sites else ():
        for position in (at for at, value in enumerate(call.values) if value in web.values):
            call.set_argument(position, NULL)
    # The caller's reference may be one that this function drops, in a list or a field.
    for name in web.arguments if analysis.drops_foreign else ():
        Builder.at_entry(function).call(VOID, INCREF, argument := Operand(POINTER, name))
        for exit_ in function.exits:
            release(Builder.before(exit_), argument)
    function.note_edit()


def spare_arguments(module: Module, functions: list[Function]) -> None:
    """Numba's own code leaks a count on each argument when it raises. Here it takes none.

    This comes before inlining, after which those counts could not be told from the caller's.
    """
    plain = (each for each in functions if RELEASE not in each.globals and each.is_shared)
    leaking = [each.name for each in plain if INCREF in each.globals and may_raise(each)]
    for name, analysis in analyse(module, leaking).items():
        for web in analysis.webs if name in leaking else ():
            if web.counts and not web.sites and analysis.may_own(web):
                stop_counting(web, analysis, Builder.release)
