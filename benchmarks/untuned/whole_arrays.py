"""NumPy code on large arrays, with a name for each step."""

import numpy as np


def arguments():
    random = np.random.default_rng(24)
    a, b, c, d = random.random((4, 1_000_000))
    return {
        "track_length": (40 + a[:400_000], b[:400_000]),
        "adam_step": (a, b, c, d, 10),
        "vegetation": tuple(band.reshape(1_000, 1_000) for band in (a, b, c)),
        "line_fit": (a, b, c),
        "shallow_water": (1 + 0.1 * a[:200_000], np.zeros(200_000), 0.1, 5),
    }


def natural(jit):
    return {**_maps(jit), **_models(jit)}


def _maps(jit):
    @jit
    def track_length(latitude, longitude):
        phi, lam = np.radians(latitude), np.radians(longitude)
        north, east = np.diff(phi), np.diff(lam)
        h = np.sin(north / 2) ** 2 + np.cos(phi[:-1]) * np.cos(phi[1:]) * np.sin(east / 2) ** 2
        legs = 2 * 6371.0 * np.arcsin(np.sqrt(h))
        return legs.sum()

    @jit
    def vegetation(red, infrared, blue):
        difference = infrared - red
        total = infrared + red
        index = difference / (total + 1e-9)
        cloudy = (blue > 0.8) & (red > 0.7)
        clear = np.where(cloudy, 0.0, index)
        green = clear > 0.3
        return clear, green.sum() / green.size

    return {each.__name__: each for each in (track_length, vegetation)}


def _models(jit):
    @jit
    def adam_step(weights, gradient, mean, variance, step):
        mean = 0.9 * mean + 0.1 * gradient
        variance = 0.999 * variance + 0.001 * gradient**2
        unbiased_mean = mean / (1 - 0.9**step)
        unbiased_variance = variance / (1 - 0.999**step)
        update = unbiased_mean / (np.sqrt(unbiased_variance) + 1e-8)
        return weights - 1e-3 * update, mean, variance

    @jit
    def line_fit(x, y, weights):
        share = weights / weights.sum()
        x_mean, y_mean = np.sum(share * x), np.sum(share * y)
        dx, dy = x - x_mean, y - y_mean
        slope = np.sum(share * dx * dy) / np.sum(share * dx**2)
        residuals = dy - slope * dx
        return slope, y_mean - slope * x_mean, np.sqrt(np.sum(share * residuals**2))

    @jit
    def shallow_water(depth, flow, ratio, steps):
        """Lax-Friedrichs steps in a channel. `ratio` is the step in time over that in space."""
        h, q = depth.copy(), flow.copy()
        for _ in range(steps):
            speed = q / h
            flux = q * speed + 0.5 * 9.81 * h**2
            new_h = 0.5 * (h[2:] + h[:-2]) - 0.5 * ratio * (q[2:] - q[:-2])
            new_q = 0.5 * (q[2:] + q[:-2]) - 0.5 * ratio * (flux[2:] - flux[:-2])
            h[1:-1] = new_h
            q[1:-1] = new_q
        return h, q

    return {each.__name__: each for each in (adam_step, line_fit, shallow_water)}
