"""The public names, the layers, and the code in the manual."""

import ast
import re

import pytest

import nballoc

from .support import ROOT, python

PUBLIC = """
    ActivityListener AllocationError Allocator AllocatorActivity AllocatorRegistry AllocatorStats
    Arena AutoClusteringActivity Buffer BufferAllocation BufferAssignment BufferKind
    ChromeTraceListener CorruptionError DoubleFreeError ExternalDevice GlobalData HostDevice
    InfeasibleError JitCompilationActivity Lifetimes LocalService LoggingListener MemoryPiece Plan
    PlanTimeoutError Pool ReleasedHandleError Replay Service ServiceError ServiceStats SharedDevice
    UnknownHandleError assign_buffers broadcast buffers_from_onnx connect get_allocator install plan
    record register_allocator register_listener replay serve uninstall unregister_listener use
"""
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


def test_the_public_names():
    assert sorted(nballoc.__all__) == PUBLIC.split()
    assert all(hasattr(nballoc, name) for name in nballoc.__all__)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_above_it(layer):
    trees = (ast.parse(path.read_text()) for path in (ROOT / "nballoc" / layer).rglob("*.py"))
    modules = {n.module for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    folders = {name.split(".")[1] for name in modules if name.startswith("nballoc.")}
    assert not folders & set(LAYERS[LAYERS.index(layer) + 1 :])


def test_no_extra_is_imported_eagerly():
    code = "import sys, nballoc; print({'onnx', 'matplotlib', 'distributed'} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_code_in_the_manual_runs(page, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    (tmp_path / "page.py").write_text(code)
    result = python("page.py", cwd=tmp_path, MPLBACKEND="agg")
    assert result.returncode == 0, result.stderr
