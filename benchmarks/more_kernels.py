"""Twelve kernels on small arrays, as people first write them. The optimizer was tuned on these."""

import numpy as np


def arguments():
    random = np.random.default_rng(1)
    return {
        "ray_triangles": (random.random((100_000, 3, 3)), np.zeros(3), np.ones(3)),
        "quaternions": (random.normal(size=(100_000, 4)), random.random((100_000, 3))),
        "segments": (random.random((2_000, 2)), random.random((100, 2))),
        "verlet": (random.random((60, 3)) * 5, np.zeros((60, 3)), 30),
        "warping": (random.random((400, 3)), random.random((400, 3))),
        "edit_distance": (random.integers(0, 4, 400), random.integers(0, 4, 400)),
        "viterbi": (random.random((6, 6)), random.random((30_000, 6))),
        "sobel": (random.random((300, 300)),),
        "median_filter": (random.random(50_000),),
        "kalman": (random.random(20_000),),
        "k_means": (random.random((20_000, 4)), random.random((8, 4))),
        "power_iteration": (random.random((3_000, 3, 3)),),
    }


def natural(jit):
    return {**_geometry(jit), **_dynamic_programming(jit), **_filters(jit), **_algebra(jit)}


def _geometry(jit):
    @jit
    def dot(a, b):
        return (a * b).sum()

    @jit
    def ray_triangles(triangles, origin, direction):
        hits = 0
        for t in triangles:
            first, second = t[1] - t[0], t[2] - t[0]
            p = np.cross(direction, second)
            determinant = dot(first, p)
            if abs(determinant) > 1e-12:
                s = origin - t[0]
                u, v = dot(s, p) / determinant, dot(direction, np.cross(s, first)) / determinant
                hits += u >= 0 and v >= 0 and u + v <= 1
        return hits

    @jit
    def quaternions(turns, points):
        result = np.empty_like(points)
        for i in range(len(points)):
            q = turns[i] / np.sqrt(np.sum(turns[i] ** 2))
            t = 2 * np.cross(q[1:], points[i])
            result[i] = points[i] + q[0] * t + np.cross(q[1:], t)
        return result

    @jit
    def segments(points, path):
        result = np.full(len(points), np.inf)
        for i, point in enumerate(points):
            for k in range(len(path) - 1):
                along = path[k + 1] - path[k]
                share = min(max(dot(point - path[k], along) / dot(along, along), 0.0), 1.0)
                nearest = path[k] + share * along
                result[i] = min(result[i], np.sqrt(np.sum((point - nearest) ** 2)))
        return result

    @jit
    def verlet(start, speed, steps):
        position, velocity = start.copy(), speed.copy()
        for _ in range(steps):
            for i in range(len(position)):
                force = np.zeros(3)
                for j in range(len(position)):
                    if i != j:
                        d = position[i] - position[j]
                        d -= 5 * np.rint(d / 5)
                        force += d / (np.sum(d * d) + 0.1) ** 2
                velocity[i] += 1e-3 * force
            position += 1e-3 * velocity
        return position

    return {each.__name__: each for each in (ray_triangles, quaternions, segments, verlet)}


def _dynamic_programming(jit):
    @jit
    def warping(a, b):
        cost = np.full((len(a) + 1, len(b) + 1), np.inf)
        cost[0, 0] = 0
        for i in range(len(a)):
            for j in range(len(b)):
                before = np.array([cost[i, j], cost[i, j + 1], cost[i + 1, j]])
                cost[i + 1, j + 1] = np.abs(a[i] - b[j]).sum() + before.min()
        return cost[-1, -1]

    @jit
    def edit_distance(a, b):
        previous = np.arange(len(b) + 1)
        for i in range(len(a)):
            current = np.zeros_like(previous)
            current[0] = i + 1
            for j in range(len(b)):
                moves = [previous[j] + (a[i] != b[j]), previous[j + 1] + 1, current[j] + 1]
                current[j + 1] = np.min(np.array(moves))
            previous = current
        return previous[-1]

    @jit
    def viterbi(transition, emission):
        score = emission[0].copy()
        back = np.zeros(emission.shape, np.int64)
        for t in range(1, len(emission)):
            following = np.empty_like(score)
            for state in range(len(score)):
                candidates = score + transition[:, state]
                back[t, state] = np.argmax(candidates)
                following[state] = candidates.max() + emission[t, state]
            score = following
        return back

    return {each.__name__: each for each in (warping, edit_distance, viterbi)}


def _filters(jit):
    @jit
    def sobel(image):
        result = np.zeros_like(image)
        for i in range(1, image.shape[0] - 1):
            for j in range(1, image.shape[1] - 1):
                weights = np.array([[1.0, 0.0, -1.0], [2.0, 0.0, -2.0], [1.0, 0.0, -1.0]])
                patch = image[i - 1 : i + 2, j - 1 : j + 2]
                result[i, j] = np.hypot(np.sum(patch * weights), np.sum(patch * weights.T))
        return result

    @jit
    def median_filter(x):
        result = np.empty(len(x) - 4)
        for i in range(len(result)):
            result[i] = np.sort(x[i : i + 5])[2]
        return result

    @jit
    def kalman(readings):
        step, noise = np.array([[1.0, 0.1], [0.0, 1.0]]), 0.01 * np.eye(2)
        state, spread = np.zeros(2), np.eye(2)
        result = np.empty((len(readings), 2))
        for t in range(len(readings)):
            state = (step * state).sum(axis=1)
            spread = step @ spread @ step.T + noise
            gain = spread[:, 0] / (spread[0, 0] + 0.5)
            state = state + gain * (readings[t] - state[0])
            spread = spread - np.outer(gain, spread[0])
            result[t] = state
        return result

    return {each.__name__: each for each in (sobel, median_filter, kalman)}


def _algebra(jit):
    @jit
    def k_means(points, centres):
        sums, counts = np.zeros_like(centres), np.zeros(len(centres))
        for point in points:
            nearest = np.argmin(((centres - point) ** 2).sum(axis=1))
            sums[nearest] += point
            counts[nearest] += 1
        return sums / np.maximum(counts, 1).reshape(-1, 1)

    @jit
    def times(matrix, vector):
        result = np.zeros(len(matrix))
        for row in range(len(matrix)):
            result[row] = np.sum(matrix[row] * vector)
        return result

    @jit
    def power_iteration(matrices):
        result = np.empty(len(matrices))
        for i, matrix in enumerate(matrices):
            vector = np.ones(3)
            for _ in range(20):
                image = times(matrix, vector)
                result[i] = np.abs(image).max()
                vector = image / result[i]
        return result

    return {each.__name__: each for each in (k_means, power_iteration)}
