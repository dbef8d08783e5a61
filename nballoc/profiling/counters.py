"""The counts of the running profiles. Each has an account for every line, and its live arrays.

A line's share of the peak is found without copying all accounts at every new peak. The profile
numbers its peaks, and an account saves its live bytes when it first changes after a peak.
"""

from typing import Annotated, Any

import numpy as np

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import (
    address_of,
    array_at,
    fill_bytes,
    global_record,
    move_bytes,
    record_at,
)
from nballoc.compiler.language.atomics import atomic_load, atomic_store
from nballoc.kernels.spin_lock import LOCK, acquire, release
from nballoc.profiling.table import TABLE, clear, find, make_room, put, remove, table_at
from nballoc.system import free, realloc

_FIGURES = ("count", "nbytes", "at_peak", "live", "objects")  # in the order of a ProfileLine
ACCOUNT = np.dtype([(name, "i8") for name in (*_FIGURES, "peak_number")])
_FIELDS = ("next", "accounts", "room", "live", "peak", "peak_number", "is_incomplete")
# It starts with the table of its live arrays: address -> (bytes, line).
COUNTERS = np.dtype([(name, "i8") for name in (*(f"_{n}" for n in TABLE.names or ()), *_FIELDS)])
Account = Annotated[Any, ACCOUNT]
Counters = Annotated[Any, COUNTERS]

RUNNING, _running = global_record("nballoc.profiles", np.dtype([("lock", LOCK), ("first", "i8")]))
_counters_at, _accounts_at, _ACCOUNT_BYTES = (
    record_at(COUNTERS),
    array_at(ACCOUNT),
    ACCOUNT.itemsize,
)


@routine
def _add_accounts(counters: Counters, line: int) -> int:
    room = 2 * line + 64
    accounts = realloc(counters.accounts, room * _ACCOUNT_BYTES)
    if accounts != 0:
        used = counters.room * _ACCOUNT_BYTES
        fill_bytes(accounts + used, 0, room * _ACCOUNT_BYTES - used)
        counters.accounts, counters.room = accounts, room
    return accounts


@kernel
def _change(counters: Counters, line: int, nbytes: int) -> Account:
    account = _accounts_at(counters.accounts, counters.room)[line]
    if account.peak_number != counters.peak_number:
        account.at_peak, account.peak_number = account.live, counters.peak_number
    account.live += nbytes
    counters.live += nbytes
    if counters.live > counters.peak:
        counters.peak = counters.live
        counters.peak_number += 1
    return account


@kernel
def count(address: int, nbytes: int, line: int) -> None:
    """An array has been made."""
    acquire(_running().lock)
    at = _running().first
    while at != 0:
        counters, arrays = _counters_at(at), table_at(at)
        if (line < counters.room or _add_accounts(counters, line)) and make_room(arrays):
            account = _change(counters, line, nbytes)
            account.count += 1
            account.nbytes += nbytes
            if nbytes != 0:  # arrays of no bytes may share an address
                put(arrays, address, nbytes, line)
        else:
            counters.is_incomplete = 1
        at = counters.next
    release(_running().lock)


@kernel
def count_object(line: int) -> None:
    """An object has been made. Its bytes and its end are not followed."""
    acquire(_running().lock)
    at = _running().first
    while at != 0:
        counters = _counters_at(at)
        if line < counters.room or _add_accounts(counters, line):
            _accounts_at(counters.accounts, counters.room)[line].objects += 1
        else:
            counters.is_incomplete = 1
        at = counters.next
    release(_running().lock)


@kernel
def forget(address: int) -> None:
    """An array is about to be freed. It may be one that no profile has counted."""
    if address == 0 or atomic_load(_running(), "first") == 0:
        return
    acquire(_running().lock)
    at = _running().first
    while at != 0:
        counters, arrays = _counters_at(at), table_at(at)
        if arrays.used != 0:
            entry = find(arrays, address)
            if entry.key != 0:
                _change(counters, entry.second, -entry.first)
                remove(arrays, entry)
        at = counters.next
    release(_running().lock)


@routine
def start(counters: Counters) -> None:
    acquire(_running().lock)
    counters.next = _running().first
    atomic_store(_running(), "first", address_of(counters))
    release(_running().lock)


@routine
def stop(counters: Counters) -> None:
    """The accounts stay, until `discard`."""
    acquire(_running().lock)
    at = _running().first
    if at == address_of(counters):
        atomic_store(_running(), "first", counters.next)
    while at != 0:
        if _counters_at(at).next == address_of(counters):
            _counters_at(at).next = counters.next
        at = _counters_at(at).next
    release(_running().lock)
    clear(table_at(address_of(counters)))


@routine
def discard(counters: Counters) -> None:
    free(counters.accounts)
    counters.accounts = counters.room = 0


@routine
def copy_accounts(counters: Counters, target: int, room: int) -> int:
    """Copy them if there is room, each with its share of the peak. Returns how many there are."""
    acquire(_running().lock)
    number = counters.room
    if number <= room:
        move_bytes(target, counters.accounts, number * _ACCOUNT_BYTES)
        for line in range(number):
            account = _accounts_at(target, number)[line]
            if account.peak_number != counters.peak_number:
                account.at_peak = account.live
    release(_running().lock)
    return number


@routine
def before_fork() -> None:
    acquire(_running().lock)


@routine
def after_fork() -> None:
    release(_running().lock)
