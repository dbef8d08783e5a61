"""`patches.py` is the whole list of what nballoc changes in other packages."""

import importlib
import pkgutil
import sys
import types

import pytest

from tests.support import isolated

PACKAGES = ("numba", "numpy", "llvmlite", "tracemalloc", "_tracemalloc", "gc", "os", "threading")


def functions_of_other_packages():
    modules = [each for name, each in sys.modules.items() if name.partition(".")[0] in PACKAGES]
    members = [value for each in modules for value in vars(each).values()]
    owners = [*modules, *(each for each in members if issubclass(type(each), type))]
    kinds = types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType
    return {
        (owner, name): value
        for owner in owners
        for name, value in list(vars(owner).items())
        if type(value) in kinds
    }


def use_every_feature():
    import numba
    import numpy as np

    def total(n):
        return (np.ones(n) * 2 + 1).sum()

    importlib.import_module("tracemalloc")
    numba.njit(total)(3)  # Numba loads most of itself only now
    before = functions_of_other_packages()

    import nballoc
    from nballoc.compiler import patches

    assert functions_of_other_packages().items() >= before.items()
    with nballoc.use(), nballoc.profile():
        assert nballoc.njit(total)(3) == 9
    after = functions_of_other_packages()
    changed = {place for place, value in before.items() if after.get(place) is not value}
    names = [name.rpartition(".") for each in patches.ALL for name in each.names]
    listed = {(pkgutil.resolve_name(owner), name) for owner, _, name in names}
    assert changed <= listed
    assert (sys.modules["tracemalloc"], "start") in changed
    assert all(after[place].__wrapped__ is before[place] for place in changed)


@pytest.mark.slow
def test_only_the_listed_functions_change_and_each_only_once():
    isolated(use_every_feature)


def test_wrappers_run_newest_first_and_only_once(monkeypatch):
    from nballoc.compiler.patches import Patch

    module = types.SimpleNamespace(spell=lambda text: text)
    monkeypatch.setitem(sys.modules, "spelling", module)
    patch = Patch("spelling.spell")

    def first(original, text):
        return original(text + "1")

    for wrapper in (first, lambda original, text: original(text + "2"), first):
        patch.wrap(wrapper)
    assert module.spell("0") == "021"
