"""What can become of an array, and how `explain` says it."""

import enum

from nballoc.kinds import BufferKind

_LOCAL, _TEMP, _OUT = BufferKind.THREAD_LOCAL, BufferKind.TEMP, BufferKind.LIVE_OUT
_REUSED = "in one heap block that later iterations reuse"


class Reason(enum.Enum):
    FUSED = _LOCAL, "it is fused into the reduction that reads it, and is never made"
    SMALL = _LOCAL, "its {nbytes} live in registers or the stack frame"
    CONSTANT = BufferKind.CONSTANT, "it is never changed, so it lives once in read-only data"
    VARIABLE = (
        _TEMP,
        f"its size is known only at run time, so it lives in the stack frame if it fits, and else "
        f"{_REUSED}; a small constant size would keep it off the heap",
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
    RETURNED = (
        _OUT,
        "it is returned, or a view of it is; to avoid that, fill an array that the caller passes",
    )
    CARRIED_OUT = (
        _OUT,
        "it may be returned, so it is on the heap, but the iterations of its loop reuse the blocks",
    )
    STORED = _OUT, "{where} stores it, or a view of it, in memory that may outlive the call"
    YIELDED = _OUT, "{where} yields, and the generator keeps it; make it after the `yield`"
    RAISED = _OUT, "{where} puts it into an exception; pass numbers instead"
    IN_FIELD = _OUT, "{where} stores it in a field of an object; copy into that field's array"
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
        "this makes or resizes a list, a dict, a string or an object, which stay on the heap",
    )
    INSIDE = _OUT, "a function that is compiled apart, such as a parallel one, allocates here"
    OPAQUE = (
        _OUT,
        "this calls code that is not in sight, such as a function value, which may allocate",
    )
    WORK_ARRAYS = _OUT, "LAPACK's work arrays are on the heap"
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
