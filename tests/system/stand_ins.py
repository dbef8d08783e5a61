"""Make Linux pass for another system. Call one of these before nballoc is imported."""

import ctypes
import importlib
import mmap
import os
import sys
from unittest import mock

import numba
from llvmlite import binding

PAGE, RESIDENT = 16 << 10, 123 << 20

_functions = []
_mmap = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 7)(("mmap", ctypes.CDLL(None)))


def _map_whole_pages(address, nbytes, protection, flags, descriptor, offset):
    if address % PAGE or nbytes % PAGE:
        print("mmap of a part of a page:", address, nbytes)
    return _mmap(address, nbytes, protection, flags, descriptor, offset)


def _proc_pidinfo(process, flavor, argument, info, nbytes):
    info[1] = RESIDENT
    return nbytes if (flavor, nbytes) == (4, 96) else 0


def _provide(name, signature, function):
    _functions.append(compiled := numba.cfunc(signature)(function))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(compiled))
    binding.add_symbol(name, compiled.address)


def _import_as(platform):
    with mock.patch.object(sys, "platform", platform):
        importlib.import_module("nballoc")


def be_macos():
    """`system/macos.py` runs as it is, with pages of 16 KiB."""
    mmap.PAGESIZE = PAGE
    _import_as("darwin")
    _provide("mmap", "i8(i8, i8, i4, i4, i4, i8)", _map_whole_pages)
    _provide("proc_pidinfo", "i4(i4, i4, i8, CPointer(i8), i4)", _proc_pidinfo)


def be_macos_when_imported():
    """For a test of the moment at which nballoc is imported."""

    class Finder:
        def find_spec(self, name, *_):
            if name != "nballoc":
                return None
            sys.meta_path.remove(self)
            be_macos()
            return sys.modules[name].__spec__

    sys.meta_path.insert(0, Finder())


def be_unknown():
    """A system without `fork`, and without the modules that only Unix has."""
    with mock.patch.dict(vars(os)):
        del os.register_at_fork
        sys.modules.update(fcntl=None, resource=None)
        _import_as("plan9")
