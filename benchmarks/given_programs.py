"""The programs in `programs/whole_arrays.py`, beside the folder that NBALLOC_DATA names.

That file uses the name `jit`, and defines `CASES`: for each name a function, its twin that is
written by hand, and their arguments.
"""

import os
import runpy
from pathlib import Path


def _cases(jit):
    path = Path(os.environ.get("NBALLOC_DATA", "-"), "../programs/whole_arrays.py")
    return runpy.run_path(str(path), {"jit": jit})["CASES"] if path.exists() else {}


def natural(jit):
    return {name: case[0] for name, case in _cases(jit).items()}


def by_hand(jit):
    return {name: case[1] for name, case in _cases(jit).items()}


def arguments():
    return {name: case[2] for name, case in _cases(lambda function: function).items()}
