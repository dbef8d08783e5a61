"""Optional dependencies, imported when they are first needed."""

import importlib
from typing import Any


def import_extra(module: str, *, extra: str) -> Any:
    """Import a module of an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, which is not installed; "
            f"install it with: pip install 'nballoc[{extra}]'"
        ) from error
