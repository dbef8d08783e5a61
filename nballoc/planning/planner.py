"""`plan`: lay buffers out once, when their lifetimes are known ahead."""

import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nballoc.compiler.runtime.numpy_handler import unhooked
from nballoc.display.style import counted
from nballoc.errors import InfeasibleError, PlanTimeoutError
from nballoc.planning import displays
from nballoc.planning.arrays import Ints, frozen, ints
from nballoc.planning.io.csv_writer import write_table
from nballoc.planning.lifetimes import Lifetimes
from nballoc.planning.packing.base import INFINITY, Step
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.solver import Solver, compile_greedy, compile_search
from nballoc.units import as_count, check_timeout, format_bytes, parse_bytes, require_type

GREEDY_SECONDS = 0.5  # that the portfolio may take, however short a timeout is

Progress = Callable[[int, int], None]  # the best peak so far, and the bound


class Clock:
    """Seconds, which stand still while kernels compile."""

    def __init__(self) -> None:
        self._skipped = 0.0

    def now(self) -> float:
        return time.monotonic() - self._skipped

    def skip(self, work: Callable[[], None]) -> None:
        start = time.monotonic()
        work()
        self._skipped += time.monotonic() - start


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """An offset for each buffer, such that no two share bytes while both are live."""

    lifetimes: Lifetimes
    offsets: Ints
    peak: int
    """The highest byte used."""
    optimal: bool
    """True only if it is proved that no plan has a lower peak."""

    @property
    def lower_bound(self) -> int:
        """The most bytes that are live at once."""
        return self.lifetimes.lower_bound

    def validate(self) -> None:
        """Check the plan afresh. Raises `ValueError`, naming a buffer that is misplaced."""
        table, offsets = self.lifetimes._table, np.asarray(self.offsets)
        if offsets.shape != table.size.shape:
            raise ValueError(f"the plan has {offsets.size} offsets for {table.size.size} buffers")
        rules = {
            "has a negative offset": offsets < 0,
            "is not aligned": offsets % table.alignment != 0,
            "is not where it is pinned": (table.offset >= 0) & (offsets != table.offset),
            "ends above the peak": offsets > self.peak - table.size,
        }
        for fault, is_broken in rules.items():
            if is_broken.any():
                raise ValueError(f"buffer {table.name_of(int(is_broken.argmax()))!r} {fault}")
        if clash := table.find_clash(ints(offsets)):
            first, second = map(table.name_of, clash)
            raise ValueError(f"buffers {first!r} and {second!r} overlap while both are live")

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the lifetimes with an `offset` column, as MiniMalloc does."""
        write_table(path, self.lifetimes._table, ints(self.offsets))

    @unhooked
    def _verdict(self) -> str:
        """With pins, a plan can be the best there is and still lie far above the bound."""
        if not self.optimal:
            return "not proved"
        is_held = (self.lifetimes.offset >= 0).any() and self.peak > self.lower_bound
        return "only given the pins" if is_held else "yes"

    def _summary(self) -> str:
        verdict = self._verdict()
        return {"yes": "optimal", "not proved": "not proved optimal"}.get(
            verdict, f"optimal {verdict}"
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw each buffer by time and offset on `ax`, or on a new figure. Returns the Axes.

        Needs the extra `plot`.
        """
        title = f"Plan of {counted(len(self.offsets), 'buffer')}"
        title += f", {self._summary()}" * self.optimal
        return displays.plot_table(title, self.lifetimes._table, ax, self.offsets, self.peak)

    def _repr_html_(self) -> str:
        figures = {"peak": format_bytes(self.peak), "optimal": self._verdict()}
        return displays.table_html("Plan", self.lifetimes._table, figures, self.offsets, self.peak)

    def __repr__(self) -> str:
        return (
            f"<Plan: {counted(len(self.offsets), 'buffer')}, peak {format_bytes(self.peak)}, "
            f"lower bound {format_bytes(self.lower_bound)}, {self._summary()}>"
        )


def plan(
    lifetimes: Lifetimes, *, capacity: int | str | None = None, timeout: float = 1.0, seed: int = 0
) -> Plan:
    """Find offsets: a greedy portfolio first, then an exact search for up to `timeout` seconds.

    Without `capacity` it minimises the peak, and returns sooner once that is optimal. With it,
    it returns the first plan that fits, or raises `InfeasibleError` if it proves that there is
    none, or `PlanTimeoutError`. `timeout=0` is the portfolio alone. One seed always gives the
    same plan, unless the timeout cuts the search short.
    """
    return make_plan(lifetimes, capacity, timeout, seed)


def make_plan(
    lifetimes: Lifetimes,
    capacity: int | str | None,
    timeout: float,
    seed: int,
    progress: Progress = lambda *_: None,
    greedy_seconds: float = GREEDY_SECONDS,
    clock: Clock | None = None,
) -> Plan:
    require_type(lifetimes, Lifetimes, "plan needs Lifetimes")
    check_timeout(timeout)
    capacity = None if capacity is None else min(parse_bytes(capacity, "capacity"), INFINITY - 1)
    seed = as_count(seed, "seed")
    clock = clock or Clock()
    clock.skip(compile_greedy)
    start = clock.now()
    problem = Problem(lifetimes)
    solver = Solver(problem, capacity, seed)

    def is_over(seconds: float) -> bool:
        is_late = solver.peak != INFINITY and clock.now() - start >= seconds
        return solver.is_finished or is_late

    def run(steps: Iterator[Step], seconds: float) -> None:
        while not is_over(seconds) and next(steps, None):
            if solver.peak != INFINITY:
                progress(solver.peak, solver.bound)

    run(solver.greedy_steps(), max(timeout, greedy_seconds) if timeout else math.inf)
    if not is_over(timeout):
        clock.skip(compile_search)
        run(solver.search_steps(), timeout)
    if capacity is not None and solver.peak > capacity:
        raise _no_plan(lifetimes, solver, capacity, timeout)
    is_optimal = solver.peak <= solver.bound and lifetimes._table.gaps is None
    return Plan(lifetimes, frozen(problem.byte_offsets(solver.offsets)), solver.peak, is_optimal)


def _no_plan(lifetimes: Lifetimes, solver: Solver, capacity: int, timeout: float) -> Exception:
    if solver.bound <= capacity:
        return PlanTimeoutError(
            f"found no plan within {capacity} bytes in {timeout:g} s; "
            f"the best needs {solver.peak}. Raise `timeout` or `capacity`."
        )
    if lifetimes._table.gaps is not None:
        return PlanTimeoutError(
            f"found no plan within {capacity} bytes while buffers count as live in their gaps; "
            "one that uses the gaps may exist"
        )
    pins = int((lifetimes.offset >= 0).sum())
    given = f" with {counted(pins, 'buffer')} pinned" if pins else ""
    return InfeasibleError(
        f"no plan fits {capacity} bytes: any needs at least {solver.bound}{given}"
    )
