"""The optimizer's self-test: compile a small function, and see that all comes out as it should.

A Numba or an LLVM that spells things differently would leave the analysis blind, or mislead it.
"""

from collections.abc import Callable
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config

from nballoc.compiler.building.caching import load_code, save_code
from nballoc.kinds import BufferKind
from nballoc.optimizer.analysis.findings import Finding

_EXPECTED = {  # by the line in `_canary`
    (2, BufferKind.CONSTANT),
    (3, BufferKind.TEMP),
    (5, BufferKind.TEMP),
    (6, BufferKind.THREAD_LOCAL),
    (8, BufferKind.THREAD_LOCAL),
    (10, BufferKind.LIVE_OUT),
}


def _canary(length: int, steps: int) -> float:
    """It takes no heap block when it runs, so no allocator or profile sees it."""
    weights = np.array([1.0, 2.0, 4.0])
    state, total = np.zeros(length), 0.0
    for step in range(steps):
        state = state[::-1] + weights[step % 3]
        pair = np.zeros(2)
        pair[step % 2] = state[0]
        total += np.sum(pair * pair)
    if steps < 0:
        total += np.empty(length).ctypes.data
    return total


def sings(compile_: Callable[[Any, tuple[Any, ...]], tuple[Any, list[Finding]]]) -> bool:
    """`compile_` gives an optimized dispatcher and its findings.

    Only a success is remembered. A failure may be an accident, such as a lack of memory.
    """
    circumstances = numba.__version__, llvmlite.__version__, np.__version__, config.DEBUG_NRT
    if load_code(_canary) == circumstances:
        return True
    try:
        compiled, findings = compile_(_canary, (numba.int64, numba.int64))
        first = _canary.__code__.co_firstlineno
        if {(each.line - first, each.reason.kind) for each in findings} != _EXPECTED:
            return False
        if compiled(3, 5) != 1 + 3**2 + 7**2 + 8**2 + 10**2:
            return False
    except Exception:
        return False
    save_code(_canary, circumstances)
    return True
