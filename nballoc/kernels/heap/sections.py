"""A pool commits its addresses in sections, and decommits those that lie in a gap.

So the holes between its blocks count against no limit of the system. One byte for each section
says whether it is committed. Every dirty page is in a committed section.
"""

from nballoc import system
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import bytes_at, fill_bytes
from nballoc.kernels.tables import SECTION, Heap


@kernel
def _end_of_run(heap: Heap, section: int, end: int) -> int:
    """The first section after this one, up to `end`, that has another state."""
    states, stop = bytes_at(heap.sections, end), section + 1
    while stop < end and states[stop] == states[section]:
        stop += 1
    return stop


@routine
def _switch(heap: Heap, first: int, end: int, committed: int) -> int:
    """Bring the sections in [first, end) to one state. Returns 0 if the system refuses."""
    states = bytes_at(heap.sections, end)
    while first < end:
        stop = _end_of_run(heap, first, end)
        if states[first] != committed:
            address, nbytes = heap.base + first * SECTION, (stop - first) * SECTION
            done = system.commit(address, nbytes) if committed else system.decommit(address, nbytes)
            if not done:
                return 0
            fill_bytes(heap.sections + first, committed, stop - first)
        first = stop
    return 1


@routine
def discard_committed(heap: Heap, start: int, end: int) -> int:
    """`system.discard` for whole pages, which passes over the sections that are not committed."""
    if not heap.sections:
        return system.discard(heap.base + start, end - start)
    sections = (end + SECTION - 1) // SECTION
    while start < end:
        stop = min(end, _end_of_run(heap, start // SECTION, sections) * SECTION)
        is_committed = bytes_at(heap.sections, sections)[start // SECTION] != 0
        if is_committed and not system.discard(heap.base + start, stop - start):
            return 0
        start = stop
    return 1


@routine
def commit_sections(heap: Heap, offset: int, size: int) -> int:
    """Commit every section that holds one of these bytes. Returns 0 if the system refuses."""
    if not heap.sections:
        return 1
    return _switch(heap, offset // SECTION, (offset + size + SECTION - 1) // SECTION, 1)


@routine
def decommit_sections(heap: Heap, start: int, end: int) -> int:
    """Decommit the sections that lie wholly in [start, end). Returns 0 if the system refuses."""
    if not heap.sections:
        return 1
    return _switch(heap, (start + SECTION - 1) // SECTION, end // SECTION, 0)
