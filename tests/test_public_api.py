"""The public names and their arguments are kept for good: public_api.txt may only grow."""

import argparse
import ast
import importlib
import inspect
import re
import textwrap
from dataclasses import is_dataclass
from pathlib import Path

import nballoc
import nballoc.dask
from nballoc.cli.main import _COMMANDS
from nballoc.planning.assignment.allocation import BufferSlice, HeapEvent
from nballoc.planning.assignment.binding import BoundBuffers
from nballoc.planning.assignment.stats import BufferAssignmentStats
from nballoc.planning.recording import Recording
from nballoc.services.base import Draft
from nballoc.services.client import SharedService
from nballoc.services.process import Server
from nballoc.services.records import Handle

from .support import ROOT

# These have no public name or constructor, but public calls give their objects.
RETURNED = (
    BoundBuffers,
    BufferAssignmentStats,
    BufferSlice,
    Draft,
    Handle,
    HeapEvent,
    Recording,
    Server,
    SharedService,
)


def exported():
    for module, prefix in ((nballoc, ""), (nballoc.dask, "dask.")):
        yield from ((prefix + name, getattr(module, name)) for name in module.__all__)


def arguments(function):
    signature = inspect.signature(function)
    plain = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    return str(signature.replace(parameters=plain, return_annotation=signature.empty))


def own_classes(kind):
    return [each for each in kind.__mro__ if each.__module__.startswith("nballoc")]


def set_on_self(method):
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method))))
    stores = [n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)]
    return {store.attr for store in stores if ast.unparse(store.value) == "self"}


def members(name, kind):
    names = set()
    for each in own_classes(kind):
        names |= {*vars(each), *inspect.get_annotations(each)}
        if inspect.isfunction(init := vars(each).get("__init__")) and not is_dataclass(each):
            names |= set_on_self(init)
    for member in sorted(each for each in names if not each.startswith("_")):
        found = getattr(kind, member, None)
        is_call = inspect.isfunction(found) or inspect.ismethod(found)
        yield f"{name}.{member}" + (arguments(found) if is_call else "")


def public_api():
    for name, value in exported():
        if not inspect.isclass(value):
            yield name + arguments(value)
            continue
        has_init = any("__init__" in vars(each) for each in own_classes(value))
        caught_as = [each.__name__ for each in value.__mro__[1:] if issubclass(each, Exception)]
        yield " ".join([name + (arguments(value.__init__) if has_init else ""), *caught_as[:-1]])
        yield from members(name, value)
    for kind in RETURNED:
        yield from members(f"<{kind.__name__}>", kind)
    for name in _COMMANDS:
        command = importlib.import_module(f"nballoc.cli.{name}")
        command.add_arguments(parser := argparse.ArgumentParser(add_help=False))
        flags = sorted(flag for action in parser._actions for flag in action.option_strings)
        yield " ".join(["nballoc", name, *flags])


def test_the_public_names_and_arguments():
    assert list(public_api()) == Path(__file__).with_name("public_api.txt").read_text().splitlines()


def test_the_api_page_has_every_name():
    words = set(re.findall(r"[\w.]+", (ROOT / "docs/api.md").read_text()))
    assert not {name for name, _ in exported()} - words
