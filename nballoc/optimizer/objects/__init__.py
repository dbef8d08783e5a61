"""On Numba's typed code: who holds which references, and what follows from that.

    releasing.py        the part of the lowerer that uses the next six
    holdings.py         the variables that may hold a reference at each statement
    errors.py           drop those when a statement raises
    exceptions.py       free the arguments of an exception
    generators.py       a generator's own side: its state, and what it yields
    duties.py           the other side: what is to be dropped when a generator ends
    consumers.py        end a generator with its last variable
    comprehensions.py   lists that are only counted, summed or searched for an extreme
    lists.py            a shorter `append`
    fields.py           the fields of instances
    updates.py          `self.x = self.x + ...` in the field's own block
    appending.py        `a = np.append(a, ...)` within a block that has room to spare
    methods.py          lower a plain method again, so that all this applies to it

`analysis/objects.py` decides later which lists and instances live in the frame.
"""
