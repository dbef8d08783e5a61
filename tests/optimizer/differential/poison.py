"""Overwrite an owned array's storage wherever the analysis says that it is not in use.

Otherwise a wrong verdict would show only if the storage happened to be reused or unmapped.
"""

import ctypes

from nballoc.compiler.language.llvm import define_symbol
from nballoc.compiler.runtime.meminfo import MEMINFO_FIELDS
from nballoc.optimizer.analysis.runtime import COUNTING, is_inert
from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.slots import SLOT_BYTES
from nballoc.optimizer.ir.syntax import NULL, POINTER, VOID, Operand, word
from nballoc.optimizer.rewriting.ownership import Ownership

POISON = 0xA5
_NAME = "nballoc.poison"
_WORDS = ctypes.POINTER(ctypes.c_int64)


@ctypes.CFUNCTYPE(None, *[_WORDS, ctypes.c_int64] * 3)
def _poison(frames, frame_count, slots, slot_count, references, reference_count):
    """Each frame is a token, an address and a size."""
    in_use = references[:reference_count]
    for token, address, size in (frames[3 * at : 3 * at + 3] for at in range(frame_count)):
        if token not in in_use:
            ctypes.memset(address, POISON, size)
    for block in (slots[at * SLOT_BYTES // 8] for at in range(slot_count)):
        if block and block not in in_use:
            fields = dict(zip(MEMINFO_FIELDS, ctypes.cast(block, _WORDS), strict=False))
            if fields["refcount"] == 1:  # or else it is the caller's by now
                ctypes.memset(fields["data"], POISON, fields["size"])


define_symbol(_NAME, ctypes.cast(_poison, ctypes.c_void_p).value)


class PoisoningOwnership(Ownership):
    """It poisons at each safepoint, and before each call that is more than arithmetic."""

    def rewrite(self):
        plan, entry = self._plan, self._entry
        frames = [
            field
            for place, frame in self._frames.items()
            for copy in range(place.copies)
            for field in (
                self._token(entry, place, word(copy)),
                entry.offset(frame, word(copy * place.room)),
                word(place.room),
            )
        ]
        storage = [self._array_of(entry, frames), word(len(frames) // 3)]
        storage += (
            [self._table.address, word(self._table.slots)] if self._table else [NULL, word(0)]
        )
        calls = (each for each in self._function.calls if each.callee not in COUNTING)
        points = [*plan.safepoints, *(each for each in calls if not is_inert(each.callee))]
        for point in dict.fromkeys(points) if frames or self._table else ():
            builder, in_use = Builder.before(point), plan.usage.before(point)
            if plan.usage.lost:  # the plan has not asked about this point, and frees nothing at it
                plan.usage.lost.clear()
                continue
            references = [builder.freeze(Operand(POINTER, each)) for each in in_use]
            builder.call(
                VOID, _NAME, *storage, self._array_of(builder, references), word(len(in_use))
            )
        super().rewrite()

    def _array_of(self, builder, values):
        array = self._entry.reserve(8 * len(values), 8)
        for at, value in enumerate(values):
            builder.store(value, builder.offset(array, word(8 * at)))
        return array
