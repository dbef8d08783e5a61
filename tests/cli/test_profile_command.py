import json
import os

import pytest

from tests.support import NO_SUCH_FILE, needs_fork, python

pytestmark = pytest.mark.slow

START = """import os, signal, sys, numpy as np
kept = np.empty(128)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
"""
SUMMARY = "nballoc: 1 array, 1 KiB in all, 1 KiB at the peak, 1 KiB still alive\n"


def profile(tmp_path, code, *arguments):
    (tmp_path / "program.py").write_text(START + code)
    return python("-m", "nballoc", "profile", *arguments, cwd=tmp_path)


@pytest.mark.parametrize("command", [["program.py"], ["-m", "program"]])
def test_the_report_and_its_files(tmp_path, command):
    code = "print(__name__, sys.argv[1:]); os.chdir('..'); sys.stderr = None"
    result = profile(tmp_path, code, "--html", "a.html", "--json", "a.json", *command, "--html")
    assert (result.returncode, result.stdout) == (0, "__main__ ['--html']\n")
    assert result.stderr.startswith(SUMMARY)
    assert "program.py:2" in result.stderr
    assert "kept = np.empty(128)" in (tmp_path / "a.html").read_text("utf-8")
    assert json.loads((tmp_path / "a.json").read_text())["live_bytes"] == 1024


@pytest.mark.parametrize(
    ("code", "status"),
    [("1 / 0", 1), ("sys.exit(7)", 7), ("signal.raise_signal(signal.SIGINT)", 130)],
)
def test_a_program_that_ends_badly_keeps_its_status(tmp_path, code, status):
    result = profile(tmp_path, code, "--json", "a.json", "program.py")
    assert result.returncode == status
    assert SUMMARY in result.stderr
    assert f"cli{os.sep}" not in result.stderr
    assert (tmp_path / "a.json").exists()


def test_compiled_code_on_a_late_thread_gets_its_verdict(tmp_path):
    code = """
import numba, threading
@numba.njit
def norm(x):
    total = np.sum(x * x)
    return [total]
threading.Thread(target=lambda: (threading.main_thread().join(), norm(kept))).start()
"""
    result = profile(tmp_path, code, "program.py")
    assert result.returncode == 0
    assert "program.py:8 in norm (compiled)" in result.stderr
    assert "nballoc.njit would remove it." in result.stderr
    assert "1 object  program.py:9 in norm (compiled)" in result.stderr


def test_ctrl_c_during_the_verdicts_keeps_the_figures(tmp_path):
    code = """
import numba, nballoc.profiling.verdicts as verdicts
numba.njit(lambda x: np.sum(x * x))(kept)
verdicts.explain_types = lambda *_: signal.raise_signal(signal.SIGINT)
"""
    result = profile(tmp_path, code, "--html", "a.html", "program.py")
    assert result.returncode == 0
    assert "nballoc: 2 arrays" in result.stderr
    assert "could not be worked out" in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--html missing/a.html program.py", f"missing: {NO_SUCH_FILE}"),
        ("--json program.py/a.json program.py", "program.py: Not a directory"),
        ("--json . program.py", "Is a directory"),
        ("missing.py", f"missing.py: {NO_SUCH_FILE}"),
        ("", "profile needs a script"),
    ],
)
def test_bad_input_is_refused_before_the_run(tmp_path, arguments, complaint):
    result = profile(tmp_path, "print('ran')", *arguments.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert complaint in result.stderr


@pytest.mark.parametrize(("own", "final"), [(0, 2), (7, 7)])
def test_a_file_that_fails_late_costs_nothing_else(tmp_path, own, final):
    code = f"os.mkdir('a.json'); sys.exit({own})"
    result = profile(tmp_path, code, "--json", "a.json", "--html", "a.html", "program.py")
    assert result.returncode == final
    assert "a.json: " in result.stderr
    assert SUMMARY in result.stderr
    assert (tmp_path / "a.html").exists()


@needs_fork
def test_a_forked_child_does_not_report(tmp_path):
    code = "if os.fork(): os.wait(); print(os.path.exists('a.json'))"
    result = profile(tmp_path, code, "--json", "a.json", "program.py")
    assert (result.returncode, result.stdout) == (0, "False\n")
    assert result.stderr.count("nballoc:") == 1
