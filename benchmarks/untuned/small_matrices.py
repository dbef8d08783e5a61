"""Loops over small matrices, with `@`, `np.dot` and `np.linalg`."""

import numpy as np


def arguments():
    random = np.random.default_rng(24)
    beacons, places = random.uniform(-50, 50, (6, 3)), random.uniform(-10, 10, (1_000, 3))
    ranges = np.linalg.norm(places[:, None] - beacons, axis=2) + random.normal(0, 0.1, (1_000, 6))
    layers = [random.normal(size=shape) for shape in ((16, 8), 16, (4, 16), 4)]
    indices, thicknesses = np.tile([2.3, 1.45], 10), np.tile([60.0, 95.0], 10)
    return {
        "robot_arm": (random.uniform(-3, 3, (10_000, 6)), random.random((6, 3))),
        "surface_normals": (random.random((3_000, 3)), random.integers(0, 3_000, (3_000, 12))),
        "positioning": (beacons, ranges),
        "small_network": (random.normal(size=(20_000, 8)), *layers),
        "thin_films": (indices, thicknesses, np.linspace(400, 800, 2_000)),
    }


def natural(jit):
    return {**_geometry(jit), **_models(jit)}


def _geometry(jit):
    @jit
    def joint(angle, length, twist, offset):
        c, s, ct, st = np.cos(angle), np.sin(angle), np.cos(twist), np.sin(twist)
        return np.array(
            [
                [c, -s * ct, s * st, length * c],
                [s, c * ct, -c * st, length * s],
                [0.0, st, ct, offset],
                [0.0, 0.0, 0.0, 1.0],
            ]
        )

    @jit
    def robot_arm(angles, links):
        tips = np.empty((len(angles), 3))
        for i in range(len(angles)):
            pose = np.eye(4)
            for k in range(len(links)):
                pose = pose @ joint(angles[i, k], links[k, 0], links[k, 1], links[k, 2])
            tips[i] = pose[:3, 3]
        return tips

    @jit
    def surface_normals(cloud, neighbours):
        normals = np.empty_like(cloud)
        for i in range(len(cloud)):
            patch = cloud[neighbours[i]]
            centred = patch - patch.sum(axis=0) / len(patch)
            _, vectors = np.linalg.eigh(centred.T @ centred)
            normal = vectors[:, 0].copy()
            normals[i] = -normal if np.dot(normal, cloud[i]) > 0 else normal
        return normals

    @jit
    def positioning(beacons, ranges):
        """Gauss-Newton steps towards the place that fits the distances to some beacons."""
        places = np.empty((len(ranges), 3))
        for i in range(len(ranges)):
            place = np.zeros(3)
            for _ in range(20):
                slopes, residuals = np.empty((len(beacons), 3)), np.empty(len(beacons))
                for k in range(len(beacons)):
                    distance = np.linalg.norm(place - beacons[k])
                    slopes[k] = (place - beacons[k]) / distance
                    residuals[k] = ranges[i, k] - distance
                step = np.linalg.solve(slopes.T @ slopes, slopes.T @ residuals)
                place += step
                if np.linalg.norm(step) < 1e-8:
                    break
            places[i] = place
        return places

    return {each.__name__: each for each in (robot_arm, surface_normals, positioning)}


def _models(jit):
    @jit
    def small_network(samples, w1, b1, w2, b2):
        chances = np.empty((len(samples), len(b2)))
        for i in range(len(samples)):
            hidden = np.maximum(np.dot(w1, samples[i]) + b1, 0.0)
            logits = np.dot(w2, hidden) + b2
            odds = np.exp(logits - logits.max())
            chances[i] = odds / odds.sum()
        return chances

    @jit
    def thin_films(indices, thicknesses, wavelengths):
        """The reflectance of a coating on glass, by transfer matrices."""
        reflectance = np.empty(len(wavelengths))
        for i, wavelength in enumerate(wavelengths):
            stack = np.eye(2, dtype=np.complex128)
            for k, n in enumerate(indices):
                phase = 2 * np.pi * n * thicknesses[k] / wavelength
                c, s = np.cos(phase) + 0j, 1j * np.sin(phase)
                stack = stack @ np.array([[c, s / n], [s * n, c]])
            electric, magnetic = stack @ np.array([1 + 0j, 1.52 + 0j])
            reflectance[i] = abs((electric - magnetic) / (electric + magnetic)) ** 2
        return reflectance

    return {each.__name__: each for each in (small_network, thin_films)}
