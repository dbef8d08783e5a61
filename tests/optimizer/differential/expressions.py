"""Random expressions over the names that every generated program has.

| name            | is                                                         |
|-----------------|------------------------------------------------------------|
| `a b`, `u v w`  | vectors of `n` items of the type `T`: arguments, locals    |
| `m`             | a matrix of `T`, with at least one row, and `n` columns    |
| `c`             | a scalar `T`                                               |
| `i`             | the counter of the latest loop, which is never negative    |

Every vector has the same length and type, so any may stand for any other and none is read out of
bounds. No float is ever cast to an integer, since that is undefined for a NaN.
"""

import random
from collections.abc import Callable

import numpy as np

LOCALS = ("u", "v", "w")
VECTORS = ("a", "b", *LOCALS)
_OPERATORS = {"b": "&|^", "i": "+-*^", "u": "+-*|", "f": "+-*/", "c": "+-*"}
_FUNCTIONS = {"b": ["invert"], "c": ["conj", "negative"], "f": ["sqrt", "abs", "sin", "floor"]}


class Expressions:
    def __init__(self, chance: random.Random, dtype: np.dtype) -> None:
        self.chance, self.dtype = chance, dtype
        self.is_real = dtype.kind != "c"
        self.helpers: list[str] = []

    def pick(self, *choices: str | Callable[[], str] | bool) -> str:
        """One of the choices that are not False. Only the chosen function is called."""
        choice = self.chance.choice([each for each in choices if each])
        return choice() if callable(choice) else choice

    def next_helper(self) -> str:
        return f"helper{len(self.helpers)}_"

    def helper(self, parameters: str, *body: str) -> str:
        """Define a function, plain or optimized, and give its name."""
        name = self.next_helper()
        inlined = '@jit(inline="always")', "@jit(forceinline=True)"
        decorator = self.pick("@plain", "@plain", "@jit", "@jit", "@jit", *inlined)
        if any(word in line for line in body for word in ("yield", "raise", name)):  # not inlinable
            decorator = decorator.partition("(")[0]
        self.helpers.append("\n    ".join([f"{decorator}\ndef {name}({parameters}):", *body]))
        return name

    def operator(self) -> str:
        return self.pick(*_OPERATORS[self.dtype.kind])

    def name(self) -> str:
        return self.pick(*VECTORS, *LOCALS)

    def view(self) -> str:
        """A vector that allocates nothing."""
        name = self.name()
        return self.pick(name, name, name, f"{name}[::-1]", "m[i % len(m)]", "m.T[:, -1]")

    def vector(self) -> str:
        return self.pick(self.view, self.fresh, self.fresh, self.call)

    def arithmetic(self, part: str = "") -> str:
        """An array expression. `part` is a slice that is taken of each operand."""
        left = self.pick(self.view, self.view, self.view, self.vector) + part
        right = self.pick(
            "c",
            lambda: self.view() + part,
            lambda: self.view() + part,
            lambda: self.view() + part + "[:1]",
            lambda: self.arithmetic(part),
        )
        function = self.pick(*_FUNCTIONS.get(self.dtype.kind, ["invert", "negative"]))
        text = f"({left} {self.operator()} {right})"
        return self.pick(text, text, text, f"np.{function}{text}")

    def fresh(self) -> str:
        """A new, contiguous vector."""
        return self.pick(
            *[self.arithmetic] * 6,
            "np.zeros(n, T)",
            "np.full(n, c, T)",
            "(np.arange(n) + i).astype(T)",
            lambda: f"np.ones_like({self.view()})",
            lambda: f"{self.vector()}.copy()",
            lambda: f"np.where({self.condition()}, {self.view()}, {self.arithmetic()})",
            lambda: f"{self.name()}[np.arange(n)[::-1]]",
            lambda: f"np.concatenate(({self.name()}[1:], {self.name()}[:1]))",
        )

    def call(self) -> str:
        """What a helper returns: a new array, a view, an argument, or one or the other."""
        new = f"x {self.operator()} y"
        body = self.chance.choice(
            [
                [f"return {new}"],
                [f"return ({new})[::-1]"],
                ["return x[::-1]"],
                ["return y"],
                ["if i % 2:", "    return x", f"return {new}"],
                ["for _ in range(i % 3):", f"    x, y = {new}, x", "return x"],
                [f"x[:] = {new}", "return x"],
            ]
        )
        name = self.helper("x, y, i", *body)
        name = self.pick(name, lambda: self.callers(name), lambda: self.recursion(name))
        return f"{name}({self.view()}, {self.vector()}, i)"

    def callers(self, name: str) -> str:
        """A chain of helpers above one, of which some call the next twice."""
        for _ in range(self.chance.randint(2, 3)):
            body = self.pick(
                f"return {name}(x, y, i + 1)",
                f"return {name}(x, y, i)[::-1]",
                f"return {name}(x, y, i) {self.operator()} x",
                f"return {name}(x, y, i) if i % 3 else {name}(x, y, i + 1)",
            )
            name = self.helper("x, y, i", body)
        return name

    def recursion(self, name: str) -> str:
        """Each level holds an array while the deeper ones make theirs."""
        deeper = f"{self.next_helper()}({self.pick('x, y', 'x, y', 'x, held')}, i - 1)"
        return self.helper(
            "x, y, i",
            f"held = {name}(x, y, i).copy()",
            "if i == 0:",
            "    return held",
            f"return {deeper} {self.operator()} held",
        )

    def condition(self) -> str:
        """A vector of booleans."""
        comparison = self.pick("==", "!=", self.is_real and "<", self.is_real and ">=")
        return f"({self.view()} {comparison} {self.pick(self.view, self.arithmetic)})"

    def matrix(self) -> str:
        """An array expression with the shape of `m`."""
        other = self.pick("c", "m[::-1]", "m[:, ::-1]", "m[:1]", "m[:, :1]", self.view, self.vector)
        return f"(m {self.operator()} {other})"

    def ragged(self) -> str:
        """A new vector whose length changes from one iteration to the next."""
        length = self.pick("i", "n // (i + 1)", "n * (i % 3) + 1", "n + i", "(n * i) % 150 + 1")
        return self.pick(
            f"np.full({length}, c, T)",
            f"np.arange({length}).astype(T)",
            lambda: self.arithmetic(f"[: {length}]"),
            lambda: f"{self.name()}[{self.condition()}]",
        )

    def literal(self) -> str:
        """A small array of constants, or of constants and variables."""
        items = self.chance.choice([("1", "-2", "7"), ("0.5", "3", "-0.0"), ("1", "i", "c", "n")])

        def row() -> str:
            return f"[{', '.join([items[0], *self.chance.choices(items, k=2)])}]"

        rows = self.pick(row, lambda: "[{0}, {0}]".format(row()))
        return self.pick(f"np.array({rows})", f"(np.array({rows}) * i)", "TABLE", "(TABLE * c)")

    def reduction(self) -> str:
        """A scalar. Half of the functions raise an error if there are no items."""
        array = self.pick(
            *[self.arithmetic] * 3,
            self.vector,
            self.matrix,
            self.ragged,
            self.literal,
            lambda: f"({self.view()} * {self.pick('0.1', '3', 'i', 'np.float32(0.1)')})",
            lambda: f"(m.T {self.operator()} m[:, :1].T)",
        )
        names = ["sum", "sum", "prod", "mean", "any", "all"]
        names += ["min", "max", "argmin", "argmax"] if self.is_real else []
        name = self.pick(*names)
        return self.pick(
            f"np.{name}({array})",
            f"{array}.{name}()",
            name in ("sum", "mean", "any", "all") and f"np.{name}({array} != c)",
        )
