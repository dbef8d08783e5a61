"""The files of programs in `programs/`, beside the folder that NBALLOC_DATA names.

Such a file uses the name `jit`, and defines `CASES`: for each name a function, its twin that is
written by hand or None, and their arguments.
"""

import importlib
import os
import runpy
from pathlib import Path


class Given:
    """It has the functions of a module of programs, and no programs if the file is missing."""

    def __init__(self, name):
        self._path = Path(os.environ.get("NBALLOC_DATA", "-"), f"../programs/{name}.py")

    def _column(self, position, jit):
        cases = (
            runpy.run_path(str(self._path), {"jit": jit})["CASES"] if self._path.exists() else {}
        )
        return {name: case[position] for name, case in cases.items() if case[position] is not None}

    def natural(self, jit):
        return self._column(0, jit)

    def by_hand(self, jit):
        return self._column(1, jit)

    def arguments(self):
        return self._column(2, unchanged)


def unchanged(function=None, **options):
    """It stands in for `jit`, where only the names or the arguments are wanted."""
    return function or unchanged


def programs(name):
    """`given_x` is the file `programs/x.py`. Any other name is that of a module in this folder."""
    if name.startswith("given_"):
        return Given(name.removeprefix("given_"))
    return importlib.import_module(f"{__package__}.{name}")
