"""Functions, blocks and instructions.

An instruction that is not understood is safe all the same: `uses` has every value in it.
"""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple, Protocol

from nballoc.optimizer.ir import syntax
from nballoc.optimizer.ir.syntax import GLOBAL, LOCAL, NAME, Operand, bare, operand_in, split

_INSTRUCTION = re.compile(rf"\s*(?:(%{NAME}) = )?(?:(?:must|no)?tail )?([#\w]+) ?(.*)", re.S)
_TARGET = re.compile(rf'([@%]{NAME})\(|[)"]\(')  # a name, or an expression or assembly code
_TAIL = re.compile(rf"^(\s*(?:%{NAME} = )?)tail ")
_LABEL = re.compile(f"({NAME}):")
_LINE_END = re.compile(r"\n(?!    |  \])")  # a switch goes on
_INCOMING = re.compile(rf"\[ (.*?), (%{NAME}) \]")
_PLAIN = "nballoc.line"  # see `Module.text_for_callers`; it is nearer than a debug location
_LOCATIONS = re.compile(rf", !dbg (!\d+)(?:(.*), !{_PLAIN} (!\d+))?|, !{_PLAIN} (!\d+)")
_DEBUG_RECORD = re.compile(r"(?m)^ +(?:#dbg_|(?:tail )?call void @llvm\.dbg\.).*")
_HEADER_END = re.compile(r"(?: #(\d+))?((?: ![\w.]+ !\d+)*) \{$")
_RAISING = re.compile(r", !(?:numba_exception_output|ret_is_raise) !\d+")
_EDITED = '"nballoc-edited"'
_CHOICES = ("phi", "select", "freeze")


def _nearest(locations: re.Match[str]) -> str:
    return locations[3] or locations[4] or locations[1]


class Location(NamedTuple):
    filename: str
    line: int
    column: int


class Context(Protocol):
    """What a function needs of its module."""

    def location(self, node: str) -> Location | None: ...

    def attributes(self, group: str) -> list[str]: ...


