"""Compile the version that a running entry asks for, or load it from the cache."""

import ctypes
import warnings
from functools import partial
from typing import Any

from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from nballoc.compiler.extending.locks import bare_compiler_lock, compiler_lock
from nballoc.compiler.language.llvm import define_symbol
from nballoc.optimizer.ir import native
from nballoc.optimizer.rewriting.finishing import finished
from nballoc.optimizer.versions import storage
from nballoc.optimizer.versions.entry import PROTOCOL, digest_of
from nballoc.optimizer.versions.template import Template

# The thread that holds the compiler's lock may be waiting for this one, in a parallel loop.
_PATIENCE_SECONDS = 10

libraries: dict[str, Any] = {}
"""By the name of the version. The tables hold their addresses for good."""


def serve(protocol: str, length: int, packed_at: int, imports_at: int, key_at: int) -> int:
    """The address of the version, or 0 if there is none. The arguments are the entry's."""
    if protocol != PROTOCOL or not bare_compiler_lock.acquire(timeout=_PATIENCE_SECONDS):
        return 0
    try:
        packed = ctypes.string_at(packed_at, length)
        template = Template.unpacked(packed)
        imports = (ctypes.c_size_t * len(template.imports)).from_address(imports_at)
        values = ctypes.string_at(key_at, len(template.key))
        with compiler_lock:
            return _address(template, digest_of(packed), list(imports), values)
    finally:
        bare_compiler_lock.release()


def _address(template: Template, digest: str, imports: list[int], values: bytes) -> int:
    name = f"nballoc.version.{digest}.{values.hex()}"
    aliases = {each: f"nballoc.import.{digest}.{at}" for at, each in enumerate(template.imports)}
    try:
        if name not in libraries:
            for alias, address in zip(aliases.values(), imports, strict=True):
                define_symbol(alias, address)
            codegen = cpu_target.target_context.codegen()
            compile_ = partial(_compile, codegen, template, values, name, aliases)
            libraries[name] = storage.load_or_compile(template.owner, name, codegen, compile_)
        return int(libraries[name].get_pointer_to_function(name))
    except Exception as error:  # a fault of the optimizer's must not stop the program
        message = f"nballoc runs {template.owner} without a version for its shapes: {error!r:.300}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return 0


def _compile(
    codegen: Any, template: Template, values: bytes, name: str, aliases: dict[str, str]
) -> Any:
    def run_passes(code: Any, *passes: str) -> None:
        native.run_passes(code, codegen._tm, *passes)

    module, plans = template.planned(values, name, run_passes)
    code = finished(module, plans, [name], run_passes)
    for function in code.functions:
        if function.is_declaration and function.name in aliases:
            function.name = aliases[function.name]
    library = codegen.create_library(name)
    library.enable_object_caching()
    library._final_module.link_in(code)
    library.add_linking_library(rtsys.library)
    library.finalize()
    return library
