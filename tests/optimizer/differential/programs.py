"""Random programs, made of statements over the names that `expressions.py` lists.

`main(a, b, m, log, k)` loops about `k` times, and adds what it sees to `log`. That is an argument,
so it shows how far a call came before an error.
"""

import itertools
import random
from dataclasses import dataclass
from textwrap import indent

import numpy as np

from tests.optimizer.differential.expressions import LOCALS, Expressions
from tests.optimizer.differential.graphs import Graph

LOG_LENGTH = 32
_DTYPES = ["float64"] * 5 + ["float32"] * 2 + ["complex128", "bool", "int8", "int32", "uint16"]
_OPTIONS = [""] * 5 + ["(boundscheck=True)", '(error_model="numpy")', "(nogil=True)"]
_DEEPEST, _LONGEST = 3, 900
_SHIFTS = [("[1:]", "[:-1]"), ("[:-1]", "[1:]"), ("[::2]", "[::-2]"), ("[:]", ""), ("[::-1]", "")]


@dataclass(frozen=True)
class Program:
    source: str
    dtype: np.dtype
    is_strided: bool  # whether its arguments are not contiguous


def generate(seed: int) -> Program:
    """The time to compile grows with the length, so only every tenth program may have any.

    Two in five are runs of steps on whole arrays.
    """
    chance = random.Random(seed)
    dtype = np.dtype(chance.choice(_DTYPES))
    if seed % 5 in (0, 3):
        return Program(_Statements(chance, dtype).with_graph(), dtype, chance.random() < 0.25)
    sources = (_Statements(chance, dtype).module() for _ in itertools.count())
    source = next(each for each in sources if len(each) <= _LONGEST or seed % 10 == 9)
    return Program(source, dtype, chance.random() < 0.25)


def _suite(header: str, *statements: str) -> str:
    return "\n".join([f"{header}:", *(indent(each, "    ") for each in statements)])


