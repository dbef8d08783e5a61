"""Replace the markers that the lowering has left by code that can run."""

from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.function import Function
from nballoc.optimizer.ir.syntax import word
from nballoc.optimizer.markers import NOTE, OVERLAP, RELEASE, ROOM, TILE, TILE_LENGTH

_TILE_WORDS = 64


def resolve_markers(function: Function, is_recursive: bool) -> int:
    """Returns the bytes that this adds to the frame. A recursive function has no room to spare.

    Nothing is released, and no block has room, unless `pruning.py` comes afterwards.
    """
    if {NOTE, OVERLAP, RELEASE, ROOM, TILE, TILE_LENGTH}.isdisjoint(function.globals):
        return 0
    length = 1 if is_recursive else _TILE_WORDS
    tile = Builder.at_entry(function).reserve(8 * length, 8) if TILE in function.globals else None
    for call in function.calls:
        if call.callee in (NOTE, RELEASE):
            call.remove()
        elif call.callee == ROOM:
            call.become(word(0))
        elif call.callee == OVERLAP:  # the tests that remain are left to run time
            call.become(call.operands[0])
        elif call.callee == TILE_LENGTH:
            call.become(word(length))
        elif call.callee == TILE and tile:
            call.become(tile)
    return 8 * length if tile else 0
