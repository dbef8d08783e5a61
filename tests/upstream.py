"""Run NumPy's and Numba's own tests with and without `install()`, and list those that differ.

    python -m tests.upstream [--optimize] [SUITE...]

It needs the extra `upstream`, and takes a long time. It fails if a test newly fails that does
not assert the default allocator, or what the optimizer removes.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

SUITES = [
    "numpy._core",
    "numpy.lib",
    "numba.tests.test_dyn_array",
    "numba.tests.test_array_methods",
]

OPTIMIZER_SUITES = [
    *(f"numba.tests.test_{name}" for name in ("nrt", "generators", "exceptions", "try_except")),
    *(f"numba.tests.test_{name}" for name in ("array_exprs", "array_reductions", "array_methods")),
    *(f"numba.tests.test_{name}" for name in ("dyn_array", "fancy_indexing", "parfors")),
    *(f"numba.tests.test_{name}" for name in ("lists", "comprehension")),
    *(f"numba.tests.test_{name}" for name in ("jitclasses", "struct_ref")),
    "quantecon",
    "numbagg",
]

# Numba's runner would start its tests of parallel loops in new processes, without nballoc. With
# `SUBPROC_TEST` set, they run in this one.
OPTIONS = ["-q", "--tb=no", "-m", "not slow", "-k", "not ParforsRunner", "-p", "no:cacheprovider"]

EXPECTED = (
    "test_mem_policy",  # expects the handler's name to be "default_allocator"
    "TestArrayComprehension",  # looks in the LLVM code for a list that the optimizer has removed
    "test_nrt_nested_gen_refct",  # is meant to fail, because Numba leaks a generator's arguments
)


def failures(suite, *launcher):
    """Run a suite, and return the names of the tests that fail. Some do only after others."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        command = [sys.executable, *launcher, "-m", "pytest", "--pyargs", suite, *OPTIONS]
        output = subprocess.run(
            [*command, f"--junitxml={report}"],
            cwd=folder,
            env=os.environ | {"SUBPROC_TEST": "1"},
            capture_output=True,
            text=True,
        ).stdout
        print(
            suite, "with nballoc:" if launcher else "without:", output.splitlines()[-1], flush=True
        )
        cases = ElementTree.parse(report).iter("testcase")
        broken = (c for c in cases if c.find("failure") is not None or c.find("error") is not None)
        return {(case.get("classname"), case.get("name")) for case in broken}


def main():
    unexpected = 0
    flags = [word for word in sys.argv[1:] if word == "--optimize"]
    suites = [word for word in sys.argv[1:] if word not in flags]
    for suite in suites or (OPTIMIZER_SUITES if flags else SUITES):
        failed = failures(suite, "-m", "nballoc", "run", *flags)
        if failed:
            failed -= failures(suite)
        for name in sorted(map(".".join, failed)):
            is_expected = any(part in name for part in EXPECTED)
            print("  expected:" if is_expected else "  NEWLY FAILS:", name)
            unexpected += not is_expected
    return min(unexpected, 1)


if __name__ == "__main__":
    sys.exit(main())
