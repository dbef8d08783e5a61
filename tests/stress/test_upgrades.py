"""A user's functions that an earlier release has cached are compiled again, and without a fuss."""

import io
import subprocess
import tarfile

import pytest

from tests.support import ROOT, python

RELEASES = ("ec85b09", "c6cab03")
USER = """
import numba, nballoc, numpy as np

@numba.njit(cache=True)
def explicit(pool, arena):
    return pool.zeros(3).sum() + arena.zeros(3).size, pool.alloc(2, numba.int16)

@getattr(nballoc, "njit", numba.njit)(cache=True)
def optimized(n):
    return (np.ones(n) * 2).sum()

@numba.njit(cache=True)
def plain(n):
    return np.ones(n)

total, piece = explicit(nballoc.Pool(), nballoc.Arena())
with nballoc.use(nballoc.Pool()) as pool:
    print(total, piece.view().dtype, optimized(3), pool.owns(plain(100)))
print(*(len(each.stats.cache_hits) for each in (explicit, optimized, plain)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_caches_from_a_release_load_or_miss_cleanly(release, effort, tmp_path):
    if effort(True, False):
        pytest.skip("it compiles all the kernels of that release; use --long")
    archive = subprocess.run(["git", "archive", release, "nballoc"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy has no history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "old")
    (tmp_path / "user.py").write_text(USER)

    def run(package):
        result = python("-W", "error", "user.py", cwd=tmp_path, PYTHONPATH=str(package))
        return (result.stdout + result.stderr).splitlines()

    results = "3.0 int16 6.0 True"
    assert run(tmp_path / "old") == [results, "0 0 0"]
    assert run(ROOT) == [results, "0 0 1"]
    assert run(ROOT) == [results, "1 1 1"]
