import json

import pytest

from tests.support import python

pytestmark = pytest.mark.slow

EXECUTE = """
import json, sys, nbclient
from nbformat import v4
notebook = v4.new_notebook(cells=list(map(v4.new_code_cell, sys.argv[1:])))
cells = nbclient.execute(notebook, timeout=500, allow_errors=True).cells
print(json.dumps([cell.outputs for cell in cells]))
"""
CELLS = {
    "load": """%load_ext nballoc
import numba, numpy as np
@numba.njit
def norm(x):
    return np.sum(x * x)
""",
    "value": "%%nballoc\n\nx = np.empty(4)\nx[:] = 2\nfloat(norm(x))",
    "quiet": "%%nballoc\nlen(x);",
    "raises": "%%nballoc\ny = np.empty(128)\n1 / 0",
    "argument": "%%nballoc --fast\nz = 1",
    "syntax": "%%nballoc\n1 +",
    "after": "len(x), len(y), 'z' in globals()",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    for module in "nbclient", "ipykernel":
        pytest.importorskip(module, exc_type=ImportError)  # Wine lacks a DLL that one needs
    folder = tmp_path_factory.mktemp("notebook")
    result = python("-c", EXECUTE, *CELLS.values(), cwd=folder, IPYTHONDIR=str(folder))
    assert result.returncode == 0, result.stderr
    return dict(zip(CELLS, json.loads(result.stdout), strict=True))


def test_the_cell_and_its_callees_are_shown(outputs):
    report, value = outputs["value"]
    for form in report["data"]["text/html"], report["data"]["text/plain"]:
        for part in "In[2]:3", "x = np.empty(4)", "In[1]:5 in norm", "return np.sum(x * x)":
            assert part in form
        assert "nballoc.njit would remove it." in form
    assert value["data"]["text/plain"] == "16.0"


def test_a_semicolon_hides_the_value(outputs):
    assert [each["output_type"] for each in outputs["quiet"]] == ["display_data"]


def test_a_cell_that_raises_gets_its_report_and_still_fails(outputs):
    report, error = outputs["raises"]
    assert "y = np.empty(128)" in report["data"]["text/html"]
    assert error["ename"] == "ZeroDivisionError"


def test_a_cell_that_cannot_start_gets_no_report(outputs):
    assert "takes no arguments" in str(outputs["argument"])
    assert [each["ename"] for each in outputs["syntax"]] == ["SyntaxError"]


def test_the_names_stay_in_the_notebook(outputs):
    assert outputs["after"][0]["data"]["text/plain"] == "(4, 128, False)"
