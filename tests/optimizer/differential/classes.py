"""Plain classes and helpers, which both sides of a comparison share."""

import numba
import numpy as np
from numba import float64, int64, types
from numba.experimental import jitclass, structref
from numba.extending import overload_method


@jitclass([("field", float64[:])])
class Box:
    def __init__(self, field):
        self.field = field


@jitclass([("x", float64), ("y", float64)])
class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def scaled(self, factor):
        return Vector(self.x * factor, self.y * factor)

    def turn(self):
        self.x, self.y = -self.y, self.x
        return self


@jitclass([("x", float64[::1]), ("v", float64[:]), ("path", float64[::1]), ("steps", int64)])
class Body:
    def __init__(self, x, steps):
        self.x, self.v, self.path = x, np.ones(len(x)), np.zeros(0)
        if steps < 0:
            raise ValueError("steps")
        self.steps = steps

    def step(self, dt):
        self.v = self.v * 0.5 - dt * self.x
        self.x = self.x + dt * self.v
        self.steps += 1

    def mirror(self):
        self.x = self.x[::-1] * 0.5 + self.x

    def note(self, value):
        self.path = np.append(self.path, value)

    def check(self, is_bad):
        items = [self.x * 2, self.v + 1]
        if is_bad:
            raise ValueError(f"after {self.steps} steps", items[0])
        return items[1].sum()

    @property
    def energy(self):
        return np.sum(self.v * self.v)


@structref.register
class CellType(types.StructRef):
    pass


class Cell(structref.StructRefProxy):
    pass


structref.define_proxy(Cell, CellType, ["weight", "items"])


@overload_method(CellType, "decay")
def _decay(self, rate):
    def decay(self, rate):
        self.items = self.items * rate + self.weight

    return decay


@numba.njit
def refuse(array, is_bad):
    if is_bad:
        raise IndexError("refused")
    return len(array)


@numba.njit
def strikes(clock, bad):
    clock[0] += 1
    return clock[0] == bad


NAMES = {each.__name__: each for each in (Box, Vector, Body, Cell, refuse, strikes)}
