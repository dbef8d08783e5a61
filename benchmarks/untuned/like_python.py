"""Numba written like Python, with lists, small jitclasses and `np.append`."""

import numpy as np
from numba.experimental import jitclass


def arguments():
    random = np.random.default_rng(24)
    starts = np.sort(random.random(100_000) * 100_000)
    return {
        "divisor_sums": (30_000,),
        "poker_hands": (random.integers(2, 15, (20_000, 5)),),
        "bookings": (starts, starts + random.exponential(1.0, 100_000)),
        "order_book": (random.integers(95, 106, 50_000), random.integers(-20, 21, 50_000)),
        "dry_spells": (random.random((1_000, 365)), 0.7),
    }


def natural(jit):
    return {**_lists(jit), **_classes(jit), **_appending(jit)}


def _lists(jit):
    @jit
    def divisors(n):
        found = [1]
        for d in range(2, int(np.sqrt(n)) + 1):
            if n % d == 0:
                found.append(d)
                if d * d != n:
                    found.append(n // d)
        return found

    @jit
    def divisor_sums(limit):
        return np.array([sum(divisors(n)) for n in range(2, limit)])

    @jit
    def poker_hands(hands):
        """How many hands have each number of pairs, and how many are straights."""
        tally = np.zeros(4, np.int64)
        for hand in hands:
            ranks = sorted([card for card in hand])  # noqa: C416
            pairs = [rank for rank in set(ranks) if ranks.count(rank) == 2]
            steps = [ranks[k + 1] - ranks[k] for k in range(4)]
            tally[3 if steps == [1, 1, 1, 1] else len(pairs)] += 1
        return tally

    return {each.__name__: each for each in (divisor_sums, poker_hands)}


@jitclass
class Interval:
    start: float
    end: float

    def __init__(self, start, end):
        self.start = start
        self.end = end

    def overlaps(self, other):
        return self.start <= other.end and other.start <= self.end

    def union(self, other):
        return Interval(min(self.start, other.start), max(self.end, other.end))


@jitclass
class Order:
    price: int
    size: int

    def __init__(self, price, size):
        self.price = price
        self.size = size


def _classes(jit):
    @jit
    def bookings(starts, ends):
        """The time for which a room is in use, and the number of unbroken stretches."""
        current = Interval(starts[0], ends[0])
        busy, stretches = 0.0, 1
        for i in range(1, len(starts)):
            booking = Interval(starts[i], ends[i])
            if current.overlaps(booking):
                current = current.union(booking)
            else:
                busy += current.end - current.start
                stretches += 1
                current = booking
        return busy + current.end - current.start, stretches

    @jit
    def order_book(prices, sizes):
        """The value traded. A negative size sells, and an order lapses behind 20 newer ones."""
        bids, asks = [Order(0, 1)], [Order(10**6, 1)]
        traded = 0
        for i in range(len(prices)):
            buying = sizes[i] > 0
            order = Order(prices[i], abs(sizes[i]))
            ours, theirs = (bids, asks) if buying else (asks, bids)
            for other in theirs:
                if other.price <= order.price if buying else other.price >= order.price:
                    amount = min(order.size, other.size)
                    order.size -= amount
                    other.size -= amount
                    traded += amount * other.price
            if order.size > 0:
                ours.append(order)
            if len(ours) > 20:  # not `pop(0)`, after which Numba 0.68 frees an item twice
                bids, asks = bids[-20:], asks[-20:]
        return traded

    return {each.__name__: each for each in (bookings, order_book)}


def _appending(jit):
    @jit
    def dry_spells(rain, threshold):
        """For each station, the mean and the longest run of days below a threshold."""
        summary = np.zeros((len(rain), 2))
        for station in range(len(rain)):
            spells, days = np.empty(0), 0
            for amount in rain[station]:
                if amount < threshold:
                    days += 1
                elif days > 0:
                    spells = np.append(spells, days)
                    days = 0
            if len(spells) > 0:
                summary[station, 0] = spells.mean()
                summary[station, 1] = spells.max()
        return summary

    return {"dry_spells": dry_spells}