class Instruction:
    def __init__(self, text: str, block: "Block") -> None:
        found = _INSTRUCTION.fullmatch(text)
        assert found, text
        self.name: str = found[1] or ""  # empty if it has no result
        self.opcode: str = found[2]
        self.block = block
        self.is_choice = self.opcode in _CHOICES  # it gives one of its operands, unchanged
        self._rest, _, self._metadata = str(found[3]).partition(", !")
        self._text = text
        self.lines_before: list[str] = []  # a `Builder` fills these two
        self.lines_after: list[str] = []
        self._target = _TARGET.search(self._rest) if self.opcode == "call" else None
        target = self._target and self._target[1]
        self.callee = bare(target) if target and target[0] == "@" else ""  # of a direct call

    def __repr__(self) -> str:
        return self._text.strip()

    @cached_property
    def uses(self) -> list[str]:
        """The local values that it names. Debug records are no uses."""
        if self.opcode.startswith("#") or self.callee.startswith("llvm.dbg."):
            return []
        defined = self.block.function.definitions
        return [name for name in LOCAL.findall(self._rest) if name in defined]

    @cached_property
    def globals(self) -> list[str]:
        return [name.strip('"') for name in GLOBAL.findall(self._rest)] if "@" in self._rest else []

    @property
    def labels(self) -> list[str]:
        blocks = self.block.function.blocks
        return [name for name in dict.fromkeys(LOCAL.findall(self._rest)) if name in blocks]

    @cached_property
    def operands(self) -> list[Operand]:
        """Those of a call are its arguments. A load, an offset and an alloca start with a type."""
        parts, _ = split(self._rest[self._target.end() :] if self._target else self._rest)
        return [operand_in(each) for each in parts if not each.startswith("align ")]

    @cached_property
    def values(self) -> list[str]:
        return [operand.value for operand in self.operands]

    @cached_property
    def incoming(self) -> list[tuple[str, "Block"]]:
        """The values of a phi, each with the block from which it comes."""
        function = self.block.function
        pairs = _INCOMING.findall(self._rest)
        return [(value, function.blocks.get(label, function.entry)) for value, label in pairs]

    @property
    def choices(self) -> list[str]:
        """The values of which a phi, select or freeze gives one."""
        if self.opcode == "phi":
            return [value for value, _ in self.incoming]
        return self.values[self.opcode == "select" :] if self.is_choice else []

    @property
    def pointer_called(self) -> str | None:
        """What an indirect call goes through: a value, or "" for a constant address."""
        if not self._target or self.callee or self._target[0] == '"(':
            return None
        return self._target[1] or ""

    @property
    def constant_offset(self) -> int | None:
        """The bytes that a `getelementptr` adds to its pointer, if they are a constant."""
        if self.opcode != "getelementptr" or len(self.operands) != 3:
            return None
        size, index = syntax.size_of(self.operands[0].type), self.operands[2].integer
        return None if size is None or index is None else size * index

    @property
    def is_atomic(self) -> bool:
        return self.opcode in ("atomicrmw", "cmpxchg", "fence") or self._rest.startswith("atomic ")

    @property
    def cast_type(self) -> str:
        return self._rest.rpartition(" to ")[2]

    @property
    def may_approximate(self) -> bool:
        """Whether its flags let LLVM use another formula."""
        return not {"fast", "afn"}.isdisjoint(self._rest.split())

    @property
    def location(self) -> Location | None:
        found = _LOCATIONS.search(f", !{self._metadata}")
        return self.block.function.context.location(_nearest(found)) if found else None

    def remove(self) -> None:
        self._text = ""

    def become(self, value: Operand, kind: str = "") -> None:
        """Give `value` as the result. It is cast if `kind` is another type of the same size."""
        kind = kind or value.type
        cast = "ptrtoint" if kind == syntax.WORD != value.type else "bitcast"
        self._text = f"  {self.name} = {cast} {value} to {kind}"

    def freeze(self, kind: str) -> None:
        """Where the result would be poison, have it be some value."""
        thawed = self.block.function.new_name()
        self._text = self._text.replace(self.name, thawed, 1)
        self.lines_after.insert(0, f"  {self.name} = freeze {kind} {thawed}")

    def set_argument(self, position: int, argument: Operand) -> None:
        head, arguments, tail = self._call_parts()
        arguments[position] = str(argument)
        self._text = f"{head}{', '.join(arguments)}){tail}"

    def set_callee(self, name: str) -> None:
        target = _TARGET.search(self._text)
        assert target, self._text
        self._text = f'{self._text[: target.start()]}@"{name}"({self._text[target.end() :]}'

    def add_attribute(self, attribute: str) -> None:
        """To a call."""
        head, arguments, tail = self._call_parts()
        self._text = f"{head}{', '.join(arguments)}) {attribute}{tail}"

    def forget_tail(self) -> None:
        """`tail` promises that a callee gets no address in the caller's frame."""
        self._text = _TAIL.sub(r"\1", self._text)

    def _call_parts(self) -> tuple[str, list[str], str]:
        target = _TARGET.search(self._text)
        assert target, self._text
        rest = self._text[target.end() :]
        arguments, end = split(rest)
        return self._text[: target.end()], arguments, rest[end + 1 :]

    @property
    def metadata(self) -> str:
        """To end another instruction with, so that it has the same location."""
        found = _LOCATIONS.finditer(f", !{self._metadata}")
        return "".join(each[0].replace(each[2] or "", "") for each in found)

    def forget_raising(self) -> None:
        self._text = _RAISING.sub("", self._text)

    def lines(self) -> list[str]:
        return [*self.lines_before, self._text, *self.lines_after]


class Block:
    def __init__(self, label: str, function: "Function") -> None:
        self.label, self.function = label, function
        self.instructions: list[Instruction] = []

    def __repr__(self) -> str:
        return self.label

    @cached_property
    def successors(self) -> list["Block"]:
        return [self.function.blocks[label] for label in self.instructions[-1].labels]

    @property
    def start(self) -> Instruction:
        """The first instruction after the phis."""
        return next(each for each in self.instructions if each.opcode != "phi")


