"""Count the views of an array. NumPy records them nowhere but in the references to their base.

A weak reference cannot do this: it does not tell a slice from the array that it was cut from.
"""

import sys
from typing import Any


def view_count(array: Any) -> int:
    """A number that is one higher for each live view of an array that does not own its data."""
    return sys.getrefcount(array.base)
