"""Random programs with lists, instances, growing arrays, generators and errors.

Each uses a few families of variables. Names alias each other, and some values get out. Every step
that `BAD` guards counts up, and the one that the argument `bad` names raises an error.
"""

import random
import re
import textwrap
from typing import NamedTuple

import numpy as np

from tests.optimizer.differential.classes import Body

_HELPERS = """
@{}
def above(a, limit):
    found = [0.5]
    for item in a:
        if item > limit:
            found.append(item)
    return found
@{}
def push(items, value):
    items.append(value)
@{}
def longer(a, value):
    return np.append(a, value)
@{}
def nearer(one, other):
    return one if one.x < other.x else other
@jit
def fresh(a, count, bad):
    kept = a * 2
    for k in range(count):
        if k == bad:
            raise KeyError("in a generator")
        yield kept + k
@jit
def lasting(a):
    state = a.copy()
    for item in a:
        yield state
        state = state * 0.5 + item
@jit
def doubled(source):
    for item in source:
        yield item * 2
@jit
def both(a):
    for item in fresh(a, 2, -1):
        yield item[::-1]
"""


class Family(NamedTuple):
    """In a step, A and B stand for its two variables in either order, and N for a number."""

    names: tuple[str, str]
    starts: tuple[str, ...]
    steps: tuple[str, ...]
    summary: str
    result: str


def _lines(text: str) -> tuple[str, ...]:
    """One step to a line, in which ` | ` starts a line and ` >> ` an indented one."""
    steps = (each.strip() for each in text.strip().splitlines())
    return tuple(each.replace(" | ", "\n").replace(" >> ", "\n    ") for each in steps)


