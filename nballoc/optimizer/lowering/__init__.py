"""Lower Numba's typed code with fewer arrays than Numba would make, as `arrays/` has planned.

    lowerer.py      Numba's lowerer, with the helpers' statements in their callers
    block.py        takes over the planned statements, and leaves all others to Numba
    operands.py     the node of each variable, and the references that it needs
    producers.py    turns a statement into a node, and raises its errors
    scalars.py      the arithmetic on one item, which is Numba's own
    nodes.py        arrays whose items are computed when a loop asks for them
    loops.py        the loops, and what makes them vectorize
    arrays.py       makes an array, and the small ones that hold a broadcast part
    reductions.py   the loops that reduce nodes, with the arithmetic of `folds.py`
    assignments.py  the loops that write nodes into existing arrays
    literals.py     `np.array([...])` without its lists

All of them use `emitter.py`. `locations.py` gives every instruction the user's line.
"""
