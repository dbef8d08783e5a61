"""A changed Numba must give an error, and never a corruption."""

import pytest

from nballoc.compiler.assumptions import Assumption, holds
from tests.support import run_script

USERS = """
import nballoc
for call in (nballoc.Pool, nballoc.Allocator, nballoc.Arena, nballoc.install):
    try:
        call()
    except RuntimeError as error:
        print(error)
"""


@pytest.mark.parametrize("assumption", Assumption)
def test_it_holds_here(assumption):
    assert holds(assumption)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sabotage", "assumption"),
    [
        ("meminfo.MEMINFO_FIELDS = meminfo.MEMINFO_FIELDS[::-1]", Assumption.MEMINFO),
        ("meminfo.ALLOCATOR_FIELDS = 'free', 'malloc', 'realloc', 'opaque'", Assumption.MEMINFO),
        ("del meminfo._nrt_python.c_helpers['MemInfo_release']", Assumption.MEMINFO),
        ("threads._thread_identity.call = lambda: 0", Assumption.THREAD_POINTER),
    ],
)
def test_every_user_is_refused(sabotage, assumption):
    imports = "from nballoc.compiler.runtime import meminfo; from nballoc.system import threads"
    code = f"{imports}\n{sabotage}\n{USERS}"
    assert run_script(code).count(assumption.value) == 4


@pytest.mark.slow
def test_without_a_gil_a_replaced_default_stays_alive():
    code = """
        import contextvars, weakref
        from nballoc.compiler.runtime import numpy_handler
        for is_free_threaded in (0, 1):
            numpy_handler.sysconfig.get_config_var = lambda name: is_free_threaded
            variable = contextvars.ContextVar("test", default=set())
            old = weakref.ref(contextvars.Context().run(variable.get))
            numpy_handler.replace_default(variable, 7)
            print(old(), variable.get())
    """
    assert run_script(code) == "None 7\nset() 7\n"