class _Statements(Expressions):
    def __init__(self, chance: random.Random, dtype: np.dtype) -> None:
        super().__init__(chance, dtype)
        self._containers: dict[str, None] = {}  # the statements that make them
        self._depth = self._loops = self._records = 0

    def module(self) -> str:
        start = [f"{name} = {self.pick('a', 'b', 'a.copy()', 'np.ones(n, T)')}" for name in LOCALS]
        body = [self.block(0, 1), self.loop(), self.block(0, 1), self.record(), self.result()]
        return self._module(start, body)

    def with_graph(self) -> str:
        steps = Graph(self, self.record).statements(self.chance.randint(3, 7))
        start = ["u, result = a, m", *["fortran = m.T.copy().T"] * ("fortran" in steps)]
        body = self.pick(steps, steps, _suite("for i in range(k % 3)", steps))
        return self._module(start, [body, "return u, result"])

    def _module(self, start: list[str], body: list[str]) -> str:
        main = _suite(
            f"@jit{self.pick(*_OPTIONS)}\ndef main(a, b, m, log, k)",
            "n, i, c = len(a), 0, T(k + 1)",
            *start,
            *self._containers,
            *filter(None, body),
        )
        constants = f"T = np.{self.dtype.type.__name__}\nTABLE = np.array([2.0, -1.0, 0.25])"
        return "\n\n".join([constants.replace("np.bool", "np.bool_"), *self.helpers, main])

    def result(self) -> str:
        choices = self.name, self.vector, self.reduction, self.reduction, self.literal, self.matrix
        return "return " + ", ".join(self.pick(*choices) for _ in range(self.chance.randint(1, 3)))

    # Control flow.

    def block(self, least: int = 1, most: int = 2) -> str:
        self._depth += 1
        statements = [self.statement() for _ in range(self.chance.randint(least, most))]
        self._depth -= 1
        return "\n".join(statements)

    def statement(self) -> str:
        nested = [self.loop, self.branch, self.branch] if self._depth < _DEEPEST else []
        return self.pick(
            *[self.assignment, self.rotation, self.record, self.store, self.update] * 2,
            *nested,
            *(self.unpacking, self.container, self.scratch, self.failure, self.doom),
            bool(self._loops) and self.jump,
        )

    def test(self) -> str:
        return self.pick("i % 2", "i == 1", "k > 2", "n > 3", lambda: f"{self.condition()}.any()")

    def branch(self) -> str:
        taken = _suite(f"if {self.test()}", self.block())
        return self.pick(taken, lambda: f"{taken}\n{_suite('else', self.block(1, 1))}")

    def loop(self) -> str:
        self._loops += 1
        body, counter = self.block(2, 4 - min(self._depth, 2)), f"count{self._loops}"
        self._loops -= 1
        step = f"{counter} += 1\ni = {counter}"
        return self.pick(
            *[_suite("for i in range(k)", body)] * 4,
            _suite("for i in range(3)", body),
            f"{counter} = 0\n" + _suite(f"while {counter} < k", step, body),
            lambda: _suite(f"for i, item in enumerate({self.generator()})", "u = item", body),
        )

    def generator(self) -> str:
        step = f"x = x {self.operator()} x[::-1]"
        name = self.helper("x, k", "for _ in range(k):", f"    {step}", "    yield x")
        return f"{name}({self.pick('a', 'b')}, k)"

    def jump(self) -> str:
        return _suite(f"if {self.test()}", self.pick("break", "continue"))

    def failure(self) -> str:
        """An error: raised here, in a helper or by Numba, and perhaps caught."""

        def call() -> str:
            body = "y = x.copy()", "if i == 2:", "    raise KeyError('helper')", "x[:] = y[::-1]"
            return f"{self.helper('x, i', *body)}({self.vector()}, i)"

        return self.pick(
            call,
            lambda: f"{_suite('try', call())}\n{_suite('except Exception', self.assignment())}",
            _suite("if i == 4", "raise ValueError('at', i)"),
            lambda: _suite("if i == 4", f"{self.name()}[2:] = {self.arithmetic()}"),
            lambda: _suite("if i == 4", self.record(f"np.sum({self.name()}[2:] * {self.view()})")),
        )

    def doom(self) -> str:
        """Work on a path that is certain to raise. Reading an item counts no reference."""
        name, other = self.chance.sample(LOCALS, 2)
        merge = self.pick("pass", "pass", _suite("if i % 2", f"{name} = {other}"))
        if self.chance.random() < 0.5:
            body = "log[0] += x[0] + y[-1]", "raise KeyError('doomed')"
            steps = [f"{self.helper('x, y, log', *body)}({name}, {self.fresh()}, log)"]
        else:
            steps = [f"late = {self.fresh()}", self.record(f"{name}[0] + late[-1]")]
            steps += [self.record("1 // (k - 7)")]
        doomed = _suite("if k == 7 and n", merge, *steps)
        return "\n".join([f"{name} = {self.arithmetic()}", doomed, self.record(f"{name}.sum()")])

    # Names.

    def assignment(self) -> str:
        return f"{self.pick(*LOCALS)} = {self.vector()}"

    def rotation(self) -> str:
        """Keep the arrays of earlier iterations alive."""
        names = self.chance.sample(LOCALS, self.chance.randint(2, 3))
        last = self.pick(names[0], self.fresh, self.fresh, self.call)
        return f"{', '.join(names)} = {', '.join([*names[1:], last])}"

    def unpacking(self) -> str:
        results = self.pick("z, z", "z, x", "z[::-1], z", "x, z.copy()")
        name = self.helper("x, y", f"z = x {self.operator()} y", f"return {results}")
        return f"{', '.join(self.chance.sample(LOCALS, 2))} = {name}({self.view()}, {self.view()})"

    def container(self) -> str:
        """Put a new vector in, and take one out."""
        has_box = self.dtype == np.float64
        kinds = [
            ("items = [a.copy()]", "items.append({})", "items[i % len(items)]"),
            ("cell = [a.copy()]", "cell[0] = {}", "cell[0]"),
            ("typed = List([a.copy()])", "typed.append({})", "typed.pop(0)"),
            ("table = {0: a.copy()}", "table[i % 2] = {}", "table[0]"),
            *[("box = Box(a)", "box.field = {}", "box.field")] * has_box,
        ]
        make, put, take = self.chance.choice(kinds)
        self._containers[make] = None
        steps = [put.format(self.fresh()), f"{self.pick(*LOCALS)} = {take}"]
        return "\n".join(self.chance.sample(steps, 2))

    # Items.

    def record(self, value: str = "") -> str:
        self._records += 1
        return f"log[{self._records % LOG_LENGTH}] += {value or self.reduction()}"

    def scratch(self) -> str:
        """A small or large array that is written to, or a ragged one that outlives its turn."""
        name = f"scratch{self._records}"
        if self.chance.random() < 0.5:
            write = self.pick(f"{name}[i % 3] = i", _suite("if i % 2", f"{name}[1] = 5.0"))
            made = self.pick("np.zeros(3)", "np.array([1.0, 2.0, 3.0])", "TABLE.copy()")
            made = self.pick(made, made, "np.ones(10_000)")
            record = self.record(f"np.sum({name}[:3] * TABLE)")
            return "\n".join([f"{name} = {made}", write, record])
        self._containers[f"{name} = a[:0]"] = None
        record = self.record(f"{name}.sum() + len({name})")
        return f"{name}_next = {self.ragged()}\n{record}\n{name} = {name}_next"

    def store(self, sign: str = "=") -> str:
        """Write to a view, which the operands overlap whenever the names happen to alias."""
        name, (target, source) = self.name(), self.chance.choice(_SHIFTS)
        shifted = f"{name}{source} {self.operator()} {self.view()}{source}"
        whole = "..." if sign == "=" else ":, :"  # Numba 0.61 cannot read `m[...]`
        return self.pick(
            f"{name}{target} {sign} {shifted}",
            lambda: f"{name}{target} {sign} {self.arithmetic(source)}",
            lambda: f"{name}[:] {sign} {self.vector()}",
            lambda: f"m[i % len(m)] {sign} {self.arithmetic()}",
            lambda: f"m[{self.pick(':', '::-1', ':, ::-1', whole)}] {sign} {self.matrix()}",
            lambda: _suite("if n", f"{name}[i % n] {sign} {self.vector()}[0]"),
        )

    def update(self) -> str:
        sign = f"{self.operator()}="
        return self.pick(
            lambda: self.store(sign),
            lambda: f"{self.pick(*LOCALS)} {sign} {self.pick(self.arithmetic, self.vector)}",
        )