_FAMILIES = (
    Family(
        ("p", "q"),
        ("[N]", "[N, N, N]", "above(a, 0.5)", "[item * 2 for item in a] + [N]"),
        _lines("""
            A.append(N)
            push(A, N)
            A = B
            A, B = B, A
            A = B[::-1]
            A = B[:3] + A[-2:]
            A = B.copy()
            A = above(a, N)
            A = [N]
            A = [item + N for item in B if item > 0.3] + [N]
            A[0] += N
            A.extend(B[:4])
            A.insert(1, N)
            A.sort()
            A.reverse()
            for k in range(n): >> A.append(k * 0.25)
            for k in (1, 40, 2): >> if k < n: A.append(k / (1 - BAD)) >> if k == n: break
            while len(A) > 2: >> total += A.pop()
            total += A[0 if BAD else len(A) - 1] + B[len(B) if BAD else 0]
            total += (A is B) + (A == B) + (N in A)
            total += sum([item * N for item in A if item > 0.2])
            total += len([k for k in range(n) if k % 3]) + sum([item > 0.5 for item in a])
            total += max([item for item in B if not BAD or item > 1e300])
            own = [np.float32(item) for item in A] | total += min(own) + sum(own) / len(own)
            total += np.array(A).sum()
        """),
        "sum(A) + len(A)",
        "A",
    ),
    Family(
        ("u", "v"),
        ("Vector(N, N)",),
        _lines("""
            A = A + B.scaled(0.25)
            A = Vector(N, B.x)
            A = B
            A, B = B, A
            A = nearer(A, B)
            A = nearer(B, Vector(N, N)).turn()
            A.turn()
            A.x += N
            own = [A, B, Vector(N, N)] | own[1].y = N | total += own[n % 3].x
            own = A | A = A.scaled(0.5) | total += own.x - A.x
            for k in range(n): >> A = A.scaled(0.5) + B
        """),
        "A.x - 2 * A.y",
        "A",
    ),
    Family(
        ("b", "c"),
        ("Body(a.copy(), 0)", "Body(a, 1)", "Body(a * N, 0)", "given"),
        _lines("""
            A.step(0.25)
            A.step(0.125) | B.step(0.5)
            A.mirror()
            A.note(N)
            for k in range(n): >> A.note(k * 0.5)
            A = B
            A, B = B, A
            A = Body(B.x + N, -1 if BAD else 0)
            A = Body(B.x, 2)
            A.x = B.x
            A.v = B.x[::-1]
            A.v = A.x
            A.x = A.x * 0.5 + B.v
            A.x = np.where(B.x > 0.5, A.x, N)
            A.v = (A.v * 0.5)[::-1] + B.x
            A.path = np.concatenate((A.path, B.x[:2]))
            A.path = B.path
            own = A.x | B.step(0.25) | total += own.sum()
            own = A.v[1:] | A.step(0.25) | total += own.sum()
            own = A.path | B.note(N) | B.path[:] += 1 | total += own.sum()
            own = A.x | A.x = own * 0.5 | own[:] = N
            total += A.check(BAD)
            total += A.energy + refuse(B.x, BAD)
            given.x = A.x
            given.step(0.5)
        """),
        "A.x.sum() + 3 * A.v.sum() + A.path.sum() + A.steps",
        "A.x",
    ),
    Family(
        ("s", "t"),
        ("Cell(N + 0.0, a.copy())", "Cell(N + 0.0, a)"),
        _lines("""
            A.decay(0.5)
            A = B
            A, B = B, A
            A = Cell(B.weight + 1, B.items * 0.5)
            A = Cell(N + 0.0, B.items)
            A.items = B.items
            A.items = A.items * 0.25 + a
            A.weight = N + 0.0
            own = A.items | B.decay(0.5) | total += own.sum()
            own = Cell(N + 0.0, [N]) | own.items.append(A.weight) | total += sum(own.items)
            for k in range(n): >> A = Cell(A.weight * 0.5 + k, B.items)
            total += refuse(A.items, BAD)
        """),
        "A.items.sum() + A.weight",
        "A.items",
    ),
    Family(
        ("x", "y"),
        ("np.zeros(0)", "a", "a.copy()", "given.path"),
        _lines("""
            A = np.append(A, N)
            A = np.append(A, [1, 2])
            A = np.append(A, B[:3])
            A = np.append(B, N)
            A = longer(A, N)
            A = np.concatenate((A, a, A[:2]))
            A = np.hstack((A, np.arange(n % 5)))
            for k in range(n): >> A = np.append(A, k)
            A = B
            A, B = B, A
            A = A[: len(A) // 2]
            A = A[1:]
            A[:] += 1
            A = A * 0.5 + N
            A = A * 0.5 + A[::-1]
            given.path = A
            own = A | A = np.append(A, N) | A[0] = 7 | total += own.sum()
            own = [A] | A = A + 1 | total += own[0].sum()
            own = A[:1] | A = np.append(A, N) | own[:] = 3
            total += refuse(A, BAD)
        """),
        "A.sum() + len(A)",
        "A",
    ),
    Family(
        ("m", "w"),
        ("np.zeros((0, 3))", "np.ones((2, 3))"),
        _lines("""
            A = np.vstack((A, np.full((1, 2 if BAD else 3), N)))
            A = np.append(A, B[:2], axis=0)
            A = np.concatenate((A, np.ones((n % 3, 3), np.int32)), 0)
            for k in range(n): >> A = np.vstack((A, np.full((1, 3), k * 0.5)))
            A = B
            A[:, 1] += N
            own = A.T | A = np.vstack((A, np.ones((1, 3)))) | A[0] = 5 | total += own.sum()
        """),
        "A.sum() + len(A)",
        "A",
    ),
    Family(
        ("g", "h"),
        ("a.copy()", "a * N"),
        _lines("""
            for item in fresh(A, 3, 1 if BAD else -1): >> B = item
            for item in fresh(A, 3, -1): >> total += item.sum() >> if total > 1: break
            for k, item in enumerate(lasting(A)): >> B = item >> if k == 2: break
            for one, two in zip(lasting(A), lasting(B)): >> total += refuse(one, BAD) >> break
            for item in doubled(fresh(A, 3, 2 if BAD else -1)): >> total += item.sum()
            for item in doubled(doubled(lasting(A))): >> B = item >> break
            for item in both(A): >> total += item.sum() + refuse(B, BAD)
            own = fresh(A + 1, 3, -1) | B = next(own) | total += next(own).sum()
            own, other = fresh(A, 2, -1), fresh(B, 2, -1) | A = next(own) | B = next(other)
            own = lasting(A)
            own = {1: A, 2: B} | total += own[3 if BAD else 1].sum()
            own = List([A, B]) | total += refuse(own[1], BAD) + len(str(n) + "x")
            if BAD: >> raise ValueError("at " + str(clock[0]), A)
        """),
        "A.sum()",
        "A",
    ),
)


