"""Code that uses no nballoc type compiles as it would without nballoc."""

import numba
import pytest
from numba.core import compiler, rewrites, typed_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack

import nballoc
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


@pytest.mark.slow
def test_passes_that_are_run_by_hand_need_no_more_state_than_without_nballoc():
    def double(x):
        return 2 * x

    nballoc.njit(double)(1)
    target, code = cpu_target.target_context, compiler.run_frontend(double)
    state = compiler.StateDict(typingctx=cpu_target.typing_context, targetctx=target, func_ir=code)
    state.args, state.func_id = (numba.int64,), code.func_id
    state.typemap, state.return_type, state.calltypes, _ = typed_passes.type_inference_stage(
        state.typingctx, target, code, state.args, None
    )
    rewrites.rewrite_registry.apply("after-inference", state)
    state.status = compiler._CompileStatus(can_fallback=False)
    state.update(flags=compiler.Flags(), library=None, metadata={}, reload_init=[])
    with global_compiler_lock, ConfigStack().enter(state.flags):
        typed_passes.NativeLowering().run_pass(state)
    assert state.cr.cfunc(21) == 42
