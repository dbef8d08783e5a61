import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from nballoc import system
from nballoc.kernels.tables import EXTENT, GENERATION_STEP, view

KIB, MIB, GIB = 2**10, 2**20, 2**30
ROOT = Path(__file__).parent.parent

IS_LINUX, IS_WINDOWS = sys.platform == "linux", sys.platform == "win32"
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
needs_shared_memory = pytest.mark.skipif(not IS_LINUX, reason="the server needs Linux")
needs_proc = pytest.mark.skipif(not IS_LINUX, reason="only Linux has /proc")
needs_own_memory = pytest.mark.skipif(
    "UNDER_QEMU" in os.environ, reason="QEMU's tables grow with each mapping, and count as resident"
)
needs_ulimit = pytest.mark.skipif(not IS_LINUX, reason="only Linux enforces ulimit -v")


def _words_for_a_missing_file():
    try:
        os.stat(ROOT / "missing")
    except FileNotFoundError as error:
        return error.strerror


NO_SUCH_FILE = _words_for_a_missing_file()


def gap(size):
    return ("gap", size)


def used(size):
    return ("used", size)


def layout(allocator):
    blocks = [(b["offset"], gap(b["size"])) for b in allocator.gaps]
    blocks += [(b["offset"], used(b["size"])) for b in allocator.allocations]
    return [block for _, block in sorted(blocks)]


def stamps(allocator):
    """Those of every row but the sentinel, to read or to write."""
    heap = allocator._heap
    return view(int(heap["extents"]), EXTENT, int(heap["row_count"]))["stamp"][1:]


def near_the_wrap(allocator, generations):
    """Leave each row of an empty allocator so many generations before its counter wraps."""
    allocator.trim()
    rows = stamps(allocator)
    rows[:] = rows % GENERATION_STEP + (2**26 - generations) * GENERATION_STEP


def _bytes_in_statm(column):
    return int(Path("/proc/self/statm").read_text().split()[column]) * os.sysconf("SC_PAGE_SIZE")


def address_space():
    return _bytes_in_statm(0)


def resident():
    return _bytes_in_statm(1) if IS_LINUX else system.resident_bytes()


def allow_only(option, nbytes):
    """Set `ulimit -v` or `ulimit -d` to so many bytes more than this process uses."""
    import resource  # which Windows lacks

    kind, column = {"-v": (resource.RLIMIT_AS, 0), "-d": (resource.RLIMIT_DATA, 5)}[option]
    resource.setrlimit(kind, (_bytes_in_statm(column) + nbytes, resource.RLIM_INFINITY))


def in_threads(function, count):
    with ThreadPoolExecutor(count) as executor:
        return list(executor.map(function, range(count)))


def in_thread(function):
    return in_threads(lambda _: function(), 1)[0]


def python(*arguments, cwd=ROOT, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)


def run_script(code, **environment):
    """Run code in a new interpreter, which must end well and silently. Returns its output."""
    result = python("-c", textwrap.dedent(code), **environment)
    assert (result.returncode, result.stderr) == (0, ""), f"{result.returncode}: {result.stderr}"
    return result.stdout


def data_path(relative):
    if "NBALLOC_DATA" not in os.environ:
        pytest.skip("NBALLOC_DATA is not set")
    return Path(os.environ["NBALLOC_DATA"], relative)


def isolated(function, *arguments, **environment):
    """Call a module's function in a new interpreter, which must end well and silently."""
    return run_script(call_of(function, *arguments), **environment)


def call_of(function, *arguments):
    name = function.__name__
    return f"from {function.__module__} import {name}; {name}(*{arguments!r})"


@contextmanager
def meanwhile(*calls):
    """Make these calls in turn, again and again, on another thread."""
    done = threading.Event()

    def repeat():
        while not done.is_set():
            for call in calls:
                call()

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(repeat)
        try:
            yield
        finally:
            done.set()
        future.result()
