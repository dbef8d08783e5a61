"""Code that uses no nballoc type compiles as it would without nballoc."""

import pytest

from tests.support import run_script

STATEMENTS = """
import numba, numpy as np
from numba.core import ir, ir_utils

@numba.njit
def fresh(n):
    return np.empty(n)

@numba.njit
def dead_write(n):
    fresh(n)[0] = len([i for i in range(n)])

dead_write(2)
blocks = dead_write.overloads[dead_write.signatures[0]].type_annotation.blocks
print(sum(len(block.body) for block in blocks.values()))
"""
WITH_A_VIEW = """
import numba, numpy as np, nballoc
numba.njit(lambda pool: pool.alloc(8).view(np.int8))(nballoc.Pool())
"""


@pytest.mark.slow
def test_dead_code_goes_as_ever():
    assert run_script(WITH_A_VIEW + STATEMENTS) == run_script(STATEMENTS)


@pytest.mark.slow
def test_alias_analysis_is_left_alone_until_there_is_a_piece():
    code = f"import nballoc\n{STATEMENTS}print(ir.Assign in ir_utils.alias_analysis_extensions)"
    assert run_script(code).endswith("False\n")
