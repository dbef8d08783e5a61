"""The routines with which a function keeps heap blocks for its own arrays.

Its frame has a table: first the *slots*, and then the *cells*. A slot is `{block, least, end,
is_kept}`. It holds one reference to a MemInfo, which serves any request with `least <= bytes <
end`. `%most` is the highest `end` of all slots, or 0. A cell has the latest value of one of the
function's references. `%live` is a constant `{slots, cells, bits}`, with a bit set for each cell
that names an array in use.

Nothing counts references to the blocks. Before a large block could raise the peak of memory, the
slots that those cells name are marked, and the large blocks of the others are freed. The code
calls only Numba's runtime, so it can be cached like any other.
"""

from collections.abc import Collection

from nballoc.compiler.building.caching import source_digest
from nballoc.compiler.runtime.meminfo import MEMINFO_FIELDS
from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.function import Function
from nballoc.optimizer.ir.syntax import INT, POINTER, VOID, WORD, Operand, flag, word

LARGE = 64 << 10  # a smaller block stays in its slot until the function ends
SLOT_BYTES, CELL_BYTES = 32, 8
DATA_OFFSET = 8 * MEMINFO_FIELDS.index("data")

NO_ALIGNMENT = Operand(INT, "0")  # it asks for the block of an instance, not of an array

PREFIX = f"nballoc.{source_digest('optimizer')}"  # a cached caller may hold another version's
_SLOT, _PAIR = "{ i8*, i64, i64, i1 }", "{ i8*, i8* }"
_TABLE = "i64* %most, i8* %table, i8* %live"


def _fields(index: str) -> str:
    lines = [f"  %slots = bitcast i8* %table to {_SLOT}*"]
    for at, name in enumerate(("block", "least", "end", "kept")):
        lines += [f"  %{name}.at = getelementptr {_SLOT}, {_SLOT}* %slots, i64 {index}, i32 {at}"]
    return "\n".join(lines)


def _data_of(block: str) -> str:
    return f"""  %field = getelementptr i8, i8* {block}, i64 {DATA_OFFSET}
  %data.at = bitcast i8* %field to i8**
  %loaded = load i8*, i8** %data.at"""


def _return_pair(reference: str, data: str) -> str:
    return f"""  %first = insertvalue {_PAIR} undef, i8* {reference}, 0
  %both = insertvalue {_PAIR} %first, i8* {data}, 1
  ret {_PAIR} %both"""


_MARK = f"""
define linkonce_odr void @{PREFIX}.mark(i8* %table, i8* %live) noinline cold optsize {{
start:
  %counts = bitcast i8* %live to i64*
  %count = load i64, i64* %counts
  %cells.at = getelementptr i64, i64* %counts, i64 1
  %cells = load i64, i64* %cells.at
  %bits = getelementptr i8, i8* %live, i64 16
  %length = mul i64 %count, {SLOT_BYTES}
  %behind = getelementptr i8, i8* %table, i64 %length
  %references = bitcast i8* %behind to i8**
  br label %cell
cell:
  %c = phi i64 [0, %start], [%c.next, %test], [%c.next, %slot]
  %c.next = add i64 %c, 1
  %is.cell = icmp ult i64 %c, %cells
  br i1 %is.cell, label %test, label %done
test:
  %eighth = lshr i64 %c, 3
  %byte.at = getelementptr i8, i8* %bits, i64 %eighth
  %byte = load i8, i8* %byte.at
  %low = trunc i64 %c to i8
  %shift = and i8 %low, 7
  %shifted = lshr i8 %byte, %shift
  %is.live = trunc i8 %shifted to i1
  %reference.at = getelementptr i8*, i8** %references, i64 %c
  %reference = load i8*, i8** %reference.at
  br i1 %is.live, label %slot, label %cell
slot:
  %i = phi i64 [0, %test], [%next, %slot]
{_fields("%i")}
  %block = load i8*, i8** %block.at
  %same = icmp eq i8* %block, %reference
  %was = load i1, i1* %kept.at
  %kept = or i1 %was, %same
  store i1 %kept, i1* %kept.at
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %slot, label %cell
done:
  ret void
}}"""

