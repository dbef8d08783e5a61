"""Give every instruction the user's line. LLVM hands it on to all that it inlines there."""

import functools
import os
from typing import Any
from urllib.parse import quote

import numba
from llvmlite import ir as llvm
from numba import types
from numba.core import dispatcher, ir, lowering

from nballoc.compiler.language.llvm import WORD, call
from nballoc.optimizer.arrays.variables import is_parallel_loop
from nballoc.optimizer.markers import NOTE, Remark, Statement
from nballoc.optimizer.reasons import REASONS, Reason, Why

_NUMBA, _NUMBA_TESTS = (os.path.join(numba.__path__[0], each) for each in ("", "tests"))
_LONGEST_BLOCK = 2000
_CONTAINERS = types.List | types.ListType | types.DictType | types.Set


def is_numbas(filename: str) -> bool:
    return filename.startswith(_NUMBA) and not filename.startswith(_NUMBA_TESTS)


class Locating(lowering.BaseLower):
    """What any lowerer needs, so that its code can be analysed."""

    def init(self) -> None:
        self.places: dict[int, Any] = {}  # by the id of a statement, where that is not its own line
        super().init()
        self.library.body = self.module
        self._locations = Locations(self.module, self.func_ir.loc.filename, self.func_ir.loc.line)
        self._statement = Statement.OTHER

    def lower_inst(self, inst: Any) -> None:
        self._end_long_block()
        outer = self._statement  # a parallel loop is lowered as further statements
        self._statement = outer or _kind_of(inst, self.fndesc.typemap)
        self.remark(inst, Why.NONE)
        super().lower_inst(inst)
        self._statement = outer
        if self.library.parallel_sites is not None:
            self._note_parallel_sites(inst.loc)

    def _end_long_block(self) -> None:
        """The time that LLVM takes to put variables into registers grows as a block's square."""
        if len(self.builder.block.instructions) > _LONGEST_BLOCK:
            following = self.builder.append_basic_block()
            self.builder.branch(following)
            self.builder.position_at_end(following)
            self.library.has_split_blocks = True

    def remark(self, statement: Any, why: Why, culprit: Any = None) -> None:
        """Say, for the arrays that are made from here on in this statement, why they exist."""
        place, other = (self._place_of(each or statement) for each in (statement, culprit))
        is_near = culprit is not None and other.filename == place.filename
        distance = (other.line or 0) - (place.line or 0) if is_near else None
        self.mark(place, Remark(self._statement, why, distance))

    def _place_of(self, statement: Any) -> Any:
        return self.places.get(id(statement), statement.loc)

    def mark(self, loc: Any, remark: Remark = Remark()) -> None:  # noqa: B008
        self._locations.mark(self.builder, loc.filename, loc.line or 0, remark.column)

    def note(self, reason: Reason, number: Any) -> None:
        note = call(self.builder, NOTE, llvm.VoidType(), WORD(REASONS.index(reason)), number)
        note.callee.attributes.add("inaccessiblememonly")

    def _note_parallel_sites(self, loc: Any) -> None:
        """The body of a parallel loop is a function of its own, which was just optimized."""
        sites, self.library.parallel_sites = self.library.parallel_sites, None
        self.mark(loc)
        self.note(Reason.PARALLEL, WORD(0))
        for site in sites:
            self.mark(ir.Loc(site.filename, site.line))
            self.note(site.reason, WORD(site.detail))


class Locations:
    """Debug information that has only lines, and of which nothing reaches the machine code."""

    def __init__(self, module: Any, filename: str, line: int) -> None:
        self._last = filename, line
        self._module, self._subprograms = module, dict[Any, Any]()
        self._location = functools.cache(self._new_location)
        fields = {
            "language": llvm.DIToken("DW_LANG_C"),
            "file": self._file(filename),
            "emissionKind": llvm.DIToken("NoDebug"),
        }
        self._unit = module.add_debug_info("DICompileUnit", fields, is_distinct=True)
        module.add_named_metadata("llvm.dbg.cu", self._unit)
        int32 = llvm.IntType(32)
        module.add_named_metadata("llvm.module.flags", [int32(2), "Debug Info Version", int32(3)])

    def _file(self, filename: str) -> Any:
        name = quote(filename, errors="surrogatepass")  # llvmlite takes only valid Unicode
        return self._module.add_debug_info("DIFile", {"filename": name, "directory": ""})

    def mark(self, builder: Any, filename: str, line: int, column: int) -> None:
        """What Numba has inlined from its own files keeps the line before it."""
        if is_numbas(filename):
            filename, line = self._last
        self._last = filename, line
        builder.debug_metadata = self._location(builder.function, filename, max(line, 1), column)

    def _new_location(self, function: Any, filename: str, line: int, column: int) -> Any:
        add = self._module.add_debug_info
        if function not in self._subprograms:
            signature = add("DISubroutineType", {"types": self._module.add_metadata([])})
            fields = {"name": "f", "type": signature, "unit": self._unit, "isDefinition": True}
            self._subprograms[function] = add("DISubprogram", fields, is_distinct=True)
            function.set_metadata("dbg", self._subprograms[function])
        fields = {"scope": self._subprograms[function], "file": self._file(filename)}
        scope = add("DILexicalBlockFile", fields | {"discriminator": 0})
        return add("DILocation", {"line": line, "column": column, "scope": scope})


def _kind_of(statement: Any, typemap: Any) -> Statement:
    """How this statement would let an array out, for the reason that `explain` gives."""
    kinds = [typemap.get(variable.name) for variable in statement.list_vars()]
    kinds += [getattr(kind, "this", None) for kind in kinds]
    if is_parallel_loop(statement):
        return Statement.PRANGE
    if isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Yield):
        return Statement.YIELD
    if isinstance(statement, ir.DynamicRaise):
        return Statement.RAISE
    if isinstance(statement, ir.SetAttr):
        return Statement.SET_FIELD
    callees = (kind.dispatcher for kind in kinds if isinstance(kind, types.Dispatcher))
    if any(isinstance(callee, dispatcher.ObjModeLiftedWith) for callee in callees):
        return Statement.OBJECT_MODE
    if any(isinstance(kind, _CONTAINERS) for kind in kinds):
        return Statement.CONTAINER
    return Statement.OTHER
