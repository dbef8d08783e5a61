"""Loops whose bodies work on rows, pixels and other small arrays."""

import numpy as np


def arguments():
    random = np.random.default_rng(24)
    features = random.normal(size=(20_000, 20))
    labels = (features[:, 0] + random.normal(size=20_000) > 0).astype(np.float64)
    return {
        "dithering": (random.random((150, 200, 3)), 4),
        "bezier_curve": (random.random((6, 2)), 20_000),
        "logistic_regression": (features, labels, 0.01, 3),
        "epidemic": (np.array([49_900, 0, 100, 0]), 0.6, 0.3, 0.1, 1),
        "differential_evolution": (random.uniform(-5, 5, (50, 10)), 300, 2),
    }


def natural(jit):
    return {**_graphics(jit), **_models(jit), **_search(jit)}


def _graphics(jit):
    @jit
    def dithering(picture, levels):
        image = picture.copy()
        height, width, _ = image.shape
        for y in range(height - 1):
            for x in range(1, width - 1):
                old = image[y, x].copy()
                new = np.clip(np.floor(old * (levels - 1) + 0.5) / (levels - 1), 0.0, 1.0)
                image[y, x] = new
                error = old - new
                image[y, x + 1] += error * 7 / 16
                image[y + 1, x - 1] += error * 3 / 16
                image[y + 1, x] += error * 5 / 16
                image[y + 1, x + 1] += error / 16
        return image

    @jit
    def bezier_curve(control, samples):
        curve = np.empty((samples, control.shape[1]))
        for i, t in enumerate(np.linspace(0.0, 1.0, samples)):
            points = control.copy()
            while len(points) > 1:
                points = (1 - t) * points[:-1] + t * points[1:]
            curve[i] = points[0]
        return curve

    return {each.__name__: each for each in (dithering, bezier_curve)}


def _models(jit):
    @jit
    def logistic_regression(features, labels, rate, epochs):
        weights = np.zeros(features.shape[1])
        velocity = np.zeros_like(weights)
        for _ in range(epochs):
            for i in range(len(labels)):
                row = features[i]
                chance = 1 / (1 + np.exp(-np.sum(weights * row)))
                gradient = (chance - labels[i]) * row + 1e-4 * weights
                velocity = 0.9 * velocity - rate * gradient
                weights = weights + velocity
        return weights

    @jit
    def epidemic(start, contact, onset, recovery, seed):
        """Gillespie's method, on people who are susceptible, exposed, infectious or recovered."""
        np.random.seed(seed)
        changes = np.array([[-1, 1, 0, 0], [0, -1, 1, 0], [0, 0, -1, 1]])
        people, day, worst = start.copy(), 0.0, 0
        while people[1] + people[2] > 0:
            infection = contact * people[0] * people[2] / people.sum()
            rates = np.array([infection, onset * people[1], recovery * people[2]])
            cumulative = np.cumsum(rates)
            day += np.random.exponential(1 / cumulative[-1])
            event = np.searchsorted(cumulative, np.random.random() * cumulative[-1])
            people = people + changes[event]
            worst = max(worst, people[2])
        return people, day, worst

    return {each.__name__: each for each in (logistic_regression, epidemic)}


def _search(jit):
    @jit
    def rastrigin(x):
        return 10 * len(x) + np.sum(x**2 - 10 * np.cos(2 * np.pi * x))

    @jit
    def differential_evolution(start, generations, seed):
        np.random.seed(seed)
        population = start.copy()
        size, dimensions = population.shape
        scores = np.array([rastrigin(member) for member in population])
        for _ in range(generations):
            for i in range(size):
                a, b, c = np.random.randint(0, size, 3)
                mutant = population[a] + 0.8 * (population[b] - population[c])
                crossed = np.random.random(dimensions) < 0.7
                trial = np.where(crossed, mutant, population[i])
                score = rastrigin(trial)
                if score < scores[i]:
                    population[i], scores[i] = trial, score
        return population[np.argmin(scores)]

    return {"differential_evolution": differential_evolution}
