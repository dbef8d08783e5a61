"""Pick the files for this system.

`native` has the calls in which Linux and macOS differ, and `family` those that they share. For
any other system, one file is both.
"""

import mmap
import sys
import sysconfig

from nballoc.compiler.building.caching import compile_for

__all__ = ["family", "native"]

if sys.platform == "linux" and sys.maxsize > 2**32:
    from nballoc.system import linux as native, posix as family
elif sys.platform == "darwin":
    from nballoc.system import macos as native, posix as family
elif sys.platform == "win32" and sysconfig.get_platform() == "win-amd64":
    from nballoc.system import windows as family, windows as native
else:
    from nballoc.system import unsupported as family, unsupported as native  # type: ignore[no-redef]

compile_for(f"{native.__name__} with pages of {mmap.PAGESIZE} bytes")
