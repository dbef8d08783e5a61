"""`%%nballoc`, the cell magic for IPython and Jupyter."""

import ast
import importlib
from types import CodeType
from typing import Any

from nballoc.profiling.profile import profile


def register(shell: Any) -> None:
    def nballoc(line: str, cell: str) -> Any:
        """Run the cell, and show which lines make arrays and objects, in compiled code too."""
        __tracebackhide__ = True
        if line.partition("#")[0].strip():
            errors = importlib.import_module("IPython.core.error")
            raise errors.UsageError(f"%%nballoc takes no arguments, and got {line.strip()!r}")
        statements, last = _compile(shell, cell)
        result = None
        try:
            with profile() as result:
                exec(statements, shell.user_global_ns, shell.user_ns)
                return last and eval(last, shell.user_global_ns, shell.user_ns)
        finally:
            if result is not None:
                importlib.import_module("IPython.display").display(result)

    shell.register_magic_function(nballoc, "cell")


def _compile(shell: Any, cell: str) -> tuple[CodeType, CodeType | None]:
    """The cell's statements, and the last expression if the notebook would show its value.

    `shell.run_cell` would swallow an exception, and "Run All" would not stop at this cell.
    """
    blank = cell[: len(cell) - len(cell.lstrip())].count("\n")  # `transform_cell` drops these
    source = "# %%nballoc\n" + "\n" * blank + shell.transform_cell(cell)
    filename = shell.compile.cache(source, len(shell.history_manager.input_hist_raw) - 1)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename))
    last = None
    if tree.body and isinstance(tree.body[-1], ast.Expr) and not source.rstrip().endswith(";"):
        last = ast.Expression(tree.body.pop().value)
    statements = shell.compile(tree, filename, "exec")
    return statements, shell.compile(last, filename, "eval") if last else None
