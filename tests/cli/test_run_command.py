import pytest

from tests.support import python

PROGRAM = """
import sys, numpy as np, sibling
from numpy._core.multiarray import get_handler_name
print(__name__, sys.argv[1:], get_handler_name(np.ones(2**20)))
sys.exit(7)
"""


def run(tmp_path, code, *arguments):
    (tmp_path / "program.py").write_text(code)
    (tmp_path / "sibling.py").touch()
    return python("-m", "nballoc", "run", *arguments, cwd=tmp_path)


@pytest.mark.parametrize("command", [["program.py"], ["-m", "program"]])
def test_arguments_and_status_pass_through(tmp_path, command):
    rest = ["--limit", "-m", "--", "-h"]
    result = run(tmp_path, PROGRAM, "--limit", "1GiB", *command, *rest)
    assert (result.returncode, result.stdout) == (7, f"__main__ {rest} nballoc\n")
    assert "arrays took 8 MiB at their peak (limit 1 GiB)" in result.stderr


def test_an_exception_shows_only_the_programs_frames(tmp_path):
    result = run(tmp_path, PROGRAM, "--limit", "1MiB", "program.py")
    assert result.returncode == 1
    assert "MemoryError" in result.stderr
    assert "run.py" not in result.stderr


def test_a_failure_on_a_worker_fails_the_run(tmp_path):
    code = """
import numba, numpy as np
@numba.njit
def size(n): return np.ones(n).size
@numba.njit(parallel=True)
def total():
    result = 0
    for i in numba.prange(100):
        result += size(10**7 if i == 99 else 1)
    return result
total()
"""
    result = run(tmp_path, code, "--limit", "1MiB", "program.py")
    assert result.returncode == 1
    assert "MemoryError" in result.stderr or "AllocationError" in result.stderr


def test_a_missing_script(tmp_path):
    result = run(tmp_path, "", "missing.py")
    assert (result.returncode, result.stderr) == (
        2,
        "nballoc: missing.py: No such file or directory\n",
    )
