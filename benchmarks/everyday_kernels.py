"""Six kernels as people first write them, each beside the twin that an expert would write."""

import numpy as np


def arguments():
    random = np.random.default_rng(0)
    return {
        "gravity": (random.random((400, 3)), random.random(400)),
        "runge_kutta": (np.ones(3), 1e-5, 100_000),
        "mesh_area": (random.random((5000, 3)), random.integers(0, 5000, (200_000, 3))),
        "jacobians": (random.random((200_000, 4, 2)),),
        "nearest_centre": (random.random((2000, 8)), random.random((100, 8))),
        "rolling_deviation": (random.random(200_000), 24),
    }


def natural(jit):
    @jit
    def gravity(places, masses):
        pull = np.zeros_like(places)
        for body in range(len(masses)):
            for other in range(len(masses)):
                if other != body:
                    offset = places[other] - places[body]
                    squared = np.sum(offset * offset)
                    pull[body] += masses[other] * offset / (squared * np.sqrt(squared))
        return pull

    @jit
    def slope(s):
        return np.array([10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]])

    @jit
    def runge_kutta(state, dt, count):
        for _ in range(count):
            first = slope(state)
            second = slope(state + dt / 2 * first)
            third = slope(state + dt / 2 * second)
            fourth = slope(state + dt * third)
            state = state + dt / 6 * (first + 2 * second + 2 * third + fourth)
        return state

    @jit
    def mesh_area(vertices, triangles):
        area = 0.0
        for t in triangles:
            normal = np.cross(vertices[t[1]] - vertices[t[0]], vertices[t[2]] - vertices[t[0]])
            area += np.sqrt(np.sum(normal**2)) / 2
        return area

    @jit
    def jacobians(elements):
        determinants = np.empty(len(elements))
        for at in range(len(elements)):
            shape = np.array([[-0.25, 0.25, 0.25, -0.25], [-0.25, -0.25, 0.25, 0.25]])
            m = np.zeros((2, 2))
            for row in range(2):
                for column in range(2):
                    for node in range(4):
                        m[row, column] += shape[row, node] * elements[at, node, column]
            determinants[at] = m[0, 0] * m[1, 1] - m[0, 1] * m[1, 0]
        return determinants

    @jit
    def nearest_centre(samples, centres):
        labels = np.empty(len(samples), np.int64)
        for at in range(len(samples)):
            squares = np.empty(len(centres))
            for centre in range(len(centres)):
                squares[centre] = ((samples[at] - centres[centre]) ** 2).sum()
            labels[at] = squares.argmin()
        return labels

    @jit
    def rolling_deviation(series, span):
        deviations = np.empty(len(series) - span)
        for at in range(len(deviations)):
            recent = series[at : at + span]
            deviations[at] = np.abs(recent - recent.mean()).mean()
        return deviations

    kernels = gravity, runge_kutta, mesh_area, jacobians, nearest_centre, rolling_deviation
    return {each.__name__: each for each in kernels}


def by_hand(jit):
    @jit
    def gravity(places, masses):
        pull = np.zeros_like(places)
        for body in range(len(masses)):
            for other in range(len(masses)):
                if other != body:
                    dx = places[other, 0] - places[body, 0]
                    dy = places[other, 1] - places[body, 1]
                    dz = places[other, 2] - places[body, 2]
                    squared = dx * dx + dy * dy + dz * dz
                    cubed = squared * np.sqrt(squared)
                    pull[body, 0] += masses[other] * dx / cubed
                    pull[body, 1] += masses[other] * dy / cubed
                    pull[body, 2] += masses[other] * dz / cubed
        return pull

    @jit
    def slope(x, y, z):
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    @jit
    def runge_kutta(state, dt, count):
        x, y, z = state[0], state[1], state[2]
        for _ in range(count):
            x1, y1, z1 = slope(x, y, z)
            x2, y2, z2 = slope(x + dt / 2 * x1, y + dt / 2 * y1, z + dt / 2 * z1)
            x3, y3, z3 = slope(x + dt / 2 * x2, y + dt / 2 * y2, z + dt / 2 * z2)
            x4, y4, z4 = slope(x + dt * x3, y + dt * y3, z + dt * z3)
            x += dt / 6 * (x1 + 2 * x2 + 2 * x3 + x4)
            y += dt / 6 * (y1 + 2 * y2 + 2 * y3 + y4)
            z += dt / 6 * (z1 + 2 * z2 + 2 * z3 + z4)
        return np.array([x, y, z])

    @jit
    def edge(vertices, start, end):
        v = vertices
        return v[end, 0] - v[start, 0], v[end, 1] - v[start, 1], v[end, 2] - v[start, 2]

    @jit
    def mesh_area(vertices, triangles):
        area = 0.0
        for t in range(len(triangles)):
            x1, y1, z1 = edge(vertices, triangles[t, 0], triangles[t, 1])
            x2, y2, z2 = edge(vertices, triangles[t, 0], triangles[t, 2])
            nx, ny, nz = y1 * z2 - z1 * y2, z1 * x2 - x1 * z2, x1 * y2 - y1 * x2
            area += np.sqrt(nx * nx + ny * ny + nz * nz) / 2
        return area

    @jit
    def jacobians(elements):
        determinants = np.empty(len(elements))
        for at in range(len(elements)):
            x0, y0 = 0.25 * elements[at, 0, 0], 0.25 * elements[at, 0, 1]
            x1, y1 = 0.25 * elements[at, 1, 0], 0.25 * elements[at, 1, 1]
            x2, y2 = 0.25 * elements[at, 2, 0], 0.25 * elements[at, 2, 1]
            x3, y3 = 0.25 * elements[at, 3, 0], 0.25 * elements[at, 3, 1]
            along = x1 - x0 + x2 - x3, y1 - y0 + y2 - y3
            across = -x0 - x1 + x2 + x3, -y0 - y1 + y2 + y3
            determinants[at] = along[0] * across[1] - along[1] * across[0]
        return determinants

    @jit
    def nearest_centre(samples, centres):
        labels = np.empty(len(samples), np.int64)
        for at in range(len(samples)):
            least = np.inf
            for centre in range(len(centres)):
                square = 0.0
                for axis in range(samples.shape[1]):
                    square += (samples[at, axis] - centres[centre, axis]) ** 2
                if square < least:
                    least, labels[at] = square, centre
        return labels

    @jit
    def rolling_deviation(series, span):
        deviations = np.empty(len(series) - span)
        for at in range(len(deviations)):
            total = distance = 0.0
            for item in range(at, at + span):
                total += series[item]
            for item in range(at, at + span):
                distance += abs(series[item] - total / span)
            deviations[at] = distance / span
        return deviations

    kernels = gravity, runge_kutta, mesh_area, jacobians, nearest_centre, rolling_deviation
    return {each.__name__: each for each in kernels}
