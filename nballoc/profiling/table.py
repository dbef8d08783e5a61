"""A hash table from a word that is not 0 to two words, for compiled code.

It uses linear probing, and closes the gap after a removal, so its size follows its contents.
"""

from typing import Annotated, Any

import numpy as np

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import address_of, array_at, record_at
from nballoc.compiler.language.intrinsics import SCRAMBLE, unlikely
from nballoc.compiler.language.wrapping import wrapping_mul
from nballoc.system import calloc, free

ENTRY = np.dtype([(name, np.int64) for name in ("key", "first", "second", "_")], align=True)
TABLE = np.dtype([(name, np.int64) for name in ("entries", "room", "used")], align=True)
Entry = Annotated[Any, ENTRY]
Table = Annotated[Any, TABLE]
table_at = record_at(TABLE)

_entries_at = array_at(ENTRY)
_ENTRY_SHIFT, _FIRST_ROOM = ENTRY.itemsize.bit_length() - 1, 256


@kernel
def _home(table: Table, key: int) -> int:
    return (wrapping_mul(key, SCRAMBLE) >> 24) & (table.room - 1)


@kernel
def _position(table: Table, key: int) -> int:
    entries, at = _entries_at(table.entries, table.room), _home(table, key)
    while entries[at].key != 0 and entries[at].key != key:
        at = (at + 1) & (table.room - 1)
    return at


@kernel
def find(table: Table, key: int) -> Entry:
    """The entry with this key, or else the empty one where it would go. Needs `make_room` once."""
    return _entries_at(table.entries, table.room)[_position(table, key)]


@routine
def _grow(table: Table) -> int:
    old, room = _entries_at(table.entries, table.room), max(2 * table.room, _FIRST_ROOM)
    address, entries = table.entries, calloc(room, 1 << _ENTRY_SHIFT)
    if entries == 0:
        return 0
    table.entries, table.room = entries, room
    for at in range(len(old)):
        if old[at].key != 0:
            moved = find(table, old[at].key)
            moved.key, moved.first, moved.second = old[at].key, old[at].first, old[at].second
    free(address)
    return 1


@kernel
def make_room(table: Table) -> bool:
    """For one more entry. Returns False if there is no memory."""
    return not unlikely(2 * table.used >= table.room) or _grow(table) != 0


@kernel
def put(table: Table, key: int, first: int, second: int) -> None:
    entry = find(table, key)
    table.used += entry.key == 0
    entry.key, entry.first, entry.second = key, first, second


@kernel
def remove(table: Table, entry: Entry) -> None:
    entries, mask = _entries_at(table.entries, table.room), table.room - 1
    hole = (address_of(entry) - table.entries) >> _ENTRY_SHIFT
    at = (hole + 1) & mask
    while entries[at].key != 0:
        if ((at - _home(table, entries[at].key)) & mask) >= ((at - hole) & mask):
            target, moved = entries[hole], entries[at]
            target.key, target.first, target.second = moved.key, moved.first, moved.second
            hole = at
        at = (at + 1) & mask
    entries[hole].key = 0
    table.used -= 1


@kernel
def clear(table: Table) -> None:
    free(table.entries)
    table.entries = table.room = table.used = 0
