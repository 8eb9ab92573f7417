"""Kernel helpers that total a node's rows by slot, and list the used slots in order."""

from gpuresample._backend import Array
from gpuresample._backend.kernel import atomic_add, atomic_add_pair, i64, trailing_zeros, u64

from ..layout import SET_WORDS
from .layout import LEFT_AMOUNTS, LEFT_SUMS, OCCUPIED, ORDER, SLOTS, SORT_KEYS, WEIGHT_MASK

#: So many keys are sorted faster than a histogram is filled and read.
FEW = 16
COPIES = 4


def fill_histogram(
    first: int, stop: int, step: int, slots: Array, amounts: Array, cells: int, histogram: Array
) -> None:
    if cells == 2:
        for place in range(first, stop, step):
            atomic_add_pair(histogram, 2 * i64(slots[u64(place)]), amounts, 2 * place)
    else:
        for place in range(first, stop, step):
            amount = amounts[u64(2 * place)]
            start = cells * i64(slots[u64(place)])
            atomic_add(histogram, u64(start), u64(amount))
            atomic_add(
                histogram, u64(start + amounts[u64(2 * place + 1)]), u64(amount & WEIGHT_MASK)
            )


def fill_in_copies(
    start: int, stop: int, slots: Array, n_slots: int, amounts: Array, histogram: Array
) -> None:
    """Fill few slots. Rows rotate among copies of them, so no addition waits for the last."""
    n_turns = (stop - start) // COPIES
    for turn in range(n_turns):
        for copy in range(COPIES):
            place = start + COPIES * turn + copy
            cell = 2 * (i64(slots[u64(place)]) + copy * (SLOTS // COPIES))
            atomic_add_pair(histogram, cell, amounts, 2 * place)
    fill_histogram(start + COPIES * n_turns, stop, 1, slots, amounts, 2, histogram)
    for cell in range(2 * n_slots):
        for copy in range(1, COPIES):
            histogram[u64(cell)] += histogram[u64(cell + 2 * copy * (SLOTS // COPIES))]
            histogram[u64(cell + 2 * copy * (SLOTS // COPIES))] = u64(0)


def list_filled(histogram: Array, cells: int, n_slots: int, best: Array) -> int:
    """List the used slots from ``best[ORDER]`` on, and return their number."""
    count = 0
    for slot in range(n_slots):
        best[u64(ORDER + count)] = slot
        count += i64(histogram[u64(cells * slot)] != u64(0))
    return count


def list_marked(start: int, stop: int, slots: Array, best: Array) -> int:
    """As `list_filled`, in time that grows with the rows and not with the slots."""
    for place in range(start, stop):
        slot = i64(slots[u64(place)])
        best[u64(OCCUPIED + (slot >> 6))] |= 1 << (slot & 63)
    count = 0
    for word in range(SET_WORDS):
        marks = best[OCCUPIED + word]
        best[OCCUPIED + word] = 0
        while marks != 0:
            best[u64(ORDER + count)] = 64 * word + trailing_zeros(marks)
            marks = i64(u64(marks) & (u64(marks) - u64(1)))
            count += 1
    return count


def accumulate(histogram: Array, count: int, best: Array) -> None:
    """Empty the listed slots, of two cells each, into running totals."""
    amount = u64(0)
    total = u64(0)
    for place in range(count):
        start = u64(2 * best[u64(ORDER + place)])
        amount += histogram[start]
        total += histogram[start + u64(1)]
        histogram[start] = u64(0)
        histogram[start + u64(1)] = u64(0)
        best[u64(LEFT_AMOUNTS + place)] = i64(amount)
        best[u64(LEFT_SUMS + place)] = i64(total)


def accumulate_all(histogram: Array, n_slots: int, best: Array) -> int:
    """`list_filled` and `accumulate` in one pass."""
    amount = u64(0)
    total = u64(0)
    count = 0
    for slot in range(n_slots):
        own = histogram[u64(2 * slot)]
        amount += own
        total += histogram[u64(2 * slot + 1)]
        best[u64(ORDER + count)] = slot
        best[u64(LEFT_AMOUNTS + count)] = i64(amount)
        best[u64(LEFT_SUMS + count)] = i64(total)
        count += i64(own != u64(0))
    for cell in range(2 * n_slots):
        histogram[u64(cell)] = u64(0)
    return count


def sort_keys(count: int, best: Array) -> None:
    """Put distinct keys in ``best[ORDER:]`` by counting smaller ones, which takes no branch."""
    for place in range(count):
        key = best[u64(SORT_KEYS + place)]
        n_smaller = 0
        for other in range(count):
            n_smaller += i64(best[u64(SORT_KEYS + other)] < key)
        best[u64(ORDER + n_smaller)] = key


def accumulate_few(start: int, stop: int, slots: Array, amounts: Array, best: Array) -> int:
    """List and `accumulate` a `FEW` rows with no histogram; return the number of slots."""
    for row in range(stop - start):
        best[u64(SORT_KEYS + row)] = i64(slots[u64(start + row)]) * FEW + row
    sort_keys(stop - start, best)
    amount = 0
    total = 0
    last = -1
    previous = -1
    for row in range(stop - start):
        key = best[u64(ORDER + row)]
        slot = i64(u64(key) // u64(FEW))
        place = 2 * (start + (key & (FEW - 1)))
        amount += amounts[u64(place)]
        total += amounts[u64(place + 1)]
        last += i64(slot != previous)
        previous = slot
        best[u64(ORDER + last)] = slot
        best[u64(LEFT_AMOUNTS + last)] = amount
        best[u64(LEFT_SUMS + last)] = total
    return last + 1
