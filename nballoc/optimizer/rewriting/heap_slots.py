"""The LLVM code with which a function keeps heap blocks for its own arrays.

A slot is `{block, least, end, is_kept}`. It holds one reference to a MemInfo, which serves any
request with `least <= bytes < end`. `%most` is the highest `end` of all slots, or 0.

Nothing counts references to the blocks. Before a large block could raise the peak of memory, the
function marks the slots that a live reference names, and frees the large blocks of the others.
The code calls only Numba's runtime, so it can be cached like any other.
"""

from nballoc.compiler.caching import source_digest
from nballoc.optimizer.analysis.module import Module
from nballoc.optimizer.analysis.runtime import ALLOCATE, DATA_OFFSET, DECREF, INCREF

LARGE = 64 << 10  # a smaller block stays in its slot until the function ends
SLOT = "{ i8*, i64, i64, i1 }"
SLOT_BYTES = 32
PREFIX = (
    f"nballoc.{source_digest('optimizer')}"  # a cached caller may hold those of another version
)

_TABLE = f"i64* %most, {SLOT}* %slots, i64 %count"


def _fields(index: str) -> str:
    names = enumerate(("block", "least", "end", "kept"))
    return "\n".join(
        f"  %{name}.at = getelementptr {SLOT}, {SLOT}* %slots, i64 {index}, i32 {at}"
        for at, name in names
    )


_KEEP = f"""
define linkonce_odr void @{PREFIX}.keep({_TABLE}, i8* %reference) noinline cold optsize {{
start:
  br label %slot
slot:
  %i = phi i64 [0, %start], [%next, %slot]
{_fields("%i")}
  %block = load i8*, i8** %block.at
  %was = load i1, i1* %kept.at
  %same = icmp eq i8* %block, %reference
  %kept = or i1 %was, %same
  store i1 %kept, i1* %kept.at
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %slot, label %done
done:
  ret void
}}"""

# Frees the unmarked blocks whose `end` is above `%floor`, but returns one whose `end` is `%wanted`.
_SWEEP = f"""
define linkonce_odr i8* @{PREFIX}.sweep({_TABLE}, i64 %floor, i64 %wanted) noinline optsize {{
start:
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
  call void @{DECREF}(i8* %dropped)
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

# Puts a block of `%room` bytes into a slot that no live reference names. Returns it, or null.
_REFILL = f"""
define linkonce_odr i8* @{PREFIX}.refill(
    {_TABLE}, i64 %i, i64 %least, i64 %room, i32 %align) noinline optsize {{
start:
{_fields("%i")}
  %end = add i64 %room, 1
  %old = load i8*, i8** %block.at
  call void @{DECREF}(i8* %old)
  store i8* null, i8** %block.at
  store i64 0, i64* %end.at
  %spare = call i8* @{PREFIX}.sweep({_TABLE}, i64 {LARGE + 1}, i64 %end)
  %none = icmp eq i8* %spare, null
  br i1 %none, label %allocate, label %fill
allocate:
  %new = call i8* @{ALLOCATE}(i64 %room, i32 %align)
  %failed = icmp eq i8* %new, null
  br i1 %failed, label %fail, label %fill
fill:
  %block = phi i8* [%spare, %start], [%new, %allocate]
  store i8* %block, i8** %block.at
  store i64 %least, i64* %least.at
  store i64 %end, i64* %end.at
  %highest = load i64, i64* %most
  %higher = icmp ugt i64 %end, %highest
  %raised = select i1 %higher, i64 %end, i64 %highest
  store i64 %raised, i64* %most
  ret i8* %block
fail:
  ret i8* null
}}"""


def _live(count: int) -> tuple[str, str]:
    """The parameters for this many live references, and the code that marks their slots."""
    marks = (
        f"  %frozen{at} = freeze i8* %live{at}\n"
        f"  call void @{PREFIX}.keep({_TABLE}, i8* %frozen{at})"
        for at in range(count)
    )
    return "".join(f", i8* %live{at}" for at in range(count)), "\n".join(marks)


def _add(module: Module, name: str, text: str) -> str:
    for shared, code in (("keep", _KEEP), ("sweep", _SWEEP), ("refill", _REFILL)):
        module.add(f"{PREFIX}.{shared}", code)
    for counting in (INCREF, DECREF):
        module.add(counting, f"declare void @{counting}(i8*)")
    module.add(ALLOCATE, f"declare i8* @{ALLOCATE}(i64, i32)")
    module.add(name, text)
    return f"@{name}"


def tidy_function(module: Module, live: int) -> str:
    """`(table, floor, live...)` frees the blocks above `floor` that no live reference names."""
    name, (parameters, marks) = f"{PREFIX}.tidy{live}", _live(live)
    text = f"""
