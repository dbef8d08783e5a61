"""LLVM's printed code, read as far as the analysis needs. llvmlite can read code but not edit it.

An instruction that is not understood is safe all the same: every value in it counts as used in
an unknown way.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

_NAME = r'(?:"[^"]*"|[-\w$.]+)'
LOCAL, _GLOBAL = re.compile(f"%{_NAME}"), re.compile(f"@({_NAME})")
_INSTRUCTION = re.compile(rf"\s*(?:(%{_NAME}) = )?(?:(?:must|no)?tail )?([#\w]+) ?(.*)", re.S)
_CALLEE = re.compile(rf"([@%]{_NAME})\(")
_LABEL = re.compile(f"({_NAME}):")
_PIECE = re.compile(r'"[^"]*"|[][(){}<>,]')
_INCOMING = re.compile(rf"\[ (.*?), (%{_NAME}) \]")
_METADATA = re.compile(r"^(![0-9]+) = (?:distinct )?!DI\w+\((.*)\)$", re.M)


def split_operands(text: str) -> list[str]:
    """Split at the commas that no bracket encloses, up to a bracket that was not opened."""
    parts, depth, start = [], 0, 0
    for found in _PIECE.finditer(text):
        depth += (found[0] in "([{<") - (found[0] in ")]}>")
        if depth < 0 or (depth == 0 and found[0] == ","):
            parts.append(text[start : found.start()].strip())
            start = found.end()
        if depth < 0:
            return [part for part in parts if part]
    return [*parts, text[start:].strip()]


def value_in(operand: str) -> str:
    """`%x` for `ptr nonnull %x`."""
    return (
        operand[operand.rindex("%") :]
        if operand.endswith('"') and "%" in operand
        else operand.split()[-1]
    )


def integer_in(operand: str) -> int | None:
    return int(value) if (value := value_in(operand)).lstrip("-").isdigit() else None


class Location(NamedTuple):
    filename: str
    line: int
    column: int


class Instruction:
    def __init__(self, text: str, block: "Block") -> None:
        found = _INSTRUCTION.fullmatch(text)
        assert found, text
        self.name: str | None = found[1]
        self.opcode: str = found[2]
        self.rest: str = found[3].partition(", !")[0]
        self.original, self.block = text, block
        self.lines = [text]  # what is printed in its place

    @cached_property
    def uses(self) -> list[str]:
        """The local values that it names. Debug records are no uses."""
        is_debug = self.opcode.startswith("#") or "@llvm.dbg." in self.rest
        defined = self.block.function.definitions
        return [] if is_debug else [name for name in LOCAL.findall(self.rest) if name in defined]

    @cached_property
    def callee(self) -> str | None:
        """The name of the function, for a direct call."""
        found = _CALLEE.search(self.rest) if self.opcode == "call" else None
        return found[1][1:].strip('"') if found and found[1][0] == "@" else None

    @cached_property
    def operands(self) -> list[str]:
        """With their types. Those of a call are its arguments."""
        found = _CALLEE.search(self.rest) if self.opcode == "call" else None
        return split_operands(self.rest[found.end() :] if found else self.rest)

    @cached_property
    def values(self) -> list[str]:
        return [value_in(operand) for operand in self.operands if operand]

    @cached_property
    def incoming(self) -> list[tuple[str, str]]:
        """The (value, label) pairs of a phi."""
        return _INCOMING.findall(self.rest)

    @property
    def choices(self) -> list[str]:
        """The values of which a phi, select or freeze gives one, unchanged."""
        if self.opcode == "phi":
            return [value for value, _ in self.incoming]
        return (
            {"select": self.values[1:], "freeze": self.values}[self.opcode]
            if self.is_choice
            else []
        )

    @property
    def is_choice(self) -> bool:
        return self.opcode in ("phi", "select", "freeze")

    @property
    def globals(self) -> list[str]:
        return [name.strip('"') for name in _GLOBAL.findall(self.rest)]

    @property
    def location(self) -> Location | None:
        found = re.search(r"!dbg (![0-9]+)", self.original)
        return self.block.function.module.location(found[1]) if found else None

    def replace(self, *lines: str) -> None:
        """Keep what was inserted around it."""
        at = self.lines.index(self.original)
        self.lines[at : at + 1] = lines

    def add_attribute(self, attribute: str) -> None:
        """To a call."""
        self.replace(re.sub(r"\)(?= #|, !|$)", f") {attribute}", self.original, count=1))

    def insert_before(self, *lines: str) -> None:
        self.lines[:0] = lines


class Block:
    def __init__(self, label: str, function: "Function") -> None:
        self.label, self.function = label, function
        self.instructions: list[Instruction] = []

    @cached_property
    def successors(self) -> list["Block"]:
        names = dict.fromkeys(LOCAL.findall(self.instructions[-1].rest))
        return [self.function.blocks[name] for name in names if name in self.function.blocks]

    @property
    def start(self) -> Instruction:
        """Code that is inserted at the start of the block goes before this."""
        return next(each for each in self.instructions if each.opcode != "phi")


class Function:
    def __init__(self, text: str, module: "Module") -> None:
        self.header, _, self._body = text.partition("\n")
        self.module = module
        found = _CALLEE.search(self.header)
        assert found, self.header
        self.symbol, self.name = found[1], found[1][1:].strip('"')
        self.declarations = split_operands(self.header[found.end() :])
        self.parameters = [value_in(each) for each in self.declarations]

    @cached_property
    def blocks(self) -> dict[str, Block]:
        """By label, with the entry first."""
        blocks: dict[str, Block] = {}
        block = None
        for line in re.split(r"\n(?!    |  \])", self._body.removesuffix("}")):  # a switch goes on
            if label := _LABEL.match(line):
                block = blocks[f"%{label[1]}"] = Block(label[0], self)
            elif line.strip():
                block = block or blocks.setdefault("", Block("", self))
                block.instructions.append(Instruction(line, block))
        return blocks

    @property
    def entry(self) -> Block:
        return next(iter(self.blocks.values()))

    @cached_property
    def instructions(self) -> list[Instruction]:
        return [each for block in self.blocks.values() for each in block.instructions]

    @cached_property
    def calls(self) -> list[Instruction]:
        return [each for each in self.instructions if each.opcode == "call"]

    @cached_property
    def definitions(self) -> dict[str, Instruction | None]:
        """None for a parameter."""
        named = {each.name: each for each in self.instructions if each.name}
        return dict.fromkeys(self.parameters) | named

    @cached_property
    def users(self) -> dict[str, list[Instruction]]:
        users: dict[str, list[Instruction]] = {name: [] for name in self.definitions}
        for instruction in self.instructions:
            for name in dict.fromkeys(instruction.uses):
                users[name].append(instruction)
        return users

    def add_attribute(self, attribute: str) -> None:
        self.header = re.sub(
            r"( #\d+)?( !dbg !\d+)? \{$", rf" {attribute}\g<0>", self.header, count=1
        )

    def forget_tail_calls(self) -> None:
        """`tail` promises that a callee gets no address in the caller's frame."""
        for call in self.calls:
            call.lines = [line.replace(" tail call ", " call ", 1) for line in call.lines]

    def has_attribute(self, attribute: str) -> bool:
        group = re.search(r" (#\d+) ", self.header)
        return bool(group and attribute in self.module.attributes[group[1]].split())

    def body(self) -> str:
        if "blocks" not in vars(self):
            return self._body
        lines = (
            line
            for block in self.blocks.values()
            for line in (block.label, *(text for each in block.instructions for text in each.lines))
        )
        return "\n".join([*lines, "}"])

    def __str__(self) -> str:
        return f"{self.header}\n{self.body()}"


