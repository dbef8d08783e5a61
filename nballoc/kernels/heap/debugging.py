"""Debug mode: a pattern in the padding of each allocation, and poison in freed memory."""

from nballoc.compiler.decorators import kernel, routine_for
from nballoc.compiler.language.addresses import bytes_at, fill_bytes
from nballoc.kernels.failures import OVERRUN, fail, remember
from nballoc.kernels.tables import Block, Heap, aligned

PADDING = 0xA5
POISON = 0xDD


@kernel
def write_padding(heap: Heap, block: Block) -> None:
    end = heap.base + block.offset + block.nbytes
    fill_bytes(end, PADDING, aligned(heap, block.nbytes) - block.nbytes)


@kernel
def padding_is_intact(heap: Heap, block: Block) -> bool:
    data = bytes_at(heap.base + block.offset, block.size)
    damage = 0
    for position in range(block.nbytes, min(aligned(heap, block.nbytes), block.size)):
        damage |= data[position] ^ PADDING
    return damage == 0


@routine_for("debug")
def found_overrun(heap: Heap, block: Block) -> int:
    """Note a failure if the padding was written to, and mend it so that it is reported once."""
    if padding_is_intact(heap, block):
        return 0
    fail(OVERRUN, block.nbytes, block.offset)
    write_padding(heap, block)
    return 1


@kernel
def poison(heap: Heap, offset: int, size: int) -> None:
    fill_bytes(heap.base + offset, POISON, size)


@routine_for("debug")
def inspect_and_poison(heap: Heap, block: Block) -> None:
    """For a block that is being deallocated where nothing can be raised."""
    if found_overrun(heap, block):
        remember(heap)
    poison(heap, block.offset, block.size)
