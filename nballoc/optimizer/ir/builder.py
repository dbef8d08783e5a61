"""Write new instructions. Each method that has a result returns it as an operand."""

from typing import Self

from nballoc.optimizer.ir import syntax
from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.ir.syntax import BYTE, FLAG, POINTER, VOID, Operand, flag, word
from nballoc.optimizer.markers import RELEASE


class Builder:
    def __init__(self, function: Function, lines: list[str]) -> None:
        self.module, self._function, self._lines = Module.of(function), function, lines

    @classmethod
    def before(cls, instruction: Instruction) -> Self:
        """What is written earlier comes first."""
        return cls(instruction.block.function, instruction.lines_before)

    @classmethod
    def after(cls, instruction: Instruction) -> Self:
        """For a phi, that is after all the phis of its block."""
        phis = [each for each in instruction.block.instructions if each.opcode == "phi"]
        last = phis[-1] if instruction.opcode == "phi" else instruction
        return cls(instruction.block.function, last.lines_after)

    @classmethod
    def at_entry(cls, function: Function) -> Self:
        """Before all else, also before what is written before the first instruction."""
        return cls(function, function.prologue)

    def _result(self, kind: str, text: str) -> Operand:
        name = self._function.new_name()
        self._lines.append(f"  {name} = {text}")
        return Operand(kind, name)

    # Arithmetic.

    def binary(self, operation: str, left: Operand, right: Operand) -> Operand:
        return self._result(left.type, f"{operation} {left}, {right.value}")

    def equal(self, left: Operand, right: Operand) -> Operand:
        return self._result(FLAG, f"icmp eq {left}, {right.value}")

    def select(self, condition: Operand, if_set: Operand, otherwise: Operand) -> Operand:
        return self._result(if_set.type, f"select {condition}, {if_set}, {otherwise}")

    def cast(self, operation: str, value: Operand, kind: str) -> Operand:
        return self._result(kind, f"{operation} {value} to {kind}")

    def freeze(self, value: Operand) -> Operand:
        return self._result(value.type, f"freeze {value}")

    def field(self, record: Operand, position: int) -> Operand:
        kind = syntax.split(record.type.removeprefix("{"))[0][position]
        return self._result(kind, f"extractvalue {record}, {position}")

    # Memory. An address may have the type of any pointer.

    def reserve(self, nbytes: int, alignment: int) -> Operand:
        """Room in the stack frame."""
        kind = f"[{nbytes} x {BYTE}]"
        return self.as_pointer_to(
            BYTE, self._result(f"{kind}*", f"alloca {kind}, align {alignment}")
        )

    def as_pointer_to(self, kind: str, address: Operand) -> Operand:
        return address if address.type == f"{kind}*" else self.cast("bitcast", address, f"{kind}*")

    def offset(self, address: Operand, nbytes: Operand) -> Operand:
        start = self.as_pointer_to(BYTE, address)
        return self._result(POINTER, f"getelementptr inbounds {BYTE}, {start}, {nbytes}")

    def load(self, kind: str, address: Operand) -> Operand:
        return self._result(kind, f"load {kind}, {self.as_pointer_to(kind, address)}")

    def store(self, value: Operand, address: Operand) -> None:
        self._lines.append(f"  store {value}, {self.as_pointer_to(value.type, address)}")

    def fill(self, address: Operand, byte: int, nbytes: int) -> None:
        name = f"llvm.memset.{'p0i8' if self.module.has_typed_pointers else 'p0'}.i64"
        self.call(VOID, name, address, Operand(BYTE, str(byte)), word(nbytes), flag(False))

    # Control.

    def call(self, kind: str, name: str, *arguments: Operand) -> Operand:
        """It declares the callee if the module does not know it."""
        kinds = ", ".join(each.type for each in arguments)
        self.module.add(name, f'declare {kind} @"{name}"({kinds})')
        text = f'call {kind} @"{name}"({", ".join(map(str, arguments))})'
        if kind != VOID:
            return self._result(kind, text)
        self._lines.append(f"  {text}")
        return Operand(VOID, "")

    def call_like(self, model: Instruction, name: str, *arguments: Operand) -> None:
        """A call without a result, on the line of source that another instruction has."""
        self.call(VOID, name, *arguments)
        self._lines[-1] += model.metadata

    def release(self, *references: Operand) -> None:
        """The marker, which the analyses still see."""
        self.module.add(RELEASE, f"declare void @{RELEASE}(...)")
        arguments = ", ".join(map(str, references))
        self._lines.append(f"  call void (...) @{RELEASE}({arguments}) nomerge")

    def start_block(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def branch(self, condition: Operand, if_set: str, otherwise: str) -> None:
        self._lines.append(f"  br {condition}, label %{if_set}, label %{otherwise}")

    def leave(self, result: Operand) -> None:
        self._lines.append(f"  ret {result}")
