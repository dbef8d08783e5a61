"""The three ways a function here is compiled. All JIT options live in this module.

    @kernel    inlined into its callers; for compiled code only
    @routine   compiled once and called through a pointer, from compiled code, C or Python
    @entry     called from Python, without the dispatcher; for calls where nanoseconds count

A function's annotations are its signature, so it is compiled once, on first use.

Slow paths are routines. A user's function then holds only the fast paths, which keeps it quick
to compile, and reaches the rest through a named symbol, which keeps it cacheable.
"""

import ctypes
import functools
import inspect
import mmap
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, get_args

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils, config
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, type_callable

from nballoc._interrupts import deferring_ctrl_c
from nballoc.compiler.building import lowering, machine_code, wrappers
from nballoc.compiler.building.caching import load_code, save_code
from nballoc.compiler.building.linking import Linkable, link
from nballoc.compiler.extending.locks import compiler_lock
from nballoc.compiler.language.llvm import define_symbol, immortal, symbol_pointer

_ANY_ROUTINE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 6)  # spare words do no harm
_PYTHON_TYPES = {int: types.int64, float: types.float64, bool: types.boolean, None: types.void}


@functools.cache
def _numba_type(annotation: Any) -> Any:
    """The type behind a built-in, a `Struct`, or `Annotated[_, dtype or Numba type]`."""
    if not get_args(annotation):
        return _PYTHON_TYPES.get(annotation) or annotation.numba_type
    detail = get_args(annotation)[1]
    return from_dtype(detail) if isinstance(detail, np.dtype) else detail


@contextmanager
def _compiling() -> Iterator[None]:
    """Ctrl-C waits for one function, since it can leave Numba unable to compile ever again.

    NUMBA_DISABLE_JIT runs the user's functions as Python. Kernels cannot run that way.
    """
    with deferring_ctrl_c(), compiler_lock:
        was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
        try:
            yield
        finally:
            config.DISABLE_JIT = was_disabled


def _require_room() -> None:
    """LLVM aborts the process if it runs out of memory. The first compilation needs the most."""
    nbytes = (48 if "numba.np.arraymath" in sys.modules else 256) << 20
    try:
        mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY).close()
    except OSError as error:
        raise MemoryError(
            f"nballoc has to compile part of itself, which needs {nbytes >> 20} MiB more than this "
            "process may have. Free some memory, or raise its `ulimit`."
        ) from error


class _Compiled(Linkable):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.source = function
        self.__name__ = function.__name__
        self.__doc__ = function.__doc__

    @functools.cached_property
    def signature(self) -> Any:
        declared = inspect.signature(self.source)
        arguments = [_numba_type(each.annotation) for each in declared.parameters.values()]
        return _numba_type(declared.return_annotation)(*arguments)

    def _tell_numba(self, lower_call: Callable[..., Any]) -> None:
        """Let compiled code call this. Typing the call does not compile it."""
        type_callable(self)(lambda _: self._typer)
        lower_builtin(self, types.VarArg(types.Any))(lower_call)

    @functools.cached_property
    def _typer(self) -> Callable[..., Any]:
        def typer(*_: Any) -> Any:
            return self.signature

        typer.pysig = inspect.signature(self.source)  # type: ignore[attr-defined]
        return typer


class kernel(_Compiled):
    """A function that compiled callers inline."""

    _loaded: tuple[str, Any] | None = None

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._tell_numba(self._lower_call)

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.__name__} runs only inside compiled code")

    def _load_or_compile(self) -> tuple[str, Any]:
        if cached := load_code(self.source):
            code = lowering.Bitcode(*cached)
        else:
            _require_room()
            code = lowering.bitcode_of(self.source, self.signature)
            save_code(self.source, code)
        return code.name, code.library()

    def _lower_call(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if self._loaded is None:
            with _compiling():
                self._loaded = self._load_or_compile()
        name, library = self._loaded
        context.add_linking_libs([library])
        status, result = wrappers.call_body(context, builder, name, signature, args)
        if config.BOUNDSCHECK:
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
        return result


class _Wrapped(_Compiled):
    """A function with machine code of its own."""

    _wrap: ClassVar[Callable[..., Any]]
    _address = 0

    def is_cached(self) -> bool:
        return load_code(self.source) is not None

    def wrapper_address(self) -> int:
        if not self._address:
            with _compiling():
                self._address = self._address or self._load() or self._compile()
        return self._address

    def _load(self) -> int:
        cached = load_code(self.source)
        return machine_code.load(machine_code.MachineCode(*cached)) if cached else 0

    def _compile(self) -> int:
        _require_room()
        library = immortal(lowering.Library(self.__name__))
        body = lowering.lower(self.source, self.signature, library)
        wrapper = type(self)._wrap(cpu_target.target_context, body, self.signature)
        library.add_ir_module(wrapper.module)
        address = int(library.get_pointer_to_function(wrapper.name))
        save_code(self.source, machine_code.machine_code_of(library, wrapper.name))
        return address


class entry(_Wrapped):
    """A function for Python to call as `.call(...)`. It does not check the types of arrays."""

    __slots__ = ("call",)  # quicker to read
    _wrap = wrappers.python_wrapper

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.call: Callable[..., Any] = self._first_call

    def _first_call(self, *args: Any) -> Any:
        link(self)
        self.call, _ = immortal(wrappers.builtin_function(self.__name__, self.wrapper_address()))
        return self.call(*args)


class routine(_Wrapped):
    """A C function of integers and records.

    Python passes a record as its address, and releases the GIL for the call. Compiled code
    calls through a cell. Until `link` has filled that, it holds a stub which links and then calls.
    The stub needs the GIL, so code that runs under a heap's lock is linked beforehand.
    """

    _wrap = wrappers.c_wrapper

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cell = immortal(ctypes.c_void_p())
        self._cell.value = ctypes.cast(immortal(_ANY_ROUTINE(self._stub)), ctypes.c_void_p).value
        self._symbol = f"{function.__module__}.{function.__name__}"
        self._from_python: Any = None
        define_symbol(self._symbol, ctypes.addressof(self._cell))
        self._tell_numba(self._lower_call)

    def link(self) -> int:
        """Compile or load the routine and all that it calls. Returns its address."""
        link(self)
        return self._cell.value

    def _stub(self, *words: int) -> int:
        return _ANY_ROUTINE(self.link())(*words)

    def fill_cell(self) -> None:
        self._cell.value = self.wrapper_address()

    def __call__(self, *args: Any) -> Any:
        if self._from_python is None:
            words = [ctypes.c_int64] * len(self.signature.args)
            self._from_python = ctypes.CFUNCTYPE(ctypes.c_int64, *words)(self.link())
        return self._from_python(*args)

    def load_address(self, builder: Any) -> Any:
        return builder.load(symbol_pointer(builder, self._symbol))

    def _lower_call(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = context.get_value_type(signature.return_type)
        prototype = ir.FunctionType(result, [value.type for value in args])
        target = builder.inttoptr(self.load_address(builder), prototype.as_pointer())
        call = builder.call(target, args)
        set.add(call.attributes, "cold")  # favours the fast path; llvmlite does not know the name
        return call


def routine_for(feature: str) -> Callable[[Callable[..., Any]], routine]:
    """Like `routine`, for one that runs only where the heap's field of this name is set."""

    def declare(function: Callable[..., Any]) -> routine:
        declared = routine(function)
        declared.feature = feature
        return declared

    return declare


@intrinsic
def routine_address(_: Any, function: Any) -> Any:
    """The address of a linked routine, to hand to C."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return function.typing_key.load_address(builder)

    return types.int64(function), codegen
