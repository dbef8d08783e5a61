import json

import pytest

from tests.support import ROOT, python

pytestmark = pytest.mark.slow

TOUR = ROOT / "examples" / "tour.ipynb"

# In a process of its own, which leaves no event loop or socket behind for other tests.
EXECUTE = """
import sys, nbclient, nbformat
notebook = nbformat.read(sys.argv[1], as_version=4)
nbformat.validate(notebook)
nbformat.write(nbclient.execute(notebook, timeout=500), sys.argv[2])
"""


def outputs_of(path):
    cells = json.loads(path.read_text())["cells"]
    return [output for cell in cells for output in cell.get("outputs", ())]


def test_the_tour_is_stored_without_outputs():
    assert outputs_of(TOUR) == []


def test_the_tour_runs(tmp_path):
    for module in "nbclient", "ipykernel", "matplotlib":
        pytest.importorskip(module, exc_type=ImportError)  # Wine lacks a DLL that one needs
    executed = tmp_path / "tour.ipynb"
    environment = {
        "IPYTHONDIR": str(tmp_path),
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    }
    result = python("-c", EXECUTE, TOUR, executed, cwd=tmp_path, **environment)
    assert result.returncode == 0, result.stderr
    forms = [form for output in outputs_of(executed) for form in output.get("data", ())]
    assert (forms.count("text/html"), forms.count("image/png")) == (8, 1)
