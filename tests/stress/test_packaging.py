"""What users install: a wheel, or the repository by its URL."""

import os
import subprocess
import sys
import zipfile

import pytest

import nballoc

from ..support import ROOT, python

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    result = python("-m", "hatchling", "build", "--target", "wheel", "--directory", folder)
    assert result.returncode == 0, result.stderr
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_package_and_nothing_else(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
        archive.extractall(tmp_path)
    sources = {str(path.relative_to(ROOT)) for path in (ROOT / "nballoc").rglob("*.py")}
    assert names == sources | {"nballoc/py.typed"}
    result = python("-m", "nballoc", "--version", cwd=tmp_path, PYTHONPATH="")
    assert result.stdout == f"nballoc {nballoc.__version__}\n"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_in_a_new_environment(source, wheel, tmp_path, effort):
    if effort(True, False):
        pytest.skip("only the long form downloads packages")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for command in (
        [sys.executable, "-m", "venv", "env"],
        ["env/bin/pip", "install", wheel if source == "wheel" else f"git+{ROOT.as_uri()}"],
        ["env/bin/nballoc", "demo"],
    ):
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        assert result.returncode == 0, result.stderr
    assert b"All three results agree" in result.stdout
