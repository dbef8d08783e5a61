"""The layers, and the code in the manual."""

import ast
import graphlib
import re

import pytest

from .support import IS_LINUX, ROOT, python

LAYERS = [
    "compiler",
    "system",
    "kernels",
    "devices",
    "activity",
    "display",
    "allocators",
    "jit",
    "optimizer",
    "hooks",
    "profiling",
    "planning",
    "services",
    "cluster",
    "cli",
]
SOURCES = sorted((ROOT / "nballoc").rglob("*.py"))
MANUAL = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
PAGES = [page for page in MANUAL if "```python" in page.read_text("utf-8")]


def imports():
    """Each module of the package, with those of the package that it imports."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in SOURCES
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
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


def test_only_the_compiler_folder_knows_private_parts():
    private = re.compile(r"\b(numba\.(core|np|cpython|parfors)|llvmlite|pythonapi|getrefcount)\b")
    inside = {"compiler", "optimizer", "twins"}
    outside = [path for path in SOURCES if not inside & set(path.relative_to(ROOT).parts)]
    assert not [path.name for path in outside if private.search(path.read_text("utf-8"))]


def test_only_the_system_folder_tests_the_platform():
    telling = re.compile(
        r"\b(sys\.(platform|maxsize)|os\.(name|uname|register_at_fork)|get_platform|CDLL|WinDLL"
        r"|(import|from) (platform|fcntl|resource|msvcrt|winreg)|(has|get)attr\((os|signal|socket)"
        r"|system\.(linux|macos|posix|windows|current))\b"
    )
    outside = [path for path in SOURCES if path.parent.name != "system"]
    assert not [path.name for path in outside if telling.search(path.read_text("utf-8"))]


def test_no_expression_relies_on_the_precedence_of_bit_operators():
    bitwise = ast.BitAnd | ast.BitOr | ast.BitXor | ast.LShift | ast.RShift

    def unclear(node):
        if isinstance(node, ast.Compare):
            return [n for n in (node.left, *node.comparators) if is_operation(n, bitwise)]
        operands = (node.left, node.right) if is_operation(node, bitwise) else ()
        clear = type(getattr(node, "op", None)), ast.Pow
        return [n for n in operands if is_operation(n) and not is_operation(n, *clear)]

    def is_operation(node, *operators):
        return isinstance(node, ast.BinOp) and isinstance(node.op, operators or object)

    for path in SOURCES:
        lines = path.read_bytes().splitlines()
        for operand in (
            n for node in ast.walk(ast.parse(path.read_text("utf-8"))) for n in unclear(node)
        ):
            row, column = operand.lineno - 1, operand.col_offset
            before = b"".join([*lines[:row], lines[row][:column]])
            assert before.rstrip().endswith(b"("), f"{path}:{operand.lineno}"


@pytest.mark.slow
def test_the_import_loads_only_the_core():
    loaded = python("-c", "import sys, nballoc; print(*sys.modules)").stdout.split()
    late = ("profiling", "optimizer", "planning", "services", "display", "cluster", "cli")
    assert "nballoc.allocators.pool" in loaded
    assert not {"onnx", "matplotlib", "distributed", *(f"nballoc.{n}" for n in late)} & set(loaded)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_the_manual_runs(page, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    if "nballoc.serve(" in code and not IS_LINUX:
        pytest.skip("the server needs Linux")
    (tmp_path / "page.py").write_text(code, "utf-8")
    result = python("page.py", cwd=tmp_path, MPLBACKEND="agg")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_the_links_in_the_manual_lead_somewhere(page):
    def prose(path):
        return re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.DOTALL)

    def anchors(path):
        headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    def is_broken(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert not [link for link in re.findall(r"\]\(([^):]+)\)", prose(page)) if is_broken(link)]
