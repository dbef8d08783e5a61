"""The bounds of `pytest.mark.allocations`, and what to say when a test passes one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nballoc.display.style import counted
from nballoc.profiling import report_text, watching
from nballoc.profiling.profile import Profile
from nballoc.profiling.report import AT_PEAK, OBJECTS, OFTEN
from nballoc.units import as_count, format_bytes, parse_bytes

_NAMES = ("count", "peak", "objects")
_EXAMPLE = 'as in allocations(count=0, peak="1 MiB")'


class Bounds(NamedTuple):
    most_arrays: int | None
    most_bytes: int | None
    most_objects: int | None


def bounds_in(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Bounds:
    """Raises `TypeError` or `ValueError`, so that a mistake cannot leave a test unguarded."""
    if args:
        raise TypeError(f"the bounds must be named, {_EXAMPLE}")
    if unknown := sorted(set(kwargs) - set(_NAMES)):
        raise TypeError(
            f"there is no bound {unknown[0]!r}, only count, peak and objects, {_EXAMPLE}"
        )
    count, peak, objects = map(kwargs.get, _NAMES)
    if count is None and peak is None and objects is None:
        raise TypeError(f"it needs count, peak or objects, {_EXAMPLE}")
    return Bounds(
        None if count is None else as_count(count, "count"),
        None if peak is None else parse_bytes(peak, "peak"),
        None if objects is None else as_count(objects, "objects"),
    )


def tightest(several: Sequence[Bounds]) -> Bounds:
    """The bounds that a test keeps only if it keeps all of these."""
    given = (set(each) - {None} for each in zip(*several, strict=True))
    return Bounds(*(min(each, default=None) for each in given))


def complaint_about(profile: Profile, bounds: Bounds) -> str:
    """Empty if the test may pass."""
    faults, questions = [], []
    if bounds.most_arrays is not None and profile.count > bounds.most_arrays:
        made = counted(profile.count, "array")
        faults.append(f"The test made {made}, and may make {bounds.most_arrays:,}.")
        questions.append(OFTEN)
    if bounds.most_bytes is not None and profile.peak_bytes > bounds.most_bytes:
        held, allowed = _exact(profile.peak_bytes), _exact(bounds.most_bytes)
        faults.append(f"The test's arrays held {held} at their peak, and may hold {allowed}.")
        questions.append(AT_PEAK)
    if bounds.most_objects is not None and profile.objects > bounds.most_objects:
        made = counted(profile.objects, "object")
        faults.append(f"The test made {made}, and may make {bounds.most_objects:,}.")
        questions.append(OBJECTS)
    excused = {watching.SOME_OBJECTS} if bounds.most_objects is None else set()
    if set(profile._unwatched) - excused:
        faults.append("The test's allocations cannot be checked, because some were not watched.")
    if not faults:
        return ""
    return "\n".join([*faults, "", report_text.render(profile._report(questions=questions))])


def _exact(nbytes: int) -> str:
    return counted(nbytes, "byte") + f" ({format_bytes(nbytes)})" * (nbytes >= 1024)