define internal void @{name}({_TABLE}, i64 %floor{parameters}) alwaysinline {{
start:
  %highest = load i64, i64* %most
  %any = icmp ugt i64 %highest, %floor
  %rarely = call i1 @llvm.expect.i1(i1 %any, i1 false)
  br i1 %rarely, label %sweep, label %done
sweep:
{marks}
  %nothing = call i8* @{PREFIX}.sweep({_TABLE}, i64 %floor, i64 0)
  br label %done
done:
  ret void
}}"""
    module.add("llvm.expect.i1", "declare i1 @llvm.expect.i1(i1, i1)")
    return _add(module, name, text)


def obtain_function(module: Module, live: int) -> str:
    """`(table, slot, bytes, align, token, frame, frame end, rounds, slack, live...)`.

    It gives the reference and the data of an array: the token and the frame if the bytes are
    below `frame end`, and else a heap block. With `rounds`, a small block is rounded up to a
    power of two, so that growing sizes need few. A large one serves requests that are smaller by
    up to its size shifted right by `slack`.
    """
    name, (parameters, marks) = f"{PREFIX}.obtain{live}", _live(live)
    text = f"""
define internal {{ i8*, i8* }} @{name}(
    {_TABLE}, i64 %i, i64 %size, i32 %align, i8* %token, i8* %frame, i64 %frame.end,
    i1 %rounds, i64 %slack{parameters}) alwaysinline {{
start:
  %fits = icmp ult i64 %size, %frame.end
  br i1 %fits, label %done, label %slot
slot:
{_fields("%i")}
  %held = load i8*, i8** %block.at
  %least = load i64, i64* %least.at
  %end = load i64, i64* %end.at
  %enough = icmp ult i64 %size, %end
  %snug = icmp uge i64 %size, %least
  %serves = and i1 %enough, %snug
  %mostly = call i1 @llvm.expect.i1(i1 %serves, i1 true)
  br i1 %mostly, label %heap, label %refill
refill:
{marks}
  %small = icmp ult i64 %size, {LARGE}
  %rounded = and i1 %small, %rounds
  %zeros = call i64 @llvm.ctlz.i64(i64 %size, i1 false)
  %bits = sub i64 64, %zeros
  %power = shl i64 1, %bits
  %room = select i1 %rounded, i64 %power, i64 %size
  %spare = lshr i64 %size, %slack
  %tight = sub i64 %size, %spare
  %lowest = select i1 %rounded, i64 0, i64 %tight
  %new = call i8* @{PREFIX}.refill({_TABLE}, i64 %i, i64 %lowest, i64 %room, i32 %align)
  %failed = icmp eq i8* %new, null
  br i1 %failed, label %fail, label %heap
fail:
  ret {{ i8*, i8* }} zeroinitializer
heap:
  %block = phi i8* [%held, %slot], [%new, %refill]
  %field = getelementptr i8, i8* %block, i64 {DATA_OFFSET}
  %data.at = bitcast i8* %field to i8**
  %loaded = load i8*, i8** %data.at
  br label %done
done:
  %reference = phi i8* [%token, %start], [%block, %heap]
  %data = phi i8* [%frame, %start], [%loaded, %heap]
  %first = insertvalue {{ i8*, i8* }} undef, i8* %reference, 0
  %both = insertvalue {{ i8*, i8* }} %first, i8* %data, 1
  ret {{ i8*, i8* }} %both
}}"""
    module.add("llvm.expect.i1", "declare i1 @llvm.expect.i1(i1, i1)")
    module.add("llvm.ctlz.i64", "declare i64 @llvm.ctlz.i64(i64, i1)")
    return _add(module, name, text)
