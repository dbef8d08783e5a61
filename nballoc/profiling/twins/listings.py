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

from nballoc.compiler.language.llvm import BYTE
from nballoc.optimizer.ir import native
from nballoc.optimizer.markers import VERSIONS

_ENVIRONMENT = "_ZN08NumbaEnv"  # how the names of the pointers to environments begin
_COMPLAINT = f"missing Environment: {_ENVIRONMENT}".encode()
_OBJECT_MODE_CACHE = "cached_objmode_dispatcher"
_BLANK = "nballoc.blank."
_ONE_PER_PROCESS = ("common", "linkonce_any", "linkonce_odr", "weak_any", "weak_odr")


class Listing(NamedTuple):
    code: list[str]  # every instruction and every constant, and the names of all that is outside
    data: list[bytes]  # its arrays, strings and pickles
    objects: list[Any]  # the Python objects that the code takes from each of its environments

    def data_with(self, *words: str) -> list[bytes]:
        return [each for each in self.data if all(word.encode() in each for word in words)]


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
    _leave_out_versions(code)
    code, objects = _reachable(code, root), []
    for variable in _defined(code.global_variables):
        if variable.name.startswith(_ENVIRONMENT):
            objects.append(getattr(lookup_environment(variable.name), "consts", None))
        elif not (native.is_constant(variable) or variable.name.startswith(_OBJECT_MODE_CACHE)):
            if variable.linkage.name in _ONE_PER_PROCESS:
                continue  # its name says which one it is
            raise PrivateStateError(variable.name)
        variable.linkage = "internal"
    for function in _defined(code.functions):
        function.linkage = "internal"
    _strip_internal_names(code, library.codegen)
    data = list(filter(None, map(native.bytes_in, code.global_variables)))
    # Metadata holds names too, and is only a hint to LLVM's passes.
    return Listing(native.lines_without_metadata(code), data, objects)


def _leave_out_versions(code: Any) -> None:
    """Those of a parallel loop's body follow from the general one, which is listed."""
    entries = [each for each in code.functions if each.name.startswith(VERSIONS)]
    blanks = ir.Module()
    for number, entry in enumerate(entries):
        entry.name, entry.linkage = f"{_BLANK}versions.{number}", "linkonce_odr"
        blank = ir.Function(blanks, ir.FunctionType(ir.VoidType(), []), entry.name)
        ir.IRBuilder(blank.append_basic_block()).unreachable()
    code.link_in(binding.parse_assembly(str(blanks)))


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

    def complains(variable: Any) -> bool:
        return _COMPLAINT in native.bytes_in(variable)

    def points_at_a_blank(variable: Any) -> bool:
        return any(name in blanks.globals for name in native.globals_in(variable))

    for is_complaint in (complains, points_at_a_blank):
        for variable in _defined(code.global_variables):
            if variable.name not in blanks.globals and is_complaint(variable):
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
