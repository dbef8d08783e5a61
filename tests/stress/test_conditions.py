"""Processes that start with little address space, nowhere to write, or no compiled kernels."""

import contextlib
import ctypes
import gc
import mmap
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding
from numba.core import codegen

import nballoc

from .. import overflows
from ..conftest import ALL_ALLOCATORS
from ..support import IS_LINUX, MIB, ROOT, allow_only, call_of, isolated, needs_ulimit, python
from . import traffic, workout

pytestmark = pytest.mark.slow

_DROP_CAPABILITY, _IGNORE_PERMISSIONS = 24, 1  # PR_CAPBSET_DROP, CAP_DAC_OVERRIDE
needs_prctl = pytest.mark.skipif(not IS_LINUX, reason="the test drops privileges as Linux does")


def exhaust_addresses(spare):
    """Every request succeeds or is a MemoryError, and afterwards all is as before."""
    workout.everything()
    gc.freeze()  # each failure collects garbage
    allow_only("-v", spare)
    for make in ALL_ALLOCATORS.values():
        held = []
        with pytest.raises(MemoryError):  # noqa: PT012
            while True:
                held.append(allocator := make())
                held.append(allocator.zeros(1000))
                with contextlib.suppress(nballoc.AllocationError), nballoc.record(allocator):
                    held.append(allocator.empty(allocator.limit // 2, np.uint8))
                if not isinstance(allocator, nballoc.Arena):
                    with nballoc.use(allocator):
                        held.append(np.ones(10))
        assert len(held) > 2
        allocator.check()
        del held, allocator
        make().check()


@needs_ulimit
@pytest.mark.parametrize("spare", [96, 256])
def test_address_space_runs_out(spare):
    isolated(exhaust_addresses, spare * MIB)


@needs_ulimit
def test_a_start_under_a_low_ulimit():
    """The limit leaves 512 MiB more than a Numba program needs."""
    code = "import numba; numba.njit(lambda: 1)(); print(open('/proc/self/statm').read())"
    needed = int(python("-c", code).stdout.split()[0]) * mmap.PAGESIZE
    isolated(workout.everything)  # so that what follows need not compile
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({needed + 512 * MIB},) * 2)"
    result = python("-c", f"{limit}; {call_of(workout.everything)}")
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


@pytest.fixture
def install(tmp_path, effort, seed):
    """A copy of the package. Its cache lacks three kernels, or in the long form all of them."""
    isolated(workout.everything)
    shutil.copytree(ROOT / "nballoc", tmp_path / "nballoc")
    indexes = sorted(tmp_path.rglob("*.nbi"))
    kernels = sorted({path.name.partition("-")[0] for path in indexes})
    missing = random.Random(seed).sample(kernels, min(effort(3, len(kernels)), len(kernels)))
    for path in indexes:
        if path.name.partition("-")[0] in [*missing, "entries.take_piece"]:
            path.unlink()
    return tmp_path


def start(folder, function, **options):
    """A process that imports nballoc from `folder`, and has no home."""
    needed = "PATH", "LD_LIBRARY_PATH", "SYSTEMROOT"
    kept = {name: os.environ[name] for name in needed if name in os.environ}
    environment = kept | {"PYTHONPATH": str(ROOT), "HOME": os.devnull}
    command = [sys.executable, "-c", call_of(function)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=folder, env=environment, **pipes, **options)


def work_from_the_copy():
    assert Path(nballoc.__file__).parent.parent == Path.cwd()
    for make in (nballoc.Pool, nballoc.Allocator):
        workout.use_pieces(make())
    workout.outlive_allocators()


def test_eight_processes_start_at_once(install):
    for count in (8, 1):  # the last one loads what the others wrote
        processes = [start(install, work_from_the_copy) for _ in range(count)]
        assert {(each.communicate()[0], each.returncode) for each in processes} == {("", 0)}


def run_read_only(folder, function):
    def lose_privileges():
        ctypes.CDLL(None).prctl(_DROP_CAPABILITY, _IGNORE_PERMISSIONS, 0, 0, 0)

    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    try:
        if not subprocess.run(["mkdir", folder / "x"], preexec_fn=lose_privileges).returncode:
            pytest.skip("this user can write anywhere")
        process = start(folder, function, preexec_fn=lose_privileges)
        output, _ = process.communicate()
    finally:
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    assert process.returncode == 0, output
    return output


@needs_prctl
def test_a_read_only_install_with_no_home(install):
    assert run_read_only(install, work_from_the_copy) == ""


def count_compilations():
    nballoc.register_listener(listener := workout.Listener())
    workout.outlive_allocators()
    print(sum(isinstance(each, nballoc.JitCompilationActivity) for each in listener.seen))


@needs_prctl
def test_a_read_only_install_uses_the_kernels_beside_it(tmp_path):
    isolated(workout.outlive_allocators)
    shutil.copytree(ROOT / "nballoc", tmp_path / "nballoc")
    assert run_read_only(tmp_path, count_compilations) == "0\n"


def work_with_checks(operations, seed):
    overflows.watch()
    for make in ALL_ALLOCATORS.values():
        workout.inspect(make())
    workout.use_pieces(nballoc.Allocator())
    workout.use_an_arena(nballoc.Arena())
    if operations:
        workout.everything()
        traffic.run_all(operations, seed)


def test_no_index_is_out_of_bounds_and_no_sum_overflows(effort, seed, tmp_path_factory):
    """Numba's cache knows of neither check, so all is compiled into another folder."""
    cache = {"NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    isolated(work_with_checks, effort(0, 10**7), seed, NUMBA_BOUNDSCHECK="1", **cache)


def compile_on(host):
    binding.get_host_cpu_name = lambda: host
    codegen.get_host_cpu_features = lambda: f"+{host}"
    assert nballoc.system.clock() > 0


def test_a_generic_cache_serves_another_processor(tmp_path):
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    caches = []
    for host in ("znver4", "skylake"):
        isolated(compile_on, host, **settings)
        caches.append({path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")})
    assert caches[0] == caches[1] != {}
