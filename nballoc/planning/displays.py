"""Turn a table of lifetimes, with or without offsets, into what `display` draws."""

from typing import Any

import numpy as np

from nballoc.compiler.runtime.numpy_handler import unhooked
from nballoc.display import markup, plots
from nballoc.display.timeline import Placement, Timeline
from nballoc.display.timeline_html import timeline_html
from nballoc.planning.arrays import Ints
from nballoc.planning.events import live_bytes
from nballoc.planning.table import Table
from nballoc.units import format_bytes


def _timeline(table: Table, offsets: Ints | None, peak: int) -> Timeline:
    used = table.stretches()
    times, live = live_bytes(used.lower, used.upper, used.size)
    if offsets is None:
        return Timeline(times, live)
    kind = np.zeros(len(used.size), np.uint8)
    columns = used.lower, used.upper, used.offsets(np.asarray(offsets)), used.size, kind
    placement = Placement(*columns, lambda each: table.name_of(int(used.row[each])), peak)
    return Timeline(times, live, placement)


@unhooked
def table_html(
    title: str, table: Table, figures: dict[str, str], offsets: Ints | None = None, peak: int = 0
) -> str:
    timeline = _timeline(table, offsets, peak)
    common = {"buffers": f"{len(table.size):,}", "lower bound": format_bytes(timeline.lower_bound)}
    return markup.card(title, "", common | figures, timeline_html(timeline))


@unhooked
def plot_table(
    title: str, table: Table, ax: Any, offsets: Ints | None = None, peak: int = 0
) -> Any:
    return plots.plot_timeline(_timeline(table, offsets, peak), title, ax)
