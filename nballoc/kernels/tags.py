"""Let a thread free its own pieces without an atomic instruction.

Two threads may free one handle at once, and only one must succeed. So a piece's stamp has the tag
of the thread that allocated it, and while that tag is current, no other thread acts on the piece.
One that wants to first has the tag withdrawn, which stops the heap. A piece whose tag is not
current needs a compare-and-swap from everyone.

A tag is `epoch << TAG_SHIFT + 6 | slot << TAG_SHIFT`. A thread that keeps losing its tags, or has
no slot of its own, goes without one.
"""

from nballoc.compiler.decorators import kernel
from nballoc.compiler.language.addresses import address_of
from nballoc.kernels.tables import (
    GUEST_OFFSET,
    PIECE,
    SLOT_BYTES,
    TAG_MASK,
    TAG_SHIFT,
    THREAD_SLOTS,
    Heap,
    Thread,
    thread_at,
)

_EPOCHS = (TAG_MASK >> TAG_SHIFT) // THREAD_SLOTS
_MOST_LOSSES = 16


@kernel
def _first_slot(heap: Heap) -> int:
    return address_of(heap) + GUEST_OFFSET + SLOT_BYTES


@kernel
def renew_tag(heap: Heap, thread: Thread) -> None:
    """For a thread that is not inside."""
    slot = (address_of(thread) - _first_slot(heap)) // SLOT_BYTES
    thread.tag, thread.own_piece = 0, -1
    if 0 <= slot < THREAD_SLOTS and thread.lost_tags < _MOST_LOSSES:
        thread.epoch = thread.epoch % _EPOCHS + 1
        thread.tag = (thread.epoch * THREAD_SLOTS + slot) << TAG_SHIFT
        thread.own_piece = thread.tag | PIECE


@kernel
def tagger_of(heap: Heap, stamp: int) -> Thread:
    return thread_at(_first_slot(heap) + ((stamp >> TAG_SHIFT) % THREAD_SLOTS) * SLOT_BYTES)


@kernel
def is_anothers(heap: Heap, thread: Thread, stamp: int) -> bool:
    """Whether the stamp has the current tag of another thread."""
    tagger = tagger_of(heap, stamp)
    is_current = tagger.tag == (stamp & TAG_MASK) != 0 and tagger.attached != 0
    return is_current and address_of(tagger) != address_of(thread)
