"""Tell whether two compiled functions are the same program.

LLVM itself removes all that has no meaning: unreachable code, debug information, and the names
that Numba makes up. What it then prints is compared whole and in order, and is not interpreted.
So a difference that nobody has foreseen costs a function its lines, and never changes a result.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core.codegen import RuntimeLinker
from numba.core.environment import lookup_environment

from nballoc.compiler.llvm import BYTE

_ENVIRONMENT = "_ZN08NumbaEnv"  # how the names of the pointers to environments begin
_OBJECT_MODE_CACHE = "cached_objmode_dispatcher"
_BLANK = "nballoc.blank."
_ONE_PER_PROCESS = ("common", "linkonce_any", "linkonce_odr", "weak_any", "weak_odr")


class Listing(NamedTuple):
    code: list[str]  # every instruction and every constant, and the names of all that is outside
    data: list[str]  # the bytes of its arrays, strings and pickles, as LLVM prints them
    objects: list[Any]  # the Python objects that the code takes from each of its environments

    def data_with(self, *words: str) -> list[bytes]:
        return [_unescape(each) for each in self.data if all(word in each for word in words)]


class PrivateStateError(Exception):
    """The code writes to a variable of its own, which no copy could share with it."""


def listing_of(library: Any, root: str, aliases: Mapping[str, str]) -> Listing:
    """Of all that the function `root` can reach.

    Numba binds a recursive call late, by the callee's name. `aliases` replaces such names.
    """
    # Code from the cache has been through bitcode, which resets the attributes of intrinsics.
    code = binding.parse_bitcode(library._get_module_for_linking().as_bitcode())
    for variable in code.global_variables:
        if alias := aliases.get(variable.name.removeprefix(RuntimeLinker.PREFIX)):
            variable.name = alias
    code, objects = _reachable(code, root), []
    for variable in _defined(code.global_variables):
        if variable.name.startswith(_ENVIRONMENT):
            objects.append(getattr(lookup_environment(variable.name), "consts", None))
        elif not (_is_constant(variable) or variable.name.startswith(_OBJECT_MODE_CACHE)):
            if variable.linkage.name in _ONE_PER_PROCESS:
                continue  # its name says which one it is
            raise PrivateStateError(variable.name)
        variable.linkage = "internal"
    for function in _defined(code.functions):
        function.linkage = "internal"
    _strip_internal_names(code, library.codegen)
    # The lines of metadata hold names too, and are only hints to LLVM's passes.
    lines = [line for line in str(code).splitlines() if not line.startswith("!")]
    return Listing(lines, list(filter(None, map(_bytes_in, code.global_variables))), objects)


def _reachable(code: Any, root: str) -> Any:
    """The linker takes only what is used, in the order in which it comes upon it."""
    reached = _blank_complaints(code)
    for each in _defined([*code.functions, *code.global_variables]):
        if each.is_function or each.linkage.name in _ONE_PER_PROCESS:
            each.linkage = "linkonce_odr"
    code.get_function(root).linkage = "external"
    reached.link_in(code)
    return reached


def _blank_complaints(code: Any) -> Any:
    """A module with blanks for Numba's complaints of a missing environment, which name it.

    The record of a pickled one is blank too, since it has the length and the hash.
    """
    blanks = ir.Module()
    for sign in (f"missing Environment: {_ENVIRONMENT}", f"@{_BLANK}"):
        for variable in _defined(code.global_variables):
            if variable.name not in blanks.globals and sign in str(variable):
                variable.name, variable.linkage = f"{_BLANK}{len(blanks.globals)}", "linkonce_odr"
                blank = ir.GlobalVariable(blanks, ir.ArrayType(BYTE, 1), variable.name)
                blank.global_constant, blank.initializer = True, blank.value_type(None)
    return binding.parse_assembly(str(blanks))


def _defined(values: Iterable[Any]) -> list[Any]:
    return [each for each in values if not each.is_declaration]


def _strip_internal_names(code: Any, codegen: Any) -> None:
    manager = binding.create_new_module_pass_manager()
    if hasattr(manager, "add_strip_symbols_pass"):
        manager.add_strip_symbols_pass()
        options = binding.create_pipeline_tuning_options()
        manager.run(code, binding.create_pass_builder(codegen._tm, options))
    else:  # llvmlite 0.44
        manager = binding.create_module_pass_manager()
        manager.add_strip_symbols_pass()
        manager.run(code)


# llvmlite can only print a variable, and cannot tell these two things about it.


def _is_constant(variable: Any) -> bool:
    name, variable.name = variable.name, ""
    words, variable.name = str(variable).split(), name
    return next(word for word in words if word in ("constant", "global")) == "constant"


def _bytes_in(variable: Any) -> str:
    return str(variable).partition(' x i8] c"')[2].partition('"')[0]


def _unescape(text: str) -> bytes:
    """A backslash is followed by a second one, or by two hexadecimal digits."""
    parts = iter(text.encode().split(b"\\"))
    data = bytearray(next(parts))
    for part in parts:
        data += bytes([int(part[:2], 16)]) + part[2:] if part else b"\\" + next(parts)
    return bytes(data)
