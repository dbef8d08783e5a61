"""The layers, and the code in the manual."""

import ast
import graphlib
import re

import pytest

from .support import ROOT, python

LAYERS = [
    "kernels",
    "devices",
    "activity",
    "display",
    "allocators",
    "jit",
    "hooks",
    "planning",
    "services",
    "cluster",
    "cli",
]
PAGES = [
    page
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if "```python" in page.read_text()
]


def imports():
    """Each module of the package, with those of the package that it imports."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "nballoc").rglob("*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names} & set(paths)
            elif isinstance(node, ast.ImportFrom) and node.module in paths:
                full = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in paths else node.module for name in full}
    return graph


def test_no_import_cycle():
    assert "nballoc.cli.main" in graphlib.TopologicalSorter(imports()).static_order()


def test_a_folder_imports_only_from_those_above_it():
    def layer(module):
        folder = f"{module}.".split(".")[1]
        return LAYERS.index(folder) if folder in LAYERS else -1

    facades = ("nballoc", "nballoc.dask", "nballoc.__main__")
    upward = [
        (module, other)
        for module, others in imports().items()
        for other in others
        if module not in facades and layer(other) > layer(module)
    ]
    assert not upward


def test_no_extra_is_imported_eagerly():
    code = "import sys, nballoc; print({'onnx', 'matplotlib', 'distributed'} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_code_in_the_manual_runs(page, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    (tmp_path / "page.py").write_text(code)
    result = python("page.py", cwd=tmp_path, MPLBACKEND="agg")
    assert result.returncode == 0, result.stderr
