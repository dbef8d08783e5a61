"""A function's simplified LLVM code, and the steps that make a version of it."""

import itertools
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from nballoc.optimizer.analysis.placement import Plan
from nballoc.optimizer.ir import native
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.ir.syntax import word
from nballoc.optimizer.rewriting.steps import simplify
from nballoc.optimizer.versions.keys import Part


class Template(NamedTuple):
    text: str
    root: str
    key: tuple[Part, ...]
    imports: tuple[str, ...]  # the functions that it only declares, and its library defines
    owner: str
    is_hot: bool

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
        module = Module(self.text)
        general = module.functions.pop(self.root)
        known = zip(self.key, values, strict=True)
        constants = {general.parameters[part.position]: word(n) for part, n in known if n}
        module.functions[name] = general.copy(name, constants)
        code = native.parse(module.text())
        for each in (*code.functions, *code.global_variables):
            if not each.is_declaration and each.linkage.name == "external":
                each.linkage = "linkonce_odr"
        code.get_function(name).linkage = "external"
        run_passes(code, "sccp", "simplify_cfg")
        module, analyses = simplify(native.model_of(code), [name], self.is_hot, run_passes)
        return module, {each: Plan(analysis) for each, analysis in analyses.items()}


def has_own_state(code: Any) -> bool:
    """Whether it has a private variable, as an extension's may. A version would have a second."""
    private = (v for v in code.global_variables if v.linkage.name in ("internal", "private"))
    return not all(map(native.is_constant, private))
