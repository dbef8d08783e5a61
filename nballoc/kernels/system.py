"""What the kernels need from the operating system. `nballoc.devices` supplies the code."""

# mypy: disable-error-code="empty-body"

from nballoc.kernels.compiler import routine


@routine
def commit(address: int, nbytes: int) -> int:
    """Make reserved addresses usable. Returns 0 if the system refuses."""


@routine
def discard(address: int, nbytes: int) -> int:
    """Give whole pages back, so that they read as zero. Returns 0 if the system refuses."""


@routine
def pause(attempt: int) -> None:
    """Wait for another thread, the longer the more attempts have failed."""


@routine
def barrier() -> None:
    """Make every running thread of this process execute a memory fence."""


@routine
def clock() -> int:
    """Nanoseconds that only ever go up."""


@routine
def sleep(milliseconds: int) -> None:
    """Sleep for about that long."""


@routine
def start_thread(function: int, argument: int) -> int:
    """Run a routine on a detached thread. Returns 0 if the system refuses."""


@routine
def thread_failure() -> int:
    """The address of this thread's FAILURE record. Also arranges for `on_thread_exit`."""
