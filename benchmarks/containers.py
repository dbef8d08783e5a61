"""Six programs with lists, objects and growing arrays.

They were written before the optimizer took those, and were measured only afterwards.
"""

import numpy as np
from numba import float64, int64, types
from numba.experimental import jitclass, structref


def arguments():
    random = np.random.default_rng(26)
    return {
        "digit_sums": (200_000,),
        "moving_peaks": (random.random(200_000), 6),
        "interval_bounds": (random.random(100_000), 0.01),
        "rays": (random.normal(size=(200_000, 2)),),
        "oscillators": (random.random(4), 100_000),
        "trail": (random.normal(size=(6_000, 3)),),
    }


def natural(jit):
    return {**_lists(jit), **_objects(jit), **_appending(jit)}


def _lists(jit):
    @jit
    def digits(number):
        found = []
        while number:
            found.append(number % 10)
            number //= 10
        return found

    @jit
    def digit_sums(limit):
        total = 0
        for number in range(1, limit):
            own = digits(number)
            if own == own[::-1]:
                total += sum(own)
        return total

    @jit
    def moving_peaks(values, width):
        peaks = np.empty(len(values) - width)
        for i in range(len(peaks)):
            peaks[i] = max([values[i + k] * (k + 1) for k in range(width)])
        return peaks

    return {each.__name__: each for each in (digit_sums, moving_peaks)}


@structref.register
class HitType(types.StructRef):
    pass


class Hit(structref.StructRefProxy):
    pass


structref.define_proxy(Hit, HitType, ["distance", "index"])


def _objects(jit):
    @jitclass([("low", float64), ("high", float64)])
    class Interval:
        def __init__(self, low, high):
            self.low, self.high = low, high

        def plus(self, other):
            return Interval(self.low + other.low, self.high + other.high)

        def times(self, other):
            a, b = self.low * other.low, self.low * other.high
            c, d = self.high * other.low, self.high * other.high
            return Interval(min(a, b, c, d), max(a, b, c, d))

    @jit
    def interval_bounds(points, error):
        total = Interval(0.0, 0.0)
        for point in points:
            x = Interval(point - error, point + error)
            total = total.plus(x.times(x).plus(x))
        return total.low, total.high

    @jit
    def nearer(one, other):
        return one if one.distance <= other.distance else other

    @jit
    def rays(points):
        best = Hit(np.inf, -1)
        for i in range(len(points)):
            best = nearer(best, Hit(points[i, 0] ** 2 + points[i, 1] ** 2, i))
        return best.index

    @jitclass([("angle", float64[:]), ("speed", float64[:]), ("steps", int64)])
    class Chain:
        def __init__(self, angle):
            self.angle, self.speed, self.steps = angle.copy(), np.zeros(len(angle)), 0

        def advance(self, dt):
            self.speed = self.speed * 0.999 - dt * self.angle
            self.angle = self.angle + dt * self.speed
            self.steps += 1

    @jit
    def oscillators(start, steps):
        chain = Chain(start)
        while chain.steps < steps:
            chain.advance(1e-3)
        return chain.angle

    return {each.__name__: each for each in (interval_bounds, rays, oscillators)}


def _appending(jit):
    @jit
    def trail(moves):
        visited = np.zeros((1, 3))
        for move in moves:
            if move[2] > -1:
                visited = np.vstack((visited, (visited[-1] + move).reshape(1, 3)))
        return visited

    return {"trail": trail}
