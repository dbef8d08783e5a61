"""A memory map as inline SVG."""

from collections import defaultdict
from collections.abc import Iterator

from nballoc.display import markup
from nballoc.display.memory_map import LANES, MemoryMap, Tile
from nballoc.display.style import GAP
from nballoc.units import format_bytes

_LEFT = 66
_WIDE = markup.WIDTH - _LEFT
_LANE, _PITCH = 26, 30
_THINNEST = 0.7


def map_html(memory: MemoryMap) -> str:
    if not memory.size:
        return markup.note(memory.caption)
    labels = [
        markup.text(_LEFT - 6, lane * _PITCH + 17, format_bytes(lane * memory.lane_bytes))
        for lane in range(LANES)
        if lane * memory.lane_bytes < memory.size
    ]
    shapes = _cells(memory) if memory.cell_bytes else _blocks(memory)
    return (
        markup.svg(len(labels) * _PITCH - (_PITCH - _LANE), "memory map", [*labels, *shapes])
        + markup.legend({role: format_bytes(nbytes) for role, nbytes in memory.totals.items()})
        + markup.note(memory.caption)
    )


def _place(memory: MemoryMap, tile: Tile) -> tuple[float, float, float]:
    """The left, top and width of a tile."""
    scale = _WIDE / memory.lane_bytes
    left = _LEFT + (tile.start - tile.lane * memory.lane_bytes) * scale
    return left, tile.lane * _PITCH, (tile.end - tile.start) * scale


def _blocks(memory: MemoryMap) -> Iterator[str]:
    """A hairline parts the wide blocks, and the narrow ones are widened until they show."""
    boxes = defaultdict(list)
    for tile in memory.tiles:
        left, top, width = _place(memory, tile)
        width = width - 1 if width > 3 else max(width, _THINNEST)
        (role,) = tile.shares
        boxes[role].append(markup.box(left, top, width, _LANE, tile.details))
    return (markup.painted(role, boxes[role]) for role in sorted(boxes, reverse=True))


def _cells(memory: MemoryMap) -> Iterator[str]:
    """One path for each role, stacked from the bottom, under an invisible box for each cell."""
    outlines, hovers = defaultdict(list), []
    for tile in memory.tiles:
        left, top, width = _place(memory, tile)
        hovers.append(markup.box(left, top, width, _LANE, tile.details))
        level = top + _LANE
        for role, share in tile.shares.items():
            level -= share * _LANE
            height = round(share * _LANE if role == GAP else max(share * _LANE, _THINNEST), 1)
            outlines[role].append(markup.outline(left, level, round(width + 0.05, 1), height))
    for role in sorted(outlines, reverse=True):
        yield markup.painted(role, [f'<path d="{"".join(outlines[role])}"/>'])
    yield f'<g fill-opacity="0">{"".join(hovers)}</g>'
