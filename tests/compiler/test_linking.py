import pytest
from numba import njit

from nballoc.compiler.decorators import routine
from tests.support import run_script


@routine
def tripled(value: int) -> int:
    return 3 * value


def test_a_routine_that_nobody_linked_links_itself():
    assert njit(lambda value: tripled(value) + 1)(5) == 16


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Pool", "Arena"])
def test_an_allocator_links_all_that_compiled_code_can_call(kind):
    """Every routine that the machine code of every method names, whatever path it is on."""
    code = f"""
        import gc, numba, numpy as np, nballoc
        from nballoc.compiler import decorators
        from nballoc.compiler.building import linking

        def Pool(pool):
            piece = pool.piece(pool.try_alloc(8).handle)
            views = piece.view(np.int8), piece.readonly_view(np.int8), pool.alloc(1).offset
            return views, pool.empty(1), pool.zeros(1), pool.available, pool.free(piece)

        def Arena(arena):
            return arena.empty(1), arena.zeros(1), arena.release(arena.mark())

        allocator = nballoc.{kind}()
        numba.typeof(allocator)
        linked = linking._linked.copy()
        function = numba.njit({kind})
        function(allocator)
        (text,) = function.inspect_llvm().values()
        routines = [each for each in gc.get_objects() if type(each) is decorators.routine]
        named = {{each for each in routines if each._symbol in text}}
        print(len(named) > 3, [each.__name__ for each in named - linked])
    """
    assert run_script(code) == "True []\n"


SWITCHES = {
    "best_fit": "nballoc.Allocator()",
    "debug": "nballoc.Allocator(policy='good_fit', debug=True)",
    "is_arena": "nballoc.Arena()",
    "recording": "nballoc.record().__enter__()",
}


@pytest.mark.slow
@pytest.mark.parametrize("feature", SWITCHES)
def test_a_feature_is_linked_when_it_is_switched_on_and_not_before(feature):
    code = f"""
        import nballoc
        from nballoc.compiler.building import linking

        def are_linked():
            return {{each in linking._linked for each in linking._postponed["{feature}"]}}

        nballoc.install()
        before = are_linked()
        switched_on = {SWITCHES[feature]}
        print(before, are_linked())
    """
    assert run_script(code) == "{False} {True}\n"
