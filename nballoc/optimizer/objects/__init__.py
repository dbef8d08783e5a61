"""On Numba's typed code: who holds which references, and what follows from that.

holdings.py         the variables that may hold a reference at each statement
errors.py           drop those when a statement raises
exceptions.py       free the arguments of an exception that compiled code catches
generators.py       a generator's own side: its state, and what it yields
consumers.py        the other side: end a generator with its last variable
comprehensions.py   lists that are only counted, summed or searched for an extreme
updates.py          `self.x = self.x + ...` in the field's own block
appending.py        `a = np.append(a, ...)` within a block that has room to spare
methods.py          lower a plain method again, so that all this applies to it
"""
