"""The routines for lists and instances that live in the frame.

Such an object has a MemInfo in the frame. Only this call can reach it, so it is counted with plain
arithmetic, which LLVM can fold. Its `dtor` is a mark, which tells it from one on the heap. Its
`dtor_info` is its room in the frame, its `data` is that room or a heap block, its `size` is what
`data` can hold, and its `allocator` is that block's own MemInfo or null. A list keeps its heap
block when it dies, for the next one in its place.
"""

import hashlib

from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.meminfos import MEMINFO_BYTES, fields
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.ir.slots import LARGE, PREFIX
from nballoc.optimizer.ir.syntax import POINTER, VOID, Operand, flag, word

_NEVER = -1  # as a floor

# No MemInfo on the heap has this `dtor`, whereas an array's is null. It is never called, because a
# callee only borrows the object, and so cannot drop its last count.
_MARK = "inttoptr (i64 1 to i8*)"

# A reference `%may_be_other` than to the frame: an argument, an object that found no free place, or
# one of any other type, since LLVM joins the drops on two paths into one. Where it cannot, LLVM
# must know at once, or the calls for that case keep the MemInfo in memory.
_IS_ON_HEAP = f"""  %dtor = load i8*, i8** %dtor.at
  %is.unmarked = icmp ne i8* %dtor, {_MARK}
  %is.on.heap = and i1 %is.unmarked, %may_be_other"""

_CHOOSE = f"""  %is.null = icmp eq i8* %reference, null
  br i1 %is.null, label %done, label %choose
choose:
{fields("refcount", "dtor", "data")}
{_IS_ON_HEAP}
  br i1 %is.on.heap, label %heap, label %local"""

_PREPARE = f"""
define internal void @{PREFIX}.prepare(i8* %info, i8* %room, i64 %size) alwaysinline {{
start:
{fields("refcount", "dtor", "dtor_info", "data", "size", "allocator")}
  store i8* null, i8** %allocator.at
  store i64 0, i64* %refcount.at
  store i8* {_MARK}, i8** %dtor.at
  store i8* %room, i8** %dtor_info.at
  store i8* %room, i8** %data.at
  store i64 %size, i64* %size.at
  ret void
}}"""

_KEEP = f"""
define internal void @{PREFIX}.keep(i8* %reference, i8* %info, i1 %may_be_other) alwaysinline {{
start:
{_CHOOSE}
heap:
  call void @NRT_incref(i8* %info)
  br label %done
local:
  %old = load i64, i64* %refcount.at
  %new = add i64 %old, 1
  store i64 %new, i64* %refcount.at
  br label %done
done:
  ret void
}}"""

_ITEMS = f"""
define internal i8* @{PREFIX}.items(i8* %info) alwaysinline {{
start:
{fields("data")}
  %data = load i8*, i8** %data.at
  ret i8* %data
}}"""

# Moves a list's items to a heap block of `%wanted` bytes, and gives its MemInfo or null. It takes
# only values, so that the list's own MemInfo can stay in registers. Numba's runtime forgets the old
# address when it cannot grow a block, so that is put back.
_SPILL = f"""
define linkonce_odr i8* @{PREFIX}.spill(i8* %info, i8* %data, i64 %size, i64 %wanted) noinline {{
start:
  %is.first = icmp eq i8* %info, null
  br i1 %is.first, label %move, label %grow
move:
  %new = call i8* @NRT_MemInfo_new_varsize(i64 %wanted)
  %failed = icmp eq i8* %new, null
  br i1 %failed, label %done, label %copy
copy:
  %items = call i8* @{PREFIX}.items(i8* %new)
  call void @COPY(i8* %items, i8* %data, i64 %size, i1 false)
  br label %done
grow:
  %grown = call i8* @NRT_MemInfo_varsize_realloc(i8* %info, i64 %wanted)
  %is.stuck = icmp eq i8* %grown, null
  br i1 %is.stuck, label %restore, label %done
restore:
{fields("data")}
  store i8* %data, i8** %data.at
  br label %done
done:
  %result = phi i8* [null, %move], [%new, %copy], [%info, %grow], [null, %restore]
  ret i8* %result
}}"""

_FREE = f"""
define linkonce_odr void @{PREFIX}.free(i8* %info) noinline {{
start:
  call void @NRT_MemInfo_call_dtor(i8* %info)
  ret void
}}"""

_RESIZE_ON_HEAP = f"""
define linkonce_odr i8* @{PREFIX}.resize_on_heap(i8* %info, i64 %wanted) noinline cold {{
start:
  %data = call i8* @NRT_MemInfo_varsize_realloc(i8* %info, i64 %wanted)
  ret i8* %data
}}"""

