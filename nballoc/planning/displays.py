"""Turn lifetimes, with or without offsets, into what `display` draws."""

from typing import TYPE_CHECKING, Any

import numpy as np

from nballoc._numpy_handler import unhooked
from nballoc._units import format_bytes
from nballoc.display import markup, plots
from nballoc.display.timeline import Placement, Timeline
from nballoc.display.timeline_html import timeline_html
from nballoc.planning.arrays import Ints
from nballoc.planning.events import live_bytes

if TYPE_CHECKING:
    from nballoc.planning.lifetimes import Lifetimes

_DENSE = 4  # time steps for each buffer


def _live_bytes(table: "Lifetimes") -> tuple[Ints, Ints]:
    """As `live_bytes`, but without its sort where the times lie close, as those of a trace do."""
    start, end = (int(table.lower.min()), int(table.upper.max())) if len(table) else (0, 0)
    if end - start >= _DENSE * len(table):
        return live_bytes(table.lower, table.upper, table.size)
    change = np.zeros(end - start + 1, np.int64)
    np.add.at(change, table.lower - start, table.size)
    np.subtract.at(change, table.upper - start, table.size)
    is_step = change != 0
    is_step[[0, -1]] = True
    steps = np.flatnonzero(is_step)
    return steps + start, np.cumsum(change[steps])


def _timeline(table: "Lifetimes", offsets: Ints | None, peak: int) -> Timeline:
    def name_of(row: int) -> str:
        return table.ids[row] if "ids" in vars(table) else str(row)  # spares a list of them all

    times, live = _live_bytes(table)
    if offsets is None:
        return Timeline(times, live)
    columns = table.lower, table.upper, np.asarray(offsets), table.size
    return Timeline(times, live, Placement(*columns, np.zeros(len(table), np.uint8), name_of, peak))


@unhooked
def lifetimes_html(
    title: str,
    table: "Lifetimes",
    figures: dict[str, str],
    offsets: Ints | None = None,
    peak: int = 0,
) -> str:
    timeline = _timeline(table, offsets, peak)
    common = {"buffers": f"{len(table):,}", "lower bound": format_bytes(timeline.lower_bound)}
    return markup.card(title, "", common | figures, timeline_html(timeline))


@unhooked
def plot_lifetimes(
    title: str, table: "Lifetimes", ax: Any, offsets: Ints | None = None, peak: int = 0
) -> Any:
    return plots.plot_timeline(_timeline(table, offsets, peak), title, ax)
