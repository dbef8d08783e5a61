import runpy

import numpy as np
import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def densities_from_all_pairs(grid):
    distances = np.linalg.norm(grid.positions[:, None] - grid.positions, axis=-1)
    radii = np.minimum(1, 0.25 + distances.mean(axis=1, where=distances < 1))
    weights = np.maximum(0, 1 - (distances / radii[:, None]) ** 2) ** 3
    return weights @ grid.masses * 4 / (np.pi * radii**2)


def test_every_variant_finds_the_right_densities(capsys):
    example = runpy.run_path(str(ROOT / "examples/particles.py"))
    grid = example["scatter"](300)
    np.testing.assert_allclose(example["with_numpy"](grid), densities_from_all_pairs(grid))

    example["main"](300)
    *timings, verdict = capsys.readouterr().out.splitlines()
    names = [line[:18].strip() for line in timings]
    assert names == ["np.empty", "np.empty in use()", "pool.empty", "arena.empty"]
    assert verdict.startswith("All results agree")
