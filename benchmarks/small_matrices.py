"""Six programs with linear algebra on small matrices, all under `fastmath`.

They were written before the loops for small matrices, and were measured only afterwards.
"""

import numpy as np


def arguments():
    random = np.random.default_rng(27)
    roots = random.normal(size=(5, 4, 4))
    gates = np.linalg.qr(random.normal(size=(8, 2, 2)) + 1j * random.normal(size=(8, 2, 2)))[0]
    drift, push = np.eye(6) + 0.1 * np.eye(6, k=3), 0.1 * np.eye(6, 3, k=-3)
    beacons = 10 * random.normal(size=(5, 3))
    ranges = np.linalg.norm(random.normal(size=(2_000, 1, 3)) - beacons, axis=2)
    return {
        "mixture": (
            random.normal(size=(4_000, 4)),
            random.normal(size=(5, 4)),
            roots @ roots.transpose(0, 2, 1) + np.eye(4),
        ),
        "regulator": (drift, push, np.eye(6), np.eye(3), 5_000),
        "trilateration": (beacons, ranges),
        "spinning_top": (np.diag([1.0, 2.0, 3.0]) + 0.1, np.array([0.1, 1.0, 0.2]), 20_000),
        "qubit": (gates, random.integers(0, 8, 40_000)),
        "strain": ((np.eye(3) + 0.1 * random.normal(size=(20_000, 3, 3))).astype(np.float32),),
    }


def natural(jit):
    fast = jit(fastmath=True)

    @fast
    def log_density(x, mean, covariance):
        root = np.linalg.cholesky(covariance)
        z = np.linalg.solve(root, x - mean)
        return -0.5 * np.dot(z, z) - np.log(np.prod(np.diag(root)))

    @fast
    def mixture(points, means, covariances):
        out = np.empty((len(points), len(means)))
        for i in range(len(points)):
            for k in range(len(means)):
                out[i, k] = log_density(points[i], means[k], covariances[k])
        return out

    @fast
    def regulator(a, b, q, r, steps):
        cost = q.copy()
        for _ in range(steps):
            gain = np.linalg.solve(r + b.T @ cost @ b, b.T @ cost @ a)
            closed = a - b @ gain
            cost = q + gain.T @ r @ gain + closed.T @ cost @ closed
        return cost

    @fast
    def trilateration(beacons, ranges):
        out = np.empty((len(ranges), beacons.shape[1]))
        for i in range(len(ranges)):
            x = np.zeros(beacons.shape[1])
            for _ in range(6):
                jacobian, misfit = np.empty(beacons.shape), np.empty(len(beacons))
                for k in range(len(beacons)):
                    distance = np.linalg.norm(x - beacons[k])
                    jacobian[k] = (x - beacons[k]) / distance
                    misfit[k] = ranges[i, k] - distance
                x = x + np.linalg.solve(jacobian.T @ jacobian, jacobian.T @ misfit)
            out[i] = x
        return out

    @fast
    def skew(w):
        return np.array([[0.0, -w[2], w[1]], [w[2], 0.0, -w[0]], [-w[1], w[0], 0.0]])

    @fast
    def spinning_top(inertia, momentum, steps):
        rotation = np.eye(3)
        for _ in range(steps):
            spin = np.linalg.inv(rotation @ inertia @ rotation.T) @ momentum
            half = skew(0.0005 * spin)
            rotation = np.linalg.solve(np.eye(3) - half, np.eye(3) + half) @ rotation
        return rotation

    @fast
    def qubit(gates, circuit):
        start = np.array([1.0 + 0j, 0j])
        state, out = start.copy(), np.empty(len(circuit))
        for t in range(len(circuit)):
            state = gates[circuit[t]] @ state
            state = state / np.linalg.norm(state)
            out[t] = abs(np.vdot(start, state)) ** 2
        return out

    @fast
    def strain(gradients):
        energy = np.empty(len(gradients))
        for e in range(len(gradients)):
            f = gradients[e]
            volume = np.linalg.det(f)
            stress = f - np.linalg.inv(f).T
            energy[e] = np.trace(f.T @ f) - 3 + (volume - 1) ** 2 + np.linalg.norm(stress)
        return energy

    programs = mixture, regulator, trilateration, spinning_top, qubit, strain
    return {each.__name__: each for each in programs}