# Frees the blocks not in use whose `end` is above `%floor`, but returns one that ends at `%wanted`.
_SWEEP = f"""
define linkonce_odr i8* @{PREFIX}.sweep({_TABLE}, i64 %floor, i64 %wanted) noinline optsize {{
start:
  call void @{PREFIX}.mark(i8* %table, i8* %live)
  %counts = bitcast i8* %live to i64*
  %count = load i64, i64* %counts
  br label %slot
slot:
  %i = phi i64 [0, %start], [%next, %step]
  %found = phi i8* [null, %start], [%found.now, %step]
  %highest = phi i64 [0, %start], [%highest.now, %step]
{_fields("%i")}
  %end = load i64, i64* %end.at
  %kept = load i1, i1* %kept.at
  store i1 false, i1* %kept.at
  %small = icmp ule i64 %end, %floor
  %stays = or i1 %kept, %small
  br i1 %stays, label %step, label %empty
empty:
  %block = load i8*, i8** %block.at
  store i8* null, i8** %block.at
  store i64 0, i64* %end.at
  %fits = icmp eq i64 %end, %wanted
  %dropped = select i1 %fits, i8* %found, i8* %block
  %spared = select i1 %fits, i8* %block, i8* %found
  call void @NRT_decref(i8* %dropped)
  br label %step
step:
  %found.now = phi i8* [%found, %slot], [%spared, %empty]
  %left = phi i64 [%end, %slot], [0, %empty]
  %higher = icmp ugt i64 %left, %highest
  %highest.now = select i1 %higher, i64 %left, i64 %highest
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %slot, label %done
done:
  store i64 %highest.now, i64* %most
  ret i8* %found.now
}}"""

# Puts a block for `%size` bytes into a slot that is not in use. Gives it and its data, or nulls.
_REFILL = f"""
define linkonce_odr {_PAIR} @{PREFIX}.refill(
    {_TABLE}, i64 %i, i64 %size, i32 %align, i1 %rounds, i64 %slack) noinline optsize {{
start:
{_fields("%i")}
  %small = icmp ult i64 %size, {LARGE}
  %rounded = and i1 %small, %rounds
  %zeros = call i64 @llvm.ctlz.i64(i64 %size, i1 false)
  %bits = sub i64 64, %zeros
  %power = shl i64 1, %bits
  %room = select i1 %rounded, i64 %power, i64 %size
  %excess = lshr i64 %size, %slack
  %tight = sub i64 %size, %excess
  %least = select i1 %rounded, i64 0, i64 %tight
  %end = add i64 %room, 1
  %old = load i8*, i8** %block.at
  call void @NRT_decref(i8* %old)
  store i8* null, i8** %block.at
  store i64 0, i64* %end.at
  %before = load i64, i64* %most
  %any = icmp ugt i64 %before, {LARGE + 1}
  br i1 %any, label %sweep, label %choose
sweep:
  %spare = call i8* @{PREFIX}.sweep({_TABLE}, i64 {LARGE + 1}, i64 %end)
  %none = icmp eq i8* %spare, null
  br i1 %none, label %choose, label %fill
choose:
  %is.instance = icmp eq i32 %align, {NO_ALIGNMENT.value}
  br i1 %is.instance, label %instance, label %array
instance:
  %new.instance = call i8* @NRT_MemInfo_alloc_dtor(i64 %room, i8* null)
  br label %allocate
array:
  %new.array = call i8* @NRT_MemInfo_alloc_aligned(i64 %room, i32 %align)
  br label %allocate
allocate:
  %new = phi i8* [%new.instance, %instance], [%new.array, %array]
  %failed = icmp eq i8* %new, null
  br i1 %failed, label %fail, label %fill
fill:
  %block = phi i8* [%spare, %sweep], [%new, %allocate]
  store i8* %block, i8** %block.at
  store i64 %least, i64* %least.at
  store i64 %end, i64* %end.at
  %highest = load i64, i64* %most
  %higher = icmp ugt i64 %end, %highest
  %raised = select i1 %higher, i64 %end, i64 %highest
  store i64 %raised, i64* %most
{_data_of("%block")}
{_return_pair("%block", "%loaded")}
fail:
  ret {_PAIR} zeroinitializer
}}"""

_TIDY = f"""
define internal void @{PREFIX}.tidy({_TABLE}, i64 %floor) alwaysinline {{
start:
  %highest = load i64, i64* %most
  %any = icmp ugt i64 %highest, %floor
  %rarely = call i1 @llvm.expect.i1(i1 %any, i1 false)
  br i1 %rarely, label %sweep, label %done
sweep:
  %nothing = call i8* @{PREFIX}.sweep({_TABLE}, i64 %floor, i64 0)
  br label %done
done:
  ret void
}}"""