class Function:
    """Its body is read only when it is asked for."""

    def __init__(self, text: str, context: Context) -> None:
        header, _, self._body = text.partition("\n")
        symbol, end = _TARGET.search(header), _HEADER_END.search(header)
        assert symbol, header
        assert end, header
        self.context, self.name = context, bare(symbol[1])
        self._declarations, length = split(header[symbol.end() :])
        self.arguments = list(map(operand_in, self._declarations))
        self.parameters = [each.value for each in self.arguments]
        self._prefix = split(header[: symbol.start()], " ")[0][1:]  # the linkage, up to the type
        self._suffix = header[symbol.end() + length + 1 : end.start()]
        self._location = end[2]
        self.attributes = context.attributes(end[1]) if end[1] else []
        self.prologue: list[str] = []  # a `Builder` fills this
        self._names = 0

    @property
    def is_shared(self) -> bool:
        """Whether it is a copy that was linked in from another library."""
        return "linkonce_odr" in self._prefix

    @cached_property
    def blocks(self) -> dict[str, Block]:
        """By label, with the entry first."""
        blocks: dict[str, Block] = {}
        block = None
        for line in _LINE_END.split(self._body.removesuffix("}")):
            if line.startswith(" "):
                block = block or blocks.setdefault("", Block("", self))
                block.instructions.append(Instruction(line, block))
            elif label := _LABEL.match(line):
                block = blocks[f"%{label[1]}"] = Block(label[1], self)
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
    def exits(self) -> list[Instruction]:
        return [each for each in self.instructions if each.opcode == "ret"]

    @cached_property
    def globals(self) -> list[str]:
        """The functions and variables that it names."""
        return [name.strip('"') for name in dict.fromkeys(GLOBAL.findall(self._body))]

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

    @property
    def frame_bytes(self) -> int:
        """About what its allocas take."""
        allocas = (each.operands for each in self.instructions if each.opcode == "alloca")
        return sum(
            syntax.rough_size_of(kind.type) * ((count and count[0].integer) or 1)
            for kind, *count in allocas
        )

    @property
    def reserved_bytes(self) -> int:
        """The part of those that a `Builder` has added."""
        allocas = (each for each in self.instructions if each.opcode == "alloca")
        own = (each for each in allocas if each.name.startswith("%own"))
        return sum(syntax.rough_size_of(each.operands[0].type) for each in own)

    @cached_property
    def has_raising_marks(self) -> bool:
        """Numba's pruning of counts takes a block with such a mark to drop no more references."""
        return bool(_RAISING.search(self._body))

    def new_name(self) -> str:
        while (name := f"%own{self._names}") in self.definitions:
            self._names += 1
        self._names += 1
        return name

    @property
    def is_edited(self) -> bool:
        """Whether it is no longer the code that other modules have under its name."""
        return _EDITED in self.attributes

    def note_edit(self) -> None:
        self.attributes = [*(each for each in self.attributes if each != _EDITED), _EDITED]

    def force_inlining(self) -> None:
        self._set_inlining("alwaysinline")

    def forbid_inlining(self) -> None:
        self._set_inlining("noinline")

    def _set_inlining(self, attribute: str) -> None:
        others = (each for each in self.attributes if each not in ("alwaysinline", "noinline"))
        self.attributes = [*others, attribute]

    def copy(self, name: str, constants: Mapping[str, Operand]) -> "Function":
        """An internal function with the edits so far, in which some parameters are constants."""
        declarations = [
            f"{each.type} {self.new_name()}" if each.value in constants else declaration
            for each, declaration in zip(self.arguments, self._declarations, strict=True)
        ]
        prefix = ["internal", *(each for each in self._prefix if each != "linkonce_odr")]
        lines = self._printed_body().split("\n")
        start = 1 if self.entry.label else 0
        lines[start:start] = (f"  {at} = bitcast {to} to {to.type}" for at, to in constants.items())
        header = self._header(prefix, name, declarations)
        copy = Function("\n".join([f"{header}{self._location} {{", *lines]), self.context)
        copy._suffix, copy.attributes = self._suffix, list(self.attributes)
        return copy

    def replace_body(self, lines: list[str]) -> None:
        """The model of the old body must not be edited any more."""
        vars(self).pop("blocks", None)
        self._body = "\n".join([*lines, "}"])

    def declaration(self) -> str:
        return f'declare {self._prefix[-1]} @"{self.name}"({", ".join(self._declarations)})'

    def _header(self, prefix: list[str], name: str, declarations: list[str]) -> str:
        return f'define {" ".join(prefix)} @"{name}"({", ".join(declarations)})'

    def _printed_body(self) -> str:
        if "blocks" not in vars(self):
            return self._body
        lines = []
        for block in self.blocks.values():
            lines += [f"{block.label}:"] if block.label else []
            lines += self.prologue if block is self.entry else []
            lines += (line for each in block.instructions for line in each.lines() if line)
        return "\n".join([*lines, "}"])

    def text(self, restate: Callable[[str], str] | None = None) -> str:
        """`restate` gives a plain node, or none, in place of each location's debug node."""
        header = self._header(self._prefix, self.name, self._declarations)
        header, body = " ".join([header + self._suffix, *self.attributes]), self._printed_body()
        if restate is None:
            return f"{header}{self._location} {{\n{body}"

        def attachment(found: re.Match[str]) -> str:
            node = restate(_nearest(found))
            return (found[2] or "") + (f", !{_PLAIN} {node}" if node else "")

        return f"{header} {{\n{_LOCATIONS.sub(attachment, _DEBUG_RECORD.sub('', body))}"
