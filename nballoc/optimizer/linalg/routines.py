"""Replace each marker by straight-line code if its sizes are known and small, or else by a call."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

from llvmlite import ir

from nballoc.compiler.building.caching import source_digest
from nballoc.compiler.language.llvm import POINTER, WORD
from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.function import Function
from nballoc.optimizer.ir.syntax import INT
from nballoc.optimizer.linalg.kernels import FIELDS, LARGEST_KNOWN, Marker
from nballoc.optimizer.linalg.loops import product_in_lanes
from nballoc.optimizer.linalg.staging import Code, Matrix, Number, Registers
from nballoc.optimizer.markers import LINEAR_ALGEBRA

_PREFIX = f"nballoc.{source_digest('optimizer')}"  # a cached caller may hold another version's
_STATUS = ir.IntType(32)


class Shape(NamedTuple):
    rows: int
    columns: int


class Routine(NamedTuple):
    """Without shapes, it serves all sizes."""

    marker: Marker
    operands: int
    shapes: tuple[Shape, ...] = ()

    @property
    def name(self) -> str:
        name, items, flags = self.marker
        shapes = (f"{rows}x{columns}" for rows, columns in self.shapes)
        return ".".join((_PREFIX, name, items.letter, *flags, *shapes))

    @property
    def general(self) -> "Routine":
        return self._replace(shapes=())

    @property
    def frame_bytes(self) -> int:
        """What it adds to its caller's frame, for the copies that LAPACK may need."""
        has_copies = self.marker.kernel.may_doubt
        return has_copies * self.marker.result.size * sum(a * b for a, b in self.shapes)


def call_routines(function: Function, is_recursive: bool) -> set[Routine]:
    """Returns those that it now calls. A recursive function has no room for straight-line code."""
    if not any(name.startswith(LINEAR_ALGEBRA) for name in function.globals):
        return set()
    called = set()
    for call in (each for each in function.calls if each.callee.startswith(LINEAR_ALGEBRA)):
        routine = Routine(Marker.named(call.callee), len(call.operands) // FIELDS)
        numbers = [each.integer for each in call.operands]
        shapes = tuple(map(Shape._make, zip(numbers[1::FIELDS], numbers[2::FIELDS], strict=True)))
        if not is_recursive and _is_small(routine.marker, shapes):
            routine = routine._replace(shapes=shapes)
        call.become(Builder.before(call).call(INT, routine.name, *call.operands))
        called.add(routine)
    return called


def _is_small(marker: Marker, shapes: tuple[Shape, ...]) -> bool:
    is_known = all(0 < (extent or 0) <= LARGEST_KNOWN for shape in shapes for extent in shape)
    return is_known and (marker.suits_lanes(shapes) or marker.suits_straight_code(shapes))


def texts_of(routines: set[Routine]) -> list[str]:
    """The modules that define them, callers first."""
    doubtful = {each.general for each in routines if each.marker.kernel.may_doubt}
    return [_text_of(each) for each in sorted(routines | doubtful, reverse=True)]


@functools.lru_cache(256)
def _text_of(routine: Routine) -> str:
    function = _declared(ir.Module(), routine)
    function.linkage = "linkonce_odr"
    code = Code(function, routine.marker.flags, is_straight=bool(routine.shapes))
    operands = _operands(code, routine)
    if not routine.shapes:
        function.attributes.add("noinline")
        _emit_general(code, routine, operands)
    elif routine.marker.suits_lanes(routine.shapes):
        function.attributes.add("noinline")
        product_in_lanes(code, *operands)
        code.builder.ret(_STATUS(0))
    else:
        function.attributes.add("alwaysinline")
        _emit_straight(code, routine, operands)
    return str(function.module)


def _declared(module: Any, routine: Routine) -> Any:
    parameters = [POINTER, *[WORD] * (FIELDS - 1)] * routine.operands
    return ir.Function(module, ir.FunctionType(_STATUS, parameters), routine.name)


def _operands(code: Code, routine: Routine) -> list[Matrix]:
    marker, operands = routine.marker, []
    for at in range(routine.operands):
        address, *words = code.builder.function.args[FIELDS * at : FIELDS * (at + 1)]
        items = marker.result if at == marker.kernel.inputs else marker.items
        matrix = Matrix(code, items, address, *(Number(code, each) for each in words))
        operands.append(
            replace(matrix, **routine.shapes[at]._asdict()) if routine.shapes else matrix
        )
    return operands


def _emit_general(code: Code, routine: Routine, operands: list[Matrix]) -> None:
    kernel, builder = routine.marker.kernel, code.builder
    work = kernel.work(*operands[: kernel.inputs])
    is_small = work <= kernel.most_looped if kernel.lapack else code.flag(True)
    with code.when(is_small), code.when(code.flag(kernel.loops(code, *operands))):
        builder.ret(_STATUS(0))
    has_failed = kernel.lapack(code, *operands) if kernel.lapack else None
    builder.ret(_STATUS(0) if has_failed is None else builder.zext(has_failed.value, _STATUS))


def _emit_straight(code: Code, routine: Routine, operands: list[Matrix]) -> None:
    kernel, registers = routine.marker.kernel, list(map(Registers, operands))
    is_trusted = kernel.loops(code, *registers)
    if kernel.may_doubt:
        with code.when(~is_trusted, likely=False):
            _call_with_copies(code, routine, operands)
    operands[kernel.inputs].assign(registers[kernel.inputs])
    code.builder.ret(_STATUS(0))


def _call_with_copies(code: Code, routine: Routine, operands: list[Matrix]) -> None:
    """An array could not stay in registers if its address were passed on, even here."""
    inputs = routine.marker.kernel.inputs
    copies = [_room_for(each) for each in operands[:inputs]]
    for copy, operand in zip(copies, operands, strict=False):
        copy.assign(operand)
    for each in operands[inputs:]:  # these are contiguous, and keep their order
        copies.append(replace(each, address=_room_for(each).address))
    fields = [field for each in copies for field in each.fields]
    status = code.builder.call(_declared(code.builder.module, routine.general), fields)
    operands[inputs].assign(copies[inputs])
    code.builder.ret(status)


def _room_for(matrix: Matrix) -> Matrix:
    size = matrix.items.size
    address = matrix.code.reserve(matrix.rows * matrix.columns * size)
    return replace(matrix, address=address, row_stride=matrix.columns * size, column_stride=size)