_OBTAIN = f"""
define internal {_PAIR} @{PREFIX}.obtain(
    {_TABLE}, i64 %i, i64 %size, i32 %align, i1 %rounds, i64 %slack,
    i1 %repeats, i8* %token, i8* %frame, i64 %frame.end) alwaysinline {{
start:
  %fits = icmp ult i64 %size, %frame.end
  br i1 %fits, label %done, label %heap
heap:
  br i1 %repeats, label %slot, label %refill
slot:
{_fields("%i")}
  %held = load i8*, i8** %block.at
  %least = load i64, i64* %least.at
  %end = load i64, i64* %end.at
  %enough = icmp ult i64 %size, %end
  %snug = icmp uge i64 %size, %least
  %serves = and i1 %enough, %snug
  %mostly = call i1 @llvm.expect.i1(i1 %serves, i1 true)
  br i1 %mostly, label %reuse, label %refill
reuse:
{_data_of("%held")}
  br label %done
refill:
  %pair = call {_PAIR} @{PREFIX}.refill(
      {_TABLE}, i64 %i, i64 %size, i32 %align, i1 %rounds, i64 %slack)
  %new = extractvalue {_PAIR} %pair, 0
  %new.data = extractvalue {_PAIR} %pair, 1
  br label %done
done:
  %reference = phi i8* [%token, %start], [%held, %reuse], [%new, %refill]
  %data = phi i8* [%frame, %start], [%loaded, %reuse], [%new.data, %refill]
{_return_pair("%reference", "%data")}
}}"""

_ROUTINES = {
    f"{PREFIX}.mark": _MARK,
    f"{PREFIX}.sweep": _SWEEP,
    f"{PREFIX}.refill": _REFILL,
    f"{PREFIX}.tidy": _TIDY,
    f"{PREFIX}.obtain": _OBTAIN,
    "NRT_decref": "declare void @NRT_decref(i8*)",
    "NRT_MemInfo_alloc_aligned": "declare i8* @NRT_MemInfo_alloc_aligned(i64, i32)",
    "NRT_MemInfo_alloc_dtor": "declare i8* @NRT_MemInfo_alloc_dtor(i64, i8*)",
    "llvm.expect.i1": "declare i1 @llvm.expect.i1(i1, i1)",
    "llvm.ctlz.i64": "declare i64 @llvm.ctlz.i64(i64, i1)",
}


class Table:
    """The slots and cells of one function. `live` is always the numbers of some cells."""

    def __init__(self, function: Function, slots: int, cells: int) -> None:
        entry = Builder.at_entry(function)
        self._module, self.slots = entry.module, slots
        self.nbytes = slots * SLOT_BYTES + cells * CELL_BYTES
        self._most = entry.as_pointer_to(WORD, entry.reserve(8, 8))
        self.address = entry.reserve(self.nbytes, 8)
        entry.store(word(0), self._most)
        entry.fill(self.address, 0, self.nbytes)
        self._descriptions: dict[int, Operand] = {}
        for name, text in _ROUTINES.items():
            self._module.add(name, text)

    def block_in(self, builder: Builder, slot: int) -> Operand:
        return builder.load(POINTER, builder.offset(self.address, word(slot * SLOT_BYTES)))

    def set_cell(self, builder: Builder, cell: int, reference: Operand) -> None:
        offset = word(self.slots * SLOT_BYTES + cell * CELL_BYTES)
        builder.store(builder.freeze(reference), builder.offset(self.address, offset))

    def tidy(self, builder: Builder, live: Collection[int], floor: int) -> None:
        """Free the blocks above `floor` that no live cell names."""
        builder.call(VOID, f"{PREFIX}.tidy", *self._arguments(live), word(floor))

    def obtain(
        self,
        builder: Builder,
        live: Collection[int],
        slot: Operand,
        request: tuple[Operand, Operand],
        frame: tuple[Operand, Operand, int],
        *,
        repeats: bool,
        rounds: bool,
        slack: int,
    ) -> tuple[Operand, Operand]:
        """The reference and the data of an array, for a `request` of bytes and an alignment.

        `frame` is a token, an address and its room, which are taken if the bytes fit. Otherwise
        the slot's block is tried, if the site `repeats`. With `rounds`, a small block is rounded
        up to a power of two, so that growing sizes need few. A large one serves requests that
        are smaller by up to its size shifted right by `slack`.
        """
        token, address, room = frame
        heap = slot, *request, flag(rounds), word(slack), flag(repeats)
        arguments = *self._arguments(live), *heap, token, address, word(room + 1 if room else 0)
        pair = builder.call(_PAIR, f"{PREFIX}.obtain", *arguments)
        return builder.field(pair, 0), builder.field(pair, 1)

    def _arguments(self, live: Collection[int]) -> tuple[Operand, ...]:
        bits = sum(1 << cell for cell in live)
        if bits not in self._descriptions:
            cells = bits.bit_length()
            words = (word((bits >> at) % 2**64) for at in range(0, cells, 64))  # little-endian
            fields = [word(self.slots), word(cells), *words]
            self._descriptions[bits] = self._module.add_constant(fields, 8)
        return self._most, self.address, self._descriptions[bits]
