"""What can become of an array, and how `explain` says it."""

import enum

from nballoc.kinds import BufferKind

_LOCAL, _TEMP, _OUT = BufferKind.THREAD_LOCAL, BufferKind.TEMP, BufferKind.LIVE_OUT
_REUSED = "in one heap block that later iterations reuse"


class Reason(enum.Enum):
    FUSED = _LOCAL, "it is fused into the loop that reads it, and is never made"
    FOLDED = _LOCAL, "only its length, sum or extremes are needed, so this list is never made"
    SMALL = _LOCAL, "its {nbytes} live in registers or the stack frame"
    CONSTANT = BufferKind.CONSTANT, "it is never changed, so it lives once in read-only data"
    SMALL_IN_VERSION = (
        _TEMP,
        "these small shapes get a version of the function in which its {nbytes} live in registers "
        "or the stack frame",
    )
    VARIABLE = (
        _TEMP,
        f"its size is known only at run time, so it lives in the stack frame if it fits, and else "
        f"{_REUSED}; a small constant size would keep it off the heap",
    )
    GROWING = (
        _TEMP,
        f"this list lives in the stack frame until it outgrows {{nbytes}}, and then {_REUSED}",
    )
    LARGE = _TEMP, f"its {{nbytes}} do not fit the stack frame, so it lives {_REUSED}"
    ASSIGNED = (
        _TEMP,
        "it is fused into the assignment, unless the two sides overlap or differ in shape; "
        "then it lives in the stack frame if it fits, and else on the heap",
    )
    OVERLAP_COPY = (
        _TEMP,
        "the right side is copied to the heap if it overlaps the left; a loop would not need that",
    )
    BROADCAST = (
        _TEMP,
        "a slow part is broadcast, so it is computed once, into an array of its own smaller shape",
    )
    RETURNED = (
        _OUT,
        "it is returned, or a view of it is; to avoid that, fill an array that the caller passes",
    )
    UPDATED = (
        _OUT,
        "it may outlive the call, but takes the block of the array that it replaces, unless "
        "something else refers to that or the shapes differ",
    )
    APPENDED = (
        _OUT,
        "it grows within its block, with an eighth to spare, unless something else refers to it",
    )
    CARRIED_OUT = (
        _OUT,
        "it may be returned, so it is on the heap, but the iterations of its loop reuse the blocks",
    )
    STORED = _OUT, "{where} stores it, or a view of it, in memory that may outlive the call"
    YIELDED = _OUT, "{where} yields, and the generator keeps it; make it after the `yield`"
    RAISED = _OUT, "{where} puts it into an exception; pass numbers instead"
    IN_FIELD = (
        _OUT,
        "{where} stores it in a field of an object that may outlive the call; an element-wise "
        "expression that is assigned to the field directly would reuse the field's block",
    )
    IN_CONTAINER = _OUT, "{where} stores it in a list or a dict; a row of one array would do"
    IN_PRANGE = _OUT, "the parallel loop on {where} shares it between threads"
    IN_OBJECT_MODE = _OUT, "{where} hands it to Python, in an object-mode block"
    ADDRESS = _OUT, "{where} lets its address out, as `.ctypes.data` does"
    PASSED = _OUT, "{where} passes it to a function that may keep it, and that cannot be inlined"
    MIXED = (
        _OUT,
        "it shares a variable with an array that may outlive the call; give it a name of its own",
    )
    OBJECT = (
        _OUT,
        "this makes or resizes a string, a set, a typed list or dict, or a list on the heap",
    )
    OBJECT_RETURNED = (
        _OUT,
        "this list or object is returned; a caller under nballoc.njit may keep it off the heap",
    )
    OBJECT_KEPT = (
        _OUT,
        "{where} stores this list or object, or passes it to a function that may keep or resize it",
    )
    OBJECT_MIXED = (
        _OUT,
        "this list or object shares a variable with one that may outlive the call, or its function "
        "may be recursive or has no room left in its frame",
    )
    INSIDE = _OUT, "a function that is compiled apart, such as a parallel one, allocates here"
    OPAQUE = (
        _OUT,
        "this calls code that is not in sight, such as a function value, which may allocate",
    )
    WORK_ARRAYS = _OUT, "LAPACK's work arrays are on the heap"
    LIBRARY_CALL = (
        _LOCAL,
        "this calls BLAS or LAPACK, which need their operands in memory; for small ones, "
        "`fastmath=True` would remove the call",
    )
    UNNAMED = (
        _OUT,
        "it is one of several that a variable may hold on the way to an error, while more are made",
    )
    PARALLEL = _OUT, ""  # no site: the notes beside it cover the body of a parallel loop

    @property
    def kind(self) -> BufferKind:
        return self.value[0]

    @property
    def text(self) -> str:
        return self.value[1]


REASONS = list(Reason)  # a note holds a position in this


class Why(enum.Enum):
    """Why an array is not fused into its readers. `{where}` is the line that is to blame."""

    NONE = ""
    LATER = (
        "{where} reads it after a branch or in a loop; compute it just before, if that repeats "
        "no work"
    )
    READER = (
        "{where} needs all of it in memory; only element-wise operations, views, reductions and "
        "assignments can do without"
    )
    WRITE = "{where} may write to one of its operands before it is read; move that line"
    REPEATED = "it is read several times, and computing it again would take longer"
    ROUNDING = "several loops read it, and under `fastmath` each could round it differently"
    MASK = "{where} needs its length; combine it only with numbers and with the same mask's items"
    LENGTH = "its length is asked for; `np.count_nonzero(mask)` gives that without the array"
    MEMORY = "its operands would then be alive while {where} allocates; move that line"
    LONG = "the chain of statements that leads to it is too long for one loop"
    BUFFER = "it is a buffer; where you can, write one expression for all of its items"
    AXIS = "it is the result of a reduction along an axis"
    IMPURE = (
        "one of its operations may raise or have a side effect, as `x ** n` may; "
        "use a float or a literal for an exponent"
    )
    UNKNOWN = "the function that makes it has no fused form; write it with element-wise operations"
    HELPER = (
        "the helper that makes it is long, has a branch or a loop, reads a global array, calls "
        "two helpers, has "
        "other options than its caller, or comes from Numba's disk cache"
    )
    TRY = "it is inside a `try` block; move it into a function of its own"
    # These are no failures to fuse. They name the purpose of an array that the optimizer adds.
    ASSIGNED = Reason.ASSIGNED
    OVERLAP_COPY = Reason.OVERLAP_COPY
    BROADCAST = Reason.BROADCAST
    UPDATED = Reason.UPDATED
    APPENDED = Reason.APPENDED


WHYS = list(Why)