# As NRT_MemInfo_varsize_realloc. A large block shrinks with its list, if `%shrinks`.
_RESIZE = f"""
define internal i8* @{PREFIX}.resize(i8* %info, i64 %wanted, i1 %shrinks, i1 %may_be_other)
    alwaysinline {{
start:
{fields("dtor", "data", "size", "allocator")}
{_IS_ON_HEAP}
  br i1 %is.on.heap, label %heap, label %local
heap:
  %moved = call i8* @{PREFIX}.resize_on_heap(i8* %info, i64 %wanted)
  br label %done
local:
  %data = load i8*, i8** %data.at
  %size = load i64, i64* %size.at
  %is.short = icmp ugt i64 %wanted, %size
  %is.large = icmp ugt i64 %size, {LARGE}
  %is.roomy = and i1 %is.large, %shrinks
  %moves = or i1 %is.short, %is.roomy
  %rarely = call i1 @llvm.expect.i1(i1 %moves, i1 false)
  br i1 %rarely, label %spill, label %done
spill:
  %old = load i8*, i8** %allocator.at
  %block = call i8* @{PREFIX}.spill(i8* %old, i8* %data, i64 %size, i64 %wanted)
  %failed = icmp eq i8* %block, null
  br i1 %failed, label %done, label %note
note:
  %new = call i8* @{PREFIX}.items(i8* %block)
  store i8* %block, i8** %allocator.at
  store i8* %new, i8** %data.at
  store i64 %wanted, i64* %size.at
  br label %done
done:
  %result = phi i8* [%moved, %heap], [%data, %local], [null, %spill], [%new, %note]
  ret i8* %result
}}"""

# Frees a list's heap block if that is above `%floor`. The list is back in its room of `%nbytes`.
_RETREAT = f"""
define internal void @{PREFIX}.retreat(i8* %info, i64 %nbytes, i64 %floor) alwaysinline {{
start:
{fields("dtor_info", "data", "size", "allocator")}
  %size = load i64, i64* %size.at
  %is.above = icmp ugt i64 %size, %floor
  %rarely = call i1 @llvm.expect.i1(i1 %is.above, i1 false)
  br i1 %rarely, label %free, label %done
free:
  %block = load i8*, i8** %allocator.at
  %room = load i8*, i8** %dtor_info.at
  call void @{PREFIX}.free(i8* %block)
  store i8* null, i8** %allocator.at
  store i8* %room, i8** %data.at
  store i64 %nbytes, i64* %size.at
  br label %done
done:
  ret void
}}"""

_ROUTINES = {
    f"{PREFIX}.prepare": _PREPARE,
    f"{PREFIX}.keep": _KEEP,
    f"{PREFIX}.resize_on_heap": _RESIZE_ON_HEAP,
    f"{PREFIX}.resize": _RESIZE,
    f"{PREFIX}.retreat": _RETREAT,
    f"{PREFIX}.items": _ITEMS,
    f"{PREFIX}.free": _FREE,
    "NRT_MemInfo_new_varsize": "declare i8* @NRT_MemInfo_new_varsize(i64)",
    "NRT_incref": "declare void @NRT_incref(i8*)",
    "NRT_decref": "declare void @NRT_decref(i8*)",
    "NRT_MemInfo_call_dtor": "declare void @NRT_MemInfo_call_dtor(i8*)",
    "NRT_MemInfo_varsize_realloc": "declare i8* @NRT_MemInfo_varsize_realloc(i8*, i64)",
    "llvm.expect.i1": "declare i1 @llvm.expect.i1(i1, i1)",
}


