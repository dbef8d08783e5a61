"""What users install: a wheel, or the repository by its URL."""

import os
import subprocess
import sys
import zipfile

import pytest

import nballoc

from ..support import IS_WINDOWS, ROOT, python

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
    sources = {path.relative_to(ROOT).as_posix() for path in (ROOT / "nballoc").rglob("*.py")}
    assert names == sources | {"nballoc/py.typed", "_nballoc_pytest.py"}
    result = python("-m", "nballoc", "--version", cwd=tmp_path, PYTHONPATH="")
    assert result.stdout == f"nballoc {nballoc.__version__}\n"


@pytest.mark.parametrize("is_imported", [False, True])
def test_pytest_finds_the_plugin_in_the_wheel(wheel, tmp_path, is_imported):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    (tmp_path / "test_it.py").write_text(
        "import sys, pytest\n"
        f"def test_plain(): assert ('numba' in sys.modules) == {is_imported}\n"
        "@pytest.mark.skip\n@pytest.mark.allocations(count=0)\ndef test_marked(): pass\n"
    )
    code = f"import sys, pytest{', nballoc' * is_imported}; sys.exit(pytest.main(sys.argv[1:]))"
    options = "--strict-markers", "-Werror::pytest.PytestWarning", "test_it.py"
    path = [*[ROOT] * is_imported, tmp_path / "site"]  # the first has its kernels compiled
    result = python("-c", code, *options, cwd=tmp_path, PYTHONPATH=os.pathsep.join(map(str, path)))
    assert "1 passed, 1 skipped" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_in_a_new_environment(source, wheel, tmp_path, effort):
    if effort(True, False):
        pytest.skip("only the long form downloads packages")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    scripts = tmp_path / "env" / ("Scripts" if IS_WINDOWS else "bin")
    for command in (
        [sys.executable, "-m", "venv", "env"],
        [scripts / "pip", "install", wheel if source == "wheel" else f"git+{ROOT.as_uri()}"],
        [scripts / "nballoc", "demo"],
    ):
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        assert result.returncode == 0, result.stderr
    assert b"All three results agree" in result.stdout
