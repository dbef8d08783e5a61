import re
import zipapp

import pytest

from nballoc import Lifetimes
from tests.support import MIB, NO_SUCH_FILE, needs_fork, python

pytestmark = pytest.mark.slow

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
    assert "limit 1 MiB. Free some arrays or pieces, or raise `--limit`." in result.stderr


def test_the_peak_counts_neither_cached_blocks_nor_rounding(tmp_path):
    code = "import numpy as np\nfor n in (60_000, 80_000, 100_000, 70_000): np.empty(n)"
    assert (
        "arrays took 781.2 KiB at their peak (limit none)"
        in run(tmp_path, code, "program.py").stderr
    )


def test_the_resident_peak_is_not_the_parents(tmp_path):
    ballast = b"x" * (900 * MIB)
    report = run(tmp_path, "b'x' * (400 << 20)", "program.py").stderr
    peak = re.search(r"peaked at ([\d.]+) MiB resident", report)
    assert 400 < float(peak[1]) < len(ballast) / MIB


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
        f"nballoc: missing.py: {NO_SUCH_FILE}\n",
    )


MAIN = """
import atexit, multiprocessing, pickle, sys

def square(x):
    return x * x

if __name__ == "__main__":
    print(sys.argv, sys.path[0], __file__, __package__, __spec__ and __spec__.name)
    print(type(__loader__).__name__, type(__builtins__).__name__)
    method = "fork" if __file__.endswith("__main__.py") else "spawn"  # spawn skips that file
    if method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(1) as workers:
            assert workers.map(square, [3]) == [9]
    print("mapped")
    atexit.register(lambda: print(pickle.loads(pickle.dumps(square))(4), sys.argv[0]))
    sys.exit("the end")
"""


@pytest.mark.parametrize(
    "command", ["app/tool.py", "app", "app.pyz", "-m app", "-m app.tool"], ids=str
)
def test_a_program_sees_what_the_interpreter_shows_it(tmp_path, command):
    (tmp_path / "app").mkdir()
    for name in ("__main__.py", "tool.py"):
        (tmp_path / "app" / name).write_text(MAIN)
    zipapp.create_archive(tmp_path / "app", tmp_path / "app.pyz")
    plain = python(*command.split(), "x", cwd=tmp_path)
    ours = run(tmp_path, "", *command.split(), "x")
    assert "mapped\n16" in plain.stdout
    assert (ours.returncode, ours.stdout) == (1, plain.stdout)
    assert "the end\nnballoc: arrays took" in ours.stderr


@pytest.mark.parametrize("command", ["-m missing", "-m missing.tool", "-m empty", "empty"])
def test_nothing_to_run(tmp_path, command):
    (tmp_path / "empty").mkdir()
    result = run(tmp_path, "", *command.split())
    assert result.returncode == 1
    assert command.split()[-1] in result.stderr
    assert "Traceback" not in result.stderr


def test_threads_and_executors_finish_before_the_report_and_the_recording(tmp_path):
    code = """
import threading, time, numpy as np
from concurrent.futures import ThreadPoolExecutor
def work(wait, nbytes):
    wait()
    np.empty(nbytes, np.uint8)
executor = ThreadPoolExecutor(1)
executor.submit(work, lambda: time.sleep(0.3), 1000)
threading.Thread(target=work, args=(threading.main_thread().join, 2**23)).start()
threading.Thread(target=threading.Event().wait, daemon=True).start()
"""
    result = run(tmp_path, code, "--record", "out.csv", "program.py")
    assert result.returncode == 0
    assert "arrays took 8 MiB" in result.stderr
    assert sorted(Lifetimes.read_csv(tmp_path / "out.csv").size) == [1000, 2**23]


def test_a_late_failure_sets_the_status_and_loses_no_output(tmp_path):
    code = "import os; os.mkdir('out.csv'); file = open('unflushed', 'w'); file.write('kept')"
    result = run(tmp_path, code, "--record", "out.csv", "program.py")
    assert result.returncode == 2
    assert "out.csv: " in result.stderr
    assert (tmp_path / "unflushed").read_text() == "kept"


def test_ctrl_c_keeps_the_recording(tmp_path):
    code = "import numpy; numpy.empty(999); raise KeyboardInterrupt"
    assert run(tmp_path, code, "--record", "out.csv", "program.py").returncode == 130
    assert Lifetimes.read_csv(tmp_path / "out.csv").size.tolist() == [7992]


@needs_fork
def test_a_forked_child_does_not_report(tmp_path):
    result = run(tmp_path, "import os; os.fork() and os.wait()", "--record", "a.csv", "program.py")
    assert (result.returncode, len(result.stderr.splitlines())) == (0, 1)
