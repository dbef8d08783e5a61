"""A module: its functions, its variables, and the lines of source that its code stands for."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from urllib.parse import quote, unquote

from nballoc.optimizer.ir import syntax
from nballoc.optimizer.ir.function import Function, Location
from nballoc.optimizer.ir.syntax import GLOBAL, POINTER, Operand

_DEFINITION = re.compile(r"(?ms)^(define .*?^\})$")
_GROUP = re.compile(r"attributes #(\d+) = \{(.*)\}")
_PLAIN_LOCATION = re.compile(r'!\{!"([^"]*)", i32 (\d+), i32 (\d+)\}')
_UNITS = "!llvm.dbg.cu"


class Module:
    def __init__(self, text: str) -> None:
        parts = _DEFINITION.split(text)
        self._other: list[str] = []  # such as the target, and named types
        self._globals: dict[str, str] = {}  # the variables and declarations, by name
        self._groups: dict[str, str] = {}
        self._metadata: dict[str, str] = {}
        for line in "".join(parts[::2]).split("\n"):
            if line.startswith("!"):
                node, _, self._metadata[node] = line.partition(" = ")
            elif line.startswith(("@", "declare ")) and (name := GLOBAL.search(line)):
                self._globals[syntax.bare(name[0])] = line
            elif line and not line.startswith(";"):
                self._other.append(line)
                if group := _GROUP.fullmatch(line):
                    self._groups[group[1]] = group[2]
        self.functions = {each.name: each for each in (Function(p, self) for p in parts[1::2])}
        self._locations: dict[str, Location | None] = {}

    @staticmethod
    def of(function: Function) -> "Module":
        assert isinstance(function.context, Module)
        return function.context

    def __contains__(self, name: str) -> bool:
        """Whether it defines or declares a function or a variable of this name."""
        return name in self.functions or name in self._globals

    def __iter__(self) -> Iterator[str]:
        return iter([*self.functions, *self._globals])

    def is_constant(self, value: str) -> bool:
        """Whether a value is the address of read-only data."""
        name = GLOBAL.search(value)
        return bool(name and syntax.CONSTANT.match(self._globals.get(syntax.bare(name[0]), "")))

    def attributes(self, group: str) -> list[str]:
        return syntax.split(self._groups[group], " ")[0]

    def callees_first(
        self, roots: Iterable[str], named_by: Callable[[Function], Iterable[str]] | None = None
    ) -> list[Function]:
        """The functions that the roots can reach, each after those it names but for cycles."""
        order, seen = list[Function](), set[str]()
        path: list[tuple[Function | None, Iterator[str]]] = [(None, iter(roots))]
        while path:
            name = next((n for n in path[-1][1] if n in self.functions and n not in seen), None)
            if name is not None:
                seen.add(name)
                function = self.functions[name]
                path.append((function, iter(named_by(function) if named_by else function.globals)))
            elif finished := path.pop()[0]:
                order.append(finished)
        return order

    # Lines of source.

    def location(self, node: str) -> Location | None:
        """The innermost line that is the user's. LLVM gives merged instructions the line 0."""
        if node not in self._locations:
            self._locations[node] = self._find_location(node)
        return self._locations[node]

    def _find_location(self, node: str) -> Location | None:
        if plain := _PLAIN_LOCATION.fullmatch(self._metadata.get(node, "")):
            return _location(plain[1], plain[2], plain[3])
        while node:
            file = self._field(self._field(self._field(node, "scope"), "file"), "filename")
            line = self._field(node, "line")
            if file and line not in ("", "0"):
                return _location(file[1:-1], line, self._field(node, "column"))
            node = self._field(node, "inlinedAt")
        return None

    def _field(self, node: str, name: str) -> str:
        found = re.search(rf'\b{name}: ("[^"]*"|[!\w]+)', self._metadata.get(node, ""))
        return found[1] if found else ""

    # Edits.

    def allow_full_unrolling(self) -> None:
        """Of the loops that were unrolled for any length, should their length become known."""
        for node, text in self._metadata.items():
            if text == '!{!"llvm.loop.unroll.disable"}':
                self._metadata[node] = '!{!"llvm.loop.unroll.runtime.disable"}'

    @cached_property
    def has_typed_pointers(self) -> bool:
        """Then the name of an intrinsic says what its pointers point to."""
        arguments = (each for function in self.functions.values() for each in function.arguments)
        return any(each.type.endswith("*") for each in arguments)

    def add(self, name: str, text: str) -> None:
        """Add a definition or a declaration, unless the module has one of that name."""
        if name not in self:
            self._globals[name] = text

    def add_constant(self, fields: list[Operand], alignment: int) -> Operand:
        """The address of read-only data that has these fields, with no gaps between them."""
        number = len(self._globals)
        while (name := f"nballoc.constant.{number}") in self:
            number += 1
        kind = f"<{{ {', '.join(each.type for each in fields)} }}>"
        value = f"<{{ {', '.join(map(str, fields))} }}>"
        self.add(name, f"@{name} = private constant {kind} {value}, align {alignment}")
        return Operand(POINTER, f"bitcast ({kind}* @{name} to {POINTER})")

    def declare_only(self, function: Function) -> None:
        """Drop its body, and keep its name valid."""
        del self.functions[function.name]
        self.add(function.name, function.declaration())

    def text(self) -> str:
        return self._text([each.text() for each in self.functions.values()], self._metadata)

    def text_without_locations(self) -> str:
        return self._without_debug_information(lambda _: "", {})

    def text_for_callers(self) -> str:
        """With the lines in plain metadata, which instructions keep when they are inlined.

        Debug information would not do. LLVM's linker copies a callee's compile units for every
        path of calls that leads to it, so that their number grows exponentially.
        """
        numbers = (int(node[1:]) for node in self._metadata if node[1:].isdigit())
        first, nodes = max(numbers, default=0) + 1, dict[Location, str]()

        def restate(node: str) -> str:
            place = self.location(node)
            return nodes.setdefault(place, f"!{first + len(nodes)}") if place else ""

        return self._without_debug_information(restate, nodes)

    def _without_debug_information(
        self, restate: Callable[[str], str], nodes: dict[Location, str]
    ) -> str:
        functions = [each.text(restate) for each in self.functions.values()]
        metadata = {node: text for node, text in self._metadata.items() if node != _UNITS}
        for (filename, line, column), node in nodes.items():
            name = quote(filename, errors="surrogatepass")
            metadata[node] = f'!{{!"{name}", i32 {line}, i32 {column}}}'
        return self._text(functions, metadata)

    def _text(self, functions: list[str], metadata: dict[str, str]) -> str:
        nodes = (f"{node} = {text}" for node, text in metadata.items())
        return "\n".join([*self._other, *self._globals.values(), *functions, *nodes])


def _location(file: str, line: str, column: str) -> Location:
    name = syntax.unescape(file).decode()
    name = unquote(name, errors="surrogatepass")  # llvmlite takes only valid Unicode
    return Location(name, int(line), int(column or 0))
