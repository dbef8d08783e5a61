"""The function that Numba compiles when a dispatcher, a jitclass method or a gufunc is called."""

import inspect
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import is_jitted
from numba.np.numpy_support import as_dtype
from numba.np.ufunc.gufunc import GUFunc

_OF_A_KERNEL = {"error_model": "numpy", "no_cpython_wrapper": True}


class Call(NamedTuple):
    function: Any  # a dispatcher, or a plain function
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    options: Mapping[str, Any] = MappingProxyType({})  # besides the dispatcher's own
    types: tuple[Any, ...] = ()  # where they do not follow from the arguments


def call_of(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
    if isinstance(function, GUFunc):
        return _call_of_kernel(function, args, kwargs)
    if inspect.ismethod(function) and _methods_of(function.__self__):
        function, args = function.__func__, (function.__self__, *args)
    if not (is_jitted(function) or inspect.isfunction(function)):
        raise TypeError(
            f"explain needs a function, compiled or not, and got {type(function).__name__}"
        )
    sources = function, getattr(function, "__wrapped__", None)
    methods = (each for first in args[:1] for each in _methods_of(first) if each.py_func in sources)
    return Call(next(methods, function), args, kwargs)


def _methods_of(instance: Any) -> list[Any]:
    """The dispatchers, if it is an instance of a jitclass."""
    kind = getattr(instance, "_numba_type_", None)
    return list(kind.jit_methods.values()) if isinstance(kind, types.ClassInstanceType) else []


def _call_of_kernel(gufunc: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
    """The kernel gets one item of the loop over each operand's leading axes."""
    builder, out = gufunc.gufunc_builder, kwargs.get("out", ())
    cores = [*builder.sin, *builder.sout]
    given = [np.asarray(each) for each in (*args, *(out if isinstance(out, tuple) else [out]))]
    fewest = len(cores if gufunc.is_dynamic else builder.sin)
    if kwargs.keys() - {"out"} or not fewest <= len(given) <= len(cores):
        raise TypeError(
            f"explain needs {fewest} operands of {gufunc.__name__}, and takes only out="
        )
    if any(each.ndim < len(core) for each, core in zip(given, cores, strict=False)):
        raise ValueError(f"an operand has too few dimensions for {builder.signature}")
    kinds = _signature_for(gufunc, given).args
    items = [_core_of(each, len(core)) for each, core in zip(given, cores, strict=False)]
    pairs = zip(cores, items, strict=False)
    extents = {name: n for core, item in pairs for name, n in zip(core, item.shape, strict=False)}
    for core, kind in list(zip(cores, kinds, strict=True))[len(given) :]:
        items.append(np.empty([extents[name] for name in core], _dtype_of(kind)))
    options = {k: v for k, v in builder.targetoptions.items() if k in ("fastmath", "boundscheck")}
    return Call(builder.py_func, tuple(items), {}, options | _OF_A_KERNEL, tuple(kinds))


def _signature_for(gufunc: Any, operands: list[Any]) -> Any:
    """As NumPy chooses: one that fits exactly, or else the first to which the inputs convert."""
    if gufunc.is_dynamic:
        return gufunc._get_function_type(*operands)
    inputs = operands[: len(gufunc.gufunc_builder.sin)]
    for casting in ("no", "safe", "same_kind"):
        for signature in gufunc.gufunc_builder._sigs:
            pairs = zip(inputs, map(_dtype_of, signature.args), strict=False)
            if all(np.can_cast(each.dtype, dtype, casting) for each, dtype in pairs):
                return signature
    raise TypeError(f"{gufunc.__name__} has no signature for these operands")


def _dtype_of(kind: Any) -> Any:
    return as_dtype(getattr(kind, "dtype", kind))


def _core_of(operand: Any, ndim: int) -> Any:
    """Only its shape and strides are used. A scalar is passed as a vector of one item."""
    start = operand.ndim - ndim
    shape, strides = operand.shape[start:] or (1,), operand.strides[start:] or (0,)
    return np.lib.stride_tricks.as_strided(operand, shape, strides, writeable=False)
