"""The graph of array operations in Numba's typed code, and which of its arrays need to exist.

    helpers.py     copies the statements of short helpers into their callers
    variables.py   who reads and writes each variable, and which arrays may share memory
    operations.py  recognises the statements that a loop of ours can compute
    effects.py     what any other statement may write
    graph.py       the operations of one block
    costs.py       what it costs to compute an item again
    plan.py        which arrays are fused into their readers, and why each other one is kept
    passes.py      which reductions share a pass
    blocks.py      whose block a kept array can take

Nothing here emits code. `lowering/` carries the plan out.
"""
