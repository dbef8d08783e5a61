"""Follow addresses: every value that is computed from an array's data pointer.

Numba does its own arithmetic on addresses as integers, so those are followed too. Only a
comparison or a load ends the trail.
"""

from collections.abc import Callable, Iterable

from nballoc.optimizer.analysis.flow import closure
from nballoc.optimizer.analysis.runtime import borrows
from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.ir.syntax import NOTHING

_READS = ("llvm.masked.load", "llvm.masked.gather", "llvm.masked.expandload")
_WRITES = ("llvm.masked.store", "llvm.masked.scatter", "llvm.masked.compressstore")
_ARITHMETIC = {
    *("getelementptr", "bitcast", "ptrtoint", "ptrtoaddr", "inttoptr", "phi", "select", "freeze"),
    *("add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr", "zext", "sext", "trunc"),
    *("insertelement", "extractelement", "shufflevector", "insertvalue", "extractvalue"),
}


def _passes_on(instruction: Instruction) -> bool:
    callee = instruction.callee
    is_intrinsic = callee.startswith("llvm.") and not callee.startswith(_READS)
    return bool(instruction.name) and (instruction.opcode in _ARITHMETIC or is_intrinsic)


class Trail:
    """The values that may hold an address inside one array."""

    def __init__(self, function: Function, starts: Iterable[str]) -> None:
        self._function = function
        self.values = closure(starts, self._derived)

    def _derived(self, value: str) -> list[str]:
        return [each.name for each in self._function.users[value] if _passes_on(each)]

    @property
    def ends(self) -> list[Instruction]:
        """The instructions that use an address for anything but computing another."""
        users = (user for value in self.values for user in self._function.users[value])
        return [user for user in dict.fromkeys(users) if not _passes_on(user)]

    def leaks(self, callee_keeps: Callable[[str, int], bool]) -> list[Instruction]:
        """The instructions that may put an address where it cannot be followed."""
        return [each for each in self.ends if self._is_leak(each, callee_keeps)]

    def _is_leak(self, user: Instruction, callee_keeps: Callable[[str, int], bool]) -> bool:
        if user.opcode == "store" or user.callee.startswith(_WRITES):
            return user.values[0] in self.values
        if user.opcode != "call":
            return user.opcode not in ("load", "icmp")
        if not user.callee or borrows(user.callee):
            return not user.callee
        return any(
            callee_keeps(user.callee, at) for at, v in enumerate(user.values) if v in self.values
        )


def certainly_inside(function: Function, trails: Iterable[Trail]) -> set[str]:
    """The values on these trails that cannot also be the address of something else."""
    inside = {value for trail in trails for value in trail.values}
    choices = (function.definitions[value] for value in inside)
    mixed = [
        each.name
        for each in choices
        if each and any(choice not in inside and choice not in NOTHING for choice in each.choices)
    ]
    return inside - Trail(function, mixed).values.keys()
