"""Six programs on large arrays, each with a twin that is written as loops.

They were written before the graph of array operations was tuned, and were measured only afterwards.
"""

import numpy as np


def arguments():
    random = np.random.default_rng(25)
    a, b, c = random.random((3, 1_500_000))
    image = random.random((900, 1_200)).astype(np.float32)
    return {
        "wave": (random.random((500, 700)), random.random((500, 700)), 15),
        "contrast": (image, np.float32(1.8)),
        "correlation": (a, b),
        "nearest": (random.random((4_000, 6)), random.random((100, 6))),
        "spring_energy": (a[:50_000], *random.integers(0, 50_000, (2, 1_000_000)), c[:1_000_000]),
        "clipped_mean": (a, 4),
    }


def natural(jit):
    @jit
    def curvature(u):
        return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]

    @jit
    def wave(start, speed, steps):
        height, velocity = start.copy(), np.zeros_like(start)
        for _ in range(steps):
            pull = speed[1:-1, 1:-1] * curvature(height)
            velocity[1:-1, 1:-1] += 0.1 * pull
            height += 0.1 * velocity
        return height

    @jit
    def contrast(image, gain):
        low, high = image.min(), image.max()
        level = (image - low) / (high - low)
        stretched = np.clip((level - 0.5) * gain + 0.5, 0.0, 1.0)
        return (stretched * 255).astype(np.uint8)

    @jit
    def correlation(x, y):
        dx, dy = x - x.mean(), y - y.mean()
        return (dx * dy).sum() / np.sqrt((dx * dx).sum() * (dy * dy).sum())

    @jit
    def nearest(points, centres):
        gaps = points[:, None, :] - centres[None, :, :]
        return np.abs(gaps).sum(axis=2).argmin(axis=1)

    @jit
    def spring_energy(position, first, second, stiffness):
        stretch = position[first] - position[second]
        return 0.5 * np.sum(stiffness * stretch**2)

    @jit
    def clipped_mean(values, rounds):
        centre, width = values.mean(), values.std()
        for _ in range(rounds):
            near = values[np.abs(values - centre) < 1.5 * width]
            centre, width = near.mean(), near.std()
        return centre, width

    functions = wave, contrast, correlation, nearest, spring_energy, clipped_mean
    return {each.__name__: each for each in functions}


def by_hand(jit):
    return {**_maps_by_hand(jit), **_sums_by_hand(jit)}


def _maps_by_hand(jit):
    @jit
    def wave(start, speed, steps):
        u, velocity = start.copy(), np.zeros_like(start)
        for _ in range(steps):
            for i in range(len(u) - 2):
                for j in range(u.shape[1] - 2):
                    around = u[i + 2, j + 1] + u[i, j + 1] + u[i + 1, j + 2] + u[i + 1, j]
                    pull = speed[i + 1, j + 1] * (around - 4 * u[i + 1, j + 1])
                    velocity[i + 1, j + 1] += 0.1 * pull
            for i in range(len(u)):
                for j in range(u.shape[1]):
                    u[i, j] += 0.1 * velocity[i, j]
        return u

    @jit
    def contrast(image, gain):
        low = high = image[0, 0]
        for value in image.ravel():
            low, high = min(low, value), max(high, value)
        result = np.empty(image.shape, np.uint8)
        for i in range(len(image)):
            for j in range(image.shape[1]):
                level = (image[i, j] - low) / (high - low)
                result[i, j] = min(max((level - 0.5) * gain + 0.5, 0.0), 1.0) * 255
        return result

    @jit
    def nearest(points, centres):
        result = np.empty(len(points), np.intp)
        for i in range(len(points)):
            least = np.inf
            for j in range(len(centres)):
                distance = 0.0
                for k in range(points.shape[1]):
                    distance += abs(points[i, k] - centres[j, k])
                if distance < least:
                    least, result[i] = distance, j
        return result

    return {each.__name__: each for each in (wave, contrast, nearest)}


def _sums_by_hand(jit):
    @jit
    def correlation(x, y):
        x_mean = y_mean = xy = xx = yy = 0.0
        for i in range(len(x)):
            x_mean, y_mean = x_mean + x[i], y_mean + y[i]
        x_mean, y_mean = x_mean / len(x), y_mean / len(x)
        for i in range(len(x)):
            dx, dy = x[i] - x_mean, y[i] - y_mean
            xy, xx, yy = xy + dx * dy, xx + dx * dx, yy + dy * dy
        return xy / np.sqrt(xx * yy)

    @jit
    def spring_energy(position, first, second, stiffness):
        total = 0.0
        for i in range(len(first)):
            total += stiffness[i] * (position[first[i]] - position[second[i]]) ** 2
        return 0.5 * total

    @jit
    def clipped_mean(values, rounds):
        centre, width = values.mean(), values.std()
        for _ in range(rounds):
            total, squares, count = 0.0, 0.0, 0
            for value in values:
                if abs(value - centre) < 1.5 * width:
                    total, count = total + value, count + 1
            for value in values:
                if abs(value - centre) < 1.5 * width:
                    squares += (value - total / count) ** 2
            centre, width = total / count, np.sqrt(squares / count)
        return centre, width

    return {each.__name__: each for each in (correlation, spring_energy, clipped_mean)}
