"""Programs that grow in one direction, to show how the time to compile them grows."""

import gc
import importlib
import time

import numpy as np


def depth(size):
    """A chain of helpers, each of which calls the one before."""
    lines = (f"@jit\ndef f{at}(x): return f{at - 1}(x) + 1.0" for at in range(2, size + 1))
    return ["@jit\ndef f1(x): return x * 2.0", *lines, f"main = f{size}"]


def diamonds(size):
    """At each level, two helpers call the level below, and a third calls them both."""
    lines = ["@jit\ndef f0(x): return x * 2.0"]
    for at in range(1, size + 1):
        lines += [
            f"@jit\ndef left{at}(x): return f{at - 1}(x) + 1.0",
            f"@jit\ndef right{at}(x): return f{at - 1}(x) - 1.0",
            f"@jit\ndef f{at}(x): return left{at}(x) * right{at}(x)",
        ]
    return [*lines, f"main = f{size}"]


def length(size):
    """One function, in which every statement makes an array."""
    lines = (f"    x{at} = x{at - 1} * 0.5 + x{at // 2}" for at in range(1, size + 1))
    return ["@jit\ndef main(x0):", *lines, f"    return x{size}"]


def literal(size):
    """A table that is written out in the source."""
    return ["@jit\ndef main(x):", f"    return np.array({[at / 4 for at in range(size)]})[len(x)]"]


PROGRAMS = {each.__name__: each for each in (depth, diamonds, length, literal)}
_SIZES = {"depth": (10, 30), "diamonds": (3, 8), "length": (50, 200), "literal": (250, 1000)}
CASES = [(name, size) for name, sizes in _SIZES.items() for size in sizes]


def define(jit, name, size):
    exec("\n".join(PROGRAMS[name](size)), scope := {"__name__": "program", "jit": jit, "np": np})
    return scope["main"]


def seconds_to_compile(compiler, name, size):
    """The processor's time for the first call. Starting the compiler is not counted."""
    jit = importlib.import_module(compiler).njit
    jit(lambda x: x * 2.0)(np.ones(3))
    gc.collect()  # or a collection that starting has made due would fall into a short measurement
    function, start = define(jit, name, size), time.process_time()
    function(np.ones(3))
    return time.process_time() - start