class _Writer:
    def __init__(self, seed: int) -> None:
        self._chance, self._locals = random.Random(seed), 0
        self._families = self._chance.sample(_FAMILIES, self._chance.choice([1, 1, 2]))

    def _filled(self, text: str, family: Family) -> str:
        one, other = self._chance.sample(family.names, 2)
        self._locals += 1
        own = {name: f"{name}{self._locals}" for name in ("own", "item", "other", "one", "two")}
        fixed = own | {"A": one, "B": other, "BAD": "strikes(clock, bad)"}
        return re.sub(r"(?<![.\w])\w+", lambda word: self._word(word[0], fixed), text)

    def _word(self, word: str, fixed: dict[str, str]) -> str:
        numbers = "0.25", "0.75", "1.5", "(clock[0] * 0.125)", "(n * 0.01)"
        return self._chance.choice(numbers) if word == "N" else fixed.get(word, word)

    def _block(self, depth: int, count: int) -> str:
        return "\n".join(self._statement(depth) for _ in range(count))

    def _statement(self, depth: int) -> str:
        chance, family = self._chance, self._chance.choice(self._families)
        if depth == 2 or chance.random() < 0.7:
            step = chance.choice(family.steps)
            summary = f"\ntotal = total * 0.5 + {family.summary}" * (chance.random() < 0.3)
            return self._filled(step + summary, family)
        body = textwrap.indent(self._block(depth + 1, chance.randint(1, 3)), "    ")
        return chance.choice(
            [
                *[f"for i{depth} in range(3):\n{body}"] * 3,
                f"if (clock[0] + n) % 2:\n{body}",
                f"try:\n{body}\nexcept Exception:\n    total += 100",
            ]
        )

    def source(self) -> str:
        chance, lines, results = (
            self._chance,
            ["total, clock = 0.0, np.zeros(1, np.int64)"],
            ["total"],
        )
        for family in self._families:
            starts = (self._filled(chance.choice(family.starts), family) for _ in family.names)
            lines += map("{} = {}".format, family.names, starts)
        lines.append(self._block(0, chance.randint(3, 6)))
        for family in self._families:
            for name in family.names:
                results.append(family.summary.replace("A", name))
                results += [family.result.replace("A", name)] * (chance.random() < 0.2)
        body = textwrap.indent("\n".join([*lines, f"return {', '.join(results)}"]), "    ")
        helpers = _HELPERS.format(*chance.choices(["jit", "plain"], k=4))
        return f"{helpers}@jit\ndef main(a, n, bad, given):\n{body}\n"


def source_of(seed: int) -> str:
    return _Writer(seed).source()


def calls():
    """Lengths on both sides of what a frame holds, with no error and with one at several steps."""

    def call(length, count, bad):
        def arguments():
            values = np.random.default_rng(length).random(length)
            return values, count, bad, Body(values[::-1].copy(), 0)

        arguments.__qualname__ = f"{length} items, n={count}, bad={bad}"
        return arguments

    sizes = (3, 2), (1, 0), (400, 150), (0, 7)
    return [call(*size, bad) for size in sizes for bad in (-1, 1, 2, 3, 5)]
