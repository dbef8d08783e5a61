"""All that nballoc changes in Numba, NumPy and Python, in the order in which a program meets it.

No other module writes to them. Each change waits until a feature needs it, and leaves other code
working as it did. What nballoc merely registers is not listed: its types and overloads, listeners
to Numba's events, and callbacks for the garbage collector, a thread's end and `fork`.
"""

import functools
import operator
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from numba.core import ir, ir_utils, rewrites
from numba.core.runtime import _nrt_python

from nballoc._interrupts import deferring_ctrl_c
from nballoc.compiler.extending.locks import compiler_lock
from nballoc.compiler.language.llvm import define_symbol
from nballoc.compiler.runtime import numpy_handler

Wrapper = Callable[..., Any]  # takes the function that it stands in for, and then the arguments


class Patch:
    """A function of another package, by its full name, that nballoc can stand in front of.

    The self-test checks the names of its `parameters`, where they are given.
    """

    def __init__(self, name: str, parameters: str = "", *, alias: str = "") -> None:
        self.name, self.parameters = name, parameters
        self.names = (name, alias) if alias else (name,)
        self._wrappers: list[Wrapper] = []
        self._call: Wrapper

    def wrap(self, wrapper: Wrapper) -> None:
        """Send every call through `wrapper`, before any earlier one. A repeat does nothing."""
        with deferring_ctrl_c(), compiler_lock:
            if not self._wrappers:
                self._call = original = pkgutil.resolve_name(self.name)
                self._assign(functools.wraps(original)(lambda *a, **k: self._call(*a, **k)))
            if wrapper not in self._wrappers:
                self._call = functools.partial(wrapper, self._call)
                self._wrappers.append(wrapper)

    @contextmanager
    def during(self, wrapper: Wrapper) -> Iterator[None]:
        """Like `wrap`, but only for a block. It is for code that holds the compiler's lock."""
        original = getattr(self._owners[0], self._attribute)
        try:
            self._assign(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
            yield
        finally:
            self._assign(original)

    def intercepting(self, builder: Any, stand_in: Wrapper) -> AbstractContextManager[None]:
        """Send a code generator's calls for one builder to `stand_in(emit, *other_arguments)`.

        What Numba compiles meanwhile has another builder.
        """

        def choose(original: Wrapper, context: Any, given: Any, *rest: Any) -> Any:
            if given is not builder:
                return original(context, given, *rest)
            return stand_in(lambda: original(context, given, *rest), *rest)

        return self.during(choose)

    @property
    def _attribute(self) -> str:
        return self.name.rpartition(".")[2]

    @functools.cached_property
    def _owners(self) -> list[Any]:
        return [pkgutil.resolve_name(name.rpartition(".")[0]) for name in self.names]

    def _assign(self, function: Wrapper) -> None:
        for owner in self._owners:
            setattr(owner, self._attribute, function)


# When nballoc is imported.


def redirect_numbas_helper(helper: str, jump: int) -> None:
    """Compiled code gets arrays and objects through jumps, which lead to Numba's routines for now.

    Numba registers its helpers when it first compiles, which may be before or after this.
    """
    _nrt_python.c_helpers[helper] = jump
    define_symbol(f"NRT_{helper}", jump)


def add_rewrite(rewrite: type) -> None:
    """Each typed function is searched for a piece's `view`, and for marks in `prange` loops."""
    rewrites.register_rewrite("after-inference")(rewrite)


# When a function that deals in pieces is first compiled.


def add_alias_rule(rule: Callable[..., None]) -> None:
    """A write to a piece's view is not taken for dead code."""
    earlier = ir_utils.alias_analysis_extensions.get(ir.Assign, lambda *_: None)

    def both(*analysis: Any) -> None:
        rule(*analysis)
        earlier(*analysis)

    ir_utils.alias_analysis_extensions[ir.Assign] = both


# From the first `use` or `install` on.

# A `MemoryError` gets a note that says why the allocator has refused.
NUMPY_MEMORY_ERROR = Patch("numpy._core._exceptions._ArrayMemoryError.__init__")
UNPICKLE_FOR_NUMBA = Patch("numba.core.serialize.cloudpickle.loads")

# These two go on seeing Numba's arrays. Neither tells when it is switched on.
START_STATISTICS = Patch("numba.core.runtime._nrt_python.memsys_enable_stats")
START_TRACING = Patch("tracemalloc.start", alias="_tracemalloc.start")


def replace_unpickled(replaced: Callable[[Any], Any]) -> None:
    """The errors that compiled code has raised before get that note too."""
    memo = pkgutil.resolve_name("numba.core.serialize._unpickled_memo")
    memo.update({key: replaced(value) for key, value in memo.copy().items()})


def set_default_handler(handler: Any) -> None:
    """While an allocator is installed, it serves the threads that have not chosen for NumPy."""
    numpy_handler.replace_default(numpy_handler.variable_and_default()[0], handler)


def set_runtime_function(table: Any, which: int, address: int | None) -> None:
    """Only if Numba has compiled before the import: its runtime's `malloc` and `free` are ours."""
    table[which] = address


# From the first `njit`, `explain` or `profile` on.

LOWER = Patch("numba.core.typed_passes.BaseNativeLowering.run_pass", "self state")
CACHE_KEY = Patch("numba.core.caching.Cache._index_key", "self sig codegen")
ENABLE_CACHING = Patch("numba.core.dispatcher.Dispatcher.enable_caching", "self")
GUFUNC_CALL = Patch(
    "numba.np.ufunc.wrappers._GufuncWrapper.gen_loop_body", "self builder pyapi func args"
)

# Only while the optimizer lowers a statement, so that the code around these stays Numba's own.
UFUNC_LOOP = Patch(
    "numba.np.npyimpl.numpy_ufunc_kernel", "context builder sig args ufunc kernel_class"
)
NEW_ARRAY = Patch("numba.np.arrayobj._empty_nd_impl", "context builder arrtype shapes")
OVERLAP_TEST = Patch(
    "numba.np.arrayobj.extents_may_overlap", "context builder a_start a_end b_start b_end"
)
DECLARE_CALLEE = Patch("numba.core.base.BaseContext.declare_function", "self module fndesc")
ADVANCE_GENERATOR = Patch("numba.core.base.BaseContext.get_generator_impl", "self genty")
BUILD_EXCEPTION = Patch(
    "numba.core.pythonapi.PythonAPI.build_dynamic_excinfo_struct", "self struct_gv exc_args"
)
PASS_ON_ERROR = Patch(
    "numba.core.callconv.CPUCallConv.return_status_propagate", "self builder status"
)


# From the first `profile` on.

COMPILE_FOR_CALL = Patch("numba.core.dispatcher._DispatcherBase._compile_for_args", "self args kws")
ADD_OVERLOAD = Patch("numba.core.dispatcher._DispatcherBase.add_overload", "self cres")
PICKLE_FOR_NUMBA = Patch("numba.core.serialize.dumps")  # only while a marked copy is compiled


def set_numpy_functions(addresses: Sequence[int]) -> None:
    """While a profile runs, NumPy's own handler calls functions that count."""
    numpy_handler.default_functions()[:] = addresses


def set_entry_points(dispatcher: Any, entry_point_of: Callable[[Any], Any]) -> None:
    """While a profile runs, a dispatcher calls the marked copy of each of its overloads."""
    steps = [dispatcher._clear]
    for kinds, result in list(dispatcher.overloads.items()):
        entry = [kind._code for kind in kinds], entry_point_of(result), result.objectmode
        steps.append(functools.partial(dispatcher._insert, *entry))
    list(map(operator.call, steps))  # no Python code runs in this, so no thread sees half a table


ALL = [each for each in globals().values() if isinstance(each, Patch)]
