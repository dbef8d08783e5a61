"""Random runs of named steps on whole arrays, as `optimizer/arrays/` fuses them.

Each step reads arguments or earlier steps. A value has one of the shapes below, in which `n` may be
0 or 1, and `rows` may be 1. Writes come between the steps, and may overlap any operand.
"""

from collections.abc import Callable

from tests.optimizer.differential.expressions import Expressions

VECTOR, MATRIX, TURNED, COLUMN = "n", "rows, n", "n, rows", "rows"
_GIVEN = {
    VECTOR: ["a", "b", "a", "b", "a[::-1]", "m[0]", "m[-1]"],
    MATRIX: ["m", "m", "m[::-1]", "m[:, ::-1]", "fortran"],
    TURNED: ["m.T", "m.T", "fortran.T"],
    COLUMN: ["m.sum(axis=1).astype(T)"],
}
_WHOLE = "sum", "prod", "mean", "any", "all", "count_nonzero"
_ORDERED = "min", "max", "argmin", "argmax", "var", "std"


class Graph(Expressions):
    """`record` gives the statement that logs a number."""

    def __init__(self, outer: Expressions, record: Callable[[str], str]) -> None:
        super().__init__(outer.chance, outer.dtype)
        self.helpers, self._record = outer.helpers, record
        self._prefix = f"g{self.chance.randrange(10**6)}_"
        self._steps: dict[str, list[str]] = {shape: [] for shape in _GIVEN}
        self._lines: list[str] = []

    def statements(self, count: int) -> str:
        for _ in range(count):
            self._lines.append(self.pick(*[self.step] * 6, self.write, self.write, self.summary))
        self._lines.append(self.summary())
        for shape, local in ((VECTOR, "u"), (MATRIX, "result")):
            if self._steps[shape] and self.chance.random() < 0.7:
                self._lines.append(f"{local} = {self.read(shape)}")
        return "\n".join(self._lines)

    def named(self, text: str) -> str:
        name = f"{self._prefix}{len(self._lines)}"
        self._lines.append(f"{name} = {text}")
        return name

    def step(self) -> str:
        shape = self.chance.choice([VECTOR, VECTOR, VECTOR, MATRIX, MATRIX, TURNED])
        name = self.named(self.value(shape))
        self._steps[shape].append(name)
        update = f"{name} {self.operator()}= {self.pick('c', lambda: self.read(shape))}"
        return self.pick("pass", "pass", "pass", update, self._record(f"{name}.size"))

    def read(self, shape: str) -> str:
        steps = self._steps[shape]
        return self.pick(*steps[-2:] * 6, *steps, *_GIVEN[shape])

    def operand(self, shape: str) -> str:
        """It broadcasts to the shape."""
        smaller = {
            VECTOR: [lambda: f"{self.read(VECTOR)}[:1]"],
            MATRIX: [
                lambda: self.read(VECTOR),
                lambda: f"{self.read(VECTOR)}[None, :]",
                lambda: f"{self.read(COLUMN)}[:, None]",
                lambda: f"{self.read(MATRIX)}[:1]",
                lambda: f"{self.read(MATRIX)}[:, :1]",
            ],
            TURNED: [lambda: f"{self.read(VECTOR)}[:, None]", lambda: self.read(COLUMN)],
        }[shape]
        return self.pick("c", *[lambda: self.read(shape)] * 4, *smaller)

    def formula(self, shape: str) -> str:
        """An expression of the type `T`, or of a wider one that is cast back."""
        other, is_inexact = self.operand(shape), self.dtype.kind in "fc"
        if is_inexact and other != "c":
            other = self.pick(other, other, f"np.cos({other})", f"np.sqrt({other} * {other})")
        text = f"({self.read(shape)} {self.operator()} {other})"
        power = self.pick("2", "3", "0", self.dtype.kind == "f" and "1.5", "-2")
        wider = self.dtype.kind in "if" and f"({text} ** {power} - 1).astype(T)"
        return self.pick(text, text, text, wider, f"({text} {self.operator()} {self.read(shape)})")

    def mask(self, shape: str = VECTOR) -> str:
        comparison = self.pick("!=", self.is_real and "<", self.is_real and ">=")
        return f"({self.read(shape)} {comparison} {self.operand(shape)})"

    def order(self) -> str:
        """Indices into a vector."""
        return self.pick(
            "np.arange(n)[::-1]",
            "np.arange(-n, 0)",
            "(np.arange(n) * 7 % max(n, 1)).astype(np.uint32)",
            "np.arange(n - 1, -1, -1)",
        )

    def value(self, shape: str) -> str:
        def read() -> str:
            return self.read(shape)

        special = {
            VECTOR: [
                lambda: f"{read()}[{self.order()}]",
                lambda: f"m[-1, {self.order()}]",
                lambda: f"{self.formula(MATRIX)}.sum(axis=0).astype(T)",
                lambda: f"np.sum({self.read(TURNED)}, -1).astype(T)",
                lambda: f"{self.formula(MATRIX)}[-1]",
                "(np.arange(0.5, n) * 2).astype(T)",
                "np.zeros(n, T)",
            ],
            MATRIX: [
                lambda: f"{self.formula(TURNED)}.T",
                lambda: f"{read()}[:, {self.order()}]",
                lambda: f"{read()}[np.arange(len(m))[::-1]]",
                lambda: f"np.outer({self.read(COLUMN)}, {self.read(VECTOR)})",
            ],
            TURNED: [lambda: f"np.transpose({self.formula(MATRIX)})"],
        }[shape]
        is_ordered = self.dtype.kind in "iuf"
        return self.pick(
            *[lambda: self.formula(shape)] * 6,
            *special,
            lambda: f"np.where({self.mask(shape)}, {read()}, {self.operand(shape)})",
            is_ordered and (lambda: f"np.clip({read()}, {self.pick('0', 'None', '-1')}, 2)"),
            lambda: f"{read()}.copy()",
            lambda: f"np.full_like({read()}, c)",
            lambda: f"{self.formula(shape)}[{self.pick('::-1', '..., ::-1', ':')}]",
            lambda: self.helped(shape),
        )

    def helped(self, shape: str) -> str:
        first = f"z = x {self.operator()} y"
        last = self.pick("z", "z[::-1]", f"z {self.operator()} x", "np.where(z != y, z, x)")
        write = self.pick("pass", "pass", "pass", "x[:1] = x[-1:]")
        name = self.helper("x, y", first, write, f"return {last}")
        return f"{name}({self.pick(self.read(shape), self.formula(shape))}, {self.read(shape)})"

    def write(self) -> str:
        shape = self.chance.choice([VECTOR, VECTOR, MATRIX, TURNED])
        target, sign = self.read(shape), self.pick("=", "=", f"{self.operator()}=")
        vector, mask = self.read(VECTOR), self.mask()

        def masked() -> str:
            name = self.named(mask)
            items = f"{self.read(VECTOR)}[{name}]"
            source = self.pick("c", items, f"{items} {self.operator()} c", f"{items}.copy()[::-1]")
            return f"{vector}[{name}] {sign} {source}"

        return self.pick(
            lambda: f"{target}[:] {sign} {self.operand(shape)}",
            lambda: f"{target}[:] {sign} {self.formula(shape)}",
            lambda: f"{target}[1:] {sign} {self.formula(shape)}[:-1]",
            lambda: f"m[:, :1] {sign} m[:, -1:] {self.operator()} c",
            lambda: f"if n > 1:\n    m[:, 1] {sign} m[:, 0] {self.operator()} m[:, -1]",
            f"{vector}[{mask}] {sign} c",
            masked,
        )

    def summary(self) -> str:
        """Reductions, several of which may share a pass."""
        names = [*_WHOLE, *(_ORDERED if self.dtype.kind in "iuf" else ())]

        def whole(array: str) -> str:
            name = self.pick(*names)
            return self.pick(f"np.{name}({array})", name != "count_nonzero" and f"{array}.{name}()")

        def along() -> str:
            name = self.pick(
                "sum", self.is_real and "count_nonzero", *(each for each in names if "arg" in each)
            )
            array = self.formula(self.pick(MATRIX, TURNED)) + self.pick("", "", "", "[:0]")
            found = self.named(f"np.{name}({array}, axis={self.pick('0', '1', '-1')})")
            return f"({found} * np.arange(1, len({found}) + 1)).sum()"

        def selected() -> str:
            mask = self.named(self.mask())
            one, other = (f"{self.read(VECTOR)}[{mask}]" for _ in range(2))
            name = self.named(self.pick(one, f"{one} {self.operator()} {other}"))
            return self.pick(whole(name), f"{whole(name)} + 1.0 * {whole(name)}", f"len({name})")

        def together() -> str:
            shape = self.pick(VECTOR, MATRIX, TURNED)
            name = self.read(shape)
            operand = self.pick(self.operand(shape), shape != TURNED and "b[1:]")  # or an error
            other = f"({name} {self.operator()} {operand})"
            return f"{whole(name)} / (k + 1) + {whole(other)} + {whole(self.read(shape))}"

        def single() -> str:
            return whole(self.value(self.pick(VECTOR, MATRIX, TURNED)))

        def wrapped() -> str:
            return f"({self.named(f'{self.read(VECTOR)} * {2**62 + 12345}')} > 0).sum()"

        is_integer = self.dtype.kind == "i"
        return self._record(self.pick(single, along, selected, together, is_integer and wrapped))
