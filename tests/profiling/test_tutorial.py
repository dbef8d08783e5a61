"""The files in the tutorial. `test_project.py` runs the rest of its code."""

import json
import os
import re
import subprocess

import pytest

from tests.support import ROOT, python

from .support import run_pytest

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/tutorial.md").read_text()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/__init__.py").touch()
    for name, code in re.findall(r"```py(?:thon)?\n# (\S+\.py)\n(.*?)```", PAGE, re.DOTALL):
        (tmp_path / name).write_text(code)
    return tmp_path


def test_the_guard_passes(project):
    result = run_pytest(project)
    assert " 1 passed in" in result.stdout, result.stdout


def test_the_guard_fails_with_plain_numba(project):
    kernel = project / "meanshift.py"
    kernel.write_text(kernel.read_text().replace("nballoc", "numba"))
    result = run_pytest(project)
    assert result.returncode == 1
    assert re.search(r"The test made .*", PAGE)[0] in result.stdout
    assert "offset = points[j] - points[i]" in result.stdout


def test_the_benchmarks_give_the_stated_figures(project):
    code = "from benchmarks.bench_meanshift import *; print(track_arrays(), track_peak())"
    assert python("-c", code, cwd=project).stdout == "1 12000\n"


def test_asv_runs_the_benchmarks(project):
    pytest.importorskip("asv")
    settings = {"version": 1, "project": "meanshift", "repo": ".", "branches": ["HEAD"]}
    settings["environment_type"] = "existing"
    (project / "asv.conf.json").write_text(json.dumps(settings))
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in ["init"], [*author, "commit", "--allow-empty", "-m", "Start"]:
        subprocess.run(["git", *arguments], cwd=project, check=True, capture_output=True)
    environment = {"HOME": str(project), "ASV_PYTHONPATH": f"{ROOT}{os.pathsep}{project}"}
    for arguments in ["machine", "--yes"], ["run", "--python=same", "--show-stderr"]:
        result = python("-m", "asv", *arguments, cwd=project, **environment)
        assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"track_arrays +1\b.*track_peak +12k", result.stdout, re.DOTALL), result.stdout
