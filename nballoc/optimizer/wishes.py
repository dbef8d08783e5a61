"""What a request asks of the steps on LLVM code."""

from typing import NamedTuple


class Wishes(NamedTuple):
    needs_findings: bool = False  # then even a function that has no arrays is analysed
    is_hot: bool = False  # then its helpers are inlined as if it were the body of a loop
    expects_broadcasts: bool = True  # also along axes whose extent is known only at run time
    may_add_arrays: bool = True  # small ones, to save time
