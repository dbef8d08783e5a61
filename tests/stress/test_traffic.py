import importlib

import pytest

from ..support import isolated
from . import traffic

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_no_byte_is_lost_or_shared(layer, effort, seed):
    try:
        importlib.import_module(f"numba.np.ufunc.{layer.replace('omp', 'omppool')}")
    except ImportError as error:
        pytest.skip(f"Numba cannot load this layer: {error}")
    environment = {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": str(traffic.THREADS)}
    output = isolated(traffic.run_all, effort(10**6, 10**8), seed, **environment)
    assert set(output.split()) == {layer}
