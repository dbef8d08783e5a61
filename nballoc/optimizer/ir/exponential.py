"""`exp` in plain arithmetic, which LLVM can put into vector lanes.

With `n` the integer nearest to `x / log(2)`, the result is `2**n * exp(x - n * log(2))`. The second
factor is a short Taylor series. The first is built from bits, in two halves, so that results near
either end of the range round to zero or infinity as they should. A NaN passes through.
"""

import math
import struct
from decimal import Context, Decimal, localcontext
from typing import Any

import numpy as np

from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.slots import PREFIX
from nballoc.optimizer.ir.syntax import Operand

_KINDS: dict[str, tuple[Any, int]] = {
    "float": (np.float32, 7),
    "double": (np.float64, 13),
}  # with the series' last power


def _text(name: str, kind: str) -> str:
    """No instruction has a flag of `fastmath`, under which LLVM would undo the careful rounding."""
    dtype, degree = _KINDS[kind]
    limits = np.finfo(dtype)
    bits, fraction, bias = f"i{limits.bits}", limits.nmant, limits.maxexp - 1
    fused = f"call {kind} @llvm.fmuladd.f{limits.bits}"

    def number(value: Any) -> str:
        return f"0x{struct.pack('>d', dtype(value)).hex()}"

    # Adding this leaves `n` in the lowest bits. `n * coarse` is exact, since both are short.
    shift, coarse = number(1.5 * 2**fraction), round(math.log(2) * 2 ** (fraction - 11))
    coarse_log = Decimal(coarse) / 2 ** (fraction - 11)
    least, most = number(math.log(limits.smallest_subnormal) - 2), number(math.log(limits.max) + 1)
    series = "\n".join(
        f"  %p{power} = {fused}({kind} %p{power + 1}, {kind} %r, "
        f"{kind} {number(1 / math.factorial(power))})"
        for power in reversed(range(degree))
    )
    halves = "\n".join(
        f"""  %{half}.biased = add {bits} %{half}, {bias}
  %{half}.bits = shl {bits} %{half}.biased, {fraction}
  %{half}.power = bitcast {bits} %{half}.bits to {kind}"""
        for half in ("one", "other")
    )
    return f"""
define internal {kind} @{name}({kind} %given) alwaysinline {{
start:
  %is.low = fcmp olt {kind} %given, {least}
  %raised = select i1 %is.low, {kind} {least}, {kind} %given
  %is.high = fcmp ogt {kind} %raised, {most}
  %x = select i1 %is.high, {kind} {most}, {kind} %raised
  %shifted = {fused}({kind} %x, {kind} {number(1 / math.log(2))}, {kind} {shift})
  %n = fsub {kind} %shifted, {shift}
  %near = {fused}({kind} %n, {kind} {number(-coarse_log)}, {kind} %x)
  %r = {fused}({kind} %n, {kind} {number(coarse_log - Decimal(2).ln())}, {kind} %near)
  %p{degree} = bitcast {kind} {number(1 / math.factorial(degree))} to {kind}
{series}
  %shifted.bits = bitcast {kind} %shifted to {bits}
  %shift.bits = bitcast {kind} {shift} to {bits}
  %whole = sub {bits} %shifted.bits, %shift.bits
  %one = ashr {bits} %whole, 1
  %other = sub {bits} %whole, %one
{halves}
  %half = fmul {kind} %p0, %one.power
  %result = fmul {kind} %half, %other.power
  ret {kind} %result
}}"""


def exponential(builder: Builder, argument: Operand) -> Operand:
    kind, name = argument.type, f"{PREFIX}.exp.{argument.type}"
    fused = f"llvm.fmuladd.f{np.finfo(_KINDS[kind][0]).bits}"
    builder.module.add(fused, f"declare {kind} @{fused}({kind}, {kind}, {kind})")
    with localcontext(Context(prec=60)):
        builder.module.add(name, _text(name, kind))
    return builder.call(kind, name, argument)
