"""Compile the everyday kernels with Pythran, from the same source. It needs a C++ compiler."""

import importlib
import inspect
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np


def _type_of(value):
    if isinstance(value, np.ndarray):
        return f"{value.dtype}[{','.join(':' * value.ndim)}]"
    return type(value).__name__


def compiled(module, name):
    """One kernel, with the helpers that it calls."""
    kernel = module.natural(lambda function: function)[name]
    helpers = inspect.getclosurevars(kernel).nonlocals.values()
    sources = [
        textwrap.dedent(inspect.getsource(each)).removeprefix("@jit") for each in (*helpers, kernel)
    ]
    export = f"# pythran export {name}({', '.join(map(_type_of, module.arguments()[name]))})"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.py")
        path.write_text("\n".join(["import numpy as np", export, *sources]))
        command = [sys.executable, "-m", "pythran.run", "-O3", "-march=native", path.name]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        sys.path.insert(0, folder)
        return getattr(importlib.import_module(name), name)
