"""Small routines on MemInfos: whether a block is shared, and two that fend off Numba's pruning."""

from nballoc.compiler.runtime.meminfo import IS_PIECE, MEMINFO_FIELDS
from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.slots import PREFIX
from nballoc.optimizer.ir.syntax import POINTER, VOID, WORD, Operand

MEMINFO_BYTES = 8 * len(MEMINFO_FIELDS)
_BESIDE = 128  # Numba allocates an array's MemInfo and its aligned items together


def fields(*names: str) -> str:
    """The lines that give `%name.at` for each of these fields of `%info`."""
    lines = []
    for name in names:
        kind = WORD if name in ("refcount", "size") else POINTER
        lines += [
            f"  %{name}.byte = getelementptr i8, i8* %info, i64 {8 * MEMINFO_FIELDS.index(name)}",
            f"  %{name}.at = bitcast i8* %{name}.byte to {kind}*",
        ]
    return "\n".join(lines)


# The bytes at `%address`, if they are a whole block that has just so many holders, and else 0.
# The block must be one that was allocated with its MemInfo: other memory has other owners.
_ROOM = f"""
define internal i64 @{PREFIX}.room(i8* %info, i8* %address, i64 %holders) alwaysinline {{
start:
  %is.null = icmp eq i8* %info, null
  br i1 %is.null, label %no, label %test
test:
{fields("refcount", "dtor_info", "data", "size", "allocator")}
  %count = load atomic i64, i64* %refcount.at acquire, align 8
  %data = load i8*, i8** %data.at
  %size = load i64, i64* %size.at
  %allocator = load i8*, i8** %allocator.at
  %first = ptrtoint i8* %info to i64
  %second = ptrtoint i8* %data to i64
  %distance = sub i64 %second, %first
  %is.beside = icmp ult i64 %distance, {_BESIDE}
  %notes = load i8*, i8** %dtor_info.at
  %bits = ptrtoint i8* %notes to i64
  %piece = and i64 %bits, {IS_PIECE}
  %is.array = icmp eq i64 %piece, 0
  %has.allocator = icmp ne i8* %allocator, null
  %is.served = and i1 %has.allocator, %is.array
  %is.block = or i1 %is.beside, %is.served
  %is.whole = icmp eq i8* %data, %address
  %is.sole = icmp eq i64 %count, %holders
  %is.own = and i1 %is.block, %is.whole
  %is.free = and i1 %is.own, %is.sole
  br i1 %is.free, label %yes, label %no
yes:
  ret i64 %size
no:
  ret i64 0
}}"""


# A drop that the pruning can see, of a reference that is null but is not known to be.
_BARRIER = f"""
define internal void @{PREFIX}.barrier() alwaysinline {{
start:
  %unknown = alloca i8*
  store volatile i8* null, i8** %unknown
  %nothing = load volatile i8*, i8** %unknown
  %is.null = icmp eq i8* %nothing, null
  br i1 %is.null, label %done, label %never
never:
  call void @NRT_decref(i8* %nothing)
  br label %done
done:
  ret void
}}"""

# A drop that the pruning cannot see.
_RELEASE = f"""
define linkonce_odr void @{PREFIX}.release(i8* %reference) noinline optsize {{
start:
  call void @NRT_decref(i8* %reference)
  ret void
}}"""


def _call(builder: Builder, kind: str, name: str, text: str, *arguments: Operand) -> Operand:
    builder.module.add(f"{PREFIX}.{name}", text)
    builder.module.add("NRT_decref", "declare void @NRT_decref(i8*)")
    return builder.call(kind, f"{PREFIX}.{name}", *arguments)


def room(builder: Builder, reference: Operand, address: Operand, holders: Operand) -> Operand:
    return _call(builder, WORD, "room", _ROOM, reference, address, holders)


def barrier(builder: Builder) -> None:
    _call(builder, VOID, "barrier", _BARRIER)


def release(builder: Builder, reference: Operand) -> None:
    _call(builder, VOID, "release", _RELEASE, reference)