class Module:
    def __init__(self, text: str) -> None:
        parts = re.split(r"(?ms)^(define .*?^\})$", text)
        self.rest = "".join(parts[::2])  # globals, declarations, attributes and metadata
        self.functions = {
            each.name: each for each in (Function(part, self) for part in parts[1::2])
        }
        self.attributes = dict(re.findall(r"(?m)^attributes (#\d+) = \{(.*)\}$", self.rest))
        self.additions: dict[str, str] = {}  # definitions and declarations, by name

    @cached_property
    def _metadata(self) -> dict[str, str]:
        return dict(_METADATA.findall(self.rest))

    def _field(self, node: str, name: str) -> str:
        found = re.search(rf'\b{name}: ("[^"]*"|[!\w]+)', self._metadata.get(node, ""))
        return found[1] if found else ""

    def location(self, node: str) -> Location | None:
        """The innermost line that is the user's. LLVM gives merged instructions the line 0."""
        file = self._field(self._field(self._field(node, "scope"), "file"), "filename")
        line, caller = int(self._field(node, "line") or 0), self._field(node, "inlinedAt")
        if not line or not file:
            return self.location(caller) if caller else None
        name = re.sub(rb"\\([0-9A-F]{2}|\\)", _unescape, file[1:-1].encode()).decode()
        name = unquote(name, errors="surrogatepass")  # as `Locations` has quoted it
        return Location(name, line, int(self._field(node, "column") or 0))

    def add(self, name: str, text: str) -> None:
        if name not in self.functions and not re.search(
            rf'(?m)^declare .*@"?{re.escape(name)}"?\(', self.rest
        ):
            self.additions[name] = text

    def declare_only(self, function: Function) -> None:
        """Drop a body that the library links in again later."""
        result = function.header[: function.header.index(function.symbol)].split()[-1]
        self.rest += f"\ndeclare {result} {function.symbol}({', '.join(function.declarations)})"
        del self.functions[function.name]

    def callees_first(
        self, roots: list[str], callees: Callable[[Function], Iterable[str]]
    ) -> Iterator[Function]:
        """The functions that the roots can reach, each after its callees but for cycles."""
        seen: set[str] = set()

        def visit(name: str) -> Iterator[Function]:
            if name in self.functions and name not in seen:
                seen.add(name)
                for other in callees(self.functions[name]):
                    yield from visit(other)
                yield self.functions[name]

        return (function for root in roots for function in visit(root))

    def __str__(self) -> str:
        return "\n".join([self.rest, *map(str, self.functions.values()), *self.additions.values()])


def _unescape(found: re.Match[bytes]) -> bytes:
    return b"\\" if found[1] == b"\\" else bytes.fromhex(found[1].decode())
