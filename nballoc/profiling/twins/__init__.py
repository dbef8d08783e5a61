"""Twins: copies of compiled functions that say which line is running, for the profiler.

A twin has to come from source, and Numba freezes globals as it compiles, so the same source can
give another program later. The twins therefore trust no list of what may have changed. They guess,
and then check the result.

1. `sources.py` rebuilds the function with the globals and cells that Numba has kept in the
   original's typed code. Code from the disk cache has no typed code, and gets the current values.
   `pickles.py` supplies the original's `objmode` blocks, and the messages that Numba words
   differently each time. A wrong guess can only fail the check.
2. `compiling.py` compiles that function twice, first with the marks of `marks.py` and then without.
   The twin is used only if the second copy has the original's listing, and the twin itself holds
   no data that the original lacks. In this order, a global that changes meanwhile fails the check.
3. A listing, from `listings.py`, is all the optimized LLVM code that the function can reach: every
   instruction in order, every constant, the names of outside symbols, and the Python objects that
   the code reads. Only made-up names and metadata are left out. So equal listings are the same
   program, whichever callees, overloads and parallel loops went into them. For `nballoc.njit` it
   is the code from before the rewriting, from which every version follows.
4. Code that writes to a private variable, as an extension's may, has no listing and so no twin,
   because the twin would have a second variable.
5. A mark touches nothing that the function can read, and counts for nothing when LLVM decides what
   to inline. That matters under `fastmath`, where inlining changes the rounding. A twin calls its
   callees' twins, each of which has passed the same check.

The limits in docs/profiling.md name the three things that this argument leaves open.
"""