def _routines_of_type(name: str, destroy: str, allocate: str) -> dict[str, str]:
    """`destroy` drops what `%data` refers to. `allocate` is Numba's own call, for `%wanted`."""
    return {
        f"{name}.clear": f"""
define internal void @{name}.clear(i8* %info) alwaysinline {{
start:
{fields("refcount", "data")}
  %count = load i64, i64* %refcount.at
  %is.dead = icmp eq i64 %count, 0
  br i1 %is.dead, label %done, label %destroy
destroy:
  store i64 0, i64* %refcount.at
  %data = load i8*, i8** %data.at
  {destroy}
  br label %done
done:
  ret void
}}""",
        f"{name}.drop": f"""
define internal void @{name}.drop(
    i8* %reference, i8* %info, i64 %nbytes, i64 %floor, i1 %may_be_other) alwaysinline {{
start:
{_CHOOSE}
heap:
  call void @NRT_decref(i8* %info)
  br label %done
local:
  %old = load i64, i64* %refcount.at
  %new = sub i64 %old, 1
  store i64 %new, i64* %refcount.at
  %is.last = icmp eq i64 %new, 0
  br i1 %is.last, label %destroy, label %done
destroy:
  %data = load i8*, i8** %data.at
  {destroy}
  call void @{PREFIX}.retreat(i8* %info, i64 %nbytes, i64 %floor)
  br label %done
done:
  ret void
}}""",
        f"{name}.allocate": f"""
define internal i8* @{name}.allocate(i64 %wanted) noinline cold {{
start:
  %info = {allocate}
  ret i8* %info
}}""",
        f"{name}.make": f"""
define internal i8* @{name}.make(i8* %reference, i8* %info, i64 %wanted) alwaysinline {{
start:
  %is.taken = icmp eq i8* %info, null
  br i1 %is.taken, label %heap, label %local
heap:
  %other = call i8* @{name}.allocate(i64 %wanted)
  ret i8* %other
local:
{fields("refcount")}
  %data = call i8* @{PREFIX}.resize(i8* %info, i64 %wanted, i1 false, i1 false)
  %is.made = icmp ne i8* %data, null
  %count = zext i1 %is.made to i64
  store i64 %count, i64* %refcount.at
  %result = select i1 %is.made, i8* %reference, i8* null
  ret i8* %result
}}""",
    }


class Objects:
    """The objects of one type, each with a room of `nbytes`.

    With `keeps_large`, a list's block stays for the next one whatever its size. Each method takes a
    reference, which may be null, or the MemInfo that it stands for, or both.
    """

    def __init__(
        self,
        module: Module,
        allocator: str,
        destructor: str,
        nbytes: int,
        *,
        keeps_large: bool,
        may_be_other: bool,
    ) -> None:
        self._nbytes, self._keeps_large, self._may_be_other = (
            nbytes,
            keeps_large,
            flag(may_be_other),
        )
        self._name = f"{PREFIX}.{hashlib.sha256(destructor.encode()).hexdigest()[:16]}"
        _, *unused = parameters = [each.type for each in module.functions[destructor].arguments]
        arguments = ["i8* %data", *(f"{kind} zeroinitializer" for kind in unused)]
        pointer = f'i8* bitcast (void ({", ".join(parameters)})* @"{destructor}" to i8*)'
        routines = _ROUTINES | _routines_of_type(
            self._name,
            f'call void @"{destructor}"({", ".join(arguments)})',
            f"call i8* @{allocator}(i64 %wanted, {pointer})",
        )
        copy = f"llvm.memcpy.{'p0i8.p0i8' if module.has_typed_pointers else 'p0.p0'}.i64"
        routines[copy] = f"declare void @{copy}(i8*, i8*, i64, i1)"
        routines[f"{PREFIX}.spill"] = _SPILL.replace("COPY", copy)
        for name, text in routines.items():
            module.add(name, text)

    def reserve(self, entry: Builder) -> Operand:
        info, room = entry.reserve(MEMINFO_BYTES, 8), entry.reserve(self._nbytes, 16)
        entry.call(VOID, f"{PREFIX}.prepare", info, room, word(self._nbytes))
        return info

    def make(self, builder: Builder, reference: Operand, info: Operand, size: Operand) -> Operand:
        """Gives the reference, or null. For a null `info`, the object is Numba's own."""
        return builder.call(POINTER, f"{self._name}.make", reference, info, size)

    def resize(self, builder: Builder, info: Operand, size: Operand) -> Operand:
        shrinks = flag(not self._keeps_large)
        return builder.call(POINTER, f"{PREFIX}.resize", info, size, shrinks, self._may_be_other)

    def keep(self, builder: Builder, reference: Operand, info: Operand) -> None:
        builder.call(VOID, f"{PREFIX}.keep", reference, info, self._may_be_other)

    def drop(self, builder: Builder, reference: Operand, info: Operand) -> None:
        sizes = word(self._nbytes), word(_NEVER if self._keeps_large else LARGE)
        builder.call(VOID, f"{self._name}.drop", reference, info, *sizes, self._may_be_other)

    def clear(self, builder: Builder, info: Operand) -> None:
        """End an object that nothing needs, but whose count an error has left above zero."""
        builder.call(VOID, f"{self._name}.clear", info)

    def abandon(self, builder: Builder, info: Operand) -> None:
        self.clear(builder, info)
        builder.call(VOID, f"{PREFIX}.retreat", info, word(self._nbytes), word(self._nbytes))
