"""A function's simplified LLVM code, and the steps that make a version of it."""

import itertools
import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from nballoc.optimizer.analysis import convention
from nballoc.optimizer.analysis.flow import closure
from nballoc.optimizer.analysis.placement import Plan
from nballoc.optimizer.analysis.runtime import is_inexact
from nballoc.optimizer.ir import native
from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.function import Function
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.ir.syntax import word
from nballoc.optimizer.markers import SOURCE_SUFFIX
from nballoc.optimizer.rewriting.steps import simplify
from nballoc.optimizer.versions.keys import Part

_FENCES = {"float": "llvm.arithmetic.fence.f32", "double": "llvm.arithmetic.fence.f64"}


class Template(NamedTuple):
    text: str
    root: str
    key: tuple[Part, ...]
    imports: tuple[str, ...]  # the functions that it takes from its function's library
    owner: str

    def packed(self) -> bytes:
        return zlib.compress(json.dumps(self).encode(), 1)

    @classmethod
    def unpacked(cls, packed: bytes) -> Self:
        text, root, key, imports, *rest = json.loads(zlib.decompress(packed))
        return cls(text, root, tuple(map(Part._make, key)), tuple(imports), *rest)

    def values_among(self, words: Mapping[str, int]) -> list[int]:
        """The key that the entry would find for these arguments, or none."""
        values = [part.value_of(words.get(part.name, 0)) for part in self.key]
        return values if any(itertools.compress(values, (p.is_size for p in self.key))) else []

    def planned(
        self, values: Sequence[int], name: str, run_passes: Callable[..., None]
    ) -> tuple[Module, dict[str, Plan]]:
        """The module of a version, whose function has this name, and its plans."""
        module = native.model_of(native.parse(self.text))
        general = module.functions[self.root]
        module.declare_only(general)  # the metadata of an older Numba may name it
        known = zip(self.key, values, strict=True)
        constants = {general.parameters[part.position]: word(n) for part, n in known if n}
        _hide_from_mathematics(general, constants)
        module.functions[name] = general.copy(name, constants)
        _inline_sole_calls(module)
        code = native.parse(module.text())
        for each in (*code.functions, *code.global_variables):
            if not each.is_declaration and each.linkage.name == "external":
                each.linkage = "linkonce_odr"
        code.get_function(name).linkage = "external"
        run_passes(code, "sccp", "simplify_cfg")
        module, analyses = simplify(native.model_of(code), [name], True, run_passes)
        return module, {each: Plan(analysis) for each, analysis in analyses.items()}


def _hide_from_mathematics(function: Function, constants: Iterable[str]) -> None:
    """LLVM must not turn `x ** (1 / n)` into a root, which Numba's code would not have."""

    def results(value: str) -> list[str]:
        return [each.name for each in function.users[value] if each.name and each.opcode != "load"]

    revealed = closure(constants, results)
    for call in (c for c in function.calls if is_inexact(c.callee) and not c.may_approximate):
        for at, operand in enumerate(call.operands):
            if operand.value in revealed and (fence := _FENCES.get(operand.type)):
                call.set_argument(at, Builder.before(call).call(operand.type, fence, operand))


def _inline_sole_calls(module: Module) -> None:
    """However long a helper is, one copy adds no code, and lets it see the constants."""
    calls = Counter(call.callee for each in module.functions.values() for call in each.calls)
    for name, helper in module.functions.items():
        if (
            name.endswith(SOURCE_SUFFIX)
            and calls[name] == 1
            and "noinline" not in helper.attributes
        ):
            helper.force_inlining()


def may_lack(module: Module, name: str) -> bool:
    """Whether a version may have no body for it, as for one that only words an exception."""
    function = module.functions.get(name)
    return not function or (convention.is_numbas_own(name) and not convention.takes_array(function))


def has_own_state(code: Any) -> bool:
    """Whether it has a private variable, as an extension's may. A version would have a second."""
    private = (v for v in code.global_variables if v.linkage.name in ("internal", "private"))
    return not all(map(native.is_constant, private))
